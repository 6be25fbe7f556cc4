"""Maximum likelihood for accelerated failure time models, on arrays."""

from dataclasses import replace

import numpy as np

from survquant.arrays import Bools, Floats
from survquant.data.columns import Factor
from survquant.errors import InputError
from survquant.inference.damped_newton import newton
from survquant.kernels.tall import cross_products
from survquant.parametric.distributions import Distribution
from survquant.parametric.likelihood import (
    CONVERGED,
    SINGULAR,
    Estimate,
    Likelihood,
    LogTimes,
    Point,
    linear_predictor,
    solve,
    spectrum,
)
from survquant.parametric.strata import free_scales

_SMALLEST_SCALE = 1e-8
# A censored row whose probability is this close to 1 no longer holds any coefficient back.
_ESCAPED = 1e-7
_MOST_CONSTRAINTS = 2_000
_SLOW = 11  # iterations, after which some coefficient may be on its way to infinity


class NoMaximumError(InputError):
    """The likelihood has no maximum at a positive, finite scale."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"The model cannot be estimated: {cause}. Use fewer terms, more events or another "
            'distribution; distribution="exponential" has no scale to estimate.'
        )


def moves_along(x: Floats, flat: Floats) -> Bools:
    """Which rows have a linear predictor that changes along any of these directions."""
    if not flat.size:
        return np.zeros(len(x), dtype=bool)
    return (np.abs(x @ flat) > 1e-6 * (np.abs(x) @ np.abs(flat))).any(axis=1)


def fit_aft(
    x: Floats,
    times: LogTimes,
    distribution: Distribution,
    *,
    intercept: bool,
    strata: Factor | None = None,
) -> Estimate:
    """Fit log time = x'b + scale * error. With `intercept`, the first column of x is all ones."""
    mean_weight = times.weights.mean()
    # Centring the covariates avoids losing digits to a large mean. The median of a sample of rows
    # is not moved by outliers, and leaves most of an indicator's values at zero.
    centre = np.sort(x[:: len(x) // 200 + 1], axis=0)
    centre = centre[len(centre) // 2] * intercept
    centre[:1] = 0
    scaled = replace(times, weights=times.weights / mean_weight)
    centred, terms = np.subtract(x, centre, order="F"), slice(x.shape[1])
    found = _maximise(centred, scaled, distribution)
    if strata is not None:
        found = free_scales(centred, scaled, distribution, strata, found)
    back = np.eye(len(found.parameters))
    back[0, terms] -= centre
    flat = back[terms, terms] @ found.flat
    flat[np.abs(flat) < 1e-6 * (np.abs(back[terms, terms]) @ np.abs(found.flat))] = 0
    return replace(
        found,
        parameters=back @ found.parameters,
        covariance=back @ found.covariance @ back.T / mean_weight,
        log_likelihood=found.log_likelihood * mean_weight,
        flat=flat,
    )


def _maximise(x: Floats, times: LogTimes, distribution: Distribution) -> Estimate:
    start, origin, scale = _least_squares(x, times)
    if not distribution.free_scale:
        scale = 1.0
    likelihood = Likelihood(x, times, origin, distribution)
    exact = "the terms fit the event times exactly, as when all are tied, so the scale is zero"
    if scale < _SMALLEST_SCALE:
        raise NoMaximumError(exact)
    point = likelihood.at(np.append(np.zeros(len(start)), 1 / scale), np.zeros(len(x)))
    steps = newton(point, likelihood.step_from, likelihood.line)
    for iteration, point, (step, shift) in steps:
        if point.parameters[-1] > 1 / _SMALLEST_SCALE:
            raise NoMaximumError(exact)
        converged = abs(step[-1]) < CONVERGED * point.parameters[-1]
        if converged := converged and (abs(shift) < CONVERGED * (1 + abs(point.eta))).all():
            # So small a step leaves the likelihood and its curvature as they are.
            point = replace(point, parameters=point.parameters + step)
            break
        if iteration > _SLOW and (limit := _limit(likelihood, point)):
            return replace(limit, iterations=limit.iterations + iteration)
    if limit := _limit(likelihood, point):
        return replace(limit, iterations=limit.iterations + iteration)
    values, axes = spectrum(point.information)
    if not converged or values[0] < SINGULAR:
        raise NoMaximumError("the likelihood has no single peak at a positive, finite scale")
    return _as_estimate(point, (axes / values) @ axes.T, start, iteration)


def _least_squares(x: Floats, times: LogTimes) -> tuple[Floats, Floats, float]:
    """Starting coefficients, their fitted values and a scale, ignoring censoring."""
    typical = times.typical()
    known = ~np.isnan(typical)
    typical[~known] = 0
    weights = times.weights * known
    products = cross_products(x.T, 0, weights, (weights * typical)[None])
    start = solve(products[:-1], products[-1])
    fitted = linear_predictor(x, start)
    residuals = (typical - fitted) * known
    spread = np.sqrt(np.sum(weights * residuals**2) / weights.sum())
    # No residual may start above six scales. From further out in the Weibull's exponential tail,
    # Newton's method would come back by only one scale in each iteration.
    return start, fitted, max(spread, residuals.max() / 6)


def _as_estimate(point: Point, inverse: Floats, start: Floats, iterations: int) -> Estimate:
    scale = 1 / point.parameters[-1]
    change = point.parameters[:-1] * scale
    jacobian = scale * np.eye(len(start) + 1)
    jacobian[:, -1] = -scale * np.append(change, 1)
    jacobian = jacobian[:, : len(inverse)]
    return Estimate(
        parameters=np.append(start + change, np.log(scale)),
        covariance=jacobian @ inverse @ jacobian.T,
        log_likelihood=point.log_likelihood,
        iterations=iterations,
        flat=np.empty((len(start), 0)),
        escaped=np.zeros(0, dtype=bool),
    )


def _limit(likelihood: Likelihood, point: Point) -> Estimate | None:
    """The limiting fit if some coefficients are infinite, or None if all are finite.

    Censored rows whose probability has reached 1 are set aside. If the other rows' design then has
    lost rank, the model is refitted to them, in the directions that they still determine.
    """
    x, escaped = likelihood.x, point.misfit < _ESCAPED
    if not escaped.any():
        return None
    if escaped.all():
        raise NoMaximumError("the terms predict every row's censoring perfectly")
    products = cross_products(x.T, 0, np.where(escaped, 0.0, 1.0), np.empty((0, len(x))))
    values, axes = spectrum(products)
    if values[0] > SINGULAR:
        return None
    flat, basis = axes[:, values <= SINGULAR], axes[:, values > SINGULAR]
    if not basis.size:
        raise NoMaximumError("no coefficient is finite")
    size = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1))
    flat[np.abs(flat) * size[:, None] < 1e-7] = 0
    escaped &= moves_along(x, flat)
    if not escaped.any():
        return None
    reduced = np.asfortranarray(x[~escaped] @ basis)
    rest = _maximise(reduced, likelihood.times[~escaped], likelihood.distribution)
    back = np.zeros((len(basis) + 1, basis.shape[1] + 1))
    back[:-1, :-1], back[-1, -1] = basis, 1
    if len(rest.escaped):
        escaped[~escaped] = rest.escaped
    return replace(
        rest,
        parameters=back @ rest.parameters,
        covariance=back @ rest.covariance @ back.T,
        flat=np.hstack([flat, basis @ rest.flat]),
        escaped=escaped,
    )


def limiting_coefficients(x: Floats, times: LogTimes, estimate: Estimate) -> Floats:
    """The coefficients, with ±inf or NaN for those that have no finite estimate.

    One is infinite if it runs off the same way on every path to the likelihood's supremum.
    """
    coefficients = estimate.parameters[: x.shape[1]].copy()
    if not estimate.flat.size:
        return coefficients
    from scipy.optimize import linprog

    gone = times[estimate.escaped]
    sides = 1.0 * (gone.upper == np.inf) - (gone.lower == -np.inf)
    moves = (x[estimate.escaped] @ estimate.flat * sides[:, None])[sides != 0]
    size = np.abs(moves).max(axis=0, initial=1e-300)
    moves = np.unique(np.round(moves / size, 9), axis=0)
    moves = moves[:: len(moves) // _MOST_CONSTRAINTS + 1]

    def can_avoid(direction: Floats) -> bool:
        """Whether all the escaped rows can reach probability 1 with no move in this direction."""
        left = np.vstack([-moves, direction / np.abs(direction).max()])
        right = np.append(-np.ones(len(moves)), 0)
        return bool(linprog(np.zeros(len(size)), left, right, bounds=(None, None)).success)

    for column in np.flatnonzero(estimate.flat.any(axis=1)):
        rises, falls = (not can_avoid(sign * estimate.flat[column] / size) for sign in (1, -1))
        coefficients[column] = np.nan if rises == falls else np.inf if rises else -np.inf
    return coefficients
