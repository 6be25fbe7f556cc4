"""Kaplan-Meier and Nelson-Aalen curves."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Floats
from survquant.curves.curve_figures import Finishing
from survquant.curves.curve_tables import Columns, Curves, Steps, curve_fields, refuse_log_time
from survquant.curves.event_counts import ratio
from survquant.curves.groups import Group
from survquant.curves.means import Mean, tabulate_mean_differences, tabulate_means
from survquant.curves.percentile_intervals import Percentile, describe, differences, locate
from survquant.data.arguments import read_numbers, read_taus
from survquant.data.cohort import Needs, read_cohort
from survquant.data.columns import Frame
from survquant.data.estimated_weights import SamplingWeights
from survquant.errors import InputError, check_choice
from survquant.inference.averages import Average
from survquant.inference.recipe import model_call

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class KaplanMeier(Curves):
    """Survival curves by group, with their percentiles and restricted means."""

    _START = 1.0

    @property
    def title(self) -> str:
        return "Kaplan-Meier"

    def _curves(self) -> list[Steps]:
        return [_survival(group) for group in self.groups]

    def summary_table(self, *, level: float = 0.95) -> pd.DataFrame:
        medians = self.percentiles(0.5, level=level).rename(columns={"estimate": "median"})
        medians.insert(1, "subjects", [group.subjects for group in self.groups])
        medians.insert(2, "events", [group.events[0] for group in self.groups])
        return medians.drop(columns=["tau", "std_error"])

    def _locate(self, taus: Floats) -> list[list[Percentile]]:
        return [locate(one.group, one.estimate, one.std_error, taus) for one in self._curves()]

    def percentiles(
        self, taus: ArrayLike = (0.25, 0.5, 0.75), *, level: float = 0.95
    ) -> pd.DataFrame:
        """The first time by which a share tau of each group has had the event."""
        shares = read_taus(taus)
        return pd.DataFrame(
            {"group": found.group.label, "tau": tau, **describe(found, level)}
            for group in self._locate(shares)
            for tau, found in zip(shares, group, strict=True)
        )

    def percentile_differences(
        self, taus: ArrayLike = (0.25, 0.5, 0.75), *, level: float = 0.95
    ) -> pd.DataFrame:
        """Each later group's percentiles minus those of the first."""
        shares, reference = read_taus(taus), self._reference().label
        first, *later = self._locate(shares)
        pairs = [pair for group in later for pair in zip(first, group, strict=True)]
        return pd.DataFrame(
            {"group": found.group.label, "reference": reference, "tau": found.tau} | row
            for (_, found), row in zip(pairs, differences(pairs, level), strict=True)
        )

    def restricted_mean(
        self, horizon: ArrayLike | None = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """The mean event-free time up to one or more horizons.

        The default horizon is the latest time to which every group is followed.
        """
        horizons = self._horizons(horizon)
        means = [Mean.of(group, time, self.origin) for group in self.groups for time in horizons]
        return tabulate_means(means, level)

    def restricted_mean_differences(
        self, horizon: ArrayLike | None = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """Each later group's `restricted_mean` minus that of the first, at the same horizons."""
        reference = self._reference()
        bases = [Mean.of(reference, time, self.origin) for time in self._horizons(horizon)]
        pairs = [
            (base, Mean.of(one, base.time, self.origin))
            for one in self.groups[1:]
            for base in bases
        ]
        return tabulate_mean_differences(pairs, level)

    def _percentile_times(self, taus: Floats) -> Floats:
        return np.array([group.table.percentiles(taus) for group in self.groups])

    def _horizons(self, horizon: ArrayLike | None) -> Floats:
        refuse_log_time(self.time_label, "A restricted mean")
        if horizon is None:
            return np.array([min(group.table.times[-1] for group in self.groups)])
        horizons = np.unique(read_numbers("horizon", horizon))
        if horizons[0] < self.origin:
            raise InputError(f"horizon must not be before the curves start, at {self.origin:g}.")
        return horizons

    def plot(
        self,
        *,
        scale: Literal["survival", "incidence", "log-log"] = "survival",
        taus: ArrayLike | None = None,
        level: float | None = 0.95,
        marks: bool = True,
        at_risk: bool = True,
        until: float | None = None,
        **finishing: Unpack[Finishing],
    ) -> "Figure":
        """Draw the curves.

        Args:
            scale: "incidence" draws 1 − S. "log-log" draws log(−log S) against log time, where
                proportional hazards give parallel curves.
            taus: Percentiles to mark with guides.
            level: The level of the pointwise bands, or None for no bands.
            marks: Whether to mark censoring times.
            at_risk: Whether to add the numbers at risk.
            until: Where the time axis ends.
            **finishing: Titles, ticks, limits and notes: see `Finishing`.
        """
        check_choice("scale", scale, ("survival", "incidence", "log-log"))
        if scale == "log-log":
            refuse_log_time(self.time_label, "A log-log plot")
        table, shares = self._paths(level, marks), np.empty(0) if taus is None else read_taus(taus)
        heights = {"survival": 1 - shares, "incidence": shares}.get(scale)
        heights = np.log(-np.log1p(-shares)) if heights is None else heights
        guides = [
            point
            for times in self._percentile_times(shares)
            for point in zip(times, heights, strict=True)
        ]
        if scale == "incidence":
            table = table.assign(**(1 - table.filter(["estimate", "lower", "upper"])))
        return self._draw(
            table,
            finishing,
            at_risk=at_risk,
            ylabel="Cumulative incidence" if scale == "incidence" else "Survival probability",
            guides=guides,
            log_log=scale == "log-log",
            until=until,
        )


def _survival(group: Group) -> Steps:
    survival = group.table.survival()
    loss = group.per_survivor()
    std_error = survival * np.sqrt(group.variances(loss))
    std_error[survival == 0] = np.nan
    labels = {"group": group.label}
    return Steps(labels, group, group.table.events, survival, std_error, lambda now: -now * loss)


@dataclass(frozen=True, repr=False, eq=False)
class NelsonAalen(Curves):
    """Cumulative hazards by group. With repeated events, they are mean numbers of events."""

    _START = 0.0

    @property
    def title(self) -> str:
        return "Nelson-Aalen"

    def headings(self) -> dict[str, str]:
        return super().headings() | {"estimate": "Cumulative hazard"}

    def _curves(self) -> list[Steps]:
        return [_cumulative_hazard(group) for group in self.groups]

    def _is_complete(self, group: Group) -> bool:
        return False

    def _limits(self, estimate: Floats, std_error: Floats, reach: float) -> tuple[Floats, Floats]:
        with np.errstate(invalid="ignore"):
            stretch = np.exp(reach * std_error / estimate)
        return estimate / stretch, estimate * stretch

    def _average(self, group: Group, read: Columns) -> Average:
        """The curve as a mean count of events per subject.

        A count has no upper bound, so the mean plus one stands for the most that a subject has.
        """
        mean, table = read["estimate"], group.table
        counted = table.lookup(np.cumsum(table.events), read["time"]) / group.typical_weight
        size = np.maximum(ratio(counted, mean), (mean == 0) * group.followed(read["time"]))
        return Average(mean, read["std_error"] ** 2, size, counted, (mean + 1, 0), group.student)

    def plot(
        self,
        *,
        level: float | None = 0.95,
        marks: bool = True,
        at_risk: bool = True,
        until: float | None = None,
        **finishing: Unpack[Finishing],
    ) -> "Figure":
        """Draw the curves.

        Args:
            level: The level of the pointwise bands, or None for no bands.
            marks: Whether to mark censoring times.
            at_risk: Whether to add the numbers at risk.
            until: Where the time axis ends.
            **finishing: Titles, ticks, limits and notes: see `Finishing`.
        """
        table = self._paths(level, marks)
        return self._draw(
            table,
            finishing,
            at_risk=at_risk,
            ylabel="Cumulative hazard",
            probability=False,
            until=until,
        )


def _cumulative_hazard(group: Group) -> Steps:
    table = group.table
    if group.influence is None:
        variance = np.cumsum(table.hazard() / table.at_risk)
    else:
        variance = group.variances(1 / table.at_risk)
    labels, estimate = {"group": group.label}, table.cumulative_hazard()
    std_error = np.sqrt(variance)
    return Steps(labels, group, table.events, estimate, std_error, lambda _: 1 / table.at_risk)


@model_call
def kaplan_meier(
    formula: str,
    data: Frame,
    *,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    id: str | None = None,
    cluster: str | None = None,
) -> KaplanMeier:
    """Estimate survival in each group.

    Args:
        formula: Such as `"Surv(time, event) ~ arm"`, or `~ 1` for one curve.
            `Surv(start, stop, event)` allows for delayed entry.
        data: A pandas, Polars or Arrow table.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: A column that says how many subjects each row stands for.
        sampling_weights: A column of inverse probabilities, or `propensity_weights`.
        id: The column that names the subject, if subjects can have several rows.
        cluster: A column that marks related rows, for a robust variance.
    """
    cohort = read_cohort(
        formula,
        data,
        Needs("kaplan_meier", ("right", "entry"), "groups"),
        where=where,
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        id=id,
        cluster=cluster,
    )
    return KaplanMeier(**curve_fields(formula, cohort))


@model_call
def nelson_aalen(
    formula: str,
    data: Frame,
    *,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    id: str | None = None,
    cluster: str | None = None,
) -> NelsonAalen:
    """Estimate the cumulative hazard in each group.

    Args:
        formula: As for `kaplan_meier`.
        data: A pandas, Polars or Arrow table.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: A column that says how many subjects each row stands for.
        sampling_weights: A column of inverse probabilities, or `propensity_weights`.
        id: The column that names the subject. With repeated events, the variance is then robust.
        cluster: A column that marks related rows, for a robust variance.
    """
    cohort = read_cohort(
        formula,
        data,
        Needs("nelson_aalen", ("right", "entry"), "groups"),
        where=where,
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        id=id,
        cluster=cluster,
    )
    return NelsonAalen(**curve_fields(formula, cohort))
