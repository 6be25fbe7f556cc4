"""What Kaplan-Meier, Nelson-Aalen and incidence curves share: tables by time, notes and plots."""

import re
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Floats
from survquant.curves.curve_figures import Finishing, draw_curves
from survquant.curves.groups import Group, split_groups
from survquant.data.arguments import read_numbers
from survquant.data.cohort import Cohort
from survquant.errors import InputError, listing
from survquant.inference.averages import Average
from survquant.inference.display import format_number
from survquant.inference.few_units import ONE_UNIT, describe_units
from survquant.inference.result import Result
from survquant.inference.units import Units
from survquant.inference.wald import log_log_limits

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Columns = dict[str, Any]
LOGARITHM = re.compile(r"\blog(?:2|10|1p)?\(")


@dataclass(frozen=True, eq=False)
class Steps:
    """One curve, with a value and its standard error at each time of its group's table.

    Attributes:
        labels: The columns that name the curve in a table.
        events: The events that it counts at each time.
        effects: Given the curve's value at some time, how much one more event would change that
            value, by the event's cause and time. Covariances between groups come from these.
    """

    labels: dict[str, Hashable]
    group: Group
    events: Floats
    estimate: Floats
    std_error: Floats
    effects: Callable[[float], Floats]

    def effects_on(self, time: float, value: float) -> Floats:
        times = self.group.table.times
        return self.effects(value) * (times <= with_rounding(np.array([time]), times))


@dataclass(frozen=True, repr=False, eq=False)
class Curves(Result):
    """Step functions of time, by group.

    Attributes:
        origin: Where the curves start: at zero, or at the earliest entry.
    """

    groups: tuple[Group, ...]
    origin: float
    time_label: str
    cautions: tuple[str, ...]

    _START: ClassVar[float]

    @abstractmethod
    def _curves(self) -> list[Steps]:
        """Every curve, in the order of the tables."""

    def _limits(self, estimate: Floats, std_error: Floats, reach: float) -> tuple[Floats, Floats]:
        return log_log_limits(estimate, std_error, reach)

    def _average(self, group: Group, read: Columns) -> Average:
        """A curve's values as means over the group's subjects, each of whom adds 0 or 1."""
        share, size = read["estimate"], group.followed(read["time"])
        is_certain = (share % 1 == 0) & group.has_variance
        variance = np.where(is_certain, 0, read["std_error"] ** 2)
        rarer = size * np.minimum(share, 1 - share)
        return Average(share, variance, size, rarer, (0, 1), group.student)

    def _is_complete(self, group: Group) -> bool:
        """Whether the group's curve is known beyond its last time, because nobody survives."""
        return group.has_died_out

    def _columns(self, group: Group, estimate: Floats, std_error: Floats, level: float) -> Columns:
        lower, upper = self._limits(estimate, std_error, group.reach(level))
        return {"estimate": estimate, "std_error": std_error, "lower": lower, "upper": upper}

    def table(self, *, level: float = 0.95) -> pd.DataFrame:
        """The curves at every time of an event or a censoring."""
        curves = self._curves()
        parts = [
            {
                "time": curve.group.table.times,
                "at_risk": curve.group.table.at_risk,
                "events": curve.events,
                "censored": curve.group.censored,
                **self._columns(curve.group, curve.estimate, curve.std_error, level),
            }
            for curve in curves
        ]
        return stack([curve.labels for curve in curves], parts)

    def at(self, times: ArrayLike, *, level: float = 0.95) -> pd.DataFrame:
        """The curves at chosen times, which are NaN after a group's follow-up has ended."""
        chosen, curves = np.unique(read_numbers("times", times)), self._curves()
        parts = [self._read(curve, chosen, level) for curve in curves]
        return stack([curve.labels for curve in curves], parts)

    def differences(self, times: ArrayLike, *, level: float = 0.95) -> pd.DataFrame:
        """Each later group's curve minus that of the first, at chosen times."""
        chosen, reference = np.unique(read_numbers("times", times)), self._reference()
        labels, parts = [], []
        for curve in self._curves():
            if curve.group is reference:
                base = curve
            else:
                labels.append(curve.labels | {"reference": reference.label})
                parts.append(self._difference(base, curve, chosen, level))
        return stack(labels, parts)

    def _difference(self, base: Steps, other: Steps, times: Floats, level: float) -> Columns:
        first, second = (self._read(curve, times, level) for curve in (base, other))
        shared = [
            base.group.covariance(
                base.effects_on(time, one), other.group, other.effects_on(time, two)
            )
            for time, one, two in zip(times, first["estimate"], second["estimate"], strict=True)
        ]
        ours, theirs = self._average(other.group, second), self._average(base.group, first)
        columns = ours.less(theirs, np.array(shared), level)
        faults = [np.isnan(theirs.estimate), np.isnan(ours.estimate), np.isnan(columns["lower"])]
        note = np.select(faults, [first["note"], second["note"], ONE_UNIT], "")
        return {"time": times, **columns, "note": note}

    def _reference(self) -> Group:
        if len(self.groups) < 2:
            raise InputError("A difference needs two or more groups on the formula's right side.")
        return self.groups[0]

    def _read(self, curve: Steps, times: Floats, level: float) -> Columns:
        group, table = curve.group, curve.group.table
        nudged = with_rounding(times, table.times)
        late = (nudged > table.times[-1]) & (not self._is_complete(group))
        estimate = np.where(late, np.nan, table.lookup(curve.estimate, nudged, start=self._START))
        std_error = np.where(late, np.nan, table.lookup(curve.std_error, nudged))
        columns = self._columns(group, estimate, std_error, level)
        reason = "nobody is left event-free" if group.has_variance else ONE_UNIT
        faults = [late, estimate == self._START, np.isnan(columns["lower"])]
        note = np.select(faults, [follow_up_ends(group), "no events yet", reason], "")
        return {"time": times, "at_risk": group.at_risk(nudged), **columns, "note": note}

    def summary_table(self, *, level: float = 0.95) -> pd.DataFrame:
        """The curves at round times, up to where every group is still followed."""
        end = min(group.table.times[-1] for group in self.groups)
        return self._label_weighted(self.at(round_times(self.origin, end), level=level), "at_risk")

    def notes(self) -> list[str]:
        notes = []
        if self.groups[0].influence is not None:
            notes += ["Standard errors are robust.", *self.cautions]
        if lone := [group.label for group in self.groups if not group.has_variance]:
            notes.append(f"Group {listing(lone)} has no intervals: it is one subject or cluster.")
        warned: dict[str, list[Hashable]] = {}
        zero = -np.inf if LOGARITHM.search(self.time_label) else 0.0
        for group in self.groups:
            if warning := _entry_warning(group, zero):
                warned.setdefault(warning, []).append(group.label)
        for warning, labels in warned.items():
            where = "" if len(labels) == len(self.groups) else f" in group {listing(labels)}"
            notes.append(f"With delayed entry{where}, {warning}.")
        return notes

    def _draw(
        self, table: pd.DataFrame, finishing: Finishing, *, at_risk: bool, **options: Any
    ) -> "Figure":
        return draw_curves(
            self,
            table,
            finishing,
            time_label=self.time_label,
            at_risk=self._at_risk if at_risk else None,
            weighted=self.sample.weighted_subjects is not None,
            **options,
        )

    def _at_risk(self, times: Floats) -> Floats:
        return np.array([group.at_risk(times) for group in self.groups])

    def _paths(self, level: float | None, marks: bool) -> pd.DataFrame:
        """The curves from their starting points, with what is to be drawn."""
        curves, parts = self._curves(), []
        for curve in curves:
            table, entries = curve.group.table, curve.group.entries
            estimate = np.append(self._START, curve.estimate)
            start = self.origin if entries is None else max(entries[0][0], self.origin)
            part = {"time": np.append(start, table.times), "estimate": estimate}
            if level is not None:
                part |= self._columns(curve.group, estimate, np.append(0.0, curve.std_error), level)
            parts.append(
                part | ({"censored": np.append(0.0, curve.group.censored)} if marks else {})
            )
        return stack([curve.labels for curve in curves], parts)


