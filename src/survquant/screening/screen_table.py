"""A screen's table, from the answers for its chunks. It can have millions of rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from survquant.errors import InputError, listing
from survquant.inference.parallel import parallel_map
from survquant.kernels.screen.statuses import Status
from survquant.screening.discovery import q_values
from survquant.screening.inputs import CHANGED
from survquant.screening.method import Method, Screened


def tabulate(
    chunks: Iterable[Screened], count: int, method: Method, places: pd.DataFrame | None
) -> tuple[pa.Array, pd.DataFrame]:
    """The features' names, and their rows for each of the method's columns in turn.

    Each chunk is copied in as it comes, while the threads work on the next ones.
    """
    described, arrays = _join(chunks, count)
    names = described["feature"].combine_chunks()
    p_values, rates = arrays["p_value"], np.empty_like(arrays["p_value"])
    list(parallel_map(lambda at: np.copyto(rates[at], q_values(p_values[at])), range(len(rates))))
    columns: dict[str, Any] = {name: array.ravel() for name, array in arrays.items()}
    labels = [code.label for code in Status]
    columns["status"] = pd.Categorical.from_codes(columns["status"], labels, validate=False)
    features = pa.chunked_array([names.cast(pa.large_string())] * len(rates)).to_pandas()
    front = {"tau": np.repeat(method.taus, count)} if method.taus else {}
    table = pd.DataFrame(front | {"feature": features} | columns, copy=False)
    table.insert(list(table).index("n"), "q_value", pd.Series(rates.ravel(), copy=False))
    if places is None and described.num_columns == 1:
        return names, table
    about = described.drop_columns("feature").to_pandas(
        types_mapper={pa.int64(): pd.Int64Dtype()}.get
    )
    if places is not None:  # a file's own positions come before an annotation's
        aligned = _align(places, features.head(count)).drop(columns=list(about), errors="ignore")
        about = pd.concat([about, aligned.reset_index(drop=True)], axis=1)
    return names, pd.concat([table, pd.concat([about] * len(rates), ignore_index=True)], axis=1)


def _join(chunks: Iterable[Screened], count: int) -> tuple[pa.Table, dict[str, np.ndarray]]:
    """All the features, and each of the table's columns as tests by features."""
    arrays: dict[str, np.ndarray] = {}
    parts, seen = [], 0
    for names, scores in chunks:
        if seen + len(names) > count:
            raise InputError(CHANGED)
        for name, column in scores.columns().items():
            if not seen:
                arrays[name] = np.empty((column.shape[1], count), column.dtype)
            arrays[name][:, seen : seen + len(names)] = column.T
        parts.append(names)
        seen += len(names)
    if seen < count:
        raise InputError(CHANGED)
    return pa.concat_tables(parts), arrays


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
