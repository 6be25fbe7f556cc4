"""Events, person-time, incidence rates and the length of follow-up."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from survquant.arrays import Bools, Floats
from survquant.curves.curve_tables import refuse_log_time
from survquant.curves.event_counts import event_table
from survquant.curves.groups import Rows, count_subjects, rows_by_group, take
from survquant.curves.influence import influence_weights
from survquant.data.arguments import read_numbers
from survquant.data.cohort import Cohort, Needs, read_cohort
from survquant.data.columns import Frame
from survquant.data.estimated_weights import SamplingWeights
from survquant.data.outcome import tie_times
from survquant.data.subjects import successive_rows
from survquant.errors import InputError
from survquant.inference.display import format_number
from survquant.inference.few_events import allow_for_events
from survquant.inference.few_units import ONE_UNIT, student_of_mean
from survquant.inference.result import Result
from survquant.inference.units import Units
from survquant.inference.wald import NORMAL


@dataclass(frozen=True, repr=False, eq=False)
class IncidenceRates(Result):
    """Events for each `per` units of time at risk, by group.

    Attributes:
        robust: Whether intervals come from a robust variance, rather than a Poisson count.
    """

    per: float
    robust: bool
    _counts: pd.DataFrame
    _follow_up: pd.DataFrame

    @property
    def title(self) -> str:
        return "Incidence rates"

    def headings(self) -> dict[str, str]:
        return super().headings() | {"estimate": "Rate"}

    def table(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's events, person-time and rate."""
        counts = {name: column.array for name, column in self._counts.items()}
        reach = np.array([student.reach(level) for student in counts.pop("student")])
        spread = np.asarray(counts.pop("spread"))
        events, person_time = np.asarray(counts["events"]), np.asarray(counts["person_time"])
        scale = self.per / np.where(person_time > 0, person_time, np.nan)
        if self.robust:
            stretch = np.exp(reach * spread / np.where(events > 0, events, np.nan))
            lower, upper = events / stretch, events * stretch
        else:
            lower = np.where(events > 0, special.gammaincinv(events, (1 - level) / 2), 0)
            upper = special.gammaincinv(events + 1, (1 + level) / 2)
        faults = [person_time == 0, np.isnan(spread), np.isnan(upper)]
        rates = {"estimate": events, "std_error": spread, "lower": lower, "upper": upper}
        note = np.select(faults, ["no time at risk", ONE_UNIT, "no events"], "")
        return pd.DataFrame(counts | {name: rates[name] * scale for name in rates} | {"note": note})

    def follow_up(self) -> pd.DataFrame:
        """The median and quartiles of follow-up by reverse Kaplan-Meier, then for all groups."""
        return self._follow_up.copy()

    def summary_table(self) -> pd.DataFrame:
        return self._label_weighted(self.table().drop(columns="std_error"), "events", "person_time")

    def notes(self) -> list[str]:
        kind = "robust" if self.robust else "exact Poisson"
        median = self._follow_up["median"].iloc[-1]
        length = "not reached" if np.isnan(median) else format_number(median)
        return [
            f"Rates are per {self.per:,.10g} units of time at risk, with {kind} intervals.",
            f"Median follow-up is {length} (reverse Kaplan-Meier).",
        ]


def incidence_rates(
    formula: str,
    data: Frame,
    *,
    per: float = 1000,
    censored: Hashable | None = None,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    id: str | None = None,
    cluster: str | None = None,
) -> IncidenceRates:
    """Count events and time at risk in each group.

    Args:
        formula: Such as `"Surv(time, event) ~ arm"` or `"Surv(start, stop, event) ~ 1"`.
        data: A pandas, Polars or Arrow table.
        per: The amount of person-time that a rate refers to. With time in days, 36525 gives
            rates per 100 person-years.
        censored: For a rate of each competing cause, the value that marks censoring.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: A column that says how many subjects each row stands for.
        sampling_weights: A column of inverse probabilities, or `propensity_weights`.
        id: The column that names the subject. With repeated events, the variance is then robust.
        cluster: A column that marks related rows, for a robust variance.
    """
    amounts = read_numbers("per", per)
    if len(amounts) > 1 or amounts[0] <= 0:
        raise InputError(f"per must be one positive number, not {per!r}.")
    cohort = read_cohort(
        formula,
        data,
        Needs("incidence_rates", ("right", "entry"), "groups"),
        where=where,
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        id=id,
        cluster=cluster,
        censored=censored,
    )
    outcome = cohort.outcome
    refuse_log_time(outcome.label, "Person-time")
    lengths = outcome.time if outcome.entry is None else outcome.time - outcome.entry
    units = Units.of(cohort)
    kinds = [
        ({"cause": cause}, np.asarray(outcome.cause == place))
        for place, cause in enumerate(outcome.causes, 1)
    ]
    groups = rows_by_group(cohort.groups)
    counts = pd.DataFrame(
        {**names, "group": label, **_count(cohort, rows, event[rows], lengths[rows], units)}
        for names, event in kinds or [({}, outcome.event)]
        for label, rows in groups.items()
    )
    follow_up = _follow_up(cohort, groups, lengths)
    return IncidenceRates(
        formula, cohort.sample, float(amounts[0]), units.dependent, counts, follow_up
    )


def _count(
    cohort: Cohort, rows: Rows, event: Bools, lengths: Floats, units: Units
) -> dict[str, object]:
    """A group's totals. `spread` is the standard error of its events, given its person-time."""
    weights = take(cohort.weights, rows)
    events = float(np.count_nonzero(event) if weights is None else weights @ event)
    person_time = float(lengths.sum() if weights is None else weights @ lengths)
    spread, student = np.sqrt(events), NORMAL
    if units.dependent and person_time:
        own = units[rows]
        residuals = own.influences(
            influence_weights(own) * (event - lengths * (events / person_time))
        )
        student = allow_for_events(
            student_of_mean(own), np.array(events / own.typical_weight(event))
        )
        spread = np.nan if np.isnan(student.df) else np.linalg.norm(residuals)
    totals = {"subjects": count_subjects(cohort, rows), "events": events}
    return totals | {"person_time": person_time, "spread": spread, "student": student}


def _follow_up(cohort: Cohort, groups: dict[Hashable, Rows], lengths: Floats) -> pd.DataFrame:
    """Percentiles of each subject's time at risk, had no event or change of group cut it short."""
    ended = ~cohort.outcome.event
    if cohort.subjects is not None:
        ended[successive_rows(cohort.subjects, cohort.outcome.time)[0]] = False
    found = []
    for label, rows in [*groups.items(), *[("all", slice(None))] * (len(groups) > 1)]:
        length, seen, weights = lengths[rows], ended[rows], take(cohort.weights, rows)
        if cohort.subjects is not None:
            codes = pd.factorize(cohort.subjects[rows])[0]
            if weights is not None:
                weights = np.bincount(codes, weights) / np.bincount(codes)
            length, seen = np.bincount(codes, length).astype(float), np.bincount(codes, seen) > 0
        if cohort.outcome.entry is not None:
            (length,) = tie_times([length])
        quartiles = event_table(length, seen, weights).percentiles([0.5, 0.25, 0.75])
        note = "not reached: too few are censored" if np.isnan(quartiles).any() else ""
        found.append((label, *quartiles, note))
    return pd.DataFrame(
        found, columns=["group", "median", "lower_quartile", "upper_quartile", "note"]
    )
