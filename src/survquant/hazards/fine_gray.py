"""Fine and Gray's model for the cumulative incidence of one of several competing causes."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.data.columns import Frame
from survquant.data.estimated_weights import SamplingWeights
from survquant.errors import InputError
from survquant.hazards.censoring_choice import Dependence, describe_curves
from survquant.hazards.forecasts import Forecasts
from survquant.hazards.model_checks import Diagnostics, Transform
from survquant.hazards.significance import Estimates
from survquant.hazards.study import read_study
from survquant.hazards.subdistribution import for_trends, solve_with_lingering
from survquant.hazards.time_effects import TimeEffects
from survquant.inference.recipe import model_call
from survquant.kernels.blas import single_blas_thread
from survquant.regression.adjusted_curves import complement
from survquant.regression.scale import SUBDISTRIBUTION_HAZARD_RATIO, Scale

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class FineGrayResult(Diagnostics, Forecasts):
    """A fitted Fine-Gray model. Its "survival" is one minus the incidence of `cause`.

    Attributes:
        dependence: How censoring depends on the terms, if the data show that it does.
    """

    cause: Hashable
    dependence: Dependence | None = None

    SAVED = (*Forecasts.SAVED, "cause")
    made_by = "fine_gray"

    @property
    def effect_scale(self) -> Scale:
        return SUBDISTRIBUTION_HAZARD_RATIO

    @property
    def title(self) -> str:
        return "Fine-Gray regression (subdistribution hazards)"

    def _describe(self) -> list[str]:
        curves = describe_curves(self.dependence)
        if self.dependence and not self.dependence.material:
            curves += " The test of proportional hazards does allow for it."
        return [*super()._describe(), curves]

    def ph_test(self, transform: Transform = "km") -> pd.DataFrame:
        """Test each term, and then all as `global`, for an effect that changes with time.

        The error of a pooled censoring curve grows with time, and so looks like such an effect.
        So the test gives groups their own curves on weaker evidence than the estimates do.

        Args:
            transform: The function of time, as for a Cox model.
        """
        fit = self
        if not (self.dependence and self.dependence.material):
            fit = replace(self, estimates=for_trends(self.estimates, self.design))
        return Diagnostics.ph_test(fit, transform)

    def predict_incidence(
        self, new: Frame | None, times: ArrayLike, *, level: float = 0.95
    ) -> pd.DataFrame:
        """The cumulative incidence of the cause, by row and then time.

        Args:
            new: Rows of covariates, or None for the means of the design's columns.
            times: When to read the curves. Past the end of follow-up they are NaN.
            level: The confidence level.
        """
        return complement(self.predict_survival(new, times, level=level))

    def average_incidence(
        self, data: Frame, times: ArrayLike, *, by: str | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """The mean incidence of a cohort's complete rows.

        Args:
            data: The cohort.
            times: When to read the curves.
            by: A column. Everyone is given each of its values in turn, which makes adjusted curves.
            level: The confidence level.
        """
        return complement(self.average_survival(data, times, by=by, level=level))

    def plot_incidence(
        self, new: Frame | None = None, *, by: str | None = None, level: float = 0.95
    ) -> "Figure":
        """Predicted incidence curves with their bands.

        Args:
            new: Rows of covariates, each drawn as a curve. By default, the means.
            by: Draw instead the curves averaged over `new`, for each value of this column.
            level: The confidence level.
        """
        curves = complement(self._plotted(new, by, level))
        return self._plot_curves(curves, f"Cumulative incidence of cause {self.cause}", by)


@single_blas_thread()
@model_call
def fine_gray(
    formula: str,
    data: Frame,
    *,
    cause: Hashable,
    censored: Hashable = 0,
    time_effects: TimeEffects | None = None,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    id: str | None = None,
    cluster: str | None = None,
) -> FineGrayResult:
    """Fit a proportional model of one cause's subdistribution hazard, with Breslow's ties.

    Args:
        formula: `Surv(time, cause)`, then terms, which may include `strata()` and `offset()`.
        data: A pandas, Polars or Arrow table.
        cause: The cause of interest.
        censored: The value that marks censoring.
        time_effects: As for `cox`.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: The column that says how many subjects a row stands for.
        sampling_weights: A column of inverse probabilities, or `propensity_weights`.
        id: The column of subjects, which checks that none appears twice.
        cluster: The column of groups of related rows.
    """
    if cause is None or censored is None:
        raise InputError("Neither cause nor censored may be None. Give values of the cause column.")
    study = read_study(
        "fine_gray",
        formula,
        data,
        efron=False,
        time_effects=time_effects,
        where=where,
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        id=id,
        cluster=cluster,
        outcomes={"right"},
        cause=cause,
        censored=censored,
    )
    solution, dependence = solve_with_lingering(study, np.asarray(study.causes == 0))
    estimates = Estimates.of(solution, "robust", replace(study.units, dependent=True))
    return FineGrayResult(
        **study.fields(),
        estimates=estimates,
        cause=study.cohort.outcome.find_cause(cause),
        dependence=dependence,
    )
