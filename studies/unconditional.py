"""Whether unconditional quantile regression recovers the effect of a small shift in a covariate.

python -m studies.unconditional
"""

import numpy as np
import pandas as pd

import survquant as sq

TAUS = np.array([0.1, 0.25, 0.5])
SHIFT = 0.1
CENSORING = ("none", "random", "fixed end", "related to x")


def times(x, z, noise):
    """Weibull times. Since x widens them too, its effect differs from one person to another."""
    return np.exp(2 + 0.4 * x - 0.5 * z + 0.6 * np.exp(0.15 * x) * noise)


def population(n: int, seed: int):
    """A confounder z, a normal x that depends on it, and the noise of log time."""
    random = np.random.default_rng(seed)
    z = random.integers(0, 2, n)
    return 0.8 * z + random.standard_normal(n), z, np.log(random.standard_exponential(n))


def true_effects(n: int = 4_000_000) -> np.ndarray:
    """Shift everybody's x a little either way, and see how the population's percentiles move."""
    x, z, noise = population(n, 2**32)
    up, down = (np.quantile(times(x + step, z, noise), TAUS) for step in (SHIFT, -SHIFT))
    return (up - down) / (2 * SHIFT)


def cohort(n: int, censoring: str, seed: int) -> pd.DataFrame:
    x, z, noise = population(n, seed)
    waits = 12 * np.random.default_rng([seed, 1]).standard_exponential(n)
    ends = dict(zip(CENSORING, (np.inf, waits, 7.0, waits * np.exp(-0.7 * x)), strict=True))
    time, end = times(x, z, noise), ends[censoring]
    return pd.DataFrame({"time": np.minimum(time, end), "event": time <= end, "x": x, "z": z})


def recovery(
    censoring: str, truth: np.ndarray, runs: int = 400, n: int = 2_000, replicates: int = 100
) -> pd.DataFrame:
    rows, censored, warned = [], [], []
    for seed in range(runs):
        data = cohort(n, censoring, seed)
        fit = sq.unconditional_quantile_regression(
            "Surv(time, event) ~ x + z", data, taus=TAUS, replicates=replicates, seed=seed
        )
        table = fit.table()
        warned.append("Censoring depends" in " ".join(fit.notes()))
        rows.append(table.loc[table["term"] == "x", ["estimate", "std_error", "lower", "upper"]])
        censored.append(1 - data["event"].mean())
    estimate, std_error, lower, upper = np.moveaxis(rows, 2, 0)
    return pd.DataFrame(
        {
            "censoring": censoring,
            "censored": np.mean(censored),
            "warned": np.mean(warned),
            "tau": TAUS,
            "truth": truth,
            "mean": estimate.mean(axis=0),
            "sd": estimate.std(axis=0, ddof=1),
            "std_error": std_error.mean(axis=0),
            "coverage": ((lower <= truth) & (truth <= upper)).mean(axis=0),
        }
    )


if __name__ == "__main__":
    effects = true_effects()
    print(pd.concat(recovery(way, effects) for way in CENSORING).round(3).to_string(index=False))
