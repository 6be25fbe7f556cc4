"""Huang's censored quantile process, followed exactly by a parametric simplex.

Each event has a share, from 0 to 1, that has failed by the current tau. The plane (the linear
predictor) cannot cross an event until the whole of it has failed. So the coefficients stay fixed
while tau raises the shares of the events in the basis, and a pivot follows when a share reaches 0
or 1. The simplex's `pull` is the weighted sum of x over the risk set.

A late entry is a censored row of negative weight. It cancels its subject's term in that sum until
the plane has passed it, so the subject is at risk while entry < x'b <= y.
"""

from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.kernels.jit import kernel, step_kernel
from survquant.kernels.reference import by_reference
from survquant.kernels.simplex.arithmetic import (
    add_multiple,
    add_row,
    dot,
    generic_number,
    heights,
    variable,
)
from survquant.kernels.simplex.pivoting import OPTIMAL, optimise, pivot
from survquant.kernels.simplex.ties import magnify, real_coefficient
from survquant.kernels.simplex.vertex import ARTIFICIAL, Simplex, start_below
from survquant.kernels.vectors import (
    LANES,
    least_lane,
    prefetch,
    read_lanes,
    size,
    where,
    write_lanes,
)

TAU_TOLERANCE = 1e-10
_MANY_TIED = 100


class Trace(NamedTuple):
    """What a process records, indexed by set of weights and then by tau."""

    coefficients: Floats
    drift: Floats  # a direction in which the data leave the coefficients undetermined, or zero
    members: Ints  # the basis
    failures: Floats  # the weighted sum of x over the events below the plane
    taus: Floats
    reach: Floats  # the last tau at which all coefficients are determined; NaN if past every tau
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


def pick_taus(trace: Trace, places: Ints) -> Trace:
    """A copy of what was recorded at the taus numbered `places`."""
    return Trace._make(part[:, places] if part.ndim > 1 else part.copy() for part in trace)


@kernel
def exact_process(
    simplex: Simplex, floor: Floats, weights: Floats, taus: Floats, trace: Trace
) -> None:
    """Follow the process up to the last of the rising `taus`, once for each row of `weights`.

    With no taus, record the end of every step, for as long as the trace has room.
    """
    by_slot = np.zeros((5, len(simplex.basis.load)))
    solver, record = by_reference(simplex), by_reference(trace)
    for at in range(len(weights)):
        trace.status[at] = _follow(solver, floor, weights[at], taus, by_slot, record, at)
        trace.pivots[at] = simplex.state[0].pivots


@step_kernel
def _follow(
    simplex: Simplex,
    floor: Floats,
    weights: Floats,
    taus: Floats,
    by_slot: Floats,
    trace: Trace,
    at: int,
) -> int:
    state, bands, width = simplex.state[0], simplex.band.state[0], len(floor)
    failures, last_tried = by_slot[0, :width], by_slot[1]
    whole, failed, rates = by_slot[2], by_slot[3], by_slot[4]
    for k in range(width):
        failures[k], last_tried[k] = 0.0, np.nan
    has_entries = _start(simplex, floor, weights)
    survival, recorded, fetched = 1.0, variable(0), -1
    while True:
        status = optimise(simplex)
        can_magnify = bands.depth > 0 and bands.outermost == bands.magnified
        if status == OPTIMAL and state.tied > _MANY_TIED and can_magnify:
            state.tied = 0
            magnify(simplex)
            continue
        if fetched != state.rebuilds:  # an event that enters should not wait for its weight
            fetched = state.rebuilds
            for member in simplex.band.members[: bands.size]:
                prefetch(weights, member)
        held = _count_held(simplex)
        if status == OPTIMAL and has_entries and held < width:
            slot, way = _find_gap(simplex, weights, last_tried)
            if way:
                status = pivot(simplex, slot, way, 0.0)
                if status == OPTIMAL:
                    continue
        if status != OPTIMAL:
            if np.isnan(trace.reach[at]):
                trace.reach[at] = 1 - survival
            return status
        advance = _room_to_advance(simplex, weights, whole, failed, rates)
        end, drift = 1 - survival * (1 - advance), trace.drift[at, recorded]
        if held < width and np.isnan(trace.reach[at]):
            if _find_drift(simplex, weights, drift, drift[:0]):
                trace.reach[at] = 1 - survival
            for k in range(width):
                drift[k] = 0.0
        while not len(taus) or end >= taus[recorded] - TAU_TOLERANCE:
            tau, drift = taus[recorded] if len(taus) else end, trace.drift[at, recorded]
            if held < width:
                earlier = trace.drift[at, recorded - 1] if bands.lasting else drift[:0]
                _find_drift(simplex, weights, drift, earlier)
            _record(simplex, failures, 1 - (1 - tau) / survival, trace, at, recorded)
            trace.taus[at, recorded], bands.lasting = tau, bands.depth
            recorded += 1
            if recorded == trace.taus.shape[1] or (not len(taus) and end >= 1 - TAU_TOLERANCE):
                return OPTIMAL
            if not len(taus):
                break
        _advance(simplex, whole, failed, rates, failures, advance)
        survival *= 1 - advance


