"""A penalised Cox model's predictions."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.data.design import Covariates
from survquant.hazards.cumulative_hazards import Baseline
from survquant.hazards.problem import build_problem
from survquant.hazards.significance import Estimates
from survquant.hazards.solver import solve
from survquant.inference.units import Units
from survquant.penalised_models.penalised_fit import PenalisedFit
from survquant.penalised_models.shrunk import without_intervals
from survquant.regression.predictions import Predicted
from survquant.regression.scale import HAZARD_RATIO, Scale

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class PenalisedCox(PenalisedFit):
    """A Cox model with a penalty on its markers."""

    SAVED = (*PenalisedFit.SAVED, "_baseline", "_start")

    @cached_property
    def title(self) -> str:
        return f"{'Lasso' if self.l1_ratio == 1 else 'Elastic-net'} Cox regression"

    @property
    def effect_scale(self) -> Scale:
        return HAZARD_RATIO

    @property
    def _is_unbounded(self) -> bool:
        return bool(np.isinf(self._shown).any())

    def _log_hazard(self, rows: Covariates) -> Floats:
        """Each row's log hazard ratio against a patient at the means."""
        return (rows.x - self.means) @ self._planes[0] + rows.offsets() - self.mean_offset

    def _as_offset(self, rows: Covariates) -> Covariates:
        return Covariates(rows.x[:, :0], self._log_hazard(rows), rows.strata)

    @cached_property
    def _baseline(self) -> Baseline:
        """The baseline hazard, from a Cox model with only this one's predictor as an offset."""
        cohort, outcome = self.cohort, self.cohort.outcome
        x = np.hstack([cohort.x, self._values])
        rows = self._as_offset(Covariates(x, cohort.offset, cohort.strata))
        problem = build_problem(
            *(rows.x, outcome.time, outcome.event),
            entry=outcome.entry,
            strata=rows.stratum_codes(),
            offset=rows.offset,
            weights=cohort.weights,
            replicated=not cohort.sampled,
        )
        return Baseline.of(Estimates.of(solve(problem), "model", Units(len(x))))

    @cached_property
    def _start(self) -> float:
        entry = self.cohort.outcome.entry
        return 0.0 if entry is None else max(float(entry.min()), 0.0)

    @np.errstate(all="ignore")
    def _point_survival(self, rows: Covariates, times: Floats) -> Floats:
        return np.exp(-self._baseline.cumulative_hazard(self._as_offset(rows), times)[0])

    @np.errstate(all="ignore")
    def _point_percentiles(self, rows: Covariates, taus: Floats) -> Floats:
        return self._baseline.percentiles(self._as_offset(rows), taus, np.zeros(len(rows.x)))[0]

    def _survival(self, rows: Covariates, times: Floats, level: float) -> Predicted:
        return without_intervals(self._point_survival(rows, times), "past the end of follow-up", {})

    def _percentiles(self, rows: Covariates, taus: Floats, level: float) -> Predicted:
        return without_intervals(self._point_percentiles(rows, taus), "not reached", {})

    def _curve_times(self, rows: Covariates) -> Floats:
        times, end = self._baseline.times, self._baseline.ends[rows.stratum_codes()].min()
        return np.unique([self._start, *times[times < end], end])

    def plot(self, top: int = 20) -> "Figure":
        """The markers' hazard ratios per standard deviation.

        Args:
            top: How many of the strongest markers to show.
        """
        from survquant.plots.penalised import plot_markers

        effects = self._planes[0, len(self._clinical.names) :] * self._markers.deviations
        return plot_markers(pd.Series(effects, self.markers)[: self._shown_markers(top)])
