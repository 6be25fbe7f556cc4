"""The contract for a model whose coefficients have a covariance matrix and a normal error."""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.data.cohort import Cohort
from survquant.data.design import Covariates
from survquant.inference.few_events import (
    AMPLE_EVENTS,
    Headcount,
    allow_for_events,
    allow_for_events_jointly,
)
from survquant.inference.few_units import Allowance, Leverage, Method, robust_method
from survquant.inference.linearised import Linearised
from survquant.inference.units import Units
from survquant.inference.wald import NORMAL, ChiSquare, Student, wald_test
from survquant.io.saved_models import saveable
from survquant.regression.curve import Curve, thinned
from survquant.regression.fitted_regression import Regression
from survquant.regression.population import Population

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CELLS_AT_ONCE = 1 << 20
_CELLS_IN_A_CURVE = 10_000_000


@saveable
@dataclass(frozen=True, eq=False)
class Effects:
    """A model's coefficients, with all that their intervals and tests need.

    Attributes:
        estimate: The coefficients. One may be infinite, or NaN if the data do not determine it.
        covariance: NaN for the coefficients that are not finite.
        events: The events behind any sum of the coefficients.
        leverage: If the variance is robust or has a frailty, the units behind any such sum.
        at_infinity: The p-values of infinite coefficients, by their places.
        undetermined: The note for an estimate that is NaN.
    """

    estimate: Floats
    covariance: Floats
    events: Headcount
    leverage: Allowance | None = None
    method: Method = "sandwich"
    at_infinity: dict[int, float] = field(default_factory=dict)
    undetermined: str = "not determined"

    @classmethod
    def of(
        cls, cohort: Cohort, estimate: Floats, covariance: Floats, rests_on: Floats | None = None
    ) -> "Effects":
        """The effects of a model whose design has an intercept.

        Row j of `rests_on` is the contrast of the design's columns by which the events and units
        behind coefficient j are counted. By default, each coefficient has its own column.
        """
        units, rests_on = Units.of(cohort), np.eye(len(estimate)) if rests_on is None else rests_on
        failing = np.flatnonzero(cohort.outcome.bounds()[1] < np.inf)
        events = Headcount.of(cohort.x.__getitem__, failing, units).through(rests_on)
        leverage = Leverage.of(cohort.x, units).through(rests_on) if units.dependent else None
        return cls(estimate, covariance, events, leverage, robust_method(units))

    def student(self, rows: Floats) -> Student:
        """The distribution of Wald's statistic, for each row's sum of the coefficients."""
        student = NORMAL if self.leverage is None else self.leverage.student(rows, self.method)
        if self.events.least >= AMPLE_EVENTS:
            return student  # no row can be short of events, so none need be counted
        return allow_for_events(student, self.events.behind(rows))

    def joint_student(self, rows: Floats, method: Method | None) -> Student:
        """`student` for a joint test of `rows`. A `method` of None means a model-based variance."""
        student = NORMAL
        if self.leverage is not None and method is not None:
            student = self.leverage.joint_student(rows, method)
        if self.events.least >= AMPLE_EVENTS:
            return student
        return allow_for_events_jointly(student, self.events.behind(rows))

    @cached_property
    def errors(self) -> Floats:
        """A matrix whose cross-products are the covariance, with zeros where that is NaN."""
        known = np.nan_to_num(self.covariance)
        size = np.sqrt(known.diagonal().clip(0))
        scale = np.where(size > 0, size, 1)
        variances, axes = np.linalg.eigh(known / scale / scale[:, None])
        return (axes * np.sqrt(variances.clip(0))).T * size

    def combine(self, rows: Floats) -> Linearised:
        finite = np.isfinite(self.estimate)
        sums, errors = rows[:, finite] @ self.estimate[finite], self.errors @ rows.T
        with np.errstate(invalid="ignore"):
            lost = rows[:, ~finite]
            sums += np.sum(lost * self.estimate[~finite], axis=1, where=lost != 0)
        errors[:, rows[:, np.isnan(self.covariance.diagonal())].any(axis=1)] = np.nan
        return Linearised(sums[None], errors[:, None], self.student(rows))

    def columns(self, level: float) -> dict[str, np.ndarray]:
        """The columns of the table of coefficients."""
        # Each row's interval needs only its own variance, so one source of error serves them all.
        errors = np.sqrt(self.covariance.diagonal().clip(0))[None]
        each = Linearised(self.estimate, errors, self.student(np.eye(len(self.estimate))))
        columns = each.columns(level, undetermined=self.undetermined)
        columns["estimate"], columns["note"] = self.estimate.copy(), columns["note"].astype(object)
        for place, p_value in self.at_infinity.items():
            columns["p_value"][place] = p_value
            columns["note"][place] = "infinite; likelihood-ratio p-value"
        return columns

    def test(self, rows: Floats) -> ChiSquare:
        used = rows.any(axis=0)
        student = self.joint_student(rows, self.method)
        rows, covariance = rows[:, used], self.covariance[np.ix_(used, used)]
        with np.errstate(invalid="ignore"):
            return wald_test(rows @ self.estimate[used], rows @ covariance @ rows.T, student)


