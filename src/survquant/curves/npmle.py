"""The non-parametric maximum-likelihood distribution of interval-censored times, as arrays."""

from dataclasses import dataclass

import numpy as np

from survquant.arrays import Floats
from survquant.curves.event_counts import Timeline, distinct

TOLERANCE = 1e-7
MAX_ITERATIONS = 5_000


@dataclass(frozen=True, eq=False)
class Distribution:
    """Probabilities of the intervals (starts, stops], which are points if their ends are equal.

    Attributes:
        gap: The largest directional derivative of the mean log likelihood towards one interval. It
            is zero at the maximum, and elsewhere bounds the shortfall from the maximum.
    """

    starts: Floats
    stops: Floats
    masses: Floats
    log_likelihood: float
    gap: float
    iterations: int

    @property
    def converged(self) -> bool:
        return self.gap <= TOLERANCE


def fit_npmle(lower: Floats, upper: Floats, weights: Floats) -> Distribution:
    """Alternate self-consistency and convex-minorant steps until the optimum is certified."""
    starts, stops, line, counts = _innermost(lower, upper, weights)
    shares, masses = counts / counts.sum(), np.full(len(starts), 1 / len(starts))
    iterations = 0
    while True:
        chances = line.accrued(masses)
        slopes = line.total_at_risk(shares / chances)
        if slopes.max() - 1 <= TOLERANCE or iterations == MAX_ITERATIONS:
            break
        masses = _minorant_step(line, shares, masses * np.maximum(slopes, 0))
        iterations += 1
    kept, likelihood = masses > 0, float(counts @ np.log(chances))
    gap = max(float(slopes.max() - 1), 0.0)
    return Distribution(starts[kept], stops[kept], masses[kept], likelihood, gap, iterations)


def _innermost(
    lower: Floats, upper: Floats, weights: Floats
) -> tuple[Floats, Floats, Timeline, Floats]:
    """Turnbull's innermost intervals, the run of them that each distinct row covers, and counts.

    The runs are a `Timeline` in which a row is "at risk" in the intervals that it covers.
    """
    ends, places = distinct(np.concatenate([lower, upper]))
    # An open left end sorts just after its own time, and an exact time at it.
    opens, closes = 2 * places[: len(lower)] + (lower < upper), 2 * places[len(lower) :]
    left, right = np.flatnonzero(np.bincount(opens)), np.flatnonzero(np.bincount(closes))
    next_close = right[np.searchsorted(right, left)]
    innermost = np.diff(next_close, append=np.inf) > 0
    left, right = left[innermost], next_close[innermost]
    first, last = np.searchsorted(left, opens), np.searchsorted(right, closes, "right") - 1
    runs, kinds = np.unique(first * len(left) + last, return_inverse=True)
    first, last = np.divmod(runs, len(left))
    counts = np.bincount(kinds, weights).astype(np.float64)
    return ends[left // 2], ends[right // 2], Timeline(ends[right // 2], last, first), counts


def _minorant_step(line: Timeline, shares: Floats, masses: Floats) -> Floats:
    """A diagonal Newton step on the distribution function, kept monotone and uphill."""
    from scipy.optimize import isotonic_regression

    assert line.first is not None
    size, chances = len(masses), line.accrued(masses)
    # A row's chance is F(right end) − F(left end), so its derivatives go to those two values of F.
    left, right, first, second = line.first, line.last + 1, shares / chances, shares / chances**2
    score = (np.bincount(right, first) - np.bincount(left, first, size + 1))[1:-1]
    information = (np.bincount(right, second) + np.bincount(left, second, size + 1))[1:-1]
    newton = np.cumsum(masses)[:-1] + score / information
    target = isotonic_regression(newton, weights=information).x
    move = np.diff(np.clip(target, 0, 1), prepend=0, append=1) - masses
    change = line.accrued(move) / chances
    for step in 0.5 ** np.arange(20):
        # Subtracting the change in total mass cancels rounding that would swamp a tiny gain.
        if step * change.min() > -0.999 and shares @ np.log1p(step * change) >= step * move.sum():
            return masses + step * move
    return masses
