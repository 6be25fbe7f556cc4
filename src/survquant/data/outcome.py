"""The left side of a formula: times, and what is known to have happened at them."""

import ast
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.data.columns import as_factor, check_spelling, is_missing, refuse_rows
from survquant.data.events import (
    is_censoring_flag,
    read_causes,
    read_events,
    refuse_censoring_flag,
    refuse_unnamed_reasons,
)
from survquant.data.expressions import Scope
from survquant.data.formula import Expression
from survquant.data.matching import Codes, as_held, is_among
from survquant.errors import InputError, listing

Kind = Literal["right", "left", "entry", "interval"]

SPELLINGS: dict[Kind, str] = {
    "right": "Surv(time, event)",
    "entry": "Surv(start, stop, event)",
    "left": 'Surv(y, observed, side="left")',
    "interval": "Interval(lower, upper)",
}
_LOG_BASES = {"log": np.e, "log2": 2.0, "log10": 10.0}
_TIE_TOLERANCE = 1e-11
_REMEDY = "Correct or remove those rows."


@dataclass(frozen=True)
class Outcome:
    """Follow-up on the formula's scale, with times that differ only by rounding made equal.

    Attributes:
        kind: How the rows are censored. "entry" is right censoring with start times.
        time: The time of the event or censoring. For an interval, its lower bound or -inf.
        event: Whether `time` is the exact time of an event, of any cause.
        label: The time as the formula writes it.
        event_label: Which rows are events, in words.
        log_base: The base, if the formula takes the logarithm of the time.
        entry: Start times, for the kind "entry".
        upper: Upper bounds or inf, for the kind "interval".
        cause: With competing risks, 0 if censored and else the place in `causes`, from 1.
        codes: The codes of the causes' labels, if their file had any.
    """

    kind: Kind
    time: Floats
    event: Bools
    label: str
    event_label: str = ""
    log_base: float | None = None
    entry: Floats | None = None
    upper: Floats | None = None
    cause: Ints | None = None
    causes: tuple[Hashable, ...] = ()
    codes: Codes | None = None

    def find_cause(self, wanted: Hashable) -> Hashable:
        """The cause that a label or a code stands for."""
        held = as_held(wanted, self.causes, self.codes or {}, "the cause")
        for cause in self.causes:
            if is_among(cause, [held]):
                return cause
        advice = (
            f"The causes are {listing(self.causes)}." if self.causes else "Every row is censored."
        )
        raise InputError(f"No event has the cause {wanted!r}. {advice}")

    @property
    def time_label(self) -> str:
        """The name of the time, without the log that the formula may take of it."""
        if self.kind == "interval":
            return "time"
        return self.label.partition("(")[2][:-1] if self.log_base else self.label

    def bounds(self) -> tuple[Floats, Floats]:
        """The interval in which each row's event lies, for any kind of censoring."""
        if self.upper is not None:
            return self.time, self.upper
        if self.kind == "left":
            return np.where(self.event, self.time, -np.inf), self.time
        return self.time, np.where(self.event, self.time, np.inf)


@dataclass(frozen=True)
class OutcomeTerms:
    """The expressions inside `Surv` or `Interval`."""

    kind: Kind
    times: tuple[Expression, ...]
    event: Expression | None

    def missing(self, scope: Scope) -> dict[str, Bools]:
        """The rows that lack each part. An interval needs only one of its bounds."""
        gaps = {time.label: np.isnan(scope.numbers(time)) for time in self.times}
        if self.kind == "interval":
            return {" and ".join(gaps): np.logical_and.reduce(list(gaps.values()))}
        if self.event is not None:
            gaps[self.event.label] = is_missing(scope.values(self.event))
        return gaps

    def spelled_with(self, event: str) -> str:
        """The outcome as a formula writes it, with another event."""
        side = ", side='left'" * (self.kind == "left")
        return f"Surv({', '.join(time.spelling for time in self.times)}, {event}{side})"

    def without_logs(self) -> "OutcomeTerms":
        """The same outcome in the data's units, if its times are logarithms."""
        return replace(self, times=tuple(time.arguments[0] for time in self.times))


