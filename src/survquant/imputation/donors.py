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
from survquant.inference.row_products import column_products, multinomial_information
from survquant.kernels.nearest_donors import choose_near

# A normal prior with a standard deviation of 2 for each standardised predictor. It keeps the fits
# finite when predictors are collinear, or when they separate the levels of a factor.
_RIDGE = 0.25
_DONORS = 5
_SAFE_EXPONENT = 500
# Newton's method ends with the first step that is under one standard error in length.
_CLOSE_ENOUGH = 1.0

# A multinomial model's slopes, the chances that they give, and its penalised log likelihood.
_Point = tuple[Floats, Floats, float]


def _penalty(predictors: Floats) -> Floats:
    return np.append(0.0, np.full(len(predictors) - 1, _RIDGE))


def match_means(
    x: Floats, values: Floats, weights: Floats, seen: Bools, random: np.random.Generator
) -> Ints:
    """Predictive mean matching: for each row that is not `seen`, one with about its prediction.

    `values` has two or more rows, such as the column and its square, or a spline's terms. Donors
    are near in all their predictions, and so share the spread and shape as well as the mean.
    """
    information = column_products(x, weights) + np.diag(_penalty(x))
    means = np.linalg.solve(information, x @ (values * weights).T).T @ x
    # The search runs along the direction in which predictions differ most. Rounding keeps rows with
    # the same predictors tied, wherever they lie in memory.
    axes = np.linalg.eigh(np.atleast_2d(np.cov(means)))[1][:, ::-1]
    points = ((axes * np.copysign(1, axes[0])).T @ means).round(9)
    order = _in_order(points[0])
    is_donor = seen[order]
    donors, takers = order[is_donor], order[~is_donor]
    offered, mass = points.take(donors, axis=1), np.append(0, np.cumsum(weights[donors]))
    # Donors with one prediction form a group, which takes up a stretch of the total weight.
    starts = np.flatnonzero(np.diff(offered[0], prepend=-np.inf))
    offered, sizes = offered.take(starts, axis=1), np.diff(mass[starts], append=mass[-1])
    sought, (outer, inner) = points.take(takers, axis=1), random.random((2, len(takers)))
    places = np.searchsorted(offered[0], sought[0])
    # Choose among the nearest few donors' worth of weight, and then within the group.
    groups = choose_near(offered, sizes, sought, places, outer * min(_DONORS, mass[-1]))
    within = np.searchsorted(mass, mass[starts[groups]] + inner * sizes[groups], "right") - 1
    chosen = np.empty(len(seen), dtype=np.int64)
    chosen[takers] = donors[within.clip(max=len(donors) - 1)]
    return chosen[~seen]


def _in_order(keys: Floats) -> Ints:
    """A stable sort, which is needed only if there are ties, and is slower."""
    order = np.argsort(keys)
    return order if np.diff(keys[order]).all() else np.argsort(keys, kind="stable")


@dataclass
class Multinomial:
    """The multinomial regression of one factor, which starts each fit from where its last ended.

    Attributes:
        slopes: The levels after the first, by predictors.
        inverse: The inverse of the information at an earlier fit. It is by far the dearest
            part, and changes little, so it is kept for as long as its steps converge quickly.
    """

    slopes: Floats | None = None
    inverse: np.ndarray | None = None

    def draw(
        self, x: Floats, codes: Ints, weights: Floats, seen: Bools, random: np.random.Generator
    ) -> Ints:
        """For each row that is not `seen`, one with the level drawn. Each level has such a row."""
        marks = codes == np.arange(1, codes.max() + 1)[:, None]
        if self.slopes is None or self.slopes.shape != (len(marks), len(x)):
            self.slopes, self.inverse = np.zeros((len(marks), len(x))), None
            counts = np.bincount(codes[seen])
            self.slopes[:, 0] = np.log(counts[1:] / counts[0])
        if len(marks):
            self.slopes = self._fit(self.slopes, x, marks, weights)
        chances = _chances(np.compress(~seen, self.slopes @ x, axis=1))[0]
        levels = np.sum(np.cumsum(chances[::-1], axis=0) > random.random(chances.shape[1]), axis=0)
        examples = np.empty(len(marks) + 1, dtype=np.int64)
        examples[codes[seen]] = np.flatnonzero(seen)
        return examples[levels]

    def _fit(self, start: Floats, x: Floats, marks: np.ndarray, weights: Floats) -> Floats:
        penalty, totals, last = _penalty(x), (marks * weights) @ x.T, np.inf

        def at(slopes: Floats) -> _Point:
            chances, log_total = _chances(slopes @ x)
            fit = np.sum(slopes * (totals - penalty * slopes / 2)) - weights @ log_total
            return slopes, chances, fit

        def step_from(point: _Point) -> tuple[Floats, float]:
            nonlocal last
            slopes, chances, _ = point
            score = (totals - (chances * weights) @ x.T - penalty * slopes).ravel()
            if self.inverse is None or score @ self.inverse @ score > last / 4:
                self.inverse = np.linalg.inv(_information(x, chances, weights, penalty))
            step = self.inverse @ score
            last = float(score @ step)
            return step.reshape(slopes.shape), last

        def line(point: _Point, step: tuple[Floats, float]) -> Callable[[float], _Point | None]:
            slopes, _, fit = point
            return lambda share: new if (new := at(slopes + share * step[0]))[2] >= fit else None

        for _, point, (step, size) in newton(at(start), step_from, line):
            if size < _CLOSE_ENOUGH:
                return point[0] + step
        raise ArithmeticError("The multinomial model of an imputed factor did not converge.")


def _chances(scores: Floats) -> tuple[Floats, Floats]:
    """The chance of each level after the first, and the log of the sum that normalises them."""
    top = scores.max(axis=0, initial=0) if scores.max(initial=0) > _SAFE_EXPONENT else 0.0
    odds = np.exp(scores - top)
    total = odds.sum(axis=0) + np.exp(-top)
    return odds / total, top + np.log(total)


def _information(x: Floats, chances: Floats, weights: Floats, penalty: Floats) -> Floats:
    """The diagonal has a trace added, for a level whose chances underflow."""
    ridge = np.diag(np.tile(penalty + 1e-8, len(chances)))
    return multinomial_information(x, chances, weights) + ridge
