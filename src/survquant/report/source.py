"""Where a table of patients comes from: a frame, a file or a bundled data set."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from survquant import datasets
from survquant.data.columns import Frame, as_frame
from survquant.errors import InputError
from survquant.io.files.missing import Missing
from survquant.report.script import LIBRARY, Step

_UNITS = re.compile(r"(?<![a-z])(hour|day|week|month|year)s(?![a-z])", re.IGNORECASE)
_DEATH = re.compile(r"\W*(1:)?(death|dead|died|deceased|vital.status)\W*", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    """A file or the name of a data set, with the options of `read_table` and `follow_up`."""

    name: str
    sheet: str | None = None
    decimal: str | None = None
    missing: Missing = None
    encoding: str | None = None
    join: str | None = None
    entry: str | None = None
    exit: str | None = None
    death: str | None = None
    last_contact: str | None = None
    status: str | None = None
    date_format: str | None = None
    unit: str | None = None
    labels: dict[str, str] | None = None


@dataclass(frozen=True, eq=False)
class Loaded:
    """A table, with the code that reads it.

    Attributes:
        path: Its file, if it has one.
        unit: The unit of its column `time`, where that is known.
        deaths: Whether its column `event` is known to mark deaths.
        joined: The file from which it has further columns.
    """

    step: Step
    name: str
    path: Path | None = None
    unit: str | None = None
    deaths: bool = False
    joined: Path | None = None

    @property
    def files(self) -> list[Path]:
        return [file for file in (self.path, self.joined) if file is not None]

    @property
    def frame(self) -> pd.DataFrame:
        return self.step.value

    @property
    def notes(self) -> list[str]:
        """What the reader added and left out."""
        return [str(note) for note in self.frame.attrs.get("notes", [])]


def load(data: Frame | Source, **reading: Any) -> Loaded:
    """The table. `reading` holds the options of `read_table`, for a path."""
    if isinstance(data, str | os.PathLike):
        data = Source(os.fspath(data), **reading)
    elif given := [name for name, value in reading.items() if value is not None]:
        raise InputError(f"{given[0]}= is for reading a file. Give its path in place of the table.")
    if not isinstance(data, Source):
        return Loaded(Step(as_frame(data), "data"), "a data frame")
    loaded = _with_follow_up(_read(data), data)
    if not data.labels:
        return loaded
    return replace(loaded, step=LIBRARY.call("with_labels", _on_one_line(loaded.step), data.labels))


def _on_one_line(step: Step) -> Step:
    return Step(step.value, " ".join(line.strip() for line in step.code.splitlines()))


def _with_follow_up(loaded: Loaded, data: Source) -> Loaded:
    dates = {name: getattr(data, name) for name in ("entry", "exit", "death", "last_contact")}
    dates |= {"event": data.status, "date_format": data.date_format}
    if not any(dates.values()):
        return loaded
    step = LIBRARY.call("follow_up", _on_one_line(loaded.step), **dates, unit=data.unit)
    return replace(loaded, step=step, unit=data.unit or "days", deaths=data.death is not None)


def unit_in(words: str) -> str | None:
    """The unit of time that a name or a sentence gives, if it gives just one."""
    units = {found.group().lower() for found in _UNITS.finditer(words)}
    return units.pop() if len(units) == 1 else None


def means_death(name: str) -> bool:
    """Whether a column's name, or one of its values, says plainly that events are deaths."""
    return bool(_DEATH.fullmatch(name))


def _read(source: Source) -> Loaded:
    path = Path(source.name).expanduser()
    if not path.is_file() and source.name in datasets.names():
        if source.missing is not None or source.join is not None:
            option = "missing" if source.join is None else "join"
            raise InputError(f"{option}= is for reading a file, and {source.name!r} is a data set.")
        step = LIBRARY.get("datasets").call("load", source.name)
        about = datasets.describe(source.name)
        unit = unit_in(about.partition(",")[0]) or unit_in(about)
        deaths = " to death" in about.partition(",")[0]
        return Loaded(step, f"the {source.name} data", datasets.path(source.name), unit, deaths)
    if source.name.isalpha() and not path.exists():
        raise InputError(
            f"There is no file or data set {source.name!r}. The data sets are "
            f"{', '.join(datasets.names())}."
        )
    if path.is_dir():
        raise InputError(
            f"{source.name!r} is a folder. Name the table of patients in it, which in a cBioPortal "
            "study is data_clinical_patient.txt."
        )
    options = {name: getattr(source, name) for name in ("sheet", "decimal", "missing", "encoding")}
    step = LIBRARY.call("read_table", source.name, **options, join=source.join)
    added = next((note for note in step.value.attrs.get("notes", []) if "Added time" in note), "")
    unit = (unit_in(added) or "days") if added else None  # of the portals, only Xena names none
    joined = None if source.join is None else Path(source.join).expanduser().absolute()
    return Loaded(step, path.absolute().name, path.absolute(), unit, bool(added), joined)
