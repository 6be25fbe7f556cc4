"""A whole report as one run of paragraphs, tables and figures, numbered as on its page."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from survquant.report.findings import OVERVIEW
from survquant.report.typeset import Printed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from survquant.report.finished_report import Report


@dataclass(frozen=True, eq=False)
class Part:
    """One piece of a document.

    Attributes:
        kind: "title", "formula", "section", "heading", "paragraph", "bullet", "note", "omission",
            "code", "table" or "picture".
        words: Its text, or the caption of a table or picture.
        number: Its place among the tables or the pictures, from 1, or 0 if it stands alone.
        name: The stem of a table's or picture's own files.
    """

    kind: str
    words: str
    number: int = 0
    name: str = ""
    table: Printed | None = None
    figure: "Figure | None" = None

    @property
    def label(self) -> str:
        """Such as "Table 2"."""
        noun = "Table" if self.kind == "table" else "Figure"
        return f"{noun} {self.number}" if self.number else noun


def outline(report: "Report", most_rows: int) -> list[Part]:
    """Like the page, a document has the first `most_rows` rows of a long table."""
    parts, counts = [], {"table": 0, "picture": 0}
    for block in _blocks(report):
        if block.kind not in counts:
            parts.append(Part(block.kind, block.words))
        elif block.caption:
            counts[block.kind] += 1
            heading = (block.kind, block.caption, counts[block.kind], block.name or "")
            if block.kind == "picture":
                parts.append(Part(*heading, figure=block.figure))
                continue
            notes = [" ".join(block.notes)] * bool(block.notes)
            if (rows := len(block.shown)) > most_rows:
                notes.append(f"The first {most_rows} of {rows:,} rows. The CSV file has them all.")
            table = Printed(block.caption, block.shown.head(most_rows), tuple(notes))
            parts.append(Part(*heading, table=table))
    return parts


def _blocks(report: "Report") -> Iterator[Any]:
    yield Part("title", report.title)
    yield Part("formula", " ".join(report.formula.split()))
    yield Part("section", "Main findings")
    for heading, sentences in report.findings.items():
        if heading == OVERVIEW:
            yield Part("paragraph", " ".join(sentences))
        else:
            yield Part("heading", heading)
            yield from (Part("bullet", sentence) for sentence in sentences)
    if report.lead is not None:
        yield report.lead
    if len(report.findings) > 1:
        yield Part("note", report.glosses)
    for section in report.sections:
        yield Part("section", section.title)
        yield from section.blocks
