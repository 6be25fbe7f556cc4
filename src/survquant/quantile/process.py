"""The exact process on arrays: runs the kernel and reads its trace."""

import numpy as np

from survquant.arrays import Floats
from survquant.data.cohort import Cohort
from survquant.inference.resampling import Multipliers
from survquant.kernels.exact_process import TAU_TOLERANCE, Trace, exact_process, new_trace
from survquant.kernels.simplex import ARTIFICIAL, RESIDUAL_TOLERANCE, new_simplex
from survquant.quantile.coefficients import Coefficients
from survquant.quantile.problem import Problem

LAST_TAU = 1 - 100 * TAU_TOLERANCE
_RESIDUAL_STEPS = 200


def prepare(cohort: Cohort) -> tuple[Problem, Floats, Multipliers]:
    """A cohort's distinct rows, their weights, and multipliers that `Problem.merge` accepts."""
    tie_breakers = [part for part in (cohort.weights, cohort.clusters) if part is not None]
    y = cohort.outcome.time
    problem = Problem.of(cohort.x, y, cohort.outcome.event, *tie_breakers)
    multipliers = Multipliers.of(cohort, problem.order)
    weights = problem.merge(multipliers.weights)
    if multipliers.units is None and not cohort.sampled:
        # One draw for each distinct row makes repeated rows and frequency weights agree exactly.
        multipliers = Multipliers(weights, None, counted=bool((weights != 1).any()))
    return problem, weights, multipliers


def follow(problem: Problem, weights: Floats, taus: Floats) -> Trace:
    """Follow the process to the last tau, for each row of weights of the distinct rows."""
    trace = new_trace(len(weights), len(taus), len(problem.lift))
    exact_process(new_simplex(problem.rows), problem.floor, weights, np.array(taus), trace)
    return trace


def read_trace(problem: Problem, trace: Trace) -> Coefficients:
    """The first process of a trace, in the units of the data."""
    values = problem.restore(trace.coefficients[0])
    # Solving in the data's own numbers gives whole days for groups, not 155.99999999997.
    vertex = (trace.members[0] != ARTIFICIAL).all(axis=1)
    values[vertex] = problem.through(trace.members[0, vertex]) + 0.0
    return Coefficients(values, trace.drift[0] @ problem.whitening.T, problem.whitening)


def last_identified_tau(problem: Problem, weights: Floats) -> float:
    trace = follow(problem, weights[None], np.array([LAST_TAU]))
    return float(np.nan_to_num(trace.reach[0], nan=1.0))


def sides(problem: Problem, plane: Floats) -> tuple[Floats, Floats]:
    """The distinct rows' residuals from a whitened plane, and their signs: 0 on the plane."""
    residuals = problem.rows.y - np.einsum("k,ki->i", plane, problem.rows.x)
    tolerance = RESIDUAL_TOLERANCE * max(float(np.linalg.norm(plane)), 1)
    return residuals, np.sign(residuals) * (np.abs(residuals) > tolerance)


def martingale_residuals(cohort: Cohort, taus: Floats) -> tuple[Floats, Coefficients]:
    """Observed less expected failure by each tau, as taus by rows, and the fit at those taus.

    An event counts once the plane has passed it. Its expectation is -log(1 - tau) over the
    taus at which the row was above the plane, summed on a fine grid.
    """
    problem, weights, _ = prepare(cohort)
    edges = np.union1d(np.linspace(0, taus[-1], _RESIDUAL_STEPS + 1), taus)
    points = np.union1d((edges[1:] + edges[:-1]) / 2, taus)
    trace = follow(problem, weights[None], points)
    events, x = problem.rows.censored == 0, problem.rows.x
    expected, residuals = np.zeros(len(weights)), []
    for at, point in enumerate(points):
        side = sides(problem, trace.coefficients[0, at])[1]
        # The events on the plane share what the failures' sum leaves for them.
        below, resting = 1.0 * (side < 0), np.flatnonzero(events & (side == 0))
        rest = trace.failures[0, at] - np.einsum("ki,i->k", x, weights * events * below)
        if len(resting):
            scaled = x[:, resting] * np.sqrt(weights[resting])
            shares = np.linalg.lstsq(scaled, rest, rcond=1e-9)[0] / np.sqrt(weights[resting])
            below[resting] = shares.clip(0, 1)
        if point in taus:
            residuals.append(events * below - expected)
        else:
            step = np.searchsorted(edges, point).clip(1, len(edges) - 1)
            expected += (1 - below) * np.log((1 - edges[step - 1]) / (1 - edges[step]))
    by_row = np.empty((len(taus), len(problem.order)))
    by_row[:, problem.order] = np.repeat(residuals, np.diff([*problem.starts, by_row.shape[1]]), 1)
    return by_row, read_trace(problem, trace)[np.searchsorted(points, taus)]
