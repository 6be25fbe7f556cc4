"""The exact process on arrays: runs the kernel and reads its trace."""

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.data.cohort import Cohort
from survquant.inference.resampling import Multipliers
from survquant.inference.units import Units
from survquant.kernels.simplex.exact_process import (
    TAU_TOLERANCE,
    Trace,
    exact_process,
    new_trace,
    pick_taus,
)
from survquant.kernels.simplex.vertex import ARTIFICIAL, RESIDUAL_TOLERANCE
from survquant.quantile.coefficients import Coefficients
from survquant.quantile.linear_program.rows import Problem

LAST_TAU = 1 - 100 * TAU_TOLERANCE
_RESIDUAL_STEP = 0.0025


def prepare(cohort: Cohort) -> tuple[Problem, Floats, Multipliers]:
    """A cohort's distinct rows, their weights, and multipliers that `Problem.merge` accepts."""
    outcome = cohort.outcome
    problem = Problem.of(cohort.x, outcome.time, outcome.event, *tie_breakers(cohort))
    multipliers = multipliers_for(cohort, problem.order, problem.starts)
    return problem.for_cohort(cohort), problem.merge(multipliers.weights), multipliers


def tie_breakers(cohort: Cohort) -> list[Floats | Ints]:
    """Sort keys for otherwise equal rows, so that the bootstrap ignores the data's row order."""
    by_weights = None if cohort.estimation is None else cohort.estimation.key
    keys = cohort.weights, cohort.clusters, by_weights
    return [key for key in keys if key is not None]


def multipliers_for(cohort: Cohort, order: Ints, starts: Ints) -> Multipliers:
    """Bootstrap multipliers for the rows in `order`, or for each run of equal independent rows."""
    multipliers = Multipliers.of(Units.of(cohort), order)
    if multipliers.units is not None or cohort.sampled:
        return multipliers
    # One draw for each distinct row makes repeated rows and frequency weights agree exactly.
    weights = multipliers.weights
    weights = weights if len(starts) == len(order) else np.add.reduceat(weights, starts)
    return Multipliers(weights, None, counted=bool((weights != 1).any()))


def follow(problem: Problem, weights: Floats, taus: Floats) -> Trace:
    """Follow the process to the last tau, for each row of weights of the distinct rows."""
    trace = new_trace(len(weights), len(taus), len(problem.lift))
    exact_process(problem.new_simplex(), problem.floor, weights, np.array(taus), trace)
    return trace


def read_trace(problem: Problem, trace: Trace) -> Coefficients:
    """The coefficients for a trace's first set of weights, in the units of the data."""
    values = problem.restore(trace.coefficients[0])
    # Solving the basis in the original units gives a group's percentile as 156, not
    # 155.99999999997.
    vertex = (trace.members[0] != ARTIFICIAL).all(axis=1)
    values[vertex] = problem.through(trace.members[0, vertex]) + 0.0
    return Coefficients(values, trace.drift[0] @ problem.whitening.T, problem.whitening)


def every_step(problem: Problem, weights: Floats) -> tuple[Floats, Coefficients]:
    """The taus at which the coefficients change, from 0 on, and the coefficients between them."""
    room = 2 * len(weights) + 10
    while True:
        trace = new_trace(1, room, len(problem.lift))
        exact_process(problem.new_simplex(), problem.floor, weights[None], np.empty(0), trace)
        if np.isnan(trace.taus[0, -1]):
            break
        room *= 4
    kept = np.flatnonzero(np.diff(trace.taus[0], prepend=0) > TAU_TOLERANCE)
    trace = pick_taus(trace, kept)
    edges = np.append(0, trace.taus[0])
    edges[edges > LAST_TAU] = 1  # rounding must not make a finished process look stalled
    return edges, read_trace(problem, trace)


