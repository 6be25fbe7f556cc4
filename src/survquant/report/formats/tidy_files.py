"""A tidy table with every digit, as CSV, TSV or Parquet."""

import io
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_NUMBER = r"^-(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_FORMULA = r"^(\s*[-=+@\x{FF0D}\x{FF1D}\x{FF0B}\x{FF20}]|[\t\r\n])"


def tidy_bytes(table: pd.DataFrame, suffix: str) -> bytes:
    names = pa.array([str(name) for name in table.columns], pa.string())
    is_parquet, file = suffix == ".parquet", io.BytesIO()
    columns = [_as_arrow(column, is_parquet=is_parquet) for _, column in table.items()]
    if is_parquet:
        from pyarrow import parquet

        parquet.write_table(pa.table(columns, names.to_pylist()), file)
    else:
        safe = pa.table([_inert(column) for column in columns], _inert(names).to_pylist())
        options = pyarrow.csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
        pyarrow.csv.write_csv(safe, file, options)
    return file.getvalue()


def _as_arrow(column: pd.Series, *, is_parquet: bool) -> pa.Array:
    """Cells for which the file has no type, such as intervals or mixed labels, become text."""
    with suppress(pa.ArrowException, OverflowError):
        values = pa.array(column, from_pandas=True)
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        kind = values.type
        is_plain = pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or _is_text(kind)
        # In text, Arrow would write a duration as a count with no unit.
        if (
            (is_plain or kind.num_fields)
            if is_parquet
            else is_plain and not pa.types.is_duration(kind)
        ):
            return values
    # NumPy would abridge a long array.
    cells = (cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in column)
    pairs = zip(cells, column.isna(), strict=True)
    return pa.array([None if is_gap else str(value) for value, is_gap in pairs], pa.string())


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _inert(values: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not _is_text(values.type):
        return values
    risky = pc.match_substring_regex(values, _FORMULA)
    if not pc.any(risky).as_py():
        return values
    risky = pc.and_not(risky, pc.match_substring_regex(values, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(values, 0, 0, "'"), values)
