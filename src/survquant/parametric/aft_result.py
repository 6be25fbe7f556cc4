"""A fitted accelerated failure time model: its table, tests and predictions."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from survquant.arrays import Floats
from survquant.data.design import Covariates
from survquant.errors import InputError, listing
from survquant.inference.display import format_number
from survquant.inference.few_units import ONE_UNIT, describe_units
from survquant.inference.units import Units
from survquant.inference.wald import (
    Student,
)
from survquant.parametric.distributions import DISTRIBUTIONS
from survquant.parametric.likelihood import Estimate
from survquant.parametric.maximum import moves_along
from survquant.regression.predictions import Predicted
from survquant.regression.scale import TIME_RATIO, Scale
from survquant.regression.wald_regression import Effects, WaldRegression

LOG_SCALE = "log(scale)"


@dataclass(frozen=True)
class _Locations:
    """x'b for new rows, their scales, and the covariance of x'b and the log scale, as columns."""

    value: Floats
    scale: Floats
    variance: Floats
    covariance: Floats
    scale_variance: Floats
    student: Student

    def std_error(self, shift: Floats) -> Floats:
        """The standard error of x'b + shift, where the shift is a multiple of the scale."""
        variance = self.variance + shift * (2 * self.covariance + shift * self.scale_variance)
        return np.sqrt(np.maximum(variance, 0))

    def explain(self, columns: dict[str, Floats]) -> Predicted:
        reasons = {"depends on a coefficient that is not finite": np.isnan(self.value)}
        return Predicted.of(columns, reasons | {ONE_UNIT: np.isnan(self.variance)})


