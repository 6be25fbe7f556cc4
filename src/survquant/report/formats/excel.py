"""Excel workbooks: a sheet for each table and figure. Text is never written as a formula."""

import functools
import io
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from survquant.errors import InputError, import_extra
from survquant.inference.display import printable
from survquant.report.formats.grid import Grid, ems
from survquant.report.formats.images import figure_bytes
from survquant.report.formats.outline import Part

MAX_ROWS, MAX_COLUMNS, MAX_CHARACTERS = 1_048_000, 16_384, 32_767  # Excel's, with room for notes

_NUMBER = re.compile(r"−?(0|[1-9]\d{0,2}(,\d{3}){0,3}|[1-9]\d{0,11})(\.(?P<decimals>\d{1,8}))?")
_PER_EM = 2.0  # Excel measures a column in digits, which are half an em wide
_ROOM, _UPRIGHT, _TEXT = 90.0, 56.0, 36.0  # in ems: a window, an upright page, a line of prose
_FONT = {"font_name": "Arial", "font_size": 10}
_LINE, _TALLEST_ROW = 15, 409
_LOOKS: dict[str, dict[str, Any]] = {
    "title": {"bold": True, "font_size": 14},
    "section": {"bold": True, "font_size": 12, "bottom": 1, "valign": "bottom"},
    "heading": {"bold": True},
    "link": {"font_color": "#0563C1"},
    "note": {"font_color": "#444444"},
}


def library() -> Any:
    return import_extra("xlsxwriter", "office")


def excel_bytes(parts: Sequence[Part], data: pd.DataFrame | None = None) -> bytes:
    """A workbook of these parts, and then a sheet of `data` with every digit."""
    for table in [data, *(part.table.cells for part in parts if part.table)]:
        check_size(table)
    file = io.BytesIO()
    options = {"in_memory": True, "default_format_properties": _FONT}
    with library().Workbook(file, options) as book:
        writer = _Writer(book)
        if len(parts) > 1:
            writer.prose(parts)
        for part in parts:
            if part.table is not None:
                writer.table(part, Grid.of(part.table.cells), part.table.notes)
        for part in parts:
            if part.figure is not None:
                writer.picture(part, part.figure)
        if data is not None:
            writer.data(data)
    return file.getvalue()


def check_size(table: pd.DataFrame | None) -> None:
    if table is not None and (len(table) > MAX_ROWS or table.shape[1] > MAX_COLUMNS):
        raise InputError(
            f"The table has {len(table):,} rows and {table.shape[1]:,} columns, and a sheet takes "
            f"{MAX_ROWS:,} and {MAX_COLUMNS:,}. Save it as .csv or .parquet."
        )


