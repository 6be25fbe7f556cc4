"""The time up to which groups can be compared, because each still has enough subjects at risk."""

import numpy as np

from survquant.curves.event_counts import timeline
from survquant.curves.groups import rows_by_group, take
from survquant.data.cohort import Cohort
from survquant.data.columns import Factor
from survquant.inference.few_events import AMPLE_EVENTS, FEWEST_EVENTS

# The last subject to count leaves at the horizon, so one more than an ample number is needed.
_ENOUGH_AT_RISK = AMPLE_EVENTS + 1
# An average hazard ratio weights an event by the inverse of the share that is still followed.
# Without this floor on the share, a large cohort's last ten subjects could outweigh thousands.
_LEAST_SHARE = 0.05


def last_well_followed(cohort: Cohort, groups: Factor | None) -> float:
    """The latest time at which every group has enough at risk, in the data's unit of time.

    Enough is at least ten subjects and 5% of the group's largest risk set, or half of a group of
    under twenty. A group of one or two is too small to compare, so it does not limit the time.
    """
    outcome, counts = cohort.outcome, None if cohort.sampled else cohort.weights
    ends, sizes = [], []
    for rows in [slice(None)] if groups is None else rows_by_group(groups).values():
        line = timeline(outcome.time[rows], take(outcome.entry, rows))
        at_risk = line.tabulate(outcome.event[rows], take(counts, rows)).at_risk
        size = at_risk.max()
        enough = max(min(_ENOUGH_AT_RISK, size / 2), _LEAST_SHARE * size)
        ends.append(line.times[at_risk >= enough][-1])
        sizes.append(size)
    end = min(np.compress(np.array(sizes) >= min(FEWEST_EVENTS, max(sizes)), ends))
    return float(end if outcome.log_base is None else outcome.log_base**end)


def common_horizon(cohort: Cohort, groups: Factor | None) -> float:
    """`last_well_followed`, as a round time."""
    return rounded_down(cohort, last_well_followed(cohort, groups))


def rounded_down(cohort: Cohort, end: float) -> float:
    """A time, rounded down to two figures of the time since follow-up began."""
    outcome = cohort.outcome
    start = 0.0 if outcome.entry is None else float(outcome.entry.min())
    if outcome.entry is not None and outcome.log_base is not None:
        start = outcome.log_base**start
    if end <= start:
        return end
    places = 1 - int(np.floor(np.log10(end - start)))
    # The slack keeps a round time from falling a whole step through rounding error.
    return round(float(np.floor(end * 10.0**places + 1e-9)) / 10.0**places, places)
