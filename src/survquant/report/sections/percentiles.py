"""The main comparison in time: percentile regression, then the curves' percentiles and means."""

import math
import textwrap
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from survquant.data.design import short_label
from survquant.plots.style import literal
from survquant.report import cells, sentences
from survquant.report.cells import Cell, Row
from survquant.report.comparisons import Comparison, between, is_spline
from survquant.report.draft import Draft
from survquant.report.script import Step
from survquant.report.sections.people import group_column, group_name
from survquant.report.study import MOST_COMPARISONS, Study

_FEW_TAUS = 3
_QUARTILES = [0.25, 0.5, 0.75]


def write(draft: Draft) -> None:
    study = draft.study
    draft.section("Percentiles" if study.cause is None else "Percentiles of event-free time")
    for one in study.comparisons:
        if one.is_extrapolated:
            advice = "Centre the variable, as in I(age - 60), for an effect that can be read."
            draft.find("Cautions", [f"The effect of {one.label} lies outside the data. {advice}"])
            break
    if study.formula.terms:
        with draft.attempt("percentile regression"):
            _regression(draft)
    if "curves" not in draft.models:
        return
    if study.groups_change:
        reason = f"{study.group_label} changes over time, so its curves follow no fixed group."
        draft.omit("differences in percentiles and restricted means", reason)
        return
    with draft.attempt("the percentiles of the curves"):
        _curve_percentiles(draft)
    with draft.attempt("restricted means"):
        _restricted_means(draft)


def central_tau(draft: Draft) -> float:
    """The fitted percentile nearest to the median."""
    taus = np.asarray(_taus(draft))
    return float(taus[np.argmin(np.abs(taus - 0.5))])


def term_column(study: Study) -> dict[str, Cell]:
    labels = {one.column: one.label for one in study.comparisons}
    return {"Term": lambda row: labels.get(row["term"]) or row["term"]}


def term_names(study: Study) -> dict[str, str]:
    """Each term without the options of its factors and splines."""
    return {term.name: ":".join(map(short_label, term.variables)) for term in study.design.terms}


def _taus(draft: Draft) -> list[float]:
    fit = draft.models.get("quantiles")
    return (draft.study.request.taus or _QUARTILES) if fit is None else fit.value.taus.tolist()


def _percentile(row: Row) -> str:
    return cells.percentile(row["tau"])


def _regression(draft: Draft) -> None:
    study, request = draft.study, draft.study.request
    formula, changes = study.with_intercept()
    rows = study.rows
    if study.participants.has_split_rows:
        rows = draft.model("one_row_each", study.people.call("merged"))
    options = {"taus": request.taus, "replicates": request.replicates, "seed": request.seed}
    fit = draft.model("quantiles", study.fit("quantile_regression", formula, data=rows, **options))
    if study.is_follow_up:
        done = "died" if study.wording.event == "death" else f"had {study.wording.event}"
        tau = fit.value.taus[min(1, len(fit.value.taus) - 1)]
        meaning = f"the time by which {100 * tau:.10g}% of a group have {done}"
        draft.glosses.append(f"The {cells.percentile(tau)} percentile is {meaning}.")
        draft.say(
            draft.glosses[-1],
            "A difference can be small at one percentile and large at another, which a single "
            "hazard ratio cannot show.",
        )
    draft.heading("Percentile regression")
    draft.say(*changes)
    with draft.attempt("the coefficient plot"):
        _coefficient_plot(draft, fit)
    _findings(draft, _coefficient_table(draft, fit))
    for variable in study.formula.variables:
        if variable.function == "rcs":
            with draft.attempt(f"the dose-response curve of {variable.columns[0]}"):
                _dose_response(draft, fit, variable.columns[0])
    draft.methods.append(
        "Percentiles were modelled by censored quantile regression (Huang, 2010), with intervals "
        f"from {request.replicates:,} multiplier-bootstrap replicates."
    )


