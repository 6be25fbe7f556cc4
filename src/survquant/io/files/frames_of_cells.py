"""A frame from the cells of a text file or a workbook: its names, its types and its rows."""

import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from survquant.data.columns import name_rows
from survquant.errors import InputError, listing
from survquant.io.files import cells
from survquant.io.files.missing import USUAL, WORDS, Missing, named_markers

NO_ROWS = "The file has a header but no rows of data."

_THREADED_ROWS = 20_000
_LAST_ROWS = 20
_FEW_IDS = 12  # so few different values may be stages or doses
_DIGIT = re.compile("[0-9]")
_SUMMARY = re.compile(
    r"(?i)((grand |sub)?totals?|sum|mean|average|avg|median|min(imum)?|max(imum)?|range|count|n"
    r"|overall|iqr|variance|sd|sem?|std|(std?\.? ?|standard )(dev(iation)?|err(or)?))"
    r"(\.| ?[(:=±].*)?|(total|mean|average|median|minimum|maximum) .*"
)


def column_names(header: Sequence[str]) -> list[str]:
    """Repeated names all gain their position, so that none is used by mistake."""
    names = [" ".join(name.split()) for name in header]
    counts = Counter(names)
    return [
        f"column_{at}" if not name else name if counts[name] == 1 else f"{name} (column {at})"
        for at, name in enumerate(names, start=1)
    ]


def typed_frame(
    header: Sequence[str],
    columns: Sequence[cells.Column],
    index: pd.Index,
    decimal: str | None,
    missing: Missing,
    *,
    has_quotes: bool = False,
) -> pd.DataFrame:
    """A frame of what columns of text hold, without empty rows.

    With `has_quotes`, the bare markers of missing values are null already, and the quoted are not.
    """
    names = column_names(header)
    named = named_markers(missing, names)
    markers = [named.get(name, USUAL) for name in names]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        each = pool.map if len(index) > _THREADED_ROWS else map
        typed = list(each(cells.typed, names, columns, repeat(decimal), markers))
    if has_quotes:
        _keep_quoted_labels(
            columns, typed, [at for at, name in enumerate(names) if name not in named]
        )
    used = [
        at for at, name in enumerate(header) if name.strip() or typed[at].null_count < len(index)
    ]
    table = pa.table(typed, names=names).select(used)
    if typed and all(column.null_count for column in typed):
        filled = np.any([np.asarray(column.is_valid()) for column in typed], axis=0)
        table, index = table.filter(filled), index[filled]
    if not len(index):
        raise InputError(NO_ROWS)
    _refuse_summary_rows(table, index)
    frame = table.to_pandas(use_threads=len(index) > _THREADED_ROWS)
    frame.index = index
    return frame


def _keep_quoted_labels(
    written: Sequence[cells.Column], typed: list[cells.Column], candidates: list[int]
) -> None:
    """Put a quoted "NA" back among labels, unless the file quotes it among numbers too."""
    emptied = (
        at for at in candidates if written[at].null_count < typed[at].null_count < len(typed[at])
    )
    quoted = {
        at: words for at in emptied if pc.any(words := cells.among(written[at], WORDS)).as_py()
    }
    if all(typed[at].type == pa.string() for at in quoted):
        for at, words in quoted.items():
            typed[at] = pc.if_else(words, written[at], typed[at])


def _follows_the_ids(column: cells.Column, at: int) -> bool:
    """Whether a column has IDs, each with a digit, and then only words from this row or sooner."""
    if column.type != pa.string() or _DIGIT.search(str(column[at])):
        return False
    if not _DIGIT.search(str(column[0])):
        return False
    filled = column.drop_null()
    has_digit = np.asarray(pc.match_substring_regex(filled, _DIGIT.pattern))
    count = np.count_nonzero(has_digit)
    return bool(has_digit[:count].all()) and len(filled[:count].unique()) > max(_FEW_IDS, count / 2)


def _refuse_summary_rows(table: pa.Table, index: pd.Index) -> None:
    """Refuse last rows that begin with a word such as "Median", which no other row has there.

    Under a column of IDs, any word will do, so that the file's language does not matter.
    """
    found = {}
    for at in range(len(table) - 1, max(len(table) - _LAST_ROWS, 0), -1):
        filled = (column for column in table.itercolumns() if column[at].is_valid)
        column = next(filled)
        cell = str(column[at])
        if _SUMMARY.fullmatch(cell) and column.to_pylist().count(cell) == 1:
            found[at] = cell
        elif next(filled, None) is not None:  # a row of values, and not a footnote
            if not _follows_the_ids(column, at):
                break
            found[at] = cell
    if found:
        rows = name_rows(index, np.isin(np.arange(len(index)), list(found)))
        raise InputError(
            f"The table ends with a summary in {rows} ({listing([*found.values()][::-1])}), which "
            "would count as a patient. Remove it or, if it is a patient, rename that cell."
        )