@step_kernel
def _start(simplex: Simplex, floor: Floats, weights: Floats) -> bool:
    """Put the plane under every event, with no failures yet. Say whether anybody enters late.

    Where nobody is at risk, nothing would lift the plane. So it first rises to the earliest events
    as if everybody were there from the start, and only then do late entries count.
    """
    kink, censored, has_entries = simplex.kink, simplex.rows.censored, False
    for i in range(len(weights)):
        kink[i] = max(weights[i], 0.0)
        has_entries |= weights[i] < 0
    start_below(simplex, floor, kink)
    for i in range(len(weights)):
        kink[i] = kink[i] if censored[i] else np.inf
    if has_entries:
        optimise(simplex)
        for i in range(len(weights)):
            if weights[i] < 0:
                kink[i] = weights[i]
                add_row(simplex.pull, weights[i] * (simplex.side[i] > 0), simplex.rows.x, i)
    return has_entries


@step_kernel
def _find_gap(simplex: Simplex, weights: Floats, last_tried: Floats) -> tuple[int, float]:
    """Find a basis slot that no subject at risk constrains, and the way to later entrants.

    The way is the sign of the move along the slot's edge, or 0 if there is no such slot. The
    percentile jumps over this gap in the risk set, as a Kaplan-Meier curve stays level across it.
    """
    basis, x, slack = simplex.basis, simplex.rows.x, simplex.state[0].slack
    for j, member in enumerate(basis.members):
        # Once a group's follow-up has ended, its slot stays unconstrained. `last_tried` saves
        # searching all the rows again for that slot at every step.
        if basis.load[j] < basis.high[j] - slack or last_tried[j] == member:
            continue
        waiting = 0.0
        for i in range(len(weights)):
            if weights[i] < 0 and simplex.side[i] > 0:
                for k in range(len(x)):
                    waiting -= weights[i] * x[k, i] * basis.edges[k, j]
        if waiting > slack or (waiting < -slack and member == ARTIFICIAL):
            return j, np.sign(waiting)
        last_tried[j] = member
    return 0, 0.0


@step_kernel
def _record(
    simplex: Simplex, failures: Floats, advance: float, trace: Trace, at: int, place: int
) -> None:
    """Record the coefficients, and `failures` after a further fraction `advance` has failed."""
    basis = simplex.basis
    for j in range(len(failures)):
        trace.coefficients[at, place, j] = real_coefficient(simplex, j)
        trace.members[at, place, j] = basis.members[j]
        trace.failures[at, place, j] += failures[j]
        if _is_event(simplex, j):
            add_multiple(trace.failures[at, place], advance * basis.load[j], basis.x[j])


@step_kernel
def _count_held(simplex: Simplex) -> int:
    """How many members of the basis keep the plane from rising."""
    basis, held = simplex.basis, 0
    for j in range(len(basis.members)):
        held += basis.load[j] < basis.high[j] - simplex.state[0].slack
    return held


@step_kernel
def _is_event(simplex: Simplex, slot: int) -> bool:
    member = simplex.basis.members[slot]
    return member != ARTIFICIAL and not simplex.rows.censored[member]


@step_kernel
def _room_to_advance(
    simplex: Simplex, weights: Floats, whole: Floats, failed: Floats, rates: Floats
) -> float:
    """The fraction of the survivors that can fail before a basis event's share reaches 0 or 1.

    For each event in the basis, this fills in its `whole` weight, how much of that has `failed`,
    and the rate at which more does. An event enters with a share of 0 or 1, as its bounds show.
    """
    basis, slack, advance = simplex.basis, simplex.state[0].slack, 1.0
    for j, member in enumerate(basis.members):
        whole[j] = weights[max(member, 0)]
    for first in range(0, len(rates), LANES):
        low, high = read_lanes(basis.low, first), read_lanes(basis.high, first)
        weight, load = read_lanes(whole, first), read_lanes(basis.load, first)
        gone = where(low == 0, 0.0, where(high == 0, weight, read_lanes(failed, first)))
        is_moving = (high - low == np.inf) & (size(load) > slack)
        write_lanes(failed, first, gone)
        write_lanes(rates, first, where(is_moving, load, 0.0))
        room = where(load > 0, weight - gone, gone) / size(load)
        advance = min(advance, least_lane(where(is_moving, room, 1.0)))
    return advance


