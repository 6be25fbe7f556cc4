"""Covariates as one-byte ranks, which is all that a tree needs of them."""

from dataclasses import dataclass

import numpy as np

from survquant.arrays import Floats
from survquant.errors import InputError
from survquant.inference.parallel import parallel_map
from survquant.kernels.forest.grow import Ranks, rank_codes

_EDGES = 127
_VALUES_PER_TASK = 1 << 18


@dataclass(frozen=True, eq=False)
class Ranked:
    """The ranks, as covariates by rows, and the percentiles that turn values into them."""

    ranks: Ranks
    edges: Floats

    @classmethod
    def of(cls, x: Floats) -> "Ranked":
        edges = _find_edges(x)
        return cls(encode(x, edges), edges)


def _column_spans(x: Floats | Ranks) -> list[slice]:
    step = max(_VALUES_PER_TASK // max(len(x), 1), 1)
    return [slice(start, start + step) for start in range(0, x.shape[1], step)]


def _find_edges(x: Floats) -> Floats:
    """For each column, evenly spaced order statistics of its known values."""

    def of(span: slice) -> Floats:
        lines = np.array(x[:, span].T, np.float64, order="C")
        lines.sort(axis=1)
        known = np.count_nonzero(~np.isnan(lines), axis=1)[:, None]
        return np.take_along_axis(lines, known * np.arange(1, _EDGES + 1) // (_EDGES + 1), axis=1)

    if np.ndim(x) != 2 or not x.shape[1]:
        raise InputError("A forest needs at least one covariate. For none, use kaplan_meier.")
    return np.concatenate(list(parallel_map(of, _column_spans(x))))


def encode(x: Floats, edges: Floats) -> Ranks:
    """The ranks of x, as columns by rows. NaN takes the rank of the median."""
    if np.ndim(x) != 2 or x.shape[1] != len(edges):
        raise InputError(f"The forest takes rows of {len(edges):,} values, not {np.shape(x)}.")
    ranks = np.empty(x.shape[::-1], np.uint8)

    def fill(span: slice) -> None:
        rank_codes(np.array(x[:, span].T, np.float64, order="C"), edges[span], ranks[span])

    list(parallel_map(fill, _column_spans(x)))
    return ranks


def decode(ranks: Ranks, edges: Floats) -> Floats:
    """Values that `encode` would give these ranks. A tree cannot tell them from the originals."""
    margin = 1 + np.abs(edges[:, [0, -1]])
    padded = np.column_stack([edges[:, 0] - margin[:, 0], edges, edges[:, -1] + margin[:, 1]])
    below, above = (np.take_along_axis(padded, at, 1) for at in ((ranks + 1) // 2, ranks // 2 + 1))
    return (below + above) / 2


def rank_spreads(ranks: Ranks) -> Floats:
    """The standard deviation of each column's ranks, with infinity for 0 so that it can divide."""
    spreads = np.concatenate([ranks[span].std(axis=1) for span in _column_spans(ranks.T)])
    return np.where(spreads > 0, spreads, np.inf)
