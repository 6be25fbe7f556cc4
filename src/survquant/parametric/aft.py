"""Accelerated failure time models: from a formula to a result."""

from dataclasses import replace

import numpy as np

from survquant.arrays import Floats
from survquant.curves.curve_tables import LOGARITHM
from survquant.data.cohort import Cohort, Needs, read_cohort
from survquant.data.columns import Frame, refuse_rows
from survquant.data.estimated_weights import SamplingWeights
from survquant.data.outcome import outcome_terms
from survquant.errors import InputError, check_choice
from survquant.inference.few_events import p_value_at_infinity
from survquant.inference.recipe import model_call
from survquant.inference.units import Units
from survquant.parametric.aft_result import AFTResult
from survquant.parametric.distributions import DISTRIBUTIONS, Distribution
from survquant.parametric.likelihood import Estimate, LogTimes
from survquant.parametric.maximum import (
    NoMaximumError,
    fit_aft,
    limiting_coefficients,
)
from survquant.parametric.robust_covariance import robust_covariance

_NEEDS = Needs("aft", ("right", "entry", "left", "interval"), "intercept", ("offset", "strata"))
_MOST_REFITS = 20


@model_call
def aft(
    formula: str,
    data: Frame,
    *,
    distribution: str = "weibull",
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    id: str | None = None,
    cluster: str | None = None,
) -> AFTResult:
    """Fit log T = x'b + scale * error, in which each term stretches time by a time ratio.

    Args:
        formula: Such as `Surv(time, event) ~ age + sex`. The outcome may also be
            `Surv(entry, exit, event)`, `Surv(y, observed, side="left")` or
            `Interval(lower, upper)`. The model takes the log of the times itself.
            `strata(site)` gives each stratum its own scale.
        data: A pandas, Polars or Arrow table.
        distribution: Of T: "weibull", "exponential", "lognormal" or "loglogistic".
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: The column that counts the subjects whom each row stands for.
        sampling_weights: A column of inverse probabilities, or `propensity_weights`.
        id: The column of subjects. The variance is robust if one has several events.
        cluster: The column that marks related rows. The variance is robust.
    """
    check_choice("distribution", distribution, DISTRIBUTIONS)
    cohort = read_cohort(
        formula,
        data,
        _NEEDS,
        where=where,
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        id=id,
        cluster=cluster,
    )
    errors = DISTRIBUTIONS[distribution]
    times, log_jacobian = _log_times(cohort)
    _check_estimable(cohort, times)
    estimate = fit_aft(
        cohort.x, times, errors, intercept=cohort.design.intercept, strata=cohort.strata
    )
    coefficients = limiting_coefficients(cohort.x, times, estimate)
    units = Units.of(cohort)
    p_values = {} if units.dependent else _p_values(cohort, times, errors, estimate, coefficients)
    if units.dependent:
        covariance = robust_covariance(cohort, times, errors, estimate, units)
        estimate = replace(estimate, covariance=covariance)
    return AFTResult(
        **AFTResult.fields_of(cohort),
        distribution=distribution,
        log_likelihood=estimate.log_likelihood - log_jacobian,
        robust=units.dependent,
        _coefficients=coefficients,
        _estimate=replace(estimate, escaped=np.zeros(0, dtype=bool)),
        _at_infinity=p_values,
    )


def _log_times(cohort: Cohort) -> tuple[LogTimes, float]:
    """Log times less the offset, and the log Jacobian that turns their density into time's."""
    outcome, weights = cohort.outcome, cohort.case_weights()
    lower, upper = outcome.bounds()
    entry = np.empty(0) if outcome.entry is None else outcome.entry
    if _is_logged(cohort):
        lower, upper, entry = (
            part * np.log(outcome.log_base or 1) for part in (lower, upper, entry)
        )
    else:
        refuse_rows(
            upper <= 0,
            cohort.index,
            f"{outcome.label} puts an event at or before time zero, which has no logarithm,",
            "Correct those rows, or give an event on the first day a time such as half a day, "
            "as in Surv(pmax(time, 0.5), event).",
        )
        with np.errstate(divide="ignore"):
            lower, upper, entry = (np.log(np.maximum(part, 0)) for part in (lower, upper, entry))
    log_jacobian = float((weights * np.where(outcome.event, lower, 0)).sum())
    if cohort.offset is not None:
        lower, upper = lower - cohort.offset, upper - cohort.offset
        entry = entry - cohort.offset if len(entry) else entry
    return LogTimes(lower, upper, entry, np.array(weights)), log_jacobian


def _is_logged(cohort: Cohort) -> bool:
    """Whether the formula has already taken the log of time. Any but a plain log is refused."""
    times = outcome_terms(cohort.design.formula.outcome).times
    logs = [len(LOGARITHM.findall(time.label)) for time in times]
    if not any(logs):
        return False
    if cohort.outcome.log_base and max(logs) == 1:
        return True
    raise InputError(
        f"aft takes the log of time itself, so {' and '.join(time.label for time in times)} "
        "would be logged twice. Give the times untransformed, as in Surv(time, event)."
    )


def _check_estimable(cohort: Cohort, times: LogTimes) -> None:
    if not cohort.x.shape[1]:
        raise InputError("The model has no terms. For the distribution alone, write ~ 1.")
    if times.upper.min() == np.inf:
        raise InputError(
            f"There are no events ({cohort.sample.event_label}), so the times cannot be "
            "modelled. Check which value marks an event."
        )
    if times.lower.max() == -np.inf:
        raise InputError(
            "Every row is left-censored, so the times cannot be modelled. Check the outcome."
        )


def _p_values(
    cohort: Cohort, times: LogTimes, errors: Distribution, full: Estimate, coefficients: Floats
) -> dict[int, float]:
    """P-values for the infinite coefficients, which have no Wald test, from likelihood ratios."""
    intercept, found = cohort.design.intercept, {}
    infinite = [int(at) for at in np.flatnonzero(np.isinf(coefficients)) if at >= intercept]
    for column in infinite if len(infinite) <= _MOST_REFITS else []:
        try:
            without = fit_aft(np.delete(cohort.x, column, 1), times, errors, intercept=intercept)
        except NoMaximumError:
            continue
        found[column] = p_value_at_infinity(full.log_likelihood - without.log_likelihood)
    return found
