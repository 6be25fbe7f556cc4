"""The main comparison in time: percentile regression."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from survquant.data.design import INTERCEPT
from survquant.quantile.fit import QuantileFit
from survquant.quantile.model import EARLY_SHARE, plotted_taus
from survquant.report import sentences, typeset
from survquant.report.comparisons import Comparison, is_spline
from survquant.report.draft import Draft
from survquant.report.findings import CAUTIONS, Rank
from survquant.report.model_formulas import hazard_formula, intercept_formula
from survquant.report.script import Step
from survquant.report.study_kind import MOST_COMPARISONS
from survquant.report.table_parts import (
    adjustment_note,
    effect_heading,
    log_base,
    panel_titles,
    percentile_cell,
    slope_note,
    term_column,
    unlisted_note,
)
from survquant.report.typeset import Row

FEW_TAUS = 3  # that can stand side by side in a table or a figure
_LARGE_COHORT = 10_000
_QUARTILES = [0.25, 0.5, 0.75]


def write(draft: Draft) -> None:
    study = draft.study
    draft.section("Percentiles" if study.cause is None else "Percentiles of event-free time")
    for one in study.comparisons:
        rank = Rank.ALWAYS if study.is_main(one.term) else Rank.OTHER_TERM
        draft.find(CAUTIONS, [one.caveat] * bool(one.caveat), rank)
    if not study.formula.terms:
        return
    if len(study.group_levels) > 2 or study.curved_columns:
        # An empty heading keeps the first place for the test of the whole term, which comes later.
        draft.find(study.exposure_label, [])
    with draft.attempt("percentile regression"):
        _regression(draft)


def central_tau(draft: Draft) -> float:
    """The fitted percentile nearest to the median."""
    taus = np.asarray(shown_taus(draft))
    return float(taus[np.argmin(np.abs(taus - 0.5))])


def shown_taus(draft: Draft) -> list[float]:
    fit = draft.models.get("quantiles")
    return (draft.study.request.taus or _QUARTILES) if fit is None else fit.value.taus.tolist()


def quoted_taus(rows: list[Row]) -> dict[float, Rank]:
    """The percentiles that the findings may quote: a central one, an early one and a late one.

    The choice looks at where the rows have both limits, and never at the size of an effect.
    """
    lacking = {row["tau"]: 0 for row in rows}
    for row in rows:
        limits = (row["lower"], row["upper"])
        lacking[row["tau"]] += sum(not math.isfinite(limit) for limit in limits)

    def nearest(taus: list[float], aim: float) -> list[float]:
        return sorted(taus, key=lambda tau: (lacking[tau], abs(tau - aim)))[:1]

    (central,) = nearest(list(lacking), 0.5)
    early = nearest([tau for tau in lacking if tau < central], EARLY_SHARE * central)
    late = nearest([tau for tau in lacking if tau > central], 0.8)
    ranks = dict.fromkeys(early, Rank.EARLY_PERCENTILE) | {central: Rank.CENTRAL_PERCENTILE}
    return ranks | dict.fromkeys(late, Rank.LATE_PERCENTILE)


def claim_percentiles(
    draft: Draft,
    comparison: Comparison,
    rows: list[Row],
    ranks: dict[float, Rank],
    *,
    measure: str = "percentiles",
    base: float | None = None,
    is_main: bool = True,
) -> None:
    """Add a comparison at each percentile, with a sentence for those that have `ranks`."""
    wording, label = draft.study.wording, comparison.label
    word = partial(sentences.percentile_sentences, comparison, wording=wording, base=base)
    for row in rows:
        rank = ranks.get(row["tau"], Rank.UNSAID)
        if not is_main and rank != Rank.CENTRAL_PERCENTILE:
            rank = Rank.UNSAID
        draft.claim(label, (label, measure), [row], word, rank, is_main=is_main)


def fit_quantiles(draft: Draft, formula: str, taus: list[float] | None, **more: Step | int) -> Step:
    request, rows = draft.study.request, draft.models.get("one_row_each", draft.study.rows)
    options = {"data": rows, "taus": taus, "replicates": request.replicates, "seed": request.seed}
    return draft.study.fit("quantile_regression", formula, **options | more)


def _regression(draft: Draft) -> None:
    study = draft.study
    formula, changes = intercept_formula(study)
    if study.participants.has_split_rows:
        draft.model("one_row_each", study.people.call("merged"))
    fit, process = _fit_once(draft, formula)
    step = fit.call("table")
    if reason := _why_no_interval(step.value):
        draft.keep("percentile_regression", step)
        del draft.models["quantiles"]
        draft.omit("percentile regression", f"No effect has an interval: {reason}.")
        return
    claim_effects(draft, step.value, study.headlines)
    if study.is_follow_up:
        done = "died" if study.wording.event == "death" else f"had {study.wording.event}"
        # The first percentile that the findings quote, unless all readers know it as the median.
        quoted = sorted(draft.quoted_taus, key=lambda tau: (tau == 0.5, draft.quoted_taus[tau]))
        tau = next(iter(quoted), central_tau(draft))
        meaning = f"the time by which {100 * tau:.10g}% of a group have {done}"
        draft.glosses.append(f"The {typeset.percentile(tau)} percentile is {meaning}.")
        draft.say(
            draft.glosses[-1],
            "A difference can be small at one percentile and large at another, which a single "
            "hazard ratio cannot show.",
        )
    if not (study.has_named_exposure and study.curved_columns):  # which have their own section
        draft.heading("Percentile regression")
    draft.say(*changes)
    with draft.attempt("the coefficient plot"):
        _coefficient_plots(draft, process)
    _coefficient_table(draft, fit, step)
    _describe_method(draft, fit.value)


def _fit_once(draft: Draft, formula: str) -> tuple[Step, Step]:
    """The fit at the taus of the tables, and at those of the plot. One bootstrap serves both."""
    study, taus = draft.study, draft.study.request.taus
    # A large cohort's usual taus already make a smooth curve.
    is_large = study.participants.sample.rows_used > _LARGE_COHORT
    if draft.titles and not (is_large and (taus is None or len(taus) > FEW_TAUS)):
        pilot = fit_quantiles(draft, formula, taus, replicates=0).value
        taus, drawn = pilot.taus.tolist(), plotted_taus(pilot.taus, pilot.model.usable_range)
        if len(drawn) > len(taus):
            step = fit_quantiles(draft, formula, drawn.tolist())
            process = draft.script.keep("process", step, noted=False)
            return draft.model("quantiles", process.call("at", taus)), process
    fit = draft.model("quantiles", fit_quantiles(draft, formula, taus))
    return fit, fit


def _describe_method(draft: Draft, fit: QuantileFit) -> None:
    title = fit.title.replace("exact process", "exact process; Huang, 2010")
    title = title.replace("smoothed process", "smoothed process; He and others, 2022")
    draft.methods.append(f"Percentiles were modelled by {title[0].lower()}{title[1:]}.")
    draft.methods += [note for note in fit.notes() if note.startswith("Intervals")]


def _why_no_interval(table: pd.DataFrame) -> str:
    """The model's reason, if it withholds every interval. Bare curves would look like findings."""
    rows = [row for row in table.to_dict("records") if row["term"] != INTERCEPT]
    withheld = [row for row in rows if sentences.is_withheld(row)]
    return (
        sentences.why(withheld[0]) if withheld and not any(map(typeset.has_interval, rows)) else ""
    )


