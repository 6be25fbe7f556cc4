"""Refits of a plain Cox model for validation, compiled, from rows that are sorted and coded once.

A spline keeps the knots of the whole cohort, which owe nothing to the outcome.
"""

from functools import cached_property

import numpy as np

from survquant.arrays import Floats
from survquant.data.cohort import Cohort
from survquant.hazards.sweep import Sweep
from survquant.hazards.variance import inverse_jacobian
from survquant.inference.row_products import orthonormaliser
from survquant.kernels.risk_sets.bootstrap import Rows, refit_samples, score_sample
from survquant.regression.predictor import Prognosis, Shortcut
from survquant.regression.validation.at_risk import Cells
from survquant.regression.validation.observed import Observed
from survquant.regression.validation.ordering import rank_within

# The squared length, in standard errors, of the step at which a refit stops. The first is far below
# the bootstrap's own noise. A fold must keep no trace of the cohort's solution, where it starts.
_SAMPLE_SETTLED, _FOLD_SETTLED = 1e-4, 1e-16
# A fold that keeps less than this share of the events behind some contrast may have lost a level.
_LEAST_KEPT = 0.2


class QuickRefits(Shortcut):
    """For a solved model with one stratum and no late entry, which is to be judged at `times`."""

    def __init__(self, sweep: Sweep, cohort: Cohort, times: Floats) -> None:
        problem, observed = sweep.problem, Observed.of(cohort, None)
        cells = Cells.of(observed, observed.folds)
        order, cases = cells.lines, np.flatnonzero(cells.keys % 2 == 0)
        sizes = observed.weights[order], observed.counts[order]
        places = cells.ends, -cells.keys, cases, cells.case_cells
        self._rows = Rows(np.arange(len(order)), *sizes, *places, restart=cells.restart)
        self._x, self._start = (
            problem.sets.unsort(part)[order] for part in (problem.x, sweep.log_risk)
        )
        self._inverse = np.ascontiguousarray(inverse_jacobian(sweep))
        self._ends = np.array(
            [np.searchsorted(observed.line.times, times, side) for side in ("left", "right")]
        )
        self._order, self._observed, self._efron = order, observed, problem.efron
        self._times = times

    def _refit(self, weights: Floats, counts: Floats, settled: float) -> tuple[Floats, Floats]:
        """For each sample, the sorted rows' log risks and the baseline at the times, or NaN."""
        log_risks = np.tile(self._start, (len(weights), 1))
        hazards = np.empty((len(weights), len(self._rows.restart)))
        model = self._rows, self._x, self._inverse
        refit_samples(*model, weights, counts * self._efron, settled, log_risks, hazards)
        baselines = np.pad(hazards.cumsum(axis=1), [(0, 0), (1, 0)])[:, self._ends[1]]
        return log_risks, baselines + 0 * hazards[:, :1]

    def optimism(self, multipliers: Floats) -> Floats:
        rows, drawn = self._rows, multipliers.take(self._order, axis=1)
        weights, counts = drawn * rows.weights, drawn * rows.counts
        log_risks, baselines = self._refit(weights, counts, _SAMPLE_SETTLED)
        with np.errstate(all="ignore"):
            risks = -np.expm1(-baselines[:, :, None] * np.exp(log_risks)[:, None], order="C")
        inside, outside = np.full((2, len(drawn), 2 + 3 * len(self._times)), np.nan)
        for at in np.flatnonzero(~np.isnan(baselines[:, 0])):
            ranks = rank_within(log_risks[at], self._observed.folds)
            refit = log_risks[at], ranks, risks[at], self._ends
            score_sample(rows, weights[at], counts[at], *refit, inside[at])
            score_sample(rows, rows.weights, rows.counts, *refit, outside[at])
        return inside - outside

    def hold_out(self, shares: Floats) -> Prognosis | None:
        rows, kept = self._rows, 1 - shares[self._order]
        events = self._events * np.sqrt(kept[rows.cases, None])
        is_followed = self._observed.time[shares < 1].max(initial=-np.inf) >= self._times[-1]
        if not is_followed or np.linalg.eigvalsh(events.T @ events)[0] < _LEAST_KEPT:
            return None
        # Weights with the cohort's total have about its information, and give the same model.
        weights = kept * rows.weights / np.average(kept, weights=rows.weights)
        (sorted_risks,), (baseline,) = self._refit(
            weights[None], (kept * rows.counts)[None], _FOLD_SETTLED
        )
        if np.isnan(baseline).any():
            return None
        log_risks = np.empty(len(shares))
        log_risks[self._order] = sorted_risks
        held = log_risks[shares > 0]
        survival = np.exp(-np.outer(np.exp(held), baseline))
        return Prognosis(np.ones(len(held), dtype=bool), survival, np.empty((len(held), 0)), held)

    @cached_property
    def _events(self) -> Floats:
        """The design of the rows with an event, made orthonormal."""
        x = np.insert(self._x[self._rows.cases], 0, 1, axis=1)
        return x @ orthonormaliser(x, np.ones(len(x)))
