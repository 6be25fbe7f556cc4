"""Columns, terms and coefficients in the words of a paper.

Tidy tables keep the names that a formula gives, such as `TRT01P[Xanomeline]` or `log1p(nodes)`,
because programs index by them. Whatever a person reads asks a `Naming` for its words.
"""

import ast
import copy
import re
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from survquant.data.columns import Frame, as_frame
from survquant.data.design import Design, Term, short_label
from survquant.data.formula import Expression, Formula, label_of
from survquant.data.labels import value_codes, variable_labels
from survquant.data.splines_and_bands import band_labels
from survquant.errors import InputError, nearest

Labels: TypeAlias = Mapping[str, str | Mapping[Any, str]]
"""Words for columns and terms, as in `{"age": "Age"}`, and for values, as in `{"sex[1]": "Male"}`
or `{"sex": {1: "Male", 2: "Female"}}`."""

GIVEN = "given_labels"  # the key in `frame.attrs` of the labels that a user gave

_GROUPINGS = ("I", "factor", "cut", "quantile_groups", "rcs")
_STEPS = {
    "scale": "per SD",
    "log2": "per doubling",
    "log10": "per tenfold rise",
    "log": "per unit of log",
    "log1p": "per unit of log(1 + x)",
    "sqrt": "per unit of square root",
}
_SIGNS = {"<=": "≤", ">=": "≥", "==": "=", "!=": "≠", "*": "×", "-": "−"}
_SIGN = re.compile("|".join(map(re.escape, _SIGNS)))
_WORD = re.compile(r"[A-Z]?[a-z]*|\d+|CI|SD|SMD|AIC")
_OPTION = r"""\b[a-z_]+=('(\\.|[^'\\])*'|"[^"]*")"""
_PLACE = re.compile(r"_(\d+)_")


def with_labels(data: Frame, labels: Labels) -> pd.DataFrame:
    """The same table, with the words that its results use in figures and exported tables.

    They replace any labels that a Stata, SAS or SPSS file had. Names and values do not change.

    Args:
        data: A pandas, Polars or Arrow table.
        labels: Words for columns, for terms as the formula writes them, and for values:
            `{"hormon": "Hormone therapy", "hormon[0]": "No", "hormon[1]": "Yes"}`. A dict, as in
            `{"meno": {0: "Before", 1: "After"}}`, also labels a column's values.
    """
    frame, words = as_frame(data).copy(deep=False), flat_labels(labels)
    for key in words:
        column = key.partition("[")[0]
        if key not in frame.columns and column not in frame.columns and not set(column) & set("(:"):
            hint = nearest(column, frame.columns)
            raise InputError(f"labels= names {column!r}, which is not a column. {hint}")
    frame.attrs[GIVEN] = {**frame.attrs.get(GIVEN, {}), **words}
    return frame


def flat_labels(labels: Labels | None) -> dict[str, str]:
    """A user's labels, with each value's under the key `column[value]`."""
    example = 'Write it like {"age": "Age, years", "sex": {1: "Male", 2: "Female"}}.'
    if not isinstance(labels, Mapping | None):
        raise InputError(f"labels= maps names to words. {example}")
    words: dict[str, str] = {}
    for name, label in (labels or {}).items():
        if isinstance(label, Mapping):
            words |= {_key(name, value): str(text) for value, text in label.items()}
        elif isinstance(label, str):
            words[str(name)] = label
        else:
            raise InputError(f"The label of {name!r} must be text or a dict. {example}")
    return words


def labels_of(frame: pd.DataFrame, columns: Collection[str] | None = None) -> dict[str, str]:
    """The file's and the user's labels for a table's columns and values, or for some columns."""
    if not frame.attrs:
        return {}
    wanted = [name for name in (frame.columns if columns is None else columns) if name in frame]
    given, named = frame.attrs.get(GIVEN, {}), variable_labels(frame)
    words = {name: named[name] for name in wanted if named.get(name)}
    for name in wanted:
        for label, code in value_codes(frame, name).items():
            if not isinstance(frame[name].dtype, pd.CategoricalDtype):
                words[_key(name, code)] = label
            elif (
                _key(name, code) in given
            ):  # the column holds the label, and the user gave the code
                words[_key(name, label)] = given[_key(name, code)]
    others = set(frame.columns).difference(wanted)
    return words | {
        key: text
        for key, text in given.items()
        if key in wanted or others.isdisjoint([key, key.partition("[")[0]])
    }


