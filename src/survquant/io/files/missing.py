"""Which cells stand for a missing value: the usual markers, or those that `missing=` names."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import pandas as pd

from survquant.data.columns import series
from survquant.data.labels import noted
from survquant.errors import listing

Markers: TypeAlias = str | float | Iterable[str | float]
Missing: TypeAlias = Markers | Mapping[str, Markers] | None

# These are also real labels, such as North America or a null genotype. R and databases write them
# bare for a missing value, and in quotes for a label.
WORDS = ["NA", "NaN", "nan", "NULL", "null"]
USUAL = [
    *("", *WORDS, "N/A", "n/a", "<NA>", "#N/A", "#NULL!", ".", "'--", "#DIV/0!", "#VALUE!"),
    *("#NUM!", "[Not Available]", "[Not Applicable]", "[Not Evaluated]", "[Unknown]"),
    *("[Not Reported]", "[Discrepancy]", "[Pending]", "[Completed]"),
]
# In lower case, what means missing in a column of numbers. Among labels it may be a category, such
# as "-" beside "+".
NO_NUMBER = [
    *map(str.lower, USUAL),
    "-",
    "--",
    "–",
    "?",
    "n.a.",
    "missing",
    "unknown",
    "not reported",
]


def named_markers(missing: Missing, columns: Sequence[str]) -> dict[str, list[str]]:
    """The markers that the user gave, by column. The other columns keep the usual ones."""
    if isinstance(missing, Mapping):
        empty = pd.DataFrame(columns=columns)  # so that a name is found, or refused, as a formula's
        given = {str(series(empty, name).name): markers for name, markers in missing.items()}
    else:
        given = {} if missing is None else dict.fromkeys(columns, missing)
    return {name: _as_texts(markers) for name, markers in given.items() if markers is not None}


def _as_texts(markers: Markers) -> list[str]:
    if isinstance(markers, str) or not isinstance(markers, Iterable):
        markers = [markers]
    return [str(marker).strip() for marker in markers]


def without_markers(frame: pd.DataFrame, missing: Missing) -> pd.DataFrame:
    """Empty the cells that `missing` names. Numbers and dates match by value: 999 is 999.0."""
    for name, markers in named_markers(missing, list(frame)).items():
        column = frame[name]
        if column.dtype.kind in "iuf":
            numbers = pd.to_numeric(
                pd.Series(markers, dtype=object).str.replace(",", "."), errors="coerce"
            )
            marked = column.isin(
                numbers.astype(column.dtype if column.dtype.kind == "f" else float)
            )
        else:
            text = column.astype("string").str.strip()
            marked = text.str.replace(r" 00:00:00[.0]*$", "", regex=True).isin(markers)
        if marked.any():
            kept = column.mask(marked)
            frame[column.name] = (
                kept.cat.remove_unused_categories() if kept.dtype == "category" else kept
            )
    return frame


def note_usual_labels(frame: pd.DataFrame) -> None:
    """Say where a list for every column has turned the likes of NA into a category."""
    text = frame.select_dtypes(exclude=["number", "datetime", "bool"])
    if names := [name for name, column in text.items() if column.isin(USUAL).any()]:
        note = f"Since missing= replaces the usual markers, some are labels in {listing(names)}."
        noted(frame, note)
