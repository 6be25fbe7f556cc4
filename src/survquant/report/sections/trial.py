"""For a trial: the effect by analysis set, and within subgroups."""

import math
from collections.abc import Iterator
from functools import partial

import pandas as pd

from survquant.report import cautions, sentences, typeset
from survquant.report.comparisons import between
from survquant.report.draft import Draft
from survquant.report.findings import Rank
from survquant.report.model_formulas import outcome_text
from survquant.report.script import Step
from survquant.report.sections.percentiles import central_tau
from survquant.report.table_parts import effect_heading, hazard_name
from survquant.report.typeset import Cell, Row
from survquant.trials.formulas import join, special_terms, spell_term
from survquant.trials.subgroups import LEFT_OUT
from survquant.trials.treatment_table import side_by_side

_MOST_QUOTED = 4
_OTHER_SETS = {
    "per-protocol": "per protocol (on the assigned treatment)",
    "as-treated": "as treated",
}
_PER_PROTOCOL = "Per-protocol: follow-up on the assigned treatment, whatever the other deviations."


def write(draft: Draft) -> None:
    """Add the trial's analyses. The user asked for them, so faulty input stops the report."""
    request = draft.study.request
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


def _arms(draft: Draft) -> str:
    first, *others = map(draft.study.words.level, draft.study.group_levels)
    return f"{others[0] if len(others) == 1 else 'each arm'} vs {first}"


def _arm(draft: Draft, column: str) -> Cell:
    return lambda row: draft.study.words.level(row[column])


def _effect_columns(draft: Draft, effects: Step, heading: str) -> dict[str, Cell]:
    columns = {"Arm": _arm(draft, "group")} if len(draft.study.group_levels) > 2 else {}
    for name, kind in effects.value.count_headings.items():
        columns[name] = partial(side_by_side, kind=kind)
    return columns | {
        f"{heading} (95% CI)": lambda row: typeset.interval(row, effects.value.base),
        "p": typeset.p_cell,
    }


def _analysis_sets(draft: Draft, received: str) -> None:
    study = draft.study
    formula = _formula(draft, outcome_text(study, "cause"))
    step = study.fit("trial_effects", formula, received=received, fit=draft.models.get("cox"))
    trial = draft.model("trial", step)
    draft.say(
        "Intention to treat, like the sections above, compares the arms as assigned. As treated "
        "regroups subjects by what they received.",
        f"Per protocol here means only that subjects stayed on their assigned treatment, as "
        f"{study.naming.column(received)} records it. It is not a protocol's own analysis set, "
        "such as ADaM's PPROTFL: to analyse that, select its rows with where=.",
    )
    draft.say(*trial.value.remarks)
    if study.participants.faults:
        draft.say(
            "Rows were dropped, so even intention to treat does not hold all who were assigned."
        )
    counts = {name.capitalize(): _arm(draft, name) for name in ("assigned", "received")}
    counts["Subjects"] = lambda row: typeset.count(row["subjects"])
    draft.table("switches", trial.call("switches"), "Treatment assigned and received.", counts)
    name: dict[str, Cell] = {"Analysis": lambda row: row["analysis"].capitalize()}
    caption = f"Ratios of {hazard_name(draft)}, {_arms(draft)}, by analysis set."
    columns = name | _effect_columns(draft, trial, "Hazard ratio")
    table = draft.table("analysis_sets", trial.call("table"), caption, columns, [_PER_PROTOCOL])
    _set_findings(draft, trial.value.remarks[0], table)
    draft.methods.append(
        "The arms were compared by intention to treat, as treated, and per protocol, which kept "
        "only follow-up on the assigned treatment."
    )
    if "quantiles" in draft.models and "one_row_each" not in draft.models:
        formula, tau = _formula(draft, outcome_text(study, logged=True)), central_tau(draft)
        options = {"received": received, "tau": tau, "seed": study.request.seed}
        options |= {"replicates": study.request.replicates, "fit": draft.models["quantiles"]}
        in_time = draft.model("trial_in_time", study.fit("trial_effects", formula, **options))
        caption = f"Effects on {sentences.at_percentile(tau)}, {_arms(draft)}, by analysis set."
        columns = name | _effect_columns(draft, in_time, effect_heading(draft))
        draft.table(
            "analysis_sets_percentile", in_time.call("table"), caption, columns, [_PER_PROTOCOL]
        )


