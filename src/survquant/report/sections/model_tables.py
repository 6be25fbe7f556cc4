"""Fits the report's models again with other terms or data, and sets the fits side by side."""

import math
from dataclasses import dataclass

import pandas as pd

from survquant.data.design import Term
from survquant.data.formula import Formula
from survquant.report import typeset
from survquant.report.draft import Draft
from survquant.report.findings import Rank
from survquant.report.model_formulas import hazard_formula, intercept_formula, outcome_text
from survquant.report.reader_notes import Setting
from survquant.report.script import LIBRARY, Step
from survquant.report.sections import doses
from survquant.report.sections.hazards import fit_fine_gray
from survquant.report.sections.percentiles import FEW_TAUS, central_tau, fit_quantiles
from survquant.report.study_kind import Study
from survquant.report.table_parts import hazard_name, log_base
from survquant.trials.formulas import join, spell_term
from survquant.trials.participants import participants

_MODELS_WITH_P = 2  # More leave no room for p-values, which the CSV file has.


@dataclass(frozen=True, eq=False)
class Compared:
    """A tidy table of several fits' effects, and its text with a column for each fit.

    Attributes:
        fits: The result of `compare_models`, unless the effects are points on a curve.
    """

    name: str
    step: Step
    caption: str
    shown: pd.DataFrame
    notes: list[str]
    fits: Step | None = None


def measures(draft: Draft) -> dict[str, str]:
    """The kinds of model that suit the outcome, and what the effects of each are."""
    study, found = draft.study, {}
    if study.is_follow_up:
        found["cox"] = f"ratios of {hazard_name(draft)}"
    if study.cause is not None:
        found["fine_gray"] = f"subdistribution hazard ratios for {study.event_name}"
    if study.kind == "interval":
        found["aft"] = "ratios of times to the event"
    if "quantiles" in draft.models or not study.participants.has_split_rows:
        scale = "ratios of" if log_base(draft) else f"differences, in {study.wording.unit}, between"
        found["quantiles"] = f"{scale} percentiles"
    return found


def fit(draft: Draft, kind: str, model: Formula, **options: Step) -> Step:
    """One kind of model, with the terms of `model`."""
    study = draft.study
    if kind == "cox":
        return study.fit_cox(hazard_formula(study, formula=model), **options)
    if kind == "fine_gray":
        return fit_fine_gray(study, hazard_formula(study, "each", model), **options)
    if kind == "aft":
        return study.fit("aft", _in_time(study, model), **options)
    return fit_quantiles(draft, _in_time(study, model), _taus(draft), **options)


def can_pool(study: Study, kind: str) -> bool:
    """Whether there are imputations that a kind of model can take."""
    return study.imputed is not None and not (kind == "quantiles" and study.everyone.has_split_rows)


def main_fit(draft: Draft, kind: str) -> Step:
    """The report's own fit of a kind, at the same percentiles as those of `fit`."""
    main = draft.models[kind]
    return main.call("at", _taus(draft)) if kind == "quantiles" else main


def _in_time(study: Study, model: Formula) -> str:
    """The formula with its strata as factors, which depends on how many values they have."""
    if not model.strata:
        return join(outcome_text(study, logged=True), map(spell_term, model.terms))
    options = {name: value for name, value in study.request.subjects.items() if value}
    people = participants(hazard_formula(study, "any", model), study.participants.data, **options)
    return intercept_formula(study, people.cohort.design)[0]


def _taus(draft: Draft) -> list[float]:
    """The user's own few percentiles, or else the early and central ones of the findings."""
    asked = draft.study.request.taus
    if asked and len(asked) <= FEW_TAUS:
        return asked
    quoted = [tau for tau, rank in draft.quoted_taus.items() if rank != Rank.LATE_PERCENTILE]
    return sorted(quoted or [central_tau(draft)])


def note_ratio(draft: Draft, analysis: str, kind: str, fit: Step) -> None:
    """Keep an analysis's main ratio for the findings, if it has just one and that can be quoted."""
    study, main = draft.study, draft.study.main_comparisons
    if kind in ("cox", "aft") and study.cause is None and len(main) == 1:
        row = fit.value.table().set_index("term").loc[main[0].column].to_dict()
        if typeset.has_interval(row) and math.isfinite(row["estimate"]):
            draft.ratios[analysis] = row


def compare(
    draft: Draft, stem: str, kind: str, fits: dict[str, Step], terms: list[Term], caption: str
) -> Compared:
    """The effects of some terms in several fits of one kind, which are given by their headings."""
    study = draft.study
    name = f"{stem}_{'percentiles' if kind == 'quantiles' else kind}"
    if (column := study.curved_exposure) and terms == study.main_terms:
        return _compare_doses(draft, name, column, fits, caption)
    step = LIBRARY.call("compare_models", fits, terms=[term.name for term in terms])
    compared = draft.script.keep(name, step, noted=False)
    printed = compared.value.printed(Setting.IN_REPORT)
    shown = _headed(printed.cells, list(fits))
    shown = _narrowed(study, shown) if len(terms) == 1 else shown
    return Compared(name, compared.call("table"), caption, shown, list(printed.notes), compared)


def _headed(cells: pd.DataFrame, headings: list[str]) -> pd.DataFrame:
    """A comparison's table, with bare headings, since its measure is in the caption."""
    if len(headings) > _MODELS_WITH_P:
        cells = cells.drop(columns="p", errors="ignore")
    names, labels = iter(headings), ("Variable", "Level", "Percentile", "p")
    return cells.set_axis([one if one in labels else next(names) for one in cells], axis=1)


def _narrowed(study: Study, cells: pd.DataFrame) -> pd.DataFrame:
    """A comparison's table, with its one variable in a heading."""
    if cells.columns[1] != "Level":
        return cells
    # The first row names the variable and has a level. The counts' rows have a name and no level.
    is_count = (cells.iloc[:, 1] == "") & (cells.iloc[:, 0] != "")
    narrow = cells.iloc[:, 1:].set_axis([study.exposure_label, *cells.columns[2:]], axis=1)
    narrow.isetitem(0, cells.iloc[:, 1].mask(is_count, cells.iloc[:, 0]))
    return narrow


def _compare_doses(
    draft: Draft, name: str, column: str, fits: dict[str, Step], caption: str
) -> Compared:
    """A curve is compared at the same doses as in its own section, and at one percentile."""
    study, parts, notes = draft.study, {}, []
    base: float | None = math.e
    if name.endswith("percentiles"):
        tau, base = min(_taus(draft), key=lambda tau: abs(tau - 0.5)), log_base(draft)
        fits = {heading: fit.call("at", tau) for heading, fit in fits.items()}
        caption = caption.replace("percentiles", f"{typeset.percentile(tau)} percentiles")
    for heading, fit in fits.items():
        sample = fit.value.sample
        added = {"model": heading, "n": sample.subjects, "events": sample.events}
        parts[heading] = doses.at_doses(study, fit, column).call("assign", **added)
        notes.append(f"{heading}: {study.adjustment(fit.value.design.formula) or 'unadjusted'}.")
    shown = doses.dose_table(study, column, {at: part.value for at, part in parts.items()}, base)
    for label, count in (("Participants", "n"), ("Events", "events")):
        counts = [typeset.count(part.value[count].iloc[0]) for part in parts.values()]
        shown.loc[len(shown)] = [label, *counts]
    return Compared(name, draft.stacked(list(parts.values())), caption, shown, notes)
