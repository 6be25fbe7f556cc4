"""Applies the rule for few events and few clusters to a quantile regression."""

from dataclasses import dataclass, replace

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.data.cohort import Cohort
from survquant.inference.few_events import (
    FEWEST_EVENTS,
    Headcount,
    has_enough_around,
    share_on_rarer_side,
)
from survquant.inference.few_units import Leverage, Method
from survquant.inference.replicates import Resampled
from survquant.inference.units import Units
from survquant.inference.wald import Student
from survquant.io.saved_models import saveable
from survquant.quantile.coefficients import Coefficients


@saveable
@dataclass(frozen=True, eq=False)
class Evidence:
    """The independent units and the subjects behind any combination of a model's coefficients.

    Attributes:
        method: The bias of the bootstrap variance. It is too low, like the sandwich's, when
            clusters are reweighted, and unbiased when subjects are.
        mean: The mean row of the design.
        unseen: The value given to a percentile that is not reached: inf under right censoring, -inf
            under left censoring, and NaN under interval censoring.
    """

    leverage: Leverage
    everyone: Headcount
    method: Method
    mean: Floats
    unseen: float

    @classmethod
    def of(cls, cohort: Cohort) -> "Evidence":
        units = Units.of(cohort)
        everyone = Headcount.exact(cohort.x, units.counts())
        shared = units.clustered and len(units) < cohort.sample.subjects
        method: Method = "sandwich" if shared else "unbiased"
        mean = np.average(cohort.x, 0, cohort.weights)
        unseen = {"left": -np.inf, "interval": np.nan}.get(cohort.outcome.kind, np.inf)
        return cls(Leverage.of(cohort.x, units), everyone, method, mean, unseen)

    def combine(self, replicates: Coefficients, rows: Floats) -> Floats:
        """Each row's combination of the replicates, infinite where a replicate leaves it open."""
        if not replicates.drift.any():
            return replicates.combine(rows)
        # The drift's sign is arbitrary. Orient it to raise the percentile at the mean row, since
        # the subjects whom it moves have percentiles beyond the follow-up.
        along = (replicates.drift @ rows.T) * (replicates.drift @ self.mean)[..., None]
        # A row that could be a subject (intercept 1, leverage at most 1) is a percentile and not a
        # contrast. It can only lie on the censored side, however many groups are undetermined.
        root = self.leverage.root
        whitened, constant = rows @ root, self.mean @ root / np.sum((self.mean @ root) ** 2)
        is_subject = np.isclose(whitened @ constant, 1) & (np.sum(whitened**2, axis=1) <= 1)
        return replicates.combine(rows, np.where(is_subject | (along > 0), 1, -1) * self.unseen)

    def student(self, rows: Floats) -> Student:
        return self.leverage.student(rows, self.method)

    def joint_student(self, rows: Floats) -> Student:
        return self.leverage.joint_student(rows, self.method)


@saveable
@dataclass(frozen=True, eq=False)
class Sides:
    """At each tau, the events up to the fitted percentiles and the subjects at risk after them.

    Attributes:
        shares: The share of the subjects that is expected on the side that has fewer.
    """

    shares: Floats
    evidence: Evidence
    below: tuple[Headcount, ...]
    above: tuple[Headcount, ...]

    @classmethod
    def of(cls, cohort: Cohort, taus: Floats, planes: Floats) -> "Sides":
        """`planes` has the coefficients at each tau."""
        (lower, upper), entry = cohort.outcome.bounds(), cohort.outcome.entry
        units, bounded = Units.of(cohort), np.isfinite(lower) & np.isfinite(upper)
        below, above = [], []
        for plane in planes:
            fitted = cohort.x @ plane
            rounding = 1e-9 * np.abs(fitted).mean()
            before, after = fitted - rounding, fitted + rounding
            # An event known only to lie in an interval around the percentile is on both sides.
            early = (upper <= after) | (bounded & (lower < before))
            late = (upper > after) & (bounded | (lower >= before))
            if entry is not None:
                late &= entry <= after
            below.append(Headcount.of(cohort.x.__getitem__, np.flatnonzero(early), units, power=1))
            above.append(Headcount.of(cohort.x.__getitem__, np.flatnonzero(late), units, power=1))
        shares = share_on_rarer_side(taus, units.oversampling(cohort.outcome.event))
        return cls(shares, Evidence.of(cohort), tuple(below), tuple(above))

    def __getitem__(self, taus: Ints | list[int]) -> "Sides":
        below, above = (tuple(side[at] for at in taus) for side in (self.below, self.above))
        return replace(self, shares=self.shares[taus], below=below, above=above)

    def have_enough(self, rows: Floats) -> Bools:
        """As taus by rows, whether each combination of the coefficients can have an interval."""
        fewest = (np.array([one.least for one in side]) for side in (self.below, self.above))
        if has_enough_around(self.evidence.everyone.least * self.shares, *fewest).all():
            return np.ones((len(self.shares), len(rows)), dtype=bool)
        below, above = (
            np.array([one.behind(rows) for one in side]) for side in (self.below, self.above)
        )
        size = self.evidence.everyone.behind(rows)
        return has_enough_around(size * self.shares[:, None], below, above)

    def testable(self, at: int, rows: Floats) -> Floats:
        """The combinations of `rows` that have enough subjects to be tested, at tau number `at`."""
        rows = self.evidence.everyone.supported(rows, FEWEST_EVENTS / self.shares[at])
        return self.above[at].supported(
            self.below[at].supported(rows, FEWEST_EVENTS), FEWEST_EVENTS
        )

    def resampled(self, estimate: Floats, draws: Floats, rows: Floats) -> Resampled:
        """Estimates as taus by rows, with NaN replicates where too few subjects support them."""
        trusted = np.where(self.have_enough(rows), draws, np.nan)
        return Resampled(estimate, trusted, self.evidence.student(rows))
