"""Whether the hazard ratios are constant, and what to use for the main comparison if not."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from survquant.data.design import Term
from survquant.data.formula import spell_value
from survquant.report import sentences, typeset
from survquant.report.draft import Draft
from survquant.report.exposure import round_near
from survquant.report.findings import allow_for_number
from survquant.report.model_formulas import group_formula, hazard_formula
from survquant.report.script import Step
from survquant.report.study_kind import Study
from survquant.report.table_parts import adjustment_note, hazard_name, term_column, term_names
from survquant.report.typeset import Row

_EVENTS_FOR_THREE_PERIODS = 200


def write(draft: Draft) -> None:
    study = draft.study
    if (cox := draft.models.get("cox")) is None:
        return
    draft.section("Are the hazards proportional?")
    with draft.attempt("the test of proportional hazards"):
        draft.findings.ratio_changes = _tests(draft, cox)
    # An exposure that needs no adjustment is taken for an arm. A trial has these analyses whatever
    # the test says, so that the data do not choose them.
    is_arm = (
        study.has_named_exposure and study.groups_are_exposure and len(study.formula.terms) == 1
    )
    if not (draft.findings.ratio_changes or is_arm or study.request.is_trial):
        return
    with draft.attempt("the hazard ratio by period"):
        _periods(draft)
    if study.groups_are_exposure and "logrank" in draft.models:
        with draft.attempt("the max-combo test"):
            _max_combo(draft)


def _tests(draft: Draft, cox: Step) -> bool:
    """Test each term, and say whether a main one's ratio appears to change."""
    study, step = draft.study, cox.call("ph_test")
    names = term_names(study) | {"global": "All terms"}
    shown = typeset.show(step.value.replace({"term": names}), typeset.test("Term", "term"))
    shown = shown if len(study.design.terms) > 1 else shown.head(1)  # the global test is the same
    caption = "Score tests for a trend over time in each hazard ratio."
    tests = draft.table("proportional_hazards", step, caption, shown)
    draft.methods.append("Proportional hazards were checked by score tests for a trend over time.")
    by_term = allow_for_number(tests.head(len(study.design.terms)).to_dict("records"))
    changing: dict[bool, list[str]] = {True: [], False: []}
    for term, test in zip(study.design.terms, by_term, strict=True):
        is_main = study.is_main(term.name)
        if sentences.is_clear(test):
            changing[is_main].append(names[term.name])
        # A p-value that stands out in the table gets a sentence, even if only to doubt it.
        stands_out = test["p_value"] < sentences.SIGNIFICANCE and term in study.reported_terms
        if not math.isnan(test["p_value"]) and (stands_out or is_main):
            draft.say(sentence := _sentence(draft, term, test))
            draft.caution(*[sentence] * (is_main and sentences.is_clear(test)))
    if changing[False]:
        others = (
            f"The hazard ratio appears to change over time for {typeset.joined(changing[False])}"
        )
        if study.has_named_exposure:
            draft.say(
                f"{others}, which the model only adjusts for. To see whether that matters, group "
                "such a variable in strata() and compare the estimates."
            )
        else:
            draft.caution(f"{others}, where Cox's figure depends on the length of follow-up.")
    return bool(changing[True])


def _sentence(draft: Draft, term: Term, test: Row) -> str:
    study, weighted = draft.study, draft.models.get("weighted_cox")
    name, average = term_names(study)[term.name], None
    own = [one for one in study.comparisons if one.term == term.name]
    if len(own) == 1 and not own[0].caveat:
        rows = [] if weighted is None else [weighted.value.table().iloc[term.columns[0]].to_dict()]
        worded, faced = draft.facing(own[0], [*rows])
        name = name if worded.label == name else f"“{worded.label}”"
        average = faced[0] if faced else None
    return sentences.proportionality_sentence(name, test, average, study.up_to_horizon)


