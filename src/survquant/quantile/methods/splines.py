"""Natural cubic splines, held by their values at the knots so that each row can have its own."""

from dataclasses import dataclass

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.data.splines_and_bands import sample_quantiles


@dataclass(frozen=True, eq=False)
class Splines:
    """Natural cubic splines on shared knots, which go on as straight lines beyond them.

    Attributes:
        values: Splines by knots.
        curvatures: The second derivatives at the knots.
    """

    knots: Floats
    values: Floats
    curvatures: Floats

    def _locate(self, u: Floats) -> tuple[Ints, Floats, Floats, Floats, Floats]:
        """Each time's knot interval, and the weights of the values and curvatures at its ends."""
        cell = (np.searchsorted(self.knots, u) - 1).clip(0, len(self.knots) - 2)
        gap = np.diff(self.knots)[cell]
        after = (u - self.knots[cell]) / gap
        near = after.clip(0, 1)
        far, beyond, size = 1 - near, after - near, gap * gap / 6
        left = (far * (far * far - 1) - beyond * (3 * far * far - 1)) * size
        right = (near * (near * near - 1) + beyond * (3 * near * near - 1)) * size
        return cell, 1 - after, after, left, right

    def at(self, u: Floats, which: Ints) -> Floats:
        """Spline number `which[i]` at time `u[i]`, for each i."""
        cell, before, after, left, right = self._locate(u)
        place = which * len(self.knots) + cell
        values, curvatures = self.values.ravel(), self.curvatures.ravel()
        line = values[place] * before + values[place + 1] * after
        return line + curvatures[place] * left + curvatures[place + 1] * right

    def all_at(self, u: Floats) -> Floats:
        """Times by splines. An infinite time counts as zero."""
        cell, *shares = self._locate(np.where(np.isfinite(u), u, 0))
        rows, count = np.arange(len(u)), len(self.knots)
        weights = np.zeros((len(u), 2 * count))
        for offset, share in zip((0, 1, count, count + 1), shares, strict=True):
            weights[rows, cell + offset] = share
        return weights @ np.hstack([self.values, self.curvatures]).T

    def rises(self) -> Floats:
        """How much each spline rises over each half of a gap between knots, and beyond the ends."""
        knots = np.pad(self.knots, 1, "reflect", reflect_type="odd")
        halves = np.interp(np.arange(1, 2 * len(knots) - 2) / 2, np.arange(len(knots)), knots)
        return np.diff(self.all_at(halves), axis=0)

    def combined(self, coefficients: Floats) -> "Splines":
        return Splines(self.knots, coefficients @ self.values, coefficients @ self.curvatures)


def quantile_knots(values: Floats, counts: Floats, most: int, least_gap: float) -> Floats:
    """Knots at quantiles, whose levels lie closer together in the tails. Ties leave fewer."""
    shares = np.sin(np.pi / 2 * (np.arange(most) + 0.5) / most) ** 2
    knots = sample_quantiles(values, counts, shares)
    return knots[np.diff(knots, prepend=-np.inf) > least_gap]


def natural_splines(knots: Floats) -> tuple[Splines, Floats]:
    """The splines 1 and u, then others from smooth to rough; and the roughness of each.

    Roughness sums, over the knots, the squared change in slope times the local spacing. So a curve
    may turn more sharply where the knots, like the data, lie close together.
    """
    gaps, count = np.diff(knots), len(knots)
    turns = np.diff(np.diff(np.eye(count), axis=0) / gaps[:, None], axis=0)
    spacing = np.sqrt(gaps[1:] * gaps[:-1])
    _, sizes, axes = np.linalg.svd(turns * spacing[:, None], full_matrices=False)
    values = np.vstack([np.ones(count), knots, axes[::-1] * np.sqrt(count)])
    band = np.diag(gaps[1:] + gaps[:-1]) / 3
    band += (np.diag(gaps[1:-1], 1) + np.diag(gaps[1:-1], -1))[: count - 2, : count - 2] / 6
    curvatures = np.pad(np.linalg.solve(band, turns @ values.T).T, ((0, 0), (1, 1)))
    return Splines(knots, values, curvatures), np.append([0, 0], count * sizes[::-1] ** 2)
