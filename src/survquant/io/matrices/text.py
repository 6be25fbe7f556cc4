"""Feature matrices in delimited text, read a block at a time."""

import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from survquant.arrays import Floats, Ints
from survquant.data.samples import as_text, find_samples, share_known
from survquant.errors import InputError
from survquant.io.files import cells
from survquant.io.files.header import SAMPLED_ROWS, Header, read_header, split_lines
from survquant.io.files.opening import as_lines, encoding_of, open_bytes, reading
from survquant.io.files.splitting import is_blank, split
from survquant.io.matrices.chunks import (
    MOST_LABEL_COLUMNS,
    Chunk,
    Loader,
    Matrix,
    detached,
    loaded,
    naming_column,
    spans,
)

_BLOCK_BYTES = 1 << 22
_BYTES_A_COLUMN = 512  # so that a block of a very large cohort still holds dozens of features
_HEAD_BYTES = 1 << 16
_NOT_ASCII = bytes(range(128, 256))
_MOST_LINES_AT_ONCE = 8
_VALUES_AT_ONCE = 1 << 21
_TRAW = ["CHR", "SNP", "(C)M", "POS", "COUNTED", "ALT"]
_RAW = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE"]
_COUNTED = (
    "Each variant is the count of the allele {}. By default PLINK 2 exports that of REF, whose "
    "effect has the opposite sign to ALT's."
)
_FAMILY = re.compile(r"^(.+)_(?=\1$)|^[^_]*_")  # PLINK writes a sample as FID_IID
_GCT = re.compile(r"\W?#1\.[23]\s+(\d+)\t\d+(?:\t(\d+)\t(\d+))?\s*")
_NO_SEPARATOR = "\x1f"
_GEO_END = "!series_matrix_table_end"


@dataclass(frozen=True)
class _Text:
    """A delimited file and how it is written."""

    path: Path
    encoding: str
    separator: str
    decimal: str
    header_lines: int
    width: int
    label: int  # the position of the column that names the rows
    described: int = 0  # how many columns after that describe the rows, and are no samples
    promised: int = 0  # how many rows the header says that there are, if it does

    def lines(self) -> Iterator[str]:
        """The lines below the header that hold something."""
        with reading(self.path), as_lines(open_bytes(self.path), self.encoding) as stream:
            for line in islice(stream, self.header_lines, None):
                if not self.is_blank(line):
                    yield line

    def is_blank(self, line: str) -> bool:
        return is_blank(line, self.separator) or line.startswith(_GEO_END)

    def split_label(self, line: str) -> tuple[str, str]:
        """A line's label, and the cells after it."""
        line = line.split(self.separator, self.label)[-1]
        quoted = re.match(r' *"((?:[^"]|"")*)"', line)
        end = line.find(self.separator, quoted.end() if quoted else 0)
        label = quoted[1].replace('""', '"') if quoted else line[:end]
        return label.strip(), line[end + 1 :].split(self.separator, self.described)[-1]


def open_text(path: Path, ids: pa.Array) -> Matrix:
    """Find the samples in a text file's header or in its first column."""
    with open_bytes(path) as stream:
        encoding = encoding_of(stream.read(_HEAD_BYTES).rstrip(_NOT_ASCII))  # no half characters
    with as_lines(open_bytes(path), encoding) as lines:
        header, label, described, promised = _read_top(lines, ids)
    if not (rows := header.first_rows):
        raise InputError(f"{path.name!r} has a header but no rows of data.")
    decimal = _decimal_mark([row[label + 1 + described :] for row in rows], header.separator)
    layout = header.lines, len(header.names), label, described, promised
    text = _Text(path, encoding, header.separator, decimal, *layout)
    if share_known(as_text(header.names[label : label + 1]), ids):
        raise InputError(
            f"{path.name!r} begins with a sample. Put the features' names in its first column."
        )
    across = as_text(header.names[label + 1 + described :])
    if header.names[: len(_TRAW)] == _TRAW and not share_known(across, ids):
        across = as_text([_FAMILY.sub("", name) for name in across.to_pylist()])
    down = as_text([row[label] for row in rows])
    if not share_known(across, ids) or share_known(down, ids):
        down = as_text([text.split_label(line)[0] for line in text.lines()])
    notes = _about_alleles(header.names)
    if find_samples([across, down], ids) == 0:
        return Matrix(across, None, partial(_by_rows, text, across), notes=notes)
    while len(across) and not across[-1].as_py():  # separators at the end of each line
        across = across[:-1]
    return Matrix(down, len(across), partial(_by_columns, text, across), notes=notes)


