"""A fitted quantile regression: its table, contrasts, predictions and plot."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Bools, Floats
from survquant.data.arguments import read_taus
from survquant.data.columns import Frame
from survquant.data.design import Covariates
from survquant.data.memory import require_memory
from survquant.errors import InputError, listing
from survquant.inference.few_units import describe_units
from survquant.inference.replicates import Resampled
from survquant.inference.units import Units
from survquant.inference.wald import ChiSquare
from survquant.kernels.blas import single_blas_thread
from survquant.quantile.estimator import Solution
from survquant.quantile.evidence import Sides
from survquant.quantile.model import QuantileModel, plotted_taus
from survquant.quantile.percentile_predictions import (
    are_normal,
    predict_percentiles,
)
from survquant.quantile.percentile_regression import PercentileRegression
from survquant.quantile.questions.distribution import Distribution, distribution_of, without_bands
from survquant.quantile.questions.mean_curve import mean_curves
from survquant.quantile.questions.person import carried_survival, predict_survival
from survquant.regression.contract import Uncertain
from survquant.regression.curve import Curve
from survquant.regression.fitted_regression import Regression
from survquant.regression.population import Population
from survquant.regression.predictions import Predicted
from survquant.regression.predictor import Recipe

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class QuantileFit(PercentileRegression):
    """Coefficients at each of `taus`, with replicates that are joint across terms and taus."""

    model: QuantileModel
    solution: Solution

    SAVED = (
        *Regression.SAVED,
        *("taus", "solution", "effect_scale", "max_tau", "min_tau", "sides", "response"),
        *("_normal", "distribution"),
    )
    made_by = "quantile_regression"

    @classmethod
    @single_blas_thread()
    def of(cls, model: QuantileModel, taus: Floats) -> Self:
        solution = model.solve(taus)
        unsupported = np.isin(taus, model.unsupported(taus))[:, None]
        values = np.where(unsupported, np.nan, solution.estimate.values)
        solution = replace(solution, estimate=replace(solution.estimate, values=values))
        return cls(**cls.fields_of(model.cohort), taus=taus, model=model, solution=solution)

    @cached_property
    def title(self) -> str:
        return self.model.estimator.title

    @cached_property
    def max_tau(self) -> float:
        """The last tau at which every coefficient is identified."""
        return self.model.reach[1]

    @cached_property
    def min_tau(self) -> float:
        """The first tau that identifies every coefficient: above 0 if early times are unseen."""
        return self.model.reach[0]

    @property
    def log_likelihood(self) -> Floats:
        """The maximised log likelihood at each tau, for the Laplace method."""
        if self.solution.log_likelihood is None:
            raise AttributeError('Only method="laplace" has a likelihood.')
        return self.solution.log_likelihood

    @property
    def converged(self) -> bool:
        """Whether the solver ended as it should. The summary says how, if not."""
        return self.solution.converged

    @property
    def details(self) -> dict[str, pd.DataFrame]:
        """Tables that are particular to the method, such as the Laplace scale's coefficients."""
        return {name: table.copy() for name, table in self.solution.details.items()}

    def at(self, taus: ArrayLike) -> Self:
        """The same model, with the same replicates, at other taus. Its own need no new fit."""
        wanted = read_taus(taus)
        if np.array_equal(wanted, self.taus):
            return self
        is_known = np.isin(wanted, self.taus).all()
        if "model" in vars(self):
            # A failure, or a method's own details, may belong to the taus that are left out.
            if is_known and self.converged and not self.solution.details:
                solution = self.solution[np.searchsorted(self.taus, wanted)]
                other = replace(self, taus=wanted, solution=solution)
            else:
                other = self.of(self.model, wanted)
            vars(other).update(options=self.options, sample=self.sample)  # with its labels
            return other
        if not is_known:
            raise InputError(
                f"This model was saved at tau = {listing(self.taus, quote=False)}, and has no "
                "patient's row from which to fit others. Save fit.at(taus) instead."
            )
        kept, fewer = np.searchsorted(self.taus, wanted), copy.copy(self)
        parts = {
            name: getattr(self, name)[kept] for name in ("taus", "solution", "sides", "_normal")
        }
        vars(fewer).update(parts)
        return fewer

    def refit(self, data: Frame | None = None, formula: str | None = None, **changes: Any) -> Self:
        """As for any regression, and at the same taus even if other data would reach others."""
        return super().refit(data, formula, **{"taus": self.taus} | changes)

    def combine(self, rows: Floats) -> Resampled:
        """Each row's combination of the coefficients, as taus by rows, with its replicates."""
        estimate, replicates = self.solution.estimate.combine(rows), self.solution.replicates
        if not len(replicates.values):
            return Resampled(estimate, replicates.combine(rows))
        return self.sides.resampled(estimate, self.sides.evidence.combine(replicates, rows), rows)

    def tests(self, rows: Floats) -> list[ChiSquare]:
        """At each tau, a test that these independent combinations of the coefficients are zero.

        Combinations that rest on too few events, such as a spline's tail, are left out of the test,
        which then has fewer degrees of freedom.
        """
        estimate, replicates = self.solution.estimate, self.solution.replicates
        if not len(replicates.values):
            return [ChiSquare(np.nan, len(rows))] * len(self.taus)
        tests, evidence = [], self.sides.evidence
        for at in range(len(self.taus)):
            kept = self.sides.testable(at, rows)
            values = Resampled(
                estimate[at].combine(kept), evidence.combine(replicates[:, at], kept)
            )
            tests.append(values.test(evidence.joint_student(kept)))
        return tests

    @cached_property
    @single_blas_thread()
    def sides(self) -> Sides:
        """Who lies on each side of the fitted percentiles."""
        return Sides.of(self.model.cohort, self.taus, self.solution.estimate.values)

    @property
    def coefficients(self) -> pd.DataFrame:
        """One row for each tau, and one column for each term."""
        values = self.solution.estimate.combine(np.eye(len(self.design.names)))
        return pd.DataFrame(values, pd.Index(self.taus, name="tau"), list(self.design.names))

    def resampled(self) -> Resampled:
        """The coefficients as taus by terms, with their replicates."""
        return self.combine(np.eye(len(self.design.names)))

    def _covariance(self) -> Floats:
        """The covariance of the replicates, across terms and taus."""
        count = self.solution.estimate.values.size
        remedy = "Take it at fewer taus, with at()."
        require_memory(2 * count**2, f"The covariance of {count:,} estimates", remedy)
        values = self.resampled()
        known = ~np.isnan(values.std_error()).ravel()
        errors = values.errors.reshape(len(values.draws), len(known))[:, known]
        matrix = np.full((len(known), len(known)), np.nan)
        matrix[np.ix_(known, known)] = errors.T @ errors
        return matrix

    def contrast_taus(self, first: float, second: float, *, level: float = 0.95) -> pd.DataFrame:
        """Each coefficient at the second tau less its value at the first."""
        if len(read_taus([first, second])) < 2:
            raise InputError("Give two different taus to compare.")
        fit = self if np.isin([first, second], self.taus).all() else self.at([first, second])
        start, end = np.searchsorted(fit.taus, [first, second])
        values = fit.combine(np.eye(len(self.names)))
        change = values.map(lambda by_tau: by_tau[..., end, :] - by_tau[..., start, :])
        return pd.DataFrame({"term": self.design.names, **change.columns(level)})

    @cached_property
    def _normal(self) -> Bools:
        """At each tau, whether normal intervals suit the replicates of predictions."""
        planes, replicates = self.solution.estimate, self.solution.replicates
        places = range(len(self.taus))
        return np.array([are_normal(planes[at], replicates[:, at], self.cohort.x) for at in places])

    def _percentiles(self, rows: Covariates, taus: Floats, level: float) -> Predicted:
        fit = self.at(taus)
        sides = fit.sides if len(fit.solution.replicates.values) else None
        columns = predict_percentiles(fit.solution, sides, fit._normal, rows.x, level)
        columns = self.response.keep_within(columns)
        faults, notes = pd.factorize(columns.pop("note").ravel())
        return Predicted(columns, faults.reshape(len(rows.x), len(taus)), list(notes))

    def _point_percentiles(self, rows: Covariates, taus: Floats) -> Floats:
        values = self.at(taus).solution.estimate.combine(rows.x).T
        return np.where(self.response.is_beyond(values), np.nan, values.clip(self.response.floor))

    def _point_survival(self, rows: Covariates, times: Floats) -> Floats:
        whole = without_bands(self.model) if "model" in vars(self) else self.distribution
        return carried_survival(whole, rows.x, times)

    def _recipe(self, features: Any) -> Recipe:
        recipe = super()._recipe(features)
        return replace(recipe, refit=partial(recipe.refit, replicates=0))

    @cached_property
    @single_blas_thread()
    def distribution(self) -> Distribution:
        """The fit over every tau, from which its survival curves come."""
        return distribution_of(self.model)

    def _survival(self, rows: Covariates, times: Floats, level: float) -> Predicted:
        return predict_survival(self.distribution, rows.x, times, level)

    def _mean_curves(self, population: Population, settings: pd.DataFrame) -> list[Curve]:
        return mean_curves(self.distribution, population, settings)

    def _describe_cells(self, cells: Uncertain) -> str:
        late = self.taus[self.response.is_beyond(cells.estimate).any(axis=1)]
        return (
            f"At tau = {listing(late, quote=False)}, a cell lies beyond the follow-up and rests on "
            "the model's linearity."
        ) * bool(len(late))

    def _describe(self) -> list[str]:
        return [*self.fit_notes(), self._describe_effects()]

    def _describe_effects(self) -> str:
        outcome = self.model.cohort.outcome
        more = "higher" if outcome.kind == "left" or outcome.event.all() else "longer"
        if outcome.log_base:
            return f"Effects are log ratios of percentiles; a time_ratio above 1 means {more}."
        response = "time" if outcome.kind == "interval" else self.naming.quantity(outcome.label)
        return f"Effects are differences in percentiles of {response}; positive means {more}."

    def fit_notes(self) -> list[str]:
        """How the fit and its intervals were made, and where they stop."""
        notes = list(self.solution.notes)
        if self.model.resampling.replicates:
            notes += describe_units(Units.of(self.model.cohort))
        short = self.taus[~self.solution.estimate.identified()]
        if len(short) and self.converged:
            low, high = self.model.reach
            span = f"from tau = {low:.4g} to {high:.4g}" if low else f"up to tau = {high:.4g}"
            notes.append(
                f"Every coefficient is identified only {span}. At {listing(short, quote=False)}, "
                "some subjects' percentiles lie outside what was observed, and whatever depends "
                "on them is not reached."
            )
        fitted = self.taus[self.coefficients.notna().any(axis=1)]
        if len(beyond := self.model.extrapolated(fitted)):
            notes.append(
                f"The cohort as a whole does not reach tau = {listing(beyond, quote=False)}, so "
                "estimates there rest on the subjects who do, and on the model's linearity."
            )
        return notes

    def plot(
        self,
        terms: Sequence[str] | str | None = None,
        *,
        compare: Sequence[str] | str = (),
        level: float = 0.95,
    ) -> "Figure":
        """Each term's effect against tau, with pointwise intervals and a simultaneous band.

        A fit at only a few taus is drawn over the whole usable range.

        Args:
            terms: The terms to draw. By default, all but the intercept.
            compare: "cox", "aft" or both, to overlay what this model would estimate if they were
                true. "cox-local" is Portnoy's measure: the Cox model's slope at the means.
            level: The confidence level.
        """
        from survquant.plots.quantile import plot_coefficients, with_band
        from survquant.quantile.implied import implied_effects

        is_saved = "model" not in vars(self)
        fit = self if is_saved else self.at(plotted_taus(self.taus, self.model.usable_range))
        table = with_band(fit.table, level)
        others = [compare] if isinstance(compare, str) else compare
        overlays = dict(implied_effects(self.model, name, fit.taus) for name in others)
        naming = self.naming
        titles = naming.coefficients(self.design.shown(terms))
        return plot_coefficients(
            table, titles, overlays, naming.quantity(self.response.label), level
        )
