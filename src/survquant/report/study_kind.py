"""What kind of study the data are."""

import ast
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from survquant.arrays import Bools, Floats
from survquant.curves.horizon import common_horizon
from survquant.data.adam import is_planned_treatment
from survquant.data.columns import Factor
from survquant.data.design import Design, Term
from survquant.data.formula import Expression, Formula, quote
from survquant.data.naming import GIVEN, Naming, labels_of
from survquant.data.outcome import Kind, OutcomeTerms, outcome_terms
from survquant.report.comparisons import Comparison, comparisons
from survquant.report.exposure import Exposure
from survquant.report.request import Request
from survquant.report.script import LIBRARY, Step, spelled
from survquant.report.sentences import Wording, at_percentile
from survquant.report.source import Loaded, means_death, unit_in
from survquant.report.words import Words
from survquant.trials.formulas import spell_term, strata_as_factors
from survquant.trials.participants import Participants, participants

MOST_COMPARISONS = 12
_MOST_LISTED_LEVELS = 20
_IN_A_YEAR = {"hours": 8766, "days": 365.25, "weeks": 365.25 / 7, "months": 12, "years": 1}
_LOGS = ("log", "log2", "log10")
_TAKE_TIES = ("cox", "trial_effects", "subgroups")
TIME_COLUMNS = ("time", "start", "stop", "death_time", "relapse_time")


