"""The form of the user's formula that each of a report's models takes."""

from survquant.data.design import Design
from survquant.data.formula import Formula, spell_value
from survquant.report.study_kind import Study, unlogged
from survquant.trials.formulas import join, special_terms, spell_term, strata_as_factors


def outcome_text(study: Study, events: str = "any", *, logged: bool = False) -> str:
    """The outcome, as text.

    With competing causes, `events` says what is an event: "any" cause, the "cause" of interest,
    or "each" cause separately. `logged` keeps any log that the user took of time.
    """
    assert study.formula.outcome is not None
    times = [(time if logged else unlogged(time)).spelling for time in study.outcome.times]
    if not study.is_follow_up:
        written = study.formula.outcome.spelling
        for time, wanted in zip(study.outcome.times, times, strict=True):
            written = written.replace(time.spelling, wanted, 1)
        return written
    assert study.outcome.event is not None
    event = study.outcome.event.spelling
    if study.cause is not None and events != "each":
        causes = study.participants.cohort.outcome.causes if events == "any" else [study.cause]
        event = f"{event} in [{', '.join(map(spell_value, causes))}]"
    return f"Surv({', '.join(times)}, {event})"


def group_formula(study: Study, events: str = "any", *, strata: bool = False) -> str:
    """The formula of curves and their tests."""
    terms = [] if study.group is None else [spell_term([study.group])]
    terms += [f"strata({part.spelling})" for part in study.other_strata if strata]
    return join(outcome_text(study, events), terms)


def hazard_formula(study: Study, events: str = "cause", formula: Formula | None = None) -> str:
    """The formula of a hazard model, with the report's terms or those of another `formula`."""
    formula = formula or study.formula
    terms = [spell_term(term) for term in formula.terms]
    return join(outcome_text(study, events), terms + special_terms(formula))


def intercept_formula(study: Study, design: Design | None = None) -> tuple[str, list[str]]:
    """The formula of a model with no baseline hazard, and how it departs from the user's."""
    design = design or study.design
    factors, changes = strata_as_factors(design)
    terms = [*map(spell_term, design.formula.terms), *factors.values()]
    return join(outcome_text(study, logged=True), terms), [*map(study.words.note, changes)]
