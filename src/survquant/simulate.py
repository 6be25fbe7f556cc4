"""Seeded cohorts with a known truth, for tests, benchmarks and planning."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from survquant.arrays import Floats
from survquant.errors import InputError, check_choice

_ERROR_QUANTILES = {
    "weibull": lambda tau: np.log(-np.log1p(-tau)),
    "lognormal": special.ndtri,
    "loglogistic": special.logit,
}
_TYPICAL_LOG_DAYS = 6.5


@dataclass(frozen=True, eq=False)
class Simulation:
    """A cohort in which log T = x'location + (x'scale) e, with x starting with a 1.

    Attributes:
        data: The columns `time`, `event`, `x1`, `x2`, ..., and each subject's `true_time` and
            `censoring_time`.
    """

    data: pd.DataFrame
    location: Floats
    scale: Floats
    distribution: str

    @property
    def terms(self) -> str:
        """The right side of the true model's formula."""
        return " + ".join(f"x{at}" for at in range(1, len(self.location))) or "1"

    def quantile_coefficients(self, tau: float) -> Floats:
        """The true coefficients at a percentile of log time, intercept first."""
        return self.location + self.scale * _ERROR_QUANTILES[self.distribution](tau)

    def log_hazard_ratios(self) -> Floats:
        """The true Cox coefficients, which exist for Weibull times with no `spread`."""
        if self.distribution != "weibull" or self.scale[1:].any():
            raise InputError("Hazards are proportional only for Weibull times with spread=0.")
        return -self.location[1:] / self.scale[0]


def cohort(
    n: int,
    covariates: int = 2,
    *,
    censoring: float = 0.3,
    distribution: str = "weibull",
    spread: float = 0.0,
    whole_days: bool = False,
    fixed_end: bool = False,
    seed: int = 0,
) -> Simulation:
    """Simulate follow-up in days. Odd-numbered covariates are binary and the others normal.

    Args:
        n: The number of subjects.
        covariates: The number of covariates.
        censoring: The share of subjects who are censored, independently of everything else.
        distribution: "weibull", "lognormal" or "loglogistic".
        spread: How much `x1` adds to the scale of log time, so that its effect changes with tau.
        whole_days: Round times up to whole days, which ties many of them.
        fixed_end: End everyone's follow-up at one time, rather than at exponential times.
        seed: The same seed gives the same cohort.
    """
    check_choice("distribution", distribution, _ERROR_QUANTILES)
    if not 0 <= censoring < 1:
        raise InputError(f"censoring must be a share from 0 to below 1, not {censoring!r}.")
    random = np.random.default_rng(seed)
    columns = {
        f"x{at}": random.integers(0, 2, n).astype(float) if at % 2 else random.standard_normal(n)
        for at in range(1, covariates + 1)
    }
    effects = 0.4 * (-1.0) ** np.arange(covariates) / np.sqrt(np.arange(1, covariates + 1))
    scale = np.array([0.7, spread, *np.zeros(covariates)])[: covariates + 1]
    errors = _ERROR_QUANTILES[distribution](random.random(n))
    log_time = _TYPICAL_LOG_DAYS + scale[0] * errors
    for column, effect, widening in zip(columns.values(), effects, scale[1:], strict=True):
        log_time += column * (effect + widening * errors)
    true_time = np.exp(log_time)
    pattern = np.ones(n) if fixed_end else random.standard_exponential(n)
    stretch = np.quantile(true_time / pattern, 1 - censoring) if censoring else np.inf
    end = stretch * pattern
    if whole_days:
        true_time, end = np.ceil(true_time), np.ceil(end)
    outcome = {"time": np.minimum(true_time, end), "event": (true_time <= end).astype(np.int64)}
    data = pd.DataFrame({**outcome, **columns, "true_time": true_time, "censoring_time": end})
    return Simulation(data, np.array([_TYPICAL_LOG_DAYS, *effects]), scale, distribution)


def competing_risks(
    n: int, covariates: int = 2, *, censoring: float = 0.3, seed: int = 0
) -> Simulation:
    """A Weibull cohort with a second, unrelated cause of failure.

    The column `cause` is 0 for censored, 1 for the simulated event, whose cause-specific
    truth the result describes, and 2 for the competing one. `event` marks cause 1.
    """
    simulation = cohort(n, covariates, censoring=censoring, seed=seed)
    data = simulation.data
    other = np.random.default_rng([seed, 1]).exponential(2 * np.exp(_TYPICAL_LOG_DAYS), n)
    cause = np.where(other < data["time"], 2, data["event"])
    data = data.assign(time=np.minimum(data["time"], other), cause=cause, event=(cause == 1) * 1)
    return Simulation(data, simulation.location, simulation.scale, simulation.distribution)


def features(samples: int, count: int, *, outliers: int = 0, seed: int = 0) -> pd.DataFrame:
    """Methylation-like features with no effect: one row each, and samples `s0`, `s1`, ...

    Args:
        samples: The number of samples.
        count: The number of features, each Beta(2, 5).
        outliers: If set, features are skewed towards zero, with this many samples far above.
        seed: The same seed gives the same features.
    """
    random = np.random.default_rng([seed, 2])
    values = random.beta(2, 60 if outliers else 5, (count, samples))
    for _ in range(outliers):
        values[np.arange(count), random.integers(0, samples, count)] = random.uniform(0.5, 1, count)
    names = pd.Index([f"cg{at:08d}" for at in range(count)], name="feature")
    return pd.DataFrame(values, index=names, columns=[f"s{at}" for at in range(samples)])
