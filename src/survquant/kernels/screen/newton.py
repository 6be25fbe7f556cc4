"""Newton's method in every lane at once: the covariates alone, and then with the feature.

Tolerances suppose that the deaths' weights average about 1.
"""

import numpy as np

from survquant.kernels.jit import inline_kernel, step_kernel
from survquant.kernels.screen.block import Block, RiskSets
from survquant.kernels.screen.lingering import Lingering, lingering_sweep
from survquant.kernels.screen.partial_likelihood import sweep
from survquant.kernels.vectors import Lanes, any_lane, by_lane, size, where

RUNNING, CONVERGED, FLAT, COLLINEAR, INFINITE = range(5)

_MOST_SWEEPS = 60
# Limits on twice the rise in log likelihood that a step promises.
_SOLVED, _NULL_SOLVED, _LEVELLED = 2e-10, 1e-8, 1e-7
# Steps are in log hazard ratio per range of the feature. On that scale, the relative change in the
# information is at most the step, and an estimate that tends to infinity takes steps of 1 or more.
_LAST_STEP, _RUNAWAY_STEP, _LONGEST_FIRST_STEP = 1e-5, 0.3, 5.0
# A coefficient that is still growing at this size takes hazards near the limits of a double.
_HUGE = 100.0
_NEGLIGIBLE = 1e-12
_EXPLAINED = 1e-9


@step_kernel
def maximise(
    sets: RiskSets, block: Block, lingering: Lingering | None, one_step: bool
) -> tuple[Lanes, Lanes]:
    """Maximise from the block's `beta`. Give how each lane ended, and its likelihood ratio.

    A lane that has ended stands still, so its answer does not depend on its neighbours. Its
    last, tiny step is left in `step` and its derivatives are left factorised. With `one_step`,
    lanes end as soon as the covariates are fitted.
    """
    beta, step, taken = by_lane(block.beta), by_lane(block.step), by_lane(block.taken)
    derivatives, last = by_lane(block.derivatives), len(beta) - 1
    ending, best, null, ratio = float(RUNNING), -np.inf, np.nan, np.nan
    negligible, earlier_score, earlier_pivot = _NEGLIGIBLE * by_lane(block.observed)[0], 0.0, 0.0
    for term in range(last + 1):
        taken[term] = 0.0
    for _ in range(_MOST_SWEEPS):
        if lingering is None:  # numba compiles only the branch that applies
            sweep(sets, block)
        else:
            lingering_sweep(sets, block, lingering)
        likelihood, information = derivatives[0, 0], derivatives[last, last]
        better = (likelihood >= best - 100 * negligible) & (size(information) < np.inf)
        fresh, best = (ending == RUNNING) & better, where(better, likelihood, best)
        covariates_gain = factorise(derivatives, negligible)
        score, pivot = derivatives[last, 0], derivatives[last, last]

        freed = fresh & ~(null == null) & (covariates_gain < _NULL_SOLVED)
        null = where(freed, 2 * likelihood + covariates_gain, null)
        ending = where(freed & (pivot < _LEVELLED + _EXPLAINED * information), COLLINEAR, ending)
        ending = where(freed & (information <= negligible), FLAT, ending)

        free = (null == null) & (pivot > 0) & ~(ending == FLAT)
        step[last] = where(free, score / pivot, 0)
        solve_covariates(derivatives, step, 1.0)
        judged, gain = fresh & free & (ending == RUNNING), covariates_gain + step[last] * score
        ratio = where(judged, 2 * likelihood + where(gain < _LEVELLED, gain, 0) - null, ratio)
        ending = where(judged, _verdict(step[last], taken[last], gain, covariates_gain), ending)
        ending = where(judged & one_step, CONVERGED, ending)
        if not any_lane(ending == RUNNING):
            break
        if last == 1:
            step[1] *= _bend(score, pivot, earlier_score, earlier_pivot, taken[1])
            earlier_score = where(better, score, earlier_score)
            earlier_pivot = where(better, pivot, earlier_pivot)
        _move(beta, step, taken, ending == RUNNING, better)
    # An extreme outlier can give a huge coefficient without separating the deaths. So an infinite
    # estimate must also remove over half of the null deviance.
    separates = (ending == RUNNING) & (size(beta[last]) > _HUGE) & (ratio > -null / 2)
    return where(separates, INFINITE, ending), ratio


@inline_kernel
def _verdict(step: Lanes, taken: Lanes, gain: Lanes, covariates_gain: Lanes) -> Lanes:
    solved = (size(step) < _LAST_STEP) & (covariates_gain < _SOLVED)
    runaway = (size(step) > _RUNAWAY_STEP) & (size(step / taken - 1) < 0.5) & (gain < _LEVELLED)
    return where(solved, CONVERGED, where(runaway, INFINITE, RUNNING))


@inline_kernel
def _bend(
    score: Lanes, slope: Lanes, score_before: Lanes, slope_before: Lanes, taken: Lanes
) -> Lanes:
    """Halley's correction to Newton's step, for a model with no covariates.

    The score's curvature comes from a cubic through its last two values and slopes. The correction
    saves a pass over the data.
    """
    curvature = (6 * (score_before - score) / taken - 2 * slope_before - 4 * slope) / taken
    change = 0.5 * curvature * score / (slope * slope)
    return where(size(change) < 0.2, 1 / (1 - change), 1)


@step_kernel
def factorise(derivatives: Lanes, negligible: Lanes) -> Lanes:
    """Eliminate the covariates in place, and give twice the gain that their Newton step predicts.

    Their pivots are replaced by reciprocals, and by 0 for one that these samples cannot estimate.
    """
    last, gain = len(derivatives) - 1, 0.0
    for term in range(1, last):
        inverse = where(derivatives[term, term] > negligible, 1 / derivatives[term, term], 0)
        derivatives[term, term] = inverse
        gain += derivatives[term, 0] * derivatives[term, 0] * inverse
        for a in range(term + 1, last + 1):
            factor = derivatives[a, term] * inverse
            derivatives[a, 0] -= factor * derivatives[term, 0]
            for b in range(term + 1, a + 1):
                derivatives[a, b] -= factor * derivatives[b, term]
    return gain


@step_kernel
def solve_covariates(factorised: Lanes, solution: Lanes, score_share: float) -> None:
    """Back-substitute for the covariates, given the feature's entry of `solution`.

    The right-hand side is `score_share` times the covariates' score.
    """
    last = len(solution) - 1
    for term in range(last - 1, 0, -1):
        rest = score_share * factorised[term, 0]
        for later in range(term + 1, last + 1):
            rest -= factorised[later, term] * solution[later]
        solution[term] = rest * factorised[term, term]


@step_kernel
def _move(beta: Lanes, step: Lanes, taken: Lanes, running: Lanes, better: Lanes) -> None:
    """Take the Newton step, or undo half of the previous step if it lowered the likelihood."""
    last = len(beta) - 1
    share = (_LONGEST_FIRST_STEP + size(beta[last])) / size(step[last])
    for term in range(1, last + 1):
        taken[term] = where(better, where(share < 1, share, 1) * step[term], 0.5 * taken[term])
        beta[term] += where(running, where(better, taken[term], -taken[term]), 0)
