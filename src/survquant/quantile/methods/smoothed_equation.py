"""Peng and Huang's equation with each indicator smoothed (He, Pan, Tan and Zhou 2022).

At each tau, Σ x (δ K((x'β − y) / h) − H) = 0, where K is a kernel's distribution function and H
is the subject's hazard so far. A step from one tau to the next adds to H the subject's chance of
being at risk, 1 − K, times the share of the survivors who fail in that step.
"""

import contextlib
from dataclasses import replace

import numpy as np

from survquant.arrays import Bools, Floats, Ints, Singles
from survquant.curves.event_counts import event_table, percentile_steps
from survquant.inference.convex import Convex, lightest_share
from survquant.kernels.penalised.descent import Progress, Steps
from survquant.kernels.penalised.losses import Loss
from survquant.quantile.coefficients import generic_direction, moved_rows

_SAME_TAU = 1e-9
_FIRST_TRIES = 12
_UNSEEN = 1e-8  # the sum of squares of whitened rows along a direction that they do not fix


def lay_out(grid: Floats, taus: Floats) -> tuple[Floats, Bools]:
    """The taus to solve at, up to the last that is wanted, and which of them are on the grid."""
    grid, taus = grid.round(12), taus.round(12)
    every = np.union1d(grid[grid < taus[-1] + _SAME_TAU], taus)
    return every, np.isin(every, grid)


def smoothed_process(
    terms: Floats,
    response: Floats,
    event: Bools,
    weights: Floats,
    taus: Floats,
    on_grid: Bools,
    *,
    size: float,
    precision: float,
) -> Convex:
    """Choose the bandwidths while solving with no penalty. That solution is the result's `start`.

    Args:
        terms: Whitened columns by rows, which span a constant.
        response: The times, scaled to a spread near 1.
        event: Which of them are events.
        weights: Case weights that add up to the number of subjects.
        taus: Rising.
        on_grid: Which of them later steps build on.
        size: The number of coefficients that the bandwidths should suit.
        precision: As for `Convex.solve`.
    """
    span = max(np.ptp(response), 1.0)
    # Whitened, a row's length bounds its distance from the mean percentile in standard deviations
    # of the percentiles. So no fit within the data comes near this ceiling.
    ceiling = response.max() + span * np.sqrt(np.einsum("ki,ki->i", terms, terms))
    loss = Loss(weights, weights * event, np.zeros(len(event)))._replace(
        response=response, ceiling=ceiling, hazard=np.zeros(len(event))
    )
    before = np.maximum.accumulate(np.append(0.0, taus * on_grid))[:-1]
    # The gradient's noise grows as the root of tau, and so must a penalty that is to filter it.
    strengths = np.sqrt(taus)
    steps = Steps(
        (taus - before) / (1 - before),
        np.ones(len(taus)),
        on_grid,
        strengths,
        strengths / np.sqrt(weights.sum()) * lightest_share(terms, weights),
    )
    table = event_table(response, event, weights)
    pooled = table.times[percentile_steps(table.survival(), taus).clip(max=len(table.times) - 1)]
    start = np.outer(pooled, terms.mean(axis=1))
    process = Convex(loss, steps, np.ascontiguousarray(terms, np.float32), start)
    return _choose_bandwidths(process, taus, size, precision)


def least_bandwidth(loss: Loss) -> float:
    """Half the usual gap between event times, which matters only if they are coarsely recorded."""
    gaps = np.diff(np.unique(loss.response[loss.events > 0]))
    return float(np.median(gaps)) / 2 if len(gaps) else 1e-3


