"""The right side of a formula as a matrix, for the fitted rows and for new ones."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

import numpy as np
import pandas as pd

from survquant.arrays import Bools, Floats, Ints
from survquant.data.arguments import as_names
from survquant.data.columns import (
    Factor,
    Frame,
    Values,
    absent_columns,
    as_factor,
    as_frame,
    check_not_numbers,
    check_spelling,
    is_missing,
    refuse_rows,
    refuse_unseen,
)
from survquant.data.design_size import check_size
from survquant.data.expressions import Scope
from survquant.data.formula import Expression, Formula
from survquant.errors import InputError, listing, nearest

INTERCEPT = "Intercept"
MAX_LEVELS = 500

Levels = tuple[Hashable, ...]


@dataclass(frozen=True)
class Term:
    """One term of a formula and its columns in the matrix.

    `pieces` holds, for each variable, the factor levels or spline columns that the term uses.
    """

    name: str
    variables: tuple[Expression, ...]
    pieces: tuple[range, ...]
    columns: range

    def cells(self) -> Iterator[tuple[int, ...]]:
        """For each column, the piece of each variable whose product it is.

        The first combination has no column if it serves as the reference.
        """
        skipped = math.prod(map(len, self.pieces)) - len(self.columns)
        return islice(product(*self.pieces), skipped, None)


@dataclass(frozen=True)
class Covariates:
    """Rows as a model sees them. `x` is stored column by column."""

    x: Floats
    offset: Floats | None
    strata: Factor | None

    def complete(self) -> Bools:
        """Which of some new rows have every value."""
        known = ~np.isnan(self.x.sum(axis=1) + (0 if self.offset is None else self.offset))
        return known if self.strata is None else known & (self.strata.codes >= 0)

    def __getitem__(self, rows: Bools | slice) -> "Covariates":
        offset = None if self.offset is None else self.offset[rows]
        return Covariates(self.x[rows], offset, None if self.strata is None else self.strata[rows])

    def offsets(self) -> Floats:
        return np.zeros(len(self.x)) if self.offset is None else self.offset

    def stratum_codes(self) -> Ints:
        return np.zeros(len(self.x), dtype=np.int64) if self.strata is None else self.strata.codes


@dataclass(frozen=True)
class Design:
    """How the right side of a formula becomes numbers.

    Attributes:
        names: One for each column, such as `age` or `sex[male]`.
        terms: In formula order, after the intercept if the model has one.
        levels: The levels of each factor and stratum variable by its label, reference first.
        strata: The labels of the strata in the fitted rows.
    """

    formula: Formula
    names: tuple[str, ...]
    terms: tuple[Term, ...]
    levels: dict[str, Levels]
    strata: Levels
    learned: dict[str, Any]

    @property
    def intercept(self) -> bool:
        return bool(self.terms) and not self.terms[0].variables

    def columns_of(self, name: str) -> range:
        """The columns of a term, or the one column, with this name."""
        spans = {column: range(at, at + 1) for at, column in enumerate(self.names)}
        for term in self.terms:
            spans |= {":".join(map(short_label, term.variables)): term.columns}
        spans |= {term.name: term.columns for term in self.terms}
        if name not in spans:
            known = (name for name in spans if name)
            raise InputError(f"The model has no term {name!r}. {nearest(name, known)}")
        return spans[name]

    def knots(self) -> dict[str, Floats]:
        """The knots of each spline whose knots were chosen from the data."""
        splines = (part.label for part in self.formula.variables if part.function == "rcs")
        return {label: self.learned[label] for label in splines if label in self.learned}

    def shown(self, terms: Sequence[str] | str | None) -> tuple[str, ...]:
        """The names of the columns of some terms: by default, all but the intercept."""
        if terms is None:
            return self.names[int(self.intercept) :] or self.names
        chosen = as_names(terms)
        return tuple(self.names[at] for term in chosen for at in self.columns_of(term))

    def encode(self, new: Frame) -> Covariates:
        """Code new rows as the fitted ones were. A row with a missing value is all NaN."""
        frame = as_frame(new)
        if absent := absent_columns(frame, self.formula.columns):
            raise InputError(
                f"The new rows need the column{'s' * (len(absent) > 1)} {listing(absent)}. "
                f"They have {listing(frame.columns)}."
            )
        scope = Scope(frame, frame.index, fitting=False, learned=self.learned)
        values = {part: self._conform(part, scope) for part in self.formula.variables}
        x = _fill(self.terms, values, scope)
        offset, strata = _offset(self.formula, scope), self._new_strata(scope)
        for part in (*values.values(), offset, strata):
            if part is not None:
                x[is_missing(part)] = np.nan
        return Covariates(x, offset, strata)

    def _conform(self, variable: Expression, scope: Scope) -> Values:
        values = scope.values(variable)
        if variable.label in self.levels:
            return _recode(as_factor(values), self.levels[variable.label], variable.label, scope)
        if isinstance(values, Factor):
            raise InputError(
                f"{variable.label!r} held numbers when the model was fitted, but now holds "
                f"{listing(values.levels)}. Give it as numbers."
            )
        return values

    def _new_strata(self, scope: Scope) -> Factor | None:
        if not self.formula.strata:
            return None
        factors = {
            part.label: _recode(scope.labels(part), self.levels[_key(part)], part.label, scope)
            for part in self.formula.strata
        }
        return _recode(cross(factors), self.strata, "strata()", scope)


def build_design(
    formula: Formula,
    scope: Scope,
    *,
    intercept: bool,
    copies: float = 4,
    takes_strata: bool = False,
) -> tuple[Design, Covariates]:
    """Learn the coding from complete rows.

    Without `intercept`, factors are coded as if there were one, since a baseline absorbs it.
    `copies` and `takes_strata` are as for `check_size`.
    """
    values = {part: _read_variable(part, scope) for part in formula.variables}
    terms = _lay_out(formula, values, intercept)
    levels = {part.label: v.levels for part, v in values.items() if isinstance(v, Factor)}
    check_size(terms, levels, len(scope.index), copies, takes_strata=takes_strata)
    names = tuple(name for term in terms for name in _column_names(term, values))
    factors = {part: scope.labels(part).trimmed() for part in formula.strata}
    levels |= {_key(part): factor.levels for part, factor in factors.items()}
    strata = cross({part.label: factor for part, factor in factors.items()}) if factors else None
    design = Design(formula, names, terms, levels, strata.levels if strata else (), scope.learned)
    return design, Covariates(_fill(terms, values, scope), _offset(formula, scope), strata)


def read_groups(formula: Formula, scope: Scope) -> Factor:
    """The groups that the right side's variables mark, for curves and their tests."""
    if not formula.variables:
        return Factor(np.zeros(len(scope.index), dtype=np.int64), ("all",))
    groups = cross({short_label(part): scope.labels(part).trimmed() for part in formula.variables})
    _check_level_count(groups, " + ".join(part.label for part in formula.variables))
    return groups


