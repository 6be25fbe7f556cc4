"""How often 95% intervals of accelerated failure time models cover the truth.

python -m studies.aft
"""

import numpy as np
import pandas as pd

import survquant as sq

OUTCOMES = {
    "right": "Surv(time, event)",
    "interval": "Interval(low, high)",
    "delayed entry": "Surv(start, time, event)",
}
VISIT_DAYS = 180


def coverage(distribution: str, runs: int = 1000, n: int = 300) -> pd.DataFrame:
    """Coverage of a coefficient, a median and the survival at that median, by censoring."""
    hits = []
    for seed in range(runs):
        simulation = sq.simulate.cohort(n, distribution=distribution, seed=seed)
        data = simulation.data
        low = data["true_time"] // VISIT_DAYS * VISIT_DAYS
        last_visit = data["censoring_time"] // VISIT_DAYS * VISIT_DAYS
        data = data.assign(
            low=np.minimum(low, last_visit),
            high=(low + VISIT_DAYS).where(low < last_visit),
            start=np.random.default_rng([seed, 1]).uniform(0, 300, n),
        )
        seen = {"interval": data["low"].gt(0) | data["high"].notna()}
        seen["delayed entry"] = data["start"] < data["time"]
        new, median = {"x1": 1, "x2": 0}, np.exp(simulation.quantile_coefficients(0.5)[:2].sum())
        for kind, outcome in OUTCOMES.items():
            rows = data[seen[kind]] if kind in seen else data
            fit = sq.aft(f"{outcome} ~ x1 + x2", rows, distribution=distribution)
            intervals = (
                (fit.table().iloc[1], simulation.location[1]),
                (fit.predict(new).iloc[0], median),
                (fit.predict_survival(new, median).iloc[0], 0.5),
            )
            covered = [row["lower"] <= truth <= row["upper"] for row, truth in intervals]
            hits.append((distribution, kind, *covered))
    columns = ["distribution", "censoring", "coefficient", "median", "survival"]
    table = pd.DataFrame(hits, columns=columns)
    return table.groupby(columns[:2], sort=False, as_index=False).mean()


if __name__ == "__main__":
    print(pd.concat(map(coverage, ["weibull", "lognormal", "loglogistic"])).to_string(index=False))
