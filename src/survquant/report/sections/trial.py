"""For a trial: the effect by analysis set, and within subgroups."""

import math
from collections.abc import Iterator

from survquant.errors import InputError
from survquant.report import cells, sentences
from survquant.report.cells import Cell, Row
from survquant.report.comparisons import between
from survquant.report.draft import Draft
from survquant.report.script import Step
from survquant.report.sections.hazards import hazard_name
from survquant.report.sections.percentiles import central_tau
from survquant.trials.formulas import join, special_terms, spell_term


def write(draft: Draft) -> None:
    """These analyses were asked for by name, so a fault in their input stops the report."""
    study, request = draft.study, draft.study.request
    if request.received is None and not request.subgroups:
        return
    if study.group is None or not study.is_follow_up:
        raise InputError(
            "Analysis sets and subgroups compare arms on a right-censored outcome. Write the "
            'formula as "Surv(time, event) ~ arm", or name the arms with group=.'
        )
    if request.received is not None:
        draft.section("Treatment assigned and received")
        _analysis_sets(draft, request.received)
    if request.subgroups:
        draft.section("Subgroups")
        _subgroups(draft)


def _formula(draft: Draft, left: str) -> str:
    """The arms first, and then the terms that do not involve them."""
    study = draft.study
    assert study.group is not None
    own = set(study.group.columns)
    others = [t for t in study.formula.terms if not any(own & set(v.columns) for v in t)]
    terms = [spell_term(term) for term in [(study.group,), *others]]
    return join(left, terms + special_terms(study.formula))


def _has_many_arms(effects: Step) -> bool:
    return effects.value.table()["group"].nunique() > 1


def _arms(effects: Step) -> str:
    row = effects.value.table().iloc[0]
    return f"{'each arm' if _has_many_arms(effects) else row['group']} vs {row['reference']}"


def _effect_columns(effects: Step, heading: str) -> dict[str, Cell]:
    def events(row: Row) -> str:
        sides = ((row[f"{p}events"], row[f"{p}subjects"]) for p in ("", "reference_"))
        return " vs ".join("/".join(map(cells.count, side)) for side in sides)

    arms: dict[str, Cell] = {"Arm": "group"} if _has_many_arms(effects) else {}
    return arms | {
        "Events/subjects": events,
        f"{heading} (95% CI)": lambda row: cells.interval(row, effects.value.base),
        "p": cells.p_cell,
    }


def _analysis_sets(draft: Draft, received: str) -> None:
    study = draft.study
    formula = _formula(draft, study.left_side("cause"))
    trial = draft.model("trial", study.fit("trial_effects", formula, received=received))
    draft.say(
        "Intention to treat, like the sections above, compares the arms as assigned. Per protocol "
        "keeps only follow-up on the assigned treatment. As treated regroups subjects by what "
        "they received."
    )
    draft.say(*trial.value.notes())
    if study.participants.sample.rows_dropped:
        draft.say(
            "Rows were dropped, so even intention to treat does not hold all who were assigned."
        )
    counts = {"Assigned": "assigned", "Received": "received", "Subjects": "subjects"}
    draft.table("switches", trial.call("switches"), "Treatment assigned and received.", counts)
    name: dict[str, Cell] = {"Analysis": lambda row: row["analysis"].capitalize()}
    caption = f"Ratios of {hazard_name(draft)}, {_arms(trial)}, by analysis set."
    columns = name | _effect_columns(trial, "Hazard ratio")
    table = draft.table("analysis_sets", trial.call("table"), caption, columns)
    found = [_set_sentence(draft, row) for row in table.to_dict("records")]
    switched, *_, caution = trial.value.notes()
    draft.find("Analysis sets", [f"{switched} {caution}", *found])
    draft.methods.append(
        "The primary analysis was by intention to treat; per-protocol and as-treated analyses "
        "were secondary."
    )
    if "quantiles" in draft.models and "one_row_each" not in draft.models:
        formula, tau = _formula(draft, study.left_side(logged=True)), central_tau(draft)
        options = {"received": received, "tau": tau, "seed": study.request.seed}
        in_time = draft.model("trial_in_time", study.fit("trial_effects", formula, **options))
        heading = "Ratio" if in_time.value.base else f"Difference in {study.wording.unit}"
        caption = f"Effects on {sentences.at_percentile(tau)}, {_arms(trial)}, by analysis set."
        columns = name | _effect_columns(in_time, heading)
        draft.table("analysis_sets_percentile", in_time.call("table"), caption, columns)


def _set_sentence(draft: Draft, row: Row) -> str:
    assert draft.study.group is not None
    comparison = between(draft.study.group, draft.study.group_levels, row["group"])
    sentence = sentences.ratio_sentence(comparison, row, hazard_name(draft))
    return f"{row['analysis'].capitalize()}: {sentence[0].lower()}{sentence[1:]}"


def _subgroups(draft: Draft) -> None:
    study = draft.study
    formula = _formula(draft, study.left_side("cause"))
    found = draft.model("subgroups", study.fit("subgroups", formula, by=study.request.subgroups))
    table = draft.keep("subgroups", found.call("table"))
    with draft.attempt("the forest plot"):
        caption = f"Ratios of {hazard_name(draft)} within subgroups, with 95% intervals."
        draft.picture("subgroups", found.call("plot"), caption)
    faults = table.loc[table["note"] != "", ["subgroup", "level", "note"]].drop_duplicates()
    tests = draft.table(
        "interaction_tests",
        found.call("interaction_tests"),
        "Tests that the hazard ratio is the same at each level.",
        cells.test("Subgroup", "subgroup"),
        [
            *(f"{name} {level}".rstrip() + f": {note}." for name, level, note in faults.to_numpy()),
            *found.value.notes(),
        ],
    )
    rows = [row for row in tests.to_dict("records") if not math.isnan(row["p_value"])]
    draft.find("Subgroups", _interaction_sentences(rows))
    draft.methods.append(
        "Subgroup effects come from Cox models stratified by subgroup, with Wald tests of "
        "interaction."
    )


def _interaction_sentences(tests: list[Row]) -> Iterator[str]:
    openings = {
        True: "The hazard ratio appears to differ by",
        False: "There is no clear sign that the hazard ratio differs by",
    }
    for differs, opening in openings.items():
        names = [
            f"{row['subgroup']} ({cells.p_clause(row['p_value'])})"
            for row in tests
            if (row["p_value"] < sentences.SIGNIFICANCE) == differs
        ]
        if names:
            yield f"{opening} {', '.join(names)}."
