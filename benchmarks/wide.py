"""Many coefficients or groups, and how a report's time grows with its rows."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

import survquant as sq
from benchmarks.commands import write_report
from benchmarks.harness import Case, Limit, r_peer, timed

FACTOR = "Surv(time, event) ~ x1 + x2 + factor(site)"


@cache
def _report_seconds(n: int) -> float:
    study = sq.simulate.cohort(n, 5, seed=n)
    call = partial(sq.analyze, f"Surv(time, event) ~ {study.terms}", study.data)
    return timed(call, warm=n <= 20_000)()


def _growth(n: int) -> float:
    _report_seconds(20_000)  # which compiles
    return _report_seconds(10 * n) / _report_seconds(n)


def _table(formula: str, data: object) -> object:
    return sq.quantile_regression(formula, data).table()


def cases() -> Iterator[Case | Limit]:
    random = np.random.default_rng(0)
    sites = sq.simulate.cohort(5_000, 2).data
    sites["site"] = random.choice(100, len(sites), p=random.dirichlet(np.full(100, 3)))
    report = timed(partial(write_report, FACTOR, sites))
    yield Limit("Report, n = 5,000, a factor of 100 levels", report, " s", 15, page=True)
    work = "Default quantile regression with intervals"
    yield Case(f"{work}, n = 5,000, a factor of 100 levels", timed(partial(_table, FACTOR, sites)))
    study = sq.simulate.cohort(20_000, 100)
    formula = f"Surv(log(time), event) ~ {study.terms}"
    yield Case(f"{work}, n = 20,000, p = 100", timed(partial(_table, formula, study.data)))

    risks = sq.simulate.competing_risks(20_000).data.assign(site=random.integers(100, size=20_000))
    ours = timed(lambda: sq.cumulative_incidence("Surv(time, cause) ~ site", risks).gray_test())
    peer = r_peer("cuminc(d$time, d$cause, d$site)", risks, packages="cmprsk")
    yield Case("Gray's test, n = 20,000 in 100 groups", ours, "R `cmprsk`", peer, 2, page=True)

    for n in (20_000, 100_000):
        yield Limit(f"Report: ten times {n:,} rows", partial(_growth, n), "×", 14, page=n > 20_000)
