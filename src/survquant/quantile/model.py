"""A quantile model that is ready to be solved at any taus."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.curves.event_counts import event_table
from survquant.data.cohort import Cohort
from survquant.quantile.estimator import Estimator, Resampling, Solution

# Close to the end of the reach, too many replicates fall short for an interval.
_MARGIN = 0.9
# The tau of an early percentile, as a share of that of a central one: 0.2 beside 0.5.
EARLY_SHARE = 0.4
_PROBES = 100
_PLOTTED_TAUS = 12
_STEPS = (0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001, 1e-4, 1e-5, 1e-6)


@dataclass(frozen=True, eq=False)
class QuantileModel:
    """A cohort, its estimator and how to resample it.

    Attributes:
        prepare: Makes the same kind of estimator for any subset of the cohort's rows.
    """

    cohort: Cohort
    prepare: Callable[[Cohort], Estimator]
    estimator: Estimator
    resampling: Resampling

    @functools.cached_property
    def data(self) -> pd.DataFrame:
        """The rows and columns that the model used, for fitting other models to them."""
        return self.cohort.frame()

    def solve(self, taus: Floats) -> Solution:
        self.resampling.check_room(len(taus), self.cohort.x.shape[1])
        return self.estimator.solve(taus, self.resampling)

    @functools.cached_property
    def reach(self) -> tuple[float, float]:
        """The least and greatest tau between which every coefficient is reported."""
        (low, high), (first, last) = self.estimator.reach(), self._observed
        if high > last:
            probes = np.linspace(last, min(high, 1 - 1e-6), _PROBES)
            high = min(probes[:-1][np.isin(probes[1:], self.unsupported(probes))], default=high)
        if low < first:
            probes = np.linspace(max(low, 1e-6), first, _PROBES)
            low = max(probes[1:][np.isin(probes[:-1], self.unsupported(probes))], default=low)
        return float(low), float(high)

    def usable_range(self) -> tuple[float, float]:
        """The taus that both the model and the cohort as a whole reach, less a margin."""
        (low, high), (first, last) = self.estimator.reach(), self._observed
        if self.cohort.outcome.kind == "left":
            return 1 - _within(1 - low, 1 - first), high
        if self.cohort.outcome.kind == "interval":
            return low / _MARGIN, _MARGIN * high
        return low / _MARGIN, _within(high, last)

    def extrapolated(self, taus: Floats) -> Floats:
        """The taus that the cohort's own Kaplan-Meier curve never reaches."""
        first, last = self._observed
        return taus[(taus < first - 1e-9) | (taus > last + 1e-9)]

    def unsupported(self, taus: Floats) -> Floats:
        """The extrapolated taus at which nearly all percentiles lie beyond the follow-up."""
        beyond = self.extrapolated(taus)
        return beyond[~self.estimator.supports(beyond)]

    @functools.cached_property
    def _observed(self) -> tuple[float, float]:
        return observed_taus(self.cohort)

    def default_taus(self) -> Floats:
        """Evenly spaced taus in the usable range."""
        return round_taus(*self.usable_range())


def observed_taus(cohort: Cohort) -> tuple[float, float]:
    """The taus that the cohort's Kaplan-Meier curve spans; all, if it has no such curve."""
    outcome = cohort.outcome
    if outcome.kind == "interval":
        return 0.0, 1.0
    time = -outcome.time if outcome.kind == "left" else outcome.time
    unseen = event_table(time, outcome.event, cohort.weights, outcome.entry).survival()[-1]
    return (unseen, 1.0) if outcome.kind == "left" else (0.0, 1 - unseen)


def observed_range(cohort: Cohort) -> tuple[float, float]:
    """Those taus, less a margin at the censored end."""
    first, last = observed_taus(cohort)
    if cohort.outcome.kind == "left":
        return 1 - _MARGIN * (1 - first), last
    return first, _MARGIN * last


def early_and_central_taus(cohort: Cohort) -> Floats:
    """Two of a regression's default taus: 0.2 and 0.5, or in proportion if those end sooner."""
    taus = round_taus(*observed_range(cohort))
    central = taus[np.argmin(np.abs(taus - 0.5))]
    return np.unique([taus[np.argmin(np.abs(taus - EARLY_SHARE * central))], central])


def plotted_taus(taus: Floats, usable_range: Callable[[], tuple[float, float]]) -> Floats:
    """A fit's own taus, filled out over the usable range if they are too few for a curve."""
    if len(taus) >= _PLOTTED_TAUS:
        return taus
    return np.union1d(round_taus(*usable_range(), _PLOTTED_TAUS), taus)


def round_taus(low: float, high: float, least: int = 4) -> Floats:
    """Round taus above `low` and up to `high`, at the widest spacing that gives `least`."""
    for step in _STEPS:
        multiples = np.arange(np.floor(low / step) + 1, np.floor(high / step + 1e-9) + 1)
        taus = np.round(multiples * step, 9)
        taus = taus[(taus > 0) & (taus < 1)]
        if len(taus) >= least:
            return taus
    return np.array([0.25, 0.5, 0.75])


def _within(model_reach: float, cohort_reach: float) -> float:
    # One group with hardly any events should not hold back the taus of all the others.
    is_outlier = model_reach < cohort_reach / 3
    return _MARGIN * (cohort_reach if is_outlier else min(model_reach, cohort_reach))
