"""The independent units of a cohort, and the variances that treat them as such."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.data.cohort import Cohort
from survquant.data.estimation import Estimation
from survquant.inference.parallel import parallel_map, with_progress

# A threshold on a count is multiplied by this, so that a count of 2.999999999 passes for 3.
SLACK = 1 - 1e-7
# If leaving out a unit leaves less than this share of the information on a parameter, the refit has
# no finite estimate of it.
NOTHING_LEFT = 1e-6
# A unit that is left out keeps a trace of its weight, so that no risk set becomes empty.
_TRACE = 1e-9
_ROWS_WORTH_A_THREAD = 20_000


@dataclass(frozen=True, eq=False)
class Units:
    """Clusters if the user named any, or else subjects, or else rows.

    Attributes:
        rows: The number of rows.
        codes: The unit of each row, counted from 0, or None if each row is its own.
        weights: Each row's case weight, or None if all are 1.
        sampled: Whether those are sampling weights, rather than counts of subjects.
        clustered: Whether the units are clusters. All copies of a row then stay in its cluster.
        dependent: Whether weights, clusters or repeated events rule out a model's own variance.
        shares: Each row's share of its subject's follow-up, if subjects have several rows.
        estimation: How the weights were estimated, if they were.
    """

    rows: int
    codes: Ints | None = None
    weights: Floats | None = None
    sampled: bool = False
    clustered: bool = False
    dependent: bool = False
    shares: Floats | None = None
    estimation: Estimation | None = None

    @classmethod
    def of(cls, cohort: Cohort, events: np.ndarray | None = None) -> "Units":
        """`events` marks the rows that count as events, if not those of the outcome."""
        dependent = cohort.sampled or cohort.clustered
        # Cutting a subject's follow-up into several rows makes no dependence. Several events do.
        if not dependent and cohort.subjects is not None:
            failing = cohort.subjects[cohort.outcome.event if events is None else events]
            dependent = bool(np.bincount(failing, minlength=1).max() > 1)
        flags, shares = (cohort.sampled, cohort.clustered, dependent), None
        if cohort.subjects is not None and cohort.outcome.entry is not None:
            # An entry at minus infinity, the log of zero, gives an infinite length. Capping it
            # makes that row's share 1 instead of NaN.
            lengths = np.minimum(cohort.outcome.time - cohort.outcome.entry, 1e100)
            shares = lengths / np.bincount(cohort.subjects, lengths)[cohort.subjects]
        return cls(
            len(cohort.rows), cohort.clusters, cohort.weights, *flags, shares, cohort.estimation
        )

    def __getitem__(self, rows: Ints | slice) -> "Units":
        """The units of some rows, or of the same rows in another order."""
        weights, shares = (
            None if part is None else part[rows] for part in (self.weights, self.shares)
        )
        codes = None
        if self.codes is not None:
            kept = self.codes[rows]
            codes = (np.cumsum(np.bincount(kept) > 0) - 1)[kept]
        count = len(range(self.rows)[rows] if isinstance(rows, slice) else rows)
        estimation = self.estimation and self.estimation[rows]
        return replace(
            self, rows=count, codes=codes, weights=weights, shares=shares, estimation=estimation
        )

    def __len__(self) -> int:
        return self.rows if self.codes is None else int(self.codes.max()) + 1

    def case_weights(self) -> Floats:
        return np.ones(self.rows) if self.weights is None else self.weights

    def sizes(self) -> Floats:
        """The weight of subjects in each row. Splitting a subject's follow-up adds none."""
        return self.case_weights() if self.shares is None else self.case_weights() * self.shares

    def unit_weights(self) -> Floats:
        """The sampling weight of each unit's rows, on average, or 1 if there are none."""
        if not self.sampled:
            return np.broadcast_to(1.0, len(self))
        return self.totals(self.sizes() * self.case_weights()) / self.totals(self.sizes())

    def counts(self) -> Floats:
        """How many observed subjects each row stands for. Sampling weights count nobody twice."""
        if self.sampled or self.weights is None:
            return np.broadcast_to(1.0, self.rows)
        return self.weights

    @cached_property
    def copies(self) -> Floats:
        """How many independent units, all alike, each unit stands for under frequency weights."""
        if self.weights is None or self.sampled or self.clustered:
            return np.broadcast_to(1.0, len(self))
        if self.codes is None:
            return self.weights
        largest = np.zeros(len(self))
        np.maximum.at(largest, self.codes, self.weights)
        return largest

    def effective_count(self) -> float:
        """Kish's number of equally weighted units that would be as precise as these."""
        if not self.sampled:
            return float(self.copies.sum())
        return effective_size(self.unit_weights())

    def typical_weight(self, events: Bools) -> float:
        """The factor by which sampling weights inflate a model-based chi-square statistic.

        It is Σw² / Σw over the events, or over all rows if there are none.
        """
        if self.weights is None or not self.sampled:
            return 1.0
        weights = self.weights[events] if events.any() else self.weights
        return float(weights @ weights / weights.sum())

    def oversampling(self, events: Bools) -> float:
        """How many times more heavily than others the events were sampled, as in a case-cohort."""
        if self.weights is None or not self.sampled or not events.any():
            return 1.0
        return max(
            float(np.average(self.weights, weights=self.shares) / self.weights[events].mean()), 1
        )

    def totals(self, parts: Floats) -> Floats:
        """Sum the rows of each unit."""
        if self.codes is None:
            return parts
        if parts.ndim == 1:
            return np.bincount(self.codes, parts).astype(np.float64, copy=False)
        totals = np.empty((len(self), parts.shape[1]))
        for at, column in enumerate(parts.T):
            totals[:, at] = np.bincount(self.codes, column)
        return totals

    def influences(self, parts: Floats) -> Floats:
        """Each unit's influence on some estimates, from the weighted parts of its rows.

        With estimated weights, a unit also has an influence through everybody's weights. So may
        units that have no row here, and a few more entries at the end then stand for them.
        """
        totals = self.totals(parts)
        if self.estimation is None:
            return totals
        influences = self.moves @ (self.estimation.slopes.T @ parts)
        influences[: len(totals)] += totals
        return influences

    @property
    def moves(self) -> Floats:
        """Each unit's influence on the model of the weights, in the order of `influences`."""
        assert self.estimation is not None
        return self.estimation.unit_moves(self.codes)

    def of_rows(self, values: np.ndarray) -> np.ndarray:
        """For each row, the value of its unit."""
        return values if self.codes is None else values[self.codes]

    def covariance(self, totals: Floats) -> Floats:
        """The covariance of a sum over independent units, from their `influences`."""
        if self.weights is None or self.sampled or self.clustered:
            return totals.T @ totals
        return (totals.T / self.copies) @ totals

    def jackknife(
        self, influence: Floats, change: Callable[[Floats], Floats], refitted: Ints
    ) -> Floats:
        """Each unit's jackknife deviation, scaled so that `covariance` applies to it.

        Args:
            influence: Each unit's first-order influence on the estimates, used as it is for the
                units that are not refitted.
            change: A function from case weights to the change in the estimates under them.
            refitted: The units to leave out in turn.
        """
        weights, copies = self.case_weights(), self.copies
        codes = self.of_rows(np.arange(len(self)))
        moves = None if self.estimation is None else self.moves

        def leave_out(unit: int) -> Floats:
            kept = max(1 - 1 / copies[unit], _TRACE)
            without = np.where(codes == unit, weights * kept, weights)
            if self.estimation is not None and moves is not None:
                without *= self.estimation.reweighting(-moves[unit])
            return -copies[unit] * change(without)

        apply = parallel_map if self.rows > _ROWS_WORTH_A_THREAD else map
        deviations = influence.copy()
        found = with_progress(apply(leave_out, refitted.tolist()), "Jackknife", len(refitted))
        for unit, deviation in zip(refitted, found, strict=True):
            deviations[unit] = deviation
        count = copies.sum()
        own = deviations[: len(self)]
        own -= np.outer(copies, own.sum(axis=0) / count)
        return deviations * np.sqrt((count - 1) / count)


def effective_size(weights: Floats) -> float:
    """Kish's number of equal weights that would be as precise as these sampling weights."""
    return float(weights.sum() ** 2 / np.sum(weights**2))
