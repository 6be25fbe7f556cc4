"""Gray's (1988) test that groups have the same cumulative incidence of a cause."""

from dataclasses import dataclass

import numpy as np

from survquant.arrays import Floats
from survquant.curves.event_counts import ratio
from survquant.curves.group_risk_sets import GroupRiskSets
from survquant.curves.logrank_scores import compare_groups
from survquant.inference.few_events import allow_for_expected
from survquant.inference.wald import ChiSquare

_NO_TEST = ChiSquare(np.nan, 0)
_FEW_GROUPS = 8
_BLOCK = 96


def gray_tests(sets: GroupRiskSets, power: float) -> list[ChiSquare]:
    """Compare each cause's subdistribution hazards, weighted by (1 − pooled incidence)^power."""
    failures = sets.events.sum(axis=0)
    survival = sets.accumulate(1 - ratio(failures, sets.at_risk), product=True)
    before = sets.previous(survival, 1.0)
    if np.any((sets.at_risk > 0) & (before == 0)):  # only delayed entry can bring this about
        return [_NO_TEST] * len(sets.events)
    per_subject = ratio(before, sets.at_risk)
    sizes = ratio(1.0, per_subject)
    groups = _Groups(sets, survival, before, per_subject, sizes, sizes.sum(axis=0))
    return [groups.test(events, failures - events, power) for events in sets.events]


@dataclass(frozen=True, eq=False)
class _Groups:
    """What all causes share, with a row for each group and a column for each event time.

    Attributes:
        survival: Event-free survival, and `before` its value just before.
        per_subject: What one event adds to an incidence.
        sizes: The number at risk over `before`: how many would be followed had nobody had an event.
    """

    sets: GroupRiskSets
    survival: Floats
    before: Floats
    per_subject: Floats
    sizes: Floats
    total_size: Floats

    def test(self, events: Floats, others: Floats, power: float) -> ChiSquare:
        sets, total = self.sets, events.sum(axis=0)
        exposed = self.sizes * (1 - sets.previous(sets.accumulate(events * self.per_subject), 0.0))
        spared = 1 - sets.accumulate(total / self.total_size)
        stress = np.abs(sets.previous(spared, 1.0)) ** power
        expected = exposed * ratio(total, exposed.sum(axis=0))
        scores = (events - expected) @ stress
        covariance = self._covariance(total, others, spared, stress)
        if np.linalg.eigvalsh(covariance)[0] < -1e-9 * np.abs(covariance).max():
            return _NO_TEST  # the correction for ties can overshoot in tiny risk sets
        test = compare_groups(scores, covariance)
        return allow_for_expected(test, events.sum(axis=1), expected.sum(axis=1))

    def _covariance(self, total: Floats, others: Floats, spared: Floats, stress: Floats) -> Floats:
        """The scores' covariance. An event acts on them directly and through later risk sets."""
        rise, free = total / self.total_size, self.sets.previous(spared, 1.0)
        hazard = np.divide(rise, free, out=np.zeros(len(rise)), where=free != 0)
        shares, odds = self.sizes / self.total_size, ratio(spared, self.survival)
        own_spread = rise * self.per_subject * _untied(self.total_size * self.before, total)
        other_spread = (odds * self.per_subject) ** 2 * others * _untied(self.sets.at_risk, others)
        # An event in group g at time t moves the scores by d(t) + (1 − odds) L(t), and one of
        # another cause by a multiple of L(t). Here d is g's size times (g's indicator − shares),
        # and L sums d times the hazard over later times. Multiplied out, the covariance has terms
        # in d(t) d(t)' and in d(t) L(t)', which need no pass over all groups for each group.
        sets, through = self.sets, 1 - odds
        earlier = sets.previous(sets.accumulate(own_spread * through**2 + other_spread), 0.0)
        sizes = self.sizes * (stress * (shares.max(axis=0) < 1))  # d is 0 for a group on its own
        squared = (own_spread + earlier * hazard**2) * sizes**2
        first, second = (own_spread * through + earlier * hazard) * sizes, hazard * sizes
        leading = first * sets.remaining(second)
        trailing = second * sets.previous(sets.accumulate(first), 0.0)
        half = np.diag(squared.sum(axis=1) / 2 + leading.sum(axis=1))
        half += (shares * (squared.sum(axis=0) / 2) - squared - leading - trailing) @ shares.T
        half += _over_pairs(sets, shares, first, second)
        return half + half.T


def _over_pairs(sets: GroupRiskSets, shares: Floats, first: Floats, second: Floats) -> Floats:
    """The sum of shares(t) first(t)' second(s) shares(s)' over the times t < s of each stratum."""
    total = np.zeros((len(shares), len(shares)))
    if len(shares) <= _FEW_GROUPS:
        for early, late in zip(first, second, strict=True):
            total += (shares * early) @ sets.remaining(shares * late).T
        return total
    # Pairs within a block of times are summed outright, and earlier blocks through a running sum.
    strata = np.zeros(shares.shape[1]) if sets.strata is None else sets.strata
    carried, stratum = np.zeros(total.shape), None
    for start in range(0, len(strata), _BLOCK):
        own, p, early, late = (
            part[..., start : start + _BLOCK] for part in (strata, shares, first, second)
        )
        pairs = np.triu((early.T @ late) * (own[:, None] == own), 1)
        total += (p @ pairs + (carried @ late) * (own == stratum)) @ p.T
        carried = carried * (own[-1] == stratum) + (p * (own == own[-1])) @ early.T
        stratum = own[-1]
    return total


def _untied(at_risk: Floats, events: Floats) -> Floats | float:
    """The correction for tied events."""
    if events.max(initial=0) <= 1:
        return 1.0
    return 1 - ratio(np.maximum(events - 1, 0), at_risk - 1)
