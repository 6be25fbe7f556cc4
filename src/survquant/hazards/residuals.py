"""Residuals of the sorted rows, from a sweep."""

import numpy as np
from scipy import special

from survquant.arrays import Floats
from survquant.curves.events import timeline
from survquant.hazards.problem import Lingering, product
from survquant.hazards.sweep import Sweep, sum_over_rows, sum_over_sets


def observed_and_expected(sweep: Sweep) -> tuple[Floats, Floats]:
    """The events of one copy of each row."""
    problem = sweep.problem
    observed, expected = problem.sets.is_event().astype(float), sweep.expected([None])[:, 0]
    return observed, expected if problem.weights is None else expected / problem.weights


def deviance(observed: Floats, expected: Floats) -> Floats:
    """The signed root of the Poisson deviance."""
    return np.sign(observed - expected) * np.sqrt(2 * special.kl_div(observed, expected).clip(0))


def schoenfeld(sweep: Sweep) -> Floats:
    """What each coefficient multiplies at each event, less its mean in the risk set."""
    sets = sweep.problem.sets
    gaps = sweep.problem.x[sets.events] - sweep.mean[sets.event_sets]
    residuals = np.empty((len(gaps), len(sweep.coefficients)))
    for block in sweep.problem.blocks:
        shape = 1 if block.shape is None else block.shape[sets.event_sets, None]
        residuals[:, block.at] = gaps[:, block.columns] * shape
    return residuals


def score_parts(sweep: Sweep) -> Floats:
    """Each row's part in the score, with its case weight and the risk sets' weights."""
    problem, blocks = sweep.problem, sweep.problem.blocks
    if len(blocks) == 1:
        return _score_parts(sweep, product(blocks[0].shape, blocks[0].weights))
    parts = np.empty((len(problem.x), len(problem.effects)))
    for block in blocks:
        profile = product(block.shape, block.weights)
        parts[:, block.at] = _score_parts(sweep, profile)[:, block.columns]
    return parts


def _score_parts(sweep: Sweep, profile: Floats | None) -> Floats:
    problem, sets = sweep.problem, sweep.problem.sets
    observed = np.zeros(len(problem.x))
    observed[sets.events] = problem.at_events(profile)
    surplus = observed - sweep.expected([profile])[:, 0]
    parts = sweep.expected_means(profile)
    step = 4096  # a block at a time needs no further copy of x
    for start in range(0, len(parts), step):
        rows = slice(start, start + step)
        parts[rows] += surplus[rows, None] * problem.x[rows]
        parts[rows] -= observed[rows, None] * sweep.mean.take(sets.spans.last[rows], axis=0)
    if problem.lingering is not None:
        parts += _censoring_parts(sweep, problem.lingering, profile)
    return parts


def _censoring_parts(sweep: Sweep, lingering: Lingering, profile: Floats | None) -> Floats:
    """What each row adds to Fine and Gray's score through the estimate of G.

    A censoring at u lowers the weight of every lingering row that failed before u, in every set
    from u on. That is all that the rows before u contribute, less all that the sets before u get.
    """
    problem, sets, x = sweep.problem, sweep.problem.sets, sweep.problem.x
    hazard = sweep.hazard if profile is None else sweep.hazard * profile
    by_row = x * sum_over_sets(sweep.lingering_layers(), np.ones((len(sets), 1)), hazard, len(x))
    by_row -= sum_over_sets(sweep.lingering_layers(), sweep.mean, hazard, len(x))
    total, by_set = sum_over_rows(sweep.lingering_layers(), x)
    by_set -= total[:, None] * sweep.mean
    by_set *= hazard[:, None]

    line = timeline(sets.time)
    table, set_places = line.tabulate(lingering.censored, problem.weights), np.empty(len(sets), int)
    set_places[sets.event_sets] = line.last[sets.events]
    share, hazard = 1 / table.at_risk, table.hazard()
    for column, sets_column in zip(by_row.T, by_set.T, strict=True):
        steps = line.total_leaving(column) - np.bincount(set_places, sets_column, len(share))
        effect = (np.cumsum(steps) - steps) * share
        column[:] = lingering.censored * effect[line.last] - np.cumsum(effect * hazard)[line.last]
    if problem.weights is not None:
        by_row *= problem.weights[:, None]
    return by_row