@dataclass(frozen=True, repr=False, eq=False)
class WaldRegression(Regression):
    """A subclass supplies `effects`, `_curves`, `_percentiles` and `_survival`."""

    SAVED = (*Regression.SAVED, "effects", "_follow_up")

    @property
    @abstractmethod
    def effects(self) -> Effects:
        """The coefficients and their errors."""

    @abstractmethod
    def _curves(self, rows: Covariates, shares: Floats, times: Floats) -> tuple[Floats, Floats]:
        """Survival as rows by times, and the `Linearised.errors` of its `shares`-weighted mean."""

    def _curves_alone(self, rows: Covariates, times: Floats) -> Floats:
        """The same survival, for a model that can spare the work of the errors."""
        return self._curves(rows, np.zeros(len(rows.x)), times)[0]

    @cached_property
    def _follow_up(self) -> tuple[float, float]:
        """The first entry and the last time, between which curves are drawn."""
        outcome = self.cohort.outcome
        bounds = np.concatenate(outcome.bounds())
        first = -np.inf if outcome.entry is None else outcome.entry.min()
        ends = np.array([first, bounds[bounds < np.inf].max()])
        start, end = outcome.log_base**ends if outcome.log_base else ends
        return max(float(start), 0.0), float(end)

    def _span(self, rows: Covariates) -> tuple[float, float]:
        """The first and last time at which all these rows' curves are known."""
        return self._follow_up

    def _step_times(self, rows: Covariates) -> Floats | None:
        """The times at which these rows' curves step, or None if they are smooth."""
        return None

    def _curve_student(self, row: Floats) -> Student:
        """The allowance for few units in the curve of a row of the design."""
        return self.effects.student(self._padded(row))

    @property
    def coefficients(self) -> pd.Series:
        """The coefficients by name, without any scale parameter."""
        kept = self._is_effect() | (np.arange(len(self.names)) < len(self.design.names))
        return pd.Series(self.effects.estimate, self.names, name="estimate")[kept]

    def table(self, *, level: float = 0.95, simultaneous: bool = False) -> pd.DataFrame:
        """The coefficients, and then their ratios.

        Args:
            level: The confidence level.
            simultaneous: It changes nothing, since there is one coefficient for each term.
        """
        columns = self.effect_scale.with_ratios(self.effects.columns(level), self._is_effect())
        return pd.DataFrame({"term": self.names, **columns}, copy=False)

    def combine(self, rows: Floats) -> Linearised:
        return self.effects.combine(rows)

    def tests(self, rows: Floats) -> list[ChiSquare]:
        return [self.effects.test(rows)]

    def _covariance(self) -> Floats:
        student = self.effects.student(np.eye(len(self.names)))
        known = np.broadcast_to(~np.isnan(student.df), len(self.names))
        return np.where(known & known[:, None], self.effects.covariance, np.nan)

    def plot(self, *, level: float = 0.95) -> "Figure":
        """A forest plot of the ratios.

        Args:
            level: The confidence level.
        """
        from survquant.plots.forest import plot_forest

        return plot_forest(self._ratio_rows(level), xlabel=self.effect_scale.label, level=level)

    def _ratio_table(self, level: float) -> pd.DataFrame:
        """The rows of the table that a forest plot shows."""
        return self.table(level=level)[self._is_effect()]

    def _ratio_rows(self, level: float) -> pd.DataFrame:
        names = {"term": "label", **self.effect_scale.ratio_columns}
        rows = self._ratio_table(level)[list(names)].rename(columns=names)
        return rows.assign(label=rows["label"].map(self.naming.coefficient))

    def _mean_curves(self, population: Population, settings: pd.DataFrame) -> list[Curve]:
        people, kinds = population.kinds_of_people(settings)
        units = population.units[population.people]
        return [
            _MeanCurve(self, rows[start : start + len(people)], kinds, units, population.is_sample)
            for rows in population.encode_in_blocks(people, settings)
            for start in range(0, len(rows.x), len(people))
        ]


