"""Reads a command's data, and prints or saves a model's table."""

import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from survquant.cli import terminal
from survquant.cli.options import Reading, given, option
from survquant.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from survquant.inference.result import Result

_PANEL = "Output"


@dataclass(frozen=True)
class Output:
    csv: Annotated[bool, option("Print CSV, with every digit.", panel=_PANEL, name="--csv")] = False
    format: Annotated[
        Literal["csv", "markdown", "latex"] | None, option("Print in this format.", panel=_PANEL)
    ] = None
    out: Annotated[
        Path | None,
        option("Save the table: .docx, .xlsx, .tex, .md, .csv, .tsv or .parquet.", "FILE", _PANEL),
    ] = None
    plot: Annotated[Path | None, option("Save a plot: .svg, .pdf or .png.", "FILE", _PANEL)] = None

    def read(self, reading: Reading, *other_inputs: str) -> "pd.DataFrame":
        """The data, once it is clear that the output can be written."""
        from survquant.report.export import FIGURE_FILES, TABLE_FILES, check_target

        if self.csv and self.format not in (None, "csv"):
            raise InputError("Give --csv or --format, not both.")
        inputs = reading.files(*other_inputs)
        for file, suffixes in ((self.out, TABLE_FILES), (self.plot, FIGURE_FILES)):
            if file is not None:
                check_target(file.expanduser(), suffixes, inputs)
        return read_data(reading)

    def level_option(self) -> dict[str, Any]:
        """The `level=` of the library's tables and plots, if one was asked for."""
        return {}

    def ask(self, table: Callable[..., "pd.DataFrame"], *arguments: Any, **options: Any) -> Any:
        """One of a result's tables, at the level that was asked for."""
        if self.level_option() and not _takes_level(table):
            raise InputError("This table has no intervals. Leave --level out.")
        return table(*arguments, **options, **self.level_option())

    def show(self, result: Any, table: "pd.DataFrame | None" = None, draw: Any = None) -> None:
        """Print and save a table of a result, or else its summary. `draw` replaces its plot."""
        from survquant.report.export import export, table_text

        asked, printed = self.level_option(), table
        level = asked.get("level", 0.95)
        notes = _stating(level, result.notes()) if asked else result.notes()
        if asked and table is None:  # a result itself is always shown at 95%
            printed = table = self.ask(result.table)
            if _takes_level(result.summary_table):
                printed = result.summary_table(**asked)
        item = result if table is None else table
        if self.plot is not None:
            if not hasattr(result, "plot"):
                raise InputError("This table has no plot. Leave --plot out.")
            draw = draw or result.plot
            export(draw(**asked if _takes_level(draw) else {}), self.plot)
        if self.out is not None:
            export(item, self.out, labels=result, level=level)
        if format := "csv" if self.csv else self.format:
            sys.stdout.flush()
            sys.stdout.buffer.write(table_text(item, format, labels=result, level=level).encode())
            sys.stdout.flush()
            for line in [*result.sample.describe(), *notes]:
                terminal.say(line, aside=True)
        else:
            show_summary(result, result.summary_table() if printed is None else printed, notes)


def _stating(level: float, notes: list[str]) -> list[str]:
    """A summary's notes, which are written for intervals of 95%, as they read at another level."""
    percent = f"{100 * level:g}%"
    stated = [re.sub(r"(?i)(?<=intervals are )95%", percent, note) for note in notes]
    return stated if stated != notes else [f"Intervals are {percent}.", *notes]


def _takes_level(call: Callable[..., Any]) -> bool:
    return "level" in inspect.signature(call).parameters


@dataclass(frozen=True)
class IntervalOutput(Output):
    """For tables and plots that have confidence intervals."""

    level: Annotated[
        float | None, option("The confidence level: 0.95 by default.", "SHARE", _PANEL)
    ] = None

    def level_option(self) -> dict[str, Any]:
        return given(level=self.level)

    def read(self, reading: Reading, *other_inputs: str) -> "pd.DataFrame":
        if self.level is not None:
            from survquant.inference.wald import critical_value

            critical_value(self.level)  # refuses a bad level before the fit, and not after it
        return super().read(reading, *other_inputs)


@dataclass(frozen=True)
class ModelOutput(Output):
    """A regression can also be saved."""

    save: Annotated[
        Path | None, option("Save the model, for survquant predict.", "FILE", _PANEL)
    ] = None

    def read(self, reading: Reading, *other_inputs: str) -> "pd.DataFrame":
        from survquant.io.saved_models import check_target

        if self.save is not None:
            check_target(self.save.expanduser())
            if self.save in (self.out, self.plot):
                raise InputError("--save needs a file of its own.")
        return super().read(reading, *other_inputs)

    def keep(self, fit: Any) -> Any:
        """The fit, once it is saved if that was asked for."""
        if self.save is not None:
            fit.save(self.save)
        return fit


@dataclass(frozen=True)
class RegressionOutput(ModelOutput, IntervalOutput):
    """For a regression that has intervals, as all do but the penalised ones."""


def read_data(reading: Reading) -> "pd.DataFrame":
    from survquant.report.source import load

    loaded = load(reading.source())
    for note in loaded.notes:
        terminal.say(note, aside=True)
    return loaded.frame


def show_summary(result: "Result", table: "pd.DataFrame", notes: list[str] | None = None) -> None:
    terminal.say(f"{result.title}: {result.formula}", style="bold")
    for line in result.sample.describe():
        terminal.say(line)
    print()
    terminal.print_table(result.beside_labels(table))
    print()
    for note in result.notes() if notes is None else notes:
        terminal.say(note)
