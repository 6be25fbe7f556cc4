"""Feature matrices that are arrays with labels: dense or sparse, in memory or backed by a file."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import IO, Any

import numpy as np
import pyarrow as pa

from survquant.arrays import Ints
from survquant.data.samples import as_text, find_samples
from survquant.errors import InputError
from survquant.io.matrices.chunks import (
    MOST_VALUES,
    Chunk,
    Loader,
    Matrix,
    detached,
    features_per_chunk,
    loaded,
    ranges,
    spans,
)

# The nonzero values that are held at once, about 100 MB with their places.
_MOST_STORED = 1 << 23


@dataclass(frozen=True, eq=False, repr=False)
class Labelled:
    """A matrix with a label for each row and each column."""

    values: Any
    rows: pa.Array
    columns: pa.Array

    def __repr__(self) -> str:
        return f"<Labelled matrix of {len(self.rows):,} rows and {len(self.columns):,} columns>"


def labelled(matrix: Any, *, rows: Any, columns: Any) -> Labelled:
    """Label a SciPy sparse matrix or a NumPy array, so that it can be given as `features`.

    The samples may be on either axis. A sparse matrix is never made dense as a whole, and the
    values that it does not store are zeros.

    Args:
        matrix: The numbers.
        rows: A sample ID, or else a feature's name, for each row.
        columns: The other labels, one for each column.
    """
    found = Labelled(matrix, as_text(rows), as_text(columns))
    shape = getattr(matrix, "shape", None)
    if shape != (len(found.rows), len(found.columns)):
        has = "is no array" if shape is None else f"has the shape {shape}"
        raise InputError(
            f"There are labels for {len(found.rows):,} rows and {len(found.columns):,} columns, "
            f"but the matrix {has}."
        )
    return found


def open_labelled(matrix: Labelled, ids: pa.Array) -> Matrix:
    labels = [matrix.rows, matrix.columns]
    axis = find_samples(labels, ids)
    names = labels[1 - axis]
    return Matrix(labels[axis], len(names), partial(read_array, matrix.values, axis, names))


def read_array(values: Any, axis: int, names: pa.Array, samples: Ints) -> Iterator[Loader]:
    """Loaders of an array that has its samples along `axis`, and can be read in slices."""
    if values.dtype.kind not in "fiub":
        raise InputError(f"The features must be numbers, not {values.dtype}.")
    if not hasattr(values, "format"):
        return _dense(values, axis, names, samples)
    if values.format not in ("csr", "csc"):  # the others cannot be sliced quickly, or at all
        values = values.asformat(("csc", "csr")[axis])
    by_samples = (values.format == "csr") == (axis == 0)
    return (_stored_by_sample if by_samples else _stored_by_feature)(values, names, samples)


def _dense(values: Any, axis: int, names: pa.Array, samples: Ints) -> Iterator[Loader]:
    """A file is read in slabs of many chunks, since a slab needs a part of every sample's row."""
    width, step = values.shape[axis], features_per_chunk(len(samples))
    if not isinstance(values, np.ndarray):
        step = max(MOST_VALUES // width, 1)
    for span in ranges(len(names), step):
        slab = values[span] if axis else values[:, span].T
        slab = slab if np.ma.isMaskedArray(slab) else np.asarray(slab)
        for part in spans(len(slab), len(samples)):
            yield partial(_load_dense, detached(names[span][part]), slab[part], samples)


def _load_dense(names: pa.Array, part: np.ndarray, samples: Ints) -> Chunk:
    return loaded(names, np.ma.filled(part[:, samples].astype(np.float64, copy=False), np.nan))


def _lines(values: Any) -> Iterator[tuple[slice, Any]]:
    """Runs of a compressed matrix's rows, or of its columns, as the rows of matrices in memory."""
    from scipy import sparse

    # anndata's own slicing of a backed matrix depends on SciPy's private methods, which change.
    stored = values.group if hasattr(values, "group") else vars(values)
    ends, width = stored["indptr"][:], values.shape[values.format == "csr"]
    edges = np.unique([0, *np.searchsorted(ends, range(0, ends[-1], _MOST_STORED)), len(ends) - 1])
    for start, stop in pairwise(edges.tolist()):
        cells = slice(int(ends[start]), int(ends[stop]))
        parts = (
            stored["data"][cells],
            stored["indices"][cells],
            ends[start : stop + 1] - ends[start],
        )
        yield slice(start, stop), sparse.csr_array(parts, (stop - start, width))


def _stored_by_feature(values: Any, names: pa.Array, samples: Ints) -> Iterator[Loader]:
    for span, run in _lines(values):
        run = run[:, samples]
        for part in spans(run.shape[0], len(samples)):
            yield partial(_load_sparse, detached(names[span][part]), run[part])


def _load_sparse(names: pa.Array, part: Any) -> Chunk:
    return names, part.astype(np.float64).toarray()


def _stored_by_sample(values: Any, names: pa.Array, samples: Ints) -> Iterator[Loader]:
    """Every chunk needs a part of every sample, so the values are regrouped in a temporary file."""
    places = np.full(values.shape[values.format == "csc"], -1)
    places[samples] = np.arange(len(samples))
    parts = list(spans(len(names), len(samples)))
    edges = [*(part.start for part in parts), len(names)]
    entry = np.dtype([("cell", np.int32), ("value", values.dtype)])
    with tempfile.TemporaryFile() as spool:
        offsets = [_spool(run, places[span], edges, entry, spool) for span, run in _lines(values)]
        for at, part in enumerate(parts):
            pieces = []
            for start, stop in (ends[at : at + 2] for ends in offsets):
                spool.seek(start)
                pieces.append(spool.read(stop - start))
            entries = np.frombuffer(b"".join(pieces), entry)
            yield partial(_load_entries, detached(names[part]), entries, len(samples), edges[1])


def _spool(run: Any, places: Ints, edges: list[int], entry: np.dtype, spool: IO[bytes]) -> Ints:
    """Write some samples' values chunk by chunk, and give where in the file each chunk begins.

    `places` has each sample's place in the cohort, or -1. `edges` are the chunks' first features.
    """
    kept = np.flatnonzero(places >= 0)
    run = (run if len(kept) == len(places) else run[kept]).tocsc()
    step = edges[1] if len(edges) > 1 else 1
    entries = np.empty(run.nnz, entry)
    entries["value"] = run.data
    entries["cell"] = (places[kept] * step).astype(np.int32)[run.indices]
    entries["cell"] += np.repeat(
        np.arange(run.shape[1], dtype=np.int32) % step, np.diff(run.indptr)
    )
    starts = spool.tell() + run.indptr[edges].astype(np.int64) * entry.itemsize
    spool.write(entries.view(np.uint8).data)
    return starts


def _load_entries(names: pa.Array, entries: np.ndarray, samples: int, step: int) -> Chunk:
    """A cell is numbered by its sample, and then by its place among the chunk's `step` features."""
    cells = np.bincount(entries["cell"], entries["value"], samples * step)
    return names, cells.astype(np.float64, copy=False).reshape(samples, step).T[: len(names)]
