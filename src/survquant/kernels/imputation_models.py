"""The passes over the rows in one draw of chained equations. Predictors are columns by rows.

Chains run on threads, which wait for each other at every NumPy call. So each pass is one call.
"""

import math

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.kernels.jit import step_kernel, vector_kernel
from survquant.kernels.tall import combine
from survquant.kernels.vectors import LANES, exp, log, read_lanes, where, write_lanes

LARGEST_LOG_RATIO = 8.0
_FINEST = 1e9
_SAFE_EXPONENT = 600.0


@vector_kernel
def predict(x: Floats, slopes: Floats) -> Floats:
    """`slopes @ x` for the first predictors, with further rows of zeros to fill the last lanes."""
    count = x.shape[1]
    scores = np.zeros((len(slopes), count + -count % LANES))
    for at in range(len(slopes)):
        combine(x[: slopes.shape[1]], slopes[at], scores[at, :count])
    return scores


@step_kernel
def _exponentiate(values: Floats, bound: float) -> None:
    for first in range(0, len(values), LANES):
        some = read_lanes(values, first)
        write_lanes(
            values, first, exp(where(some > bound, bound, where(some > -bound, some, -bound)))
        )


@step_kernel
def _log_one_plus(values: Floats, out: Floats) -> None:
    for first in range(0, len(values), LANES):
        write_lanes(out, first, log(1 + read_lanes(values, first)))


@vector_kernel
def add_hazards(x: Floats, slopes: Floats, baselines: Floats, subjects: Ints) -> None:
    """Fill the last predictors with each subject's cumulative hazards, and a concave form of them.

    There is a hazard for each row of `slopes` and `baselines`. All get mean 0 and variance 1.
    """
    scores, (ends, count) = predict(x, slopes), baselines.shape
    for end in range(ends):
        ratios, totals = scores[end], np.zeros(scores.shape[1])
        _exponentiate(ratios, LARGEST_LOG_RATIO)
        for row in range(count):
            totals[subjects[row]] += baselines[end, row] * ratios[row]
        logs, hazards, concave = ratios, x[end - 2 * ends], x[end - ends]
        _log_one_plus(totals, logs)
        for row in range(count):
            hazards[row], concave[row] = totals[subjects[row]], logs[subjects[row]]
    for at in range(len(x) - 2 * ends, len(x)):
        column, mean, squares = x[at], 0.0, 0.0
        for row in range(count):
            mean += column[row] / count
        for row in range(count):
            squares += (column[row] - mean) ** 2
        scale = math.sqrt(count / squares) if squares > 1e-24 * count * mean**2 else 0.0
        for row in range(count):
            column[row] = (column[row] - mean) * scale


@vector_kernel
def sort_keys(values: Floats, bits: int) -> Ints:
    """Each value as a whole number, with its row in the last `bits`.

    A plain sort of these is a stable sort of the rows, and far quicker. The rounding keeps rows
    with the same predictors tied, wherever they lie in memory.
    """
    keys, largest = np.empty(len(values), np.int64), float(1 << (62 - bits))
    for row in range(len(values)):
        keys[row] = int(min(max(values[row] * _FINEST, -largest), largest)) << bits | row
    return keys


@vector_kernel
def level_chances(
    x: Floats, slopes: Floats, codes: Ints, weights: Floats
) -> tuple[Floats, Floats, float]:
    """A multinomial model's chances of each level after the first, its score and log likelihood."""
    chances, count, fit = predict(x, slopes), len(codes), 0.0
    totals, surplus = np.zeros(chances.shape[1]), np.empty(chances.shape[1])
    for level in range(len(slopes)):
        odds = chances[level]
        for row in range(count):
            fit += weights[row] * (codes[row] == level + 1) * min(odds[row], _SAFE_EXPONENT)
        _exponentiate(odds, _SAFE_EXPONENT)
        for row in range(count):
            totals[row] += odds[row]
    _log_one_plus(totals, surplus)
    for row in range(count):
        fit -= weights[row] * surplus[row]
    score = np.empty(slopes.shape)
    for level in range(len(slopes)):
        own = chances[level]
        for row in range(count):
            own[row] /= 1 + totals[row]
            surplus[row] = weights[row] * ((codes[row] == level + 1) - own[row])
        for at in range(len(x)):
            total = 0.0
            for row in range(len(codes)):
                total += surplus[row] * x[at, row]
            score[level, at] = total
    return chances, score, fit


@vector_kernel
def draw_levels(x: Floats, slopes: Floats, rows: Ints, draws: Floats) -> Ints:
    """A level for each of some rows, from that model and a uniform draw."""
    odds, levels = predict(x, slopes), np.zeros(len(rows), np.int64)
    for level in range(len(slopes)):
        _exponentiate(odds[level], _SAFE_EXPONENT)
    for at in range(len(rows)):
        left = draws[at]
        for level in range(len(slopes)):
            left += draws[at] * odds[level, rows[at]]
        for level in range(len(slopes) - 1, -1, -1):
            left -= odds[level, rows[at]]
            levels[at] += left < 0
    return levels
