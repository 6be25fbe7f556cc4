"""From a formula and a frame to each subject's group and the covariates that may explain it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.data.cohort import complete_rows
from survquant.data.columns import (
    Factor,
    Values,
    as_factor,
    check_spelling,
    is_missing,
    read_labels,
    refuse_rows,
    series,
)
from survquant.data.design import build_design, short_label
from survquant.data.double_counting import refuse_several_endpoints
from survquant.data.expressions import Scope
from survquant.data.formula import Expression, Formula, parse_condition, parse_formula, quote
from survquant.data.naming import labels_of
from survquant.data.rank import check_rank
from survquant.data.selection import select
from survquant.data.who_was_analysed import Sample
from survquant.errors import InputError, listing

MAX_GROUPS = 20
MAX_COEFFICIENTS = 2_000
MAX_CELLS = 250_000_000


@dataclass(frozen=True)
class Assigned(Sample):
    """The subjects of a propensity model, which has no events to count."""

    def describe(self) -> list[str]:
        return [f"{self.subjects:,.0f} subjects ({self.event_label}).", *super().describe()[1:]]


@dataclass(frozen=True, eq=False)
class Assignment:
    """The subjects who have a group and every covariate.

    Attributes:
        label: The name of the treatment.
        x: The design, with no intercept.
        terms: The formula's variables by name, with a spline's own column in its place.
        sources: The factors, and the columns that the other variables are computed from, by their
            spelling in a condition. A number with two values counts as a factor.
        subjects: Each row of the data's place among these subjects, or -1.
        columns: Those that decide a row's weight, or that it has none, with all the data's rows.
    """

    label: str
    groups: Factor
    x: Floats
    terms: dict[str, Values]
    sources: dict[str, Values]
    subjects: Ints
    sample: Sample
    columns: dict[str, pd.Series]

    @cached_property
    def members(self) -> list[Ints]:
        """The places of each group's subjects."""
        return [np.flatnonzero(self.groups.codes == at) for at in range(len(self.groups.levels))]


def read_assignment(
    formula: str, whole: pd.DataFrame, where: str | None, id: str | None
) -> Assignment:
    parsed = parse_formula(formula)
    treatment = _check_formula(parsed)
    selection = select(whole, where)
    frame = selection.frame
    scope = Scope(frame, frame.index)
    faults: dict[str, np.ndarray] = {}
    for part in (treatment, *parsed.variables):
        why = f"{' or '.join(part.columns)} missing"
        faults[why] = is_missing(scope.values(part)) | faults.get(why, False)
    if id is not None:
        people = read_labels(frame, id)
        faults[f"{id} missing"] = is_missing(people)
    rows, reasons = complete_rows(faults, len(frame))
    firsts, places = rows, np.arange(len(rows))
    if id is not None:
        _, at, places = np.unique(people.codes[rows], return_index=True, return_inverse=True)
        firsts = rows[at]
        _refuse_changes(scope, rows, firsts[places], id)
    if len(firsts) < len(frame) or id is not None:
        scope = scope.subset(firsts)

    refuse_several_endpoints(frame, scope.read, rows=firsts, id=id)
    scope.check_measurements(parsed.variables)
    groups = _read_groups(treatment, scope)
    design, covariates = build_design(parsed, scope, intercept=False)
    _check_size(covariates.x, len(groups.levels))
    check_rank(covariates.x, design.names, centre=True)
    subjects = np.full(len(whole), -1)
    subjects[selection.positions(rows)] = places
    sample = Assigned(len(rows), len(frame) - len(rows), len(firsts), 0, "", reasons)
    sample = replace(sample, labels=labels_of(whole, list(scope.read)) or None)
    terms, sources = _covariates(parsed, scope)
    columns = scope.read
    if where is not None:
        columns = {
            name: series(whole, name) for name in (*columns, *parse_condition(where).columns)
        }
    if id is not None:
        columns = columns | {id: series(whole, id)}
    return Assignment(
        *(short_label(treatment), groups, covariates.x, terms, sources, subjects),
        sample=sample.after(selection),
        columns=columns,
    )


def _check_formula(parsed: Formula) -> Expression:
    treatment, example = parsed.outcome, '"treated ~ age + stage"'
    if treatment is None or treatment.function in ("Surv", "Interval") or not parsed.terms:
        raise InputError(f"Put the treatment on the left and confounders on the right: {example}.")
    if special := (*parsed.strata, *parsed.offsets):
        raise InputError(
            f"propensity_weights takes no strata() or offset() term. Use {special[0].label} as an "
            "ordinary term."
        )
    for variable in parsed.variables:
        if set(treatment.columns) <= set(variable.columns):
            raise InputError(f"The term {variable.label} holds the treatment itself. Remove it.")
    return treatment


def _refuse_changes(scope: Scope, rows: Ints, firsts: Ints, id: str) -> None:
    """`firsts` has the first row of the same subject, for each of `rows`."""
    for name, values in scope.columns.items():
        codes = as_factor(values).codes
        problem = f"{name!r} changes within {id!r}"
        remedy = "The weights are for a treatment chosen at entry, so use its value at entry."
        refuse_rows(codes[rows] != codes[firsts], scope.index[rows], problem, remedy)


def _read_groups(treatment: Expression, scope: Scope) -> Factor:
    groups, label = scope.labels(treatment).trimmed(), treatment.label
    if len(groups.levels) < 2:
        raise InputError(
            f"{label!r} is {listing(groups.levels)} in every row used. Compare groups."
        )
    if len(groups.levels) > MAX_GROUPS:
        raise InputError(
            f"{label!r} has {len(groups.levels):,} different values, and the limit is {MAX_GROUPS} "
            "groups. If it is a dose, group it with cut() or quantile_groups()."
        )
    check_spelling(groups, label, scope.index)
    return groups


def _check_size(x: Floats, groups: int) -> None:
    count = (x.shape[1] + 1) * (groups - 1)
    if count > MAX_COEFFICIENTS or count * len(x) > MAX_CELLS:
        raise InputError(
            f"The propensity model has {count:,} coefficients for {len(x):,} subjects. The limits "
            f"are {MAX_COEFFICIENTS:,}, and {MAX_CELLS:,} for their product. Use fewer terms."
        )


def _covariates(parsed: Formula, scope: Scope) -> tuple[dict[str, Values], dict[str, Values]]:
    """The `terms` and `sources` of an assignment."""
    terms: dict[str, Values] = {}
    sources: dict[str, Values] = {}
    for variable in parsed.variables:
        shown = variable.arguments[0] if variable.function == "rcs" else variable
        values = scope.values(shown)
        if not isinstance(values, Factor):
            terms[shown.label] = values
            sources |= {quote(name): _few_as_factor(scope.column(name)) for name in shown.columns}
            continue
        name = short_label(shown)
        terms[shown.label if name in terms else name] = values.trimmed()
        is_column = shown.function in (None, "factor") and (name,) == shown.columns
        sources[quote(name) if is_column else shown.label] = values.trimmed()
    return terms, sources


def _few_as_factor(values: Values) -> Values:
    if isinstance(values, Factor):
        return values.trimmed()
    low, high = float(values.min()), float(values.max())
    if low == high or not np.all((values == low) | (values == high)):
        return values
    levels = tuple(int(end) if end.is_integer() else end for end in (low, high))
    return Factor((values == high).astype(np.int64), levels)
