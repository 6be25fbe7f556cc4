"""Who is analysed and who is dropped, so that several models can share the same rows."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from survquant.arrays import Ints
from survquant.data.arguments import as_names
from survquant.data.cohort import Cohort, Needs, read_cohort
from survquant.data.columns import Frame, as_frame, series
from survquant.data.estimated_weights import SamplingWeights
from survquant.data.expressions import Scope
from survquant.data.missing_codes import mark_checked
from survquant.data.outcome import SPELLINGS, outcome_terms
from survquant.data.selection import select
from survquant.data.subjects import successive_rows
from survquant.errors import InputError
from survquant.inference.result import Result

_NEEDS = Needs(
    "participants", tuple(SPELLINGS), "baseline", ("strata", "offset", "frailty"), at_entry=True
)
_OF_SELECTION = "the condition "


@dataclass(frozen=True, repr=False, eq=False)
class Participants(Result):
    """The rows that have everything a formula needs.

    Attributes:
        data: Those rows, indexed by their line in the file or else by their position in the data.
    """

    data: pd.DataFrame
    cohort: Cohort
    _dropped: pd.DataFrame

    @property
    def title(self) -> str:
        return "Participants"

    def table(self) -> pd.DataFrame:
        """The counts from the rows given to the events analysed. A row can have several faults."""
        sample = self.sample
        counts: dict[str, float] = {"Rows in the data": sample.rows_used + sample.rows_dropped}
        if sample.unselected:
            counts["Rows not selected"] = sample.unselected
            unknown = sum(n for why, n in sample.reasons.items() if _is_undecided(why))
            counts |= {"with a value for the selection missing": unknown} if unknown else {}
        counts["Rows dropped"] = sample.rows_dropped - sample.unselected
        counts |= {f"with {why}": count for why, count in self.faults.items()}
        if sample.subjects != sample.rows_used:
            counts["Rows analysed"] = sample.rows_used
        counts |= {"Subjects analysed": sample.subjects, "Events": sample.events}
        if sample.weighted_subjects is not None and sample.weighted_events is not None:
            counts["Subjects, weighted"] = sample.weighted_subjects
            counts["Events, weighted"] = sample.weighted_events
        return pd.DataFrame({"step": list(counts), "count": list(counts.values())})

    def summary_table(self) -> pd.DataFrame:
        table = self.table()
        words = {f"with {why}": f"with {self.fault_words(why)}" for why in self.faults}
        return table.assign(step=table["step"].replace(words))

    def fault_words(self, reason: str) -> str:
        """A reason for dropping rows, such as "age missing", with the column's label."""
        columns, found, _ = reason.rpartition(" missing")
        names = map(self.naming.column, columns.split(" or "))
        return f"{' or '.join(names)} missing" if found else reason

    @property
    def faults(self) -> dict[str, int]:
        """How many of the selected rows were dropped for each reason."""
        reasons = self.sample.reasons.items()
        return {why: count for why, count in reasons if not why.startswith(_OF_SELECTION)}

    def dropped(self) -> pd.DataFrame:
        """The `row` label of each selected row that was dropped, with its `id` if one was given."""
        return self._dropped.copy()

    def scope(self) -> Scope:
        """For evaluating further variables on the analysed rows."""
        counts = None if self.cohort.sampled else self.cohort.weights
        return Scope(self.data, self.data.index, counts=counts)

    @property
    def has_split_rows(self) -> bool:
        return len(self._neighbours[0]) > 0

    @property
    def repeated_events(self) -> bool:
        """Whether any subject is followed after an event."""
        earlier, _ = self._neighbours
        return bool(self.cohort.outcome.event[earlier].any())

    def changes(self, values: np.ndarray) -> bool:
        """Whether values, one for each row, change within a subject."""
        earlier, later = self._neighbours
        return bool(np.any(values[earlier] != values[later]))

    def merged(self) -> pd.DataFrame:
        """One row for each subject, where the rows only cut one stretch of follow-up in pieces."""
        cohort, (earlier, later) = self.cohort, self._neighbours
        if not len(earlier):
            return self.data
        outcome, strata = cohort.outcome, cohort.strata
        assert outcome.entry is not None
        if self.repeated_events:
            raise InputError("Subjects have repeated events.")
        fixed = (cohort.x, cohort.weights, None if strata is None else strata.codes)
        if any(values is not None and self.changes(values) for values in fixed):
            raise InputError("Covariates change over time.")
        if np.any(outcome.entry[later] != outcome.time[earlier]):
            raise InputError("Some subjects' follow-up has gaps.")
        start, stop = outcome_terms(cohort.design.formula.outcome).times
        if set(start.columns) & set(stop.columns):
            raise InputError("The start and stop times are computed from the same column.")
        firsts, lasts = (self.data.iloc[self._without(rows)] for rows in (later, earlier))
        return lasts.assign(**{name: firsts[name].to_numpy() for name in start.columns})

    @cached_property
    def _neighbours(self) -> tuple[Ints, Ints]:
        """The pairs of rows that follow one another within a subject."""
        subjects = self.cohort.subjects
        if subjects is None:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        return successive_rows(subjects, self.cohort.outcome.time)

    def _without(self, rows: Ints) -> Ints:
        """All rows except `rows`, in the order of their subjects."""
        assert self.cohort.subjects is not None
        kept = np.delete(np.arange(len(self.data)), rows)
        return kept[np.argsort(self.cohort.subjects[kept])]


def _is_undecided(reason: str) -> bool:
    return reason.startswith(_OF_SELECTION) and reason.endswith(" unknown")


def participants(
    formula: str,
    data: Frame,
    *,
    required: Collection[str] = (),
    censored: Hashable | None = None,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    id: str | None = None,
    cluster: str | None = None,
) -> Participants:
    """Count the rows that a model would use and drop, and keep those that it would use.

    Args:
        formula: Any model's formula.
        data: A pandas, Polars or Arrow table.
        required: Further columns that a row must have.
        censored: With competing causes, the value that marks censoring.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: A column that says how many subjects each row stands for.
        sampling_weights: A column of inverse probabilities, or `propensity_weights`.
        id: The column that names the subject.
        cluster: A column that marks related rows.
    """
    frame = as_frame(data)
    cohort = read_cohort(
        formula,
        frame,
        _NEEDS,
        where=where,
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        id=id,
        cluster=cluster,
        censored=censored,
        required=as_names(required),
    )
    selection, left_out = select(frame, where), np.zeros(len(frame), dtype=bool)
    left_out[selection.positions(np.arange(len(selection.frame)))] = True
    left_out[cohort.rows] = False
    dropped = pd.DataFrame({"row": frame.index[left_out].to_flat_index()})
    if id is not None:
        dropped["id"] = series(frame, id).to_numpy()[left_out]
    # Error messages name rows by their index. A frame's index may hold patients' IDs, which must
    # not reach a report, so it is replaced by positions.
    kept = frame if frame.index.name == "line" else frame.reset_index(drop=True)
    parsed = cohort.design.formula
    read = [*(parsed.outcome.columns if parsed.outcome else ()), *parsed.columns]
    used = mark_checked(kept.iloc[cohort.rows], read)
    return Participants(formula, cohort.sample, used, cohort, dropped)
