"""The smoothed quantile process, whose cost grows only in step with the number of covariates."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from survquant.arrays import Bools, Floats
from survquant.inference.convex import Convex
from survquant.quantile.coefficients import Coefficients
from survquant.quantile.estimator import Resampling, Solution
from survquant.quantile.methods.exact import BesideProcess, describe, has_enough_inside
from survquant.quantile.methods.smoothed_equation import (
    find_drifts,
    lay_out,
    least_bandwidth,
    smoothed_process,
)

# The equations are solved to these shares of their standard errors. The rough share serves
# replicates and large designs, where it saves half the passes over the rows. The roughest serves
# coarse replicates, whose spread it changes by about 1%.
_FINE, _ROUGH, _ROUGHEST = 1e-3, 2e-2, 0.1
_LEAST_STEPS = 40
_EVENTS_AT_FULL_STEP = 16_000
WIDE = 30  # coefficients
_COARSER, _LARGE_CELLS = 5, 50_000


def default_step(failing: float) -> float:
    """0.01, or less if the share of the subjects who are seen to fail is small.

    A row that is censored in a step counts for all of it, so a step must censor few of those at
    risk. Most have left by the time that tau reaches that share, however far the last few take it.
    """
    return 0.01 / min(2 ** np.ceil(np.log2(max(0.01 * _LEAST_STEPS / failing, 1))), 1024)


def refinement(events: float) -> int:
    """How many parts the default step is cut into, so that its bias stays under half an error."""
    return int(min(2 ** np.ceil(np.log2(max(events / _EVENTS_AT_FULL_STEP, 1)) / 2), 8))


@dataclass(frozen=True, eq=False)
class SmoothedProcess(BesideProcess):
    """A tau between grid points takes a partial step from the point before.

    Attributes:
        is_for_width: Whether the method was chosen because the design is wide.
        refined: The grid's `refinement`, which coarse replicates do without.
    """

    grid: Floats
    is_for_width: bool = False
    refined: int = 1
    title = "Censored quantile regression (smoothed process)"

    def process(self, taus: Floats) -> tuple[Convex, Floats]:
        """The solved process of the distinct rows up to the last tau, and each step's tau."""
        rows, multipliers = self.exact.problem.rows, self.exact.multipliers
        weights = self.exact.weights
        if not multipliers.counted:
            weights = weights * (len(multipliers.weights) / weights.sum())
        every, on_grid = lay_out(self.grid, taus)
        cohort = (rows.x, rows.y, rows.censored == 0, weights)
        precision = _ROUGH if rows.x.size > _LARGE_CELLS else _FINE
        process = smoothed_process(*cohort, every, on_grid, size=len(rows.x), precision=precision)
        return process, every

    def _planes(self, taus: Floats) -> Floats:
        process, every = self.process(taus)
        return _with_drift(process, process.start, every, taus)

    @functools.cached_property
    def _max_tau(self) -> float:
        lost = self._planes(self.grid)[1].any(axis=1)
        return float(np.append(0, self.grid)[lost.argmax()].round(12)) if lost.any() else 1.0

    def reach(self) -> tuple[float, float]:
        return 0.0, self._max_tau

    def supports(self, taus: Floats) -> Bools:
        if not len(taus):
            return np.ones(0, dtype=bool)
        return has_enough_inside(self.exact.problem, self.exact.weights, *self._planes(taus))

    def solve(self, taus: Floats, resampling: Resampling) -> Solution:
        problem, (process, every) = self.exact.problem, self.process(taus)
        values, drift = _with_drift(process, process.start, every, taus)
        drift = np.nan_to_num(drift) @ problem.whitening.T
        note = f"Smoothed, and solved on a grid of {process.steps.on_grid.sum():,} taus."
        if self.is_for_width:
            note += f' With {values.shape[1]:,} coefficients, method="exact" would be far slower.'
        if len(failed := every[np.isnan(process.start).any(axis=1)]):
            note = (
                f"The smoothed equation did not converge at tau = {failed[0]:.4g}. "
                'Use method="exact".'
            )
        is_large = problem.rows.x.size > _LARGE_CELLS and resampling.kind == "auto"
        is_coarse = resampling.replicates > 0 and (is_large or resampling.kind == "coarse")
        shift = np.zeros(values.shape)
        if is_coarse:
            # A coarser grid moves the estimate and its replicates alike, so the move is undone.
            stride = _COARSER * self.refined
            process, every = replace(self, grid=self.grid[stride - 1 :: stride]).process(taus)
            shift = values - _with_drift(process, process.start, every, taus)[0]

        def refit(draws: Floats) -> tuple[Floats, Floats]:
            precision = _ROUGHEST if is_coarse else _ROUGH
            found = np.array([_replicate(process, one, every, taus, precision) for one in draws])
            return found[:, 0] + shift, np.nan_to_num(found[:, 1])

        replicates = self.exact.replicate(refit, len(taus), resampling)
        estimate = Coefficients(problem.restore(values), drift, problem.whitening)
        if values.shape[1] > WIDE:
            replicates = _allow_for_bias(estimate, replicates)
        # Smoothing moves a percentile off a tied time towards the next, and all the replicates
        # with it. Spreading them over that gap lets the intervals reach the tied time.
        blur = (
            2 * least_bandwidth(process.loss) * problem.scale * problem.lift @ problem.whitening.T
        )
        spread = np.linspace(-1, 1, resampling.replicates)[:, None, None] * blur
        return Solution(
            estimate,
            replace(replicates, values=replicates.values + spread),
            [note, *describe(resampling, is_coarse)],
            converged=not len(failed),
        )


def _allow_for_bias(estimate: Coefficients, replicates: Coefficients) -> Coefficients:
    """Move every other replicate, so that the mean of those lies on the estimate's other side.

    With few events for each coefficient, a percentile's effects lean towards the median's. The
    replicates lean as far again from the estimate, so an interval that followed them would double
    the bias. Yet they also lean where times have a gap, and there the interval must follow them.
    """
    deviations = replicates.combine(np.eye(estimate.values.shape[1])) - estimate.values
    counts = np.count_nonzero(~np.isnan(deviations), axis=0)
    # Where most replicates leave a coefficient open, the others say little about its bias.
    lean = np.nansum(deviations, axis=0) / np.maximum(counts, len(deviations) / 2 + 1)
    is_moved = np.arange(len(deviations))[:, None, None] % 2
    return replace(replicates, values=replicates.values - 2 * is_moved * lean)


def _replicate(
    process: Convex, weights: Floats, every: Floats, taus: Floats, precision: float
) -> Floats:
    """The process under other weights, with the same bandwidths."""
    loss = process.loss._replace(weights=weights, events=weights * (process.loss.events > 0))
    other = replace(process, loss=loss, start=np.nan_to_num(process.start))
    return _with_drift(other, other.solve_terms(precision), every, taus)


def _with_drift(process: Convex, found: Floats, every: Floats, taus: Floats) -> Floats:
    """The whitened coefficients at some taus, and their drifts. Both are NaN if not reached.

    `found` has the coefficients at `every` tau of the process.
    """
    wanted = np.searchsorted(every, taus.round(12))
    planes = found[wanted]
    drift = find_drifts(process, wanted, planes)
    planes[np.isnan(drift).any(axis=1)] = np.nan
    return np.array([planes, drift])
