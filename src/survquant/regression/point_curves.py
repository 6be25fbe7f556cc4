"""Adjusted curves from a model that gives only point predictions. They have no intervals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.data.outcome import Outcome
from survquant.inference.wald import NORMAL, Student
from survquant.regression.curve import Curve, thinned
from survquant.regression.population import Population
from survquant.regression.predictor import Predictor

_MOST_STEPS = 500
_CELLS_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False)
class PointCurve(Curve):
    """The mean of some people's predicted curves.

    Attributes:
        times: Those at which the curve is drawn, from its start to its end.
    """

    model: Predictor
    people: pd.DataFrame
    weights: Floats
    times: Floats

    @classmethod
    def of(
        cls, model: Predictor, population: Population, setting: pd.DataFrame, times: Floats
    ) -> "PointCurve":
        """The curve if everybody had the values in the one row of `setting`."""
        values = {str(name): setting[name].iloc[0] for name in setting}
        people = population.frame.iloc[population.people].assign(**values)
        return cls(model, people, population.units.case_weights()[population.people], times)

    @property
    def span(self) -> tuple[float, float]:
        return float(self.times[0]), float(self.times[-1])

    def steps(self, start: float, end: float, most: int | None = None) -> Floats:
        return thinned(self.times, start, end, most or _MOST_STEPS)

    def failed_at(self, times: Floats) -> Floats:
        points, places = np.unique(times, return_inverse=True)
        means = []
        for some in np.array_split(points, -(-len(points) * len(self.people) // _CELLS_AT_ONCE)):
            found = self.model._prognosis(self.people, None, some, np.empty(0))
            means.append(np.average(1 - found.survival, 0, self.weights[found.known]))
        return np.where(times > self.times[-1] * (1 + 1e-12), np.nan, np.concatenate(means)[places])

    def read(self, times: Floats) -> tuple[Floats, Floats]:
        return self.failed_at(times), np.empty((0, len(times)))

    def student(self, base: Curve | None = None) -> Student:
        return NORMAL

    def remarks(self) -> list[str]:
        return ["This model's predictions have no intervals, and so nor have its curves."]


def point_curves(
    model: Predictor, population: Population, settings: pd.DataFrame, outcome: Outcome
) -> list[Curve]:
    """A curve for each row of `settings`. `outcome` is the fitted cohort's."""
    times = np.unique(np.append(outcome.time[outcome.event], outcome.time.max()))
    times = outcome.log_base**times if outcome.log_base else times
    times = np.append(0.0, times[times > 0])
    return [
        PointCurve.of(model, population, settings.iloc[[at]], times) for at in range(len(settings))
    ]
