"""P-values after selection, by repeated sample splitting (Meinshausen, Meier and Bühlmann 2009)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.data.samples import as_text
from survquant.errors import InputError
from survquant.screening.inputs import ScreenInputs
from survquant.screening.method import Method, Values, sort_keys, strongest

# A marker's p-value rests on at least this share of the splits, the paper's γ_min.
_LEAST_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Split:
    """Rows that choose markers and rows that test them.

    `method` is the screen of the choosing rows, or None if they cannot be screened.
    """

    choosing: Ints
    testing: Ints
    method: Method | None


def draw_splits(inputs: ScreenInputs, count: int, seed: int) -> list[Split]:
    """Random halves that share the events equally, drawn by ID so that row order cannot matter."""
    by_id = np.argsort(as_text(inputs.data[inputs.id]).to_numpy(zero_copy_only=False))
    random, splits = np.random.default_rng(seed), []
    for _ in range(count):
        rows = random.permutation(by_id)
        rows = rows[np.argsort(inputs.cohort.outcome.event[rows], kind="stable")]
        choosing, testing = np.sort(rows[1::2]), np.sort(rows[::2])
        splits.append(Split(choosing, testing, _screen_of(inputs, choosing)))
    return splits


def _screen_of(inputs: ScreenInputs, rows: Ints) -> Method | None:
    try:
        return inputs.prepare(rows)
    except InputError:  # such as a rare level that fell wholly in the other half
        return None


@dataclass(frozen=True, eq=False)
class _Chooser:
    """Finds a chunk's best `k` features for each split that is `wanted`, at each percentile.

    Its answer stacks three arrays of splits by percentiles by `k`: the key that ranks the features,
    minus the statistic that breaks ties, and their positions.
    """

    splits: Sequence[Split]
    wanted: Bools
    columns: int
    k: int

    def __call__(self, values: Values) -> Floats:
        best = np.full((3, len(self.splits), self.columns, self.k), np.nan)
        by_sample = np.ascontiguousarray(values.T)
        for at, split in enumerate(self.splits):
            if split.method is None or not self.wanted[at]:
                continue
            scores = split.method(by_sample[split.choosing].T)
            keys = sort_keys(scores, split.method.ranked_by, len(split.choosing))
            for column in range(self.columns):
                key, statistic = keys[:, column], scores.statistic[:, column]
                rows = strongest(key, statistic, self.k)
                best[:, at, column, : len(rows)] = key[rows], -statistic[rows], rows
        return best


def choose(inputs: ScreenInputs, splits: Sequence[Split], top: Sequence[Floats], k: int) -> Ints:
    """The positions of the best features, splits by columns by `k`, from one pass for them all.

    `top` holds the values of each column's reported markers. If a split chooses none of those
    markers, each gets a p-value of 1 whichever features it does choose. So the split's screen stops
    as soon as `k` other features beat them all, and its positions are -1. A position is also -1 if
    fewer than `k` features could be tested.
    """
    chooser = _Chooser(splits, np.ones(len(splits), dtype=bool), len(top), k)
    bars = np.full((len(splits), len(top)), np.nan)
    for column, values in enumerate(top):
        if len(values):
            bars[:, column] = chooser(values)[0, :, column, 0]
    bars -= 1e-6 * np.abs(bars)  # so that rounding cannot put a marker ahead of itself
    best, seen = np.empty((3, len(splits), len(top), 0)), 0
    for names, found in inputs.scan(chooser, "Splitting the sample"):
        found[2] += seen
        seen += len(names)
        best = _best_of(best, found, k)
        beaten = np.isnan(bars) | (best[0, ..., -1] < bars)
        chooser.wanted[:] = ~beaten.all(axis=1)
        if beaten.all():
            break
    return np.where(beaten[..., None] | np.isnan(best[2]), -1, best[2]).astype(np.int64)


def _best_of(earlier: Floats, later: Floats, k: int) -> Floats:
    pooled = np.concatenate([earlier, later], axis=-1)
    return np.take_along_axis(pooled, np.lexsort(pooled[::-1])[None, ..., :k], axis=-1)


def screen_rows(
    inputs: ScreenInputs, split: Split, columns: int, k: int
) -> tuple[list[list[int]], dict[int, tuple[str, Floats]]]:
    """The positions of each column's best features in the choosing rows, from one pass.

    The features' names, and their values in all the rows, come with them by position.
    """
    reader = _Reader(_Chooser([split], np.ones(1, dtype=bool), columns, k))
    best, seen, read = np.empty((3, 1, columns, 0)), 0, dict[int, tuple[str, Floats]]()
    for names, (found, values) in inputs.scan(reader, "Screening"):
        read |= {seen + at: (names[at].as_py(), row) for at, row in values.items()}
        found[2] += seen
        seen += len(names)
        best = _best_of(best, found, k)
        read = {at: read[at] for at in _positions(best)}
    return [_positions(best[:, :, column]) for column in range(columns)], read


@dataclass(frozen=True, eq=False)
class _Reader:
    """Finds a chunk's best features, and keeps their values."""

    chooser: _Chooser

    def __call__(self, values: Values) -> tuple[Floats, dict[int, Floats]]:
        found = self.chooser(values)
        return found, {at: np.array(values[at], np.float64) for at in _positions(found)}


def _positions(best: Floats) -> list[int]:
    return best[2][~np.isnan(best[2])].astype(np.int64).tolist()


def aggregate(p_values: Floats) -> Floats:
    """Combine each marker's adjusted p-values over the splits, validly under any dependence."""
    shares = np.arange(1, len(p_values) + 1) / len(p_values)
    quantiles = (np.sort(p_values, axis=0) / shares[:, None])[shares >= _LEAST_SHARE]
    return np.minimum((1 - np.log(_LEAST_SHARE)) * quantiles.min(axis=0), 1.0)
