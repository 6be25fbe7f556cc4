"""Gray's (1988) test that groups have the same cumulative incidence of one cause."""

import numpy as np

from survquant.arrays import Floats
from survquant.curves.events import ratio
from survquant.curves.logrank import compare_groups
from survquant.curves.risk_sets import RiskSets
from survquant.inference.wald import ChiSquare


def gray_test(sets: RiskSets, cause: int, power: float) -> ChiSquare:
    """Compare subdistribution hazards, weighting each time by (1 − pooled incidence)^power.

    `cause` counts from 0.
    """
    at_risk, events, all_events = sets.at_risk, sets.events[cause], sets.events.sum(axis=0)
    survival = sets.accumulate(1 - ratio(all_events, at_risk), product=True)
    before = sets.previous(survival, 1.0)
    # How many of each group would be under observation if nobody had had an event.
    observable = ratio(at_risk, before)
    if np.any((at_risk > 0) & (before == 0)):
        return ChiSquare(np.nan, 0)
    incidence = sets.previous(sets.accumulate(ratio(events, observable)), 0.0)
    exposed, total = observable * (1 - incidence), events.sum(axis=0)
    rise = total / observable.sum(axis=0)
    pooled = sets.accumulate(rise)
    free = 1 - sets.previous(pooled, 0.0)
    stress = np.abs(free) ** power
    scores = (events - exposed * ratio(total, exposed.sum(axis=0))) @ stress

    shares = observable / observable.sum(axis=0)
    hazard = np.divide(rise, free, out=np.zeros(len(rise)), where=free != 0)
    covariance = np.zeros((len(at_risk), len(at_risk)))
    for group, (size, others) in enumerate(zip(observable, all_events - events, strict=True)):
        # An event moves the scores at once, and later through this group's estimated risk sets.
        direct = -shares * (stress * size)
        direct[group] = (1 - shares[group]) * stress * size
        later = sets.remaining(direct * hazard)
        odds = ratio(1 - pooled, survival[group])
        own = direct + (1 - odds) * later
        own_spread = ratio(rise, size) * _untied(observable.sum(axis=0) * before[group], total)
        other_spread = odds**2 * ratio(others, size**2) * _untied(at_risk[group], others)
        covariance += (own * own_spread) @ own.T + (later * other_spread) @ later.T
    if np.linalg.eigvalsh(covariance)[0] < -1e-9 * np.abs(covariance).max():
        return ChiSquare(np.nan, 0)  # the correction for ties can overshoot in tiny risk sets
    return compare_groups(scores, covariance)


def _untied(at_risk: Floats, events: Floats) -> Floats:
    """The correction for tied events."""
    return 1 - ratio(np.maximum(events - 1, 0), at_risk - 1)
