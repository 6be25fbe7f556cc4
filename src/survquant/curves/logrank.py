"""The log-rank test and its weighted relatives."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.curves.events import ratio
from survquant.curves.groups import count_subjects, rows_by_group
from survquant.curves.influence import influence_weights, needs_robust
from survquant.curves.risk_sets import RiskSets, risk_sets
from survquant.data.arguments import read_numbers
from survquant.data.cohort import Cohort, Needs, read_cohort
from survquant.data.columns import Frame
from survquant.errors import InputError, check_choice
from survquant.inference.display import format_number, format_p
from survquant.inference.result import Result
from survquant.inference.wald import ChiSquare, wald_test

Weighting = Literal["logrank", "breslow", "tarone-ware", "prentice", "fleming-harrington"]
_NO_COMPARISON = "no event leaves a survivor while two groups are at risk"

_TITLES = {
    "logrank": "Log-rank test",
    "breslow": "Breslow test",
    "tarone-ware": "Tarone-Ware test",
    "prentice": "Prentice test",
    "fleming-harrington": "Fleming-Harrington test",
}


@dataclass(frozen=True, repr=False, eq=False)
class LogRank(Result):
    """A test that all groups have the same hazard.

    Attributes:
        observed: Each group's events.
        expected: The events that it would have if hazards were equal.
        scores: Observed minus expected events, summed with the test's weights over time.
        covariance: The covariance of the scores.
        statistic: The chi-square statistic.
        df: Its degrees of freedom.
        p_value: Its p-value.
    """

    weighting: Weighting
    powers: tuple[float, float]
    groups: tuple[Hashable, ...]
    subjects: tuple[float, ...]
    observed: Floats
    expected: Floats
    scores: Floats
    covariance: Floats
    robust: bool
    statistic: float
    df: int
    p_value: float

    @property
    def title(self) -> str:
        powers = " ({:g}, {:g})".format(*self.powers) * (self.weighting == "fleming-harrington")
        return _TITLES[self.weighting] + powers

    def table(self) -> pd.DataFrame:
        """Observed and expected events by group, with the test in every row."""
        test = {"statistic": self.statistic, "df": self.df, "p_value": self.p_value}
        return self.summary_table().assign(**test)

    def summary_table(self) -> pd.DataFrame:
        counts = {"subjects": self.subjects, "observed": self.observed, "expected": self.expected}
        return pd.DataFrame({"group": self.groups, **counts})

    def notes(self) -> list[str]:
        if not self.df:
            reason = "the scores do not vary between clusters, or " * self.robust + _NO_COMPARISON
            return [f"There is no test: {reason}."]
        notes = [
            f"Chi-square {format_number(self.statistic)} on {self.df} df, "
            f"p-value {format_p(self.p_value)}{', with a robust variance' * self.robust}."
        ]
        if self.df < len(self.groups) - 1:
            notes.append("Some groups cannot be compared, which costs degrees of freedom.")
        return notes


def logrank(
    formula: str,
    data: Frame,
    *,
    weighting: Weighting = "logrank",
    powers: tuple[float, float] | None = None,
    frequency_weights: str | None = None,
    sampling_weights: str | None = None,
    id: str | None = None,
    cluster: str | None = None,
) -> LogRank:
    """Test whether groups have the same hazard.

    Args:
        formula: Such as `"Surv(time, event) ~ arm + strata(site)"`.
        data: A pandas, Polars or Arrow table.
        weighting: The weight of an event time: 1 for "logrank", the number at risk for "breslow",
            its square root for "tarone-ware", pooled survival S(t−) for "prentice", and
            S(t−)^p (1 − S(t−))^q for "fleming-harrington".
        powers: (p, q) for "fleming-harrington". The default (0, 1) stresses late differences.
        frequency_weights: A column that says how many subjects each row stands for.
        sampling_weights: A column of inverse-probability weights. The variance is then robust.
        id: The column that names the subject. With repeated events, the variance is then robust.
        cluster: A column that marks related rows, for a robust variance.
    """
    check_choice("weighting", weighting, _TITLES)
    powers = _read_powers(weighting, powers)
    cohort = read_cohort(
        formula,
        data,
        Needs("logrank", ("right", "entry"), "groups", ("strata",)),
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        id=id,
        cluster=cluster,
    )
    sets, groups = cohort_risk_sets(cohort), rows_by_group(cohort.groups)
    at_risk, events = sets.at_risk.sum(axis=0), sets.events[0].sum(axis=0)
    shares, stress = sets.at_risk / at_risk, _time_weights(sets, at_risk, events, weighting, powers)
    scores = (sets.events[0] - shares * events) @ stress
    if robust := needs_robust(cohort, clustered=cluster is not None):
        weights = influence_weights(cohort, clustered=cluster is not None)
        covariance = _robust_covariance(cohort, weights, sets, shares, stress, events / at_risk)
    else:
        spread = stress**2 * events * tie_factor(at_risk, events)
        covariance = -(shares * spread) @ shares.T
        np.fill_diagonal(covariance, (shares * (1 - shares)) @ spread)
    test = compare_groups(scores, covariance)
    return LogRank(
        formula=formula,
        sample=cohort.sample,
        weighting=weighting,
        powers=powers,
        groups=tuple(groups),
        subjects=tuple(count_subjects(cohort, rows) for rows in groups.values()),
        observed=sets.events[0].sum(axis=1),
        expected=shares @ events,
        scores=scores,
        covariance=covariance,
        robust=robust,
        statistic=test.statistic,
        df=test.df,
        p_value=test.p_value,
    )


def cohort_risk_sets(cohort: Cohort) -> RiskSets:
    """The risk sets of a cohort whose groups are to be compared."""
    outcome = cohort.outcome
    if cohort.groups is None or len(cohort.groups.levels) < 2:
        raise InputError("A test needs two or more groups on the formula's right side.")
    return risk_sets(
        outcome.time,
        outcome.event.astype(np.int64) if outcome.cause is None else outcome.cause,
        cohort.groups.codes,
        causes=max(len(outcome.causes), 1),
        entry=outcome.entry,
        weights=cohort.weights,
        strata=None if cohort.strata is None else cohort.strata.codes,
    )


def tie_factor(at_risk: Floats, events: Floats) -> Floats:
    """How much tied events shrink the variance, since they are drawn without replacement."""
    return ratio(at_risk - events, at_risk - np.minimum(events, 1))


def compare_groups(scores: Floats, covariance: Floats) -> ChiSquare:
    """Test scores that sum to zero, leaving out groups whose variance is only rounding error."""
    variances = np.diag(covariance)
    kept = np.flatnonzero(variances > 1e-20 * variances.max())
    if len(kept) < 2:
        return ChiSquare(np.nan, 0)
    kept = np.delete(kept, np.argmax(variances[kept]))
    return wald_test(scores[kept], covariance[np.ix_(kept, kept)])


def _read_powers(weighting: Weighting, powers: tuple[float, float] | None) -> tuple[float, float]:
    if powers is None:
        return {"prentice": (1.0, 0.0), "fleming-harrington": (0.0, 1.0)}.get(weighting, (0.0, 0.0))
    if weighting != "fleming-harrington":
        raise InputError('powers applies only with weighting="fleming-harrington".')
    numbers = read_numbers("powers", powers)
    if len(numbers) != 2 or numbers.min() < 0:
        raise InputError(f"powers must be two numbers of at least zero, not {powers!r}.")
    return float(numbers[0]), float(numbers[1])


def _time_weights(
    sets: RiskSets, at_risk: Floats, events: Floats, weighting: Weighting, powers: tuple[float, ...]
) -> Floats:
    if any(powers):
        survival = sets.previous(sets.accumulate(1 - events / at_risk, product=True), 1.0)
        return survival ** powers[0] * (1 - survival) ** powers[1]
    return np.power(
        at_risk, {"breslow": 1.0, "tarone-ware": 0.5}.get(weighting, 0.0), dtype=np.float64
    )


def _robust_covariance(
    cohort: Cohort, weights: Floats, sets: RiskSets, shares: Floats, stress: Floats, hazard: Floats
) -> Floats:
    """The sum of squares of each independent unit's contribution to the scores."""
    assert cohort.groups is not None
    line, failed = sets.line, np.flatnonzero(cohort.outcome.event)
    stress = np.where(hazard < 1, stress, 0.0)  # with no survivor there is no score
    hazard = hazard * stress
    residuals = []
    for group, share in enumerate(shares):
        member = cohort.groups.codes == group
        by_row = np.where(member, -line.accrued(hazard * (1 - share)), line.accrued(hazard * share))
        steps = line.last[failed]
        by_row[failed] += stress[steps] * (member[failed] - share[steps])
        by_row *= weights
        residuals.append(
            by_row if cohort.clusters is None else np.bincount(cohort.clusters, by_row)
        )
    matrix: Floats = np.array(residuals, dtype=np.float64)
    return matrix @ matrix.T