def _coefficient_plots(draft: Draft, fit: Step) -> None:
    """The main effects beside the findings, and any others in the section."""
    study, titles = draft.study, draft.titles
    if not titles:
        return
    cox: Step | bool = False
    if study.is_follow_up:  # The dashed line comes from a Cox model with this fit's own terms.
        formula = hazard_formula(study, "any", fit.value.design.formula)
        cox = draft.script.keep("same_terms", study.fit("cox", formula), noted=False)
    effects = draft.drawing.call("percentile_effects", fit, cox=cox, fill=False)
    effects = draft.model("effects", effects)
    response = f"{'log ' * bool(log_base(draft))}{study.time_label.replace('Time', 'time', 1)}"
    is_plain = study.unit and not log_base(draft)
    ylabel = f"Difference ({study.unit})" if is_plain else f"Difference in {response}"
    key = "The darker band is the 95% interval, and the lighter covers all percentiles at once."
    key += " The dashed line is what proportional hazards would imply." * study.is_follow_up
    main = [one.column for one in study.main_comparisons]
    others = [column for column in titles if column not in main]
    adjusted = "adjusted " * bool(study.adjustment())
    for name, columns, subject in (
        (
            "coefficients",
            main or others,
            f"The {adjusted}effect of {study.exposure_label} at each percentile.",
        ),
        ("other_coefficients", others if main else [], "The other terms at each percentile."),
    ):
        if drawn := {column: titles[column] for column in columns[:MOST_COMPARISONS]}:
            cut = f" The first {len(drawn)} are drawn." * (len(columns) > len(drawn))
            are_groups = columns is main and len(main) > 1 and len(study.main_terms) == 1
            look = {"turned": draft.turned_columns or None, "one_scale": are_groups or None}
            step = effects.call("plot", panel_titles(draft, drawn), ylabel, **look)
            draft.picture(name, step, f"{subject} {key}{cut}")
            if columns is main:
                draft.promote()


