"""From a formula and a frame to the checked arrays that every model starts from."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from survquant.arrays import Bools, Floats, Ints
from survquant.data.columns import (
    Factor,
    Frame,
    as_frame,
    is_missing,
    read_labels,
    read_numeric,
    refuse_rows,
    series,
)
from survquant.data.design import Design, build_design, read_groups
from survquant.data.double_counting import refuse_overlap, refuse_several_endpoints, split_subjects
from survquant.data.estimated_weights import WEIGHT_COLUMN, EstimatedWeights, SamplingWeights
from survquant.data.estimation import Estimation
from survquant.data.expressions import Scope
from survquant.data.formula import Formula, parse_formula, quote
from survquant.data.lost_outcomes import refuse_lost_outcomes
from survquant.data.missing_codes import mark_checked
from survquant.data.naming import labels_of
from survquant.data.outcome import (
    SPELLINGS,
    Kind,
    Outcome,
    OutcomeTerms,
    outcome_terms,
    read_outcome,
)
from survquant.data.rank import check_rank
from survquant.data.selection import select
from survquant.data.who_was_analysed import Sample
from survquant.errors import InputError


@dataclass(frozen=True)
class Cohort:
    """The complete rows of a data set, in its order.

    Attributes:
        x: The design matrix, stored column by column. It has no columns for a curve.
        groups: For a curve, the group that the right side puts each row in. For a regression,
            the groups that share a frailty, which are its clusters too.
        weights: Positive case weights, or None if all are 1.
        sampled: Whether the weights are sampling weights, which call for a robust variance.
        subjects: Codes from 0 for `id`, if it was given.
        clusters: Codes from 0 for the independent units: `cluster`, or else `id`.
        clustered: Whether there are clusters.
        rows: Each row's position in the data.
        index: Each row's index label in the data.
        named: The columns that were given as weights, subjects and clusters, by option.
        columns: For a regression, the data's columns that it read, with all their rows.
        estimation: How the weights were estimated, if they were.
    """

    outcome: Outcome
    design: Design
    x: Floats
    offset: Floats | None
    strata: Factor | None
    groups: Factor | None
    weights: Floats | None
    sampled: bool
    subjects: Ints | None
    clusters: Ints | None
    clustered: bool
    rows: Ints
    index: pd.Index
    sample: Sample
    named: dict[str, str]
    columns: dict[str, pd.Series] | None
    estimation: Estimation | None = None

    def case_weights(self) -> Floats:
        return np.ones(len(self.rows)) if self.weights is None else self.weights

    def spellings(self, names: Collection[str]) -> list[str]:
        """Some of the formula's columns, as it writes them and as the data do, in any case."""
        headers = (str(self.columns[name].name) for name in names) if self.columns else ()
        return list(dict.fromkeys([*names, *headers]))

    def frame(self, names: Collection[str] | None = None) -> pd.DataFrame:
        """The fitted rows of the columns that were read, or of some of them."""
        wanted = (self.columns or ()) if names is None else names
        if self.columns is None or not self.columns.keys() >= set(wanted):
            raise InputError("This fit does not hold its data. Give a cohort as data=.")
        rows = {name: self.columns[name].array.take(self.rows) for name in wanted}
        frame = pd.DataFrame(rows, self.index, copy=False)
        frame.attrs = next((column.attrs for column in self.columns.values()), {})  # the labels
        return mark_checked(frame, rows)


@dataclass(frozen=True)
class Needs:
    """What a model can take.

    Attributes:
        name: The public call, for messages.
        outcomes: The kinds of censoring.
        covariates: "groups" for a curve, "intercept" for a regression that has one, and
            "baseline" for one whose baseline hazard stands in for it.
        specials: Which of "strata", "offset" and "frailty" apply.
        undo_logs: Read `Surv(log(time), event)` as `Surv(time, event)`, once it is checked, for a
            model that depends only on the order of the times.
        at_entry: The call describes subjects as they enter, so their dropout needs no weights.
        copies: The model's peak of memory, as a multiple of its design matrix.
    """

    name: str
    outcomes: Collection[Kind]
    covariates: Literal["groups", "intercept", "baseline"]
    specials: Collection[str] = ()
    undo_logs: bool = False
    at_entry: bool = False
    copies: float = 3


