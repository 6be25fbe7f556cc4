"""Validation on new patients and by resampling, beside riskRegression and rms."""

from collections.abc import Iterator

import numpy as np

import survquant as sq
from benchmarks.harness import Case, r_peer, timed


def _new_patients(n: int) -> Case:
    simulation = sq.simulate.cohort(2 * n, 8)
    formula, data = f"Surv(time, event) ~ {simulation.terms}", simulation.data
    fit, new = sq.cox(formula, data[:n]), data[n:]
    times = np.quantile(new["time"], [0.25, 0.5, 0.75]).tolist()
    setup = f"fit <- coxph({formula}, d[1:{n}, ], x = TRUE); new <- d[-(1:{n}), ]"
    code = f"""Score(list(fit), Hist(time, event) ~ 1, new, times = c({str(times)[1:-1]}),
        metrics = c("auc", "brier"), null.model = FALSE, conf.int = TRUE)"""
    return Case(
        f"Brier score and AUC at three times with intervals, n = {n:,}",
        timed(lambda: fit.validate(new, times).table()),
        "R `riskRegression`",
        r_peer(code, data, packages="survival prodlim riskRegression", setup=setup),
        10,
        page=True,
    )


def _resampled(n: int, work: str, options: dict[str, int], call: str, target: float | None) -> Case:
    simulation = sq.simulate.cohort(n, 8)
    formula, data = f"Surv(time, event) ~ {simulation.terms}", simulation.data
    fit, setup = sq.cox(formula, data), f"fit <- cph({formula}, d, x = TRUE, y = TRUE)"
    return Case(
        f"{work}, n = {n:,}",
        timed(lambda: fit.validate(**options).table()),
        "R `rms`",
        r_peer(call, data, packages="survival rms", setup=setup),
        target,
        page=target is not None,
    )


def cases() -> Iterator[Case]:
    yield _new_patients(20_000)
    work = "Bootstrap validation of Cox, 200 replicates"
    yield _resampled(3_000, work, {"bootstrap": 200}, "validate(fit, B = 200)", 10)
    folds = "replicate(4, validate(fit, method = 'crossvalidation', B = 5))"
    yield _resampled(3_000, "Cross-validation of Cox, 5 folds 4 times", {}, folds, None)
