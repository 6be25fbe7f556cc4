"""A printed table's cells, how they align, and how wide its columns must be to fit a page.

Widths are in ems, the size of the type. They are estimates, since another program sets it.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import pandas as pd

from survquant.inference.display import printable

GAP = 1.0  # between two columns

_FIGURES = re.compile(
    r"$|[<−-]?([\d∞–]|NR)([\d\s.,%()∞–−/+×⁻⁰¹²³⁴-⁹†‡§¶-]|to|vs|e|NR|reference)*$"
    r"|not reached[†‡§¶]*$|\((spline|[\d,]+ ratios)\)$"
)
_LABELS = ("Term", "Variable", "Group", "Marker", "Level", "Value")
_LONGEST_WORD = 14.0
_COMFORTABLE = 11.0
_WIDER_TYPE = 1.15  # a word must stay whole in bold, and in the font that stands in for Arial
# All digits are equally wide, so a long column of figures has only a few widths to work out.
_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


def holds_figures(place: int, heading: object, texts: Sequence[str]) -> bool:
    """Whether a column holds figures, which align on the right, and not labels."""
    return place > 0 and heading not in _LABELS and all(map(_FIGURES.match, texts))


@lru_cache(maxsize=4096)
def ems(text: str) -> float:
    """About how wide some text is in Arial, which is wider than Computer Modern or Calibri."""

    def width(letter: str) -> float:
        if letter in " .,:;()[]|!'/-ijlftrI":
            return 0.33
        if letter in "mwMW%@—" or unicodedata.east_asian_width(letter) in "WF":
            return 1.0
        return 0.78 if letter.isupper() or letter in "<>=+−×≤≥∞&#" else 0.57

    return sum(map(width, text))


@dataclass(frozen=True, eq=False)
class Grid:
    """A table's text, with any control characters spelled out."""

    header: list[str]
    columns: list[list[str]]
    figures: list[bool]

    @classmethod
    def of(cls, cells: pd.DataFrame) -> "Grid":
        header = list(map(printable, cells.columns))
        columns = [list(map(printable, column.tolist())) for _, column in cells.items()]
        places = range(len(header))
        return cls(header, columns, list(map(holds_figures, places, header, columns)))

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*self.columns, strict=True))

    @cached_property
    def shapes(self) -> list[set[str]]:
        """Each column's distinct cells, if digits are not told apart."""
        joined = ("\n".join(texts).encode().translate(_AS_ZEROS) for texts in self.columns)
        return [set(text.decode().split("\n")) for text in joined]

    @cached_property
    def natural(self) -> list[float]:
        """The widths at which no cell wraps, and a heading takes about two lines at most."""
        return [
            max(
                _word(heading),
                0.6 * ems(heading) if ems(heading) > 9 else ems(heading),
                *map(ems, texts),
                *map(_word, texts),
            )
            for heading, texts in zip(self.header, self.shapes, strict=True)
        ]

    @cached_property
    def snug(self) -> list[float]:
        """The widths at which headings and long labels wrap, but figures do not."""
        return [
            max(
                _word(heading),
                0,
                *(
                    max(_word(one), ems(one) if figures else min(ems(one), _COMFORTABLE))
                    for one in texts
                ),
            )
            for heading, texts, figures in zip(self.header, self.shapes, self.figures, strict=True)
        ]

    def needs(self) -> float:
        """The narrowest page on which the table still reads well."""
        return sum(self.snug) + GAP * len(self.snug)

    def widths(self, room: float) -> list[float]:
        """Each column's width, without the gaps: headings wrap first, and then long labels."""
        room -= GAP * len(self.header)
        unbroken = list(map(max, self.natural, map(ems, self.header)))
        for widths in (unbroken, self.natural):
            if sum(widths) <= room:
                return widths
        if (spare := room - sum(self.snug)) <= 0:
            return [width * room / sum(self.snug) for width in self.snug]
        wants = [full - least for full, least in zip(self.natural, self.snug, strict=True)]
        return [
            least + spare * want / sum(wants) for least, want in zip(self.snug, wants, strict=True)
        ]

    def panels(self, room: float) -> list["Grid"]:
        """The table in as few parts as fit. Each repeats the columns of labels on the left."""
        labels = min((at for at, figures in enumerate(self.figures) if figures), default=1)
        stub = list(range(labels if self._only(range(labels)).needs() < room / 2 else 1))
        # A p-value stays with the estimate on its left.
        blocks: list[list[int]] = []
        for at in range(len(stub), len(self.header)):
            if self.header[at] == "p" and blocks:
                blocks[-1].append(at)
            else:
                blocks.append([at])
        parts = [stub]
        for block in blocks:
            needed = sum(self.snug[at] + GAP for at in parts[-1] + block)
            if needed > room and parts[-1] != stub:
                parts.append(stub)
            parts[-1] = parts[-1] + block
        return [self._only(part) for part in parts] if self.header else []

    def _only(self, places: Sequence[int]) -> "Grid":
        return Grid(
            [self.header[at] for at in places],
            [self.columns[at] for at in places],
            [self.figures[at] for at in places],
        )


def _word(text: str) -> float:
    """The width of the longest word, unless it is so long that it had better be broken."""
    return min(_WIDER_TYPE * max(map(ems, text.split()), default=1.0), _LONGEST_WORD)
