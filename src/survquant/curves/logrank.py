"""The log-rank test and its weighted relatives."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.curves.groups import count_subjects, rows_by_group
from survquant.curves.logrank_scores import RankScores, TimeWeight, compare_groups
from survquant.curves.max_combo import POWERS, chance_of_larger
from survquant.curves.trend import Trend, read_doses
from survquant.data.arguments import read_numbers
from survquant.data.cohort import Cohort, Needs, read_cohort
from survquant.data.columns import Frame
from survquant.data.estimated_weights import SamplingWeights
from survquant.errors import InputError, check_choice, listing
from survquant.inference.display import format_number, format_p
from survquant.inference.few_events import allow_for_expected, no_bolder_than_model
from survquant.inference.few_units import Leverage, describe_units, robust_method
from survquant.inference.result import Result
from survquant.inference.units import Units
from survquant.inference.wald import ChiSquare, Student, wald_test

Weighting = Literal[
    "logrank", "breslow", "tarone-ware", "prentice", "fleming-harrington", "max-combo"
]
TEMPERED = "The p-value allows for few events or clusters, so it exceeds the chi-square's own."
_NO_COMPARISON = "no event leaves a survivor while two groups are at risk"

_TITLES = {
    "logrank": "Log-rank test",
    "breslow": "Breslow test",
    "tarone-ware": "Tarone-Ware test",
    "prentice": "Prentice test",
    "fleming-harrington": "Fleming-Harrington test",
    "max-combo": "Max-combo test",
}


@dataclass(frozen=True, repr=False, eq=False)
class LogRank(Result):
    """A test that all groups have the same hazard.

    Attributes:
        observed: Each group's events.
        expected: The events that it would have if hazards were equal.
        scores: Observed minus expected events, summed with the test's weights over time. A trend
            has one: the sum of these times the doses, scaled to run from 0 to 1.
        covariance: The covariance of the scores.
        statistic: The chi-square statistic.
        df: Its degrees of freedom.
        p_value: Its p-value.
        z: The statistic's signed root, positive if the second of two groups, or a higher dose, has
            more events than expected. It is NaN for a test of three or more unordered groups.
        doses: Each group's dose, in a test for trend.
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
    cautions: tuple[str, ...]
    z: float = np.nan
    doses: tuple[float, ...] | None = None

    @property
    def title(self) -> str:
        powers = " ({:g}, {:g})".format(*self.powers) * (self.weighting == "fleming-harrington")
        return _TITLES[self.weighting] + powers + " for trend" * (self.doses is not None)

    @property
    def is_tempered(self) -> bool:
        """Whether few events or few clusters make the p-value larger than the chi-square's own."""
        return self.p_value > ChiSquare(self.statistic, self.df).p_value

    def table(self) -> pd.DataFrame:
        """Observed and expected events by group, with the test in every row."""
        test = {"statistic": self.statistic, "df": self.df, "p_value": self.p_value}
        return self._counts().assign(**test, **({} if self.doses is None else {"z": self.z}))

    def summary_table(self) -> pd.DataFrame:
        return self._label_weighted(self._counts(), "observed", "expected")

    def _counts(self) -> pd.DataFrame:
        counts = {"subjects": self.subjects, "observed": self.observed, "expected": self.expected}
        doses = {} if self.doses is None else {"dose": self.doses}
        return pd.DataFrame({"group": self.groups, **doses, **counts})

    def notes(self) -> list[str]:
        if not self.df:
            reason = "the scores do not vary between clusters, or " * self.robust + _NO_COMPARISON
            return [f"There is no test: {reason}."]
        robust = ", with a robust variance" * self.robust
        notes = [f"{self._describe_statistic()}, p-value {format_p(self.p_value)}{robust}."]
        notes += [TEMPERED] * self.is_tempered
        if np.isnan(self.p_value):
            notes = ["There is no p-value: a group has too few independent subjects or clusters."]
        elif not np.isnan(self.z):
            later = listing([self.group_words(group) for group in self.groups[1:]])
            who = f"in group {later}" if self.doses is None else "at higher doses"
            notes.append(f"z is {format_number(self.z)}; a positive z means more events {who}.")
        if self.doses is None and self.df < len(self.groups) - 1:
            notes.append("Some groups cannot be compared, which costs degrees of freedom.")
        return [*notes, *self.cautions]

    def _describe_statistic(self) -> str:
        return f"Chi-square {format_number(self.statistic)} on {self.df} df"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class MaxCombo(LogRank):
    """The most extreme of four Fleming-Harrington tests. Its p-value allows for the choice.

    `statistic` is the largest absolute z, and `z` is the same with its sign. `scores` and
    `covariance` are those of the four tests.

    Attributes:
        each_z: The z of the powers (0, 0), (0, 1), (1, 0) and (1, 1).
        each_p_value: The p-value that each would have if it were the only test.
    """

    each_z: Floats
    each_p_value: Floats

    @property
    def is_tempered(self) -> bool:
        """False, as the statistic is no chi-square."""
        return False

    def table(self) -> pd.DataFrame:
        """The four tests, with the combined one in every row."""
        return self.summary_table().assign(statistic=self.statistic, p_value=self.p_value)

    def summary_table(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "test": ["Fleming-Harrington ({:g}, {:g})".format(*pair) for pair in POWERS],
                "stresses": ["all times alike", "late times", "early times", "middle times"],
                "z": self.each_z,
                "unadjusted_p_value": self.each_p_value,
            }
        )

    def _describe_statistic(self) -> str:
        return f"Largest absolute z {format_number(self.statistic)}"


