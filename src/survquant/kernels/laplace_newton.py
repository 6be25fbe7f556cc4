"""Maximises the censored Laplace likelihood by Newton steps that keep the events' kinks.

The loss, minus the log-likelihood, has a kink at each event but is smooth in the censored rows and
the scale. Each step expands the smooth part to second order, writes that quadratic as a sum of
squares along a few axes, and makes each square piecewise linear between geometrically spaced knots.
Knots are kinks like the events, so the simplex solves the step. The approximation has the true
slopes at the current point, so the steps end only at a maximum.

A `point` holds the coefficients of log scale, and then those of the linear predictor.
"""

from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.kernels.jit import kernel, step_kernel
from survquant.kernels.reference import by_reference
from survquant.kernels.simplex.arithmetic import dot, heights
from survquant.kernels.simplex.band import Rows, load_rows
from survquant.kernels.simplex.pivoting import OPTIMAL, STALLED, UNBOUNDED, optimise
from survquant.kernels.simplex.vertex import (
    RESIDUAL_TOLERANCE,
    Simplex,
    place_plane,
    residual_tolerance,
)

_KNOT_RATIO = 1.37
_WALL = 8.0  # the longest step, as a multiple of the step before
_FURTHEST_TRUSTED = 2.0  # the most that a one-step fit may move an event's (1 - tau) z
_MOST_STEPS = 500
_TILE = 256
_STATE = np.dtype([(name, "f8") for name in ("weight", "firmness", "sharpest")], align=True)


class Model(NamedTuple):
    """The data, and a workspace. Each thread needs its own."""

    rows: Rows
    spread: Floats  # the columns of log scale, which are whitened and start with ones
    events: Ints
    residual: Floats
    precision: Floats  # 1 / scale
    force: Floats  # minus the derivative of the loss in each row's linear predictor
    curvature: Floats
    pull: Floats  # minus the gradient
    hessian: Floats
    step: Floats
    trial: Floats
    tile: Floats
    state: np.ndarray


def program_size(rows: Rows, knots: int) -> int:
    """The rows of one step's linear program: the events, and knots on both sides of each axis."""
    return int(np.count_nonzero(rows.censored == 0)) + 2 * knots * len(rows.x)


def new_model(rows: Rows, spread: Floats) -> Model:
    size, events = len(rows.x) + len(spread), np.flatnonzero(rows.censored == 0)
    residual, precision, force, curvature = np.empty((4, len(rows.y)))
    pull, step, trial = np.empty((3, size))
    hessian, tile, state = np.empty((size, size)), np.empty((size, _TILE)), np.zeros(1, _STATE)
    by_row, by_parameter = (residual, precision, force, curvature), (pull, hessian, step, trial)
    return Model(rows, spread, events, *by_row, *by_parameter, tile, state)


@kernel
def maximise(
    simplex: Simplex, model: Model, weights: Floats, tau: float, tolerance: float, point: Floats
) -> tuple[int, float]:
    """Move `point` until a step is under `tolerance` scales. Give a status, and the loss."""
    return _descend(by_reference(simplex), by_reference(model), weights, tau, tolerance, point)


@kernel
def expand(workspace: Model, weights: Floats, tau: float, point: Floats) -> float:
    """Give the loss at a point, and leave its quadratic expansion in the workspace."""
    model = by_reference(workspace)
    loss = _evaluate(model, weights, tau, point)
    _differentiate(model, weights)
    return loss


@kernel
def step_once(
    solver: Simplex, workspace: Model, weights: Floats, tau: float, point: Floats
) -> bool:
    """Take one Newton step, after `expand` and a reweighting of `force`.

    Return whether the step was solved, and is short enough for the expansion to hold.
    """
    simplex, model, first = by_reference(solver), by_reference(workspace), len(workspace.spread)
    finest = _step(simplex, model, weights, point[first:], _first_reach(model, tau))
    for k in range(len(point)):
        point[k] += model.step[k]
    band, steepest = simplex.band, 0.0
    heights(band.x, model.step[first:], len(simplex.side), band.steps)
    for place, at in enumerate(band.members[: len(simplex.side)]):
        if at < len(model.events):
            steepest = max(steepest, abs(band.steps[place]) * model.precision[model.events[at]])
    return (1 - tau) * steepest < _FURTHEST_TRUSTED and not np.isnan(finest)


