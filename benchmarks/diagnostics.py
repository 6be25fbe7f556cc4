"""The quantile diagnostics, and the scikit-learn estimators."""

from collections.abc import Iterator

import pandas as pd

import survquant as sq
from benchmarks.harness import Case, Limit, peak_bytes, timed

_CHECKS = ("effect_tests", "lack_of_fit", "worm", "crossings", "cross_validate")


def _fit(n: int, p: int, censoring: float = 0.3) -> object:
    simulation = sq.simulate.cohort(n, p, censoring=censoring, whole_days=True)
    formula = f"Surv(log(time), event) ~ {simulation.terms}"
    return sq.quantile_regression(formula, simulation.data, replicates=500 if n < 1_000 else 50)


def _checks(work: str, fit: object) -> Iterator[Case]:
    for name in _CHECKS:
        yield Case(f"{name}, {work}", timed(getattr(fit, name)))


def _learners(data: pd.DataFrame) -> Iterator[Case]:
    x, y = data.filter(regex="^x"), data[["time", "event"]]
    for model in (sq.learn.QuantileRegressor(), sq.learn.CoxRegressor()):
        work = f"{type(model).__name__}, fit and score, n = {len(data):,}"
        yield Case(work, timed(lambda model=model: model.fit(x, y).score(x, y)))


def cases() -> Iterator[Case | Limit]:
    lung = sq.quantile_regression("Surv(time, event) ~ age + sex + ecog", sq.datasets.load("lung"))

    def every_check() -> float:
        return timed(lambda: [getattr(lung, name)() for name in _CHECKS])()

    yield Limit("Every quantile diagnostic on the lung data", every_check, " s", 0.3)
    yield Case("Lack-of-fit plot, lung", timed(lung.lack_of_fit().plot))
    yield Case("Worm plot by age, lung", timed(lambda: lung.worm("age").plot()))
    yield from _checks("n = 150, p = 5", _fit(150, 5))
    yield from _checks("n = 5,000, p = 10", _fit(5_000, 10))
    yield from _checks("n = 2,000, p = 60", _fit(2_000, 60))
    yield from _checks("n = 70,000, p = 12, 85% censored", _fit(70_000, 12, 0.85))
    large = _fit(100_000, 10)
    yield from _checks("n = 100,000, p = 10", large)
    for name in ("lack_of_fit", "worm", "cross_validate"):
        check = getattr(large, name)
        yield Limit(f"{name} memory, n = 100,000", lambda c=check: peak_bytes(c) / 1e6, " MB", 200)
    for n in (150, 5_000, 100_000):
        yield from _learners(sq.simulate.cohort(n, 10).data)
    y = sq.simulate.cohort(150).data[["time", "event"]]
    x = sq.simulate.features(150, 100_000).to_numpy().T
    yield Case("ScreenSelector, 150 × 100,000", timed(lambda: sq.learn.ScreenSelector().fit(x, y)))