def _choose_bandwidths(process: Convex, taus: Floats, size: float, precision: float) -> Convex:
    """Give each step a window around the percentile that holds about the right number of events.

    One bandwidth for all taus would blur the early percentiles of skewed times, which lie close
    together. So each step widens or narrows the window of the step before it.
    """
    loss, steps, progress = process.loss, process.steps, process.begin()
    limits = least_bandwidth(loss), max(np.ptp(loss.response), 1.0)
    subjects, found = loss.weights.sum(), np.full(process.start.shape, np.nan)

    def solve(at: int, bandwidth: float, guess: Floats, state: Progress) -> Floats:
        one = Steps._make(part[at : at + 1] for part in steps)
        one.bandwidths[0] = bandwidth
        return replace(process, steps=one, start=guess[None]).solve_terms(precision, state)[0]

    def adjusted(bandwidth: float, tau: float, state: Progress) -> float:
        rarer = min(tau, 1 - tau)
        width = rarer * min((size / (subjects * rarer)) ** 0.4, 1)
        wanted = max(width / (1 - tau) * float(loss.weights @ state.at_risk), 0.75 * size)
        gap = (loss.response - state.predictor) / bandwidth
        held = 0.75 * loss.events @ np.maximum(1 - gap * gap, 0)
        change = np.sqrt(wanted / np.clip(held, wanted / 4, wanted * 4))
        return float(np.clip(bandwidth * change, *limits))

    def first(at: int) -> tuple[float, Floats]:
        """With no step before it, a step adjusts its own window until that settles."""
        bandwidth, guess = float(np.clip(1.0, *limits)), process.start[at]
        for _ in range(_FIRST_TRIES):
            trial = solve(at, bandwidth, guess, state := process.begin())
            if np.isnan(trial).any():
                break
            state.predictor[:], guess = trial.astype(np.float32) @ process.terms, trial
            before, bandwidth = bandwidth, adjusted(bandwidth, taus[at], state)
            if abs(np.log(bandwidth / before)) < 0.1:
                break
        return bandwidth, guess

    last, trend = None, np.zeros(len(process.terms))
    for at, tau in enumerate(taus):
        if last is None:
            bandwidth, guess = first(at)
        else:
            # A tau between grid points makes its share of the change, so estimates do not jump.
            share = (
                1 if steps.on_grid[at] else min(steps.increments[at] / steps.increments[last], 1)
            )
            before = steps.bandwidths[last]
            bandwidth = before * (adjusted(before, tau, progress) / before) ** share
            guess = found[last] + trend * (tau - taus[last])
        found[at] = solve(at, bandwidth, guess, progress)
        if steps.on_grid[at]:
            if np.isnan(found[at]).any():
                break
            if last is not None:  # the process is smooth, so it goes on much as it went
                trend = (found[at] - found[last]) / (tau - taus[last])
            last = at
    return replace(process, start=found)


def find_drifts(process: Convex, steps: Ints, planes: Floats) -> Floats:
    """The direction in which the terms' coefficients are undetermined at each step, or zero.

    A group's percentile is beyond its follow-up once its last event has passed, and so is any
    that rises to its ceiling. The events near the others' percentiles may still fix those.
    Otherwise the drift is NaN, as it is where the solver failed. `steps` must rise.
    """
    loss, terms = process.loss, process.terms
    drifts = np.full(planes.shape, np.nan)
    # Events that are to come at a late step were so at the earlier ones, but for a rare crossing.
    # So going backwards, one set of them that fixes every coefficient usually serves for the rest.
    fixing = None
    for at in np.flatnonzero(~np.isnan(planes).any(axis=1))[::-1]:
        predictor = planes[at].astype(np.float32) @ terms
        bandwidth, height = process.steps.bandwidths[steps[at]], predictor - loss.response
        lost = (predictor > loss.ceiling - 1e-3) & (loss.weights > 0)
        # The window's edge holds part of an event for ever, so one that far behind has passed.
        to_come = (height < bandwidth / 2) & (loss.events > 0)
        if lost.any():
            to_come &= height > -bandwidth
        elif fixing is not None and to_come[fixing].all():
            drifts[at] = 0
            continue
        fixing, drift = _free_direction(terms, np.flatnonzero(to_come))
        if moved_rows(terms[:, lost].astype(np.float64), drift / 100).all():
            drifts[at] = drift
    return drifts


def _free_direction(terms: Singles, rows: Ints) -> tuple[Ints | None, Floats]:
    """Some of the rows that fix every coefficient, or else a generic direction that none sees."""
    identity = np.eye(len(terms))
    for some in (rows[:: len(rows) // (4 * len(terms)) + 1], rows):  # a few are usually enough
        columns = terms.take(some, axis=1).astype(np.float64)
        products = columns @ columns.T
        with contextlib.suppress(np.linalg.LinAlgError):
            np.linalg.cholesky(products - _UNSEEN * identity)
            return some, np.zeros(len(terms))
    # Each solve shrinks the directions that the rows do see, and is far quicker than eigh.
    direction = generic_direction(identity)
    for _ in range(3):
        direction = np.linalg.solve(products + 100 * _UNSEEN * identity, direction).astype(float)
    return None, direction / np.linalg.norm(direction)
