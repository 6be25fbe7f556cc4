"""Any result, table or figure as a file, in the format that its name asks for."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, cast

import pandas as pd
from pandas.api.types import is_integer_dtype

from survquant.data.naming import Labels, Naming, flat_labels
from survquant.errors import InputError, check_choice, listing
from survquant.inference.result import Result
from survquant.io.files.opening import PathLike
from survquant.report import journal
from survquant.report.formats import excel, word
from survquant.report.formats.images import figure_bytes
from survquant.report.formats.latex import latex_file, latex_table
from survquant.report.formats.markdown import markdown_table
from survquant.report.formats.outline import Part
from survquant.report.formats.tidy_files import tidy_bytes
from survquant.report.saving import check_writable, save
from survquant.report.typeset import Printed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from survquant.report.finished_report import Report

TABLE_SUFFIXES = {"csv": ".csv", "markdown": ".md", "latex": ".tex"}
TIDY_FILES = (".csv", ".tsv", ".parquet")
OFFICE_FILES = {".docx": word, ".xlsx": excel}
TABLE_FILES = (*TIDY_FILES, ".md", ".tex", *OFFICE_FILES)
FIGURE_FILES = (".svg", ".pdf", ".png")


def export(
    item: "Result | pd.DataFrame | Figure | Report",
    path: PathLike,
    *,
    labels: Labels | Result | None = None,
    level: float | None = None,
) -> Path:
    """Save a table, a figure or a report in the format that the file's name ends with.

    CSV, TSV and Parquet have the tidy table, with every digit. The other formats have the table as
    a journal prints it, and Excel has both unless the table is too long for Word. The file
    is written whole or not at all, and replaces only one that survquant wrote.

    Args:
        item: A result, any of its tables, a figure, or a report.
        path: For a table .docx, .xlsx, .tex, .md, .csv, .tsv or .parquet; for a figure .svg, .pdf
            or .png; for a report .docx or .xlsx.
        labels: Words for columns and values, as for `with_labels`. For a table, also the result
            that it came from, whose words it then takes.
        level: The confidence level at which a table was made, for its heading. A table does not
            record it. A result is always printed at 95%.
    """
    file = Path(path).expanduser()
    suffix = file.suffix.lower()
    if isinstance(item, Result | pd.DataFrame):
        check_target(file, TABLE_FILES)
        content = table_bytes(item, suffix, labels, level)
    elif labels is not None:
        raise InputError("Only a table takes labels= here. Give them to the data, by with_labels.")
    elif hasattr(item, "savefig"):
        check_target(file, FIGURE_FILES)
        content = figure_bytes(cast("Figure", item), suffix)
    elif hasattr(item, "document"):
        check_target(file, OFFICE_FILES, item.inputs)
        content = item.document(suffix)
    else:
        raise InputError(
            f"export takes a result, a table, a figure or a report, not {type(item).__name__}."
        )
    save(file.parent, {file.name: content})
    return file


def table_text(
    table: Result | pd.DataFrame,
    format: str = "markdown",
    *,
    labels: Labels | Result | None = None,
    level: float | None = None,
) -> str:
    """A table as text to paste. CSV keeps every digit; the others are as a journal prints them.

    Args:
        table: A result, or any of its tables.
        format: "csv", "markdown" or "latex". LaTeX needs the package booktabs.
        labels: As for `export`.
        level: Likewise.
    """
    check_choice("format", format, TABLE_SUFFIXES)
    if format == "latex":
        return latex_table(_printed(table, labels, level))
    return table_bytes(table, TABLE_SUFFIXES[format], labels, level).decode()


def check_target(file: Path, suffixes: Collection[str], inputs: Collection[Path] = ()) -> None:
    """Refuse a file that cannot be written, before the work that would fill it."""
    if file.suffix.lower() not in suffixes:
        raise InputError(f"The name {file.name!r} must end with one of {listing(suffixes)}.")
    check_installed(file.suffix.lower())
    check_writable(file.parent, [file.name], inputs)


def check_installed(suffix: str) -> None:
    if suffix in OFFICE_FILES:
        OFFICE_FILES[suffix].library()


def table_bytes(
    item: Result | pd.DataFrame,
    suffix: str,
    labels: Labels | Result | None = None,
    level: float | None = None,
) -> bytes:
    if suffix in TIDY_FILES:
        return tidy_bytes(_tidy(item), suffix)
    data = _tidy(item) if suffix == ".xlsx" else None
    excel.check_size(data)
    if data is not None and not isinstance(item, Result) and data.size > word.MAX_CELLS:
        return excel.excel_bytes([], data)  # nobody prints a table of this length
    return printed_bytes(_printed(item, labels, level), suffix, data)


def printed_bytes(table: Printed, suffix: str, data: pd.DataFrame | None = None) -> bytes:
    parts = [Part("table", table.caption, table=table)]
    if suffix == ".xlsx":
        return excel.excel_bytes(parts, data)
    if suffix == ".docx":
        return word.word_bytes(parts)
    return (markdown_table if suffix == ".md" else latex_file)(table).encode()


def _printed(
    item: Result | pd.DataFrame, labels: Labels | Result | None, level: float | None
) -> Printed:
    words = labels if isinstance(labels, Result) else Naming(flat_labels(labels))
    if not isinstance(item, Result):
        return journal.printed_table(_tidy(item), words, level)
    if level not in (None, 0.95):
        raise InputError(
            f"A result is printed at 95%. Export its table(level={level}) with this level, or "
            "give the level to compare_models."
        )
    return journal.printed(
        item.with_labels(words.sample.labels if isinstance(words, Result) else words.labels)
    )


def _tidy(item: Result | pd.DataFrame) -> pd.DataFrame:
    table = item.table() if isinstance(item, Result) else item
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"Give a fitted model or a pandas table, not {type(item).__name__}.")
    if not table.shape[1]:
        raise InputError("The table has no columns.")
    is_counter = table.index.name in (None, "line") and is_integer_dtype(table.index)
    return table if is_counter else table.reset_index(allow_duplicates=True)
