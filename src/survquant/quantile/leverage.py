"""Finds estimates that rest on too few subjects for resampling to measure their error."""

from dataclasses import dataclass

import numpy as np

from survquant.arrays import Bools, Floats
from survquant.data.cohort import Cohort

_HIGH_LEVERAGE = 0.33  # what each subject has in a group of three
_BLOCK_ROWS = 8_192


@dataclass(frozen=True, eq=False)
class Leverage:
    """Reweighting a handful of subjects hardly moves their percentile, however uncertain it is.

    Attributes:
        root: The matrix that makes the design orthonormal.
        lone: The orthonormal design's rows for the subjects of high leverage.
    """

    root: Floats
    lone: Floats

    @classmethod
    def of(cls, cohort: Cohort, whitening: Floats) -> "Leverage":
        """`whitening` need only put the columns on a common scale."""
        counts = np.ones(len(cohort.x)) if cohort.sampled else cohort.case_weights()
        blocks = [slice(at, at + _BLOCK_ROWS) for at in range(0, len(counts), _BLOCK_ROWS)]

        def weighted(block: slice, root: Floats) -> Floats:
            return (cohort.x[block] @ root) * np.sqrt(counts[block, None])

        products = sum((rows := weighted(block, whitening)).T @ rows for block in blocks)
        root = whitening @ np.linalg.inv(np.linalg.cholesky(products)).T
        lone = []
        for block in blocks:
            rows = weighted(block, root)
            each = np.einsum("ik,ik->i", rows, rows) / np.maximum(counts[block], 1)
            lone.append(rows[each > _HIGH_LEVERAGE])
        return cls(root, np.concatenate(lone))

    def rests_on_few(self, rows: Floats) -> Bools:
        """Which combinations of the coefficients owe most of their variance to those subjects."""
        whitened = rows @ self.root
        return np.sum((whitened @ self.lone.T) ** 2, axis=1) > 0.5 * np.sum(whitened**2, axis=1)
