"""The multiplier bootstrap: random case weights, and what the replicates say."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.data.arguments import MAX_REPLICATES, read_count
from survquant.data.cohort import Cohort
from survquant.errors import InputError
from survquant.inference.parallel import parallel_map, with_progress
from survquant.inference.wald import critical_value, wald_columns

DEFAULT_REPLICATES = 500
DEFAULT_SEED = 0

# With more replicates than this lost, those that remain understate the spread.
MOST_FAILED = 0.2
_ROWS_PER_BATCH = 8_000


@dataclass(frozen=True)
class Multipliers:
    """Random case weights: exponential for each unit, or Gamma(w) for a frequency weight w.

    Attributes:
        units: For each row, the subject or cluster whose multiplier it takes, if rows share.
    """

    weights: Floats
    units: Ints | None
    counted: bool

    @classmethod
    def of(cls, cohort: Cohort, order: Ints) -> "Multipliers":
        """For the cohort's rows in this order, which should not depend on the data's own."""
        units = None if cohort.clusters is None else cohort.clusters[order]
        if units is not None and units.max() + 1 == len(units) and cohort.subjects is not None:
            units = None
        counted = cohort.weights is not None and not cohort.sampled
        return cls(cohort.case_weights()[order], units, counted)

    def draw(self, random: np.random.Generator, count: int) -> Floats:
        """One row of case weights for each replicate."""
        if self.units is not None:
            draws = random.standard_exponential((count, self.units.max() + 1))
            return np.take(draws, self.units, axis=1) * self.weights
        shape = (count, len(self.weights))
        if self.counted:
            # A tiny shape can underflow to zero, and solvers divide by weights.
            return np.maximum(random.standard_gamma(self.weights, shape), 1e-12 * self.weights)
        return random.standard_exponential(shape) * self.weights


def read_replicates(replicates: object) -> int:
    count = read_count("replicates", replicates, 0, MAX_REPLICATES)
    if count == 1:
        raise InputError("One replicate has no spread. Ask for several, or 0 for no intervals.")
    return count


def read_seed(seed: object) -> int:
    return read_count("seed", seed, 0, 2**63 - 1)


def bootstrap(
    refit: Callable[[Floats], Floats], multipliers: Multipliers, replicates: int, seed: int
) -> Floats:
    """Stack `refit(weights)` over batches of replicates, on all cores.

    `refit` takes one row of case weights for each replicate of a batch, and returns one entry
    for each. Every batch has its own random stream, so threads do not change the answer.
    """
    seed = read_seed(seed)
    size = min(max(_ROWS_PER_BATCH // len(multipliers.weights), 1), 50)

    def run(start: int) -> Floats:
        random = np.random.default_rng([seed, start])
        return refit(multipliers.draw(random, min(size, replicates - start)))

    starts = range(0, replicates, size)
    return np.concatenate(list(with_progress(parallel_map(run, starts), "Resampling", len(starts))))


def replicate_sd(draws: Floats) -> Floats:
    """The standard deviation down the first axis; NaN where too many replicates are NaN."""
    known = ~np.isnan(draws)
    count = known.sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = np.where(known, draws, 0).sum(axis=0) / count
        squares = (np.where(known, draws - mean, 0) ** 2).sum(axis=0)
        enough = count >= max((1 - MOST_FAILED) * len(draws), 2)
        return np.where(enough, np.sqrt(squares / (count - 1)), np.nan)


def largest_deviation(deviations: Floats, std_error: Floats, axis: int) -> Floats:
    """The largest deviation along an axis, which is kept, in standard errors and ignoring NaN."""
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.abs(deviations) / std_error
    return np.max(np.where(np.isfinite(scores), scores, 0), axis=axis, initial=0, keepdims=True)


@dataclass(frozen=True, eq=False)
class Resampled:
    """Estimates of any shape, with their joint replicates on one more axis in front."""

    estimate: Floats
    draws: Floats

    def map(self, function: Callable[[Floats], Floats]) -> "Resampled":
        """Derived quantities. The function must work along the last axes."""
        return Resampled(function(self.estimate), function(self.draws))

    def std_error(self) -> Floats:
        """The replicates' standard deviation, or NaN where `notes` gives a reason."""
        spread = replicate_sd(self.draws)
        return np.where(np.isnan(self.estimate) | self._is_fixed(spread), np.nan, spread)

    def _is_fixed(self, spread: Floats) -> Bools:
        """Where replicates differ only by rounding, next to their own size."""
        return spread <= 1e-9 * np.abs(np.nan_to_num(self.draws)).max(axis=0, initial=0)

    def notes(self, undetermined: str) -> np.ndarray:
        """For each estimate, why it or its interval is NaN, or how many replicates were lost."""
        notes = np.full(self.estimate.shape, "", dtype=object)
        lost, spread = np.isnan(self.draws).sum(axis=0), replicate_sd(self.draws)
        for at in zip(*np.nonzero(lost), strict=True):
            verdict = "no interval: " if np.isnan(spread[at]) else ""
            notes[at] = f"{verdict}{lost[at]} of {len(self.draws)} replicates fell short"
        notes[(lost > 0) & (lost == len(self.draws))] = "no interval: too few subjects determine it"
        notes[self._is_fixed(spread)] = "no interval: every replicate gave this value"
        notes[np.isnan(self.estimate)] = undetermined
        return notes

    def columns(
        self, level: float, *, band: int | None = None, undetermined: str = "not reached"
    ) -> dict[str, np.ndarray]:
        """The shared columns of a table, flattened, with a `note` for each row.

        With `band`, the intervals cover every estimate along that axis at once, and the
        p-values allow for having looked at them all.
        """
        std_error = self.std_error()
        columns = wald_columns(self.estimate, std_error, level)
        if band is not None and len(self.draws):
            largest = largest_deviation(self.draws - self.estimate, std_error, band + (band >= 0))
            # A band is never narrower than the intervals that it joins.
            reach = np.maximum(np.quantile(largest, level, axis=0), critical_value(level))
            beyond = np.mean(largest >= np.abs(self.estimate / std_error), axis=0).ravel()
            columns["lower"] = np.ravel(self.estimate - reach * std_error)
            columns["upper"] = np.ravel(self.estimate + reach * std_error)
            columns["p_value"] = np.maximum(columns["p_value"], beyond)
        if len(self.draws):
            _allow_for_ties(columns, np.mean(self.draws == 0, axis=0).ravel(), level)
        return {**columns, "note": self.notes(undetermined).ravel()}


def _allow_for_ties(columns: dict[str, Floats], share_zero: Floats, level: float) -> None:
    """With coarse times, replicates jump between a few values, and are far from normal.

    An effect that many of them put at exactly zero cannot be significant.
    """
    columns["p_value"] = np.maximum(columns["p_value"], np.minimum(2 * share_zero, 1))
    tied = 2 * share_zero > 1 - level
    columns["lower"] = np.where(tied, np.minimum(columns["lower"], 0), columns["lower"])
    columns["upper"] = np.where(tied, np.maximum(columns["upper"], 0), columns["upper"])
