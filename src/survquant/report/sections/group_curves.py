"""Survival curves, or what stands in for them when events compete, repeat or lie in intervals."""

import math
from functools import partial
from typing import Any

import pandas as pd

from survquant.curves.curve_tables import Curves
from survquant.curves.logrank import TEMPERED
from survquant.curves.trend import Trend
from survquant.data.columns import series
from survquant.report import typeset
from survquant.report.draft import Draft
from survquant.report.findings import Rank
from survquant.report.model_formulas import group_formula
from survquant.report.script import Step
from survquant.report.study_kind import Study
from survquant.report.table_parts import cause_cell, group_column, open_intervals, open_note
from survquant.report.typeset import Cell

MOST_RATIOS = 4  # that are written on a figure
_MOST_INCIDENCES = 3  # that one sentence can hold


def write(draft: Draft) -> None:
    study = draft.study
    if study.kind in ("left", "interval"):
        title, fill = "Survival curves", _turnbull
    elif study.cause is not None:
        title, fill = "Cumulative incidence", _incidence
    elif study.participants.repeated_events:
        title, fill = "Events over time", _mean_events
    else:
        title, fill = "Survival curves", _survival
    draft.section(title)
    with draft.attempt("the curves"):
        fill(draft)


def _draw(draft: Draft, curves: Step, caption: str, name: str = "curves", **options: Any) -> None:
    draft.picture(name, curves.call("plot", xlabel=draft.study.time_label, **options), caption)
    if name == "curves":
        notes = draft.notes_of(curves)
        draft.say(*notes)
        draft.caution(*(note for note in notes if note.startswith("With delayed entry")))