def read_cohort(
    formula: str,
    data: Frame,
    needs: Needs,
    *,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    id: str | None = None,
    cluster: str | None = None,
    censored: Hashable | None = None,
    required: Collection[str] = (),
) -> Cohort:
    """Check a formula against the data, drop the incomplete rows and code the rest.

    `censored` reads the event column as competing causes, with that value for censoring.
    `required` names further columns that a row must have.
    """
    parsed, whole = parse_formula(formula), as_frame(data)
    terms = outcome_terms(parsed.outcome)
    _check_supported(parsed, terms.kind, needs)
    if parsed.frailty is not None:
        _check_frailty_alone(parsed.frailty, cluster, sampling_weights)
        cluster = parsed.frailty
    matched = None
    if isinstance(sampling_weights, EstimatedWeights):
        matched, sampling_weights = sampling_weights.match(whole), WEIGHT_COLUMN
        whole = whole.copy(deep=False)
        whole[WEIGHT_COLUMN] = matched.weights()
    selection = select(whole, where) if matched is None else matched.narrow(select(whole, where))
    frame = selection.frame
    scope = Scope(frame, frame.index)
    weights = read_weights(scope, frequency_weights, sampling_weights)
    scope.counts = weights if frequency_weights else None
    units = {name: read_labels(frame, name) for name in (id, cluster) if name is not None}

    gaps = terms.missing(scope)
    refuse_lost_outcomes(terms, scope, gaps, censored)
    for part in (*parsed.variables, *parsed.strata, *parsed.offsets):
        label = " or ".join(part.columns)
        gap = is_missing(scope.values(part))
        gaps[label] = gap | gaps[label] if label in gaps else gap
    gaps |= {name: is_missing(labels) for name, labels in units.items()}
    gaps |= {name: series(frame, name).isna().to_numpy() for name in required}
    faults = {f"{label} missing": gap for label, gap in gaps.items()}
    if weights is not None:
        faults |= {"the weight missing": np.isnan(weights), "a weight of zero": weights == 0}
    rows, reasons = complete_rows(faults, len(frame))
    if len(rows) < len(frame):
        scope = scope.subset(rows)
        units = {name: labels[rows].trimmed() for name, labels in units.items()}
    weights = None if weights is None else weights[rows]

    is_curve = needs.covariates == "groups"
    if terms.kind != "entry" or id is None:  # otherwise, the check for overlaps is exact
        refuse_several_endpoints(frame, scope.read, rows=rows, id=id, cluster=cluster)
    scope.check_measurements(() if is_curve else parsed.variables)
    outcome = read_outcome(terms, scope, signed="left" in needs.outcomes, censored=censored)
    if needs.undo_logs and outcome.log_base:
        outcome = read_outcome(terms.without_logs(), scope, signed=False, censored=censored)
    if not is_curve:
        _refuse_time_as_covariate(parsed, terms)
    design, covariates = build_design(
        replace(parsed, terms=()) if is_curve else parsed,
        scope,
        intercept=needs.covariates == "intercept",
        copies=needs.copies,
        takes_strata=needs.covariates == "baseline" and "strata" in needs.specials,
    )
    if len(design.names) > (first := int(design.intercept)):
        centre = design.intercept or needs.covariates == "baseline"
        check_rank(covariates.x[:, first:], design.names[first:], centre=centre)
    if id is not None:
        refuse_overlap(outcome, units[id], id, scope.index)
    subjects = None if id is None else units[id].codes
    sharing = None if parsed.frailty is None else units[parsed.frailty]
    events = outcome.event if outcome.upper is None else np.isfinite(outcome.upper)
    shown = {name: series(frame, name) for name in filter(None, [parsed.frailty])} | scope.read
    dropped, labels = len(frame) - len(rows), _labels_as_written(whole, shown)
    uncounted = Sample(len(rows), dropped, 0, 0, outcome.event_label, reasons, labels=labels)
    options = {"frequency_weights": frequency_weights, "sampling_weights": sampling_weights}
    options |= {"id": id, "cluster": cluster}
    named = {option: name for option, name in options.items() if name is not None}
    columns = scope.read if frame is whole else {name: series(whole, name) for name in scope.read}
    columns |= {name: series(whole, name) for name in (*named.values(), *required)}
    estimation = None
    if matched is not None:
        matched.check_subjects(
            id or split_subjects(frame, rows, outcome.entry, outcome.time, cluster)
        )
        estimation = matched.estimation(selection.positions(rows), id, cluster)
        uncounted = replace(uncounted, weighting=matched.remarks)
        columns |= {name: series(whole, name) for name in matched.source.columns}
    cohort = Cohort(
        outcome=outcome,
        design=replace(design, formula=parsed) if is_curve else design,
        x=covariates.x,
        offset=covariates.offset,
        strata=covariates.strata,
        groups=read_groups(parsed, scope) if is_curve else sharing,
        weights=weights,
        sampled=sampling_weights is not None,
        subjects=subjects,
        clusters=subjects if cluster is None else _check_clusters(units[cluster], cluster),
        clustered=cluster is not None,
        rows=selection.positions(rows),
        index=scope.index,
        sample=uncounted.recount(events, subjects, weights, sampling_weights is not None).after(
            selection
        ),
        named=named,
        columns=None if is_curve else {name: _kept(column) for name, column in columns.items()},
        estimation=estimation,
    )
    return cohort if matched is None or needs.at_entry else matched.with_dropout(cohort)


