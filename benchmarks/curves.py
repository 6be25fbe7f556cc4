"""Curves, their tests and their plots, beside lifelines and R."""

import io
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

import survquant as sq
from benchmarks.harness import Case, Limit, Timer, peak_bytes, python_peer, r_peer, timed
from survquant.curves.survival import KaplanMeier

ONE, TWO, RISKS = "Surv(time, event) ~ 1", "Surv(time, event) ~ x1", "Surv(time, cause) ~ x1"
R_CURVES = "survfit(Surv(time, event) ~ x1, d)"


def _cohort(n: int, *, days: bool = False, censoring: float = 0.3) -> pd.DataFrame:
    data, random = (
        sq.simulate.competing_risks(n, censoring=censoring).data,
        np.random.default_rng(0),
    )
    time = np.ceil(data["time"]) if days else data["time"]
    gap = random.uniform(60, 180, n)
    lower = np.floor(time / gap) * gap
    return data.assign(
        time=time,
        entry=np.floor(time * random.random(n) / 2),
        weight=random.uniform(0.5, 2, n),
        family=np.arange(n) // 4,
        gappy=data["x2"].where(random.random(n) > 0.1) > 0,
        lower=lower,
        upper=np.where(data["event"] == 1, lower + gap, np.inf),
    )


def _lifelines_curve(data: pd.DataFrame) -> Timer:
    return python_peer("lifelines", lambda ll: ll.KaplanMeierFitter().fit(data.time, data.event))


def _drawn(figure) -> None:
    figure.savefig(io.BytesIO(), format="png")


def _lifelines_plot(data: pd.DataFrame, ll) -> None:
    from survquant.plots.style import new_figure

    axes = new_figure().add_subplot()
    for _, part in data.groupby("x1"):
        ll.KaplanMeierFitter().fit(part.time, part.event).plot(ax=axes, show_censors=True)
    _drawn(axes.figure)


def _beside_r(
    data: pd.DataFrame, size: str, work: dict[str, tuple[Callable, str]]
) -> Iterator[Case]:
    for name, (call, code) in work.items():
        peer = r_peer(code, data, packages="survival cmprsk") if code else None
        yield Case(f"{name}, {size}", timed(partial(call, data)), "R" * bool(code), peer)


def _curves(data: pd.DataFrame) -> KaplanMeier:
    return sq.kaplan_meier(TWO, data)


_CALLS = {
    "Kaplan-Meier table": (lambda d: _curves(d).table(), R_CURVES),
    "Nelson-Aalen table": (lambda d: sq.nelson_aalen(TWO, d).table(), R_CURVES),
    "Percentiles": (lambda d: _curves(d).percentiles(), f"quantile({R_CURVES})"),
    "Percentile differences": (lambda d: _curves(d).percentile_differences(), ""),
    "Restricted means": (
        lambda d: _curves(d).restricted_mean(365),
        f"summary({R_CURVES}, times = 365, rmean = 365)$table",
    ),
    "Log-rank": (lambda d: sq.logrank(TWO, d), "survdiff(Surv(time, event) ~ x1, d)"),
    "Cumulative incidence and Gray's test": (
        lambda d: ((fit := sq.cumulative_incidence(RISKS, d)).table(), fit.gray_test()),
        "cuminc(d$time, d$cause, d$x1)",
    ),
    "Incidence rates": (
        lambda d: sq.incidence_rates(TWO, d).table(),
        "pyears(Surv(time, event) ~ x1, d); quantile(survfit(Surv(time, 1 - event) ~ x1, d))",
    ),
    "Baseline table": (lambda d: sq.baseline_table(TWO, d, ["x2", "weight", "gappy"]).table(), ""),
    "Turnbull": (lambda d: sq.turnbull("Interval(lower, upper) ~ x1", d).table(), ""),
}
_AWKWARD = {
    "Kaplan-Meier, delayed entry": (
        lambda d: sq.kaplan_meier("Surv(entry, time, event) ~ x1", d).table(),
        "survfit(Surv(entry, time, event) ~ x1, d)",
    ),
    "Kaplan-Meier, weights and clusters": (
        lambda d: sq.kaplan_meier(TWO, d, sampling_weights="weight", cluster="family").table(),
        "survfit(Surv(time, event) ~ x1, d, weights = weight, cluster = family)",
    ),
    "Log-rank, strata of four": (
        lambda d: sq.logrank(f"{TWO} + strata(family)", d),
        "survdiff(Surv(time, event) ~ x1 + strata(family), d)",
    ),
    "Log-rank, 60 groups": (
        lambda d: sq.logrank("Surv(time, event) ~ quantile_groups(x2, 60)", d),
        "survdiff(Surv(time, event) ~ cut(rank(x2), 60), d)",
    ),
}


def _growth(call: Callable[[pd.DataFrame], object]) -> float:
    small, large = (timed(partial(call, _cohort(n, days=True)))() for n in (100_000, 1_000_000))
    return large / small


def cases() -> Iterator[Case | Limit]:
    million = sq.simulate.cohort(1_000_000, whole_days=True).data
    ours = timed(lambda: sq.kaplan_meier(ONE, million).table())
    work = "Kaplan-Meier, n = 1,000,000 in whole days"
    yield Case(work, ours, "lifelines", _lifelines_curve(million), target=2, page=True)
    for n in (150, 5_000, 100_000):
        yield from _beside_r(_cohort(n), f"n = {n:,}", _CALLS)
    yield from _beside_r(_cohort(5_000, days=True, censoring=0.9), "n = 5,000, sparse", _AWKWARD)
    small = _cohort(150)
    peer = r_peer('survfit(Surv(lower, upper, type = "interval2") ~ 1, d)', small)
    ours = timed(lambda: sq.turnbull("Interval(lower, upper) ~ 1", small).table())
    yield Case("Turnbull, one curve, n = 150", ours, "R", peer)
    for n in (150, 100_000):
        data = _cohort(n)
        peer = python_peer("lifelines", partial(_lifelines_plot, data))
        ours = timed(lambda data=data: _drawn(_curves(data).plot(at_risk=False)))
        yield Case(f"Kaplan-Meier plot as PNG, n = {n:,}", ours, "lifelines", peer)
    untied = sq.simulate.cohort(1_000_000).data
    yield Case(
        "Kaplan-Meier plot as PNG, n = 1,000,000", timed(lambda: _drawn(_curves(untied).plot()))
    )
    for name in ("Kaplan-Meier table", "Log-rank", "Cumulative incidence and Gray's test"):
        yield Limit(f"{name}: ten times the rows", partial(_growth, _CALLS[name][0]), "×", 13)
    memory = partial(peak_bytes, lambda: _curves(million).table())
    yield Limit("Kaplan-Meier: memory over its three columns", lambda: memory() / 24e6, "×", 4)
