"""Percentiles of Kaplan-Meier curves, and their differences."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from survquant.arrays import Floats
from survquant.curves.event_counts import percentile_steps
from survquant.curves.groups import Group
from survquant.inference.few_events import FEW_AROUND, has_enough_around, share_on_rarer_side
from survquant.inference.few_units import ONE_UNIT, student_of_sum
from survquant.inference.replicates import Resampled
from survquant.inference.wald import Student, wald_columns

Row = dict[str, float | str]

_CERTAIN_SCORE = 8.0  # no replicate's percentile falls at a time whose z-score is beyond this
# In place of random draws, two groups' replicates are taken at fixed pairs of quantiles. These are
# a Fibonacci lattice, which fills the unit square evenly, and its mirror image, so that swapping
# the groups only changes the sign of the answer.
_RANKS = (np.outer([1, 610], np.arange(987)) % 987 + 0.5) / 987
_SCORES = special.ndtri(np.hstack([_RANKS, _RANKS[::-1]]))


@dataclass(frozen=True, eq=False)
class Percentile:
    """The evidence on where one group's percentile lies.

    Attributes:
        times: The event times, and then infinity.
        survival: The curve at each event time, with its `std_error`.
        scores: At each event time, the running maximum of the log-log z-score for the curve having
            passed the percentile. Scores are negative before the estimate.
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

    def has_enough(self, *, after: bool) -> bool:
        """Whether enough events precede the percentile and, with `after`, subjects outlast it."""
        table, tau = self.group.observed, self.tau if after else min(self.tau, 0.5)
        at = np.searchsorted(table.times, self.estimate)
        below = table.events[: at + 1].sum()
        above = table.at_risk[at] - table.events[at] if after else np.inf
        expected = self.group.subjects * share_on_rarer_side(tau, self.group.oversampling)
        return bool(has_enough_around(expected, below, above))

    def replicates(self, shares: Floats) -> Floats:
        """The quantiles at `shares` of the percentile's bootstrap distribution, with no draws.

        A replicate's percentile is at most t if its survival at t is at most 1 − tau. That survival
        has a beta distribution: exactly with no censoring, and otherwise one matched by variance. A
        quantile is infinite if such a replicate never reaches tau.
        """
        first, last = np.searchsorted(self.scores, [-_CERTAIN_SCORE, _CERTAIN_SCORE])
        near = slice(first, min(last + 1, len(self.survival)))
        survival = self.survival[near]
        with np.errstate(all="ignore"):
            size = survival * (1 - survival) / self.std_error[near] ** 2
            reached = special.betainc(size * survival, size * (1 - survival), 1 - self.tau)
        is_past = np.arange(near.start, near.stop) >= self.step
        reached = np.maximum.accumulate(np.where(np.isnan(reached), is_past, reached))
        return self.times[first + np.searchsorted(reached, shares)]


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
    reach = percentile.group.reach(level)
    lower, upper = percentile.times[np.searchsorted(percentile.scores, [-reach, reach])]
    note = "upper limit not reached" if np.isinf(upper) else ""
    if not percentile.group.has_variance:
        lower, upper, note = np.nan, np.nan, ONE_UNIT
    elif np.isfinite(percentile.estimate) and not percentile.has_enough(after=False):
        lower, upper, note = np.nan, np.nan, FEW_AROUND
    if np.isinf(percentile.estimate):
        note = f"not reached: {percentile.shortfall()}"
    estimate, lower, upper = (
        np.nan if np.isinf(time) else time for time in (percentile.estimate, lower, upper)
    )
    limits = {"std_error": (upper - lower) / (2 * reach), "lower": lower, "upper": upper}
    return {"estimate": estimate, **limits, "note": note}


def differences(pairs: Sequence[tuple[Percentile, Percentile]], level: float) -> list[Row]:
    """The second of each pair minus the first, with the multiplier bootstrap's interval."""
    found = [_difference(*pair, level) for pair in pairs]
    tabulated = iter(tabulate_gaps([gap for gap in found if isinstance(gap, Resampled)], level))
    return [next(tabulated) if isinstance(gap, Resampled) else gap for gap in found]


def _difference(reference: Percentile, other: Percentile, level: float) -> Resampled | Row:
    """A difference with its replicates, or else the row that says why it has none."""
    sides, estimate = (other, reference), other.estimate - reference.estimate
    if short := [side for side in sides if np.isinf(side.estimate)]:
        note = f"not reached in {str(short[-1].group.label)!r}: {short[-1].shortfall()}"
        return without_interval(np.nan, level, note)
    if not all(side.group.has_variance for side in sides):
        return without_interval(estimate, level, ONE_UNIT)
    if not all(side.has_enough(after=True) for side in sides):
        return without_interval(estimate, level, FEW_AROUND)
    correlation = _correlation(reference, other)
    ranks = paired_ranks(correlation)
    draws = [side.replicates(own) for side, own in zip(sides, ranks, strict=True)]
    parts = [
        (side.group.student, float(np.var(own[np.isfinite(own)])))
        for side, own in zip(sides, draws, strict=True)
    ]
    student = student_of_sum(parts, shared=abs(correlation) > 1e-9)
    return replicated_gap(estimate, draws, ranks, student)


@functools.lru_cache(maxsize=1)  # independent groups always ask for zero
def paired_ranks(correlation: float) -> Floats:
    """Evenly spread pairs of ranks, from 0 to 1, of a normal copula with this correlation."""
    angle = np.arcsin(correlation) / 2
    return special.ndtr(np.cos(angle) * _SCORES + np.sin(angle) * _SCORES[::-1])


def replicated_gap(
    estimate: float, draws: list[Floats], ranks: Floats, student: Student
) -> Resampled:
    """A difference of two percentiles and its replicates, from their paired `draws` at `ranks`."""
    # If neither replicate reaches tau, the one with the higher rank counts as the later.
    later = np.where(ranks[0] > ranks[1], np.inf, -np.inf)
    with np.errstate(invalid="ignore"):
        gaps = np.where(np.isinf(draws).all(axis=0), later, draws[0] - draws[1])
    return Resampled(np.array([estimate]), gaps[:, None], student)


def tabulate_gaps(gaps: Sequence[Resampled], level: float) -> list[Row]:
    """The table row of each `replicated_gap`."""
    if not gaps:
        return []
    together = Resampled(
        np.hstack([gap.estimate for gap in gaps]),
        np.hstack([gap.draws for gap in gaps]),
        Student(
            np.hstack([gap.student.df for gap in gaps]),
            np.hstack([gap.student.stretch for gap in gaps]),
        ),
    )
    columns = {name: column.tolist() for name, column in together.columns(level).items()}
    rows = [{name: column[at] for name, column in columns.items()} for at in range(len(gaps))]
    for row in rows:
        ends = [end for end in ("lower", "upper") if np.isinf(row[end])]
        row["note"] = f"{' and '.join(ends)} limit not reached" if ends else ""
    return rows


def without_interval(estimate: float, level: float, note: str) -> Row:
    columns = wald_columns(estimate, np.nan, level)
    return {name: column.item() for name, column in columns.items()} | {"note": note}


def _correlation(one: Percentile, other: Percentile) -> float:
    effect, other_effect = one.effect(), other.effect()
    if not (covariance := one.group.covariance(effect, other.group, other_effect)):
        return 0.0
    scale = np.sqrt(one.group.variance(effect) * other.group.variance(other_effect))
    return float(np.clip(covariance / scale, -1, 1))
