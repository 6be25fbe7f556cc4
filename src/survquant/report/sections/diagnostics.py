"""How well the models fit."""

import math

from survquant.report import sentences, typeset
from survquant.report.draft import Draft
from survquant.report.script import Step
from survquant.report.study_kind import MOST_COMPARISONS
from survquant.report.table_parts import panel_titles, term_names
from survquant.report.typeset import Cell, Row

_MANY_CROSSED = 0.1


def write(draft: Draft) -> None:
    draft.section("Diagnostics")
    if fit := draft.models.get("quantiles"):
        draft.heading("Percentile regression")
        if draft.study.request.replicates:
            with draft.attempt("the tests over all percentiles"):
                _effect_tests(draft, fit)
        # With only an intercept and the groups, a model is saturated and has no fit to check.
        if (
            len(fit.value.design.terms) > 2
            or draft.study.group not in draft.study.formula.variables
        ):
            _check_fit(draft, fit)
    if cox := draft.models.get("cox"):
        draft.heading("Cox regression")
        with draft.attempt("the Schoenfeld residuals"):
            _schoenfeld(draft, cox)


def _check_fit(draft: Draft, fit: Step) -> None:
    if draft.study.kind in ("right", "left"):
        with draft.attempt("the lack-of-fit test"):
            _lack_of_fit(draft, fit)
        with draft.attempt("the worm plot"):
            column, was_picked = _least_fitted(draft)
            worm = fit.call("worm", column)
            picked = ", which was picked as the worst fit" * was_picked
            label = draft.study.naming.column(column)
            caption = f"Observed against fitted percentiles, by {label}{picked}."
            caption += f" {draft.study.words.note(worm.value.notes()[0])}"
            draft.picture("worm", worm.call("plot"), caption)
    if len(fit.value.taus) > 1:
        with draft.attempt("the count of crossing percentiles"):
            _crossings(draft, fit)


def _least_fitted(draft: Draft) -> tuple[str, bool]:
    """The column along which the fit is worst, and whether it was picked from among several."""
    columns = [name for part in draft.study.formula.variables for name in part.columns]
    tested = []
    if test := draft.models.get("lack_of_fit"):
        ranked = test.value.summary_table().sort_values("p_value", kind="stable")["variable"]
        tested = ranked[ranked.isin(columns)].tolist()
    return [*tested, *columns][0], len(tested) > 1


def _span(row: Row) -> str:
    if math.isnan(row["first_tau"]):
        return typeset.ABSENT
    return " to ".join(dict.fromkeys(map(typeset.percentile, (row["first_tau"], row["last_tau"]))))


def _effect_tests(draft: Draft, fit: Step) -> None:
    columns: dict[str, Cell] = {"Term": "term", "Hypothesis": "test"}
    columns |= {"Percentiles": _span, "p": typeset.p_cell}
    notes = [
        "A small p-value for a constant effect suggests that it differs between percentiles. Each "
        "test allows for the number of percentiles, but not for the other tests."
    ]
    step = fit.call("effect_tests").call("table")
    reported = {term.name for term in draft.study.reported_terms}
    names = {term: name for term, name in term_names(draft.study).items() if term in reported}
    own = step.value[step.value["term"].isin(list(names))].replace({"term": names})
    caption = "Tests over all percentiles at once."
    draft.table("effect_tests", step, caption, typeset.show(own, columns), notes)
    draft.methods.append(
        "The percentile regression's replicates also tested for no effect and a constant one."
    )


def _lack_of_fit(draft: Draft, fit: Step) -> None:
    test = draft.model("lack_of_fit", fit.call("lack_of_fit"))
    if test.value.table().empty:
        draft.say(*draft.notes_of(test))
        return
    columns: dict[str, Cell] = {"Along": lambda row: draft.study.naming.quantity(row["variable"])}
    columns |= {"Percentiles": _span, "p": typeset.p_cell}
    notes = draft.notes_of(test)
    caption = "Lack of fit, from residuals cumulated along each variable."
    table = draft.table("lack_of_fit", test.call("summary_table"), caption, columns, notes)
    if (p_value := table["p_value"].iloc[0]) < sentences.SIGNIFICANCE:
        sentence = (
            f"The percentile regression shows lack of fit ({typeset.p_clause(p_value)}): consider "
            "the logarithm of time, a spline or an interaction."
        )
        draft.caution(sentence)


def _crossings(draft: Draft, fit: Step) -> None:
    share = draft.keep("crossings", fit.call("crossings").call("table"))["share"].iloc[-1]
    if math.isnan(share):
        return
    draft.say(
        f"Fitted percentiles come in the wrong order for {share:.1%} of subjects."
        if share
        else "Every subject's fitted percentiles come in the right order.",
        "So many suggest a wrong scale, a missing term or percentiles too close for the data."
        * bool(share > _MANY_CROSSED),
    )


def _schoenfeld(draft: Draft, cox: Step) -> None:
    if math.isfinite(concordance := cox.value.concordance):
        draft.say(
            f"The concordance is {concordance:.2f} in the data that were fitted, where 0.5 is "
            "chance and 1 ranks every pair of subjects rightly."
        )
    study, titles = draft.study, draft.titles
    names = (study.design.names[at] for term in study.reported_terms for at in term.columns)
    titles = {name: titles.get(name) or study.naming.coefficient(name) for name in names}
    if (count := len(titles)) > MOST_COMPARISONS:
        reason = f"A report draws up to {MOST_COMPARISONS} coefficients, and there are {count}."
        draft.omit("the plot of Schoenfeld residuals", reason)
        return
    caption = (
        "Scaled Schoenfeld residuals. The smooth follows the log hazard ratio over time, and is "
        "level if hazards are proportional."
    )
    options = {"xlabel": study.time_label, "turned": draft.turned_columns or None}
    draft.picture(
        "schoenfeld",
        draft.drawing.call("schoenfeld", cox, panel_titles(draft, titles), **options),
        caption,
    )
