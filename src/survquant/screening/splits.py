"""P-values after selection, by repeated sample splitting (Meinshausen, Meier and Bühlmann 2009)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.data.samples import as_text
from survquant.errors import InputError
from survquant.screening import adaptive
from survquant.screening.inputs import ScreenInputs
from survquant.screening.method import Method, Values, strongest

_LEAST_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Split:
    """Rows that choose markers and rows that test them. `method` screens the first, if it can."""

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
        if inputs.method != "quantile-adaptive":
            return inputs.prepare(rows)
        taus, variant = inputs.options["taus"], inputs.options["variant"]
        return adaptive.prepare_ranking(inputs.cohort_of(rows), taus=taus, variant=variant)
    except InputError:  # such as a rare level that fell wholly in the other half
        return None


@dataclass(frozen=True, eq=False)
class _Chooser:
    """Finds a chunk's best features for each split and column: two sort keys and a position."""

    splits: Sequence[Split]
    columns: int
    k: int

    def __call__(self, values: Values) -> Floats:
        best = np.full((3, len(self.splits), self.columns, self.k), np.nan)
        by_sample = np.ascontiguousarray(values.T)
        for at, split in enumerate(self.splits):
            if split.method is None:
                continue
            scores, ranking = split.method(by_sample[split.choosing].T), split.method.ranked_by
            for column in range(self.columns):
                statistic, p_value = scores.statistic[:, column], scores.p_value[:, column]
                if ranking == "statistic":
                    statistic = statistic * scores.n[:, column]
                rows = strongest(statistic, p_value, ranking, self.k)
                first = -statistic[rows] if ranking == "statistic" else p_value[rows]
                best[:, at, column, : len(rows)] = first, -statistic[rows], rows
        return best


def choose(inputs: ScreenInputs, splits: Sequence[Split], columns: int, k: int) -> Ints:
    """The positions of the best features, splits by columns by `k`, with -1 for none.

    One pass over the features serves every split.
    """
    best, seen = np.empty((3, len(splits), columns, 0)), 0
    for names, found in inputs.scan(_Chooser(splits, columns, k), "Splitting the sample"):
        found[2] += seen
        seen += len(names)
        pooled = np.concatenate([best, found], axis=-1)
        best = np.take_along_axis(pooled, np.lexsort(pooled[::-1])[None, ..., :k], axis=-1)
    return np.nan_to_num(best[2], nan=-1).astype(np.int64)


def aggregate(p_values: Floats) -> Floats:
    """One p-value for each column from its splits' adjusted ones, however those are dependent."""
    shares = np.arange(1, len(p_values) + 1) / len(p_values)
    quantiles = (np.sort(p_values, axis=0) / shares[:, None])[shares >= _LEAST_SHARE]
    return np.minimum((1 - np.log(_LEAST_SHARE)) * quantiles.min(axis=0), 1.0)
