"""How estimating the weights changes the variance of whatever is computed with them.

An estimate moves by φᵢ for a unit change in the log of row i's weight. The weights depend on
coefficients γ, so it moves by G = Σ φᵢ ∂log wᵢ/∂γ for a unit change in those. A unit that moves γ
by M therefore has the influence Σ φᵢ + M'G, where the sum is over its own rows. This is the
sandwich of the two models' stacked equations (Lunceford and Davidian, 2004).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from survquant.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Estimation:
    """The model of the weights, to first order, for some rows of a cohort.

    Attributes:
        slopes: The derivatives of each row's log weight by the coefficients.
        moves: For each row, the influence on the coefficients of its whole independent unit.
        covariance: That of the coefficients. It sums over every unit that they were fitted to.
        key: A number from each row's group and covariates, by which to sort rows into an order that
            does not depend on the data's.
    """

    slopes: Floats
    moves: Floats
    covariance: Floats
    key: Floats

    def __getitem__(self, rows: Ints | Bools | slice) -> "Estimation":
        return replace(self, slopes=self.slopes[rows], moves=self.moves[rows], key=self.key[rows])

    def unit_moves(self, codes: Ints | None) -> Floats:
        """The influence on the coefficients of each unit in `codes`, and then of all the others.

        The others have no row here, but helped to estimate the weights. Only their cross-products
        matter, so a few more rows stand for them.
        """
        own = self.moves
        if codes is not None:
            own = np.zeros((codes.max() + 1, own.shape[1]))
            own[codes] = self.moves
        variances, axes = np.linalg.eigh(self.covariance - own.T @ own)
        kept = variances > 1e-10 * self.covariance.trace()
        if not kept.any():
            return own
        return np.vstack([own, (axes[:, kept] * np.sqrt(variances[kept])) @ axes[:, kept].T])

    def reweighting(self, changes: Floats) -> Floats:
        """What the rows' weights are multiplied by, under each change in the coefficients."""
        return np.exp(changes @ self.slopes.T)

    def loadings(self, parts: Any) -> Floats:
        """The sums of the rows' influences `parts` times their slopes, and times their moves.

        `parts` has an entry for each row, or is a matrix, perhaps sparse, of estimates by rows.
        """
        return np.array([parts @ self.slopes, parts @ self.moves])

    def added_covariance(self, one: Floats, other: Floats) -> Floats:
        """What estimation adds to the covariance of two estimates, from their `loadings`.

        The loadings may have further axes in the middle, such as time. The sum is often negative,
        because estimated weights also remove chance differences between the groups.
        """
        (slope, move), (other_slope, other_move) = one, other
        return np.sum(slope * (other_move + other_slope @ self.covariance) + move * other_slope, -1)
