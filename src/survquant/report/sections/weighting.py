"""The propensity weights: how well they balance the groups, and the weighted curves."""

from survquant.confounding.balance import BALANCED
from survquant.confounding.dropout import DROPOUT_REMARK
from survquant.data.formula import Expression, parse_condition
from survquant.inference.display import number
from survquant.report import typeset
from survquant.report.draft import Draft
from survquant.report.model_formulas import outcome_text
from survquant.report.script import LIBRARY, Step
from survquant.report.sections.adjustment import first_estimates
from survquant.report.study_kind import Study
from survquant.report.typeset import Cell
from survquant.trials.formulas import join, spell_term

_WEIGHTS = {
    "ate": "inverse probability of treatment weights",
    "att": "weights for the effect in the treated",
    "overlap": "overlap weights",
}


def write(draft: Draft) -> None:
    study = draft.study
    if not study.request.weighting:
        return
    draft.section("Propensity weights", before=first_estimates(study))
    with draft.attempt("the weighted estimates"):
        draft.model("weights", _estimate(study))
    if (weights := draft.models.get("weights")) is None:
        return
    draft.say(
        f"The weights balance {confounder_names(study)}.",
        f"They make each group resemble {population(study)}.",
        "Each imputation has its own, and the tables give their means." * bool(study.imputed),
        *_unbalanced_strata(study),
        "They do nothing about confounders that were not measured.",
    )
    _sizes(draft, weights)
    _balance(draft, weights)
    if study.is_follow_up and not study.participants.repeated_events:
        with draft.attempt("the weighted curves"):
            _curves(draft, weights)
    draft.methods += _method(study, len(weights.value.table()))


def _treatment(study: Study) -> Expression:
    assert study.exposure is not None
    return study.exposure.variables[0]


def confounder_names(study: Study) -> str:
    return study.words.columns([part for term in study.confounders.values() for part in term])


def population(study: Study) -> str:
    """Whom the groups are made to resemble."""
    options = study.request.weighting or {}
    if options["target"] == "overlap":
        return "those who had a fair chance of every group"
    if options["target"] == "ate":
        return "the whole cohort"
    if options["treated"] is None:
        return study.main_comparisons[0].subject
    level = study.naming.level(_treatment(study), options["treated"])
    return f"those with {study.exposure_label} = {level}"


def _estimate(study: Study) -> Step:
    formula = join(_treatment(study).spelling, study.confounders)
    # The rows are already selected. The condition is passed only so that the where= which an error
    # suggests for poor overlap includes it. That is impossible if it reads an imputed column.
    where = study.request.where
    if where and study.imputed and study.imputed.value.gaps.keys() & parse_condition(where).columns:
        where = None
    options = {
        **(study.request.weighting or {}),
        "where": where,
        "id": study.request.subjects["id"],
    }
    return LIBRARY.call("propensity_weights", formula, study.imputed or study.rows, **options)


def _unbalanced_strata(study: Study) -> list[str]:
    lost = study.lost_strata + ([study.naming.column(study.frailty)] if study.frailty else [])
    return [f"They do not balance {typeset.joined(lost, 'or')}."] if lost else []


def _level(study: Study, column: str) -> Cell:
    return lambda row: study.naming.level(_treatment(study), row[column])


def _sizes(draft: Draft, weights: Step) -> None:
    study = draft.study
    columns: dict[str, Cell] = {
        study.exposure_label: _level(study, "group"),
        "Subjects": lambda row: typeset.count(row["subjects"]),
        "Effective size": lambda row: f"{row['effective_size']:,.0f}",
        "Largest weight, % of the group": lambda row: number(
            100 * row["largest_weight"] / row["total_weight"], 2
        ),
    }
    note = "The effective size is how many equally weighted subjects would be as precise."
    draft.table("weights", weights.call("table"), "The weighted groups.", columns, [note])


def _balance(draft: Draft, weights: Step) -> None:
    study, step, naming = draft.study, weights.call("balance"), weights.value.naming

    def difference(column: str) -> Cell:
        return lambda row: f"{round(row[column], 2) + 0:.2f}".replace("-", "−")

    columns: dict[str, Cell] = {
        "Covariate": lambda row: naming.coefficient(row["term"]).replace("<=", "≤")
    }
    if len(weights.value.table()) > 2:
        columns |= {"Group": _level(study, "group"), "Against": _level(study, "reference")}
    columns |= {"Before": difference("before"), "After": difference("after")}
    caption = "Standardised differences between the groups, before and after weighting."
    note = f"By convention, a difference within ±{BALANCED} is negligible."
    draft.table("balance", step, caption, columns, [note])
    caption = "Balance of the covariates, and overlap of the groups' propensity scores."
    with draft.attempt("the plot of balance and overlap"):
        draft.picture("balance", weights.call("plot"), caption)
    draft.caution(*draft.notes_of(weights))


def _curves(draft: Draft, weights: Step) -> None:
    study = draft.study
    formula = join(outcome_text(study, "each"), [spell_term([_treatment(study)])])
    options = {"data": study.imputed or study.rows, "sampling_weights": weights}
    if study.cause is None:
        what, fit = "survival", study.fit("kaplan_meier", formula, **options)
    else:
        what = "cumulative incidence"
        fit = study.fit("cumulative_incidence", formula, censored=study.censored, **options)
    curves = draft.model("weighted_curves", fit)
    if DROPOUT_REMARK in curves.value.sample.weighting:
        draft.say(DROPOUT_REMARK)
    caption = (
        f"Weighted {what}, with pointwise 95% intervals. Each group is made to resemble "
        f"{population(study)}."
    )
    draft.picture("weighted_curves", curves.call("plot", xlabel=study.time_label), caption)


def _method(study: Study, groups: int) -> list[str]:
    target = str((study.request.weighting or {})["target"])
    return [
        f"Propensity scores for {study.exposure_label} came from a "
        f"{'logistic' if groups == 2 else 'multinomial'} regression on {confounder_names(study)}"
        f"{', fitted within each imputation' * bool(study.imputed)}.",
        f"They gave {_WEIGHTS[target]}, and balance was judged by standardised differences.",
        "The weighted models had no other term, and their intervals allow for the estimation of "
        "the weights.",
        "If dropout clearly depended on the risk that the confounders predict, they were also "
        "weighted for censoring.",
    ]
