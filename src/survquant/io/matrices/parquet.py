"""Feature matrices in Parquet files, read by row groups or by ranges of columns."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from survquant.arrays import Floats, Ints
from survquant.data.samples import as_text, find_samples, share_known
from survquant.errors import InputError
from survquant.io.files.opening import reading
from survquant.io.matrices.chunks import (
    CHUNK_VALUES,
    MOST_LABEL_COLUMNS,
    MOST_VALUES,
    Chunk,
    Loader,
    Matrix,
    features_per_chunk,
    loaded,
    naming_column,
    spans,
)
from survquant.io.matrices.frames import numbers_of, open_frame

MAX_COLUMNS = 100_000
# Every loader parses the file's footer anew, so these chunks are larger than others.
_GROUPED_VALUES = 4 * CHUNK_VALUES
_COLUMN_BUFFER = 1 << 16
_UNNAMED_INDEX = ("__index_level_", "__null_dask_index__")
_SAMPLED_ROWS = 100_000
_UNEQUAL_PARTS = (
    "The Parquet files in {!r} have neither the same samples nor the same features. Keep only the "
    "files of one matrix there."
)


def open_parquet(path: Path, ids: pa.Array) -> Matrix:
    """Find the samples in a Parquet file's column names or in its column of labels."""
    with _open(path) as file:
        schema, n_rows = file.schema_arrow, file.metadata.num_rows
        label = _label_column(file, schema, ids)
        columns = [
            name for name in schema.names if name != label and not name.startswith(_UNNAMED_INDEX)
        ]
        down = as_text(_numbering(schema, n_rows))
        if label is not None and n_rows:
            down = as_text(next(file.iter_batches(_SAMPLED_ROWS, columns=[label]))[label])
        across = as_text(columns)
        if find_samples([across, down], ids) == 0:
            if label is None:
                raise InputError(f"{path.name!r} has no column of feature names. Add one.")
            return Matrix(across, n_rows, partial(_by_rows, path, label, columns), (path,))
        if label is not None:
            down = as_text(file.read([label])[label])
    return Matrix(down, len(columns), partial(_by_columns, path, columns, n_rows))


def open_parts(parts: list[Path], ids: pa.Array) -> Matrix:
    """A matrix in several files, as Dask, Spark and Arrow write one, or a file to a chromosome."""
    names = [pq.read_schema(part).names for part in parts[:2]]
    if names[0] == names[-1] and not share_known(as_text(names[0]), ids):
        # Each file has some samples, so every feature needs all the files.
        frames = [pd.read_parquet(part) for part in parts]
        if any(not frame.columns.equals(frames[0].columns) for frame in frames):
            raise InputError(_UNEQUAL_PARTS.format(parts[0].parent.name))
        return open_frame(pd.concat(frames), ids)
    matrices = [open_parquet(part, ids) for part in parts if pq.read_metadata(part).num_rows]
    samples = matrices[0].samples
    if any(not matrix.samples.sort().equals(samples.sort()) for matrix in matrices):
        raise InputError(_UNEQUAL_PARTS.format(parts[0].parent.name))
    n_features = sum(matrix.n_features or 0 for matrix in matrices)
    files = tuple(path for matrix in matrices for path in matrix.files)
    return Matrix(samples, n_features, partial(_by_parts, matrices), files)


def _by_parts(matrices: list[Matrix], samples: Ints) -> Iterator[Loader]:
    wanted = matrices[0].samples.take(samples)
    for matrix in matrices:
        yield from matrix.loaders(pc.index_in(wanted, matrix.samples).to_numpy().astype(np.int64))


def _open(path: Path, buffer_size: int = 0) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(
            path,
            pre_buffer=False,
            buffer_size=buffer_size,
            thrift_container_size_limit=MAX_COLUMNS + 2,  # with the labels and the schema's root
        )
    except OSError as error:
        if "size limit" not in str(error):
            raise
        raise InputError(
            f"{path.name!r} has over {MAX_COLUMNS:,} columns or row groups, and Parquet needs "
            "gigabytes to describe them. Save it with a row for each feature, as in "
            "frame.T.to_parquet(path, row_group_size=10_000), or as Zarr or text."
        ) from error