@dataclass(frozen=True, eq=False)
class _MeanCurve(Curve):
    """The mean of a population's predicted curves, worked out at the times that are asked for.

    Attributes:
        rows: The distinct covariate patterns.
        kinds: Each subject's index in `rows`.
        is_sample: Whether the subjects' covariates are a sample, which adds to the error.
    """

    model: WaldRegression
    rows: Covariates
    kinds: Ints
    units: Units
    is_sample: bool

    @cached_property
    def _shares(self) -> Floats:
        weights = self.units.case_weights()
        return np.bincount(self.kinds, weights / weights.sum()).astype(np.float64)

    @property
    def span(self) -> tuple[float, float]:
        return self.model._span(self.rows)

    @property
    def times_at_once(self) -> int:
        """Each call passes over the whole design, which is as much work as a time per column."""
        return max(_CELLS_AT_ONCE // len(self.kinds), min(2 * self.rows.x.shape[1], 32), 1)

    def steps(self, start: float, end: float, most: int | None = None) -> Floats:
        most = most or int(np.clip(_CELLS_IN_A_CURVE // len(self.kinds), 200, 2_000))
        times = self.model._step_times(self.rows)
        return np.linspace(start, end, most) if times is None else thinned(times, start, end, most)

    def failed_at(self, times: Floats) -> Floats:
        blocks = np.array_split(times, len(times) // self.times_at_once + 1)
        means = [self._shares @ self.model._curves_alone(self.rows, some) for some in blocks]
        return _failed(np.concatenate(means))

    def read(self, times: Floats) -> tuple[Floats, Floats]:
        each, errors = self.model._curves(self.rows, self._shares, times)
        mean = self._shares @ each
        if self.is_sample and len(each) > 1:
            weights = self.units.case_weights()
            parts = each.take(self.kinds, axis=0)
            parts -= mean
            parts *= (weights / weights.sum() / self.units.of_rows(self.units.copies**0.5))[:, None]
            errors = np.vstack([errors, self.units.influences(parts)])
        return _failed(mean), np.negative(errors, out=errors)

    def student(self, base: Curve | None = None) -> Student:
        if not isinstance(base, _MeanCurve):
            return self.model._curve_student(self._shares[None] @ self.rows.x)
        change = self._shares[None] @ (self.rows.x - base.rows.x)
        return self.model.effects.student(self.model._padded(change))


def _failed(survival: Floats) -> Floats:
    """1 - survival, set to exactly 0 where only the rounding of a weighted mean makes it more."""
    return np.where(survival > 1 - 1e-12, 0, 1 - survival)
