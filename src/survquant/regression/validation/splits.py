"""Random parts of a cohort, drawn by independent unit, and the data to refit on each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from survquant.arrays import Bools, Floats, Ints
from survquant.errors import InputError
from survquant.inference.units import Units
from survquant.regression.validation.observed import Observed

MAX_FOLDS = 50


def shares_held(first: np.ndarray, copies: np.ndarray, folds: int) -> Floats:
    """The share of each row that each fold holds out, when subjects are dealt to folds in turn.

    A row stands for `copies` subjects, of whom the first is dealt at the turn `first`.
    """
    turns = np.arange(folds)[:, None]
    return ((first + copies - 1 - turns) // folds - (first - 1 - turns) // folds) / copies


def check_folds(folds: int, units: float) -> None:
    if units < folds:
        raise InputError(f"{folds} folds need as many subjects or clusters. There are {units:g}.")


@dataclass(frozen=True, eq=False)
class Deck:
    """A cohort's units, in an order that depends on neither the rows' order nor their scales.

    Attributes:
        units: Each row's unit.
        copies: How many subjects each unit stands for, under frequency weights.
        has_case: Whether each unit has the modelled event.
    """

    units: Ints
    copies: Floats
    has_case: Bools

    @classmethod
    def of(cls, observed: Observed, units: Units, frames: Sequence[pd.DataFrame]) -> "Deck":
        places = observed.line.last * 2 + observed.case
        for column in (frame[name] for frame in frames for name in frame):
            codes, values = pd.factorize(column, sort=True, use_na_sentinel=False)
            known, places = np.unique(places * len(values) + codes, return_inverse=True)
            if len(known) == len(places):
                break
        # Rows that still tie are alike in every column, so their order cannot matter.
        own, order = units.of_rows(np.arange(len(units))), np.argsort(places, kind="stable")
        by_first_row = pd.unique(own[order])
        codes = np.argsort(by_first_row)[own]
        copies = np.maximum(units.copies[by_first_row].round(), 1)
        return cls(codes, copies, np.bincount(codes, observed.case) > 0)

    def deal(self, folds: int, repeats: int, seed: int) -> Iterator[Floats]:
        """For each fold of each repeat, the share of each row held out. Folds share the events."""
        check_folds(folds, self.copies.sum())
        copies = self.copies.astype(np.int64)  # whole numbers divide far faster
        for repeat in range(repeats):
            order = np.random.default_rng([seed, repeat]).permutation(len(self.copies))
            order = order[np.argsort(self.has_case[order], kind="stable")]
            first = np.empty_like(order)
            first[order] = np.cumsum(copies[order]) - copies[order]
            yield from shares_held(first, copies, folds)[:, self.units]

    def draw(self, seed: int, replicate: int) -> Floats:
        """What multiplies each row's weight in a bootstrap sample."""
        random, count = np.random.default_rng([seed, replicate]), int(self.copies.sum())
        if count == len(self.copies):
            draws = np.bincount(random.integers(count, size=count), minlength=count)
        else:
            draws = random.multinomial(count, self.copies / count)
        return (draws / self.copies)[self.units]


def multiplied(data: pd.DataFrame, multipliers: Floats, named: Mapping[str, str]) -> pd.DataFrame:
    """The data with each row counted so many times. Only frequency weights make fractions."""
    if name := named.get("frequency_weights"):
        return data.assign(**{name: data[name] * multipliers})[multipliers > 0]
    rows = np.repeat(np.arange(len(data)), multipliers.astype(np.int64))
    if multipliers.max() <= 1:
        return data.iloc[rows]
    copies = data.iloc[rows].reset_index(drop=True)
    if name := named.get("id"):  # a subject who is drawn twice becomes two subjects
        turns = np.arange(len(rows)) - np.searchsorted(rows, rows)
        copies[name] = pd.factorize(copies[name], sort=True)[0] * (turns.max() + 1) + turns
    return copies
