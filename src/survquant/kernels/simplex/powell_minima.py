"""Local minima of Powell's objective, each reached by a short run of linear programs.

As an event's linear predictor rises, its loss falls, climbs, and goes flat at the censoring time.
That last bend is the only concave one. Holding fixed which events are past it gives a convex upper
bound that touches the objective and is a linear program. So solving that program and updating the
set of events can only lower the objective.
"""

import numpy as np

from survquant.arrays import Floats, SmallInts
from survquant.kernels.jit import kernel, step_kernel
from survquant.kernels.reference import by_reference
from survquant.kernels.simplex.arithmetic import add_row, dot, heights
from survquant.kernels.simplex.pivoting import OPTIMAL, optimise
from survquant.kernels.simplex.vertex import RESIDUAL_TOLERANCE, Simplex, load_all_rows, place_plane

_MOST_PROGRAMS = 1_000


@kernel
def descend(
    simplex: Simplex, limits: Floats, weights: Floats, tau: float, planes: Floats
) -> Floats:
    """Move each of `planes` to a local minimum. Give their objectives, or inf where it stalls."""
    # The ratio test's `steps` are free between programs, which saves a vector as long as the data.
    fitted, passed = simplex.band.steps[: len(weights)], np.zeros(len(weights), dtype=np.int8)
    objectives, solver = np.full(len(planes), np.inf), by_reference(simplex)
    _start(solver, weights, tau, planes[0], fitted)
    for at in range(len(planes)):
        simplex.state[0].pivots = 0
        objectives[at] = _descend(solver, limits, weights, tau, planes[at], fitted, passed)
    return objectives


@step_kernel
def _start(simplex: Simplex, weights: Floats, tau: float, plane: Floats, force: Floats) -> None:
    """Start the simplex at `plane`, with no event counted as past its censoring time."""
    rows, total = simplex.rows, 0.0
    heights(rows.x, plane, len(weights), force)
    for i in range(len(weights)):
        above = rows.y[i] - force[i] > -RESIDUAL_TOLERANCE
        simplex.kink[i] = weights[i] * (tau if rows.censored[i] else 1.0)
        simplex.side[i] = 1.0 if above else -1.0
        force[i] = tau * weights[i] - (0.0 if above else simplex.kink[i])
        total += weights[i]
    for k in range(len(plane)):
        simplex.pull[k] = dot(force, rows.x[k])
    load_all_rows(simplex)
    place_plane(simplex, plane, total)


@step_kernel
def _descend(
    simplex: Simplex,
    limits: Floats,
    weights: Floats,
    tau: float,
    plane: Floats,
    fitted: Floats,
    passed: SmallInts,
) -> float:
    x, y, censored = simplex.rows.x, simplex.rows.y, simplex.rows.censored
    for program in range(_MOST_PROGRAMS):
        heights(x, plane, len(y), fitted)
        objective, changes, tolerance = 0.0, 0, simplex.band.state[0].tolerance
        for i in range(len(y)):
            residual = y[i] - min(fitted[i], limits[i])
            objective += weights[i] * max(tau * residual, (tau - 1) * residual)
            # An event predicted exactly at its censoring time counts as past it, or the descent
            # could stop at that bend.
            fitted[i] = (1 - censored[i]) * (fitted[i] > limits[i] - tolerance) - passed[i]
        for i in range(len(y)):
            if fitted[i]:
                add_row(simplex.pull, fitted[i] * (1 - tau) * weights[i], x, i)
                passed[i] += int(fitted[i])
                changes += 1
        if program and not changes:
            return objective
        if optimise(simplex) != OPTIMAL:
            break
        for k in range(len(plane)):
            plane[k] = simplex.beta[k]
    return np.inf
