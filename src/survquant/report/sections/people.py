"""Who was analysed, what they were like, and how long they were followed."""

from functools import partial

import numpy as np
import pandas as pd

from survquant.data.formula import parse_condition, quote
from survquant.inference.few_events import AMPLE_EVENTS
from survquant.inference.few_units import describe_units
from survquant.inference.units import Units
from survquant.report import typeset
from survquant.report.draft import Draft
from survquant.report.findings import OVERVIEW
from survquant.report.model_formulas import group_formula
from survquant.report.study_kind import Study
from survquant.report.table_parts import cause_cell, group_column
from survquant.report.typeset import Cell, Row
from survquant.trials.formulas import spell_term

_GROUPINGS = ("factor", "cut", "quantile_groups")
_MANY_DROPPED = 1 / 20


def write(draft: Draft) -> None:
    study = draft.study
    draft.section("Participants")
    draft.say(*study.source.notes)
    draft.caution(*describe_units(Units.of(study.participants.cohort)))
    _flow(draft)
    with draft.attempt("baseline characteristics"):
        _baseline(draft)
    median = ""
    if study.is_follow_up:
        draft.section("Events and follow-up")
        with draft.attempt("incidence rates"):
            median = _rates(draft)
    draft.find(OVERVIEW, [_overview(study, median), *_many_dropped(study)])


def _overview(study: Study, median_follow_up: str) -> str:
    sample = study.everyone.sample
    restored = sample.subjects - study.participants.sample.subjects
    imputed = f", with missing values imputed for {typeset.count(restored)} subjects"
    imputed = f"{imputed} ({restored / sample.subjects:.0%})" * bool(restored)
    if not study.is_follow_up:
        return f"{sample.describe()[0].removesuffix('.')}{imputed}."
    noun = "death" if study.wording.event == "death" else "event"

    def counts(subjects: float, events: float) -> str:
        people = f"{typeset.count(subjects)} subject{'s' * (subjects != 1)}"
        return f"{people} and {typeset.count(events)} {noun}{'s' * (events != 1)}"

    words = f"The analysis has {counts(sample.subjects, sample.events)}"
    if study.cause is not None:
        words += " of any cause"
    elif study.event_name == "the event":
        words += f" ({sample.event_label})"
    if sample.weighted_subjects is not None and sample.weighted_events is not None:
        words += f", weighted to {counts(sample.weighted_subjects, sample.weighted_events)}"
    # The median is of the complete cases, so it cannot stand beside the imputed counts.
    if median_follow_up not in ("", typeset.ABSENT) and not imputed:
        length = study.wording.amount(median_follow_up)
        words += f", over a median follow-up of {length}"
    return f"{words}{imputed}."


def _many_dropped(study: Study) -> list[str]:
    """A sentence if so many of the selected rows were lost that the estimates could be biased."""
    people = study.everyone
    dropped = people.sample.rows_dropped - people.sample.unselected
    selected = people.sample.rows_used + dropped
    if dropped <= _MANY_DROPPED * selected:
        return []
    commonest = max(people.faults, key=people.faults.__getitem__)
    reason = f"{'mostly ' * (len(people.faults) > 1)}with {people.fault_words(commonest)}"
    request = study.request
    can_impute = study.imputable_columns and not request.subjects["frequency_weights"]
    remedy = "; imputations= would keep those who lack only a covariate"
    remedy *= bool(can_impute and not request.imputations)
    return [
        f"Another {dropped:,} rows, or {dropped / selected:.0%} of {selected:,}, were left out "
        f"({reason}), which can bias the estimates{remedy}."
    ]


def _flow(draft: Draft) -> None:
    """From the rows in the data to the subjects analysed."""
    study, sample = draft.study, draft.study.participants.sample
    if study.request.where is not None:
        condition = study.naming.quantity(parse_condition(study.request.where))
        given = sample.rows_used + sample.rows_dropped
        others = f"The other {sample.unselected:,} in the data were not selected."
        draft.say(
            f"The analysis is of the {given - sample.unselected:,} rows in which {condition}.",
            others * bool(sample.unselected),
        )
        draft.methods.append(f"Rows were selected if {condition}.")

    def step(row: Row) -> str:
        if not row["step"].startswith("with "):
            return row["step"]
        return f"… with {study.participants.fault_words(row['step'].removeprefix('with '))}"

    dropped = sample.rows_dropped - sample.unselected
    overlap = sum(study.participants.faults.values()) > dropped
    draft.table(
        "participants",
        study.people.call("table"),
        "Rows used and left out.",
        {"Step": step, "Count": _count("count")},
        [
            f"Events: {sample.event_label}.",
            "A row can be dropped for several reasons." * overlap,
            _restored_note(study),
        ],
    )
    if dropped:
        unless = ", except from the baseline table and the imputed analyses" * bool(study.imputed)
        draft.methods.append(
            f"Rows with a missing value in any model's variables were dropped{unless}."
        )
        if study.request.row_level:
            rows = study.people.call("dropped")
            columns = {name.capitalize(): name for name in rows.value}
            draft.table("dropped_rows", rows, "The rows that were dropped.", columns)


def _restored_note(study: Study) -> str:
    if study.imputed is None:
        return "No covariate is missing, so nothing was imputed." * bool(study.request.imputations)
    return f"The imputed analyses have {typeset.count(study.everyone.sample.subjects)} subjects."


