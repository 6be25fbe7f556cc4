"""The censored Laplace likelihood on whitened rows, and the search for its maximum."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats
from survquant.kernels.laplace import Search, maximise, new_workspace
from survquant.kernels.simplex import OPTIMAL, UNBOUNDED
from survquant.quantile.problem import Problem

THOROUGH = Search(steps=500, tolerance=1e-8, knots=21)
ONE_STEP = Search(steps=1, tolerance=np.inf, knots=48)
_STAND_STILL = Search(steps=0, tolerance=0.0, knots=THOROUGH.knots)
_MOST_HOPS = 10


class Maximum(NamedTuple):
    """Where a search ended: the coefficients of log scale and then of the plane."""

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
        """The maximum with one scale, which is global, and from there with the scale's formula."""
        common = replace(self, spread=self.spread[:1])
        best = common.climb(tau, self._level_start(tau))
        others = np.zeros(len(self.spread) - 1)
        best = best._replace(point=np.insert(best.point, 1, others))
        if not len(others) or best.status != OPTIMAL:
            return best
        return self._best_nearby(tau, self.climb(tau, best.point))

    def climb(self, tau: float, start: Floats, search: Search = THOROUGH) -> Maximum:
        point, workspace = start.copy(), new_workspace(self.problem.rows, self.spread, search.knots)
        return Maximum(point, *maximise(*workspace, self.weights, tau, search, point))

    def prefer(self, tau: float, best: Maximum, plane: Floats) -> bool:
        """Whether another plane fits as well, as happens on a flat stretch."""
        point = np.append(best.point[: len(self.spread)], plane)
        loss = self.climb(tau, point, _STAND_STILL).loss
        return bool(loss <= best.loss + 1e-13 * (abs(best.loss) + self.weights.sum()))

    def refit(self, draws: Floats, taus: Floats, starts: Floats, search: Search) -> Floats:
        """The maximum for each row of weights at each tau, or NaN where there is none."""
        workspace = new_workspace(self.problem.rows, self.spread, search.knots)
        points = np.tile(starts, (len(draws), 1, 1))
        for weights, replicate in zip(draws, points, strict=True):
            for tau, point in zip(taus.tolist(), replicate, strict=True):
                if maximise(*workspace, weights, tau, search, point)[0] != OPTIMAL:
                    point[:] = np.nan
        return points

    def log_likelihood(self, tau: float, best: Maximum) -> float:
        """In the units of the data."""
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
        """With a scale formula, neighbouring vertices can each be a peak. Try them in turn."""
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
