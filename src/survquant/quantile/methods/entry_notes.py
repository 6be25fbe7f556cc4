"""What a summary must say under delayed entry: the time from which the percentiles count."""

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.curves.event_counts import EventTable, event_table
from survquant.data.cohort import Cohort
from survquant.data.outcome import outcome_terms

_THIN = 10  # with fewer at risk, one event lowers the curve by more than a tenth


def describe_start(cohort: Cohort) -> list[str]:
    """Notes on the time that percentiles are conditional on, and on when to start later."""
    outcome, counts = cohort.outcome, None if cohort.sampled else cohort.weights
    assert outcome.entry is not None
    base = outcome.log_base
    entry, time = (base**part if base else part for part in (outcome.entry, outcome.time))
    groups, step = _groups(cohort.x), _precision(time)

    def shown(moment: float) -> str:
        digits = 2 + np.log10(max(moment / step, 100))
        return f"{float(f'{moment:.{int(digits)}g}'):.15g}"

    firsts = np.array([entry[rows].min() for rows in groups])
    notes, start = [], None
    if (first := firsts.min()) > 0:
        notes.append(
            f"Percentiles are among those who are event-free until entry begins, at {shown(first)}."
        )
    if (time[outcome.event] <= firsts.max()).any():
        start = firsts.max()
        notes.append(
            f"In some groups entry begins as late as {shown(start)}. Their percentiles are among "
            "those who are event-free until then, which is a later start than the others have."
        )
    for rows in groups:
        weights = None if counts is None else counts[rows]
        table = event_table(time[rows], outcome.event[rows], weights, entry[rows])
        if (thin := _last_thin_event(table)) is not None:
            moment = table.times[thin]
            start = max(moment, -np.inf if start is None else start)
            notes.append(
                f"An event at {shown(moment)} comes with only {table.at_risk[thin]:g} at "
                "risk, before most of its group enter, and weighs heavily on every percentile."
            )
    if start is None:
        return notes
    # Rounding up keeps the event at `start` out of the suggested cohort.
    later = shown(step * (np.floor(start / step + 1e-9) + 1))
    terms = outcome_terms(cohort.design.formula.outcome)
    name = (terms.without_logs() if base else terms).times[0].spelling
    return [
        *notes[:4],
        f"To start everybody later, keep those who exit after {later}, and write the entry as "
        f"pmax({name}, {later}).",
    ]


def _precision(time: Floats) -> float:
    """A power of ten that is small beside the spread of the times, wherever their origin lies.

    Three significant digits would not do for calendar years, where they round to a decade.
    """
    spread = np.ptp(np.quantile(time, [0.25, 0.75])) or np.ptp(time) or 1.0
    return float(10 ** np.floor(np.log10(spread) - 2))


def _groups(x: Floats) -> list[Ints]:
    """The rows in each cell of the dummy variables, or all rows if cells outnumber coefficients."""
    dummies = x[:, ((x == 0) | (x == 1)).all(axis=0)]
    cells, codes = np.unique(np.packbits(dummies > 0, axis=1), axis=0, return_inverse=True)
    if len(cells) > x.shape[1]:
        return [np.arange(len(x))]
    return [np.flatnonzero(codes.ravel() == cell) for cell in range(len(cells))]


def _last_thin_event(table: EventTable) -> int | None:
    """The index of the last event with few at risk, if the risk set later grows far larger."""
    largest_later = np.maximum.accumulate(table.at_risk[::-1])[::-1]
    is_thin = (table.events > 0) & (table.at_risk < _THIN) & (largest_later > 3 * table.at_risk)
    return int(np.flatnonzero(is_thin)[-1]) if is_thin.any() else None
