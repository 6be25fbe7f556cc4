"""Quantile regression under delayed entry or interval censoring, in two steps.

A working model says how likely each subject's time is to lie below the plane, given what was
observed. The second step makes those chances average to tau in every direction of x.
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from survquant.arrays import Floats
from survquant.data.cohort import Cohort
from survquant.errors import InputError, listing
from survquant.inference.resampling import Multipliers, bootstrap
from survquant.kernels.blas import single_blas_thread
from survquant.quantile.coefficients import Coefficients, moved_rows, split_space
from survquant.quantile.estimator import Estimator, Mirrored, Resampling, Solution, mirror
from survquant.quantile.exact import ExactProcess
from survquant.quantile.problem import Problem
from survquant.quantile.working_model import Point, WorkingModel, fit_working_models, mass

_MOST_ITERATIONS = 60
_NUDGE = 1e-5
_MOST_UNSEEN = 1 / 3


def prepare(cohort: Cohort) -> Estimator:
    """The exact process if the outcome is right or left censoring in all but name."""
    outcome = cohort.outcome
    lower, upper = outcome.bounds()
    if outcome.entry is not None and outcome.entry.max() >= outcome.time.min():
        return TwoStep.of(cohort)
    if np.isfinite(lower).all() and (outcome.event | np.isinf(upper)).all():
        return ExactProcess.of(replace(cohort, outcome=replace(outcome, kind="right")))
    if np.isfinite(upper).all() and (outcome.event | np.isinf(lower)).all() and outcome.event.any():
        return Mirrored(
            ExactProcess.of(mirror(replace(cohort, outcome=replace(outcome, time=upper))))
        )
    return TwoStep.of(cohort)


@dataclass(frozen=True)
class _LogScale:
    """Takes the formula's response to standardised log time."""

    takes_log: bool
    centre: float = 0.0
    spread: float = 1.0

    def __call__(self, y: Floats) -> Floats:
        if self.takes_log:
            with np.errstate(divide="ignore"):
                y = np.log(np.maximum(y, 0))
        return (y - self.centre) / self.spread

    def stretch(self, y: Floats) -> Floats:
        """The derivative."""
        divisor = np.where(y > 0, y, np.inf) if self.takes_log else np.ones_like(y)
        return 1 / (self.spread * divisor)


class _Chances(NamedTuple):
    """Each row's chance of lying below a plane, and the derivatives of that chance."""

    below: Floats
    per_height: Floats
    model_density: Floats  # the same derivative under the working model alone


