"""One group's risk sets and the variances that follow from them."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.curves.event_counts import EventTable, distinct, ratio, sum_later, timeline
from survquant.curves.influence import Influence, influence_weights
from survquant.data.cohort import Cohort
from survquant.data.columns import Factor
from survquant.data.subjects import number_of_subjects, successive_rows
from survquant.inference.few_units import student_of_mean
from survquant.inference.units import Units
from survquant.inference.wald import NORMAL, Student

Rows = Ints | slice


@dataclass(frozen=True, eq=False)
class Group:
    """The follow-up of one group.

    Attributes:
        subjects: The number of subjects, with frequency weights but not sampling weights.
        events: The number of events of each cause, counted likewise.
        by_cause: Weighted events, with a row for each cause and a column for each time.
        censored: The weight censored at each time. A row is not censored if the subject's next row
            continues it.
        entries: With delayed entry, the distinct entry times and the weight entering at each.
        influence: What a robust variance is computed from, or None for the usual variance.
        student: The t distribution for a mean over the group's independent units.
        typical_weight: The sampling weight of a typical event, or 1 if there are none.
        observed: The table without sampling weights.
        oversampling: How many times more heavily than others the events were sampled.
    """

    label: Hashable
    subjects: float
    events: Floats
    table: EventTable
    by_cause: Floats
    censored: Floats
    entries: tuple[Floats, Floats] | None
    influence: Influence | None
    student: Student
    typical_weight: float
    observed: EventTable
    oversampling: float

    @property
    def has_variance(self) -> bool:
        return self.influence is None or not np.isnan(self.student.df)

    def reach(self, level: float) -> float:
        """The critical value: normal for Greenwood's variance, and Student's if robust."""
        return float((NORMAL if self.influence is None else self.student).reach(level))

    def followed(self, times: Floats) -> Floats:
        """Peto's effective sample size at each time: the number at risk over survival."""
        table = self.table
        known = ratio(table.at_risk, table.survival_before())
        last = np.searchsorted(table.times, times).clip(max=len(known) - 1)
        return np.maximum(known[last] / self.typical_weight, 1)

    @property
    def has_died_out(self) -> bool:
        return bool(self.table.hazard().max() == 1)

    def at_risk(self, times: Floats) -> Floats:
        """The weight at risk at any times. The first to enter count from their entry."""
        table = self.table
        leaving = table.events + table.censored
        counts = np.append(leaving + sum_later(leaving), 0.0)[np.searchsorted(table.times, times)]
        if self.entries is None:
            return counts
        starts, entering = self.entries
        waiting = np.append(entering.sum(), sum_later(entering))
        counts -= waiting[np.searchsorted(starts, times) + (times == starts[0])]
        return np.where(counts > 1e-12 * waiting[0], counts, 0.0)

    def per_survivor(self) -> Floats:
        """1 / (at risk - events): how much one event at each time lowers log survival."""
        return ratio(1.0, self.table.at_risk - self.table.events)

    def covariances(self, *effects: Floats) -> dict[tuple[int, int], Floats]:
        """For each pair i ≤ j, the covariance up to each time of two sums over events.

        To first order, a curve is a weighted sum of its events. Each of `effects` has the weights
        of one such sum, by cause and time. Without `influence`, this is Greenwood's formula.
        """
        if self.influence is not None:
            paths = self.influence.covariances(list(effects))
            return paths if self.has_variance else {pair: paths[pair] * np.nan for pair in paths}
        added = [effect * self.by_cause for effect in effects]
        totals = [part.sum(axis=0) for part in added]
        return {
            (i, j): np.cumsum(
                (added[i] * effects[j]).sum(axis=0) - totals[i] * totals[j] / self.table.at_risk
            )
            for j in range(len(effects))
            for i in range(j + 1)
        }

    def variances(self, effect: Floats) -> Floats:
        """The variance up to each time of one sum over the events of a single cause."""
        return np.maximum(self.covariances(effect[None])[0, 0], 0)

    def variance(self, effect: Floats) -> float:
        """The variance of one sum over the events of the whole follow-up."""
        if self.influence is None:
            return float(self.variances(effect)[-1])
        effects = effect[None]
        variance = max(self.influence.covariance(effects, self.influence, effects), 0.0)
        return variance if self.has_variance else np.nan

    def covariance(self, effect: Floats, other: "Group", other_effect: Floats) -> float:
        """The covariance of two groups' sums, through shared clusters or estimated weights."""
        ours, theirs = self.influence, other.influence
        if ours is None or theirs is None or (ours.units is None and ours.estimation is None):
            return 0.0
        return ours.covariance(np.atleast_2d(effect), theirs, np.atleast_2d(other_effect))


