"""A model of the time given the covariates, for placing an event within its interval.

The log odds of failure by time u is a sum of natural cubic splines in u: one on its own, and one
times each covariate. So each group has a curve of its own shape. The knots multiply with the
data, and a fixed penalty on roughness only steadies what the data leave open. The log odds are
linear in the parameters, which makes the likelihood concave.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from survquant.arrays import Bools, Floats, Ints
from survquant.errors import InputError
from survquant.inference.damped_newton import newton
from survquant.quantile.methods.splines import Splines, natural_splines, quantile_knots

_EXACT_WIDTH = 1e-4  # an exact time is an interval this narrow, so one likelihood serves all rows
_RIDGE = 0.01  # on whitened parameters: it only keeps a group with no events finite
_STIFFNESS = 2.0  # a prior SD of 0.7 in log odds for the turn at a knot, and 0.5 for a covariate's
_COST_OF_FALLING = 10.0
_KNOTS_PER_CUBE_ROOT = 1.3  # of the number of events
_MOST_KNOTS = 40
_CLOSEST_KNOTS = 1e-3
_MOST_PARAMETERS = 200
_BLOCK_ROWS = 512  # their columns stay in the processor's cache


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """A fitted model.

    Attributes:
        z: Orthogonal covariates, of which the first is 1.
        shift: For each row, what is taken from its times before the splines are read.
        parameters: Columns of `z` by splines of `basis`.
        used: Which of them are in the model.
        covariance: The inverse of the penalised information of those.
        fit: The penalised log-likelihood.
        shift_influence: What a unit of each row's weight does to the coefficients of the shift,
            which belong to the leading columns of `z`.
    """

    z: Floats
    shift: Floats
    basis: Splines
    parameters: Floats
    used: Bools
    covariance: Floats
    fit: float
    shift_influence: Floats | None = None

    @functools.cached_property
    def _curves(self) -> Splines:
        return self.basis.combined(self.z @ self.parameters)

    def nudged(self, step: float) -> "WorkingModel":
        """The model with every row's shift a step larger, for numerical derivatives."""
        return replace(self, shift=self.shift + step)

    def through_shift(self, rates: Floats) -> Floats:
        """Each row's influence on sums that change at these rates with each row's own shift."""
        if self.shift_influence is None:
            return np.zeros_like(rates)
        return self.shift_influence @ (self.z[:, : self.shift_influence.shape[1]].T @ rates)

    def log_odds(self, u: Floats, rows: Ints) -> Floats:
        """The log odds that each of these rows has failed by its own time `u`."""
        finite = np.isfinite(u)
        return np.where(finite, self._curves.at(np.where(finite, u - self.shift[rows], 0), rows), u)

    def splines(self, u: Floats) -> Floats:
        """Rows by splines, at each row's own time."""
        return self.basis.all_at(u - self.shift)

    def scores(self, lower: Floats, upper: Floats) -> Floats:
        """Rows by splines. Its outer product with a row's `z` is the row's score."""
        bounds, rows = _widened(lower, upper), np.arange(len(lower))
        down, up = _derivatives(*(self.log_odds(u, rows) for u in bounds))[:2]
        return down[:, None] * self.splines(bounds[0]) + up[:, None] * self.splines(bounds[1])

    def influence(self, scores: list[Floats], x: Floats, slopes: Floats) -> Floats:
        """What a unit of each row's weight does, through this fit, to a sum of x times a chance.

        `slopes` holds the derivatives of each row's chance in its own spline coefficients.
        There is one answer, as rows by columns of `x`, for each of `scores`.
        """
        influence, move = np.empty((len(scores), *x.shape)), np.zeros(self.used.shape)
        for at, column in enumerate(x.T):
            move[self.used] = self.covariance @ ((self.z.T * column) @ slopes)[self.used]
            curves = self.z @ move
            influence[:, :, at] = [np.einsum("ik,ik->i", curves, own) for own in scores]
        return influence