@step_kernel
def _descend(
    simplex: Simplex, model: Model, weights: Floats, tau: float, tolerance: float, point: Floats
) -> tuple[int, float]:
    state, first, step = model.state[0], len(model.spread), model.step
    loss = _evaluate(model, weights, tau, point)
    reach, idle = _first_reach(model, tau), 0
    for _ in range(_MOST_STEPS):
        if state.sharpest * _resolution(point[first:]) > 1:
            return UNBOUNDED, loss
        _differentiate(model, weights)
        finest = _step(simplex, model, weights, point[first:], reach)
        if np.isnan(finest):
            break
        noise = 1e-13 * (abs(loss) + state.weight)
        lower = _advance(model, weights, tau, point, loss + noise)
        idle = idle + 1 if lower > loss - noise else 0
        loss, scale = lower, state.weight / state.firmness
        reach = max(np.sqrt(dot(step[first:], step[first:])), finest)
        reach = max(scale * np.sqrt(dot(step[:first], step[:first])), reach)
        if reach < tolerance * scale or idle == 5:
            return OPTIMAL, loss
    return STALLED, loss


@step_kernel
def _first_reach(model: Model, tau: float) -> float:
    """About the spread of the response."""
    return model.state[0].weight / model.state[0].firmness / (tau * (1 - tau))


@step_kernel
def _resolution(beta: Floats) -> float:
    return 10 * residual_tolerance(beta)


@step_kernel
def _step(simplex: Simplex, model: Model, weights: Floats, beta: Floats, reach: float) -> float:
    """Find the model's best step. Give the finest gap between knots, or NaN if it stalls."""
    step, hessian, pull, first = model.step, model.hessian, model.pull, len(model.spread)
    knots = (len(simplex.side) - len(model.events)) // (2 * len(beta))
    finest = max(_WALL * reach / _KNOT_RATIO ** (knots - 2), _resolution(beta))
    _sum_pull(model, weights)
    _lay_out(simplex, model, weights, beta, finest, knots)
    solved = optimise(simplex) == OPTIMAL
    for k in range(len(beta)):
        step[first + k] = simplex.beta[k] - beta[k]
    for k in range(first - 1, -1, -1):
        step[k] = pull[k] / hessian[k, k]
        for j in range(k + 1, len(step)):
            step[k] -= hessian[j, k] * step[j]
    return finest if solved else np.nan


@step_kernel
def _evaluate(model: Model, weights: Floats, tau: float, point: Floats) -> float:
    """The loss at a point. Each row's term of the derivatives is left in the workspace.

    The state gets the total weight, the weighted sum of precisions (`firmness`), and the largest
    precision of an event (`sharpest`).
    """
    rows, state, first, count = model.rows, model.state[0], len(model.spread), len(weights)
    residual, precision, censored = model.residual, model.precision, rows.censored
    force, curvature, y = model.force, model.curvature, rows.y
    heights(rows.x, point[first:], count, residual)
    heights(model.spread, point[:first], count, precision)
    loss = weight = firmness = sharpest = 0.0
    common, survival = np.exp(-point[0]), np.log1p(-tau)
    for i in range(count):
        above = 1.0 if y[i] - residual[i] > -RESIDUAL_TOLERANCE else censored[i]
        loss += weights[i] * (1 - censored[i]) * precision[i]
        force[i] = weights[i] * (tau - 1 + above)
        residual[i], precision[i], curvature[i] = y[i] - residual[i], -precision[i], 0.0
        weight += weights[i]
    for i in range(count):
        precision[i] = sharpness = common if first == 1 else np.exp(precision[i])
        z = residual[i] * sharpness
        if censored[i] * z < 0:
            failed = tau * np.exp((1 - tau) * z)
            hazard = (1 - tau) / (1 - failed)
            loss += weights[i] * (survival - np.log(1 - failed))
            force[i] = weights[i] * hazard * failed
            curvature[i] = force[i] * hazard
        else:
            loss += force[i] * z
        force[i] *= sharpness
        firmness += weights[i] * sharpness
        sharpest = max(sharpest, sharpness * (1 - censored[i]))
    state.weight, state.firmness, state.sharpest = weight, firmness, sharpest
    return loss


@step_kernel
def _sum_pull(model: Model, weights: Floats) -> None:
    """Set `pull` to minus the gradient, with the scale's coefficients profiled out of the rest."""
    force, residual, censored = model.force, model.residual, model.rows.censored
    pull, first = model.pull, len(model.spread)
    for j in range(len(pull)):
        total = dot(force, model.rows.x[j - first]) if j >= first else 0.0
        if j < first:
            column = model.spread[j]
            for i in range(len(force)):
                total += (force[i] * residual[i] - weights[i] * (1 - censored[i])) * column[i]
        for k in range(min(j, first)):
            total -= model.hessian[j, k] * pull[k]
        pull[j] = 0.0 if j < first and abs(total) < 2e-11 * model.state[0].weight else total


