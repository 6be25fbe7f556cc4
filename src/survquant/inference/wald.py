"""Estimates and their variances as intervals, tests and tidy tables."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from survquant.arrays import Floats, Numbers
from survquant.errors import InputError


@dataclass(frozen=True, eq=False)
class Student:
    """The distribution of estimates over their standard errors: Student's t, stretched.

    Attributes:
        df: Infinite for the normal distribution, and NaN where there can be no interval.
        stretch: The factor by which the standard error is expected to be too low.
    """

    df: Numbers = np.inf
    stretch: Numbers = 1.0

    @property
    def is_normal(self) -> bool:
        """Whether this is a scalar standard normal, which broadcasts against any estimates."""
        return self is NORMAL or bool(
            np.ndim(self.df) == 0 and self.df == np.inf and self.stretch == 1
        )

    def reach(self, level: ArrayLike) -> Floats:
        """The critical value: the half-width of a two-sided interval, in standard errors."""
        levels = np.asarray(level)
        if levels.dtype.kind != "f" or not ((levels > 0) & (levels < 1)).all():
            raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
        tail = (1 - levels) / 2
        if np.isinf(self.df).all():
            return -self.stretch * special.ndtri(tail)
        return -self.stretch * special.stdtrit(self.df, tail)

    def tail(self, z: ArrayLike) -> Floats:
        """The chance of exceeding z."""
        below = np.negative(z) / self.stretch
        return special.ndtr(below) if np.isinf(self.df).all() else special.stdtr(self.df, below)

    def map(self, arrange: Callable[[Floats], Floats]) -> "Student":
        """Apply an indexing or reshaping function to both `df` and `stretch`."""
        if self.is_normal:
            return self
        return Student(*map(arrange, np.broadcast_arrays(self.df, self.stretch)))


NORMAL = Student()


@dataclass(frozen=True)
class ChiSquare:
    """A test whose statistic has a chi-square distribution, or Hotelling's if units are few."""

    statistic: float
    df: int
    student: Student = field(default=NORMAL, compare=False)

    def __repr__(self) -> str:
        return (
            f"ChiSquare(statistic={self.statistic:.4g}, df={self.df}, p_value={self.p_value:.3g})"
        )

    @property
    def p_value(self) -> float:
        if not self.df:
            return np.nan
        statistic, units = max(self.statistic, 0.0) / self.student.stretch**2, self.student.df
        if np.isinf(units):
            return float(special.chdtrc(self.df, statistic))
        left = units - self.df + 1
        return float(special.fdtrc(self.df, left, statistic / self.df * left / units))


def critical_value(level: float) -> float:
    """The half-width of a two-sided normal interval, in standard errors."""
    return float(NORMAL.reach(level))


def wald_columns(
    estimate: ArrayLike, std_error: ArrayLike, level: Numbers, student: Student = NORMAL
) -> dict[str, Floats]:
    """The columns that every table of estimates shares, flattened."""
    if not student.is_normal:
        std_error = np.where(np.isnan(student.df), np.nan, std_error)
    with np.errstate(divide="ignore", invalid="ignore"):
        reach = np.multiply(student.reach(level), std_error)
        columns = {
            "estimate": estimate,
            "std_error": std_error,
            "lower": np.subtract(estimate, reach),
            "upper": np.add(estimate, reach),
            "p_value": 2 * student.tail(np.abs(np.divide(estimate, std_error))),
        }
    return {name: np.ravel(column) for name, column in columns.items()}


def log_log_limits(estimate: Floats, std_error: Floats, reach: Numbers) -> tuple[Floats, Floats]:
    """An interval for a probability, of `reach` standard errors on the scale of log(−log p)."""
    with np.errstate(all="ignore"):
        logarithm = np.log(estimate)
        stretch = np.exp(-(reach * std_error) / (estimate * logarithm))
        return np.exp(logarithm * stretch), np.exp(logarithm / stretch)


def wald_test(estimate: Floats, covariance: Floats, student: Student = NORMAL) -> ChiSquare:
    """Test that every estimate is zero. Dependent estimates cost degrees of freedom."""
    if np.isnan(student.df) or not (np.isfinite(estimate).all() and np.isfinite(covariance).all()):
        return ChiSquare(np.nan, len(estimate))
    # On the scale of correlations, the rank does not depend on the units of measurement.
    size = np.sqrt(np.maximum(np.diag(covariance), 0))
    size[size == 0] = 1
    variances, axes = np.linalg.eigh(covariance / np.outer(size, size))
    kept = variances > 1e-10
    if not kept.any():
        return ChiSquare(np.nan, 0)
    scores = (estimate / size) @ axes[:, kept]
    return ChiSquare(float(np.sum(scores**2 / variances[kept])), int(kept.sum()), student)


def tabulate_tests(tests: Mapping[str, ChiSquare], label: str = "term") -> pd.DataFrame:
    return pd.DataFrame({label: pd.Index(list(tests))} | chi_square_columns(tests.values()))


def chi_square_columns(tests: Collection[ChiSquare]) -> dict[str, Any]:
    """The columns that every table of tests shares."""
    names = ("statistic", "df", "p_value")
    return {name: [getattr(test, name) for test in tests] for name in names}
