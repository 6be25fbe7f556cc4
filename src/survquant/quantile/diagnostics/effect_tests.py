"""Tests that a term has no effect over a range of taus, and that its effect is constant."""

import numpy as np
import pandas as pd
from scipy import special

from survquant.arrays import Floats
from survquant.errors import InputError
from survquant.inference.replicates import MOST_FAILED, Resampled
from survquant.inference.wald import ChiSquare, Student
from survquant.quantile.diagnostics.common import Check, share_beyond
from survquant.quantile.fit import QuantileFit

_COLUMNS = ["term", "test", "first_tau", "last_tau", "statistic", "p_value", "note"]
_REPLICATES_PER_COLUMN = 10


def effect_tests(fit: QuantileFit) -> Check:
    if not fit.model.resampling.replicates:
        raise InputError("The tests come from the replicates. Fit again without replicates=0.")
    coefficients, rows = fit.resampled(), []
    known = ~np.isnan(coefficients.std_error())
    for term in fit.design.terms[int(fit.design.intercept) :]:
        places = np.flatnonzero(known[:, term.columns].all(axis=1))
        cells = (..., places[:, None], np.array(term.columns))
        effect = Resampled(coefficients.estimate[cells], coefficients.draws[cells])
        span = fit.taus[places[[0, -1]]] if len(places) else (np.nan, np.nan)
        student = fit.sides.evidence.joint_student(np.eye(known.shape[1])[term.columns])
        skipped = len(fit.taus) - len(places)
        left_out = f"{skipped} of {len(fit.taus)} taus have no interval" if skipped else ""
        for test, constant in (("no effect", False), ("constant effect", True)):
            statistic, p_value, fault = _test(effect, constant)
            p_value = _allow_for_units(p_value, len(term.columns), student)
            note = "; ".join(filter(None, [fault, left_out]))
            rows.append((term.name, test, *span, statistic, p_value, note))
    remark = (
        "Each statistic is a mean squared z-score over the taus, near 1 if the hypothesis holds. "
        f"P-values come from {len(coefficients.draws):,} joint replicates."
    )
    table = pd.DataFrame(rows, columns=_COLUMNS)
    return Check(fit.formula, fit.sample, "Tests over a range of percentiles", table, (remark,))


def _allow_for_units(p_value: float, df: int, student: Student) -> float:
    """Allow for few units: turn the p-value into a chi-square, and refer it to Hotelling's T²."""
    return (
        p_value
        if student.is_normal
        else ChiSquare(special.chdtri(df, p_value), df, student).p_value
    )


def _test(effect: Resampled, constant: bool) -> tuple[float, float, str]:
    """The statistic, the p-value and any reason for NaN. `effect` is taus by columns."""
    if len(effect.estimate) <= constant:
        return np.nan, np.nan, "needs two taus or more" if constant else "not estimable"
    draws = effect.draws[np.isfinite(effect.draws).all(axis=(1, 2))]
    if len(draws) < (1 - MOST_FAILED) * len(effect.draws):
        return np.nan, np.nan, "too many replicates fell short"
    if len(draws) < _REPLICATES_PER_COLUMN * draws.shape[2]:
        return np.nan, np.nan, "needs more replicates"
    values = np.concatenate([effect.estimate[None], draws - draws.mean(axis=0)])
    if constant:
        values = _earlier_less_later(values)
    spread = values[1:].std(axis=0)
    sizes = _mean_square(values / np.where(spread > 0, spread, np.inf))
    return float(sizes[0]), float(share_beyond(sizes[0], sizes[1:])), ""


def _earlier_less_later(values: Floats) -> Floats:
    """At each gap between taus, a multiple of the mean effect before it less that after it.

    Replicates vary more from one tau to the next than the estimate does, so a test of each tau's
    own departure would reject far too seldom. Averaging over taus smooths that roughness away.
    """
    # Each tau is weighted by one over the geometric mean of its covariance's eigenvalues.
    # One weight for all of a term's columns makes the test the same for any coding of them.
    scaled = (values[1:] / np.abs(values[1:]).max(axis=(0, 1))).swapaxes(0, 1)
    variances = np.linalg.eigvalsh(scaled.swapaxes(1, 2) @ scaled).clip(1e-12)
    precision = np.exp(-np.log(variances).mean(axis=1, keepdims=True))
    shares = precision / precision.sum()
    departures = values - np.sum(values * shares, axis=1, keepdims=True)
    return np.cumsum(departures * shares, axis=1)[:, :-1]


def _mean_square(values: Floats) -> Floats:
    """Wald's statistic per degree of freedom. The replicates, `values[1:]`, give the covariance."""
    by_tau = values.swapaxes(0, 1)
    null = by_tau[:, 1:]
    variances, axes = np.linalg.eigh(null.swapaxes(1, 2) @ null / null.shape[1])
    kept = variances > 1e-10
    squares = (by_tau @ axes) ** 2 / np.where(kept, variances, np.inf)[:, None]
    return squares.sum(axis=(0, 2)) / max(kept.sum(), 1)