@step_kernel
def _differentiate(model: Model, weights: Floats) -> None:
    """Compute and factorise a positive semidefinite approximation to the Hessian."""
    x, spread, first, tile = model.rows.x, model.spread, len(model.spread), model.tile
    force, residual, censored = model.force, model.residual, model.rows.censored
    hessian, size, factor = model.hessian, len(model.pull), 1.0
    for j in range(size):
        for k in range(j + 1):
            stresses = deaths = stiffness = 0.0
            left, right = spread[min(j, first - 1)], spread[min(k, first - 1)]
            for i in range(len(force) if j < first else 0):
                stress, death = force[i] * residual[i], weights[i] * (1 - censored[i])
                stresses, deaths = stresses + stress, deaths + death
                stiffness += (max(stress, 0.0) + 0.01 * death) * left[i] * right[i]
            # The factor is exact at the maximum if the scale is constant. Elsewhere it keeps the
            # steps short.
            if j == 0:
                factor = max(stresses, deaths) / stiffness
            hessian[j, k] = factor * stiffness
    filled = 0
    for i in range(len(force)):
        if model.curvature[i] > 0:
            root = np.sqrt(model.curvature[i]) * model.precision[i]
            for j in range(first):
                tile[j, filled] = root * residual[i] * spread[j, i]
            for j in range(len(x)):
                tile[first + j, filled] = root * x[j, i]
            filled += 1
        if filled == _TILE or i + 1 == len(force):
            for j in range(size):
                for k in range(j + 1):
                    hessian[j, k] += dot(tile[j, :filled], tile[k])
            filled = 0
    _factorise(model)


@step_kernel
def _factorise(model: Model) -> None:
    """Turn the Hessian's lower triangle into the L and D of L D L', with a slight ridge."""
    hessian, first, state = model.hessian, len(model.spread), model.state[0]
    for k in range(len(hessian)):
        typical = state.weight if k < first else state.firmness**2 / state.weight
        hessian[k, k] = max(hessian[k, k], 0.0) + 1e-12 * typical
        for j in range(len(hessian) - 1, k, -1):
            ratio = hessian[j, k] / hessian[k, k]
            for i in range(k + 1, j + 1):
                hessian[j, i] -= ratio * hessian[i, k]
            hessian[j, k] = ratio


@step_kernel
def _lay_out(
    simplex: Simplex, model: Model, weights: Floats, beta: Floats, finest: float, knots: int
) -> None:
    """Set up one step's linear program, starting from the coefficients `beta`."""
    program, first, direction = simplex.band, len(model.spread), simplex.direction
    for at, row in enumerate(model.events):
        program.members[at] = row
        simplex.kink[at] = weights[row] * model.precision[row]
        simplex.side[at] = 1.0 if model.force[row] > 0 else -1.0
    at = len(model.events)
    load_rows(model.rows, program, at, len(simplex.side) - at)
    for place in range(len(simplex.side)):
        program.members[place] = place
    for axis in range(len(beta)):
        simplex.pull[axis] = model.pull[first + axis]
        for k in range(len(beta)):
            direction[k] = model.hessian[first + k, first + axis] if k > axis else 1.0 * (k == axis)
        length, height = np.sqrt(dot(direction, direction)), dot(direction, beta)
        stiffness = model.hessian[first + axis, first + axis] * length**2
        before, here, after = 0.0, 0.0, finest
        for knot in range(knots):
            for way in (-1.0, 1.0):
                for k in range(len(beta)):
                    program.x[k, at] = way * direction[k] / length
                program.y[at], simplex.side[at] = way * height / length + here, 1.0
                simplex.kink[at] = stiffness * (after - before) / 2 if knot + 1 < knots else np.inf
                at += 1
            before, here, after = here, after, after * _KNOT_RATIO
    place_plane(simplex, beta, model.state[0].firmness)


@step_kernel
def _advance(model: Model, weights: Floats, tau: float, point: Floats, limit: float) -> float:
    """Take the step, halved until the loss is within `limit`, and give that loss."""
    step, trial, first = model.step, model.trial, len(model.spread)
    share = min(2 / np.sqrt(dot(step[:first], step[:first])), 1.0)
    for attempt in range(41):
        for k in range(len(point)):
            step[k] = step[k] * share if attempt < 40 else 0.0
            trial[k] = point[k] + step[k]
        loss, share = _evaluate(model, weights, tau, trial), 0.5
        if loss <= limit:
            break
    for k in range(len(point)):
        point[k] = trial[k]
    return loss
