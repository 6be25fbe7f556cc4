"""Martingale residuals cumulated over a covariate, and their spread if the model is true.

Changing the coefficients at tau by b(tau) adds, to a subject's residual, the integral of Y d(h
x'b), where Y marks being at risk and h is the hazard at the subject's fitted percentile. The fit
makes the residuals orthogonal to x at every tau, which fixes b one step at a time. So the error of
the fit is a linear function of the residuals, and the null distribution needs random signs but no
refitting.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from survquant.arrays import Bools, Floats, Ints
from survquant.data.cohort import Cohort
from survquant.quantile.diagnostics.common import shared_units
from survquant.quantile.linear_program.process import martingale_residuals
from survquant.quantile.linear_program.rows import Problem

_GRID_SIZE = 12
# Independent units are summed into pools that each take one random sign. The pools are still
# independent, and their number bounds the cost of the draws.
_MOST_POOLS = 1_000
# Hazards are estimated as one over the gap between fitted percentiles, which noise can bring close
# to zero. So they are kept within this factor of the typical hazard.
_HAZARD_RATIO = 3.0
# A variable is not tested if the fit leaves less than this share of its residuals' variance.
_NOTHING_LEFT = 1e-4


@dataclass(frozen=True, eq=False)
class Residuals:
    """A cohort's martingale residuals on a grid of taus.

    Attributes:
        values: The grid by rows.
        planes: The fitted coefficients at each tau of the grid.
        wanted: The place in the grid of each requested tau.
        reached: Whether any subject's percentile is reached, at each of those taus.
    """

    cohort: Cohort
    grid: Floats
    values: Floats
    planes: Floats
    wanted: Ints
    reached: Bools

    @classmethod
    def of(cls, cohort: Cohort, taus: Floats, furthest: float) -> "Residuals":
        """The grid goes on to `furthest`, so that hazards can be read on both sides of a tau."""
        even = np.linspace(0, max(furthest, taus.max()), _GRID_SIZE + 1)[1:]
        apart = np.abs(even[:, None] - taus).min(axis=1) > even[0] / 3
        grid = np.union1d(even[apart], taus)
        values, fit = martingale_residuals(cohort, grid)
        reached = ~np.isnan(fit.combine(cohort.x)).all(axis=1)
        count, wanted = np.count_nonzero(reached), np.searchsorted(grid, taus)
        kept = (grid[:count], values[:count], fit.values[:count])
        return cls(cohort, *kept, wanted, wanted < count)

    def hazards(self, place: int) -> Floats:
        """Each row's hazard at its fitted percentile, relative to the cohort's typical hazard."""
        near = np.abs(self.grid - self.grid[place]) < 0.34 * self.grid[-1]
        first, last = np.flatnonzero(near)[[0, -1]]
        spacing = self.cohort.x @ (self.planes[last] - self.planes[first])
        typical = np.average(spacing, weights=self.cohort.weights)
        if typical <= 0:
            return np.ones(len(spacing))
        return 1 / (spacing / typical).clip(1 / _HAZARD_RATIO, _HAZARD_RATIO)

    def at_risk(self, place: int) -> Floats:
        """1 for a time after its fitted percentile, 0 for one before it, and a half for a tie."""
        gaps = self.cohort.outcome.time - self.cohort.x @ self.planes[place]
        return 0.5 + 0.5 * np.sign(gaps) * (np.abs(gaps) > 1e-9 * np.abs(gaps).mean())


@dataclass(frozen=True, eq=False)
class Cumulation:
    """The residuals at the tested taus, ready to be summed along each of several variables.

    Attributes:
        weighted: Taus by rows: the residuals, times their case weights.
        signed: The same, times each row's multiplier in its pool.
        moves: Each pool's influence on the coefficients, as pools by (grid tau, column) pairs.
        effects: For each variable, the derivatives of its binned residuals with respect to those
            coefficients: taus by (grid tau, column) pairs by bins.
    """

    weighted: Floats
    signed: Floats
    pools: Ints
    codes: list[Ints]
    moves: Floats
    effects: list[Floats]

    @classmethod
    def of(cls, residuals: Residuals, codes: list[Ints], seed: int) -> "Cumulation":
        """`codes` gives each row's bin, for each variable."""
        cohort, wanted = residuals.cohort, residuals.wanted[residuals.reached]
        weights, outcome = cohort.case_weights(), cohort.outcome
        problem = Problem.of(cohort.x, outcome.time, outcome.event, weights, *codes)
        pools, multipliers = _pool(cohort, problem.order, seed)
        x, members = np.ascontiguousarray(cohort.x @ problem.whitening), _members(pools)
        bins = sparse.vstack([_members(places) for places in codes], format="csc")
        steps = np.diff(residuals.values[: wanted.max() + 1], axis=0, prepend=0)
        moves = np.zeros((len(steps), members.shape[0], x.shape[1]))
        effects = np.zeros((len(wanted), len(steps), x.shape[1], bins.shape[0]))
        earlier, was_at_risk = np.zeros(len(x)), np.ones(len(x))
        for place, step in enumerate(steps):
            hazards, at_risk = residuals.hazards(place), residuals.at_risk(place)
            exposure = weights * (at_risk + was_at_risk) / 2
            now, before = x * (exposure * hazards)[:, None], x * (exposure * earlier)[:, None]
            score = members @ (x * (step * multipliers)[:, None])
            score += moves[place - 1] @ (x.T @ before)
            moves[place] = score @ np.linalg.pinv(x.T @ now, rcond=1e-9, hermitian=True)
            effects[wanted >= place, place] += (bins @ now).T
            effects[wanted >= place, place - 1] -= (bins @ before).T
            earlier, was_at_risk = hazards, at_risk
        values, ends = residuals.values[wanted], np.cumsum([one.max() + 1 for one in codes])
        by_variable = np.split(effects.reshape(len(wanted), -1, ends[-1]), ends[:-1], axis=2)
        return cls(
            values * weights,
            values * multipliers,
            pools,
            codes,
            np.hstack(list(moves)),
            by_variable,
        )

    def observed(self, variable: int) -> Floats:
        """The cumulated sums along one variable, as taus by bins."""
        return np.cumsum([np.bincount(self.codes[variable], row) for row in self.weighted], axis=1)

    def influence(self, variable: int) -> Floats | None:
        """Each pool's influence on the cumulated sums, or None if the fit forces them to zero."""
        effects = self.effects[variable]
        shape = (len(self.moves), effects.shape[2])
        cells = self.pools * shape[1] + self.codes[variable]
        raw = np.array([np.bincount(cells, row, shape[0] * shape[1]) for row in self.signed])
        parts = raw.reshape(-1, *shape) - self.moves @ effects
        if np.sum(parts**2) <= _NOTHING_LEFT * np.sum(raw**2):
            return None
        return np.cumsum(parts, axis=2).swapaxes(0, 1)


def _members(codes: Ints) -> sparse.csc_array:
    """The matrix that sums the rows with each code."""
    return sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))


def _pool(cohort: Cohort, order: Ints, seed: int) -> tuple[Ints, Floats]:
    """Each row's random pool, and its multiplier: a weight times its unit's random sign."""
    weights, units = cohort.case_weights(), shared_units(cohort)
    if units is None:
        units = np.argsort(order)
        weights = weights if cohort.sampled else np.sqrt(weights)
    random, count = np.random.default_rng([seed, 1]), units.max() + 1
    pools, signs = random.permutation(count) % _MOST_POOLS, random.choice([-1, 1], count)
    # As in any regression, fitted residuals are smaller than true ones.
    rows = len(units) if cohort.sampled else cohort.sample.subjects
    shrinkage = max(1 - cohort.x.shape[1] / rows, 1 / rows)
    return pools[units], weights * signs[units] / np.sqrt(shrinkage)