def _label_column(file: pq.ParquetFile, schema: pa.Schema, ids: pa.Array) -> str | None:
    """The column that labels the rows, if any.

    In order of preference, it is a text column of the cohort's IDs, the `naming_column` among a
    named index and the text columns, a first column of distinct whole numbers, or an unnamed index.
    """
    text = [
        name
        for name, kind in zip(schema.names, schema.types, strict=True)
        if not pa.types.is_primitive(kind) and not pa.types.is_decimal(kind)
    ]
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    index = next((name for name in stored if isinstance(name, str)), None)
    if index and (index in text or not index.startswith(_UNNAMED_INDEX)):
        is_numbering = index in ("line", "row")  # as `read_table` names its index
        text = (text or [index]) if is_numbering else [index, *text]
    if len(tried := list(dict.fromkeys(text))[:MOST_LABEL_COLUMNS]) > 1:
        columns = list(map(as_text, file.read(tried).select(tried).columns))
        holders = (at for at, labels in enumerate(columns) if share_known(labels, ids) > 0.5)
        return tried[next(holders, naming_column(columns))]
    if tried:
        return tried[0]
    first = schema.field(0)
    if not pa.types.is_integer(first.type) or share_known(as_text([first.name]), ids):
        return index
    distinct = len(file.read([first.name])[0].unique()) == file.metadata.num_rows
    return first.name if distinct and not _numbering(schema, file.metadata.num_rows) else index


def _numbering(schema: pa.Schema, n_rows: int) -> range:
    """A named index of evenly spaced numbers, which pandas stores as a range, not a column."""
    for index in (schema.pandas_metadata or {}).get("index_columns", []) if n_rows else []:
        if isinstance(index, dict) and index["name"]:
            return range(index["start"], index["stop"], index["step"])
    return range(0)


def _by_rows(path: Path, label: str, columns: list[str], samples: Ints) -> Iterator[Loader]:
    wanted = [label, *(columns[at] for at in samples)]
    with reading(path), _open(path, _COLUMN_BUFFER) as file:
        groups: list[int] = []
        total = 0
        for group in range(file.num_row_groups):
            size = file.metadata.row_group(group).num_rows * len(samples)
            if groups and total + size > _GROUPED_VALUES:
                yield partial(_load_groups, path, groups, wanted)
                groups, total = [], 0
            if size <= MOST_VALUES:
                groups.append(group)
                total += size
                continue
            # A row group can only be read from its start, so one too large to hold is cut up here.
            for batch in file.iter_batches(features_per_chunk(len(samples)), [group], wanted):
                yield partial(_load_table, pa.table(batch), wanted)
        if groups:
            yield partial(_load_groups, path, groups, wanted)


def _load_groups(path: Path, groups: list[int], wanted: list[str]) -> Chunk:
    with reading(path), _open(path) as file:
        return _load_table(file.read_row_groups(groups, wanted, use_threads=False), wanted)


def _load_table(table: pa.Table, wanted: list[str]) -> Chunk:
    return as_text(table[wanted[0]]), _numbers(table.select(wanted[1:]))


def _by_columns(path: Path, columns: list[str], n_rows: int, samples: Ints) -> Iterator[Loader]:
    """Chunks of features from a file with a column for each feature.

    A wide file's footer can be larger than a chunk. So the chunks are read here, with one parse of
    the footer, rather than by their loaders.
    """
    with reading(path), _open(path) as file:
        for span in spans(len(columns), n_rows):
            values = _numbers(file.read(columns[span], use_threads=False))
            yield partial(loaded, as_text(columns[span]), values[samples].T)


def _numbers(table: pa.Table) -> Floats:
    return numbers_of(table.replace_schema_metadata().to_pandas(use_threads=False))
