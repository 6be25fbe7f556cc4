"""The counts of the rows, subjects and events behind a result, and of the rows left out."""

from dataclasses import dataclass, field, replace

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.data.selection import Selection
from survquant.data.subjects import number_of_subjects


@dataclass(frozen=True)
class Sample:
    """Who was analysed. Counts of subjects and events include frequency weights.

    `reasons` counts the dropped rows by cause; a row can have several. Sampling weights leave
    `subjects` and `events` as they were observed, and give the two weighted totals. `unselected` is
    how many of the dropped rows `where` left out. `labels` holds the data's words for the formula's
    columns and their values. `weighting` has sentences on weights that a model estimated.
    """

    rows_used: int
    rows_dropped: int
    subjects: float
    events: float
    event_label: str
    reasons: dict[str, int]
    weighted_subjects: float | None = None
    weighted_events: float | None = None
    unselected: int = 0
    labels: dict[str, str] | None = field(default=None, repr=False, compare=False)
    weighting: tuple[str, ...] = ()

    def after(self, selection: Selection) -> "Sample":
        """The sample, with the rows that a selection had already left out counted as dropped."""
        if not (count := sum(selection.reasons.values())):
            return self
        reasons = selection.reasons | self.reasons
        return replace(
            self, rows_dropped=self.rows_dropped + count, reasons=reasons, unselected=count
        )

    def recount(
        self, events: Bools, subjects: Ints | None, weights: Floats | None, sampled: bool
    ) -> "Sample":
        """The sample with the counts of some rows, of which `events` marks those with an event."""
        people, total = _tally(events, subjects, None if sampled else weights)
        weighted = _tally(events, subjects, weights) if sampled else (None, None)
        return replace(
            self,
            rows_used=len(events),
            subjects=people,
            events=total,
            weighted_subjects=weighted[0],
            weighted_events=weighted[1],
        )

    def describe(self) -> list[str]:
        rows = "" if self.subjects == self.rows_used else f" in {self.rows_used:,} rows"
        counts = f"{_count(self.subjects, 'subject')}{rows}, {_count(self.events, 'event')}"
        lines = [f"{counts} ({self.event_label})."]
        if self.weighted_subjects is not None and self.weighted_events is not None:
            lines[0] += (
                f" Weighted: {_count(self.weighted_subjects, 'subject')}, "
                f"{_count(self.weighted_events, 'event')}."
            )
        if self.rows_dropped:
            causes = ", ".join(f"{count:,} with {why}" for why, count in self.reasons.items())
            lines.append(f"{_count(self.rows_dropped, 'row')} dropped: {causes}.")
        return [*lines, *self.weighting]


def _count(number: float, noun: str) -> str:
    return f"{round(number, 1):,.15g} {noun}{'' if number == 1 else 's'}"


def _tally(events: Bools, subjects: Ints | None, counts: Floats | None) -> tuple[float, float]:
    """The numbers of subjects and of events."""
    total = int(np.count_nonzero(events)) if counts is None else float(counts @ events)
    return number_of_subjects(len(events), subjects, counts), total
