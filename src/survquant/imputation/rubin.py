"""Rubin's rules, for estimates, for finished tables and for tests.

The variance of a pooled estimate is the mean variance within the imputations, plus 1 + 1/m times
the variance between the m of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from survquant.arrays import Floats, Numbers
from survquant.inference.linearised import Linearised
from survquant.inference.wald import ChiSquare, Student, critical_value, wald_columns, wald_test


def deviations(estimates: Floats) -> Floats:
    """Sources of error whose cross-products are what the imputations add to the covariance."""
    count = len(estimates)
    with np.errstate(invalid="ignore"):
        # Differences from the first are exactly zero where all agree, as a mean's need not be.
        shifted = estimates - estimates[0]
        return (shifted - shifted.mean(axis=0)) * np.sqrt((1 + 1 / count) / (count - 1))


def mean_estimate(estimates: Floats) -> Floats:
    """The mean, which is NaN if an imputation has no estimate or only some have an infinite one."""
    with np.errstate(invalid="ignore"):
        mean = estimates.mean(axis=0)
    is_shared = (estimates == estimates[0]).all(axis=0)
    return np.where(is_shared, estimates[0], np.where(np.isfinite(mean), mean, np.nan))


def share_between(within: Numbers, between: Numbers) -> Floats:
    """The share of the total variance that is due to the missing values."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(between == 0, 0.0, np.divide(between, np.add(within, between)))


def barnard_rubin(share: Numbers, spread_df: float, complete_df: Numbers) -> Floats:
    """Degrees of freedom, from those of the variance between imputations and of complete data."""
    with np.errstate(divide="ignore", invalid="ignore"):
        observed = np.multiply(complete_df, 1 - share) * (1 - 2 / np.add(complete_df, 3))
        return 1 / (np.square(share) / spread_df + 1 / observed)


def pooled_student(
    students: Sequence[Student], within: Numbers, between: Numbers, complete_df: float
) -> Student:
    """The distribution of a pooled estimate, whose parts had their own allowance for few units."""
    shape = np.broadcast_shapes(np.shape(within), *(np.shape(one.df) for one in students))
    df = np.min([np.broadcast_to(one.df, shape) for one in students], axis=0)
    squared = np.mean([np.broadcast_to(one.stretch, shape) ** 2 for one in students], axis=0)
    share = share_between(within * squared, between)
    df = barnard_rubin(np.nan_to_num(share), len(students) - 1, np.minimum(df, complete_df))
    return Student(df, np.sqrt(1 + (squared - 1) * (1 - share_between(within, between))))


def pooled_notes(notes: Sequence[Any], lacking: np.ndarray) -> np.ndarray:
    """For each estimate, its commonest note, with the number of imputations that gave it.

    Where `lacking` marks imputations with no estimate or interval, only their notes count.
    """
    texts = np.array([np.ravel(one) for one in notes], dtype=object)
    lacking, pooled = lacking.reshape(texts.shape), texts[0].copy()
    for at in np.flatnonzero((texts != texts[0]).any(axis=0)):
        said = texts[lacking[:, at] if lacking[:, at].any() else texts[:, at] != "", at]
        kinds, counts = np.unique(said.astype(str), return_counts=True)
        start = f"in {len(said)} of {len(texts)} imputations{', such as' * (len(kinds) > 1)}"
        pooled[at] = f"{start}: {kinds[counts.argmax()]}"
    return pooled


def _lacking(tables: Sequence[Any]) -> np.ndarray:
    """The imputations that have no estimate or, if all have one, no interval."""
    lost, unsure = (
        ~np.isfinite([np.ravel(table[name]) for table in tables]) for name in ("estimate", "lower")
    )
    return np.where(lost.any(axis=0), lost, unsure)