def logrank(
    formula: str,
    data: Frame,
    *,
    weighting: Weighting = "logrank",
    powers: tuple[float, float] | None = None,
    trend: Trend = False,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    id: str | None = None,
    cluster: str | None = None,
) -> LogRank:
    """Test whether groups have the same hazard.

    Args:
        formula: Such as `"Surv(time, event) ~ arm + strata(site)"`.
        data: A pandas, Polars or Arrow table.
        weighting: The weight of an event time: 1 for "logrank", the number at risk for "breslow",
            its square root for "tarone-ware", pooled survival S(t−) for "prentice", and
            S(t−)^p (1 − S(t−))^q for "fleming-harrington". "max-combo" takes the most extreme of
            that test with p and q each 0 or 1, for hazards that may not be proportional.
        powers: (p, q) for "fleming-harrington". The default (0, 1) stresses late differences.
        trend: Test whether the hazard rises or falls across ordered groups. With True, numbers are
            their own doses, and categories are equally spaced in their order. Otherwise list the
            groups from lowest to highest, or give a dict of their doses.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: A column that says how many subjects each row stands for.
        sampling_weights: A column of inverse probabilities, or `propensity_weights`.
        id: The column that names the subject. With repeated events, the variance is then robust.
        cluster: A column that marks related rows, for a robust variance.
    """
    check_choice("weighting", weighting, _TITLES)
    powers = _read_powers(weighting, powers)
    cohort = read_cohort(
        formula,
        data,
        Needs("logrank", ("right", "entry"), "groups", ("strata",)),
        where=where,
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        id=id,
        cluster=cluster,
    )
    given = None if trend is False else read_doses(trend, cohort, data)
    doses, groups = _standard_doses(cohort, given, weighting), rows_by_group(cohort.groups)
    units, ranks = Units.of(cohort), RankScores.of(cohort, _time_weights(weighting, powers), doses)
    observed, expected = ranks.sets.events[0].sum(axis=1), ranks.shares @ ranks.events
    # The correction for ties treats weights as counts, which sampling weights are not.
    scores, covariance = ranks.scores(), ranks.covariance(ties=not units.sampled)
    tests = _tests(scores, covariance, doses)
    weight = units.typical_weight(cohort.outcome.event)
    seen, counted = observed / weight, expected / weight
    if doses is not None:
        seen, counted = ranks.as_two_groups(np.ones(len(ranks.events))) / weight
    if units.dependent:
        covariance, student = ranks.robust_covariance(cohort, units), _student(cohort, units, doses)
        tests = [
            no_bolder_than_model(replace(test, student=student), model.statistic / weight, counted)
            for test, model in zip(_tests(scores, covariance, doses), tests, strict=True)
        ]
    if weighting == "max-combo":
        # Taking the largest z magnifies the long tail of any score that rests on few events.
        counts = (ranks.as_two_groups(by_time) / weight for by_time in ranks.by_time)
        tests = [allow_for_expected(test, *pair) for test, pair in zip(tests, counts, strict=True)]
        verdict = _combine(tests, scores, covariance)
    else:
        test = allow_for_expected(tests[0], seen, counted)
        z = np.sign(scores[-1]) * np.sqrt(test.statistic) if len(scores) <= 2 else np.nan
        verdict = {
            "statistic": test.statistic,
            "df": test.df,
            "p_value": test.p_value,
            "z": float(z),
        }
    return (MaxCombo if weighting == "max-combo" else LogRank)(
        formula=formula,
        sample=cohort.sample,
        weighting=weighting,
        powers=powers,
        groups=tuple(groups),
        subjects=tuple(count_subjects(cohort, rows) for rows in groups.values()),
        observed=observed,
        expected=expected,
        scores=scores,
        covariance=covariance,
        robust=units.dependent,
        cautions=tuple(describe_units(units)),
        doses=None if given is None else tuple(given.tolist()),
        **verdict,
    )


