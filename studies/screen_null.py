"""How often each screen finds a feature that has no effect: python -m studies.screen_null

Each figure is the share of p-values below 0.001, divided by 0.001, so it should be near 1.
"""

import argparse

import numpy as np
import pandas as pd

import survquant as sq

PATIENTS = 153
METHODS = ("cox", "weighted-cox", "quantile-adaptive", "quantile-score")
KINDS = ("Beta(2, 5)", "skewed, three outliers", "correlated with a covariate")


def null_data(kind: str, count: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    """A cohort, features that add nothing to its covariates, and the formula to screen with."""
    outliers = 3 if kind == KINDS[1] else 0
    features = sq.simulate.features(PATIENTS, count, outliers=outliers, seed=seed)
    data = sq.simulate.cohort(PATIENTS, 2, seed=seed).data.assign(id=features.columns)
    if kind != KINDS[2]:
        return data, features, "Surv(time, event) ~ 1"
    # Beta(2, 5) has a standard deviation of 0.16, so the correlation with x2 is 0.7.
    return data, features + 0.16 * data["x2"].to_numpy(), "Surv(time, event) ~ x1 + x2"


def excess(
    kind: str, methods: tuple[str, ...], count: int, seed: int, level: float = 0.001
) -> dict[str, float]:
    """How many times too often p falls below the level, for each method and percentile."""
    data, features, formula = null_data(kind, count, seed)
    ratios = {}
    for method in methods:
        if method == "quantile-adaptive" and kind == KINDS[2]:
            continue  # it takes no covariates
        table = sq.screen(formula, data, features, id="id", method=method).table()
        tests = table["tau"].fillna(0) if "tau" in table else np.full(len(table), -1)
        for tau, p_values in table["p_value"].groupby(tests):
            name = method + {-1: "", 0: ", across taus"}.get(tau, f", tau {tau}")
            ratios[name] = float((p_values.dropna() < level).mean() / level)
    return ratios


def case_cohort_excess(
    n: int, every: int, count: int, seed: int, level: float = 0.001, outliers: int = 0
) -> float:
    """The same for a Cox screen of all the deaths and one in `every` of the other patients."""
    data = sq.simulate.cohort(n, censoring=0.75, seed=seed).data
    data = data[(data["event"] == 1) | (data.index % every == 0)]
    features = sq.simulate.features(len(data), count, outliers=outliers, seed=seed)
    data = data.assign(id=features.columns, weight=np.where(data["event"], 1, every))
    result = sq.screen("Surv(time, event) ~ 1", data, features, id="id", sampling_weights="weight")
    return float((result.table()["p_value"] < level).mean() / level)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=METHODS)
    parser.add_argument("--features", type=int, default=100_000)
    parser.add_argument("--cohorts", type=int, default=5)
    options = parser.parse_args()
    columns = {}
    for kind in KINDS:
        runs = pd.DataFrame(
            excess(kind, tuple(options.methods), options.features, seed)
            for seed in range(options.cohorts)
        )
        columns[kind] = {
            name: f"{run.mean():.2f} ({run.min():.2f} to {run.max():.2f})"
            for name, run in runs.items()
        }
    print(f"Mean and range over {options.cohorts} cohorts, each of {options.features:,} features")
    print(pd.DataFrame(columns).fillna("").to_string())
    for n, every in ((400, 4), (600, 10), (1_000, 4)):
        ratios = [
            case_cohort_excess(n, every, options.features, seed) for seed in range(options.cohorts)
        ]
        print(f"Cox, case-cohort, 1 in {every} of {n:,}: {min(ratios):.2f} to {max(ratios):.2f}")


if __name__ == "__main__":
    main()
