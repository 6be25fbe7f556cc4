"""Passes over a table of replicates by estimates, which is too large to copy at every step."""

import numpy as np

from survquant.arrays import Floats
from survquant.kernels.jit import kernel


@kernel
def finite_spread(draws: Floats) -> tuple[Floats, Floats, Floats]:
    """For each column, the finite values' standard deviation, and counts of those and of NaN.

    A standard deviation that is only rounding error is given as zero.
    """
    width = draws.shape[1]
    finite, missing = np.zeros(width), np.zeros(width)
    sums, largest, squares = np.zeros(width), np.zeros(width), np.zeros(width)
    for replicate in range(len(draws)):
        values = draws[replicate]
        for at in range(width):
            value = values[at]
            is_finite = abs(value) < np.inf
            known = value if is_finite else 0.0
            finite[at] += is_finite
            missing[at] += value != value
            sums[at] += known
            largest[at] = max(largest[at], abs(known))
    means = sums
    for at in range(width):  # a loop compiles sooner than a division of arrays
        means[at] /= finite[at]
    for replicate in range(len(draws)):
        values = draws[replicate]
        for at in range(width):
            deviation = values[at] - means[at]
            squares[at] += deviation * deviation if abs(values[at]) < np.inf else 0.0
    spread = np.zeros(width)
    for at in range(width):
        deviation = np.sqrt(squares[at] / (finite[at] - 1))
        spread[at] = 0.0 if deviation <= 1e-9 * largest[at] else deviation
    return spread, finite, missing


@kernel
def zero_rounding(values: Floats, by_row: Floats, by_column: Floats) -> None:
    """Set to zero each value that is smaller than its row's bound times its column's."""
    for row in range(len(values)):
        own, bound = values[row], by_row[row]
        for at in range(len(own)):
            own[at] = 0.0 if abs(own[at]) < bound * by_column[at] else own[at]
