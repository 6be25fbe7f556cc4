"""Residuals, the test of proportional hazards and their plots, for any fitted model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Floats
from survquant.curves.event_counts import event_table
from survquant.errors import InputError, check_choice
from survquant.hazards import residuals
from survquant.hazards.fitted import Fitted
from survquant.hazards.significance import trend_tests
from survquant.hazards.time_effects import evaluate
from survquant.hazards.variance import inverse_jacobian
from survquant.inference.wald import tabulate_tests
from survquant.kernels.blas import single_blas_thread

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Transform = str | Callable[[Floats], ArrayLike]

RESIDUALS = (
    "martingale",
    "deviance",
    "score",
    "schoenfeld",
    "scaled-schoenfeld",
    "dfbeta",
    "dfbetas",
)


@dataclass(frozen=True, repr=False, eq=False)
class Diagnostics(Fitted):
    """The checks of a fitted model."""

    def residuals(self, kind: str = "martingale") -> pd.Series | pd.DataFrame:
        """Residuals of the rows used, in the data's order and with its index.

        Args:
            kind: "martingale" or "deviance", for one value a row. "score", "dfbeta" or "dfbetas",
                for a column for each coefficient. "schoenfeld" or "scaled-schoenfeld", for those
                columns and only the rows that end in an event.
        """
        check_choice("The kind of residual", kind, RESIDUALS)
        sets, index = self._problem.sets, self.cohort.index
        values = self._sorted_residuals(kind)
        if "schoenfeld" in kind:
            rows = sets.order[sets.events]
            order = np.argsort(rows)
            return pd.DataFrame(values[order], index[rows[order]], self._problem.names, copy=False)
        if values.ndim == 1:
            return pd.Series(sets.unsort(values), index, name=kind)
        return pd.DataFrame(sets.unsort(values), index, self._problem.names, copy=False)

    @single_blas_thread()
    def _sorted_residuals(self, kind: str) -> Floats:
        sweep, problem = self._sweep, self._problem
        if kind in ("martingale", "deviance"):
            observed, expected = residuals.observed_and_expected(sweep)
            expected *= 1 if self.converged else np.nan
            return (
                residuals.deviance(observed, expected)
                if kind == "deviance"
                else observed - expected
            )
        if "schoenfeld" in kind:
            values = residuals.schoenfeld(sweep)
        else:
            values = residuals.score_parts(sweep)
            # A row with a sampling weight is left out whole, so its dfbeta keeps the weight. With
            # frequency weights only one copy is left out. Score residuals are unweighted.
            if problem.weights is not None and (kind == "score" or problem.replicated):
                values /= problem.weights[:, None]
        if kind == "scaled-schoenfeld":
            for block in problem.blocks:
                values[:, block.at] *= sweep.deaths(block.weights).sum()
            values = values @ inverse_jacobian(sweep).T + sweep.coefficients
        elif kind.startswith("dfbeta"):
            values = values @ inverse_jacobian(sweep).T
            if kind == "dfbetas":
                values /= np.sqrt(np.abs(self.estimates.covariance.diagonal()))
        values[:, ~self.estimates.solution.usable] = np.nan
        return values

    def ph_test(self, transform: Transform = "km") -> pd.DataFrame:
        """Test each term, and then all as `global`, for an effect that changes with time.

        It is the score test for adding the term times a function of time. Terms that already have
        a time effect are left out, and one with an infinite coefficient is NaN.

        Args:
            transform: The function of time: "km" for one minus the Kaplan-Meier curve, "identity",
                "log", "rank", or a function of an array of times.
        """
        problem = self._problem
        moving = {effect.column for effect in problem.effects if effect.shape}
        terms = {t.name: t.columns for t in self.design.terms if moving.isdisjoint(t.columns)}
        shape = self._transformed_times(transform)
        return tabulate_tests(trend_tests(self.estimates, shape, terms))

    def _transformed_times(self, transform: Transform) -> Floats:
        sets = self._problem.sets
        if callable(transform):
            return evaluate(transform, sets.times)
        check_choice("transform", transform, ("km", "identity", "log", "rank"))
        if transform in ("identity", "log"):
            return evaluate(np.log, sets.times) if transform == "log" else sets.times
        table = event_table(sets.time, sets.is_event(), self._problem.weights, sets.entry)
        if transform == "km":
            return 1 - table.survival_at(sets.times, before=True)
        ending = table.events + table.censored
        return table.lookup(np.cumsum(ending) - ending / 2, sets.times)

    def _check_terms(self) -> None:
        if not self.estimates.solution.usable.any():
            raise InputError("The model has no finite coefficient, so there is nothing to draw.")

    def plot_schoenfeld(
        self, transform: Transform = "km", *, terms: Sequence[str] | str | None = None
    ) -> "Figure":
        """Scaled Schoenfeld residuals against time. Their smooth is the effect as it changes.

        Args:
            transform: The scale of the time axis, as in `ph_test`.
            terms: The terms to draw. By default, all.
        """
        from survquant.plots.cox_checks import plot_schoenfeld

        self._check_terms()
        sets = self._problem.sets
        scaled = pd.DataFrame(
            self._sorted_residuals("scaled-schoenfeld"), columns=self._problem.names
        )
        return plot_schoenfeld(
            scaled if terms is None else scaled[list(self.design.shown(terms))],
            times=sets.times[sets.event_sets],
            positions=self._transformed_times(transform)[sets.event_sets],
            weights=self._problem.event_weights,
            coefficients=self.coefficients,
            xlabel=self.naming.quantity(self.time_label),
            words=self.naming.coefficient,
        )

    def plot_deviance(self, covariate: str | pd.Series | None = None) -> "Figure":
        """Deviance residuals against a covariate, with a smooth that shows a wrong shape.

        Args:
            covariate: A term of the model, or any column of the data as a series. By default,
                the linear predictor.
        """
        from survquant.plots.cox_checks import plot_deviance

        self._check_terms()
        problem = self._problem
        if covariate is None:
            name, values = "Linear predictor", self._sweep.log_risk
        elif isinstance(covariate, str):
            column = self.design.columns_of(covariate)[0]
            name, values = problem.names[column], problem.x[:, column] + problem.centre[column]
        else:
            series = covariate.to_pandas() if hasattr(covariate, "to_pandas") else covariate
            if not isinstance(series, pd.Series):
                raise InputError("Give the name of a term, or a column of the data as a series.")
            name, values = str(series.name), self._aligned(series)[problem.sets.order]
        deviance = self._sorted_residuals("deviance")
        return plot_deviance(
            values, deviance, problem.sets.is_event(), xlabel=self.naming.coefficient(name)
        )

    def _aligned(self, covariate: pd.Series) -> Floats:
        index = self.cohort.index
        try:
            rows = covariate if covariate.index.equals(index) else covariate.reindex(index)
            return rows.to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{covariate.name!r} must hold numbers, with the data's index and no label twice."
            ) from error

    def plot_influence(self) -> "Figure":
        """|dfbeta| against time with its slope, which shows whether late rows dominate."""
        from survquant.plots.cox_checks import plot_influence

        self._check_terms()
        sets = self._problem.sets
        dfbeta = pd.DataFrame(self._sorted_residuals("dfbeta"), columns=self._problem.names)
        return plot_influence(
            dfbeta,
            sets.time,
            sets.is_event(),
            xlabel=self.naming.quantity(self.time_label),
            words=self.naming.coefficient,
        )
