"""The baseline hazard and the curves that a model of the Cox family predicts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Floats
from survquant.data.columns import Frame
from survquant.data.design import Covariates
from survquant.errors import InputError, listing
from survquant.hazards.cumulative_hazards import Baseline
from survquant.hazards.fitted import Fitted
from survquant.inference.wald import Student
from survquant.regression.predictions import Predicted, survival_columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOTTED_TIMES = 500
_INFINITE = "a coefficient is infinite"


@dataclass(frozen=True, repr=False, eq=False)
class Forecasts(Fitted):
    """The predictions of a fitted model. Times are in the data's units, never logged."""

    SAVED = (*Fitted.SAVED, "_baseline")

    @cached_property
    def _baseline(self) -> Baseline:
        return Baseline.of(self.estimates)

    def _mean_rows(self) -> Covariates:
        """The means, made NaN if an effect is infinite.

        Their prediction would then depend only on where the solver happened to stop.
        """
        rows = super()._mean_rows()
        return replace(rows, offset=rows.offsets() * np.nan) if self.infinite else rows

    @np.errstate(all="ignore")
    def baseline_hazard(self, *, centred: bool = True) -> pd.DataFrame:
        """The cumulative hazard and survival curve at each event time, by stratum.

        Args:
            centred: Give them at the mean of every column of the design, or else at zero. With
                an infinite coefficient there is no mean, and they are NaN.
        """
        baseline, means = self._baseline, self._mean_rows()
        x, offset = (self.means, means.offsets()[0]) if centred else (0 * self.means, 0.0)
        strata = np.repeat(means.stratum_codes(), np.diff(baseline.bounds))
        hazard = (
            pd.Series(baseline.steps_of(x, offset)).groupby(strata).cumsum(skipna=False).to_numpy()
        )
        labels = (
            {"stratum": np.array(self.design.strata, object)[strata]} if self.design.strata else {}
        )
        columns = {"time": baseline.times, "cumulative_hazard": hazard, "survival": np.exp(-hazard)}
        return pd.DataFrame(labels | columns)

    @np.errstate(all="ignore")
    def _survival(self, rows: Covariates, times: Floats, level: float) -> Predicted:
        reach = np.reshape(self._baseline.student(rows.x).reach(level), (-1, 1))
        columns = survival_columns(*self._baseline.cumulative_hazard(rows, times), reach)
        return self._explained(columns, rows, "past the end of follow-up")

    @np.errstate(all="ignore")
    def _percentiles(self, rows: Covariates, taus: Floats, level: float) -> Predicted:
        """The limits are the times at which the edges of a curve's band reach each tau.

        The standard error is the one that would give a symmetric interval of the same width.
        """
        reach = np.full(len(rows.x), self._baseline.student(rows.x).reach(level))
        estimate, lower, upper = self._baseline.percentiles(rows, taus, reach)
        std_error = (upper - lower) / (2 * reach[:, None])
        columns = {"estimate": estimate, "std_error": std_error, "lower": lower, "upper": upper}
        return self._explained(columns, rows, "not reached")

    @np.errstate(all="ignore")
    def _point_survival(self, rows: Covariates, times: Floats) -> Floats:
        return self._baseline.survival(rows, times)

    @property
    def _is_unbounded(self) -> bool:
        return bool(self.infinite)

    def _curve_cautions(self) -> list[str]:
        if not self.infinite:
            return []
        return [
            f"An infinite coefficient leaves no intervals: {listing(self.infinite)}. "
            "Merge the group that has no events with another, or leave it out with where=."
        ]

    def _log_hazard(self, rows: Covariates) -> Floats | None:
        """An infinite coefficient counts as the large value at which the solver stopped."""
        if self.courses:
            return None
        log_hazard = rows.x @ self._baseline.coefficients + rows.offsets()
        return log_hazard if self.converged else log_hazard * np.nan

    def _explained(self, columns: dict[str, Floats], rows: Covariates, late: str) -> Predicted:
        lost, unsure = np.isnan(columns["estimate"]), np.isnan(columns["lower"])
        reasons = {
            "the fit did not converge": lost & (not self.converged),
            _INFINITE: np.isnan(rows.offsets())[:, None] | (unsure & ~lost & bool(self.infinite)),
            late: lost,
            "no standard error": unsure,
            "the upper limit is not reached": np.isnan(columns["upper"]),
        }
        return Predicted.of(columns, reasons)

    @np.errstate(all="ignore")
    def _curves(self, rows: Covariates, shares: Floats, times: Floats) -> tuple[Floats, Floats]:
        each, gradient, noise = self._baseline.curves(rows, shares, times)
        lost = 0 if np.isfinite(self.effects.covariance).all() else np.nan
        return each, np.vstack([self.effects.errors @ gradient + lost, noise])

    def _curves_alone(self, rows: Covariates, times: Floats) -> Floats:
        return self._point_survival(rows, times)

    def _span(self, rows: Covariates) -> tuple[float, float]:
        """A curve ends with the follow-up of its own stratum."""
        return self._follow_up[0], float(self._baseline.ends[rows.stratum_codes()].min())

    def _step_times(self, rows: Covariates) -> Floats:
        return np.unique(self._baseline.times)

    def _curve_student(self, row: Floats) -> Student:
        return self._baseline.student(row)

    def average_survival(
        self, data: Frame, times: ArrayLike, *, by: str | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """The mean of the curves of a cohort's complete rows, as `adjusted_curves(by, data=data)`.

        Args:
            data: The cohort, with one row for each subject.
            times: When to read the curves.
            by: A column. Everyone is given each of its values in turn.
            level: The confidence level.
        """
        return self.adjusted_curves(by, data=data).at(times, level=level)

    def plot_survival(
        self, new: Frame | None = None, *, by: str | None = None, level: float = 0.95
    ) -> "Figure":
        """Predicted curves with their bands.

        Args:
            new: Rows of covariates, each drawn as a curve. By default, the means.
            by: Draw instead the curves averaged over `new`, for each value of this column.
            level: The confidence level.
        """
        return self._plot_curves(self._plotted(new, by, level), "Survival probability", by)

    def _plotted(self, new: Frame | None, by: str | None, level: float) -> pd.DataFrame:
        if by is not None:
            return self.adjusted_curves(by, data=new).table(level=level)
        steps = np.unique(self._baseline.times)
        times = np.unique(
            [*self._follow_up, *steps[:: -(-len(steps) // _PLOTTED_TIMES)], steps[-1]]
        )
        table = self.predict_survival(new, times, level=level)
        if new is None:
            return table.rename(columns={"stratum": "group"})
        # Rows whose index labels repeat are named by their positions instead.
        repeats = table["row"].nunique() * len(times) < len(table)
        rows = table.index // len(times) if repeats else table["row"]
        return table.assign(group=[f"Row {row}" for row in rows])

    def _plot_curves(self, table: pd.DataFrame, ylabel: str, by: str | None) -> "Figure":
        from survquant.plots.curves import plot_curves

        drawn = table.dropna(subset="estimate")
        if drawn.empty:
            reason = table["note"].iloc[0] if "note" in table else "the data determine none"
            raise InputError(f"There is no curve to draw: {reason}.")
        naming, groups = self.naming, drawn["group"].unique() if by else ()
        return plot_curves(
            drawn,
            xlabel=naming.quantity(self.time_label),
            ylabel=ylabel,
            legend_title=naming.column(by or ""),
            names={group: naming.value(by or "", group) for group in groups},
        )
