"""Coverage of the default quantile regression with a hundred coefficients.

    python -m studies.wide_designs factor 60
    python -m studies.wide_designs numbers 10

The arms differ in spread as well as in level, so the effect of the arm is large at early taus.
There, each level of the factor has few events, and the estimate leans towards the median's.
"""

import sys

import numpy as np
import pandas as pd

import survquant as sq

TAUS = np.array([0.1, 0.25, 0.5, 0.7])
REPLICATES = 100


def cohort(kind: str, seed: int) -> tuple[str, pd.DataFrame, np.ndarray]:
    """A formula, its data, and the true effects as taus by terms, without the intercept."""
    random, n = np.random.default_rng(seed), 5_000 if kind == "factor" else 20_000
    if kind == "factor":
        sites, levels = random.integers(100, size=n), random.normal(0, 0.2, 100)
        data, terms = pd.DataFrame({"site": sites}), "factor(site)"
        predictor, effects = levels[sites], levels[1:] - levels[0]
    else:
        data = pd.DataFrame(random.normal(size=(n, 100))).add_prefix("x")
        effects, terms = random.normal(0, 0.05, 100), " + ".join(data.columns)
        predictor = data.to_numpy() @ effects
    arm, error = random.integers(2, size=n), np.log(random.weibull(1.5, n))
    time = np.exp(1 + predictor + 0.3 * arm + (1 - 0.4 * arm) * error)
    end = random.uniform(0, 12, n)
    data = data.assign(arm=arm, time=np.minimum(time, end), event=time <= end)
    of_arm = 0.3 - 0.4 * np.log(-np.log1p(-TAUS)) / 1.5
    truth = np.column_stack([of_arm, np.tile(effects, (len(TAUS), 1))])
    return f"Surv(log(time), event) ~ arm + {terms}", data, truth


def covered(kind: str, seed: int) -> np.ndarray:
    """Whether each interval holds the truth, or NaN if there is no interval."""
    formula, data, truth = cohort(kind, seed)
    fit = sq.quantile_regression(formula, data, taus=TAUS, replicates=REPLICATES, seed=seed)
    lower, upper = (limit[:, 1:] for limit in fit.resampled().limits(0.95))
    return np.where(np.isnan(lower), np.nan, (lower <= truth) & (truth <= upper))


if __name__ == "__main__":
    hits = 100 * np.array([covered(sys.argv[1], seed) for seed in range(int(sys.argv[2]))])
    shares = {"arm": np.nanmean(hits[..., 0], 0), "others": np.nanmean(hits[..., 1:], (0, 2))}
    print(pd.DataFrame(shares, pd.Index(TAUS, name="tau")).round(1))
