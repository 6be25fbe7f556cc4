"""The error of the baseline hazard, when clusters or sampling weights rule out the model's own."""

import numpy as np

from survquant.arrays import Floats
from survquant.hazards.significance import Estimates
from survquant.hazards.solver import divide
from survquant.hazards.variance import influence
from survquant.inference.few_units import jackknife_factors

_KNOTS = 16


def allow_for_units(estimates: Estimates, relative_noise: Floats) -> tuple[Floats, Floats]:
    """Correct the errors of the baseline hazard's steps for clusters or sampling weights.

    A cluster whose events come early raises the baseline and shifts the coefficients at once. So
    the independent units' influences on the cumulative hazard are regressed on their influences on
    the coefficients. The regression is fitted at a few knots in time, and its change from one knot
    to the next is shared among the steps in between.

    Returns each step's unexplained variance over its square, and the regression slopes of the
    step's logarithm on the coefficients.
    """
    sweep, units, usable = estimates.solution.sweep, estimates.units, estimates.solution.usable
    problem, sets, steps = sweep.problem, sweep.problem.sets, sweep.hazard
    if not usable.all():
        return relative_noise, np.zeros((len(steps), len(usable)))
    moves = influence(sweep, units) if estimates.deviations is None else estimates.deviations
    strata = len(sets.bounds) - 1
    # A unit may have rows in several strata, and each stratum has its own baseline.
    cells, cell = np.unique(
        sets.stratum * len(units) + units.of_rows(np.arange(len(units))), return_inverse=True
    )
    stratum, unit = np.divmod(cells, len(units))
    knots = np.unique(np.quantile(sets.times, np.linspace(0, 1, _KNOTS + 1)[1:], method="lower"))
    squares = np.zeros((strata, len(knots)))
    products = np.zeros((strata, len(knots), len(usable)))
    factors, copies = jackknife_factors(units), units.copies[unit]
    estimation, added = units.estimation, np.zeros(squares.shape)
    if estimation is not None:
        from scipy import sparse

        with_weights = units.moves.T @ moves
        members = sets.stratum, np.arange(units.rows)
    for at, knot in enumerate(knots):
        per_event = np.where(sets.times <= knot, steps / problem.deaths, 0)
        parts = -sweep.expected([per_event])[:, 0]
        parts[sets.events] += problem.at_events(per_event)
        totals = np.bincount(cell, parts * factors)
        squares[:, at] = np.bincount(stratum, totals**2 / copies, strata)
        for column, move in enumerate(moves.T):
            products[:, at, column] = np.bincount(stratum, totals * move[unit] / copies, strata)
        if estimation is not None:
            loadings = estimation.loadings(
                sparse.csr_array((parts * factors, members), (strata, units.rows))
            )
            added[:, at] = estimation.added_covariance(loadings, loadings)
            products[:, at] += loadings[0] @ with_weights
    flat = products.reshape(strata * len(knots), len(usable))
    slopes = divide(estimates.covariance, flat.T).T.reshape(products.shape)

    # Each step lies in one stratum, and in the interval up to one knot.
    spans = np.repeat(np.arange(strata), np.diff(sets.bounds)), np.searchsorted(knots, sets.times)
    rise, noise = np.zeros((2, *squares.shape))
    np.add.at(rise, spans, steps)
    np.add.at(noise, spans, steps**2 * relative_noise)
    # With few clusters, or a stratum inside one cluster, the empirical variance can fall below the
    # Poisson variance of the events. The Poisson variance is therefore its floor.
    variances = np.maximum(squares, np.cumsum(noise, axis=1)) + added
    unexplained = variances - np.sum(slopes * products, axis=2)
    gains, turns = np.diff(unexplained, axis=1, prepend=0), np.diff(slopes, axis=1, prepend=0)
    return relative_noise * gains[spans] / noise[spans], turns[spans] / rise[spans][:, None]
