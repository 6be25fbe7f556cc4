"""Cox, weighted Cox and Fine-Gray regression, their diagnostics and their predictions."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import pandas as pd

import survquant as sq
from benchmarks.harness import Case, Limit, Timer, peak_bytes, python_peer, r_peer, timed

_MATRIX = "x <- as.matrix(d[grep('^x', names(d))]); y <- Surv(d$time, d$event)"
_COX_FIT = "coxph.fit(x, y, NULL, NULL, NULL, coxph.control(), NULL, 'efron', NULL, resid = FALSE)"


@cache
def _data(n: int, p: int, whole_days: bool = False, censoring: float = 0.3) -> pd.DataFrame:
    data = sq.simulate.cohort(n, p, whole_days=whole_days, censoring=censoring).data
    return data.drop(columns=["true_time", "censoring_time"])


def _formula(p: int, outcome: str = "time, event") -> str:
    return f"Surv({outcome}) ~ " + " + ".join(f"x{at + 1}" for at in range(p))


def _fit(model, n: int, p: int, whole_days: bool = False) -> pd.DataFrame:
    return model(_formula(p), _data(n, p, whole_days)).table()


def _fine_gray(formula: str, data: pd.DataFrame):
    cause = np.where(np.arange(len(data)) % 3, 1, 2) * data["event"]
    return sq.fine_gray(formula, data.assign(event=cause), cause=1)


def _targets() -> Iterator[Case]:
    yield Case(
        "Cox, n = 1,000,000, p = 20, whole days",
        timed(partial(_fit, sq.cox, 10**6, 20, True)),
        "R `coxph.fit`",
        lambda: r_peer(_COX_FIT, _data(10**6, 20, True), setup=_MATRIX)(),
        3,
        page=True,
    )
    medium, small = _data(5000, 10), _data(153, 5)
    rust = python_peer("survival", lambda peer: peer.coxph(_formula(10), data=medium))
    ours = timed(partial(_fit, sq.cox, 5000, 10))
    yield Case("Cox, n = 5,000, p = 10", ours, "PyPI survival", rust, 1.2, page=True)
    rust = python_peer("survival", lambda peer: peer.coxph(_formula(5), data=small))
    ours = timed(partial(_fit, sq.cox, 153, 5))
    yield Case("Cox, n = 153, p = 5", ours, "PyPI survival", rust, page=True)
    lifelines = python_peer(
        "lifelines", lambda peer: peer.CoxPHFitter().fit(small, "time", "event")
    )
    yield Case("Cox, n = 153, p = 5", ours, "lifelines", lifelines, 6)
    robust = r_peer(f"coxph({_formula(10)}, d, robust = TRUE)", medium)
    ours = timed(partial(_fit, sq.weighted_cox, 5000, 10))
    yield Case(
        "Weighted Cox, robust, n = 5,000, p = 10", ours, "R `coxph`, robust", robust, 4, page=True
    )
    risks = sq.simulate.competing_risks(5000, 10).data
    crr = r_peer("crr(d$time, d$cause, x)", risks, packages="cmprsk", setup=_MATRIX)
    ours = timed(lambda: sq.fine_gray(_formula(10, "time, cause"), risks, cause=1).table())
    yield Case("Fine-Gray, n = 5,000, p = 10", ours, "R crr", crr, 500)
    code = f"summary(cifreg({_formula(10, 'time, cause')}, d, cause = 1, propodds = NULL))"
    mets = r_peer(code.replace("Surv", "Event"), risks, packages="mets")
    yield Case("Fine-Gray, n = 5,000, p = 10", ours, "R `mets`", mets, page=True)
    ate = r_peer(
        "ate(fit, treatment = 'x1', data = d, times = c(200, 500), verbose = FALSE)",
        medium,
        packages="survival riskRegression",
        setup=f"d$x1 <- factor(d$x1); fit <- coxph({_formula(10)}, d, x = TRUE)",
    )
    ours = timed(lambda: sq.cox(_formula(10), medium).adjusted_curves("x1").differences([200, 500]))
    yield Case(
        "Standardised differences, n = 5,000, p = 10",
        ours,
        "R `riskRegression`",
        ate,
        10,
        page=True,
    )


def _in_groups(n: int, groups: int) -> pd.DataFrame:
    """Five covariates, and a normal frailty with a variance of 0.3."""
    random = np.random.default_rng(0)
    x, site = random.normal(size=(n, 5)), random.integers(groups, size=n)
    rate = np.exp(x @ np.linspace(-0.5, 0.5, 5) + random.normal(0, 0.3**0.5, groups)[site])
    time, end = random.exponential(1 / rate), random.exponential(2, n)
    columns = {f"x{at + 1}": column for at, column in enumerate(x.T)}
    return pd.DataFrame(columns).assign(time=np.minimum(time, end), event=time < end, site=site)


def _frailty() -> Iterator[Case]:
    formula = f"{_formula(5)} + (1 | site)"
    for n, groups, name, code, packages, target in (
        (50_000, 2_000, "R `coxme`", f"coxme({formula}, d)", "coxme", 20),
        (5_000, 50, "R `coxph`", f"coxph({_formula(5)} + frailty(site), d)", "survival", 3),
    ):
        data = _in_groups(n, groups)
        ours = timed(lambda data=data: sq.cox(formula, data).table())
        peer = r_peer(code, data, packages=packages)
        yield Case(f"Frailty, n = {n:,} in {groups:,} groups", ours, name, peer, target, page=True)


def _limits() -> Iterator[Limit]:
    for name, model in {
        "Cox": sq.cox,
        "Weighted Cox": sq.weighted_cox,
        "Fine-Gray": _fine_gray,
    }.items():
        small, large = (partial(_fit, model, n, 20, True) for n in (10**5, 10**6))
        memory = partial(lambda call: peak_bytes(call) / (8 * 20 * 10**5), small)
        yield Limit(
            f"{name}, memory over design matrix, n = 100,000, p = 20",
            memory,
            "×",
            4,
            page=name == "Cox",
        )
        growth = partial(lambda one, ten: timed(ten)() / timed(one)(), small, large)
        yield Limit(f"{name}, 100,000 to 1,000,000 rows", growth, "× time", 13)


def _after_fit(call, n: int) -> Timer:
    return lambda: timed(partial(call, sq.cox(_formula(5), _data(n, 5, True)), _data(n, 5, True)))()


def _methods() -> Iterator[Case]:
    calls = {
        "dfbeta residuals": (lambda fit, _: fit.residuals("dfbeta"), "residuals(fit, 'dfbeta')"),
        "PH test": (lambda fit, _: fit.ph_test(), "cox.zph(fit)"),
        "concordance": (lambda fit, _: type(fit).concordance.func(fit), "concordance(fit)"),
        "20 medians": (
            lambda fit, data: fit.predict(data[:20]),
            "quantile(survfit(fit, d[1:20, ]), 0.5)",
        ),
        "20 curves": (
            lambda fit, data: fit.predict_survival(data[:20], [200, 500]),
            "summary(survfit(fit, d[1:20, ]), times = c(200, 500))",
        ),
    }
    setup = f"fit <- coxph({_formula(5)}, d, x = TRUE, model = TRUE)"
    for name, (call, code) in calls.items():
        for n in (150, 5000, 100_000) if name in ("dfbeta residuals", "PH test") else (5000,):
            peer = r_peer(code, _data(n, 5, True), setup=setup)
            yield Case(f"Cox {name}, n = {n:,}", _after_fit(call, n), "R survival", peer)
    unmatched = {
        "adjusted curves": lambda fit, data: fit.average_survival(data, [200, 500], by="x1"),
        "profile intervals": lambda fit, _: fit.table(intervals="likelihood-ratio"),
        "Schoenfeld plot": lambda fit, _: fit.plot_schoenfeld().draw_without_rendering(),
    }
    for name, call in unmatched.items():
        yield Case(f"Cox {name}, n = 5,000", _after_fit(call, 5000))
    large = partial(_data, 100_000, 5)

    def medians() -> float:
        return timed(partial(sq.cox(_formula(5), large()).predict, large()[:10_000]))()

    yield Case("Cox, 10,000 medians, n = 100,000, untied", medians)


def _awkward() -> Iterator[Case]:
    data, plain = _data(20_000, 5), _formula(5)
    inputs = {
        "heavy ties": (plain, data.assign(time=np.ceil(data["time"] / 300))),
        "90% censored": (plain, _data(20_000, 5, censoring=0.9)),
        "60 covariates": (_formula(60), _data(20_000, 60)),
        "5,000 strata": (f"{plain} + strata(s)", data.assign(s=data.index // 4)),
        "start-stop rows": (_formula(5, "start, time, event"), data.assign(start=data["time"] / 3)),
        "missing values": (plain, data.assign(x2=data["x2"].mask(data.index % 9 == 0))),
    }
    for name, (formula, frame) in inputs.items():
        ours = timed(partial(lambda f, d: sq.cox(f, d).table(), formula, frame))
        yield Case(
            f"Cox, n = 20,000, {name}", ours, "R coxph", r_peer(f"coxph({formula}, d)", frame)
        )
    small = _data(1000, 5)
    peer = r_peer(f"coxph({plain} + tt(x2), d, tt = function(x, t, ...) x * log(t))", small)
    ours = timed(lambda: sq.cox(plain, small, time_effects={"x2": "log"}).table())
    yield Case("Cox with a time effect, n = 1,000", ours, "R coxph", peer)


def cases() -> Iterator[Case | Limit]:
    for group in (_targets, _frailty, _limits, _methods, _awkward):
        yield from group()
