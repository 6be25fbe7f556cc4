"""Penalised models and the smoothed process, beside adelie, R's glmnet and scqr.

adelie needs NumPy 1, so ADELIE_PYTHON may name the interpreter of another environment. scqr is not
a package: SCQR_SOURCE names the folder with its `scqr.cpp` and `hdscqr.cpp`, which Rcpp compiles.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import survquant as sq
from benchmarks.harness import AbsentPeerError, Case, Limit, peak_bytes, r_peer, timed

FORMULA = "Surv(log(time), event) ~ 1"
MATRIX = "x <- scale(as.matrix(d[, -(1:2)]))"
_ADELIE = """
import sys, time, numpy as np
try:
    import adelie
except ImportError:
    sys.exit(77)
data, runs = np.load(sys.argv[1]), []
for _ in range(3):
    start = time.perf_counter()
    x = np.asfortranarray((data[:, 2:] - data[:, 2:].mean(axis=0)) / data[:, 2:].std(axis=0))
    model = adelie.glm.cox(np.zeros(len(x)), data[:, 0].copy(), data[:, 1].copy())
    adelie.grpnet(x, model, alpha=0.5, min_ratio=0.05, early_exit=False, progress_bar=False)
    runs.append(time.perf_counter() - start)
print(min(runs))
"""


def study(n, width):
    """Ten of the features act, and 30% of the times are censored."""
    random, ids = np.random.default_rng(0), [f"p{at}" for at in range(n)]
    x = random.standard_normal((n, width))
    time, end = random.exponential(np.exp(-0.4 * x[:, :10].sum(axis=1))), random.exponential(2.5, n)
    data = pd.DataFrame({"time": np.minimum(time, end), "event": (time <= end) * 1, "id": ids})
    return data, pd.DataFrame(x, ids, [f"g{at}" for at in range(width)], copy=False)


def joined(data, features):
    return data.join(features, on="id").drop(columns="id")


def adelie(table):
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder) / "data.npy", table.to_numpy(float))
        python = os.environ.get("ADELIE_PYTHON", sys.executable)
        run = subprocess.run([python, "-c", _ADELIE, file], capture_output=True, text=True)
    if run.returncode == 77:
        raise AbsentPeerError("adelie")
    run.check_returncode()
    return float(run.stdout.split()[-1])


def scqr(file, code, table, scale=1):
    if not (folder := os.environ.get("SCQR_SOURCE")):
        raise AbsentPeerError("scqr")
    setup = f"""{MATRIX}
    lines <- readLines("{Path(folder, file).as_posix()}")
    sourceCpp(code = paste(lines[!grepl("cpp11", lines)], collapse = "\\n"))"""
    options = {"packages": "Rcpp RcppArmadillo", "setup": setup, "scale": scale}
    # With more BLAS threads, scqr is many times slower.
    return r_peer(code, table, **options, environment={"OPENBLAS_NUM_THREADS": "1"})()


def targets():
    for n, width in ((300, 20_000), (5_000, 2_000)):
        data, features = study(n, width)
        fit = partial(sq.penalised, FORMULA, data, features, id="id")
        largest = fit(penalty=0.2).path()["penalty"].max()
        ours = timed(lambda fit=fit, least=0.05 * largest: fit(penalty=least).path())
        work = f"Elastic-net Cox, 100 penalties, {n:,} × {width:,}"
        yield Case(work, ours, "adelie", partial(adelie, joined(data, features)), 2, page=True)

    data, features = study(300, 20_000)
    # With its default path, down to 0.01 of the largest penalty, glmnet takes minutes.
    code = """cv.glmnet(x, Surv(d$time, d$event), family = "cox", alpha = 0.5, nfolds = 5,
      lambda.min.ratio = 0.05)"""
    peer = r_peer(code, joined(data, features), packages="survival glmnet", setup=MATRIX)
    ours = timed(partial(sq.penalised, FORMULA, data, features, id="id"))
    yield Case(
        "Elastic-net Cox, tuned, 300 × 20,000", ours, "R `cv.glmnet`, 5 folds", peer, 4, page=True
    )

    data, features = study(300, 5_000)
    # Of five folds at 20 penalties, one fold is timed at every fourth penalty.
    code = """for (size in exp(seq(log(0.01), log(0.2), length.out = 20))[c(3, 7, 11, 15, 19)])
      SqrLasso(x[1:240, ], d$event[1:240], log(d$time[1:240]), size, seq(0.1, 0.7, 0.05),
               0.5 * (log(5000) / 300)^0.25)"""
    peer = partial(scqr, "hdscqr.cpp", code, joined(data, features), 20)
    ours = timed(partial(sq.penalised, FORMULA, data, features, id="id", model="quantile"))
    name = "`scqr`, 5 folds of 20 penalties, scaled"
    yield Case("Penalised quantile process, tuned, 300 × 5,000", ours, name, peer, 30, page=True)

    table = joined(*study(20_000, 100))
    formula = f"Surv(log(time), event) ~ {' + '.join(table.columns[2:])}"
    options = {"method": "smoothed", "taus": np.arange(1, 8) / 10, "grid": 0.01, "replicates": 0}
    ours = timed(lambda: sq.quantile_regression(formula, table, **options).table())
    code = "scqrGauss(x, log(d$time), d$event, seq(0.01, 0.7, 0.01))"
    work = "`smoothed` to 0.7, n = 20,000, p = 100, grid 0.01"
    yield Case(work, ours, "`scqr`", partial(scqr, "scqr.cpp", code, table), 3, page=True)


def memory():
    data, features = study(153, 442_613)
    with tempfile.TemporaryDirectory() as folder:
        features.T.rename_axis("probe").to_parquet(file := Path(folder) / "features.parquet")
        del features
        return peak_bytes(partial(sq.penalised, FORMULA, data, file, id="id")) / 1e9


def cases():
    yield from targets()
    yield Limit("Memory of a tuned elastic net, from a file of 153 × 442,613", memory, " GB", 1)
    data, features = study(300, 5_000)
    fit = sq.penalised(FORMULA, data, features, id="id")
    yield Case("Penalised Cox, 300 × 5,000: stability", timed(fit.stability))
    yield Case("Penalised Cox, 300 × 5,000: confirm", timed(fit.confirm))
    yield Case("Penalised Cox, 300 × 5,000: validate", timed(fit.validate))
