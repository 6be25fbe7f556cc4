"""How often the Cox family's intervals hold the truth: `python -m studies.hazards_coverage`."""

from collections import defaultdict

import numpy as np
import pandas as pd

import survquant as sq

_FORMULA = "Surv(time, event) ~ x1"
_SHARE, _EFFECT = 0.5, 0.5


def _holds(table: pd.DataFrame, truth: float) -> bool:
    return bool(table["lower"][0] <= truth <= table["upper"][0])


def _competing(n: int, seed: int) -> pd.DataFrame:
    """Cause 1 has the incidence 1 − (1 − share · (1 − exp(−t))) ^ exp(effect · x)."""
    random = np.random.default_rng(seed)
    x = random.integers(0, 2, n)
    level = (1 - random.random(n) ** np.exp(-_EFFECT * x)) / _SHARE
    time = np.where(level < 1, -np.log1p(-level * (level < 1)), random.exponential(1, n))
    end = random.uniform(0, 4, n)
    cause = np.where(end < time, 0, np.where(level < 1, 1, 2))
    return pd.DataFrame({"time": np.minimum(time, end), "cause": cause, "x1": x})


def coverage(runs: int, n: int = 150) -> pd.Series:
    """The share of runs in which each interval held its true value."""
    hits = defaultdict(list)
    for seed in range(runs):
        simulation = sq.simulate.cohort(n, 1, seed=seed)
        data, truth = simulation.data, simulation.log_hazard_ratios()[0]
        hits["Cox, Wald"].append(_holds(sq.cox(_FORMULA, data).table(), truth))
        for variance in ("robust", "lin-sasieni", "normalized"):
            fit = sq.weighted_cox(_FORMULA, data, variance=variance)
            hits[f"AHR, {variance} Wald"].append(_holds(fit.table(), truth))
        hits["AHR, score"].append(_holds(fit.table(intervals="score"), truth))
        gray = sq.fine_gray("Surv(time, cause) ~ x1", _competing(n, seed), cause=1)
        hits["Fine-Gray, Wald"].append(_holds(gray.table(), _EFFECT))
        incidence = gray.predict_incidence({"x1": 0}, 1.0)
        hits["Fine-Gray, incidence"].append(_holds(incidence, _SHARE * (1 - np.exp(-1))))
    return pd.DataFrame(hits).mean()


if __name__ == "__main__":
    print(coverage(1000).to_string())
