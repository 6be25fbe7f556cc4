"""The scores of the rank tests, and their model-based and robust covariances."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from survquant.arrays import Floats
from survquant.curves.event_counts import ratio
from survquant.curves.group_risk_sets import GroupRiskSets, risk_sets
from survquant.data.cohort import Cohort
from survquant.errors import InputError
from survquant.inference.few_units import are_few, heaviest
from survquant.inference.units import Units
from survquant.inference.wald import ChiSquare, wald_test


@dataclass(frozen=True)
class TimeWeight:
    """An event time's weight: (number at risk)^at_risk × S(t−)^early × (1 − S(t−))^late."""

    early: float = 0.0
    late: float = 0.0
    at_risk: float = 0.0


def cohort_risk_sets(cohort: Cohort) -> GroupRiskSets:
    """The risk sets of a cohort whose groups are to be compared."""
    outcome = cohort.outcome
    if cohort.groups is None or len(cohort.groups.levels) < 2:
        raise InputError("A test needs two or more groups on the formula's right side.")
    return risk_sets(
        outcome.time,
        outcome.event.astype(np.int64) if outcome.cause is None else outcome.cause,
        cohort.groups.codes,
        causes=max(len(outcome.causes), 1),
        entry=outcome.entry,
        weights=cohort.weights,
        strata=None if cohort.strata is None else cohort.strata.codes,
    )


def compare_groups(scores: Floats, covariance: Floats) -> ChiSquare:
    """Test scores that sum to zero, leaving out groups whose variance is only rounding error."""
    variances = np.diag(covariance)
    kept = np.flatnonzero(variances > 1e-20 * variances.max())
    if len(kept) < 2:
        return ChiSquare(np.nan, 0)
    kept = np.delete(kept, np.argmax(variances[kept]))
    return wald_test(scores[kept], covariance[np.ix_(kept, kept)])


@dataclass(frozen=True, eq=False)
class RankScores:
    """Observed minus expected events, and the terms at each event time that they are summed from.

    There is a score for each group, or with `doses` one score, which sums the groups' scores times
    their doses. Only that one score may be taken under several weights of time.

    Attributes:
        shares: Each group's share of those at risk.
        events: The events of all groups.
        by_time: The weight of each time, with a row for each of `weights`.
    """

    sets: GroupRiskSets
    weights: Sequence[TimeWeight]
    doses: Floats | None
    shares: Floats
    events: Floats
    by_time: Floats

    @classmethod
    def of(
        cls, cohort: Cohort, weights: Sequence[TimeWeight], doses: Floats | None
    ) -> "RankScores":
        sets = cohort_risk_sets(cohort)
        at_risk, events = sets.at_risk.sum(axis=0), sets.events[0].sum(axis=0)
        survival = np.ones(1)
        if any(weight.early or weight.late for weight in weights):
            survival = sets.previous(sets.accumulate(1 - events / at_risk, product=True), 1.0)
        by_time = [
            at_risk**w.at_risk * survival**w.early * (1 - survival) ** w.late for w in weights
        ]
        return cls(sets, weights, doses, sets.at_risk / at_risk, events, np.array(by_time))

    def scores(self) -> Floats:
        by_group = (self.sets.events[0] - self.shares * self.events) @ self.by_time.T
        return by_group[:, 0] if self.doses is None else self.doses @ by_group

    def covariance(self, *, ties: bool) -> Floats:
        """The hypergeometric covariance of the scores."""
        events = self.events
        if ties:  # tied events are drawn without replacement, which shrinks the variance
            at_risk = self.sets.at_risk.sum(axis=0)
            events = events * ratio(at_risk - events, at_risk - np.minimum(events, 1))
        if self.doses is None:
            return self._between_groups(self.by_time[0] ** 2 * events)
        return (self.by_time * events * self._dose_variance()) @ self.by_time.T

    def _between_groups(self, counts: Floats) -> Floats:
        """The multinomial covariance of the groups' events, summed over the event times."""
        covariance = -(self.shares * counts) @ self.shares.T
        np.fill_diagonal(covariance, (self.shares * (1 - self.shares)) @ counts)
        return covariance

    def _dose_variance(self) -> Floats:
        """The variance of the dose among those at risk at each time."""
        assert self.doses is not None
        return np.sum(self.shares * (self.doses[:, None] - self.doses @ self.shares) ** 2, axis=0)

    def _slope(self) -> Floats:
        """The derivative of the scores' means with respect to the log hazard ratios they test."""
        if self.doses is None:
            return self._between_groups(self.by_time[0] * self.events)
        return np.diag(self.by_time @ (self.events * self._dose_variance()))

    def _log_ratios(self) -> Floats:
        """Peto's estimate of the log hazard ratios: one Newton step from zero."""
        return np.linalg.pinv(self._slope(), 1e-13, hermitian=True) @ self.scores()

    def as_two_groups(self, by_time: Floats) -> Floats:
        """Effective observed and expected events, for the doses below and above the mean.

        The rule for few events needs counts, and the plain totals overstate them: a small group at
        an extreme dose can carry a whole trend, and a weight on late times rests on few events. So
        each side's weighted sum of events is replaced by a Poisson count with the same skewness.
        """
        assert self.doses is not None
        expected = self.shares * self.events
        centred = self.doses - expected.sum(axis=1) @ self.doses / (self.events.sum() or 1)
        distance = np.array([-centred, centred]).clip(0)
        second, third = (distance**power @ (expected @ by_time**power) for power in (2, 3))
        scale = np.divide(second, third, np.zeros(2), where=third > 0)
        alike, excess = second * scale**2, distance @ ((self.sets.events[0] - expected) @ by_time)
        return np.array([(alike + scale * excess).clip(0), alike])

    def robust_covariance(self, cohort: Cohort, units: Units) -> Floats:
        """The covariance from the units' score residuals, or the jackknife's if units are few."""
        doses = np.eye(len(self.shares)) if self.doses is None else [self.doses]
        parts = np.column_stack(
            [
                units.influences(self._residuals(cohort, by_time, dose) * units.case_weights())
                for by_time in self.by_time
                for dose in doses
            ]
        )
        if not are_few(units):
            return units.covariance(parts)
        slope, estimate = self._slope(), self._log_ratios()

        def change(weights: Floats) -> Floats:
            refit = RankScores.of(replace(cohort, weights=weights), self.weights, self.doses)
            return slope @ (refit._log_ratios() - estimate)

        return units.covariance(units.jackknife(parts, change, heaviest(units)))

    def _residuals(self, cohort: Cohort, by_time: Floats, doses: Floats) -> Floats:
        """Each row's score residual, as in a Cox model of the dose with a coefficient of zero."""
        assert cohort.groups is not None
        line, failed = self.sets.line, np.flatnonzero(cohort.outcome.event)
        hazard = self.events / self.sets.at_risk.sum(axis=0)
        own, mean = doses[cohort.groups.codes], doses @ self.shares
        # A time adds nothing to the score if nobody survives it, or if all at risk have one dose.
        # Leaving such times out keeps the variance of a group that meets no other exactly zero.
        by_time = by_time * (hazard < 1) * (doses**2 @ self.shares > mean**2)
        residuals = line.accrued(hazard * by_time * mean) - own * line.accrued(hazard * by_time)
        steps = line.last[failed]
        residuals[failed] += by_time[steps] * (own[failed] - mean[steps])
        return residuals
