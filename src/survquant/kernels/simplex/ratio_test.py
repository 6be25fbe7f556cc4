"""The ratio test: the order in which the plane meets the band's rows as it moves along an edge.

A row is "met" when the move brings its residual to zero. Its "step" is how far along that is.
"""

import numpy as np

from survquant.arrays import Floats
from survquant.kernels.jit import step_kernel
from survquant.kernels.simplex.arithmetic import block_heights, lowest_bit, variable
from survquant.kernels.simplex.band import Band, list_within, padded
from survquant.kernels.vectors import LANES, lane_bits, least_lane, read_lanes, where, write_lanes


@step_kernel
def measure_steps(band: Band, direction: Floats, least_speed: float) -> None:
    """How far along `direction` the plane meets each row that it approaches."""
    tolerance, count = band.state[0].tolerance, band.state[0].size
    x, signs, residuals, speeds = band.x, band.sign, band.residual, band.speed
    steps, nearest = band.steps, band.nearest
    write_lanes(nearest, (padded(count) // LANES) & -LANES, np.inf)
    for first in range(0, count, LANES):
        speed, sign = block_heights(x, direction, first), read_lanes(signs, first)
        write_lanes(speeds, first, speed)
        gap, closing = sign * read_lanes(residuals, first), sign * speed
        step = where(closing > least_speed, where(gap > tolerance, gap, 0.0) / closing, np.inf)
        write_lanes(steps, first, step)
        nearest[first // LANES] = least_lane(step)


@step_kernel
def forget_step(band: Band, place: int) -> None:
    """Leave a row that has been crossed out of the rest of the test."""
    band.steps[place] = np.inf
    band.nearest[place // LANES] = least_lane(read_lanes(band.steps, place & -LANES))


@step_kernel
def least_step(band: Band) -> float:
    least = np.inf
    for first in range(0, padded(band.state[0].size) // LANES, LANES):
        least = min(least, least_lane(read_lanes(band.nearest, first)))
    return least


@step_kernel
def list_met(band: Band, within: float) -> int:
    """List the rows whose step is at most `within`, and count them."""
    count = variable(0)
    for first in range(0, padded(band.state[0].size) // LANES, LANES):
        blocks = lane_bits(read_lanes(band.nearest, first) <= within)
        while blocks:
            place = (first + lowest_bit(blocks)) * LANES
            count = list_within(band.steps, place, within, band.met, count)
            blocks &= blocks - 1
    return count
