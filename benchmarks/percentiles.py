"""Laplace regression and Powell's estimator beside R's, then delayed entry and intervals."""

from functools import partial

import numpy as np

import survquant as sq
from benchmarks.harness import Case, Limit, peak_bytes, r_peer, timed
from benchmarks.quantile import cohort

POWELL = {"method": "powell", "censoring_time": "censoring_time", "taus": 0.4}


def fitting(formula, data, **options):
    return lambda: sq.quantile_regression(formula, data, **options).table()


def laplace_case(work, formula, data, target=None, **options):
    ours = timed(fitting(formula, data, method="laplace", replicates=0, **options))
    peer = r_peer(f"survreg({formula.replace('log(time)', 'time')}, data = d)", data)
    return Case(f"Laplace, {work}", ours, "R `survreg`", peer, target)


def laplace():
    large = cohort(71_706, 12, censoring=0.85)
    yield laplace_case("no intervals, n = 71,706, p = 12, 15% events", *large, 2, taus=0.1)
    for kind in ("auto", "sandwich"):
        fit = fitting(*large, method="laplace", taus=0.1, resampling=kind)
        yield Case(f"Laplace, `{kind}` intervals, the same cohort", timed(fit))
    for n in (150, 5000, 100_000):
        yield laplace_case(f"n = {n:,}, p = 6", *cohort(n, 6, seed=1), taus=0.25)
    formula, data = cohort(5000, 6)
    for name, inputs in {
        "times in whole years": (formula, data.assign(time=np.ceil(data.time / 365))),
        "a tenth of x2 missing": (formula, data.assign(x2=data.x2.mask(data.index % 10 == 0))),
        "90% censoring": cohort(5000, 6, censoring=0.9),
        "p = 60": cohort(5000, 60),
    }.items():
        yield laplace_case(f"n = 5,000, {name}", *inputs, taus=0.05)
    yield laplace_case("n = 5,000, a scale formula", formula, data, taus=0.25, scale="~ x1")


def powell():
    for n, replicates in ((150, 0), (150, 200), (1000, 0), (5000, 500), (100_000, 0)):
        formula, data = cohort(n, 4, fixed_end=True)
        ours = timed(fitting(formula, data, replicates=replicates, **POWELL))
        work = f"Powell, {replicates or 'no'} replicates, n = {n:,}, p = 4"
        terms = formula.partition("~")[2]
        code = f'crq(Curv(log(time), log(censoring_time), ctype = "right") ~ {terms}, data = d, '
        code += 'taus = 0.4, method = "Powell")'
        code = f"summary({code}, R = {replicates})" if replicates else code
        peer = r_peer(code, data, packages="survival quantreg") if n <= 1000 else None
        yield Case(
            work, ours, "R `crq` Powell, one start", peer, page=(n, replicates) == (150, 200)
        )


def other_censoring():
    for n in (1000, 20_000):
        formula, data = cohort(n, 6)
        terms, phase = formula.partition("~")[2], np.random.default_rng(0).random(n)
        entered = data.assign(entry=600 * phase).query("time > entry")
        fit = fitting(f"Surv(log(entry), log(time), event) ~ {terms}", entered, taus=0.25)
        yield Case(f"Delayed entry with intervals, {n:,} before truncation, p = 6", timed(fit))
        visit = 200 * (np.ceil(data["time"] / 200 - phase) + phase)
        seen = data.assign(lower=(visit - 200).clip(lower=0), upper=visit.where(data["event"] == 1))
        fit = fitting(f"Interval(log(lower), log(upper)) ~ {terms}", seen, taus=0.25)
        yield Case(f"Interval censoring with intervals, n = {n:,}, p = 6", timed(fit))


def memory(**options):
    formula, data = cohort(100_000, 20, fixed_end=True)
    return peak_bytes(fitting(formula, data, replicates=0, **options)) / (8 * 21 * len(data))


def cases():
    yield from laplace()
    yield from powell()
    yield from other_censoring()
    for name, options in (("Laplace", {"method": "laplace"}), ("Powell", POWELL)):
        measure = partial(memory, **options | {"taus": 0.05})
        yield Limit(
            f"{name}, memory over design matrix, n = 100,000, p = 20", measure, "×", 4, page=True
        )
