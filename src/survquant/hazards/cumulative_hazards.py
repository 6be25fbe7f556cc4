"""Cumulative hazards of new rows, with the variance that the baseline and coefficients give."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.data.design import Covariates
from survquant.hazards.robust_baseline import allow_for_units
from survquant.hazards.significance import Estimates
from survquant.inference.few_units import Allowance, Method
from survquant.inference.wald import NORMAL, Student
from survquant.io.saved_models import saveable
from survquant.kernels.percentile_limits import advance_to_limits

_BLOCK_CELLS = 1 << 20
# The baseline's error is pooled into this many intervals of time, over all strata.
_SPANS = 128


class SharedCurve(NamedTuple):
    """New rows of one stratum whose hazards are proportional, so that they share one curve.

    A row's hazard at each of `times` is its entry in `risks` times the shared step, whose variance
    is `noise`. The gradient of its log hazard in the coefficients is its `x` less the step's
    `means`.
    """

    rows: Ints
    stratum: int
    risks: Floats
    x: Floats
    times: Floats
    steps: Floats
    noise: Floats
    means: Floats


@saveable
@dataclass(frozen=True, eq=False)
class Baseline:
    """The steps of the baseline hazard, in order of stratum and time, and what they predict.

    Attributes:
        columns: The column of the design that each coefficient multiplies.
        moving: Which coefficients are time effects.
        shapes: With time effects, the value of each coefficient's function of time at each step.
        shift: The centred linear predictor of a row whose hazard is `steps`.
        bounds: Stratum s has the steps from `bounds[s]` up to `bounds[s + 1]`.
        ends: The last time at which anyone is followed in each stratum.
        relative_noise: Each step's variance over its square, so that extreme risks cannot overflow.
        means: Minus the derivatives of each step's logarithm, by the coefficients.
        leverage: With a robust variance, the units' leverages, which give a curve its degrees of
            freedom. `method` says whether that variance is the sandwich or the jackknife.
    """

    coefficients: Floats
    covariance: Floats
    columns: list[int]
    moving: Bools
    shapes: Floats | None
    centre: Floats
    shift: float
    bounds: Ints
    ends: Floats
    times: Floats
    steps: Floats
    relative_noise: Floats
    means: Floats
    leverage: Allowance | None
    method: Method | None

    @classmethod
    def of(cls, estimates: Estimates) -> "Baseline":
        problem, sweep, units = estimates.problem, estimates.solution.sweep, estimates.units
        sets, noise = problem.sets, 1 / problem.deaths
        if (tied := problem.tied) and (efron := sweep.efron):
            lift = 1 + efron.share * efron.relief
            noise[tied.sets] *= 1 + efron.share**2 * efron.variance / lift**2
        if (weights := problem.weights) is not None and not problem.replicated:
            # A sampled row is one observation, so it adds its squared weight to a step's variance.
            noise *= np.bincount(sets.event_sets, weights[sets.events] ** 2) / problem.deaths
        columns = [effect.column for effect in problem.effects]
        means, shapes = sweep.hazard_means(), None
        if problem.has_time_effects:
            courses = np.column_stack([np.ones(len(sets)), *problem.shapes[1:]])  # type: ignore[list-item]
            shapes = courses[:, [effect.shape for effect in problem.effects]]
            means = means[:, columns] * shapes
        if units.sampled or (units.dependent and units.codes is not None):
            noise, lean = allow_for_units(estimates, noise)
            means = means - lean
        last_rows = np.searchsorted(sets.stratum, np.arange(len(sets.bounds) - 1), "right") - 1
        return cls(
            coefficients=sweep.coefficients,
            covariance=estimates.covariance,
            columns=columns,
            moving=np.array([effect.shape > 0 for effect in problem.effects], dtype=bool),
            shapes=shapes,
            centre=problem.centre,
            shift=sweep.shift,
            bounds=sets.bounds,
            ends=sets.time[last_rows],
            times=sets.times,
            steps=sweep.hazard if estimates.solution.converged else sweep.hazard * np.nan,
            relative_noise=noise,
            means=means,
            leverage=estimates.leverage,
            method=estimates.method,
        )

    def student(self, x: Floats) -> Student:
        """The small-sample t distribution for the predicted curve of each row of the design."""
        if self.leverage is None or self.method is None:
            return NORMAL
        return self.leverage.student(np.insert(x - self.centre, 0, 1, axis=1), self.method)

    def steps_of(self, x: Floats, offset: float) -> Floats:
        """One row's step in the cumulative hazard at every risk set."""
        effects = (x - self.centre)[self.columns] * self.coefficients
        log_risk = effects.sum() if self.shapes is None else self.shapes @ effects
        return self.steps * np.exp(log_risk + offset - self.shift)

    def shared_curves(self, new: Covariates) -> Iterator[SharedCurve]:
        """The rows in groups that share a stratum, and the covariates that have time effects."""
        x, strata = (new.x - self.centre)[:, self.columns], new.stratum_codes()
        steady = np.ascontiguousarray(x * ~self.moving)
        log_risk = steady @ self.coefficients + new.offsets() - self.shift
        for rows in _alike_rows(np.column_stack([strata, x[:, self.moving]])):
            stratum, level = strata[rows[0]], 0.0
            sets = slice(*self.bounds[stratum : stratum + 2])
            steps, means = self.steps[sets], self.means[sets]
            if self.shapes is not None:
                own, level = self.shapes[sets] * (x[rows[0]] * self.moving), log_risk[rows].mean()
                steps, means = steps * np.exp(own @ self.coefficients + level), means - own
            noise, risks = steps**2 * self.relative_noise[sets], np.exp(log_risk[rows] - level)
            yield SharedCurve(
                rows, stratum, risks, steady[rows], self.times[sets], steps, noise, means
            )

    def _hazard(self, curve: SharedCurve, times: Floats) -> Floats:
        hazard = _up_to(curve.steps, np.searchsorted(curve.times, times, "right"))
        return np.where(times > self.ends[curve.stratum], np.nan, hazard)

    def _read(self, curve: SharedCurve, times: Floats) -> tuple[Floats, Floats, Floats]:
        """At each time, the shared cumulative hazard, its own variance and its sum of `means`."""
        counts, hazard = np.searchsorted(curve.times, times, "right"), self._hazard(curve, times)
        return (
            hazard,
            _up_to(curve.noise, counts),
            _up_to(curve.means * curve.steps[:, None], counts),
        )

    def survival(self, new: Covariates, times: Floats) -> Floats:
        """Each row's survival at each time, without the work of its error."""
        survival = np.empty((len(new.x), len(times)))
        for curve in self.shared_curves(new):
            hazard = np.outer(curve.risks, self._hazard(curve, times))
            survival[curve.rows] = self._survival(hazard)[0]
        return survival

    def cumulative_hazard(self, new: Covariates, times: Floats) -> tuple[Floats, Floats]:
        """Each row's cumulative hazard at each time, and its standard error."""
        hazards, variances = np.empty((2, len(new.x), len(times)))
        size = max(_BLOCK_CELLS // (len(times) * max(len(self.columns), 1)), 1)
        for curve in self.shared_curves(new):
            hazard, noise, mean = self._read(curve, times)
            for start in range(0, len(curve.rows), size):
                some = slice(start, start + size)
                rows, risk = curve.rows[some], curve.risks[some, None]
                gradient = (curve.x[some, None] * hazard[:, None] - mean) * risk[:, :, None]
                hazards[rows] = risk * hazard
                variances[rows] = risk**2 * noise + self._spread(gradient)
        return hazards, np.sqrt(variances + 0 * hazards)

    def curves(
        self, new: Covariates, shares: Floats, times: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Survival as rows by times, and two sources of error in its mean, weighted by `shares`.

        The first is the mean's gradient in the coefficients. The second is the error of the
        baseline hazard, whose steps are independent. They are pooled into a few intervals of time
        in each stratum, and each interval gives one row: the loadings on a standard normal
        variable.
        """
        each = np.empty((len(new.x), len(times)))
        gradient = np.zeros((len(self.columns), len(times)))
        spans = max(_SPANS // len(self.ends), 1)
        errors = np.zeros((len(self.ends), spans, len(times)))
        for curve in self.shared_curves(new):
            hazard, noise, mean = self._read(curve, times)
            each[curve.rows], fall = self._survival(np.outer(curve.risks, hazard))
            exposure = shares[curve.rows] * curve.risks
            load = exposure @ fall
            gradient -= (curve.x.T * exposure) @ fall * hazard - mean.T * load
            edges = np.linspace(0, len(curve.times), spans + 1).astype(np.int64)
            so_far = np.maximum.accumulate(_up_to(curve.noise, edges))
            so_far[-1] = np.inf
            # With time effects, rows' errors correlate a little under 1, so this is an upper bound.
            errors[curve.stratum] -= load * np.sqrt(
                np.diff(np.minimum(so_far[:, None], noise), axis=0)
            )
        return each, gradient, errors.reshape(len(self.ends) * spans, len(times))

    def _survival(self, hazard: Floats) -> tuple[Floats, Floats]:
        """The survival at a cumulative hazard, which may be overwritten, and minus its slope."""
        survival = np.exp(np.negative(hazard, out=hazard), out=hazard)
        return survival, survival

    def _log_hazard_at(self, taus: Floats) -> Floats:
        """The log of the cumulative hazard by which these shares have had the event."""
        return np.log(-np.log1p(-taus))

    def _spread(self, gradient: Floats) -> Floats:
        """The variance that the coefficients give to whatever has this gradient in them."""
        return np.einsum("...j,...j->...", gradient @ self.covariance, gradient).clip(0)

    def percentiles(self, new: Covariates, taus: Floats, reach: Floats) -> Floats:
        """Estimate, lower and upper × rows × taus: where the curve and its band reach each tau.

        `reach` is each row's critical value: the half-width of its band, in standard errors.
        """
        found = np.empty((3, len(new.x), len(taus)))
        targets = self._log_hazard_at(taus) - 1e-10
        for curve in self.shared_curves(new):
            goals = targets - np.log(curve.risks)[:, None]
            places = self._crossings(curve, goals, np.nan_to_num(reach[curve.rows]))
            found[:, curve.rows] = np.append(curve.times, np.nan)[places]
        found[1:, np.isnan(reach)] = np.nan
        return found

    def _crossings(self, curve: SharedCurve, goals: Floats, reach: Floats) -> Ints:
        """The first step at which each row's curve, and each edge of its band, reaches each goal.

        `goals` are on the scale of the log of the cumulative hazard that the rows share.
        """
        places = np.full((3, *goals.shape), len(curve.times))
        hazard = np.cumsum(curve.steps)
        if np.isnan(hazard).any():
            return places
        log_hazard = np.log(hazard)
        places[0] = np.searchsorted(log_hazard, goals)
        if np.isnan(self.covariance).any():
            return places
        means = np.cumsum(
            curve.means * curve.steps[:, None], axis=0, out=np.empty(curve.means.shape)
        )
        means /= hazard[:, None]
        own = np.cumsum(curve.noise) / hazard**2
        by_time, by_row = own + self._spread(means), self._spread(curve.x)
        # The band's edges need not be monotone, which rules out bisection. Each is scanned forwards
        # from the earliest step at which it could reach the goal.
        edge = log_hazard + reach.max() * np.sqrt(by_time)
        highest = np.fmax.accumulate(np.fmax(edge, -np.inf))
        places[1] = np.searchsorted(highest, goals - (reach * np.sqrt(by_row))[:, None])
        places[2] = places[0]
        # A standard error is a distance, so it changes by no more than its end point moves.
        moves = np.sqrt(np.diff(np.sqrt(own.clip(0))) ** 2 + self._spread(np.diff(means, axis=0)))
        ceiling = log_hazard + reach.max() * np.append(0, np.cumsum(moves))[: len(hazard)]
        band = (log_hazard, ceiling, by_time, means, by_row, curve.x @ self.covariance)
        advance_to_limits(*band, reach, goals, places[1])
        advance_to_limits(*band, -reach, goals, places[2])
        return places


def _alike_rows(keys: Floats) -> list[Ints]:
    """The places of the rows, in groups that are equal in every column."""
    if len(keys) and not np.ptp(keys, axis=0).any():
        return [np.arange(len(keys))]
    order = np.lexsort(keys.T)
    starts = np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1
    return np.split(order, starts) if len(order) else []


def _up_to(steps: Floats, counts: Ints) -> Floats:
    """The sum of the first steps, for each count of them."""
    if len(steps) > 50 * len(counts) > 0:  # summing between the few counts is quicker
        ends = np.union1d(counts, 0)
        steps, counts = np.add.reduceat(steps[: ends[-1]], ends[:-1]), np.searchsorted(ends, counts)
    sums = np.zeros((len(steps) + 1, *steps.shape[1:]))
    np.cumsum(steps, axis=0, out=sums[1:])
    return sums[counts]
