"""Events that a subject can have several times."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from survquant.arrays import Bools, Floats, Ints
from survquant.data.arguments import as_names, read_count
from survquant.data.columns import Frame, as_frame, read_numeric, refuse_rows
from survquant.data.layout.spans import (
    GAP_COLUMNS,
    REMEDY,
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

MAX_MARGINAL_EVENTS = 50


def repeated_events(
    data: Frame,
    events: Frame | None = None,
    *,
    id: str,
    at: Names | None = None,
    time: TimeColumns = None,
    event: str = "event",
    terminal: Names = (),
    censored: Hashable | None = None,
) -> pd.DataFrame:
    """Cut follow-up at each event. Adds `event_number`, `gap_start` and `gap_stop`.

    `event_number` is the event that a row is at risk of, from 1. Gap time runs from the last
    event, or from the start of follow-up.

    Args:
        data: The follow-up, with one row for each subject or with start-stop rows.
        events: One row for each event. Without it, the times of events are columns of `data`.
        id: The column of subjects, in both tables.
        at: The column or columns with the times of events. Without it, the rows of `data`
            already end at the events.
        time: As in `from_long`.
        event: The column that marks events, which is made if `at` is given.
        terminal: Columns that say how follow-up ended, such as death. They stay on the last row.
        censored: The value for censoring in the `terminal` columns, if they hold other codes.
    """
    if at is None:
        if events is not None:
            raise InputError("Name the column that holds the times of the events with at=.")
        spans = read_spans(data, id, time, event)
        return spans.to_frame(_clocks(spans, _marks(spans, event)))
    frame, names = as_frame(data), as_names(at)
    spans = read_spans(frame, id, time, terminal, censored)
    table = frame if events is None else as_frame(events)
    read = read_numeric if events is None or len(names) > 1 else read_known
    times = [read(table, name) for name in names]
    spans, is_event = _cut_at_events(spans, table, times, wide=events is None)
    added = {event: 1 * is_event, **_clocks(spans, is_event)}
    return spans.to_frame(added, spans.frame.columns.intersection(names) if events is None else ())


def _marks(spans: Spans, event: str) -> Bools:
    return read_known(spans.frame, event)[spans.source] == 1


def _cut_at_events(
    spans: Spans, table: pd.DataFrame, columns: Sequence[Floats], *, wide: bool
) -> tuple[Spans, Bools]:
    spans, (times,) = spans.tied_with(np.concatenate([np.empty(0), *columns]))
    cells = np.flatnonzero(~np.isnan(times))
    rows, times = cells % max(len(table), 1), times[cells]
    when = moments(spans.subjects_of(table)[rows], times)
    order = np.argsort(when, kind="stable")
    when, rows = when[order], rows[order]
    repeats = when[1:] == when[:-1]
    if wide:  # each of a subject's start-stop rows has a copy of the same columns
        repeats &= np.diff(cells[order] // len(table)) > 0
    problem = "A subject has two events at one time"
    refuse_pairs(repeats, rows, table.index, problem, "Keep one, or give them their true times.")
    spans = spans.cut(when)
    ending = latest(spans.starts, when, before=True)
    outside = (ending < 0) | (spans.stop[ending] < when.imag)
    problem = "An event is outside its subject's follow-up (start, stop]"
    refuse_rows(np.bincount(rows, outside, len(table)) > 0, table.index, problem, REMEDY)
    return spans, np.bincount(ending, minlength=len(spans.start)) > 0


def _event_numbers(spans: Spans, is_event: Bools) -> Ints:
    earlier: Ints = np.cumsum(is_event, dtype=np.int64) - is_event.astype(np.int64)
    return earlier - earlier[spans.first_of_subject()] + 1


def _clocks(spans: Spans, is_event: Bools) -> dict[str, object]:
    places = np.arange(len(is_event))
    last_event = np.roll(np.maximum.accumulate(np.where(is_event, places, -1)), 1)
    numbers = _event_numbers(spans, is_event)
    origin = np.where(numbers > 1, spans.stop[last_event], spans.start[spans.first_of_subject()])
    gaps = dict(zip(GAP_COLUMNS, (spans.start - origin, spans.stop - origin), strict=True))
    return {"event_number": numbers, **gaps}


def marginal_events(
    data: Frame, *, id: str, events: int, time: TimeColumns = None, event: str = "event"
) -> pd.DataFrame:
    """One copy of the follow-up for each event number, at risk from the start until that event.

    Args:
        data: Start-stop rows that end at the events, such as those of `repeated_events`.
        id: The column of subjects.
        events: How many event numbers to lay out, as `event_number`.
        time: The columns of start and stop, if they have other names.
        event: The column that marks events.
    """
    count = read_count("events", events, 1, MAX_MARGINAL_EVENTS)
    spans = read_spans(data, id, time, event)
    is_event = _marks(spans, event)
    numbers = _event_numbers(spans, is_event)
    rows = spans.to_frame({}, spans.frame.columns.intersection(["event_number", *GAP_COLUMNS]))
    copy, source = np.nonzero(numbers <= np.arange(1, count + 1)[:, None])
    marks = 1 * (is_event[source] & (numbers[source] == copy + 1))
    return rows.take(source).reset_index(drop=True).assign(**{event: marks}, event_number=copy + 1)
