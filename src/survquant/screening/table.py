"""A screen's table, from the answers for its chunks. It can have millions of rows."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from survquant.errors import InputError, listing
from survquant.inference.parallel import parallel_map
from survquant.screening.discovery import q_values
from survquant.screening.method import Scores, Status

_SHARED = ("estimate", "std_error", "statistic", "p_value", "n", "status")


def tabulate(
    names: pa.Array, chunks: list[Scores], taus: tuple[float, ...], places: pd.DataFrame | None
) -> pd.DataFrame:
    """All the features for each of the method's columns in turn, with their annotation."""
    tests = max(len(taus), 1)
    parts = {name: [getattr(chunk, name) for chunk in chunks] for name in _SHARED}
    parts |= {name: [chunk.extra[name] for chunk in chunks] for name in chunks[0].extra}
    columns: dict[str, Any] = dict(zip(parts, parallel_map(_join, parts.values()), strict=True))
    labels = [code.label for code in Status]
    columns["status"] = pd.Categorical.from_codes(columns["status"], labels, validate=False)
    features = pa.chunked_array([names.cast(pa.large_string())] * tests).to_pandas()
    front = {"tau": np.repeat(taus, len(names))} if taus else {}
    table = pd.DataFrame(front | {"feature": features} | columns, copy=False)
    rates = list(parallel_map(q_values, columns["p_value"].reshape(tests, -1)))
    table.insert(list(table).index("n"), "q_value", np.concatenate(rates))
    if places is None:
        return table
    aligned = pd.concat([_align(places, features.head(len(names)))] * tests, ignore_index=True)
    return pd.concat([table, aligned], axis=1)


def _join(parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([part[:, test] for test in range(parts[0].shape[1]) for part in parts])


def _align(places: pd.DataFrame, features: pd.Series) -> pd.DataFrame:
    """The annotation's filled columns, with one row for each feature."""
    aligned = places.set_index("feature").reindex(features).dropna(axis=1, how="all")
    if not aligned.shape[1]:
        raise InputError(
            f"The annotation describes none of the features. They begin {listing(features[:3])}, "
            f"and it begins {listing(places['feature'][:3])}."
        )
    return aligned
