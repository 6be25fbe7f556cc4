"""A chunk of features, one block after another.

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
from survquant.kernels.screen.influence import centred_variance, find_influence
from survquant.kernels.screen.newton import maximise
from survquant.kernels.screen.sweep import sweep
from survquant.kernels.screen.vectors import LANES, Lanes, by_lane, where, workspaces
from survquant.kernels.screen.weights import Timeline, fill_weights


class Fits(NamedTuple):
    """What is found for each feature, in units of its range.

    Attributes:
        span: The range: 0 for a constant, and not finite if a value is not.
        squares: The sum of squares about the mean.
        mass: The sum of the deaths' weights, and `mass_squares` that of their squares.
        ending: How Newton's method ended.
        ratio: Twice the gain in log likelihood over the covariates alone.
        information: What is left for the feature after the covariates.
        robust_variance: With `one_step`, the variance that a score test should use.
        beta: By term.
        influence: By row of the risk sets, if it was asked for.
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
    beta: Floats
    influence: Floats


def fit_features(
    sets: RiskSets,
    values: Any,
    weights: Floats,
    start: Floats,
    *,
    robust: bool,
    influence: bool = False,
    one_step: bool = False,
) -> Fits:
    """Fit each feature with the covariates, starting from these coefficients by term."""
    shape = (-(-len(values) // LANES), LANES)
    beta = np.empty((len(start), *shape))
    beta[:] = start[:, None, None]
    by_row = np.zeros((len(sets.order) if influence else 0, *shape))
    fits = Fits._make([*np.zeros((len(Fits._fields) - 2, *shape)), beta, by_row])
    block = new_block(sets, influence=robust or influence)
    _fit(sets, block, _any_layout(values), _split(weights), robust or influence, one_step, fits)
    return Fits._make(_merge(array, len(values)) for array in fits)


def differentiate_features(sets: RiskSets, values: Any, weights: Floats, beta: Floats) -> Floats:
    """Each feature's triangle of derivatives, at coefficients that `fit_features` found."""
    beta = _split(beta)
    derivatives = np.zeros((len(beta), *beta.shape))
    block = new_block(sets, influence=False)
    _differentiate(sets, block, _any_layout(values), _split(weights), beta, derivatives)
    return _merge(derivatives, len(values))


def weigh_features(
    sets: RiskSets, timeline: Timeline, values: Any, powers: tuple[float, float, float]
) -> tuple[Floats, Bools]:
    """Each feature's own risk-set weights, and whether some of its deaths have none."""
    blocks = -(-len(values) // LANES)
    shapes = [(len(sets.order),), (len(timeline.exiting),), (len(sets.dying), blocks), (blocks,)]
    x, by_time, weights, vanish = workspaces(shapes)
    fill_weights(sets, timeline, _any_layout(values), powers, (x, by_time), weights, vanish)
    return _merge(weights, len(values)), _merge(vanish, len(values)) > 0


def _any_layout(values: Any) -> Floats:
    """A view that is never contiguous or writable, so that numba compiles for one type only."""
    return np.broadcast_to(np.asarray(values, np.float64), (2, *values.shape))


def _split(array: Floats) -> Floats:
    rows, features = array.shape
    padded = np.empty((rows, features + -features % LANES))
    padded[:, :features], padded[:, features:] = array, array[:, -1:]
    return padded.reshape(rows, -1, LANES)


def _merge(array: Floats, features: int) -> Floats:
    return array.reshape(*array.shape[:-2], array.shape[-2] * LANES)[..., :features]


@kernel
def _fit(
    sets: RiskSets,
    block: Block,
    values: Floats,
    weights: Floats,
    robust: bool,
    one_step: bool,
    fits: Fits,
) -> None:
    last = len(block.beta) - 1
    for at in range(len(fits.n)):
        n, span, squares, mass_squares = _load(sets, block, values, weights, fits.beta, at)
        by_lane(fits.n)[at], by_lane(fits.span)[at] = n, span
        by_lane(fits.squares)[at], by_lane(fits.mass_squares)[at] = squares, mass_squares
        by_lane(fits.mass)[at] = by_lane(block.observed)[0]
        by_lane(fits.ending)[at], by_lane(fits.ratio)[at] = maximise(sets, block, one_step)
        by_lane(fits.information)[at] = by_lane(block.derivatives)[last, last]
        for term in range(1, last + 1):
            by_lane(fits.beta)[term, at] = by_lane(block.beta)[term] + by_lane(block.step)[term]
        if robust:
            variance = find_influence(sets, block)
            if one_step:
                # A heavy row pulls its risk sets' means towards itself, which shrinks the variance.
                centred = centred_variance(sets, block)
                variance = where(centred > variance, centred, variance)
            by_lane(fits.robust_variance)[at] = variance
            for row in range(min(len(fits.influence), sets.joining[-1])):
                by_lane(fits.influence)[row, at] = by_lane(block.influence)[row]


@kernel
def _differentiate(
    sets: RiskSets, block: Block, values: Floats, weights: Floats, beta: Floats, derivatives: Floats
) -> None:
    for at in range(beta.shape[1]):
        _load(sets, block, values, weights, beta, at)
        sweep(sets, block)
        for a in range(len(beta)):
            for b in range(a + 1):
                by_lane(derivatives)[a, b, at] = by_lane(block.derivatives)[a, b]


@step_kernel
def _load(
    sets: RiskSets, block: Block, values: Floats, weights: Floats, beta: Floats, at: int
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    load_features(sets, values, at * LANES, block.x)
    for group in range(len(weights)):
        by_lane(block.weights)[group] = by_lane(weights)[group, min(at, weights.shape[1] - 1)]
    for term in range(len(beta)):
        by_lane(block.beta)[term] = by_lane(beta)[term, at]
    n, span, squares = standardise(sets, block)
    return n, span, squares, sum_deaths(sets, block)
