"""Coefficients at each tau, which know the combinations that the data leave undetermined."""

from dataclasses import dataclass, replace

import numpy as np

from survquant.arrays import Bools, Floats
from survquant.io.saved_models import saveable
from survquant.kernels.draws import zero_rounding

# A combination of unit length is undetermined if it changes by more than this along the drift.
_FREE = 1e-7


@saveable
@dataclass(frozen=True, eq=False)
class Coefficients:
    """Fitted coefficients, with taus and then columns of the design on the last two axes.

    Attributes:
        values: One solution at each tau, or NaN if there is none. Read it through `combine`.
        drift: A generic direction in which `values` could move and fit as well, or zero if the
            solution is unique. It has length 1 for whitened covariates.
        whitening: The matrix that puts covariates on a common scale.
    """

    values: Floats
    drift: Floats
    whitening: Floats

    def __getitem__(self, index: int | slice | tuple | np.ndarray) -> "Coefficients":
        return replace(self, values=self.values[index], drift=self.drift[index])

    def combine(self, rows: Floats, undetermined: Floats | float = np.nan) -> Floats:
        """`values @ rows.T`, with `undetermined` for each combination that the drift changes."""
        combined = self.values @ rows.T
        # Whitening leaves rounding error where a difference of tied times should be exactly zero.
        size = np.linalg.norm(rows @ self.whitening, axis=1)
        heights = np.linalg.norm(self.values @ np.linalg.inv(self.whitening).T, axis=-1)
        zero_rounding(combined.reshape(heights.size, len(rows)), 1e-11 * heights.ravel(), size)
        if self.drift.any():
            combined = np.where(np.abs(self.drift @ rows.T) > _FREE * size, undetermined, combined)
        return combined

    def slack(self, rows: Floats) -> Floats:
        """By how much each combination may change along the drift, through rounding alone."""
        return _FREE * np.linalg.norm(rows @ self.whitening, axis=1)

    def identified(self) -> Bools:
        """Whether every coefficient is determined, at each tau."""
        return ~np.any(np.isnan(self.values) | (self.drift != 0), axis=-1)


def split_space(x: Floats) -> tuple[Floats, Floats]:
    """Orthonormal bases, as rows, of the row space and the null space of whitened `x`."""
    variances, axes = np.linalg.eigh(x.T @ x)
    determined = variances > 1e-10 * max(variances[-1], 1)
    # For equal eigenvalues, eigh's eigenvectors depend on rounding. Projecting fixed vectors onto
    # each space gives a basis that does not.
    fixed = np.random.default_rng(0).standard_normal(axes.shape)
    kept, free = (
        np.linalg.qr(part @ (part.T @ fixed[:, : part.shape[1]])).Q.T
        for part in (axes[:, determined], axes[:, ~determined])
    )
    return kept, free


def generic_direction(basis: Floats) -> Floats:
    """A sum of the rows of `basis`, with irrational weights so that no covariates cancel it."""
    return np.sin(np.arange(1, len(basis) + 1)) @ basis


def joint_drift(first: Floats, second: Floats) -> Floats:
    """A drift that changes whatever either of two does. The irrational weight cannot cancel."""
    return first + np.sqrt(2) * second


def moved_coefficients(whitening: Floats, basis: Floats) -> Bools:
    """Which coefficients change along some whitened direction among the rows of `basis`."""
    return np.linalg.norm(whitening @ basis.T, axis=1) > _FREE * np.linalg.norm(whitening, axis=1)


def moved_rows(columns: Floats, drift: Floats) -> Bools:
    """Which rows' percentiles change along `drift`. `columns` is the whitened x, transposed."""
    return np.abs(np.einsum("k,ki->i", drift, columns)) > _FREE
