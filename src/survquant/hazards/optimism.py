"""Bootstrap optimism of a plain Cox model, from compiled refits that sort and code rows once."""

from collections.abc import Callable

import numpy as np

from survquant.arrays import Floats
from survquant.data.cohort import Cohort
from survquant.hazards.sweep import Sweep
from survquant.hazards.variance import inverse_jacobian
from survquant.kernels.risk_sets.bootstrap import Rows, refit_samples, score_sample
from survquant.regression.validation.at_risk import Cells
from survquant.regression.validation.observed import Observed
from survquant.regression.validation.ordering import rank_within


def quick_optimism(sweep: Sweep, cohort: Cohort, times: Floats) -> Callable[[Floats], Floats]:
    """The `Recipe.shortcut` of a solved model with one stratum and no late entry."""
    problem, observed = sweep.problem, Observed.of(cohort, None)
    cells = Cells.of(observed, observed.folds)
    order, cases = cells.lines, np.flatnonzero(cells.keys % 2 == 0)
    sizes = observed.weights[order], observed.counts[order]
    places = cells.ends, -cells.keys, cases, cells.case_cells
    rows = Rows(np.arange(len(order)), *sizes, *places, restart=cells.restart)
    x, start = (problem.sets.unsort(part)[order] for part in (problem.x, sweep.log_risk))
    inverse = np.ascontiguousarray(inverse_jacobian(sweep))
    ends = np.array(
        [np.searchsorted(observed.line.times, times, side) for side in ("left", "right")]
    )

    def excesses(multipliers: Floats) -> Floats:
        drawn = multipliers.take(order, axis=1)
        weights, counts = drawn * rows.weights, drawn * rows.counts
        log_risks = np.tile(start, (len(drawn), 1))
        hazards = np.empty((len(drawn), len(rows.restart)))
        refit_samples(rows, x, inverse, weights, counts * problem.efron, log_risks, hazards)
        baselines = np.pad(hazards.cumsum(axis=1), [(0, 0), (1, 0)])[:, ends[1]]
        with np.errstate(all="ignore"):
            risks = -np.expm1(-baselines[:, :, None] * np.exp(log_risks)[:, None], order="C")
        inside, outside = np.full((2, len(drawn), 2 + 3 * len(times)), np.nan)
        for at in np.flatnonzero(~np.isnan(hazards[:, 0])):
            refit = log_risks[at], rank_within(log_risks[at], observed.folds), risks[at], ends
            score_sample(rows, weights[at], counts[at], *refit, inside[at])
            score_sample(rows, *sizes, *refit, outside[at])
        return inside - outside

    return excesses
