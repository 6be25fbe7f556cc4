"""The quantile forest beside R's grf."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

import survquant as sq
from benchmarks.harness import Case, Limit, peak_bytes, r_peer, timed

_SETUP = 'X <- as.matrix(d[grep("^x", names(d))])'
_GROW = "survival_forest(X, d$time, d$event, num.trees = {}, fast.logrank = {})"


def _cohort(n: int, p: int, censoring: float = 0.3) -> pd.DataFrame:
    return sq.simulate.cohort(n, p, whole_days=True, censoring=censoring).data


def _grow(data: pd.DataFrame, trees: int = 500) -> object:
    names = [name for name in data if name.startswith("x")]
    formula = f"Surv(time, event) ~ {' + '.join(names[:10])}"
    return sq.quantile_forest(formula, data, features=names[10:], trees=trees)


def _fit(
    work: str, data: pd.DataFrame, trees: int = 500, fast: bool = True, target: float | None = None
) -> Case:
    peer = r_peer(_GROW.format(trees, str(fast).upper()), data, packages="grf", setup=_SETUP)
    name = "R `grf`, fast" if fast else "R `grf`"
    ours = timed(lambda: _grow(data, trees).table())
    return Case(f"Quantile forest, {work}, {trees} trees", ours, name, peer, target)


def _uses(n: int) -> Iterator[Case]:
    data = _cohort(n, 10)
    fit, days = _grow(data), np.arange(100, 1001, 100)
    setup = f"{_SETUP}; fit <- {_GROW.format(500, 'TRUE')}"
    code = "predict(fit, X, failure.times = seq(100, 1000, 100))"
    peer = r_peer(code, data, packages="grf", setup=setup)
    ours = timed(lambda: fit.predict_survival(data, days))
    yield Case(f"Forest curves, n = {n:,}", ours, "R grf", peer)
    yield Case(f"Forest percentiles, n = {n:,}", timed(lambda: fit.predict(data)))
    yield Case(f"Forest importance plot, n = {n:,}", timed(fit.plot))


def cases() -> Iterator[Case | Limit]:
    medium, large = _cohort(5_000, 10), _cohort(100_000, 10)
    yield _fit("n = 5,000, p = 10", medium, fast=False, target=2)
    yield replace(_fit("n = 5,000, p = 10", medium, target=2), page=True)
    yield _fit("n = 150, p = 5", _cohort(150, 5))
    yield _fit("n = 150, p = 5,000", _cohort(150, 5_000))
    yield _fit("n = 2,000, 90% censored", _cohort(2_000, 10, 0.9))
    yield Case("Quantile forest, n = 100,000, 100 trees", timed(lambda: _grow(large, 100)))
    for n in (150, 2_000):
        yield from _uses(n)

    def growth() -> float:
        return timed(lambda: _grow(large, 100))() / timed(lambda: _grow(large[:10_000], 100))()

    def memory() -> float:
        return peak_bytes(lambda: _grow(large)) / (len(large) * 10 * 8)

    yield Limit("Quantile forest growth, 10,000 to 100,000 rows", growth, "×", 13)
    yield Limit("Quantile forest memory over its design, with 500 trees", memory, "×", 4)
