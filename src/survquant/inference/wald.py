"""Estimates and their variances as intervals, tests and tidy tables."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from survquant.arrays import Floats
from survquant.errors import InputError


@dataclass(frozen=True)
class ChiSquare:
    """A test whose statistic has a chi-square distribution under the null hypothesis."""

    statistic: float
    df: int

    def __repr__(self) -> str:
        return (
            f"ChiSquare(statistic={self.statistic:.4g}, df={self.df}, p_value={self.p_value:.3g})"
        )

    @property
    def p_value(self) -> float:
        return float(special.chdtrc(self.df, max(self.statistic, 0.0))) if self.df else np.nan


def critical_value(level: float) -> float:
    """How many standard errors a two-sided normal interval reaches."""
    if not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return float(special.ndtri(0.5 + level / 2))


def wald_columns(estimate: ArrayLike, std_error: ArrayLike, level: float) -> dict[str, Floats]:
    """The columns that every table of estimates shares."""
    estimate, std_error = np.ravel(estimate), np.ravel(std_error)
    with np.errstate(divide="ignore", invalid="ignore"):
        reach = critical_value(level) * std_error
        return {
            "estimate": estimate,
            "std_error": std_error,
            "lower": estimate - reach,
            "upper": estimate + reach,
            "p_value": 2 * special.ndtr(-np.abs(estimate / std_error)),
        }


def log_log_limits(estimate: Floats, std_error: Floats, level: float) -> tuple[Floats, Floats]:
    """An interval for a probability, symmetric on the scale of log(−log p)."""
    with np.errstate(all="ignore"):
        logarithm = np.log(estimate)
        stretch = np.exp(-critical_value(level) * std_error / (estimate * logarithm))
        return np.exp(logarithm * stretch), np.exp(logarithm / stretch)


def wald_test(estimate: Floats, covariance: Floats) -> ChiSquare:
    """Test that every estimate is zero. Dependent estimates cost degrees of freedom."""
    if not (np.isfinite(estimate).all() and np.isfinite(covariance).all()):
        return ChiSquare(np.nan, len(estimate))
    # On the scale of correlations, the rank does not depend on units.
    size = np.sqrt(np.maximum(np.diag(covariance), 0))
    size[size == 0] = 1
    variances, axes = np.linalg.eigh(covariance / np.outer(size, size))
    kept = variances > 1e-10
    if not kept.any():
        return ChiSquare(np.nan, 0)
    scores = (estimate / size) @ axes[:, kept]
    return ChiSquare(float(np.sum(scores**2 / variances[kept])), int(kept.sum()))


def tabulate_tests(tests: Mapping[str, ChiSquare], label: str = "term") -> pd.DataFrame:
    """One row for each test."""
    rows = [(name, test.statistic, test.df, test.p_value) for name, test in tests.items()]
    return pd.DataFrame(rows, columns=[label, "statistic", "df", "p_value"])
