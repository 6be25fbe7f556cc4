"""A comparison of arms, ready to be fitted on any of its rows with any coding of treatment."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from survquant.arrays import Bools
from survquant.data.arguments import read_taus
from survquant.data.cohort import Cohort
from survquant.data.columns import Factor, Frame
from survquant.data.formula import Expression, quote
from survquant.errors import InputError, check_choice
from survquant.hazards.cox import cox
from survquant.inference.resampling import DEFAULT_REPLICATES, read_seed
from survquant.regression.fitted_regression import Regression
from survquant.trials.formulas import join, special_terms, spell_term, strata_as_factors
from survquant.trials.marked import MarkedFit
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
    ties: str
    replicates: int = DEFAULT_REPLICATES

    @classmethod
    def of(
        cls,
        formula: str,
        data: Frame,
        tau: float | None,
        seed: int,
        where: str | None,
        options: dict[str, Any],
        ties: str,
    ) -> Self:
        check_choice("ties", ties, ("efron", "breslow"))
        if tau is not None and len(read_taus(tau)) > 1:
            raise InputError("tau must be one percentile, such as 0.5.")
        people = participants(formula, data, where=where, **options)
        terms = people.cohort.design.formula.terms
        if not terms or len(terms[0]) > 1:
            raise InputError("The formula's first term must be the treatment, as in ~ arm + age.")
        (treatment,) = terms[0]
        if any(treatment in term for term in terms[1:]):
            raise InputError(
                f"{treatment.label} is in an interaction, so it has no single effect. Remove the "
                "interaction, and use subgroups for it."
            )
        if tau is not None and (frailty := people.cohort.design.formula.frailty) is not None:
            options = options | {"cluster": frailty}
        arms = fixed_groups(people, treatment)
        return cls(people, treatment, arms, tau, read_seed(seed), options, ties)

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

    def count(self, rows: Bools) -> dict[str, float]:
        """The subjects and the events among these rows, and their sampling weights if any."""
        cohort = self.people.cohort
        subjects = None if cohort.subjects is None else cohort.subjects[rows]
        weights = None if cohort.weights is None else cohort.weights[rows]
        sample = cohort.sample.recount(
            cohort.outcome.event[rows], subjects, weights, cohort.sampled
        )
        names = ["subjects", "events", *["weighted_subjects", "weighted_events"] * cohort.sampled]
        counts = {name: getattr(sample, name) for name in names}
        return counts | {"events": float(sample.events)}

    def describe(self, rows: Bools, arms: np.ndarray) -> list[dict[str, Any]]:
        """Each later arm's counts beside the first arm's, noting any lack of subjects or events."""
        levels = self.arms.levels
        counts = [self.count(rows & (arms == at)) for at in range(len(levels))]
        lacks = [
            ""
            if one["events"]
            else f"no {'events' if one['subjects'] else 'subjects'} in {str(level)!r}"
            for level, one in zip(levels, counts, strict=True)
        ]
        base = {f"reference_{name}": count for name, count in counts[0].items()}
        return [
            {"group": level, "reference": levels[0], **own, **base, "note": lacks[0] or lack}
            for level, own, lack in zip(levels[1:], counts[1:], lacks[1:], strict=True)
        ]

    def fit(
        self, rows: Bools, marks: Sequence[Bools], within: np.ndarray | None = None
    ) -> MarkedFit:
        """Fit the indicators of treatment in `marks`, adjusted for the covariates.

        Each value of `within` has its own baseline hazard, or its own intercept.
        """
        data = self.people.data
        prefix = "_" * max(
            len(str(name)) for name in data.columns.tolist()
        )  # so that no name clashes
        added: dict[str, Any] = {f"{prefix}{at}": 1.0 * mark for at, mark in enumerate(marks)}
        terms = [*map(quote, added), *self._covariates(rows, within)]
        if within is not None and len(np.unique(within[rows])) > 1:
            added[f"{prefix}within"] = within
            terms.append(f"{'strata' if self.tau is None else 'factor'}({prefix}within)")
        outcome = self.people.cohort.design.formula.outcome
        assert outcome is not None
        formula, frame = join(outcome.spelling, terms), data.take(np.flatnonzero(rows))
        for name, column in added.items():
            frame.insert(frame.shape[1], name, column[rows])
        if self.tau is None:
            return MarkedFit(cox(formula, frame, ties=self.ties, **self.options), range(len(marks)))
        from survquant.quantile.quantile_regression import quantile_regression

        resampling: dict[str, Any] = {"seed": self.seed, "replicates": self.replicates}
        fit = quantile_regression(formula, frame, taus=self.tau, **resampling | self.options)
        return MarkedFit(fit, range(1, 1 + len(marks)))

    def _covariates(self, rows: Bools, within: np.ndarray | None) -> list[str]:
        """The formula's other terms, less any that is constant within each level of `within`."""
        cohort, design = self.people.cohort, self.people.cohort.design
        blocks = np.zeros(np.count_nonzero(rows)) if within is None else within[rows]
        _, firsts, places = np.unique(blocks, return_index=True, return_inverse=True)
        own = np.flatnonzero(rows)

        def varies(values: np.ndarray) -> Any:
            return (values[own] != values[own[firsts[places]]]).any(axis=0)

        varying = varies(cohort.x)
        others = (term for term in design.terms[1:] if varying[term.columns].any())
        terms = [spell_term(term.variables) for term in others]
        if self.tau is None:
            return terms + special_terms(design.formula)
        scope, factors = self.people.scope(), strata_as_factors(design)[0]
        return terms + [term for part, term in factors.items() if varies(scope.labels(part).codes)]

    def compare_all(self, known: Regression | None) -> list[dict[str, Any]]:
        """Compare the arms as assigned. A `known` fit of that same model is not made again."""
        rows, arms = np.ones(len(self.arms.codes), dtype=bool), self.arms.codes
        described = self.describe(rows, arms)
        fit = self._marked(known) if known and all(map(can_compare, described)) else None
        if fit is None:
            return self.compare(rows, arms)
        return [row | {"source": (fit, at)} for at, row in enumerate(described)]

    def _marked(self, known: Any) -> MarkedFit | None:
        """A fit with the places of its arms, if it has this trial's rows, terms and options."""
        if known.made_by != ("cox" if self.tau is None else "quantile_regression"):
            return None
        own, other = self.people.cohort, getattr(known, "cohort", None)
        options = known.options.keys() - {"taus", "replicates", "seed", "ties", *self.options}
        if self.tau is None and known.options.get("ties", "efron") != self.ties:
            return None
        if other is None or options or _model_of(own) != _model_of(other):
            return None
        places = other.design.columns_of(self.treatment.label)
        coded = other.design.encode(self.people.data).x[:, places]
        marks = coded - coded[np.argmin(self.arms.codes)]
        if not np.array_equal(marks, np.eye(len(self.arms.levels))[self.arms.codes, 1:]):
            return None
        return MarkedFit(known if self.tau is None else known.at(self.tau), places)

    def compare(self, rows: Bools, arms: np.ndarray) -> list[dict[str, Any]]:
        """Each later arm against the first, on these rows."""
        described = self.describe(rows, arms)
        places = [at for at, row in enumerate(described) if can_compare(row)]
        if places:
            marks = [arms == at + 1 for at in places]
            used = rows & np.logical_or.reduce([arms == 0, *marks])
            self.estimate([described[at] for at in places], used, marks)
        return described

    def estimate(
        self,
        described: list[dict[str, Any]],
        rows: Bools,
        marks: Sequence[Bools],
        within: np.ndarray | None = None,
    ) -> MarkedFit | None:
        """Fit the indicators in `marks`, one for each comparison in `described`.

        Each comparison gets its fit and coefficient as its `source`, or the error as its `note`.
        """
        try:
            fit = self.fit(rows, marks, within)
        except InputError as error:
            for row in described:
                row["note"] = str(error)
            return None
        for at, row in enumerate(described):
            row["source"] = fit, at
        return fit

    def fields(self, effects: list[dict[str, Any]], remarks: list[str]) -> dict[str, Any]:
        """The fields of `ArmEffects`."""
        design = self.people.cohort.design
        changes = [] if self.tau is None else strata_as_factors(design)[1]
        if self.tau is not None and (frailty := design.formula.frailty) is not None:
            changes.append(f"This model has no frailty, so the groups of {frailty} are clusters.")
        if self.people.cohort.sampled:
            changes.append("Estimates are weighted. Counts are not, unless they say so.")
        sources = {at: row.pop("source") for at, row in enumerate(effects) if "source" in row}
        return {
            "formula": self.people.formula,
            "sample": self.people.sample,
            "measure": self.measure,
            "tau": self.tau,
            "base": self.base,
            "_effects": pd.DataFrame(effects),
            "_remarks": (*remarks, *changes),
            "_sources": sources,
        }


def can_compare(row: dict[str, Any]) -> bool:
    """Whether two arms both have subjects, and there is an event in either."""
    return bool(
        row["subjects"] and row["reference_subjects"] and row["events"] + row["reference_events"]
    )


def fixed_groups(people: Participants, variable: Expression) -> Factor:
    """The few groups that a variable marks, to one of which each subject belongs throughout."""
    scope = people.scope()
    groups = scope.labels(variable).trimmed()
    scope.check_measurements()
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


def _model_of(cohort: Cohort) -> tuple[object, ...]:
    """What two fits share if they are one model of one cohort, whatever the order of its terms."""
    formula = cohort.design.formula
    parts = set(formula.terms), formula.strata, formula.offsets, formula.frailty
    return formula.outcome, parts, cohort.named, cohort.outcome.time.tobytes(), cohort.sample.events
