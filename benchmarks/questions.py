"""The epidemiologist's questions, each from the formula on, beside the nearest work in R."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import pandas as pd

import survquant as sq
from benchmarks.harness import Case, Limit, peak_bytes, r_peer, timed

RIGHT = "Surv(time, event)"
LARGE = 71_706


def _cohort(n: int, p: int, **options: float) -> tuple[str, pd.DataFrame]:
    simulation = sq.simulate.cohort(n, p, whole_days=True, **options)
    age = np.random.default_rng(0).uniform(45, 79, n)
    return simulation.terms, simulation.data.assign(age=age)


def _fit(terms: str, data: pd.DataFrame, replicates: int = 500):
    formula = f"Surv(log(time), event) ~ {terms}"
    return sq.quantile_regression(formula, data, taus=0.1, replicates=replicates)


def _questions(terms: str, data: pd.DataFrame) -> dict[str, Callable[[], object]]:
    """What each question adds to a fit, once the model's curves have been resampled."""
    fit = cache(lambda: _fit(f"{terms.replace('x2', 'rcs(x2)')} + x1:x3", data))
    curves = cache(lambda: fit().adjusted_curves("x1"))
    people, time = data.head(1_000), data["time"].median() / 2
    return {
        "Dose-response": lambda: fit().dose_response("x2").table(simultaneous=True),
        "Interaction": lambda: fit().interaction("x1", "x3").table(),
        "Two more adjusted curves": lambda: fit().adjusted_curves("x3").table(),
        f"Survival of {len(people):,} people": lambda: fit().predict_survival(people, time),
        "Plot of adjusted curves": lambda: curves().plot().draw_without_rendering(),
    }


def _from_the_formula(label: str, terms: str, data: pd.DataFrame, peers: bool) -> Iterator[Case]:
    # R has no curves averaged over a quantile fit, so its side is the fit and a bootstrap alone.
    crq = f"crq({RIGHT} ~ {terms}, data = d, method = 'Portnoy')"
    code = f"summary({crq}, c(0.05, 0.1), R = 20)"
    peer = r_peer(code, data, packages="survival quantreg", scale=25) if peers else None
    name = "R crq, bootstrap (20 replicates, scaled to 500)" if peers else ""

    def ages() -> object:
        return sq.attained_age(f"{RIGHT} ~ {terms}", data, age="age", unit="days", taus=0.1).table()

    curves = timed(lambda: _fit(terms, data).adjusted_curves("x1").table(), warm=peers)
    yield Case(f"Fit and adjusted curves with bands, {label}", curves, name, peer)
    yield Case(f"Attained age, {label}", timed(ages, warm=peers), name, peer)


def _unconditional(label: str, terms: str, data: pd.DataFrame) -> Case:
    def ours() -> object:
        return sq.unconditional_quantile_regression(f"{RIGHT} ~ {terms}", data, taus=0.05).table()

    code = f"""w <- rexp(nrow(d)); curve <- survfit({RIGHT} ~ 1, d, weights = w, se.fit = FALSE)
        at <- quantile(curve, 0.05); d$y <- residuals(curve, times = at)
        lm(y ~ {terms}, d, weights = w)"""
    name = "R survfit, its residuals and lm (one replicate, scaled to 500)"
    return Case(f"Unconditional, {label}", timed(ours), name, r_peer(code, data, scale=500))


def cases() -> Iterator[Case | Limit]:
    large = _cohort(LARGE, 11, censoring=0.85, fixed_end=True)
    for terms, data in (_cohort(150, 4), _cohort(5_000, 10), large):
        label = f"n = {len(data):,}"
        yield from _from_the_formula(label, terms, data, peers=len(data) < LARGE)
        yield _unconditional(label, terms, data)
        for work, call in _questions(terms, data).items():
            yield Case(f"{work}, {label}", timed(call))
    terms, data = _cohort(5_000, 10)
    awkward = {
        "tied in years": (terms, data.assign(time=np.ceil(data["time"] / 365))),
        "missing values": (terms, data.assign(x2=data["x2"].mask(data.index % 9 == 0))),
        "90% censored": _cohort(5_000, 10, censoring=0.9),
        "p = 60": _cohort(5_000, 60),
    }
    for label, (terms, data) in awkward.items():
        yield _unconditional(f"{label}, n = 5,000", terms, data)
        curves = timed(lambda t=terms, d=data: _fit(t, d, 50).adjusted_curves("x1"), warm=False)
        yield Case(f"Fit and adjusted curves, 50 replicates, {label}, n = 5,000", curves)

    def memory() -> float:
        return peak_bytes(lambda: _fit(*large, 20).adjusted_curves("x1")) / 1e6

    yield Limit(f"Memory of a fit and its adjusted curves, n = {LARGE:,}", memory, " MB", 200)
