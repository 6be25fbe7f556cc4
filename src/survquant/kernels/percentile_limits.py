"""Finds when the confidence band of a predicted Cox curve first reaches a percentile."""

import math

from survquant.arrays import Floats, Ints
from survquant.kernels.jit import vector_kernel


@vector_kernel
def advance_to_limits(
    log_hazard: Floats,
    ceiling: Floats,
    by_time: Floats,
    means: Floats,
    by_row: Floats,
    pulls: Floats,
    reach: Floats,
    goals: Floats,
    places: Ints,
) -> None:
    """Advance each time index in `places` until `log_hazard` + `reach` × SE reaches its goal.

    Row i's variance at time k is by_time[k] + by_row[i] − 2 pulls[i] · means[k]. `goals` and
    `places` have a line for each row. A goal that is never reached ends one past the last time.
    From one time to a later one, no row's limit rises by more than `ceiling` does.
    """
    for row in range(goals.shape[0]):
        for at in range(goals.shape[1]):
            k = places[row, at]
            while k < len(log_hazard):
                variance = by_time[k] + by_row[row]
                for j in range(means.shape[1]):
                    variance -= 2 * pulls[row, j] * means[k, j]
                short = goals[row, at] - log_hazard[k] - reach[row] * math.sqrt(max(variance, 0.0))
                if short <= 0:
                    break
                # Pass over the times that the ceiling rules out, in strides that grow and shrink.
                needed, stride = ceiling[k] + short * (1 - 1e-9), 1
                while stride:
                    is_low = k + stride < len(ceiling) and ceiling[k + stride] < needed
                    k, stride = (k + stride, 2 * stride) if is_low else (k, stride // 4)
                k += 1
            places[row, at] = k