def _labels_as_written(frame: pd.DataFrame, read: dict[str, pd.Series]) -> dict[str, str] | None:
    """The labels of the columns that were read, under the formula's case of their names."""
    if not frame.attrs:
        return None
    labels = labels_of(frame, [str(column.name) for column in read.values()])
    for name, column in read.items():
        for key in list(labels) if column.name not in read else ():
            if key.partition("[")[0] == column.name:
                labels[name + key.removeprefix(column.name)] = labels.pop(key)
    return labels or None


def _kept(column: pd.Series) -> pd.Series:
    """A column that later edits of the frame cannot change. Pandas 3 copies on write by itself."""
    return column.copy() if pd.__version__.startswith("2.") else column


def _check_supported(formula: Formula, kind: Kind, needs: Needs) -> None:
    if kind not in needs.outcomes:
        allowed = " or ".join(SPELLINGS[kind] for kind in needs.outcomes)
        raise InputError(f"{needs.name} takes {allowed}, not {SPELLINGS[kind]}.")
    for special, parts in (("strata", formula.strata), ("offset", formula.offsets)):
        if parts and special not in needs.specials:
            raise InputError(
                f"{needs.name} takes no {special}() term. Remove it, or use "
                f"{parts[0].spelling} as an ordinary term."
            )
    if formula.frailty is not None and "frailty" not in needs.specials:
        raise InputError(
            f"{needs.name} takes no frailty. Remove (1 | {quote(formula.frailty)}) and pass "
            f"cluster={formula.frailty!r}, so that the intervals allow for those groups. Only cox "
            "estimates their effects."
        )


def _check_frailty_alone(groups: str, cluster: str | None, sampling_weights: object) -> None:
    """A frailty is part of a likelihood. Clusters and sampling weights do without one."""
    if cluster is not None or sampling_weights is not None:
        option = "sampling_weights" if cluster is None else "cluster"
        raise InputError(
            f"A frailty does not go with {option}=. Leave one out: in place of "
            f"(1 | {quote(groups)}), cluster={groups!r} allows for the groups in the intervals."
        )


def _refuse_time_as_covariate(formula: Formula, terms: OutcomeTerms) -> None:
    """Refuse a term that is computed from the outcome's time.

    Start-stop data are exempt, since rows split at chosen times may rightly use those times.
    """
    if len(terms.times) > 1 or terms.event is None:
        return
    for variable in formula.variables:
        if set(terms.times[0].columns) <= set(variable.columns):
            raise InputError(
                f"The term {variable.label} holds the outcome, {terms.times[0].label}, which is "
                "not known at the start of follow-up. Remove it. For an effect that changes with "
                'time, cox takes time_effects={"x": "log"}.'
            )


def read_weights(scope: Scope, frequency: str | None, sampling: str | None) -> Floats | None:
    if frequency is not None and sampling is not None:
        raise InputError("Give frequency_weights or sampling_weights, not both.")
    name = sampling if frequency is None else frequency
    if name is None:
        return None
    weights = read_numeric(scope.frame, name)
    problem = f"The weight {name!r} is negative or infinite"
    refuse_rows((weights < 0) | np.isinf(weights), scope.index, problem, "Correct those rows.")
    return weights


def complete_rows(faults: dict[str, Bools], given: int) -> tuple[Ints, dict[str, int]]:
    """The positions of the rows with no fault, and how many rows have each fault."""
    reasons = {why: n for why, rows in faults.items() if (n := int(np.count_nonzero(rows)))}
    if not given:
        raise InputError("The data have no rows.")
    if not reasons:
        return np.arange(given), reasons
    rows = np.flatnonzero(~np.logical_or.reduce([faults[why] for why in reasons]))
    if not len(rows):
        causes = ", ".join(f"{count:,} have {why}" for why, count in reasons.items())
        raise InputError(f"None of the {given:,} rows is complete: {causes}. Use other columns.")
    return rows, reasons


def _check_clusters(clusters: Factor, name: str) -> Ints:
    if len(clusters.levels) < 2:
        raise InputError(f"{name!r} marks only one cluster. A variance needs several.")
    return clusters.codes
