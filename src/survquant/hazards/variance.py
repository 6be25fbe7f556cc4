"""The variance of the coefficients, by each method."""

from dataclasses import dataclass, replace

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.errors import InputError
from survquant.hazards.problem import Problem
from survquant.hazards.residuals import score_parts
from survquant.hazards.solver import Solution, divide, refit
from survquant.hazards.sweep import Sweep, cross_products
from survquant.inference.parallel import with_progress

MAX_JACKKNIFE_CELLS = 100_000_000
# A unit that is left out keeps a trace of its weight, so that no risk set becomes empty.
_TRACE = 1e-9
_SAMPLED_UNITS = 64


@dataclass(frozen=True, eq=False)
class Units:
    """The independent units of a sample.

    Attributes:
        codes: The unit of each sorted row, or None if each row is its own.
        copies: How many alike each unit stands for, under frequency weights.
        dependent: Whether the model's own variance of the score is wrong for these data.
    """

    codes: Ints | None = None
    copies: Floats | None = None
    dependent: bool = False

    def totals(self, parts: Floats) -> Floats:
        """Sum the rows of each unit."""
        if self.codes is None:
            return parts
        totals = np.empty((self.codes.max() + 1, parts.shape[1]))
        for at, column in enumerate(parts.T):
            totals[:, at] = np.bincount(self.codes, column)
        return totals

    def single_out(self, values: Floats) -> Bools:
        """For each column of the sorted rows, whether it is constant apart from one unit."""
        codes = np.arange(len(values)) if self.codes is None else self.codes
        examples = np.empty(codes.max() + 1, dtype=np.int64)
        examples[codes] = np.arange(len(codes))
        # A row from each of a few units rules out nearly every column at no cost.
        sample = np.sort(values[examples[:_SAMPLED_UNITS]], axis=0)
        usual = sample[len(sample) // 2]
        lone = (sample != usual).sum(axis=0) <= 1
        for at in np.flatnonzero(lone):
            others = codes[values[:, at] != usual[at]]
            is_one = len(others) > 0 and others.min() == others.max()
            lone[at] = is_one and (self.copies is None or self.copies[others[0]] <= 1)
        return lone

    def empirical_variance(self, sweep: Sweep) -> Floats:
        """The variance of the score, from the units' parts in it."""
        totals = self.totals(score_parts(sweep))
        return totals.T @ totals if self.copies is None else cross_products(totals, 1 / self.copies)

    def score_variance(self, sweep: Sweep) -> Floats:
        return self.empirical_variance(sweep) if self.dependent else sweep.score_variance


def inverse_jacobian(sweep: Sweep) -> Floats:
    return divide(sweep.jacobian, np.eye(len(sweep.coefficients)))


def coefficient_variance(solution: Solution, method: str, units: Units) -> Floats:
    """The covariance matrix, with NaN for a coefficient that has no finite estimate."""
    sweep, usable = solution.sweep, solution.usable
    if not usable.any():
        return np.full((len(usable), len(usable)), np.nan)
    if method == "jackknife":
        variance = _jackknife(solution, units)
    else:
        variance = inverse_jacobian(sweep)
        if method in ("robust", "lin-sasieni"):
            middle = units.empirical_variance(sweep) if method == "robust" else sweep.score_variance
            variance = variance @ middle @ variance.T
        if method == "robust":
            usable = usable & ~_rests_on_one_unit(sweep.problem, units)
    return np.where(usable & usable[:, None], (variance + variance.T) / 2, np.nan)


def _rests_on_one_unit(problem: Problem, units: Units) -> Bools:
    """A group of one has a residual of zero, so a sandwich would leave its variance out."""
    lone = units.single_out(problem.x)
    for columns in problem.factors:  # the sum of its dummies marks a factor's reference
        dummies = problem.x[:, columns] + problem.centre[columns]
        lone[columns] |= units.single_out(np.rint(dummies.sum(axis=1, keepdims=True)))
    return lone[[effect.column for effect in problem.effects]]


def _jackknife(solution: Solution, units: Units) -> Floats:
    """Refit without each unit in turn. The weights of the risk sets stay as they are."""
    problem = solution.sweep.problem
    codes = np.arange(len(problem.x)) if units.codes is None else units.codes
    copies = np.ones(codes.max() + 1) if units.copies is None else units.copies
    if len(copies) * len(codes) > MAX_JACKKNIFE_CELLS:
        raise InputError(
            f"A jackknife would refit {len(codes):,} rows {len(copies):,} times, and the limit is "
            f'{MAX_JACKKNIFE_CELLS:,} in all. At this size, use variance="robust".'
        )
    weights = np.ones(len(codes)) if problem.weights is None else problem.weights
    free = np.ones(len(problem.effects), dtype=bool)
    estimates = np.empty((len(copies), len(free)))
    for unit in with_progress(range(len(copies)), "Jackknife", len(copies)):
        kept = np.where(codes == unit, max(1 - 1 / copies[unit], _TRACE), 1)
        without = replace(problem, weights=weights * kept)
        again = refit(without, solution.coefficients, free, solution.scale)
        # What rests on the trace alone would be infinite, or have no estimate, without it.
        rests = again.sweep.jacobian.diagonal() < 1e-6 * solution.sweep.jacobian.diagonal()
        estimates[unit] = np.where(again.usable & ~rests, again.coefficients, np.nan)
    count = copies.sum()
    return cross_products(estimates - copies @ estimates / count, copies) * (count - 1) / count
