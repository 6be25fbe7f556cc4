"""Accelerated failure time models with a scale for each stratum."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from survquant.arrays import Floats
from survquant.curves.groups import rows_by_group
from survquant.data.columns import Factor
from survquant.errors import InputError, listing
from survquant.inference.damped_newton import newton
from survquant.parametric.distributions import Distribution
from survquant.parametric.likelihood import (
    CONVERGED,
    SINGULAR,
    Estimate,
    Likelihood,
    LogTimes,
    is_no_lower,
    linear_predictor,
    solve,
    spectrum,
)

MAX_STRATA = 100
# A stratum's log scale that strays this far from the common one is on its way to infinity.
_RUNAWAY = 12.0
_REMEDY = "Merge strata, or leave out strata()."


@dataclass(frozen=True)
class _Point:
    """The likelihood at the coefficients and the log of each stratum's scale."""

    parameters: Floats
    log_likelihood: float
    score: Floats
    information: Floats


def free_scales(
    x: Floats, times: LogTimes, distribution: Distribution, strata: Factor, common: Estimate
) -> Estimate:
    """Climb from the fit with one scale. No choice of parameters makes this likelihood concave."""
    _check_strata(times, distribution, strata, common)
    width = x.shape[1]
    parts = [
        Likelihood(np.asfortranarray(x[rows]), times[rows], np.empty(0), distribution)
        for rows in rows_by_group(strata).values()
    ]
    start = np.append(common.parameters[:-1], np.full(len(parts), common.parameters[-1]))

    def line(point: _Point, step: Floats) -> Callable[[float], _Point | None]:
        def along(share: float) -> _Point | None:
            change = share * step / max(np.abs(step[width:]).max(), 1)
            trial = _evaluate(parts, point.parameters + change)
            return trial if is_no_lower(trial, point.log_likelihood, len(x)) else None

        return along

    steps = newton(_evaluate(parts, start), lambda at: solve(at.information, at.score), line)
    for iteration, point, step in steps:
        if (drift := np.abs(point.parameters - start)[width:]).max() > _RUNAWAY:
            break
        shift = np.abs(linear_predictor(x, step[:width])).max() / np.exp(start[-1])
        values, axes = spectrum(point.information)
        if max(shift, np.abs(step[width:]).max()) < CONVERGED and values[0] > SINGULAR:
            return replace(
                common,
                parameters=point.parameters + step,
                covariance=(axes / values) @ axes.T,
                log_likelihood=point.log_likelihood,
                iterations=common.iterations + iteration,
            )
    raise InputError(
        f"The scale of stratum {listing([strata.levels[drift.argmax()]])} has no positive, finite "
        f"estimate, as when it has too few events. {_REMEDY}"
    )


def _check_strata(
    times: LogTimes, distribution: Distribution, strata: Factor, common: Estimate
) -> None:
    if not distribution.free_scale:
        raise InputError(
            "strata() gives each stratum its own scale, and the exponential distribution has "
            'none. Use distribution="weibull", or leave out strata().'
        )
    if len(strata.levels) > MAX_STRATA:
        raise InputError(
            f"aft takes up to {MAX_STRATA} strata, not {len(strata.levels):,}. {_REMEDY}"
        )
    events = np.bincount(strata.codes, times.upper < np.inf)
    if empty := [label for label, count in zip(strata.levels, events, strict=True) if not count]:
        raise InputError(f"No events show the scale of stratum {listing(empty)}. {_REMEDY}")
    if common.flat.size:
        raise InputError(
            "Some coefficients have no finite estimate, as when a group has no events. Fit the "
            "model without strata() to see which, and merge or remove those groups."
        )


@np.errstate(over="ignore", invalid="ignore")  # a step too far is halved
def _evaluate(parts: list[Likelihood], parameters: Floats) -> _Point:
    """Add up the strata, carrying each one's derivatives from its own parameters to these."""
    width, total = len(parameters) - len(parts), 0.0
    score, information = np.zeros(len(parameters)), np.zeros((len(parameters),) * 2)
    for at, part in enumerate(parts, width):
        precision = np.exp(-parameters[at])
        centred = replace(part, origin=linear_predictor(part.x, parameters[:width]))
        own = centred.at(np.append(np.zeros(width), precision), np.zeros(len(part.x)))
        slopes = precision * np.append(np.ones(width), -1)
        gradient, curvature = slopes * own.score, np.outer(slopes, slopes) * own.information
        curvature[-1] += gradient
        curvature[:-1, -1] += gradient[:-1]
        places = np.append(np.arange(width), at)
        total += own.log_likelihood
        score[places] += gradient
        information[np.ix_(places, places)] += curvature
    return _Point(parameters, total, score, information)
