"""Characteristics of each group at the start of follow-up."""

import ast
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.curves.event_counts import event_table
from survquant.curves.groups import rows_by_group
from survquant.data.adam import in_sponsors_order
from survquant.data.arguments import as_names
from survquant.data.cohort import Cohort, Needs, read_cohort
from survquant.data.columns import (
    Factor,
    Frame,
    Values,
    as_factor,
    as_frame,
    check_not_numbers,
    check_spelling,
    is_missing,
    read_column,
    refuse_rows,
)
from survquant.data.design import short_label
from survquant.data.estimated_weights import SamplingWeights
from survquant.data.expressions import Scope
from survquant.data.formula import Expression, parse_formula
from survquant.data.naming import labels_of
from survquant.data.outcome import SPELLINGS
from survquant.data.subjects import first_time
from survquant.errors import InputError
from survquant.inference.display import format_number
from survquant.inference.result import Result

MAX_CATEGORIES = 100
_COLUMNS = [
    *("term", "level", "group", "n", "missing", "count", "weighted_n", "weighted_count", "percent"),
    *("mean", "sd", "median", "lower_quartile", "upper_quartile"),
    *("standardised_difference", "note"),
]


@dataclass(frozen=True, repr=False, eq=False)
class BaselineTable(Result):
    """Characteristics by group.

    Attributes:
        subjects: The number of subjects who start in each group.
        weighted_subjects: The sum of their sampling weights, if they have any.
    """

    subjects: dict[Hashable, float]
    _table: pd.DataFrame
    weighted_subjects: dict[Hashable, float] | None = None

    @property
    def title(self) -> str:
        return "Baseline characteristics"

    def table(self) -> pd.DataFrame:
        """A row for each term, level and group. Numbers have the level "" and no `count`.

        Sampling weights add `weighted_n` and `weighted_count`, from which `percent` then comes.
        """
        return self._table.copy()

    def summary_table(self) -> pd.DataFrame:
        """The table as a paper prints it, with a column for each group and its cells as text."""
        width = len(self.subjects)
        sizes = {group: f"n = {count:,.10g}" for group, count in self.subjects.items()}
        for group, total in (self.weighted_subjects or {}).items():
            sizes[group] += f", weighted {_total(total)}"
        naming, lines = self.naming, []
        groups = [naming.group(group) for group in sizes]
        names = [f"{group} ({size})" for group, size in zip(groups, sizes.values(), strict=True)]
        names += [f"SMD {group}" if width > 2 else "SMD" for group in groups[1:]]
        for column, part in self._table.groupby("term", sort=False):
            term, records = naming.column(str(column)), part.to_dict("records")
            for row in records:
                row["level"] = naming.value(str(column), row["level"])
            for start in range(0, len(records), width):
                lines += _lines(term, records[start : start + width])
            if part["missing"].any():
                gaps = [f"{row['missing']:,.10g}" for row in records[:width]]
                lines.append([f"{term}, missing", *gaps, *[""] * (width - 1)])
        return pd.DataFrame(lines, columns=["characteristic", *names])

    def notes(self) -> list[str]:
        notes = ["Percentages are of those with a value."]
        if self.weighted_subjects is not None:
            notes.append("Each n and missing count is of subjects. All other figures are weighted.")
        if len(self.subjects) > 1:
            first = self.naming.group(next(iter(self.subjects)))
            notes.append(f"SMD is the standardised difference from group {first!r}.")
        faults = self._table.loc[self._table["note"] != "", ["term", "group", "note"]]
        rows = faults.drop_duplicates().itertuples(index=False)
        return notes + [f"{term} in group {str(group)!r}: {note}." for term, group, note in rows]


def _total(weight: float) -> str:
    return f"{round(weight, 1):,.10g}" if weight >= 1 else format_number(weight, 2)


def _with_same_decimals(values: Floats) -> list[list[str]]:
    """Each group's centre and spread, with three figures in the largest and two in any spread."""
    known = np.nan_to_num(values, posinf=0, neginf=0)
    largest = np.abs(known).max()
    spread = (known[:, 1] if values.shape[1] == 2 else np.ptp(known, axis=1)).max() or largest
    if not 1e-4 <= min(largest, spread) <= largest < 1e9:
        return [[format_number(value, 3) for value in row] for row in values]
    places = max(0, 2 - int(np.floor(np.log10(largest))), 1 - int(np.floor(np.log10(spread))))
    while places and np.allclose(known, known.round(places - 1), rtol=1e-12, atol=0):
        places -= 1
    return [
        [f"{x:,.{places}f}" if np.isfinite(x) else format_number(x) for x in row] for row in values
    ]


