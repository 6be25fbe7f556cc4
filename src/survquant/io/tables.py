"""Reading a clinical table from any of the files that people keep them in."""

import codecs
import re
import tarfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import pandas as pd

from survquant.data.columns import header_of
from survquant.errors import InputError, check_choice
from survquant.io.files import downloads, statistical
from survquant.io.files.delimited import read_delimited
from survquant.io.files.geo import geo_samples
from survquant.io.files.joining import with_subjects
from survquant.io.files.missing import Missing, note_usual_labels, without_markers
from survquant.io.files.opening import PathLike, encoding_of, local_path, open_bytes, reading
from survquant.io.files.workbooks import read_workbook

_KINDS = {
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "workbook"),
    **dict.fromkeys(statistical.READERS, "statistical"),
}
_OTHER_FORMATS = {".rds", ".rda", ".rdata", ".pkl", ".json", ".h5", ".h5ad", ".pdf", ".docx"}
_ARCHIVE = re.compile(r"\.(tar|tgz|tar\.gz)$", re.IGNORECASE)


def read_table(
    path: PathLike,
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    missing: Missing = None,
    encoding: str | None = None,
    join: PathLike | None = None,
) -> pd.DataFrame:
    """Read a clinical table from delimited text, Excel, Parquet, Stata, SAS or SPSS.

    The index holds each row's line or row number in the file. Downloads from cBioPortal, GDC, Xena
    and GEO are recognised and read as `survquant.portals` reads them. `frame.attrs["notes"]` says
    what was added and left out.

    Args:
        path: A local file. Text may be compressed as .gz, .bz2, .xz or .zip.
        sheet: The sheet to read, for a workbook with several.
        decimal: "." or ",", for text whose numbers, such as 1,234, can be read in two ways.
        missing: What marks a missing value, in place of the usual markers: a list for every
            column, or a dict for some, such as `{"age": [999]}`.
        encoding: The encoding of text, or of the text in a Stata, SAS or SPSS file.
        join: A file with a row for each subject, such as a trial's ADSL, whose columns are added
            with their labels. Rows are matched by a column such as USUBJID that both files have.
    """
    if join is not None:
        read = partial(read_table, decimal=decimal, encoding=encoding)
        own = others = missing
        if isinstance(missing, Mapping):  # each file takes the markers of its own columns
            columns = read(path, sheet=sheet).columns
            own = {name: to for name, to in missing.items() if header_of(name, columns)}
            others = {name: to for name, to in missing.items() if name not in own}
        frame = read(path, sheet=sheet, missing=own)
        subjects = read(join, missing=others)
        return with_subjects(frame, subjects, local_path(path).name, local_path(join).name)
    frame = read_as_saved(path, sheet=sheet, decimal=decimal, missing=missing, encoding=encoding)
    return downloads.by_patient(frame, lambda: gdc_follow_up(local_path(path)))


def read_as_saved(
    path: PathLike,
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    missing: Missing = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a table with every row that its file has."""
    check_choice("decimal", decimal, [None, ".", ","])
    file = local_path(path)
    kind = file_kind(file)
    with reading(file):
        if kind == "statistical":
            return _numbered(statistical.read_statistical(file, encoding, missing))
        if kind == "parquet":
            frame = _read_parquet(file)
        elif kind == "workbook":
            frame = read_workbook(file, sheet, decimal, missing)
        elif b"!Series_" in (content := read_utf8(file, encoding))[:20]:
            frame = geo_samples(content, decimal, missing)
        else:
            frame = read_delimited(content, decimal, missing)
    if missing is not None and not isinstance(missing, Mapping) and kind != "parquet":
        note_usual_labels(frame)
    return frame if missing is None else without_markers(frame, missing)


def file_kind(path: Path) -> str:
    """What a file's name says that it is: text, parquet, workbook or statistical."""
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise InputError(f"{suffix} files are not read. Save {path.name!r} as CSV or Parquet.")
    return _KINDS.get(suffix, "text")


def read_utf8(path: Path, encoding: str | None = None) -> bytes:
    """A whole text file in UTF-8. Of GDC's archive, that is its table of cases."""
    if not _ARCHIVE.search(path.name):
        with open_bytes(path) as stream:
            content = stream.read()
    elif not (content := _archived(path, "clinical.tsv")):
        raise InputError(f"{path.name!r} holds no clinical.tsv. Unpack it, and name the table.")
    codec = encoding or encoding_of(content)
    return content if codec == "utf_8" else codecs.decode(content, codec).encode()


def gdc_follow_up(clinical: Path) -> pd.DataFrame | None:
    """The visits in the follow_up.tsv that came with a GDC table, if there are any."""
    beside = clinical.with_name("follow_up.tsv")
    with reading(beside):
        if _ARCHIVE.search(clinical.name):
            content = _archived(clinical, beside.name)
        else:
            content = read_utf8(beside) if beside.is_file() else b""
        return read_delimited(content, ".") if b"\n" in content.strip() else None


def _archived(path: Path, name: str) -> bytes:
    with tarfile.open(path) as archive:
        found = (archive.extractfile(item) for item in archive if Path(item.name).name == name)
        return member.read() if (member := next(found, None)) else b""


def _read_parquet(path: Path) -> pd.DataFrame:
    """A named index, which often holds the IDs, becomes a column."""
    frame = pd.read_parquet(path)
    named = [name for name in frame.index.names if name and name not in frame.columns]
    if named not in ([], ["line"], ["row"]):
        frame = frame.reset_index(named)
    elif pd.api.types.is_string_dtype(frame.index):
        frame = frame.reset_index()
    return _numbered(frame)


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))
