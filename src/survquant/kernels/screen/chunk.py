"""Fits a chunk of features, in blocks of one feature for each SIMD lane.

Values are features by samples. Risk-set weights are groups by features, or one column for all.
Inside the kernels, the axis of features is split into one of blocks and one of lanes.
"""

from typing import Any, NamedTuple

import numpy as np

from survquant.arrays import Bools, Floats
from survquant.kernels.jit import kernel, step_kernel
from survquant.kernels.screen.block import (
    Block,
    RiskSets,
    load_features,
    new_block,
    standardise,
    sum_deaths,
)
from survquant.kernels.screen.dfbeta import find_influence
from survquant.kernels.screen.feature_weights import Timeline, fill_weights
from survquant.kernels.screen.lingering import (
    Censoring,
    Lingering,
    estimate_curves,
    new_lingering,
)
from survquant.kernels.screen.newton import maximise
from survquant.kernels.screen.partial_likelihood import sweep
from survquant.kernels.screen.score_test import NO_TEST, NullModel, score_block, weight_scale
from survquant.kernels.vectors import LANES, Lanes, any_lane, by_lane, workspaces


class Fits(NamedTuple):
    """The results for each feature, which is scaled to have a range of 1.

    Attributes:
        span: The range: 0 for a constant, and not finite if a value is not.
        squares: The sum of squares about the mean.
        mass: The sum of the deaths' weights, and `mass_squares` that of their squares.
        ending: How Newton's method ended.
        ratio: Twice the gain in log likelihood over the covariates alone.
        information: The feature's information, adjusted for the covariates.
        statistic: The score test's statistic, as a chi-square on one degree of freedom.
        score: The squared score over its variance, with no allowance for its skewness.
        weight_scale: The factor that normalises the weights for this feature's own deaths.
        beta: The coefficients, by term.
        influence: Each row's dfbeta, in the order of `RiskSets`, if it was asked for.
    """

    n: Floats
    span: Floats
    squares: Floats
    mass: Floats
    mass_squares: Floats
    ending: Floats
    ratio: Floats
    information: Floats
    robust_variance: Floats
    statistic: Floats
    score: Floats
    weight_scale: Floats
    beta: Floats
    influence: Floats


def fit_covariates(
    sets: RiskSets, weights: Floats, censoring: Censoring | None = None
) -> tuple[Floats, Floats]:
    """The coefficients by term with no feature, and the rows' weighted martingale residuals."""
    beta, nothing = np.zeros(sets.covariates.shape[1] + 1), np.zeros((1, len(sets.order)))
    block = new_block(sets, influence=True)
    model = sets, NO_TEST, block, new_lingering(censoring, block)
    # A fit's residuals predate its last Newton step, so a second fit brings them up to date.
    for _ in range(2):
        fits = new_fits(1, beta, 0)
        _fit(*model, any_layout(nothing), split(weights), True, False, fits)
        beta = fits.beta[:, 0, 0]
    return beta, block.risk[:, 0].copy()


def fit_features(
    sets: RiskSets,
    null: NullModel,
    values: Any,
    weights: Floats,
    start: Floats,
    *,
    robust: bool,
    influence: bool = False,
    one_step: bool = False,
    censoring: Censoring | None = None,
) -> Fits:
    """Fit each feature with the covariates, starting from these coefficients by term."""
    fits = new_fits(len(values), start, len(sets.order) if influence else 0)
    robust |= influence
    block = new_block(sets, influence=robust)
    model = sets, null, block, new_lingering(censoring, block)
    _fit(*model, any_layout(values), split(weights), robust, one_step, fits)
    return Fits._make(merge(array, len(values)) for array in fits)


def differentiate_features(sets: RiskSets, values: Any, weights: Floats, beta: Floats) -> Floats:
    """Each feature's `Block.derivatives`, at coefficients that `fit_features` found."""
    beta = split(beta)
    derivatives = np.zeros((len(beta), *beta.shape))
    block = new_block(sets, influence=False)
    _differentiate(sets, block, any_layout(values), split(weights), beta, derivatives)
    return merge(derivatives, len(values))


