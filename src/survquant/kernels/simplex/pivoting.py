"""One warm-started simplex for every quantile estimator that is a linear program.

A pivot releases a row of the basis whose load is out of bounds, moves the plane along the edge that
this opens for as long as the objective falls, and puts the row that stops it into the basis.
"""

import numpy as np

from survquant.kernels.jit import step_kernel
from survquant.kernels.simplex.arithmetic import (
    add_multiple,
    add_row,
    block_squares,
    dot,
    heights,
    lowest_bit,
    variable,
)
from survquant.kernels.simplex.band import longest_safe_step
from survquant.kernels.simplex.ratio_test import forget_step, least_step, list_met, measure_steps
from survquant.kernels.simplex.ties import measure_delays, partition_met, unmagnify
from survquant.kernels.simplex.vertex import (
    ARTIFICIAL,
    Basis,
    Simplex,
    rebuild_band,
    refresh,
    resize_band,
)
from survquant.kernels.vectors import LANES, lane_bits, read_lanes, write_lanes

OPTIMAL, UNBOUNDED, STALLED = 0, 1, 2
_PIVOTS_BETWEEN_REFRESHES = 48
_BAND_PER_STOP = 16.0  # rows that the next edge may need, for each stop along the last one


@step_kernel
def optimise(simplex: Simplex) -> int:
    """Pivot to the optimum. If there is none, `direction` is left as the unbounded direction."""
    basis, state = simplex.basis, simplex.state[0]
    load, low, high = basis.load, basis.low, basis.high
    while True:
        heights(basis.edges, simplex.pull, len(load), load)
        slot, are_several = variable(-1), False
        for first in range(0, len(load), LANES):
            loads = read_lanes(load, first)
            too_high = loads - read_lanes(high, first) > state.slack
            bits = lane_bits(too_high | (read_lanes(low, first) - loads > state.slack))
            if bits:
                are_several |= (slot >= 0) | (bits & (bits - 1) != 0)
                slot = first + lowest_bit(bits)
        if slot < 0:
            return OPTIMAL
        if are_several:
            slot = _steepest_slot(basis, state.slack)
        excess = max(load[slot] - high[slot], low[slot] - load[slot])
        status = pivot(simplex, slot, 1.0 if load[slot] > high[slot] else -1.0, excess)
        if status != OPTIMAL:
            return status


@step_kernel
def _steepest_slot(basis: Basis, slack: float) -> int:
    """The slot along whose edge the objective falls fastest, for the distance moved."""
    edges, squares, slot, steepest = basis.edges, basis.rises, 0, 0.0
    for first in range(0, len(squares), LANES):
        write_lanes(squares, first, block_squares(edges, first))
    for j in range(len(edges)):
        beyond = max(basis.load[j] - basis.high[j], basis.low[j] - basis.load[j])
        steepness = beyond * beyond / squares[j]
        if beyond > slack and steepness > steepest * (1 + 1e-7):  # rounding never picks the path
            slot, steepest = j, steepness
    return slot


@step_kernel
def pivot(simplex: Simplex, slot: int, way: float, slope: float) -> int:
    """Replace the basis row in `slot`, moving the plane up (`way` = 1) or down (-1) at that row.

    `slope` is the rate at which the objective falls. Each row crossed lessens it, and the row that
    brings it to zero enters the basis.
    """
    state = simplex.state[0]
    state.pivots += 1
    if state.pivots > state.budget:
        return STALLED
    _release(simplex, slot, way)
    place = _follow_edge(simplex, slope)
    if place < 0:
        return UNBOUNDED
    shaky = _enter(simplex, slot, place)
    if shaky or state.pivots % _PIVOTS_BETWEEN_REFRESHES == 0:
        refresh(simplex)
    # A band that was widened for long edges narrows again as they shorten.
    band, wanted = simplex.band, max(state.wanted, _BAND_PER_STOP * state.stops)
    if band.levels[band.state[0].depth].wanted > 3 * wanted:
        rebuild_band(simplex, wanted)
    return OPTIMAL


