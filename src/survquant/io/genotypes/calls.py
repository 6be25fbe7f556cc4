"""Genotypes in memory: for each variant, the people who differ from the commoner homozygote."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from survquant.arrays import Floats, Ints, Singles
from survquant.kernels import genotype_calls as kernels
from survquant.kernels.genotype_calls import People, Words

# The most people whom one group of variants lists, at 12 bytes each while they are tested.
_MOST_LISTED = 5_000_000


@dataclass(frozen=True, eq=False)
class Calls:
    """Some variants. People are numbered in the file's order, counting only those wanted.

    Attributes:
        starts: Where each variant's list begins, and where the last one ends.
        values: Each listed person's count of the allele less `base`, or NaN if it is missing.
        base: The count of everyone who is not listed.
        called: How many people have a value.
        mean: Their mean count.
        carriers: How many of them carry the rarer allele.
    """

    starts: Ints
    people: People
    values: Singles
    base: Floats
    called: Ints
    mean: Floats
    carriers: Ints

    def __len__(self) -> int:
        return len(self.base)

    def row(self, variant: int, people: int) -> Floats:
        """Everyone's count at one variant."""
        listed = slice(*self.starts[variant : variant + 2])
        counts = np.full(people, self.base[variant])
        counts[self.people[listed]] += self.values[listed]
        return counts

    def dense(self, columns: Ints) -> Floats:
        """Variants by people, with each person in the column given."""
        counts = np.repeat(self.base, len(columns))
        places = np.repeat(np.arange(len(self)) * len(columns), np.diff(self.starts))
        counts[places + columns[self.people]] += self.values
        return counts.reshape(len(self), len(columns))


@dataclass(frozen=True, eq=False)
class Selection:
    """The samples to read from files of `total` samples, by position and in the cohort's order."""

    samples: Ints
    total: int

    @cached_property
    def columns(self) -> Ints:
        """Each wanted person's place in the cohort, in the file's order."""
        return np.argsort(self.samples)

    @cached_property
    def _ascending(self) -> Ints:
        return self.samples[self.columns]

    @cached_property
    def _packing(self) -> tuple[Words, People]:
        """A mask of the wanted samples' calls in a packed row, and each one's number among them."""
        bits = np.zeros((self.total + -self.total % kernels.PER_WORD, 2), dtype=bool)
        bits[self.samples, 0] = True
        places = (np.cumsum(bits[:, 0]) - 1).astype(np.uint32)
        return np.packbits(bits, bitorder="little").view(np.uint64), places

    def calls(self, block: np.ndarray, least_carriers: int) -> Iterator[tuple[Ints, Calls]]:
        """The rows of a block of packed calls or dosages with enough carriers, and their calls.

        Common variants have long lists, so a block of them comes in several groups.
        """
        tallies = np.empty((len(block), 5))
        if block.dtype == np.uint64:
            kernels.tally_packed(block, self._packing[0], len(self.samples), tallies)
        else:
            if len(self.samples) < self.total:
                block = block.take(self._ascending, axis=1)
            kernels.tally_dosages(block, tallies)
        if not len(kept := np.flatnonzero(tallies[:, kernels.CARRIERS] >= least_carriers)):
            return
        listed = np.cumsum(tallies[kept, kernels.LISTED])
        groups = listed // (listed[-1] / (listed[-1] // _MOST_LISTED + 1) + 1)  # of equal sizes
        for rows in np.split(kept, np.flatnonzero(np.diff(groups)) + 1):
            is_run = rows[-1] - rows[0] + 1 == len(rows)
            part = block[rows[0] : rows[-1] + 1] if is_run else block[rows]
            yield rows, self._list(part, tallies[rows])

    def _list(self, block: np.ndarray, tallies: Floats) -> Calls:
        called, alleles, carriers, base, listed = tallies.T.copy()
        starts = np.append(0, np.cumsum(listed)).astype(np.int64)
        people, values = np.empty(starts[-1] + 1, np.uint32), np.empty(starts[-1] + 1, np.float32)
        if block.dtype == np.uint64:
            kernels.list_packed(block, *self._packing, base, people, values)
        else:
            kernels.list_dosages(block, base, people, values)
        mean = alleles / np.where(called > 0, called, np.nan)
        counts = called.astype(np.int64), mean, carriers.astype(np.int64)
        return Calls(starts, people[:-1], values[:-1], base, *counts)
