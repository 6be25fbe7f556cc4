"""Public cohorts and trials for examples. SOURCES.md gives their origins and licences."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from survquant.errors import check_choice

__all__ = ["describe", "load", "names", "path"]


@dataclass(frozen=True)
class _Dataset:
    file: str
    description: str
    # The factors whose natural order, with the reference first, is not alphabetical.
    levels: dict[str, list[str]] = field(default_factory=dict)


_DATASETS = {
    "bladder": _Dataset(
        "bladder.csv",
        "Up to four recurrences of bladder cancer in 85 patients given placebo or thiotepa, "
        "as start-stop rows in months.",
    ),
    "colon": _Dataset(
        "colon.csv",
        "Days to death in a three-arm trial of chemotherapy after surgery for colon cancer, "
        "929 patients.",
        {
            "treatment": ["observation", "levamisole", "levamisole+5FU"],
            "differentiation": ["well", "moderate", "poor"],
            "extent": ["submucosa", "muscle", "serosa", "contiguous"],
            "surgery_delay": ["short", "long"],
        },
    ),
    "flchain": _Dataset(
        "flchain.csv.gz",
        "Days to death after an assay of serum free light chains in 7,874 residents of "
        "Olmsted County aged 50 or more.",
    ),
    "heart": _Dataset(
        "heart.csv",
        "Days to death of 103 patients accepted for a heart transplant at Stanford, as start-stop "
        "rows that split at the transplant.",
    ),
    "lung": _Dataset("lung.csv", "Days to death of 228 patients with advanced lung cancer."),
    "mgus": _Dataset(
        "mgus.csv",
        "Months to plasma cell malignancy (cause 1) or death before it (cause 2) in 1,384 "
        "patients with monoclonal gammopathy.",
    ),
    "rotterdam": _Dataset(
        "rotterdam.csv.gz",
        "Days to death and to relapse after surgery for breast cancer, 2,982 patients.",
        {"menopause": ["pre", "post"], "size": ["<=20", "20-50", ">50"]},
    ),
    "uis": _Dataset(
        "uis.csv",
        "Days to a return to drug use for 575 people randomised to short or long treatment.",
        {
            "treatment": ["short", "long"],
            "drug_use": ["neither", "heroin", "cocaine", "both"],
            "race": ["white", "other"],
        },
    ),
    "veteran": _Dataset(
        "veteran.csv",
        "Days to death in a trial of two treatments for lung cancer, 137 patients.",
        {"cell_type": ["squamous", "smallcell", "adeno", "large"]},
    ),
}


def names() -> list[str]:
    """The names of the data sets."""
    return list(_DATASETS)


def load(name: str) -> pd.DataFrame:
    """A fresh copy of a data set, whose `event` column is 1 for an event and 0 for censoring.

    Args:
        name: One of `names()`.
    """
    types = {column: pd.CategoricalDtype(levels) for column, levels in _find(name).levels.items()}
    return pd.read_csv(path(name), dtype=types)


def path(name: str) -> Path:
    """Where the CSV file of a data set is, for trying the command line.

    Args:
        name: One of `names()`.
    """
    return Path(__file__).with_name(_find(name).file)


def describe(name: str) -> str:
    """What a data set holds, in a sentence.

    Args:
        name: One of `names()`.
    """
    return _find(name).description


def _find(name: str) -> _Dataset:
    check_choice("The data set", name, _DATASETS)
    return _DATASETS[name]
