"""Matching the samples of a feature matrix to the rows of a cohort, by ID and never by position."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from survquant.arrays import Bools, Ints
from survquant.data.selection import Selection
from survquant.errors import InputError, listing

# A patient, as in TCGA-A6-2671 or TARGET-10-PAKSWW, and then perhaps the type of the sample.
_BARCODE = re.compile(
    r"(TCGA[-._]\w\w[-._]\w{4}|TARGET[-._]\d\d[-._]\w{6})(?:[-._](\d\d).*)?", re.IGNORECASE
)
# Primary solid tumour, and primary blood cancer from blood or marrow. A bare patient has no type.
_PRIMARY_TYPES = {"01", "03", "09", None}
_PROJECTS = pa.array(["TCGA", "TARG"])


@dataclass(frozen=True)
class SampleMatch:
    """How the samples of a feature matrix pair with the rows of a cohort.

    Attributes:
        rows: The ascending positions of the cohort's rows that have features.
        samples: For each of those rows, the position of its sample in the matrix.
        without_features: The cohort's IDs that the matrix lacks.
        without_outcome: The matrix's IDs that the cohort lacks.
        not_primary: TCGA barcodes, on either side, left out as other than primary tumours.
        replicates: TCGA barcodes left out because the patient has an earlier primary tumour sample.
        incomplete: How many of `without_outcome` have a patient who was dropped before matching.
        unselected: How many samples are of patients whom `where` left out.
    """

    rows: Ints
    samples: Ints
    without_features: tuple[str, ...]
    without_outcome: tuple[str, ...]
    not_primary: int = 0
    replicates: int = 0
    incomplete: int = 0
    unselected: int = 0

    def after(self, selection: Selection, ids: pd.Series) -> "SampleMatch":
        """This match, with the samples whose patient a selection left out counted apart.

        `ids` is the column of IDs in the table that the rows were selected from.
        """
        if selection.rows is None:
            return self
        unselected = {*self._strangers(ids.iloc[selection.rows])} - {*self._strangers(ids)}
        rest = tuple(label for label in self.without_outcome if label not in unselected)
        return replace(self, without_outcome=rest, unselected=self.unselected + len(unselected))

    def among(self, patients: Any) -> "SampleMatch":
        """This match, with a count of the samples whose patient was dropped as incomplete.

        `patients` are the IDs of the cohort before its incomplete rows were dropped.
        """
        return replace(self, incomplete=len(self.without_outcome) - len(self._strangers(patients)))

    def _strangers(self, patients: Any) -> tuple[str, ...]:
        """The samples without an outcome that are of none of these patients either."""
        unmatched = _Side.of(as_text(list(self.without_outcome)))
        return unmatched.absent_from(_Side.of(as_text(patients)))

    def notes(self) -> list[str]:
        """What was left out, in sentences that hold counts and no IDs."""
        counts = {
            "Patients left out for having no features": len(self.without_features),
            "Samples left out for matching no patient": len(self.without_outcome) - self.incomplete,
            "Samples left out because their patient lacks a clinical value": self.incomplete,
            "Samples left out because their patient does not meet the condition": self.unselected,
            "TARGET or TCGA barcodes left out as not primary tumours": self.not_primary,
            "TARGET or TCGA barcodes left out as further primary tumour samples": self.replicates,
        }
        return [f"{reason}: {count:,}." for reason, count in counts.items() if count]


def as_text(labels: Any) -> pa.Array:
    """IDs or names as trimmed text: 101, 101.0 and "101" agree, and a missing one is empty."""
    if isinstance(labels, pd.MultiIndex):
        labels = labels.get_level_values(0)
    try:
        array = (
            labels
            if isinstance(labels, pa.Array | pa.ChunkedArray)
            else pa.array(labels, from_pandas=True)
        )
        if pa.types.is_floating(array.type):  # Arrow would write large ones with an exponent
            return _one_by_one(array.to_pylist())
        text = pc.utf8_trim_whitespace(array.cast(pa.string())).fill_null("")
    except (pa.ArrowException, OverflowError):  # mixed types
        return _one_by_one(labels)
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def _one_by_one(labels: Any) -> pa.Array:
    def spelled(label: Any) -> str:
        if isinstance(label, float) and label.is_integer():
            return str(int(label))
        return "" if pd.isna(label) is True else str(label).strip()

    return pa.array([spelled(label) for label in labels], pa.string())


def _barcodes(labels: pa.Array) -> dict[int, str]:
    """The labels that are TCGA or TARGET barcodes, by position."""
    places = pc.indices_nonzero(
        pc.is_in(pc.ascii_upper(pc.utf8_slice_codeunits(labels, 0, 4)), _PROJECTS)
    )
    found = zip(places.to_pylist(), labels.take(places).to_pylist(), strict=True)
    return {at: label for at, label in found if _BARCODE.fullmatch(label)}


def _patient(barcode: str) -> str:
    return re.sub("[._]", "-", _BARCODE.sub(r"\1", barcode)).upper()


def is_primary(label: str) -> bool:
    """False only for a barcode of something other than a primary tumour."""
    found = _BARCODE.fullmatch(label)
    return not found or found[2] in _PRIMARY_TYPES


def share_known(labels: pa.Array, ids: pa.Array) -> float:
    """The share of the labels that name a patient of the cohort."""
    known = ids.filter(pc.not_equal(ids, ""))
    if patients := {_patient(label) for label in _barcodes(ids).values()}:
        count = sum(_patient(label) in patients for label in _barcodes(labels).values())
        if count:
            return count / len(labels)
    return pc.mean(pc.is_in(labels, known)).as_py() or 0.0


def find_samples(candidates: Sequence[pa.Array], ids: pa.Array) -> int:
    """Which of a matrix's lists of labels holds the sample IDs."""
    shares = [share_known(labels, ids) for labels in candidates]
    if not any(shares):
        seen = "; ".join(listing(labels[:3].to_pylist()) for labels in candidates if len(labels))
        raise InputError(
            f"No sample of the features matches an ID. The IDs begin {listing(ids[:3].to_pylist())}"
            f", and the features' labels begin {seen or 'with nothing'}. IDs match as text, so 007 "
            "is not 7: check the ID column, read it with read_table, and write the IDs alike."
        )
    best, *others = sorted(range(len(shares)), key=lambda at: -shares[at])
    if others and 2 * shares[others[0]] > shares[best]:
        raise InputError(
            "The IDs match more than one of the features' row and column labels, so the samples "
            "cannot be told from the features. Give the features names that are not IDs."
        )
    return best


