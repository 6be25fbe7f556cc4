"""Numbers as a paper prints them, and tidy tables as the columns of text that a page shows."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from survquant.data.who_was_analysed import Sample
from survquant.inference.display import ABSENT, decimals, number, p_value, rounded
from survquant.inference.display import p_clause as p_clause

MARKS = "†‡§¶"

Row = Mapping[Any, Any]
Cell = str | Callable[[Row], str]


@dataclass(frozen=True, eq=False)
class Printed:
    """A table as a page has it. Every format writes these same cells, which are all text."""

    caption: str
    cells: pd.DataFrame
    notes: tuple[str, ...] = ()


@dataclass
class Footnotes:
    """Gives each distinct note of a table's rows a mark. There is no star, which would mean p."""

    marks: dict[str, str] = field(default_factory=dict)

    def mark(self, note: object) -> str:
        if not isinstance(note, str) or not (words := reason(note)):
            return ""
        times, sign = divmod(len(self.marks), len(MARKS))
        return self.marks.setdefault(words, MARKS[sign] * (times + 1))

    def lines(self) -> list[str]:
        notes = self.marks.items()
        return [f"{mark} {words[0].upper()}{words[1:].rstrip('.')}." for words, mark in notes]


def without_repeats(cells: pd.DataFrame, labels: int) -> pd.DataFrame:
    """A table whose first few columns give a label only in the first of its rows."""
    cells, is_same = cells.copy(), np.ones(len(cells), dtype=bool)
    for at in range(min(labels, cells.shape[1] - 1)):
        is_same &= (cells.iloc[:, at] == cells.iloc[:, at].shift()).to_numpy()
        cells.iloc[is_same, at] = ""
    return cells


def sample_note(sample: Sample) -> str:
    """Who was analysed. The rows that `where` left out were never meant to be."""
    events = f"; events = {count(sample.events)}" * bool(sample.events)
    words = f"n = {count(sample.subjects)}{events}."
    if sample.weighted_subjects is not None and sample.weighted_events is not None:
        weighted = count(sample.weighted_subjects), count(sample.weighted_events)
        words += " Weighted: n = {}; events = {}.".format(*weighted)
    if dropped := sample.rows_dropped - sample.unselected:
        words += f" {dropped:,} more row{'s' * (dropped > 1)} could not be used."
    return words


def joined(words: Iterable[str], conjunction: str = "and") -> str:
    """Such as "age, sex and stage". Semicolons part the items if any has a comma of its own."""
    *earlier, last = items = list(dict.fromkeys(words))
    if any("," in item for item in items):
        return "; ".join([*earlier, f"{conjunction} {last}"]) if earlier else last
    return f"{', '.join(earlier)} {conjunction} {last}" if earlier else last


def count(value: float) -> str:
    return f"{round(value, 1):,.15g}"


def limits(row: Row, base: float | None = None) -> list[float]:
    """A row's estimate and interval; with `base`, as ratios."""
    values = np.array([row["estimate"], row["lower"], row["upper"]], dtype=float)
    with np.errstate(over="ignore"):
        return (values if base is None else base**values).tolist()


def has_interval(row: Row) -> bool:
    """Whether at least one limit is known. The other may be infinite, or NaN past follow-up."""
    lower, upper = row["lower"], row["upper"]
    return (math.isfinite(lower) or math.isfinite(upper)) and lower != upper


def interval(row: Row, base: float | None = None) -> str:
    """Such as `83 (20 to 146)`."""
    return estimate(limits(row, base), bool(base), row.get("note", ""))


def estimate(
    values: Sequence[float],
    is_ratio: bool,
    note: object = "",
    beside: Iterable[Sequence[float]] = (),
) -> str:
    """An estimate and its two limits as one cell, with as many decimals as those `beside` it."""
    if math.isnan(values[0]):
        return "not reached" if str(note).startswith("not reached") else ABSENT
    null, least = (1, 2) if is_ratio else (0, 0)
    least = max([least, *(min(decimals(other, null, least), 6) for other in beside)])
    middle, lower, upper = rounded(values, null, least)
    return middle if lower == upper == ABSENT else f"{middle} ({lower} to {upper})"


