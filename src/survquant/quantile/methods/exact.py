"""The default estimator: Huang's exact process, with its bootstrap."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from survquant.arrays import Bools, Floats
from survquant.data.cohort import Cohort
from survquant.inference.resampling import Multipliers, bootstrap
from survquant.kernels.simplex.pivoting import OPTIMAL
from survquant.quantile.coefficients import Coefficients, moved_rows
from survquant.quantile.estimator import Estimator, Resampling, Solution
from survquant.quantile.linear_program import coarse
from survquant.quantile.linear_program.optimality import check, why_unsolved
from survquant.quantile.linear_program.process import (
    every_step,
    follow,
    last_identified_tau,
    prepare,
    read_trace,
)
from survquant.quantile.linear_program.rows import Problem

Refit = Callable[[Floats], tuple[Floats, Floats]]

_LEAST_INSIDE = 0.2


@dataclass(frozen=True, eq=False)
class ExactProcess(Estimator):
    """Peng and Huang's estimating equation, solved with no grid."""

    problem: Problem
    weights: Floats
    multipliers: Multipliers
    title = "Censored quantile regression (exact process)"

    @classmethod
    def of(cls, cohort: Cohort) -> "ExactProcess":
        return cls(*prepare(cohort))

    def reach(self) -> tuple[float, float]:
        return 0.0, self._max_tau

    @functools.cached_property
    def _max_tau(self) -> float:
        return last_identified_tau(self.problem, self.weights)

    def steps(self) -> tuple[Floats, Coefficients]:
        return every_step(self.problem, self.weights)

    def supports(self, taus: Floats) -> Bools:
        if not len(taus):
            return np.ones(0, dtype=bool)
        trace = follow(self.problem, self.weights[None], taus)
        return has_enough_inside(self.problem, self.weights, trace.coefficients[0], trace.drift[0])

    def taus_are_free(self, span: float, resampling: Resampling) -> bool:
        return not self.is_coarse(np.array([span]), resampling)

    def solve(self, taus: Floats, resampling: Resampling) -> Solution:
        problem, is_coarse = self.problem, self.is_coarse(taus, resampling)

        def full(draws: Floats) -> tuple[Floats, Floats]:
            replicates = follow(problem, draws, taus)
            return replicates.coefficients, replicates.drift

        if is_coarse:
            trace, refit = coarse.coarse_refit(problem, self.weights, self.multipliers, taus)
        else:
            trace, refit = follow(problem, self.weights[None], taus), full
        trace = check(problem, self.weights, trace)
        if not np.isnan(trace.reach[0]):
            vars(self)["_max_tau"] = float(trace.reach[0])
        solved = bool(trace.status[0] == OPTIMAL)
        notes = ["Solved exactly." if solved else why_unsolved(problem)]
        together = coarse.TOGETHER if is_coarse else 1
        replicates = self.replicate(refit, len(taus), resampling, together)
        notes += describe(resampling, is_coarse)
        return Solution(read_trace(self.problem, trace), replicates, notes, converged=solved)

    def is_coarse(self, taus: Floats, resampling: Resampling) -> bool:
        if not resampling.replicates or self.problem.rows.censored.all():
            return False
        if resampling.kind == "auto":
            return coarse.is_worthwhile(self.problem, self.weights, taus[-1])
        return resampling.kind == "coarse"

    def replicate(
        self, refit: Refit, taus: int, resampling: Resampling, together: int = 1
    ) -> Coefficients:
        """Bootstrap a function from weights of the distinct rows to whitened planes and drifts."""
        problem = self.problem
        draws = np.empty((0, 2, taus, len(problem.lift)))
        if resampling.replicates:
            draws = bootstrap(
                lambda weights: np.stack(refit(problem.merge(weights)), axis=1),
                self.multipliers,
                resampling.replicates,
                resampling.seed,
                together,
            )
        drift = draws[:, 1] @ problem.whitening.T
        return Coefficients(problem.restore(draws[:, 0]), drift, problem.whitening)


@dataclass(frozen=True, eq=False)
class BesideProcess(Estimator):
    """Another method on the same rows, which reports only as far as the exact process does."""

    exact: ExactProcess

    def reach(self) -> tuple[float, float]:
        return self.exact.reach()

    def supports(self, taus: Floats) -> Bools:
        return self.exact.supports(taus)


def has_enough_inside(problem: Problem, weights: Floats, planes: Floats, drifts: Floats) -> Bools:
    """Whether enough of the determined percentiles lie within the follow-up, for whitened planes.

    A few subjects with extreme covariates can identify the coefficients even though everybody
    else's percentile lies past the longest time.
    """
    rows, supported = problem.rows, np.ones(len(planes), dtype=bool)
    longest = rows.y[-1] + 1e-9 * max(abs(rows.y[-1]), 1)
    for at, (plane, drift) in enumerate(zip(planes, drifts, strict=True)):
        kept = weights.clip(0) * ~moved_rows(rows.x, drift)
        supported[at] = kept @ (plane @ rows.x <= longest) >= _LEAST_INSIDE * kept.sum()
    return supported


def describe(resampling: Resampling, is_coarse: bool = False) -> list[str]:
    """How the intervals were made, in words."""
    if not resampling.replicates:
        return []
    way = ", each on a coarse grid of taus" if is_coarse else ""
    count, seed = resampling.replicates, resampling.seed
    return [f"Intervals come from {count:,} multiplier-bootstrap replicates{way} (seed {seed})."]