def _lines(term: str, rows: list[dict]) -> list[list[str]]:
    def numbers(pattern: str, *keys: str) -> list[str]:
        values = np.array([[row[key] for key in keys] for row in rows], dtype=np.float64)
        return [pattern.format(*cells) for cells in _with_same_decimals(values)]

    differences = [f"{round(row['standardised_difference'], 2) + 0.0:.2f}" for row in rows[1:]]
    weighted, blanks = "weighted " * ("weighted_n" in rows[0]), [""] * len(differences)
    if rows[0]["level"] != "":
        label, counts = f"{term}: {rows[0]['level']}", [f"{row['count']:,.10g}" for row in rows]
        totals = [_total(row["weighted_count"]) for row in rows] if weighted else counts
        cells = [
            f"{total} ({row['percent']:.1f}%)" for total, row in zip(totals, rows, strict=True)
        ]
        if not weighted:
            return [[label, *cells, *differences]]
        return [
            [f"{label}, n", *counts, *blanks],
            [f"{label}, weighted n (%)", *cells, *differences],
        ]
    medians = numbers("{} ({} to {})", "median", "lower_quartile", "upper_quartile")
    return [
        [f"{term}, {weighted}mean (SD)", *numbers("{} ({})", "mean", "sd"), *differences],
        [f"{term}, {weighted}median (IQR)", *medians, *blanks],
    ]


def baseline_table(
    formula: str,
    data: Frame,
    terms: str | Sequence[str],
    *,
    censored: Hashable | None = None,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    id: str | None = None,
) -> BaselineTable:
    """Describe the subjects of each group, with standardised differences from the first.

    Args:
        formula: Such as `"Surv(time, event) ~ arm"`. Rows with no outcome or group are dropped.
        data: A pandas, Polars or Arrow table.
        terms: What to describe: a list of column names, or terms as in a formula, such as
            `"age + factor(stage)"`. Their missing values are counted, not dropped.
        censored: With competing causes, the value that marks censoring.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: A column that says how many subjects each row stands for.
        sampling_weights: A column of inverse probabilities, or `propensity_weights`. Counts are
            then given both raw and weighted.
        id: The column that names the subject. Only each subject's earliest row is described.
    """
    frame = as_frame(data)
    cohort = read_cohort(
        formula,
        frame,
        Needs("baseline_table", tuple(SPELLINGS), "groups", at_entry=True),
        where=where,
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        id=id,
        censored=censored,
    )
    first = _first_rows(cohort)
    weights = cohort.case_weights()[first]
    counts = np.ones(len(first)) if cohort.sampled else weights
    assert cohort.groups is not None
    groups = rows_by_group(cohort.groups[first].trimmed())
    positions = {label: np.arange(len(first))[at] for label, at in groups.items()}
    rows = []
    for term, values in _read_terms(terms, frame, cohort.rows[first], counts).items():
        known = ~is_missing(values)
        members = [
            _Members(label, values[at], weights[at] * known[at], counts[at], cohort.sampled)
            for label, at in positions.items()
        ]
        describe = _describe_levels if isinstance(values, Factor) else _describe_numbers
        for level in zip(*map(describe, members), strict=True):
            rows += [{"term": term, **row, **_compare(row, level[0])} for row in level]
    subjects = {label: float(counts[at].sum()) for label, at in groups.items()}
    columns = [name for name in _COLUMNS if cohort.sampled or not name.startswith("weighted_")]
    totals = {label: float(weights[at].sum()) for label, at in groups.items()}
    table = pd.DataFrame(rows, columns=columns)
    labels = (cohort.sample.labels or {}) | labels_of(frame, table["term"].unique().tolist())
    sample = replace(cohort.sample, labels=labels)
    return BaselineTable(formula, sample, subjects, table, totals if cohort.sampled else None)


def _first_rows(cohort: Cohort) -> Ints:
    if cohort.subjects is None:
        return np.arange(len(cohort.rows))
    return np.flatnonzero(cohort.outcome.time == first_time(cohort.subjects, cohort.outcome.time))


