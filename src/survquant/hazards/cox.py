"""The Cox proportional-hazards model."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from survquant.data.columns import Frame
from survquant.data.design import Covariates
from survquant.data.estimated_weights import SamplingWeights
from survquant.errors import InputError, check_choice
from survquant.hazards.firth import solve_firth
from survquant.hazards.forecasts import Forecasts
from survquant.hazards.frailty.frailty_estimates import fit_frailty
from survquant.hazards.frailty.shared_frailty import SharedFrailty
from survquant.hazards.model_checks import Diagnostics
from survquant.hazards.quick_refits import QuickRefits
from survquant.hazards.significance import Estimates
from survquant.hazards.solver import solve
from survquant.hazards.study import Study, read_study
from survquant.hazards.time_effects import TimeEffects
from survquant.inference.recipe import model_call
from survquant.kernels.blas import single_blas_thread
from survquant.regression.predictor import Recipe


@dataclass(frozen=True, repr=False, eq=False)
class CoxResult(Diagnostics, Forecasts):
    """A fitted Cox model."""

    SAVED = (*Forecasts.SAVED, "aic")
    made_by = "cox"

    @cached_property
    def title(self) -> str:
        ties = "Efron" if self._problem.efron else "Breslow"
        return f"Cox regression ({ties} ties{', Firth correction' * self.estimates.penalised})"

    @cached_property
    def aic(self) -> float:
        """Akaike's criterion, for models of the same rows. NaN if the variance is robust."""
        if not self.estimates.has_likelihood_ratio:
            return float("nan")
        return 2 * (len(self._problem.effects) - self.estimates.solution.sweep.log_likelihood)

    def _recipe(self, features: Any) -> Recipe:
        recipe, cohort = super()._recipe(features), self.cohort
        particular = (cohort.strata, cohort.outcome.entry, self._cause)
        is_plain = all(part is None for part in particular) and not self.courses
        if not (is_plain and self.converged) or self.estimates.penalised or self.infinite:
            return recipe
        return replace(recipe, shortcut=partial(QuickRefits, self._sweep, cohort))


@dataclass(frozen=True, repr=False, eq=False)
class FrailtyResult(SharedFrailty, CoxResult):
    """A fitted Cox model with a shared frailty."""

    SAVED = (*CoxResult.SAVED, "_components")

    @cached_property
    def title(self) -> str:
        return f"{super().title} with a shared frailty"

    def _recipe(self, features: Any) -> Recipe:
        """Each resample estimates the frailty again, so it has no shortcut."""
        return replace(super()._recipe(features), shortcut=None)

    def _log_hazard(self, rows: Covariates) -> None:
        """Hazards are proportional within a group, but not in the mean over new groups."""


@single_blas_thread()
@model_call
def cox(
    formula: str,
    data: Frame,
    *,
    ties: str = "efron",
    time_effects: TimeEffects | None = None,
    firth: bool = False,
    cause: Hashable | None = None,
    censored: Hashable = 0,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    id: str | None = None,
    cluster: str | None = None,
) -> CoxResult:
    """Fit a Cox model.

    The variance is robust with clusters, with sampling weights, or if a subject has several events
    and there is no frailty.

    Args:
        formula: `Surv(time, event)` or `Surv(start, stop, event)`, then terms, which may include
            `strata()`, `offset()` and a shared frailty such as `(1 | site)`.
        data: A pandas, Polars or Arrow table.
        ties: "efron" or "breslow".
        time_effects: Terms whose effects change with time, each with "log", "linear", a list of
            the times at which the effect steps, or a function of an array of times.
        firth: Apply Firth's correction, which keeps every coefficient finite.
        cause: With competing risks, the cause whose hazard is modelled. The others censor.
        censored: With `cause`, the value that marks censoring.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: The column that says how many subjects a row stands for.
        sampling_weights: A column of inverse probabilities, or `propensity_weights`.
        id: The column of subjects, if they may have several rows.
        cluster: The column of groups of related rows.
    """
    check_choice("ties", ties, ("efron", "breslow"))
    check_choice("firth", firth, (False, True))
    if cause is None and censored != 0:
        raise InputError(
            "censored= applies only with cause=. Give both, or name the event in the formula, as "
            f"in Surv(time, status != {censored!r})."
        )
    study = read_study(
        "cox",
        formula,
        data,
        efron=ties == "efron",
        time_effects=time_effects,
        where=where,
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        id=id,
        cluster=cluster,
        specials=("strata", "offset", "frailty"),
        cause=cause,
        censored=censored,
    )
    if study.cohort.groups is not None:
        return FrailtyResult(**study.fields(), estimates=fit_frailty(study, firth=bool(firth)))
    if firth:
        _check_penalty(study)
    variance = "robust" if study.units.dependent else "model"
    solution = solve_firth(study.problem) if firth else solve(study.problem)
    estimates = Estimates.of(solution, variance, study.units, penalised=bool(firth))
    return CoxResult(**study.fields(), estimates=estimates)


def _check_penalty(study: Study) -> None:
    if study.units.dependent:
        raise InputError(
            "Firth's correction penalises a likelihood, and there is none with clusters, repeated "
            "events or sampling weights. Leave firth out."
        )
    if study.problem.has_time_effects:
        raise InputError(
            "Firth's correction does not take time_effects. Split the rows at the times where the "
            "effect changes, and use an interaction with the period."
        )
