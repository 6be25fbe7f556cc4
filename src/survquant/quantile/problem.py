"""A cohort as the solvers want it: whitened, in a fixed order, with equal rows merged."""

from dataclasses import dataclass

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.errors import InputError
from survquant.kernels.band import Rows
from survquant.kernels.blas import single_blas_thread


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
        lift: The whitened coefficients of a level plane of height 1.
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

    @classmethod
    @single_blas_thread()
    def of(cls, x: Floats, y: Floats, event: Bools, *tie_breakers: Floats | Ints) -> "Problem":
        """`tie_breakers` order rows that are otherwise equal, such as by weight or cluster."""
        order, starts = _sort_rows(x, y, event, tie_breakers)
        distinct = order[starts]
        whitened, whitening = whiten(np.take(x.T, distinct, axis=1))
        lift = np.linalg.solve(whitened @ whitened.T, whitened.sum(axis=1))
        if np.abs(lift @ whitened - 1).max() > 1e-6:
            raise InputError("Quantile regression needs an intercept. Remove the 0 or -1.")
        response = y[distinct]
        origin = float(response[len(response) // 2])
        # A low quantile, so that tolerances also suit the short times of skewed data.
        distances = np.sort(np.abs(response[response != origin] - origin))
        scale = float(distances[len(distances) // 4]) if len(distances) else 1.0
        inverse_norm = 1 / np.sqrt(np.einsum("ki,ki->i", whitened, whitened))
        rows = Rows(
            whitened, (response - origin) / scale, np.where(event[distinct], 0.0, 1.0), inverse_norm
        )
        return cls(rows, x, y, order, starts, whitening, lift, origin, scale)

    @property
    def floor(self) -> Floats:
        """A plane below every row."""
        return (self.rows.y[0] - 1) * self.lift

    def merge(self, weights: Floats) -> Floats:
        """Sets of weights for the rows in `order`, as weights of the distinct rows."""
        if weights.shape[-1] == len(self.starts):
            return np.ascontiguousarray(weights)
        return np.add.reduceat(weights, self.starts, axis=-1)

    def restore(self, coefficients: Floats) -> Floats:
        """Whitened coefficients in the units of the data."""
        return (coefficients * self.scale + self.origin * self.lift) @ self.whitening.T

    def through(self, members: Ints) -> Floats:
        """The planes through bases of distinct rows, solved in the data's own numbers."""
        given = self.order[self.starts[members]]
        return np.asarray(np.linalg.solve(self.x[given], self.y[given][..., None]), float)[..., 0]


def _sort_rows(
    x: Floats, y: Floats, event: Bools, tie_breakers: tuple[Floats | Ints, ...]
) -> tuple[Ints, Ints]:
    order = np.argsort(y)
    if np.diff(y[order]).all():
        return order, np.arange(len(y))
    key = _row_key(x)
    order = np.lexsort((*tie_breakers, key, ~event, y))
    same = np.flatnonzero((np.diff(y[order]) == 0) & (np.diff(key[order]) == 0))
    for column in (event, *x.T):
        same = same[column[order[same]] == column[order[same + 1]]]
    return order, np.delete(np.arange(len(y)), same + 1)


def _row_key(x: Floats) -> Floats:
    """One number for each row, equal for equal rows, whatever the columns' units and origins."""
    key = np.zeros(len(x))
    for at, column in enumerate(x.T):
        low, high = column.min(), column.max()
        if high > low:
            key += (column - low) * (np.log(at + np.pi) / (high - low))
    return key


def whiten(columns: Floats) -> tuple[Floats, Floats]:
    """Orthogonal columns with a mean square of 1, and the matrix that makes them."""
    width, count = columns.shape
    centring = np.eye(width)
    if (columns[0] == 1).all():
        # Subtracting first keeps the digits of a covariate that is far from zero.
        centring[0, 1:] = -columns[1:, count // 2]
        columns[1:] += centring[0, 1:, None]
    products = columns @ columns.T / count
    size = np.sqrt(np.diag(products))
    rotation = np.linalg.inv(np.linalg.cholesky(products / np.outer(size, size))) / size
    return rotation @ columns, centring @ rotation.T
