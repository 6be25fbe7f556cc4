"""A cohort as the solvers want it: whitened, in a fixed order, with equal rows merged."""

from dataclasses import dataclass, replace

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.data.cohort import Cohort
from survquant.errors import InputError
from survquant.inference.row_products import centring, row_blocks
from survquant.kernels.blas import single_blas_thread
from survquant.kernels.simplex.band import Rows
from survquant.kernels.simplex.vertex import (
    LOAD_TOLERANCE,
    RESIDUAL_TOLERANCE,
    Simplex,
    new_simplex,
)

_FINEST_LOAD = 4e-15  # as a share of the total weight: a smaller weight is lost in rounding
_WIDEST_SPAN = 1e9
_SAMPLED_ROWS = 128
_CACHED_CELLS = 1 << 15


@dataclass(frozen=True, eq=False)
class Problem:
    """Right-censored rows. Nothing in `rows` depends on the data's row order or units.

    Attributes:
        rows: The distinct rows by rising y, with whitened x, and y less `origin` over `scale`.
        x: The covariates as given.
        y: The responses as given.
        order: The given rows, sorted so that equal ones are adjacent.
        starts: Where each distinct row begins in that order.
        whitening: Whitened covariates are `x @ whitening`.
        lift: The whitened coefficients that give every row a linear predictor of 1.
        widest: The name of the covariate with the largest ratio of range to typical spread, and
            that ratio.
        load_tolerance: The share of the total weight that the simplex takes for zero.
    """

    rows: Rows
    x: Floats
    y: Floats
    order: Ints
    starts: Ints
    whitening: Floats
    lift: Floats
    origin: float
    scale: float
    widest: tuple[str, float] = ("", 0.0)
    load_tolerance: float = LOAD_TOLERANCE

    @classmethod
    @single_blas_thread()
    def of(cls, x: Floats, y: Floats, event: Bools, *tie_breakers: Floats | Ints) -> "Problem":
        """`tie_breakers` order rows that are otherwise equal, such as by weight or cluster."""
        order, starts = _sort_rows(x, y, event, tie_breakers)
        distinct = order[starts]
        whitened, whitening = whiten(np.take(x.T, distinct, axis=1))
        lift = _lift(whitened)
        response = y[distinct]
        origin = float(response[len(response) // 2])
        # The scale is the lower quartile of the distances, so that tolerances also suit the short
        # times of skewed data.
        distances = np.sort(np.abs(response[response != origin] - origin))
        scale = float(distances[len(distances) // 4]) if len(distances) else 1.0
        inverse_norm = 1 / np.sqrt(np.einsum("ki,ki->i", whitened, whitened))
        rows = Rows(
            whitened, (response - origin) / scale, np.where(event[distinct], 0.0, 1.0), inverse_norm
        )
        return cls(rows, x, y, order, starts, whitening, lift, origin, scale)

    def for_cohort(self, cohort: Cohort) -> "Problem":
        """A copy with `widest` filled in, and a tolerance below the smallest case weight."""
        weights = cohort.case_weights()
        tolerance = np.clip(1e-3 * weights.min() / weights.sum(), _FINEST_LOAD, LOAD_TOLERANCE)
        spans = _spans(self.x, self.order, 1 / np.abs(self.whitening.diagonal()))
        widest = cohort.design.names[int(spans.argmax())], float(spans.max())
        return replace(self, widest=widest, load_tolerance=float(tolerance))

    def new_simplex(self, count: int | None = None) -> Simplex:
        """A solver for the problem's rows, or for `count` uncensored rows that the caller loads."""
        censored = self.rows.censored if count is None else np.zeros(count)
        simplex = new_simplex(self.rows, self.load_tolerance, censored)
        if self.widest[1] > _WIDEST_SPAN:
            # Beside such an outlier, the simplex cannot tell the ordinary rows apart. A negative
            # budget of pivots makes it stall at once.
            simplex.state["budget"] = -(2**62)
        return simplex

    @property
    def floor(self) -> Floats:
        """Whitened coefficients whose linear predictor is below every response."""
        return (self.rows.y[0] - 1) * self.lift

    def merge(self, weights: Floats) -> Floats:
        """Sets of weights for the rows in `order`, as weights of the distinct rows."""
        if weights.shape[-1] == len(self.starts):
            return np.ascontiguousarray(weights)
        return np.add.reduceat(weights, self.starts, axis=-1)

    def restore(self, coefficients: Floats) -> Floats:
        """Whitened coefficients in the units of the data."""
        moved = coefficients * self.scale + self.origin * self.lift
        # A plane at zero, as for a log time of 1, has no height against which to judge rounding.
        moved *= np.linalg.norm(moved, axis=-1, keepdims=True) > RESIDUAL_TOLERANCE * self.scale
        return moved @ self.whitening.T

    def through(self, members: Ints) -> Floats:
        """The coefficients that fit each basis of distinct rows exactly, in the data's units."""
        given = self.order[self.starts[members]]
        return np.asarray(np.linalg.solve(self.x[given], self.y[given][..., None]), float)[..., 0]


def _lift(whitened: Floats) -> Floats:
    """The coefficients that give every row a linear predictor of 1."""
    if (whitened[0] == 1).all():
        return np.eye(len(whitened))[0]
    lift = np.linalg.solve(whitened @ whitened.T, whitened.sum(axis=1))
    if np.abs(lift @ whitened - 1).max() > 1e-6:
        raise InputError("Quantile regression needs an intercept. Remove the 0 or -1.")
    return np.asarray(lift, float)


def _sort_rows(
    x: Floats, y: Floats, event: Bools, tie_breakers: tuple[Floats | Ints, ...]
) -> tuple[Ints, Ints]:
    order = np.argsort(y)
    ties = np.flatnonzero(np.diff(y[order]) == 0)
    if not len(ties):
        return order, np.arange(len(y))
    is_tied = np.zeros(len(y), dtype=bool)
    is_tied[order[ties]] = is_tied[order[ties + 1]] = True
    tied = np.flatnonzero(is_tied)
    key = np.zeros(len(y))
    key[tied] = _row_key(x, tied)
    keys = [part[tied] for part in (*tie_breakers, key, ~event, y)]
    order[is_tied[order]] = tied[np.lexsort(keys)]
    for column in (key, event, *x.T):
        ties = ties[column[order[ties]] == column[order[ties + 1]]]
    return order, np.delete(np.arange(len(y)), ties + 1)


def _spans(x: Floats, order: Ints, deviations: Floats) -> Floats:
    """Each column's range, over the median gap between unequal values in a sample of rows.

    The ratio is left at zero if the standard deviation, in `deviations`, rules out a far outlier.
    """
    gaps = np.sort(np.abs(np.diff(x[order[:: len(order) // _SAMPLED_ROWS + 1]], axis=0)), axis=0)
    if not len(gaps):
        return np.zeros(x.shape[1])
    middle = ((np.count_nonzero(gaps == 0, axis=0) + len(gaps)) // 2).clip(max=len(gaps) - 1)
    typical = gaps[middle, np.arange(x.shape[1])]
    spans, suspect = np.zeros(len(typical)), (typical > 0) & (deviations > 10 * typical)
    if suspect.any():
        spans[suspect] = np.ptp(x[:, suspect], axis=0) / typical[suspect]
    return spans


def _row_key(x: Floats, rows: Ints) -> Floats:
    """A number for each of `rows`, equal for equal rows, whatever the columns' units or origins."""
    key = np.zeros(len(rows))
    for at, column in enumerate(x.T):
        low, high = column.min(), column.max()
        if high > low:
            key += (column[rows] - low) * (np.log(at + np.pi) / (high - low))
    return key


def whiten(columns: Floats) -> tuple[Floats, Floats]:
    """Orthogonal columns with a mean square of 1, and the matrix that makes them.

    The matrix is triangular, so an intercept stays a column of ones. `columns` is overwritten.
    """
    shift = centring(columns.T)
    columns[1:] += shift[0, 1:, None]
    products = columns @ columns.T / columns.shape[1]
    size = np.sqrt(np.diag(products))
    rotation = np.linalg.inv(np.linalg.cholesky(products / np.outer(size, size))) / size
    for some in row_blocks(columns.shape[1], _CACHED_CELLS // len(columns) + 1):
        columns[:, some] = rotation @ columns[:, some]
    return columns, shift @ rotation.T
