"""From a formula and its data to the imputation models: what is drawn, and given what."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.curves.event_counts import timeline
from survquant.data.columns import (
    Factor,
    Values,
    as_factor,
    check_not_numbers,
    check_spelling,
    is_missing,
    read_labels,
    refuse_rows,
)
from survquant.data.design import cross
from survquant.data.expressions import Scope
from survquant.data.formula import Expression, Formula
from survquant.errors import InputError
from survquant.imputation.chained_equations import Equations, Target
from survquant.imputation.outcome_predictors import FollowUp, WorkingCox
from survquant.imputation.terms import as_predictors, column_term, needed_columns, standardised

MAX_LEVELS = 30
MAX_PREDICTORS = 500
_FEW_GROUPS = 10
_ROWS_FOR_A_LEVEL = 20

# Neither label can be a formula's. The second is the first event and its hazard alone.
_OUTCOME, _RISK = column_term("\0outcome"), column_term("\0risk")


@dataclass(frozen=True, eq=False)
class Study:
    """Rows whose outcome is known, and the variables that the models draw on.

    Attributes:
        incomplete: The columns to impute.
        named: The columns that were given as weights, subjects and clusters, by option.
    """

    frame: pd.DataFrame
    follow_up: FollowUp
    formula: Formula
    variables: Sequence[Expression]
    incomplete: Sequence[str]
    named: Mapping[str, str]

    def order(self, modelled: Sequence[str]) -> Ints:
        """An order of the rows that does not depend on the one in which they came."""
        scope, keys = Scope(self.frame, self.frame.index), self.follow_up.keys()
        for variable in self.variables:  # so that an error names the rows in the user's order
            self._read(variable, scope)
        keys += [read_labels(self.frame, name).codes for name in self.named.values()]
        for name in sorted({name for variable in self.variables for name in variable.columns}):
            values = scope.column(name)
            keys.append(values.codes if isinstance(values, Factor) else values)
        # Rows that are alike in all of those may still differ in a column that a fit will use.
        others, keys = self.frame.loc[:, ~self.frame.columns.isin(modelled)], keys[::-1]
        tied = pd.DataFrame(dict(enumerate(keys))).duplicated(keep=False).to_numpy()
        rest = np.zeros(len(tied), dtype=np.uint64)
        if tied.any() and others.shape[1]:
            rest[tied] = pd.util.hash_pandas_object(others[tied].astype(str), index=False)
        return np.lexsort([rest, *keys])

    def equations(self) -> Equations:
        scope = Scope(self.frame, self.frame.index)
        values = {variable: self._read(variable, scope) for variable in self.variables}
        derived = {
            name: [variable for variable in values if name in variable.columns]
            for name in self.incomplete
        }
        changing = {variable for variables in derived.values() for variable in variables}
        subjects, clusters = self._labels("id"), self._labels("cluster")
        if clusters is not None:
            values[column_term("\0cluster")] = clusters
        weights = None
        if name := self.named.get("sampling_weights"):
            weights = scope.numbers(column_term(name))
            values[column_term("\0weight")] = np.log(weights)
        strata = {part.label: scope.labels(part) for part in self.formula.strata}
        people = np.arange(len(self.frame)) if subjects is None else subjects.codes
        outcome = self.follow_up.predictors(
            people,
            weights,
            cross(strata).codes if strata and changing.isdisjoint(self.formula.strata) else None,
        )
        working = WorkingCox(
            timeline(self.follow_up.time, self.follow_up.entry),
            self.follow_up.ends,
            np.ones(len(people)) if weights is None else weights / weights.mean(),
            people,
        )
        # A factor with many levels, such as the hospital, enters through the means of its groups.
        groupings = [
            values.pop(variable)
            for variable, found in list(values.items())
            if variable not in changing and _has_many_levels(found)
        ]
        variables = {variable: as_predictors(found) for variable, found in values.items()}
        terms: list[tuple[Expression, ...]] = [(variable,) for variable in variables]
        terms += [t for t in self.formula.terms if len(t) > 1 and variables.keys() >= set(t)]
        width = sum(math.prod(len(variables[part]) for part in term) for term in terms)
        if width > MAX_PREDICTORS:
            raise InputError(
                f"The imputation models would have {width:,} predictors, and the limit is "
                f"{MAX_PREDICTORS}. Use fewer terms or auxiliary columns."
            )
        variables |= {_OUTCOME: standardised(outcome), _RISK: standardised(outcome[:2])}
        residual = outcome[:1] - outcome[1:2]
        targets = [
            self._target(name, scope, variables, groupings, residual, (clusters, subjects))
            for name in self.incomplete
        ]
        lengths = self.follow_up.lengths()
        return Equations(self.frame, targets, variables, terms, derived, working, lengths)

    def _labels(self, option: str) -> Factor | None:
        return read_labels(self.frame, self.named[option]) if option in self.named else None

    def _read(self, variable: Expression, scope: Scope) -> Values:
        values = (
            scope.labels(variable) if variable in self.formula.strata else scope.values(variable)
        )
        if isinstance(values, Factor):
            check_not_numbers(values, variable.label, scope.index)
            check_spelling(values, variable.label, scope.index)
            return values.trimmed()
        infinite = np.isinf(values.reshape(len(values), -1)[:, 0])
        remedy = "The log of zero and division by zero do that. Correct or remove those rows."
        refuse_rows(infinite, scope.index, f"{variable.label} is infinite", remedy)
        return values

    def _target(
        self,
        name: str,
        scope: Scope,
        variables: Mapping[Expression, Floats],
        groupings: Sequence[Values],
        residual: Floats,
        nesting: tuple[Factor | None, Factor | None],
    ) -> Target:
        column = scope.column(name)
        labels, observed = as_factor(column).trimmed(), ~is_missing(column)
        units = self._units(name, labels, *nesting)
        seen = np.where(observed, np.arange(len(observed)), -1)
        if units is not None:
            seen = np.full(units.max() + 1, -1)
            seen[units[observed]] = np.flatnonzero(observed)
        own = [part for part in variables if part.columns == (name,)]
        terms = np.vstack([variables[part] for part in own])
        are_groups = (
            any(part.function == "factor" and part.arguments[0].label == name for part in own)
            or column_term(name) in self.formula.strata
        )
        is_factor = isinstance(column, Factor) or len(labels.levels) <= 2 or are_groups
        if is_factor and len(labels.levels) > MAX_LEVELS:
            raise InputError(
                f"{name!r} has gaps and {len(labels.levels):,} levels, and at most {MAX_LEVELS} "
                f"can be imputed. Merge some, or first drop the rows that lack it with "
                f"data.dropna(subset={name!r})."
            )
        means = [
            _mean_of_others(values, known, as_factor(groups).codes)
            for groups in groupings
            for values, known in ((terms, observed), (residual, np.ones_like(observed)))
            if units is None or not _is_within(as_factor(groups).codes, units)
        ]
        return Target(
            name,
            np.flatnonzero(~observed),
            units,
            seen,
            is_factor,
            np.where(seen < 0, 0, labels.codes[seen]) if is_factor else _to_match(terms, seen),
            self._products(name, variables),
            standardised(np.vstack([residual[:0], *means])),
        )

    def _units(
        self, name: str, labels: Factor, clusters: Factor | None, subjects: Factor | None
    ) -> Ints | None:
        """The clusters or subjects, if the column never varies within one."""
        observed = labels.codes >= 0
        if clusters is not None:
            within = clusters.codes[observed]
            if np.bincount(within).max() > 1 and _is_within(within, labels.codes[observed]):
                return clusters.codes
        if subjects is None or len(subjects.levels) == len(subjects.codes):
            return None
        if not _is_within(subjects.codes[observed], labels.codes[observed]):
            raise InputError(
                f"{name!r} has gaps and changes over a subject's rows, which needs a model of its "
                "course. Carry the last value forward, as in "
                f"data.groupby({self.named['id']!r})[{name!r}].ffill() on rows in order of time, "
                "and drop the rows that still lack it; or use its value at entry."
            )
        return subjects.codes

    def _products(
        self, name: str, variables: Mapping[Expression, Floats]
    ) -> list[tuple[Expression, ...]]:
        """If a column's effect depends on another variable, so does its link to the outcome."""
        products: list[tuple[Expression, ...]] = [(_OUTCOME,)]
        for term in self.formula.terms:
            others = tuple(part for part in term if name not in part.columns)
            if 0 < len(others) < len(term) and variables.keys() >= set(others):
                products.append((*others, _RISK))
        return list(dict.fromkeys(products))


