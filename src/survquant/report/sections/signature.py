"""A prognostic signature from the markers, judged only on patients who did not help to make it."""

import math
from dataclasses import replace
from functools import partial

from survquant.report import typeset
from survquant.report.draft import Draft
from survquant.report.model_formulas import hazard_formula
from survquant.report.script import LIBRARY, Step
from survquant.report.sections.marker_screen import first_analysis, with_true_reasons
from survquant.report.typeset import Cell, Row

_SHOWN = 20
# Every fold tunes the model again, so the report draws the folds fewer times than `validate` does.
_FOLDS, _REPEATS = 5, 2
_MEASURES = {
    "concordance": "Concordance",
    "auc": "AUC",
    "brier": "Brier score",
    "calibration_slope": "Calibration slope",
    "observed_expected": "Observed over expected",
}


def write(draft: Draft) -> None:
    request = draft.study.request
    if not request.markers:
        return
    draft.section("Prognostic signature", before=first_analysis(draft))
    with draft.attempt("the signature"):
        _signature(draft)


def _signature(draft: Draft) -> None:
    """Nothing reaches the page until the model has been validated."""
    study, request = draft.study, draft.study.request
    features = request.features
    if "features" not in request.files():
        features = Step(features, "features")  # the screen's section says where it comes from
    arguments, options = (hazard_formula(study), study.rows), {"seed": request.seed}
    fit = LIBRARY.call(
        "penalised", *arguments, features, **options, **request.preparation, **request.subjects
    )
    fit = replace(fit, value=fit.value._recounted(partial(with_true_reasons, draft)))
    fit = draft.script.keep("signature", fit, noted=False)
    clinical = LIBRARY.call("cox", *arguments, **request.subjects)
    judged = fit.call("validate", against=clinical, folds=_FOLDS, repeats=_REPEATS, **options)
    judged = draft.script.keep("validation", judged, noted=False)
    draft.script.results.append(fit.value)

    kept, rival = fit.value.markers, "the covariates alone" if study.formula.terms else "chance"
    draft.say(
        f"An elastic-net Cox model of {typeset.count(fit.value.sample.subjects)} subjects kept "
        f"{len(kept) or 'none'} of the markers.",
        "Its figures are cross-validated: the markers were chosen and the penalty tuned again "
        f"without each of {_FOLDS} folds, and the model was judged on that fold. Only another "
        "cohort can show that it holds elsewhere.",
    )
    _performance(draft, judged, rival)
    if kept:
        _markers(draft, fit)
    if kept or study.formula.terms:
        _pictures(draft, judged)
    draft.methods.append(
        "A signature was fitted by elastic-net Cox regression, with the covariates unpenalised. "
        f"The whole procedure was cross-validated in {_FOLDS} folds, drawn {_REPEATS} times."
    )


def _performance(draft: Draft, judged: Step, rival: str) -> None:
    tables = judged.call("table"), judged.call("gain")
    if draft.study.cause is not None:
        # Other causes censor, so the model's curves are no chances that a patient could face.
        tables = tuple(table.call("query", "time.isna()") for table in tables)  # type: ignore[assignment]
        draft.say(f"The model is of the hazard of {draft.study.event_name}, so it gives no risks.")

    def measure(row: Row) -> str:
        when = (
            ""
            if math.isnan(row["time"])
            else f", {draft.study.wording.amount(typeset.number(row['time']))}"
        )
        return _MEASURES[row["metric"]] + when

    notes = ["A lower Brier score is better."] * (draft.study.cause is None)
    columns: dict[str, Cell] = {"Measure": measure, "Estimate (95% CI)": _three_places}
    scores = draft.table(
        "signature_validation", tables[0], "How well the signature predicts.", columns, notes
    )
    caption = f"What the markers add to {rival}. Positive favours the signature."
    columns = {"Measure": measure, "Gain (95% CI)": _three_places, "p": typeset.p_cell}
    gains = draft.table("signature_gain", tables[1], caption, columns)
    score, gain = (table.to_dict("records")[0] for table in (scores, gains))
    if not math.isnan(score["estimate"]):
        verdict = (
            "above" if gain["lower"] > 0 else "below" if gain["upper"] < 0 else "not clearly above"
        )
        figure = _three_places(score).replace("(", "(95% CI ")
        sentence = f"A signature of the markers had a cross-validated concordance of {figure}"
        draft.find("Markers", [f"{sentence}, {verdict} that of {rival}."])


def _markers(draft: Draft, fit: Step) -> None:
    draft.keep("signature", fit.call("table"))
    count = len(fit.value.markers)
    strongest = fit.call("table").call("dropna", subset="per_sd").call("head", _SHOWN)
    columns: dict[str, Cell] = {
        "Marker": "term",
        "Hazard ratio per SD": lambda row: f"{math.exp(row['per_sd']):.3f}",
    }
    caption = (
        f"The signature's markers{f', the strongest {_SHOWN} of {count:,}' * (count > _SHOWN)}."
    )
    note = "The effects are shrunk, and the same patients chose them, so they have no intervals."
    draft.table(
        "signature_markers", strongest.call("filter", ["term", "per_sd"]), caption, columns, [note]
    )


def _pictures(draft: Draft, judged: Step) -> None:
    if draft.study.cause is not None:
        return
    captions = {
        "calibration": "Observed against predicted risk, in patients whom the fit had not seen.",
        "risk-groups": "The curves of those patients, by thirds of their predicted risk.",
    }
    for kind, caption in captions.items():
        with draft.attempt(f"the {kind} plot"):
            draft.picture(f"signature_{kind.replace('-', '_')}", judged.call("plot", kind), caption)


def _three_places(row: Row) -> str:
    value, lower, upper = (f"{one:.3f}".replace("-", "−") for one in typeset.limits(row))
    if math.isnan(row["estimate"]):
        return typeset.ABSENT
    return f"{value} ({lower} to {upper})" if typeset.has_interval(row) else value
