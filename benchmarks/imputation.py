"""Multiple imputation and a pooled Cox model, beside R's mice."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import survquant as sq
from benchmarks.harness import Case, Limit, r_peer, timed

IMPUTATIONS = 20
_INCOMPLETE = ("x1", "x2", "x3", "x4")


def _cohort(n: int) -> tuple[str, pd.DataFrame]:
    """Eight covariates, of which two numbers and two indicators are each a fifth missing."""
    simulation, random = sq.simulate.cohort(n, 8, whole_days=True), np.random.default_rng(0)
    data = simulation.data[["time", "event", *(f"x{at}" for at in range(1, 9))]]
    gaps = {name: data[name].mask(random.random(n) < 0.2) for name in _INCOMPLETE}
    return f"Surv(time, event) ~ {simulation.terms}", data.assign(**gaps)


def _pooled(formula: str, data: pd.DataFrame) -> pd.DataFrame:
    return sq.cox(formula, sq.impute(formula, data, IMPUTATIONS)).table()


def _beside_mice(n: int, sampled: int, target: float | None = None) -> Case:
    """mice runs with its defaults, on `sampled` of the imputations, and its time is scaled up."""
    formula, data = _cohort(n)
    setup = """
        for (name in c("x1", "x3")) d[[name]] <- factor(d[[name]])
        d$hazard <- nelsonaalen(d, time, event)
        predictors <- make.predictorMatrix(d)
        predictors[, "time"] <- 0
    """
    imputed = f"mice(d, {sampled}, predictorMatrix = predictors, printFlag = FALSE)"
    code = f"summary(pool(with({imputed}, coxph({formula}))))"
    return Case(
        f"{IMPUTATIONS} imputations and a pooled Cox model, n = {n:,}",
        timed(lambda: _pooled(formula, data)),
        "R `mice`, scaled" if sampled < IMPUTATIONS else "R `mice`",
        r_peer(code, data, packages="survival mice", setup=setup, scale=IMPUTATIONS / sampled),
        target,
        page=target is not None,
    )


def cases() -> Iterator[Case | Limit]:
    yield _beside_mice(300, IMPUTATIONS)
    yield _beside_mice(20_000, 3, target=10)
