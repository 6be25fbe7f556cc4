"""A linear program and the vertex at which the simplex stands: how it is set up and kept accurate.

The program minimises sum(kink_i * max(x_i'b - y_i, 0)) - r'b. A row's `kink` is thus the rise in
the objective's slope when the plane x'b crosses that row. An infinite kink is a constraint: the
plane may touch the row but not cross it. A negative kink makes the objective concave there and
never stops the plane, so the result is then the first local minimum reached.

The basis is the set of rows with zero residuals that fix b. `pull` is minus the gradient, with the
basis counted as above the plane. `load` holds the dual variables: the coefficients that express
`pull` as a combination of the basis rows' x. The solution is optimal when every load lies between
its `low` and `high`.
"""

import itertools
from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats, Ints, SmallInts
from survquant.kernels.jit import step_kernel
from survquant.kernels.simplex.arithmetic import (
    add_multiple,
    dot,
    heights,
    variable,
)
from survquant.kernels.simplex.band import (
    Band,
    Rows,
    load_rows,
    measure_residuals,
    narrow,
    new_band,
    padded,
)
from survquant.kernels.vectors import (
    LANES,
    prefetch,
    workspaces,
)

ARTIFICIAL = -1

RESIDUAL_TOLERANCE = 2e-11
LOAD_TOLERANCE = 2e-11  # as a share of the total weight
_LEAST_BAND = 64
_REBUILD_COST = 16  # of rebuilding the band, in ratio tests
_STATE = np.dtype(
    [
        ("load_tolerance", "f8"),
        ("slack", "f8"),  # by how much a load may pass its bounds through rounding
        ("wanted", "f8"),  # the number of rows that the band should have
        ("pivots", "i8"),
        ("budget", "i8"),  # the most pivots, after which the solver has stalled
        ("rebuilds", "i8"),
        ("tests", "i8"),  # ratio tests since the band was rebuilt
        ("stops", "i8"),  # the points along the last edge at which rows were met
        ("tied", "i8"),  # the rows met at the last of those
    ],
    align=True,
)


class Basis(NamedTuple):
    """The rows that the plane passes through, one to a slot.

    The last axis of `x`, and of the arrays from `edges` on, is padded with zeros to whole blocks.
    """

    members: Ints  # ARTIFICIAL marks a slot with no row, which fixes a starting coefficient
    places: Ints  # where each member is in the band
    x: Floats
    y: Floats
    edges: Floats  # edges[:, j] lifts the plane by 1 at member j and by 0 at the others
    load: Floats
    rises: Floats  # what each edge lifts the plane by at the row that enters
    low: Floats
    high: Floats


class Simplex(NamedTuple):
    """A program and its current solution. Each thread needs its own."""

    rows: Rows
    band: Band
    basis: Basis
    censored: Floats
    kink: Floats
    side: SmallInts  # 1 above the plane, -1 below it, 0 in the basis
    beta: Floats
    pull: Floats
    direction: Floats
    scratch: Floats
    state: np.ndarray


def new_simplex(rows: Rows, load_tolerance: float, censored: Floats) -> Simplex:
    """A solver for a program with one entry in `censored` for each of its rows."""
    width, count = len(rows.x), len(censored)
    members, places = np.empty((2, width), dtype=np.int64)
    y, beta, pull, direction = np.empty((4, width))
    x, edges, scratch, by_slot = _zero_blocks(width, width, width, max(width, 2), 4)
    kink, side = np.empty(count), np.empty(count, dtype=np.int8)
    state = np.zeros(1, dtype=_STATE)
    state["load_tolerance"] = load_tolerance
    state["wanted"] = 12 * width + _LEAST_BAND
    state["budget"] = 200 * count + 2_000 * width
    basis = Basis(members, places, x, y, edges, *by_slot)
    band = new_band(count, width)
    return Simplex(rows, band, basis, censored, kink, side, beta, pull, direction, scratch, state)


