"""Quantile regression under interval censoring, in two steps.

A working model gives the chance that each subject's time is below x'b, given its interval. The
second step solves sum x (tau - chance) = 0 for the coefficients b.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import special

from survquant.arrays import Floats
from survquant.data.cohort import Cohort
from survquant.data.splines_and_bands import sample_quantiles
from survquant.errors import InputError, listing
from survquant.inference.damped_newton import newton
from survquant.inference.resampling import Multipliers, bootstrap
from survquant.inference.units import Units, effective_size
from survquant.kernels.blas import single_blas_thread
from survquant.quantile.coefficients import Coefficients, generic_direction, moved_rows, split_space
from survquant.quantile.estimator import Estimator, Resampling, Solution
from survquant.quantile.linear_program.process import tie_breakers
from survquant.quantile.linear_program.rows import Problem
from survquant.quantile.methods.working_model import WorkingModel, fit_working_model

_MOST_ITERATIONS = 60
_NUDGE = 1e-5


@dataclass(frozen=True)
class _Scale:
    """Standardises the formula's response, or its logarithm. `typical` is its median."""

    takes_log: bool
    centre: float
    spread: float
    typical: float

    @classmethod
    def of(cls, known: Floats, counts: Floats, takes_log: bool) -> "_Scale":
        values = np.log(known) if takes_log else known
        centre = np.average(values, weights=counts)
        spread = np.sqrt(np.average((values - centre) ** 2, weights=counts))
        typical = sample_quantiles(known, counts / counts.min(), np.array([0.5]))[0]
        return cls(takes_log, float(centre), float(spread), float(typical))

    def __call__(self, y: Floats) -> Floats:
        if self.takes_log:
            with np.errstate(divide="ignore"):
                y = np.log(np.maximum(y, 0))
        return (y - self.centre) / self.spread

    def unit(self, y: Floats) -> Floats:
        """The change in the response, near each `y`, for one unit on the standardised scale."""
        return self.spread * (y if self.takes_log else np.ones_like(y))


class _Point(NamedTuple):
    """Whitened coefficients, their score, and the half-width of the next Jacobian's secants."""

    plane: Floats
    score: Floats
    stride: float


