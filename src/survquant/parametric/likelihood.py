"""The log-likelihood of a linear model for censored log times, and Newton's steps up it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.inference.parallel import parallel_map
from survquant.io.saved_models import saveable
from survquant.kernels import location_scale as rows
from survquant.kernels.tall import combine, cross_products
from survquant.parametric.distributions import Distribution

CONVERGED = 1e-7
SINGULAR = 1e-12
EVERY_ROW = slice(0, None)
_TASK_ROWS = 1 << 16


@dataclass(frozen=True)
class LogTimes:
    """What is known of each row's log time, less any offset.

    Attributes:
        lower: The event is after this, or at it if it equals `upper`. It may be -inf.
        upper: The event is at or before this. It may be inf.
        entry: The row was observed from here, or from -inf. Empty if no row enters late.
    """

    lower: Floats
    upper: Floats
    entry: Floats
    weights: Floats

    def __getitem__(self, kept: Bools | Ints | slice) -> "LogTimes":
        entry = self.entry[kept] if len(self.entry) else self.entry
        return LogTimes(self.lower[kept], self.upper[kept], entry, self.weights[kept])

    def typical(self) -> Floats:
        """A finite bound or midpoint for each row, and NaN for a row with neither bound."""
        with np.errstate(invalid="ignore"):
            middle = (self.lower + self.upper) / 2
        return np.where(
            middle == np.inf, self.lower, np.where(middle == -np.inf, self.upper, middle)
        )


@saveable
@dataclass(frozen=True)
class Estimate:
    """The maximum, or its limit if the likelihood rises for ever along some directions.

    Attributes:
        parameters: The coefficients, then each stratum's log scale. Only combinations that do
            not move along `flat` have a meaning.
        covariance: Of `parameters`; zero for a fixed scale.
        log_likelihood: With densities taken on the scale of log time.
        flat: A column for each direction in which the coefficients have no finite maximum, as
            the effect of a group with no events has none.
        escaped: The censored rows whose probability tends to 1 along those directions, so that
            they no longer inform any coefficient.
    """

    parameters: Floats
    covariance: Floats
    log_likelihood: float
    iterations: int
    flat: Floats
    escaped: Bools


@dataclass(frozen=True)
class Point:
    """The likelihood at (coefficients / scale, 1 / scale), in which it is concave.

    Attributes:
        eta: Each row's linear predictor over the scale.
        misfit: Minus the log probability of each censored row, and infinity for an exact time.
    """

    parameters: Floats
    eta: Floats
    log_likelihood: float
    score: Floats
    information: Floats
    misfit: Floats


@dataclass(frozen=True)
class Likelihood:
    """The model log time = origin + x'b + scale * error, with x stored by column."""

    x: Floats
    times: LogTimes
    origin: Floats
    distribution: Distribution

    @property
    def unknowns(self) -> int:
        return self.x.shape[1] + self.distribution.free_scale

    def by_row(
        self, eta: Floats, precision: float, span: Ints | slice
    ) -> tuple[float, float, Floats]:
        """For some rows: the log-likelihood, its curvature in 1 / scale, and each row's terms."""
        times, origin = self.times, self.origin
        if span is not EVERY_ROW:
            times, origin, eta = times[span], origin[span], eta[span]
        out = np.empty((rows.OUTPUTS, len(eta)))
        known = times.lower, times.upper, times.entry, origin, times.weights
        return *rows.row_likelihoods(self.distribution.family, *known, eta, precision, out), out

    def at(self, parameters: Floats, eta: Floats) -> Point:
        """Evaluate the likelihood. `eta` is x times all parameters but the last."""
        misfit = np.empty(len(eta))

        def sums(span: slice) -> tuple[Any, ...]:
            value, curvature, out = self.by_row(eta, parameters[-1], span)
            misfit[span] = out[rows.MISFIT]
            return value, *_derivatives(self.x, span.start, out, curvature)

        if len(eta) <= _TASK_ROWS:
            value, score, information = sums(EVERY_ROW)
        else:
            spans = [slice(at, at + _TASK_ROWS) for at in range(0, len(eta), _TASK_ROWS)]
            with np.errstate(over="ignore", invalid="ignore"):
                value, score, information = map(sum, zip(*parallel_map(sums, spans), strict=True))
        free = slice(self.unknowns)
        return Point(parameters, eta, value, score[free], information[free, free], misfit)

    def step_from(self, point: Point) -> tuple[Floats, Floats]:
        """Newton's step in the parameters, and the change that it makes in each row's `eta`."""
        step = np.zeros(len(point.parameters))
        step[: self.unknowns] = solve(point.information, point.score)
        return step, linear_predictor(self.x, step[:-1])

    def line(self, point: Point, step: tuple[Floats, Floats]) -> Callable[[float], Point | None]:
        """The points along a step that are no lower. The last parameter must stay positive."""

        def along(share: float) -> Point | None:
            parameters = point.parameters + share * step[0]
            if parameters[-1] <= 0:
                return None
            trial = self.at(parameters, point.eta + share * step[1])
            return trial if is_no_lower(trial, point.log_likelihood, len(point.eta)) else None

        return along


def is_no_lower(trial: Any, log_likelihood: float, rows: int) -> bool:
    """Whether a point is as high as the last, but for rounding, and a step can be taken from it."""
    floor = log_likelihood - 1e-12 * (rows + abs(log_likelihood))
    return bool(trial.log_likelihood >= floor and np.isfinite(trial.information).all())


@np.errstate(over="ignore", invalid="ignore")  # a step too far is halved
def _derivatives(
    x: Floats, start: int, out: Floats, precision_curvature: float
) -> tuple[Floats, Floats]:
    width = x.shape[1]
    score, information = np.empty(width + 1), np.empty((width + 1, width + 1))
    extra = out[rows.SCORE : rows.CROSS_CURVATURE + 1]
    products = cross_products(x.T, start, out[rows.CURVATURE], extra)
    score[:-1], score[-1] = products[width], out[rows.PRECISION_SCORE].sum()
    information[:-1, :-1] = products[:width]
    information[-1, :-1] = information[:-1, -1] = products[width + 1]
    information[-1, -1] = precision_curvature
    return score, information


def linear_predictor(x: Floats, coefficients: Floats) -> Floats:
    values = np.zeros(len(x))
    combine(x.T, coefficients, values)
    return values


def spectrum(matrix: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues after scaling to a unit diagonal, and eigenvectors in the original units."""
    size = np.sqrt(np.abs(matrix.diagonal()))
    size[size == 0] = 1
    values, axes = np.linalg.eigh(matrix / size / size[:, None])
    return values, axes / size[:, None]


def solve(information: Floats, score: Floats) -> Floats:
    """Newton's step, turned uphill where delayed entry makes the likelihood convex."""
    values, axes = spectrum(information)
    return axes @ ((score @ axes) / np.maximum(np.abs(values), 1e-14))