@dataclass(frozen=True, eq=False)
class Study:
    """A request with its complete rows.

    Attributes:
        exposure: What the report is about: the exposure that was named, or else the variable of the
            groups, or else the formula's first.
        group: The variable whose groups the curves and the descriptive tables compare.
        cause: The event of interest, as the data spell it, if causes compete.
        imputed: The imputations, if they were asked for and there were gaps to fill.
        recorded: With imputations, the rows that they cover, with the gaps unfilled.
    """

    request: Request
    source: Loaded
    people: Step
    rows: Step
    exposure: Exposure | None
    group: Expression | None
    groups: Factor | None
    cause: Hashable | None
    unit: str | None
    imputed: Step | None = None
    recorded: Step | None = None
    _fits: dict[tuple[str, ...], Step] = field(default_factory=dict)

    @property
    def participants(self) -> Participants:
        return self.people.value

    @property
    def design(self) -> Design:
        return self.participants.cohort.design

    @cached_property
    def formula(self) -> Formula:
        """The formula less any frailty, which only `fit_cox` adds."""
        return replace(self.design.formula, frailty=None)

    @property
    def frailty(self) -> str | None:
        """The column of the groups that share a frailty."""
        return self.design.formula.frailty

    @cached_property
    def everyone(self) -> Participants:
        """The complete rows, and those that imputation restores."""
        if self.imputed is None:
            return self.participants
        options: dict[str, Any] = {"censored": self.censored, **self.request.subjects}
        return participants(self.request.formula, self.imputed.value[0], **options)

    @cached_property
    def imputable_columns(self) -> list[str]:
        """The covariates for whose gaps rows were dropped."""
        assert self.formula.outcome is not None
        fixed = {*self.formula.outcome.columns, *self.request.subjects.values(), self.frailty}
        reasons = (why for why in self.participants.faults if why.endswith(" missing"))
        names = (name for why in reasons for name in why.removesuffix(" missing").split(" or "))
        return [name for name in names if name not in fixed and name in self.participants.data]

    @cached_property
    def naming(self) -> Naming:
        return Naming(labels_of(self.participants.data), self.formula, self.design)

    @cached_property
    def words(self) -> Words:
        return Words(self.naming, self.group, self.group_levels)

    @property
    def has_named_exposure(self) -> bool:
        return self.request.exposure is not None

    @cached_property
    def main_terms(self) -> list[Term]:
        """The terms that the findings are about. A named exposure brings its interactions."""
        exposure = self.exposure
        terms = [one for one in self.design.terms if exposure and exposure.is_in(one.variables)]
        alone = [term for term in terms if len(term.variables) == 1]
        return terms if self.has_named_exposure else alone or terms[:1]

    def is_main(self, term: str) -> bool:
        return any(term == one.name for one in self.main_terms)

    @property
    def reported_terms(self) -> list[Term]:
        """The terms whose effects the page gives.

        A confounder is not among them. The model was chosen to estimate the exposure's effect, and
        need not adjust any other term rightly.
        """
        if self.has_named_exposure:
            return self.main_terms
        return [term for term in self.design.terms if term not in self.unlisted_terms]

    def has_many_levels(self, variable: Expression) -> bool:
        return len(self.design.levels.get(variable.label, ())) > _MOST_LISTED_LEVELS

    @cached_property
    def crowded_terms(self) -> list[Term]:
        """Other terms with a factor of many levels, such as centres, which would bury the rest."""
        others = (term for term in self.design.terms if not self.is_main(term.name))
        return [term for term in others if any(map(self.has_many_levels, term.variables))]

    @property
    def unlisted_terms(self) -> list[Term]:
        """The terms that only their number of levels keeps off the page."""
        return [] if self.has_named_exposure else self.crowded_terms

    def is_in_interaction(self, models: Iterable[Formula]) -> bool:
        """Whether any of some models multiplies the exposure by another variable."""
        terms = (term for model in models for term in model.terms if len(term) > 1)
        return self.exposure is not None and any(map(self.exposure.is_in, terms))

    @cached_property
    def confounders(self) -> dict[str, tuple[Expression, ...]]:
        """The terms of a propensity model, each with its variables. Strata enter as factors."""
        assert self.exposure is not None
        others = (term for term in self.formula.terms if not self.exposure.is_in(term))
        strata = {text: (part,) for part, text in strata_as_factors(self.design)[0].items()}
        return {spell_term(term): term for term in others} | strata

    @property
    def main_comparisons(self) -> list[Comparison]:
        return [one for one in self.headlines if self.is_main(one.term)]

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Those of the reported terms."""
        if self.has_named_exposure and self.curved_columns:
            return []
        return comparisons(self.reported_terms, self.design, self.participants.scope(), self.naming)

    @property
    def headlines(self) -> list[Comparison]:
        """The comparisons that are put into words, with the main ones first."""
        meaningful = (one for one in self.comparisons if not one.caveat)
        return sorted(meaningful, key=lambda one: not self.is_main(one.term))[:MOST_COMPARISONS]

    @property
    def curved_exposure(self) -> str | None:
        """The exposure's column, if its effect is a dose-response curve."""
        exposure = self.exposure
        return exposure.column if exposure and exposure.is_curve(self.participants) else None

    @cached_property
    def curved_columns(self) -> list[str]:
        """The columns whose effects are reported as dose-response curves."""
        if self.exposure is not None and self.has_named_exposure:
            return [self.curved_exposure] if self.curved_exposure else []
        splines = (one for one in self.formula.variables if one.function == "rcs")
        return list(dict.fromkeys(one.columns[0] for one in splines))

    @property
    def exposure_label(self) -> str:
        return "" if self.exposure is None else self.words.columns(self.exposure.variables)

    @property
    def groups_are_exposure(self) -> bool:
        """Whether the models compare the same groups as the curves."""
        own = (one for one in self.comparisons if self.is_main(one.term) and one.kind == "groups")
        return self.group is not None and any(one.term == self.group.label for one in own)

    @property
    def has_assigned_arms(self) -> bool:
        """Whether the groups are known to be a trial's arms, which have no confounders."""
        if self.group is None or self.exposure is None or not self.exposure.is_in([self.group]):
            return False
        return self.request.received is not None or is_planned_treatment(self.group.columns[0])

    @property
    def crude_and_adjusted(self) -> tuple[str, str]:
        """What such a study calls its estimates without and with the formula's other terms."""
        has_covariates = self.adjustment(replace(self.formula, strata=())) or self.request.models
        if self.formula.strata and not has_covariates:
            return "Unstratified", "Stratified"
        return "Unadjusted" if self.has_assigned_arms else "Crude", "Adjusted"

    def adjustment(self, formula: Formula | None = None) -> str:
        """Such as "adjusted for age and sex, and stratified by site", or "" if there is none."""
        formula, main = formula or self.formula, self.exposure.variables if self.exposure else ()
        others = [one for one in (*formula.variables, *formula.offsets) if one not in main]
        parts = [
            f"adjusted for {self.words.columns(others)}" * bool(others),
            f"stratified by {self.words.columns(formula.strata)}" * bool(formula.strata),
        ]
        return ", and ".join(filter(None, parts))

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
    def is_time(self) -> bool:
        """Whether the outcome is a time to an event, and not a measurement."""
        return self.is_follow_up or self.kind == "interval"

    @property
    def censored(self) -> Hashable | None:
        return None if self.cause is None else self.request.censored

    @property
    def group_label(self) -> str:
        return self.words.groups

    @property
    def group_levels(self) -> tuple[Hashable, ...]:
        return () if self.groups is None else self.groups.levels

    @property
    def unadjusted(self) -> str:
        """The clause for a sentence from the curves, which ignore the formula's other terms."""
        others = set(self.formula.variables) - {self.group}
        return ", without adjustment" * bool(others or self.other_strata)

    @property
    def other_strata(self) -> list[Expression]:
        """The strata other than the group variable, within which groups cannot be compared."""
        return [part for part in self.formula.strata if part != self.group]

    @property
    def lost_strata(self) -> list[str]:
        """The names of the strata that a model with no baseline hazard cannot take as factors."""
        kept = {*strata_as_factors(self.design)[0], *self.formula.variables}
        return [self.naming.quantity(part) for part in self.formula.strata if part not in kept]

    @property
    def unadjusted_in_time(self) -> str:
        """The clause for a sentence from a model that has had to leave out strata or an offset."""
        lost = self.lost_strata + ["the offset"] * bool(self.formula.offsets)
        return f", without adjustment for {' or '.join(lost)}" * bool(lost)

    @cached_property
    def horizon(self) -> float:
        """Where restricted means and average hazard ratios both end."""
        if self.request.horizon is not None:
            return self.request.horizon
        return common_horizon(self.participants.cohort, self.groups)

    @property
    def up_to_horizon(self) -> str:
        return self.wording.up_to(self.horizon)

    @property
    def events_of_interest(self) -> Bools:
        outcome = self.participants.cohort.outcome
        if self.cause is None or outcome.cause is None:
            return outcome.event
        return outcome.cause == 1 + outcome.causes.index(self.cause)

    @property
    def event_times(self) -> Floats:
        """Their times, in the units of the data even if the formula takes their log."""
        outcome = self.participants.cohort.outcome
        times = outcome.time[self.events_of_interest]
        return outcome.log_base**times if outcome.log_base else times

    @property
    def event_free(self) -> str:
        return "alive" if self.wording.event == "death" else "event-free"

    @property
    def is_sampled(self) -> bool:
        return self.participants.cohort.sampled

    def labelled(self, table: Step, *counts: str) -> Step:
        """A table whose columns of counts say that they are weighted, if they are."""
        names = {name: f"weighted_{name}" for name in counts}
        return table.call("rename", columns=names) if self.is_sampled else table

    @property
    def groups_change(self) -> bool:
        return self.groups is not None and self.participants.changes(self.groups.codes)

    @property
    def wording(self) -> Wording:
        if not self.is_time:
            return Wording.of_measurement(
                self.naming.quantity(unlogged(self.outcome.times[0])), self.unit
            )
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
        return _IN_A_YEAR.get((self.unit or "").casefold())

    @property
    def event_name(self) -> str:
        if self.cause is None:
            return self.wording.event
        return self.request.event_name or self.cause_name(self.cause)

    def cause_name(self, cause: Hashable) -> str:
        assert self.outcome.event is not None
        name = self.naming.level(self.outcome.event, cause)
        return f"cause {name}" if name == str(cause) and not isinstance(cause, str) else name

    @property
    def time_label(self) -> str:
        """The title of an axis of time. A file's own label, such as "Analysis Value", says less."""
        time = unlogged(self.outcome.times[-1])
        is_duration = self.kind == "right" and self.is_follow_up and self.unit is not None
        is_plain = is_duration or self.kind == "interval" or time.label in TIME_COLUMNS
        label = self.participants.data.attrs.get(GIVEN, {}).get(time.label) or (
            "Time" if is_plain else self.naming.quantity(time)
        )
        return label if self.unit is None or unit_in(label) else f"{label} ({self.unit})"

    def name_percentile(self, tau: float) -> str:
        """Such as `the median time to death`."""
        response = f"time to {self.wording.event}" if self.is_time else self.time_label
        return f"{at_percentile(tau)}{' of' * (tau != 0.5)} {response}"

    def fit(self, model: str, formula: str, **options: Any) -> Step:
        """Call a model on the analysed rows, with the options that all models share.

        A model that several sections ask for is fitted once.
        """
        data = options.pop("data", self.rows)
        subjects = self.request.subjects | ({"cluster": self.frailty} if self.frailty else {})
        shared = {name: to for name, to in subjects.items() if name not in options}
        if model in _TAKE_TIES and self.request.ties != "efron":
            shared["ties"] = self.request.ties
        if (key := spelled(model, formula, data, **options, **shared)) not in self._fits:
            self._fits[key] = LIBRARY.call(model, formula, data, **options, **shared)
        return self._fits[key]

    def fit_cox(self, formula: str, **options: Any) -> Step:
        """A Cox model with any frailty. Weights allow none, so there the groups are clusters."""
        if self.frailty is None or "sampling_weights" in options:
            return self.fit("cox", formula, **options)
        return self.fit("cox", f"{formula} + (1 | {quote(self.frailty)})", cluster=None, **options)


def unlogged(time: Expression) -> Expression:
    return time.arguments[0] if time.function in _LOGS and len(time.arguments) == 1 else time
