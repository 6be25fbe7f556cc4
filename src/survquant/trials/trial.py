"""A comparison of arms, ready to be fitted on any of its rows with any coding of treatment."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from survquant.arrays import Bools, Floats
from survquant.curves.groups import count_subjects
from survquant.data.arguments import read_taus
from survquant.data.columns import Factor, Frame
from survquant.data.formula import Expression, quote
from survquant.errors import InputError
from survquant.hazards.cox import cox
from survquant.inference.resampling import read_seed
from survquant.trials.formulas import join, special_terms, spell, spell_term, strata_as_factors
from survquant.trials.participants import Participants, participants

MOST_LEVELS = 12


@dataclass(frozen=True, eq=False)
class Trial:
    """The analysed rows and their assigned arms.

    Attributes:
        tau: The percentile at which the arms are compared, or None for hazard ratios.
        options: The columns of weights, subjects and clusters.
    """

    people: Participants
    treatment: Expression
    arms: Factor
    tau: float | None
    seed: int
    options: dict[str, Any]

    @classmethod
    def of(
        cls, formula: str, data: Frame, tau: float | None, seed: int, options: dict[str, Any]
    ) -> Self:
        if tau is not None and len(read_taus(tau)) > 1:
            raise InputError("tau must be one percentile, such as 0.5.")
        people = participants(formula, data, **options)
        terms = people.cohort.design.formula.terms
        if not terms or len(terms[0]) > 1:
            raise InputError("The formula's first term must be the treatment, as in ~ arm + age.")
        (treatment,) = terms[0]
        if any(treatment in term for term in terms[1:]):
            raise InputError(
                f"{treatment.label} is in an interaction, so it has no single effect. Remove the "
                "interaction, and use subgroups for it."
            )
        arms = fixed_groups(people, treatment)
        return cls(people, treatment, arms, tau, read_seed(seed), options)

    @property
    def measure(self) -> str:
        if self.tau is None:
            return "Hazard ratio"
        kind = "Ratio of" if self.people.cohort.outcome.log_base else "Difference in"
        return f"{kind} percentiles at tau = {self.tau:g}"

    @property
    def base(self) -> float | None:
        """The base of the logarithms, if the estimates are log ratios."""
        return np.e if self.tau is None else self.people.cohort.outcome.log_base

    def count(self, rows: Bools) -> tuple[float, float]:
        """The subjects and the events among these rows."""
        cohort = self.people.cohort
        counts = cohort.case_weights() if not cohort.sampled else np.ones(len(rows))
        subjects = count_subjects(cohort, np.flatnonzero(rows)) if rows.any() else 0
        return subjects, float(counts[rows] @ cohort.outcome.event[rows])

    def describe(self, rows: Bools, arms: np.ndarray) -> list[dict[str, Any]]:
        """The labels and counts of each later arm, beside those of the first."""
        (first, *later), base = self.arms.levels, self.count(rows & (arms == 0))
        counts = [(*self.count(rows & (arms == at)), *base) for at in range(1, len(later) + 1)]
        names = ("subjects", "events", "reference_subjects", "reference_events")
        return [
            {"group": level, "reference": first, **dict(zip(names, numbers, strict=True))}
            for level, numbers in zip(later, counts, strict=True)
        ]

    def lack(self, rows: Bools, arms: np.ndarray) -> str:
        """Why the arms cannot be compared on these rows, if they cannot."""
        for at, level in enumerate(self.arms.levels):
            subjects, events = self.count(rows & (arms == at))
            if not events:
                return f"no {'events' if subjects else 'subjects'} in {str(level)!r}"
        return ""

    def fit(
        self, rows: Bools, marks: Sequence[Bools], within: np.ndarray | None = None
    ) -> tuple[Floats, Floats, list[str]]:
        """The effects of some indicators, with their covariance and notes, given the covariates.

        Each value of `within` has its own baseline hazard, or its own intercept.
        """
        data = self.people.data
        prefix = "_" * max(len(str(name)) for name in data.columns)  # longer than any column's name
        added: dict[str, Any] = {f"{prefix}{at}": 1.0 * mark for at, mark in enumerate(marks)}
        terms = [*map(quote, added), *self._covariates(rows, within)]
        if within is not None and len(np.unique(within[rows])) > 1:
            added[f"{prefix}within"] = within
            terms.append(f"{'strata' if self.tau is None else 'factor'}({prefix}within)")
        outcome = self.people.cohort.design.formula.outcome
        assert outcome is not None
        formula, frame = join(spell(outcome), terms), data.assign(**added)[rows]
        if self.tau is None:
            fit = cox(formula, frame, **self.options)
            table, covariance, own = fit.table(), fit.covariance.to_numpy(), slice(len(marks))
            faults = [np.isinf(table["estimate"]), np.isnan(table["estimate"])]
            table["note"] = np.select(faults, ["infinite", "the fit did not converge"], "")
        else:
            table, covariance = self._fit_percentile(formula, frame)
            own = slice(1, 1 + len(marks))
        notes = list(table["note"][own])
        return table["estimate"].to_numpy()[own], covariance[own, own], notes

    def _fit_percentile(self, formula: str, frame: pd.DataFrame) -> tuple[pd.DataFrame, Floats]:
        from survquant.quantile.regression import quantile_regression

        fit = quantile_regression(formula, frame, taus=self.tau, seed=self.seed, **self.options)
        table = fit.table()
        errors = table["std_error"].to_numpy()
        correlation = pd.DataFrame(fit.resampled().draws[:, 0]).corr().to_numpy()
        return table, correlation * np.outer(errors, errors)

    def _covariates(self, rows: Bools, within: np.ndarray | None) -> list[str]:
        """The other terms, less those that vary on these rows only with `within`."""
        cohort, design = self.people.cohort, self.people.cohort.design
        blocks = np.zeros(np.count_nonzero(rows)) if within is None else within[rows]
        _, firsts, places = np.unique(blocks, return_index=True, return_inverse=True)

        def varies(values: np.ndarray) -> bool:
            return bool(np.any(values[rows] != values[rows][firsts[places]]))

        others = (term for term in design.terms[1:] if varies(cohort.x[:, term.columns]))
        terms = [spell_term(term.variables) for term in others]
        if self.tau is None:
            return terms + special_terms(design.formula)
        scope, factors = self.people.scope(), strata_as_factors(design)[0]
        return terms + [term for part, term in factors.items() if varies(scope.labels(part).codes)]

    def compare(self, rows: Bools, arms: np.ndarray) -> list[dict[str, Any]]:
        """Each later arm against the first, on these rows."""
        described = self.describe(rows, arms)
        try:
            if lack := self.lack(rows, arms):
                raise InputError(lack)
            fit = self.fit(rows, [arms == at for at in range(1, len(self.arms.levels))])
        except InputError as error:
            return unestimated(described, str(error))
        return estimated(described, *fit)

    def fields(self, effects: list[dict[str, Any]], remarks: list[str]) -> dict[str, Any]:
        """The fields of `ArmEffects`."""
        changes = [] if self.tau is None else strata_as_factors(self.people.cohort.design)[1]
        return {
            "formula": self.people.formula,
            "sample": self.people.sample,
            "measure": self.measure,
            "tau": self.tau,
            "base": self.base,
            "_effects": pd.DataFrame(effects),
            "_remarks": (*remarks, *changes),
        }


def estimated(
    rows: list[dict[str, Any]], estimates: Floats, covariance: Floats, notes: list[str]
) -> list[dict[str, Any]]:
    columns = zip(rows, estimates, np.sqrt(np.diag(covariance)), notes, strict=True)
    return [{**row, "estimate": b, "std_error": se, "note": note} for row, b, se, note in columns]


def unestimated(rows: list[dict[str, Any]], reason: str) -> list[dict[str, Any]]:
    return [{**row, "estimate": np.nan, "std_error": np.nan, "note": reason} for row in rows]


def fixed_groups(people: Participants, variable: Expression) -> Factor:
    """The few groups that a variable marks, to one of which each subject belongs throughout."""
    groups = people.scope().labels(variable).trimmed()
    if not 1 < len(groups.levels) <= MOST_LEVELS:
        raise InputError(
            f"{variable.label!r} must mark from 2 to {MOST_LEVELS} groups, not "
            f"{len(groups.levels):,}. Group a measurement with cut() or quantile_groups()."
        )
    if people.changes(groups.codes):
        raise InputError(
            f"{variable.label!r} changes within a subject. Arms and subgroups are fixed at the "
            "start, so give each subject's first value in all of their rows."
        )
    return groups
