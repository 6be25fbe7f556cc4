"""How often the curves' 95% intervals hold the truth, and their tests reject a true null.

python -m studies.curves_coverage [COHORTS]
"""

import sys

import numpy as np
import pandas as pd
from scipy import special

import survquant as sq

TAUS = np.array([0.2, 0.5])
SHAPE, SCALES, HORIZON = 1.4, np.array([400.0, 560.0]), 400.0
DESIGNS = {
    "n = 153": {"n": 153},
    "n = 60": {"n": 60},
    "n = 1,000": {"n": 1000},
    "delayed entry": {"n": 300, "delayed": True},
    "sampling weights": {"n": 300, "sampled": True},
    "matched pairs": {"n": 300, "paired": True},
}


def cohort(
    random: np.random.Generator,
    scales: np.ndarray,
    n: int,
    *,
    delayed: bool = False,
    sampled: bool = False,
    paired: bool = False,
) -> pd.DataFrame:
    """Weibull times in two arms, about 35% censored. A third of the events have cause 2."""
    arm, normal = np.arange(n) % 2, random.standard_normal(n)
    if paired:
        normal = np.sqrt(0.3) * normal + np.sqrt(0.7) * random.standard_normal(n // 2).repeat(2)
    true = scales[arm] * (-special.log_ndtr(normal)) ** (1 / SHAPE)
    entry = random.uniform(0, 300, n) * (random.random(n) < 0.5) * delayed
    end = entry + random.exponential(950, n)
    chance = np.where(sampled & (true > 300), 0.4, 1.0)
    cause = (true <= end) * np.where(random.random(n) < 1 / 3, 2, 1)
    columns = {"entry": entry, "time": np.minimum(true, end), "cause": cause, "arm": arm}
    data = pd.DataFrame(columns).assign(pair=np.arange(n) // 2, weight=1 / chance)
    return data[(entry < true) & (random.random(n) < chance)]


def _covers(table: pd.DataFrame, truth: np.ndarray) -> np.ndarray:
    """A limit beyond follow-up is no limit."""
    return ~((table["lower"] > truth) | (table["upper"] < truth)).to_numpy()


def trial(random: np.random.Generator, **design: int) -> dict[str, bool]:
    """Whether each interval covers in one cohort, and each test rejects in one with equal arms."""
    options = {"sampling_weights": "weight"} if design.get("sampled") else {}
    options |= {"cluster": "pair"} if design.get("paired") else {}
    risks = f"Surv({'entry, ' * design.get('delayed', 0)}time, cause) ~ arm"
    formula = risks.replace("cause", "cause > 0")
    incidence = sq.cumulative_incidence(risks, cohort(random, SCALES, **design), **options)
    fit, null = incidence.event_free(), cohort(random, SCALES[[0, 0]], **design)
    percentiles = np.outer(SCALES, (-np.log1p(-TAUS)) ** (1 / SHAPE))
    hazard = (HORIZON / SCALES) ** SHAPE
    means = SCALES * special.gamma(1 + 1 / SHAPE) * special.gammainc(1 / SHAPE, hazard)
    single = _covers(fit.percentiles(TAUS), percentiles.ravel())
    differences = _covers(fit.percentile_differences(TAUS), percentiles[1] - percentiles[0])
    equal = sq.kaplan_meier(formula, null, **options).percentile_differences(0.5)
    found = {
        "survival": _covers(fit.at(HORIZON), np.exp(-hazard))[0],
        "incidence": _covers(incidence.at(HORIZON)[:2], -np.expm1(-hazard) * 2 / 3)[0],
        "percentile 0.2": single[0],
        "percentile 0.5": single[1],
        "difference at 0.2": differences[0],
        "difference at 0.5": differences[1],
        "difference in means": _covers(fit.restricted_mean_differences(HORIZON), np.diff(means))[0],
        "rejects: equal medians": equal["p_value"].iloc[0] < 0.05,
        "rejects: log-rank": sq.logrank(formula, null, **options).p_value < 0.05,
    }
    if not options:
        gray = sq.cumulative_incidence(risks, null).gray_test()
        found["rejects: Gray"] = gray["p_value"].iloc[0] < 0.05
    return found


def percentages(cohorts: int, **design: int) -> pd.Series:
    random = np.random.default_rng(1)
    return 100 * pd.DataFrame(trial(random, **design) for _ in range(cohorts)).mean()


def main(cohorts: int = 1_000) -> None:
    table = pd.DataFrame({name: percentages(cohorts, **design) for name, design in DESIGNS.items()})
    print(table.round(1).to_string(na_rep=""))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