def cross(factors: dict[str, Factor]) -> Factor:
    """The combinations that occur, labelled like `sex=male, stage=2` if there are several."""
    if len(factors) == 1:
        return next(iter(factors.values()))
    known = np.logical_and.reduce([factor.codes >= 0 for factor in factors.values()])
    codes = np.zeros(len(known), dtype=np.int64)
    for factor in factors.values():
        codes = pd.factorize(codes * (len(factor.levels) + 1) + factor.codes + 1, sort=True)[0]
    example = np.empty(codes.max(initial=-1) + 1, dtype=np.int64)
    example[codes] = np.arange(len(codes))
    labels = tuple(
        ", ".join(f"{name}={factor.levels[factor.codes[row]]}" for name, factor in factors.items())
        for row in example
    )
    return Factor(np.where(known, codes, -1), labels).trimmed()


def _key(stratum: Expression) -> str:
    return f"strata({stratum.label})"


def short_label(variable: Expression) -> str:
    if variable.function in ("factor", "cut", "quantile_groups") and variable.arguments:
        return variable.arguments[0].label
    if variable.function == "rcs" and variable.arguments:
        return f"rcs({variable.arguments[0].label})"
    return variable.label


def _read_variable(variable: Expression, scope: Scope) -> Values:
    values = scope.values(variable)
    if not isinstance(values, Factor):
        return values
    check_not_numbers(values, variable.columns[0], scope.index)
    check_spelling(values, variable.columns[0], scope.index)
    factor = values.trimmed()
    _check_level_count(factor, variable.label)
    if len(factor.levels) < 2:
        raise InputError(
            f"{variable.label!r} is {listing(factor.levels)} in every row used, so it can have "
            "no effect. Remove it from the formula."
        )
    return factor


def _check_level_count(factor: Factor, label: str) -> None:
    count = len(factor.levels)
    if count > MAX_LEVELS or count > max(20, 0.75 * len(factor.codes)):
        raise InputError(
            f"{label!r} has {count:,} different values in {len(factor.codes):,} rows, too many "
            f"for groups (the limit is {MAX_LEVELS}, and several rows in each). If it is an ID, "
            "pass it as id= or cluster=. If it marks sites or matched sets, a Cox model takes it "
            "in strata(). If it is a measurement, group it with cut() or quantile_groups()."
        )


