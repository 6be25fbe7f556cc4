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
)

TAU_TOLERANCE = 1e-10


class Trace(NamedTuple):
    """What a process records, indexed by set of weights and then by tau."""

    coefficients: Floats
    drift: Floats  # a generic direction in which the coefficients are free, or zero
    members: Ints  # the basis
    failures: Floats  # the weighted sum of x over the events below the plane
    reach: Floats  # the last tau with no free direction; NaN if that lies past every tau
    status: Ints
    pivots: Ints


def new_trace(sets: int, taus: int, width: int) -> Trace:
    shape = (sets, taus, width)
    status, pivots = np.zeros((2, sets), dtype=np.int64)
    members = np.full(shape, ARTIFICIAL)
    drift, failures = np.zeros((2, *shape))
    return Trace(
        np.full(shape, np.nan), drift, members, failures, np.full(sets, np.nan), status, pivots
    )


@kernel
def exact_process(
    simplex: Simplex, floor: Floats, weights: Floats, taus: Floats, trace: Trace
) -> None:
    """Follow the process up to the last of the rising `taus`, once for each row of `weights`."""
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
    basis = simplex.basis
    for i in range(len(weights)):
        simplex.kink[i] = weights[i] if simplex.rows.censored[i] else np.inf
        shares[i] = 0.0
    for k in range(len(floor)):
        failures[k] = 0.0
    start_below(simplex, floor, weights)
    survival, recorded = 1.0, 0
    while True:
        status = optimise(simplex)
        if status != OPTIMAL:
            return status
        if np.isnan(trace.reach[at]) and _find_drift(simplex, trace.drift[at, recorded]):
            trace.reach[at] = 1 - survival
        advance = _room_to_advance(simplex, weights, shares)
        while 1 - survival * (1 - advance) >= taus[recorded] - TAU_TOLERANCE:
            _find_drift(simplex, trace.drift[at, recorded])
            partial = 1 - (1 - taus[recorded]) / survival
            for j in range(len(floor)):
                trace.coefficients[at, recorded, j] = simplex.beta[j]
                trace.members[at, recorded, j] = basis.members[j]
                trace.failures[at, recorded, j] += failures[j]
                if _is_event(simplex, j):
                    add_multiple(trace.failures[at, recorded], partial * basis.load[j], basis.x[j])
            recorded += 1
            if recorded == len(taus):
                return OPTIMAL
        _advance(simplex, weights, shares, failures, advance)
        survival *= 1 - advance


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
def _find_drift(simplex: Simplex, drift: Floats) -> bool:
    """Find a generic direction that moves the plane at no row still at risk, if there is one."""
    basis, x, width = simplex.basis, simplex.rows.x, len(drift)
    held = 0
    for j in range(width):
        drift[j] = 0.0
        held += basis.load[j] < basis.high[j] - simplex.state[0].slack
    if held == width:
        return False
    for k in range(width):
        drift[k] = generic_number(k)
    rank = np.int64(0)
    for j, member in enumerate(basis.members):
        if basis.load[j] < basis.high[j] - simplex.state[0].slack:
            rank += _project_out(x, member, simplex.scratch, rank, drift)
    for i in range(len(simplex.side) - 1, -1, -1):
        if simplex.side[i] > 0:
            rank += _project_out(x, i, simplex.scratch, rank, drift)
            if rank == width:
                break
    size = np.sqrt(dot(drift, drift))
    for k in range(width):
        drift[k] = drift[k] / size if rank < width else 0.0
    return rank < width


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
