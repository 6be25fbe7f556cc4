"""The information on the groups' effects, without a matrix over the groups.

H = diag(E) − Σ d p p', where E has the groups' expected events, and each risk set has d events and
the groups' shares p of its risk. The shares change slowly with time, so the sum is taken over a few
periods with each one's mean shares: it is then NN' for a narrow N, which Woodbury's identity
inverts. What the periods miss is put back on the diagonal, which is therefore exact.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from survquant.arrays import Floats
from survquant.hazards.frailty.group_layout import GroupLayout
from survquant.hazards.sweep import Layer, Sweep, sum_over_rows


@dataclass(frozen=True, eq=False)
class GroupInformation:
    """I + θH at one set of risks.

    Attributes:
        variance: θ.
        expected: E.
        shared: N, as groups by the periods of their bloc.
        missed: The diagonal of Σ d p p' − NN'.
    """

    grouping: GroupLayout
    variance: float
    expected: Floats
    shared: Floats
    missed: Floats

    @classmethod
    def of(cls, sweep: Sweep, grouping: GroupLayout, variance: float) -> "GroupInformation":
        sums, count = _by_piece(sweep, grouping), len(grouping)
        events = grouping.period_events[grouping.blocs]
        cells = grouping.piece_groups * events.shape[1] + grouping.piece_periods
        by_period = np.bincount(cells, sums[:, 0], events.size).reshape(events.shape)
        shared = by_period / np.sqrt(np.where(events > 0, events, 1))
        squares = np.bincount(grouping.piece_groups, sums[:, 1], count)
        missed = (squares - np.einsum("gk,gk->g", shared, shared)).clip(0)
        return cls(grouping, variance, by_period.sum(axis=1), shared, missed)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out the sparse matrices, which `load` does not admit."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _shrunk(self) -> tuple[csr_array, csr_array]:
        """N over 1 + θE, with a column for every period of every bloc, and its transpose."""
        count, periods = self.shared.shape
        columns = self.grouping.blocs[:, None] * periods + np.arange(periods)
        values = self.shared / (1 + self.variance * self.expected)[:, None]
        matrix = csr_array(
            (values.ravel(), columns.ravel(), np.arange(count + 1) * periods),
            (count, self.grouping.period_events.size),
        )
        return matrix, matrix.T

    @cached_property
    def _cores(self) -> Floats:
        """For each bloc, the matrix over its periods that Woodbury's identity inverts."""
        periods = self.shared.shape[1]
        products = (self._shrunk[1] @ self.shared).reshape(-1, periods, periods)
        return np.eye(periods) - self.variance * products

    @cached_property
    def _inverse_cores(self) -> Floats:
        return np.asarray(np.linalg.inv(self._cores), np.float64)

    def roughly_divide(self, right: Floats) -> Floats:
        """(I + θH)⁻¹ times some columns, with the periods' H."""
        by_period = (self._shrunk[1] @ right).reshape(*self._cores.shape[:2], -1)
        solved = (self._inverse_cores @ by_period).reshape(-1, right.shape[1])
        alone = right / (1 + self.variance * self.expected)[:, None]
        return alone + self.variance * (self._shrunk[0] @ solved)

    def log_determinant(self) -> float:
        """Of I + θH."""
        alone = np.log1p(self.variance * (self.expected - self.missed).clip(0)).sum()
        return float(alone + np.linalg.slogdet(self._cores)[1].sum())

    def lone_precisions(self) -> Floats:
        """One over the variance of each group's log rate, from its frailty and its events together.

        For a large group it is near 1/θ.
        """
        own = (self.expected - self.missed).clip(0)
        return own / (1 + self.variance * own)

    def precisions(self) -> Floats:
        """The same, less what goes into estimating the baseline: the diagonal of H (I + θH)⁻¹."""
        solved = self._shrunk[0] @ self._inverse_cores.reshape(-1, self.shared.shape[1])
        common = np.einsum("gk,gk->g", solved, self.shared) / (1 + self.variance * self.expected)
        return (self.lone_precisions() - common).clip(0)


def _by_piece(sweep: Sweep, grouping: GroupLayout) -> Floats:
    """Σ d p and Σ d p² over each piece's risk sets, where p is its group's share."""
    risk, problem = next(sweep.layers()).risk, sweep.problem
    layers = (Layer(band, risk, None) for band in grouping.row_pieces.bands(sweep.log_risk))
    at_risk = sum_over_rows(layers, np.empty((len(risk), 0)))[0]
    steps, sums = problem.deaths / sweep.total, np.zeros((len(at_risk), 2))
    values = np.column_stack([np.ones(len(steps)), 1 / sweep.total])
    if (tied := problem.tied) and (efron := sweep.efron):
        # As tied events leave, a group with the risk R, of which D is theirs, has the share
        # (R + c (ρR − D)) / total. The mean of c is `relief`.
        share, relief, square = efron.share, efron.relief, efron.variance + efron.relief**2
        values[tied.sets, 0] += share * relief
        values[tied.sets, 1] *= 1 + share * (2 * relief + share * square)
        rows = tied.spans.rows
        pieces, ties = grouping.row_pieces.last[rows], tied.spans.last[rows]
        dying = np.bincount(pieces, risk[rows])[pieces]
        step, total = risk[rows] * steps[tied.sets][ties], sweep.total[tied.sets][ties]
        second = dying / at_risk[pieces] * square[ties] - 2 * (relief + share * square)[ties]
        sums[:, 0] = np.bincount(pieces, -step * relief[ties], len(sums))
        sums[:, 1] = np.bincount(pieces, step * second / total, len(sums))
    grouping.piece_sets.sum_over_sets(at_risk, steps, values, sums)
    sums[:, 1] *= at_risk
    return sums
