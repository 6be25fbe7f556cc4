"""The samples of a GEO series matrix, with a column for each characteristic."""

import io
import re
from collections.abc import Iterator
from itertools import takewhile

import pandas as pd
import pyarrow as pa

from survquant.data.labels import noted
from survquant.errors import InputError
from survquant.io.files.cells import decimal_mark
from survquant.io.files.frames_of_cells import typed_frame
from survquant.io.files.header import split_lines
from survquant.io.files.missing import Missing
from survquant.io.files.opening import as_lines

_FIELDS = {"geo_accession": "sample", "title": "title", "source_name_ch1": "source"}
_BRACKETED = re.compile(r"\([^()]*\)|\[[^][]*\]")
_NEXT_KEY = re.compile(r"; *(?=\d*[- ]?[^\W\d][^:;]*:)|, *(?=[^\W\d][^:;,]*: )")


def geo_samples(content: bytes, decimal: str | None, missing: Missing) -> pd.DataFrame:
    """One line of the file may hold different characteristics for different samples.

    So each `key: value` goes to the column of its key, whatever line it is on.
    """
    top = takewhile(
        lambda line: not line.startswith("!series_matrix_table_begin"),
        as_lines(io.BytesIO(content)),
    )
    rows = list(split_lines((line for line in top if line.startswith("!Sample_")), "\t"))
    fields = {row[0].removeprefix("!Sample_"): row[1:] for row in rows}
    size = len(fields.get("geo_accession", []))
    columns = {name: fields[field] for field, name in _FIELDS.items() if field in fields}
    traits = [row for row in rows if row[0].startswith("!Sample_characteristics")]
    if not size or any(len(row) != size for row in columns.values()):
        raise InputError("The series matrix lacks some samples' accessions. Download it again.")
    for label, *values in traits:
        channel = label.rpartition("_")[2]
        for at, cell in enumerate(values[:size]):
            for key, value in _characteristics(cell):
                name = (
                    key if channel == "ch1" and key not in _FIELDS.values() else f"{key}_{channel}"
                )
                column = columns.setdefault(name, [""] * size)
                column[at] = f"{column[at]}; {value}" if column[at] else value
    text = [pa.array(column, pa.string()) for column in columns.values()]
    index = pd.RangeIndex(1, size + 1, name="row")
    frame = typed_frame(list(columns), text, index, decimal or decimal_mark(text, "\t"), missing)
    return noted(frame, f"Read {size:,} samples. GEO does not say whether any share a patient.")


def _characteristics(cell: str) -> Iterator[tuple[str, str]]:
    """The keys and values in `a: 1; b: 2` or `status (0:alive, 1:dead): 1`."""
    outside = _BRACKETED.sub(lambda found: "_" * len(found[0]), cell)
    start = 0
    while start < len(cell):
        gap = _NEXT_KEY.search(outside, max(outside.find(":", start), start))
        end, following = gap.span() if gap else (len(cell), len(cell))
        colon = outside.find(": " if ": " in outside[start:end] else ":", start, end)
        key = cell[start:colon].strip() if colon >= 0 else "characteristics"
        if value := cell[max(colon + 1, start) : end].strip(" ;"):
            yield key, value
        start = following
