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
_MOST_CORRELATION = 0.999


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

    def time_at(self, score: Floats | float) -> Floats:
        """The first time at which the curve has passed the percentile by this score."""
        return self.times[np.searchsorted(self.scores, score)]

    def score_at(self, times: Floats, *, before: bool = False) -> Floats:
        steps = np.searchsorted(self.times[:-1], times, "left" if before else "right")
        return np.append(-np.inf, self.scores)[steps]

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
    """A difference in percentiles, with the interval and p-value of minimum dispersion.

    A pair of times is plausible if its two scores lie within an ellipse. The interval holds the
    differences of all such pairs, and the p-value is that of the best pair of equal times.
    """
    reach = critical_value(level)
    estimate = lower = upper = p_value = np.nan
    if short := [side for side in (reference, other) if np.isinf(side.estimate)]:
        note = f"not reached in {str(short[0].group.label)!r}: {short[0].shortfall()}"
    elif not (reference.group.has_variance and other.group.has_variance):
        estimate, note = other.estimate - reference.estimate, ONE_CLUSTER
    else:
        estimate, correlation = other.estimate - reference.estimate, _correlation(reference, other)
        lower = _least_difference(reference, other, correlation, reach)
        upper = -_least_difference(other, reference, correlation, reach)
        earlier, later = (reference, other) if estimate > 0 else (other, reference)
        p_value = float(special.chdtrc(1, _least_dispersion(earlier, later, correlation)))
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
    return float(np.clip(covariance / scale, -_MOST_CORRELATION, _MOST_CORRELATION))


def _least_difference(
    base: Percentile, other: Percentile, correlation: float, reach: float
) -> float:
    """The smallest plausible value of `other` minus `base`."""
    needed = np.append(-np.inf, base.scores)  # base can be as late as each time above this score
    plausible = needed < reach
    score = np.maximum(needed[plausible], -correlation * reach)
    lowest = correlation * score - np.sqrt((1 - correlation**2) * (reach**2 - score**2))
    earliest, latest = other.time_at(lowest), base.times[plausible]
    return -np.inf if np.isinf(latest[-1]) else float(np.min(earliest - latest))


def _least_dispersion(earlier: Percentile, later: Percentile, correlation: float) -> float:
    """The smallest chi-square at which the two percentiles can meet."""
    times = np.concatenate([earlier.times, later.times])
    if not correlation:
        times = times[(times >= earlier.estimate) & (times <= later.estimate)]
    # To meet at a time, one must be late by this many standard errors and the other early.
    late, early = earlier.score_at(times, before=True), -later.score_at(times)
    late, early, link = np.clip(late, -1e6, 1e6), np.clip(early, -1e6, 1e6), -correlation
    larger, smaller = np.maximum(late, early), np.minimum(late, early)
    both = (late**2 - 2 * link * late * early + early**2) / (1 - link**2)
    return float(
        np.where(larger <= 0, 0, np.where(link * larger >= smaller, larger**2, both)).min()
    )