@step_kernel
def _advance(
    simplex: Simplex, whole: Floats, failed: Floats, rates: Floats, failures: Floats, advance: float
) -> None:
    basis = simplex.basis
    for first in range(0, len(rates), LANES):
        weight, before = read_lanes(whole, first), read_lanes(failed, first)
        is_still, gone = read_lanes(rates, first) == 0, before + advance * read_lanes(rates, first)
        is_none, is_all = gone < 1e-12 * weight, gone > (1 - 1e-12) * weight
        gone = where(is_still, before, where(is_none, 0.0, where(is_all, weight, gone)))
        write_lanes(failed, first, gone)
        write_lanes(rates, first, gone - before)
        low, high = where(is_none, 0.0, -np.inf), where(is_all, 0.0, np.inf)
        write_lanes(basis.low, first, where(is_still, read_lanes(basis.low, first), low))
        write_lanes(basis.high, first, where(is_still, read_lanes(basis.high, first), high))
    heights(basis.x, rates, len(rates), basis.rises)
    for k in range(len(failures)):
        simplex.pull[k] -= basis.rises[k]
        failures[k] += basis.rises[k]


@step_kernel
def _find_drift(simplex: Simplex, weights: Floats, drift: Floats, earlier: Floats) -> bool:
    """Find a direction of the coefficients that changes x'b for no row at risk, if one exists.

    The direction, `drift`, is an arbitrary vector made orthogonal to those rows. `earlier` is
    empty, or the last drift recorded. The rows at risk outside the band that has lasted since then
    have not changed, so the search can stop as soon as it reproduces `earlier`.
    """
    basis, band, x, width = simplex.basis, simplex.band, simplex.rows.x, len(drift)
    for k in range(width):
        drift[k] = generic_number(k)
    rank = variable(0)
    for j, member in enumerate(basis.members):
        if basis.load[j] < basis.high[j] - simplex.state[0].slack:
            rank += _project_out(x, member, simplex.scratch, rank, drift)
    for place in range(band.levels[band.state[0].lasting].size if len(earlier) else 0):
        if simplex.side[band.members[place]] > 0 and rank < width:
            rank += _project_out(band.x, place, simplex.scratch, rank, drift)
    compared = -1
    for i in range(len(simplex.side) - 1, -1, -1):
        if rank == width:
            break
        if rank > compared and len(earlier) and _has_direction(drift, earlier):
            for k in range(width):
                drift[k] = earlier[k]
            return True
        compared = rank
        if simplex.side[i] > 0:
            rank += _project_out(x, i, simplex.scratch, rank, drift)
    # Percentiles are undetermined only if the direction changes the mean linear predictor. If it
    # only tilts the plane, the solution is just not unique, as in any quantile regression.
    length, rise = np.sqrt(dot(drift, drift)), 0.0
    for k in range(width if rank < width else 0):
        for i in range(len(weights)):
            rise += drift[k] * max(weights[i], 0.0) * x[k, i]
    is_free = abs(rise) > simplex.state[0].slack * length
    for k in range(width):
        drift[k] = drift[k] / length if is_free else 0.0
    return bool(is_free)


@step_kernel
def _has_direction(vector: Floats, unit: Floats) -> bool:
    length, gap = np.sqrt(dot(vector, vector)), 0.0
    for k in range(len(unit)):
        gap += abs(vector[k] / length - unit[k])
    return bool(gap < 1e-9)


@step_kernel
def _project_out(x: Floats, row: int, axes: Floats, rank: int, drift: Floats) -> int:
    """Make `drift` orthogonal to a row. Give 1 if that adds an axis to those found so far."""
    along = 0.0
    for k in range(len(drift)):
        along += x[k, row] * drift[k]
    if abs(along) < 1e-9:
        return 0
    axis = axes[rank, : len(drift)]
    for k in range(len(drift)):
        axis[k] = 0.0
    add_row(axis, 1.0, x, row)
    for j in range(2 * rank):  # a second pass restores the digits that the first one cancels
        add_multiple(axis, -dot(axis, axes[j % rank]), axes[j % rank])
    length = np.sqrt(dot(axis, axis))
    for k in range(len(drift)):
        axis[k] /= length
    add_multiple(drift, -dot(drift, axis), axis)
    return 1
