"""Aalen-Johansen cumulative incidence under competing risks."""

from collections.abc import Hashable
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd

from survquant.curves.curve_figures import Finishing
from survquant.curves.curve_tables import Curves, Steps, curve_fields
from survquant.curves.gray import gray_tests
from survquant.curves.groups import Group
from survquant.curves.logrank_scores import cohort_risk_sets
from survquant.curves.survival import KaplanMeier
from survquant.data.arguments import read_number
from survquant.data.cohort import Cohort, Needs, read_cohort
from survquant.data.columns import Frame, refuse_rows
from survquant.data.estimated_weights import SamplingWeights
from survquant.data.subjects import first_time
from survquant.errors import InputError
from survquant.inference.recipe import model_call

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class CumulativeIncidence(Curves):
    """The probability of having had each cause of event, by group."""

    causes: tuple[Hashable, ...]
    _cohort: Cohort

    _START = 0.0

    @property
    def title(self) -> str:
        return "Cumulative incidence"

    def headings(self) -> dict[str, str]:
        return super().headings() | {"estimate": "Cumulative incidence"}

    def _curves(self) -> list[Steps]:
        return [
            _incidence(group, place, cause)
            for place, cause in enumerate(self.causes)
            for group in self.groups
        ]

    def notes(self) -> list[str]:
        pooled = ["The curves pool the strata, which apply to Gray's test."]
        return super().notes() + pooled * (self._cohort.strata is not None)

    def find_cause(self, cause: Hashable) -> Hashable:
        """The one of `causes` that a label or its code stands for."""
        return self._cohort.outcome.find_cause(cause)

    def event_free(self) -> KaplanMeier:
        """The Kaplan-Meier curves of the first event of any cause."""
        shared = {field.name: getattr(self, field.name) for field in fields(Curves)}
        return replace(KaplanMeier(**shared), groups=tuple(map(_any_cause, self.groups)))

    def gray_test(self, *, power: float = 0.0) -> pd.DataFrame:
        """For each cause, test that all groups have the same cumulative incidence.

        Args:
            power: Each time has the weight (1 − pooled incidence)^power, so a positive power
                stresses early differences.
        """
        if self.groups[0].influence is not None:
            raise InputError(
                "Gray's test has no form for sampling weights or clusters. Use fine_gray, whose "
                "variance is robust, with the groups as its only term."
            )
        sets, exponent = cohort_risk_sets(self._cohort), read_number("power", power)
        if exponent < 0:
            raise InputError(f"power must be at least zero, not {power!r}.")
        reason = "too few events while two groups are at risk"
        if self._cohort.outcome.entry is not None:
            reason += ", or a group's survival is zero before all have entered"
        rows = [
            (cause, test.statistic, test.df, test.p_value, "" if test.df else reason)
            for cause, test in zip(self.causes, gray_tests(sets, exponent), strict=True)
        ]
        return pd.DataFrame(rows, columns=["cause", "statistic", "df", "p_value", "note"])

    def plot(
        self,
        *,
        cause: Hashable | None = None,
        level: float | None = 0.95,
        marks: bool = False,
        at_risk: bool = True,
        until: float | None = None,
        **finishing: Unpack[Finishing],
    ) -> "Figure":
        """Draw a panel for each cause.

        Args:
            cause: The one cause to draw.
            level: The level of the pointwise bands, or None for no bands.
            marks: Whether to mark censoring times.
            at_risk: Whether to add the numbers at risk.
            until: Where the time axis ends.
            **finishing: Titles, ticks, limits and notes: see `Finishing`.
        """
        table = self._paths(level, marks)
        if cause is not None:
            table = table[table["cause"] == self.find_cause(cause)]
        return self._draw(
            table, finishing, at_risk=at_risk, ylabel="Cumulative incidence", until=until
        )


def _incidence(group: Group, place: int, cause: Hashable) -> Steps:
    table, events = group.table, group.by_cause[place]
    jump = table.survival_before() / table.at_risk
    incidence = np.cumsum(jump * events)
    incidence[incidence > 1 - 1e-12] = 1
    # An event at s adds its own jump, and shrinks the later rise F(t) − F(s) by a share `loss`.
    loss = np.broadcast_to(group.per_survivor(), group.by_cause.shape)
    gain = loss * incidence
    gain[place] += jump
    paths = group.covariances(gain, loss)
    variance = paths[0, 0] - 2 * incidence * paths[0, 1] + incidence**2 * paths[1, 1]
    std_error = np.where(incidence < 1, np.sqrt(np.maximum(variance, 0)), np.nan)
    labels = {"cause": cause, "group": group.label}
    return Steps(labels, group, events, incidence, std_error, lambda now: gain - now * loss)


def _any_cause(group: Group) -> Group:
    table, influence = group.table, group.influence
    if influence is not None:
        cause = np.minimum(influence.cause, 1)
        influence = replace(influence, cause=cause, hazards=table.hazard()[None])
    events = group.events.sum(keepdims=True)
    return replace(group, events=events, by_cause=table.events[None], influence=influence)


@model_call
def cumulative_incidence(
    formula: str,
    data: Frame,
    *,
    censored: Hashable = 0,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    id: str | None = None,
    cluster: str | None = None,
) -> CumulativeIncidence:
    """Estimate the probability of each cause of event over time, in each group.

    Args:
        formula: Such as `"Surv(time, cause) ~ arm"`. `Surv(start, stop, cause)` allows for
            delayed entry, and `strata(site)` stratifies Gray's test.
        data: A pandas, Polars or Arrow table.
        censored: The value of `cause` that marks censoring. Every other value is a cause.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: A column that says how many subjects each row stands for.
        sampling_weights: A column of inverse probabilities, or `propensity_weights`.
        id: The column that names the subject, if subjects can have several rows.
        cluster: A column that marks related rows, for a robust variance.
    """
    cohort = read_cohort(
        formula,
        data,
        Needs("cumulative_incidence", ("right", "entry"), "groups", ("strata",)),
        where=where,
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        id=id,
        cluster=cluster,
        censored=censored,
    )
    if not cohort.outcome.causes:
        raise InputError(f"Every row is censored ({censored!r}), so there is no cause to follow.")
    _refuse_later_rows(cohort)
    shared = curve_fields(formula, cohort)
    return CumulativeIncidence(**shared, causes=cohort.outcome.causes, _cohort=cohort)


def _refuse_later_rows(cohort: Cohort) -> None:
    if cohort.subjects is None:
        return
    time, event = cohort.outcome.time, cohort.outcome.event
    problem = "A subject is followed after an event"
    remedy = "Competing risks concern the first event, so remove those rows."
    refuse_rows(time > first_time(cohort.subjects, time, event), cohort.index, problem, remedy)
