"""Bias and coverage with delayed entry or intervals: python -m studies.other_censoring"""

import numpy as np
import pandas as pd

import survquant as sq

TAUS = [0.25, 0.5, 0.75]


def delayed_entry(n, distribution, seed, earliest=0):
    """Subjects enter within 600 days of `earliest`, if they have not had the event by then."""
    simulation = sq.simulate.cohort(4 * n, 2, distribution=distribution, spread=0.2, seed=seed)
    random, data = np.random.default_rng([seed, 9]), simulation.data
    entry = random.uniform(earliest, earliest + 600, len(data))
    end = entry + random.exponential(3000, len(data))
    data = data.assign(
        entry=entry, time=np.minimum(data.true_time, end), event=data.true_time <= end
    )
    return "Surv(log(entry), log(time), event)", data[data.true_time > entry].head(n), simulation


def _visited(n, distribution, seed, exact, current_status):
    """Six visits at uneven gaps. Some subjects have exact times, and some a single visit."""
    simulation = sq.simulate.cohort(n, 2, distribution=distribution, spread=0.2, seed=seed)
    random, time = np.random.default_rng([seed, 9]), simulation.data.true_time.to_numpy()
    visits, kind = random.uniform(50, 650, (n, 6)).cumsum(axis=1), random.random(n)
    single = kind > 1 - current_status
    visits[single] = np.exp(random.uniform(4.5, 8, (single.sum(), 1)))
    lower = np.where(visits < time[:, None], visits, 0).max(axis=1)
    upper = np.where(visits >= time[:, None], visits, np.inf).min(axis=1)
    lower, upper = (np.where(kind < exact, time, bound) for bound in (lower, upper))
    data = simulation.data.assign(lower=lower, upper=upper)
    return "Interval(log(lower), log(upper))", data, simulation


DESIGNS = {
    "delayed entry": delayed_entry,
    "entry from day 200": lambda *arguments: delayed_entry(*arguments, earliest=200),
    "visits": lambda *arguments: _visited(*arguments, exact=0, current_status=0),
    "mixed rows": lambda *arguments: _visited(*arguments, exact=0.3, current_status=0.3),
    "current status": lambda *arguments: _visited(*arguments, exact=0, current_status=1),
}


def accuracy(design, distribution, cohorts, n=1000):
    """The bias in standard errors and the coverage for each tau and term, and the share NaN."""
    errors, hits = [], []
    for seed in range(cohorts):
        outcome, data, simulation = DESIGNS[design](n, distribution, seed)
        table = sq.quantile_regression(
            f"{outcome} ~ x1 + x2", data, taus=TAUS, replicates=200, seed=seed
        ).table()
        truth = np.concatenate([simulation.quantile_coefficients(tau) for tau in TAUS])
        errors.append(table.estimate - truth)
        hits.append((table.lower <= truth) & (truth <= table.upper))
    bias = np.nanmean(errors, axis=0) / np.nanstd(errors, axis=0)
    return bias, np.sum(hits, axis=0) / np.sum(~np.isnan(errors), axis=0), np.isnan(errors).mean()


def main(cohorts=1000):
    rows = []
    for design in DESIGNS:
        for distribution in ("weibull", "lognormal"):
            bias, covered, missing = accuracy(design, distribution, cohorts)
            rows.append(
                (design, distribution, abs(bias).max(), covered.min(), covered.max(), missing)
            )
    columns = ["design", "times", "largest bias / SE", "least coverage", "greatest", "share NaN"]
    print(pd.DataFrame(rows, columns=columns).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