def fit_working_model(x: Floats, lower: Floats, upper: Floats, weights: Floats) -> WorkingModel:
    """Fit straight lines of log odds first, and from those the splines.

    The times must be standardised, `x` must span a constant, and the weights must count subjects.
    """
    shares = weights / weights.sum()
    centred = x - shares @ x
    variances, axes = np.linalg.eigh((centred.T * shares) @ centred)
    # Centring leaves no variance along the constant, which is the first axis.
    z = np.column_stack([np.ones(len(x)), centred @ axes[:, 1:] / np.sqrt(variances[1:])])
    bounds = _widened(lower, upper)
    straight = _maximise(z, np.zeros(len(z)), np.array([-1.0, 1.0]), bounds, weights, (0, 1))
    # Covariates that delay the times move a curve sideways, which is not linear in the log odds
    # unless the curve is straight. So the splines are laid on times with that shift taken out.
    coefficients, influence = _shift_of(straight, lower, upper)
    shift = z @ coefficients
    knots = _knots(lower - shift, upper - shift, weights)
    # Very narrow intervals were widened, and their likelihood must not gain from that.
    narrow = np.flatnonzero((lower < upper) & (upper - lower < _EXACT_WIDTH))
    gain = float(weights[narrow] @ np.log1p(2 * _EXACT_WIDTH / (upper - lower)[narrow]))
    if len(knots) < 3:
        return replace(straight, fit=straight.fit - gain)
    # The square lets the shape change along the shift by more than a straight line.
    square = shift**2 - z @ ((shares * shift**2) @ z)
    if (size := np.sqrt(shares @ square**2)) > 1e-6 * (shares @ shift**2):
        z = np.column_stack([z, square / size])
    level, slope = straight.parameters[0]
    curved = _maximise(z, shift, knots, bounds, weights, (level, max(slope, 1)))
    return replace(curved, fit=curved.fit - gain, shift_influence=influence)


