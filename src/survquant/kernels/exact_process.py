"""Huang's censored quantile process, followed exactly by a parametric simplex.

Events are walls. The plane rests on a basis while its events' shares below the plane grow, and
pivots when one of them is used up. The pull is the weighted sum of x over what is still at risk.
"""

from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.kernels.jit import kernel, step_kernel
from survquant.kernels.reference import by_reference
from survquant.kernels.simplex import (
    ARTIFICIAL,
    OPTIMAL,
    Simplex,
    add_multiple,
    add_row,
    dot,
    generic_number,
    optimise,
    start_below,
    variable,
)

TAU_TOLERANCE = 1e-10


class Trace(NamedTuple):
    """What a process records, indexed by set of weights and then by tau."""

    coefficients: Floats
    drift: Floats  # a generic direction in which the coefficients are free, or zero
    members: Ints  # the basis
    failures: Floats  # the weighted sum of x over the events below the plane
    taus: Floats
    reach: Floats  # the last tau with no free direction; NaN if that lies past every tau
    status: Ints
    pivots: Ints


def new_trace(sets: int, taus: int, width: int) -> Trace:
    shape = (sets, taus, width)
    status, pivots = np.zeros((2, sets), dtype=np.int64)
    members = np.full(shape, ARTIFICIAL)
    drift, failures = np.zeros((2, *shape))
    coefficients, reach = np.full(shape, np.nan), np.full(sets, np.nan)
    recorded = np.full((sets, taus), np.nan)
    return Trace(coefficients, drift, members, failures, recorded, reach, status, pivots)


@kernel
def exact_process(
    simplex: Simplex, floor: Floats, weights: Floats, taus: Floats, trace: Trace
) -> None:
    """Follow the process up to the last of the rising `taus`, once for each row of `weights`.

    With no taus, record the end of every step, for as long as the trace has room.
    """
    shares, failures = np.empty(weights.shape[1]), np.empty(len(floor))
    solver, record = by_reference(simplex), by_reference(trace)
    for at in range(len(weights)):
        trace.status[at] = _follow(solver, floor, weights[at], taus, shares, failures, record, at)
        trace.pivots[at] = simplex.state[0].pivots


@step_kernel
def _follow(
    simplex: Simplex,
    floor: Floats,
    weights: Floats,
    taus: Floats,
    shares: Floats,
    failures: Floats,
    trace: Trace,
    at: int,
) -> int:
    for i in range(len(weights)):
        simplex.kink[i] = weights[i] if simplex.rows.censored[i] else np.inf
        shares[i] = 0.0
    for k in range(len(floor)):
        failures[k] = 0.0
    start_below(simplex, floor, weights)
    survival, recorded, held_before = 1.0, variable(0), -1
    while True:
        status = optimise(simplex)
        if status != OPTIMAL:
            return status
        held, advance = _count_held(simplex), _room_to_advance(simplex, weights, shares)
        end, drift = 1 - survival * (1 - advance), trace.drift[at, recorded]
        if held < len(floor) and np.isnan(trace.reach[at]) and _find_drift(simplex, weights, drift):
            trace.reach[at] = 1 - survival
        while not len(taus) or end >= taus[recorded] - TAU_TOLERANCE:
            tau, drift = taus[recorded] if len(taus) else end, trace.drift[at, recorded]
            earlier = trace.drift[at, recorded - 1]
            # A lost group stays lost, and finding its direction again takes a pass over all rows.
            if held == held_before and dot(earlier, earlier) > 0:
                for k in range(len(drift)):
                    drift[k] = earlier[k]
            elif held < len(floor):
                _find_drift(simplex, weights, drift)
            _record(simplex, failures, 1 - (1 - tau) / survival, trace, at, recorded)
            trace.taus[at, recorded], held_before = tau, held
            recorded += 1
            if recorded == trace.taus.shape[1] or (not len(taus) and end >= 1 - TAU_TOLERANCE):
                return OPTIMAL
            if not len(taus):
                break
        _advance(simplex, weights, shares, failures, advance)
        survival *= 1 - advance


