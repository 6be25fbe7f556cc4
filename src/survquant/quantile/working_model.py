"""A flexible model of the time given the covariates, for filling in what was not observed.

F(u | x) = G((u + spline(u) - x'a) exp(x'b)), where u is standardised log time. G is whichever of
four distributions fits best, and the spline is there if needed.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from survquant.arrays import Floats
from survquant.data.transforms import knot_shares, restricted_cubic, sample_quantiles
from survquant.errors import InputError

_EXACT_WIDTH = 1e-4  # an exact time is an interval this narrow, so one likelihood serves all rows
_RIDGE = 0.1  # on whitened parameters: it only keeps a group with no events finite
_MOST_ITERATIONS = 100
_KNOTS = 5
_CLOSE = 10.0  # a rival whose log-likelihood is further behind would hardly ever win a replicate
_SPLINE_LEVEL = 0.001


class Point(NamedTuple):
    """A distribution at one time for each row, with derivatives in its linear predictor."""

    below: Floats
    above: Floats
    density: Floats
    bend: Floats


def _extreme_value(z: Floats) -> Point:
    hazard = np.exp(np.minimum(z, 6))
    above = np.exp(-hazard)
    return Point(-np.expm1(-hazard), above, hazard * above, hazard * above * (1 - hazard))


def _reflected_extreme_value(z: Floats) -> Point:
    point = _extreme_value(-z)
    return Point(point.above, point.below, point.density, -point.bend)


def _normal(z: Floats) -> Point:
    density = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return Point(special.ndtr(z), special.ndtr(-z), density, -z * density)


def _logistic(z: Floats) -> Point:
    below, above = special.expit(z), special.expit(-z)
    return Point(below, above, below * above, below * above * (above - below))


_LINKS: dict[str, Callable[[Floats], Point]] = {
    "Weibull": _extreme_value,
    "log-normal": _normal,
    "log-logistic": _logistic,
    "Fréchet": _reflected_extreme_value,
}


def mass(start: Point, end: Point) -> Floats:
    """The probability between two points, from the tail that keeps its digits."""
    return np.where(start.below < 0.5, end.below - start.below, start.above - end.above)


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """A model for rows with whitened covariates `x`.

    Attributes:
        parameters: a, then b, then the spline's coefficients.
        influence: Each row's effect on the parameters, for each unit of its weight.
        fits: Each row's log-likelihood.
    """

    x: Floats
    family: str
    knots: Floats
    parameters: Floats
    influence: Floats = field(default_factory=lambda: np.empty(0))
    fits: Floats = field(default_factory=lambda: np.empty(0))
    log_likelihood: float = -np.inf

    @functools.cached_property
    def steepness(self) -> Floats:
        width = self.x.shape[1]
        return np.exp(np.clip(self.x @ self.parameters[width : 2 * width], -20, 20))

    def _predictor(self, u: Floats) -> tuple[Floats, Floats]:
        """The argument of G and the spline's basis. An infinite time counts as zero."""
        finite, width = np.where(np.isfinite(u), u, 0), self.x.shape[1]
        spline = np.empty((len(u), 0))
        if len(self.knots):
            spline = restricted_cubic(finite, self.knots, "both")[:, 1:]
        bent = finite + spline @ self.parameters[2 * width :]
        return (bent - self.x @ self.parameters[:width]) * self.steepness, spline

    def at(self, u: Floats) -> Point:
        point, finite = _LINKS[self.family](self._predictor(u)[0]), np.isfinite(u)
        below, above = np.where(finite, point.below, u > 0), np.where(finite, point.above, u < 0)
        return Point(below, above, point.density * finite, point.bend * finite)

    def basis(self, u: Floats) -> Floats:
        """The derivatives of the argument of G in the parameters."""
        (z, spline), steepness = self._predictor(u), self.steepness[:, None]
        return np.hstack([-self.x * steepness, self.x * z[:, None], spline * steepness])