def _read_powers(weighting: Weighting, powers: tuple[float, float] | None) -> tuple[float, float]:
    if powers is None:
        return {"prentice": (1.0, 0.0), "fleming-harrington": (0.0, 1.0)}.get(weighting, (0.0, 0.0))
    if weighting != "fleming-harrington":
        raise InputError('powers applies only with weighting="fleming-harrington".')
    numbers = read_numbers("powers", powers)
    if len(numbers) != 2 or numbers.min() < 0:
        raise InputError(f"powers must be two numbers of at least zero, not {powers!r}.")
    return float(numbers[0]), float(numbers[1])


def _time_weights(weighting: Weighting, powers: tuple[float, float]) -> list[TimeWeight]:
    if weighting == "max-combo":
        return [TimeWeight(*pair) for pair in POWERS]
    return [TimeWeight(*powers, {"breslow": 1.0, "tarone-ware": 0.5}.get(weighting, 0.0))]


def _standard_doses(cohort: Cohort, doses: Floats | None, weighting: Weighting) -> Floats | None:
    """Doses from 0 to 1 for a test that has a direction, or None for a test of every group."""
    assert cohort.groups is not None
    levels = cohort.groups.levels
    if doses is not None and len(levels) > 1:
        return (doses - doses.min()) / np.ptp(doses)
    if weighting != "max-combo" or len(levels) < 2:
        return None
    if len(levels) > 2:
        raise InputError(
            f"Max-combo compares two groups, and there are {len(levels)}: {listing(levels)}. Keep "
            "two of them with where= or, if they are ordered, add trend= to test for a trend."
        )
    return np.array([0.0, 1.0])


def _tests(scores: Floats, covariance: Floats, doses: Floats | None) -> list[ChiSquare]:
    """One test of all the groups, or with doses one for each weight of time."""
    if doses is None:
        return [compare_groups(scores, covariance)]
    return [wald_test(scores[[at]], covariance[[at]][:, [at]]) for at in range(len(scores))]


def _student(cohort: Cohort, units: Units, doses: Floats | None) -> Student:
    assert cohort.groups is not None
    if doses is None:
        design = np.eye(len(cohort.groups.levels))
        contrasts = design[1:] - design[0]
    else:
        design, contrasts = np.column_stack([1 - doses, doses]), np.array([[-1.0, 1.0]])
    leverage = Leverage.of(design[cohort.groups.codes], units)
    return leverage.joint_student(contrasts, robust_method(units))


def _combine(tests: list[ChiSquare], scores: Floats, covariance: Floats) -> dict[str, Any]:
    """The fields of a max-combo test. A weight under which the score cannot vary is left out."""
    z = np.sign(scores) * np.sqrt([test.statistic for test in tests])
    fields = {"each_z": z, "each_p_value": np.array([test.p_value for test in tests])}
    if not len(kept := np.flatnonzero(~np.isnan(z))):
        return fields | {"statistic": np.nan, "df": 0, "p_value": np.nan, "z": np.nan}
    best = np.nanargmax(np.abs(z))
    surest = np.nanargmax(np.abs(z) / [test.student.stretch for test in tests])
    p_value = chance_of_larger(
        abs(z[surest]), covariance[np.ix_(kept, kept)], tests[surest].student
    )
    return fields | {
        "statistic": abs(float(z[best])),
        "df": 1,
        "p_value": p_value,
        "z": float(z[best]),
    }
