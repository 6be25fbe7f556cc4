"""Coverage of the quantile intervals, full and coarse: python -m studies.quantile_coverage"""

import numpy as np
import pandas as pd

import survquant as sq


def coverage(n, cohorts, taus, *, censoring=0.35, covariates=3, **options):
    """The share of pointwise 95% intervals that cover the truth, by tau, and of bands."""
    hits, bands = [], []
    for seed in range(cohorts):
        simulation = sq.simulate.cohort(n, covariates, censoring=censoring, spread=0.3, seed=seed)
        formula = f"Surv(log(time), event) ~ {simulation.terms}"
        fit = sq.quantile_regression(formula, simulation.data, taus=taus, seed=seed, **options)
        truth = np.concatenate([simulation.quantile_coefficients(tau) for tau in taus])
        for found, table in ((hits, fit.table()), (bands, fit.table(simultaneous=True))):
            found.append(((table.lower <= truth) & (truth <= table.upper)).to_numpy())
    shape = (cohorts, len(taus), -1)
    return np.reshape(hits, shape).mean(axis=(0, 2)), np.reshape(bands, shape).all(axis=1).mean()


def coarse_to_full(n, covariates, taus, replicates, **design):
    """The ratio of each coarse standard error to the full bootstrap's, from the same weights."""
    simulation = sq.simulate.cohort(n, covariates, whole_days=True, **design)
    formula = f"Surv(log(time), event) ~ {simulation.terms}"
    coarse, full = (
        sq.quantile_regression(
            formula, simulation.data, taus=taus, replicates=replicates, resampling=kind
        ).table()["std_error"]
        for kind in ("coarse", "full")
    )
    return (coarse / full).to_numpy()


def main():
    rows = []
    for n, cohorts, taus, options in (
        (153, 1000, [0.2, 0.5], {}),
        (153, 300, [0.2, 0.5], {"method": "portnoy", "replicates": 200}),
        (153, 300, [0.2, 0.5], {"method": "peng-huang", "replicates": 200}),
        (153, 300, np.arange(2, 13) / 20, {}),
        (20_000, 150, [0.05, 0.1], {"censoring": 0.85, "replicates": 100}),
        (71_706, 100, [0.1], {"censoring": 0.85, "covariates": 12, "replicates": 100}),
    ):
        pointwise, band = coverage(n, cohorts, taus, **options)
        rows.append((n, cohorts, len(taus), options, pointwise[[0, -1]].round(3), round(band, 3)))
    columns = ["n", "cohorts", "taus", "options", "first and last tau", "band"]
    print(pd.DataFrame(rows, columns=columns).to_string(index=False))
    ratios = coarse_to_full(71_706, 12, [0.1], 200, censoring=0.85, fixed_end=True)
    print(f"Coarse over full standard errors, n = 71,706: {ratios.min():.3f} to {ratios.max():.3f}")


if __name__ == "__main__":
    main()