def _default_cuts(study: Study) -> list[float]:
    """Round times that share the events of all groups about equally between the periods."""
    cohort, times = study.participants.cohort, study.event_times
    weights = cohort.case_weights()[study.events_of_interest]
    count = len(times) if cohort.sampled else weights.sum()
    shares = [1 / 3, 2 / 3] if count >= _EVENTS_FOR_THREE_PERIODS else [1 / 2]
    order = np.argsort(times)
    passed = np.cumsum(weights[order]) / weights.sum()
    low, high, *cuts = times[order][np.searchsorted(passed, [0.25, 0.75, *shares])]
    return [cut for cut in round_near(np.array(cuts), (high - low) / 8) if cut < times.max()]


def _periods(draft: Draft) -> None:
    study = draft.study
    main = study.main_comparisons
    if not main or any(one.condition for one in main):
        if study.request.periods:
            reason = "A spline, or a term in an interaction, has no single ratio in a period."
            draft.omit("the hazard ratio by period", reason)
        return
    cuts = study.request.periods or _default_cuts(study)
    if not cuts:
        return
    changes = {one.term: cuts for one in main}
    fit = draft.model("by_period", study.fit("cox", hazard_formula(study), time_effects=changes))
    # A period includes its end, and the last is read at the first event after its start.
    times = [*cuts, float(study.event_times[study.event_times > cuts[-1]].min())]
    step = fit.call("effects_at", times)
    periods = dict(zip(times, _named(study, cuts), strict=True))
    own = draft.faced(step.value[step.value["term"].isin([one.column for one in main])])
    columns = term_column(draft) | {
        "Period": lambda row: periods[row["time"]],
        "Hazard ratio (95% CI)": typeset.ratio,
        "p": typeset.p_cell,
    }
    notes = [
        adjustment_note(study) * study.has_named_exposure,
        "The periods share the events about equally." * (study.request.periods is None),
        "A later period compares only those still at risk, who may no longer be alike.",
    ]
    caption = f"Ratios of {hazard_name(draft)} by period of follow-up."
    draft.table("periods", step, caption, typeset.show(own, columns), notes)
    draft.methods.append("A further Cox model gave the hazard ratio in each period of follow-up.")


def _named(study: Study, cuts: list[float]) -> Iterator[str]:
    edges, amount = [f"{cut:,.10g}" for cut in cuts], study.wording.amount
    yield f"Up to {amount(edges[0])}"
    yield from (f"Over {start} to {amount(end)}" for start, end in pairwise(edges))
    yield f"After {amount(edges[-1])}"


def _max_combo(draft: Draft) -> None:
    """Each group against the first, since the test compares two."""
    study, lines = draft.study, []
    parts: list[Step] = []
    assert study.group is not None
    first, *others = study.group_levels
    comparisons = [one for one in study.comparisons if one.term == study.group.label]
    for level, comparison in zip(others, comparisons, strict=True):
        pair = f"{study.group.spelling} in [{spell_value(first)}, {spell_value(level)}]"
        options = {"weighting": "max-combo", "where": pair if len(others) > 1 else None}
        test = draft.script.keep(
            f"max_combo_{len(parts) + 1}",
            study.fit("logrank", group_formula(study, strata=True), **options),
        )
        parts.append(test.call("table").call("assign", group=level))
        p_values = map(typeset.p_value, [*test.value.each_p_value, test.value.p_value])
        lines.append([draft.facing(comparison, [])[0].label, *p_values])
    header = ["Comparison", "Log-rank", "Late", "Early", "Middle", "Max-combo"]
    notes = [
        "Late, early and middle are the Fleming-Harrington tests (0, 1), (1, 0) and (1, 1), which "
        "stress those times. Max-combo takes the most extreme of the four, and allows for that "
        "choice. It shows that the curves differ, and not that one is better overall.",
        "The tests are not adjusted for the other terms." * (len(study.formula.terms) > 1),
    ]
    caption = "P-values of tests that do not assume proportional hazards."
    draft.table(
        "max_combo", draft.stacked(parts), caption, pd.DataFrame(lines, columns=header), notes
    )
    draft.methods.append("The curves were also compared by the max-combo test.")