def _read_terms(
    terms: str | Sequence[str], frame: pd.DataFrame, rows: Ints, counts: Floats
) -> dict[str, Values]:
    index = frame.index[rows]
    if isinstance(terms, str) and terms not in frame.columns:
        parts = parse_formula(f"~ {terms}").variables
    else:
        parts = tuple(Expression(name, ast.Name(name)) for name in as_names(terms))
    columns = {name: read_column(frame, name)[rows] for part in parts for name in part.columns}
    scope = Scope(frame, index, counts=counts, columns=columns)
    read = {short_label(part): scope.values(part) for part in parts}
    scope.check_measurements(parts)
    return {term: _checked(values, term, frame, index) for term, values in read.items()}


def _checked(values: Values, term: str, frame: pd.DataFrame, index: pd.Index) -> Values:
    """Numbers, or a factor for labels and for a column of zeros and ones."""
    if not isinstance(values, Factor):
        if values.ndim > 1:
            raise InputError(f"{term} cannot be described. Give its column instead.")
        refuse_rows(np.isinf(values), index, f"{term} is infinite", "Correct those rows.")
        known = values[~np.isnan(values)]
        return as_factor(values) if len(known) and ((known == 0) | (known == 1)).all() else values
    factor = values.trimmed()
    check_not_numbers(factor, term, index)
    check_spelling(factor, term, index)
    if len(factor.levels) > min(MAX_CATEGORIES, max(20, 0.75 * len(index))):
        raise InputError(
            f"{term!r} has {len(factor.levels):,} different values, too many to list (the limit "
            f"is {MAX_CATEGORIES}, and several rows in each). If it is an ID, leave it out."
        )
    return in_sponsors_order(factor, frame, term) if factor.levels else np.full(len(index), np.nan)


@dataclass(frozen=True, eq=False)
class _Members:
    """One group's values of one term. A missing value has the weight zero."""

    group: Hashable
    values: Values
    weights: Floats
    counts: Floats
    sampled: bool

    def heading(self) -> dict:
        known = self.weights > 0
        counts = {"n": self.counts @ known, "missing": self.counts @ ~known}
        return {"group": self.group, **counts, "weighted_n": self.weights.sum()}


def _describe_levels(members: _Members) -> list[dict]:
    factor, heading = members.values, members.heading()
    assert isinstance(factor, Factor)
    counts, weights = (
        np.bincount(factor.codes + 1, amounts, len(factor.levels) + 1)[1:]
        for amounts in (members.counts, members.weights)
    )
    shares = weights / (weights.sum() or np.nan)
    return [
        {"level": str(level), **heading, "count": count, "percent": 100 * share}
        | {"weighted_count": weight, "centre": share, "variance": share * (1 - share)}
        for level, count, weight, share in zip(factor.levels, counts, weights, shares, strict=True)
    ]


def _describe_numbers(members: _Members) -> list[dict]:
    assert not isinstance(members.values, Factor)
    row = {"level": "", **members.heading(), "centre": np.nan, "variance": np.nan}
    if not (known := members.weights > 0).any():
        return [row]
    values, weights = members.values[known], members.weights[known]
    total = weights.sum()
    mean = values[0] + weights @ (values - values[0]) / total  # exact if the values are equal
    freedom = total - (weights @ weights / total if members.sampled else 1)
    variance = weights @ (values - mean) ** 2 / freedom if freedom > 1e-9 * total else np.nan
    # Where a quartile falls between two values, it is their midpoint.
    table, nudge = event_table(values, np.ones(len(values), dtype=bool), weights), 1e-9
    shares = np.array([0.5, 0.25, 0.75])
    quartiles = (table.percentiles(shares) + table.percentiles(shares + nudge)) / 2
    row |= zip(("median", "lower_quartile", "upper_quartile"), quartiles, strict=True)
    return [row | {"mean": mean, "sd": np.sqrt(variance), "centre": mean, "variance": variance}]


def _compare(row: dict, reference: dict) -> dict:
    """The difference from the reference, over the root mean of the two variances."""
    gap, spread = row["centre"] - reference["centre"], (row["variance"] + reference["variance"]) / 2
    difference, note = np.nan, ""
    if np.isnan(row["variance"]):
        note = "too few values"
    elif row is not reference:
        if spread > 0 or gap == 0:
            difference = gap / np.sqrt(spread) if gap else 0.0
        else:
            note = "no standardised difference, for lack of variation within the groups"
    return {"standardised_difference": difference, "note": note}
