"""The screen of many markers, and the joint model of the best."""

import math
from dataclasses import replace

from survquant.data.columns import as_frame, series
from survquant.data.samples import SampleMatch
from survquant.data.selection import select
from survquant.io.genotypes.paths import genotype_paths
from survquant.report import typeset
from survquant.report.draft import Draft
from survquant.report.model_formulas import hazard_formula, intercept_formula
from survquant.report.script import LIBRARY, Step
from survquant.report.sentences import SIGNIFICANCE, at_percentile, capital
from survquant.report.typeset import Cell, Row
from survquant.screening.adaptive import MARGINAL
from survquant.screening.catalogue import METHODS, title_of
from survquant.screening.screen_result import HITS_SHOWN

_SHOWN = 10
_CAPTIONS = {
    "curves": "Survival by the level of each of the best markers.",
    "forest": "The best markers' effects, with 95% intervals that ignore their selection.",
    "effects": "The best markers' effects at each percentile of survival.",
    "volcano": "Each marker's effect against the strength of its evidence.",
    "qq": "The p-values against those that chance alone would give.",
    "manhattan": "The p-values along the genome.",
    "overlap": "Which of the best markers the percentiles share.",
}

_INTERACTION_CAPTIONS = {
    "curves": "Survival by {} and by the level of each of the best markers.",
    "forest": "The best markers' interactions with {}, with 95% intervals that ignore selection.",
    "effects": "The best markers' interactions with {} at each percentile of survival.",
}


def write(draft: Draft) -> None:
    """Add the screen. The user asked for it, so a fault in its input stops the whole report."""
    draft.section("Marker screen", before=first_analysis(draft))
    screen = draft.model("screen", _screen(draft))
    result = screen.value
    draft.say(f"{result.title}:", *result.sample.describe(), *result.match.notes())
    marginal = [MARGINAL] * (MARGINAL in result.notes())
    draft.say(*marginal)
    draft.keep("screen", screen.call("table"))
    columns = _tau_column(bool(result.column_taus)) | {"Marker": "feature"}
    columns |= {"Gene": "gene"} if "gene" in result.places else {}
    if genotype_paths(draft.study.request.features):
        columns |= {"Effect allele": "effect_allele", "Frequency": _frequency}
    columns |= _effect_column(draft) | {"p": _small("p_value"), "q": _small("q_value"), "n": "n"}
    notes = [
        "q is the false-discovery rate at which a marker would pass. The same patients chose these "
        "markers, so their effects look larger than they will in new data."
    ]
    top = draft.table(
        "top_markers", screen.call("top", _SHOWN), "The best markers.", columns, notes
    )
    _findings(draft, screen, top.to_dict("records"))
    draft.find("Markers", marginal)
    _pictures(draft, screen)
    draft.say(*(note for note in result.notes() if note not in [*marginal, *result.match.notes()]))
    if draft.study.request.row_level and len(result.unmatched()):
        columns = {"ID": "id", "Lacks": "lacks"}
        draft.table(
            "unmatched_ids",
            screen.call("unmatched"),
            "IDs that were not both screened and analysed.",
            columns,
        )
    method = title_of(result.inputs.method, result.inputs.options)
    draft.methods.append(
        f"Markers were tested one at a time ({method}), with Benjamini-Hochberg false-discovery "
        "rates."
    )
    if draft.study.request.markers and draft.study.request.interaction is None:
        with draft.attempt("the joint model"):
            _joint_model(draft, screen)


def first_analysis(draft: Draft) -> str:
    """The title of the section that the markers go before: the first after the participants."""
    described = ("Participants", "Events and follow-up", "Marker screen")
    titles = (section.title for section in draft.sections_in_order())
    return next((title for title in titles if title not in described), "")


def _pictures(draft: Draft, screen: Step) -> None:
    """The first picture stands beside the findings."""
    kinds = [kind for kind in _CAPTIONS if kind in screen.value.plot_kinds]
    if draft.study.cause is not None and draft.study.request.screen in ("cox", "weighted-cox"):
        # The other causes censor this screen's outcome, so its curves would overstate the risk.
        kinds = [kind for kind in kinds if kind not in ("curves", "effects")]
    for kind in kinds:
        with draft.attempt(f"the {kind} plot"):
            name = f"marker_{kind}" if kind in HITS_SHOWN else kind
            draft.picture(name, screen.call("plot", kind), _caption(draft, kind))
            if draft.lead is None:
                draft.promote(of_markers=True)


def _caption(draft: Draft, kind: str) -> str:
    study, caption = draft.study, _CAPTIONS[kind]
    if kind in HITS_SHOWN and (treatment := study.request.interaction) is not None:
        caption = _INTERACTION_CAPTIONS[kind].format(study.naming.quantity(treatment))
    if study.request.screen == "fine-gray":
        return caption.replace("Survival", f"The cumulative incidence of {study.event_name}")
    return caption


def _screen(draft: Draft) -> Step:
    study, request = draft.study, draft.study.request
    inputs: dict[str, object] = {}
    for name in ("features", "annotation"):
        given = inputs[name] = getattr(request, name)
        if given is not None and name not in request.files():
            draft.script.lines.append(f"# Set `{name}` to the table that was used.")
            inputs[name] = Step(given, name)
    in_time = request.screen.startswith("quantile")
    formula = intercept_formula(study)[0] if in_time else hazard_formula(study)
    per = None if genotype_paths(request.features) else "sd"  # a variant's effect is per allele
    options: dict[str, object] = {"taus": request.taus} if in_time else {"per": per}
    options = {"method": request.screen, **options, **request.subjects, **request.preparation}
    if request.interaction is not None:
        options["interaction"] = request.interaction
    if request.screen == "fine-gray":
        formula = hazard_formula(study, "each")
        options |= {"method": "cox", "cause": study.cause, "censored": study.censored}
        draft.say(f"Markers are tested against the cumulative incidence of {study.event_name}.")
    elif study.cause is not None:
        outcome = "the time to any event" if in_time else f"the hazard of {study.event_name}"
        draft.say(f"Markers are tested against {outcome}.")
    step = LIBRARY.call("screen", formula, study.rows, **inputs, **options)
    found = replace(step.value.inputs, match=with_true_reasons(draft, step.value.match))
    return replace(step, value=replace(step.value, inputs=found))


