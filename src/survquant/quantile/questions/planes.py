"""A fit over all taus, read as each person's distribution of the time to the event."""

from dataclasses import dataclass, replace

import numpy as np

from survquant.arrays import Bools, Floats
from survquant.io.saved_models import saveable
from survquant.quantile.coefficients import Coefficients, joint_drift


def even_taus(low: float, high: float, count: int) -> Floats:
    """Taus that are evenly spaced in standard errors, so closer together near 0 and 1."""
    return np.sin(np.linspace(np.arcsin(np.sqrt(low)), np.arcsin(np.sqrt(high)), count)) ** 2


@dataclass(frozen=True, eq=False)
class Percentiles:
    """Fitted percentiles, as cells of tau by people.

    Attributes:
        values: The percentiles. Those that lie before or after all that was seen are infinite.
        starts: For each person, the time from which the distribution is known.
        ends: For each person, the time up to which the distribution is known.
    """

    values: Floats
    starts: Floats
    ends: Floats


@saveable
@dataclass(frozen=True, eq=False)
class Planes:
    """One fitted plane for each cell of tau. The cells lie between `edges`, from 0 to 1.

    Attributes:
        pivot: An undetermined percentile counts as -inf below this tau, and as inf above it.
        rests: Whether, when a group's percentile first becomes undetermined, the stored plane
            passes through the group's last censored time. Its curve is then known up to that time.
    """

    edges: Floats
    coefficients: Coefficients
    pivot: float
    rests: bool

    @property
    def widths(self) -> Floats:
        return np.diff(self.edges)

    def mirrored(self) -> "Planes":
        """The planes of minus the response."""
        flipped = self.coefficients[::-1]
        negated = replace(flipped, values=-flipped.values)
        return Planes(1 - self.edges[::-1], negated, 1 - self.pivot, self.rests)

    def missing(self, taus: Floats) -> Floats:
        """What an undetermined percentile counts as, at each tau."""
        return np.where(taus < self.pivot, -np.inf, np.inf)

    def percentiles(self, x: Floats) -> Percentiles:
        values = self.coefficients.combine(x)
        lost, missing = np.isnan(values), self.missing(self.edges[:-1])
        early = np.count_nonzero(missing < 0)
        ends = self._limit(x, values, lost, slice(early, None), 1)
        starts = -self._limit(x, values, lost, slice(early - 1, None, -1), -1) if early else None
        np.copyto(values, missing[:, None], where=lost)
        return Percentiles(values, np.full(len(x), -np.inf) if starts is None else starts, ends)

    def share_below(self, percentiles: Floats, times: Floats | float) -> Floats:
        """For each person, the share of taus whose percentile is at most a time."""
        shares = np.einsum("k,ki->i", self.widths, percentiles <= times)
        return np.where(shares > 1 - 1e-9, 1, shares)

    def _limit(self, x: Floats, values: Floats, lost: Bools, cells: slice, sign: int) -> Floats:
        """`sign` times the last (1) or first (-1) time at which each person's curve is known."""
        if not lost[cells].any():
            return np.full(len(x), np.inf)
        furthest = sign * (np.fmax if sign > 0 else np.fmin).reduce(values, axis=0)
        if self.rests:
            resting = self.coefficients.values[cells][lost[cells].argmax(axis=0)]
            furthest = np.fmax(furthest, sign * np.einsum("ik,ik->i", x, resting))
        return np.where(lost[cells].any(axis=0), np.fmax(furthest, -np.inf), np.inf)

    def turning_edges(self) -> Floats:
        """The edges of the cells on either side of a change in what is determined."""
        drift = self.coefficients.drift @ np.linalg.inv(self.coefficients.whitening).T
        state = np.column_stack([drift, np.isnan(self.coefficients.values[:, 0])])
        turns = np.flatnonzero(np.abs(np.diff(state, axis=0)).max(axis=1) > 1e-6)
        return self.edges[np.concatenate([turns, turns + 1, turns + 2])]

    def on(self, edges: Floats, place: float = 0.5) -> "Planes":
        """Wider cells, each with the plane that lies a fraction `place` of the way through it."""
        inside = edges[:-1] + place * np.diff(edges)
        cells = (np.searchsorted(self.edges, inside, "right") - 1).clip(max=len(self.edges) - 2)
        return replace(self, edges=edges, coefficients=self.coefficients[cells])


def join_planes(taus: Floats, fitted: Coefficients, pivot: float, cells: int = 2_000) -> Planes:
    """Interpolate coefficients between taus, and extend them to 0 or 1 if within one step."""
    inner = even_taus(taus[0], taus[-1], cells)
    place = np.interp((inner[1:] + inner[:-1]) / 2, taus, np.arange(len(taus)))
    place = np.concatenate([[0], place, [len(taus) - 1]])
    below, above = np.floor(place).astype(int), np.ceil(place).astype(int)
    share = (place - below)[:, None]
    values = (1 - share) * fitted.values[below] + share * fitted.values[above]
    edges = np.concatenate([[0], inner, [1]])
    values[0] = values[0] if taus[0] < taus[1] - taus[0] else np.nan
    values[-1] = values[-1] if 1 - taus[-1] < taus[-1] - taus[-2] else np.nan
    drift = joint_drift(fitted.drift[below], fitted.drift[above])
    return Planes(edges, Coefficients(values, drift, fitted.whitening), pivot, rests=False)