@dataclass(frozen=True, eq=False)
class TwoStep(Estimator):
    """The estimator for one cohort, with its rows in an order that the data's does not affect.

    Attributes:
        x: The whitened design.
        lower: The start of each row's interval, on the standardised `scale`.
        upper: Its end, which equals the start for an exact time.
        lift: The whitened coefficients that raise every fitted percentile by 1.
    """

    x: Floats
    lower: Floats
    upper: Floats
    weights: Floats
    working: WorkingModel
    scale: _Scale
    whitening: Floats
    lift: Floats
    multipliers: Multipliers
    title = "Censored quantile regression (two-step estimator for interval censoring)"

    @classmethod
    @single_blas_thread()
    def of(cls, cohort: Cohort) -> "TwoStep":
        """Fit the working model on the formula's scale and on its log, and keep the better fit.

        The log is not tried if the formula already takes one.
        """
        outcome, given = cohort.outcome, cohort.case_weights()
        lower, upper = outcome.bounds()
        known = np.concatenate([lower, upper])
        is_known = np.isfinite(known) & ((known > 0) | (outcome.log_base is not None))
        known, counts = known[is_known], np.tile(given, 2)[is_known]
        if len(np.unique(known)) < 3:
            raise InputError("Percentiles under this censoring need at least three distinct times.")
        # `Problem` is used only for its row order and whitening, so any finite response will do.
        ends = np.clip(upper, None, known.max() + 1)
        problem = Problem.of(cohort.x, ends, outcome.event, *tie_breakers(cohort), lower)
        order, x = problem.order, cohort.x[problem.order] @ problem.whitening
        lower, upper, weights = lower[order], upper[order], given[order]
        if cohort.sampled:  # the working model's knots and penalty need weights that count subjects
            weights = weights * (effective_size(weights) / weights.sum())
        multipliers = Multipliers.of(Units.of(cohort), order)

        def fit_on(scale: _Scale) -> tuple[float, TwoStep]:
            # An event at time zero has no logarithm.
            low, high = scale(lower), np.maximum(scale(upper), scale(known.min()) - 1)
            working = fit_working_model(x, low, high, weights)
            # Exact times contribute densities, which need the Jacobian for the two scales'
            # likelihoods to be comparable.
            exact = low == high
            fit = working.fit - weights[exact] @ np.log(scale.unit(upper[exact].clip(known.min())))
            shared = problem.whitening, problem.lift, multipliers
            return fit, cls(x, low, high, weights, working, scale, *shared)

        logs = [False] if outcome.log_base else [False, True]
        fits = [fit_on(_Scale.of(known, counts, takes_log)) for takes_log in logs]
        return max(fits, key=lambda pair: pair[0])[1]

    def solve(self, taus: Floats, resampling: Resampling) -> Solution:
        if resampling.kind != "auto":
            raise InputError(
                "The two-step estimator has one way to resample. Leave resampling out."
            )
        roots = [self._root(tau) for tau in taus]
        planes, drifts = map(np.array, zip(*map(self._judge, roots), strict=True))
        draws = np.empty((0, *planes.shape))
        notes = [
            "Events are placed within their intervals by a working model: a spline with "
            f"{len(self.working.basis.knots)} knots, whose shape may differ with the covariates."
        ]
        if len(unsolved := taus[np.isnan(planes[:, 0])]):
            notes.append(
                "No fit within the observed times solves the estimating equation at tau = "
                f"{listing(unsolved, quote=False)}."
            )
        if resampling.replicates:
            moves = np.hstack(list(self._influences(taus, planes)))
            draws = planes + bootstrap(
                lambda weights: (weights / self.multipliers.weights - 1) @ moves,
                self.multipliers,
                resampling.replicates,
                resampling.seed,
            ).reshape(-1, *planes.shape)
            notes.append(
                f"Intervals come from {resampling.replicates:,} linearised multiplier-bootstrap "
                f"replicates of both steps (seed {resampling.seed})."
            )
        back, drift = self.whitening.T, drifts @ self.whitening.T
        return Solution(
            Coefficients(planes @ back, drift, self.whitening),
            Coefficients(draws @ back, np.broadcast_to(drift, draws.shape), self.whitening),
            notes,
            converged=not np.isnan(roots).any(),
        )

    def reach(self) -> tuple[float, float]:
        return self._reach

    @functools.cached_property
    @single_blas_thread()
    def _reach(self) -> tuple[float, float]:
        """Bisect outwards from any tau at which every coefficient is identified."""

        def is_identified(tau: float) -> bool:
            plane, drift = self._judge(self._root(tau))
            return not (np.isnan(plane).any() or drift.any())

        def edge(inside: float, outside: float) -> float:
            for _ in range(7):
                middle = (inside + outside) / 2
                inside, outside = (middle, outside) if is_identified(middle) else (inside, middle)
            return inside

        for tau in (0.5, 0.25, 0.75, 0.1, 0.9, 0.03, 0.01):
            if is_identified(tau):
                return edge(tau, 0), edge(tau, 1)
        return 0.0, 0.0

    @functools.cached_property
    def _ends(self) -> tuple[Floats, Floats]:
        """The log odds of failure by each row's lower and upper bound."""
        rows = np.arange(len(self.x))
        return self.working.log_odds(self.lower, rows), self.working.log_odds(self.upper, rows)

    @functools.cached_property
    def _masses(self) -> Floats:
        """The chance of each row's interval, kept above zero so that it can divide."""
        return _mass(*self._ends).clip(1e-300)

    @functools.cached_property
    def _bandwidth(self) -> float:
        """The bandwidth that smooths exact times, small beside the spread of times given x."""
        middle, rows = self.working.shift, np.arange(len(self.x))
        rise = self.working.log_odds(middle + 0.5, rows) - self.working.log_odds(middle - 0.5, rows)
        events = self.weights[np.isfinite(self.upper)].sum()
        return 0.35 / max(np.average(rise, weights=self.weights), 1) / events ** (1 / 3)

    def _below(self, u: Floats) -> Floats:
        """Each row's chance of having failed by its own time `u`, given its interval."""
        below = (u >= self.upper).astype(float)
        within = np.flatnonzero((self.lower < u) & (u < self.upper))
        first, last = (end[within] for end in self._ends)
        here = self.working.log_odds(u[within], within).clip(first, last)
        below[within] = _mass(first, here) / self._masses[within]
        exact = np.flatnonzero(self.lower == self.upper)
        below[exact] = special.expit((u[exact] - self.upper[exact]) / self._bandwidth)
        return below

    def _secant(self, heights: Floats, widths: Floats) -> Floats:
        """The slope of `_below` in the response, over `widths` on each side of `heights`."""
        above, under = (self._below(self.scale(heights + side * widths)) for side in (1, -1))
        return np.maximum(above - under, 0) / (2 * widths)

    def _units(self, heights: Floats) -> Floats:
        """`scale.unit` at the fitted percentiles, kept positive where those are not."""
        return self.scale.unit(np.maximum(heights, self.scale.typical / 100))

    def _root(self, tau: float) -> Floats:
        """Whitened coefficients that solve the estimating equation, or NaN if none are found."""
        x, weights, start = self.x, self.weights, self.scale.typical * self.lift

        def residuals(plane: Floats) -> Floats:
            return weights * (tau - self._below(self.scale(x @ plane)))

        def is_root(point: _Point) -> bool:
            return bool(np.abs(point.score).max() < 1e-8 * weights.sum())

        def step_from(point: _Point) -> tuple[Floats, float]:
            """A step of at most one standardised unit, and its length in those units."""
            if is_root(point):
                return np.zeros_like(start), 0.0
            # The Jacobian uses secants about as wide as the last step. Wide secants carry the
            # search across a stretch of time with no events, and narrow ones give Newton's method
            # near the root.
            heights = x @ point.plane
            units = self._units(heights)
            slopes = self._secant(heights, units * point.stride) + 1e-6 / units
            step = np.linalg.lstsq((x.T * (weights * slopes)) @ x, point.score, rcond=1e-14)[0]
            unit = self.scale.unit(np.array(max(self.scale.typical, heights.mean())))
            length = float(np.sqrt(np.mean((x @ step) ** 2)) / unit)
            return step / max(length, 1), min(length, 1)

        def line(point: _Point, full: tuple[Floats, float]) -> Callable[[float], _Point | None]:
            step, length = full

            def along(share: float) -> _Point | None:
                plane = point.plane + share * step
                there = _Point(plane, residuals(plane) @ x, max(share * length / 2, _NUDGE))
                return there if there.score @ step > -0.5 * (point.score @ step) else None

            return along

        steps = newton(_Point(start, residuals(start) @ x, 0.5), step_from, line)
        for _, point, _ in islice(steps, _MOST_ITERATIONS + 1):
            if is_root(point):
                return point.plane
        # A group that never reaches tau has no root. Accept the fit if the other rows' score is
        # zero.
        kept = ~moved_rows(x.T, self._judge(point.plane)[1])
        is_solved = np.abs((residuals(point.plane) * kept) @ x).max() < 1e-6 * weights.sum()
        return point.plane if is_solved else np.full_like(start, np.nan)

    def _judge(self, plane: Floats) -> tuple[Floats, Floats]:
        """The coefficients, or NaN if they are to be rejected, and their drift.

        The data determine a percentile only if some times are known to lie on each side of it.
        """
        lower, upper, x = self.lower, self.upper, self.x
        u = self.scale(x @ plane)
        free = np.vstack([split_space(x[side])[1] for side in (upper <= u, lower >= u)])
        drift = generic_direction(free)
        # Reject a plane that puts most percentiles outside the observed times, even if a few
        # extreme rows determine it.
        weights = self.weights * ~moved_rows(x.T, drift)
        if weights @ ((upper.min() <= u) & (u <= lower.max())) <= weights.sum() / 2:
            return np.full_like(plane, np.nan), np.zeros_like(plane)
        return plane, drift

    def _influences(self, taus: Floats, planes: Floats) -> Iterator[Floats]:
        """Each row's influence on the coefficients, direct and through the working model."""
        working, x, weights, (first, last) = self.working, self.x, self.weights, self._ends
        bounds, nudged = (self.lower, self.upper), replace(self, working=working.nudged(_NUDGE))
        at_lower, at_upper = map(working.splines, bounds)
        fitted = working.scores(*bounds)
        per_shift = (nudged.working.scores(*bounds) - fitted) / _NUDGE
        for tau, plane in zip(taus, planes, strict=True):
            if np.isnan(plane).any():
                yield np.full_like(x, np.nan)
                continue
            u = self.scale(x @ plane)
            here, below = working.log_odds(u, np.arange(len(u))), self._below(u)
            within = (self.lower < u) & (u < self.upper) & (first < here) & (here < last)
            # The derivatives of a row's chance `below` by its own curve's spline coefficients.
            per_mass = weights * within / self._masses
            slopes = (per_mass * _density(here))[:, None] * working.splines(u)
            slopes -= (per_mass * _density(first) * (1 - below))[:, None] * at_lower
            slopes -= (per_mass * _density(last) * below)[:, None] * at_upper
            direct, indirect = working.influence([fitted, per_shift], x, slopes)
            # The shift under the splines was estimated too. Its derivatives are numerical.
            rates = ((nudged._below(u) - below) / _NUDGE)[:, None] * x + indirect
            scores = (below - tau)[:, None] * x + direct
            scores += working.through_shift(weights[:, None] * rates)
            spread = (scores.T * weights) @ scores
            sides = [self._sparsity(x @ plane, spread, side) for side in (-1, 1)]
            yield -(weights[:, None] * scores) @ np.mean(sides, axis=0)

    def _sparsity(self, heights: Floats, spread: Floats, side: int) -> Floats:
        """The inverse Jacobian of the estimating function, from secants on one `side` of the fit.

        As in Woodruff's interval for a percentile, each secant runs from a fitted percentile to its
        own confidence limit. The density at the percentile itself would be far noisier.
        """
        x, units = self.x, self._units(heights)
        widths = 0.2 * units
        for _ in range(6):
            slopes = self._secant(heights + side * widths / 2, widths / 2) + 1e-6 / units
            inverse = np.linalg.pinv((x.T * (self.weights * slopes)) @ x, hermitian=True)
            variances = np.einsum("ik,ik->i", x @ (inverse @ spread @ inverse), x)
            limits = (2 * np.sqrt(variances.clip(0))).clip(_NUDGE * units, 2 * units)
            widths = np.sqrt(widths * limits)
        return np.asarray(inverse, float)


def _mass(first: Floats, last: Floats) -> Floats:
    """The probability between two log odds, in a form that keeps its digits in both tails."""
    with np.errstate(invalid="ignore"):
        share = np.where(first < last, -np.expm1(np.minimum(first - last, 0)), 0)
    return special.expit(last) * special.expit(-first) * share


def _density(log_odds: Floats) -> Floats:
    return special.expit(log_odds) * special.expit(-log_odds)