def with_true_reasons(draft: Draft, match: SampleMatch) -> SampleMatch:
    """A match whose reasons for leaving samples out come from the whole table.

    A report's models see only the rows that were selected and complete. To them, any other
    patient's sample seems to have no patient.
    """
    request, frame = draft.study.request, as_frame(draft.study.source.step.value)
    selection, id = select(frame, request.where), str(request.subjects["id"])
    return match.after(selection, series(frame, id)).among(series(selection.frame, id))


def _tau_column(has_taus: bool) -> dict[str, Cell]:
    def name(row: Row) -> str:
        return "all" if math.isnan(row["tau"]) else typeset.percentile(row["tau"])

    return {"Percentile": name} if has_taus else {}


def _effect_column(draft: Draft) -> dict[str, Cell]:
    method = draft.study.request.screen
    if method.startswith("quantile"):
        return {METHODS[method].effect: lambda row: typeset.number(row["estimate"])}
    ratio = "subdistribution hazard ratio" if method == "fine-gray" else "hazard ratio"
    ratio = ratio if draft.study.request.interaction is None else f"ratio of {ratio}s"
    step = "allele" if genotype_paths(draft.study.request.features) else "SD"
    return {capital(f"{ratio} per {step}"): _hazard_ratio}


def _frequency(row: Row) -> str:
    return f"{row['frequency']:.3g}"


def _hazard_ratio(row: Row) -> str:
    return typeset.ratio({"estimate": row["estimate"], "lower": math.nan, "upper": math.nan})


def _small(column: str) -> Cell:
    """A cell that shows a tiny p-value in full, since "<0.001" would not rank a screen's hits."""
    return lambda row: f"{row[column]:.1e}" if row[column] < 0.001 else typeset.p_value(row[column])


def _findings(draft: Draft, screen: Step, top: list[Row]) -> None:
    result = screen.value
    # The findings give the test across the percentiles, or else the one nearest the median.
    distances = [-1 if math.isnan(tau) else abs(tau - 0.5) for tau in result.column_taus or [0.5]]
    quoted = distances.index(min(distances))
    for at, rates in enumerate(result.values["q_value"]):
        tau = result.column_taus[at] if result.column_taus else None
        where = ""
        if tau is not None:
            where = "Across percentiles, " if math.isnan(tau) else f"At {at_percentile(tau)}, "
        passed = int((rates <= SIGNIFICANCE).sum())
        share = f"{f'{passed:,}' if passed else 'none'} of the {len(rates):,} markers"
        sentence = capital(f"{where}{share} passed a false-discovery rate of 5%")
        if (treatment := draft.study.request.interaction) is not None:
            sentence += f" for an interaction with {draft.study.naming.quantity(treatment)}"
        firsts = [row for row in top if row["rank"] == 1]
        if len(firsts) == len(result.values["q_value"]) and not math.isnan(firsts[at]["q_value"]):
            rate = typeset.p_clause(firsts[at]["q_value"]).replace("p", "q")
            sentence += f"; the strongest is {result.feature_title(firsts[at])}, with {rate}"
        if at == quoted:
            draft.find("Markers", [f"{sentence}."])
        else:
            draft.say(f"{sentence}.")


def _joint_model(draft: Draft, screen: Step) -> None:
    request = draft.study.request
    options = {"splits": request.splits, "seed": request.seed}
    joint = draft.model("joint", screen.call("joint_model", request.markers, **options))
    step = joint.call("table")
    in_time = "tau" in step.value

    def effect(row: Row) -> str:
        return typeset.interval(row) if in_time else typeset.ratio(row)

    def name(row: Row) -> str:
        return row["term"] if row["marker"] else draft.study.naming.coefficient(row["term"])

    def share(row: Row) -> str:
        return "" if math.isnan(row["selected"]) else f"{row['selected']:.0%}"

    ratio = "Subdistribution hazard ratio" if request.screen == "fine-gray" else "Hazard ratio"
    heading = f"{'Effect' if in_time else ratio} (95% CI)"
    columns = _tau_column(in_time) | {"Term": name, heading: effect, "p": typeset.p_cell}
    draft.heading("Joint model")
    caption = "The covariates and the best markers together. Markers have no valid interval."
    table = draft.table(
        "joint_model", step, caption, columns | {"Chosen in splits": share}, joint.value.notes()
    )
    with draft.attempt("the joint model's plot"):
        draft.picture("joint_forest", joint.call("plot"), "The same model's effects.")
    markers = table[table["marker"]]
    held = markers.loc[markers["p_value"] < SIGNIFICANCE, "term"].unique()
    verdict = f"p < 0.05 holds for {', '.join(held)}" if len(held) else "none has p < 0.05"
    draft.find(
        "Markers", [f"In a joint model of the best, allowing for their selection, {verdict}."]
    )
    draft.methods.append(
        f"The best {request.markers} markers entered a joint model, whose p-values come from "
        "repeated sample splitting (Meinshausen, Meier and Bühlmann, 2009)."
    )
