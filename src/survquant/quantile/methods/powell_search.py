"""The search for the lowest of the many local minima of Powell's objective."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.kernels.simplex.powell_minima import descend
from survquant.kernels.simplex.vertex import Simplex
from survquant.quantile.linear_program.rows import Problem

_EXHAUSTIVE_CELLS = 2_000_000
_SEARCH_CELLS = 100_000
_LEAST_STARTS, _MOST_STARTS = 4, 100
_RIVALS = 4
_MOST_ROUNDS = 20
_TIE = 1e-11


@dataclass(frozen=True, eq=False)
class Objective:
    """Powell's objective on distinct whitened rows, with their censoring times in `limits`."""

    problem: Problem
    limits: Floats
    weights: Floats
    tau: float

    def at(self, planes: Floats) -> Floats:
        rows = self.problem.rows
        residuals = rows.y - np.minimum(planes @ rows.x, self.limits)
        return (residuals * (self.tau - (residuals < 0))) @ self.weights

    def descend(self, starts: Floats, simplex: Simplex | None = None) -> tuple[Floats, Floats]:
        """The distinct local minima reached from `starts`, lowest first, and their objectives."""
        planes, simplex = np.array(starts), simplex or self.problem.new_simplex()
        heights = descend(simplex, self.limits, self.weights, self.tau, planes)
        return _distinct(planes, heights)

    def search(self, guess: Floats) -> tuple[Floats, Floats]:
        """The few lowest minima that were found, and their objectives. A tie goes to `guess`."""
        guesses = guess[None][~np.isnan(guess[:1])]
        starts = np.vstack([guesses, self.problem.floor, self._planes_through_rows()])
        planes, heights = self.descend(starts)
        breadth = _RIVALS if self.problem.rows.x.size <= _SEARCH_CELLS else 1
        explored: set[float] = set()
        for _ in range(_MOST_ROUNDS):
            fresh = [at for at, height in enumerate(heights[:breadth]) if height not in explored]
            if not fresh:
                break
            explored.update(heights[fresh])
            found, lows = self.descend(np.vstack([self._along_edges(planes[at]) for at in fresh]))
            planes, heights = _distinct(np.vstack([planes, found]), np.append(heights, lows))
        planes, heights = np.vstack([guesses, planes]), np.append(self.at(guesses), heights)
        planes, heights = _distinct(planes, heights)
        return planes[:breadth], heights[:breadth]

    def _planes_through_rows(self) -> Floats:
        """Starts that fit a basis of rows exactly, as a minimum does. All are tried if few."""
        rows = self.problem.rows
        width, count = rows.x.shape
        wanted = int(np.clip(_SEARCH_CELLS // rows.x.size, _LEAST_STARTS, _MOST_STARTS))
        if math.comb(count, width) * count <= _EXHAUSTIVE_CELLS:
            sets = np.array(list(itertools.combinations(range(count), width)))
            planes = self._through(sets)
            return planes[np.argsort(self.at(planes), kind="stable")[:_RIVALS]]
        random = np.random.default_rng(0)
        # Events come first, since a plane through censored rows says little.
        keys = (random.random(count) + 0.5 * rows.censored for _ in range(wanted))
        sets = np.array([np.argsort(key)[: 50 * width] for key in keys])
        return self._through(sets)

    def _through(self, sets: Ints) -> Floats:
        """For each list of rows, the coefficients that fit its first independent rows exactly."""
        rows = self.problem.rows
        return _eliminate(rows.x.T[sets], rows.y[sets])[1]

    def _along_edges(self, plane: Floats) -> Floats:
        """New starts: the lowest other local minimum each way along each edge from this vertex."""
        rows, weights, tau = self.problem.rows, self.weights, self.tau
        fitted = np.einsum("k,ki->i", plane, rows.x)
        nearest = np.argsort(np.abs(rows.y - fitted))[: 50 * len(plane)]
        members = nearest[_eliminate(rows.x.T[nearest][None], rows.y[nearest][None])[0][0]]
        bends = np.flatnonzero((rows.censored == 0) & np.isfinite(self.limits))
        kinks = np.append(np.arange(len(fitted)), bends)
        gaps = np.append(rows.y, self.limits[bends]) - fitted[kinks]
        jumps = np.append(np.where(rows.censored, tau, 1.0) * weights, (tau - 1) * weights[bends])
        starts = [plane]
        for edge in np.linalg.pinv(rows.x[:, members]):
            speed = np.einsum("k,ki->i", edge, rows.x)
            falling = weights * np.abs(speed) * np.where(speed > 0, tau, 0.0)
            endless = (speed < 0) & np.isinf(self.limits)
            slope = -falling.sum() + (1 - tau) * np.sum(weights[endless] * speed[endless])
            moving = np.abs(speed[kinks]) > 1e-9
            rates = speed[kinks[moving]]
            steps = _valleys(gaps[moving] / rates, jumps[moving] * np.abs(rates), slope)
            starts += [plane + step * edge for step in steps]
        return np.array(starts)


def _valleys(steps: Floats, jumps: Floats, slope: float) -> list[float]:
    """The lowest local minimum on each side of zero of a piecewise linear function.

    The function starts with `slope`, which changes by `jumps` at `steps`.
    """
    order = np.argsort(steps)
    steps, after = steps[order], slope + np.cumsum(jumps[order])
    heights = np.append(0, np.cumsum(after[:-1] * np.diff(steps)))
    valley = (after >= 0) & (np.append(slope, after[:-1]) < 0)
    sides = (np.flatnonzero(valley & (way * steps > 1e-9)) for way in (-1, 1))
    return [steps[side[np.argmin(heights[side])]] for side in sides if len(side)]


def _eliminate(x: Floats, y: Floats) -> tuple[Ints, Floats]:
    """The first independent rows of each set, and the plane through them. Overwrites x and y."""
    count, _, width = x.shape
    each, chosen, planes = np.arange(count), [], np.zeros((count, width))
    for _ in range(width):
        lengths = np.sqrt(np.einsum("sik,sik->si", x, x))
        row = np.argmax(lengths > 1e-7, axis=1)
        length = np.where(lengths[each, row] > 1e-7, lengths[each, row], np.inf)[:, None]
        axis, coordinate = x[each, row] / length, y[each, row, None] / length
        along = np.einsum("sik,sk->si", x, axis)
        x -= along[..., None] * axis[:, None]
        y -= along * coordinate
        planes += axis * coordinate
        chosen.append(row)
    return np.column_stack(chosen), planes


def _distinct(planes: Floats, heights: Floats) -> tuple[Floats, Floats]:
    """One plane for each finite value of the objective, lowest first. Ties go to the earliest."""
    order = np.argsort(heights)[: np.count_nonzero(np.isfinite(heights))]
    rises = np.diff(heights[order], prepend=-np.inf) > _TIE * (1 + heights[order])
    kept = np.minimum.reduceat(order, np.flatnonzero(rises))
    return planes[kept], heights[kept]
