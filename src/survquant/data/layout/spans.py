"""Follow-up as sorted rows (start, stop], and the one way of cutting them."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from survquant.arrays import Bools, Floats, Ints
from survquant.data.arguments import as_names
from survquant.data.columns import (
    Frame,
    as_frame,
    is_missing,
    name_rows,
    read_column,
    read_numeric,
    refuse_rows,
    series,
)
from survquant.data.events import is_censoring_flag, read_causes, read_events
from survquant.data.outcome import tie_times
from survquant.data.samples import as_text
from survquant.errors import InputError, listing

TimeColumns: TypeAlias = str | tuple[str, str] | None
Names: TypeAlias = str | Sequence[str]
Moments: TypeAlias = NDArray[np.complex128]
"""(subject, time) pairs, as complex numbers: NumPy sorts them by subject and then by time."""

GAP_COLUMNS = ("gap_start", "gap_stop")
REMEDY = "Correct or remove those rows."


def moments(subjects: Ints, times: Floats) -> Moments:
    pairs = np.empty(len(times), dtype=np.complex128)
    pairs.real, pairs.imag = subjects, times
    return pairs


def latest(known: Moments, wanted: Moments, *, before: bool = False) -> Ints:
    """For each wanted (subject, time), the index of that subject's last entry up to that time.

    `known` must be sorted. With `before`, an entry at the time itself does not count. The index is
    -1 if there is no such entry.
    """
    places = np.searchsorted(known, wanted, "left" if before else "right") - 1
    return np.where(np.append(known.real, -1)[places] == wanted.real, places, -1)


def read_known(frame: pd.DataFrame, name: str, needed: Bools | bool = True) -> Floats:
    """A column of numbers that must be finite in the rows that need it."""
    numbers = read_numeric(frame, name)
    unknown = ~np.isfinite(numbers) & needed
    refuse_rows(unknown, frame.index, f"{name!r} is missing or infinite", REMEDY)
    return numbers


def refuse_pairs(clash: Bools, order: Ints, index: pd.Index, problem: str, remedy: str) -> None:
    """Raise an error that names both rows of each clash. `clash` compares neighbours in `order`."""
    if clash.any():
        rows = np.zeros(len(index), dtype=bool)
        rows[order[:-1][clash]] = rows[order[1:][clash]] = True
        refuse_rows(rows, index, problem, remedy)


@dataclass(frozen=True)
class Spans:
    """Rows sorted by subject and time. An unknown stop is NaN, and such a row is never cut.

    Attributes:
        frame: The user's columns apart from the times, in the user's order of rows.
        source: The row of `frame` that each span comes from.
        subjects: Each span's place in `ids`.
        is_last: Whether the span ends where its source row does.
        no_event: For each event column, what it holds in a span that ends with nothing.
    """

    frame: pd.DataFrame
    id: str
    ids: pd.Index
    source: Ints
    subjects: Ints
    start: Floats
    stop: Floats
    is_last: Bools
    no_event: dict[str, Hashable]

    @cached_property
    def starts(self) -> Moments:
        return moments(self.subjects, self.start)

    def first_of_subject(self) -> Ints:
        """For each span, the index of the first span of the same subject."""
        return np.flatnonzero(np.diff(self.subjects, prepend=-1))[self.subjects]

    def subjects_of(self, other: pd.DataFrame) -> Ints:
        """The subject of each row of another table. IDs match as text."""
        codes, ids = _read_ids(other, self.id)
        if types.is_integer_dtype(ids) and types.is_integer_dtype(self.ids):
            subjects = self.ids.get_indexer(ids)[codes]
        else:
            known, ids = (pd.Index(as_text(part).to_pandas()) for part in (self.ids, ids))
            subjects = known.get_indexer(ids)[codes]
        if (unknown := subjects < 0).any():
            raise InputError(
                f"{self.id!r} is {listing(ids[np.unique(codes[unknown])])} in "
                f"{name_rows(other.index, unknown)} of the second table, but in no row of the "
                "follow-up. Spell IDs alike (007 is not 7), or first remove those rows."
            )
        return subjects

    def tied_with(self, *times: Floats) -> tuple["Spans", list[Floats]]:
        """These spans and further times, with those that differ only by rounding made equal."""
        parts = [self.start, self.stop, *times]
        pooled = np.concatenate(parts)
        finite = np.isfinite(pooled)
        pooled[finite] = tie_times([pooled[finite]])[0]
        start, stop, *tied = np.split(pooled, np.cumsum([len(part) for part in parts[:-1]]))
        return replace(self, start=start, stop=stop), tied

    def cut(self, cuts: Moments) -> "Spans":
        """Split the spans at sorted (subject, time) pairs. A pair inside no span is ignored."""
        spans = latest(self.starts, cuts, before=True)
        inside = (spans >= 0) & (cuts.imag < self.stop[spans])
        inside[1:] &= cuts[1:] != cuts[:-1]
        spans, times = spans[inside], cuts.imag[inside]
        parent = np.repeat(
            np.arange(len(self.start)), 1 + np.bincount(spans, None, len(self.start))
        )
        start, stop, is_last = self.start[parent], self.stop[parent], self.is_last[parent]
        ending = spans + np.arange(len(spans))
        stop[ending], start[ending + 1], is_last[ending] = times, times, False
        source, subjects = self.source[parent], self.subjects[parent]
        return replace(
            self, source=source, subjects=subjects, start=start, stop=stop, is_last=is_last
        )

    def to_frame(self, added: dict[str, object], dropped: Collection[str] = ()) -> pd.DataFrame:
        """The ID, start, stop, the events, the user's other columns, and the added ones."""
        kept = self.frame.drop(columns=list(dropped))
        if clashes := [name for name in ("start", "stop", *added) if name in kept.columns]:
            raise InputError(
                f"The follow-up already has {listing(clashes)}, which this would overwrite. "
                "Rename or drop those columns in one of the tables."
            )
        rows = kept.take(self.source).reset_index(drop=True)
        for name, nothing in self.no_event.items():
            rows[name] = rows[name].where(self.is_last | rows[name].isna(), nothing)
        if all(name in rows.columns for name in GAP_COLUMNS):
            self._move_gap_times(rows)
        front = [self.id, "start", "stop", *self.no_event]
        new = pd.DataFrame({"start": self.start, "stop": self.stop, **added}, copy=False)
        rows = pd.concat([rows, new], axis=1)
        rows.attrs = self.frame.attrs  # the labels
        return rows[[*front, *(name for name in rows.columns.unique() if name not in front)]]

    def _move_gap_times(self, rows: pd.DataFrame) -> None:
        is_first = np.append(True, self.is_last[:-1])
        old_start = self.start[is_first][np.cumsum(is_first) - 1]
        old_gap = read_numeric(rows, GAP_COLUMNS[0])
        for name, times in zip(GAP_COLUMNS, (self.start, self.stop), strict=True):
            rows[name] = old_gap + (times - old_start)


