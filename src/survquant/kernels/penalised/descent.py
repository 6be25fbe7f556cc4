"""Minimises a convex loss plus an elastic-net penalty, over a working set of columns.

While no coefficient changes sign, the penalty is smooth. So each iteration takes a limited-memory
BFGS step in the coefficients that are free to move, and stops any that would cross zero there
(Andrew and Gao 2007). It needs no second derivatives, and correlated markers do not slow it as
they do coordinate descent. It ends on the optimality conditions themselves.
"""

from typing import NamedTuple

import numpy as np

from survquant.arrays import Bools, Floats, Ints, Singles
from survquant.kernels.jit import inline_kernel, vector_kernel
from survquant.kernels.penalised.losses import Loss, evaluate, smooth_step
from survquant.kernels.penalised.single_precision import add_columns, correlate

_MEMORY = 8
_MOST_ITERATIONS = 5_000
_MOST_TRIALS = 60
# A column at zero joins the iterations if its gradient is this close to its penalty.
_NEARLY = 0.97


class Steps(NamedTuple):
    """The problems to solve in turn: one for Cox, and one for each tau of a quantile process.

    Attributes:
        increments: What each step adds to the hazard of a row that is still at risk.
        on_grid: Whether later steps build on this one. Others are taus between grid points.
        strengths: The factor by which each step multiplies the penalties.
        tolerances: The violation of the optimality conditions that each step may leave.
    """

    increments: Floats
    bandwidths: Floats
    on_grid: Bools
    strengths: Floats
    tolerances: Floats


class Penalty(NamedTuple):
    """The columns in use, and for each the multipliers of |β| and of β² / 2."""

    members: Ints
    lasso: Floats
    ridge: Floats


class Progress(NamedTuple):
    """Where a process stands after its last step on the grid.

    Attributes:
        hazard: Each row's cumulative hazard so far.
        at_risk: Each row's smoothed indicator of lying above its fitted percentile.
        stride: One number: the length of a step per unit of gradient, from the last curvature seen.
    """

    hazard: Floats
    at_risk: Floats
    predictor: Floats
    stride: Floats


@vector_kernel
def solve_steps(
    columns: Singles,
    loss: Loss,
    penalty: Penalty,
    steps: Steps,
    progress: Progress,
    coefficients: Floats,
    slopes: Floats,
) -> int:
    """Replace a guess at each step's coefficients by the solution, and count the steps solved.

    Each guess is first moved by as much as the one before it had to move. `slopes` gets each
    step's derivatives of the loss, from which the caller checks the columns that were left out.
    """
    size, count = len(penalty.members), len(loss.weights)
    moved, start, predictor = np.zeros(size), np.empty(size), np.empty(count)
    scaled = Penalty(penalty.members, np.empty(size), np.empty(size))
    for step in range(len(coefficients)):
        guess, bandwidth = coefficients[step], steps.bandwidths[step]
        for at in range(size):
            scaled.lasso[at] = penalty.lasso[at] * steps.strengths[step]
            scaled.ridge[at] = penalty.ridge[at] * steps.strengths[step]
            start[at] = guess[at] + moved[at]
            if penalty.lasso[at] > 0 and start[at] * guess[at] < 0:
                start[at] = 0.0
        for row in range(len(loss.hazard)):
            loss.hazard[row] = progress.hazard[row] + steps.increments[step] * progress.at_risk[row]
        for row in range(count):
            predictor[row] = loss.offset[row]
        add_columns(columns, penalty.members, start, predictor)
        stride = _minimise(
            columns, loss, bandwidth, scaled, steps.tolerances[step], progress.stride[0],
            start, predictor, slopes[step],
        )  # fmt: skip
        if not stride > 0:
            return step
        if steps.on_grid[step]:
            progress.stride[0] = stride
            for at in range(size):
                moved[at] = start[at] - guess[at]
            for row in range(len(loss.hazard)):
                progress.hazard[row], progress.predictor[row] = loss.hazard[row], predictor[row]
                gap = (loss.response[row] - predictor[row]) * (1 / bandwidth)
                progress.at_risk[row] = smooth_step(gap)
        for at in range(size):
            guess[at] = start[at]
    return len(coefficients)


