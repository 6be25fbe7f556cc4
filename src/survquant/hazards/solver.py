"""Newton's method for the estimating equations, and what to say when it cannot finish."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from survquant.arrays import Bools, Floats
from survquant.data.rank import refuse_redundant
from survquant.errors import InputError
from survquant.hazards.problem import Problem, product
from survquant.hazards.sweep import Sweep
from survquant.inference.damped_newton import newton
from survquant.kernels.blas import single_blas_thread

# Steps are measured in log hazard ratios per standard deviation within the risk sets.
_STEP_TOLERANCE = 1e-8
_LONGEST_STEP = 10.0
# If the solver fails, a coefficient beyond this size is taken to be infinite.
_HUGE = 25.0
# The gain in log likelihood, per event, below which it is flat.
_FLAT = 1e-12
# A covariate's value is far if it lies `_FAR` times further from the median than is typical. Such a
# value slows Newton's method, so it is looked for only in a fit of over `_SLOW` iterations.
_FAR, _SLOW = 1e6, 10

Point = Any
"""A sweep, or anything else with its `problem`, `coefficients`, `score` and `log_likelihood`."""


@dataclass(frozen=True, eq=False)
class Solution:
    """Where the solver ended.

    Attributes:
        coefficients: Its last values, all finite.
        infinite: Which of them grow without bound.
        converged: Whether the others settled.
        sweep: The sweep at those values.
        scale: The standard deviation, within the risk sets, of what each one multiplies.
    """

    coefficients: Floats
    infinite: Bools
    converged: bool
    iterations: int
    sweep: Sweep
    scale: Floats

    @property
    def usable(self) -> Bools:
        return ~self.infinite & self.converged

    @property
    def estimate(self) -> Floats:
        """The coefficients as they are reported."""
        finite = np.where(self.converged, self.coefficients, np.nan)
        return np.where(self.infinite, np.copysign(np.inf, self.coefficients), finite)


@single_blas_thread()
def solve(problem: Problem) -> Solution:
    """Fit a model from zero. A coefficient that the risk sets cannot identify is an error."""
    sweeps = [Sweep(problem, np.zeros(len(problem.effects)))]
    scale = identify(sweeps[0])
    free = np.ones(len(scale), dtype=bool)
    solution = Solution(*climb(sweeps.pop(), free, scale, partial(attempt, problem)), scale)
    if solution.iterations > _SLOW:
        _refuse_far_values(solution)
    return solution


@single_blas_thread()
def refit(problem: Problem, start: Floats, free: Bools, scale: Floats) -> Solution:
    """Solve the equations of the free coefficients, with the others held at their start."""
    if (sweep := attempt(problem, start)) is None:
        return Solution(start, free & False, False, 0, Sweep(problem, 0 * start), scale)
    return Solution(*climb(sweep, free, scale, partial(attempt, problem)), scale)


def identify(sweep: Sweep) -> Floats:
    """Refuse coefficients that carry no information, and return the scale of each."""
    information, parts = _information(sweep)
    lost = np.flatnonzero(information.diagonal() <= 1e-11 * parts)
    information[lost, lost] = 0
    refuse_redundant(information, sweep.problem.names, " among those at risk at each event")
    return np.sqrt(np.diag(information) / sweep.problem.deaths.sum())


def _information(sweep: Sweep) -> tuple[Floats, Floats]:
    """The information, and for each coefficient the size of the sums that it is a difference of.

    Information that is tiny beside those sums is only rounding error.
    """
    problem = sweep.problem
    symmetric, parts = problem.has_likelihood, np.empty(len(problem.effects))
    for block in problem.blocks:
        again = None if symmetric else block.weights
        deaths = sweep.deaths(product(block.shape, block.shape, block.weights, again))
        parts[block.at] = (deaths @ np.square(sweep.mean))[block.columns]
    return (sweep.jacobian if symmetric else sweep.score_variance).copy(), parts


def _refuse_far_values(solution: Solution) -> None:
    """Refuse a covariate with a value so far out that rounding hides how the others differ."""
    problem = solution.sweep.problem
    information, parts = _information(solution.sweep)
    for at in np.flatnonzero(~solution.usable | (information.diagonal() <= 1e-13 * parts)):
        name, column = problem.effects[at][:2]
        values = problem.x[:, column]
        distances = np.abs(values - np.median(values))
        if distances.max() > _FAR * np.median(distances[distances > 0]):
            far = values[distances.argmax()] + problem.centre[column]
            raise InputError(
                f"{name!r} has the value {far:.6g}, too far from the others for an accurate fit. "
                "If it is a code for missing, leave those cells empty. Otherwise take a logarithm."
            )


def attempt(problem: Problem, coefficients: Floats) -> Sweep | None:
    """The sweep, unless the coefficients are too large for floating point."""
    with np.errstate(all="ignore"), suppress(OverflowError):
        sweep = Sweep(problem, coefficients)
        if np.isfinite(sweep.log_likelihood + sweep.score.sum() + sweep.hazard.max()):
            return sweep
    return None


def divide(matrix: Floats, right: Floats) -> Floats:
    """matrix⁻¹ right, whatever the units of the coefficients. A flat direction gets zero."""
    size = np.sqrt(np.abs(matrix.diagonal()))
    size[size == 0] = 1
    balanced, scaled = matrix / size / size[:, None], (right.T / size).T
    try:
        answer = np.linalg.solve(balanced, scaled)
    except np.linalg.LinAlgError:
        answer = np.linalg.lstsq(balanced, scaled)[0]
    return (answer.T / size).T


def _newton_step(sweep: Sweep, free: Bools) -> Floats:
    if free.all():
        return divide(sweep.jacobian, sweep.score)
    step, at = np.zeros(len(free)), np.flatnonzero(free)
    step[at] = divide(sweep.jacobian[at[:, None], at], sweep.score[at])
    return step


def climb(
    point: Point,
    free: Bools,
    scale: Floats,
    evaluate: Callable[[Floats], Point | None],
    newton_step: Callable[[Point, Bools], Floats] = _newton_step,
) -> tuple[Floats, Bools, bool, int, Point]:
    """Newton's method from a sweep or its like. It returns the first fields of a `Solution`."""
    problem, none = point.problem, np.zeros(len(free), dtype=bool)
    events = float(problem.deaths.sum())

    def merit(point: Point) -> float:
        if problem.has_likelihood:
            return point.log_likelihood
        return -float(np.sum((point.score[free] / scale[free]) ** 2))

    def line(point: Point, step: Floats) -> Callable[[float], Point | None]:
        """Accept a share of the step if it lowers the merit by no more than rounding error."""
        here, floor = point.coefficients, merit(point)
        floor -= 1e-13 * (abs(floor) + events) * problem.has_likelihood
        longest = max(_LONGEST_STEP, np.abs(here * scale).max())
        step = step * min(1, longest / np.abs(step * scale).max())

        def along(share: float) -> Point | None:
            trial = evaluate(here + share * step)
            return trial if trial is not None and merit(trial) >= floor else None

        return along

    previous, was_flat = np.zeros(len(free)), False
    steps = newton(point, lambda point: newton_step(point, free), line)
    for iteration, point, step in steps:
        here, size = point.coefficients, np.abs(step) * scale
        if size.max(initial=0) < _STEP_TOLERANCE:
            return here + step, none, True, iteration, point
        is_flat = abs(step @ point.score) < _FLAT * events
        if is_flat and was_flat:
            # Near a finite root the steps shrink quadratically. Towards infinity they do not.
            return here, (size > 0.3 * previous) & (size > 1e-4), True, iteration, point
        previous, was_flat = size, is_flat
        del point  # holding two sweeps at once would double the memory
    return here, free & (np.abs(here) * scale > _HUGE), False, iteration, evaluate(here)
