"""Accelerated failure time models beside PyPI's survival, R's survreg and lifelines."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

import survquant as sq
from benchmarks.harness import Case, Limit, peak_bytes, python_peer, r_peer, timed

RIGHT = "Surv(time, event)"


def _cohort(n: int, p: int, **options: float) -> tuple[str, pd.DataFrame]:
    simulation = sq.simulate.cohort(n, p, whole_days=True, **options)
    return simulation.terms, simulation.data


def _fit(
    work: str,
    terms: str,
    data: pd.DataFrame,
    distribution: str = "weibull",
    target: float | None = None,
) -> Case:
    formula = f"{RIGHT} ~ {terms}"
    ours = timed(lambda: sq.aft(formula, data, distribution=distribution).table())
    peer = python_peer("survival", lambda module: module.survreg(formula, data, dist=distribution))
    return Case(f"AFT, {work}", ours, "PyPI survival", peer, target)


def _predictions(n: int) -> Iterator[Case]:
    terms, data = _cohort(n, 10)
    fit = sq.aft(f"{RIGHT} ~ {terms}", data)
    setup = f"fit <- survreg({RIGHT} ~ {terms}, d)"
    for work, ours, theirs in (
        (
            "percentiles",
            lambda: fit.predict(data, [0.2, 0.5]),
            "predict(fit, d, type = 'quantile', p = c(0.2, 0.5), se.fit = TRUE)",
        ),
        (
            "survival",
            lambda: fit.predict_survival(data, 365),
            "1 - psurvreg(365, predict(fit, d, 'uquantile', TRUE, p = 0.5)$fit, fit$scale)",
        ),
    ):
        peer = r_peer(theirs, data, setup=setup)
        yield Case(f"AFT predicted {work}, n = {n:,}", timed(ours), "R survreg", peer)


def _awkward(n: int) -> Iterator[Case]:
    terms, data = _cohort(n, 10)
    yield _fit(f"90% censored, n = {n:,}", *_cohort(n, 10, censoring=0.9))
    yield _fit(f"n = {n:,}, p = 60", *_cohort(n, 60))
    yield _fit(f"tied in years, n = {n:,}", terms, data.assign(time=np.ceil(data["time"] / 365)))
    gaps = data.assign(x2=data["x2"].mask(data.index % 9 == 0))
    yield _fit(f"missing values, n = {n:,}", terms, gaps)
    low = data["time"] // 90 * 90 + 1
    high = (low + 90).where(data["event"] == 1)
    data = data.assign(low=low, high=high, start=data["time"] // 3, site=data.index % 200)
    yield Case(
        f"AFT, interval-censored, n = {n:,}",
        timed(lambda: sq.aft(f"Interval(low, high) ~ {terms}", data).table()),
        "R survreg",
        r_peer(f"survreg(Surv(low, high, type = 'interval2') ~ {terms}, d)", data),
    )
    yield Case(
        f"AFT, clustered, n = {n:,}",
        timed(lambda: sq.aft(f"{RIGHT} ~ {terms}", data, cluster="site").table()),
        "R survreg",
        r_peer(f"survreg({RIGHT} ~ {terms}, d, cluster = site)", data),
    )
    stratified = f"{RIGHT} ~ {terms} + strata(x1)"
    yield Case(
        f"AFT, a scale for each stratum, n = {n:,}",
        timed(lambda: sq.aft(stratified, data).table()),
        "R survreg",
        r_peer(f"survreg({stratified}, d)", data),
    )
    columns = {"duration_col": "time", "event_col": "event", "entry_col": "start"}
    yield Case(
        f"AFT, delayed entry, n = {n:,}",
        timed(lambda: sq.aft(f"Surv(start, time, event) ~ {terms}", data).table()),
        "lifelines",
        python_peer(
            "lifelines", lambda peer: peer.WeibullAFTFitter().fit(data, formula=terms, **columns)
        ),
    )


def cases() -> Iterator[Case | Limit]:
    for n, p in ((153, 5), (5_000, 10), (100_000, 10)):
        for distribution in ("weibull", "lognormal", "loglogistic"):
            yield _fit(f"{distribution}, n = {n:,}, p = {p}", *_cohort(n, p), distribution)
        yield from _predictions(n)
    yield from _awkward(20_000)
    terms, data = _cohort(1_000_000, 20)
    yield replace(_fit("n = 1,000,000, p = 20", terms, data, target=10), page=True)

    def fit(rows: pd.DataFrame) -> object:
        return sq.aft(f"{RIGHT} ~ {terms}", rows)

    def growth() -> float:
        tenth = data.head(100_000)
        return timed(lambda: fit(data))() / timed(lambda: fit(tenth))()

    size = len(data) * 21 * 8
    yield Limit("AFT memory over its design", lambda: peak_bytes(lambda: fit(data)) / size, "×", 4)
    yield Limit("AFT growth, 100,000 to 1,000,000 rows", growth, "×", 13)
