"""Evaluates the checked expressions of a formula on a frame, without running any of their text."""

import ast
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.data import splines_and_bands
from survquant.data.adam import in_sponsors_order
from survquant.data.columns import (
    Factor,
    Values,
    as_factor,
    as_numbers,
    check_spelling,
    header_of,
    is_missing,
    logical,
    refuse_rows,
    refuse_unseen,
    series,
    values_of,
)
from survquant.data.formula import Expression, label_of, spell_value
from survquant.data.labels import value_codes
from survquant.data.matching import Codes, as_held, check_known, for_arithmetic, is_among, position
from survquant.data.missing_codes import checked_columns, refuse_missing_codes
from survquant.errors import InputError, check_choice

MAX_KNOTS = 20
MAX_GROUPS = 100

_ARITHMETIC: dict[object, np.ufunc] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
    **{ast.Pow: np.power, ast.USub: np.negative, ast.UAdd: np.positive},
    **{"abs": np.abs, "ceil": np.ceil, "floor": np.floor, "exp": np.exp, "sqrt": np.sqrt},
    **{"log": np.log, "log2": np.log2, "log10": np.log10, "log1p": np.log1p},
    **{"pmin": np.minimum, "pmax": np.maximum},
}
_ORDERINGS: dict[type, np.ufunc] = {
    **{ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal},
    **{ast.Eq: np.equal, ast.NotEq: np.not_equal},
}

_CODING: ContextVar[tuple[dict[str, Any], dict[str, Any]] | None] = ContextVar(
    "coding", default=None
)


@contextmanager
def shared_coding(coding: dict[str, Any]) -> Iterator[None]:
    """Within this, terms take their knots, cut points and scales from `coding`, or add them to it.

    That gives a coefficient the same meaning in the fits to several imputations.
    """
    token = _CODING.set((dict(coding), coding))
    try:
        yield
    finally:
        _CODING.reset(token)