def _entry_warning(group: Group, zero: float) -> str:
    """Say where delayed entry leaves a curve with nobody to follow."""
    if group.entries is None:
        return ""
    times, first = group.table.times[:-1], group.entries[0][0]
    if len(ends := times[group.table.hazard()[:-1] == 1]):
        return (
            f"everyone at risk at {format_number(ends[0])} had an event before others entered, "
            "so survival is zero from there: start follow-up later"
        )
    if len(gaps := times[group.at_risk(np.nextafter(times, np.inf)) == 0]):
        return (
            f"nobody is at risk just after {format_number(gaps[0])}, "
            "and no events are assumed until the next entry"
        )
    return f"estimates describe those event-free at {format_number(first)}" if first > zero else ""


def curve_fields(formula: str, cohort: Cohort) -> dict[str, Any]:
    """The constructor arguments that all `Curves` share."""
    outcome, groups = cohort.outcome, split_groups(cohort)
    origin = min(0.0, *(group.table.times[0] for group in groups))
    # An entry at minus infinity, the log of zero, is the same as no delayed entry.
    if outcome.entry is not None and np.isfinite(first := outcome.entry.min()):
        origin = first
    return {
        "formula": formula,
        "sample": cohort.sample,
        "groups": groups,
        "origin": float(origin),
        "time_label": outcome.label,
        "cautions": tuple(describe_units(Units.of(cohort))),
    }


def refuse_log_time(label: str, what: str) -> None:
    if LOGARITHM.search(label):
        raise InputError(f"{what} needs the times themselves, not {label}. Leave out the log.")


def follow_up_ends(group: Group) -> str:
    return f"follow-up ends at {format_number(group.table.times[-1])}"


def with_rounding(times: Floats, known: Floats) -> Floats:
    """The times, each replaced by a known time from which it differs only by rounding."""
    slack = 1e-11 * np.abs(np.where(np.isfinite(times), times, 0))
    nearest = known[np.minimum(np.searchsorted(known, times - slack), len(known) - 1)]
    return np.where(np.abs(nearest - times) <= slack, nearest, times)


def round_times(start: float, end: float) -> Floats:
    """About four round times after a start and up to an end, for a summary."""
    if end <= start:
        return np.array([end])
    step = float(f"{(end - start) / 4:.1g}")
    return step * np.arange(start // step + 1, end // step + 1)


def stack(labels: Sequence[Mapping[str, Hashable]], parts: Sequence[Columns]) -> pd.DataFrame:
    """Stack parts with the same columns into one table, with their labels as first columns."""
    sizes = [len(next(iter(part.values()))) for part in parts]
    names = {name: pd.Index([row[name] for row in labels]).repeat(sizes) for name in labels[0]}
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return pd.DataFrame(names | columns, copy=False)
