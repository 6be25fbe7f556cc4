"""The variance of the coefficients and of the score, by each method."""

from dataclasses import replace

import numpy as np

from survquant.arrays import Floats
from survquant.errors import InputError
from survquant.hazards.residuals import score_parts
from survquant.hazards.solver import Point, Solution, attempt, divide, refit
from survquant.hazards.sweep import Sweep
from survquant.inference.few_units import are_few, heaviest
from survquant.inference.units import NOTHING_LEFT, Units

MAX_JACKKNIFE_CELLS = 100_000_000


def inverse_jacobian(point: Point) -> Floats:
    return divide(point.jacobian, np.eye(len(point.jacobian)))


def model_variance(sweep: Sweep, method: str) -> Floats:
    """The inverse information, or Lin and Sasieni's covariance. Both assume the model is right."""
    inverse = inverse_jacobian(sweep)
    return inverse @ sweep.score_variance @ inverse.T if method == "lin-sasieni" else inverse


def sandwich_variance(sweep: Sweep, units: Units) -> Floats:
    """Lin and Wei's covariance."""
    inverse = inverse_jacobian(sweep)
    return inverse @ units.covariance(units.influences(score_parts(sweep))) @ inverse.T


def influence(sweep: Sweep, units: Units) -> Floats:
    """How much each unit moves the coefficients, to first order."""
    return units.influences(score_parts(sweep)) @ inverse_jacobian(sweep).T


def jackknife_deviations(solution: Solution, units: Units, *, every_unit: bool) -> Floats:
    """Each unit's influence on the coefficients, measured by refitting without it.

    The weights of the risk sets are not estimated again. Unless `every_unit` is set, only the
    heaviest units are refitted, and the rest keep their first-order influence.
    """
    sweep, free = solution.sweep, np.ones(len(solution.coefficients), dtype=bool)
    if every_unit and len(units) * units.rows > MAX_JACKKNIFE_CELLS:
        raise InputError(
            f"A jackknife would refit {units.rows:,} rows {len(units):,} times, and the limit is "
            f'{MAX_JACKKNIFE_CELLS:,} in all. At this size, use variance="robust".'
        )

    def change(weights: Floats) -> Floats:
        without = replace(sweep.problem, weights=weights)
        again = refit(without, solution.coefficients, free, solution.scale)
        # If one unit has all of a group's events, the estimate without it is infinite. The first
        # Newton step towards that is finite, and still shows how much rests on the unit.
        emptied = again.sweep.jacobian.diagonal() < NOTHING_LEFT * sweep.jacobian.diagonal()
        if emptied.any() or not again.usable.all():
            return _one_step(sweep, weights)
        return again.coefficients - solution.coefficients

    refitted = np.arange(len(units)) if every_unit else heaviest(units)
    return units.jackknife(influence(sweep, units), change, refitted)


def robust_score_variance(sweep: Sweep, units: Units) -> Floats:
    """The empirical variance of the score, from each unit's total of the score residuals.

    With few units it is the jackknife's, for the estimate that one Newton step gives.
    """
    if not are_few(units):
        return units.covariance(units.influences(score_parts(sweep)))
    step = divide(sweep.jacobian, sweep.score)
    deviations = units.jackknife(
        influence(sweep, units), lambda weights: _one_step(sweep, weights) - step, heaviest(units)
    )
    return units.covariance(deviations @ sweep.jacobian.T)


def _one_step(sweep: Sweep, weights: Floats) -> Floats:
    """Newton's step from the same coefficients, under other case weights."""
    other = attempt(replace(sweep.problem, weights=weights), sweep.coefficients)
    return sweep.score * np.nan if other is None else divide(other.jacobian, other.score)
