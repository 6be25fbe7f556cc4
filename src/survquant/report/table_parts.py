"""The columns, headings and notes that the tables of several sections share."""

import math
from collections import Counter
from dataclasses import replace

import pandas as pd

from survquant.curves.horizon import last_well_followed
from survquant.data.formula import Expression
from survquant.report import sentences, typeset
from survquant.report.draft import Draft
from survquant.report.study_kind import Study
from survquant.report.typeset import Cell, Row
from survquant.trials.formulas import strata_as_factors


def group_column(study: Study) -> dict[str, Cell]:
    if study.group is None:
        return {}
    return {study.group_label: lambda row: study.words.level(row["group"])}


def cause_cell(study: Study) -> Cell:
    return lambda row: study.cause_name(row["cause"])


def term_column(draft: Draft) -> dict[str, Cell]:
    titles, naming = draft.titles, draft.study.naming
    return {"Term": lambda row: titles.get(row["term"]) or naming.coefficient(row["term"])}


def percentile_cell(row: Row) -> str:
    return typeset.percentile(row["tau"])


def open_intervals(rows: list[Row]) -> list[str]:
    """The cells of one row of a table. A limit beyond the follow-up is "NR"."""
    cells = typeset.in_a_row(rows)
    return [
        cell if cell == typeset.ABSENT else cell.replace(typeset.ABSENT, "NR") for cell in cells
    ]


def term_names(study: Study) -> dict[str, str]:
    """Each term by the quantities that it is about, whatever their scale."""
    reads = Counter(name for variable in study.formula.variables for name in variable.columns)

    def name(variable: Expression) -> str:
        is_alone = [reads[column] for column in variable.columns] == [1]
        return study.words.columns([variable]) if is_alone else study.naming.quantity(variable)

    terms = (term for term in study.design.terms if term.variables)
    return {term.name: " × ".join(map(name, term.variables)) for term in terms}


def panel_titles(draft: Draft, titles: dict[str, str]) -> dict[str, str]:
    """Several panels of one exposure need not each repeat its name."""
    labels = list(titles.values())
    return dict(zip(titles, draft.brief(labels) if len(labels) > 1 else labels, strict=True))


def log_base(draft: Draft) -> float | None:
    """The base of the logarithm of time in the percentile regression, if it has one."""
    return draft.study.participants.cohort.outcome.log_base


def effect_heading(draft: Draft) -> str:
    return "Ratio" if log_base(draft) else f"Difference in {draft.study.wording.unit}"


def hazard_name(draft: Draft) -> str:
    study = draft.study
    if study.participants.repeated_events:
        return "the rate of events"
    kind = "the hazard" if study.cause is None else "the cause-specific hazard"
    return kind if study.event_name == "the event" else f"{kind} of {study.event_name}"


def adjustment_note(study: Study, *, in_time: bool = False) -> str:
    """What a regression's rows are adjusted for. A model `in_time` has factors for strata."""
    formula = study.formula
    if in_time:
        factors = [(part,) for part in strata_as_factors(study.design)[0]]
        formula = replace(formula, terms=(*formula.terms, *factors), strata=(), offsets=())
    words = study.adjustment(formula)
    if words and not study.has_named_exposure and len(study.formula.terms) > 1:
        strata = study.words.columns(formula.strata)
        words = "each is adjusted for the other terms"
        words += f", and stratified by {strata}" * bool(strata)
    words = f"{words}{study.unadjusted_in_time * in_time}".removeprefix(", ")
    return f"{sentences.capital(words)}." * bool(words)


def slope_note(study: Study) -> str:
    slopes = (one for one in study.comparisons if one.kind == "slope")
    is_per_unit = any(one.subject.startswith("each additional unit") for one in slopes)
    return "Unless stated, the effect of a number is for one unit more." * is_per_unit


def unlisted_note(study: Study) -> str:
    if not study.unlisted_terms:
        return ""
    names = typeset.joined(term_names(study)[term.name] for term in study.unlisted_terms)
    return f"The effects of {names} are too many to list, and are in the CSV file."


def frailty_note(study: Study) -> str:
    if study.frailty is None:
        return ""
    groups = study.naming.column(study.frailty)
    return f"Cox's model has a shared frailty, so it compares subjects of the same {groups}."


def horizon_note(draft: Draft) -> str:
    """The note on the horizon. One chosen where few are at risk is also added to the cautions."""
    study = draft.study
    who = "the cohort" if study.group is None else "every group"
    if study.request.horizon is None:
        return f"The horizon is about the latest time at which {who} has enough subjects at risk."
    end = last_well_followed(study.participants.cohort, study.groups)
    if study.horizon <= end or math.isclose(study.horizon, end):
        return ""
    caution = (
        f"Only up to {study.wording.amount(typeset.number(end, 4))} does {who} have enough "
        f"subjects at risk, so averages {study.up_to_horizon} can rest on very few."
    )
    draft.caution(caution)
    return caution


def open_note(table: pd.DataFrame) -> str:
    is_open = table["estimate"].notna() & (table["lower"].isna() != table["upper"].isna())
    return "NR: the limit is not reached within follow-up." * bool(is_open.any())
