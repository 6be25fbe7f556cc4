"""Weights that let the subjects whose outcome is known by some time stand for the whole cohort.

Each is one over the Kaplan-Meier chance G of staying uncensored, so censoring must not depend on
the covariates. Events come before censoring at a tie: whoever is censored at a time is known to
have been event-free then.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from survquant.arrays import Bools, Floats
from survquant.curves.event_counts import EventTable, Timeline, ratio, sum_later

# The default horizon keeps every weight for censoring at or under ten.
_LEAST_UNCENSORED = 0.1


@dataclass(frozen=True, eq=False)
class Censoring:
    """The censoring of a cohort. `event` marks the rows that end in an event of any cause."""

    line: Timeline
    event: Bools
    weights: Floats

    @cached_property
    def table(self) -> EventTable:
        return self.line.tabulate(self.event, self.weights)

    @cached_property
    def inverse_chance(self) -> Floats:
        """1 / (n G(t−)) at each distinct time, which is S(t−) over the number at risk."""
        return ratio(self.table.survival_before(), self.table.at_risk)

    def default_horizon(self) -> float:
        """The last time with a 10% chance of being uncensored."""
        inverse = self.inverse_chance
        return float(self.line.times[inverse * _LEAST_UNCENSORED <= inverse[0] * (1 + 1e-9)][-1])

    def reaches(self, horizon: float) -> bool:
        """Whether anyone is followed to the horizon, or else everyone left has had an event."""
        last = np.count_nonzero(self.table.at_risk) - 1  # rows may have no weight
        return bool(horizon <= self.line.times[last] or not self.table.censored[last])

    def shares(self, horizon: float) -> Floats:
        """Each row's share of the cohort. They add up to 1, with 0 for those censored sooner."""
        last, end = self.line.last, np.searchsorted(self.line.times, horizon)
        is_known = self.event | (last >= end)
        return self.inverse_chance[np.minimum(last, end)] * is_known * self.weights

    def influence(self, horizon: float, direct: Floats) -> Floats:
        """Each row's influence on an estimate, given its `direct` influence through its share.

        A row also moves the curve G, and with it the share of everyone who is followed for longer.
        """
        line, table = self.line, self.table
        places = np.minimum(line.last, np.searchsorted(line.times, horizon))
        exposed = table.at_risk - table.events
        gain = ratio(
            sum_later(np.bincount(places, direct, len(line.times))), exposed - table.censored
        )
        steps = gain * ratio(table.censored, exposed)
        at_own_time = np.where(self.event, steps[line.last], gain[line.last])
        return direct + self.weights * (at_own_time - line.accrued(steps))
