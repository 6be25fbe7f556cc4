"""Small analyses that between them run every kernel, with the types that real ones give it.

A test fails if a kernel is left out.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import survquant as sq
from survquant.io.genotypes.calls import Selection
from survquant.kernels import cache
from survquant.kernels.draws import finite_spread, zero_rounding

_FORMULA = "Surv(time, event) ~ x1 + x2"
_PATIENTS = 200


def _patients() -> pd.DataFrame:
    """With tied times, and the IDs of `simulate.features`."""
    data = sq.simulate.competing_risks(_PATIENTS).data
    return data.assign(time=np.ceil(data["time"] / 30), id=[f"s{at}" for at in data.index])


def _screen(formula: str = _FORMULA, **options: Any) -> None:
    patients, features = _patients(), sq.simulate.features(_PATIENTS, 4)
    features.iloc[0] += patients["event"].to_numpy()  # a hit, whose p-value needs the far tail
    sq.screen(formula, patients, features, id="id", **options)


def report() -> None:
    """What a plain report runs after the quantile process, in the same order."""
    zero_rounding(np.ones((1, 1)), np.ones(1), np.ones(1))
    finite_spread(np.ones((2, 1)))
    sq.cox(_FORMULA, _patients()).ph_test()


def regression() -> None:
    report()
    patients = _patients()
    fit = sq.cox(_FORMULA, patients)
    fit.predict(patients.head(2))
    fit.validate(bootstrap=20)
    fit.validate(patients)
    sq.aft(_FORMULA, patients)
    patients["x1"] = patients["x1"].map({0: "a", 1: "b"})
    patients.loc[:9, ["x1", "x2"]] = np.nan
    sq.impute(_FORMULA, patients, imputations=2)


def quantile() -> None:
    patients = sq.simulate.cohort(_PATIENTS).data
    options: dict[str, Any] = {"taus": [0.2, 0.4], "replicates": 20}
    fit = sq.quantile_regression(_FORMULA, patients, **options)
    fit.predict_survival(patients.head(2), patients["time"].median())
    for method in ("exact", "peng-huang", "laplace"):
        sq.quantile_regression(_FORMULA, patients, method=method, resampling="coarse", **options)
    sq.quantile_regression(
        _FORMULA, patients, method="powell", censoring_time="censoring_time", **options
    )
    sq.unconditional_quantile_regression(_FORMULA, patients, **options)


def screen() -> None:
    _screen(ph_test=True)
    _screen(method="weighted-cox")
    _screen(interaction="x1")
    _screen_genotypes()


def competing_screen() -> None:
    for interaction in (None, "x1"):
        _screen("Surv(time, cause) ~ x1 + x2", cause=1, interaction=interaction)


def quantile_screen() -> None:
    _screen(method="quantile-score")
    _screen("Surv(time, event) ~ 1", method="quantile-adaptive")


def _screen_genotypes() -> None:
    """The score tests of a large cohort, from each form that its markers can take."""
    _screen(refit_below=0.5)
    # The files that hold dosages need libraries that may not be installed.
    list(Selection(np.arange(2), 2).calls(np.eye(2, dtype=np.float32), 0))
    patients, variants = _patients(), 4
    calls = np.random.default_rng(0).bytes(variants * _PATIENTS // 4)
    with tempfile.TemporaryDirectory() as folder:
        bed = Path(folder, "calls.bed")
        bed.write_bytes(b"\x6c\x1b\x01" + calls)
        bed.with_suffix(".fam").write_text("".join(f"0 {s} 0 0 0 0\n" for s in patients["id"]))
        bed.with_suffix(".bim").write_text(
            "".join(f"1 rs{at} 0 {at + 1} A G\n" for at in range(variants))
        )
        sq.screen(_FORMULA, patients, bed, id="id", refit_below=0.5)


def penalised() -> None:
    patients, features = _patients(), sq.simulate.features(_PATIENTS, 4)
    for model in ("cox", "quantile"):
        sq.penalised(_FORMULA, patients, features, id="id", model=model, folds=3)
    sq.quantile_regression(_FORMULA, patients, method="smoothed", taus=[0.2], replicates=20)


def forest() -> None:
    patients = _patients()
    fit = sq.quantile_forest(_FORMULA, patients, trees=20)
    fit.table()
    fit.predict(patients.head(2))


# The slowest come first, so that the cores finish together.
REHEARSALS: dict[str, Callable[[], None]] = {
    one.__name__: one
    for one in (
        quantile,
        screen,
        competing_screen,
        quantile_screen,
        penalised,
        forest,
        regression,
        report,
    )
}


def rehearse(name: str) -> None:
    """The whole work of a process, which fails unless it leaves its kernels in the cache."""
    REHEARSALS[name]()
    if cache.failures:
        sys.exit(
            f"The compiled code cannot be kept. {cache.failures[0]}. Set NUMBA_CACHE_DIR to a "
            "folder that has room and can be written to."
        )
