"""Predictions for a subject of a new group, whose frailty is unknown."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from survquant.arrays import Floats
from survquant.data.design import Covariates
from survquant.hazards.cumulative_hazards import Baseline
from survquant.hazards.frailty.frailty_estimates import FrailtyEstimates
from survquant.hazards.frailty.penalised_likelihood import Point, best_effects, with_effects
from survquant.hazards.sweep import Sweep
from survquant.io.saved_models import saveable

_NORMAL_NODES = np.linspace(-10, 10, 201)
_POSTERIOR_NODES, _EM_STEPS = 15, 8
_LOG_HAZARDS = np.linspace(-40, 40, 4_001)
_NEGLIGIBLE = 200  # exp(−this) is far under any node's weight, and does not underflow


@saveable
@dataclass(frozen=True, eq=False)
class MarginalBaseline(Baseline):
    """The steps are those of a frailty of zero. Predictions average survival over its distribution.

    That mean depends only on a row's cumulative hazard at a frailty of zero, so it is tabulated.
    """

    variance: float

    @classmethod
    def with_frailty(cls, estimates: FrailtyEstimates) -> "MarginalBaseline":
        point, parts = estimates.point, vars(Baseline.of(estimates))
        # A change in a coefficient moves the baseline directly, and also through the groups'
        # effects, which shift to offset it.
        giving = point.variance * point.response.take(point.grouping.codes, axis=0)
        means = parts["means"] - point.sweep.with_means_of(giving).hazard_means()
        # Sampling the groups scales a stratum's whole baseline, which adds a variance proportional
        # to the cumulative hazard squared. Each step takes the growth in that square.
        bounds, steps = parts["bounds"], _marginal_steps(estimates)
        strata = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        so_far = np.cumsum(steps)
        so_far -= np.append(0, so_far)[bounds[strata]]
        noise = _level_variances(estimates)[strata] * (2 * so_far / steps - 1).clip(1)
        changes = {
            "means": means,
            "steps": steps,
            "relative_noise": parts["relative_noise"] + noise,
        }
        return cls(**parts | changes, variance=point.variance)

    @cached_property
    def _table(self) -> tuple[Floats, Floats]:
        """At each of `_LOG_HAZARDS`, the log of the marginal cumulative hazard, and its slope."""
        weights = special.softmax(-(_NORMAL_NODES**2) / 2)
        ratios = np.exp(np.sqrt(self.variance) * _NORMAL_NODES)
        low, high = np.exp(_LOG_HAZARDS[_LOG_HAZARDS < 0]), np.exp(_LOG_HAZARDS[_LOG_HAZARDS >= 0])
        # For precision, a low hazard is averaged as the chance of an event, and a high one
        # as survival relative to that of the group with the lowest frailty.
        early = -np.log1p(np.expm1(np.outer(low, -ratios)) @ weights)
        relative = np.exp(np.outer(high, ratios[0] - ratios).clip(-_NEGLIGIBLE))
        logs = np.log(np.append(early, high * ratios[0] - np.log(relative @ weights)))
        return logs, np.gradient(logs, _LOG_HAZARDS)

    def _averaged(self, hazard: Floats) -> tuple[Floats, Floats]:
        """The marginal cumulative hazard, and its derivative in the one at a frailty of zero."""
        (logs, slopes), place = self._table, np.log(hazard.clip(1e-300))
        ratio = np.exp(np.interp(place, _LOG_HAZARDS, logs - _LOG_HAZARDS))
        return hazard * ratio, ratio * np.interp(place, _LOG_HAZARDS, slopes)

    def cumulative_hazard(self, new: Covariates, times: Floats) -> tuple[Floats, Floats]:
        hazard, error = super().cumulative_hazard(new, times)
        marginal, slope = self._averaged(hazard)
        return marginal, error * slope

    def _survival(self, hazard: Floats) -> tuple[Floats, Floats]:
        marginal, slope = self._averaged(hazard)
        survival = np.exp(-marginal)
        return survival, survival * slope

    def _log_hazard_at(self, taus: Floats) -> Floats:
        return np.interp(super()._log_hazard_at(taus), self._table[0], _LOG_HAZARDS)


def _marginal_steps(estimates: FrailtyEstimates) -> Floats:
    """The baseline's steps, with each group at its mean frailty given its events, not its mode.

    A small group's mean is well above its mode, so steps that were fitted to the modes would
    predict too many events. This is the EM algorithm, with the coefficients and variance held.
    """
    point, problem = estimates.point, estimates.problem
    events, variance = point.observed, point.variance
    nodes, weights = np.polynomial.hermite_e.hermegauss(_POSTERIOR_NODES)
    for _ in range(_EM_STEPS):
        modes = best_effects(events, point.exposure, variance)
        spread = np.sqrt(variance / (1 + variance * point.exposure * np.exp(modes)))
        b = modes + spread * nodes[:, None]
        logs = events * b - point.exposure * np.exp(b) - b**2 / (2 * variance)
        chances = special.softmax(logs + (nodes**2 / 2 + np.log(weights))[:, None], axis=0)
        # At the solution the mean of b is zero. EM would approach that slowly, so it is imposed.
        effects = np.log(np.sum(chances * np.exp(b), axis=0)) - np.sum(chances * b, axis=0).mean()
        sweep = Sweep(with_effects(problem, point.grouping, effects), point.sweep.coefficients)
        point = Point(sweep, point.grouping, effects, variance)
    return point.sweep.hazard * np.exp(estimates.point.sweep.shift - point.sweep.shift)


def _level_variances(estimates: FrailtyEstimates) -> Floats:
    """What sampling the groups adds to the variance of each stratum's log cumulative hazard.

    It is the variance of a random-effects mean of the groups' log rates, less that of a Poisson
    count, which the steps have already.
    """
    point, sets = estimates.point, estimates.problem.sets
    strata, count = len(sets.bounds) - 1, len(point.grouping)
    cells, places = np.unique(sets.stratum * count + point.grouping.codes, return_inverse=True)
    expected = np.bincount(places, point.expected_by_row)
    with_frailty, without = (
        np.bincount(cells // count, part, strata).clip(1e-300)
        for part in (expected / (1 + point.variance * expected), expected)
    )
    return 1 / with_frailty - 1 / without