@step_kernel
def _release(simplex: Simplex, slot: int, way: float) -> None:
    basis = simplex.basis
    for k in range(len(simplex.direction)):
        simplex.direction[k] = way * basis.edges[k, slot]
    if way > 0:
        add_multiple(simplex.pull, -basis.high[slot], basis.x[slot])
    if basis.members[slot] != ARTIFICIAL:
        simplex.side[basis.members[slot]] = simplex.band.sign[basis.places[slot]] = -way


@step_kernel
def _follow_edge(simplex: Simplex, slope: float) -> int:
    """Move along `direction` while that is downhill, and give the place of the row that ends it."""
    band, direction, state = simplex.band, simplex.direction, simplex.state[0]
    length = np.sqrt(dot(direction, direction))
    widening, state.stops = 1.0, 0
    while True:
        measure_steps(band, direction, 1e-9 * length)
        state.tests += 1
        safe = longest_safe_step(band, simplex.beta, direction)
        while True:
            step = least_step(band)
            if not step < safe:
                break
            met = state.tied = list_met(band, step + band.state[0].tolerance / length)
            state.stops += 1
            if met > 1:
                measure_delays(simplex, met)
            place, slope = _cross_in_order(simplex, met, slope)
            if place >= 0:
                _move(simplex, band.residual[place] / band.speed[place])
                return place
        if safe < np.inf:
            _move(simplex, safe)
            if widening == 1:
                resize_band(simplex)
        elif band.state[0].outermost:
            unmagnify(simplex)
            widening = 1.0
        else:
            return -1
        rebuild_band(simplex, state.wanted * widening)
        widening *= 4  # a long edge would otherwise take many rebuilds, or never end


@step_kernel
def _move(simplex: Simplex, step: float) -> None:
    band = simplex.band
    add_multiple(simplex.beta, step, simplex.direction)
    residual, speed = band.residual, band.speed
    for first in range(0, band.state[0].size, LANES):
        write_lanes(residual, first, read_lanes(residual, first) - step * read_lanes(speed, first))


@step_kernel
def _cross_in_order(simplex: Simplex, met: int, slope: float) -> tuple[int, float]:
    """Cross tied rows until the objective stops falling. Give that place, or -1, and the slope.

    Thousands of rows can tie, so the last one is found as in quickselect, without sorting.
    """
    band, kink, slack = simplex.band, simplex.kink, simplex.state[0].slack
    low, high = variable(0), met
    while low < high:
        middle = partition_met(band, low, high, high - low == met) if met > 1 else low
        drop = 0.0
        for place in band.met[low:middle]:
            drop += max(kink[band.members[place]], 0.0) * abs(band.speed[place])
        if middle > low and slope - drop <= slack:
            high = middle
            continue
        for at in range(low, middle + 1):
            place = variable(band.met[at])
            row = band.members[place]
            slope -= kink[row] * abs(band.speed[place])
            if slope <= slack:
                return place, slope
            if kink[row]:
                add_row(simplex.pull, -band.sign[place] * kink[row], band.x, place)
            simplex.side[row] = band.sign[place] = -band.sign[place]
            forget_step(band, place)
        low = middle + 1
    return -1, slope


@step_kernel
def _enter(simplex: Simplex, slot: int, place: int) -> bool:
    """Put a row of the band into a slot. Say whether the update may have lost digits."""
    band, basis = simplex.band, simplex.basis
    row, above = band.members[place], band.sign[place] > 0
    x, edges, rises, kink = basis.x[slot], basis.edges, basis.rises, simplex.kink[row]
    for k in range(len(edges)):
        x[k] = band.x[k, place]
    basis.members[slot], basis.places[slot], basis.y[slot] = row, place, band.y[place]
    simplex.side[row] = band.sign[place] = 0.0
    if above or kink < np.inf:
        basis.low[slot], basis.high[slot] = 0.0, kink
        add_multiple(simplex.pull, 0.0 if above else kink, x)
    else:
        basis.low[slot], basis.high[slot] = -np.inf, 0.0
    heights(edges, x, len(rises), rises)
    rise = rises[slot]
    for k in range(len(edges)):
        coordinates = edges[k]
        scaled = coordinates[slot] / rise
        for first in range(0, len(rises), LANES):
            corrected = read_lanes(coordinates, first) - scaled * read_lanes(rises, first)
            write_lanes(coordinates, first, corrected)
        coordinates[slot] = scaled
    return not 1e-4 < abs(rise) < 1e4