def _key(column: object, value: object) -> str:
    return f"{column}[{int(value) if isinstance(value, float) and value.is_integer() else value}]"


@dataclass(frozen=True)
class Line:
    """A row of a paper's table of effects.

    Attributes:
        name: The coefficient, as tidy tables name it. A reference level is named likewise.
        term: Its term, as the formula writes it.
        variable: The term in words, such as "Tumour size".
        level: The level or levels that it is about, or "" for a number.
        reference: The level with which it is compared, if there is just one.
    """

    name: str
    term: str
    variable: str
    level: str = ""
    reference: str = ""
    is_reference: bool = False

    @property
    def words(self) -> str:
        """Such as "Tumour size: >50 vs ≤20"."""
        against = f" vs {self.reference}" if self.reference else ""
        return f"{self.variable}: {self.level}{against}" if self.level else self.variable


@dataclass(frozen=True, eq=False)
class Naming:
    """Words for the parts of one analysis. Whatever it does not know, it returns as it came.

    Attributes:
        labels: By column, by term, or by `column[value]`.
        formula: If given, its terms, outcome and groups can be named from their text.
        design: If given, so can its coefficients.
    """

    labels: Mapping[str, str] = field(default_factory=dict)
    formula: Formula | None = None
    design: Design | None = None

    def column(self, name: str) -> str:
        """A column's label, with its name too if another column has the same label."""
        label = self.labels.get(name, name)
        twins = (key for key, text in self.labels.items() if text == label and key != name)
        is_shared = name.isidentifier() and any(map(str.isidentifier, twins))
        return f"{label} ({name})" if is_shared else label

    def value(self, column: str, value: Hashable) -> str:
        """A value of a column."""
        plain = f"{value:.10g}" if isinstance(value, float) else str(value)
        plain = {"True": "Yes", "False": "No"}.get(plain, plain)
        return self.labels.get(_key(column, value), plain)

    def quantity(self, variable: Expression | str) -> str:
        """What a variable measures: "Age" for `age`, `rcs(age)` and `cut(age, [50])`."""
        if isinstance(variable, str):
            known = self._expressions.get(variable)
            return self.column(variable) if known is None else self.quantity(known)
        if variable.label in self.labels:
            return self.column(variable.label)
        if variable.function in _GROUPINGS and variable.arguments:
            return self.quantity(variable.arguments[0])
        return self._spelled(variable.tree)

    def variable(self, variable: Expression) -> str:
        """A variable with the step that its coefficient is for, such as "Age, per 10"."""
        if variable.label in self.labels:
            return self.column(variable.label)
        if variable.function in _STEPS and len(variable.arguments) == 1:
            return f"{self.quantity(variable.arguments[0])}, {_STEPS[variable.function]}"
        match variable.arguments[0].tree if variable.function == "I" else None:
            case ast.BinOp(ast.Name(name), ast.Div(), ast.Constant(int() | float() as step)):
                return f"{self.column(name)}, per {step:,g}"
        return self.quantity(variable)

    def level(self, variable: Expression | str, level: Hashable) -> str:
        """A level of a variable, such as "≤50" for a band of `cut`."""
        if isinstance(variable, str):
            known = self._expressions.get(variable)
            return self.value(variable, level) if known is None else self.level(known, level)
        if variable.function not in ("cut", "quantile_groups"):
            return self.value(short_label(variable), level)
        if (key := _key(short_label(variable), level)) in self.labels:
            return self.labels[key]
        if self.design is not None and variable.function == "quantile_groups":
            edges = self.design.learned.get(variable.label)
            if edges is not None:
                bands = band_labels(np.array([float(f"{edge:.4g}") for edge in edges]))
                level = f"{level} ({bands[int(str(level)[1:]) - 1]})"
        return _signs(str(level))

    def term(self, name: str) -> str:
        """A term, such as "Treatment × Sex" for `arm:sex`, or any part of the formula."""
        if name in self.labels:
            return self.column(name)
        for variables in self.formula.terms if self.formula else ():
            if name == ":".join(part.label for part in variables):
                return " × ".join(map(self.variable, variables))
        if name.endswith(":time"):
            return f"{self.term(name.removesuffix(':time'))} × time"
        return self.quantity(name)

    def coefficient(self, name: str) -> str:
        """A coefficient with what it is compared with, such as "Treatment: Drug vs Placebo"."""
        if (line := self.lines.get(name)) is not None:
            return line.words
        base, _, when = name.rpartition(":")
        if base in self.lines:  # an effect that changes with time
            return f"{self.lines[base].words}, {period(when)}"
        variable, _, level = name.removesuffix("]").partition("[")
        if (
            level
            and "]" not in level
            and (variable in self._expressions or variable in self.labels)
        ):
            return self.setting({variable: level})
        return self._as_setting(name) or self.term(name)

    def coefficients(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self.coefficient(name) for name in names}

    def measure(self, label: str) -> str:
        """What a model's effects measure, such as "Hazard ratio" or "Difference in time"."""
        start, found, response = label.partition("Difference in ")
        return start + found + self.quantity(response)

    def group(self, label: Hashable) -> str:
        """A group of a curve: one level, or several as in `sex=male, stage=2`."""
        return self._level_among(self.grouped_by, label)

    @property
    def grouped_by(self) -> tuple[Expression, ...]:
        """The variables of a curve's formula, or the treatment in one such as `treated ~ age`."""
        if self.formula is None:
            return ()
        left = self.formula.outcome
        if left is None or left.function in ("Surv", "Interval"):
            return self.formula.variables
        return (left,)

    def stratum(self, label: Hashable) -> str:
        return self._level_among(self.formula.strata if self.formula else (), label)

    def _level_among(self, variables: tuple[Expression, ...], label: Hashable) -> str:
        if len(variables) == 1:
            return self.level(variables[0], label)
        return self._as_setting(str(label)) or str(label)

    def _as_setting(self, label: str) -> str:
        """The words for a label such as `sex=male, stage=2`, or "" if it is not one."""
        names = {*self._expressions, *(self.formula.columns if self.formula else ())}
        before, *pairs = re.split(f"(?:^|, )({'|'.join(map(re.escape, names))})=", label)
        return (
            ""
            if before or not names
            else self.setting(dict(zip(pairs[::2], pairs[1::2], strict=True)))
        )

    def cause(self, value: Hashable) -> str:
        """One of the competing causes."""
        outcome = self.formula.outcome if self.formula else None
        return self.value(outcome.columns[-1], value) if outcome else str(value)

    def sentence(self, text: str, titles: Mapping[str, str] | None = None) -> str:
        """A note, with words for each name in it that could not be a word of its own.

        `titles` are other words for some coefficients. An option that the note offers, such as
        `where='age_at_entry > 40'`, stays as it must be typed.
        """
        names = {name: self.quantity(name) for name in self._expressions}
        names |= {name: self.column(name) for name in self.labels if "[" not in name}
        names |= {name: line.words for name, line in self.lines.items() if "[" in name}
        names |= {name: words for name, words in (titles or {}).items() if "[" in name}
        names = {name: words for name, words in names.items() if not _WORD.fullmatch(name)}
        # Words that are already in the note stay as they are, even if they hold a name.
        names = {words: words for words in self.labels.values() if words} | names
        pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        found = rf"{_OPTION}|(?<!\w)({pattern})(?!\w)"
        return re.sub(found, lambda name: names.get(name[0], name[0]), text)

    def setting(self, values: Mapping[Any, Hashable]) -> str:
        """Some variables' values, such as "Sex: Male, Stage: 2"."""
        pairs = values.items()
        return ", ".join(f"{self.quantity(part)}: {self.level(part, at)}" for part, at in pairs)

    def groups(self) -> str:
        """What the groups of a curve are groups of."""
        return ", ".join(map(self.quantity, self.grouped_by))

    @cached_property
    def lines(self) -> dict[str, Line]:
        """The design's coefficients in order, with each factor's reference before its others."""
        design = self.design
        if design is None:
            return {}
        return {line.name: line for term in design.terms for line in self._lines(term, design)}

    def _lines(self, term: Term, design: Design) -> Iterator[Line]:
        names = [design.names[at] for at in term.columns]
        heading, reference = self.term(term.name), ""
        if len(term.variables) == 1:
            (variable,) = term.variables
            levels = design.levels.get(variable.label) or self._two_values(variable)
            if levels and len(levels) > len(names):
                reference, name = self.level(variable, levels[0]), short_label(variable)
                yield Line(_key(name, levels[0]), term.name, heading, reference, is_reference=True)
        for name, pieces in zip(names, term.cells(), strict=True):
            parts = (self._piece(*one, design) for one in zip(term.variables, pieces, strict=True))
            yield Line(name, term.name, heading, " × ".join(filter(None, parts)), reference)

    def _piece(self, variable: Expression, piece: int, design: Design) -> str:
        if levels := design.levels.get(variable.label):
            return self.level(variable, levels[piece])
        if variable.function == "rcs":
            return f"spline term {piece + 1}"
        pair = self._two_values(variable)
        return self.level(variable, pair[1]) if pair else ""

    def _two_values(self, variable: Expression) -> tuple[int, int] | None:
        """A number's two labelled values, if one apart, so that its slope compares them."""
        if not isinstance(variable.tree, ast.Name):
            return None
        start = f"{variable.label}["
        codes = [key[len(start) : -1] for key in self.labels if key.startswith(start)]
        if len(codes) != 2 or not all(code.removeprefix("-").isdecimal() for code in codes):
            return None
        low, high = sorted(map(int, codes))
        return (low, high) if high - low == 1 else None

    @cached_property
    def _expressions(self) -> dict[str, Expression]:
        """The formula's variables and the parts of its outcome, by each name that tables use."""
        if self.formula is None:
            return {}
        outcome = self.formula.outcome
        parts = [*self.formula.variables, *self.formula.strata, *self.formula.offsets]
        parts += outcome.arguments if outcome is not None and outcome.function else ()
        return {short_label(part): part for part in parts} | {part.label: part for part in parts}

    def _spelled(self, tree: ast.expr) -> str:
        """An expression with labels for its columns, and the signs of print for those of code."""
        words: list[str] = []

        def hold(text: str) -> ast.Name:
            words.append(text)
            return ast.Name(f"_{len(words) - 1}_")

        def visit(node: Any, column: str = "") -> Any:
            match node:
                case ast.Name(name):
                    return hold(self.column(name))
                case ast.Constant(value) if column or isinstance(value, str):
                    return hold(self.value(column, value))
                case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq() | ast.In() | ast.NotIn()]):
                    column = name
                case ast.Call():
                    node.args = [visit(argument) for argument in node.args]
                    return node
            for attribute, child in ast.iter_fields(node):
                if isinstance(child, list):
                    setattr(node, attribute, [visit(each, column) for each in child])
                elif isinstance(child, ast.expr):
                    setattr(node, attribute, visit(child, column))
            return node

        if isinstance(tree, ast.Name):
            return self.column(tree.id)
        text = _signs(label_of(visit(copy.deepcopy(tree))))
        text = re.sub(r"\^2(?![\d.])", "²", text)
        return _PLACE.sub(lambda place: words[int(place[1])], text)


def period(label: str) -> str:
    """A period of follow-up, such as `4<time<=8`, with the signs of print."""
    return _signs(re.sub(r"(<=|>=|[<>=])", r" \1 ", label))


def _signs(text: str) -> str:
    return _SIGN.sub(lambda sign: _SIGNS[sign[0]], text)