def read_spans(
    data: Frame, id: str, time: TimeColumns, event: Names = (), censored: Hashable | None = None
) -> Spans:
    """Check follow-up, and sort it by subject and time."""
    frame = as_frame(data)
    if not len(frame):
        raise InputError("The follow-up has no rows.")
    if time is None:
        time = ("start", "stop") if {"start", "stop"} <= set(frame.columns) else "time"
    names = as_names(time)
    if len(names) not in (1, 2):
        raise InputError("time must name the column of follow-up time, or those of start and stop.")
    start, stop = _read_limits(frame, names)
    subjects, ids = _read_ids(frame, id)
    order = np.argsort(moments(subjects, start), kind="stable")
    subjects, start, stop = subjects[order], start[order], stop[order]
    clash = (subjects[1:] == subjects[:-1]) & ~(start[1:] >= stop[:-1])
    problem = f"Follow-up overlaps within {id!r} {listing(ids[np.unique(subjects[1:][clash])])}"
    remedy = "Keep one row for each subject and stretch of time."
    refuse_pairs(clash, order, frame.index, problem, remedy)
    others, no_event = frame.drop(columns=names), {}
    for name in as_names(event):
        others[name], no_event[name] = _read_event(frame, name, censored)
    return Spans(others, id, ids, order, subjects, start, stop, np.ones(len(order), bool), no_event)


def _read_limits(frame: pd.DataFrame, names: list[str]) -> tuple[Floats, Floats]:
    start = read_known(frame, names[0]) if len(names) == 2 else np.zeros(len(frame))
    stop = read_numeric(frame, names[-1])
    refuse_rows(np.isinf(stop), frame.index, f"{names[-1]!r} is infinite", REMEDY)
    start, stop = tie_times([start, stop])
    problem = f"{names[-1]!r} is not after {repr(names[0]) if len(names) == 2 else 'zero'}"
    remedy = f"Each row covers (start, stop], so it must have some length. {REMEDY}"
    refuse_rows(stop <= start, frame.index, problem, remedy)
    return start, stop


def _read_ids(frame: pd.DataFrame, id: str) -> tuple[Ints, pd.Index]:
    column = series(frame, id)
    if not types.is_numeric_dtype(column):
        column = as_text(column).to_pandas().replace("", None)
    codes, ids = pd.factorize(column, sort=True)
    refuse_rows(codes < 0, frame.index, f"{id!r} is missing", REMEDY)
    return codes, ids


def _read_event(
    frame: pd.DataFrame, name: str, censored: Hashable | None
) -> tuple[object, Hashable]:
    """The column as 0 and 1, or as it is if it holds causes, and its value for no event."""
    values = read_column(frame, name)
    known = ~is_missing(values)
    if censored is not None:
        causes, _ = read_causes(values[known], name, censored)
        spellings = frame[name][known][causes == 0]
        return frame[name], spellings.iloc[0] if len(spellings) else censored
    if is_censoring_flag(values, name, frame):
        raise InputError(
            f"{name!r} is named for those who had no event, so it is unclear which value marks "
            "one. Give a column with another name and 1 for an event, or name the value that marks "
            "censoring: censored=1 for an ADaM file."
        )
    try:
        events, _ = read_events(values[known], name, frame.index[known])
    except InputError as error:
        raise InputError(
            f"{name!r} holds {listing(frame[name].dropna().unique())}, so which rows are events is "
            "unclear. Code it as 0 and 1, or name the value that marks censoring with censored=."
        ) from error
    marks = np.full(len(known), np.nan)
    marks[known] = events
    return marks.astype(np.int64) if known.all() else marks, 0
