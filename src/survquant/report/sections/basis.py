"""Tells the findings' reader which analysis their figures come from, and what it adjusts for."""

from survquant.report import typeset
from survquant.report.draft import Draft
from survquant.report.findings import OVERVIEW
from survquant.report.sections import weighting
from survquant.report.study_kind import Study

_LONGEST_LIST = 250  # letters
_LISTED_LATER = "the variables listed under Methods"


def write(draft: Draft) -> None:
    study = draft.study
    if study.exposure is None:
        return
    if study.request.weighting and draft.quoted != "weighted":
        draft.caution("There are no weighted estimates: the section on the weights says why.")
    # With no such term the findings come from the curves, and say that they are not adjusted.
    is_modelled = study.curved_columns or study.main_comparisons
    if not (is_modelled and (basis := _basis(draft))):
        return
    if others := _other_ratios(draft):
        draft.find(study.headlines[0].label, [f"These figures {basis}; {others}."])
    else:
        draft.findings.add_clause(OVERVIEW, f"estimates {basis}")


def _basis(draft: Draft) -> str:
    """Such as "are adjusted for age, and pooled over 20 imputations"."""
    study, parts = draft.study, []
    if draft.quoted == "weighted":
        names = weighting.confounder_names(study)
        names = names if len(names) <= _LONGEST_LIST else _LISTED_LATER
        parts.append(f"weighted to stand for {weighting.population(study)}, balancing {names}")
    else:
        words = study.adjustment()
        parts.append(words if len(words) <= _LONGEST_LIST else f"adjusted for {_LISTED_LATER}")
    if study.imputed is not None:
        pooled = f"pooled over {len(study.imputed.value)} imputations"
        parts.append(pooled if draft.quoted else f"from {_complete_cases(study)}")
    words = ", and ".join(filter(None, parts))
    if study.frailty is None:
        return f"are {words}" * bool(words)
    groups = f"for variation by {study.naming.column(study.frailty)}"
    return f"are {words}, allowing {groups}" if words else f"allow {groups}"


def _complete_cases(study: Study) -> str:
    return f"the {typeset.count(study.participants.sample.subjects)} complete cases"


def _other_ratios(draft: Draft) -> str:
    """What other analyses give. Their figures enter the findings only here, with what they mean."""
    study = draft.study
    sizes = {name: typeset.ratio(row).partition(" ")[0] for name, row in draft.ratios.items()}
    kind = "hazard" if study.is_follow_up else "time"
    ratio = f"the {'rate' if study.participants.repeated_events else kind} ratio"
    if draft.quoted is None:
        is_apart = "crude" in sizes and study.adjustment()
        plain = (
            "with no adjustment" if study.crude_and_adjusted[1] == "Adjusted" else "with no strata"
        )
        return f"{plain}, {ratio} would be {sizes['crude']}" if is_apart else ""
    ways = {"imputed": "by regression"} if draft.quoted == "weighted" else {}
    ways["complete"] = "by regression" if study.imputed is None else f"in {_complete_cases(study)}"
    if study.imputed is None:
        ways["crude"] = "with no adjustment"
    elif draft.quoted == "weighted":
        ways["complete"] = f"by regression on {_complete_cases(study)}"
    others = [f"{sizes[name]} {way}" for name, way in ways.items() if name in sizes]
    return f"{ratio} would be {', and '.join(others)}" if others else ""