def round_times(study: Study, curves: Curves) -> list[float]:
    """Times to which every group is followed: whole years, if there are two or more."""
    if study.year:
        first = curves.origin / study.year
        last = min(group.table.times[-1] for group in curves.groups) / study.year
        step = next((step for step in (1, 2, 5, 10) if last - first < 7 * step), 20)
        years = range(step * (int(first) // step + 1), int(last) + 1, step)
        if 1 < len(years) < 10:
            return [year * study.year for year in years]
    return sorted(set(Curves.summary_table(curves)["time"]))


def _when(study: Study, time: float) -> str:
    if study.year and (years := round(float(time) / study.year, 9)).is_integer():
        return f"{years:.0f} year{'s' * (years != 1)}"
    return study.wording.amount(typeset.number(time, 4))


def time_column(study: Study) -> dict[str, Cell]:
    return {"At": lambda row: _when(study, row["time"])}


def _at_round_times(
    draft: Draft, name: str, curves: Step, caption: str, cell: Cell
) -> pd.DataFrame:
    """A row for each time and a column for each group."""
    study = draft.study
    times = round_times(study, curves.value)
    step = study.labelled(curves.call("at", times), "at_risk")
    labels = ({"Cause": cause_cell(study)} if "cause" in step.value else {}) | time_column(study)
    shown = typeset.by_group(step.value, labels, study.words.group, cell)
    table = draft.table(name, step, caption, shown)
    if study.is_sampled:
        _numbers_at_risk(draft, times)
    return table


def _numbers_at_risk(draft: Draft, times: list[float]) -> None:
    """The subjects behind a weighted curve, beside the number that they stand for."""
    study = draft.study
    fit = partial(study.fit, "nelson_aalen", group_formula(study), cluster=None)
    raw = fit(sampling_weights=None).call("at", times).call("get", ["group", "time", "at_risk"])
    weighted = draft.script.keep("weighted", fit().call("at", times), noted=False)
    step = draft.script.keep("raw", raw, noted=False).call(
        "assign", weighted_at_risk=weighted.call("get", "at_risk")
    )

    def cell(row: typeset.Row) -> str:
        return f"{typeset.count(row['at_risk'])} ({typeset.count(row['weighted_at_risk'])})"

    shown = typeset.by_group(
        step.value,
        time_column(study),
        lambda level: f"{study.words.group(level)}, n (weighted n)",
        cell,
    )
    draft.table("at_risk", step, "Subjects at risk.", shown)


def _survival(draft: Draft) -> None:
    study = draft.study
    curves = draft.model("curves", study.fit("kaplan_meier", group_formula(study)))
    tests: list[str] = []
    if study.group is not None:
        with draft.attempt("the log-rank test"):
            tests.append(_logrank(draft))
    if "logrank" in draft.models and (trend := _trend(study)):
        with draft.attempt("the log-rank test for trend"):
            tests.append(_logrank(draft, trend))
    written = _ratio_and_test(draft)
    caption = (
        f"{f'{study.crude_and_adjusted[0]} ' * bool(study.unadjusted)}Kaplan-Meier curves"
        f"{f' by {study.group_label}' * bool(study.group)}, with pointwise 95% intervals."
    )
    caption += " Dotted lines mark the medians." * _has_median(curves)
    caption += " The ratio and the test ignore the other terms too." * (
        bool(written) and len(study.formula.terms) > 1
    )
    ylabel = None if study.wording.event == "death" else "Probability of being event-free"
    options: dict[str, Any] = {"ylabel": ylabel, "annotate": written or None}
    if written and study.words.are_clear:  # a shorter legend leaves a corner free for the ratios
        options["legend_title"] = ""
    _draw(draft, curves, caption, taus=[0.5], xticks=_months_apart(study), **options)
    if written and _has_median(curves) and not study.groups_change:
        _medians(draft, curves)
    if study.groups_change:
        draft.say(
            f"Subjects move between curves as {study.group_label} changes, so a curve describes "
            "someone who is in that group throughout."
        )
    caption = f"Per cent {study.event_free}{study.unadjusted} (95% CI)."
    _at_round_times(draft, "survival", curves, caption, typeset.percent)
    draft.say(*tests)
    draft.methods.append(
        "Survival was estimated by the Kaplan-Meier method, with log-log intervals."
    )
    if "logrank" in draft.models:
        also = ", and by its test for trend" * ("trend" in draft.models)
        draft.methods.append(f"Groups were compared by the {_test_name(study)}{also}.")


def _months_apart(study: Study) -> int | None:
    """The spacing of an axis of months, on which numbers at risk are wanted at whole years."""
    longest = study.participants.cohort.outcome.time.max()
    if study.year != 12 or study.kind != "right" or longest < 12:
        return None
    return next((months for months in (3, 6, 12, 24) if longest <= 8 * months), None)


def _medians(draft: Draft, curves: Step) -> None:
    """Each group's median, which a paper gives even if another group does not reach its own."""
    study, step = draft.study, curves.call("percentiles", 0.5)
    cells = open_intervals([*step.value.to_dict("records")])
    groups = [study.words.level(group) for group in step.value["group"]]
    shown = pd.DataFrame({study.group_label: groups, "Median (95% CI)": cells})
    caption = f"Kaplan-Meier medians{study.unadjusted}, in {study.wording.unit}."
    draft.table("medians", step, caption, shown, [open_note(step.value)])


def _has_median(curves: Step) -> bool:
    return bool(curves.value.percentiles(0.5)["estimate"].notna().any())


def _ratio_and_test(draft: Draft) -> list[Step]:
    """What to write on the curves of an exposure or of arms: their Cox model and log-rank test."""
    study = draft.study
    has_reference = study.has_named_exposure or study.request.is_trial
    if has_reference and study.groups_are_exposure and len(study.group_levels) <= MOST_RATIOS + 1:
        with draft.attempt("the hazard ratio of the curves"):
            cox = draft.model("cox_of_groups", study.fit("cox", group_formula(study, strata=True)))
            return [cox, *filter(None, [draft.models.get("logrank")])]
    return []


def _trend(study: Study) -> Trend:
    """The order that was asked for, or else that of three or more groups that plainly have one."""
    if study.request.trend or study.group is None or len(study.group_levels) < 3:
        return study.request.trend
    if study.group.function is not None:
        return study.group.function in ("cut", "quantile_groups")
    kind = series(study.participants.data, study.group.columns[0]).dtype
    return bool(getattr(kind, "ordered", False)) or pd.api.types.is_numeric_dtype(kind)


def _test_name(study: Study) -> str:
    return f"{'stratified ' * bool(study.other_strata)}log-rank test"


def _logrank(draft: Draft, trend: Trend = False) -> str:
    """Make the test of equal hazards or of a trend, and return its sentence."""
    study, name = draft.study, "trend" if trend else "logrank"
    step = study.fit("logrank", group_formula(study, strata=True), trend=trend or None)
    test = draft.script.keep(name, step)
    draft.keep(name, study.labelled(test.call("table"), "observed", "expected"))
    result = test.value
    if math.isnan(result.p_value):
        draft.omit(f"the {_test_name(study)}{' for trend' * bool(trend)}", " ".join(result.notes()))
        return ""
    draft.models[name], subject = test, "of equal hazards"
    if trend:
        ordered = sorted(zip(result.doses, map(study.words.level, result.groups), strict=True))
        subject = f"for a trend across {typeset.joined(level for _, level in ordered)}"
    degrees = f"{result.df} degree{'s' * (result.df != 1)} of freedom"
    return (
        f"The {_test_name(study)} {subject} gives χ² = {typeset.number(result.statistic)} on "
        f"{degrees}, {typeset.p_clause(result.p_value)}.{f' {TEMPERED}' * result.is_tempered}"
    )


def _mean_events(draft: Draft) -> None:
    curves = draft.model("mean_events", draft.study.fit("nelson_aalen", group_formula(draft.study)))
    caption = "Events repeat, so the cumulative hazard is the mean number of events per subject."
    _draw(draft, curves, f"{caption} Bands are pointwise 95% intervals.")
    caption = "Mean number of events per subject (95% CI)."
    _at_round_times(draft, "mean_events", curves, caption, typeset.interval)
    draft.methods.append("Mean numbers of events were estimated by the Nelson-Aalen method.")


def _incidence(draft: Draft) -> None:
    study = draft.study
    formula = group_formula(study, "each", strata=True)
    curves = draft.model(
        "incidence", study.fit("cumulative_incidence", formula, censored=study.censored)
    )
    caption = f"Cumulative incidence of {study.event_name}, with pointwise 95% intervals."
    _draw(draft, curves, caption, cause=study.cause)
    others = [cause for cause in curves.value.causes if cause != study.cause]
    if len(others) == 1:
        caption = "Cumulative incidence of the competing cause."
        _draw(draft, curves, caption, "competing_curves", cause=others[0])
    elif others:
        _draw(draft, curves, "Cumulative incidence of every cause.", "competing_curves")
    caption = "Per cent who have had each cause of event (95% CI)."
    table = _at_round_times(draft, "cumulative_incidence", curves, caption, typeset.percent)
    middle = table["time"].quantile(0.5, interpolation="lower")
    chosen = table[(table["cause"] == study.cause) & (table["time"] == middle)]
    if len(chosen) <= _MOST_INCIDENCES:
        sentence = _incidence_sentence(study, [*chosen.to_dict("records")])
        draft.find(f"Cumulative incidence of {study.event_name}", [sentence], Rank.INCIDENCE)
    draft.methods.append("Cumulative incidence was estimated by the Aalen-Johansen method.")
    draft.model("curves", curves.call("event_free"))
    if study.group is not None:
        with draft.attempt("Gray's test"):
            caption = "Gray's test of equal cumulative incidence in all groups."
            draft.table(
                "gray_test",
                curves.call("gray_test"),
                caption,
                typeset.test("Cause", "cause") | {"Cause": cause_cell(study)},
            )
            draft.methods.append("Groups were compared by Gray's test.")


def _incidence_sentence(study: Study, rows: list[typeset.Row]) -> str:
    def share(row: typeset.Row) -> str:
        size, lower, upper = typeset.percents(row)
        known = typeset.ABSENT not in (lower, upper)
        span = f"95% CI {lower}% to {upper}%" if known else row["note"] or "no interval"
        who = f" for {study.words.group(row['group'])}" * (study.group is not None)
        return f"{size}%{who} ({span})"

    when = _when(study, rows[0]["time"])
    return f"By {when}{study.unadjusted}, it was {typeset.joined(map(share, rows))}."


def _turnbull(draft: Draft) -> None:
    study = draft.study
    curves = draft.model("turnbull", study.fit("turnbull", group_formula(study), cluster=None))
    _draw(draft, curves, "Turnbull's estimate. Within a box, the data leave the path open.")
    columns = group_column(study) | {
        "Percentile": lambda row: typeset.percentile(row["tau"]),
        "No earlier than": "earliest",
        "No later than": "estimate",
    }
    caption = f"Percentiles of the curves, in {study.wording.unit}."
    step = curves.call("percentiles", study.request.taus or [0.25, 0.5, 0.75])
    draft.table("percentiles", step, caption, columns)
    draft.methods.append("Survival was estimated by Turnbull's method.")