@inline_kernel
def _steepest(coefficient: float, gradient: float, lasso: float) -> float:
    """The derivative of the penalised loss in the direction in which it falls, or 0 if neither."""
    if coefficient > 0 or (coefficient == 0 and gradient < -lasso):
        return gradient + lasso
    return gradient - lasso if coefficient < 0 or gradient > lasso else 0.0


@inline_kernel
def _minimise(
    columns: Singles,
    loss: Loss,
    bandwidth: float,
    penalty: Penalty,
    tolerance: float,
    stride: float,
    coefficients: Floats,
    predictor: Floats,
    slopes: Floats,
) -> float:
    """Solve one step in place. Returns the last stride, or NaN on failure.

    Most of a working set stays at zero, so the iterations leave those columns out until the end.
    """
    size, left = len(coefficients), _MOST_ITERATIONS
    places, members = np.empty(size, np.int64), np.empty(size, np.int64)
    gradient, live = np.empty(size), np.empty((4, size))
    value = evaluate(loss, bandwidth, predictor, slopes)
    while left > 0:
        correlate(columns, penalty.members, slopes, gradient)
        count, worst = 0, 0.0
        for at in range(size):
            lasso, ridge, beta = penalty.lasso[at], penalty.ridge[at], coefficients[at]
            smooth = gradient[at] + ridge * beta
            worst = max(worst, abs(_steepest(beta, smooth, lasso)))
            if beta != 0 or abs(smooth) >= _NEARLY * lasso:
                places[count], members[count] = at, penalty.members[at]
                live[0, count], live[1, count] = lasso, ridge
                live[2, count], live[3, count] = beta, smooth
                count += 1
        if worst <= tolerance:
            return stride if np.isfinite(value) else np.nan
        moving = Penalty(members[:count], live[0][:count], live[1][:count])
        value, stride, used = _iterate(
            columns, loss, bandwidth, moving, tolerance, stride, left, value,
            live[2][:count], live[3][:count], predictor, slopes,
        )  # fmt: skip
        left -= max(used, 1)
        for at in range(count):
            coefficients[places[at]] = live[2, at]
        if count == size and left > 0:
            return stride
    return np.nan


@vector_kernel
def _iterate(
    columns: Singles,
    loss: Loss,
    bandwidth: float,
    penalty: Penalty,
    tolerance: float,
    stride: float,
    most: int,
    value: float,
    beta: Floats,
    gradient: Floats,
    predictor: Floats,
    slopes: Floats,
) -> tuple[float, float, int]:
    """Quasi-Newton iterations. Returns the loss, the stride, and how many: `most` on failure."""
    size, lasso, ridge = len(beta), penalty.lasso, penalty.ridge
    moves, turns = np.empty((_MEMORY, size)), np.empty((_MEMORY, size))
    steepest, free, direction = np.empty(size), np.empty(size), np.empty(size)
    trial, fresh = np.empty(size), np.empty(size)
    for iteration in range(most):
        worst = 0.0
        for at in range(size):
            steepest[at] = _steepest(beta[at], gradient[at], lasso[at])
            free[at] = 1.0 if beta[at] != 0 or steepest[at] != 0 or lasso[at] == 0 else 0.0
            worst = max(worst, abs(steepest[at]))
        if worst <= tolerance:
            return value, stride, iteration
        stride = _quasi_newton(moves, turns, iteration, free, stride, steepest, direction)
        for at in range(size):
            if beta[at] == 0 and lasso[at] > 0 and direction[at] * steepest[at] >= 0:
                direction[at] = 0.0
        value = _search(
            columns, loss, bandwidth, penalty, value, beta, steepest, direction, trial,
            predictor, slopes,
        )  # fmt: skip
        if np.isnan(value):
            break
        correlate(columns, penalty.members, slopes, fresh)
        move, turn = moves[iteration % _MEMORY], turns[iteration % _MEMORY]
        for at in range(size):
            smooth = fresh[at] + ridge[at] * trial[at]
            move[at], turn[at] = trial[at] - beta[at], smooth - gradient[at]
            beta[at], gradient[at] = trial[at], smooth
    return value, stride, most


