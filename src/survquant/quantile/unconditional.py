"""Unconditional quantile regression: effects on the percentiles of the whole population."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Floats
from survquant.data.arguments import read_taus
from survquant.data.cohort import Needs, read_cohort
from survquant.data.columns import Frame
from survquant.data.design import Design
from survquant.data.estimated_weights import SamplingWeights
from survquant.inference.few_units import describe_units
from survquant.inference.recipe import model_call
from survquant.inference.replicates import Resampled
from survquant.inference.resampling import bootstrap
from survquant.inference.result import Result
from survquant.inference.units import Units
from survquant.quantile.estimator import Resampling, require_events
from survquant.quantile.evidence import Sides
from survquant.quantile.methods.exact import describe
from survquant.quantile.methods.recentred_influence import InfluenceRegression
from survquant.quantile.model import observed_range, plotted_taus, round_taus

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NEEDS = Needs("unconditional_quantile_regression", ("right", "left"), "intercept", copies=4)
_UNDETERMINED = "not reached by every kind of subject, or no later time to measure the density by"


@dataclass(frozen=True, repr=False, eq=False)
class UnconditionalResult(Result):
    """How each percentile of the population moves when a covariate shifts by one unit.

    Attributes:
        values: Taus by columns of the design, with the population's percentile as a last column.
    """

    taus: Floats
    design: Design
    response: str
    regression: InfluenceRegression
    resampling: Resampling
    values: Resampled

    @property
    def title(self) -> str:
        return "Unconditional quantile regression"

    def at(self, taus: ArrayLike) -> Self:
        """The same model, with the same replicates, at other taus."""
        wanted = read_taus(taus)
        if np.array_equal(wanted, self.taus):
            return self
        return replace(self, taus=wanted, values=_solve(self.regression, wanted, self.resampling))

    def table(self, *, level: float = 0.95, simultaneous: bool = False) -> pd.DataFrame:
        """Coefficients by tau and then by term.

        Args:
            level: The confidence level.
            simultaneous: Give each term a band that covers all the taus at once.
        """
        names, effects = self.design.names, self.values.pick(slice(-1))
        labels = {"tau": self.taus.repeat(len(names)), "term": list(names) * len(self.taus)}
        band = 0 if simultaneous else None
        return pd.DataFrame(labels | effects.columns(level, band=band, undetermined=_UNDETERMINED))

    def percentiles(self, *, level: float = 0.95) -> pd.DataFrame:
        """The percentiles of the whole population, which the effects would shift."""
        columns = self.values.pick(slice(-1, None)).columns(level)
        return pd.DataFrame({"tau": self.taus, **columns}).drop(columns="p_value")

    def notes(self) -> list[str]:
        notes = describe(self.resampling)
        notes += (
            describe_units(Units.of(self.regression.cohort)) if self.resampling.replicates else []
        )
        if self.regression.periods:
            notes.append("Events are weighted by a model of censoring on the same covariates.")
        return notes

    def plot(self, terms: Sequence[str] | str | None = None, *, level: float = 0.95) -> "Figure":
        """Each term's effect against tau, with pointwise intervals and a simultaneous band.

        Args:
            terms: The terms to draw. By default, all but the intercept.
            level: The confidence level.
        """
        from survquant.plots.quantile import plot_coefficients, with_band

        fit = self.at(plotted_taus(self.taus, lambda: observed_range(self.regression.cohort)))
        table = with_band(fit.table, level)
        naming = self.naming
        titles = naming.coefficients(self.design.shown(terms))
        return plot_coefficients(table, titles, {}, naming.quantity(self.response), level)


@model_call
def unconditional_quantile_regression(
    formula: str,
    data: Frame,
    *,
    taus: ArrayLike | None = None,
    replicates: int = 500,
    seed: int = 0,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    id: str | None = None,
    cluster: str | None = None,
) -> UnconditionalResult:
    """Estimate how the population's percentiles would move if a covariate shifted a little.

    Args:
        formula: Such as "Surv(time, event) ~ age + sex". Effects are on the scale of the
            response, so `Surv(log(time), event)` gives log ratios.
        data: A pandas, Polars or Arrow table.
        taus: The shares of the whole population who have had the event. By default, evenly
            spaced ones within the reach of the follow-up.
        replicates: Bootstrap replicates for the intervals, or 0 for none.
        seed: The same seed gives the same intervals, on any number of threads.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: A column that counts the subjects that each row stands for.
        sampling_weights: A column of inverse probabilities, or `propensity_weights`.
        id: A column that names the subject.
        cluster: A column that marks related subjects, who are resampled together.
    """
    settings = Resampling.read(replicates, seed, "full")
    cohort = read_cohort(
        formula,
        data,
        _NEEDS,
        where=where,
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        id=id,
        cluster=cluster,
    )
    require_events(cohort)
    regression = InfluenceRegression.of(cohort)
    wanted = round_taus(*observed_range(cohort)) if taus is None else read_taus(taus)
    values = _solve(regression, wanted, settings)
    design, label = cohort.design, cohort.outcome.label
    return UnconditionalResult(
        design.formula.text, cohort.sample, wanted, design, label, regression, settings, values
    )


def _solve(regression: InfluenceRegression, taus: Floats, resampling: Resampling) -> Resampled:
    resampling.check_room(len(taus), regression.cohort.x.shape[1])
    estimate = regression.estimate(taus)
    if not resampling.replicates:
        return Resampled(estimate, np.empty((0, *estimate.shape)))
    draws = bootstrap(
        lambda weights: regression.fit(regression.problem.merge(weights), taus),
        regression.multipliers,
        resampling.replicates,
        resampling.seed,
    )
    cohort = regression.cohort
    level = regression.problem.whitening @ regression.problem.lift
    sides = Sides.of(cohort, taus, np.outer(estimate[:, -1], level))
    return sides.resampled(estimate, draws, np.vstack([np.eye(len(level)), sides.evidence.mean]))
