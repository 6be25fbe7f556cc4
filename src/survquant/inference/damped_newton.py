"""Newton's method with step halving, for every model that sets a score to zero."""

from collections.abc import Callable, Iterator
from typing import TypeVar

Point = TypeVar("Point")
Step = TypeVar("Step")

_MOST_TRIALS = 200
_MOST_HALVINGS = 40


def newton(
    point: Point,
    step_from: Callable[[Point], Step],
    line: Callable[[Point, Step], Callable[[float], Point | None]],
) -> Iterator[tuple[int, Point, Step]]:
    """Yield each iteration's number, point and full step, until the caller is content with one.

    If the iteration ends by itself, it has failed: no share of a step helps, or time has run out.

    Args:
        point: The start: parameters, with the derivatives that the model works out there.
        step_from: Gives the full Newton step from a point.
        line: Gives a function from a share of that step to the point there, or None if it is worse.
    """
    iteration = trials = 0
    while trials < _MOST_TRIALS:
        iteration, step = iteration + 1, step_from(point)
        yield iteration, point, step
        along = line(point, step)
        del point  # a point can be as large as the data, so two are never held at once
        for halvings in range(_MOST_HALVINGS):
            trials += 1
            if (found := along(0.5**halvings)) is not None:
                break
        else:
            return
        point, found = found, None