def fit_working_models(
    x: Floats, lift: Floats, lower: Floats, upper: Floats, entry: Floats, weights: Floats
) -> list[WorkingModel]:
    """The best model, then its close rivals. Times are standardised, and `x @ lift` is 1."""
    widening = _EXACT_WIDTH * (lower == upper)
    times = (lower - widening, upper + widening, entry)
    # A shallow start gives even the most extreme time some probability.
    reach = max(np.abs(time[np.isfinite(time)]).max(initial=3) for time in times[:2])
    start = np.concatenate([0 * lift, np.log(3 / reach) * lift])
    fits = [_maximise(WorkingModel(x, name, np.empty(0), start), times, weights) for name in _LINKS]
    fits.sort(key=lambda fit: -fit.log_likelihood)
    best = fits[0]
    if not np.isfinite(best.log_likelihood):
        raise InputError(
            "The times cannot support the working model that delayed entry and interval "
            "censoring need. Use fewer terms or more events, or a curve for each group."
        )
    fits = [fit for fit in fits if fit.log_likelihood > best.log_likelihood - _CLOSE]
    seen = np.isfinite(upper)
    knots = np.unique(sample_quantiles(upper[seen], weights[seen], knot_shares(_KNOTS)))
    if len(knots) < 3:
        return fits
    parameters = np.append(best.parameters, np.zeros(len(knots) - 2))
    bent = _maximise(WorkingModel(x, best.family, knots, parameters), times, weights)
    # A spline that is not needed makes the tails, and so the unobserved share, erratic.
    gain = 2 * (bent.log_likelihood - best.log_likelihood)
    return [bent] if gain > special.chdtri(len(knots) - 2, _SPLINE_LEVEL) else fits


def _maximise(model: WorkingModel, times: tuple[Floats, ...], weights: Floats) -> WorkingModel:
    """Newton's method with step halving. A fit that does not converge has no likelihood."""

    def evaluate(parameters: Floats) -> tuple[float, WorkingModel, list[Point]]:
        trial = replace(model, parameters=parameters)
        points = [trial.at(time) for time in times]
        with np.errstate(divide="ignore", invalid="ignore"):
            total = float(weights @ _row_likelihoods(points))
        total -= _RIDGE / 2 * float(parameters @ parameters)
        return (total if np.isfinite(total) else -np.inf), trial, points

    value, current, points = evaluate(model.parameters)
    for _ in range(_MOST_ITERATIONS if np.isfinite(value) else 0):
        scores, information = _derivatives(current, times, points, weights)
        gradient = weights @ scores - _RIDGE * current.parameters
        # Far from its maximum, the likelihood can bend the wrong way.
        sizes, axes = np.linalg.eigh(information)
        inverse = (axes / (np.abs(sizes) + _RIDGE)) @ axes.T
        step = inverse @ gradient
        if gradient @ step < 1e-10 * weights.sum():
            fitted = replace(model, parameters=current.parameters + step)
            rows = _row_likelihoods(points)
            return replace(fitted, influence=scores @ inverse, fits=rows, log_likelihood=value)
        step /= max(np.linalg.norm(step), 1)
        trials = (evaluate(current.parameters + step / 2**halvings) for halvings in range(30))
        if (better := next((trial for trial in trials if trial[0] > value), None)) is None:
            break
        value, current, points = better
    return model


def _row_likelihoods(points: list[Point]) -> Floats:
    return np.log(mass(points[0], points[1]) / points[2].above)


def _derivatives(
    model: WorkingModel, times: tuple[Floats, ...], points: list[Point], weights: Floats
) -> tuple[Floats, Floats]:
    """Each row's score, and the information."""
    (start, end, entry), bases = points, [model.basis(time) for time in times]
    chance, hazard = mass(start, end), entry.density / entry.above
    scores = (end.density[:, None] * bases[1] - start.density[:, None] * bases[0]) / chance[:, None]
    information = (scores.T * weights) @ scores
    bends = (start.bend / chance, -end.bend / chance, -entry.bend / entry.above - hazard**2)
    for basis, bend in zip(bases, bends, strict=True):
        information += (basis.T * (weights * bend)) @ basis
    scores += hazard[:, None] * bases[2]
    # The argument of G is itself curved in b: its second derivatives are x times its first.
    spread = slice(model.x.shape[1], 2 * model.x.shape[1])
    curvature = (model.x.T * weights) @ scores
    information[spread] -= curvature
    information[:, spread] -= curvature.T
    information[spread, spread] += curvature[:, spread]
    return scores, information
