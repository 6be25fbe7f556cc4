"""What a subject's follow-up says about their covariates, as columns of a regression.

Under proportional hazards the log likelihood of a covariate is linear in the event and in the
cumulative baseline hazard (White and Royston 2009). A model of percentiles relates it instead to
the time of the event, or to its log. The event's products with the hazard and with its log stand in
for those, and depend only on the order of the times.

The baseline hazard serves only while effects are small. What counts is the subject's own cumulative
hazard, given their other covariates, and a working Cox model supplies that.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.curves.event_counts import Timeline, ratio, timeline
from survquant.data.events import read_events
from survquant.data.expressions import Scope
from survquant.data.outcome import OutcomeTerms, read_outcome
from survquant.errors import InputError
from survquant.imputation.terms import column_term
from survquant.kernels.imputation_models import LARGEST_LOG_RATIO
from survquant.kernels.tall import cross_products

_MOST_CAUSES = 20


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Rows at risk over (entry, time]. `ends` marks, for each way of ending, the rows that do."""

    time: Floats
    entry: Floats | None
    ends: list[Bools]

    @classmethod
    def read(cls, terms: OutcomeTerms, scope: Scope) -> "FollowUp":
        if terms.kind == "interval":
            lower, upper = read_outcome(terms, scope, signed=True, censored=None).bounds()
            is_early, is_late = np.isinf(lower), np.isinf(upper)
            middle = (np.where(is_early, upper, lower) + np.where(is_late, lower, upper)) / 2
            return cls(middle, None, [is_early, ~is_early & ~is_late])
        times = read_outcome(replace(terms, event=None), scope, signed=True, censored=None)
        time = -times.time if terms.kind == "left" else times.time
        return cls(time, times.entry, _ends(terms, scope))

    def keys(self) -> list[np.ndarray]:
        """Columns by which to sort the rows."""
        return [self.time, *([] if self.entry is None else [self.entry]), *self.ends]

    def __getitem__(self, rows: Ints) -> "FollowUp":
        entry = None if self.entry is None else self.entry[rows]
        return FollowUp(self.time[rows], entry, [end[rows] for end in self.ends])

    def lengths(self) -> Floats:
        """How long each row is followed, or 1 if rows have no start. An entry can be log(0)."""
        if self.entry is None:
            return np.ones(len(self.time))
        return np.minimum(self.time - self.entry, 1e100)

    def predictors(self, subjects: Ints, weights: Floats | None, strata: Ints | None) -> Floats:
        """Predictors by rows. All of a subject's rows have that subject's totals."""

        def total(values: Floats | Bools) -> np.ndarray:
            return np.bincount(subjects, values)[subjects]

        line, columns = timeline(self.time, self.entry), list[Floats]()
        for end in self.ends:
            steps = line.tabulate(end, weights).hazard()
            by_exit = np.cumsum(steps)[line.last]
            hazard = line.accrued(steps)
            log_hazard = np.log(np.where(end, by_exit, 1))
            columns += map(total, (end, hazard, end * by_exit, log_hazard))
            if self.entry is not None:
                # Those who enter late have survived until then, which also tells of their risk.
                at_entry = np.full(subjects.max() + 1, np.inf)
                np.minimum.at(at_entry, subjects, by_exit - hazard)
                columns.append(at_entry[subjects])
            if strata is not None:
                columns.append(total(self._hazard_within(strata, end, weights)))
        return np.array(columns)

    def _hazard_within(self, strata: Ints, end: Bools, weights: Floats | None) -> Floats:
        hazard, order = np.zeros(len(end)), np.argsort(strata, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
            line = timeline(self.time[rows], None if self.entry is None else self.entry[rows])
            table = line.tabulate(end[rows], None if weights is None else weights[rows])
            hazard[rows] = line.accrued(table.hazard())
        return hazard


@dataclass(frozen=True, eq=False)
class WorkingCox:
    """A Cox model for each way of ending, which a chain improves by one step at every draw.

    It only yields predictors, so it need not converge, and its steps are kept short and finite.
    """

    line: Timeline
    ends: list[Bools]
    weights: Floats
    subjects: Ints

    @cached_property
    def _events(self) -> list[tuple[Floats, Floats]]:
        """For each way of ending, its weight in each row and at each time."""
        by_row = (self.weights * end for end in self.ends)
        return [(own, self.line.total_leaving(own)) for own in by_row]

    def step(self, x: Floats, slopes: Floats) -> Floats:
        """Improve the slopes, which are ends by predictors, and give each row's baseline hazard."""
        baselines = []
        for (observed, events), own in zip(self._events, slopes, strict=True):
            risks = self.weights * np.exp((own @ x).clip(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO))
            baselines.append(self.line.accrued(ratio(events, self.line.total_at_risk(risks))))
            # Given the baseline, this is Newton's step for a Poisson model, with a ridge.
            expected = baselines[-1] * risks
            products = cross_products(x, 0, expected, (observed - expected)[None])
            change = np.linalg.solve(products[:-1] + np.eye(len(x)), products[-1] - own)
            own += change / max(np.std(change @ x), 1)
        return np.array(baselines)


def _ends(terms: OutcomeTerms, scope: Scope) -> list[Bools]:
    """The event or, if its column has other codes, each of those, for any competing cause."""
    if terms.event is None:
        return [np.ones(len(scope.index), dtype=bool)]
    labels = scope.labels(terms.event).trimmed()
    if len(terms.event.columns) == 1:
        codes = scope.labels(column_term(terms.event.columns[0])).trimmed()
        labels = codes if 2 < len(codes.levels) <= _MOST_CAUSES + 1 else labels
    if not 2 < len(labels.levels) <= _MOST_CAUSES + 1:
        try:
            return [read_events(scope.values(terms.event), terms.event.label, scope.index)[0]]
        except InputError:
            if len(labels.levels) > 2:  # two labels may be two causes, with nobody censored
                raise
    return [labels.codes == code for code in range(len(labels.levels))]
