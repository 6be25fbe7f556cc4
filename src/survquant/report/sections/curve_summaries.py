"""Percentiles and restricted means that are read off the curves, and their differences."""

import math
from dataclasses import replace
from functools import partial

import pandas as pd

from survquant.report import sentences, typeset
from survquant.report.comparisons import Comparison, between
from survquant.report.draft import Draft
from survquant.report.findings import OVERVIEW, Rank
from survquant.report.sections.percentiles import claim_percentiles, quoted_taus, shown_taus
from survquant.report.study_kind import Study
from survquant.report.table_parts import (
    group_column,
    horizon_note,
    open_intervals,
    open_note,
    percentile_cell,
)
from survquant.report.typeset import Cell, Row


def write(draft: Draft) -> None:
    """Add to the section that `percentiles.write` has opened."""
    study = draft.study
    if "curves" not in draft.models:
        return
    if study.groups_change:
        reason = f"{study.group_label} changes over time, so its curves follow no fixed group."
        draft.omit("differences in percentiles and restricted means", reason)
        return
    curves = draft.models["curves"].value
    if any((group.table.hazard()[:-1] == 1).any() for group in curves.groups):
        reason = "A curve falls to zero before its last subjects enter. Start follow-up later."
        draft.omit("percentiles of the curves and restricted means", reason)
        return
    with draft.attempt("the percentiles of the curves"):
        _curve_percentiles(draft)
    with draft.attempt("restricted means"):
        _restricted_means(draft)


def _curve_percentiles(draft: Draft) -> None:
    study, curves, taus = draft.study, draft.models["curves"], shown_taus(draft)
    draft.heading("Percentiles of the curves")
    draft.say(
        f"The rest of this section is read off the {study.crude_and_adjusted[0].lower()} curves. "
        "It differs from the regression wherever the groups differ in what that adjusts for."
        * bool(study.unadjusted and study.group and "quantiles" in draft.models)
    )
    step = curves.call("percentiles", taus)
    by_tau = [rows.to_dict("records") for _, rows in step.value.groupby("tau", sort=False)]
    shown = pd.DataFrame(
        [[percentile_cell(rows[0]), *open_intervals(rows)] for rows in by_tau],
        columns=["Percentile", *(study.words.group(row["group"]) for row in by_tau[0])],
    )
    caption = f"Kaplan-Meier percentiles{study.unadjusted}, in {study.wording.unit} (95% CI)."
    table = draft.table("percentiles", step, caption, shown, [open_note(step.value)])
    if study.group is None:
        if not study.formula.terms:
            rows: list[Row] = [*table.head(table["estimate"].count() + 1).to_dict("records")]
            quoted = (
                rows if len(rows) < 4 else [row for row in rows if row["tau"] in quoted_taus(rows)]
            )
            draft.find(OVERVIEW, (_level_sentence(draft, row) for row in quoted))
        return
    step = curves.call("percentile_differences", taus)
    table = step.value
    if _are_claimed(draft) and not (_are_modelled(study) and "quantiles" in draft.models):
        ranks = quoted_taus([*table.to_dict("records")]) if _are_quoted(draft) else {}
        for _, part in table.groupby("group", sort=False, observed=True):
            worded, rows = _unadjusted(draft, [*part.to_dict("records")])
            claim_percentiles(draft, worded, rows, ranks, measure="curve percentiles")
    if study.has_named_exposure and "quantiles" in draft.models:
        draft.keep("percentile_differences", step)  # The crude regression says the same.
        return
    columns: dict[str, Cell] = {
        "Percentile": percentile_cell,
        f"Difference in {study.wording.unit} (95% CI)": lambda row: open_intervals([row])[0],
    }
    differ = "These come from the curves alone, so their intervals differ from the regression's."
    notes = [differ * ("quantiles" in draft.models), open_note(table)]
    notes += ["Percentiles that a curve does not reach are left out."] * table["estimate"].hasnans
    shown = _differences(draft, table.dropna(subset="estimate").drop(columns="note"), columns)
    caption = f"Differences in the curves' percentiles{study.unadjusted}."
    draft.table("percentile_differences", step, caption, shown, notes)