class _Writer:
    def __init__(self, book: Any) -> None:
        self.book = book
        self.formats: dict[tuple, Any] = {}

    def _format(self, **look: Any) -> Any:
        if (key := tuple(look.items())) not in self.formats:
            self.formats[key] = self.book.add_format({"valign": "top", "text_wrap": True} | look)
        return self.formats[key]

    def _sheet(self, name: str, width: float) -> Any:
        sheet = self.book.add_worksheet(name)
        sheet.hide_gridlines(2)
        sheet.set_paper(9)  # A4
        sheet.fit_to_pages(1, 0)
        if width > _UPRIGHT:
            sheet.set_landscape()
        return sheet

    def _text(self, sheet: Any, row: int, column: int, text: str, look: Any) -> None:
        if len(text) > MAX_CHARACTERS:
            raise InputError(
                f"A cell has {len(text):,} characters, and Excel takes {MAX_CHARACTERS:,}. "
                "Shorten it, or save the table as .csv."
            )
        if not text:
            sheet.write_blank(row, column, None, look)
        elif text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for XML
            sheet.write_rich_string(
                row, column, text[:1], self._format(), text[1:], *filter(None, [look])
            )
        else:
            sheet.write_string(row, column, text, look)

    def _cells(
        self, sheet: Any, column: int, are_figures: bool, rules: dict[str, Any]
    ) -> Callable[[int, str], None]:
        """Writes a column's cell in a row. A plain figure is a number, shown as it was printed."""
        look = rules | ({"align": "right"} if are_figures else {"align": "left"})
        plain = self._format(**look, indent=int(column > 0 and not are_figures))

        @functools.cache
        def number_format(has_commas: bool, decimals: int) -> Any:
            code = "#,##" * has_commas + "0" + f".{'0' * decimals}" * bool(decimals)
            return self._format(**look, num_format=f"{code};−{code}")

        def write(row: int, text: str) -> None:
            if not (are_figures and (found := _NUMBER.fullmatch(text))):
                self._text(sheet, row, column, text, plain)
                return
            shown = number_format("," in text, len(found["decimals"] or ""))
            sheet.write_number(row, column, float(text.replace(",", "").replace("−", "-")), shown)

        return write

    def _line(self, sheet: Any, row: int, words: str, widths: list[float], kind: str) -> None:
        """Words across all the columns, in a row that is tall enough for them."""
        words, look = printable(words), _LOOKS.get(kind, {})
        if len(widths) > 1:
            sheet.merge_range(row, 0, row, len(widths) - 1, "", self._format(**look))
        self._text(sheet, row, 0, words, self._format(**look))
        scale = look.get("font_size", 10) / 10
        lines = _lines(words, sum(widths) / scale) + 0.2 + (kind == "section")
        sheet.set_row(row, min(_LINE * scale * lines, _TALLEST_ROW))

    def prose(self, parts: Sequence[Part]) -> None:
        """The report's words, with a link to the sheet of each table and figure."""
        sheet = self._sheet("Report", _TEXT)
        sheet.set_column(0, 0, _PER_EM * _TEXT)
        row = 0
        for part in parts:
            words = f"{part.label}. {part.words}" if part.number else part.words
            for line in words.splitlines() if part.kind == "code" else [words]:
                if part.number:
                    sheet.write_url(row, 0, f"internal:'{part.label}'!A1")
                self._line(sheet, row, line, [_TEXT], "link" if part.number else part.kind)
                row += 1

    def table(self, part: Part, grid: Grid, notes: Sequence[str]) -> None:
        widths = [width + 1 for width in grid.widths(max(_ROOM, grid.needs()))]
        if part.words or notes:  # which would otherwise run to many lines
            widths = [width * max(30 / sum(widths), 1) for width in widths]
        sheet, rows, top = self._sheet(part.label, sum(widths)), grid.rows, int(bool(part.words))
        for at, width in enumerate(widths):
            sheet.set_column(at, at, _PER_EM * width)
        if top:
            self._line(
                sheet, 0, f"{part.label}. " * bool(part.number) + part.words, widths, "heading"
            )
        pairs = zip(grid.shapes, widths, strict=True)
        wraps = any(_lines(text, width) > 1 for texts, width in pairs for text in texts)
        for row, texts in enumerate([tuple(grid.header), *rows]):
            if row in (0, 1, len(rows)):
                rules: dict[str, Any] = {"bottom": 1} if row in (0, len(rows)) else {}
                rules |= {"top": 1, "bold": True, "valign": "bottom"} if row == 0 else {}
                cells = [self._cells(sheet, *column, rules) for column in enumerate(grid.figures)]
            for write, text in zip(cells, texts, strict=True):
                write(top + row, text)
            if (wraps or not row) and (lines := max(map(_lines, texts, widths), default=1)) > 1:
                sheet.set_row(top + row, min(_LINE * lines, _TALLEST_ROW))
        sheet.freeze_panes(top + 1, 0)
        sheet.repeat_rows(top)
        for row, note in enumerate(notes, start=top + len(rows) + 1):
            self._line(sheet, row, note, widths, "note")

    def picture(self, part: Part, figure: Any) -> None:
        sheet = self._sheet(part.label, _TEXT)
        sheet.set_column(0, 0, _PER_EM * _TEXT)
        self._line(sheet, 0, f"{part.label}. {part.words}", [_TEXT], "heading")
        image = io.BytesIO(figure_bytes(figure, ".png"))
        sheet.insert_image(
            2, 0, "figure.png", {"image_data": image, "description": printable(part.words)}
        )

    def data(self, table: pd.DataFrame) -> None:
        """A tidy table under its own names. A missing value leaves its cell empty."""
        sheet, bold = self._sheet("Data", _ROOM), self._format(bold=True)
        sheet.hide_gridlines(0)
        sheet.freeze_panes(1, 0)
        for at, (name, column) in enumerate(table.items()):
            self._text(sheet, 0, at, printable(name), bold)
            widest = max(ems(str(text)) for text in [name, *column.head(200)])
            sheet.set_column(at, at, _PER_EM * (min(widest, 20) + 1))
            for row, (value, is_gap) in enumerate(
                zip(column.tolist(), column.isna(), strict=True), 1
            ):
                if _is_number(value):
                    sheet.write_number(row, at, value)
                elif not is_gap:
                    self._text(sheet, row, at, printable(value), None)


def _is_number(value: object) -> bool:
    """Excel has no infinity, and keeps 15 digits, so a longer ID must stay text."""
    if isinstance(value, float):
        return math.isfinite(value)
    return type(value) is int and abs(value) < 1e15


def _lines(text: str, width: float) -> int:
    return max(math.ceil(ems(text) / width), 1)
