"""A cohort arranged once for the screening kernel, and its curves for each feature's samples."""

from dataclasses import dataclass

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.data.cohort import Cohort
from survquant.errors import InputError
from survquant.kernels.screen.block import RiskSets

_MOST_EXTRA_EVENTS = 100_000


def arrange(cohort: Cohort, *, efron: bool) -> RiskSets:
    """Sort the rows as `RiskSets` describes. The deaths' case weights come to average 1."""
    outcome, case = cohort.outcome, cohort.case_weights()
    joins, leaves, stratum_ends = _groups_at_risk(cohort)
    groups = int(joins[outcome.event].max(initial=-1)) + 1
    joins[joins >= leaves] = groups
    order = np.lexsort((outcome.event, joins))
    joins, leaves, stratum_ends = joins[order], leaves[order], stratum_ends[order]
    joining = np.searchsorted(joins, np.arange(groups + 1))
    ends = stratum_ends[joining[:-1]]
    leavers = np.flatnonzero((joins < groups) & (leaves < stratum_ends))
    leavers = leavers[np.argsort(leaves[leavers], kind="stable")]
    died, copies = outcome.event[order], (np.ones(len(order)) if cohort.sampled else case[order])
    offset = np.zeros(len(order)) if cohort.offset is None else cohort.offset
    return RiskSets(
        order=order,
        joining=joining,
        dying=joining[1:] - np.bincount(joins[died], minlength=groups),
        stepping=_count_steps(joins[died], copies[died]) if efron else np.arange(groups + 1),
        opening=np.searchsorted(ends, ends),
        leavers=leavers,
        leaving=np.searchsorted(leaves[leavers], np.arange(groups + 1)),
        last_group=leaves - 1,
        covariates=np.column_stack([np.ones(len(order)), _standardised(cohort.x)])[order],
        offset=(offset - offset.mean())[order],
        case=case[order] / case[outcome.event].mean(),
        copies=copies,
    )


def _groups_at_risk(cohort: Cohort) -> tuple[Ints, Ints, Ints]:
    """Each row's first group, the group after its last, and the group after its stratum's last."""
    outcome = cohort.outcome
    times = np.unique(outcome.time)
    width = len(times) + 1
    strata = 0 if cohort.strata is None else cohort.strata.codes
    stratum_keys = (strata + np.ones(len(outcome.time), np.int64)) * width

    def keys(at: Floats) -> Ints:
        return stratum_keys - np.searchsorted(times, at, side="right")

    exits = keys(outcome.time)
    groups = np.unique(exits[outcome.event])
    ends = np.searchsorted(groups, stratum_keys)
    leaves = ends if outcome.entry is None else np.searchsorted(groups, keys(outcome.entry))
    return np.searchsorted(groups, exits), leaves, ends


def _count_steps(groups: Ints, copies: Floats) -> Ints:
    if copies.sum() > len(copies) + _MOST_EXTRA_EVENTS:
        raise InputError(
            f"The frequency weights add more than {_MOST_EXTRA_EVENTS:,} events to a Cox screen. "
            "If they do not count patients, give them as sampling_weights."
        )
    return np.append(0, np.cumsum(np.ceil(np.bincount(groups, copies)))).astype(np.int64)


def _standardised(x: Floats) -> Floats:
    centred = x - x.mean(axis=0)
    centred /= np.abs(centred).max(axis=0)  # first, so that no square overflows
    return centred / centred.std(axis=0)


@dataclass(frozen=True)
class PooledCurves:
    """Counts by distinct time, over all strata, for any subsets of a cohort's rows.

    Attributes:
        exits: The rows by time, and `exit_bounds` how many of them end before each time.
        entries: The rows by time of entry, and `entry_bounds` how many enter before each time.
        group_times: The position of each group's time.
    """

    case: Floats
    event: Bools
    exits: Ints
    exit_bounds: Ints
    entries: Ints | None
    entry_bounds: Ints | None
    group_times: Ints

    @classmethod
    def of(cls, cohort: Cohort, sets: RiskSets) -> "PooledCurves":
        time, entry = cohort.outcome.time, cohort.outcome.entry
        times = np.append(np.unique(time), np.inf)
        return cls(
            *(cohort.case_weights(), cohort.outcome.event),
            *(np.argsort(time), np.searchsorted(np.sort(time), times)),
            None if entry is None else np.argsort(entry),
            None if entry is None else np.searchsorted(np.sort(entry), times),
            np.searchsorted(times, time[sets.order[sets.dying]]),
        )

    def weights(self, weighting: str, present: Bools) -> Floats:
        """What `hazards.weights` gives for one sample, for many subsets at once, averaging 1."""
        at_risk, survival, follow_up = self.before_groups(present)
        # Follow-up reaches zero only once a subset has run out of rows.
        inverse = np.divide(1, follow_up, out=np.zeros_like(follow_up), where=follow_up > 0)
        weights = {
            "ahr": lambda: survival * inverse,
            "are": lambda: inverse,
            "prentice": lambda: survival,
            "breslow": lambda: at_risk,
            "tarone-ware": lambda: np.sqrt(np.maximum(at_risk, 0)),
        }[weighting]() * (at_risk > 0)
        # Late entrants who follow a curve's fall to zero would be ignored, so no event counts.
        weights[:, ((weights == 0) & (at_risk > 0)).any(axis=0)] = 0
        return weights / np.maximum(weights.mean(axis=0), np.finfo(float).tiny)

    def before_groups(self, present: Bools) -> tuple[Floats, Floats, Floats]:
        """The number at risk, survival and follow-up, just before each group's time.

        `present` is rows by subsets, and each answer is groups by subsets.
        """
        case = present * self.case[:, None]
        staying = _tail_sums(case[self.exits], self.exit_bounds)
        deaths = -np.diff(
            _tail_sums((case * self.event[:, None])[self.exits], self.exit_bounds), axis=0
        )
        censored = -np.diff(staying, axis=0) - deaths
        at_risk = staying[:-1]
        if self.entries is not None and self.entry_bounds is not None:
            at_risk = at_risk - _tail_sums(case[self.entries], self.entry_bounds[:-1])
        survival, follow_up = _limit_before(deaths, at_risk), _limit_before(censored, staying[:-1])
        return at_risk[self.group_times], survival[self.group_times], follow_up[self.group_times]


def _tail_sums(values: Floats, starts: Ints) -> Floats:
    sums = np.zeros((len(values) + 1, values.shape[1]))
    np.cumsum(values[::-1], axis=0, out=sums[-2::-1])
    return sums[starts]


def _limit_before(events: Floats, at_risk: Floats) -> Floats:
    curve = np.ones_like(events)
    hazard = np.divide(events, at_risk, out=np.zeros_like(events), where=at_risk > 0)
    hazard[hazard > 1 - 1e-12] = 1  # sums of fractional weights are not exact
    np.cumprod(1 - hazard[:-1], axis=0, out=curve[1:])
    return curve