@dataclass(frozen=True, repr=False, eq=False)
class AFTResult(WaldRegression):
    """A model of log T = x'b + scale * error.

    Attributes:
        log_likelihood: With densities on the scale of time, so that distributions compare.
        robust: Whether the covariance is the sandwich or, with few units, the jackknife's.
    """

    distribution: str
    log_likelihood: float
    robust: bool
    _coefficients: Floats
    _estimate: Estimate
    _at_infinity: dict[int, float]  # the p-value of each infinite coefficient, by its place

    SAVED = (*WaldRegression.SAVED, "distribution", "log_likelihood", "robust", "_estimate")
    made_by = "aft"

    @property
    def effect_scale(self) -> Scale:
        return TIME_RATIO

    @property
    def title(self) -> str:
        return f"{DISTRIBUTIONS[self.distribution].title} accelerated failure time model"

    @property
    def scale(self) -> float | dict[Hashable, float]:
        """The scale of log time, by stratum if there are any. A Weibull shape is its reciprocal."""
        scales = np.exp(self._log_scales).tolist()
        strata = self.design.strata
        return dict(zip(strata, scales, strict=True)) if strata else scales[0]

    @property
    def _log_scales(self) -> Floats:
        return self._estimate.parameters[len(self.design.names) :]

    @property
    def names(self) -> list[str]:
        scales = [f"{LOG_SCALE}[{label}]" for label in self.design.strata] or [LOG_SCALE]
        return [*self.design.names, *scales * DISTRIBUTIONS[self.distribution].free_scale]

    @cached_property
    def effects(self) -> Effects:
        """The intercept, the log time ratios and any log scales.

        A log scale takes the degrees of freedom of a prediction at the covariates' means.
        """
        size, width = len(self.names), len(self.means)
        estimate = np.append(self._coefficients, self._log_scales)[:size]
        known = np.isfinite(estimate)
        covariance = np.where(
            np.outer(known, known), self._estimate.covariance[:size, :size], np.nan
        )
        rests_on = np.vstack([np.eye(width), np.tile(self.means, (size - width, 1))])
        effects = Effects.of(self.cohort, estimate, covariance, rests_on)
        return replace(effects, at_infinity=self._at_infinity)

    @property
    def converged(self) -> bool:
        """Always true, since a fit that finds no maximum raises an error."""
        return True

    @property
    def aic(self) -> float:
        """Akaike's criterion, for choosing a distribution: the lower, the better."""
        return 2 * (len(self.names) - self.log_likelihood)

    def _describe(self) -> list[str]:
        scales = "by stratum" if self.design.strata else format_number(np.exp(self._log_scales[0]))
        variance = "jackknife" if self.effects.method == "jackknife" else "robust variance"
        notes = [
            f"Scale {scales}, log-likelihood {self.log_likelihood:,.2f}, AIC "
            f"{self.aic:,.2f}. Converged in {self._estimate.iterations} iterations.",
            "A time ratio above 1 means longer times. Intervals are 95%"
            + (f", from the {variance}." if self.robust else "."),
            *describe_units(Units.of(self.cohort)),
        ]
        if names := [self.names[at] for at in np.flatnonzero(self._estimate.flat.any(axis=1))]:
            notes.append(
                f"No finite estimate exists for {listing(names)}: the terms single out rows that "
                "are all censored on one side, such as a group with no events. The other "
                "estimates are the limits that the remaining rows give."
            )
        return notes

    def _percentiles(self, rows: Covariates, taus: Floats, level: float) -> Predicted:
        """Percentiles of time, with intervals that are formed on the log scale."""
        locations = self._locate(rows)
        shift = locations.scale * DISTRIBUTIONS[self.distribution].quantile(taus)
        log_time, error = locations.value + shift, locations.std_error(shift)
        reach = locations.student.reach(level) * error
        with np.errstate(over="ignore"):
            time = np.exp(log_time)
            columns = {"estimate": time, "std_error": time * error}
            columns |= {"lower": np.exp(log_time - reach), "upper": np.exp(log_time + reach)}
        return locations.explain(columns)

    def _survival(self, rows: Covariates, times: Floats, level: float) -> Predicted:
        """Survival, with intervals that are formed on the scale of the standardised error."""
        if times[0] < 0:
            raise InputError(f"times cannot be negative, as {times[0]:g} is.")
        locations, errors = self._locate(rows), DISTRIBUTIONS[self.distribution]
        shift, z = _standardise(times, locations.value, locations.scale)
        error = locations.std_error(shift) / locations.scale
        reach = locations.student.reach(level) * error
        columns = {"estimate": errors.survival(z), "std_error": errors.density(z) * error}
        columns |= {"lower": errors.survival(z + reach), "upper": errors.survival(z - reach)}
        return locations.explain(columns)

    def _curves(self, rows: Covariates, shares: Floats, times: Floats) -> tuple[Floats, Floats]:
        errors, strata = DISTRIBUTIONS[self.distribution], rows.stratum_codes()
        scale = np.exp(self._log_scales[strata, None])
        shift, z = _standardise(times, self._predictor(rows)[:, None], scale)
        slope = errors.density(z) * (shares[:, None] / scale)
        by_scale = np.eye(len(self._log_scales))[strata].T @ (slope * shift)
        gradient = np.vstack([rows.x.T @ slope, by_scale])[: len(self.names)]
        return errors.survival(z), self.effects.errors @ gradient

    def _predictor(self, rows: Covariates) -> Floats:
        """The linear predictor, or NaN for a row that needs a coefficient that is not finite."""
        value = rows.x @ self._estimate.parameters[: len(self.means)] + rows.offsets()
        value[moves_along(rows.x, self._estimate.flat)] = np.nan
        return value

    def _locate(self, rows: Covariates) -> _Locations:
        width, covariance = len(self.means), self._estimate.covariance
        value, student = self._predictor(rows), self._curve_student(rows.x)
        products, places = rows.x @ covariance[:width], width + rows.stratum_codes()[:, None]
        products[np.isnan(value) | np.isnan(student.df)] = np.nan
        return _Locations(
            value=value[:, None],
            scale=np.exp(self._estimate.parameters[places]),
            variance=np.einsum("ij,ij->i", products[:, :width], rows.x)[:, None],
            covariance=products[np.arange(len(places))[:, None], places],
            scale_variance=covariance.diagonal()[places],
            student=student.map(lambda column: column[:, None]),
        )


def _standardise(times: Floats, location: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """Log times less their locations, and the same over the scale, which is -inf at time zero."""
    shift = np.log(np.where(times > 0, times, 1)) - location
    return shift, np.where(times > 0, shift / scale, shift - np.inf)