@step_kernel
def _record(
    simplex: Simplex, failures: Floats, advance: float, trace: Trace, at: int, place: int
) -> None:
    """Write down the plane, and the failures as they will be after `advance`."""
    basis = simplex.basis
    for j in range(len(failures)):
        trace.coefficients[at, place, j] = simplex.beta[j]
        trace.members[at, place, j] = basis.members[j]
        trace.failures[at, place, j] += failures[j]
        if _is_event(simplex, j):
            add_multiple(trace.failures[at, place], advance * basis.load[j], basis.x[j])


@step_kernel
def _count_held(simplex: Simplex) -> int:
    """How many members of the basis keep the plane from rising."""
    basis, held = simplex.basis, 0
    for j in range(len(basis.load)):
        held += basis.load[j] < basis.high[j] - simplex.state[0].slack
    return held


@step_kernel
def _is_event(simplex: Simplex, slot: int) -> bool:
    member = simplex.basis.members[slot]
    return member != ARTIFICIAL and not simplex.rows.censored[member]


@step_kernel
def _room_to_advance(simplex: Simplex, weights: Floats, shares: Floats) -> float:
    """The fraction of the survivors that can fail before a basis event's share reaches 0 or 1."""
    advance = 1.0
    for j, member in enumerate(simplex.basis.members):
        load = simplex.basis.load[j]
        if _is_event(simplex, j) and abs(load) > simplex.state[0].slack:
            room = 1 - shares[member] if load > 0 else shares[member]
            advance = min(advance, room * weights[member] / abs(load))
    return advance


@step_kernel
def _advance(
    simplex: Simplex, weights: Floats, shares: Floats, failures: Floats, advance: float
) -> None:
    basis = simplex.basis
    for j, member in enumerate(basis.members):
        if _is_event(simplex, j) and abs(basis.load[j]) > simplex.state[0].slack:
            share = shares[member] + advance * basis.load[j] / weights[member]
            share = 0.0 if share < 1e-12 else 1.0 if share > 1 - 1e-12 else share
            change = (share - shares[member]) * weights[member]
            add_multiple(simplex.pull, -change, basis.x[j])
            add_multiple(failures, change, basis.x[j])
            shares[member] = share
            basis.low[j] = 0.0 if share == 0 else -np.inf
            basis.high[j] = 0.0 if share == 1 else np.inf


@step_kernel
def _find_drift(simplex: Simplex, weights: Floats, drift: Floats) -> bool:
    """Find a generic direction that moves the plane at no row still at risk, if there is one."""
    basis, x, width = simplex.basis, simplex.rows.x, len(drift)
    for k in range(width):
        drift[k] = generic_number(k)
    rank = variable(0)
    for j, member in enumerate(basis.members):
        if basis.load[j] < basis.high[j] - simplex.state[0].slack:
            rank += _project_out(x, member, simplex.scratch, rank, drift)
    for i in range(len(simplex.side) - 1, -1, -1):
        if simplex.side[i] > 0:
            rank += _project_out(x, i, simplex.scratch, rank, drift)
            if rank == width:
                break
    # A plane that can rise without limit rises on average. One that can only rock between rows
    # is a tie among solutions, as ordinary quantile regression has too.
    size, rise = np.sqrt(dot(drift, drift)), 0.0
    for k in range(width if rank < width else 0):
        rise += drift[k] * dot(weights, x[k])
    is_free = abs(rise) > simplex.state[0].slack * size
    for k in range(width):
        drift[k] = drift[k] / size if is_free else 0.0
    return bool(is_free)


@step_kernel
def _project_out(x: Floats, row: int, axes: Floats, rank: int, drift: Floats) -> int:
    """Make `drift` orthogonal to a row. Give 1 if that adds an axis to those found so far."""
    along = 0.0
    for k in range(len(drift)):
        along += x[k, row] * drift[k]
    if abs(along) < 1e-9:
        return 0
    axis = axes[rank]
    for k in range(len(drift)):
        axis[k] = 0.0
    add_row(axis, 1.0, x, row)
    for j in range(2 * rank):  # a second pass restores the digits that the first one cancels
        add_multiple(axis, -dot(axis, axes[j % rank]), axes[j % rank])
    size = np.sqrt(dot(axis, axis))
    for k in range(len(drift)):
        axis[k] /= size
    add_multiple(drift, -dot(drift, axis), axis)
    return 1
