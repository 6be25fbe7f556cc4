"""Maximises the censored Laplace likelihood by Newton steps that keep the events' kinks.

Censored rows and the scale are smooth, so each step takes them to second order. The quadratic is
split into squares along a few axes, and each square is drawn through a ladder of knots. Knots
are kinks like the events, so the shared simplex solves the step. The model has the true slopes
at the current point, so the steps end only at a maximum.

Parameters are the coefficients of log scale, and then those of the plane.
"""

from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.kernels.band import Rows, heights, load_members, measure_residuals, select_members
from survquant.kernels.jit import kernel, step_kernel
from survquant.kernels.reference import by_reference
from survquant.kernels.simplex import (
    OPTIMAL,
    RESIDUAL_TOLERANCE,
    STALLED,
    UNBOUNDED,
    Simplex,
    dot,
    new_simplex,
    optimise,
    place_plane,
)

_KNOT_RATIO = 1.37
_WALL = 8.0  # the longest step, in lengths of the step before
_TILE = 256
_STATE = np.dtype([(name, "f8") for name in ("weight", "firmness", "sharpest")], align=True)


class Search(NamedTuple):
    """How hard to look: at most `steps`, until one is under `tolerance` times the scale."""

    steps: int
    tolerance: float
    knots: int


class Model(NamedTuple):
    """The data, and a workspace. Each thread needs its own."""

    rows: Rows
    spread: Floats  # the columns of log scale, which are whitened and start with ones
    events: Ints
    residual: Floats
    precision: Floats  # 1 / scale
    force: Floats  # each row's upward pull on the plane
    curvature: Floats
    pull: Floats  # minus the gradient
    hessian: Floats
    step: Floats
    trial: Floats
    tile: Floats
    state: np.ndarray


def new_workspace(rows: Rows, spread: Floats, knots: int) -> tuple[Simplex, Model]:
    """A simplex over the events, with room after them for each axis's knots on both sides."""
    events, width = np.flatnonzero(rows.censored == 0), len(rows.x)
    count, size = len(events) + 2 * knots * width, width + len(spread)
    program = Rows(np.empty((width, count)), np.empty(count), np.zeros(count), np.ones(count))
    program.x[:, : len(events)] = np.take(rows.x, events, axis=1)
    program.y[: len(events)] = rows.y[events]
    program.inverse_norm[: len(events)] = rows.inverse_norm[events]
    residual, precision, force, curvature = np.empty((4, len(rows.y)))
    pull, step, trial = np.empty((3, size))
    return new_simplex(program), Model(
        *(rows, spread, events, residual, precision, force, curvature, pull),
        *(np.empty((size, size)), step, trial, np.empty((size, _TILE)), np.zeros(1, _STATE)),
    )


@kernel
def maximise(
    simplex: Simplex, model: Model, weights: Floats, tau: float, search: Search, point: Floats
) -> tuple[int, float]:
    """Move `point` to the maximum. Give a status, and minus the log-likelihood less a constant."""
    return _descend(by_reference(simplex), by_reference(model), weights, tau, search, point)


@step_kernel
def _descend(
    simplex: Simplex, model: Model, weights: Floats, tau: float, search: Search, point: Floats
) -> tuple[int, float]:
    state, first, step = model.state[0], len(model.spread), model.step
    beta = point[first:]
    loss = _evaluate(model, weights, tau, point)
    reach, idle = state.weight / state.firmness / (tau * (1 - tau)), 0
    for _ in range(search.steps):
        resolution = 10 * RESIDUAL_TOLERANCE * max(np.sqrt(dot(beta, beta)), 1.0)
        if state.sharpest * resolution > 1:
            return UNBOUNDED, loss
        _differentiate(model, weights)
        _factorise(model)
        finest = max(_WALL * reach / _KNOT_RATIO ** (search.knots - 2), resolution)
        _lay_out(simplex, model, weights, beta, finest, search.knots)
        if optimise(simplex) != OPTIMAL:
            return STALLED, loss
        _read_step(model, simplex.beta, beta)
        noise = 1e-13 * (abs(loss) + state.weight)
        lower = _advance(model, weights, tau, point, loss + noise)
        idle = idle + 1 if lower > loss - noise else 0
        loss, scale = lower, state.weight / state.firmness
        reach = max(np.sqrt(dot(step[first:], step[first:])), finest)
        reach = max(scale * np.sqrt(dot(step[:first], step[:first])), reach)
        if reach < search.tolerance * scale or idle == 5:
            return OPTIMAL, loss
    return STALLED, loss