def _about_alleles(headings: list[str]) -> tuple[str, ...]:
    """Which allele is counted, if the file is one of PLINK's exports."""
    if headings[: len(_TRAW)] == _TRAW:
        return (_COUNTED.format("in the column COUNTED"),)
    return (_COUNTED.format("that ends its name"),) * (headings[: len(_RAW)] == _RAW)


def _read_top(lines: Iterator[str], ids: pa.Array) -> tuple[Header, int, int, int]:
    """The header, and the `label`, `described` and `promised` of `_Text`."""
    top = list(islice(lines, 2))
    if gct := _GCT.fullmatch("".join(top)):
        about_features, about_samples = int(gct[2] or 1), int(gct[3] or 0)
        names: list[str] = next(split_lines(lines, "\t"), [])
        rows = split_lines(islice(lines, about_samples, about_samples + SAMPLED_ROWS), "\t")
        header = Header("\t", names, 3 + about_samples, list(filter(any, rows)))
        return header, 0, about_features, int(gct[1])
    header = read_header(chain(top, lines))
    if header.names[: len(_TRAW)] in (_TRAW, _RAW):
        return header, 1, len(_TRAW) - 2, 0
    return header, _label_column(header.names, header.first_rows, ids), 0, 0


def _label_column(names: list[str], rows: list[list[str]], ids: pa.Array) -> int:
    """The first column that is not row numbers, or a text column that names the features better."""
    first = int(_has_row_numbers(names, rows, ids))
    if not share_known(as_text(names), ids):  # the rows are samples
        return first
    candidates = {first: as_text(["".join(row[first : first + 1]) for row in rows])}
    for at in range(first + 1, min(first + MOST_LABEL_COLUMNS, len(names))):
        if share_known(as_text([names[at]]), ids):
            break
        if not _are_numbers(labels := as_text(["".join(row[at : at + 1]) for row in rows])):
            candidates[at] = labels
    return list(candidates)[naming_column(candidates.values())]


def _are_numbers(labels: pa.Array) -> bool:
    present = cells.only_numbers(cells.trimmed(labels))
    return pc.all(pc.match_substring_regex(present, r"^[-+.,\deE]+$"), min_count=0).as_py()


def _has_row_numbers(names: list[str], rows: list[list[str]], ids: pa.Array) -> bool:
    """Whether the labels come second, after the unnamed column that R and pandas add."""
    if names[0] or not all(len(row) > 2 and row[0].isdigit() for row in rows):
        return False
    second = as_text([row[1] for row in rows])
    if share_known(as_text(names[1:2]), ids):
        return False
    return not _are_numbers(second) or share_known(second, ids) > 0.5


def _decimal_mark(rows: list[list[str]], separator: str) -> str:
    sampled = [cell.strip() for row in rows for cell in row[-5:]]
    if mark := cells.decimal_mark([pa.array(sampled, pa.string())], separator):
        return mark
    # A cell such as 1,234 is read as a decimal, since a matrix may have no thousands separators.
    # But beside plain whole numbers it is more likely a large count, and is refused.
    marked = [cell for cell in sampled if re.match(cells.EITHER_MARK, cell)]
    if marked and any(cell.isdigit() for cell in sampled):
        raise InputError(
            f"In the features, {marked[0]!r} may have a decimal mark or a thousands separator. "
            "Save the file with decimal points, tabs between cells and no thousands separators."
        )
    return marked[0][-4] if marked else "."


def _by_rows(text: _Text, labels: pa.Array, samples: Ints) -> Iterator[Loader]:
    names = labels.take(samples).to_pylist()
    samples = samples + text.label + 1 + text.described
    with reading(text.path), _utf8_body(text) as stream:
        rest, rows = b"", 0
        while fresh := stream.read(max(_BLOCK_BYTES, _BYTES_A_COLUMN * text.width)):
            end = (fresh.rfind(b"\n") + 1) or (fresh.rfind(b"\r") + 1)
            if end:
                block = b"".join([rest, memoryview(fresh)[:end]])
                yield partial(_load_block, text, block, samples, names)
                rows += block.count(block[-1:]) if text.promised else 0
            rest = fresh[end:] if end else rest + fresh
        if rest:
            yield partial(_load_block, text, rest, samples, names)
    if (rows := rows + bool(rest)) < text.promised:
        raise InputError(
            f"{text.path.name!r} should have {text.promised:,} features, and has {rows:,}. "
            "Download it again if it was cut short, or correct the count on its second line."
        )