def in_a_row(rows: Sequence[Row], base: float | None = None) -> list[str]:
    """The `interval` of each of the estimates that stand in one row, with the same decimals."""
    values = [limits(row, base) for row in rows]
    notes = (row.get("note", "") for row in rows)
    return [
        estimate(one, bool(base), note, values) for one, note in zip(values, notes, strict=True)
    ]


def in_a_column(table: pd.DataFrame, base: float | None = None, by: str = "") -> Cell:
    """The cell for `interval`, with the same decimals in all rows, or all with one value `by`."""
    alike: dict[Any, list[list[float]]] = {}
    for row in table.to_dict("records"):
        alike.setdefault(row.get(by), []).append(limits(row, base))
    return lambda row: estimate(
        limits(row, base), bool(base), row.get("note", ""), alike[row.get(by)]
    )


def ratio(row: Row) -> str:
    """A row on the scale of natural logarithms, as a ratio with its interval."""
    return interval(row, math.e)


def percent(row: Row) -> str:
    share, lower, upper = percents(row)
    return share if lower == upper == ABSENT else f"{share} ({lower} to {upper})"


def percents(row: Row) -> list[str]:
    """A probability and its limits in per cent, with more decimals if it is tiny."""
    values = [100 * value for value in limits(row)]
    places = 3 if 0 < values[0] < 0.1 else 2 if 0 < values[0] < 1 else 1
    return [ABSENT if math.isnan(value) else f"{value:.{places}f}" for value in values]


def p_cell(row: Row) -> str:
    return p_value(row["p_value"])


def percentile(tau: float) -> str:
    """Such as `20th`."""
    share = f"{100 * tau:.10g}"
    is_teen = "." in share or share[-2:-1] == "1"
    return share + ("th" if is_teen else {"1": "st", "2": "nd", "3": "rd"}.get(share[-1], "th"))


def reason(note: object) -> str:
    """A row's note, less the words that the cell of its estimate shows."""
    return plainly(str(note)).removeprefix("not reached").lstrip(": ")


def plainly(note: str) -> str:
    """A row's note for a reader who does not know the bootstrap."""
    return re.sub(r"(\S+ of \S+) replicates fell short", r"beyond follow-up in \1 resamples", note)


def show(table: pd.DataFrame, columns: Mapping[str, Cell]) -> pd.DataFrame:
    """Under each heading, a column of the table or a function of its rows, then any notes."""

    def text(cell: Cell, row: Row) -> str:
        if not isinstance(cell, str):
            return cell(row)
        return number(row[cell], 4) if isinstance(row[cell], float) else str(row[cell])

    rows = table.to_dict("records")
    shown = {heading: [text(cell, row) for row in rows] for heading, cell in columns.items()}
    notes = [reason(row.get("note", "")) for row in rows]
    return pd.DataFrame(shown | ({"Note": notes} if any(notes) else {}))


def with_footnotes(shown: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """A table from `show` with marks on its estimates in place of its column of notes.

    The column stays if the notes are so many that their marks would be hard to tell apart.
    """
    if list(shown.columns[-1:]) != ["Note"] or shown["Note"].nunique() > len(MARKS) + 1:
        return shown, []
    footnotes, marked = Footnotes(), shown.iloc[:, :-1].copy()
    intervals = [at for at, heading in enumerate(marked) if heading.endswith("CI)")]
    at = [*intervals, marked.shape[1] - 1][0]
    marked.isetitem(at, marked.iloc[:, at] + shown["Note"].map(footnotes.mark))
    return marked, footnotes.lines()


def by_group(
    table: pd.DataFrame, labels: Mapping[str, Cell], heading: Callable[[Any], str], cell: Cell
) -> pd.DataFrame:
    """A table with the columns of `labels`, and then a column of `cell` for each group."""
    parts = list(table.groupby("group", sort=False, observed=True))
    shared = show(parts[0][1], labels)[list(labels)]
    columns = [show(part, {"cell": cell})["cell"].rename(heading(level)) for level, part in parts]
    return pd.concat([shared, *columns], axis=1)


def _statistic(row: Row) -> str:
    return (
        f"{row['statistic']:,.2f}" if math.isfinite(row["statistic"]) else number(row["statistic"])
    )


def test(heading: str, column: str) -> dict[str, Cell]:
    """The columns of a table of chi-square tests."""
    return {heading: column, "χ²": _statistic, "df": "df", "p": p_cell}
