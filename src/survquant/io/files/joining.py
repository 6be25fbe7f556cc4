"""Adds a table with a row for each subject, such as a trial's ADSL, to a table of outcomes."""

import pandas as pd

from survquant.data.columns import header_of, refuse_rows
from survquant.data.double_counting import subject_column
from survquant.data.labels import noted, with_attrs_of
from survquant.data.samples import as_text
from survquant.errors import InputError, listing


def with_subjects(
    frame: pd.DataFrame, subjects: pd.DataFrame, first: str, file: str
) -> pd.DataFrame:
    """The rows of the file `first`, with the further columns of `subjects`, read from `file`."""
    headers = {name: header_of(name, frame.columns) for name in subjects.columns}
    shared = {name: header for name, header in headers.items() if header is not None}
    if (key := subject_column(shared)) is None:
        raise InputError(
            f"join= needs a column that names the subject in both files, and {file!r} shares none. "
            "Call it USUBJID, subject_id, patient or id in each."
        )
    ids, wanted = _texts(subjects[key]), _texts(frame[shared[key]])
    subjects, ids = subjects[ids != ""], ids[ids != ""]
    if not ids.is_unique:
        raise InputError(
            f"join= takes a file with one row for each subject, and {file!r} repeats {key!r} "
            f"{listing(ids[ids.duplicated()].unique())}. Give that file first, and join the other."
        )
    rows = ids.get_indexer(wanted)
    problem = f"{file!r} has no row for the {key!r}"
    refuse_rows(rows < 0, frame.index, problem, "Check that both files are of one delivery.")
    matched = subjects.iloc[rows].set_axis(frame.index)
    added = matched.drop(columns=list(shared))
    joined = with_attrs_of(pd.concat([frame, added], axis=1), frame, added)
    noted(joined, f"Added {added.shape[1]:,} columns from {file!r}, matched by {key!r}.")
    if absent := int((~ids.isin(wanted)).sum()):
        noted(joined, f"{first!r} lacks {absent:,} of the {len(ids):,} subjects in {file!r}.")
    differing = [
        header
        for name, header in shared.items()
        if not _texts(frame[header]).equals(_texts(matched[name]))
    ]
    if differing:
        noted(joined, f"The files differ in {listing(differing)}, where {first!r} is used.")
    return joined


def _texts(column: pd.Series) -> pd.Index:
    return pd.Index(as_text(column).to_pandas())