@step_kernel
def _evaluate(model: Model, weights: Floats, tau: float, point: Floats) -> float:
    """The loss at a point. Each row's share of its derivatives is left in the workspace."""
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
def _differentiate(model: Model, weights: Floats) -> None:
    """The pull, and the part of the Hessian's lower triangle that cannot be negative."""
    x, spread, first, tile = model.rows.x, model.spread, len(model.spread), model.tile
    force, residual, censored = model.force, model.residual, model.rows.censored
    hessian, size = model.hessian, len(model.pull)
    for j in range(size):
        model.pull[j] = dot(force, x[j - first]) if j >= first else 0.0
        for k in range(size):
            hessian[j, k] = 0.0
    for j in range(first):
        for k in range(j + 1):
            left, right, pull, deaths, stiffness = spread[j], spread[k], 0.0, 0.0, 0.0
            for i in range(len(force)):
                stress, death = force[i] * residual[i], weights[i] * (1 - censored[i])
                pull += (stress - death) * left[i]
                deaths += death
                stiffness += (max(stress, 0.0) + 0.01 * death) * left[i] * right[i]
            model.pull[j], hessian[j, k] = pull, stiffness
    # This makes one common scale's curvature exact at the maximum, and its steps short elsewhere.
    factor = (deaths + max(model.pull[0], 0.0)) / hessian[0, 0]
    for j in range(first):
        for k in range(j + 1):
            hessian[j, k] *= factor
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


@step_kernel
def _factorise(model: Model) -> None:
    """Turn the Hessian into L D L', and fold the scale's best response into the plane's pull."""
    hessian, pull, first, state = model.hessian, model.pull, len(model.spread), model.state[0]
    for k in range(len(pull)):
        typical = state.weight if k < first else state.firmness**2 / state.weight
        hessian[k, k] = max(hessian[k, k], 0.0) + 1e-12 * typical
        if k < first and abs(pull[k]) < 2e-11 * state.weight:
            pull[k] = 0.0
        for j in range(len(pull) - 1, k, -1):
            ratio = hessian[j, k] / hessian[k, k]
            for i in range(k + 1, j + 1):
                hessian[j, i] -= ratio * hessian[i, k]
            hessian[j, k] = ratio
            pull[j] -= ratio * pull[k] if k < first else 0.0


@step_kernel
def _lay_out(
    simplex: Simplex, model: Model, weights: Floats, beta: Floats, finest: float, knots: int
) -> None:
    """Set up one step's program, with the plane held at `beta`."""
    program, first, direction = simplex.rows, len(model.spread), simplex.direction
    for at, row in enumerate(model.events):
        simplex.kink[at] = weights[row] * model.precision[row]
        simplex.side[at] = 1.0 if model.force[row] > 0 else -1.0
    at = len(model.events)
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
    select_members(program, simplex.band, simplex.beta, int(simplex.state[0].wanted))
    load_members(program, simplex.band, simplex.side)
    measure_residuals(simplex.band, simplex.beta)


@step_kernel
def _read_step(model: Model, target: Floats, beta: Floats) -> None:
    step, hessian, first = model.step, model.hessian, len(model.spread)
    for k in range(len(beta)):
        step[first + k] = target[k] - beta[k]
    for k in range(first - 1, -1, -1):
        step[k] = model.pull[k] / hessian[k, k]
        for j in range(k + 1, len(step)):
            step[k] -= hessian[j, k] * step[j]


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
