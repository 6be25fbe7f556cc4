"""Residuals of the sorted rows, from a sweep."""

import numpy as np
from scipy import special

from survquant.arrays import Floats
from survquant.curves.events import timeline
from survquant.hazards.problem import Lingering, product
from survquant.hazards.sweep import Sweep, sum_over_rows, sum_over_sets
from survquant.kernels.risk_sets import scale_rows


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
    if problem.lingering is None:
        parts = np.zeros(problem.x.shape)
    else:
        parts = _censoring_parts(sweep, problem.lingering, profile)
    sweep.add_expected_means(profile, parts)
    observed = np.zeros(len(problem.x))
    observed[sets.events] = problem.at_events(profile)
    surplus = observed - sweep.expected([profile])[:, 0]
    step = 1024  # a block at a time needs no further copy of x
    for start in range(0, len(parts), step):
        rows = slice(start, start + step)
        own, means = problem.x[rows].copy(), sweep.mean.take(sets.spans.last[rows], axis=0)
        scale_rows(own, surplus[rows])
        scale_rows(means, observed[rows])
        parts[rows] += own
        parts[rows] -= means
    return parts


def _censoring_parts(sweep: Sweep, lingering: Lingering, profile: Floats | None) -> Floats:
    """What each row adds to Fine and Gray's score through the estimate of G.

    A censoring at u lowers the weight of every lingering row that failed before u, in every set
    from u on. That is all that the rows before u contribute, less all that the sets before u get.
    """
    problem, sets, x = sweep.problem, sweep.problem.sets, sweep.problem.x
    hazard = sweep.hazard if profile is None else sweep.hazard * profile
    total, by_set = sum_over_rows(sweep.lingering_layers(), x)
    by_set -= total[:, None] * sweep.mean
    scale_rows(by_set, -hazard)
    # Only its time matters, so what a set gets is booked to one of its events.
    by_row = np.zeros(x.shape)
    by_row[sets.events[np.flatnonzero(np.diff(sets.event_sets, prepend=-1))]] = by_set
    del total, by_set
    sum_over_sets(sweep.lingering_layers(), sweep.mean, -hazard, by_row)
    ones = np.ones((len(sets), 1))
    expected = sum_over_sets(sweep.lingering_layers(), ones, hazard, np.zeros((len(x), 1)))[:, 0]

    line = timeline(sets.time)
    share = 1 / line.total_at_risk(np.ones(len(x)) if problem.weights is None else problem.weights)
    hazard = line.tabulate(lingering.censored, problem.weights).hazard()
    for column, values in zip(by_row.T, x.T, strict=True):
        steps = line.total_leaving(column + expected * values)
        effect = (np.cumsum(steps) - steps) * share
        column[:] = lingering.censored * effect[line.last] - np.cumsum(effect * hazard)[line.last]
    if problem.weights is not None:
        by_row *= problem.weights[:, None]
    return by_row