def with_own_columns(variables: Sequence[Expression], scope: Scope) -> list[Expression]:
    """The variables, and each column that they read only in bands or along with others."""
    alone = {
        variable.columns[0]
        for variable in variables
        if len(variable.columns) == 1
        and (variable.function == "factor" or not isinstance(scope.values(variable), Factor))
    }
    needed = (name for variable in variables for name in needed_columns(variable.tree))
    return list(dict.fromkeys([*variables, *(column_term(n) for n in needed if n not in alone)]))


def _has_many_levels(values: Values) -> bool:
    if not isinstance(values, Factor):
        return False
    affordable = min(len(values.codes) // _ROWS_FOR_A_LEVEL, MAX_LEVELS)
    return len(values.levels) > max(affordable, _FEW_GROUPS)


def _is_within(inner: Ints, outer: Ints) -> bool:
    """Whether all rows with one `inner` code share their `outer` code."""
    some = np.empty(inner.max() + 1, dtype=np.int64)
    some[inner] = outer
    return bool((some[inner] == outer).all())


def _mean_of_others(values: Floats, known: np.ndarray, groups: Ints) -> Floats:
    """The mean of the rest of each row's group, shrunk by one row towards zero. Gaps hold zero."""
    sums = np.array([np.bincount(groups, column)[groups] for column in values])
    return (sums.reshape(values.shape) - values) / (np.bincount(groups, known)[groups] - known + 1)


def _to_match(terms: Floats, seen: Ints) -> Floats:
    """The terms, with its square if there is only one, as uncorrelated columns of variance 1."""
    known = terms[:, seen[seen >= 0]]
    known = np.vstack([known, known**2]) if len(known) == 1 else known
    _, lengths, axes = np.linalg.svd(known - known.mean(axis=1, keepdims=True), False)
    kept = axes[lengths > 1e-6 * lengths.max(initial=0)] * np.sqrt(known.shape[1])
    values = np.zeros((max(len(kept), 1), len(seen)))
    values[: len(kept), seen >= 0] = kept * np.copysign(1, kept[:, :1])
    return values
