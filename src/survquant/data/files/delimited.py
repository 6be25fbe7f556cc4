"""Reading delimited text, or any rows of cells, into a frame indexed by line number."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from survquant.data.files import cells
from survquant.data.files.header import Header, Row, read_header, split_lines
from survquant.data.files.opening import as_lines
from survquant.errors import InputError

_THREADED_ROWS = 20_000
_SUMMARY_LABELS = {"total", "totals", "grand total", "sum", "mean", "average"}


def read_delimited(content: bytes, decimal: str | None) -> pd.DataFrame:
    """Read a table from UTF-8 text."""
    header = read_header(as_lines(io.BytesIO(content), "utf-8"))
    columns, lines = _read_tidy(content, header) or _read_untidy(content, header)
    named = named_columns(header.names, columns)
    return typed_frame(named, lines, decimal or cells.decimal_mark(named, header.separator))


def text_columns(rows: Sequence[Row], width: int) -> list[cells.Column]:
    """Rows of at least that width as columns."""
    columns: Iterable[Row] = islice(zip(*rows, strict=False), width) if rows else repeat([], width)
    return [cells.trimmed(pa.array(column, pa.string())) for column in columns]


def named_columns(names: Sequence[str], columns: Sequence[cells.Column]) -> dict[str, cells.Column]:
    """Columns by name. All that share a name get their position, so none is used by mistake."""
    names = [" ".join(name.split()) for name in names]
    counts = Counter(names)
    named = {}
    for position, (name, column) in enumerate(zip(names, columns, strict=True), start=1):
        if name and counts[name] == 1:
            named[name] = column
        elif name or cells.trimmed(column).null_count < len(column):
            named[f"{name} (column {position})" if name else f"column_{position}"] = column
    return named


def typed_frame(
    columns: dict[str, cells.Column], index: pd.Index, decimal: str | None
) -> pd.DataFrame:
    """A frame of what the columns hold, without its empty rows."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        each = pool.map if len(index) > _THREADED_ROWS else map
        typed = list(each(cells.typed, columns, columns.values(), repeat(decimal)))
    frame = pa.table(typed, names=list(columns)).to_pandas()
    frame.index = index
    if all(column.null_count for column in typed):
        frame = _without_empty_rows(frame, typed)
    if frame.empty:
        raise InputError("The file has a header but no rows of data.")
    _refuse_summary_row(frame)
    return frame


def _without_empty_rows(frame: pd.DataFrame, columns: list[cells.Column]) -> pd.DataFrame:
    filled = np.any(
        [pc.is_valid(column).to_numpy(zero_copy_only=False) for column in columns], axis=0
    )
    # The empty rows were all that made some columns of whole numbers or truth values hold NaN.
    kept = pa.table(columns, names=list(frame.columns)).filter(filled).to_pandas()
    return kept.set_axis(frame.index[filled])


def _refuse_summary_row(frame: pd.DataFrame) -> None:
    last = frame.iloc[-1].dropna()
    for name, cell in last.iloc[:1].items():
        if str(cell).lower().rstrip(":") in _SUMMARY_LABELS and (frame[name] == cell).sum() == 1:
            raise InputError(
                f"The last row ({frame.index.name} {frame.index[-1]}) begins with {cell!r}, so it "
                "is a summary and not a patient. Remove it."
            )


def _read_tidy(content: bytes, header: Header) -> tuple[list[cells.Column], pd.Index] | None:
    """The fast way, for files in which each line is a full row or empty. Otherwise None."""
    top = islice(as_lines(io.BytesIO(content), "utf-8"), header.lines)
    start = sum(len(line.encode()) for line in top)
    quoted = content.find(b'"', start) >= 0
    if quoted and f'{header.separator} "'.encode() in content:
        return None
    names = [str(at) for at in range(len(header.names))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(content)[start:]),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=header.separator, ignore_empty_lines=False, newlines_in_values=quoted
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=cells.MISSING,
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if quoted and len(table) != content.count(b"\n", start, -1) + 1:
        return None
    return table.columns, pd.RangeIndex(
        header.lines + 1, header.lines + 1 + len(table), name="line"
    )


def _read_untidy(content: bytes, header: Header) -> tuple[list[cells.Column], pd.Index]:
    below = islice(as_lines(io.BytesIO(content), "utf-8"), header.lines, None)
    reader = split_lines(below, header.separator, strict=True)
    width, line = len(header.names), header.lines + 1
    rows, lines = [], []
    try:
        for row in reader:
            if "".join(row).strip():
                _check_width(row, width, line)
                rows.append(row)
                lines.append(line)
            line = header.lines + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Line {line} has a quotation mark that is not closed. Correct it."
        ) from error
    return text_columns(rows, width), pd.Index(lines, name="line")


def _check_width(row: Row, width: int, line: int) -> None:
    if len(row) < width or "".join(row[width:]).strip():
        raise InputError(
            f"Line {line}, which begins {row[0][:40]!r}, has {len(row)} cells and the header has "
            f"{width}. Remove the line if it is a note, and put quotes around any cell that holds "
            "the separator."
        )
