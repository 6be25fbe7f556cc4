"""From a formula and its data to the problem to solve, and the labels that its result needs."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from survquant.arrays import Bools, Ints
from survquant.data.cohort import Cohort, Needs, read_cohort
from survquant.data.columns import Frame
from survquant.data.estimated_weights import SamplingWeights
from survquant.data.outcome import Kind
from survquant.data.who_was_analysed import Sample
from survquant.hazards.end_of_follow_up import end_at
from survquant.hazards.problem import Problem, build_problem
from survquant.hazards.time_effects import Course, TimeEffects, add_time_effects
from survquant.inference.units import Units
from survquant.regression.contract import Model


@dataclass(frozen=True, eq=False)
class Study:
    """A cohort, ready to be fitted. It holds no second copy of the design matrix.

    Attributes:
        subjects: Codes for `id`, or else `cluster`, for the sorted rows.
        causes: With competing risks, 0 for each sorted row that is censored.
        courses: How the effects change with time, for those that do.
    """

    problem: Problem
    units: Units
    cohort: Cohort
    courses: tuple[Course, ...]
    subjects: Ints | None
    causes: Ints | None

    def fields(self) -> dict[str, Any]:
        """The fields that every result of the Cox family has, apart from its estimates."""
        return Model.fields_of(self.cohort, self.problem.centre) | {"courses": self.courses}


def read_study(
    name: str,
    formula: str,
    data: Frame,
    *,
    efron: bool,
    time_effects: TimeEffects | None,
    where: str | None,
    frequency_weights: str | None,
    sampling_weights: SamplingWeights,
    id: str | None,
    cluster: str | None,
    outcomes: Collection[Kind] = ("right", "entry"),
    specials: Collection[str] = ("strata", "offset"),
    cause: Hashable | None = None,
    censored: Hashable = 0,
    horizon: float | None = None,
) -> Study:
    """Set up the Cox model of a formula for the call `name`, and for one `cause` if given."""
    cohort = read_cohort(
        formula,
        data,
        Needs(name, outcomes, "baseline", specials, undo_logs=True),
        where=where,
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        id=id,
        cluster=cluster,
        censored=None if cause is None else censored,
    )
    if horizon is not None:
        cohort = end_at(cohort, horizon)
    return study_of(cohort, efron=efron, time_effects=time_effects, cause=cause)


def study_of(
    cohort: Cohort,
    *,
    efron: bool,
    time_effects: TimeEffects | None = None,
    cause: Hashable | None = None,
) -> Study:
    """Set up the Cox model of a cohort that is already read."""
    outcome, sample, event = cohort.outcome, cohort.sample, cohort.outcome.event
    if cause is not None:
        event, sample = select_cause(cohort, cause)
    problem = build_problem(
        cohort.x,
        outcome.time,
        event,
        entry=outcome.entry,
        strata=None if cohort.strata is None else cohort.strata.codes,
        offset=cohort.offset,
        weights=cohort.weights,
        replicated=not cohort.sampled,
        efron=efron,
        names=cohort.design.names,
    )
    order = problem.sets.order
    subjects = cohort.clusters if cohort.subjects is None else cohort.subjects
    problem, courses = add_time_effects(problem, cohort.design, time_effects)
    return Study(
        problem=problem,
        units=Units.of(cohort, event)[order],
        cohort=replace(cohort, x=np.empty((len(order), 0)), sample=sample),
        courses=courses,
        subjects=None if subjects is None else subjects[order],
        causes=None if outcome.cause is None else outcome.cause[order],
    )


def select_cause(cohort: Cohort, cause: Hashable) -> tuple[Bools, Sample]:
    """Which rows end in this cause, and the sample with only those counted as events."""
    cause = cohort.outcome.find_cause(cause)
    event = np.asarray(cohort.outcome.cause == cohort.outcome.causes.index(cause) + 1)
    counts = np.ones(len(event)) if cohort.sampled else cohort.case_weights()
    others = counts[cohort.outcome.event & ~event].sum()
    label = f"cause {cause}; {round(others, 1):,.15g} of other causes"
    sample = cohort.sample.recount(event, cohort.subjects, cohort.weights, cohort.sampled)
    return event, replace(sample, event_label=label)