def outcome_terms(left: Expression | None) -> OutcomeTerms:
    if left is not None and isinstance(left.tree, ast.Call):
        parts = left.arguments
        options = [ast.unparse(option) for option in left.tree.keywords]
        match left.function, len(parts), options:
            case "Interval", 2, []:
                return OutcomeTerms("interval", parts, None)
            case "Surv", 1, []:
                return OutcomeTerms("right", parts, None)
            case "Surv", 2, [] | ["side='right'"] | ["type='right'"]:
                return OutcomeTerms("right", parts[:1], parts[1])
            case "Surv", 2, ["side='left'"] | ["type='left'"]:
                return OutcomeTerms("left", parts[:1], parts[1])
            case "Surv", 3, [] | ["type='counting'"]:
                return OutcomeTerms("entry", parts[:2], parts[2])
            case "Surv", _, ["type='interval2'"]:
                raise InputError("For interval censoring, write Interval(lower, upper).")
    raise InputError(
        f"The formula must start with its outcome: {', '.join(SPELLINGS.values())}, "
        "or Surv(y) if nothing is censored."
    )


def read_outcome(
    terms: OutcomeTerms, scope: Scope, *, signed: bool, censored: Hashable | None
) -> Outcome:
    """Evaluate and check an outcome on complete rows.

    With `signed`, a response that is uncensored or left-censored need not be a time. With
    `censored`, the event column holds competing causes and that value marks censoring.
    """
    if len({_log_base(part) for part in terms.times}) > 1:
        raise InputError(
            f"{terms.times[0].label} and {terms.times[1].label} are on different scales. "
            "Take the same log of both, or of neither."
        )
    if terms.kind == "interval":
        return _read_interval(terms, scope)
    signed = signed and (terms.event is None or terms.kind == "left")
    starts = [_read_entry(part, scope) for part in terms.times[:-1]]
    *entries, time = tie_times([*starts, _read_time(terms.times[-1], scope, signed)])
    label = terms.times[-1].label
    if entries:
        problem = f"{terms.times[0].label} is not before {label}"
        remedy = "Each row covers (start, stop], so it must have some length. " + _REMEDY
        refuse_rows(entries[0] >= time, scope.index, problem, remedy)
    is_default = censored is None or (isinstance(censored, int) and censored == 0)
    cause, causes, codes = None, tuple[Hashable, ...](), None
    if terms.event is not None and isinstance(terms.event.tree, ast.Name) and is_default:
        name, values = terms.event.label, scope.values(terms.event)
        if is_censoring_flag(values, name, scope.frame):
            refuse_censoring_flag(values, name, terms.spelled_with, has_causes=censored == 0)
    if terms.event is None:
        event, meaning = np.ones(len(time), dtype=bool), "none censored"
        if censored is not None:
            raise InputError("Competing risks need the cause of each event: Surv(time, cause).")
    elif censored is None:
        column = terms.event
        event, meaning = read_events(
            scope.values(column),
            column.label,
            scope.index,
            lambda test: terms.spelled_with(f"{column.spelling} {test}"),
        )
        _check_test_of_flag(terms, column, scope, event)
    else:
        labels = as_factor(scope.values(terms.event))
        check_spelling(labels, terms.event.columns[0], scope.index)
        codes = dict(scope.codes_of(terms.event)) or None
        cause, causes = read_causes(labels, terms.event.label, censored, codes)
        marks = [level for level in labels.trimmed().levels if level not in causes] or [censored]
        event, meaning = cause > 0, f"{terms.event.label} other than {', '.join(map(repr, marks))}"
    entry = entries[0] if entries else None
    log_base = _log_base(terms.times[-1])
    return Outcome(
        terms.kind, time, event, label, meaning, log_base, entry, None, cause, causes, codes
    )