def match_samples(labels: pa.Array, ids: pa.Array) -> SampleMatch:
    """Pair a matrix's sample labels with a cohort's IDs."""
    _refuse_repeats(ids, "the ID column", "Keep one row for each patient.")
    cohort, matrix = _Side.of(ids), _Side.of(labels)
    wanted = labels.filter(pc.is_in(matrix.patients, cohort.counted()))
    _refuse_repeats(wanted, "the features", "Keep one sample for each patient, or average them.")
    places = pc.index_in(cohort.patients, matrix.counted()).fill_null(-1).to_numpy()
    rows = np.flatnonzero((places >= 0) & cohort.kept)
    if not len(rows):
        raise InputError(
            "No patient has a primary tumour (TCGA sample type 01, 03 or 09) on both sides. To use "
            "another type, keep those samples alone and cut their barcodes to the patient's part."
        )
    unnamed = ("",) * pc.sum(pc.equal(ids, "")).as_py()
    return SampleMatch(
        rows=rows,
        samples=np.flatnonzero(matrix.kept)[places[rows]],
        without_features=cohort.absent_from(matrix) + unnamed,
        without_outcome=matrix.absent_from(cohort),
        not_primary=cohort.not_primary + matrix.not_primary,
        replicates=cohort.replicates + matrix.replicates,
    )


@dataclass(frozen=True)
class _Side:
    """The labels of the cohort or of the matrix. `kept` marks the one used for each patient."""

    labels: pa.Array
    patients: pa.Array
    kept: Bools
    not_primary: int
    replicates: int

    @classmethod
    def of(cls, labels: pa.Array) -> "_Side":
        kept, barcodes = np.array(pc.not_equal(labels, "")), _barcodes(labels)
        if not barcodes:
            return cls(labels, labels, kept, 0, 0)
        patients, first, not_primary = labels.to_pylist(), dict[str, int](), 0
        for at, barcode in sorted(barcodes.items(), key=lambda item: item[1].upper()):
            patients[at] = _patient(barcode)
            not_primary += not is_primary(barcode)
            kept[at] = is_primary(barcode) and first.setdefault(patients[at], at) == at
        replicates = len(barcodes) - not_primary - len(first)
        return cls(labels, pa.array(patients, pa.string()), kept, not_primary, replicates)

    def counted(self) -> pa.Array:
        return self.patients.filter(self.kept)

    def absent_from(self, other: "_Side") -> tuple[str, ...]:
        absent = self.kept & ~np.array(pc.is_in(self.patients, other.counted()))
        return tuple(sorted(self.labels.filter(absent).unique().to_pylist(), key=str.upper))


def _refuse_repeats(labels: pa.Array, where: str, remedy: str) -> None:
    distinct, counts = labels.value_counts().flatten()
    repeated = distinct.filter(pc.and_(pc.greater(counts, 1), pc.not_equal(distinct, "")))
    if len(repeated):
        raise InputError(f"IDs are repeated in {where}: {listing(repeated.to_pylist())}. {remedy}")
