"""The main comparison in ratios: Cox beside weighted Cox, Fine-Gray, or time ratios."""

import math
from dataclasses import replace
from functools import partial

import pandas as pd

from survquant.data.design import Term
from survquant.report import sentences, typeset
from survquant.report.comparisons import is_spline
from survquant.report.draft import Draft
from survquant.report.findings import Rank
from survquant.report.model_formulas import hazard_formula, intercept_formula
from survquant.report.script import Step
from survquant.report.study_kind import Study
from survquant.report.table_parts import (
    adjustment_note,
    frailty_note,
    hazard_name,
    horizon_note,
    slope_note,
    term_column,
    term_names,
    unlisted_note,
)
from survquant.report.typeset import Row

_MOST_DRAWN = 30


def write(draft: Draft) -> None:
    study = draft.study
    if not study.formula.terms:
        return
    if study.kind == "interval":
        draft.section("Time ratios")
        with draft.attempt("the accelerated failure time model"):
            _time_ratios(draft)
    elif study.is_follow_up:
        draft.section("Hazard ratios")
        with draft.attempt("Cox regression"):
            _cox(draft)
        if study.cause is not None:
            with draft.attempt("Fine-Gray regression"):
                _fine_gray(draft)


def _cox(draft: Draft) -> None:
    study = draft.study
    cox = draft.model("cox", study.fit_cox(hazard_formula(study)))
    fits, notes = {"Cox": cox}, [adjustment_note(study), slope_note(study), frailty_note(study)]
    notes.append(unlisted_note(study))
    ties = study.request.ties.capitalize()
    draft.methods.append(f"Hazard ratios come from Cox regression, with {ties}'s method for ties.")
    if study.participants.repeated_events:
        model = f"the Andersen-Gill model{', with a frailty' * bool(study.frailty)}"
        draft.say(f"Events repeat, so these are ratios of event rates ({model}).")
    else:
        draft.say(
            "Other causes count as censoring here." * (study.cause is not None),
            "Cox regression assumes that each ratio is constant over time. Weighted Cox "
            "regression estimates an average ratio that keeps its meaning when it is not.",
        )
        with draft.attempt("weighted Cox regression"):
            step = study.fit("weighted_cox", hazard_formula(study), horizon=study.horizon)
            fits["Weighted Cox"] = draft.model("weighted_cox", step)
            draft.keep("weighted_cox", fits["Weighted Cox"].call("table"))
            notes += ["Cox's ratio uses all of the follow-up.", horizon_note(draft)]
            draft.methods.append(
                f"Average hazard ratios {study.up_to_horizon} come from weighted Cox regression, "
                "with a robust variance."
            )
    headings = ["Cox ratio (95% CI)", f"Average ratio {study.up_to_horizon} (95% CI)"]
    shown = _ratios(draft, dict(zip(headings, fits.values(), strict=False)))
    caption = f"Ratios of {hazard_name(draft)}."
    draft.table("cox", cox.call("table"), caption, shown, notes)
    with draft.attempt("the forest plot"):
        _forest(draft, fits)
    claim_ratios(draft, "cox", cox, study.reported_terms)


def _ratios(draft: Draft, fits: dict[str, Step]) -> pd.DataFrame:
    """A row for each ratio, and under each heading a fit's estimate and p-value.

    A spline's coefficients mean nothing one by one, so it has one row, with its test. So has a
    factor with too many levels to list.
    """
    study, label = draft.study, term_column(draft)["Term"]
    assert callable(label)
    tables = [
        {row["term"]: row for row in draft.faced(fit.value.table()).to_dict("records")}
        for fit in fits.values()
    ]
    lines = []
    for term in (term for term in study.reported_terms + study.unlisted_terms if term.variables):
        if is_spline(term) or term in study.unlisted_terms:
            what = "(spline)" if is_spline(term) else f"({len(term.columns):,} ratios)"
            tests = (_term_test(fit, term)["p_value"] for fit in fits.values())
            cells = (cell for p in tests for cell in (what, typeset.p_value(p)))
            lines.append([term_names(study)[term.name], *cells])
            continue
        for name in (study.design.names[at] for at in term.columns):
            rows = [table[name] for table in tables]
            pairs = zip(typeset.in_a_row(rows, math.e), map(typeset.p_cell, rows), strict=True)
            lines.append([label(rows[0]), *(cell for pair in pairs for cell in pair)])
    return pd.DataFrame(lines, columns=["Term", *(one for name in fits for one in (name, "p"))])


def _term_test(fit: Step, term: Term) -> Row:
    return fit.value.term_tests().set_index("term").loc[term.name].to_dict()


def _forest(draft: Draft, fits: dict[str, Step]) -> None:
    """Draw the hazard ratios, unless there are too many, or so few that the table is enough."""
    if not 2 < len(titles := draft.titles) <= _MOST_DRAWN:
        return
    step = draft.drawing.call("hazard_ratios", fits, titles, turned=draft.turned_columns or None)
    average = f" Weighted Cox gives the average {draft.study.up_to_horizon}." * (len(fits) > 1)
    draft.picture("hazard_ratios", step, f"Hazard ratios with 95% intervals.{average}")


