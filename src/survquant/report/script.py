"""Makes library calls and writes them down, so that a report's code is what made its numbers."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

import numpy as np

import survquant
from survquant.inference.display import printable
from survquant.inference.result import Result

_LONGEST_CALL = 72
_ENDING = """
if __name__ == "__main__":
    for name, table in tables.items():
        sq.export(table, f"reproduced/{name}.csv")
    for name, figure in figures.items():
        sq.export(figure, f"reproduced/{name}.png")
"""


@dataclass(frozen=True, eq=False)
class Step:
    """A value and the Python expression that gives it.

    `sources` are the intermediate values of a chain of calls, such as the fit behind a table.
    `has_incomplete_rows` marks a value that also draws on rows with gaps, as imputations do.
    """

    value: Any
    code: str
    sources: tuple[Any, ...] = ()
    has_incomplete_rows: bool = False

    def get(self, attribute: str) -> "Step":
        return self._then(getattr(self.value, attribute), attribute)

    def call(self, method: str, /, *arguments: Any, **options: Any) -> "Step":
        """Call a method of the value. Options that are None are left out."""
        given = _given(options)
        value = getattr(self.value, method)(
            *map(_value, arguments), **{name: _value(option) for name, option in given.items()}
        )
        words = spelled(*arguments, **options)
        inside = ", ".join(words)
        if words and len(self.code) + len(method) + len(inside) > _LONGEST_CALL:
            inside = "".join(f"\n    {word}," for word in words) + "\n"
        steps = list(_steps([*arguments, *given.values()]))
        # A step without sources was assigned to a variable, which already collected its notes.
        inputs = (source for one in steps if one.sources for source in (*one.sources, one.value))
        step = self._then(value, f"{method}({inside})", *inputs)
        return step.with_incomplete_rows() if any(s.has_incomplete_rows for s in steps) else step

    def with_incomplete_rows(self) -> "Step":
        return replace(self, has_incomplete_rows=True)

    def _then(self, value: Any, code: str, *inputs: Any) -> "Step":
        sources = (*self.sources, self.value, *inputs)
        return Step(value, f"{self.code}.{code}", sources, self.has_incomplete_rows)


LIBRARY = Step(survquant, "sq")


@dataclass
class Script:
    """Lines of code. Users' text enters them only as a literal, or as a comment of one line.

    `results` holds every result that the code makes, so that no note of theirs is lost.
    """

    lines: list[str] = field(
        default_factory=lambda: ["import survquant as sq", "", "tables, figures = {}, {}"]
    )
    results: list[Result] = field(default_factory=list)
    _names: dict[Step, str] = field(default_factory=dict)

    def imported(self, module: ModuleType, name: str) -> Step:
        """Import a module at the top of the code, under a name that then stands for it."""
        line = f"import {module.__name__} as {name}"
        if line not in self.lines:
            self.lines.insert(1, line)
        return Step(module, name)

    def comment(self, words: str) -> None:
        if self.lines[-1].startswith("#"):  # a heading with no code under it
            del self.lines[-2:]
        self.lines += ["", f"# {printable(words)}"]

    def keep(self, name: str, step: Step, *, noted: bool = True) -> Step:
        """Assign a step to a variable, which then stands for it.

        The notes of any fit in the step reach the report unless `noted` is false. That is for a fit
        that only supplies counts, whose notes concern estimates that are never shown.
        """
        is_shared = step in self._names  # Its notes then belong in this section too.
        self.lines.append(f"{name} = {self._names.get(step, step.code)}")
        self._names = {one: old for one, old in self._names.items() if old != name} | {step: name}
        for value in (*step.sources, step.value):
            if noted and isinstance(value, Result) and (is_shared or value not in self.results):
                self.results.append(value)
        return replace(step, code=name, sources=())

    def text(self) -> str:
        lines = self.lines[:-2] if self.lines[-1].startswith("#") else self.lines
        return "\n".join([*lines, _ENDING])


def spelled(*arguments: Any, **options: Any) -> tuple[str, ...]:
    """The code of each of a call's arguments."""
    named = (f"{name}={_spell(to)}" for name, to in _given(options).items())
    return (*map(_spell, arguments), *named)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: option for name, option in options.items() if option is not None}


def _steps(argument: Any) -> Iterator[Step]:
    """The steps within an argument."""
    if isinstance(argument, dict | list):
        for one in argument.values() if isinstance(argument, dict) else argument:
            yield from _steps(one)
    elif isinstance(argument, Step):
        yield argument


def _value(argument: Any) -> Any:
    if isinstance(argument, dict):
        return {name: _value(one) for name, one in argument.items()}
    if isinstance(argument, list):
        return [_value(one) for one in argument]
    return argument.value if isinstance(argument, Step) else argument


def _spell(argument: Any) -> str:
    if isinstance(argument, Step):
        return argument.code
    if isinstance(argument, np.ndarray | np.generic):
        return _spell(argument.tolist())
    if isinstance(argument, Mapping):
        return "{" + ", ".join(f"{_spell(k)}: {_spell(v)}" for k, v in argument.items()) + "}"
    if isinstance(argument, Collection) and not isinstance(argument, str):
        return f"[{', '.join(map(_spell, argument))}]"
    return repr(argument if isinstance(argument, int | float) else str(argument))