def _shift_of(straight: WorkingModel, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """How far each covariate moves a straight line of log odds, and each row's influence."""
    z, (levels, slopes) = straight.z, straight.parameters.T
    scores = (z[:, :, None] * straight.scores(lower, upper)[:, None]).reshape(len(z), -1)
    moves = (scores @ straight.covariance).reshape(*z.shape, 2)
    # Standardised times have a slope near 2, unless the data hardly show one.
    slope, moves_slope = max(slopes[0], 1), moves[:, :1, 1] * (slopes[0] > 1)
    coefficients, is_covariate = -levels / slope, np.arange(len(levels)) > 0
    influence = -(moves[:, :, 0] + moves_slope * coefficients) / slope
    return coefficients * is_covariate, influence * is_covariate


def _knots(lower: Floats, upper: Floats, weights: Floats) -> Floats:
    """Quantiles of the ends of the events' intervals."""
    is_event = np.isfinite(upper)
    count = int(np.clip(_KNOTS_PER_CUBE_ROOT * np.cbrt(weights[is_event].sum()), 3, _MOST_KNOTS))
    times, counts = np.append(lower[is_event], upper[is_event]), np.tile(weights[is_event], 2)
    is_finite = np.isfinite(times)
    return quantile_knots(times[is_finite], counts[is_finite], count, _CLOSEST_KNOTS)


def _widened(lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    widening = _EXACT_WIDTH * (upper - lower < _EXACT_WIDTH)
    return lower - widening, upper + widening


class _Point(NamedTuple):
    """`odds` are the log odds at each interval's two ends, and `falls` where a curve declines."""

    parameters: Floats
    value: float
    odds: list[Floats]
    falls: Floats


def _maximise(
    z: Floats,
    shift: Floats,
    knots: Floats,
    bounds: tuple[Floats, Floats],
    weights: Floats,
    start: tuple[float, float],
) -> WorkingModel:
    """Maximise the penalised likelihood, from the line with the intercept and slope `start`."""
    basis, roughness = natural_splines(knots)
    # With many covariates, each gets only the smoothest splines.
    used = np.ones((z.shape[1], len(knots)), dtype=bool)
    used[1:, max(_MOST_PARAMETERS // z.shape[1], 3) :] = False
    stiffness = np.where(np.arange(z.shape[1]) == 0, _STIFFNESS, 2 * _STIFFNESS)
    penalty = (np.outer(stiffness, roughness) + _RIDGE)[used]
    splines, rises = [basis.all_at(u - shift) for u in bounds], basis.rises()

    def evaluate(parameters: Floats) -> _Point:
        curves = z @ parameters
        odds = [
            np.where(np.isfinite(u), np.einsum("ik,ik->i", curves, own), u)
            for u, own in zip(bounds, splines, strict=True)
        ]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            rows = np.log(-np.expm1(odds[0] - odds[1]))
        rows += special.log_expit(-odds[0]) + special.log_expit(odds[1])
        # Where nobody fails, a curve that fell would hand probability to the intervals around it.
        falls = np.minimum(curves @ rises.T, 0)
        rows -= _COST_OF_FALLING * np.einsum("ik,ik->i", falls, falls) / 2
        value = float(weights @ rows - penalty @ parameters[used] ** 2 / 2)
        return _Point(parameters, value, odds, falls)

    def step_from(point: _Point) -> tuple[Floats, Floats, Floats]:
        likelihood = _newton_terms(z, splines, used, point.odds, weights)
        rising = _newton_terms_of_falls(z, rises, used, point.falls, _COST_OF_FALLING * weights)
        gradient = likelihood[0] + rising[0] - penalty * point.parameters[used]
        covariance = np.linalg.inv(likelihood[1] + rising[1] + np.diag(penalty)).astype(float)
        step = np.zeros(used.shape)
        step[used] = covariance @ gradient
        return step, gradient, covariance

    def line(point: _Point, step: tuple[Floats, ...]) -> Callable[[float], _Point | None]:
        def along(share: float) -> _Point | None:
            trial = evaluate(point.parameters + share * step[0])
            return trial if trial.value > point.value else None

        return along

    first = np.zeros(used.shape)
    first[0, :2] = start
    for _, point, (step, gradient, covariance) in newton(evaluate(first), step_from, line):
        if gradient @ step[used] < 1e-9 * weights.sum():
            parameters = point.parameters + step
            return WorkingModel(z, shift, basis, parameters, used, covariance, point.value)
    raise InputError(
        "The working model that places events within their intervals did not converge. Use fewer "
        "terms, or turnbull for a curve in each group."
    )


def _derivatives(first: Floats, last: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """The derivatives of a row's log-likelihood by the log odds at the ends of its interval.

    It is log(1 - F(first)) + log F(last) + log(1 - exp(first - last)). The answer has its slopes at
    the two ends, and then minus the second derivative of each of the three terms.
    """
    before, after = special.expit(first), special.expit(-last)
    narrow = 1 / np.expm1(np.minimum(last - first, 700))
    curvatures = before * (1 - before), after * (1 - after), narrow * (1 + narrow)
    return -before - narrow, after + narrow, *curvatures


def _newton_terms(
    z: Floats, splines: list[Floats], used: Bools, odds: list[Floats], weights: Floats
) -> tuple[Floats, Floats]:
    """The gradient and the information of the likelihood."""
    down, up, first, last, shared = (weights * part for part in _derivatives(*odds))
    gradient = (z.T * down) @ splines[0] + (z.T * up) @ splines[1]
    # Completing the square writes each row's three terms as two.
    share = shared / np.maximum(first + shared, 1e-300)
    information = _products(z, splines[0] - share[:, None] * splines[1], first + shared, used)
    return gradient[used], information + _products(z, splines[1], last + share * first, used)


def _products(z: Floats, splines: Floats, weights: Floats, used: Bools) -> Floats:
    """The weighted cross-products of the model's columns, each a column of `z` times a spline."""
    count, shared, size = splines.shape[1], used[-1].sum(), used.sum()
    information = np.zeros((size, size))
    # The open end of a censored row has no weight, and is a good part of the work.
    weighted = np.flatnonzero(weights)
    for start in range(0, len(weighted), _BLOCK_ROWS):
        rows = weighted[start : start + _BLOCK_ROWS]
        columns = np.empty((size, len(rows)))
        np.multiply(splines[rows].T, np.sqrt(weights[rows]), out=columns[:count])
        by_covariate = columns[count:].reshape(z.shape[1] - 1, shared, len(rows))
        np.multiply(z[rows, 1:].T.copy()[:, None], columns[:shared], out=by_covariate)
        information += columns @ columns.T
    return information


def _newton_terms_of_falls(
    z: Floats, rises: Floats, used: Bools, falls: Floats, costs: Floats
) -> tuple[Floats, Floats]:
    """The same for the penalty on the stretches where a row's curve falls."""
    column, spline = np.nonzero(used)
    information = np.zeros((len(column), len(column)))
    for rise, fall in zip(rises[:, spline], falls.T, strict=True):
        if len(rows := np.flatnonzero(fall)):
            products = (z[rows].T * costs[rows]) @ z[rows]
            information += products[column][:, column] * np.outer(rise, rise)
    return -((z.T * costs) @ falls @ rises)[used], information
