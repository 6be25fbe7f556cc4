"""Reading clinical tables and feature matrices, beside pandas and pyarrow."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import survquant as sq
from benchmarks.harness import Case, timed
from survquant.io.features import open_features


def clinical(n: int) -> pd.DataFrame:
    rng = np.random.default_rng(n)
    return pd.DataFrame(
        {
            "id": [f"P{at}" for at in range(n)],
            "time": rng.exponential(500, n).round(1),
            "event": rng.integers(0, 2, n),
            "age": rng.integers(30, 90, n),
            "arm": rng.choice(["drug", "placebo"], n),
            **{f"x{at}": rng.normal(size=n).round(4) for at in range(5)},
        }
    )


def read_features(path: Path, ids: list[str]) -> int:
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return sum(pool.map(lambda load: len(load()[0]), open_features(path, ids).chunks()))


def cases() -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for n in (150, 5_000, 1_000_000):
            clinical(n).to_csv(path, index=False)
            ours, peer = timed(partial(sq.read_table, path)), timed(partial(pd.read_csv, path))
            work = f"CSV table, n = {n:,}, 10 columns"
            yield Case(work, ours, "pandas `read_csv`", peer, page=n == 1_000_000)

        ids = [f"S{at}" for at in range(153)]
        values = np.random.default_rng(0).beta(2, 5, (len(ids), 100_000)).round(6)
        names = [f"cg{at:08}" for at in range(values.shape[1])]
        pyarrow.csv.write_csv(pa.table([names, *values], ["probe", *ids]), path)
        ours, peer = (
            timed(partial(read_features, path, ids)),
            timed(partial(pyarrow.csv.read_csv, path)),
        )
        yield Case("Text matrix, 153 × 100,000", ours, "pyarrow `read_csv`", peer)
