"""Predicted percentiles with intervals, for any number of rows in bounded memory."""

import numpy as np

from survquant.arrays import Floats
from survquant.inference.resampling import Resampled
from survquant.inference.wald import wald_columns
from survquant.quantile.estimator import Solution

_CELLS_PER_BLOCK = 1 << 21


def predict_percentiles(solution: Solution, x: Floats, level: float) -> dict[str, np.ndarray]:
    """The columns of a table, by row of `x` and then by tau."""
    estimate = solution.estimate.combine(x)
    std_error, notes = np.full(estimate.shape, np.nan), np.full(estimate.shape, "", dtype=object)
    count = len(solution.replicates.values)
    for at in range(len(estimate) if count else 0):
        replicates = solution.replicates[:, at]
        whole = replicates.identified()
        rows = np.flatnonzero(~np.isnan(estimate[at]))
        if whole.all() and not (replicates.leverage and len(replicates.leverage.lone)):
            # With no replicate lost, the spread of any row follows from one small factor.
            factor = np.linalg.qr(replicates.values - replicates.values.mean(axis=0)).R
            std_error[at] = np.linalg.norm(x @ factor.T, axis=1) / np.sqrt(count - 1)
            rows = rows[std_error[at, rows] <= 1e-8 * np.abs(estimate[at, rows])]
        for block in np.array_split(rows, len(rows) * count // _CELLS_PER_BLOCK + 1):
            values = Resampled(estimate[at, block], replicates.combine(x[block]))
            std_error[at, block], notes[at, block] = values.std_error(), values.notes("")
    missing = np.isnan(estimate)
    std_error[missing], notes[missing] = np.nan, "not reached"
    notes[:, np.isnan(x).any(axis=1)] = "a covariate is missing"
    columns = wald_columns(estimate.T, std_error.T, level)
    del columns["p_value"]
    return {**columns, "note": notes.T.ravel()}
