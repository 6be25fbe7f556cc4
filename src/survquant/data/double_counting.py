"""Refuses rows that would count a subject twice: several endpoints, or overlapping follow-up."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.data.columns import Factor, name_rows, read_labels
from survquant.data.formula import quote, spell_value
from survquant.data.outcome import Outcome
from survquant.data.subjects import successive_rows
from survquant.errors import InputError, listing

# Column names, in lower case without signs and in order of preference.
_CDISC = ("paramcd", "param", "paramn")
_ENDPOINTS = (*_CDISC, "parqual", "parcat1", "parameter", "endpoint")
_PEOPLE = ("usubj", "subj", "subject", "patient", "pat", "pt", "participant", "person")
_SUBJECTS = (
    *(who + tag for who in _PEOPLE for tag in ("id", "no", "nr", "number")),
    *("subject", "patient", "participant", "id", "pid", "recordid", "caseid", "mrn"),
)
_SIGNS = re.compile(r"[\s_.]")
_MAY_BE_ENDPOINT = re.compile(r"par(am|qual|cat)|end.?point|outcome|.*type", re.IGNORECASE)


def subject_column(names: Collection[str]) -> str | None:
    """The name that most plainly says that its column identifies subjects, if any does."""
    columns = {_plain(name): name for name in names}
    return next((columns[key] for key in _SUBJECTS if key in columns), None)


def refuse_several_endpoints(
    frame: pd.DataFrame,
    read: Collection[str] = (),
    *,
    rows: Ints | slice = slice(None),
    id: str | None = None,
    cluster: str | None = None,
) -> None:
    """Refuse rows that pool endpoints, unless the formula or `cluster` shows that this is meant.

    Args:
        frame: The table.
        read: The columns that the formula reads.
        rows: The positions of the rows that would be analysed.
        id: The column of subjects, if the user named it.
        cluster: Likewise for related rows.
    """
    names = [name for name in frame.columns.tolist() if isinstance(name, str)]
    if not any(map(_MAY_BE_ENDPOINT.match, names)):
        return
    columns, used = {_plain(name): name for name in names}, set(map(_plain, read))
    present = [key for key in _ENDPOINTS if key in columns]
    vague = [key for key in columns if key == "outcome" or key.endswith("type")]
    subject = id or subject_column(names)
    if cluster is not None and _plain(cluster) in _SUBJECTS:
        return
    # Rows with the same subject, and the same endpoint if the formula reads one, are repeats.
    # Without a column of subjects, any two rows may be, and only CDISC's names are evidence enough.
    if subject is not None:
        present += vague
        apart = [subject, *(columns[key] for key in present if key in used)]
        keys = [read_labels(frame, name).codes[rows] for name in apart]
    elif used.isdisjoint(present):
        present = [key for key in present if key in _CDISC]
        keys = [np.zeros(len(frame), np.int64)[rows]]
    else:
        return
    if not present or np.bincount(keys[0] + 1, minlength=2)[1:].max() < 2:
        return
    table = pd.DataFrame(dict(enumerate(keys)))[keys[0] >= 0]
    if not (repeats := table.duplicated().sum()):
        return
    for key in present:
        endpoints = read_labels(frame, columns[key])[rows].trimmed()
        left = table.assign(endpoint=endpoints.codes[keys[0] >= 0]).duplicated().sum()
        # An "outcome" or a "type" may instead describe the patient, while IDs repeat between
        # centres or in matched sets. It names endpoints only if most subjects have one row of each.
        is_pooled = left < repeats
        if key in vague:
            is_pooled = not left and 3 * repeats > len(table) and _plain(str(subject)) not in used
        if is_pooled:
            raise InputError(_message(columns[key], endpoints, None if id else subject))


def refuse_overlap(outcome: Outcome, subjects: Factor, name: str, index: pd.Index) -> None:
    if len(subjects.levels) == len(subjects.codes):
        return
    earlier, later = successive_rows(subjects.codes, outcome.time)
    clash = np.ones(len(later), dtype=bool)
    if outcome.entry is not None:
        clash = outcome.entry[later] < outcome.time[earlier]
    if clash.any():
        rows = np.zeros(len(outcome.time), dtype=bool)
        rows[earlier[clash]] = rows[later[clash]] = True
        raise InputError(
            f"Follow-up overlaps within {name!r} {listing(subjects[rows].trimmed().levels)} "
            f"({name_rows(index, rows)}), which would count a subject twice. Keep one row for "
            "each subject and stretch of time or, for related rows, use cluster= instead of id=."
        )


def split_subjects(
    frame: pd.DataFrame, rows: Ints, entry: Floats | None, time: Floats, cluster: str | None
) -> str | None:
    """The column that shows some rows to be pieces of subjects' follow-up, if there is one.

    It is the clusters' or has a name like a subject's, and rows that share a value never overlap,
    while some begin where another ends.
    """
    if entry is None:
        return None
    names = (name for name in frame.columns if isinstance(name, str) and _plain(name) in _SUBJECTS)
    for name in filter(None, [cluster, *names]):
        earlier, later = successive_rows(read_labels(frame, name).codes[rows], time)
        if len(later) and (entry[later] - time[earlier]).min() == 0:
            return name
    return None


def _plain(name: str) -> str:
    return _SIGNS.sub("", name).casefold()


def _message(name: str, endpoints: Factor, subject: str | None) -> str:
    condition = f"{quote(name)} == {spell_value(endpoints.levels[0])}"
    message = (
        f"The rows hold several endpoints for each subject: {name!r} is "
        f"{listing(endpoints.levels)}. Pooling them would count subjects more than once. Keep one "
        f"with where={condition!r}, joined by 'and' to any condition that you have."
    )
    if subject is None:
        return message
    return f"{message} To pool them on purpose, use a model that takes cluster={subject!r}."
