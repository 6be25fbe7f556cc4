"""Matching the samples of a feature matrix to the rows of a cohort, by ID and never by position."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from survquant.arrays import Ints
from survquant.errors import InputError, listing

_BARCODE = re.compile(r"TCGA[-._](\w\w)[-._](\w{4})(?:[-._](\d\d).*)?", re.IGNORECASE)
# Primary solid tumour, and primary blood cancer from blood or marrow. A bare patient has no type.
_PRIMARY_TYPES = {"01", "03", "09", None}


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
    """

    rows: Ints
    samples: Ints
    without_features: tuple[str, ...]
    without_outcome: tuple[str, ...]
    not_primary: int = 0
    replicates: int = 0

    def notes(self) -> list[str]:
        """What was left out, in sentences that hold counts and no IDs."""
        counts = {
            "Patients left out for having no features": len(self.without_features),
            "Samples left out for matching no patient": len(self.without_outcome),
            "TCGA barcodes left out as not primary tumours": self.not_primary,
            "TCGA barcodes left out as a patient's further primary tumour samples": self.replicates,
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


def tcga_patient(label: str) -> str | None:
    """The patient's barcode within a TCGA barcode, or None for any other label."""
    found = _BARCODE.fullmatch(label)
    return f"TCGA-{found[1]}-{found[2]}".upper() if found else None


def is_primary(label: str) -> bool:
    """False only for a TCGA barcode of something other than a primary tumour."""
    found = _BARCODE.fullmatch(label)
    return not found or found[3] in _PRIMARY_TYPES


def share_known(labels: pa.Array, ids: pa.Array) -> float:
    """The share of the labels that name a patient of the cohort."""
    known = ids.filter(pc.not_equal(ids, ""))
    if patients := {tcga_patient(label) for label in _barcodes(ids)} - {None}:
        barcodes = _barcodes(labels)
        count = sum(tcga_patient(label) in patients for label in barcodes)
        if count:
            return count / len(labels)
    return pc.mean(pc.is_in(labels, known)).as_py() or 0.0


def _barcodes(labels: pa.Array) -> list[str]:
    return labels.filter(pc.starts_with(pc.ascii_upper(labels), "TCGA")).to_pylist()


def find_samples(candidates: Sequence[pa.Array], ids: pa.Array) -> int:
    """Which of a matrix's lists of labels holds the sample IDs."""
    shares = [share_known(labels, ids) for labels in candidates]
    if not any(shares):
        seen = "; ".join(listing(labels[:3].to_pylist()) for labels in candidates if len(labels))
        raise InputError(
            f"No sample of the features matches an ID. The IDs begin {listing(ids[:3].to_pylist())}"
            f", and the features' labels begin {seen or 'with nothing'}. IDs match as text, so 007 "
            "is not 7: read the table with read_table, and check the ID column."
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
    cohort, matrix = ids.to_pylist(), labels.to_pylist()
    _refuse_repeats(cohort, "the ID column", "Keep one row for each patient.")
    rows, rows_not_primary, further_rows = _one_per_patient(cohort)
    wanted = [label for label in matrix if (tcga_patient(label) or label) in rows]
    _refuse_repeats(wanted, "the features", "Keep one sample for each patient, or average them.")
    samples, not_primary, further = _one_per_patient(matrix)
    pairs = sorted((row, samples[patient]) for patient, row in rows.items() if patient in samples)
    if not pairs:
        raise InputError(
            "No patient has a primary tumour (TCGA sample type 01, 03 or 09) on both sides. To use "
            "another type, keep those samples alone and cut their barcodes to 12 characters."
        )
    matched = np.array(pairs, dtype=np.int64)
    unnamed = ("",) * cohort.count("")
    return SampleMatch(
        rows=matched[:, 0].copy(),
        samples=matched[:, 1].copy(),
        without_features=tuple(cohort[at] for key, at in rows.items() if key not in samples)
        + unnamed,
        without_outcome=tuple(matrix[at] for key, at in samples.items() if key not in rows),
        not_primary=rows_not_primary + not_primary,
        replicates=further_rows + further,
    )


def _one_per_patient(labels: list[str]) -> tuple[dict[str, int], int, int]:
    """Each patient's position, and the numbers of barcodes that were not primary or not first."""
    chosen: dict[str, int] = {}
    not_primary = further = 0
    for at, label in sorted(enumerate(labels), key=lambda item: item[1].upper()):
        patient = tcga_patient(label)
        if not is_primary(label):
            not_primary += 1
        elif patient in chosen:
            further += 1
        elif label:
            chosen[patient or label] = at
    return chosen, not_primary, further


def _refuse_repeats(labels: list[str], where: str, remedy: str) -> None:
    if repeated := [label for label, count in Counter(labels).items() if label and count > 1]:
        raise InputError(f"IDs are repeated in {where}: {listing(repeated)}. {remedy}")
