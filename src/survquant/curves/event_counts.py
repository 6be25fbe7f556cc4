"""Who is at risk and who has an event at each distinct time, as plain arrays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from survquant.arrays import Bools, Floats, Ints

PERCENTILE_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class EventTable:
    """Weighted counts at each distinct time of an event or a censoring.

    Rows censored at a time are still at risk for its events. So the table of `~event` gives
    the censoring curve G in which deaths at t stay in the risk set.
    """

    times: Floats
    at_risk: Floats
    events: Floats
    censored: Floats

    def hazard(self) -> Floats:
        """The share of those at risk who have an event, at each time."""
        return ratio(self.events, self.at_risk)

    def survival(self) -> Floats:
        """The Kaplan-Meier curve at each time."""
        return np.cumprod(1 - self.hazard(), dtype=np.float64)

    def survival_before(self) -> Floats:
        """S(t−), the Kaplan-Meier curve just before each time."""
        return np.append(1.0, self.survival()[:-1])

    def cumulative_hazard(self) -> Floats:
        """The Nelson-Aalen curve at each time."""
        return np.cumsum(self.hazard())

    def lookup(
        self, values: Floats, times: ArrayLike, *, start: float = 0.0, before: bool = False
    ) -> Floats:
        """Read a step function, which is `start` and then `values`, at or just before times."""
        steps = np.searchsorted(self.times, np.asarray(times), "left" if before else "right")
        return np.concatenate([[start], values])[steps]

    def survival_at(self, times: ArrayLike, *, before: bool = False) -> Floats:
        """S(t), or S(t−) with `before`. The last value is carried forward."""
        return self.lookup(self.survival(), times, start=1.0, before=before)

    def percentiles(self, taus: ArrayLike) -> Floats:
        """The smallest t with F(t) ≥ tau, or NaN if the curve never gets there."""
        return np.append(self.times, np.nan)[percentile_steps(self.survival(), taus)]


def percentile_steps(survival: Floats, taus: ArrayLike) -> Ints:
    """Where a falling curve first reaches each percentile, or its length if it never does."""
    return np.searchsorted(1 - survival, np.asarray(taus) * (1 - PERCENTILE_TOLERANCE))


def event_table(
    time: Floats, event: Bools, weights: Floats | None = None, entry: Floats | None = None
) -> EventTable:
    """Count rows that are at risk over (entry, time]. Weights may be zero."""
    return timeline(time, entry).tabulate(event, weights)


@dataclass(frozen=True, eq=False)
class Timeline:
    """Rows placed among the distinct times. Row i is at risk at `times[first[i] : last[i] + 1]`.

    `first` is None if every row is at risk from the start. One timeline serves any weights.
    """

    times: Floats
    last: Ints
    first: Ints | None

    def tabulate(self, event: Bools, weights: Floats | None = None) -> EventTable:
        cells = self.last * 2
        cells += event
        counts = np.bincount(cells, weights, 2 * len(self.times)).astype(np.float64, copy=False)
        censored, events = counts[::2].copy(), counts[1::2].copy()
        leaving = events + censored
        staying = sum_later(leaving)
        if self.first is not None:
            staying -= sum_later(np.bincount(self.first, weights, len(self.times)))
            if weights is not None:  # rounding must not leave a trace of an empty risk set
                rows = self.total_at_risk(weights > 0) - self.total_leaving(weights > 0)
                staying = np.where(rows > 0, np.maximum(staying, 0), 0)
        return EventTable(self.times, staying + leaving, events, censored)

    def total_leaving(self, values: Floats | Bools) -> Floats:
        """At each time, the sum of the values of the rows that end there."""
        return np.bincount(self.last, values, len(self.times)).astype(np.float64, copy=False)

    def total_at_risk(self, values: Floats | Bools) -> Floats:
        """At each time, the sum of the values of the rows at risk."""
        leaving = self.total_leaving(values)
        if self.first is None:
            return leaving + sum_later(leaving)
        return leaving + sum_later(leaving - np.bincount(self.first, values, len(self.times)))

    def accrued(self, steps: Floats) -> Floats:
        """For each row, the sum of `steps` over the times at which the row is at risk."""
        running = np.concatenate([[0.0], np.cumsum(steps)])
        return running[self.last + 1] - (0.0 if self.first is None else running[self.first])


def timeline(time: Floats, entry: Floats | None = None) -> Timeline:
    """Place rows that are at risk over (entry, time]."""
    times, last = distinct(time)
    if entry is None:
        return Timeline(times, last, None)
    entries, codes = distinct(entry)
    return Timeline(times, last, np.searchsorted(times, entries, "right")[codes])


def distinct(values: Floats | Ints) -> tuple[Floats, Ints]:
    """The sorted distinct values, and each value's place among them."""
    if len(values) > 500 and float(values[0]).is_integer():
        least, most = values.min(), values.max()
        if least > -(2**52) and most < min(2**52, least + 4 * len(values)):
            whole = values.astype(np.int64)
            if np.array_equal(whole, values):  # whole days are counted, with no sorting
                whole -= int(least)
                present = np.bincount(whole) > 0
                places = whole if present.all() else (np.cumsum(present) - 1)[whole]
                return np.flatnonzero(present).astype(np.float64) + least, places
    levels, places = np.unique(values, return_inverse=True)
    return levels.astype(np.float64, copy=False), places


def sum_later(values: np.ndarray) -> Floats:
    """The sum of what follows each place, along the last axis."""
    sums = np.zeros(values.shape)
    np.cumsum(values[..., :0:-1], axis=-1, out=sums[..., -2::-1])
    return sums


def ratio(top: np.ndarray | float, bottom: np.ndarray) -> Floats:
    """A quotient that is zero where the divisor is not positive, as in an empty risk set."""
    return np.divide(top, bottom, out=np.zeros(np.broadcast(top, bottom).shape), where=bottom > 0)
