"""What adjustment does to the exposure's effect: successive models, and adjusted curves."""

from collections.abc import Hashable
from functools import partial
from typing import Any

from survquant.curves.horizon import rounded_down
from survquant.data.columns import Factor, read_column, series
from survquant.data.formula import Formula
from survquant.regression.adjusted_curves import AdjustedCurves
from survquant.report import sentences, typeset
from survquant.report.comparisons import between
from survquant.report.draft import Draft
from survquant.report.exposure import has_same_terms, round_quantiles, successive_models
from survquant.report.findings import Rank
from survquant.report.model_formulas import outcome_text
from survquant.report.script import Step
from survquant.report.sections import group_curves, model_tables
from survquant.report.study_kind import Study
from survquant.report.table_parts import frailty_note
from survquant.trials.formulas import join, special_terms, spell_term


def write(draft: Draft) -> None:
    study, asked = draft.study, draft.study.request.models
    if study.exposure is not None and (study.has_named_exposure or asked):
        draft.section(f"{_both(study)} estimates", before=first_estimates(study))
        models = successive_models(
            study.exposure, asked or {}, study.formula, study.crude_and_adjusted
        )
        if asked != {} and len(models) > 1:
            _compare(draft, models)
        if study.adjustment() and len(study.formula.terms) > len(study.exposure.variables):
            with draft.attempt("the adjusted curves"):
                _adjusted_curves(draft)
    if study.exposure is not None and (words := study.adjustment()):
        draft.methods.append(f"The regressions of {study.exposure_label} were {words}.")


def _both(study: Study) -> str:
    """Such as "Crude and adjusted"."""
    return " and ".join(study.crude_and_adjusted).capitalize()


def first_estimates(study: Study) -> str:
    """The section before which the tables of several models stand."""
    return "Dose-response" if study.has_named_exposure and study.curved_columns else "Percentiles"


def _compare(draft: Draft, models: dict[str, Formula]) -> None:
    """Add a table for each kind of model."""
    study = draft.study
    if study.is_in_interaction(models.values()):
        reason = "The exposure is in an interaction, so it has no one effect to compare."
        draft.omit(f"the table of {_both(study).lower()} estimates", reason)
        return
    main = next(name for name, model in models.items() if has_same_terms(model, study.formula))
    is_quoted = study.imputed is None and not study.request.weighting
    draft.say(
        "Every model has the same subjects, so the estimates differ only by what each adjusts for.",
        f"The findings come from the column “{main}”." * is_quoted,
        f"The estimates are {_pooling(study)}." if study.imputed else "",
        frailty_note(study),
    )
    for kind, measure in model_tables.measures(draft).items():
        if kind in draft.models or model_tables.can_pool(study, kind):
            with draft.attempt(f"the {_both(study).lower()} {measure}"):
                _compare_kind(draft, kind, models, measure)
    pooled = f", and {_pooling(study)}" if study.imputed else ""
    draft.methods.append(f"{_both(study)} models were fitted to the same subjects{pooled}.")


def _pooling(study: Study) -> str:
    return f"pooled over {study.request.imputations} imputations"


def _data(study: Study, kind: str) -> dict[str, Step]:
    """The option that fits a kind of model to the imputations, if it can take any."""
    return {"data": study.imputed} if study.imputed and model_tables.can_pool(study, kind) else {}


def _main_fit(draft: Draft, kind: str) -> Step:
    """The formula's own model, on the rows that this section uses."""
    if not (data := _data(draft.study, kind)):
        return model_tables.main_fit(draft, kind)
    if (name := f"{kind}_imputed") not in draft.models:
        draft.model(name, model_tables.fit(draft, kind, draft.study.formula, **data))
    return draft.models[name]


def _compare_kind(draft: Draft, kind: str, models: dict[str, Formula], measure: str) -> None:
    study, data = draft.study, _data(draft.study, kind)
    fits = {
        name: _main_fit(draft, kind)
        if has_same_terms(model, study.formula)
        else draft.script.keep(f"{kind}_{at}", model_tables.fit(draft, kind, model, **data))
        for at, (name, model) in enumerate(models.items(), 1)
    }
    caption = f"{_both(study)} {measure} (95% CI){', after imputation' * bool(data)}."
    compared = model_tables.compare(draft, "models", kind, fits, study.main_terms, caption)
    draft.table(compared.name, compared.step, compared.caption, compared.shown, compared.notes)
    for name, model in models.items():
        if not (study.adjustment(model) or data):
            model_tables.note_ratio(draft, "crude", kind, fits[name])


def _column(study: Study) -> str:
    assert study.exposure is not None
    return study.exposure.variables[0].columns[0]


def _levels(study: Study) -> tuple[Hashable, ...]:
    """The labels in the exposure's column, or none if it holds numbers."""
    values = read_column(study.participants.data, _column(study))
    return values.trimmed().levels if isinstance(values, Factor) else ()


