"""Dose-response curves, for a number whose effect need not be a straight line."""

import math
from dataclasses import replace
from functools import partial

import pandas as pd

from survquant.report import sentences, typeset
from survquant.report.comparisons import between_doses
from survquant.report.draft import Draft
from survquant.report.exposure import round_quantiles
from survquant.report.findings import Rank, allow_for_number
from survquant.report.script import Step
from survquant.report.sections.percentiles import (
    FEW_TAUS,
    central_tau,
    claim_percentiles,
    quoted_taus,
    shown_taus,
)
from survquant.report.study_kind import Study
from survquant.report.table_parts import (
    adjustment_note,
    effect_heading,
    hazard_name,
    log_base,
    percentile_cell,
)
from survquant.report.typeset import Row


def write(draft: Draft) -> None:
    study = draft.study
    if not study.curved_columns:
        return
    draft.section("Dose-response", before="Percentiles" * study.has_named_exposure)
    for place, column in enumerate(study.curved_columns, 1):
        is_main = study.exposure is not None and column == study.exposure.column
        what = f"the dose-response curve of {study.naming.column(column)}"
        if is_main and "cox" in draft.models:
            with draft.attempt(f"{what} in hazard ratios"):
                _in_ratios(draft, column)
        if "quantiles" in draft.models:
            with draft.attempt(what):
                _in_time(draft, column, f"dose_response_{place}", is_main=is_main)


def _reference(study: Study, column: str) -> float:
    return round_quantiles(study.participants, column, [0.5])[0]


def at_doses(study: Study, fit: Step, column: str) -> Step:
    """A fit's table of effects at round values across the middle 80% of a column."""
    doses = round_quantiles(study.participants, column, [0.1, 0.25, 0.5, 0.75, 0.9])
    curve = fit.call("dose_response", column, reference=_reference(study, column), doses=doses)
    return curve.call("table")


def dose_table(
    study: Study, column: str, parts: dict[str, pd.DataFrame], base: float | None
) -> pd.DataFrame:
    """A row for each dose, and a column for each of some tables from `at_doses`."""
    lines = []
    for rows in zip(*(part.to_dict("records") for part in parts.values()), strict=True):
        is_reference = rows[0]["note"] == "reference"
        reference = [f"{int(bool(base))} (reference)"] * len(rows)
        cells = reference if is_reference else typeset.in_a_row(rows, base)
        lines.append([f"{rows[0]['dose']:,.10g}", *cells])
    return pd.DataFrame(lines, columns=[study.naming.column(column), *parts])


def draw_curve(draft: Draft, name: str, fit: Step, column: str, ylabel: str, subject: str) -> Step:
    study, label = draft.study, draft.study.naming.column(column)
    reference = _reference(study, column)
    curve = draft.model(name, fit.call("dose_response", column, reference=reference))
    caption = (
        f"{subject} by {label}, compared with {reference:,.10g}, which is about its median. The "
        "darker band is the 95% interval, and the lighter covers the whole curve at once."
    )
    draft.keep(name, curve.call("table"))
    draft.picture(name, draft.drawing.call("dose_response", curve, label, ylabel), caption)
    return curve


def _notes(study: Study, *, in_time: bool = False) -> list[str]:
    places = "The values are about the 10th, 25th, 50th, 75th and 90th percentiles of the exposure."
    return [adjustment_note(study, in_time=in_time), places]


def _furthest(table: pd.DataFrame, reference: float) -> list[float]:
    """The lowest and the highest dose. Both are quoted, since a curve can be U-shaped."""
    return [dose for dose in (table["dose"].min(), table["dose"].max()) if dose != reference]


def _in_ratios(draft: Draft, column: str) -> None:
    study, measure, cox = draft.study, hazard_name(draft), draft.models["cox"]
    curve = draw_curve(
        draft, "hazard_curve", cox, column, "Hazard ratio", sentences.capital(measure)
    )
    if "quantiles" not in draft.models:
        draft.promote()
    step = at_doses(study, cox, column)
    shown = dose_table(study, column, {"Hazard ratio (95% CI)": step.value}, math.e)
    table = draft.table("hazard_doses", step, f"Ratios of {measure}.", shown, _notes(study))
    columns = typeset.test("Test for", "test")
    caption = "Tests of the curve of hazard ratios."
    tests = draft.table("hazard_curve_tests", curve.call("tests"), caption, columns)
    claim_curve_of_ratios(draft, column, tests, table)


