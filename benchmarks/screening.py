"""Screens of a methylation-sized matrix, in memory and from files, beside loops in R."""

import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import survquant as sq
from benchmarks.harness import Case, Limit, Timer, r_peer, timed

PATIENTS, SITES, SAMPLED = 153, 442_613, 5_000
PLAIN = "Surv(time, event) ~ 1"

_R_SETUP = """
y <- Surv(d$time, d$event); control <- coxph.control()
x <- as.matrix(d[grep("^cg", names(d))]); z <- as.matrix(d[grep("^x", names(d))])
"""
_R_COX = """for (j in seq_len(ncol(x)))
  coxph.fit({}, y, NULL, NULL, NULL, control, NULL, "efron", NULL, resid = FALSE)"""
_R_WEIGHTS = """
followed <- survfit(Surv(time, 1 - event) ~ 1, d); dead <- d$event == 1
w <- 1 / stepfun(followed$time, c(1, followed$surv), right = TRUE)(d$time[dead])
"""
_R_ADAPTIVE = """for (j in seq_len(ncol(x))) {
  basis <- bs(x[, j], intercept = TRUE)
  mean((basis %*% rq.fit.br(w * basis[dead, ], w * d$time[dead], 0.5)$coefficients)^2)
}"""
_R_CLUSTERS = """best <- order(-colSums(scale(x, scale = FALSE)^2))[1:1000]
survdiff(y ~ cutree(hclust(dist(scale(x[, best])), "ward.D2"), 2))"""
_R_FINE_GRAY = """for (j in seq_len(ncol(x))) crr(d$time, d$cause, x[, j])"""
_R_PERCENTILE = """for (j in seq_len(ncol(x)))
  crq(y ~ z[, 1] * x[, j], method = "PengHuang", grid = seq(0.01, 0.5, 0.01))"""
_PEAK_MEMORY = """
import resource, sys, pandas as pd, survquant as sq
table = sq.screen(sys.argv[1], pd.read_pickle(sys.argv[2]), sys.argv[3], id="id").table()
if sys.platform == "linux":  # there, the usual figure starts from the parent's
    peak = 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
else:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(peak - table.memory_usage(deep=True).sum())
"""


def peak_memory(formula: str, data: pd.DataFrame, features: Path) -> float:
    """The gigabytes that a new process needs for a screen, beyond its table."""
    data.to_pickle(patients := features.with_name("data.pickle"))
    command = [sys.executable, "-c", _PEAK_MEMORY, formula, patients, features]
    return float(subprocess.run(command, capture_output=True, check=True).stdout) / 1e9


@cache
def matrix(patients: int, count: int) -> pd.DataFrame:
    return sq.simulate.features(patients, count)


def cohort(patients: int = PATIENTS, covariates: int = 5, **options) -> pd.DataFrame:
    data = sq.simulate.cohort(patients, covariates, **options).data
    return data.assign(id=[f"s{at}" for at in range(patients)])


def ours(formula: str, data: pd.DataFrame, count: int, missing: float = 0, **options) -> Timer:
    def timer() -> float:
        features = matrix(len(data), count)
        if missing:
            features = features.mask(np.random.default_rng(0).random(features.shape) < missing)
        return timed(lambda: sq.screen(formula, data, features, id="id", **options).table())()

    return cache(timer)