def _settings(study: Study) -> tuple[str, dict[Any, Hashable]]:
    """The exposure's column, and the values at which to draw it, each with the group it is in."""
    column = _column(study)
    if not study.groups_are_exposure or study.groups is None:
        if levels := _levels(study):
            return column, {level: study.naming.value(column, level) for level in levels}
        values = round_quantiles(study.participants, column, [0.25, 0.5, 0.75])
        return column, {value: f"{value:,.10g}" for value in values}
    own, codes = series(study.participants.data, column), study.groups.codes
    least = (min(own[codes == at].tolist()) for at in range(len(study.group_levels)))
    return column, dict(zip(least, study.group_levels, strict=True))


def _model_of_curves(draft: Draft) -> tuple[Step, str]:
    """The fit behind the adjusted curves, and what it is."""
    study = draft.study
    if study.cause is not None:
        return _main_fit(draft, "fine_gray"), "the Fine-Gray model"
    if not study.groups_are_exposure or len(study.main_terms) > 1 or study.group is None:
        return _main_fit(draft, "cox"), "the Cox model"
    others = [spell_term(term) for term in study.formula.terms if term != (study.group,)]
    terms = [*others, f"strata({study.group.spelling})", *special_terms(study.formula)]
    step = study.fit_cox(join(outcome_text(study), terms), **_data(study, "cox"))
    fit = draft.script.keep("stratified", step)
    return fit, "a Cox model in which each group has its own baseline hazard"


def _adjusted_curves(draft: Draft) -> None:
    study, people = draft.study, draft.study.participants
    needed = "cox" if study.cause is None else "fine_gray"
    if needed not in draft.models or study.exposure is None or study.exposure.column is None:
        return
    if people.repeated_events or people.changes(people.cohort.x):
        return  # Such subjects have no one set of covariates to hold fixed.
    (fit, source), (column, settings) = _model_of_curves(draft), _settings(study)
    source += f", {_pooling(study)}" if study.imputed else ""
    names = list(map(study.words.level if study.groups_are_exposure else str, settings.values()))
    step = fit.call("adjusted_curves", {column: list(settings)})
    if study.groups_are_exposure and list(settings) != list(settings.values()):
        step = step.call("with_labels", {column: dict(zip(settings, names, strict=True))})
    adjusted = draft.model("adjusted_curves", step)
    options: dict[str, Any] = {"xlabel": study.time_label, "until": study.horizon}
    if study.cause is not None:
        options["scale"] = "incidence"
    elif (
        study.groups_are_exposure
        and len(study.main_terms) == 1
        and len(settings) <= group_curves.MOST_RATIOS + 1
    ):
        options["annotate"] = _main_fit(draft, "cox")
    setting = "value" if study.groups_are_exposure or _levels(study) else "quartile"
    caption = (
        f"Adjusted {'survival' if study.cause is None else 'cumulative incidence'} "
        f"{study.up_to_horizon}, with pointwise 95% intervals. Each curve is the model's "
        f"average over the whole cohort, with {study.exposure_label} set to one "
        f"{setting}. They come from {source}."
    )
    draft.picture("adjusted_curves", adjusted.call("plot", **options), caption)
    draft.methods.append(f"Adjusted curves were standardised to the cohort, from {source}.")
    if study.cause is None:
        headings = (
            names if not study.groups_are_exposure else map(study.words.group, settings.values())
        )
        _read_curves(draft, adjusted, settings, dict(zip(settings, headings, strict=True)))


def _horizon(study: Study, adjusted: AdjustedCurves) -> float:
    """The report's horizon, or by default an earlier one if a group runs out in some stratum."""
    ends = [curve.span[1] for curve in adjusted.curves if curve.span[1] < study.horizon]
    if study.request.horizon is not None or not ends:
        return study.horizon
    return rounded_down(study.participants.cohort, min(ends))


def _read_curves(
    draft: Draft, adjusted: Step, settings: dict[Any, Hashable], headings: dict[Any, str]
) -> None:
    study = draft.study
    if "curves" in draft.models:
        times = group_curves.round_times(study, draft.models["curves"].value)
        step = adjusted.call("at", [time for time in times if time <= study.horizon] or times[:1])
        if not study.groups_are_exposure:
            headings = {at: f"{study.exposure_label}: {name}" for at, name in headings.items()}
        shown = typeset.by_group(
            step.value, group_curves.time_column(study), headings.__getitem__, typeset.percent
        )
        caption = f"Adjusted per cent {study.event_free} (95% CI)."
        draft.table("adjusted_survival", step, caption, shown)
    if not study.groups_are_exposure or study.group is None:
        return
    compare = partial(between, study.group, study.group_levels, naming=study.naming)
    columns = {
        "Comparison": lambda row: compare(settings[row["group"]]).label,
        f"Difference in {study.wording.unit} (95% CI)": typeset.interval,
        "p": typeset.p_cell,
    }
    horizon = _horizon(study, adjusted.value)
    step = adjusted.call("restricted_mean_differences", horizon)
    up_to = study.wording.up_to(horizon)
    caption = f"Adjusted differences in the mean time {study.event_free} {up_to}."
    for row in draft.table("adjusted_mean_differences", step, caption, columns).to_dict("records"):
        one = compare(settings[row["group"]])
        word = sentences.each(partial(sentences.mean_sentence, one, wording=study.wording))
        draft.claim(one.label, (one.label, "adjusted mean"), [row], word, Rank.MEAN)
