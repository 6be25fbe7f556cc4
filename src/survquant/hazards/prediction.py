"""Cumulative hazards of new rows, with the variance that the baseline and coefficients give."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.hazards.significance import Estimates

_BLOCK_CELLS = 1 << 20


class Profiles(NamedTuple):
    """Complete new rows, with x centred as in the fit."""

    x: Floats
    offset: Floats
    stratum: Ints


class Block(NamedTuple):
    """Some rows of one stratum, at every time asked for.

    Attributes:
        hazard: The cumulative hazard, rows × times.
        noise: Its variance if the coefficients were known.
        gradient: Its derivatives, rows × times × coefficients.
    """

    rows: Ints
    stratum: int
    hazard: Floats
    noise: Floats
    gradient: Floats


class Baseline:
    """The steps of the baseline hazard, and sums of them up to chosen times."""

    def __init__(self, estimates: Estimates) -> None:
        self.problem, sweep = estimates.problem, estimates.solution.sweep
        self.coefficients, self.shift = sweep.coefficients, sweep.shift
        self.covariance = estimates.covariance
        self.steps = sweep.hazard if estimates.solution.converged else sweep.hazard * np.nan
        # Relative to the squared step, so that extreme risks cannot overflow.
        self.relative_noise = 1 / self.problem.deaths
        if (tied := self.problem.tied) and (efron := sweep.efron):
            lift = 1 + efron.share * efron.relief
            self.relative_noise[tied.sets] *= 1 + efron.share**2 * efron.variance / lift**2
        if (weights := self.problem.weights) is not None and not self.problem.replicated:
            # Sampling weights count no one twice: a step is as noisy as its weights' squares.
            sets = self.problem.sets
            squares = np.bincount(sets.event_sets, weights[sets.events] ** 2)
            self.relative_noise *= squares / self.problem.deaths
        self.columns = [effect.column for effect in self.problem.effects]
        self.means = sweep.hazard_means()

    def sets_of(self, stratum: int) -> slice:
        return slice(*self.problem.sets.bounds[stratum : stratum + 2])

    def end_of(self, stratum: int) -> float:
        """The last time at which anyone in the stratum is followed."""
        sets = self.problem.sets
        return sets.time[np.searchsorted(sets.stratum, stratum, "right") - 1]

    def _shapes(self, sets: slice) -> Floats:
        shapes = np.ones((sets.stop - sets.start, len(self.columns)))
        for block in self.problem.blocks:
            if block.shape is not None:
                shapes[:, block.at] = block.shape[sets, None]
        return shapes

    def steps_of(self, x: Floats, offset: float) -> Floats:
        """One profile's step in the cumulative hazard at every risk set."""
        effects = x[self.columns] * self.coefficients
        log_risk = np.full(len(self.steps), offset - self.shift)
        for block in self.problem.blocks:
            log_risk += effects[block.at].sum() * (1 if block.shape is None else block.shape)
        return self.steps * np.exp(log_risk)

    def paths(self, new: Profiles, stratum: int) -> Iterator[tuple[Ints, Floats, Floats]]:
        """Rows with proportional hazards: their places, their risks and the steps they share."""
        sets, rows = self.sets_of(stratum), np.flatnonzero(new.stratum == stratum)
        effects = new.x[rows][:, self.columns] * self.coefficients
        moving = np.array([effect.shape > 0 for effect in self.problem.effects], dtype=bool)
        log_risk = effects[:, ~moving].sum(axis=1) + new.offset[rows] - self.shift
        if not moving.any():
            yield rows, np.exp(log_risk), self.steps[sets]
            return
        shapes = self._shapes(sets)[:, moving]
        slopes, kinds = np.unique(effects[:, moving], axis=0, return_inverse=True)
        groups = np.split(np.argsort(kinds, stable=True), np.cumsum(np.bincount(kinds))[:-1])
        for slope, alike in zip(slopes, groups, strict=True):
            level = log_risk[alike].mean()
            steps = self.steps[sets] * np.exp(shapes @ slope + level)
            yield rows[alike], np.exp(log_risk[alike] - level), steps

    def blocks(self, new: Profiles, times: Floats) -> Iterator[Block]:
        size = max(_BLOCK_CELLS // (len(times) * max(len(self.columns), 1)), 1)
        for stratum in np.unique(new.stratum):
            sets = self.sets_of(stratum)
            counts = np.searchsorted(self.problem.sets.times[sets], times, "right")
            known = np.where(times <= self.end_of(stratum), 1, np.nan)
            shapes = self._shapes(sets)
            means = self.means[sets][:, self.columns] * shapes
            for rows, risks, steps in self.paths(new, stratum):
                hazard = _up_to(steps, counts) * known
                noise = _up_to(steps**2 * self.relative_noise[sets], counts)
                own, mean = (_up_to(part * steps[:, None], counts) for part in (shapes, means))
                for start in range(0, len(rows), size):
                    some, risk = rows[start : start + size], risks[start : start + size, None]
                    gradient = (new.x[some][:, None, self.columns] * own - mean) * risk[:, :, None]
                    yield Block(some, stratum, risk * hazard, risk**2 * noise, gradient)

    def cumulative_hazard(self, new: Profiles, times: Floats) -> tuple[Floats, Floats]:
        """Each row's cumulative hazard at each time, and its standard error."""
        hazard, variance = np.empty((2, len(new.x), len(times)))
        for block in self.blocks(new, times):
            hazard[block.rows] = block.hazard
            variance[block.rows] = block.noise + self._spread(block.gradient)
        return hazard, np.sqrt(variance + 0 * hazard)

    def average_survival(
        self, new: Profiles, shares: Floats, times: Floats
    ) -> tuple[Floats, Floats]:
        """The mean of the rows' curves, and its standard error with the rows taken as given."""
        mean, gradient = np.zeros(len(times)), np.zeros((len(times), len(self.columns)))
        # A stratum's rows share one baseline, so its errors add before they are squared. With
        # time effects their correlation is a little under 1, which makes this an upper bound.
        noise: dict[int, Floats] = {}
        for block in self.blocks(new, times):
            parts = shares[block.rows, None] * np.exp(-block.hazard)
            mean += parts.sum(axis=0)
            gradient += np.einsum("it,itj->tj", parts, block.gradient)
            error = (parts * np.sqrt(block.noise)).sum(axis=0)
            noise[block.stratum] = noise.get(block.stratum, 0) + error
        return mean, np.sqrt(self._spread(gradient) + sum(error**2 for error in noise.values()))

    def _spread(self, gradient: Floats) -> Floats:
        return np.einsum("...j,...j->...", gradient @ self.covariance, gradient).clip(0)

    def percentiles(self, new: Profiles, taus: Floats, reach: float) -> Floats:
        """Estimate, lower and upper × rows × taus: where the curve and its band reach each tau."""
        found = np.empty((3, len(new.x), len(taus)))
        targets = -np.log1p(-taus) * (1 - 1e-10)
        for stratum in np.unique(new.stratum):
            times = self.problem.sets.times[self.sets_of(stratum)]
            rows = np.flatnonzero(new.stratum == stratum)
            if not len(times):
                found[:, rows] = np.nan
                continue
            for some in np.array_split(rows, 1 + len(rows) * len(times) // _BLOCK_CELLS):
                part = Profiles(new.x[some], new.offset[some], new.stratum[some])
                hazard, error = self.cumulative_hazard(part, times)
                widening = np.exp(reach * error / hazard)
                for at, curve in enumerate((hazard, hazard * widening, hazard / widening)):
                    for column, target in enumerate(targets):
                        reached = curve >= target
                        first = times[reached.argmax(axis=1)]
                        found[at, some, column] = np.where(reached.any(axis=1), first, np.nan)
        return found


def _up_to(steps: Floats, counts: Ints) -> Floats:
    """The sum of the first steps, for each count of them."""
    sums = np.zeros((len(steps) + 1, *steps.shape[1:]))
    np.cumsum(steps, axis=0, out=sums[1:])
    return sums[counts]
