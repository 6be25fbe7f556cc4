"""What kind of study the data are, and the form of the user's formula that each model takes."""

import ast
import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from survquant.data.columns import Factor, Frame, series
from survquant.data.design import Design, short_label
from survquant.data.formula import Expression, Formula, parse_formula
from survquant.data.outcome import Kind, OutcomeTerms, outcome_terms
from survquant.errors import InputError, listing
from survquant.report.comparisons import Comparison, comparisons
from survquant.report.script import LIBRARY, Script, Step
from survquant.report.sentences import Wording
from survquant.report.source import Loaded, means_death, unit_in
from survquant.trials.formulas import (
    join,
    read_variable,
    special_terms,
    spell,
    spell_term,
    spell_value,
    strata_as_factors,
)
from survquant.trials.participants import Participants

MOST_GROUPS = 12
MOST_COMPARISONS = 12
_IN_A_YEAR = {"hours": 8766, "days": 365.25, "weeks": 365.25 / 7, "months": 12, "years": 1}
_LOGS = ("log", "log2", "log10")
_TIMES = ("time", "start", "stop", "death_time", "relapse_time")


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments of `analyze`. `subjects` holds the options that every model takes."""

    formula: str
    taus: list[float] | None
    group: str | None
    unit: str | None
    event_name: str | None
    horizon: float | None
    baseline: Sequence[str]
    cause: Hashable | None
    censored: Hashable
    received: str | None
    subgroups: Sequence[str]
    features: Frame | None
    screen: str
    annotation: Frame | None
    markers: int
    row_level: bool
    replicates: int
    seed: int
    subjects: dict[str, str | None]

    def files(self) -> dict[str, Path]:
        """The features and their annotation, where these are files."""
        given = {"features": self.features, "annotation": self.annotation}
        return {
            name: Path(path).expanduser().absolute()
            for name, path in given.items()
            if isinstance(path, str | os.PathLike)
        }


@dataclass(frozen=True, eq=False)
class Study:
    """A request with its complete rows.

    Attributes:
        group: The variable whose groups the curves and the descriptive tables compare.
        cause: The event of interest, as the data spell it, if causes compete.
    """

    request: Request
    source: Loaded
    people: Step
    rows: Step
    group: Expression | None
    groups: Factor | None
    cause: Hashable | None
    unit: str | None

    @property
    def participants(self) -> Participants:
        return self.people.value

    @property
    def design(self) -> Design:
        return self.participants.cohort.design

    @property
    def formula(self) -> Formula:
        return self.design.formula

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return comparisons(self.design, self.participants.cohort.x)

    @property
    def headlines(self) -> list[Comparison]:
        """The comparisons that the summary puts into words, with the main ones first."""
        meaningful = (one for one in self.comparisons if not one.is_extrapolated)
        return sorted(meaningful, key=lambda one: not self.is_main(one))[:MOST_COMPARISONS]

    def is_main(self, comparison: Comparison) -> bool:
        """Whether a coefficient belongs to the groups or, with none, to the first term."""
        if self.group is not None and self.group in self.formula.variables:
            return comparison.term == self.group.label
        return comparison.term == self.design.terms[0].name

    @property
    def outcome(self) -> OutcomeTerms:
        return outcome_terms(self.formula.outcome)

    @property
    def kind(self) -> Kind:
        return self.outcome.kind

    @property
    def is_follow_up(self) -> bool:
        """Whether the outcome is a right-censored time, which has risk sets."""
        has_events = self.outcome.event is not None
        return self.kind in ("right", "entry") and has_events

    @property
    def censored(self) -> Hashable | None:
        return None if self.cause is None else self.request.censored

    @property
    def group_label(self) -> str:
        return "" if self.group is None else short_label(self.group)

    @property
    def group_levels(self) -> tuple[Hashable, ...]:
        return () if self.groups is None else self.groups.levels

    @property
    def groups_change(self) -> bool:
        return self.groups is not None and self.participants.changes(self.groups.codes)

    @property
    def wording(self) -> Wording:
        if not self.is_follow_up and self.kind != "interval":
            return Wording.of_measurement(_unlogged(self.outcome.times[0]).label, self.unit)
        if self.cause is not None:
            return Wording.of_time(self.unit, "any event")
        known = "death" if self._events_are_deaths() else None
        return Wording.of_time(self.unit, self.request.event_name or known)

    def _events_are_deaths(self) -> bool:
        match None if self.outcome.event is None else self.outcome.event.tree:
            case ast.Name("event") if self.source.deaths:
                return True
            case ast.Name(name):
                return means_death(name) or means_death(self._event_value())
            case ast.Compare(_, [ast.Eq()], [ast.Constant(str(value))]):
                return means_death(value)
        return False

    def _event_value(self) -> str:
        return self.participants.sample.event_label.rpartition("=")[2]

    @property
    def year(self) -> float | None:
        """A year in the unit of time, if that is known."""
        return _IN_A_YEAR.get(self.unit or "")

    @property
    def event_name(self) -> str:
        if self.cause is None:
            return self.wording.event
        is_code = not isinstance(self.cause, str)
        return self.request.event_name or f"{'cause ' * is_code}{self.cause}"

    @property
    def time_label(self) -> str:
        label = _unlogged(self.outcome.times[-1]).label if self.kind != "interval" else "time"
        label = "Time" if label in _TIMES else label
        return label if self.unit is None or unit_in(label) else f"{label} ({self.unit})"

    def left_side(self, events: str = "any", *, logged: bool = False) -> str:
        """The outcome. With competing causes, `events` is "any", "cause" or "each"."""
        assert self.formula.outcome is not None
        if not self.is_follow_up:
            return spell(self.formula.outcome)
        times = [spell(time if logged else _unlogged(time)) for time in self.outcome.times]
        assert self.outcome.event is not None
        event = spell(self.outcome.event)
        if self.cause is not None and events != "each":
            causes = self.participants.cohort.outcome.causes if events == "any" else [self.cause]
            event = f"{event} in [{', '.join(map(spell_value, causes))}]"
        return f"Surv({', '.join(times)}, {event})"

    def by_group(self, events: str = "any", *, strata: bool = False) -> str:
        """The formula of curves and their tests."""
        terms = [] if self.group is None else [spell_term([self.group])]
        terms += [f"strata({spell(part)})" for part in self.formula.strata if strata]
        return join(self.left_side(events), terms)

    def adjusted(self, events: str = "cause") -> str:
        """The formula of a hazard model."""
        terms = [spell_term(term) for term in self.formula.terms]
        return join(self.left_side(events), terms + special_terms(self.formula))

    def with_intercept(self) -> tuple[str, list[str]]:
        """The formula of a model with no baseline hazard, and how it departs from the user's."""
        factors, changes = strata_as_factors(self.design)
        terms = [*map(spell_term, self.formula.terms), *factors.values()]
        return join(self.left_side(logged=True), terms), changes

    def fit(self, model: str, formula: str, **options: Any) -> Step:
        """Call a model on the analysed rows, with the options that all models share."""
        data = options.pop("data", self.rows)
        shared = {name: to for name, to in self.request.subjects.items() if name not in options}
        return LIBRARY.call(model, formula, data, **options, **shared)