def r_loop(
    data: pd.DataFrame, count: int, code: str, setup: str = "", most: int = SAMPLED, **options
) -> Timer:
    """A loop over a sample of the features, scaled up to `count` of them."""

    def timer() -> float:
        sampled = min(max(most * PATIENTS // len(data), 10), count)
        columns = matrix(len(data), sampled).T.reset_index(drop=True)
        frame = pd.concat([data.drop(columns="id"), columns], axis=1)
        return r_peer(code, frame, setup=_R_SETUP + setup, scale=count / sampled, **options)()

    return cache(timer)


def cox_loop(data: pd.DataFrame, count: int, adjusted: bool = False) -> tuple[str, Timer]:
    design = "cbind(z, x[, j])" if adjusted else "x[, j, drop = FALSE]"
    return "loop of R `coxph.fit`", r_loop(data, count, _R_COX.format(design))


def adjusted_for(covariates: int) -> str:
    return "Surv(time, event) ~ " + " + ".join(f"x{at + 1}" for at in range(covariates))


def targets() -> Iterator[Case | Limit]:
    data = cohort()
    whole, loop = partial(ours, data=data, count=SITES), cox_loop(data, SITES)
    plain = whole(PLAIN)
    yield Case("Cox screen, 153 × 442,613, in memory", plain, *loop, target=60, page=True)
    adjusted = cox_loop(data, SITES, adjusted=True)
    yield Case("Cox screen, 5 covariates", whole(adjusted_for(5)), *adjusted, target=20)
    yield Case("Weighted Cox screen", whole(PLAIN, method="weighted-cox"), *loop, target=40)
    yield Case(
        "Quantile-adaptive screen, 153 × 442,613, one τ",
        whole(PLAIN, method="quantile-adaptive", taus=[0.5]),
        "loop of R `bs` and `rq.fit.br`",
        r_loop(data, SITES, _R_ADAPTIVE, _R_WEIGHTS, packages="survival splines quantreg"),
        target=25,
        page=True,
    )
    score = whole(PLAIN, method="quantile-score", taus=[0.2, 0.35, 0.5])
    yield Case("Quantile score screen, three τ", score, *loop, target=40)

    count = SITES // 10
    tenth, peer = partial(ours, PLAIN, data, count), (loop[0], lambda: loop[1]() / 10)
    yield Limit("Screen time at ten times the features", lambda: plain() / tenth()(), "×", 11)
    for work, options in {
        "Cox, 5% missing": {"missing": 0.05},
        "weighted Cox, 5% missing": {"missing": 0.05, "method": "weighted-cox"},
        "Cox per interquartile range": {"per": "iqr"},
        "Cox with PH tests": {"ph_test": True},
        "weighted Cox beside Cox": {"method": "weighted-cox", "compare": True},
    }.items():
        yield Case(f"Screen, 153 × {count:,}: {work}", tenth(**options), *peer)


def other_questions() -> Iterator[Case]:
    """The treatment is x1, which is binary. The peers give estimates, and no corrected p-value."""
    data, count = cohort(covariates=1), SITES // 10
    data["cause"] = data["event"] * (1 + (data.index % 3 == 0))
    work, tenth = f"Screen, 153 × {count:,}", partial(ours, data=data, count=count)
    products = r_loop(data, count, _R_COX.format("cbind(z, x[, j], z * x[, j])"))
    yield Case(
        f"{work}: Cox interaction",
        tenth(PLAIN, interaction="x1"),
        "loop of R `coxph.fit`",
        products,
    )
    yield Case(
        f"{work}: interaction at the median",
        tenth(PLAIN, interaction="x1", method="quantile-score", taus=[0.5]),
        "loop of R `crq`",
        r_loop(data, count, _R_PERCENTILE, most=500, packages="survival quantreg"),
    )
    yield Case(
        f"{work}: Fine-Gray",
        tenth("Surv(time, cause) ~ 1", cause=1),
        "loop of R `crr`",
        r_loop(data, count, _R_FINE_GRAY, most=500, packages="survival cmprsk"),
    )
    for transform in ("m-value", "rank"):
        timer = tenth(PLAIN, transform=transform)
        yield Case(f"{work}: Cox, {transform}s", timer, *cox_loop(data, count))


def other_shapes() -> Iterator[Case]:
    for patients, count in ((125, 12_600), (5_000, 5_000), (100_000, 256)):
        data = cohort(patients, whole_days=True)
        work = f"Cox screen, {patients:,} × {count:,}"
        yield Case(work, ours(PLAIN, data, count), *cox_loop(data, count))
    data, count = cohort(500), 5_000
    tied, sparse = data.assign(time=np.ceil(data["time"] / 365)), cohort(500, censoring=0.9)
    for work, rows in (("heavy ties", tied), ("90% censoring", sparse)):
        yield Case(
            f"Cox screen, 500 × 5,000, {work}", ours(PLAIN, rows, count), *cox_loop(rows, count)
        )
    sites = data.assign(site=data.index % 50, entry=data["time"] * (data.index % 3) / 3)
    fit = """agreg.fit(x[, j, drop = FALSE], y, d$site, NULL, NULL, control, NULL, "efron",
      NULL, resid = FALSE)"""
    yield Case(
        "Cox screen, 500 × 5,000, 50 strata and delayed entry",
        ours("Surv(entry, time, event) ~ strata(site)", sites, count),
        "loop of R `agreg.fit`",
        r_loop(
            sites,
            count,
            f"for (j in seq_len(ncol(x))) {fit}",
            "y <- Surv(d$entry, d$time, d$event)",
        ),
    )
    wide = cohort(500, 60)
    yield Case(
        "Cox screen, 500 × 256, 60 covariates",
        ours(adjusted_for(60), wide, 256),
        *cox_loop(wide, 256, adjusted=True),
    )


def from_files(folder: Path) -> Iterator[Case | Limit]:
    data = cohort()

    @cache
    def text(count: int) -> Path:
        rounded = matrix(PATIENTS, SITES).head(count).round(4).reset_index()
        csv.write_csv(pa.table(rounded), folder / f"{count}.csv")
        return folder / f"{count}.csv"

    def against_reading() -> float:
        path = text(SITES)
        screening = timed(lambda: sq.screen(PLAIN, data, path, id="id").table())()
        return screening / timed(lambda: csv.read_csv(path))()

    @cache
    def memory(count: int) -> float:
        return peak_memory(PLAIN, data, text(count))

    yield Limit(
        "Cox screen from a text file, over pyarrow only reading it", against_reading, "×", 1.5
    )
    yield Limit(
        "Screen from a text file: process memory beyond the table",
        lambda: memory(SITES),
        " GB",
        1,
        page=True,
    )
    yield Limit(
        "Screen from a text file: that memory at ten times the features",
        lambda: memory(SITES) / memory(SITES // 10),
        "×",
        1.5,
    )


def from_anndata(folder: Path) -> Iterator[Case | Limit]:
    """Counts of which 5% are stored, sample by sample. Dense, they would take 3.2 GB."""
    patients, genes = 20_000, 20_000
    data = cohort(patients, whole_days=True)

    @cache
    def file() -> Path:
        import anndata
        from scipy import sparse

        random, stored = np.random.default_rng(0), genes // 20
        places = 20 * np.arange(stored, dtype=np.int32)
        places = places + random.integers(20, size=(patients, stored), dtype=np.int32)
        counts = 1 + random.integers(9, size=places.size, dtype=np.int8).astype(np.float32)
        cells = counts, places.ravel(), stored * np.arange(patients + 1)
        labels = data["id"], [f"g{at}" for at in range(genes)]
        axes = (pd.DataFrame(index=pd.Index(names, dtype=object)) for names in labels)
        anndata.AnnData(sparse.csr_matrix(cells), *axes).write_h5ad(folder / "counts.h5ad")
        return folder / "counts.h5ad"

    work = f"Cox screen from a sparse .h5ad, {patients:,} × {genes:,}"
    yield Case(work, timed(lambda: sq.screen(PLAIN, data, file(), id="id").table()))
    yield Limit(f"{work}: process memory", lambda: peak_memory(PLAIN, data, file()), " GB", 1)


def plots() -> Iterator[Case]:
    @cache
    def result():
        features = matrix(PATIENTS, SITES)
        places = {"chromosome": np.arange(SITES) % 22 + 1, "position": np.arange(SITES)}
        options = {"method": "weighted-cox", "compare": True}
        annotation = pd.DataFrame(places, features.index)
        return sq.screen(PLAIN, cohort(), features, id="id", annotation=annotation, **options)

    def draw(kind: str) -> None:
        result().plot(kind).savefig(io.BytesIO(), format="svg")

    yield Case("Screen summary, 442,613 features", timed(lambda: repr(result())))
    for kind in ("volcano", "qq", "manhattan", "comparison", "curves", "effects", "forest"):
        yield Case(f"Screen plot as SVG, 442,613 features: {kind}", timed(partial(draw, kind)))


def after_a_screen() -> Iterator[Case]:
    """One marker is real, since without one the splits stop early."""
    data, count = cohort(), SITES // 10

    def joint(method: str) -> float:
        features = matrix(PATIENTS, count).copy()
        features.iloc[0] += 0.3 * np.log(data["true_time"].to_numpy())
        result = sq.screen(PLAIN, data, features, id="id", method=method)
        result.joint_model(splits=1)
        start = time.perf_counter()
        result.joint_model()
        return time.perf_counter() - start

    def clusters(patients: int, count: int) -> float:
        rows, features = cohort(patients), matrix(patients, count)
        return timed(lambda: sq.cluster_samples(PLAIN, rows, features, id="id"))()

    for method in ("cox", "quantile-score"):
        yield Case(f"Joint model, 153 × {count:,}, 50 splits: {method}", partial(joint, method))
    for shape in ((PATIENTS, count), (500, 5_000)):
        work = "Clusters of samples, {:,} × {:,}".format(*shape)
        yield Case(work, partial(clusters, *shape), *r_clusters(*shape))


def r_clusters(patients: int, count: int) -> tuple[str, Timer]:
    def timer() -> float:
        columns = matrix(patients, count).T.reset_index(drop=True)
        frame = pd.concat([cohort(patients).drop(columns="id"), columns], axis=1)
        return r_peer(_R_CLUSTERS, frame, setup=_R_SETUP)()

    return "R `hclust` and `survdiff`", timer


def cases() -> Iterator[Case | Limit]:
    yield from targets()
    with tempfile.TemporaryDirectory() as folder:
        yield from from_files(Path(folder))
        yield from from_anndata(Path(folder))
    yield from plots()
    yield from after_a_screen()
    yield from other_questions()
    yield from other_shapes()
    matrix.cache_clear()
