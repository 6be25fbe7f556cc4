"""A screen's table, from the answers for its chunks. It can have millions of rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from survquant.errors import InputError, listing
from survquant.inference.parallel import parallel_map
from survquant.io.matrices.chunks import ranges
from survquant.kernels.screen.statuses import Status
from survquant.screening.discovery import q_values
from survquant.screening.growing_columns import (
    GrowingNumbers,
    GrowingText,
    bytes_and_ends,
    for_pandas,
)
from survquant.screening.inputs import CHANGED
from survquant.screening.method import Method, Screened

_HASHED_AT_ONCE = 1 << 15


def tabulate(
    chunks: Iterable[Screened], count: int | None, method: Method, places: pd.DataFrame | None
) -> tuple[pa.Array, pd.DataFrame]:
    """The features' names, and their rows for each of the method's columns in turn.

    Each chunk is copied in as it comes, while the threads work on the next ones, and nothing is
    copied again. `count` is None if only reading the features tells how many there are.
    """
    described, columns = _join(chunks, count)
    if not described:
        return pa.array([], pa.string()), pd.DataFrame()
    names = described.pop("feature")
    tests = len(columns["p_value"]) // len(names)
    p_values, rates = columns["p_value"].reshape(tests, -1), np.empty((tests, len(names)))
    list(parallel_map(lambda at: q_values(p_values[at], rates[at]), range(tests)))
    labels = [code.label for code in Status]
    columns["status"] = pd.Categorical.from_codes(columns["status"], labels, validate=False)
    front = {"tau": np.repeat(method.taus, len(names))} if method.taus else {}
    front["feature"] = for_pandas(names, tests)
    about = {name: for_pandas(values, tests) for name, values in described.items()}
    table = pd.DataFrame(front | columns | about, copy=False)
    table.insert(list(table).index("n"), "q_value", pd.Series(rates.ravel(), copy=False))
    if places is not None:  # a file's own positions come before an annotation's
        aligned = _align(places, table["feature"].head(len(names)))
        for name in aligned.columns.difference(list(about), sort=False):
            table[name] = pd.concat([aligned[name]] * tests, ignore_index=True)
    return names.cast(pa.string()), table


def _join(chunks: Iterable[Screened], count: int | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """What describes the features, and the tests' columns, with one test after another."""
    described: dict[str, GrowingText | GrowingNumbers] = {}
    answers: dict[str, list[GrowingNumbers]] = {}
    room, seen = count or 0, 0
    for features, scores in chunks:
        for name, about in zip(features.column_names, features.columns, strict=True):
            is_text = about.type in (pa.string(), pa.large_string())
            part = about if is_text else about.to_numpy()
            if not seen:
                described[name] = GrowingText(room) if is_text else GrowingNumbers(part.dtype, room)
            described[name].extend(part)
        for name, column in scores.columns().items():
            if not seen:
                answers[name] = [GrowingNumbers(column.dtype, room) for _ in column.T]
            for growing, part in zip(answers[name], column.T, strict=True):
                growing.extend(part)
        seen += len(features)
    if count not in (None, seen):
        raise InputError(CHANGED)
    columns = {}
    for name in list(answers):
        each = [growing.finish() for growing in answers.pop(name)]
        columns[name] = each[0] if len(each) == 1 else np.concatenate(each)
    return {name: growing.finish() for name, growing in described.items()}, columns


def repeated_names(names: pd.Series) -> list[str]:
    """The names that several features share.

    A hash table of them all would be as large as the screen's table. So only those are compared
    whose bytes have the same sum under random weights.
    """
    sums = np.empty(len(names), np.uint64)
    for span in ranges(len(names), _HASHED_AT_ONCE):
        sums[span] = _weighted_sums(names.iloc[span])
    sums.sort()
    if not len(shared := sums[1:][sums[1:] == sums[:-1]]):
        return []
    parts = (names.iloc[span] for span in ranges(len(names), _HASHED_AT_ONCE))
    alike = pd.concat([part[np.isin(_weighted_sums(part), shared)] for part in parts])
    return alike[alike.duplicated()].unique().tolist()


def _weighted_sums(names: pd.Series) -> np.ndarray:
    letters, ends = bytes_and_ends(pa.array(names, pa.large_string()))
    lengths = np.diff(ends, prepend=0)
    weights = np.random.default_rng(0).integers(1 << 63, size=lengths.max(), dtype=np.uint64)
    places = np.arange(len(letters)) - np.repeat(ends - lengths, lengths)
    running = np.append(np.uint64(0), np.cumsum(weights[places] * letters))
    return running[ends] - running[ends - lengths]


def _align(places: pd.DataFrame, features: pd.Series) -> pd.DataFrame:
    """The annotation's filled columns, with one row for each feature."""
    aligned = places.set_index("feature").reindex(features).dropna(axis=1, how="all")
    if not aligned.shape[1]:
        raise InputError(
            f"The annotation describes none of the features. They begin {listing(features[:3])}, "
            f"and it begins {listing(places['feature'][:3])}."
        )
    if "position" in aligned:
        aligned["position"] = aligned["position"].round().astype("Int64")
    return aligned
