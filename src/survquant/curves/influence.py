"""Robust variances of curves, from each independent unit's influence (infinitesimal jackknife).

To first order, a curve's error is a sum over time of martingale increments. The `effects` are their
weights, by cause and time. A row's influence is the effect of its own event, less the effects times
the hazards over its time at risk.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.curves.event_counts import Timeline
from survquant.data.estimation import Estimation
from survquant.inference.few_units import jackknife_factors
from survquant.inference.units import Units


def influence_weights(units: Units) -> Floats:
    """What each row's influence on a group's curve is multiplied by, before units are summed.

    A unit with frequency weight w is w independent copies, whose squared influences add. So its
    total is divided by the square root of w.
    """
    return units.case_weights() / units.of_rows(np.sqrt(units.copies)) * jackknife_factors(units)


@dataclass(frozen=True, eq=False)
class Influence:
    """The rows of one group, as needed for their influence on its curve.

    Attributes:
        cause: 0 if censored, and else the cause counted from 1.
        hazards: The hazard of each cause at each time.
        units: Each row's cluster among `unit_count`, or None if rows are independent.
        estimation: How the weights were estimated, if they were.
    """

    line: Timeline
    cause: Ints
    hazards: Floats
    weights: Floats
    units: Ints | None
    unit_count: int
    estimation: Estimation | None = None

    def covariance(self, effects: Floats, other: "Influence", other_effects: Floats) -> float:
        """The covariance of two sums over the whole of follow-up, of this group and of any other.

        Two groups are independent unless they share clusters, or the model of their weights.
        """
        ours = self._by_row(effects)
        theirs = (
            ours if other is self and other_effects is effects else other._by_row(other_effects)
        )
        shared: Any = 0.0
        if self.units is not None and other.units is not None:
            count = self.unit_count
            shared = np.bincount(self.units, ours, count) @ np.bincount(other.units, theirs, count)
        elif other is self:
            shared = ours @ theirs
        if self.estimation is not None and other.estimation is not None:
            loadings = self.estimation.loadings(ours), other.estimation.loadings(theirs)
            shared += float(self.estimation.added_covariance(*loadings))
        return float(shared)

    def _by_row(self, effects: Floats) -> Floats:
        observed, expected = self._parts(effects)
        return self.weights * (observed - self.line.accrued(expected))

    def covariances(self, effects: list[Floats]) -> dict[tuple[int, int], Floats]:
        """For each pair i ≤ j, the sum over units of their product of influences up to each time.

        A unit's influence at t is level − exposure × compensator(t). The compensator is the running
        sum of effects times hazards, common to all units, and the exposure is the unit's weight at
        risk. Level and exposure change only when one of the unit's rows starts or ends, so the
        work is linear in the rows.
        """
        changes = _Changes.of(self.line, self.units)
        exposure = changes.by_unit(self.weights, -self.weights)
        levels, compensators = [], []
        for observed, expected in map(self._parts, effects):
            compensator = np.concatenate([[0.0], np.cumsum(expected)])
            on_entry = compensator[0 if self.line.first is None else self.line.first]
            on_exit = observed - compensator[self.line.last + 1]
            levels.append(changes.by_unit(self.weights * on_entry, self.weights * on_exit))
            compensators.append(compensator[1:])
        squares = changes.over_units(exposure * exposure)
        mixed = [changes.over_units(level * exposure) for level in levels]
        paths = {
            (i, j): changes.over_units(levels[i] * levels[j])
            - (mixed[i] * compensators[j] + mixed[j] * compensators[i])
            + squares * compensators[i] * compensators[j]
            for j in range(len(effects))
            for i in range(j + 1)
        }
        if self.estimation is not None:
            loadings = [self._loadings(effect, self.estimation) for effect in effects]
            for i, j in paths:
                paths[i, j] += self.estimation.added_covariance(loadings[i], loadings[j])
        return paths

    def _loadings(self, effects: Floats, estimation: Estimation) -> Floats:
        """`Estimation.loadings` of the rows' influences up to each time, as 2 × times × columns."""
        (observed, expected), line = self._parts(effects), self.line
        steps = [
            [
                line.total_leaving(column * observed) - expected * line.total_at_risk(column)
                for column in columns.T * self.weights
            ]
            for columns in (estimation.slopes, estimation.moves)
        ]
        return np.cumsum(steps, axis=2).swapaxes(1, 2)

    def _parts(self, effects: Floats) -> tuple[Floats, Floats]:
        observed = np.where(self.cause > 0, effects[self.cause - 1, self.line.last], 0.0)
        return observed, (effects * self.hazards).sum(axis=0)


@dataclass(frozen=True, eq=False)
class _Changes:
    """Every start and end of a row, sorted by unit and then by time."""

    order: Ints | slice
    steps: Ints
    unit_starts: Ints
    time_count: int

    @classmethod
    def of(cls, line: Timeline, units: Ints | None) -> "_Changes":
        first = np.zeros_like(line.last) if line.first is None else line.first
        steps, count = np.column_stack([first, line.last]).ravel(), len(line.times)
        if units is None:
            return cls(slice(None), steps, np.arange(0, len(steps), 2), count)
        owners = units.repeat(2)
        order = np.argsort(owners * count + steps)
        return cls(order, steps[order], np.flatnonzero(np.diff(owners[order], prepend=-1)), count)

    def by_unit(self, on_entry: Floats, on_exit: Floats) -> Floats:
        """The unit's running total after each change."""
        totals = np.cumsum(np.column_stack([on_entry, on_exit]).ravel()[self.order])
        carried = np.concatenate([[0.0], totals[self.unit_starts[1:] - 1]])
        return totals - carried.repeat(np.diff(self.unit_starts, append=len(totals)))

    def over_units(self, values: Floats) -> Floats:
        """At each time, the sum over units of the value after their latest change."""
        rises = np.diff(values, prepend=0.0)
        rises[self.unit_starts] = values[self.unit_starts]
        return np.cumsum(np.bincount(self.steps, rises, self.time_count), dtype=np.float64)
