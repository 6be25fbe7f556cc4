"""The censored Laplace likelihood on whitened rows, and the search for its maximum."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats
from survquant.kernels.laplace_newton import (
    Model,
    expand,
    maximise,
    new_model,
    program_size,
    step_once,
)
from survquant.kernels.simplex.pivoting import OPTIMAL, UNBOUNDED
from survquant.kernels.simplex.vertex import Simplex
from survquant.quantile.linear_program.rows import Problem

Refit = Callable[[Floats], Floats]

_TOLERANCE = 1e-8
_KNOTS = 21
_KNOTS_FOR_ONE_STEP = 44  # more knots, since no earlier step gives the length of this one
_MOST_HOPS = 10


class Maximum(NamedTuple):
    """Where a search ended. `point` has the coefficients of log scale, then of the percentile."""

    point: Floats
    status: int
    loss: float


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Distinct rows, their weights, and the whitened columns of log scale, ones first."""

    problem: Problem
    weights: Floats
    spread: Floats

    @property
    def deaths(self) -> Floats:
        return self.weights * (1 - self.problem.rows.censored)

    def maximum(self, tau: float) -> Maximum:
        """Find the global maximum with a constant scale, then climb with the scale's formula."""
        common = replace(self, spread=self.spread[:1])
        best = common.climb(tau, self._level_start(tau))
        others = np.zeros(len(self.spread) - 1)
        best = best._replace(point=np.insert(best.point, 1, others))
        if not len(others) or best.status != OPTIMAL:
            return best
        return self._best_nearby(tau, self.climb(tau, best.point))

    def climb(self, tau: float, start: Floats) -> Maximum:
        point = start.copy()
        return Maximum(point, *maximise(*self._workspace(), self.weights, tau, _TOLERANCE, point))

    def fits_as_well(self, tau: float, best: Maximum, plane: Floats) -> bool:
        """Whether `plane` is as likely as `best`, as happens if the maximum is not unique."""
        point = np.append(best.point[: len(self.spread)], plane)
        loss = expand(new_model(self.problem.rows, self.spread), self.weights, tau, point)
        return bool(loss <= best.loss + 1e-13 * (abs(best.loss) + self.weights.sum()))

    def full_refit(self, taus: Floats, starts: Floats, tolerance: float) -> Refit:
        """A function from rows of weights to their maxima at each tau; NaN where there is none."""

        def refit(draws: Floats) -> Floats:
            workspace, points = self._workspace(), np.tile(starts, (len(draws), 1, 1))
            for weights, replicate in zip(draws, points, strict=True):
                for tau, point in zip(taus.tolist(), replicate, strict=True):
                    if maximise(*workspace, weights, tau, tolerance, point)[0] != OPTIMAL:
                        point[:] = np.nan
            return points

        return refit

    def coarse_refit(self, taus: Floats, starts: Floats, tolerance: float) -> Refit:
        """Like `full_refit`, by one Newton step with the fit's curvature if that is short."""
        count = program_size(self.problem.rows, _KNOTS_FOR_ONE_STEP)
        models = [new_model(self.problem.rows, self.spread) for _ in taus]
        for model, tau, start in zip(models, taus.tolist(), starts, strict=True):
            expand(model, self.weights, tau, start)

        def refit(draws: Floats) -> Floats:
            simplex = self.problem.new_simplex(count)
            points = np.tile(starts, (len(draws), 1, 1))
            pull, step = np.empty((2, starts.shape[1]))
            for weights, replicate in zip(draws, points, strict=True):
                ratio = weights / self.weights
                for at, model in enumerate(models):
                    own = model._replace(force=model.force * ratio, pull=pull, step=step)
                    if not step_once(simplex, own, weights, taus[at], replicate[at]):
                        full = self.full_refit(taus[[at]], starts[[at]], tolerance)
                        replicate[at] = full(weights[None])[0, 0]
            return points

        return refit

    def _workspace(self) -> tuple[Simplex, Model]:
        rows = self.problem.rows
        return self.problem.new_simplex(program_size(rows, _KNOTS)), new_model(rows, self.spread)

    def log_likelihood(self, tau: float, best: Maximum) -> float:
        """The maximised log likelihood, for the response in its original units."""
        if best.status != OPTIMAL:
            return np.inf if best.status == UNBOUNDED else np.nan
        constant = self.weights.sum() * np.log1p(-tau)
        return float(constant + self.deaths.sum() * np.log(tau / self.problem.scale) - best.loss)

    def _level_start(self, tau: float) -> Floats:
        y, weights = self.problem.rows.y, self.weights
        level = y[min(np.searchsorted(np.cumsum(weights), tau * weights.sum()), len(y) - 1)]
        loss = np.sum(weights * (y - level) * (tau - (y < level))) / self.deaths.sum()
        return np.append(np.log(loss or 1.0), level * self.problem.lift)

    def _best_nearby(self, tau: float, best: Maximum) -> Maximum:
        """Restart near `best`, since a scale formula can give several local maxima."""
        distance = 2 / np.sqrt(np.count_nonzero(self.deaths))
        hops = distance * np.eye(len(best.point))[1 : len(self.spread)]
        for _ in range(_MOST_HOPS if best.status == OPTIMAL else 0):
            starts = best.point + np.vstack([hops, -hops, 3 * hops, -3 * hops])
            peaks = [self.climb(tau, start) for start in starts]
            better = [p for p in peaks if p.status == OPTIMAL and p.loss < best.loss - 1e-7]
            if not better:
                break
            best = min(better, key=lambda peak: peak.loss)
        return best
