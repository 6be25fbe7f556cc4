"""Percentiles of Kaplan-Meier curves and their differences, by inverting log-log tests."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from survquant.arrays import Floats
from survquant.curves.events import percentile_steps
from survquant.curves.groups import Group
from survquant.curves.result import ONE_CLUSTER
from survquant.inference.wald import critical_value

Row = dict[str, float | str]


@dataclass(frozen=True, eq=False)
class Percentile:
    """The evidence on where one group's percentile lies.

    Attributes:
        times: The event times, and then infinity.
        scores: At each event time, by how many standard errors the curve has passed the
            percentile, at most so far. They are negative before the estimate.
        step: The estimate's place in `times`.
        highest: The highest percentile that the curve reaches.
    """

    group: Group
    times: Floats
    scores: Floats
    step: int
    highest: float

    @property
    def estimate(self) -> float:
        return float(self.times[self.step])

    def time_at(self, score: Floats) -> Floats:
        """The first time at which the curve has passed the percentile by this score."""
        return self.times[np.searchsorted(self.scores, score)]

    def effect(self) -> Floats:
        """What one event at each time takes from log survival at the percentile."""
        return self.group.per_survivor() * (self.group.table.times <= self.estimate)

    def shortfall(self) -> str:
        return f"the curve stops at tau = {np.floor(1000 * self.highest + 1e-7) / 1000:g}"


def locate(group: Group, survival: Floats, std_error: Floats, taus: Floats) -> list[Percentile]:
    """Score every event time as a candidate for each percentile."""
    has_events = group.table.events > 0
    times, survival = np.append(group.table.times[has_events], np.inf), survival[has_events]
    with np.errstate(all="ignore"):
        height = np.log(-np.log(survival))
        precision = -survival * np.log(survival) / std_error[has_events]
    highest = 1 - survival.min(initial=1)
    found = []
    for tau, step in zip(taus, percentile_steps(survival, taus), strict=True):
        with np.errstate(invalid="ignore"):
            scores = (height - np.log(-np.log1p(-tau))) * precision
        scores[np.isnan(scores)] = 0  # a curve at zero has no variance, and so proves nothing
        scores[step:] = np.maximum(scores[step:], 0)
        found.append(Percentile(group, times, np.maximum.accumulate(scores), int(step), highest))
    return found


def describe(percentile: Percentile, level: float) -> Row:
    """A percentile with Brookmeyer and Crowley's interval."""
    reach = critical_value(level)
    lower, upper = percentile.time_at(np.array([-reach, reach]))
    note = "upper limit not reached" if np.isinf(upper) else ""
    if not percentile.group.has_variance:
        lower, upper, note = np.nan, np.nan, ONE_CLUSTER
    if np.isinf(percentile.estimate):
        note = f"not reached: {percentile.shortfall()}"
    return {**_row(percentile.estimate, lower, upper, reach), "note": note}


def difference(reference: Percentile, other: Percentile, level: float) -> Row:
    """A difference in percentiles, with an interval that combines the two groups' own limits.

    Each limit lies as far from the estimate as the root sum of squares of the two distances that
    bear on it, so the interval is as skewed as they are.
    """
    reach = critical_value(level)
    estimate = lower = upper = p_value = np.nan
    if short := [side for side in (reference, other) if np.isinf(side.estimate)]:
        note = f"not reached in {str(short[0].group.label)!r}: {short[0].shortfall()}"
    elif not (reference.group.has_variance and other.group.has_variance):
        estimate, note = other.estimate - reference.estimate, ONE_CLUSTER
    else:
        estimate, correlation = other.estimate - reference.estimate, _correlation(reference, other)
        lower = estimate - _margin(reference, other, correlation, np.array([reach]))[0]
        upper = estimate + _margin(other, reference, correlation, np.array([reach]))[0]
        earlier, later = (reference, other) if estimate > 0 else (other, reference)
        p_value = _p_value(earlier, later, correlation)
        note = "" if np.isfinite([lower, upper]).all() else "a limit lies beyond follow-up"
    return {**_row(estimate, lower, upper, reach), "p_value": p_value, "note": note}


def _row(estimate: float, lower: float, upper: float, reach: float) -> Row:
    estimate, lower, upper = (np.nan if np.isinf(x) else x + 0.0 for x in (estimate, lower, upper))
    std_error = (upper - lower) / (2 * reach)
    return {"estimate": estimate, "std_error": std_error, "lower": lower, "upper": upper}


def _correlation(one: Percentile, other: Percentile) -> float:
    effect, other_effect = one.effect(), other.effect()
    if not (covariance := one.group.covariance(effect, other.group, other_effect)):
        return 0.0
    scale = np.sqrt(one.group.variance(effect) * other.group.variance(other_effect))
    return float(np.clip(covariance / scale, -1, 1))


def _margin(base: Percentile, other: Percentile, correlation: float, reaches: Floats) -> Floats:
    """How far `other` minus `base` may lie below its estimate, at each normal deviate."""
    late, early = base.time_at(reaches) - base.estimate, other.estimate - other.time_at(-reaches)
    late = np.where(unbounded := np.isinf(late), 0, late)
    side = np.sqrt(1 - correlation**2) * early
    return np.where(unbounded, np.inf, np.hypot(late - correlation * early, side))


def _p_value(earlier: Percentile, later: Percentile, correlation: float) -> float:
    """One minus the lowest level at which the interval holds zero."""
    reaches = np.nextafter(np.concatenate([[0], earlier.scores, -later.scores]).clip(0), np.inf)
    gap = (later.estimate - earlier.estimate) * (1 - 1e-12)
    return float(
        2 * special.ndtr(-reaches[_margin(earlier, later, correlation, reaches) >= gap].min())
    )
