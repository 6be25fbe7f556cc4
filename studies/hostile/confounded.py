"""Treatments that are chosen by prognosis, under propensity weights and with no adjustment."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy import optimize, special

import survquant as sq
from studies.hostile.cell import Cell, judged

SHAPE = 1.5
TIME_RATIO = 1.3  # of each arm to the one before
FRAILTY_EFFECT = 1.0  # on the log hazard, per standard deviation
TAUS = (0.25, 0.5)
TIME, END = 0.7, 3.0
FORMULA = "Surv(time, event) ~ factor(arm)"


@dataclass(frozen=True)
class Confounded:
    """Frailer subjects die sooner and get the later arms, which lengthen life.

    Frailty is a normal score made of two measured covariates. Hazards are proportional given
    frailty, and so are not over the whole cohort.

    Attributes:
        slope: The log odds of the last arm against the first, per standard deviation of frailty.
        dropout: Likewise for the log hazard of being lost to follow-up.
    """

    size: int
    slope: float = 1.0
    arms: int = 2
    target: str = "ate"
    dropout: float = 0.0

    def chances(self, frailty, male):
        steps = np.linspace(0, 1, self.arms)
        return special.softmax(np.outer(self.slope * frailty + 0.5 * male - 0.5, steps), axis=1)

    def cohort(self, random):
        age, marker = random.standard_normal((2, self.size))
        frailty, male = 0.8 * age + 0.6 * marker, random.integers(0, 2, self.size)
        cumulative = self.chances(frailty, male).cumsum(axis=1)
        arm = np.sum(random.random((self.size, 1)) > cumulative[:, :-1], axis=1)
        hazard = random.exponential(np.exp(-FRAILTY_EFFECT * frailty))
        time = hazard ** (1 / SHAPE) * TIME_RATIO**arm
        end = np.minimum(random.exponential(END * np.exp(-self.dropout * frailty)), END)
        outcome = {"time": np.minimum(time, end), "event": time <= end}
        return pd.DataFrame({**outcome, "arm": arm, "age": age, "marker": marker, "male": male})

    @cached_property
    def curves(self):
        """A grid of times, and each arm's survival there if the target population had that arm."""
        frailty, shares = np.polynomial.hermite_e.hermegauss(60)
        by_sex = np.array([self.chances(frailty, male) for male in (0, 1)])
        density = {"ate": by_sex.sum(2), "att": by_sex[..., 1], "overlap": 1 / (1 / by_sex).sum(2)}
        shares = shares * density[self.target].sum(axis=0)
        times = np.linspace(0, END, 3_001)
        hazards = (times / TIME_RATIO ** np.c_[: self.arms]) ** SHAPE
        each = np.exp(-hazards[..., None] * np.exp(FRAILTY_EFFECT * frailty))
        return times, each @ shares / shares.sum()

    @cached_property
    def log_hazard_ratios(self):
        """The root of Cox's equation for those curves, under censoring that is unrelated."""
        times, survival = self.curves
        followed = np.exp(-times[1:] / END)
        at_risk, deaths = (survival[:, 1:] + survival[:, :-1]) / 2, -np.diff(survival) * followed

        def score(log_ratios):
            risks = at_risk * np.exp(np.append(0, log_ratios))[:, None]
            return (deaths - risks / risks.sum(axis=0) * deaths.sum(axis=0)).sum(axis=1)[1:]

        return optimize.fsolve(score, np.zeros(self.arms - 1))

    def percentile_differences(self):
        times, survival = self.curves
        percentiles = np.array([np.interp(TAUS, 1 - curve, times) for curve in survival])
        return percentiles[1:] - percentiles[0]

    def survival(self):
        times, survival = self.curves
        return np.array([np.interp(TIME, times, curve) for curve in survival])

    def named(self, what, points=("",)):
        return [f"arm {arm}: {what}{point}" for arm in range(1, self.arms) for point in points]


def cox(design, data, weights):
    fit = sq.cox(FORMULA, data, sampling_weights=weights)
    return [judged(design.named("coefficient"), fit.table(), design.log_hazard_ratios)]


def quantile(design, data, weights):
    fit = sq.quantile_regression(FORMULA, data, taus=TAUS, replicates=200, sampling_weights=weights)
    effects = fit.table().query("term != 'Intercept'").sort_values("term", kind="stable")
    truth = design.percentile_differences().ravel()
    return [judged(design.named("difference at ", TAUS), effects, truth)]


def kaplan_meier(design, data, weights):
    fit, survival = sq.kaplan_meier(FORMULA, data, sampling_weights=weights), design.survival()
    gaps, truth = fit.percentile_differences(TAUS), design.percentile_differences().ravel()
    return [
        judged(["arm 0: survival", *design.named("survival")], fit.at(TIME), survival),
        judged(design.named("gain in survival"), fit.differences(TIME), survival[1:] - survival[0]),
        judged(design.named("difference at ", TAUS), gaps, truth),
    ]


def standardised(design, data, weights):
    """The confounders are in the model too, which then needs no weights for dropout."""
    fit = sq.cox(f"{FORMULA} + age + marker", data, sampling_weights=weights)
    gains, survival = fit.adjusted_curves("arm").differences(TIME), design.survival()
    return [judged(design.named("gain in survival"), gains, survival[1:] - survival[0])]


def trial(ask, design, weighted, random):
    """A cohort whose groups are refused for their overlap shows no interval."""
    data, weights = design.cohort(random), None
    if weighted:
        try:
            weights = sq.propensity_weights("arm ~ age + marker + male", data, target=design.target)
        except sq.InputError:
            rows = pd.concat(ask(design, data, None), ignore_index=True)
            return rows.assign(estimate=np.nan, lower=np.nan, upper=np.nan)
    return pd.concat(ask(design, data, weights), ignore_index=True)


DESIGNS = {
    "Confounding, n = 300": Confounded(300),
    "Confounding, n = 1,000": Confounded(1_000),
    "Confounding, the treated as target": Confounded(1_000, target="att"),
    "Confounding of three arms": Confounded(1_000, slope=1.4, arms=3),
    "Confounding with poor overlap": Confounded(1_000, slope=2),
    "Confounding with poor overlap, overlap weights": Confounded(1_000, slope=2, target="overlap"),
    "Confounding, and the frail drop out": Confounded(1_000, dropout=0.7),
    "Confounding, and the healthy drop out": Confounded(1_000, dropout=-0.7),
}
MODELS = {"Cox": cox, "Exact": quantile, "Kaplan-Meier": kaplan_meier}
_COHORTS = {"Cox": 1_000, "Exact": 500, "Kaplan-Meier": 500}

CELLS = [
    *(
        Cell(model, name, partial(trial, ask, design, True), cohorts=_COHORTS[model])
        for model, ask in MODELS.items()
        for name, design in DESIGNS.items()
    ),
    *(
        Cell("Standardised Cox", name, partial(trial, standardised, DESIGNS[name], True))
        for name in ("Confounding, n = 1,000", "Confounding, and the frail drop out")
    ),
    # These show what the weights are needed for, so they have no bound to meet.
    *(
        Cell(f"{model}, crude", name, partial(trial, MODELS[model], DESIGNS[name], False), 0, 100)
        for model in ("Cox", "Exact")
        for name in ["Confounding, n = 1,000"]
    ),
]
