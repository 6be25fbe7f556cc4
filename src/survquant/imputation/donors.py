"""One draw of a column's missing values, as the rows whose observed values they take.

Each draw refits its regression under new random weights, the Bayesian bootstrap, which is how the
imputations come to vary by as much as the parameters are uncertain. Predictors are laid out as
columns by rows, with the intercept first. A row that was not seen has a weight of zero.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.inference.damped_newton import newton
from survquant.inference.row_products import multinomial_information
from survquant.kernels.imputation_models import draw_levels, level_chances, predict, sort_keys
from survquant.kernels.nearest_donors import choose_donors
from survquant.kernels.tall import cross_products

# A normal prior with a standard deviation of 2 for each standardised predictor. It keeps the fits
# finite when predictors are collinear, or when they separate the levels of a factor.
_RIDGE = 0.25
_DONORS = 5
# Newton's method ends with the first step that is under one standard error in length.
_CLOSE_ENOUGH = 1.0

# A multinomial model's slopes, the chances that they give, and its penalised score and likelihood.
_Point = tuple[Floats, Floats, Floats, float]


def _penalty(predictors: Floats) -> Floats:
    return np.append(0.0, np.full(len(predictors) - 1, _RIDGE))


@dataclass(frozen=True, eq=False)
class MeanMatching:
    """Predictive mean matching of one number.

    Attributes:
        values: Two or more rows, such as the column and its square, or a spline's terms. Donors are
            near in all their predictions, and so share the spread and shape as well as the mean.
    """

    values: Floats
    seen: Bools
    lacking: Ints

    def draw(self, x: Floats, weights: Floats, random: np.random.Generator) -> Ints:
        """For each row that is `lacking`, one that was seen and has about its predictions."""
        products, count = cross_products(x, 0, weights, self.values * weights), len(weights)
        squares = products[: len(x)]
        slopes = np.linalg.solve(squares + np.diag(_penalty(x)), products[len(x) :].T)
        # The search runs along the direction in which predictions differ most.
        centred = squares - np.outer(squares[0], squares[0] / squares[0, 0])
        axes = np.linalg.eigh(slopes.T @ centred @ slopes)[1][:, ::-1]
        points = predict(x, (slopes @ (axes * np.copysign(1, axes[0]))).T.copy())
        keys = sort_keys(points[0, :count], count.bit_length())
        keys.sort()
        draws = random.random((2, len(self.lacking)))
        draws[0] *= min(_DONORS, count - len(self.lacking))
        chosen = choose_donors(points, keys, count.bit_length(), weights, self.seen, draws)
        return chosen[self.lacking]


class Multinomial:
    """The multinomial regression of one factor, which starts each fit from where its last ended.

    Attributes:
        examples: For each level, a row in which it was seen.
        slopes: The levels after the first, by predictors.
        inverse: The inverse of the information at an earlier fit. It is by far the dearest
            part, and changes little, so it is kept for as long as its steps converge quickly.
    """

    def __init__(self, codes: Ints, seen: Bools, lacking: Ints) -> None:
        self.codes, self.lacking, self.counts = codes, lacking, np.bincount(codes[seen])
        self.examples = np.empty(len(self.counts), dtype=np.int64)
        self.examples[codes[seen]] = np.flatnonzero(seen)
        self.slopes: Floats = np.empty((0, 0))
        self.inverse: np.ndarray | None = None

    def draw(self, x: Floats, weights: Floats, random: np.random.Generator) -> Ints:
        """For each row that is `lacking`, one with the level drawn."""
        if self.slopes.shape[1] != len(x):
            self.slopes, self.inverse = np.zeros((len(self.counts) - 1, len(x))), None
            self.slopes[:, 0] = np.log(self.counts[1:] / self.counts[0])
        if len(self.slopes):
            self.slopes = self._fit(x, weights)
        draws = random.random(len(self.lacking))
        return self.examples[draw_levels(x, self.slopes, self.lacking, draws)]

    def _fit(self, x: Floats, weights: Floats) -> Floats:
        penalty, last = _penalty(x), np.inf

        def at(slopes: Floats) -> _Point:
            chances, score, fit = level_chances(x, slopes, self.codes, weights)
            shrinkage = penalty * slopes
            return (
                slopes,
                chances,
                (score - shrinkage).ravel(),
                fit - (shrinkage * slopes).sum() / 2,
            )

        def step_from(point: _Point) -> tuple[Floats, float]:
            nonlocal last
            slopes, chances, score, _ = point
            if self.inverse is None or score @ self.inverse @ score > last / 4:
                self.inverse = np.linalg.inv(
                    _information(x, chances[:, : len(weights)], weights, penalty)
                )
            step = self.inverse @ score
            last = float(score @ step)
            return step.reshape(slopes.shape), last

        def line(point: _Point, step: tuple[Floats, float]) -> Callable[[float], _Point | None]:
            slopes, *_, fit = point
            return lambda share: new if (new := at(slopes + share * step[0]))[3] >= fit else None

        for _, point, (step, size) in newton(at(self.slopes), step_from, line):
            if size < _CLOSE_ENOUGH:
                return point[0] + step
        raise ArithmeticError("The multinomial model of an imputed factor did not converge.")


def _information(x: Floats, chances: Floats, weights: Floats, penalty: Floats) -> Floats:
    """The diagonal has a trace added, for a level whose chances underflow."""

    def products(x: Floats, spread: Floats) -> Floats:
        return cross_products(x, 0, spread, x[:0])

    ridge = np.diag(np.tile(penalty + 1e-8, len(chances)))
    return multinomial_information(x, chances, weights, products) + ridge
