"""Bootstrap replicates of the exact quantile process, solved at only a few taus ("stations").

Between stations, the weighted sum of x over the failures grows by one Euler step. At a station, the
replicate's coefficients come from a small linear program over the rows that have small residuals in
the original fit.
"""

from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.kernels.jit import kernel, step_kernel
from survquant.kernels.reference import by_reference
from survquant.kernels.simplex.arithmetic import add_row, dot
from survquant.kernels.simplex.band import load_rows, measure_residuals
from survquant.kernels.simplex.pivoting import OPTIMAL, optimise
from survquant.kernels.simplex.vertex import Simplex, place_plane, variable


class RowLists(NamedTuple):
    """For each station, some rows and the signs of their fitted residuals, laid end to end."""

    rows: Ints
    side: Floats
    ends: Ints


class Route(NamedTuple):
    """What every replicate needs to know of the fitted process, station by station."""

    planes: Floats
    advance: Floats  # the fraction of the survivors that fail on the way to each station
    correction: Floats  # what the Euler step misses, for the cohort's own weights
    radius: Floats  # a replicate whose coefficients move further from the fit is not trusted
    crossed: RowLists  # the rows that changed side since the station before
    near_events: RowLists
    near_censored: RowLists
    axes: Floats  # orthonormal, with the directions that the data leave free first
    free: int
    is_growing: bool  # whether subjects enter late, which magnifies an error at any station


@kernel
def coarse_replicates(
    workspace: Simplex, plan: Route, weights: Floats, failed: Floats, planes: Floats
) -> None:
    """Fill `planes` with the coefficients for each row of `weights`, skipping untrusted ones.

    `failed` has each replicate's starting value of the weighted sum of x over the failures.
    """
    sums = np.empty((5, len(workspace.beta)))
    for at in range(len(weights)):
        for k in range(failed.shape[1]):
            sums[1, k] = failed[at, k]
        _travel(by_reference(workspace), by_reference(plan), weights[at], sums, planes[at])


@step_kernel
def _travel(simplex: Simplex, route: Route, weights: Floats, sums: Floats, planes: Floats) -> None:
    x, censored, kink, crossed = simplex.rows.x, simplex.rows.censored, simplex.kink, route.crossed
    events, failures, events_below = sums[0], sums[1], sums[2]
    censored_above, censored_at_risk, total = sums[3], sums[4], 0.0
    for i in range(len(weights)):
        kink[i] = weights[i] * (1 - censored[i])
        total += abs(weights[i])
    for k in range(len(x)):
        events[k], events_below[k] = dot(kink, x[k]), 0.0
        censored_at_risk[k] = censored_above[k] = dot(weights, x[k]) - events[k]
    for station in range(len(route.planes)):
        for entry in range(crossed.ends[station], crossed.ends[station + 1]):
            row, side = crossed.rows[entry], crossed.side[entry]
            if censored[row]:
                add_row(censored_above, side * weights[row], x, row)
            else:
                add_row(events_below, -side * weights[row], x, row)
        for k in range(len(x)):
            at_risk = events[k] - failures[k] + censored_at_risk[k]
            failures[k] += route.advance[station] * at_risk + route.correction[station, k]
            simplex.pull[k], censored_at_risk[k] = failures[k] - events_below[k], censored_above[k]
        if _solve_station(simplex, route, station, total):
            for k in range(len(x)):
                planes[station, k] = simplex.beta[k]
            if station + 1 < len(route.planes):
                _recount_censored(simplex, route.near_censored, station, weights, censored_at_risk)
        elif route.is_growing:
            return


@step_kernel
def _load(simplex: Simplex, near: RowLists, station: int) -> None:
    """Make a station's rows the program's only ones, on the sides where the fit has them."""
    band, first = simplex.band, near.ends[station]
    size = near.ends[station + 1] - first
    for place in range(size):
        band.members[place] = near.rows[first + place]
        simplex.side[band.members[place]] = near.side[first + place]
    load_rows(simplex.rows, band, size, variable(0))


@step_kernel
def _recount_censored(
    simplex: Simplex, near: RowLists, station: int, weights: Floats, at_risk: Floats
) -> None:
    """Correct `at_risk` for censored rows whose residual has another sign than in the fit."""
    band = simplex.band
    _load(simplex, near, station)
    measure_residuals(band, simplex.beta)
    for place in range(band.state[0].size):
        side = near.side[near.ends[station] + place]
        if (band.residual[place] < -band.state[0].tolerance) != (side < 0):
            add_row(at_risk, -side * weights[band.members[place]], band.x, place)


@step_kernel
def _solve_station(simplex: Simplex, route: Route, station: int, total_weight: float) -> bool:
    basis, plane = simplex.basis, route.planes[station]
    _load(simplex, route.near_events, station)
    place_plane(simplex, plane, total_weight)
    for j in range(len(plane)):
        basis.y[j] = dot(route.axes[j], plane)
        for k in range(len(plane)):
            basis.x[j, k] = basis.edges[k, j] = route.axes[j, k]
        if j < route.free:
            basis.low[j], basis.high[j] = -np.inf, np.inf
    solved, moved = optimise(simplex) == OPTIMAL, 0.0
    for k in range(len(plane)):
        moved += (simplex.beta[k] - plane[k]) ** 2
    return solved and moved <= route.radius[station] ** 2
