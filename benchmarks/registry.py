"""Calls on a cohort like a registry's: factors, a spline, uneven centres, weights and dropout."""

import io
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

import survquant as sq
from benchmarks.harness import Case, Limit, python_peer, timed

CONFOUNDERS = "rcs(age) + log(crp) + stage + region"
CRUDE, TIMES = "Surv(time, event) ~ arm", [365, 730, 1500]
ADJUSTED = f"{CRUDE} + {CONFOUNDERS}"
USUAL, LARGE = 20_000, 200_000


@cache
def cohort(n: int) -> pd.DataFrame:
    """The frail are treated more often, and drop out sooner."""
    random = np.random.default_rng(n)
    age, crp = random.normal(62, 11, n).round(), random.lognormal(1, 1, n)
    stage, region = random.choice(4, n, p=[0.4, 0.3, 0.2, 0.1]), random.integers(8, size=n)
    frailty = (age - 62) / 25 + 0.3 * stage + 0.15 * np.log(crp)
    arm = 1 * (random.random(n) < special.expit(frailty - 0.5))
    time = random.weibull(1.25, n) * 900 * np.exp(0.3 * arm - frailty)
    end = np.minimum(random.exponential(2500 * np.exp(-frailty / 2)), 3000)
    factors = {
        "stage": pd.Categorical.from_codes(stage, ["I", "II", "III", "IV"], ordered=True),
        "region": np.array(list("abcdefgh"))[region],
        "site": (random.random(n) ** 2 * n / 25).astype(int),
    }
    outcome = {"time": np.minimum(time, end), "event": time <= end}
    weight = random.lognormal(0, 0.5, n)
    return pd.DataFrame({**outcome, **factors, "arm": arm, "age": age, "crp": crp, "w": weight})


def _cox(data: pd.DataFrame, **options: Any) -> Any:
    return sq.cox(ADJUSTED, data, **options)


def _weighted_curves(data: pd.DataFrame) -> pd.DataFrame:
    weights = sq.propensity_weights(f"arm ~ {CONFOUNDERS}", data)
    return sq.kaplan_meier(CRUDE, data, sampling_weights=weights).differences(TIMES)


def _saved(data: pd.DataFrame) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        _cox(data).save(Path(folder, "model"))
        return sq.load(Path(folder, "model"))


def _exported(item: Any, name: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        sq.export(item, Path(folder, name))


def _compared(data: pd.DataFrame) -> Any:
    return sq.compare_models({"Crude": sq.cox(CRUDE, data), "Adjusted": _cox(data)})


_BY_SITE = f"{CRUDE} + strata(site)"
# Each includes its fit, and so can be set against the first.
_CALLS: dict[str, Callable[[pd.DataFrame], object]] = {
    "Cox": lambda d: _cox(d).table(),
    "Cox with `where`": lambda d: _cox(d, where='region != "a" and age >= 40').table(),
    "Cox `effects_at`": lambda d: _cox(d, time_effects={"arm": "log"}).effects_at(TIMES),
    "Cox percentiles of every row": lambda d: _cox(d).predict(d, [0.25, 0.5]),
    "Cox survival of every row, with clusters and weights": lambda d: _cox(
        d, cluster="site", sampling_weights="w"
    ).predict_survival(d, TIMES),
    "Cox adjusted curves": lambda d: _cox(d).adjusted_curves("arm").table(),
    "Cox cross-validation": lambda d: _cox(d).validate().table(),
    "Cox `e_values`": lambda d: _cox(d).e_values(),
    "Cox `save` and `load`": _saved,
    "`compare_models` to Word": lambda d: _exported(_compared(d), "table.docx"),
    "Weighted Cox to a horizon": lambda d: sq.weighted_cox(ADJUSTED, d, horizon=1500).table(),
    "Max-combo by site": lambda d: sq.logrank(_BY_SITE, d, weighting="max-combo").table(),
    "Trend by site": lambda d: sq.logrank(_BY_SITE.replace("arm", "stage"), d, trend=True).table(),
    "Curves under weights for treatment and dropout": _weighted_curves,
}
_MAY_GROW = ("Cox percentiles of every row", "Cox adjusted curves")


def _growth(call: Callable[[pd.DataFrame], object]) -> float:
    return timed(partial(call, cohort(LARGE)))() / timed(partial(call, cohort(USUAL)))()


def cases() -> Iterator[Case | Limit]:
    for name, call in _CALLS.items():
        for n in (300, USUAL):
            yield Case(f"{name}, n = {n:,}", timed(partial(call, cohort(n))))
    for name in _MAY_GROW:
        yield Limit(f"{name}: ten times the rows", partial(_growth, _CALLS[name]), "×", 14)

    data = cohort(USUAL)
    fit = sq.quantile_regression(ADJUSTED, data, taus=[0.25, 0.5], replicates=0)
    yield Case(f"Quantile validation on {USUAL:,} patients", timed(lambda: fit.validate(data)))
    table = sq.kaplan_meier(CRUDE, data).table()
    ours = timed(partial(_exported, table, "table.xlsx"))
    peer = python_peer("xlsxwriter", lambda _: table.to_excel(io.BytesIO(), index=False))
    yield Case(f"Excel export, {len(table):,} rows", ours, "pandas `to_excel`", peer)