@dataclass
class Scope:
    """The rows that expressions are evaluated on.

    While `fitting`, terms such as `scale` and `rcs` record what they learn from the rows in
    `learned`; for new data they reuse it. `read` gathers the frame's columns as they are used, and
    `measured` the names of those whose size matters, rather than only which value they have.
    """

    frame: pd.DataFrame
    index: pd.Index
    fitting: bool = True
    learned: dict[str, Any] = field(default_factory=dict)
    counts: Floats | None = None
    columns: dict[str, Values] = field(default_factory=dict)
    read: dict[str, pd.Series] = field(default_factory=dict)
    measured: dict[str, None] = field(default_factory=dict)

    def subset(self, rows: Ints) -> "Scope":
        """The same columns on fewer rows, with nothing learned yet."""
        return replace(
            self,
            index=self.index[rows],
            learned={},
            counts=None if self.counts is None else self.counts[rows],
            columns={name: values[rows] for name, values in self.columns.items()},
        )

    def column(self, name: str) -> Values:
        if name not in self.columns:
            self.read[name] = series(self.frame, name)
            self.columns[name] = values_of(self.read[name], name)
        return self.columns[name]

    def codes_of(self, expression: Expression) -> Codes:
        """The codes of a column's value labels. An expression that computes values has none."""
        return self._codes(expression.tree)

    def check_measurements(self, terms: Iterable[Expression] = ()) -> None:
        """Refuse codes for "unknown" in bare `terms`, and in columns that were computed with."""
        bare = [term.label for term in terms if isinstance(term.tree, ast.Name)]
        checked = checked_columns(self.frame)
        for name in dict.fromkeys([*self.measured, *bare]):
            if name not in checked and not isinstance(values := self.column(name), Factor):
                header = header_of(name, self.frame.columns) or name
                refuse_missing_codes(values, header, self.index)

    def _codes(self, node: ast.expr) -> Codes:
        while isinstance(node, ast.Call) and label_of(node.func) in ("I", "factor") and node.args:
            node = node.args[0]
        if not isinstance(node, ast.Name):
            return {}
        key = f"codes of {node.id}"
        if self.fitting and (codes := value_codes(self.frame, node.id)):
            self.learned[key] = codes
        return self.learned.get(key, {})

    def values(self, expression: Expression) -> Values:
        """Numbers, a matrix of numbers for a spline, or a factor."""
        if isinstance(expression.tree, ast.Name):
            return self.column(expression.tree.id)
        with np.errstate(all="ignore"):
            return self._values(expression.tree)

    def numbers(self, expression: Expression) -> Floats:
        with np.errstate(all="ignore"):
            return self._numbers(expression.tree)

    def truth(self, expression: Expression) -> Floats:
        """1 where a condition holds, 0 where it does not, and NaN where it is unknown."""
        with np.errstate(all="ignore"):
            return self._truth(expression.tree)

    def labels(self, expression: Expression) -> Factor:
        with np.errstate(all="ignore"):
            return self._factor(expression.tree, expression.tree)

    def _values(self, node: ast.expr) -> Values:
        match node:
            case ast.Name(name):
                return self.column(name)
            case ast.Constant(int() | float()):
                return np.full(len(self.index), _constant_numbers(node)[0])
            case ast.UnaryOp(ast.Not(), operand):
                truth = self._truth(operand)
                return logical(truth == 0, np.isnan(truth))
            case ast.UnaryOp(operator, operand):
                return self._arithmetic(node, _ARITHMETIC[type(operator)], operand)
            case ast.BinOp(left, operator, right):
                return self._arithmetic(node, _ARITHMETIC[type(operator)], left, right)
            case ast.BoolOp(operator, operands):
                truths = np.array([self._truth(operand) for operand in operands])
                deciding = isinstance(operator, ast.Or)
                decided = (truths == deciding).any(axis=0)
                return logical(decided == deciding, ~decided & np.isnan(truths).any(axis=0))
            case ast.Compare(left, [operator], [right]):
                return self._compare(left, operator, right)
            case ast.Compare(left, [first, second], [middle, right]):  # 40 <= age < 70
                halves = (
                    ast.Compare(left, [first], [middle]),
                    ast.Compare(middle, [second], [right]),
                )
                return self._values(ast.BoolOp(ast.And(), [*halves]))
            case ast.Call(ast.Name(name)):
                return self._call(node, name)
        raise InputError(f"{label_of(node)} cannot stand here in a formula.")

    def _single(self, node: ast.expr) -> Values:
        values = self._values(node)
        if not isinstance(values, Factor) and values.ndim > 1:
            raise InputError(f"{label_of(node)} can only be a term, or part of an interaction.")
        return values

    def _numbers(self, node: ast.expr) -> Floats:
        values = self._single(node)
        if isinstance(node, ast.Name):
            self.measured[node.id] = None
        if isinstance(values, Factor):
            values = for_arithmetic(values, self._codes(node))
        return as_numbers(values, label_of(node), self.index)

    def _truth(self, node: ast.expr) -> Floats:
        truth = self._numbers(node)
        other = (truth != 0) & (truth != 1) & ~np.isnan(truth)
        problem = f"{label_of(node)} is neither true nor false"
        refuse_rows(other, self.index, problem, "Compare it with a value, as in x == 2.")
        return truth

    def _arithmetic(self, node: ast.expr, function: np.ufunc, *operands: ast.expr) -> Floats:
        if len(operands) != function.nin:
            raise InputError(f"{label_of(node)} must have {function.nin} argument(s).")
        inputs = [self._numbers(operand) for operand in operands]
        result = function(*inputs)
        undefined = np.isnan(result) & ~np.isnan(inputs[0]) & ~np.isnan(inputs[-1])
        problem = f"{label_of(node)} is undefined"
        refuse_rows(undefined, self.index, problem, "Correct or remove those rows.")
        return result

    def _compare(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Factor:
        is_equality = isinstance(operator, ast.Eq | ast.NotEq)
        if is_equality and not Expression("", left).columns and Expression("", right).columns:
            left, right = right, left
        if isinstance(operator, ast.In | ast.NotIn):
            choices = _constant(right)
            wanted = list(choices) if isinstance(choices, list | tuple) else [choices]
        elif is_equality and _is_literal(right):
            wanted = [_constant(right)]
        elif is_equality and (same := self._same_labels(left, right)) is not None:
            return logical((same == 1) == isinstance(operator, ast.Eq), np.isnan(same))
        else:
            first, second = self._numbers(left), self._numbers(right)
            truth = _ORDERINGS[type(operator)](first, second)
            return logical(truth, np.isnan(first) | np.isnan(second))
        values, is_wanted = self._single(left), isinstance(operator, ast.In | ast.Eq)
        if not isinstance(values, Factor) and all(isinstance(v, int | float) for v in wanted):
            found = np.isin(values, _constant_numbers(right))
            return logical(found == is_wanted, np.isnan(values))
        factor, codes = self._factor(left, left), self._codes(left)
        held = [as_held(value, factor.levels, codes, label_of(left)) for value in wanted]
        self._check_labels(factor, wanted, held, left)
        found = factor.lookup([is_among(level, held) for level in factor.levels], False)
        return logical(found == is_wanted, is_missing(factor))

    def _same_labels(self, left: ast.expr, right: ast.expr) -> Floats | None:
        """Whether two columns of labels agree, as planned and actual treatment may; else None."""
        first = self._single(left)
        if not isinstance(first, Factor) or first.is_logical:
            return None
        if isinstance(right, ast.Name) and right.id in first.levels and right.id not in self.frame:
            raise InputError(f"A label needs quotes: write {spell_value(right.id)}.")
        second = self._single(right)
        if not isinstance(second, Factor):
            return None
        places = {str(level): place for place, level in enumerate(first.levels)}
        theirs = second.lookup([places.get(str(level), -1) for level in second.levels], -1)
        return np.where(is_missing(first) | is_missing(second), np.nan, first.codes == theirs)

    def _check_labels(
        self, factor: Factor, wanted: list[Hashable], held: list[Hashable], node: ast.expr
    ) -> None:
        """Refuse a mistyped label, in the formula or new rows, which would compare as false."""
        key = f"labels of {label_of(node)}"
        if self.fitting:
            for value in wanted:
                check_known(value, factor.levels, self._codes(node), label_of(node))
            if any(isinstance(value, str) for value in held):
                self.learned[key] = factor.levels
        elif key in self.learned:
            refuse_unseen(factor, self.learned[key], label_of(node), self.index)

    def _call(self, node: ast.Call, name: str) -> Values:
        if name in _ARITHMETIC and not node.keywords:
            return self._arithmetic(node, _ARITHMETIC[name], *node.args)
        function = _SPECIAL_TERMS.get(name, Scope._identity)
        options = {str(option.arg): option.value for option in node.keywords}
        try:
            inspect.signature(function).bind(self, node, *node.args, **options)
        except TypeError as error:
            raise InputError(f"Cannot evaluate {label_of(node)}: {error}.") from error
        return function(self, node, *node.args, **options)

    def _learn(self, node: ast.expr, x: Floats, summary: Callable[[Floats, Floats], Any]) -> Any:
        """A summary of the fitted rows' values, kept for new data."""
        label = label_of(node)
        refuse_rows(np.isinf(x), self.index, f"{label} is infinite", "Correct or remove them.")
        if self.fitting:
            counts = np.ones(len(x)) if self.counts is None else self.counts
            known = ~np.isnan(x) & (counts > 0)
            if not known.any() or np.ptp(x[known]) == 0:
                raise InputError(f"{label} needs a variable that takes several values.")
            fixed, record = _CODING.get() or ({}, {})
            found = fixed[label] if label in fixed else summary(x[known], counts[known])
            self.learned[label] = record[label] = found
        return self.learned[label]

    def _identity(self, _: ast.expr, /, x: ast.expr) -> Values:
        return self._single(x)

    def _coalesce(self, _: ast.expr, /, first: ast.expr, *others: ast.expr) -> Floats:
        columns = map(self._numbers, (first, *others))
        return functools.reduce(lambda so_far, x: np.where(np.isnan(so_far), x, so_far), columns)

    def _scale(self, node: ast.expr, /, x: ast.expr) -> Floats:
        numbers = self._numbers(x)
        mean, sd = self._learn(node, numbers, splines_and_bands.mean_and_sd)
        return (numbers - mean) / sd

    def _factor(
        self,
        _: ast.expr,
        /,
        x: ast.expr,
        ref: ast.expr | None = None,
        exact: ast.expr | None = None,
    ) -> Factor:
        factor = as_factor(self._single(x))
        if exact is None or not _constant(exact):
            check_spelling(factor, next(iter(Expression("", x).columns), ""), self.index)
        if ref is None or not self.fitting:
            return replace(factor, declared=True)
        factor = in_sponsors_order(
            replace(factor.trimmed(), declared=True), self.frame, label_of(x)
        )
        first = position(_constant(ref), factor.levels, self._codes(x), label_of(x))
        return factor.reordered([first, *(at for at in range(len(factor.levels)) if at != first)])

    def _cut(self, node: ast.expr, /, x: ast.expr, breaks: ast.expr) -> Factor:
        edges = _increasing(_constant_numbers(breaks), node, "Give the breaks in rising order.")
        return splines_and_bands.bands(
            self._numbers(x), edges, splines_and_bands.band_labels(edges)
        )

    def _quantile_groups(
        self, node: ast.expr, /, x: ast.expr, groups: ast.expr | None = None
    ) -> Factor:
        count = 4 if groups is None else _whole_number(groups, 2, MAX_GROUPS)
        numbers = self._numbers(x)
        edges = self._quantiles(node, numbers, np.arange(1, count) / count)
        return splines_and_bands.bands(numbers, edges, tuple(f"Q{i + 1}" for i in range(count)))

    def _rcs(
        self,
        node: ast.expr,
        /,
        x: ast.expr,
        knots: ast.expr | None = None,
        restrict: ast.expr | None = None,
    ) -> Floats:
        sides = "both" if restrict is None else _constant(restrict)
        check_choice("restrict", sides, ("both", "left", "right"))
        numbers = self._numbers(x)
        if isinstance(knots, ast.List | ast.Tuple):
            places = _increasing(_constant_numbers(knots), node, "Give the knots in rising order.")
            if not 3 <= len(places) <= MAX_KNOTS:
                raise InputError(f"{label_of(node)} needs 3 to {MAX_KNOTS} knots.")
        else:
            count = 4 if knots is None else _whole_number(knots, 3, MAX_KNOTS)
            places = self._quantiles(node, numbers, splines_and_bands.knot_shares(count))
        return splines_and_bands.restricted_cubic(numbers, places, sides)

    def _quantiles(self, node: ast.expr, x: Floats, shares: Floats) -> Floats:
        points = self._learn(
            node, x, functools.partial(splines_and_bands.sample_quantiles, shares=shares)
        )
        return _increasing(points, node, "Many values are tied: ask for fewer, or list them.")


_SPECIAL_TERMS: dict[str, Callable[..., Values]] = {
    "coalesce": Scope._coalesce,
    "cut": Scope._cut,
    "factor": Scope._factor,
    "quantile_groups": Scope._quantile_groups,
    "rcs": Scope._rcs,
    "scale": Scope._scale,
}


def _is_literal(node: ast.expr) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


def _constant(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except ValueError as error:
        raise InputError(f"{label_of(node)} must be a number, quoted text or a list.") from error


def _constant_numbers(node: ast.expr) -> Floats:
    try:
        return np.array(_constant(node), dtype=np.float64).ravel()
    except (ValueError, OverflowError) as error:
        raise InputError(f"{label_of(node)[:80]} must be a number or a list of them.") from error


def _whole_number(node: ast.expr, least: int, most: int) -> int:
    value = _constant(node)
    if not isinstance(value, int) or not least <= value <= most:
        raise InputError(f"{label_of(node)} must be a whole number from {least} to {most}.")
    return value


def _increasing(points: Floats, node: ast.expr, remedy: str) -> Floats:
    if not (len(points) and np.isfinite(points).all() and np.all(np.diff(points) > 0)):
        raise InputError(f"{label_of(node)} needs distinct, finite points. {remedy}")
    return points
