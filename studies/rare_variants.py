"""How often the screens of large cohorts find a rare variant that has no effect.

Run with `python -m studies.rare_variants`. A figure is the share of p-values below a level, divided
by that level. Variants are drawn straight into the lists that a file would give, since ten million
of them would fill 250 GB.
"""

import argparse

import numpy as np

from studies import biobank
from survquant.data.cohort import read_cohort
from survquant.io.genotypes.calls import Calls
from survquant.screening import hazard_screen, large_cox, large_quantile, score

LEVELS = (1e-3, 1e-5)
TAUS = np.array([0.01, 0.03])
_AT_ONCE = 10_000


def draw(pool: np.ndarray, people: int, carriers: tuple[int, int], count: int, random) -> Calls:
    """Heterozygous carriers, in log-uniform numbers. `pool` repeats those likelier to be one."""
    sizes = np.rint(np.exp(random.uniform(*np.log(carriers), count))).astype(np.int64)
    keys = (
        np.repeat(np.arange(count) * people, sizes)
        + pool[random.integers(len(pool), size=sizes.sum())]
    )
    keys.sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    starts = np.searchsorted(keys, np.arange(count + 1) * people)
    sizes, who = np.diff(starts), (keys % people).astype(np.uint32)
    everyone, values = np.full(count, people), np.ones(len(keys), np.float32)
    return Calls(starts, who, values, np.zeros(count), everyone, sizes / people, sizes)


def null_p_values(method, people, carriers, count, seed, *, risk=0) -> np.ndarray:
    """Tests by variants, in one cohort with 4% events.

    With a `risk` of 1 or -1, carriers are six times as common in the sixth with the highest or
    the lowest `x1`, which raises the hazard.
    """
    data, order = biobank.cohort(people, 0.04, seed=seed), np.arange(people)
    if method == "cox":
        cohort = read_cohort(biobank.formula(), data, hazard_screen.NEEDS)
        screen = large_cox.prepare(cohort, order, per="unit", refit_below=0)
    else:
        cohort = read_cohort(biobank.formula(outcome="Surv(log(time), event)"), data, score.NEEDS)
        screen = large_quantile.prepare(cohort, order, taus=TAUS)
    pool, random = np.repeat(order, 1 + 5 * (risk * data["x1"] > 1)), np.random.default_rng(seed)
    batches = (draw(pool, people, carriers, _AT_ONCE, random) for _ in range(count // _AT_ONCE))
    return np.concatenate([screen.on_calls(calls).p_value for calls in batches]).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=["cox", "quantile-score"])
    parser.add_argument("--people", type=int, default=50_000)
    parser.add_argument("--variants", type=int, default=500_000, help="in each cohort")
    parser.add_argument("--cohorts", type=int, default=6)
    options = parser.parse_args()
    print("| Test | Carriers | At 0.001 | At 0.00001 |\n|---|---|---|---|")
    designs = [((20, 20), 0), ((70, 70), 0), ((300, 300), 0), ((20, 300), 1), ((20, 300), -1)]
    for method in options.methods:
        tests = ["Cox"] if method == "cox" else [*(f"τ = {tau}" for tau in TAUS), "Across τ"]
        for carriers, risk in designs:
            below = np.zeros((len(tests), len(LEVELS)))
            for seed in range(options.cohorts):
                design = method, options.people, carriers, options.variants, seed
                p_values = null_p_values(*design, risk=risk)
                below += (p_values[..., None] < LEVELS).mean(axis=1) / options.cohorts
            who = (
                " to ".join(map(str, dict.fromkeys(carriers)))
                + ["", ", at high risk", ", at low risk"][risk]
            )
            for test, ratios in zip(tests, below / LEVELS, strict=True):
                print(f"| {test} | {who} | {ratios[0]:.2f} | {ratios[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
