"""Repeated measurements as covariates that change over time."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from survquant.arrays import Bools, Floats, Ints
from survquant.data.arguments import as_names, read_number
from survquant.data.columns import Frame, as_frame, read_numeric, series
from survquant.data.layout.spans import (
    Names,
    Spans,
    TimeColumns,
    latest,
    moments,
    read_known,
    read_spans,
    refuse_pairs,
)
from survquant.errors import InputError


@dataclass(frozen=True)
class _Visits:
    """Measurements in long form. The index names the user's rows."""

    subjects: Ints
    times: Floats
    values: pd.DataFrame


def from_long(
    data: Frame,
    visits: Frame,
    *,
    id: str,
    at: str,
    values: Names | None = None,
    time: TimeColumns = None,
    event: Names = "event",
    censored: Hashable | None = None,
) -> pd.DataFrame:
    """Cut follow-up at each measurement, and carry the last known value forward.

    Args:
        data: The follow-up, with one row for each subject or with start-stop rows.
        visits: One row for each subject and visit.
        id: The column of subjects, in both tables.
        at: The column of `visits` that holds their times, on the scale of the follow-up.
        values: The columns of `visits` to carry forward. By default, all the others.
        time: The column of follow-up time, or those of start and stop. By default, `start` and
            `stop` if there are both, and otherwise `time`.
        event: The column or columns that say how each row of `data` ended; `()` for none.
        censored: The value for censoring, if the event column holds other codes, such as causes.
    """
    spans, visits = read_spans(data, id, time, event, censored), as_frame(visits)
    others = [name for name in visits.columns if name not in (id, at)]
    names = others if values is None else as_names(values)
    if not names:
        raise InputError(f"The visits have no measurements, only {id!r} and {at!r}.")
    measured = pd.DataFrame({name: series(visits, name) for name in names}, copy=False)
    times = read_known(visits, at, np.logical_or.reduce([_known(measured[n]) for n in names]))
    spans, added = _carry_forward(spans, [_Visits(spans.subjects_of(visits), times, measured)])
    return spans.to_frame(added)


def from_wide(
    data: Frame,
    measurements: Mapping[str, Mapping[str, float | str]],
    *,
    id: str,
    time: TimeColumns = None,
    event: Names = "event",
    censored: Hashable | None = None,
) -> pd.DataFrame:
    """As `from_long`, for measurements in columns of the follow-up, which are then dropped.

    Args:
        data: The follow-up, with one row for each subject or with start-stop rows.
        measurements: For each new covariate, its columns and when they were measured, as in
            `{"weight": {"weight_0": 0, "weight_3": 3}}`. A time may be the name of a column.
        id: The column of subjects.
        time: As in `from_long`.
        event: As in `from_long`.
        censored: As in `from_long`.
    """
    frame = as_frame(data)
    spans = read_spans(frame, id, time, event, censored)
    schedules = list(measurements.values()) if isinstance(measurements, Mapping) else []
    if not schedules or not all(isinstance(part, Mapping) and part for part in schedules):
        raise InputError(
            'Give measurements as in {"weight": {"weight_0": 0, "weight_3": 3}}: for each new '
            "covariate, its columns and their times."
        )
    subjects = np.empty_like(spans.subjects)
    subjects[spans.source] = spans.subjects
    stacks = [_stack(frame, subjects, *measurement) for measurement in measurements.items()]
    used = {name for part in schedules for pair in part.items() for name in pair}
    spans, added = _carry_forward(spans, stacks)
    return spans.to_frame(added, [name for name in spans.frame.columns if name in used])


def _stack(
    frame: pd.DataFrame, subjects: Ints, name: str, schedule: Mapping[str, float | str]
) -> _Visits:
    columns = [series(frame, column) for column in schedule]
    times = [
        read_known(frame, when, _known(column))
        if isinstance(when, str)
        else np.full(len(frame), read_number(f"The time of {column.name!r}", when))
        for column, when in zip(columns, schedule.values(), strict=True)
    ]
    values = pd.concat(columns).to_frame(name)
    return _Visits(np.tile(subjects, len(columns)), np.concatenate(times), values)


def _known(column: pd.Series) -> Bools:
    known = column.notna()
    if pd.api.types.is_string_dtype(column.dtype):
        known &= column.astype(str).str.strip() != ""
    return known.to_numpy()


def _carry_forward(spans: Spans, tables: list[_Visits]) -> tuple[Spans, dict[str, object]]:
    spans, times = spans.tied_with(*(table.times for table in tables))
    histories = {}
    for table, tied in zip(tables, times, strict=True):
        when = moments(table.subjects, tied)
        order = np.argsort(when, kind="stable")
        for name, column in table.values.items():
            rows = order[_known(column)[order]]
            known, values = when[rows], column.array.take(rows)
            clash = known[1:] == known[:-1]
            clash[clash] = values[1:][clash] != values[:-1][clash]
            problem = f"{name!r} has different values for one subject at one time"
            refuse_pairs(clash, rows, column.index, problem, "Keep one of them, or their mean.")
            histories[name] = known, values
    spans = spans.cut(np.sort(np.concatenate([h[0] for h in histories.values()]), kind="stable"))
    return spans, {
        name: values.take(latest(known, spans.starts), allow_fill=True)
        for name, (known, values) in histories.items()
    }


def change_from_baseline(
    data: Frame, values: Names, *, id: str, time: TimeColumns = None
) -> pd.DataFrame:
    """Add `<name>_baseline`, `<name>_change` and `<name>_percent_change` to start-stop rows.

    The baseline is the value at the start of the subject's follow-up, and is missing if that is.

    Args:
        data: Start-stop rows, such as those of `from_long`.
        values: The column or columns of measurements.
        id: The column of subjects.
        time: The columns of start and stop, if they have other names.
    """
    spans = read_spans(data, id, time)
    added: dict[str, object] = {}
    for name in as_names(values):
        current = read_numeric(spans.frame, name)[spans.source]
        baseline = current[spans.first_of_subject()]
        change = current - baseline
        added[f"{name}_baseline"], added[f"{name}_change"] = baseline, change
        added[f"{name}_percent_change"] = 100 * change / np.where(baseline, abs(baseline), np.nan)
    return spans.to_frame(added)