def rows_by_group(groups: Factor | None) -> dict[Hashable, Rows]:
    """The positions of each group's rows."""
    assert groups is not None
    levels = groups.levels
    if len(levels) == 1:
        return {levels[0]: slice(None)}
    order = np.argsort(groups.codes.astype(np.int16), kind="stable")  # a radix sort
    ends = np.cumsum(np.bincount(groups.codes))
    return dict(zip(levels, np.split(order, ends[:-1]), strict=True))


def take(values: np.ndarray | None, rows: Rows) -> np.ndarray | None:
    return None if values is None else values[rows]


def count_subjects(cohort: Cohort, rows: Rows) -> float:
    """How many subjects have any of these rows, with frequency weights."""
    counts = None if cohort.sampled else take(cohort.weights, rows)
    return number_of_subjects(len(cohort.rows[rows]), take(cohort.subjects, rows), counts)


def split_groups(cohort: Cohort) -> tuple[Group, ...]:
    units, continued, groups = Units.of(cohort), _continued(cohort), rows_by_group(cohort.groups)
    return tuple(_tabulate(cohort, *group, units, continued) for group in groups.items())


def _continued(cohort: Cohort) -> Bools | None:
    """Which rows end just as their subject's next row in the same group starts."""
    subjects, entry, time = cohort.subjects, cohort.outcome.entry, cohort.outcome.time
    if subjects is None or entry is None or cohort.groups is None:
        return None
    (this, following), groups = successive_rows(subjects, time), cohort.groups.codes
    continued = np.zeros(len(time), dtype=bool)
    continued[this] = (groups[this] == groups[following]) & (time[this] == entry[following])
    return continued


def _tabulate(
    cohort: Cohort, label: Hashable, rows: Rows, units: Units, continued: Bools | None
) -> Group:
    outcome, weights = cohort.outcome, take(cohort.weights, rows)
    entry, event = take(outcome.entry, rows), outcome.event[rows]
    line = timeline(outcome.time[rows], entry)
    table = line.tabulate(event, weights)
    cause: np.ndarray = event
    kinds = 2
    by_cause = table.events[None]
    if outcome.cause is not None:
        cause, kinds, width = outcome.cause[rows], len(outcome.causes) + 1, len(line.times)
        cells = np.bincount(cause * width + line.last, weights, kinds * width)
        by_cause = cells.reshape(kinds, width)[1:].astype(np.float64)
    events = by_cause.sum(axis=1)
    if cohort.sampled:
        events = np.bincount(cause, minlength=kinds)[1:].astype(np.float64)
    censored, entries, influence = table.censored, None, None
    if continued is not None:
        censored = line.total_leaving(cohort.case_weights()[rows] * ~(event | continued[rows]))
    if entry is not None:
        starts, places = distinct(entry)
        entries = starts, np.bincount(places, weights).astype(np.float64)
    own = units[rows]
    if units.dependent:
        influence = Influence(
            line=line,
            cause=cause.astype(np.int64),
            hazards=by_cause / table.at_risk,
            weights=influence_weights(own),
            units=take(units.codes, rows),
            unit_count=len(units),
            estimation=own.estimation,
        )
    return Group(
        label=label,
        subjects=count_subjects(cohort, rows),
        events=events,
        table=table,
        by_cause=by_cause,
        censored=censored,
        entries=entries,
        influence=influence,
        student=student_of_mean(own),
        typical_weight=own.typical_weight(event),
        observed=line.tabulate(event) if cohort.sampled else table,
        oversampling=own.oversampling(event),
    )
