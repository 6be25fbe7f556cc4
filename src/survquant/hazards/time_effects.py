"""Reads `time_effects`: which terms' effects change with time, and how."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from survquant.arrays import Floats
from survquant.data.arguments import read_numbers
from survquant.data.design import Design
from survquant.errors import InputError, check_choice
from survquant.hazards.problem import Problem

Shape = str | Sequence[float] | Callable[[Floats], ArrayLike]
TimeEffects = Mapping[str, Shape]

MAX_STEPS = 30
MAX_SMOOTH_SHAPES = 3


def add_time_effects(problem: Problem, design: Design, wanted: TimeEffects | None) -> Problem:
    """The problem with a further coefficient for each chosen column and function of time."""
    if wanted is None:
        return problem
    if not isinstance(wanted, Mapping):
        raise InputError('time_effects maps terms to shapes, as in {"age": "log", "arm": [365]}.')
    shapes: dict[bytes, Floats] = {}
    effects = list(problem.effects)
    for term, shape in wanted.items():
        pieces = list(_pieces(shape, problem.sets.times, term))
        for effect in (problem.effects[column] for column in design.columns_of(term)):
            for label, values in pieces:
                shapes.setdefault(values.tobytes(), values)
                place = list(shapes).index(values.tobytes()) + 1
                effects.append(effect._replace(name=f"{effect.name}:{label}", shape=place))
    if sum(len(np.unique(values)) > 2 for values in shapes.values()) > MAX_SMOOTH_SHAPES:
        raise InputError(
            f"time_effects may use at most {MAX_SMOOTH_SHAPES} different functions of time, apart "
            "from steps. Let several terms share one."
        )
    return replace(problem, effects=tuple(effects), shapes=(None, *shapes.values()))


def _pieces(shape: Shape, times: Floats, term: str) -> Iterator[tuple[str, Floats]]:
    if isinstance(shape, str):
        check_choice(f"The time effect of {term!r}", shape, ("log", "linear"))
        yield ("log(time)", evaluate(np.log, times)) if shape == "log" else ("time", times)
    elif callable(shape):
        name = getattr(shape, "__name__", "")
        yield f"{name if name.isidentifier() else 'f'}(time)", evaluate(shape, times)
    else:
        yield from _steps(np.unique(read_numbers(f"The steps of {term!r}", shape)), times, term)


def evaluate(function: Callable[[Floats], ArrayLike], times: Floats) -> Floats:
    """A function of time at the event times, where it must be finite."""
    with np.errstate(all="ignore"):
        values = np.array(function(times.copy()), dtype=np.float64)
    if values.shape != times.shape:
        raise InputError("A function of time must take an array and return one of the same length.")
    if not (finite := np.isfinite(values)).all():
        raise InputError(
            f"The function of time is not finite at the event time {times[~finite][0]:g}. "
            "Use one that is, such as numpy.log1p where there are events at time zero."
        )
    return values


def _steps(cuts: Floats, times: Floats, term: str) -> Iterator[tuple[str, Floats]]:
    if len(cuts) > MAX_STEPS:
        raise InputError(f"The effect of {term!r} may have at most {MAX_STEPS} steps.")
    period = np.searchsorted(cuts, times)
    edges = [-np.inf, *cuts, np.inf]
    for at in range(len(cuts) + 1):
        low, high = edges[at : at + 2]
        label = f"time>{low:g}" if at == len(cuts) else f"{low:g}<time<={high:g}"
        if not (period == at).any():
            raise InputError(
                f"No event has {label.removeprefix('-inf<')}, so the effect of {term!r} cannot be "
                f"estimated there. The events run from {times.min():g} to {times.max():g}."
            )
        if at:
            yield label, 1.0 * (period == at)