@inline_kernel
def _quasi_newton(
    moves: Floats,
    turns: Floats,
    made: int,
    free: Floats,
    stride: float,
    steepest: Floats,
    direction: Floats,
) -> float:
    """Fill `direction` by the two-loop recursion of L-BFGS, and return the new stride.

    `moves` are the last changes in the coefficients, and `turns` those in the gradient.
    """
    size, kept = len(free), min(made, _MEMORY)
    shares, inverses, is_scaled = np.zeros(_MEMORY), np.zeros(_MEMORY), False
    for at in range(size):
        direction[at] = -steepest[at]
    for back in range(kept):
        move, turn = moves[(made - 1 - back) % _MEMORY], turns[(made - 1 - back) % _MEMORY]
        curvature = turned = length = along = 0.0
        for at in range(size):
            curvature += free[at] * move[at] * turn[at]
            turned += free[at] * turn[at] * turn[at]
            length += move[at] * move[at]
            along += move[at] * direction[at]
        if curvature > 1e-9 * length + 1e-6 * np.sqrt(length * turned):
            inverses[back], shares[back] = 1 / curvature, along / curvature
            if not is_scaled:
                stride, is_scaled = curvature / turned, True
            for at in range(size):
                direction[at] -= shares[back] * free[at] * turn[at]
    for at in range(size):
        direction[at] *= stride
    for back in range(kept - 1, -1, -1):
        move, turn = moves[(made - 1 - back) % _MEMORY], turns[(made - 1 - back) % _MEMORY]
        along = 0.0
        for at in range(size):
            along += turn[at] * direction[at]
        amount = shares[back] - along * inverses[back]
        for at in range(size):
            direction[at] += amount * free[at] * move[at]
    return stride


@inline_kernel
def _search(
    columns: Singles,
    loss: Loss,
    bandwidth: float,
    penalty: Penalty,
    value: float,
    beta: Floats,
    steepest: Floats,
    direction: Floats,
    trial: Floats,
    predictor: Floats,
    slopes: Floats,
) -> float:
    """Move the predictor along a direction until the objective falls. NaN if it never does."""
    size, count, lasso, ridge = len(beta), len(predictor), penalty.lasso, penalty.ridge
    change, reached, held = np.zeros(count), np.empty(count), np.empty(size)
    add_columns(columns, penalty.members, direction, change)
    first_zero = np.inf
    for at in range(size):
        if lasso[at] > 0 and beta[at] * direction[at] < 0:
            first_zero = min(first_zero, -beta[at] / direction[at] * (1 + 1e-12))
    share, may_grow, rounding = 1.0, True, 1e-14 * (1 + abs(value))
    for _ in range(_MOST_TRIALS):
        promised = charged = 0.0
        for at in range(size):
            aim = beta[at] + share * direction[at]
            trial[at] = 0.0 if lasso[at] > 0 and aim * beta[at] < 0 else aim
            held[at] = trial[at] - aim
            promised += steepest[at] * (trial[at] - beta[at])
            charged += lasso[at] * (abs(trial[at]) - abs(beta[at]))
            charged += 0.5 * ridge[at] * (trial[at] + beta[at]) * (trial[at] - beta[at])
        for row in range(count):
            reached[row] = predictor[row] + share * change[row]
        if share >= first_zero:
            add_columns(columns, penalty.members, held, reached)
        found = evaluate(loss, bandwidth, reached, slopes)
        gain = found - value + charged
        if may_grow and gain < 0.9 * promised < -1e3 * rounding and share < first_zero:
            share *= 4  # the loss is straight here, as it is between two events far apart
        elif gain <= 1e-4 * min(promised, 0.0) + rounding and np.isfinite(found):
            for row in range(count):
                predictor[row] = reached[row]
            return found
        else:
            # Stop at the first coefficient to reach zero, or it would approach zero for ever.
            share, may_grow = max(share / 3, first_zero) if share > first_zero else share / 3, False
    return np.nan
