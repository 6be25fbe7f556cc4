"""Intervals and p-values from bootstrap replicates.

The replicates of a percentile are often far from normal. They jump across a gap between early and
late deaths, pile up on coarse times, and run to infinity where a curve levels off. So an interval
is the estimate plus and minus so many standard errors only while the replicates agree with that.
If too many or too few of them lie past a limit, beyond what chance in drawing them explains, the
limit moves until they agree. The p-value is the level at which such an interval reaches zero.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from survquant.arrays import Bools, Floats
from survquant.inference.few_events import FEW_AROUND
from survquant.inference.few_units import MANY_UNITS, ONE_UNIT
from survquant.inference.wald import NORMAL, ChiSquare, Student, critical_value, wald_test
from survquant.kernels.draws import finite_spread

# If a larger share of the replicates fail, those that remain understate the spread.
MOST_FAILED = 0.2
# The count of replicates past a limit may differ from its expectation by this many Poisson standard
# deviations before the limit moves.
_LEEWAY = 2.0


def largest_deviation(deviations: Floats, std_error: Floats, axis: int) -> Floats:
    """The largest deviation along an axis, which is kept, in standard errors and ignoring NaN."""
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.abs(deviations) / std_error
    return np.max(np.where(np.isfinite(scores), scores, 0), axis=axis, initial=0, keepdims=True)


def simultaneous(largest: Floats, level: float, p_value: Floats) -> tuple[Floats, Floats]:
    """The pointwise level that makes a band, and p-values that allow for the whole of it.

    `largest` has draws of the largest deviation along the band.
    """
    # A band is never narrower than the intervals that it joins.
    reach = np.maximum(np.quantile(largest, level, axis=0), critical_value(level))
    beyond = np.mean(largest >= -special.ndtri(p_value / 2), axis=0)
    return np.minimum(1 - 2 * special.ndtr(-reach), 1 - 1e-15), np.maximum(p_value, beyond)


@dataclass(frozen=True, eq=False)
class Resampled:
    """Estimates of any shape, with their joint replicates on one more axis in front.

    A replicate that falls short of a percentile is infinite, in the direction in which the
    estimate would then lie, or NaN if that is not known.

    Attributes:
        student: The allowance for few units, which broadcasts against the estimates.
    """

    estimate: Floats
    draws: Floats
    student: Student = NORMAL

    def map(
        self, function: Callable[[Floats], Floats], student: Student | None = None
    ) -> "Resampled":
        """Derived quantities. The function must work along the last axes."""
        with np.errstate(invalid="ignore"):
            return Resampled(function(self.estimate), function(self.draws), student or self.student)

    def pick(self, columns: slice) -> "Resampled":
        """Some of the estimates, along the last axis."""
        student = self.student.map(lambda values: values[..., columns])
        return Resampled(self.estimate[..., columns], self.draws[..., columns], student)

    @property
    def errors(self) -> Floats:
        """As for `Linearised`: sources of error whose squares add up to each estimate's variance.

        Each estimate is scaled by its own count of finite replicates, as its standard error is.
        """
        finite = np.isfinite(self.draws)
        kept, counts = np.where(finite, self.draws, 0), finite.sum(axis=0).clip(2)
        return (kept - kept.sum(axis=0) / counts) * finite / np.sqrt(counts - 1)

    @cached_property
    def _tally(self) -> dict[str, Floats]:
        """The finite replicates' `spread`, and how many are `finite` and `missing` (NaN)."""
        columns = self.draws.reshape(len(self.draws), self.estimate.size)
        parts = finite_spread(np.ascontiguousarray(columns, float))
        shaped = (part.reshape(self.estimate.shape) for part in parts)
        return dict(zip(("spread", "finite", "missing"), shaped, strict=True))

    @cached_property
    def _spread(self) -> Floats:
        """The standard deviation of the finite replicates, or zero if it is only rounding."""
        spread, finite, missing = self._tally.values()
        is_usable = (finite > 1) & ~self._are_too_many(missing) & ~np.isnan(self.estimate)
        return np.where(is_usable & ~np.isnan(self.student.df), spread, np.nan)

    def _are_too_many(self, lost: Floats) -> Bools:
        return lost > MOST_FAILED * len(self.draws)

    def std_error(self) -> Floats:
        """The replicates' standard deviation, or NaN where `notes` gives a reason."""
        unknown = self._are_too_many(len(self.draws) - self._tally["finite"]) | (self._spread == 0)
        return np.where(unknown, np.nan, self._spread)

    def notes(self, undetermined: str) -> np.ndarray:
        """For each estimate, why it or its interval is NaN, or how many replicates were lost."""
        notes = np.full(self.estimate.shape, "", dtype=object)
        notes[self._spread == 0] = "every replicate gave this value"
        count = len(self.draws)
        lost, is_unusable = count - self._tally["finite"], np.isnan(self._spread)
        for verdict, applies in (("", ~is_unusable), ("no interval: ", is_unusable)):
            chosen = applies & (lost > 0)
            numbers, which = np.unique(lost[chosen], return_inverse=True)
            texts = [f"{verdict}{some:.0f} of {count} replicates fell short" for some in numbers]
            notes[chosen] = np.array(texts, dtype=object)[which]
        if count:
            notes[self._tally["missing"] == count] = FEW_AROUND
            notes[np.broadcast_to(np.isnan(self.student.df), notes.shape)] = ONE_UNIT
        notes[np.isnan(self.estimate)] = undetermined
        return notes

    def limits(self, level: ArrayLike) -> tuple[Floats, Floats]:
        """The ends of the intervals. One is infinite if too many replicates fall short that way."""
        reach, spread = self.student.reach(level), self._spread
        if not len(self.draws):
            return spread, spread
        count = len(self.draws) - self._tally["missing"]
        expected = count * special.ndtr(-np.nan_to_num(reach))
        fewest = np.ceil(expected - _LEEWAY * np.sqrt(expected)).astype(np.int64)
        most = np.minimum(expected + _LEEWAY * np.sqrt(expected), count - 1).astype(np.int64)
        limits = np.array([self.estimate - reach * spread, self.estimate + reach * spread])
        beyond = (self.draws < limits[0], self.draws > limits[1])
        past = np.array([side.sum(axis=0, dtype=np.int32) for side in beyond])
        moves = ((past < fewest) | (past > most)) & ~np.isnan(limits)
        # A limit that moves goes to a replicate, counted from its own end. Sorting is the slow
        # step, so the estimates whose limits both stay are left out of it.
        inwards, chosen = np.where(past < fewest, fewest - 1, most), moves.any(axis=0)
        places = np.array([inwards[0], count - 1 - inwards[1]], dtype=np.int64)[:, chosen]
        ordered = np.moveaxis(self.draws, 0, -1)[chosen]
        ordered.sort()
        limits[moves] = ordered[np.arange(len(ordered)), places][moves[:, chosen]]
        return np.minimum(limits[0], self.estimate), np.maximum(limits[1], self.estimate)

    def _scores(self) -> Floats:
        """Each estimate's |z|, made to agree with the count of replicates across zero."""
        count, spread = len(self.draws) - self._tally["missing"], self._spread
        with np.errstate(divide="ignore", invalid="ignore"):
            across = np.sum(self.draws * np.sign(self.estimate) <= 0, axis=0)
            middle = np.sqrt(across + _LEEWAY**2 / 4)
            least, most = (
                -special.ndtri(np.minimum((middle + side * _LEEWAY / 2) ** 2 / count, 0.5))
                for side in (1, -1)
            )
            scores = np.where(spread == 0, least, np.abs(self.estimate) / spread)
        return np.clip(scores, least, most) * (self.estimate != 0)

    def columns(
        self, level: float, *, band: int | None = None, undetermined: str = "not reached"
    ) -> dict[str, np.ndarray]:
        """The shared columns of a table, flattened, with a `note` for each row.

        With `band`, the intervals cover every estimate along that axis at once, and the
        p-values allow for having looked at them all.
        """
        critical_value(level)
        levels, p_value = np.array(level), 2 * self.student.tail(self._scores())
        if band is not None and len(self.draws):
            deviations = self.draws - self.estimate
            largest = largest_deviation(deviations, self._spread, band + (band >= 0))
            levels, p_value = simultaneous(largest, level, p_value)
        lower, upper = self.limits(levels)
        columns = {"estimate": self.estimate, "std_error": self.std_error(), "lower": lower}
        columns |= {"upper": upper, "p_value": p_value, "note": self.notes(undetermined)}
        return {name: column.ravel() for name, column in columns.items()}

    def test(self, student: Student) -> ChiSquare:
        """Wald's test that a list of estimates are all zero, by the replicates' covariance."""
        whole, size = self.draws[np.isfinite(self.draws).all(axis=1)], len(self.estimate)
        if not size or len(whole) < max((1 - MOST_FAILED) * len(self.draws), size + 2):
            return ChiSquare(np.nan, size)
        if size == 1:  # so that the test agrees with the interval
            return ChiSquare(float(self._scores()[0] ** 2), 1, student)
        if len(whole) < MANY_UNITS * size:
            # The noise in a covariance inflates the statistic: by a quarter for 100 estimates and
            # 500 replicates. Hotelling's distribution allows for that, as it does for few units.
            df = 1 / (1 / (len(whole) - 1) + 1 / student.df)
            student = Student(np.maximum(df, size), student.stretch)
        return wald_test(self.estimate, np.cov(whole, rowvar=False), student)