@dataclass(frozen=True, eq=False)
class Pooled:
    """The same estimates from each imputation. The methods match those of `Linearised`.

    Attributes:
        parts: Each imputation's `Linearised` or `Resampled` estimates.
        complete_df: The most degrees of freedom that complete data would have.
    """

    parts: Sequence[Any]
    complete_df: float

    @cached_property
    def _estimates(self) -> Floats:
        return np.array([part.estimate for part in self.parts])

    @cached_property
    def estimate(self) -> Floats:
        return mean_estimate(self._estimates)

    @cached_property
    def _within(self) -> Floats:
        return np.mean([part.std_error() ** 2 for part in self.parts], axis=0)

    @cached_property
    def _between(self) -> Floats:
        return np.sum(deviations(self._estimates) ** 2, axis=0)

    @cached_property
    def student(self) -> Student:
        students = [part.student for part in self.parts]
        return pooled_student(students, self._within, self._between, self.complete_df)

    def map(self, function: Callable[[Floats], Floats], student: Student | None = None) -> "Pooled":
        """Derived quantities, which are worked out in each imputation and then pooled."""
        return Pooled([part.map(function, student) for part in self.parts], self.complete_df)

    def pick(self, columns: slice) -> "Pooled":
        """Some of the estimates, along the last axis."""
        return Pooled([part.pick(columns) for part in self.parts], self.complete_df)

    def std_error(self) -> Floats:
        return np.sqrt(self._within + self._between)

    def columns(self, level: float, *, band: int | None = None, **wording: str) -> dict[str, Any]:
        """The shared columns of a table, and the `df` and `fmi` of each row."""
        columns = wald_columns(self.estimate, self.std_error(), level, self.student)
        if band is not None:
            columns = self._linearised().columns(level, band=band)
        tables = [part.columns(level, **wording) for part in self.parts]
        df = np.where(np.isnan(columns["std_error"]), np.nan, np.ravel(self.student.df))
        share = share_between(self._within, self._between).ravel()
        return columns | {
            "df": df,
            "fmi": np.where(share == 0, 0 * df, share + (1 - share) * 2 / (df + 3)),
            "note": pooled_notes([table["note"] for table in tables], _lacking(tables)),
        }

    def _linearised(self) -> Linearised:
        """The pooled estimates, with one source of error for each of them."""
        sources = np.concatenate([part.errors for part in self.parts]) / np.sqrt(len(self.parts))
        sources = np.concatenate([sources, deviations(self._estimates)])
        known = np.where(np.isfinite(sources), sources, 0).reshape(len(sources), -1)
        root = np.asarray(np.linalg.qr(known, "r"))
        errors = root.reshape(-1, *self.estimate.shape) + 0 * self.std_error()
        return Linearised(self.estimate, errors, self.student)

    def test(self, at: int, own: Sequence[ChiSquare]) -> ChiSquare:
        """Li, Raghunathan and Rubin's test that the estimates at one tau are all zero.

        `own` holds each imputation's test. If some left out estimates that rest on too few events,
        their statistics are pooled instead.
        """
        count, size = len(self.parts), self.estimate.shape[1]
        if any(test.df != size or np.isnan(test.p_value) for test in own):
            return pool_p_values([test.p_value for test in own], min(test.df for test in own))
        if size == 1:  # so that the test agrees with the interval
            z = self.estimate[at, 0] / self.std_error()[at, 0]
            return ChiSquare(float(z**2), 1, self.student.map(lambda values: values[at, 0]))
        sources = np.concatenate([part.errors[:, at] for part in self.parts])
        # With few units each test is Hotelling's, which is an F test of a smaller statistic.
        units = min(float(test.student.df) for test in own)
        stretch = np.mean([test.student.stretch**2 for test in own]) / (1 - (size - 1) / units)
        within = sources.T @ sources / count * stretch
        spread = deviations(self._estimates[:, at])
        increase = sum(wald_test(one, within).statistic for one in spread) / size
        statistic = wald_test(self.estimate[at], within).statistic / (1 + increase)
        t = size * (count - 1)
        if t > 4 and increase > 0:
            spread_df = 4 + (t - 4) * (1 + (1 - 2 / t) / increase) ** 2
        else:
            spread_df = t * (1 + 1 / size) * (1 + 1 / increase) ** 2 / 2 if increase else np.inf
        complete_df = min(units - size + 1, self.complete_df)
        observed_df = float(barnard_rubin(increase / (1 + increase), np.inf, complete_df))
        return _f_test(statistic, size, 1 / (1 / spread_df + 1 / observed_df))


def _f_test(statistic: float, size: int, df: float) -> ChiSquare:
    """A test whose statistic, over its `size`, has an F distribution with `df` below the line."""
    if np.isinf(df):
        return ChiSquare(statistic, size)
    return ChiSquare(statistic, size, Student(df + size - 1, np.sqrt(df / (df + size - 1))))


def pool_p_values(p_values: Sequence[float] | Floats, size: int) -> ChiSquare:
    """Li, Meng, Raghunathan and Rubin's test from each imputation's chi-square on `size` df.

    It takes their p-values, which carry any allowance for few units.
    """
    statistics, count = special.chdtri(size, np.clip(p_values, 1e-300, 1)), len(p_values)
    if not size or np.isnan(statistics).any():
        return ChiSquare(np.nan, size)
    increase = float(np.sum(deviations(np.sqrt(statistics)) ** 2))
    ratio = (statistics.mean() / size - (count + 1) / (count - 1) * increase) / (1 + increase)
    df = size ** (-3 / count) * (count - 1) * (1 + 1 / increase) ** 2 if increase else np.inf
    return _f_test(max(ratio, 0.0) * size, size, df)


def pool_columns(
    tables: Sequence[Any], level: float, bounds: tuple[float, float] | None = None
) -> dict[str, np.ndarray]:
    """Pool finished columns whose intervals need not be symmetric, such as a percentile's.

    On each side, an imputation's distance to its limit stands for its standard error. So the pooled
    interval keeps their shape, and is their own if they all agree. `bounds` holds it in.
    """

    def stacked(name: str) -> Floats:
        return np.array([table[name] for table in tables], dtype=np.float64)

    estimates, errors = stacked("estimate"), stacked("std_error")
    estimate, between = mean_estimate(estimates), np.sum(deviations(estimates) ** 2, axis=0)
    columns = {"estimate": estimate, "std_error": np.sqrt(np.mean(errors**2, axis=0) + between)}
    tails = {}
    for name, sign in (("lower", -1), ("upper", 1)):
        limits = stacked(name)
        # A curve that is still at 1, or has reached 0, has no limits but also no variance.
        is_certain = np.isnan(limits) & (errors == 0) & (between > 0)
        with np.errstate(invalid="ignore", divide="ignore"):
            distance = np.where(is_certain, 0, limits - estimates)
            within = np.mean(distance**2, axis=0) / critical_value(level) ** 2
            student = Student(
                barnard_rubin(share_between(within, between), len(tables) - 1, np.inf)
            )
            error = np.sqrt(within + between)
            columns[name] = np.clip(
                estimate + sign * student.reach(level) * error, *bounds or (-np.inf, np.inf)
            )
            tails[name] = 2 * student.tail(np.abs(estimate) / error)
    if "p_value" in tables[0]:
        p_value = np.where(estimate > 0, tails["lower"], tails["upper"])
        is_shared = (stacked("p_value") == stacked("p_value")[0]).all(axis=0) & ~(between > 0)
        columns["p_value"] = np.where(is_shared, stacked("p_value")[0], p_value)
    if "note" in tables[0]:
        columns["note"] = pooled_notes([table["note"] for table in tables], _lacking(tables))
    return columns
