"""Censored quantile regression beside R's quantreg."""

from dataclasses import replace
from functools import partial

import numpy as np

import survquant as sq
from benchmarks.harness import Case, Limit, peak_bytes, r_peer, timed
from benchmarks.penalised import scqr

PAIRS = 'summary(crq(f, data = d, method = "Portnoy"), c(0.2, 0.5), R = 200, bmethod = "xy-pair")'


def cohort(n, covariates, **design):
    simulation = sq.simulate.cohort(n, covariates, **design)
    return f"Surv(log(time), event) ~ {simulation.terms}", simulation.data


def case(work, formula, data, code, peer_name, target=None, **options):
    ours = timed(lambda: sq.quantile_regression(formula, data, **options).table())
    peer = r_peer(code, data, packages="survival quantreg", setup=f"f <- {formula}")
    return Case(work, ours, f"R `crq` {peer_name}", peer, target)


def crq(method):
    return f'crq(f, data = d, method = "{method}")'


def targets():
    for n, target in ((153, 5), (1000, 15)):
        work = f"Quantiles 0.2 and 0.5, 200 replicates, n = {n:,}, p = 5"
        peer = (PAIRS, "Portnoy, pairs bootstrap", target)
        row = case(work, *cohort(n, 5), *peer, taus=[0.2, 0.5], replicates=200)
        yield replace(row, page=n == 153)  # at both sizes, scqr's bootstrap is slower than crq's
    n = 20_000
    process = {"taus": np.arange(1, 81) / 100, "replicates": 0}
    large = cohort(n, 10)
    yield case(
        "Process to 0.8, n = 20,000, p = 10", *large, crq("Portnoy"), "Portnoy", 50, **process
    )
    for method, name, step, target in (
        ("portnoy", "Portnoy", 1 / (5 + 3 * n**0.4), 30),
        ("peng-huang", "PengHuang", 1 / (2 * n**0.7), 150),
    ):
        grid = np.arange(1 / n, 1 - 1 / n, step)
        options = {"method": method, "grid": grid, "taus": grid[-1], "replicates": 0}
        work = f"`{method}` over all of R's default grid, n = 20,000, p = 10"
        yield case(work, *large, crq(name), name, target, **options)
    work = "Quantile 0.1 with intervals, n = 71,706, p = 12, 15% events"
    long = cohort(71_706, 12, censoring=0.85)
    row = case(work, *long, crq("Portnoy"), "Portnoy, no intervals", 12, taus=0.1)
    yield row
    # The fit and 20 replicates are timed, and scaled to the fit and our 500.
    code = "scqrGaussInf(x, log(d$time), d$event, seq(0.01, 0.1, 0.01), 20)"
    peer = partial(scqr, "scqr.cpp", code, long[1].filter(regex="^(time|event|x)"), 501 / 21)
    yield Case(work, row.ours, "`scqr`, scaled", peer, page=True)


def large_cohorts():
    seconds = {}

    def timer(n, **options):
        formula, data = cohort(n, 10)
        options = {"taus": np.arange(1, 8) / 10, "replicates": 0} | options
        return timed(lambda: sq.quantile_regression(formula, data, **options).table())

    def fit(n):
        return seconds.get(n) or seconds.setdefault(n, timer(n)())

    def peer(n):
        code = "scqrGauss(x, log(d$time), d$event, seq(0.01, 0.7, 0.01))"
        return scqr("scqr.cpp", code, cohort(n, 10)[1].filter(regex="^(time|event|x)"))

    for n, target in ((200_000, 6), (1_000_000, 4)):
        work = f"Exact process to 0.7, n = {n:,}, p = 10"
        yield Case(work, partial(fit, n), "`scqr`, grid 0.01", partial(peer, n), target, page=True)
    work = "Exact process, 20,000 to 200,000 rows"
    yield Limit(work, lambda: fit(200_000) / fit(20_000), "× time", 14, page=True)
    work = "A fit with 500 replicates over one with none, n = 1,000,000"
    yield Limit(work, lambda: timer(10**6, replicates=500)() / fit(10**6), "× time", 5, page=True)
    formula, data = cohort(200_000, 10)
    years = data.assign(time=np.ceil(data.time / 365))
    tied = timed(lambda: sq.quantile_regression(formula, years, taus=0.7, replicates=0).table())
    yield Case("Exact process to 0.7, n = 200,000, p = 10, times in whole years", tied)


def awkward():
    options = {"taus": [0.05, 0.5], "replicates": 0}
    formula, data = cohort(5000, 6)
    for name, inputs in {
        "p = 6": (formula, data),
        "times in whole years": (formula, data.assign(time=np.ceil(data.time / 365))),
        "a tenth of x2 missing": (formula, data.assign(x2=data.x2.mask(data.index % 10 == 0))),
        "90% censoring": cohort(5000, 6, censoring=0.9),
        "p = 60": cohort(5000, 60),
    }.items():
        yield case(
            f"No intervals, n = 5,000, {name}", *inputs, crq("Portnoy"), "Portnoy", **options
        )


def questions():
    for n in (150, 5000, 100_000):
        formula, data = cohort(n, 6, whole_days=True, seed=1)
        fit_defaults = partial(sq.quantile_regression, formula, data)
        yield Case(f"Default taus and intervals, n = {n:,}, p = 6", timed(fit_defaults))
        fit = fit_defaults()
        yield Case(f"Predict every row, n = {n:,}", timed(partial(fit.predict, data)))
        yield Case(f"Coefficient plot, n = {n:,}", timed(lambda f=fit: f.plot()._repr_png_()))


def memory():
    formula, data = cohort(200_000, 20)
    fit = partial(sq.quantile_regression, formula, data, taus=0.05, replicates=0)
    return peak_bytes(fit) / (8 * 21 * len(data))


def cases():
    yield from large_cohorts()
    yield from targets()
    yield Limit(
        "Exact quantile fit, memory over design matrix, n = 200,000, p = 20",
        memory,
        "×",
        4,
        page=True,
    )
    yield from awkward()
    yield from questions()
