"""The variance of the frailty, and its profile interval, by Laplace's approximation."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats
from survquant.hazards.frailty.group_layout import GroupLayout
from survquant.hazards.frailty.penalised_likelihood import FrailSolution, best_effects, maximise
from survquant.hazards.problem import Problem
from survquant.inference.damped_newton import newton
from survquant.inference.wald import critical_value

# At this variance, two groups' hazards typically differ a hundred-fold.
MOST_VARIANCE = 25.0
# The largest variance at which the search may start.
_MOST_AT_START = 3.0
# The spacing of the search's grid and its longest step, on the scale t of `VarianceProfile`.
_STRIDE, _LONGEST_STEP = 0.05, 0.5


def integrated(solution: FrailSolution) -> float:
    """The log partial likelihood, with the groups' effects integrated out."""
    point = solution.point
    return point.log_likelihood - (point.variance and point.information.log_determinant() / 2)


class Visit(NamedTuple):
    """What is kept of a solution, to start another from."""

    log_likelihood: float
    coefficients: Floats
    exposure: Floats

    @classmethod
    def of(cls, solution: FrailSolution) -> "Visit":
        start = solution.coefficients * solution.usable.all()
        return cls(integrated(solution), start, solution.point.exposure)


@dataclass(frozen=True, eq=False)
class VarianceProfile:
    """The integrated likelihood as a function of the variance θ.

    It is searched along t, where θ = c sinh² t and 1/c is the information in a typical group. The
    likelihood is nearly quadratic in t, both near θ = 0 and far from it.
    """

    problem: Problem
    grouping: GroupLayout
    observed: Floats
    scale: Floats
    unit: float
    visits: dict[float, Visit] = field(default_factory=dict)

    @classmethod
    def of(cls, plain: FrailSolution) -> "VarianceProfile":
        """Start from the solution with no frailty."""
        point = plain.point
        unit = len(point.grouping) / point.information.precisions().sum()
        visits = {0.0: Visit.of(plain)}
        return cls(point.problem, point.grouping, point.observed, plain.scale, unit, visits)

    @property
    def _error(self) -> float:
        """The standard error of t, if the groups are equal and large."""
        return float(1 / np.sqrt(2 * len(self.grouping)))

    def _place(self, variance: float) -> float:
        return float(np.arcsinh(np.sqrt(variance / self.unit)))

    def _variance(self, place: float) -> float:
        return float(self.unit * np.sinh(place) ** 2)

    def solve(self, variance: float) -> FrailSolution:
        """Solve at a variance above zero, starting from the nearest that has been tried."""
        near = self.visits[min(self.visits, key=lambda tried: abs(tried**0.5 - variance**0.5))]
        effects = best_effects(self.observed, near.exposure, variance)
        start = np.concatenate([near.coefficients, effects - effects.mean()])
        free = np.ones(len(self.scale), dtype=bool)
        solution = maximise(self.problem, self.grouping, variance, start, free, self.scale)
        if solution.converged:
            self.visits[variance] = Visit.of(solution)
        return solution

    def at(self, variance: float) -> float:
        """The log likelihood, or NaN if the solver fails."""
        if variance not in self.visits and not self.solve(variance).converged:
            return np.nan
        return self.visits[variance].log_likelihood

    def _start(self, plain: FrailSolution) -> float:
        """The best t if the groups' scores with no frailty were independent and Poisson.

        The whole range is searched. One large and average group makes zero a local maximum, however
        much the small groups differ.
        """
        information = plain.point.information.precisions().clip(1e-300)
        places = np.arange(1, self._place(_MOST_AT_START) / _STRIDE + 1) * _STRIDE
        variances, events = (
            self.unit * np.sinh(places[:, None]) ** 2,
            information + plain.point.surplus,
        )
        effects = best_effects(events, information, variances)
        gains = events * effects - information * np.expm1(effects) - effects**2 / (2 * variances)
        totals = np.sum(gains - np.log1p(variances * information * np.exp(effects)) / 2, axis=1)
        return float(places[totals.argmax()]) if totals.max() > 0 else 0.0

    def best(self, plain: FrailSolution) -> FrailSolution:
        """The solution at the best variance, which may be zero or `MOST_VARIANCE`.

        Newton's method takes its derivatives from a parabola through three points. The points are
        rungs of an even grid in t, so that one step can reuse the fits of the last.
        """
        if not (start := self._start(plain)):
            return plain
        stride = min(_STRIDE, self._error / 2)
        highest = int(self._place(MOST_VARIANCE) / stride)

        def height(rung: int) -> float:
            return self.at(self._variance(abs(rung) * stride))

        def step_from(rung: int) -> float:
            """The rungs to the top of the parabola through this one and its neighbours."""
            here, below, above = (height(rung + side) for side in (0, -1, 1))
            slope, bend = (above - below) / 2, 2 * here - below - above
            return slope / max(bend, abs(slope) * stride / _LONGEST_STEP, 1e-300)

        def line(rung: int, step: float) -> Callable[[float], int | None]:
            def along(share: float) -> int | None:
                trial = min(max(rung + round(share * step), 1), highest)
                return trial if height(trial) > height(rung) else None

            return along

        for _, rung, step in newton(max(round(start / stride), 1), step_from, line):  # noqa: B007
            if not abs(step) > 1:
                break
        if np.isnan(step):
            return replace(plain, converged=False)
        if rung + step <= 0:
            return plain
        is_endless = rung == highest and step > 1
        found = self.solve(MOST_VARIANCE if is_endless else self._variance((rung + step) * stride))
        return plain if found.converged and integrated(found) <= self.at(0.0) else found

    def interval(self, estimate: float, level: float) -> tuple[float, float]:
        """The variances that a likelihood-ratio test does not reject."""
        from scipy.optimize import brentq

        top, middle, cutoff = self.at(estimate), self._place(estimate), critical_value(level)

        def excess(place: float) -> float:
            loss = 0 if place == middle else top - self.at(self._variance(place))
            return float(np.sqrt(2 * np.maximum(loss, 0)) - cutoff)

        def crossing(end: float) -> float:
            inside, step = middle, 1.3 * cutoff * self._error
            while inside != end:
                outside = float(np.clip(end, inside - step, inside + step))
                if np.isnan(found := excess(outside)):
                    return np.nan
                if found > 0:
                    return self._variance(brentq(excess, inside, outside, xtol=1e-4 * step))
                inside, step = outside, 2 * step
            return np.inf if end else 0.0

        return crossing(0.0), crossing(self._place(MOST_VARIANCE))
