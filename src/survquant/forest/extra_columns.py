"""The further columns that a forest takes beside those of its formula."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.data.columns import as_written, read_numeric, series
from survquant.data.double_counting import refuse_several_endpoints
from survquant.errors import InputError, listing
from survquant.io.features import SampleMatch, open_features
from survquant.io.transforms import AS_STORED, Preparation

MAX_FEATURES = 100_000
MAX_VALUES = 200_000_000


@dataclass(frozen=True)
class Features:
    """`values` is features by subjects, and `rows` has those subjects' positions in the data.

    `preparation` is how a model of these features must read them for new subjects.
    """

    names: tuple[str, ...]
    values: Floats
    rows: Ints
    notes: tuple[str, ...] = ()
    preparation: Preparation = AS_STORED


def is_names(features: Any) -> bool:
    """Whether `features` lists columns of the data, rather than being a matrix of its own."""
    if isinstance(features, np.ndarray):
        return features.ndim == 1
    return isinstance(features, list | tuple | pd.Index)


def from_columns(frame: pd.DataFrame, names: Sequence[str]) -> Features:
    if not len(names):
        return Features((), np.empty((0, len(frame))), np.arange(len(frame)))
    _check_names(names, len(frame))
    for name in (unclear := pd.Index(names).difference(frame.columns.drop_duplicates(keep=False))):
        series(frame, name)  # raises the error that names a missing or repeated column
    frame = as_written(frame, unclear)
    block = frame[list(names)]
    if all(kind.kind in "biuf" for kind in set(block.dtypes)):
        values = block.to_numpy(np.float64, na_value=np.nan).T
    else:
        values = np.array([read_numeric(block, name) for name in names])
    return Features(tuple(names), values, np.arange(len(frame)))


def from_matrix(
    frame: pd.DataFrame,
    matrix: Any,
    id: str | None,
    keep: Sequence[str] | None = None,
    preparation: Preparation = AS_STORED,
    recount: Callable[[SampleMatch], SampleMatch] = lambda match: match,
) -> Features:
    """Match a matrix's samples to the rows by ID. `keep` names the features needed, in order."""
    if id is None:
        raise InputError(
            "A matrix of features is matched to the data by ID: name that column with id=. For "
            "features that are columns of the data, give a list of their names."
        )
    refuse_several_endpoints(frame, id=id)
    source = open_features(matrix, series(frame, id), keep=keep, preparation=preparation)
    names, parts = list[str](), []
    for load in source.chunks():
        labels, part = load()
        names += labels.to_pylist()
        parts.append(part)
        _check_size(len(names), len(source.match.rows))
    _check_names(names, len(source.match.rows))
    if not parts:
        raise InputError("The matrix has no features.")
    values = np.concatenate(parts)
    if keep is not None:
        places = pd.Index(names).get_indexer(pd.Index(keep))
        if absent := [name for name, place in zip(keep, places, strict=True) if place < 0]:
            raise InputError(
                f"The matrix lacks {listing(absent)}, which the model needs. If they were not "
                "measured, fit again to the features that both cohorts have."
            )
        names, values = list(keep), values[places]
    notes = tuple(recount(source.match).notes())
    kept = preparation if keep is not None else source.preparation_for(names)
    return Features(tuple(names), values, source.match.rows, notes, kept)


def _check_names(names: Sequence[str], rows: int) -> None:
    _check_size(len(names), rows)
    index = pd.Index(names)
    if index.has_duplicates:
        repeated = listing(index[index.duplicated()].unique())
        raise InputError(f"Several features are named {repeated}. Keep or rename one of each.")


def _check_size(count: int, rows: int) -> None:
    if count > MAX_FEATURES or count * rows > MAX_VALUES:
        raise InputError(
            f"A forest takes at most {MAX_FEATURES:,} features and {MAX_VALUES:,} values. Keep "
            "fewer, such as the most variable, or test each one with screen."
        )
