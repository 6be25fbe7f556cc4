"""Whether the joint model's p-values hold their level after selection, and what they can find.

Run with `python -m studies.joint_null [COHORTS]`.
"""

import sys

import numpy as np
import pandas as pd

import survquant as sq

SAMPLES = 153
METHODS = {
    "cox": ("x1 + x2", {}),
    "weighted-cox": ("x1 + x2", {}),
    "quantile-score": ("x1 + x2", {"taus": 0.3}),
    "quantile-adaptive": ("1", {"taus": 0.3, "variant": "ranks"}),
}


def joint_table(method, seed, effect=0.0, features=500, splits=20, markers=True):
    """The three top markers' rows, or the others. `planted` adds `effect` per SD to log time."""
    data = sq.simulate.cohort(SAMPLES, 2, seed=seed).data
    values = sq.simulate.features(SAMPLES, features, outliers=3 * (seed % 2), seed=seed)
    planted = np.random.default_rng([seed, 5]).standard_normal(SAMPLES)
    values.loc["planted"] = planted
    death, end = data["true_time"] * np.exp(effect * planted), data["censoring_time"]
    data = data.assign(id=values.columns, time=np.minimum(death, end), event=death <= end)
    terms, options = METHODS[method]
    formula = f"Surv(log(time), event) ~ {terms}"
    screen = sq.screen(formula, data, values, id="id", method=method, **options)
    table = screen.joint_model(3, splits=splits, seed=seed).table()
    return table[table["marker"] == markers].set_index("term")


def false_findings(method, cohorts, **options):
    """The shares of null cohorts with a marker at 5%: by splitting, and by the naive interval."""
    tables = [joint_table(method, seed, **options) for seed in range(cohorts)]
    split = [(table["p_value"] <= 0.05).any() for table in tables]
    naive = [(table["naive_lower"] * table["naive_upper"] > 0).any() for table in tables]
    return np.mean(split), np.mean(naive)


def covariate_coverage(cohorts):
    """With markers that are noise, how often a Cox model's intervals hold the covariates' truth."""
    truth = sq.simulate.cohort(SAMPLES, 2).log_hazard_ratios()
    tables = [joint_table("cox", seed, splits=1, markers=False) for seed in range(cohorts)]
    return [
        np.mean(
            [(rows[f"{kind}lower"] < truth) & (truth < rows[f"{kind}upper"]) for rows in tables]
        )
        for kind in ("", "naive_")
    ]


def prediction_coverage(effects, cohorts):
    """How often a top-five Cox model's intervals, and its naive ones, hold new patients' survival.

    `effects` are the log hazard ratios per SD of the real markers, among 300.
    """
    ids, covered = [f"p{at}" for at in range(SAMPLES + 20)], []
    for seed in range(cohorts):
        random = np.random.default_rng(seed)
        values, z = random.normal(size=(300, len(ids))), random.integers(2, size=len(ids))
        risk = np.exp(0.5 * z + np.array(effects) @ values[: len(effects)])
        death, end = random.exponential(size=len(ids)) / risk, random.exponential(3, len(ids))
        data = pd.DataFrame(
            {"id": ids, "z": z, "time": np.minimum(death, end), "event": death <= end}
        )
        features = pd.DataFrame(values, columns=ids).rename(index="g{}".format)
        screen = sq.screen("Surv(time, event) ~ z", data[:SAMPLES], features, id="id")
        found = screen.joint_model(5, splits=6).predict_survival(
            data[SAMPLES:], 0.5, features=features
        )
        truth = np.exp(-0.5 * risk[SAMPLES:])
        limits = (found[[f"{kind}lower", f"{kind}upper"]].T.to_numpy() for kind in ("", "naive_"))
        covered.append([np.mean((lower <= truth) & (truth <= upper)) for lower, upper in limits])
    return np.mean(covered, axis=0)


def main(cohorts=60):
    print("Covariates' coverage {:.1%}, naive {:.1%}".format(*covariate_coverage(5 * cohorts)))
    for effects in ([], [0.3, 0.3], [0.6], [1.0]):
        covered, naive = prediction_coverage(effects, 40)
        print(
            f"Predictions' coverage {covered:.0%}, naive {naive:.0%}, with real markers {effects}"
        )
    print(f"Share of {cohorts} null cohorts with a false finding at 5%, and power in 10 cohorts")
    for method in METHODS:
        split, naive = false_findings(method, cohorts)
        found = [joint_table(method, seed, 0.6)["p_value"].get("planted", 1) for seed in range(10)]
        power = np.mean(np.array(found) <= 0.05)
        print(
            f"{method:18} splitting {split:.3f}  naive {naive:.3f}  power {power:.1f}", flush=True
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