@dataclass(frozen=True, eq=False)
class TwoStep:
    """Rows are in a fixed order, with whitened covariates and times on the working scale."""

    title: str
    working: WorkingModel
    rivals: list[WorkingModel]
    whitening: Floats
    lift: Floats
    scale: _LogScale
    times: tuple[Floats, Floats, Floats]  # lower bound, upper bound and entry
    multipliers: Multipliers
    weights: Floats
    typical: float

    @classmethod
    @single_blas_thread()
    def of(cls, cohort: Cohort) -> "TwoStep":
        outcome = cohort.outcome
        lower, upper = outcome.bounds()
        entry = np.full(len(lower), -np.inf) if outcome.entry is None else outcome.entry
        known = np.concatenate([lower, upper])
        known = known[np.isfinite(known) & ((known > 0) | (outcome.log_base is not None))]
        if len(np.unique(known)) < 3:
            raise InputError("Percentiles under this censoring need at least three distinct times.")
        scale = _LogScale(takes_log=outcome.log_base is None)
        scale = replace(scale, centre=float(scale(known).mean()), spread=float(scale(known).std()))
        ties = [
            part for part in (cohort.weights, cohort.clusters, entry, lower) if part is not None
        ]
        # Only the order and the whitening are taken from the simplex's view of the rows.
        problem = Problem.of(cohort.x, np.clip(upper, None, known.max() + 1), outcome.event, *ties)
        order = problem.order
        lower, upper, entry = (scale(time[order]) for time in (lower, upper, entry))
        upper = np.maximum(upper, scale(known).min() - 1)  # an event at time zero has no log
        multipliers = Multipliers.of(cohort, order)
        weights = multipliers.weights / (multipliers.weights.mean() if cohort.sampled else 1)
        x = cohort.x[order] @ problem.whitening
        working, *rivals = fit_working_models(x, problem.lift, lower, upper, entry, weights)
        kind = "interval censoring" if outcome.entry is None else "delayed entry"
        return cls(
            f"Censored quantile regression (two-step estimator for {kind})",
            working,
            rivals,
            problem.whitening,
            problem.lift,
            scale,
            (lower, upper, entry),
            multipliers,
            weights,
            float(np.median(known)),
        )

    @functools.cached_property
    def points(self) -> list[Point]:
        """The working model at each row's lower bound, upper bound and entry."""
        return [self.working.at(time) for time in self.times]

    def solve(self, taus: Floats, resampling: Resampling) -> Solution:
        if resampling.kind != "auto":
            raise InputError(
                "The two-step estimator has one way to resample. Leave resampling out."
            )
        if self._unseen > _MOST_UNSEEN:
            return self._withhold(len(taus), resampling.replicates)
        planes, drifts = map(np.array, zip(*map(self._solve_at, taus), strict=True))
        draws = np.empty((0, *planes.shape))
        notes = self._notes()
        if len(unsolved := taus[np.isnan(planes[:, 0])]):
            notes.append(
                "No plane among the observed times solves the estimating equation at tau = "
                f"{listing(unsolved, quote=False)}."
            )
        if resampling.replicates:
            draws = self._replicate(taus, planes, resampling)
            notes.append(
                f"Intervals come from {resampling.replicates:,} linearised multiplier-bootstrap "
                f"replicates of both steps (seed {resampling.seed})."
            )
        back, drift = self.whitening.T, drifts @ self.whitening.T
        return Solution(
            Coefficients(planes @ back, drift, self.whitening),
            Coefficients(draws @ back, np.broadcast_to(drift, draws.shape), self.whitening),
            notes,
        )

    def _replicate(self, taus: Floats, planes: Floats, resampling: Resampling) -> Floats:
        """Each replicate picks its own working model, and moves that model's planes linearly."""
        given, choices = self.multipliers.weights, [(self, planes)]
        for working in self.rivals:
            rival = replace(self, working=working)
            found = np.array([rival._solve_at(tau)[0] for tau in taus])
            # Where a rival has no plane, it stands in for the fitted one.
            choices.append((rival, np.where(np.isnan(found), planes, found)))
        fits = np.array([self.weights * step.working.fits for step, _ in choices])
        moves = [np.hstack(list(map(step._influence, taus, own))) for step, own in choices]

        def refit(weights: Floats) -> Floats:
            multiples = weights / given
            draws = np.array(
                [
                    own.ravel() + (multiples - 1) @ move
                    for (_, own), move in zip(choices, moves, strict=True)
                ]
            )
            return draws[np.argmax(multiples @ fits.T, axis=1), np.arange(len(weights))]

        draws = bootstrap(refit, self.multipliers, resampling.replicates, resampling.seed)
        return draws.reshape(-1, *planes.shape)

    @functools.cached_property
    def _unseen(self) -> float:
        """The share of events that the working model puts before anybody has entered."""
        first = np.full_like(self.times[2], self.times[2].min())
        return float(np.average(self.working.at(first).below, weights=self.weights))

    def _withhold(self, taus: int, replicates: int) -> Solution:
        draws = np.full((replicates + 1, taus, len(self.lift)), np.nan)
        nothing = Coefficients(draws, np.zeros_like(draws), self.whitening)
        remedy = (
            "That is too much to assume, so none is given. For percentiles among those who reach "
            "the earliest entry, count from there, as in Surv(entry - 50, exit - 50, event)."
        )
        return Solution(nothing[0], nothing[1:], [*self._notes(), remedy])

    def _notes(self) -> list[str]:
        shape = self.working.family + " with a spline in time" * bool(len(self.working.knots))
        notes = [f"What was not observed is filled in by a working model: {shape}."]
        if self._unseen > 0.005:
            notes.append(
                f"That model puts {self._unseen:.1%} of events before the earliest entry, where "
                "the data cannot check it. Every percentile depends on that share."
            )
        return notes

    def reach(self) -> tuple[float, float]:
        return (0.0, 0.0) if self._unseen > _MOST_UNSEEN else self._reach

    @functools.cached_property
    @single_blas_thread()
    def _reach(self) -> tuple[float, float]:
        def is_identified(tau: float) -> bool:
            plane, drift = self._solve_at(tau)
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

    def _row_weights(self, tau: float) -> Floats:
        """A subject who enters after its percentile says nothing of it, so fade such rows out."""
        return self.weights * np.clip(1 - self.points[2].below / tau, 1e-6, 1)

    def _chances(self, plane: Floats, smoothing: float = 1) -> _Chances:
        (lower, upper, entry), (start, end, entered) = self.times, self.points
        height = self.working.x @ plane
        u = self.scale(height)
        here, ahead = self.working.at(u), self.working.at(u + _NUDGE)
        density = np.maximum(mass(here, ahead), 0) / _NUDGE
        exact, within = lower == upper, (lower < u) & (u < upper)
        chance = np.where(within, np.maximum(mass(start, end), 1e-300), np.inf)
        below = np.clip(mass(start, here) / chance, 0, 1) + (u >= upper)
        slope = density / chance
        # An exact time is smoothed a little, in proportion to the spread of the distribution.
        width = smoothing * self._bandwidth[exact]
        below[exact] = special.expit((u[exact] - upper[exact]) / width)
        slope[exact] = below[exact] * (1 - below[exact]) / width
        # Each subject who entered stands for others who failed before they could.
        below = entered.above * below + np.where(u < entry, here.below, entered.below)
        slope = entered.above * slope + density * (u < entry)
        stretch = self.scale.stretch(height)
        return _Chances(below, slope * stretch, density * stretch)

    @functools.cached_property
    def _bandwidth(self) -> Floats:
        events = self.weights[np.isfinite(self.times[1])].sum()
        return 0.35 / self.working.steepness / events ** (1 / 3)

    def _solve_at(self, tau: float) -> tuple[Floats, Floats]:
        """The whitened plane, which is NaN if there is none, and its drift."""
        x, weights = self.working.x, self._row_weights(tau)
        plane = self.typical * self.lift

        def score(plane: Floats) -> tuple[Floats, _Chances]:
            chances = self._chances(plane)
            return (weights * (tau - chances.below)) @ x, chances

        gradient, chances = score(plane)
        for _ in range(_MOST_ITERATIONS):
            slopes = 0.9 * chances.per_height + 0.1 * chances.model_density
            step = np.linalg.lstsq((x.T * (weights * slopes)) @ x, gradient, rcond=1e-12)[0]
            if np.abs(gradient).max() < 1e-8 * weights.sum():
                return self._judge(plane)
            # Far from the solution the density is too low to trust a whole step.
            height = np.array(max(self.typical, np.mean(x @ plane)))
            step /= max(np.sqrt(np.mean((x @ step) ** 2)) * self.scale.stretch(height), 1)
            descent = gradient @ step
            for _ in range(30):
                gradient, chances = score(plane + step)
                if gradient @ step > -0.5 * descent:
                    break
                step, descent = step / 2, descent / 2
            plane = plane + step
        return np.full_like(plane, np.nan), np.zeros_like(plane)

    def _judge(self, plane: Floats) -> tuple[Floats, Floats]:
        """A plane counts only where subjects are known to lie on both sides of it."""
        (lower, upper, _), x = self.times, self.working.x
        u = self.scale(x @ plane)
        free = np.vstack([split_space(x[side])[1] for side in (upper <= u, lower >= u)])
        drift = np.sin(np.arange(1, len(free) + 1)) @ free
        # A few extreme rows on each side do not support a plane that lies beyond most others.
        weights = self.weights * ~moved_rows(x.T, drift)
        if weights @ ((upper.min() <= u) & (u <= lower.max())) <= weights.sum() / 2:
            return np.full_like(plane, np.nan), np.zeros_like(plane)
        return plane, drift

    def _influence(self, tau: float, plane: Floats) -> Floats:
        """How much each row moves the plane, directly and through the working model."""
        working, x, weights = self.working, self.working.x, self._row_weights(tau)
        if np.isnan(plane).any():
            return np.full_like(x, np.nan)
        (lower, upper, entry), (start, end, entered) = self.times, self.points
        u = self.scale(x @ plane)
        here, below = working.at(u), self._chances(plane).below
        within = (lower < u) & (u < upper)
        per_mass = entered.above / np.where(within, np.maximum(mass(start, end), 1e-300), np.inf)
        share = np.where(u < entry, 0, (below - entered.below) / entered.above)
        derivatives = (
            (u, here.density * (per_mass + (u < entry))),
            (lower, -start.density * per_mass * (1 - share)),
            (upper, -end.density * per_mass * share),
            (entry, entered.density * ((u >= entry) - share)),
        )
        through = sum((x.T * (weights * rate)) @ working.basis(time) for time, rate in derivatives)
        scores = (weights * (below - tau))[:, None] * x
        scores += self.weights[:, None] * (working.influence @ np.transpose(through))
        # A wider window gives a steadier density than the estimate itself needs.
        slopes = self._chances(plane, smoothing=4).per_height
        return -scores @ np.linalg.pinv((x.T * (weights * slopes)) @ x, hermitian=True)
