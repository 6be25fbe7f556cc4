"""Episodes of treatment as covariates that change over time."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.data.arguments import read_number
from survquant.data.columns import Frame, as_frame, read_numeric, refuse_rows
from survquant.data.layout.spans import (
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

MAX_UPDATES = 30_000_000


def episodes(
    data: Frame,
    treatments: Frame,
    *,
    id: str,
    begin: str,
    end: str | None = None,
    name: str = "treated",
    dose: str | None = None,
    cumulative_every: float | None = None,
    time: TimeColumns = None,
    event: Names = "event",
    censored: Hashable | None = None,
) -> pd.DataFrame:
    """Cut follow-up where treatment starts and stops. Adds `<name>` and `<name>_ever`, as 0 or 1.

    Args:
        data: The follow-up, with one row for each subject or with start-stop rows.
        treatments: One row for each episode (begin, end]. A subject with none is never treated.
        id: The column of subjects, in both tables.
        begin: The column of `treatments` with the time at which each episode begins.
        end: The column with its end. Without one, or where it is missing, the episode goes on.
        name: What to call the new columns.
        dose: The column with the dose for each unit of time. Adds `<name>_dose`.
        cumulative_every: Adds `<name>_cumulative`, the time on treatment or the dose taken by the
            start of each row. During treatment, rows are cut at multiples of this to update it.
        time: As in `from_long`.
        event: As in `from_long`.
        censored: As in `from_long`.
    """
    spans, table = read_spans(data, id, time, event, censored), as_frame(treatments)
    subjects, begins = spans.subjects_of(table), read_known(table, begin)
    ends = np.full(len(table), np.inf) if end is None else read_numeric(table, end)
    ends = np.where(np.isnan(ends), np.inf, ends)
    rates = np.ones(len(table)) if dose is None else read_known(table, dose)
    refuse_rows(rates < 0, table.index, f"{dose!r} is negative", REMEDY)
    updated, updates = _updates(spans, subjects, begins, ends, cumulative_every)
    spans, (begins, ends, updates) = spans.tied_with(begins, ends, updates)
    refuse_rows(ends <= begins, table.index, f"{end!r} is not after {begin!r}", REMEDY)
    order = np.argsort(moments(subjects, begins), kind="stable")
    subjects, begins, ends, rates = subjects[order], begins[order], ends[order], rates[order]
    clash = (subjects[1:] == subjects[:-1]) & (begins[1:] < ends[:-1])
    remedy = "Merge those episodes, or add each treatment under a name of its own."
    refuse_pairs(clash, order, table.index, "Episodes of one subject overlap", remedy)

    onsets = moments(subjects, begins)
    cuts = np.concatenate([onsets, moments(subjects, ends), moments(updated, updates)])
    spans = spans.cut(np.sort(cuts, kind="stable"))
    episode = latest(onsets, spans.starts)

    def of_episode(values: Floats, before_any: float = 0.0) -> Floats:
        return np.append(values, before_any)[episode]

    is_on = spans.start < of_episode(ends, -np.inf)
    added: dict[str, object] = {name: 1 * is_on, f"{name}_ever": 1 * (episode >= 0)}
    if dose is not None:
        added[f"{name}_dose"] = of_episode(rates) * is_on
    if cumulative_every is not None:
        elapsed = np.minimum(spans.start, of_episode(ends)) - of_episode(begins)
        earlier = _earlier_total(subjects, rates * np.where(np.isinf(ends), 0, ends - begins))
        added[f"{name}_cumulative"] = of_episode(earlier) + of_episode(rates) * elapsed
    return spans.to_frame(added)


def _earlier_total(subjects: Ints, amounts: Floats) -> Floats:
    """The total of each subject's earlier episodes.

    One running sum over everyone would carry rounding errors from one subject to the next.
    """
    totals = pd.Series(amounts).groupby(subjects).cumsum().to_numpy()
    return np.where(np.diff(subjects, prepend=-1) == 0, np.roll(totals, 1), 0)


def _updates(
    spans: Spans, subjects: Ints, begins: Floats, ends: Floats, every: float | None
) -> tuple[Ints, Floats]:
    """The subjects and times of the multiples of `every` at which someone is on treatment."""
    if every is None:
        return subjects[:0], begins[:0]
    step = read_number("cumulative_every", every)
    if step <= 0:
        raise InputError(f"cumulative_every must be above zero, not {every!r}.")
    firsts = np.flatnonzero(np.diff(spans.subjects, prepend=-1))
    entries, exits = spans.start[firsts], np.fmax.reduceat(spans.stop, firsts)
    first = np.floor(np.maximum(begins, entries[subjects]) / step) + 1
    sizes = np.fmax(np.ceil(np.minimum(ends, exits[subjects]) / step) - first, 0)
    if sizes.sum() > MAX_UPDATES:
        raise InputError(
            f"cumulative_every={every!r} would add {sizes.sum():,.0f} rows, and the limit is "
            f"{MAX_UPDATES:,}. Use a longer step."
        )
    counts = sizes.astype(np.int64)
    multiples = np.repeat(first - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    return np.repeat(subjects, counts), multiples * step