def plan(request: Request, source: Loaded, script: Script) -> Study:
    """Check a request against the data. What is wrong here stops the whole report."""
    formula, frame = parse_formula(request.formula), source.frame
    outcome = outcome_terms(formula.outcome)
    if outcome.kind == "entry" and request.subjects["id"] is None:
        raise InputError(
            "With Surv(start, stop, event), several rows may be one subject's. Name the column "
            "that identifies the subject with id=."
        )
    if request.features is not None and request.subjects["id"] is None:
        raise InputError("Features are matched to patients by ID. Name its column with id=.")
    group = None if request.group is None else read_variable("group=", request.group, frame)
    for column in [*request.baseline, *filter(None, [request.received])]:
        series(frame, column)
    script.comment("The data, and the rows that have everything that the formula needs")
    if source.path is None:
        script.lines.append("# Set `data` to the table that was analysed before running this.")
    data = source.step if source.path is None else script.keep("data", source.step)
    extra = [name for name in group.columns if name not in formula.columns] if group else []
    people = script.keep("people", _participants(request, data, extra))
    rows = script.keep("cohort", people.get("data"))
    group, groups = _find_groups(people.value, group)
    cause = _find_cause(request.cause, people.value)
    unit = _find_unit(request.unit, _unlogged(outcome.times[-1]), source)
    return Study(request, source, people, rows, group, groups, cause, unit)


def _participants(request: Request, data: Step, required: list[str]) -> Step:
    options = {"censored": None if request.cause is None else request.censored, **request.subjects}
    try:
        return LIBRARY.call(
            "participants", request.formula, data, required=required or None, **options
        )
    except InputError as error:
        advice = "name the event of interest with cause="
        message = str(error).replace("use cumulative_incidence or fine_gray", advice)
        raise InputError(message) from None


def _find_groups(
    people: Participants, chosen: Expression | None
) -> tuple[Expression | None, Factor | None]:
    """The chosen variable, or else the formula's first factor or variable with two values."""
    scope = people.scope()
    for variable in [chosen] if chosen else people.cohort.design.formula.variables:
        values = scope.values(variable)
        if not isinstance(values, Factor) and values.ndim > 1:
            continue
        if not (chosen or isinstance(values, Factor) or len(np.unique(values)) == 2):
            continue
        groups = scope.labels(variable).trimmed()
        if 1 < len(groups.levels) <= MOST_GROUPS:
            return variable, groups
    if chosen:
        raise InputError(
            f"A report compares from 2 to {MOST_GROUPS} groups, which {chosen.label!r} does not "
            "mark. Group a measurement with cut() or quantile_groups()."
        )
    return None, None


def _find_cause(wanted: Hashable | None, people: Participants) -> Hashable | None:
    causes = people.cohort.outcome.causes
    matches = [cause for cause in causes if cause == wanted or str(cause) == str(wanted)]
    if wanted is not None and not matches:
        raise InputError(f"No event has the cause {wanted!r}. The causes are {listing(causes)}.")
    return matches[0] if matches else None


def _find_unit(given: str | None, time: Expression, source: Loaded) -> str | None:
    known = None
    if isinstance(time.tree, ast.Name):
        known = source.unit if time.label in _TIMES and source.unit else unit_in(time.label)
    if given and known and unit_in(given) and unit_in(given) != known:
        raise InputError(
            f"{time.label!r} is in {known}, and unit= only names the unit. To work in {given}, "
            "convert it in the formula, as in Surv(time / 365.25, event) for days to years."
        )
    return given or known


def _unlogged(time: Expression) -> Expression:
    return time.arguments[0] if time.function in _LOGS and len(time.arguments) == 1 else time