def _zero_blocks(width: int, *lengths: int) -> list[Floats]:
    """Matrices with the given numbers of rows, and `width` columns padded to whole blocks."""
    whole = workspaces([(sum(lengths), -(-width // LANES))])[0].reshape(sum(lengths), -1)
    whole[:] = 0.0
    ends = itertools.accumulate(lengths)
    return [whole[end - length : end] for length, end in zip(lengths, ends, strict=True)]


@step_kernel
def load_all_rows(simplex: Simplex) -> None:
    members, count = simplex.band.members, len(simplex.side)
    for row in range(count):
        members[row] = row
    load_rows(simplex.rows, simplex.band, count, variable(0))


@step_kernel
def place_plane(simplex: Simplex, beta: Floats, total_weight: float) -> None:
    """Hold the plane at `beta` with an artificial basis, once the rows and their sides are set."""
    basis = simplex.basis
    for j in range(len(beta)):
        simplex.beta[j] = basis.y[j] = beta[j]
        basis.members[j] = ARTIFICIAL
        basis.low[j] = basis.high[j] = 0.0
        for k in range(len(beta)):
            basis.x[j, k] = basis.edges[j, k] = 1.0 if j == k else 0.0
    simplex.state[0].slack = simplex.state[0].load_tolerance * total_weight
    simplex.state[0].pivots = 0
    rebuild_band(simplex, simplex.state[0].wanted)


@step_kernel
def start_below(simplex: Simplex, floor: Floats, weights: Floats) -> None:
    """Start from coefficients `floor`, at which every residual is positive."""
    total = 0.0
    for i in range(len(weights)):
        simplex.side[i] = 1.0
        total += weights[i]
    for k in range(len(floor)):
        simplex.pull[k] = dot(weights, simplex.rows.x[k])
    load_all_rows(simplex)
    place_plane(simplex, floor, total)


@step_kernel
def refresh(simplex: Simplex) -> None:
    """Clear the rounding error that updates leave, by a Newton step on the basis inverse."""
    basis, band, beta, errors = simplex.basis, simplex.band, simplex.beta, simplex.scratch
    edges, change, width = basis.edges, basis.rises, len(beta)
    for j in range(width):
        heights(edges, basis.x[j], len(change), errors[j])
        errors[j, j] -= 1
    for k in range(width):
        heights(errors[:width], edges[k], len(change), change)
        add_multiple(edges[k], -1.0, change)
    for j in range(width):
        change[j] = basis.y[j] - dot(beta, basis.x[j])
    for k in range(width):
        beta[k] += dot(change[:width], edges[k])
    band.state[0].tolerance = residual_tolerance(simplex.beta)
    if simplex.state[0].tests > _REBUILD_COST:  # a band of all the rows would never expire
        resize_band(simplex)
    measure_residuals(band, simplex.beta)


@step_kernel
def residual_tolerance(beta: Floats) -> float:
    """The largest residual that counts as zero."""
    return RESIDUAL_TOLERANCE * max(np.sqrt(dot(beta, beta)), 1.0)


@step_kernel
def resize_band(simplex: Simplex) -> None:
    """The band is the right size when the pivots in it cost as much as rebuilding it."""
    state = simplex.state[0]
    state.wanted = max(state.wanted * (1.15 if state.tests < _REBUILD_COST else 0.9), _LEAST_BAND)


@step_kernel
def rebuild_band(simplex: Simplex, wanted: float) -> None:
    band, basis, state = simplex.band, simplex.basis, simplex.state[0]
    state.tests, state.rebuilds = 0, state.rebuilds + 1
    band.state[0].tolerance = residual_tolerance(simplex.beta)
    narrow(band, simplex.beta, wanted)
    measure_residuals(band, simplex.beta)
    members, signs, sides, size = band.members, band.sign, simplex.side, band.state[0].size
    for place in range(size):
        prefetch(simplex.kink, members[place])  # a pivot would otherwise wait for memory
        sign = signs[place] = sides[np.uint32(members[place])]
        for j in range(0 if sign else len(basis.members)):
            basis.places[j] = place if basis.members[j] == members[place] else basis.places[j]
    for place in range(size, padded(size)):
        signs[place] = 0.0