def _utf8_body(text: _Text) -> IO[bytes]:
    """The bytes below the header, in UTF-8."""
    with as_lines(open_bytes(text.path), text.encoding) as lines:
        size = sum(len(line.encode()) for line in islice(lines, text.header_lines))
    source = pa.input_stream(open_bytes(text.path))
    stream = pa.transcoding_input_stream(source, text.encoding, "utf-8")
    stream.read(size)
    return stream


def _load_block(text: _Text, block: bytes, samples: Ints, sample_names: list[str]) -> Chunk:
    kinds = {text.label: pa.string()} | dict.fromkeys(samples.tolist(), pa.float64())
    with reading(text.path):
        table, misfits = split(block, text.separator, text.width, kinds, decimal=text.decimal)
    for row in misfits:
        if not text.is_blank(row.text):
            raise _wrong_width(text, row.text.split(text.separator)[0], row.actual_columns)
    names, table = as_text(table[0]), table.remove_column(0).combine_chunks()
    if not len(table) or table[0].type == pa.string():
        columns = zip(table.columns, sample_names, strict=True)
        values = np.array([_numbers(text, column, name, names) for column, name in columns]).T
    else:
        values = table.to_batches()[0].to_tensor(null_to_nan=True, row_major=False).to_numpy()
    unnamed = cells.among(names, ["", _GEO_END]).to_numpy(zero_copy_only=False)
    if unnamed.any():  # empty lines, and rows of bare separators
        kept = ~(unnamed & np.isnan(values).all(axis=1))
        return names.filter(kept), values[kept]
    return names, values


def _wrong_width(text: _Text, label: str, width: int) -> InputError:
    return InputError(
        f"In {text.path.name!r}, the row {label[:60]!r} has {width:,} cells and the header has "
        f"{text.width:,}. Correct or remove it, or download the file again if it was cut short."
    )


def _numbers(text: _Text, values: cells.Column, sample: str, features: pa.Array) -> Floats:
    """One sample's cells as numbers."""
    if values.type != pa.string():
        return values.to_numpy()
    plain = cells.with_points(cells.only_numbers(cells.trimmed(values)), text.decimal)
    stray = pc.invert(pc.match_substring_regex(plain, cells.PLAIN_NUMBER))
    if (at := pc.index(stray, True).as_py()) >= 0:
        raise InputError(
            f"In {text.path.name!r}, feature {features[at].as_py()!r} of sample {sample!r} is "
            f"{values[at].as_py()[:60]!r}, which is not a plain number with {text.decimal!r} for "
            "decimals. Correct it or leave the cell empty."
        )
    return plain.cast(pa.float64()).to_numpy()


def _by_columns(text: _Text, names: pa.Array, samples: Ints) -> Iterator[Loader]:
    """Chunks of features from a file with a line for each sample.

    Every chunk needs a part of every line, so the numbers pass through a temporary file.
    """
    place = {int(sample): at for at, sample in enumerate(samples)}
    wanted = ((place[at], line) for at, line in enumerate(text.lines()) if at in place)
    size = np.dtype(np.float64).itemsize
    at_once = min(max(_VALUES_AT_ONCE // (len(names) + 1), 1), _MOST_LINES_AT_ONCE)
    with tempfile.TemporaryFile() as spool, ThreadPoolExecutor(at_once) as pool:
        while batch := dict(islice(wanted, at_once)):
            parsed = pool.map(partial(_parse_line, text, names), batch.values())
            for at, numbers in zip(batch, parsed, strict=True):
                spool.seek(at * len(names) * size)
                spool.write(numbers.data)
        for span in spans(len(names), len(samples)):
            values = np.empty((len(samples), span.stop - span.start))
            for at, row in enumerate(values):
                spool.seek((at * len(names) + span.start) * size)
                spool.readinto(row)
            yield partial(loaded, detached(names[span]), values.T)


def _parse_line(text: _Text, names: pa.Array, line: str) -> Floats:
    """A sample's line, read as a file of one column, which is far quicker than as many columns."""
    label, rest = text.split_label(line)
    if '"' in rest:
        rest = "\n".join(next(split_lines([rest], text.separator)))
    else:
        rest = rest.rstrip("\r\n").replace(text.separator, "\n")
    table, _ = split(
        f"{rest}\n".encode(), _NO_SEPARATOR, 1, {0: pa.float64()}, decimal=text.decimal
    )
    if (width := text.label + 1 + text.described + len(table)) != text.width:
        raise _wrong_width(text, label, width)
    return _numbers(text, table[0][: len(names)], label, names)
