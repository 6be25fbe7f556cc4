"""A model's survival curve for a population, as adjusted curves read it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from survquant.arrays import Floats
from survquant.inference.averages import Average
from survquant.inference.wald import Student

_FINEST = 1e-10
_TIMES_IN_A_SEARCH = 64


def thinned(times: Floats, start: float, end: float, most: int) -> Floats:
    """The two ends, and at most `most` of the sorted `times` between them."""
    inside = times[(times > start) & (times < end)]
    return np.unique([start, *inside[:: len(inside) // most + 1], end])


class Curve(ABC):
    """The share who have failed by each time, which is NaN where the data do not determine it."""

    @property
    @abstractmethod
    def span(self) -> tuple[float, float]:
        """The first and last time at which the curve is known, or NaN if there is none."""

    @abstractmethod
    def steps(self, start: float, end: float, most: int | None = None) -> Floats:
        """The step times from `start` to `end`, both included, thinned to about `most`."""

    @abstractmethod
    def failed_at(self, times: Floats) -> Floats:
        """The curve at any times."""

    @abstractmethod
    def read(self, times: Floats) -> tuple[Floats, Floats]:
        """The share failed, and its errors as in `Linearised`: independent sources by times.

        The curves of one model share the sources, so products of errors give their covariance.
        """

    @abstractmethod
    def student(self, base: "Curve | None" = None) -> Student:
        """The allowance for few units or events, in the curve or its difference from another."""

    @property
    def size(self) -> float:
        """The effective number of subjects behind the curve, or inf if the model pools them all."""
        return np.inf

    @property
    def times_at_once(self) -> int:
        """How many times `read` can take without much memory."""
        return 1_000

    def remarks(self) -> list[str]:
        """Anything that a reader of the curve should know."""
        return []

    def in_blocks(self, times: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
        """`read`, for a few of the times in turn."""
        for start in range(0, len(times), self.times_at_once):
            some = slice(start, start + self.times_at_once)
            yield some, *self.read(times[some])

    def average(
        self, extremes: tuple[float, float], estimate: Floats, errors: Floats, failed: Floats
    ) -> Average:
        """A point on the curve or an area under it, as an `Average` that allows for few events."""
        variance = np.sum(errors**2, axis=0) if len(errors) else estimate * np.nan
        rarer = np.inf if np.isinf(self.size) else self.size * np.minimum(failed, 1 - failed)
        return Average(estimate, variance, min(self.size, 1e15), rarer, extremes, self.student())

    def area(self, horizon: float) -> tuple[Floats, Floats]:
        """The mean event-free time up to a horizon, and its errors. Time before entry counts."""
        start = min(self.span[0], horizon)
        edges = self.steps(start, horizon)
        widths, middles = np.diff(edges), (edges[1:] + edges[:-1]) / 2
        # Zero times NaN is NaN, so the area is NaN if the curve is unknown at either end.
        before, errors = self.read(np.array([np.nextafter(start, -np.inf)]))
        mean, errors = horizon + 0 * before, 0 * errors
        for some, failed, parts in self.in_blocks(middles):
            mean, errors = mean - failed @ widths[some], errors - (parts @ widths[some])[:, None]
        mean = mean + 0 * self.failed_at(np.array([horizon]))
        return mean, errors + 0 * mean

    def percentile(self, tau: float) -> float:
        """The first time by which a share tau have failed, or NaN."""
        start, end = self.span
        while True:
            times = self.steps(start, end, _TIMES_IN_A_SEARCH)
            reached = np.flatnonzero(self.failed_at(times) >= tau * (1 - _FINEST))
            if not len(reached):
                return np.nan
            start, end = times[max(reached[0] - 1, 0)], times[reached[0]]
            if len(times) <= 2 or end - start <= _FINEST * abs(end):
                return float(end)
