"""A finished report, and the files that it becomes."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from survquant.data.arguments import as_names
from survquant.errors import check_choice
from survquant.inference.display import printable
from survquant.io.files.opening import PathLike
from survquant.report.draft import MOST_ROWS, Picture, Section, Table, Text
from survquant.report.export import (
    FIGURE_FILES,
    OFFICE_FILES,
    TABLE_SUFFIXES,
    check_installed,
    printed_bytes,
    table_bytes,
)
from survquant.report.formats.excel import excel_bytes
from survquant.report.formats.images import figure_bytes
from survquant.report.formats.latex import latex_document
from survquant.report.formats.outline import outline
from survquant.report.formats.word import word_bytes
from survquant.report.page import render
from survquant.report.saving import PAGE, save
from survquant.report.typeset import Printed


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """An analysis, written up.

    Attributes:
        findings: The sentences of the summary, under their headings.
        code: Python that makes `tables` and `figures` again.
        notes: What reading the data added and left out.
        inputs: The files that were read, which `write` never replaces.
        lead: The figure that stands beside the findings, as Figure 1. It is in no section.
        subject: The title of a report that has an exposure.
        formats: The further formats that `write` saves, unless it is given others.
    """

    formula: str
    data_name: str
    findings: dict[str, list[str]]
    glosses: str
    sections: tuple[Section, ...]
    code: str
    notes: tuple[str, ...]
    inputs: tuple[Path, ...]
    lead: Picture | None = None
    subject: str = ""
    formats: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return self.subject or f"Survival analysis of {self.data_name}"

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Each tidy table, by the name of its file."""
        tables = (block for block in self._blocks() if isinstance(block, Table))
        return {table.name: table.data.copy() for table in tables if table.name}

    @property
    def figures(self) -> dict[str, Figure]:
        """Each figure, by the name of its file."""
        return {one.name: one.figure for one in self._blocks() if isinstance(one, Picture)}

    @property
    def omissions(self) -> list[str]:
        """What could not be computed, and why."""
        texts = (block for block in self._blocks() if isinstance(block, Text))
        return [text.words for text in texts if text.kind == "omission"]

    def html(self) -> str:
        """The whole page, which loads nothing from outside."""
        return render(vars(self) | {"title": self.title, "lead": self.lead})

    def document(self, suffix: str) -> bytes:
        """The whole report as the contents of a file that ends with .docx, .xlsx or .tex."""
        check_choice("suffix", suffix, [*OFFICE_FILES, ".tex"])
        parts = outline(self, MOST_ROWS)
        if suffix == ".tex":
            return latex_document(parts).encode()
        return word_bytes(parts) if suffix == ".docx" else excel_bytes(parts)

    def write(
        self, folder: PathLike = "report", *, formats: Sequence[str] | str | None = None
    ) -> Path:
        """Write report.html, reproduce.py and each table as CSV, and return the page's path.

        The files replace those of an earlier report together, or not at all. No other file is
        ever replaced.

        Args:
            folder: It is made if need be.
            formats: Further formats. "docx", "xlsx" and "latex" give the whole report. "latex" and
                "markdown" give each table as the page shows it, and "svg", "pdf" and "png" each
                figure. By default, those that `analyze` was given.
        """
        suffixes = {".csv", *map(suffix_of, self.formats if formats is None else as_names(formats))}
        suffixes |= {".pdf"} if ".tex" in suffixes else set()  # for report.tex to include
        files = {PAGE: self.html().encode(errors="replace"), "reproduce.py": self.code.encode()}
        for suffix in suffixes.intersection([*OFFICE_FILES, ".tex"]):
            files[f"report{suffix}"] = self.document(suffix)
        for block in self._blocks():
            if isinstance(block, Table) and block.name:
                for suffix in suffixes.intersection(TABLE_SUFFIXES.values()):
                    files[block.name + suffix] = _table_file(block, suffix)
            elif isinstance(block, Picture):
                for suffix in suffixes.intersection(FIGURE_FILES):
                    files[block.name + suffix] = figure_bytes(block.figure, suffix)
        place = Path(folder).expanduser()
        save(place, files, inputs=self.inputs, family="report")
        return place / PAGE

    def _blocks(self) -> list[Text | Table | Picture]:
        blocks = (block for section in self.sections for block in section.blocks)
        return [*filter(None, [self.lead]), *blocks]

    def __repr__(self) -> str:
        parts = [
            [heading, *(f"  {one}" for one in lines)] for heading, lines in self.findings.items()
        ]
        parts += [self.omissions] * bool(self.omissions)
        return "\n\n".join("\n".join(map(printable, part)) for part in parts)

    def _repr_html_(self) -> str:
        size = "width: 100%; height: 40rem; border: 0"
        return f'<iframe sandbox style="{size}" srcdoc="{html.escape(self.html())}"></iframe>'


def _table_file(table: Table, suffix: str) -> bytes:
    if suffix == ".csv" or table.shown.empty:
        return table_bytes(table.data, suffix)
    return printed_bytes(Printed(table.caption, table.shown, table.notes), suffix)


def suffix_of(format: str) -> str:
    """The ending of a format's files. It is an error if its library is not installed."""
    suffixes = TABLE_SUFFIXES | {suffix[1:]: suffix for suffix in (*OFFICE_FILES, *FIGURE_FILES)}
    check_choice("formats", format, suffixes)
    check_installed(suffixes[format])
    return suffixes[format]
