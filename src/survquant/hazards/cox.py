"""The Cox proportional-hazards model."""

from collections.abc import Hashable
from dataclasses import dataclass

from survquant.data.cohort import Needs, read_cohort
from survquant.data.columns import Frame
from survquant.errors import InputError, check_choice
from survquant.hazards.diagnostics import Diagnostics
from survquant.hazards.firth import solve_penalised
from survquant.hazards.forecasts import Forecasts
from survquant.hazards.significance import Estimates
from survquant.hazards.solver import solve
from survquant.hazards.study import Study, arrange
from survquant.hazards.time_effects import TimeEffects

_NEEDS = Needs("cox", ("right", "entry"), "baseline", ("strata", "offset"))


@dataclass(frozen=True, repr=False, eq=False)
class CoxResult(Diagnostics, Forecasts):
    """A fitted Cox model."""

    @property
    def title(self) -> str:
        ties = "Efron" if self._problem.efron else "Breslow"
        return f"Cox regression ({ties} ties{', Firth correction' * self.estimates.penalised})"


def cox(
    formula: str,
    data: Frame,
    *,
    ties: str = "efron",
    time_effects: TimeEffects | None = None,
    firth: bool = False,
    cause: Hashable | None = None,
    censored: Hashable = 0,
    id: str | None = None,
    cluster: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: str | None = None,
) -> CoxResult:
    """Fit a Cox model.

    The variance is robust with clusters, with sampling weights, or if a subject has several events.

    Args:
        formula: `Surv(time, event)` or `Surv(start, stop, event)`, then terms, which may include
            `strata()` and `offset()`.
        data: A pandas, Polars or Arrow table.
        ties: "efron" or "breslow".
        time_effects: Terms whose effects change with time, each with "log", "linear", a list of
            the times at which the effect steps, or a function of an array of times.
        firth: Apply Firth's correction, which keeps every coefficient finite.
        cause: With competing risks, the cause whose hazard is modelled. The others censor.
        censored: With `cause`, the value that marks censoring.
        id: The column of subjects, if they may have several rows.
        cluster: The column of groups of related rows.
        frequency_weights: The column that says how many subjects a row stands for.
        sampling_weights: The column of inverse probabilities of selection or treatment.
    """
    check_choice("ties", ties, ("efron", "breslow"))
    check_choice("firth", firth, (False, True))
    study = arrange(
        read_cohort(
            formula,
            data,
            _NEEDS,
            frequency_weights=frequency_weights,
            sampling_weights=sampling_weights,
            id=id,
            cluster=cluster,
            censored=None if cause is None else censored,
        ),
        efron=ties == "efron",
        time_effects=time_effects,
        weight_column=frequency_weights or sampling_weights,
        clustered=cluster is not None,
        cause=cause,
    )
    if firth:
        _check_penalty(study)
    variance = "robust" if study.units.dependent else "model"
    solution = solve_penalised(study.problem) if firth else solve(study.problem)
    estimates = Estimates.of(solution, variance, study.units, penalised=bool(firth))
    return CoxResult(formula, study.sample, study.labels, estimates, variance)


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