def _count(column: str) -> Cell:
    return lambda row: typeset.count(row[column])


def _characteristics(study: Study) -> list[str]:
    """The model's covariates as they were recorded, and any others that were asked for."""
    terms: list[str] = []
    for variable in study.formula.variables:
        if variable != study.group and not study.has_many_levels(variable):
            is_grouped = variable.function in _GROUPINGS
            terms += [spell_term([variable])] if is_grouped else map(quote, variable.columns)
    return list(dict.fromkeys([*terms, *map(quote, study.request.baseline)]))


def _baseline(draft: Draft) -> None:
    study = draft.study
    for variable in filter(study.has_many_levels, study.formula.variables):
        sizes = np.bincount(study.participants.scope().labels(variable).trimmed().codes)
        span = " to ".join(dict.fromkeys(f"{size:,}" for size in (sizes.min(), sizes.max())))
        name = study.words.columns([variable])
        draft.say(f"There are {len(sizes)} levels of {name}, with {span} rows each.")
    if not (terms := _characteristics(study)):
        return
    step = study.fit(
        "baseline_table",
        group_formula(study, "each"),
        data=study.recorded or study.rows,
        terms=" + ".join(terms),
        censored=study.censored,
        cluster=None,
    )
    baseline = draft.model("baseline", step)
    shown = baseline.value.summary_table().rename(columns={"characteristic": "Characteristic"})
    shown = shown.replace(r"^-(?=[\d.]+$)", "−", regex=True)
    split = len(baseline.value.subjects) > 1
    caption = f"Baseline characteristics{f' by {study.group_label}' * split}."
    notes = draft.notes_of(baseline)
    if study.recorded is not None:
        notes.append("Values are as recorded, before imputation.")
        if unknown := study.everyone.sample.subjects - baseline.value.sample.subjects:
            notes.append(f"Not shown: {typeset.count(unknown)} with {study.group_label} missing.")
    draft.table("baseline", baseline.call("table"), caption, shown, notes)
    if split:
        draft.methods.append("Groups were compared at baseline by standardised differences.")


def _rates(draft: Draft) -> str:
    """Add the tables of events and follow-up, and return the median follow-up as shown."""
    study = draft.study
    year = study.year
    person_time = "person-years" if year else "units of person-time"
    formula, per = group_formula(study, "each"), 1000 * (year or 1)
    fit = partial(study.fit, "incidence_rates", formula, per=per, censored=study.censored)
    rates = draft.model("rates", fit())
    table = study.labelled(rates.call("table"), "events", "person_time")
    kind = "robust" if rates.value.robust else "exact Poisson"
    columns: dict[str, Cell] = {} if study.cause is None else {"Cause": cause_cell(study)}
    columns |= group_column(study) | {"Subjects": _count("subjects"), "Events": _count("events")}
    exposure = "Person-years" if year else "Person-time"
    columns[exposure] = lambda row: _total(row["person_time"] / (year or 1))
    if study.is_sampled:
        raw = draft.script.keep("raw", fit(sampling_weights=None).call("table"), noted=False)
        counts = {name: raw.call("get", name) for name in ("events", "person_time")}
        table = table.call("assign", **counts)
        columns["Weighted events"] = _count("weighted_events")
        columns[f"Weighted {exposure.lower()}"] = lambda row: _total(
            row["weighted_person_time"] / (year or 1)
        )
    heading = f"{'Weighted rate' if study.is_sampled else 'Rate'} (95% CI)"
    columns[heading] = typeset.in_a_column(table.value, by="cause")
    notes = [f"Intervals are {kind}."]
    notes += ["A subject counts in each group that they pass through."] * study.groups_change
    counted = draft.table("rates", table, f"Events per 1,000 {person_time}.", columns, notes)
    draft.caution(*_few_events(study, counted))
    follow_up = draft.table(
        "follow_up",
        rates.call("follow_up"),
        f"Length of follow-up, in {study.wording.unit}.",
        group_column(study) | {"Median (quartiles)": _median_follow_up},
        ["By reverse Kaplan-Meier: how long subjects would have been followed with no event."],
    )
    draft.methods.append(
        f"Incidence rates have {kind} intervals, and follow-up was measured by the reverse "
        "Kaplan-Meier method."
    )
    return _median_follow_up(follow_up.iloc[-1].to_dict()).partition(" ")[0]


def _few_events(study: Study, rates: pd.DataFrame) -> list[str]:
    """Name the groups whose few events are why intervals are wide or missing."""
    own = rates if study.cause is None else rates[rates["cause"] == study.cause]
    few = own[own["events"] < AMPLE_EVENTS]
    if few.empty:
        return []
    counts = [
        typeset.count(row["events"]) + f" in {study.words.group(row['group'])}" * bool(study.group)
        for row in few.to_dict("records")
    ]
    caution = f"Events are few ({', '.join(counts)}), so intervals are wide or missing"
    if study.group_levels[:1] == (few["group"].iloc[0],) and len(own) - len(few) > 1:
        caution += (
            "; the reference group is among them, so name a larger one with factor(..., ref=)"
        )
    return [f"{caution}."]


def _total(value: float) -> str:
    return f"{value:,.1f}" if 1 <= value < 1e12 else typeset.number(value)


def _median_follow_up(row: Row) -> str:
    return typeset.estimate([row["median"], row["lower_quartile"], row["upper_quartile"]], False)
