"""Weights that a model estimated, and how they find their rows in another model's data.

A weight follows from a row's values, so rows are recognised by those and not by their positions.
Sorting or filtering a table cannot then give a patient somebody else's weight.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.data.columns import Frame, absent_columns, as_floats, refuse_rows, series
from survquant.data.estimation import Estimation
from survquant.data.expressions import Scope
from survquant.data.formula import parse_condition
from survquant.data.selection import Selection, failing
from survquant.errors import InputError, listing

Target = Literal["ate", "att", "overlap"]
"""Whom propensity weights make each group resemble."""

# The name under which a cohort keeps these weights among its columns.
WEIGHT_COLUMN = "propensity weight"

_SAME_DATA = (
    "Give the weights and the model the same table or imputations, and choose rows with where=."
)


class EstimatedWeights(ABC):
    """What a model takes as `sampling_weights=` in place of a column."""

    formula: str

    @abstractmethod
    def match(self, frame: pd.DataFrame) -> "Matched":
        """Find the weights' rows in a model's data."""

    @abstractmethod
    def refit(self, data: Frame) -> "EstimatedWeights":
        """The same kind of weights, for other data."""


SamplingWeights: TypeAlias = str | EstimatedWeights | None


@dataclass(frozen=True, eq=False)
class WeightedRows:
    """The weights of the subjects that a model was fitted to.

    Attributes:
        columns: The columns that decide a row's weight, or that it has none.
        id: The one among them that names the subject, if subjects may have several rows.
        index: The labels of all the rows of the data.
        fingerprints: A hash of each of those rows' values in `columns`.
        subjects: Each of those rows' place among the subjects, or -1 if it has no weight.
        by_subject: The weights.
        estimation: Their estimation, with each subject as its own unit.
    """

    columns: tuple[str, ...]
    id: str | None
    index: pd.Index
    fingerprints: np.ndarray
    subjects: Ints
    by_subject: Floats
    estimation: Estimation

    def by_row(self, by_subject: Floats) -> Floats:
        """The values along the last axis for each row of the data, or NaN if it has no weight."""
        return np.where(self.subjects >= 0, by_subject[..., self.subjects], np.nan)

    def subjects_in(self, frame: pd.DataFrame) -> Ints:
        """`subjects` for a table that has all of these rows in any order, or some of them."""
        if absent := absent_columns(frame, self.columns):
            raise InputError(
                f"The weights rest on {listing(absent)}, not in the data. {_SAME_DATA}"
            )
        theirs = fingerprint([series(frame, name) for name in self.columns])
        if np.array_equal(theirs, self.fingerprints):
            return self.subjects
        places = _places(theirs, self.fingerprints, repeats=self.id is not None)
        problem = f"The weights were estimated from other data, with other {listing(self.columns)}"
        refuse_rows(places < 0, frame.index, problem, _SAME_DATA)
        # With a few factors for covariates, a smaller cohort of other people has no unknown values.
        if self.id is None and len(frame) < len(self.index) and not self._labels(frame, theirs):
            raise InputError(
                f"The weights are for {len(self.index):,} rows, and the index does not show that "
                f"these {len(frame):,} are among them. {_SAME_DATA}"
            )
        return self.subjects[places]

    def _labels(self, frame: pd.DataFrame, theirs: np.ndarray) -> bool:
        """Whether each row of a table has the values that its label, or that position, had."""
        labelled = theirs + _hashed(frame.index)
        return any(
            (_places(labelled, self.fingerprints + _hashed(index), repeats=False) >= 0).all()
            for index in (self.index, pd.RangeIndex(len(self.index)))
        )


@dataclass(frozen=True, eq=False)
class Matched:
    """Estimated weights, with the subject in each row of a table, or -1 where there is none.

    Attributes:
        remarks: What the summary of a weighted model must say about them.
        with_dropout: From a `Cohort` of that table to one whose weights allow for dropout too.
        where: The condition that chose the rows from which the weights were estimated.
    """

    source: WeightedRows
    frame: pd.DataFrame
    subjects: Ints
    remarks: tuple[str, ...]
    with_dropout: Callable[[Any], Any]
    where: str | None

    def narrow(self, selection: Selection) -> Selection:
        """A model's selection of rows, less those that the weights' own condition left out."""
        frame = selection.frame
        unweighted = self.subjects[selection.positions(np.arange(len(frame)))] < 0
        if self.where is None or not unweighted.any():
            return selection
        if unweighted.all():
            raise InputError(
                f"None of these {len(frame):,} rows has a weight, since the weights are for those "
                f"with {self.where}. {_SAME_DATA}"
            )
        left_out = failing(parse_condition(self.where), Scope(frame, frame.index))
        return selection.without({why: rows & unweighted for why, rows in left_out.items()})

    def weights(self) -> Floats:
        return np.append(self.source.by_subject, np.nan)[self.subjects]

    def estimation(self, rows: Ints, id: str | None, cluster: str | None) -> Estimation:
        """The estimation for the rows of a model, which has these columns of subjects and clusters.

        A row that the model leaves out has still moved the weights, together with its cluster.
        """
        whole, own = self.source.estimation, self.subjects[rows]
        weighted = np.flatnonzero(self.subjects >= 0)
        if (name := id if cluster is None else cluster) is None:
            if self.source.id is not None and np.bincount(own).max() > 1:
                raise InputError(
                    f"Subjects have several rows, so give the model id={self.source.id!r} too."
                )
            return whole if np.array_equal(own, np.arange(len(whole.key))) else whole[own]
        codes, labels = pd.factorize(series(self.frame, name))
        # A subject with no label in this table is a unit of its own.
        units = len(labels) + np.arange(len(whole.key))
        weighted = weighted[codes[weighted] >= 0]
        units[self.subjects[weighted]] = codes[weighted]
        problem = f"A subject's rows lie in several of {name!r}"
        remedy = "Give each subject one cluster, such as its first."
        refuse_rows(units[own] != codes[rows], self.frame.index[rows], problem, remedy)
        units = np.unique(units, return_inverse=True)[1]
        moves: Floats = np.column_stack(
            [np.bincount(units, column) for column in whole.moves.T]
        ).astype(np.float64, copy=False)
        return Estimation(whole.slopes[own], moves[units[own]], moves.T @ moves, whole.key[own])

    def check_subjects(self, id: str | None) -> None:
        """Those who live longer have more rows, so a model of the rows gives biased weights."""
        if id is None or self.source.id is not None:
            return
        if series(self.frame, id).iloc[self.subjects >= 0].dropna().duplicated().any():
            raise InputError(
                f"Values of {id!r} have several rows, which the weights counted as several "
                f"subjects. Give id={id!r} for both the weights and the model."
            )


def fingerprint(columns: Sequence[pd.Series]) -> np.ndarray:
    """A hash of each row's values in some columns, whatever type of number they are stored as."""
    hashes = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in columns:
        if column.dtype.kind in "biuf":
            numbers = as_floats(column) + 0.0
            # NaNs, like the two zeros, can differ in their bits.
            numbers[np.isnan(numbers)] = np.nan
            hashes += numbers.view(np.uint64)
        else:
            hashes += _hashed(column)
        hashes = pd.util.hash_array(hashes)
    return hashes


def _hashed(labels: pd.Index | pd.Series) -> np.ndarray:
    return pd.util.hash_pandas_object(labels, index=False).to_numpy()


def _places(wanted: np.ndarray, known: np.ndarray, *, repeats: bool) -> Ints:
    """Where each wanted key is among the known, or -1. Without `repeats`, each serves only once."""
    order, asked = np.argsort(known), np.argsort(wanted, kind="stable")
    keys = wanted[asked]
    at = np.searchsorted(known[order], keys)
    if not repeats:
        at += np.arange(len(keys)) - np.searchsorted(keys, keys)
    found = order[at.clip(max=len(known) - 1)]
    places = np.empty(len(keys), dtype=np.int64)
    places[asked] = np.where((at < len(known)) & (known[found] == keys), found, -1)
    return places
