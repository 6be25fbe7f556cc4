"""Kaplan-Meier, Nelson-Aalen and incidence curves of groups that were partly imputed."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Floats
from survquant.curves.curve_figures import Finishing, draw_curves
from survquant.curves.curve_tables import round_times
from survquant.curves.survival import NelsonAalen
from survquant.imputation.pooled_result import (
    borrowed,
    explain_absence,
    pooled_title,
    pooling_notes,
)
from survquant.imputation.rubin import pool_columns
from survquant.inference.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_QUARTILES = (0.25, 0.5, 0.75)


@dataclass(frozen=True, repr=False, eq=False)
class PooledCurves(Result):
    """Curves pooled over imputations, with the questions of a single fit. Counts are means.

    Attributes:
        fits: The curves of each completed table.
        remarks: What was imputed.
    """

    fits: tuple[Any, ...]
    remarks: tuple[str, ...]

    @classmethod
    def of(cls, fits: Sequence[Any], remarks: Sequence[str]) -> Self:
        return cls(fits[0].formula, fits[0].sample, tuple(fits), tuple(remarks))

    @property
    def title(self) -> str:
        return pooled_title(self.fits)

    @property
    def causes(self) -> tuple[Hashable, ...]:
        """For cumulative incidence, the competing causes."""
        return self.fits[0].causes

    def find_cause(self, cause: Hashable) -> Hashable:
        """For cumulative incidence, the cause that a code or a label stands for."""
        return self.fits[0].find_cause(cause)

    def __getattr__(self, name: str) -> Any:
        explain_absence(self, name)
        return object.__getattribute__(self, name)

    def notes(self) -> list[str]:
        return pooling_notes(self.fits, self.remarks, "Counts are means over the imputations.")

    def _pooled(
        self,
        ask: Callable[[Any], pd.DataFrame],
        level: float,
        bounds: tuple[float, float] | None = None,
    ) -> pd.DataFrame:
        tables = list(map(ask, self.fits))
        counts = tables[0].columns.intersection(["at_risk"])
        means = {name: np.mean([table[name] for table in tables], axis=0) for name in counts}
        return tables[0].assign(**pool_columns(tables, level, bounds) | means)

    def table(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each curve at every time that is its group's in some imputation, while all follow it."""
        own = pd.concat([fit.table(level=level) for fit in self.fits])
        keys = list(own.loc[:, :"time"])
        counts = own.groupby(keys, sort=False)[["events", "censored"]].sum() / len(self.fits)
        table = self.at(own["time"].unique(), level=level).merge(counts.reset_index())
        return table.dropna(subset="estimate", ignore_index=True)[own.columns]

    def summary_table(self, *, level: float = 0.95) -> pd.DataFrame:
        end = min(group.table.times[-1] for fit in self.fits for group in fit.groups)
        table = self.at(round_times(self.fits[0].origin, end), level=level)
        return self._label_weighted(table, "at_risk")

    def at(self, times: ArrayLike, *, level: float = 0.95) -> pd.DataFrame:
        """The curves at chosen times, which are NaN once any imputation's follow-up has ended."""
        most = np.inf if isinstance(self.fits[0], NelsonAalen) else 1
        return self._pooled(lambda fit: fit.at(times, level=level), level, (0, most))

    def differences(self, times: ArrayLike, *, level: float = 0.95) -> pd.DataFrame:
        """Each later group's curve minus that of the first, at chosen times."""
        return self._pooled(lambda fit: fit.differences(times, level=level), level)

    def plot(self, **options: Any) -> "Figure":
        """Draw the curves, with the options of a single fit. Censoring times are not marked."""
        return borrowed(self, "plot")(**options)

    @property
    def time_label(self) -> str:
        return self.fits[0].time_label

    def _paths(self, level: float | None, marks: bool) -> pd.DataFrame:
        steps, own = self.table(level=level or 0.95), self.fits[0]._paths(level, False)
        starts = own.drop_duplicates(list(own.loc[:, :"time"])[:-1])
        starts = starts.assign(time=self.fits[0].origin)
        return pd.concat([starts, steps[own.columns]], ignore_index=True)

    def _draw(
        self, table: pd.DataFrame, finishing: Finishing, *, at_risk: bool, **options: Any
    ) -> "Figure":
        def counts(times: Floats) -> Floats:
            each = [[group.at_risk(times) for group in fit.groups] for fit in self.fits]
            return np.mean(each, axis=0).round()

        options |= {"at_risk": counts if at_risk else None, "time_label": self.time_label}
        weighted = self.sample.weighted_subjects is not None
        return draw_curves(self, table, finishing, weighted=weighted, **options)


@dataclass(frozen=True, repr=False, eq=False)
class PooledKaplanMeier(PooledCurves):
    """Pooled survival curves, with their percentiles and restricted means."""

    def summary_table(self, *, level: float = 0.95) -> pd.DataFrame:
        medians = self.percentiles(0.5, level=level).rename(columns={"estimate": "median"})
        sizes = [[(one.subjects, one.events[0]) for one in fit.groups] for fit in self.fits]
        medians.insert(1, "subjects", np.mean(sizes, axis=0)[:, 0])
        medians.insert(2, "events", np.mean(sizes, axis=0)[:, 1])
        return medians.drop(columns=["tau", "std_error"])

    def percentiles(self, taus: ArrayLike = _QUARTILES, *, level: float = 0.95) -> pd.DataFrame:
        """The mean of the imputations' percentiles, or NaN if some do not reach one."""
        bounds = self.fits[0].origin, np.inf
        return self._pooled(lambda fit: fit.percentiles(taus, level=level), level, bounds)

    def percentile_differences(
        self, taus: ArrayLike = _QUARTILES, *, level: float = 0.95
    ) -> pd.DataFrame:
        """Each later group's percentiles minus those of the first."""
        return self._pooled(lambda fit: fit.percentile_differences(taus, level=level), level)

    def restricted_mean(
        self, horizon: ArrayLike | None = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """The mean event-free time, by default up to where every imputation follows every group."""
        ends = self._horizons(horizon)
        table = self._pooled(lambda fit: fit.restricted_mean(ends, level=level), level)
        return table.assign(upper=np.minimum(table["upper"], table["time"]))

    def restricted_mean_differences(
        self, horizon: ArrayLike | None = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """Each later group's `restricted_mean` minus that of the first, at the same horizons."""
        ends = self._horizons(horizon)
        return self._pooled(lambda fit: fit.restricted_mean_differences(ends, level=level), level)

    def _horizons(self, horizon: ArrayLike | None) -> Floats:
        return np.min([fit._horizons(horizon) for fit in self.fits], axis=0)

    def _percentile_times(self, taus: Floats) -> Floats:
        each = [fit._percentile_times(taus) for fit in self.fits]
        return np.mean(each, axis=0)
