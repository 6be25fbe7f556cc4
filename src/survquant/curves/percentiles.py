"""Percentiles of Kaplan-Meier curves, and their differences."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from survquant.arrays import Floats
from survquant.curves.events import percentile_steps
from survquant.curves.groups import Group
from survquant.curves.result import ONE_CLUSTER
from survquant.inference.resampling import MOST_FAILED
from survquant.inference.wald import critical_value, wald_columns

Row = dict[str, float | str]

_CERTAIN_SCORE = 8.0


@dataclass(frozen=True, eq=False)
class Percentile:
    """The evidence on where one group's percentile lies.

    Attributes:
        times: The event times, and then infinity.
        survival: The curve at each event time, with its `std_error`.
        scores: At each event time, by how many standard errors the curve has passed the
            percentile, at most so far. They are negative before the estimate.
        step: The estimate's place in `times`.
    """

    group: Group
    tau: float
    times: Floats
    survival: Floats
    std_error: Floats
    scores: Floats
    step: int

    @property
    def estimate(self) -> float:
        return float(self.times[self.step])

    def effect(self) -> Floats:
        """What one event at each time takes from log survival at the percentile."""
        return self.group.per_survivor() * (self.group.table.times <= self.estimate)

    def shortfall(self) -> str:
        highest = 1 - self.survival.min(initial=1)
        return f"the curve stops at tau = {np.floor(1000 * highest + 1e-7) / 1000:g}"

    def replicates(self) -> "_Replicates | None":
        """Where endless multiplier replicates would fall, unless too many would fall short.

        A replicate's percentile is at most t if its curve is then at most 1 − tau. That curve has
        a beta distribution: exactly with no censoring, and otherwise with the same variance.
        """
        first, last = np.searchsorted(self.scores, [-_CERTAIN_SCORE, _CERTAIN_SCORE])
        near = slice(first, min(last + 1, len(self.survival)))
        survival = self.survival[near]
        with np.errstate(all="ignore"):
            size = survival * (1 - survival) / self.std_error[near] ** 2
            reached = special.betainc(size * survival, size * (1 - survival), 1 - self.tau)
        is_past = np.arange(near.start, near.stop) >= self.step
        reached = np.maximum.accumulate(np.where(np.isnan(reached), is_past, reached))
        if reached[-1] < 1 - MOST_FAILED:
            return None
        return _Replicates(self.times[near], np.diff(reached, prepend=0) / reached[-1])


@dataclass(frozen=True, eq=False)
class _Replicates:
    times: Floats
    chances: Floats

    def spread(self) -> float:
        return float(np.sqrt(self.chances @ (self.times - self.chances @ self.times) ** 2))

    def chance_of_tie(self, other: "_Replicates") -> float:
        """How often one of these equals an independent one of the other's."""
        _, ours, theirs = np.intersect1d(self.times, other.times, True, True)
        return float(self.chances[ours] @ other.chances[theirs])


def locate(group: Group, survival: Floats, std_error: Floats, taus: Floats) -> list[Percentile]:
    """Score every event time as a candidate for each percentile."""
    has_events = group.table.events > 0
    times = np.append(group.table.times[has_events], np.inf)
    survival, std_error = survival[has_events], std_error[has_events]
    with np.errstate(all="ignore"):
        height = np.log(-np.log(survival))
        precision = -survival * np.log(survival) / std_error
    found = []
    for tau, step in zip(taus, percentile_steps(survival, taus), strict=True):
        with np.errstate(invalid="ignore"):
            scores = (height - np.log(-np.log1p(-tau))) * precision
        scores[np.isnan(scores)] = 0  # a curve at zero has no variance, and so proves nothing
        scores[step:] = np.maximum(scores[step:], 0)
        scores = np.maximum.accumulate(scores)
        found.append(Percentile(group, tau, times, survival, std_error, scores, int(step)))
    return found


def describe(percentile: Percentile, level: float) -> Row:
    """A percentile with Brookmeyer and Crowley's interval, which inverts log-log tests."""
    reach = critical_value(level)
    lower, upper = percentile.times[np.searchsorted(percentile.scores, [-reach, reach])]
    note = "upper limit not reached" if np.isinf(upper) else ""
    if not percentile.group.has_variance:
        lower, upper, note = np.nan, np.nan, ONE_CLUSTER
    if np.isinf(percentile.estimate):
        note = f"not reached: {percentile.shortfall()}"
    estimate, lower, upper = (
        np.nan if np.isinf(time) else time for time in (percentile.estimate, lower, upper)
    )
    limits = {"std_error": (upper - lower) / (2 * reach), "lower": lower, "upper": upper}
    return {"estimate": estimate, **limits, "note": note}


def difference(reference: Percentile, other: Percentile, level: float) -> Row:
    """A difference in percentiles, with the interval that the multiplier bootstrap would give."""
    estimate, std_error, least = other.estimate - reference.estimate, np.nan, 0.0
    if short := [side for side in (reference, other) if np.isinf(side.estimate)]:
        estimate, note = (
            np.nan,
            f"not reached in {str(short[0].group.label)!r}: {short[0].shortfall()}",
        )
    else:
        std_error, least, note = _uncertainty(reference, other)
    row = {name: value.item() for name, value in wald_columns(estimate, std_error, level).items()}
    return row | {"p_value": np.maximum(row["p_value"], least), "note": note}


def _uncertainty(one: Percentile, other: Percentile) -> tuple[float, float, str]:
    """A difference's standard error, the least that its p-value can be, and why it has none."""
    drawn = []
    for side in (one, other):
        label = str(side.group.label)
        if not side.group.has_variance:
            return np.nan, 0.0, ONE_CLUSTER
        if len(side.survival) < 2:
            return np.nan, 0.0, f"no interval: {label!r} has only one event time"
        if (replicates := side.replicates()) is None:
            return np.nan, 0.0, f"no interval: too near the end of follow-up in {label!r}"
        drawn.append(replicates)
    first, second = (replicates.spread() for replicates in drawn)
    correlation = _correlation(one, other)
    std_error = np.sqrt(max(first**2 + second**2 - 2 * correlation * first * second, 0))
    if std_error <= 1e-9 * max(abs(one.estimate), abs(other.estimate)):
        return np.nan, 0.0, "no interval: resampling leaves it unchanged"
    # With few distinct times, replicates tie far more often than a normal tail says.
    return std_error, 0.0 if correlation else drawn[0].chance_of_tie(drawn[1]), ""


def _correlation(one: Percentile, other: Percentile) -> float:
    effect, other_effect = one.effect(), other.effect()
    if not (covariance := one.group.covariance(effect, other.group, other_effect)):
        return 0.0
    scale = np.sqrt(one.group.variance(effect) * other.group.variance(other_effect))
    return float(np.clip(covariance / scale, -1, 1))