def claim_ratios(draft: Draft, kind: str, fit: Step, terms: list[Term], suffix: str = "") -> None:
    """Give the findings the ratios of some terms in a "cox", "fine_gray" or "aft" fit.

    `suffix` sets the table of tests apart from that of an earlier fit of the kind.
    """
    study, table = draft.study, fit.value.table()
    if kind == "aft":
        aside = f" in a Weibull model{study.unadjusted_in_time}"
        _findings(draft, table, terms, "the time to the event", Rank.RATIO, "as long", aside)
        return
    measure, rank, test_rank = hazard_name(draft), Rank.RATIO, Rank.ALWAYS
    if kind == "fine_gray":
        measure = f"the subdistribution hazard of {study.event_name}"
        rank = test_rank = Rank.INCIDENCE
    _findings(draft, table, terms, measure, rank)
    if tested := [term for term in terms if is_spline(term) or _is_main_factor(study, term)]:
        tests = draft.keep(f"{kind}{suffix}_term_tests", fit.call("term_tests"))
        _term_findings(draft, kind, tests, tested, measure, test_rank)


def _findings(
    draft: Draft,
    table: pd.DataFrame,
    terms: list[Term],
    measure: str,
    rank: Rank,
    as_much: str = "as high",
    aside: str = "",
) -> None:
    by_column = {row["term"]: row for row in table.to_dict("records")}
    names = {term.name for term in terms}
    for one in (one for one in draft.study.headlines if one.term in names):
        worded, rows = draft.facing(one, [by_column[one.column]])
        worded = replace(worded, condition=worded.condition + aside)
        word = partial(sentences.ratio_sentence, worded, measure=measure, as_much=as_much)
        question, is_main = (worded.label, measure), draft.study.is_main(one.term)
        draft.claim(worded.label, question, rows, sentences.each(word), rank, is_main=is_main)


def _term_findings(
    draft: Draft, kind: str, tests: pd.DataFrame, terms: list[Term], measure: str, rank: Rank
) -> None:
    """One test for the main factor if it has more than two groups, and for each other spline.

    Each group is compared with the first, so a small first group can hide a plain difference.
    """
    study = draft.study
    by_term = {row["term"]: row for row in tests.to_dict("records")}
    for term in terms:
        test, is_main = by_term[term.name], study.is_main(term.name)
        has_own_section = is_spline(term) and is_main and kind == "cox"
        if len(term.variables) == 1 and not (has_own_section or math.isnan(test["p_value"])):
            label = study.words.columns(term.variables)
            word = partial(sentences.curve_sentence, measure, label)
            if is_main and study.has_assigned_arms:
                word = partial(sentences.arms_sentence, measure)
            draft.claim(
                label, (label, measure), [test], sentences.each(word), rank, is_main=is_main
            )


def _is_main_factor(study: Study, term: Term) -> bool:
    own = [one for one in study.comparisons if one.term == term.name]
    is_plain = not any(one.condition or one.caveat for one in own)
    return study.is_main(term.name) and len(own) > 1 and is_plain


def fit_fine_gray(study: Study, formula: str, **options: Step) -> Step:
    return study.fit("fine_gray", formula, cause=study.cause, censored=study.censored, **options)


def _fine_gray(draft: Draft) -> None:
    study = draft.study
    fit = draft.model("fine_gray", fit_fine_gray(study, hazard_formula(study, "each")))
    draft.heading("Fine-Gray regression")
    draft.say(
        "A subdistribution hazard ratio above 1 means a higher cumulative incidence of "
        f"{study.event_name}, whether through more of it or through fewer competing events."
    )
    shown = _ratios(draft, {"Ratio (95% CI)": fit})
    caption = f"Subdistribution hazard ratios for {study.event_name}."
    draft.table("fine_gray", fit.call("table"), caption, shown, [adjustment_note(study)])
    claim_ratios(draft, "fine_gray", fit, study.reported_terms)
    draft.methods.append("Subdistribution hazard ratios come from Fine-Gray regression.")


def _time_ratios(draft: Draft) -> None:
    study = draft.study
    formula, changes = intercept_formula(study)
    fit = draft.model("aft", study.fit("aft", formula))
    draft.say("A Weibull model takes each term to stretch every percentile alike.", *changes)
    shown = _ratios(draft, {"Time ratio (95% CI)": fit})
    notes = [adjustment_note(study, in_time=True), *draft.notes_of(fit)]
    draft.table("aft", fit.call("table"), "Ratios of times to the event.", shown, notes)
    claim_ratios(draft, "aft", fit, study.reported_terms)
    draft.methods.append("Time ratios come from a Weibull accelerated failure time model.")