def last_identified_tau(problem: Problem, weights: Floats) -> float:
    trace = follow(problem, weights[None], np.array([LAST_TAU]))
    return float(np.nan_to_num(trace.reach[0], nan=1.0))


def sides(problem: Problem, planes: Floats) -> tuple[Floats, Floats]:
    """The distinct rows' residuals from whitened planes, and their signs: 0 on a plane."""
    residuals = problem.rows.y - planes @ problem.rows.x
    size = np.maximum(np.linalg.norm(planes, axis=-1, keepdims=True), 1)
    return residuals, np.sign(residuals) * (np.abs(residuals) > RESIDUAL_TOLERANCE * size)


def martingale_residuals(cohort: Cohort, taus: Floats) -> tuple[Floats, Coefficients]:
    """Observed less expected failure by each tau, as taus by rows, and the fit at those taus.

    An event is observed once the row's fitted percentile has passed it. The expected count sums the
    steps of -log(1 - tau), on a fine grid, over the taus at which the row was still at risk.
    """
    problem, weights, _ = prepare(cohort)
    edges = np.arange(np.ceil(taus[-1] / _RESIDUAL_STEP - 1e-9)) * _RESIDUAL_STEP
    points = np.union1d(edges + _RESIDUAL_STEP / 2, taus)
    trace = follow(problem, weights[None], points)
    # For each tau, the cumulative hazard that each step of the grid adds before it.
    ends = np.minimum(np.append(edges, 1), taus[:, None])
    hazards = np.zeros((len(taus), len(points)))
    hazards[:, np.searchsorted(points, edges + _RESIDUAL_STEP / 2)] = -np.diff(np.log1p(-ends))
    wanted = np.searchsorted(points, taus)
    # The taus share their early steps, so one running sum serves each until its own last step.
    residuals, expected = np.zeros((len(taus), len(weights))), np.zeros(len(weights))
    last = len(points) - 1 - np.argmax(hazards[:, ::-1] > 0, axis=1)
    for block in np.array_split(np.arange(len(points)), len(points) * len(weights) // 2**20 + 1):
        below = _shares_below(
            problem, weights, trace.coefficients[0, block], trace.failures[0, block]
        )
        at_risk, ending = 1 - below, np.isin(last, block)
        residuals[ending] -= expected + hazards[np.ix_(ending, block)] @ at_risk
        expected += np.einsum("k,ki->i", hazards[-1, block], at_risk)
        here = np.isin(wanted, block)
        residuals[here] += below[np.searchsorted(block, wanted[here])] * (1 - problem.rows.censored)
    by_row = np.empty((len(taus), len(problem.order)))
    by_row[:, problem.order] = np.repeat(residuals, np.diff([*problem.starts, by_row.shape[1]]), 1)
    return by_row, read_trace(problem, trace)[wanted]


def _shares_below(problem: Problem, weights: Floats, planes: Floats, failures: Floats) -> Floats:
    """The fraction of each row that counts as below each plane.

    An event on the plane gets the fraction that makes the weighted sum of x equal `failures`.
    """
    x, events = problem.rows.x.T, problem.rows.censored == 0
    side = sides(problem, planes)[1]
    below = np.where(side < 0, 1.0, 0.0)
    rests = failures - (below * (weights * events)) @ x
    # A slight ridge gives the minimum-norm fractions if fewer events than coefficients are on the
    # plane.
    products = np.tile(1e-10 * weights.mean() * np.eye(x.shape[1]), (len(planes), 1, 1))
    plane, row = np.nonzero(events & (side == 0))
    scaled = x[row] * np.sqrt(weights[row, None])
    by_plane = np.split(scaled, np.searchsorted(plane, np.arange(1, len(planes))))
    for product, resting in zip(products, by_plane, strict=True):
        product += resting.T @ resting
    slopes = np.linalg.solve(products, rests[..., None])[..., 0]
    below[plane, row] = np.einsum("ik,ik->i", x[row], slopes[plane]).clip(0, 1)
    return below