def _differences(draft: Draft, table: pd.DataFrame, columns: dict[str, Cell]) -> pd.DataFrame:
    """A table of each curve against the first, in the page's direction."""
    faced = (draft.facing(_comparison(draft.study, row), [row]) for row in table.to_dict("records"))
    rows = pd.DataFrame([{**row, "label": one.label} for one, (row,) in faced])
    return typeset.show(rows, {"Comparison": "label", **columns, "p": typeset.p_cell})


def _are_claimed(draft: Draft) -> bool:
    """Whether the curves compare what the report is about. Bands of an exposure only describe."""
    return draft.study.groups_are_exposure or not draft.study.has_named_exposure


def _are_quoted(draft: Draft) -> bool:
    """Whether crude differences may enter the findings, which is never beside adjusted ones."""
    return not (_are_modelled(draft.study) and draft.study.unadjusted)


def _are_modelled(study: Study) -> bool:
    """Whether the regressions' sentences compare the same groups."""
    return any(study.group and one.term == study.group.label for one in study.headlines)


def _level_sentence(draft: Draft, row: Row) -> str:
    where = sentences.capital(draft.study.name_percentile(row["tau"]))
    if math.isnan(row["estimate"]):
        return f"{where} was not reached."
    size, lower, upper = typeset.rounded(typeset.limits(row))
    span = f"95% CI {lower} to {upper}"
    if not typeset.has_interval(row):
        span = row["note"] or "no interval"
    elif not math.isfinite(row["upper"]):
        span = f"95% CI {lower} or more"
    elif not math.isfinite(row["lower"]):
        span = f"95% CI {upper} or less"
    return f"{where} was {draft.study.wording.amount(size)} ({span})."


def _comparison(study: Study, row: Row) -> Comparison:
    assert study.group is not None
    return between(study.group, study.group_levels, row["group"], study.naming)


def _unadjusted(draft: Draft, rows: list[Row]) -> tuple[Comparison, list[Row]]:
    """A comparison of two curves, and its rows, in the page's direction."""
    study = draft.study
    comparison = _comparison(study, rows[0])
    # An effect in an interaction cannot be turned round, and the curves must agree with it.
    if not any(one.condition for one in study.comparisons if one.term == comparison.term):
        draft.settle_direction(comparison, (row["estimate"] for row in rows))
    worded, rows = draft.facing(comparison, rows)
    return replace(worded, condition=study.unadjusted), rows


def _restricted_means(draft: Draft) -> None:
    study, curves = draft.study, draft.models["curves"]
    step = curves.call("restricted_mean", study.horizon)
    draft.heading("Restricted means")
    span, unit = study.up_to_horizon, study.wording.unit
    draft.table(
        "restricted_means",
        step,
        f"Mean time {study.event_free} {span}{study.unadjusted}.",
        group_column(study) | {f"Mean in {unit} (95% CI)": typeset.in_a_column(step.value)},
        [horizon_note(draft)],
    )
    draft.methods.append(f"Restricted means are the areas under the curves {span}.")
    if study.group is None:
        return
    step = curves.call("restricted_mean_differences", study.horizon)
    for record in step.value.to_dict("records") * _are_claimed(draft):
        worded, rows = _unadjusted(draft, [record])
        word = sentences.each(partial(sentences.mean_sentence, worded, wording=study.wording))
        rank = Rank.MEAN if _are_quoted(draft) else Rank.UNSAID
        draft.claim(worded.label, (worded.label, "restricted mean"), rows, word, rank)
    shown = _differences(draft, step.value, {f"Difference in {unit} (95% CI)": typeset.interval})
    caption = f"Differences in restricted means {span}{study.unadjusted}."
    draft.table("restricted_mean_differences", step, caption, shown)
