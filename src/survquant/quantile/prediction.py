"""Predicted percentiles with intervals, for any number of rows in bounded memory."""

import numpy as np

from survquant.arrays import Bools, Floats
from survquant.data.outcome import Outcome
from survquant.inference.resampling import Resampled
from survquant.inference.wald import wald_columns
from survquant.quantile.estimator import Solution

RAISED = "raised to zero: log(time) would avoid that"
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


def beyond_follow_up(percentiles: Floats, outcome: Outcome) -> Bools:
    """Which percentiles lie past every recorded time, on a side where times are censored."""
    lower, upper = outcome.bounds()
    bounds = np.concatenate([lower, upper])
    seen = bounds[np.isfinite(bounds)]
    rounding = 1e-9 * np.abs(seen).max()
    late = np.isinf(upper).any() & (percentiles > seen.max() + rounding)
    return late | (np.isinf(lower).any() & (percentiles < seen.min() - rounding))


def floor_of(outcome: Outcome) -> float:
    """Zero for a censored time. A logarithm or a measurement has no least value."""
    is_time = outcome.kind != "left" and not outcome.log_base and not outcome.event.all()
    return 0.0 if is_time and not (outcome.time < 0).any() else -np.inf


def keep_to_follow_up(columns: dict[str, np.ndarray], outcome: Outcome) -> dict[str, np.ndarray]:
    """The columns of predicted percentiles, without what a straight line puts out of bounds."""
    floor, beyond = floor_of(outcome), beyond_follow_up(columns["estimate"], outcome)
    reasons = ["not reached: beyond the follow-up", RAISED]
    note = np.select([beyond, columns["estimate"] < floor], reasons, columns["note"])
    kept = columns | {name: columns[name].clip(floor) for name in ("estimate", "lower", "upper")}
    numbers = {name: np.where(beyond, np.nan, kept[name]) for name in kept if name != "note"}
    return numbers | {"note": note}
