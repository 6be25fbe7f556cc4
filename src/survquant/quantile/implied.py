"""The effects on percentiles that a Cox or a Weibull model implies, for the coefficient plot."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.curves.event_counts import event_table
from survquant.data.cohort import Cohort
from survquant.errors import check_choice
from survquant.hazards.cox import cox
from survquant.quantile.coefficients import moved_coefficients, split_space
from survquant.quantile.linear_program.rows import whiten
from survquant.quantile.model import QuantileModel
from survquant.quantile.questions.bands import row_keys

LABELS = {
    "cox": "Implied by Cox",
    "aft": "Implied by Weibull AFT",
    "cox-local": "Cox, by Portnoy's local measure",
}
_MOST_REWEIGHTINGS = 50
_STEPS = 24
_STAND_INS = 2_000
_LATE_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class _Hazards:
    """A proportional-hazards model: a subject's cumulative hazard is `risks` times `baseline`.

    Attributes:
        baseline: The baseline cumulative hazard, as a function of the formula's response.
        inverse: The response at which it reaches a value.
    """

    risks: Floats
    baseline: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]


def implied_effects(
    model: QuantileModel, name: str, taus: Floats, cox_fit: Any = None
) -> tuple[str, pd.DataFrame]:
    """A label, and effects with taus as rows and terms as columns.

    They are what the quantile model would estimate if the other model were true. `cox_fit` is the
    Cox model with the same terms and rows, if it has been fitted already.
    """
    check_choice("compare", name, tuple(LABELS))
    if name == "cox-local":
        return LABELS[name], _local_effects(model, taus)
    hazards = _weibull(model) if name == "aft" else _cox(model, cox_fit)
    effects = _expected_process(hazards, model.cohort, taus)
    return LABELS[name], pd.DataFrame(effects, index=taus, columns=list(model.cohort.design.names))


def _expected_process(hazards: _Hazards, cohort: Cohort, taus: Floats) -> Floats:
    """The coefficients that solve Peng and Huang's equation on average, under `hazards`.

    Percentiles under proportional hazards are not linear, so it matters who counts. As in the fit,
    each step of tau counts a subject by the chance of being uncensored at the fitted percentile,
    which is zero past follow-up. A coefficient is NaN unless those within follow-up determine it.
    """
    columns, whitening = whiten(cohort.x.T.copy())
    kept, counts = _stand_ins(columns, cohort.case_weights())
    x, hazards = columns.T[kept], replace(hazards, risks=hazards.risks[kept])
    end, uncensored = _end_of_follow_up(cohort), _chance_uncensored(cohort)
    grid = np.union1d(np.linspace(0, taus[-1], _STEPS + 1)[1:].round(12), taus)
    effects = np.full((len(taus), len(whitening)), np.nan)
    plane, accrued, was_followed = None, np.zeros(len(x)), np.ones(len(x))
    for tau, rise in zip(grid, -np.diff(np.log1p(-grid), prepend=0), strict=True):
        # Where each subject's percentile would go in this step, if it were free of the others'.
        aims = hazards.inverse((accrued + rise) / hazards.risks)
        if not np.isfinite(aims).all():
            break
        if plane is None:  # A far percentile would spoil the unweighted start.
            plane = np.linalg.lstsq(x.T @ x, x.T @ np.minimum(aims, end))[0].astype(float)
        weights = counts * (was_followed + uncensored(aims))
        plane = _step(hazards, x, weights, plane, aims, np.exp(-accrued - rise))
        if not (is_seen := (fitted := x @ plane) <= end).any():
            break
        accrued, was_followed = hazards.risks * hazards.baseline(fitted), uncensored(fitted)
        if tau in taus:
            is_open = moved_coefficients(whitening, split_space(x[is_seen])[1])
            effects[taus == tau] = np.where(is_open, np.nan, whitening @ plane)
    return effects


def _step(
    hazards: _Hazards, x: Floats, weights: Floats, plane: Floats, aims: Floats, survival: Floats
) -> Floats:
    """The b at which sum w x (S(x'b | x) - `survival`) = 0, by reweighted least squares on `aims`.

    S takes the value `survival` at a subject's aim, so the weight is the mean density between that
    aim and x'b.
    """
    tolerance = 1e-3 * np.abs(x @ plane - aims)[weights > 0].mean() + 1e-12 * np.abs(aims).max()
    for _ in range(_MOST_REWEIGHTINGS):
        gaps = x @ plane - aims
        apart = np.copysign(np.maximum(np.abs(gaps), tolerance), gaps)
        densities = (survival - np.exp(-hazards.risks * hazards.baseline(aims + apart))) / apart
        weighted = x.T * (weights * densities)
        move = np.linalg.lstsq(weighted @ x, weighted @ gaps)[0]
        plane = plane - move
        if np.abs(move).max() <= 30 * tolerance:
            break
    return plane


def _stand_ins(columns: Floats, weights: Floats) -> tuple[Ints, Floats]:
    """A few thousand rows with weights, which stand for all. Rare kinds of row are all kept."""
    most = max(_STAND_INS, 20 * len(columns))
    if len(weights) <= most:
        return np.arange(len(weights)), weights
    sizes = np.einsum("ki,ki->i", columns, columns) * (1 + weights / weights.mean())
    chances, order = np.minimum(most * sizes / sizes.sum(), 1), np.argsort(row_keys(columns.T))
    kept = order[np.diff(np.floor(np.cumsum(chances[order]) + 0.5), prepend=0) > 0]
    return kept, weights[kept] / chances[kept]


def _chance_uncensored(cohort: Cohort) -> Callable[[Floats], Floats]:
    """The reverse Kaplan-Meier curve. Other outcomes count in full while follow-up lasts."""
    outcome, end = cohort.outcome, _end_of_follow_up(cohort)
    if outcome.kind != "right":
        return lambda y: np.where(y <= end, 1.0, 0.0)
    table = event_table(outcome.time, ~outcome.event, cohort.weights)
    chances = np.append(1.0, table.survival())
    chances[-1] = 0
    return lambda y: chances[np.searchsorted(table.times, y)]


def _end_of_follow_up(cohort: Cohort) -> float:
    bounds = np.concatenate(cohort.outcome.bounds())
    return float(bounds[np.isfinite(bounds)].max())


def _fit_cox(model: QuantileModel, fit: Any = None) -> tuple[Any, Floats, Floats]:
    """The Cox fit, the event times on the formula's scale, and the mean row's cumulative hazard."""
    options: dict[str, Any] = model.cohort.named
    if fit is None:
        fit = cox(model.cohort.design.formula.text, model.data, **options)
    outcome = model.cohort.outcome
    hazard = fit.baseline_hazard()["cumulative_hazard"].to_numpy()
    return fit, np.unique(outcome.time[outcome.event]), hazard


def _centred_predictor(model: QuantileModel, fit: Any) -> Floats:
    coefficients = fit.coefficients.to_numpy()
    predictor = fit.design.encode(model.data).x @ np.where(
        np.isinf(coefficients), np.nan, coefficients
    )
    return predictor - np.average(predictor, weights=model.cohort.weights)


def _cox(model: QuantileModel, fit: Any) -> _Hazards:
    fit, times, hazard = _fit_cox(model, fit)
    # Interpolating between the midpoints of the hazard's jumps gives a density, even at tied times.
    middles = hazard - np.diff(hazard, prepend=0) / 2
    steps = np.concatenate([[0], middles, hazard[-1:]])
    times = np.pad(times, 1, "edge")
    # Past follow-up, the hazard goes on at the rate at which the last part of it accrued.
    end, total = _end_of_follow_up(model.cohort), hazard[-1]
    pace = (end - np.interp((1 - _LATE_SHARE) * total, steps, times)) / (_LATE_SHARE * total)
    pace = (
        pace or (end - model.cohort.outcome.time.min()) / total or np.nan
    )  # if they tie at the end
    return _Hazards(
        np.exp(_centred_predictor(model, fit)),
        lambda y: np.interp(y, times, steps) + np.maximum(y - end, 0) / pace,
        lambda h: np.where(h > total, end + pace * (h - total), np.interp(h, steps, times)),
    )


def _weibull(model: QuantileModel) -> _Hazards:
    from survquant.parametric.aft import aft

    options: dict[str, Any] = model.cohort.named
    fit, outcome = (
        aft(model.cohort.design.formula.text, model.data, **options),
        model.cohort.outcome,
    )
    # The times at which the cumulative hazard at the means reaches 1 and e.
    scale, later = fit.predict(taus=-np.expm1([-1, -np.e]))["estimate"]
    shape, base = 1 / np.log(later / scale), outcome.log_base

    def from_zero(y: Floats) -> Floats:
        return ((base**y if base else np.maximum(y, 0)) / scale) ** shape

    # Percentiles are conditional on surviving to the first entry, so earlier hazard is subtracted.
    unseen = 0.0 if outcome.entry is None else from_zero(outcome.entry.min())

    def inverse(value: Floats) -> Floats:
        time = scale * (value + unseen) ** (1 / shape)
        return np.log(time) / np.log(base) if base else time

    risks = np.exp(-shape * _centred_predictor(model, fit))
    return _Hazards(risks, lambda y: np.maximum(from_zero(y) - unseen, 0), inverse)


def _local_effects(model: QuantileModel, taus: Floats) -> pd.DataFrame:
    """The derivative of the Cox model's percentile in each covariate, at their means."""
    fit, times, hazard = _fit_cox(model)
    factor = (1 - taus) * np.log1p(-taus) * _quantile_slopes(times, -np.expm1(-hazard), taus)
    coefficients = fit.coefficients.where(np.isfinite(fit.coefficients))
    return pd.DataFrame(np.outer(factor, coefficients), index=taus, columns=coefficients.index)


def _quantile_slopes(times: Floats, shares: Floats, taus: Floats) -> Floats:
    """dQ/dtau of a step curve, from a local straight line; NaN past the curve's end."""
    slopes = np.full(len(taus), np.nan)
    offsets = np.linspace(-1, 1, 41)
    kernel = offsets * (1 - offsets**2)
    for at, tau in enumerate(taus):
        # Q bends sharply near both ends, so the window narrows there.
        width = min(0.5 * len(times) ** -0.2 * shares[-1], 0.7 * tau, 0.7 * (shares[-1] - tau))
        if width > 0:
            quantiles = times[np.searchsorted(shares, tau + width * offsets)]
            slopes[at] = kernel @ quantiles / (width * kernel @ offsets)
    return slopes
