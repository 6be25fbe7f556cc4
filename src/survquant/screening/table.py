"""A screen's table, from the answers for its chunks. It can have millions of rows."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from survquant.errors import InputError, listing
from survquant.inference.parallel import parallel_map
from survquant.screening.discovery import q_values
from survquant.screening.method import SHARED_COLUMNS, Scores, Status


def tabulate(
    names: pa.Array, chunks: list[Scores], taus: tuple[float, ...], places: pd.DataFrame | None
) -> pd.DataFrame:
    """All the features for each of the method's columns in turn, with their annotation."""
    tests = max(len(taus), 1)
    columns = _join(chunks, tests, len(names))
    labels = [code.label for code in Status]
    columns["status"] = pd.Categorical.from_codes(columns["status"], labels, validate=False)
    features = pa.chunked_array([names.cast(pa.large_string())] * tests).to_pandas()
    front = {"tau": np.repeat(taus, len(names))} if taus else {}
    table = pd.DataFrame(front | {"feature": features} | columns, copy=False)
    if places is None:
        return table
    aligned = pd.concat([_align(places, features.head(len(names)))] * tests, ignore_index=True)
    return pd.concat([table, aligned], axis=1)


def _join(chunks: list[Scores], tests: int, features: int) -> dict[str, Any]:
    """The numeric columns. Threads fill them in place, the slow false-discovery rates first."""
    parts = {name: [getattr(chunk, name) for chunk in chunks] for name in SHARED_COLUMNS}
    parts |= {name: [chunk.extra[name] for chunk in chunks] for name in chunks[0].extra}
    columns = {name: np.empty((tests, features), arrays[0].dtype) for name, arrays in parts.items()}
    rates = np.empty((tests, features))

    def fill(task: tuple[str, int]) -> None:
        name, test = task
        np.concatenate([part[:, test] for part in parts[name]], out=columns[name][test])
        if name == "p_value":
            rates[test] = q_values(columns[name][test])

    tasks = sorted(product(parts, range(tests)), key=lambda task: task[0] != "p_value")
    list(parallel_map(fill, tasks))
    ordered = list(columns.items())
    ordered.insert(list(columns).index("n"), ("q_value", rates))
    return {name: column.ravel() for name, column in ordered}


def _align(places: pd.DataFrame, features: pd.Series) -> pd.DataFrame:
    """The annotation's filled columns, with one row for each feature."""
    aligned = places.set_index("feature").reindex(features).dropna(axis=1, how="all")
    if not aligned.shape[1]:
        raise InputError(
            f"The annotation describes none of the features. They begin {listing(features[:3])}, "
            f"and it begins {listing(places['feature'][:3])}."
        )
    return aligned
