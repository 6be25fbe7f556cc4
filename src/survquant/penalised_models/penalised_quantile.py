"""A penalised quantile model's predictions."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.data.columns import Frame
from survquant.data.design import Covariates
from survquant.errors import InputError
from survquant.penalised_models.penalised_fit import PenalisedFit
from survquant.penalised_models.shrunk import without_intervals
from survquant.quantile.percentile_predictions import RAISED
from survquant.quantile.percentile_regression import PercentileRegression
from survquant.regression.predictions import Predicted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DRAWN_TIMES = 2_000
_MOST_ERROR = 0.01
_CARRIED = "past the last fitted tau, whose effects are carried on"


@dataclass(frozen=True, repr=False, eq=False)
class PenalisedQuantile(PenalisedFit, PercentileRegression):
    """A censored quantile process with a penalty on its markers.

    Attributes:
        _grid: The tau of each row of `_planes`. Between them, the coefficients are interpolated.
            The tables show only `taus`, and past the last of those only the intercept changes.
    """

    _grid: Floats

    SAVED = (*PenalisedFit.SAVED, "taus", "_grid", "effect_scale", "response")

    @cached_property
    def title(self) -> str:
        return f"{'Lasso' if self.l1_ratio == 1 else 'Elastic-net'} censored quantile regression"

    def refit(self, data: Frame | None = None, formula: str | None = None, **changes: Any) -> Self:
        """The same recipe, tuning included, at the same taus."""
        same = {"taus": self.taus if changes.get("model", "quantile") == "quantile" else None}
        return super().refit(data, formula, **same | changes)

    def _lines(self, rows: Covariates, taus: Floats) -> Floats:
        """As rows by taus, the linear predictors. NaN outside the grid."""
        blend = np.array([np.interp(taus, self._grid, one) for one in np.eye(len(self._grid))])
        blend[:, (taus < self._grid[0] - 1e-9) | (taus > self._grid[-1] + 1e-9)] = np.nan
        return rows.x @ (self._planes.T @ blend)

    def _point_percentiles(self, rows: Covariates, taus: Floats) -> Floats:
        if taus[0] < self._grid[0] - 1e-9:
            raise InputError(
                f"This model starts at tau = {self._grid[0]:g}. Fit it again with the taus that "
                "you need, so that the penalty is tuned for them."
            )
        lines = self._lines(rows, taus)
        return np.where(self.response.is_beyond(lines), np.nan, lines.clip(self.response.floor))

    def _percentiles(self, rows: Covariates, taus: Floats, level: float) -> Predicted:
        found = self._point_percentiles(rows, taus)
        is_low = self._lines(rows, taus) < self.response.floor
        notes = {RAISED: is_low, _CARRIED: taus > self.taus[-1] + 1e-9}
        return without_intervals(found, "not reached: beyond the follow-up", notes)

    def _as_times(self, responses: Any) -> Floats:
        with np.errstate(over="ignore"):
            return self.effect_scale.base**responses if self.effect_scale.ratio else responses

    def _point_survival(self, rows: Covariates, times: Floats) -> Floats:
        """Each row's curve joins its percentiles, which are sorted in case they cross.

        It falls in a straight line from time zero to the first, and stays level after the last.
        """
        knots, scale = np.sort(rows.x @ self._planes.T, axis=1), self.effect_scale
        with np.errstate(divide="ignore", invalid="ignore"):
            scaled = np.log(times.clip(0)) / np.log(scale.base) if scale.ratio else times
            lines = [np.interp(scaled, own, self._grid) for own in knots]
            early = self._grid[0] * times / self._as_times(knots[:, :1])
        failed = np.where(scaled < knots[:, :1], early, np.reshape(lines, early.shape))
        return np.where(scaled > self.response.latest, np.nan, 1 - failed * (times > 0))

    def _survival(self, rows: Covariates, times: Floats, level: float) -> Predicted:
        found = self._point_survival(rows, times)
        found[times > self._ends(rows)[:, None]] = np.nan
        notes = {_CARRIED: 1 - found > self.taus[-1] + 1e-9}
        return without_intervals(found, "outside what the data determine", notes)

    def _ends(self, rows: Covariates) -> Floats:
        """The time at which each row's curve ends."""
        last = np.minimum((rows.x @ self._planes.T).max(axis=1), self.response.latest)
        return self._as_times(last).clip(0) * (1 + 1e-12)

    def _curve_times(self, rows: Covariates) -> Floats:
        """The mean curve ends when too many of the rows' own curves have ended.

        A row's curve stays level after its last percentile, so it is then too high by at most the
        share who survive that percentile. The mean may carry `_MOST_ERROR` of such error.
        """
        ended = min(_MOST_ERROR / (1 - self._grid[-1]), 1)
        end = np.quantile(self._ends(rows), ended, method="lower")
        return np.linspace(0, end * (1 - 1e-11), _DRAWN_TIMES)

    def plot(self, top: int = 20) -> "Figure":
        """Which markers act at which percentile, and how strongly.

        Args:
            top: How many of the strongest markers to show.
        """
        from survquant.plots.penalised import plot_effect_map

        fitted = self._grid <= self.taus[-1] + 1e-9
        effects = self._planes[fitted, len(self._clinical.names) :] * self._markers.deviations
        table = pd.DataFrame(effects, self._grid[fitted], self.markers).iloc[
            :, : self._shown_markers(top)
        ]
        return plot_effect_map(table, f"Change in {self.response.label} per SD")
