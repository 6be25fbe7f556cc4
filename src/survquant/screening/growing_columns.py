"""Columns that are filled a chunk at a time, and then become a table's without being copied."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import DTypeLike


class GrowingNumbers:
    """`room` is how many values are expected. Until it is written to, it takes no memory."""

    def __init__(self, dtype: DTypeLike, room: int) -> None:
        self._values, self.size = np.empty(room, dtype), 0

    def extend(self, part: Any) -> None:
        end = self.size + len(part)
        if end > len(self._values):  # the system moves a large array's pages, and copies nothing
            self._values.resize(end + end // 16, refcheck=False)
        self._values[self.size : end] = part
        self.size = end

    def finish(self) -> np.ndarray:
        self._values.resize(self.size, refcheck=False)
        return self._values


class GrowingText:
    """Text with no gaps, laid out as Arrow does: all the bytes, and where each value ends."""

    def __init__(self, room: int) -> None:
        self._bytes, self._ends = GrowingNumbers(np.uint8, room), GrowingNumbers(np.int64, room + 1)
        self._ends.extend([0])

    def extend(self, part: pa.ChunkedArray) -> None:
        letters, ends = bytes_and_ends(part)
        self._ends.extend(ends + self._bytes.size)
        self._bytes.extend(letters)

    def finish(self) -> pa.Array:
        ends, letters = self._ends.finish(), self._bytes.finish()
        return pa.LargeStringArray.from_buffers(len(ends) - 1, *map(pa.py_buffer, (ends, letters)))


def bytes_and_ends(text: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of all the values, one after another, and where each value ends among them."""
    whole = pa.chunked_array(text if isinstance(text, pa.ChunkedArray) else [text])
    whole = whole.cast(pa.large_string()).combine_chunks()
    _, offsets, letters = whole.buffers()
    edges = np.frombuffer(offsets, np.int64, len(whole) + 1, 8 * whole.offset)
    return np.frombuffer(letters, np.uint8)[edges[0] : edges[-1]], edges[1:] - edges[0]


def for_pandas(values: pa.Array | np.ndarray, times: int) -> Any:
    """A finished column, so many times over. Whole numbers can be missing, as an annotation's."""
    if isinstance(values, pa.Array):
        return pa.chunked_array([values] * times).to_pandas()
    values = values if times == 1 else np.tile(values, times)
    if values.dtype == np.int64:
        return pd.arrays.IntegerArray(values, np.zeros(len(values), bool))
    return values
