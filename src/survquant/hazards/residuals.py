"""Residuals of the sorted rows, from a sweep."""

import numpy as np
from scipy import special

from survquant.arrays import Floats, Ints
from survquant.hazards.problem import CensoringGroup, Lingering, product
from survquant.hazards.risk_sets import Spans
from survquant.hazards.sweep import Sweep, sum_over_rows, sum_over_sets
from survquant.kernels.risk_sets.sums import scale_rows
from survquant.kernels.risk_sets.sums import sum_over_rows as add_rows


def observed_and_expected(sweep: Sweep) -> tuple[Floats, Floats]:
    """Each row's observed and expected numbers of events, without its case weight."""
    problem = sweep.problem
    observed = problem.sets.is_event() * problem.own_factors()
    expected = sweep.expected([None])[:, 0]
    return observed, expected if problem.weights is None else expected / problem.weights


def deviance(observed: Floats, expected: Floats) -> Floats:
    """The signed root of the Poisson deviance."""
    return np.sign(observed - expected) * np.sqrt(2 * special.kl_div(observed, expected).clip(0))


def schoenfeld(sweep: Sweep) -> Floats:
    """Each coefficient's covariate at each event, less its mean in the risk set."""
    sets = sweep.problem.sets
    gaps = sweep.problem.x[sets.events] - sweep.mean[sets.event_sets]
    residuals = np.empty((len(gaps), len(sweep.coefficients)))
    for block in sweep.problem.blocks:
        shape = 1 if block.shape is None else block.shape[sets.event_sets, None]
        residuals[:, block.at] = gaps[:, block.columns] * shape
    return residuals


def score_parts(sweep: Sweep) -> Floats:
    """Each row's score residual, multiplied by its case weight and the risk sets' weights."""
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
    """The term of Fine and Gray's score residual that comes from estimating the censoring curve G.

    Lingering rows are those kept at risk after a competing event. A censoring at time u lowers the
    weight of its group's lingering rows that failed before u, in every risk set from u on. Their
    part in the score from u on is found as a difference: the whole part of the rows that failed
    before u, less what the risk sets before u get from the group.
    """
    problem, x = sweep.problem, sweep.problem.x
    hazard = sweep.hazard if profile is None else sweep.hazard * profile
    # The sums by risk set come first, so that their work space is freed before `parts` is made.
    effects = [_got_by_sets(sweep, hazard, *each) for each in problem.lingering_factors()]
    parts, expected = np.zeros(x.shape), np.zeros((len(x), 1))
    for group, factor in problem.lingering_factors():
        sum_over_sets(sweep.lingering_layers(group.spans, factor), sweep.mean, -hazard, parts)
        layers = sweep.lingering_layers(group.spans, factor)
        sum_over_sets(layers, np.ones((len(hazard), 1)), hazard, expected)
    weights = problem.case_weights()
    for group, effect in zip(lingering.groups, effects, strict=True):
        censorings = group.censorings.spans
        rows, lingerers = censorings.rows, group.spans.rows
        own = censorings.last
        _add_to_bins(effect, own + 1, lingerers, np.ones(len(x)), parts)
        _add_to_bins(effect, own + 1, lingerers, expected[:, 0], x)
        parts[lingerers] = 0
        np.cumsum(effect, axis=0, out=effect)
        at_risk, censoring = group.censorings.tabulate(weights, lingering.censored)
        scale_rows(effect, 1 / at_risk)
        censorings.sum_over_sets(weights, -censoring, effect, parts)
        ends = Spans(rows[lingering.censored[rows]], own, own, np.ones(len(effect), bool), False)
        ends.sum_over_sets(weights, np.ones(len(effect)), effect, parts)
    return parts


def _got_by_sets(sweep: Sweep, hazard: Floats, group: CensoringGroup, factor: Floats) -> Floats:
    """Minus the part that a group's lingering rows have in the score of each risk set.

    The result has a row for each of the group's censoring times. A risk set is counted at the first
    censoring time after it.
    """
    problem = sweep.problem
    total, moment = sum_over_rows(sweep.lingering_layers(group.spans, factor), problem.x)
    after = np.searchsorted(group.censorings.times, problem.sets.times, "right")
    sets = np.arange(len(total))
    bins = np.zeros((len(group.censorings.times), problem.x.shape[1]))
    _add_to_bins(bins, after, sets, -hazard, moment)
    _add_to_bins(bins, after, sets, hazard * total, sweep.mean)
    return bins


def _add_to_bins(bins: Floats, places: Ints, rows: Ints, sizes: Floats, values: Floats) -> None:
    """Add sizes[row] · values[row] to bins[places[row]] for each of `rows`, if that bin exists."""
    rows, apart = rows[places[rows] < len(bins)], np.ones(len(bins), dtype=bool)
    add_rows(values, sizes, rows, places, places, apart, np.zeros(len(bins)), bins)