def _set_findings(draft: Draft, switches: str, table: pd.DataFrame) -> None:
    """One sentence on how far the other analyses agree. The findings are by intention to treat."""
    study, measure = draft.study, hazard_name(draft)
    assert study.group is not None
    ratios: dict[str, list[str]] = {}
    for row in table.to_dict("records"):
        one = between(study.group, study.group_levels, row["group"], study.naming)
        word = sentences.each(partial(sentences.ratio_sentence, one, measure=measure))
        if row["analysis"] != "intention-to-treat":
            size = typeset.ratio(row).partition(" ")[0] if typeset.has_interval(row) else "unknown"
            arm = f" for {study.words.level(row['group'])}" * (len(study.group_levels) > 2)
            ratios.setdefault(_OTHER_SETS[row["analysis"]], []).append(size + arm)
        elif not any(own.label == one.label for own in study.headlines):
            # Otherwise the report's own Cox model has already given this estimate.
            draft.claim("Analysis sets", (one.label, measure), [row], word, Rank.RATIO)
    sentence = switches
    if sum(map(len, ratios.values())) <= _MOST_QUOTED:
        figures = (f"{' and '.join(sizes)} {name}" for name, sizes in ratios.items())
        sentence = (
            f"{switches.rstrip('.')}; in analyses that do not keep the randomisation, the hazard "
            f"ratio was {', and '.join(figures)}."
        )
    draft.find("Analysis sets", [sentence])


def _subgroups(draft: Draft) -> None:
    study = draft.study
    formula = _formula(draft, outcome_text(study, "cause"))
    options = {"by": study.request.subgroups, "fit": draft.models.get("cox")}
    found = draft.model("subgroups", study.fit("subgroups", formula, **options))
    table = draft.keep("subgroups", found.call("table"))
    with draft.attempt("the forest plot"):
        caption = f"Ratios of {hazard_name(draft)} within subgroups, with 95% intervals."
        draft.picture("subgroups", found.call("plot"), caption)

    def named(row: Row) -> str:
        return found.value.naming.quantity(row["subgroup"])

    adjusted: dict[str, Cell] = {"Adjusted p": lambda row: typeset.p_value(row["adjusted_p_value"])}
    tests = draft.table(
        "interaction_tests",
        found.call("interaction_tests"),
        "Tests that the hazard ratio is the same at each level.",
        typeset.test("Subgroup", "subgroup") | {"Subgroup": named} | adjusted,
        [*cautions.row_notes(table, "", study.words), *found.value.remarks],
    )
    partial_tests = set(table.loc[table["note"].str.contains(LEFT_OUT), "subgroup"])
    rows: list[Row] = [
        {**row, "name": named(row), "is_partial": row["subgroup"] in partial_tests}
        for row in tests.to_dict("records")
    ]
    draft.find("Subgroups", [f"{sentences.capital('; '.join(_interaction_clauses(rows)))}."])
    draft.methods.append(
        "Subgroup effects come from Cox models stratified by subgroup, with tests of interaction "
        "that allow for their number by Hommel's method."
    )


def _interaction_clauses(tests: list[Row]) -> Iterator[str]:
    """Each test has its variable's `name`, and `is_partial` if some level could not be tested."""

    def named(tests: list[Row]) -> str:
        return typeset.joined(
            f"{test['name']} ({sentences.test_clause(test, 'the number of subgroup variables')}"
            f"{'; some levels could not be compared' * test['is_partial']})"
            for test in tests
        )

    made = [test for test in tests if not math.isnan(test["p_value"])]
    if clear := [test for test in made if sentences.is_clear(test)]:
        yield f"the hazard ratio appears to differ by {named(clear)}"
    if unclear := [test for test in made if not sentences.is_clear(test)]:
        many = f"any of {len(unclear)} {'other ' * bool(clear)}variables"
        yield (
            "there is no clear sign that the hazard ratio differs by "
            f"{named(unclear) if len(unclear) <= _MOST_QUOTED else many}, though such tests can "
            "miss a large difference"
        )
    if unmade := [test["name"] for test in tests if math.isnan(test["p_value"])]:
        yield f"the data allow no test of a difference by {typeset.joined(unmade)}"
