"""The interface that all readers of feature matrices share, and the sizes of their chunks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from survquant.arrays import Floats, Ints
from survquant.data.samples import as_text
from survquant.io.files.header import SAMPLED_ROWS

Chunk = tuple[pa.Array, Floats]
Loader = Callable[[], Chunk]

CHUNK_VALUES = 1 << 19
FEATURES_AT_ONCE = 32  # the screens fit this many side by side
# A store's own blocks are read whole up to this size, 128 MB of doubles.
MOST_VALUES = 1 << 24
MOST_LABEL_COLUMNS = 5


@dataclass(frozen=True)
class Matrix:
    """An opened matrix. `loaders` takes the positions of the samples to read, in order.

    `files` are those that the loaders open themselves, and so must be on each Dask worker. `notes`
    say what its numbers are, where the format tells.
    """

    samples: pa.Array
    n_features: int | None
    loaders: Callable[[Ints], Iterator[Loader]]
    files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()


def features_per_chunk(n_samples: int, values: int = CHUNK_VALUES) -> int:
    """How many features make about `values` cells, as a multiple of the screens' batch size."""
    return max(values // n_samples // FEATURES_AT_ONCE, 1) * FEATURES_AT_ONCE


def spans(n_features: int, n_samples: int, values: int = CHUNK_VALUES) -> Iterator[slice]:
    """Consecutive ranges of features, each with about `values` cells."""
    return ranges(n_features, features_per_chunk(n_samples, values))


def ranges(n_features: int, step: int) -> Iterator[slice]:
    return (slice(at, min(at + step, n_features)) for at in range(0, n_features, step))


def naming_column(candidates: Iterable[Any]) -> int:
    """Which of the columns that describe the features names them.

    It is the first in which most of the leading rows differ, or else simply the first. So a
    chromosome or a gene, which many features share, gives way to the probe beside it.
    """
    leading = (as_text(labels[:SAMPLED_ROWS]) for labels in candidates)
    return next((at for at, some in enumerate(leading) if 2 * len(some.unique()) > len(some)), 0)


def loaded(names: pa.Array, values: Floats) -> Chunk:
    """The loader of a chunk that is already in memory."""
    return names, values


def detached(names: pa.Array) -> pa.Array:
    """A copy of a slice of names, since a slice would pickle with all the others."""
    return pa.concat_arrays([names])