def _coefficient_plot(draft: Draft, fit: Step) -> None:
    study, base = draft.study, fit.value.model.cohort.outcome.log_base
    terms = list(dict.fromkeys(one.column for one in study.comparisons))
    if not terms:
        return
    caption = "Each effect by percentile. The lighter band covers all percentiles at once."
    if len(terms) > MOST_COMPARISONS:
        caption += f" The first {MOST_COMPARISONS} coefficients are drawn."
    step = fit.call("plot", terms[:MOST_COMPARISONS])
    labels = {literal(one.column, 36): one.label for one in study.comparisons}
    for axes in draft.picture("coefficients", step, caption).axes:
        if axes.get_title() in labels:
            lines = textwrap.wrap(labels[axes.get_title()], 60 if len(terms) == 1 else 28)
            axes.title.set_text("\n".join(map(literal, lines[:3])))
        if axes.get_ylabel() and not base and study.unit:
            axes.set_ylabel(literal(f"Difference ({study.unit})"))


def _coefficient_table(draft: Draft, fit: Step) -> pd.DataFrame:
    study, base = draft.study, fit.value.model.cohort.outcome.log_base
    step, spline = fit.call("table"), _spline_columns(study)
    names = [name for name in study.design.names if name not in spline]
    effects = pd.concat(step.value[step.value["term"] == name] for name in names or ["Intercept"])
    measure = "Ratio" if base else f"Difference in {study.wording.unit}"
    columns = term_column(study) | {
        "Percentile": _percentile,
        f"{measure} (95% CI)": lambda row: cells.interval(row, base),
        "p": cells.p_cell,
    }
    if not names:
        return draft.keep("percentile_regression", step)
    adjusted = len(fit.value.design.terms) > 2
    caption = f"Effects on each percentile{', each adjusted for the other terms' * adjusted}."
    sign = "A ratio below 1" if base else "A negative difference"
    notes = [
        f"{sign} means {'an earlier' if study.is_follow_up else 'a lower'} percentile.",
        "The effect of a numeric term is for one unit more." * _has_slopes(study),
    ]
    shown = cells.show(effects, columns)
    return draft.table("percentile_regression", step, caption, shown, notes + fit.value.notes())


def _spline_columns(study: Study) -> set[str]:
    splines = filter(is_spline, study.design.terms)
    return {study.design.names[at] for term in splines for at in term.columns}


def _has_slopes(study: Study) -> bool:
    return any(one.kind == "slope" for one in study.comparisons)


def _findings(draft: Draft, table: pd.DataFrame) -> None:
    study, tau = draft.study, central_tau(draft)
    base = draft.models["quantiles"].value.model.cohort.outcome.log_base
    for comparison in study.headlines:
        rows = table[table["term"] == comparison.column]
        in_full = study.is_main(comparison) and study.cause is None
        if not in_full and len(rows) > _FEW_TAUS:
            rows = rows[rows["tau"] == tau]
        turned, records = sentences.facing_up(comparison, rows.to_dict("records"))
        draft.find(comparison, sentences.percentile_sentences(turned, records, study.wording, base))