def weigh_features(
    sets: RiskSets, timeline: Timeline, values: Any, powers: tuple[float, float, float]
) -> tuple[Floats, Bools]:
    """Each feature's own risk-set weights, and whether any of its deaths gets a weight of 0."""
    blocks = -(-len(values) // LANES)
    shapes = [(len(sets.order),), (len(timeline.exiting),), (len(sets.dying), blocks), (blocks,)]
    x, by_time, weights, vanish = workspaces(shapes)
    fill_weights(sets, timeline, any_layout(values), powers, (x, by_time), weights, vanish)
    return merge(weights, len(values)), merge(vanish, len(values)) > 0


def new_fits(features: int, start: Floats, rows: int) -> Fits:
    shape = (-(-features // LANES), LANES)
    beta = np.empty((len(start), *shape))
    beta[:] = start[:, None, None]
    return Fits._make([*np.zeros((len(Fits._fields) - 2, *shape)), beta, np.zeros((rows, *shape))])


def any_layout(values: Any) -> Floats:
    """A view that is never contiguous or writable, so that numba compiles for one type only."""
    return np.broadcast_to(np.asarray(values, np.float64), (2, *values.shape))


def split(array: Floats) -> Floats:
    rows, features = array.shape
    padded = np.empty((rows, features + -features % LANES))
    padded[:, :features], padded[:, features:] = array, array[:, -1:]
    return padded.reshape(rows, -1, LANES)


def merge(array: Floats, features: int) -> Floats:
    return array.reshape(*array.shape[:-2], array.shape[-2] * LANES)[..., :features]


@kernel
def _fit(
    sets: RiskSets,
    null: NullModel,
    block: Block,
    lingering: Lingering | None,
    values: Floats,
    weights: Floats,
    robust: bool,
    one_step: bool,
    fits: Fits,
) -> None:
    last, terms = len(block.beta) - 1, np.empty((5, len(null.residuals)))
    everyone = 0.0
    for copies in sets.copies:
        everyone += copies * (1 - 1e-12)
    for at in range(len(fits.n)):
        n, span, squares = load_block(sets, block, lingering, values, weights, fits.beta, at)
        mass_squares = sum_deaths(sets, block)
        by_lane(fits.n)[at], by_lane(fits.span)[at] = n, span
        by_lane(fits.squares)[at], by_lane(fits.mass_squares)[at] = squares, mass_squares
        by_lane(fits.mass)[at] = by_lane(block.observed)[0]
        if len(null.residuals):
            gaps = any_lane(n < everyone)
            by_lane(fits.score)[at] = score_block(
                sets, null, block, gaps, terms, fits.statistic[at]
            )
            by_lane(fits.weight_scale)[at] = weight_scale(sets, block) if robust else np.inf
        by_lane(fits.ending)[at], by_lane(fits.ratio)[at] = maximise(
            sets, block, lingering, one_step
        )
        by_lane(fits.information)[at] = by_lane(block.derivatives)[last, last]
        for term in range(1, last + 1):
            by_lane(fits.beta)[term, at] = by_lane(block.beta)[term] + by_lane(block.step)[term]
        if robust:
            by_lane(fits.robust_variance)[at] = find_influence(sets, block, lingering)
            for row in range(min(len(fits.influence), sets.joining[-1])):
                by_lane(fits.influence)[row, at] = by_lane(block.influence)[row]


@kernel
def _differentiate(
    sets: RiskSets, block: Block, values: Floats, weights: Floats, beta: Floats, derivatives: Floats
) -> None:
    for at in range(beta.shape[1]):
        load_block(sets, block, None, values, weights, beta, at)
        sum_deaths(sets, block)
        sweep(sets, block)
        for a in range(len(beta)):
            for b in range(a + 1):
                by_lane(derivatives)[a, b, at] = by_lane(block.derivatives)[a, b]


@step_kernel
def load_block(
    sets: RiskSets,
    block: Block,
    lingering: Lingering | None,
    values: Floats,
    weights: Floats,
    beta: Floats,
    at: int,
) -> tuple[Lanes, Lanes, Lanes]:
    """Take a block's features, weights and coefficients, and give what `standardise` does."""
    load_features(sets, values, at * LANES, block.x)
    if at < weights.shape[1]:  # weights that all features share stay from the first block
        for group in range(len(weights)):
            by_lane(block.weights)[group] = by_lane(weights)[group, at]
    for term in range(len(beta)):
        by_lane(block.beta)[term] = by_lane(beta)[term, at]
    n, span, squares = standardise(sets, block)
    if lingering is not None:
        estimate_curves(lingering, block.case)
    return n, span, squares