def _coefficient_table(draft: Draft, fit: Step, step: Step) -> None:
    study, base = draft.study, log_base(draft)
    terms = (term for term in study.reported_terms if not is_spline(term))
    names = [study.design.names[at] for term in terms for at in term.columns]
    if not names or (study.has_named_exposure and study.curved_columns):
        draft.keep("percentile_regression", step)
        return
    effects = draft.faced(pd.concat(step.value[step.value["term"] == name] for name in names))
    columns = term_column(draft) | {
        "Percentile": percentile_cell,
        f"{effect_heading(draft)} (95% CI)": typeset.in_a_column(effects, base, by="term"),
        "p": typeset.p_cell,
    }
    sign = "A ratio below 1" if base else "A negative difference"
    notes = [
        adjustment_note(study, in_time=True),
        f"{sign} means {'an earlier' if study.is_follow_up else 'a lower'} percentile.",
        slope_note(study),
        unlisted_note(study),
        *draft.notes_of(fit),
    ]
    shown = typeset.show(effects, columns)
    draft.table("percentile_regression", step, "Effects on each percentile.", shown, notes)


def claim_effects(draft: Draft, table: pd.DataFrame, comparisons: list[Comparison]) -> None:
    """Give the findings some comparisons from the table of a percentile regression."""
    study = draft.study
    found: dict[Comparison, list[Row]] = {
        one: [*table[table["term"] == one.column].to_dict("records")] for one in comparisons
    }
    if main := [row for one, rows in found.items() if study.is_main(one.term) for row in rows]:
        draft.quoted_taus = quoted_taus(main)
    for comparison, rows in found.items():
        if is_main := study.is_main(comparison.term):
            draft.settle_direction(comparison, (row["estimate"] for row in rows))
        ranks = draft.quoted_taus if is_main else quoted_taus(rows)
        if not is_main:  # The plot and the table have the rest, and no sentence reads them.
            rows = [row for row in rows if ranks.get(row["tau"]) == Rank.CENTRAL_PERCENTILE]
        worded, rows = draft.facing(comparison, rows)
        worded = replace(worded, condition=worded.condition + study.unadjusted_in_time)
        claim_percentiles(draft, worded, rows, ranks, base=log_base(draft), is_main=is_main)
