"""The multiplier bootstrap: refits under random case weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.data.arguments import MAX_REPLICATES, read_count
from survquant.data.estimation import Estimation
from survquant.errors import InputError
from survquant.inference.parallel import parallel_map, with_progress
from survquant.inference.units import Units

DEFAULT_REPLICATES = 500
DEFAULT_SEED = 0
_ROWS_PER_BATCH = 8_000


@dataclass(frozen=True)
class Multipliers:
    """Random case weights: exponential for each unit, or Gamma(w) for a frequency weight w.

    Attributes:
        units: For each row, the subject or cluster whose multiplier it takes, if rows share.
        estimation: How the weights were estimated. Each replicate estimates them again, by one
            Newton step under its multipliers.
    """

    weights: Floats
    units: Ints | None
    counted: bool
    estimation: Estimation | None = None

    @classmethod
    def of(cls, units: Units, order: Ints) -> "Multipliers":
        """Multipliers for the rows in `order`, which must not depend on the data's row order."""
        shares = units.codes is not None and (units.clustered or len(units) < units.rows)
        codes = units.codes[order] if units.codes is not None and shares else None
        counted = units.weights is not None and not units.sampled
        estimation = units.estimation and units.estimation[order]
        return cls(units.case_weights()[order], codes, counted, estimation)

    @cached_property
    def _moves(self) -> Floats:
        assert self.estimation is not None
        return self.estimation.unit_moves(self.units)

    def draw(self, random: np.random.Generator, count: int) -> Floats:
        """One row of case weights for each replicate."""
        if self.estimation is not None:
            own = len(self.weights) if self.units is None else self.units.max() + 1
            draws = random.standard_exponential((count, own))
            # Each further move stands for many units that have no row here, whose sum is normal.
            others = random.standard_normal((count, len(self._moves) - own))
            factors = self.estimation.reweighting(np.hstack([draws - 1, others]) @ self._moves)
            factors *= draws if self.units is None else np.take(draws, self.units, axis=1)
            return factors * self.weights
        if self.units is not None:
            draws = random.standard_exponential((count, self.units.max() + 1))
            return np.take(draws, self.units, axis=1) * self.weights
        shape = (count, len(self.weights))
        if self.counted:
            # A tiny shape can underflow to zero, and solvers divide by weights.
            return np.maximum(random.standard_gamma(self.weights, shape), 1e-12 * self.weights)
        draws = random.standard_exponential(shape)
        draws *= self.weights
        return draws


def read_replicates(replicates: object) -> int:
    count = read_count("replicates", replicates, 0, MAX_REPLICATES)
    if count == 1:
        raise InputError("One replicate has no spread. Ask for several, or 0 for no intervals.")
    return count


def read_seed(seed: object) -> int:
    return read_count("seed", seed, 0, 2**63 - 1)


def bootstrap(
    refit: Callable[[Floats], Floats],
    multipliers: Multipliers,
    replicates: int,
    seed: int,
    together: int = 1,
) -> Floats:
    """Stack `refit(weights)` over batches of replicates, on all cores.

    `refit` takes one row of case weights for each replicate of a batch, and returns one entry
    for each. Every batch has its own random stream, so threads do not change the answer.
    `refit` is given as many batches `together` as asked, which does not change the weights.
    """
    seed = read_seed(seed)
    size = min(max(_ROWS_PER_BATCH // len(multipliers.weights), 1), 50)

    def draw(start: int) -> Floats:
        return multipliers.draw(np.random.default_rng([seed, start]), min(size, replicates - start))

    def run(first: int) -> Floats:
        if together == 1:
            return refit(draw(first))
        draws = np.empty((min(together * size, replicates - first), len(multipliers.weights)))
        for at in range(0, len(draws), size):
            draws[at : at + size] = draw(first + at)
        return refit(draws)

    starts = range(0, replicates, together * size)
    return np.concatenate(list(with_progress(parallel_map(run, starts), "Resampling", len(starts))))
