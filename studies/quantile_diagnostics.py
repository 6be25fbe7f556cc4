"""Size and power of the quantile diagnostics: python -m studies.quantile_diagnostics [cohorts]"""

import sys

import numpy as np
import pandas as pd
from scipy import special

import survquant as sq

TAUS = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
DESIGNS = {
    "shift": {},
    "fanning": {"fanning": True},
    "clusters": {"cluster": "family"},
    "weights": {"sampling_weights": "weight"},
}


def cohort(n, seed, *, wrong=False, fanning=False, cluster=None, sampling_weights=None):
    """A response `y` that is about a quarter censored, and more so if `treated`.

    The percentiles are linear. `dose` shifts them all alike and `noise` does nothing. With
    `fanning`, `age` multiplies the spread of a Weibull time by up to four. If `wrong`, `noise`
    has an effect, `treated` widens the spread, and the effect of `age` is U-shaped.
    """
    random = np.random.default_rng([seed, n])
    family = np.arange(n) // 3
    treated, age = random.integers(0, 2, n), random.random(n)
    dose, noise, normal = random.standard_normal((3, n))
    if cluster:
        age, dose, noise = age[family], dose[family], noise[family]
        normal = np.sqrt(0.5) * (normal + random.standard_normal(n)[family])
    error = np.log(-np.log(special.ndtr(normal)))
    if fanning:
        error = np.exp(error / 1.5) * (1 + 3 * age) - 1
    y = 50 + 0.5 * treated + age + 0.5 * dose + error * (1 + 1.5 * wrong * treated)
    y += wrong * (0.7 * noise + 14 * (age - 0.5) ** 2)
    end = np.median(y) - 0.5 + random.exponential(np.where(treated, 2.5, 4), n)
    columns = {"treated": treated, "age": age, "dose": dose, "noise": noise, "family": family}
    weight = random.uniform(1, 4, n)
    return pd.DataFrame({"y": np.minimum(y, end), "event": y <= end, "weight": weight, **columns})


def p_values(n, seed, *, wrong=False, fanning=False, replicates=200, **options):
    """One cohort's p-values, for hypotheses that all hold unless the model is `wrong`."""
    data = cohort(n, seed, wrong=wrong, fanning=fanning, **options)
    formula = "Surv(y, event) ~ treated + age + dose + noise"
    fit = sq.quantile_regression(
        formula, data, taus=TAUS, replicates=replicates, seed=seed, **options
    )
    effects = fit.effect_tests().table().set_index(["term", "test"])["p_value"]
    linearity = fit.lack_of_fit().table().set_index(["variable", "first_tau", "last_tau"])
    linearity = linearity["p_value"].to_dict()
    return {
        "no effect": effects["noise", "no effect"],
        "constant": effects["treated", "constant effect"],
        "fit, overall": linearity.get(("overall", TAUS[0], TAUS[-1]), np.nan),
        "fit, age": linearity.get(("age", TAUS[0], TAUS[-1]), np.nan),
        "fit at 0.2": linearity.get(("overall", 0.2, 0.2), np.nan),
        "fit at 0.5": linearity.get(("overall", 0.5, 0.5), np.nan),
    }


def rejections(n, cohorts, **design):
    """The share of cohorts in which each test rejects at the 5% level."""
    found = pd.DataFrame(p_values(n, seed, **design) for seed in range(cohorts))
    return (found <= 0.05).sum() / found.count()


def main(cohorts=1000):
    runs = [(name, 150, False, cohorts) for name in DESIGNS]
    runs += [("shift", n, True, cohorts // 10) for n in (150, 500)]
    runs += [("fanning", 500, False, cohorts // 2)]
    for place, (name, n, wrong, count) in enumerate(runs):
        percent = 100 * rejections(n, count, wrong=wrong, **DESIGNS[name])
        if not place:
            print(f"{'Percent rejected':34}", *(f"{test:>12}" for test in percent.index))
        label = f"{count:,} {'wrong' if wrong else 'true'}, {name}, n = {n}"
        print(f"{label:34}", *(f"{value:12.1f}" for value in percent), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
