"""Brings the Cox family and the accelerated failure time model from 0.1.0 up to date, in place."""

import re
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from survquant.arrays import Floats
from survquant.curves.curve_tables import LOGARITHM
from survquant.data.cohort import Cohort
from survquant.data.columns import Factor
from survquant.data.outcome import Outcome, outcome_terms
from survquant.hazards.problem import Problem
from survquant.hazards.significance import Estimates
from survquant.hazards.subdistribution import with_lingering
from survquant.hazards.time_effects import Course
from survquant.inference.display import format_number
from survquant.inference.few_events import Headcount
from survquant.inference.units import Units
from survquant.regression.contract import Model
from survquant.regression.wald_regression import Effects
from survquant.stored.migration.kept import KeptFunction

_STEP = re.compile(r"time>\S+|\S+<time<=\S+")
_RATIOS_BY_PERIOD = (
    "Stored by survquant 0.1.0, whose hazard_ratio was exp(estimate) in every row. It is now the "
    "ratio that holds in the row's period. The estimates are the same."
)


def cox_family(old: Any) -> None:
    """The fit holds its sorted rows, so all is rebuilt but the covariates as the data had them."""
    state = vars(old)
    if "labels" not in state:
        return
    labels, variance, estimates = state.pop("labels"), state.pop("variance"), old.estimates
    problem = estimates.problem
    vars(problem).pop("factors", None)
    if (lingering := problem.lingering) is not None:
        vars(problem)["lingering"] = with_lingering(problem, lingering.censored).lingering
    cohort = _cohort(old, labels, problem, estimates.units)
    units = replace(Units.of(cohort)[problem.sets.order], dependent=estimates.units.dependent)
    if variance == "jackknife":  # its tests now need each unit's own deviation
        state["estimates"] = Estimates.of(estimates.solution, variance, units)
    else:
        state["estimates"] = Estimates(
            estimates.solution, estimates.covariance, units, variance, None, estimates.penalised
        )
    state.update(Model.fields_of(cohort, problem.centre), courses=_courses(problem))
    if old.courses:
        state["_notes"] = [*old.notes(), _RATIOS_BY_PERIOD]


def _cohort(old: Any, labels: Any, problem: Problem, units: Any) -> Cohort:
    sets, places = problem.sets, np.argsort(problem.sets.order)

    def unsorted(values: Any) -> Any:
        return None if values is None else values[places]

    codes, sampled = unsorted(units.codes), not problem.replicated
    # The units were clusters if any were named, and else subjects.
    clustered = (
        codes is not None
        and units.copies is None
        and (labels.id is None or codes.max() + 1 != old.sample.subjects)
    )
    named = {"sampling_weights" if sampled else "frequency_weights": labels.weights}
    strata = labels.design.strata
    return Cohort(
        outcome=Outcome(
            "right" if sets.entry is None else "entry",
            unsorted(sets.time),
            unsorted(sets.is_event()),
            labels.time,
            old.sample.event_label,
            entry=unsorted(sets.entry),
        ),
        design=labels.design,
        x=np.empty((len(places), 0)),
        offset=unsorted(problem.offset),
        strata=Factor(unsorted(sets.stratum), strata) if strata else None,
        groups=None,
        weights=unsorted(problem.weights),
        sampled=sampled,
        subjects=None if clustered else codes,
        clusters=codes,
        clustered=bool(clustered),
        rows=np.arange(len(places)),
        index=labels.index,
        sample=old.sample,
        named={option: name for option, name in (named | {"id": labels.id}).items() if name},
        columns=None,
    )


def _courses(problem: Problem) -> tuple[Course, ...]:
    """How effects change with time, from their names and their values at the event times."""
    effects, times, courses = problem.effects, problem.sets.times, []
    later = [at for at, effect in enumerate(effects) if effect.shape]
    for column, run in groupby(later, lambda at: effects[at].column):
        first, *others = run
        places = range(first, first + 1 + len(others))
        labels = [effects[at].name.removeprefix(f"{effects[column].name}:") for at in places]
        shapes = [np.asarray(problem.shapes[effects[at].shape]) for at in places]
        if _STEP.fullmatch(labels[0]):
            cuts = np.array([_cut(*step, times) for step in zip(labels, shapes, strict=True)])
            courses.append(Course(column, places, f"time<={cuts[0]:g}", cuts=cuts))
        elif labels[0] == "time":
            courses.append(Course(column, places, "time=0", function="linear"))
        elif labels[0] == "log(time)" and np.allclose(np.exp(shapes[0]), times):
            courses.append(Course(column, places, "time=1", function="log"))
        else:
            function = KeptFunction(times, shapes[0])
            courses.append(Course(column, places, f"{labels[0]}=0", function=function))
    return tuple(courses)


def _cut(label: str, inside: Floats, times: Floats) -> float:
    """Where a period starts. Its label is rounded, which must move no event to another."""
    first = times[inside > 0].min()
    written = float(label.removeprefix("time>").partition("<")[0])
    return float(np.clip(written, times[times < first].max(), np.nextafter(first, -np.inf)))


def aft(old: Any) -> None:
    """The fit holds no rows, so it keeps its normal intervals, and has no `cohort`."""
    state = vars(old)
    if "_means" not in state:
        return
    state.update(
        means=state.pop("_means"),
        mean_offset=state.pop("_mean_offset"),
        time_label=_time_label(old),
        named={},
        _at_infinity={at: test.p_value for at, test in state.pop("_ratio_tests").items()},
    )
    size = len(old.names)
    estimate = np.append(old._coefficients, old._log_scales)[:size]
    known = np.isfinite(estimate)
    covariance = np.where(np.outer(known, known), old._estimate.covariance[:size, :size], np.nan)
    plenty = Headcount(np.eye(size), 1e15 * np.eye(size), 1.0)
    state["effects"] = Effects(estimate, covariance, plenty, at_infinity=old._at_infinity)
    scale = "by stratum" if old.design.strata else format_number(np.exp(old._log_scales[0]))
    state["_notes"] = [
        f"Scale {scale}, log-likelihood {old.log_likelihood:,.2f}, AIC {old.aic:,.2f}. "
        f"Converged in {old._estimate.iterations} iterations.",
        "A time ratio above 1 means longer times. Intervals are 95%"
        + (", from the robust variance." if old.robust else "."),
        "Stored by survquant 0.1.0 without its rows, so the intervals make no allowance for few "
        "events or clusters. Fit again to have one.",
    ]


def _time_label(old: Any) -> str:
    outcome = old.design.formula.outcome
    if outcome.function == "Interval":
        return "time"
    label = outcome_terms(outcome).times[-1].label
    return label.partition("(")[2][:-1] if LOGARITHM.match(label) else label
