"""Fits the product of each feature and a treatment, beside the feature's main effect.

The main effect is one or two more covariates, whose values differ from lane to lane. numba
compiles the same steps again for covariates of that type.
"""

import operator
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from survquant.arrays import Floats
from survquant.kernels.jit import kernel
from survquant.kernels.screen.block import Block, RiskSets, load_features, new_block, sum_deaths
from survquant.kernels.screen.chunk import Fits, any_layout, load_block, merge, new_fits, split
from survquant.kernels.screen.dfbeta import find_influence
from survquant.kernels.screen.lingering import Censoring, Lingering, new_lingering
from survquant.kernels.screen.newton import maximise
from survquant.kernels.vectors import LANES, by_lane, where, workspaces


class WithFeature(NamedTuple):
    """The shared covariates and then each lane's own, read as one matrix of this shape."""

    shared: Floats
    own: Floats
    shape: tuple[int, int]


_INLINED: Any = {"_nrt": False, "forceinline": True}


@overload(operator.getitem, jit_options=_INLINED)
def _read_cell(columns, at):  # type: ignore[no-untyped-def]  # numba compares the signatures
    if getattr(columns, "instance_class", None) is not WithFeature:
        return None

    def read(columns, at):  # type: ignore[no-untyped-def]
        if at[1] < columns.shared.shape[1]:
            return where(True, columns.shared[at[0], at[1]], 0)
        return by_lane(columns.own)[at[1] - columns.shared.shape[1], at[0]]

    return read


def fit_products(
    sets: RiskSets,
    censoring: Censoring | None,
    treatment: Floats,
    values: Any,
    weights: Floats,
    start: Floats,
    *,
    robust: bool,
    bends: Floats | None = None,
) -> Fits:
    """Fit each product, starting from each feature's coefficients by term without it.

    `treatment` is in the order of `sets`. `bends`, shaped as `values` but with no gaps, is a second
    term of each main effect. The result's `score` is the squared score over the model's variance,
    and if `robust`, its `statistic` is the same over the sandwich variance.
    """
    (rows, shared), own = sets.covariates.shape, 1 if bends is None else 2
    fits = new_fits(len(values), np.zeros(shared + own + 1), 0)
    fits.beta[: len(start)] = split(start)
    block = new_block(sets, influence=robust, lane_terms=own + 1)
    columns: Any = WithFeature(sets.covariates, workspaces([(own, rows)])[0], (rows, shared + own))
    both = any_layout(values), any_layout(values if bends is None else bends)
    model = sets, sets._replace(covariates=columns), block, new_lingering(censoring, block)
    _fit_products(*model, treatment, *both, split(weights), robust, fits)
    return Fits._make(merge(array, len(values)) for array in fits)


@kernel
def _fit_products(
    plain: RiskSets,
    sets: Any,
    block: Block,
    lingering: Lingering | None,
    treatment: Floats,
    values: Floats,
    bends: Floats,
    weights: Floats,
    robust: bool,
    fits: Fits,
) -> None:
    x, own, step = by_lane(block.x), by_lane(sets.covariates.own), by_lane(block.step)
    derivatives, last = by_lane(block.derivatives), len(block.beta) - 1
    for at in range(len(fits.n)):
        if len(own) > 1:
            load_features(plain, bends, at * LANES, sets.covariates.own[1])
        # The first round stops at the model without the product, where the score test is made.
        for one_step in (True, False):
            load_block(plain, block, lingering, values, weights, fits.beta, at)
            for row in range(len(x)):
                own[0, row], x[row] = x[row], x[row] * treatment[row]
            sum_deaths(sets, block)
            ending, ratio = maximise(sets, block, lingering, one_step)
            information, move = derivatives[last, last], step[last]
            for term in range(1, last + 1):
                final = 0.0 if one_step else step[term]
                by_lane(fits.beta)[term, at] = by_lane(block.beta)[term] + final
            variance = find_influence(sets, block, lingering) if robust else np.nan
            if one_step:
                by_lane(fits.score)[at] = move * move * information
                by_lane(fits.statistic)[at] = move * move / variance
        by_lane(fits.ending)[at], by_lane(fits.ratio)[at] = ending, ratio
        by_lane(fits.information)[at], by_lane(fits.robust_variance)[at] = information, variance