def _check_test_of_flag(terms: OutcomeTerms, test: Expression, scope: Scope, event: Bools) -> None:
    if len(test.columns) != 1 or isinstance(test.tree, ast.Name):
        return
    values = scope.column(name := test.columns[0])
    if is_censoring_flag(values, name, scope.frame):
        named = {node.value for node in ast.walk(test.tree) if isinstance(node, ast.Constant)}
        refuse_unnamed_reasons(values, name, event, named, terms.spelled_with)


def _log_base(time: Expression) -> float | None:
    return _LOG_BASES.get(time.function or "")


def _read_entry(part: Expression, scope: Scope) -> Floats:
    # The log of an entry at time zero is minus infinity, which is no fault.
    return scope.numbers(part) if _log_base(part) else _read_time(part, scope, signed=False)


def _read_time(part: Expression, scope: Scope, signed: bool) -> Floats:
    time = scope.numbers(part)
    least = time.min()
    if least == -np.inf or time.max() == np.inf:
        cause = " (the log of zero)" if _log_base(part) and least == -np.inf else ""
        refuse_rows(np.isinf(time), scope.index, f"{part.label} is infinite{cause}", _REMEDY)
    if least < 0 and not signed:
        _refuse_negative(time, part, scope)
    return time


def _refuse_negative(time: Floats, part: Expression, scope: Scope) -> None:
    if not any(f"{name}(" in part.label for name in _LOG_BASES):
        remedy = f"{_REMEDY} For a log scale, take the log in the formula: Surv(log(time), event)."
        refuse_rows(time < 0, scope.index, f"{part.label} is negative", remedy)


def _read_interval(terms: OutcomeTerms, scope: Scope) -> Outcome:
    first, second = terms.times
    lower, upper = scope.numbers(first), scope.numbers(second)
    _refuse_negative(np.where(np.isinf(lower), 0, lower), first, scope)
    _refuse_negative(upper, second, scope)
    unbounded = np.isnan(lower) | ((lower == 0) & (upper != 0) & (_log_base(first) is None))
    lower, upper = tie_times(
        [np.where(unbounded, -np.inf, lower), np.where(np.isnan(upper), np.inf, upper)]
    )
    impossible = (lower > upper) | (lower == np.inf) | (upper == -np.inf)
    problem = f"No time lies between {first.label} and {second.label}"
    refuse_rows(impossible, scope.index, problem, _REMEDY)
    label = f"{first.label} to {second.label}"
    meaning = "exact or within an interval"
    return Outcome("interval", lower, lower == upper, label, meaning, _log_base(first), None, upper)


def tie_times(columns: list[Floats]) -> list[Floats]:
    """Copies of the columns, in which times that differ only by rounding are equal."""
    pooled = np.concatenate(columns)
    if (pooled != np.rint(pooled)).any():
        ordered = pooled[np.isfinite(pooled)]
        ordered.sort()
        gaps = ordered[1:] - ordered[:-1]
        # The tolerance is relative to each time, or to the median time if that is larger. A time
        # near zero that came from a subtraction or a log has the rounding error of larger numbers.
        size = np.maximum(np.abs(ordered[1:]), abs(ordered[len(ordered) // 2]))
        if (close := (gaps > 0) & (gaps <= _TIE_TOLERANCE * size)).any():
            _merge(pooled, ordered[1:][close], ordered[:-1][close])
    return list(pooled.reshape(len(columns), -1))


def _merge(times: Floats, sources: Floats, targets: Floats) -> None:
    """In `times`, replace each of the sorted `sources` by its target.

    A target may itself be a source, so a run of near-equal times all become the earliest.
    """
    chained = np.concatenate([[False], targets[1:] == sources[:-1]])
    targets = targets[np.maximum.accumulate(np.where(chained, 0, np.arange(len(targets))))]
    rows = np.flatnonzero(np.isin(times, sources))
    times[rows] = targets[np.searchsorted(sources, times[rows])]
