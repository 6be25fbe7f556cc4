"""Whether higher risk goes with earlier events, and by how much: concordance and the slope."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.curves.event_counts import ratio
from survquant.inference.damped_newton import newton
from survquant.kernels.risk_sets.ordered_pairs import weigh_lower_ranks
from survquant.regression.validation.at_risk import AtRisk

_ROUNDING = 1e-11
_LARGEST_LOG_RISK = 250.0


class Estimate(NamedTuple):
    """A value, and a call that gives each line's influence: its derivative by the log weight."""

    value: float
    influence: Callable[[], Floats]


def rank_within(scores: Floats, groups: Ints) -> Ints:
    """Ranks from 1, by group and then by score. Scores that differ only by rounding are tied."""
    order, is_grouped = scores.argsort(), groups.any()
    if is_grouped:
        order = order[np.argsort(groups[order], kind="stable")]
    ordered, rises = scores[order], np.ones(len(order), dtype=np.int64)
    rises[1:] = ordered[1:] - ordered[:-1] > _ROUNDING * np.abs(ordered[1:])
    if is_grouped:
        rises[1:] |= np.diff(groups[order]) != 0
    ranks = np.empty_like(rises)
    ranks[order] = rises.cumsum()
    return ranks


class Pairs:
    """The comparable pairs: each event, with those at risk who have no event at its time."""

    def __init__(self, at_risk: AtRisk) -> None:
        self.at_risk, self.cells = at_risk, at_risk.cells
        self._case_keys = 2 * self.cells.case_cells + 1
        # If a whole group is tied, each of its comparable pairs counts as a half.
        self._tied = self.cells.groups + 1
        self._halves = self._as_events(self._tied)

    def concordance(self, ranks: Ints) -> Estimate | None:
        """Harrell's share of the pairs in which the event ranks higher; None if there are none."""
        pairs, weights = 2 * self._halves.sum(), self.at_risk.case_weights
        if not pairs > _ROUNDING * (weights @ weights):
            return None
        ordered = self._as_events(ranks)
        value = ordered.sum() / pairs

        def influence() -> Floats:
            own_pairs = 2 * self._as_either(self._tied, self._halves)
            return (self._as_either(ranks, ordered) - value * own_pairs) / pairs

        return Estimate(value, influence)

    def _layers(self) -> Iterator[tuple[Ints, Ints, Floats, Floats]]:
        """Each layer's lines, keys and sizes, and the weight of each event against it."""
        at_risk, cells = self.at_risk, self.cells
        for layer in cells.layers:
            weights = at_risk.case_weights
            if layer.start >= cells.plain:
                weights = weights * at_risk.factors[cells.case_cells]
            yield cells.lines[layer], cells.keys[layer], at_risk.sizes[layer], weights

    def _as_events(self, ranks: Ints) -> Floats:
        """The weight of each event's pairs that are in order. Time is walked backwards."""
        events = -self._case_keys, ranks[self.cells.cases]
        parts = (
            weights * _weigh(-keys, ranks[lines], sizes, *events)
            for lines, keys, sizes, weights in self._layers()
        )
        return sum(parts, next(parts))

    def _as_either(self, ranks: Ints, as_events: Floats) -> Floats:
        """The same for each line, in either role. Time is walked forwards, with ranks reversed."""
        sums, flipped, cases = np.zeros(len(ranks)), ranks.max() + 1 - ranks, self.cells.cases
        events = self._case_keys[::-1].copy(), flipped[cases[::-1]]
        for lines, keys, sizes, weights in self._layers():
            higher = _weigh(*events, weights[::-1].copy(), keys[::-1].copy(), flipped[lines[::-1]])
            sums[lines] += sizes * higher[::-1]
        sums[cases] += as_events
        return sums


def _weigh(keys: Ints, ranks: Ints, weights: Floats, limits: Ints, bars: Ints) -> Floats:
    """For each limit and bar, the weight with a key up to that limit and a rank below that bar.

    Keys and limits rise. A group that the walk has left ranks above every bar, and so drops out.
    """
    tree = np.zeros(max(ranks.max(initial=0), bars.max(initial=0)) + 1)
    lower = np.empty(len(limits))
    weigh_lower_ranks(keys, ranks, weights, limits, bars, tree, lower)
    return lower


class _Point(NamedTuple):
    slope: float
    score: float
    residuals: Floats
    information: float


def slope(at_risk: AtRisk, x: Floats, until: float | None = None) -> Estimate | None:
    """The Cox coefficient of x, from the events up to a time, or None if it has no finite one."""
    cells, observed, weights = at_risk.cells, at_risk.observed, at_risk.case_weights
    if until is not None:
        weights = weights * (observed.time[cells.cases] <= until)
    centres = x.mean()
    if cells.groups.any():
        centres = ratio(np.bincount(cells.groups, x), np.bincount(cells.groups))[cells.groups]
    centred = x - centres
    if (spread := np.abs(centred).max()) <= _ROUNDING * np.abs(centres).max():
        return None

    def evaluate(value: float) -> _Point:
        log_risk = value * centred
        if abs(value) * spread > _LARGEST_LOG_RISK:
            log_risk = log_risk.clip(-_LARGEST_LOG_RISK, _LARGEST_LOG_RISK)
        residuals, information = at_risk.residuals(centred, np.exp(log_risk), weights)
        return _Point(value, float(residuals.sum()), residuals, information)

    def line(point: _Point, step: float) -> Callable[[float], _Point | None]:
        """The likelihood is concave, so a step is too long only if it ends steeply downhill."""

        def along(share: float) -> _Point | None:
            trial = evaluate(point.slope + share * step)
            is_sound = trial.information > least
            return trial if is_sound and trial.score * step > -point.score * step / 2 else None

        return along

    # A calibrated model has a slope of 1. If its risks are extreme, a nearer start is safer.
    start, variance = evaluate(min(1.0, 10 / spread)), centred @ centred / len(x)
    if not start.information > (least := _ROUNDING * weights.sum() * variance):
        return None
    for _, point, step in newton(start, lambda one: one.score / one.information, line):
        if abs(step) * spread < 1e-4:  # the error after this step is of the order of its square
            return Estimate(
                point.slope + step, partial(np.divide, point.residuals, point.information)
            )
    return None
