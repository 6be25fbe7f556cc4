"""Bootstrap replicates of the exact quantile process, solved at only a few taus ("stations").

Between stations, the weighted sum of x over the failures grows by one Euler step. At a station, the
replicate's coefficients come from a small linear program over the rows that have small residuals in
the original fit. Fetching rows from memory is the main cost, so replicates visit each station
together.
"""

from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats, Ints, SmallInts
from survquant.kernels.jit import kernel, step_kernel
from survquant.kernels.reference import by_reference
from survquant.kernels.simplex.arithmetic import (
    add_multiple,
    add_row,
    dot,
    heights,
    variable,
)
from survquant.kernels.simplex.band import Rows, load_rows, measure_residuals, padded
from survquant.kernels.simplex.pivoting import OPTIMAL, optimise
from survquant.kernels.simplex.vertex import Simplex, place_plane, residual_tolerance
from survquant.kernels.vectors import LANES, read_lanes, write_lanes


class RowLists(NamedTuple):
    """For each station, some rows and the signs of their fitted residuals, laid end to end."""

    rows: Ints
    side: Floats
    ends: Ints


class Crossings(NamedTuple):
    """Each time that a row changes side in the fit, in the order of the rows.

    One more station follows the last, at which every row is below the plane.
    """

    rows: Ints
    stations: SmallInts
    side: Floats  # the new side


class Route(NamedTuple):
    """What every replicate needs to know of the fitted process, station by station."""

    planes: Floats
    advance: Floats  # the fraction of the survivors that fail on the way to each station
    correction: Floats  # what the Euler step misses, for the cohort's own weights
    newton: Floats  # the inverse Hessian, by which a replicate starts close to its solution
    radius: Floats  # a replicate whose coefficients move further from the fit is not trusted
    crossings: Crossings
    near_events: RowLists
    near_censored: RowLists
    axes: Floats  # orthonormal, with the directions that the data leave free first
    free: int
    total_weight: float
    is_growing: bool  # whether subjects enter late, which magnifies an error at any station


@kernel
def coarse_replicates(
    workspace: Simplex, plan: Route, weights: Floats, failures: Floats, planes: Floats
) -> None:
    """Fill `planes` with the coefficients for each row of `weights`, skipping untrusted ones.

    `failures` has each replicate's starting value of the weighted sum of x over the failures, and
    is overwritten.
    """
    simplex, route = by_reference(workspace), by_reference(plan)
    above = np.zeros((len(plan.planes) + 1, 2, len(weights), padded(len(workspace.beta))))
    _sum_above(simplex.rows, route.crossings, weights, np.zeros((LANES, above.shape[3])), above)
    for station in range(len(plan.planes)):
        count = _load(simplex, route.near_events, station)
        for place in range(count):  # the program numbers its rows as the station's list does
            simplex.band.members[place] = place
        for at in range(len(weights)):
            if plan.is_growing and station and np.isnan(planes[at, station - 1, 0]):
                continue
            for k in range(len(workspace.beta)):
                events = above[0, 0, at, k]
                at_risk = events - failures[at, k] + above[station, 1, at, k]
                failures[at, k] += plan.advance[station] * at_risk + plan.correction[station, k]
                simplex.pull[k] = failures[at, k] - (events - above[station + 1, 0, at, k])
            if _solve_station(simplex, route, station, weights[at]):
                for k in range(len(workspace.beta)):
                    planes[at, station, k] = simplex.beta[k]
        if station + 1 < len(plan.planes):
            _recount_censored(simplex, route, station, weights, planes, above[station + 1, 1])


@step_kernel
def _sum_above(
    rows: Rows, crossings: Crossings, weights: Floats, gathered: Floats, above: Floats
) -> None:
    """Each replicate's weighted sum of x over the rows above the fitted plane.

    The first axis is the start and then each station. The second is events and then censored rows.
    The last is padded to whole blocks, as is `gathered`, which has room for the x of a few rows.
    """
    x = rows.x
    for start in range(0, len(crossings.rows), len(gathered)):
        some = crossings.rows[start : start + len(gathered)]
        for k in range(len(x)):
            for i in range(len(some)):
                gathered[i, k] = x[k, np.uint64(some[i])]
        for i, row in enumerate(some):
            sums = above[crossings.stations[start + i], int(rows.censored[row])]
            for at in range(len(weights)):
                weight = -crossings.side[start + i] * weights[at, row]
                for first in range(0, gathered.shape[1], LANES):
                    total = read_lanes(sums[at], first) + weight * read_lanes(gathered[i], first)
                    write_lanes(sums[at], first, total)
    # The rows above a plane are those that later stations cross.
    for station in range(len(above) - 2, -1, -1):
        for kind in range(2):
            for at in range(len(weights)):
                add_multiple(above[station, kind, at], 1.0, above[station + 1, kind, at])


@step_kernel
def _load(simplex: Simplex, near: RowLists, station: int) -> int:
    """Make a station's rows the program's only ones, and count them."""
    first, count = near.ends[station], near.ends[station + 1] - near.ends[station]
    for place in range(count):
        simplex.band.members[place] = near.rows[first + place]
    load_rows(simplex.rows, simplex.band, count, variable(0))
    return count


@step_kernel
def _solve_station(simplex: Simplex, route: Route, station: int, weights: Floats) -> bool:
    """Solve from a Newton step off the fitted plane, at which `pull` is given. Say if trusted."""
    basis, plane, near = simplex.basis, route.planes[station], route.near_events
    band, start, first = simplex.band, simplex.direction, near.ends[station]
    for k in range(len(plane)):
        start[k] = plane[k] + dot(simplex.pull, route.newton[station, k])
    count, tolerance = band.levels[0].size, residual_tolerance(start)
    for at in range(count):
        simplex.kink[at] = weights[near.rows[first + at]]
    heights(band.x, start, padded(count), band.steps)
    for place in range(count):
        at = band.members[place]
        simplex.side[at] = side = 1 if band.y[place] - band.steps[place] > -tolerance else -1
        if side != near.side[first + at]:
            add_row(simplex.pull, side * simplex.kink[at], band.x, place)
    place_plane(simplex, start, route.total_weight)
    for j in range(len(plane)):
        basis.y[j] = dot(route.axes[j], start)
        for k in range(len(plane)):
            basis.x[j, k] = basis.edges[k, j] = route.axes[j, k]
        if j < route.free:
            basis.low[j], basis.high[j] = -np.inf, np.inf
    solved, moved = optimise(simplex) == OPTIMAL, 0.0
    for k in range(len(plane)):
        moved += (simplex.beta[k] - plane[k]) ** 2
    return solved and moved <= route.radius[station] ** 2


@step_kernel
def _recount_censored(
    simplex: Simplex, route: Route, station: int, weights: Floats, planes: Floats, above: Floats
) -> None:
    """Correct `above` for censored rows whose residual has another sign than in the fit."""
    band, near = simplex.band, route.near_censored
    count, sides = _load(simplex, near, station), near.side[near.ends[station] :]
    for at in range(len(weights)):
        if np.isnan(planes[at, station, 0]):
            continue
        measure_residuals(band, planes[at, station])
        tolerance = residual_tolerance(planes[at, station])
        for place in range(count):
            if (band.residual[place] < -tolerance) != (sides[place] < 0):
                weight = -sides[place] * weights[at, band.members[place]]
                add_row(above[at, : len(band.x)], weight, band.x, place)
