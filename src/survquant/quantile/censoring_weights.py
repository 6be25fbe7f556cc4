"""The chance of staying uncensored, given the covariates.

Censoring follows a Cox model with its own coefficients in each of a few periods, so its hazards
need not be proportional. Rows are by rising time, with events before censoring at a tie, and so
those at risk of a censoring are the rows from the first one censored at that time.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.inference.damped_newton import newton
from survquant.kernels.censoring import cumulative_hazards, expected_censoring, weight_at_risk

_RIDGE = 1.0  # on whitened coefficients: it keeps them finite where a group has no censoring
_MOST_PERIODS = 8
_LARGEST_PREDICTOR = 100.0

_Point = tuple[Floats, Floats, Floats]  # the coefficients, the rows' risks and the gradient


@dataclass(frozen=True, eq=False)
class Period:
    """The Cox model of censoring in one period. Positions count from its first censored row.

    Attributes:
        x: The whitened covariates of that row and all later ones, stored by column.
        weights: The weights of the same rows, scaled to count subjects.
        censored: The positions of those who are censored in this period.
        ties: Where each distinct time begins among those.
    """

    x: Floats
    weights: Floats
    censored: Ints
    ties: Ints

    def hazards(self, weights: Floats, *, refit: bool, until: int | None = None) -> Floats:
        """Minus the log of each row's chance of staying through the period, under some weights.

        A row that leaves in the period is followed until then. With `refit`, the coefficients
        first take a Newton step from those of the cohort's own weights. Censoring from
        the position `until` on is left out.
        """
        coefficients, risks, covariance = self._fit
        if refit:
            gradient = self._gradient(weights, risks) - _RIDGE * coefficients
            risks = self._risks(coefficients + gradient @ covariance)
        times = len(self.ties) if until is None else int(np.searchsorted(self._runs[0], until))
        return cumulative_hazards(weights, risks, self._runs, times)

    def _risks(self, coefficients: Floats) -> Floats:
        risks = coefficients @ self.x
        return np.exp(risks.clip(-_LARGEST_PREDICTOR, _LARGEST_PREDICTOR, out=risks), out=risks)

    @functools.cached_property
    def _runs(self) -> Ints:
        """For each time, the first position censored then, and the position after the last."""
        lasts = np.append(self.ties[1:], len(self.censored)) - 1
        return np.array([self.censored[self.ties], self.censored[lasts] + 1])

    def _gradient(self, weights: Floats, risks: Floats) -> Floats:
        surplus = expected_censoring(weights, risks, self._runs)
        surplus[self.censored] -= weights[self.censored]
        return -(self.x @ surplus)

    @functools.cached_property
    def _fit(self) -> tuple[Floats, Floats, Floats]:
        """The coefficients, the rows' risks and the inverse information."""
        x, weights = self.x, self.weights

        def evaluate(coefficients: Floats) -> _Point:
            risks = self._risks(coefficients)
            return coefficients, risks, self._gradient(weights, risks) - _RIDGE * coefficients

        def inverse_information(point: _Point) -> Floats:
            risks, runs = point[1], self._runs
            count, at_risk = weight_at_risk(weights, risks, runs)
            means = np.array([weight_at_risk(weights, risks * row, runs)[1] for row in x]) / at_risk
            expected = expected_censoring(weights, risks, runs)
            information = (x * expected) @ x.T - (means * count) @ means.T
            return np.linalg.inv(information + _RIDGE * np.eye(len(x))).astype(float)

        def line(point: _Point, covariance: Floats) -> Callable[[float], _Point | None]:
            """The likelihood is concave, so a step is too long only if it ends steeply downhill."""
            step = covariance @ point[2]

            def along(share: float) -> _Point | None:
                trial = evaluate(point[0] + share * step)
                return trial if trial[2] @ step > -(point[2] @ step) / 2 else None

            return along

        steps = newton(evaluate(np.zeros(len(x))), inverse_information, line)
        for _, (coefficients, risks, gradient), covariance in steps:
            if gradient @ covariance @ gradient < 1e-12 * weights[self.censored].sum():
                return coefficients, risks, covariance
        return coefficients, np.full_like(risks, np.nan), covariance


def censoring_periods(
    x: Floats, time: Floats, event: Bools, weights: Floats, end: int
) -> list[Period]:
    """Split the censoring before the row `end` into periods with about equal numbers censored.

    The number of periods grows as the square root of the number censored for each covariate.
    """
    censored = np.flatnonzero(~event[:end])
    if not len(censored):
        return []
    ties = np.flatnonzero(np.diff(time[censored], prepend=-np.inf) > 0)
    counts = np.add.reduceat(weights[censored], ties)
    wanted = np.clip(np.sqrt(counts.sum() / 10 / max(len(x) - 1, 1)), 1, _MOST_PERIODS) // 1
    numbers = (np.cumsum(counts) - counts / 2) / counts.sum() * wanted // 1
    cuts = np.flatnonzero(np.diff(numbers)) + 1
    periods = []
    for own_ties, own in zip(np.split(ties, cuts), np.split(censored, ties[cuts]), strict=True):
        start = own[0]
        periods.append(Period(x[:, start:], weights[start:], own - start, own_ties - own_ties[0]))
    return periods


def inverse_chances(periods: list[Period], event: Bools, end: int) -> Floats:
    """One over each row's chance of being followed until its event, or until the row `end` leaves.

    It is zero for those who are censored sooner.
    """
    hazards = np.zeros(len(event))
    for period in periods:
        if (start := len(event) - len(period.weights)) < end:
            hazards[start:] += period.hazards(period.weights, refit=False, until=end - start)
    return np.exp(hazards) * (event | (np.arange(len(event)) >= end))