def claim_curve_of_ratios(
    draft: Draft, column: str, tests: pd.DataFrame, table: pd.DataFrame
) -> None:
    """Give the findings a curve's tests, and the ends of its table from `at_doses`."""
    measure, label = hazard_name(draft), draft.study.naming.column(column)
    reference = _reference(draft.study, column)
    effect, *bends = tests.to_dict("records")
    if not math.isnan(effect["p_value"]):
        bend = next(iter(allow_for_number([*bends])), None)
        word = sentences.each(partial(sentences.curve_sentence, measure, label, bend=bend))
        draft.claim(label, (label, measure), [effect], word, Rank.ALWAYS)
    for dose in _furthest(table, reference):
        comparison = between_doses(label, dose, reference)
        word = sentences.each(partial(sentences.ratio_sentence, comparison, measure=measure))
        rows: list[Row] = [*table[table["dose"] == dose].to_dict("records")]
        draft.claim(label, (comparison.label, measure), rows, word, Rank.RATIO)


def _in_time(draft: Draft, column: str, name: str, *, is_main: bool) -> None:
    study, fit, taus = draft.study, draft.models["quantiles"], shown_taus(draft)
    label, base = study.naming.column(column), log_base(draft)
    if len(taus) > FEW_TAUS:
        taus = sorted({taus[len(taus) // 5], central_tau(draft)})
        fit = draft.model("at_two_taus", fit.call("at", taus))
    subject = f"{'Ratios of' if base else 'Differences in'} percentiles"
    curve = draw_curve(draft, name, fit, column, effect_heading(draft), subject)
    if is_main:
        draft.promote()
        step = at_doses(study, fit, column)
        parts = {
            f"{typeset.percentile(tau)} percentile (95% CI)": step.value[step.value["tau"] == tau]
            for tau in taus
        }
        caption = f"{subject}{f', in {study.wording.unit}' * (not base)}."
        shown, notes = dose_table(study, column, parts, base), _notes(study, in_time=True)
        table = draft.table("percentile_doses", step, caption, shown, notes)
        claim_highest_dose(draft, column, table)
    columns = {"Percentile": percentile_cell} | typeset.test("Test for", "test")
    caption = f"Tests of the curve for {label}, at each percentile."
    tests = draft.table(f"{name}_tests", curve.call("tests"), caption, columns)
    _test_findings(draft, label, tests, is_main=is_main)


def claim_highest_dose(draft: Draft, column: str, table: pd.DataFrame) -> None:
    """Give the findings the percentiles at the last dose of a table from `at_doses`."""
    study, reference = draft.study, _reference(draft.study, column)
    label = study.naming.column(column)
    for dose in _furthest(table, reference)[-1:]:
        rows: list[Row] = [*table[table["dose"] == dose].to_dict("records")]
        comparison = between_doses(label, dose, reference)
        worded = replace(comparison, label=label, condition=study.unadjusted_in_time)
        draft.quoted_taus = quoted_taus(rows)
        claim_percentiles(draft, worded, rows, draft.quoted_taus, base=log_base(draft))


def _test_findings(draft: Draft, label: str, tests: pd.DataFrame, *, is_main: bool) -> None:
    study = draft.study
    by_tau = [rows.to_dict("records") for _, rows in tests.groupby("tau")]
    effects: list[Row] = [rows[0] for rows in by_tau if not math.isnan(rows[0]["p_value"])]
    curved = [row for rows in by_tau for row in rows[1:] if not math.isnan(row["p_value"])]
    bends = {row["tau"]: row for row in allow_for_number(curved)}

    def word(row: Row) -> str:
        measure, name = study.name_percentile(row["tau"]), label + study.unadjusted_in_time
        return sentences.curve_sentence(measure, name, row, bends.get(row["tau"]))

    # The main curve needs one test in the findings, which is Cox's if there is one.
    rank = Rank.UNSAID if is_main and "hazard_curve" in draft.models else Rank.RATIO
    draft.claim(label, (label, "curve"), effects, sentences.each(word), rank, is_main=is_main)
