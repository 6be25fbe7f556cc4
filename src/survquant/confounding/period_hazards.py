"""A hazard that is the Kaplan-Meier curve's, times a log-linear ratio in each of a few periods.

Time is measured by that curve, so the fit depends only on the order of the times. Rows lie along
the last axis of every array.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from survquant.arrays import Bools, Floats
from survquant.curves.event_counts import Timeline, ratio
from survquant.inference.damped_newton import newton
from survquant.inference.row_products import column_products

_MOST_PERIODS = 8
_RIDGE = 1.0  # on columns with a variance of 1: it keeps a level with no endings finite
_LARGEST_LOG_RATIO = 50


@dataclass(frozen=True, eq=False)
class Endings:
    """One way in which follow-up ends, such as death or dropout.

    Attributes:
        weights: They have a mean of 1.
        ends: The rows that end in this way.
        forestalled: The rows that have already left when others end at their own time.
    """

    line: Timeline
    weights: Floats
    ends: Bools
    forestalled: Bools

    @cached_property
    def _steps(self) -> Floats:
        """The hazard that each time adds for a row that outlasts it, and for one that ends there.

        Tied endings count as if they came one after another, as in Efron's method. Otherwise the
        ratio would be far too near 1 where many leave on one day.
        """
        line, weights = self.line, self.weights
        at_risk = line.total_at_risk(weights) - line.total_leaving(weights * self.forestalled)
        share = ratio(line.total_leaving(weights * self.ends), at_risk).clip(0, 1)
        whole = -np.log1p(-share * (share < 1))
        return np.array([whole, ratio(share - (1 - share) * whole, share)])

    def _expected(self, steps: Floats) -> Floats:
        whole, own = steps[:, self.line.last]
        return self.line.accrued(steps[0]) - self.forestalled * whole - self.ends * (whole - own)

    def residuals(self) -> Floats:
        """The weighted martingale residuals if every row has the same hazard."""
        return self.weights * (self.ends - self._expected(self._steps))

    @cached_property
    def by_period(self) -> tuple[Floats, Floats]:
        """The observed and expected endings, as periods by rows. More endings get more periods."""
        counts = self.line.total_leaving(self.ends)
        wanted = np.clip(np.sqrt(counts.sum() / 10), 1, _MOST_PERIODS) // 1
        numbers = (np.cumsum(counts) - counts / 2) / max(counts.sum(), 1) * wanted // 1
        periods = numbers == np.unique(numbers[counts > 0])[:, None]
        expected = np.array([self._expected(self._steps * period) for period in periods])
        return 1.0 * (periods[:, self.line.last] & self.ends), expected.clip(0)


@dataclass(frozen=True, eq=False)
class PeriodHazards:
    """The model at some coefficients: those of each period in turn, and then the steady ones.

    Attributes:
        changing: The columns that have a coefficient in each period, with the intercept first.
        steady: Those that have one for all periods.
    """

    endings: Endings
    changing: Floats
    steady: Floats
    coefficients: Floats

    @classmethod
    def fit(cls, endings: Endings, changing: Floats, steady: Floats) -> "PeriodHazards":
        def step_from(model: PeriodHazards) -> tuple[Floats, float]:
            score = model.scores() @ endings.weights - _RIDGE * model.coefficients
            step = np.linalg.solve(model.information(), score).astype(np.float64)
            return step, float(step @ score)

        def line(
            model: PeriodHazards, step: tuple[Floats, float]
        ) -> Callable[[float], PeriodHazards | None]:
            def along(share: float) -> PeriodHazards | None:
                other = cls(endings, changing, steady, model.coefficients + share * step[0])
                return other if other._objective > model._objective else None

            return along

        count = len(endings.by_period[0]) * len(changing) + len(steady)
        model = cls(endings, changing, steady, np.zeros(count))
        # The ridge makes the objective strictly concave, so only rounding can stop its rise.
        for _, model, (step, gain) in newton(model, step_from, line):  # noqa: B020
            if gain < 1e-6:
                return cls(endings, changing, steady, model.coefficients + step)
        return model

    @property
    def steady_coefficients(self) -> Floats:
        return self.coefficients[len(self.coefficients) - len(self.steady) :]

    @cached_property
    def _log_ratios(self) -> Floats:
        own = self.coefficients[: len(self.coefficients) - len(self.steady)]
        logs = own.reshape(-1, len(self.changing)) @ self.changing
        logs += self.steady_coefficients @ self.steady
        return logs.clip(max=_LARGEST_LOG_RATIO)

    @cached_property
    def _expected(self) -> Floats:
        return self.endings.by_period[1] * np.exp(self._log_ratios)

    def log_likelihoods(self) -> Floats:
        """Each row's, but for a term that no coefficient changes."""
        return np.sum(self.endings.by_period[0] * self._log_ratios - self._expected, axis=0)

    @cached_property
    def _objective(self) -> float:
        penalty = _RIDGE * self.coefficients @ self.coefficients / 2
        return float(self.log_likelihoods() @ self.endings.weights - penalty)

    def scores(self) -> Floats:
        """The derivatives of each row's log likelihood, as coefficients by rows."""
        residuals = self.endings.by_period[0] - self._expected
        own = (residuals[:, None] * self.changing).reshape(-1, residuals.shape[1])
        return np.vstack([own, residuals.sum(axis=0) * self.steady])

    def information(self) -> Floats:
        expected, width = self._expected * self.endings.weights, len(self.changing)
        information, shared = _RIDGE * np.eye(len(self.coefficients)), width * len(expected)
        information[shared:, shared:] += column_products(self.steady, expected.sum(axis=0))
        for at, weighted in enumerate(self.changing * period for period in expected):
            own = slice(at * width, (at + 1) * width)
            information[own, own] += weighted @ self.changing.T
            information[own, shared:] = weighted @ self.steady.T
            information[shared:, own] = information[own, shared:].T
        return information
