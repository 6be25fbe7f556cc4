"""Bootstrap replicates of the exact process that visit only a few taus, near its own planes.

Between stations, the weighted sum of x over the failures grows by one Euler step. At a station,
a small linear program over the rows near the fitted plane finds the replicate's plane.
"""

from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.kernels.band import load_members, measure_residuals
from survquant.kernels.jit import kernel, step_kernel
from survquant.kernels.reference import by_reference
from survquant.kernels.simplex import OPTIMAL, Simplex, add_row, dot, optimise, place_plane


class Route(NamedTuple):
    """What every replicate needs to know of the fitted process, station by station."""

    planes: Floats
    advance: Floats  # the fraction of the survivors that fail on the way to each station
    correction: Floats  # what the Euler step misses, for the cohort's own weights
    radius: Floats  # how far a plane can be trusted to move
    crossed: Ints  # the rows that changed side since the station before
    crossed_ends: Ints
    crossed_side: Floats
    near: Ints
    near_ends: Ints
    near_side: Floats
    axes: Floats  # orthonormal, with the directions that the data leave free first
    free: int


@kernel
def coarse_replicates(workspace: Simplex, route: Route, weights: Floats, planes: Floats) -> None:
    """Fill `planes` for each row of `weights`, leaving those alone that cannot be trusted."""
    simplex, x, censored = by_reference(workspace), workspace.rows.x, workspace.rows.censored
    width = len(x)
    sums = np.empty((5, width))
    events, failures, events_below, censored_above, at_risk = (
        sums[0], sums[1], sums[2], sums[3], sums[4],
    )  # fmt: skip
    for at in range(len(weights)):
        weight, kink, total = weights[at], workspace.kink, 0.0
        for i in range(len(weight)):
            kink[i] = weight[i] * (1 - censored[i])
            total += weight[i]
        for k in range(width):
            events[k], failures[k], events_below[k] = dot(kink, x[k]), 0.0, 0.0
            at_risk[k] = censored_above[k] = dot(weight, x[k]) - events[k]
        for station in range(len(route.planes)):
            for entry in range(route.crossed_ends[station], route.crossed_ends[station + 1]):
                row, side = route.crossed[entry], route.crossed_side[entry]
                if censored[row]:
                    add_row(censored_above, side * weight[row], x, row)
                else:
                    add_row(events_below, -side * weight[row], x, row)
            for k in range(width):
                failures[k] += route.advance[station] * (events[k] - failures[k] + at_risk[k])
                failures[k] += route.correction[station, k]
                workspace.pull[k], at_risk[k] = failures[k] - events_below[k], censored_above[k]
            if not _solve_station(simplex, by_reference(route), station, total):
                continue
            for entry in range(route.near_ends[station], route.near_ends[station + 1]):
                row = route.near[entry]
                if censored[row] and workspace.side[row] != route.near_side[entry]:
                    add_row(at_risk, workspace.side[row] * weight[row], x, row)
            for k in range(width):
                planes[at, station, k] = workspace.beta[k]


@step_kernel
def _solve_station(simplex: Simplex, route: Route, station: int, total_weight: float) -> bool:
    band, basis, plane = simplex.band, simplex.basis, route.planes[station]
    place_plane(simplex, plane, total_weight)
    for j in range(len(plane)):
        basis.y[j] = dot(route.axes[j], plane)
        for k in range(len(plane)):
            basis.x[j, k] = basis.edges[j, k] = route.axes[j, k]
        if j < route.free:
            basis.low[j], basis.high[j] = -np.inf, np.inf
    first, size = route.near_ends[station], route.near_ends[station + 1] - route.near_ends[station]
    for place in range(size):
        band.members[place] = route.near[first + place]
        simplex.side[band.members[place]] = route.near_side[first + place]
    band.state[0].size, band.state[0].radius = size, np.inf
    simplex.state[0].wanted = size
    load_members(simplex.rows, band, simplex.side)
    measure_residuals(band, plane)
    solved, moved = optimise(simplex) == OPTIMAL, 0.0
    for k in range(len(plane)):
        moved += (simplex.beta[k] - plane[k]) ** 2
    return solved and moved <= route.radius[station] ** 2
