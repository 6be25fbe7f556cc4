"""How much the groups that share a frailty differ."""

from survquant.report import typeset
from survquant.report.draft import Draft
from survquant.report.model_formulas import hazard_formula
from survquant.report.script import Step
from survquant.report.typeset import Cell

# Smaller groups, such as families or a subject's own rows, may be named by patients' IDs.
_SUBJECTS_IN_A_CENTRE = 5


def write(draft: Draft) -> None:
    study = draft.study
    if study.frailty is None:
        return
    name = study.naming.column(study.frailty)
    draft.section(f"Variation by {name}")
    if not study.is_follow_up:
        draft.say(
            f"A frailty needs a Cox model, which this outcome does not allow. The models take "
            f"each {name} as a cluster, so their intervals allow for it."
        )
        draft.methods.append(f"Variances allow for clustering by {name}.")
        return
    draft.say(
        f"The Cox model gives each {name} its own effect on the hazard, from one normal "
        "distribution: a shared frailty. It assumes that those effects are unrelated to the "
        f"covariates. The other models, the curves and their tests take each {name} as a cluster. "
        "Their intervals allow for it, and their estimates are for the whole population."
    )
    with draft.attempt("the variance of the frailty"):
        fit = draft.models.get("cox") or draft.model(
            "cox_frailty", study.fit_cox(hazard_formula(study))
        )
        _variance(draft, fit, name)
        _effects(draft, fit, name)
    draft.methods.append(
        f"The main Cox models had a log-normal shared frailty for {name}, whose variance has a "
        f"profile-likelihood interval. Other variances allow for clustering by {name}."
    )


def _variance(draft: Draft, fit: Step, name: str) -> None:
    columns: dict[str, Cell] = {
        "Frailty": lambda _: name,
        "Groups": lambda row: typeset.count(row["groups"]),
        "Variance (95% CI)": typeset.interval,
        "Median hazard ratio": lambda row: f"{row['median_hazard_ratio']:.2f}",
        "p": typeset.p_cell,
    }
    note = (
        "The median hazard ratio is that of the higher hazard to the lower, for two subjects who "
        f"differ only in their {name}. The test is of a variance of zero."
    )
    caption = "The variance of the groups' log hazards."
    draft.table("frailty", fit.call("variance_components"), caption, columns, [note])


def _effects(draft: Draft, fit: Step, name: str) -> None:
    study, groups = draft.study, len(fit.value.cohort.groups.levels)
    are_centres = study.participants.sample.subjects >= _SUBJECTS_IN_A_CENTRE * groups
    if are_named := are_centres or study.request.row_level:
        draft.keep("group_effects", fit.call("random_effects"))
    caption = (
        f"The hazard ratio of each {name} against a typical one, with 95% intervals. The model "
        "shrinks them towards 1, and small groups most."
    )
    draft.picture("group_effects", fit.call("plot_random_effects", named=are_named), caption)