def _dose_response(draft: Draft, fit: Step, column: str) -> None:
    taus, place = _taus(draft), sum(name.startswith("dose") for name in draft.models) + 1
    if len(taus) > _FEW_TAUS:
        fit = fit.call("at", sorted({taus[len(taus) // 5], central_tau(draft)}))
    name = f"dose_response_{place}"
    curve = draft.model(name, fit.call("dose_response", column))
    reference = cells.number(curve.value.reference)
    caption = f"Each value of {column} compared with {reference}, from a restricted cubic spline."
    draft.picture(name, curve.call("plot"), caption)
    draft.keep(name, curve.call("table"))
    columns = {"Percentile": _percentile} | cells.test("Test for", "test")
    caption = f"Tests of the curve for {column}."
    tests = draft.table(f"{name}_tests", curve.call("tests"), caption, columns)
    for tau, rows in tests.dropna(subset="p_value").groupby("tau"):
        draft.find(column, [sentences.curve_sentence(column, float(tau), list(rows["p_value"]))])


def _curve_percentiles(draft: Draft) -> None:
    study, curves, taus = draft.study, draft.models["curves"], _taus(draft)
    draft.heading("Percentiles of the curves")
    step = curves.call("percentiles", taus)
    shown = cells.by_group(
        step.value,
        {"Percentile": _percentile},
        partial(group_name, study),
        _open_interval,
    )
    caption = f"Kaplan-Meier percentiles, in {study.wording.unit} (95% CI)."
    table = draft.table("percentiles", step, caption, shown, [_open_note(step.value)])
    if study.group is None:
        if not study.formula.terms:
            rows = table.head(table["estimate"].count() + 1).to_dict("records")
            draft.find("Overview", (_level_sentence(draft, row) for row in rows))
        return
    step = curves.call("percentile_differences", taus)
    columns = {
        "Comparison": lambda row: _comparison(study, row).label,
        "Percentile": _percentile,
        f"Difference in {study.wording.unit} (95% CI)": _open_interval,
        "p": cells.p_cell,
    }
    differ = (
        "These intervals are built from those of the curves, so they differ from the bootstrap's."
    )
    notes = [differ * ("quantiles" in draft.models), _open_note(step.value)]
    shown = cells.show(step.value.drop(columns="note").assign(note=""), columns)
    caption = "Unadjusted differences in percentiles."
    table = draft.table("percentile_differences", step, caption, shown, notes)
    if "quantiles" not in draft.models or study.group not in study.formula.variables:
        for _, rows in table.groupby("group", sort=False, observed=True):
            _unadjusted_findings(draft, rows.to_dict("records"))


def _open_interval(row: Row) -> str:
    if math.isnan(row["estimate"]):
        return "not reached"
    return "{} ({} to {})".format(*cells.rounded(cells.limits(row))).replace(cells.ABSENT, "NR")


def _open_note(table: pd.DataFrame) -> str:
    is_open = table["estimate"].notna() & (table["lower"].isna() | table["upper"].isna())
    return "NR: the limit is not reached within follow-up." * bool(is_open.any())


def _level_sentence(draft: Draft, row: Row) -> str:
    what = "survival time" if draft.study.wording.event == "death" else "time to an event"
    what = what if draft.study.is_follow_up else draft.study.time_label
    where = sentences.capital(sentences.at_percentile(row["tau"]))
    where += f" {what}" if row["tau"] == 0.5 else f" of {what}"
    if math.isnan(row["estimate"]):
        return f"{where} was not reached."
    size, lower, upper = cells.rounded(cells.limits(row))
    span = f"{lower} to {upper}" if upper != cells.ABSENT else f"{lower} or more"
    interval = "" if lower == cells.ABSENT else f" (95% CI {span})"
    return f"{where} was {draft.study.wording.amount(size)}{interval}."


def _comparison(study: Study, row: Row) -> Comparison:
    assert study.group is not None
    return between(study.group, row["group"], row["reference"])


def _unadjusted_findings(draft: Draft, rows: list[Row]) -> None:
    comparison = _comparison(draft.study, rows[0])
    turned, rows = sentences.facing_up(_unadjusted(draft, comparison), rows)
    draft.find(comparison, sentences.percentile_sentences(turned, rows, draft.study.wording))


def _unadjusted(draft: Draft, comparison: Comparison) -> Comparison:
    formula = draft.study.formula
    is_alone = formula.variables == (draft.study.group,) and not formula.strata
    return comparison if is_alone else replace(comparison, condition=", without adjustment")


def _restricted_means(draft: Draft) -> None:
    study, curves = draft.study, draft.models["curves"]
    horizon = [] if study.request.horizon is None else [study.request.horizon]
    step = curves.call("restricted_mean", *horizon)
    draft.heading("Restricted means")
    span = study.wording.amount(cells.number(step.value["time"].iloc[0], 4))
    state = "alive" if study.wording.event == "death" else "event-free"
    draft.table(
        "restricted_means",
        step,
        f"Mean time {state} up to {span}.",
        group_column(study) | {f"Mean in {study.wording.unit} (95% CI)": cells.interval},
        ["The horizon is the latest time to which every group was followed." * (not horizon)],
    )
    draft.methods.append(f"Restricted means are the areas under the curves up to {span}.")
    if study.group is None:
        return
    columns = {
        "Comparison": lambda row: _comparison(study, row).label,
        f"Difference in {study.wording.unit} (95% CI)": cells.interval,
        "p": cells.p_cell,
    }
    step = curves.call("restricted_mean_differences", *horizon)
    caption = "Unadjusted differences in restricted means."
    for row in draft.table("restricted_mean_differences", step, caption, columns).to_dict(
        "records"
    ):
        comparison = _comparison(study, row)
        turned, (row,) = sentences.facing_up(_unadjusted(draft, comparison), [row])
        draft.find(comparison, [sentences.mean_sentence(turned, row, study.wording)])