def _lay_out(
    formula: Formula, values: dict[Expression, Values], intercept: bool
) -> tuple[Term, ...]:
    """Give each term its columns.

    A factor drops its reference level if the model also has the term without that factor.
    """
    terms = [Term(INTERCEPT, (), (), range(1))] if intercept and formula.intercept else []
    present = {frozenset(term) for term in formula.terms}
    if formula.intercept or not intercept:
        present.add(frozenset())
    # A baseline hazard for each stratum stands in for the main effects of the strata's factors.
    strata = set() if intercept else set(map(_unwrapped, formula.strata))
    absorbed = {v for v in values if isinstance(values[v], Factor) and _unwrapped(v) in strata}
    for variables in formula.terms:
        pieces, has_reference = [], False
        for variable in variables:
            value, rest = values[variable], frozenset(variables) - {variable}
            if isinstance(value, Factor):
                is_contrast = rest in present or (bool(rest) and rest <= absorbed)
                pieces.append(range(is_contrast, len(value.levels)))
                has_reference |= is_contrast
                present.add(rest)
            else:
                pieces.append(range(1 if value.ndim == 1 else value.shape[1]))
        start = terms[-1].columns.stop if terms else 0
        # If several factors all keep every level, their columns add up to the product of the term's
        # numeric variables. When the model already has that product, one column is redundant.
        numeric = frozenset(part for part in variables if not isinstance(values[part], Factor))
        full = not has_reference and len(variables) - len(numeric) > 1
        has_spline = any(part.function == "rcs" for part in numeric)
        drops_cell = full and numeric in present and not has_spline
        present |= {numeric} if full else set()
        columns = range(start, start + math.prod(map(len, pieces)) - drops_cell)
        name = ":".join(variable.label for variable in variables)
        terms.append(Term(name, variables, tuple(pieces), columns))
    return tuple(terms)


def _unwrapped(variable: Expression) -> Expression:
    """`site` for `factor(site)`, which marks the same groups."""
    return (
        variable.arguments[0] if variable.function == "factor" and variable.arguments else variable
    )


def _column_names(term: Term, values: dict[Expression, Values]) -> Iterator[str]:
    def name(variable: Expression, piece: int) -> str:
        value = values[variable]
        if isinstance(value, Factor):
            return f"{short_label(variable)}[{value.levels[piece]}]"
        return variable.label if value.ndim == 1 else f"{short_label(variable)}[{piece + 1}]"

    for pieces in term.cells():
        yield ":".join(map(name, term.variables, pieces)) or INTERCEPT


def _fill(terms: Sequence[Term], values: dict[Expression, Values], scope: Scope) -> Floats:
    def piece_of(variable: Expression, piece: int) -> Any:
        value = values[variable]
        if isinstance(value, Factor):
            return value.codes == piece
        return value if value.ndim == 1 else value[:, piece]

    for variable, value in values.items():
        if not isinstance(value, Factor):
            _refuse_infinite(value, variable, scope)
    x = np.empty((len(scope.index), terms[-1].columns.stop if terms else 0), order="F")
    for term in terms:
        for at, pieces in zip(term.columns, term.cells(), strict=True):
            first, *others = list(map(piece_of, term.variables, pieces)) or [1.0]
            x[:, at] = first
            for other in others:
                x[:, at] *= other
    return x


def _refuse_infinite(numbers: Floats, variable: Expression, scope: Scope) -> None:
    infinite = np.isinf(numbers if numbers.ndim == 1 else numbers[:, 0])
    remedy = "The log of zero and division by zero do that. Correct or remove those rows."
    refuse_rows(infinite, scope.index, f"{variable.label} is infinite", remedy)


def _offset(formula: Formula, scope: Scope) -> Floats | None:
    if not formula.offsets:
        return None
    total = np.zeros(len(scope.index))
    for part in formula.offsets:
        total += scope.numbers(part)
        _refuse_infinite(total, part, scope)
    return total


def _recode(factor: Factor, levels: Levels, label: str, scope: Scope) -> Factor:
    refuse_unseen(factor, levels, label, scope.index)
    position = {level: code for code, level in enumerate(levels)}
    codes = factor.lookup([position.get(level, -1) for level in factor.levels], -1)
    return replace(factor, codes=codes, levels=levels)
