"""The arithmetic of the special terms: weighted summaries, splines and cut points."""

from itertools import pairwise

import numpy as np

from survquant.arrays import Floats
from survquant.data.columns import Factor

# Harrell's placement: the outer knots at these percentiles, the others evenly between.
_OUTER_KNOT = {3: 0.1, 4: 0.05, 5: 0.05, 6: 0.05}


def mean_and_sd(values: Floats, counts: Floats) -> tuple[float, float]:
    """The mean and standard deviation of values that each occur `counts` times."""
    mean = np.average(values, weights=counts)
    return float(mean), float(np.sqrt(counts @ (values - mean) ** 2 / (counts.sum() - 1)))


def sample_quantiles(values: Floats, counts: Floats, shares: Floats) -> Floats:
    """Interpolated quantiles, as NumPy would give for each value repeated `counts` times."""
    order = np.argsort(values)
    ordered, ends = values[order], np.cumsum(counts[order])
    position = shares * max(ends[-1] - 1, 0)
    below = np.floor(position)
    low, high = (
        ordered[np.searchsorted(ends, rank, side="right").clip(max=len(values) - 1)]
        for rank in (below, below + 1)
    )
    return low + (position - below) * (high - low)


def knot_shares(knots: int) -> Floats:
    outer = _OUTER_KNOT.get(knots, 0.025)
    return np.linspace(outer, 1 - outer, knots)


def restricted_cubic(x: Floats, knots: Floats, restrict: str) -> Floats:
    """A cubic spline basis that is linear beyond the outer knot on the restricted sides.

    The first column is x itself, so the others test non-linearity. With both sides
    restricted, the coefficients are those of R's `rms::rcs` and Stata's `mkspline, cubic`.
    """
    distance = x[:, None] - knots
    cubes = np.maximum(-distance if restrict == "right" else distance, 0) ** 3
    cubes /= (knots[-1] - knots[0]) ** 2
    if restrict == "both":
        reach = (knots[-1] - knots[:-2]) / (knots[-1] - knots[-2])
        cubes = cubes[:, :-2] - cubes[:, [-2]] * reach + cubes[:, [-1]] * (reach - 1)
    return np.column_stack([x, cubes])


def bands(x: Floats, breaks: Floats, labels: tuple[str, ...]) -> Factor:
    """The band of each value. A value on a break belongs to the band below, as in R."""
    return Factor(np.where(np.isnan(x), -1, np.searchsorted(breaks, x)), labels)


def band_labels(breaks: Floats) -> tuple[str, ...]:
    edges = [f"{edge:.15g}" for edge in breaks]
    inner = (f">{low} to {high}" for low, high in pairwise(edges))
    return (f"<={edges[0]}", *inner, f">{edges[-1]}")
