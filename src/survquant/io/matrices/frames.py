"""Feature matrices held in a data frame."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from survquant.arrays import Floats, Ints
from survquant.data.samples import as_text, find_samples, share_known
from survquant.errors import InputError
from survquant.io.matrices.chunks import (
    MOST_LABEL_COLUMNS,
    Chunk,
    Loader,
    Matrix,
    naming_column,
    spans,
)


def open_frame(frame: pd.DataFrame, ids: pa.Array) -> Matrix:
    """Find the samples in a frame's column names, its index or a column of labels."""
    columns = _label_columns(frame)
    across = _axis_labels(frame.columns, ids)
    # In a frame with far more rows than patients, and IDs as column names, the rows are features.
    # Their labels are not searched for IDs, since converting them all to text is slow.
    is_tall = len(frame) > 4 * len(ids) and share_known(across, ids) > 0.5
    if not is_tall and (matrix := _with_samples_in_rows(frame, columns, across, ids)):
        return matrix
    if columns and _is_numbering(frame.index) and not share_known(across[columns[0] :][:1], ids):
        column = columns[naming_column(frame.iloc[:, at].array for at in columns)]
        frame = _without(frame, column).set_axis(pd.Index(frame.iloc[:, column]))
    elif frame.index.nlevels > 1:
        levels = list(map(frame.index.get_level_values, range(frame.index.nlevels)))
        frame = frame.set_axis(levels[naming_column(levels)])
    return Matrix(as_text(frame.columns), len(frame), partial(_by_rows, frame))


def _with_samples_in_rows(
    frame: pd.DataFrame, columns: list[int], across: pa.Array, ids: pa.Array
) -> Matrix | None:
    """The matrix with a sample in each row, or None if the column names match the IDs best.

    The sample IDs may be in the index or in one of `columns`. `across` holds the column names.
    """
    held = [as_text(frame.iloc[:, at]) for at in columns]
    index = _axis_labels(frame.index, ids)
    # Ignore an index that only repeats a column of IDs, or holds row numbers left by a selection.
    # It would match the IDs too, and make the choice of labels ambiguous.
    if any(
        labels.equals(index) or (_is_numbering(frame.index) and share_known(labels, ids))
        for labels in held
    ):
        index = index[:0]
    candidates = [across, index, *held]
    if not (found := find_samples(candidates, ids)):
        return None
    if found > 1:
        frame = _without(frame, columns[found - 2])
    return Matrix(candidates[found], frame.shape[1], partial(_by_columns, frame))


def numbers_of(frame: pd.DataFrame) -> Floats:
    """A frame's values as doubles, without a copy where they already are."""
    try:
        values = frame.to_numpy()
        if values.dtype.kind not in "fiub":
            values = frame.apply(_numeric).to_numpy(np.float64, na_value=np.nan)
    except (TypeError, pa.ArrowException) as error:
        raise InputError(f"The features must be numbers: {error}.") from error
    return values.astype(np.float64, copy=False)


def _numeric(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column
    numbers = pd.to_numeric(column.astype(object), errors="coerce")
    stray = column[numbers.isna() & column.notna()]
    if len(stray):
        raise InputError(
            f"Column {str(column.name)!r} of the features holds {str(stray.iloc[0])!r} in row "
            f"{str(stray.index[0])!r}, which is not a number. Correct it or drop the column."
        )
    return numbers


def _is_numbering(axis: pd.Index) -> bool:
    return axis.name is None and pd.api.types.is_integer_dtype(axis)


def _axis_labels(axis: pd.Index, ids: pa.Array) -> pa.Array:
    """The labels of an axis. The default 0, 1, 2, ... count only if they are exactly the IDs."""
    positional = _is_numbering(axis) and axis.equals(pd.RangeIndex(len(axis)))
    if positional and (len(axis) != len(ids) or share_known(as_text(axis), ids) < 1):
        return pa.array([], pa.string())
    return as_text(axis)


def _label_columns(frame: pd.DataFrame) -> list[int]:
    """The positions of columns that may hold labels: text, or else distinct whole numbers."""
    numbered = frame.iloc[:0].set_axis(pd.RangeIndex(frame.shape[1]), axis=1)
    text = numbered.select_dtypes(exclude=["number", "bool"]).columns
    if len(text) or not frame.shape[1] or not _is_numbering(frame.index):
        return list(text[:MOST_LABEL_COLUMNS])
    ends = (0, frame.shape[1] - 1)
    return [
        at
        for at in ends
        if pd.api.types.is_integer_dtype(numbered[at]) and frame.iloc[:, at].is_unique
    ][:1]


def _without(frame: pd.DataFrame, column: int) -> pd.DataFrame:
    return frame.iloc[:, _selector(np.delete(np.arange(frame.shape[1]), column))]


def _selector(positions: Ints) -> slice | Ints:
    """A slice where one will do, since it gives a view."""
    if len(positions) and (np.diff(positions) == 1).all():
        return slice(positions[0], positions[-1] + 1)
    return positions


def _by_rows(frame: pd.DataFrame, samples: Ints) -> Iterator[Loader]:
    wanted = _selector(samples)
    for span in spans(len(frame), len(samples)):
        yield partial(_load_rows, frame.iloc[span], wanted)


def _load_rows(part: pd.DataFrame, samples: slice | Ints) -> Chunk:
    return as_text(part.index), numbers_of(part.iloc[:, samples])


def _by_columns(frame: pd.DataFrame, samples: Ints) -> Iterator[Loader]:
    wanted = _selector(samples)
    for span in spans(frame.shape[1], len(samples)):
        yield partial(_load_columns, frame.iloc[:, span], wanted)


def _load_columns(part: pd.DataFrame, samples: slice | Ints) -> Chunk:
    return as_text(part.columns), numbers_of(part.iloc[samples]).T
