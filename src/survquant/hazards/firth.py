"""Firth's penalty: half the log determinant of the information."""

from dataclasses import replace

import numpy as np

from survquant.arrays import Bools, Floats
from survquant.hazards.problem import Problem
from survquant.hazards.solver import Solution, attempt, identify
from survquant.hazards.sweep import Sweep
from survquant.hazards.variance import inverse_jacobian


def solve_firth(problem: Problem) -> Solution:
    """Maximise the penalised likelihood, which always has a finite maximum."""
    start = np.zeros(len(problem.effects))
    return refit_firth(problem, start, start == 0, identify(Sweep(problem, start)))


def penalised_log_likelihood(sweep: Sweep) -> float:
    sign, size = np.linalg.slogdet(sweep.jacobian)
    return sweep.log_likelihood + size / 2 if sign > 0 else -np.inf


def refit_firth(problem: Problem, start: Floats, free: Bools, scale: Floats) -> Solution:
    """Maximise the penalised likelihood over the `free` coefficients, holding the rest at `start`.

    In small samples the information is a poor Hessian for it, so BFGS replaces Newton's method.
    """
    from scipy.optimize import minimize

    unit = 1 / (scale[free] * np.sqrt(problem.deaths.sum()))  # about one standard error

    def place(moves: Floats) -> Floats:
        coefficients = start.copy()
        coefficients[free] += moves * unit
        return coefficients

    def loss(moves: Floats) -> tuple[float, Floats]:
        sweep = attempt(problem, place(moves))
        if sweep is None or (value := penalised_log_likelihood(sweep)) == -np.inf:
            return np.inf, np.zeros(len(moves))
        return -value, -(sweep.score + _penalty_gradient(sweep))[free] * unit

    found = Solution(start, free & False, True, 0, Sweep(problem, start), scale)
    if not free.any():
        return found
    best = minimize(loss, np.zeros(len(unit)), jac=True, method="BFGS", options={"gtol": 1e-8})
    ending = place(best.x)
    converged = bool(np.isfinite(best.fun) and np.abs(best.jac).max() < 1e-4)
    sweep = Sweep(problem, ending)
    return replace(
        found, coefficients=ending, converged=converged, iterations=best.nit, sweep=sweep
    )


def _penalty_gradient(sweep: Sweep) -> Floats:
    """Half the sum over the events of E[(x − m)' A (x − m) (x − m)], for A the inverse information.

    m is the mean of x in the event's risk set, after any correction for ties. The terms below are
    those of the expanded product.
    """
    problem, x, mean = sweep.problem, sweep.problem.x, sweep.mean
    inverse = inverse_jacobian(sweep)
    whitened = x @ inverse
    lengths = np.einsum("ij,ij->i", whitened, x)
    means = sweep.add_expected_means(None, np.zeros(x.shape))
    by_row = lengths * sweep.expected([None])[:, 0] - 2 * np.einsum("ij,ij->i", whitened, means)
    gradient = by_row @ x - lengths @ means
    gradient += 2 * (problem.deaths * np.einsum("kj,kj->k", mean @ inverse, mean)) @ mean
    if (tied := problem.tied) and (efron := sweep.efron):
        deaths, middle, gap = problem.deaths[tied.sets], mean[tied.sets], efron.gap
        apart, across = (np.einsum("kj,kj->k", gap @ inverse, side) for side in (gap, middle))
        gradient += 2 * (deaths * efron.variance * apart) @ middle
        gradient += 2 * (deaths * (2 * efron.variance * across + efron.skew * apart)) @ gap
    return gradient / 2
