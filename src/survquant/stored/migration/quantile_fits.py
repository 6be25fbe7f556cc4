"""Brings quantile regressions and their questions from 0.1.0 up to date, in place."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from survquant.data.cohort import Cohort
from survquant.quantile.estimator import Solution
from survquant.quantile.methods.recentred_influence import InfluenceRegression
from survquant.regression.contract import Model
from survquant.regression.scale import Scale
from survquant.stored.migration.kept import KeptEstimator, KeptUnconditional, Retired

_WIDENED = "With so few clusters, standard errors are widened"
_REPLACED = (
    "These coefficients and replicates are those of the two-step estimator of survquant 0.1.0, "
    "which has been replaced. Curves, plots and other taus come from today's estimator, on the "
    "stored rows. Fit again to have that one throughout."
)


def coefficients(old: Any) -> None:
    vars(old).pop("leverage", None)


def model(old: Any) -> None:
    if "options" not in vars(old):
        return
    named, cohort = vars(old).pop("options"), old.cohort
    # The model kept only the complete rows, and a cohort reads its covariates at `rows`.
    places = np.zeros(cohort.rows.max() + 1, dtype=np.int64)
    places[cohort.rows] = np.arange(len(cohort.rows))
    columns = {name: old.data[name].iloc[places] for name in old.data}
    vars(cohort).update(named=named, clustered="cluster" in named, columns=columns)


def fit(old: Any) -> None:
    state = vars(old)
    if "design" in state:
        return
    stored, solution = old.model, _unwidened(old.solution, old.model.cohort)
    if isinstance(stored.estimator, Retired):
        solution = replace(solution, notes=[*solution.notes, _REPLACED])
        kept = KeptEstimator(old.taus, solution, stored.resampling, stored.prepare, stored.cohort)
        state.update(title=vars(stored.estimator)["title"], model=replace(stored, estimator=kept))
    state.update(Model.fields_of(stored.cohort), solution=solution)


def _unwidened(solution: Solution, cohort: Cohort) -> Solution:
    """0.1.0 spread the replicates out for few clusters. Student's t now allows for those."""
    notes = [note for note in solution.notes if not note.startswith(_WIDENED)]
    if len(notes) == len(solution.notes) or cohort.clusters is None:
        return solution
    count = int(cohort.clusters.max()) + 1
    factor = special.stdtrit(count - 1, 0.975) / special.ndtri(0.975)
    factor *= np.sqrt((count + 1) / (count - 1))
    draws = solution.replicates.values
    draws = draws + (1 / factor - 1) * np.nan_to_num(draws - solution.estimate.values)
    return replace(solution, replicates=replace(solution.replicates, values=draws), notes=notes)


def unconditional(old: Any) -> None:
    if "line" in vars(old.regression):
        vars(old)["regression"] = InfluenceRegression.of(old.regression.cohort)
        object.__setattr__(old, "__class__", KeptUnconditional)


def dose_response(old: Any) -> None:
    state = vars(old)
    if "scale" not in state:
        state["scale"] = _scale(state.pop("response"), state.pop("log_base"))
        by_tau = old.hypotheses
        state["hypotheses"] = {name: [tests[name] for tests in by_tau] for name in by_tau[0]}


def interaction(old: Any) -> None:
    state = vars(old)
    if "scale" not in state:
        state.update(values=state.pop("percentiles"), time_label=state.pop("response"))
        state["scale"] = _scale(old.time_label, state.pop("log_base"))


def _scale(response: str, log_base: float | None) -> Scale:
    if log_base:
        return Scale("Ratio of percentiles", "time_ratio", log_base)
    return Scale(f"Difference in {response}")


def regressor(old: Any) -> None:
    state = vars(old)
    if "coef_" in state and "fallback_" not in state:
        # Rows that have no line tied for the lowest risk, as they do under a fallback of zeros.
        has_line = np.isfinite([old.intercept_, *old.coef_]).all()
        state.update(fallback_=None if has_line else np.zeros(len(old.coef_)), centre_=0.0)
