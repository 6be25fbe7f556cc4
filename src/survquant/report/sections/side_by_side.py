"""The exposure's effect in the complete cases, with imputation and under weights.

The findings quote the last of these that could be fitted, since it is the one that was asked for.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd

from survquant.data.design import Term
from survquant.data.formula import Formula
from survquant.errors import InputError
from survquant.report import typeset
from survquant.report.draft import Draft
from survquant.report.script import Step
from survquant.report.sections import doses, model_tables, weighting
from survquant.report.sections.adjustment import first_estimates
from survquant.report.sections.hazards import claim_ratios
from survquant.report.sections.percentiles import claim_effects
from survquant.report.table_parts import frailty_note, hazard_name
from survquant.report.typeset import Cell

_MOST_DRAWN = 24


@dataclass(frozen=True, eq=False)
class _Analysis:
    """A column of the tables. `options` are what its fits take besides the usual ones."""

    name: Literal["imputed", "weighted"]
    heading: str
    formula: Formula
    options: dict[str, Step]


def write(draft: Draft) -> None:
    study = draft.study
    if study.exposure is None or not (analyses := _analyses(draft)):
        return
    first = "Adjusted" if study.imputed is None else "Complete cases"
    kinds = ["adjusted" if study.imputed is None else "complete-case", *(a.name for a in analyses)]
    title = typeset.joined(kinds).capitalize()
    draft.section(f"{title} estimates", before=first_estimates(study))
    draft.say(*_meanings(draft, first))
    fitted: dict[str, dict[str, Step]] = {analysis.name: {} for analysis in analyses}
    for kind, measure in model_tables.measures(draft).items():
        fits = {first: model_tables.main_fit(draft, kind)} if kind in draft.models else {}
        if fits:
            model_tables.note_ratio(draft, "complete", kind, fits[first])
        for analysis in analyses:
            with draft.attempt(f"the {analysis.name} {measure}"):
                fits[analysis.heading] = fitted[analysis.name][kind] = _fit(draft, kind, analysis)
        if fits.keys() - {first}:
            with draft.attempt(f"the table of {measure}"):
                _table(draft, kind, fits, f"{title} {measure} (95% CI).")
    for analysis in reversed(analyses):
        if fitted[analysis.name]:
            _quote(draft, analysis, fitted[analysis.name])
            return


def _analyses(draft: Draft) -> list[_Analysis]:
    study, found = draft.study, []
    data = {} if study.imputed is None else {"data": study.imputed}
    if data:
        found.append(_Analysis("imputed", "Imputed", study.formula, data))
    if weights := draft.models.get("weights"):
        terms = tuple(term.variables for term in study.main_terms)
        alone = replace(study.formula, terms=terms, strata=(), offsets=())
        found.append(_Analysis("weighted", "Weighted", alone, data | {"sampling_weights": weights}))
    return found


def _meanings(draft: Draft, first: str) -> list[str]:
    """What each column estimates."""
    study, found = draft.study, []
    conditional = "compares subjects who are alike in the other terms"
    if study.imputed is None:
        found.append(f"“{first}” is conditional: it {conditional}.")
    else:
        found += [
            "“Complete cases” leaves out every subject with a gap. “Imputed” is the same model, "
            "with those subjects.",
            f"Each is conditional: it {conditional}." * bool(study.adjustment()),
        ]
    found.append(frailty_note(study) * study.is_follow_up)
    if "weights" in draft.models:
        found += [
            f"“Weighted” is marginal: it is about {weighting.population(study)}, "
            "as if all were in one group and then all in another.",
            "It uses the imputations too." * bool(study.imputed),
            "The two kinds need not agree even if both are right: a marginal hazard ratio usually "
            "lies nearer to 1." * study.is_follow_up,
        ]
    return found


def _fit(draft: Draft, kind: str, analysis: _Analysis) -> Step:
    if draft.study.imputed and not model_tables.can_pool(draft.study, kind):
        raise InputError("They need one row for each subject, so merge the rows before imputing.")
    name = f"{kind}_{analysis.name}"
    fit = draft.models.get(name) or draft.model(
        name, model_tables.fit(draft, kind, analysis.formula, **analysis.options)
    )
    model_tables.note_ratio(draft, analysis.name, kind, fit)
    return fit


def _terms(draft: Draft) -> list[Term]:
    """Weights give the exposure's effect alone, and imputation gives every term's."""
    study = draft.study
    terms = study.main_terms if "weights" in draft.models else study.reported_terms
    return [term for term in terms if term.variables]


def _table(draft: Draft, kind: str, fits: dict[str, Step], caption: str) -> None:
    compared = model_tables.compare(draft, "analyses", kind, fits, _terms(draft), caption)
    shown, notes, table = compared.shown, compared.notes, compared.step.value
    shown = shown[~shown.iloc[:, 0].str.endswith(", weighted") | draft.study.is_sampled]
    if "fmi" in table:
        effects = table[table["note"] != "reference"] if "note" in table else table
        shares = {name: _span(rows["fmi"]) for name, rows in effects.groupby("model")}
        row = ["Missing information", *(shares.get(name, "") for name in shown.columns[1:])]
        shown = pd.concat([shown, pd.DataFrame([row], columns=shown.columns)], ignore_index=True)
        notes = [
            *notes,
            "Missing information is the fraction of the variance that is due to the gaps.",
        ]
        notes += _too_few_imputations(draft, table["fmi"].max())
    draft.table(compared.name, compared.step, compared.caption, shown, notes)
    if kind in ("cox", "aft") and compared.fits and len(table) <= _MOST_DRAWN:
        draft.picture(compared.name, compared.fits.call("plot"), caption)
        draft.promote()


def _span(shares: pd.Series) -> str:
    """Such as "4 to 12%"."""
    if shares.isna().all():
        return ""
    return (
        " to ".join(dict.fromkeys(f"{100 * end:.0f}" for end in (shares.min(), shares.max()))) + "%"
    )


def _too_few_imputations(draft: Draft, missing: float) -> list[str]:
    """The rule of White, Royston and Wood (2011): an imputation for each per cent."""
    if not 100 * missing > (draft.study.request.imputations or 0):
        return []
    enough = 10 * math.ceil(10 * missing)
    return [f"With about {enough} imputations, the figures would depend less on the seed."]


def _quote(draft: Draft, analysis: _Analysis, fits: dict[str, Step]) -> None:
    """Make the findings those of one analysis, whose fits are given by kind."""
    study, suffix = draft.study, f"_{analysis.name}"
    draft.findings.withdraw_main()
    draft.quoted = analysis.name
    column = study.curved_exposure
    for kind, fit in sorted(fits.items(), key=lambda pair: pair[0] != "quantiles"):
        if kind != "quantiles":
            claim_ratios(draft, kind, fit, study.main_terms, suffix)
        elif column is None:
            claim_effects(draft, fit.value.table(), study.main_comparisons)
        if column is not None:
            with draft.attempt(f"the {analysis.name} dose-response curve"):
                _quote_curve(draft, kind, fit, column, suffix)
    draft.say(f"The findings come from the column “{analysis.heading}”.")
    if analysis.name == "weighted":
        draft.glosses.append(
            "Unless they say otherwise, cautions and other sections use no weights."
        )
    if study.imputed is not None:
        rest = "Cautions" + ", findings on other terms" * (not study.has_named_exposure)
        draft.glosses.append(f"{rest} and the tables that say so use the complete cases.")
    if "cox" in fits:
        with draft.attempt("the E-values"):
            _e_values(draft, fits["cox"], analysis.name)


def _quote_curve(draft: Draft, kind: str, fit: Step, column: str, suffix: str) -> None:
    if kind == "quantiles":
        table = draft.keep(f"percentile_doses{suffix}", doses.at_doses(draft.study, fit, column))
        doses.claim_highest_dose(draft, column, table)
    elif kind == "cox":
        subject = f"The pooled ratio of {hazard_name(draft)}"
        name = f"hazard_curve{suffix}"
        curve = doses.draw_curve(draft, name, fit, column, "Hazard ratio", subject)
        draft.promote()
        tests = draft.keep(f"{name}_tests", curve.call("tests"))
        table = doses.at_doses(draft.study, fit, column).value
        doses.claim_curve_of_ratios(draft, column, tests, table)


def _e_values(draft: Draft, cox: Step, analysis: str) -> None:
    main = {one.column: one.label for one in draft.study.main_comparisons}
    if not main:
        return
    step = cox.call("e_values")

    def figure(column: str) -> Cell:
        return lambda row: typeset.ABSENT if math.isnan(row[column]) else f"{row[column]:.2f}"

    columns: dict[str, Cell] = {
        "Comparison": lambda row: main[row["term"]],
        "Hazard ratio": figure("hazard_ratio"),
        "As a risk ratio": figure("risk_ratio"),
        "E-value": figure("e_value"),
        "E-value of the interval": figure("e_value_limit"),
    }
    notes = [
        "To explain a ratio away, an unmeasured confounder would need a risk ratio of at least the "
        "E-value with both the exposure and the outcome. That of the interval is what would make "
        "it include 1. The outcome is taken to be common, which gives the smaller E-values."
    ]
    shown = typeset.show(step.value[step.value["term"].isin(list(main))], columns)
    draft.table("e_values", step, f"E-values of the {analysis} hazard ratios.", shown, notes)
    draft.methods.append(
        "E-values measured how much unmeasured confounding would explain a hazard ratio."
    )
