"""The tables and tests that every model of the Cox family offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Bools, Floats
from survquant.data.arguments import read_numbers
from survquant.errors import InputError, check_choice, listing
from survquant.hazards.concordance import concordance
from survquant.hazards.problem import Problem
from survquant.hazards.significance import KINDS, Estimates
from survquant.hazards.solver import solve
from survquant.hazards.sweep import Sweep
from survquant.hazards.time_effects import Course, by_period
from survquant.inference.display import format_p
from survquant.inference.few_units import describe_units
from survquant.inference.wald import ChiSquare, tabulate_tests
from survquant.kernels.blas import single_blas_thread
from survquant.regression.scale import HAZARD_RATIO, Scale
from survquant.regression.wald_regression import Effects, WaldRegression

_VARIANCE_NOTES = {
    "model": "model-based",
    "robust": "robust",
    "lin-sasieni": "Lin and Sasieni's",
    "jackknife": "from the jackknife",
    "normalized": "model-based, with normalised weights",
}


@dataclass(frozen=True, repr=False, eq=False)
class Fitted(WaldRegression):
    """A fitted model. `courses` say how its effects change with time, for those that do."""

    courses: tuple[Course, ...]
    estimates: Estimates

    SAVED = (
        *WaldRegression.SAVED,
        *("courses", "names", "variance", "converged", "iterations", "log_likelihood"),
        *("concordance", "_period_effects", "_profile", "_quartiles"),
    )

    @property
    def effect_scale(self) -> Scale:
        return HAZARD_RATIO

    @property
    def _problem(self) -> Problem:
        return self.estimates.problem

    @property
    def _sweep(self) -> Sweep:
        return self.estimates.solution.sweep

    @cached_property
    def names(self) -> list[str]:
        return self._problem.names

    @cached_property
    def effects(self) -> Effects:
        return self.estimates.with_tests_at_infinity()

    def _is_effect(self) -> Bools:
        return np.ones(len(self.names), dtype=bool)

    @cached_property
    def variance(self) -> str:
        """The method behind the standard errors."""
        return self.estimates.variance

    @cached_property
    def converged(self) -> bool:
        """Whether the solver converged for every coefficient that is not infinite."""
        return self.estimates.solution.converged

    @cached_property
    def iterations(self) -> int:
        """How many steps the solver took."""
        return self.estimates.solution.iterations

    @property
    def infinite(self) -> list[str]:
        """The coefficients that grow without bound."""
        return [self.names[at] for at in self.effects.at_infinity]

    @cached_property
    def log_likelihood(self) -> float:
        """The log partial likelihood, with any penalty. NaN if terms are weighted differently."""
        return self.estimates.log_likelihood(self.estimates.solution)

    @cached_property
    def concordance(self) -> float:
        """Harrell's C, within strata. NaN with time effects, which leave no one order of risk."""
        return np.nan if self.courses else concordance(self._sweep)

    def table(
        self, *, level: float = 0.95, simultaneous: bool = False, intervals: str | None = None
    ) -> pd.DataFrame:
        """Log hazard ratios, then the ratios themselves. Time effects come last.

        With time effects, `period` says when each hazard ratio holds. For an effect that changes in
        steps, a later period's row has that period's hazard ratio, though its coefficient is the
        change from the first period. A slope in time has no hazard ratio.

        Args:
            level: The confidence level.
            simultaneous: It changes nothing, since there is one coefficient for each term.
            intervals: The test behind the intervals and p-values: "wald", "score" or
                "likelihood-ratio", which gives profile intervals. By default it is Wald's, or
                the likelihood ratio with Firth's correction.
        """
        table = self._coefficient_table(level, intervals, by_period=False)
        if not self.courses:
            return table
        ratios = list(self.effect_scale.ratio_columns)
        periods = self._coefficient_table(level, intervals, by_period=True)
        table.insert(list(table).index(ratios[0]), "period", "any time")
        for course in self.courses:
            later = list(course.places)
            labels = [self.names[at].removeprefix(f"{self.names[course.column]}:") for at in later]
            if course.cuts is None:
                table.loc[later, ratios] = np.nan
                labels = ["none (a slope)"]
            else:
                table.loc[later, ratios] = periods.loc[later, ratios]
            table.loc[[course.column, *later], "period"] = [course.origin, *labels]
        return table

    def _coefficient_table(
        self, level: float, kind: str | None, *, by_period: bool
    ) -> pd.DataFrame:
        if kind is None and self._profile is not None:
            if level == 0.95:
                return self._profile.copy()
            kind = "likelihood-ratio"
        columns = (self._period_effects if by_period else self.effects).columns(level)
        if kind not in (None, "wald"):
            estimates = self._period_estimates if by_period else self.estimates
            columns |= estimates.inverted(kind, level)
            columns["note"][estimates.solution.infinite] = f"infinite; {kind} p-value"
        return pd.DataFrame(
            {"term": self.names, **self.effect_scale.with_ratios(columns)}, copy=False
        )

    @cached_property
    def _profile(self) -> pd.DataFrame | None:
        """With Firth's correction, the default table, whose intervals take many refits."""
        if not self.estimates.penalised:
            return None
        return self._coefficient_table(0.95, "likelihood-ratio", by_period=False)

    @cached_property
    @single_blas_thread()
    def _period_estimates(self) -> Estimates:
        """The same fit with a coefficient for each period, in place of the changes between them."""
        if all(course.cuts is None for course in self.courses):
            return self.estimates
        return self.estimates.like(solve(by_period(self._problem, self.courses)))

    @cached_property
    def _period_effects(self) -> Effects:
        is_same = self._period_estimates is self.estimates
        return self.effects if is_same else self._period_estimates.with_tests_at_infinity()

    def effects_at(self, times: ArrayLike, *, level: float = 0.95) -> pd.DataFrame:
        """Each term's log hazard ratio and hazard ratio at some times, by term and then time.

        Args:
            times: When to read the effects. Outside follow-up they are NaN.
            level: The confidence level.
        """
        when, (start, end) = read_numbers("times", times), self._follow_up
        table = self._coefficient_table(level, None, by_period=True).drop(columns="term")
        courses, parts = {course.column: course for course in self.courses}, [table[:0]]
        for column in range(len(self.design.names)):
            course = courses.get(column)
            places = np.array([column, *(course.places if course else ())])
            multipliers = course.multipliers(when) if course else np.ones((len(when), 1))
            if course is None or course.cuts is not None:
                parts.append(table.iloc[places[multipliers.argmax(axis=1)]])
                continue
            finite = np.isfinite(multipliers.sum(axis=1))
            rows = np.where(finite[:, None], multipliers, 0) @ np.eye(len(self.names))[places]
            part = pd.DataFrame(
                self.effect_scale.with_ratios(self._period_effects.combine(rows).columns(level))
            )
            parts.append(_blanked(part, ~finite, "the function of time is not finite there"))
        labels = {
            "term": np.repeat(self.design.names, len(when)),
            "time": np.tile(when, len(parts) - 1),
        }
        found = pd.concat(parts[1:] or parts, ignore_index=True)
        outside = (labels["time"] < start) | (labels["time"] > end)
        return pd.DataFrame(labels).join(_blanked(found, outside, "outside follow-up"))

    def _qualify(self, weights: Floats) -> str:
        return "; ".join(
            f"{self.names[course.column]} changes with time: this holds for {course.origin}"
            for course in self.courses
            if weights[course.column] and not weights[list(course.places)].any()
        )

    def _check_steady(self, columns: Sequence[int]) -> None:
        if moving := [self.names[c.column] for c in self.courses if c.column in columns]:
            raise InputError(
                f"The effect of {listing(moving)} changes with time, so it has no single hazard "
                "ratio. Use effects_at(times) or adjusted_curves(), or leave out time_effects."
            )

    def _describe(self) -> list[str]:
        notes = [
            f"Standard errors are {_VARIANCE_NOTES[self.variance]}; intervals are 95%"
            f"{', from the profile likelihood' * self.estimates.penalised}."
        ]
        if self.converged and self._problem.effects:
            notes.append(self._overall_note())
        if self.courses:
            notes.append(
                "Each hazard ratio holds in its period. In table(), a time effect's estimate and "
                "p-value are of the change over time. effects_at(times), or --times, tests the "
                "ratio itself."
            )
        notes += describe_units(self.estimates.units) * self.estimates.is_robust
        if self.infinite:
            notes.append(
                f"Infinite: {listing(self.infinite)}. The fit improves without limit, as when a "
                "group has no events. The p-value is the chance of data so extreme, and "
                f'table(intervals="{self.estimates.refitting_test}") gives a one-sided interval. '
                + (
                    "cox(..., firth=True) gives a finite estimate."
                    if self.design.formula.frailty is None
                    else "For a finite estimate, merge that group with another."
                )
            )
        if not self.converged:
            notes.append(
                f"The fit did not converge in {self.iterations} iterations, so estimates are NaN. "
                "Look for a covariate that orders the events perfectly, or use fewer terms."
            )
        elif np.isnan(np.diag(self.covariance)[self.estimates.solution.usable]).any():
            notes.append("A group of one has no standard error. Merge it with another group.")
        return notes

    def _overall_note(self) -> str:
        has_errors = np.isfinite(self.covariance.to_numpy()).all()
        kind = "wald" if self.estimates.is_robust and has_errors else self.estimates.refitting_test
        test = self.estimates.test(kind, range(len(self._problem.effects)))
        concordance = f"Concordance {self.concordance:.3f}. " * (not np.isnan(self.concordance))
        return (
            f"{concordance}{kind.capitalize()} test {test.statistic:,.2f} on {test.df} "
            f"df, p {format_p(test.p_value)}. Solved in {self.iterations} iterations."
        )

    def _terms(self) -> dict[str, Sequence[int]]:
        """The places of each term's coefficients, and then of each term's time effects."""
        places = super()._terms()
        for term in self.design.terms:
            courses = [course for course in self.courses if course.column in term.columns]
            if moving := [at for course in courses for at in course.places]:
                places[f"{term.name}:time"] = moving
        return places

    def term_tests(self, kind: str = "wald") -> pd.DataFrame:
        """Test each term given the others, and then all together as `global`.

        Args:
            kind: "wald", "score" or "likelihood-ratio".
        """
        terms = self._terms() | {"global": range(len(self.names))}
        if kind == "wald":
            rows = np.eye(len(self.names))
            return tabulate_tests(
                {name: self.effects.test(rows[list(at)]) for name, at in terms.items()}
            )
        self.estimates.check(kind)
        return tabulate_tests({name: self.estimates.test(kind, at) for name, at in terms.items()})

    def global_tests(self) -> pd.DataFrame:
        """Every test that applies, of the hypothesis that all coefficients are zero."""
        places = range(len(self._problem.effects))
        kinds = [kind for kind in KINDS if self.estimates.refusal(kind) is None]
        return tabulate_tests({kind: self.estimates.test(kind, places) for kind in kinds}, "test")

    def test_against(self, smaller: "Fitted", kind: str = "likelihood-ratio") -> ChiSquare:
        """Test this model against one nested in it and fitted to the same rows.

        Args:
            smaller: The model with fewer coefficients.
            kind: "wald", "score" or "likelihood-ratio". Only the last applies when the smaller
                model's terms are not among these, as for a line within a spline.
        """
        self.estimates.check(kind)
        _check_nested(self, smaller)
        names, fewer = self._problem.names, smaller._problem.names
        if set(fewer) <= set(names):
            return self.estimates.test(kind, [at for at, n in enumerate(names) if n not in fewer])
        check_choice("For terms that differ, the test", kind, ["likelihood-ratio"])
        if self.estimates.penalised:
            raise InputError("With Firth's correction, the smaller model must only drop terms.")
        loss = self.log_likelihood - smaller.log_likelihood
        return ChiSquare(2 * loss, len(names) - len(fewer))

    @cached_property
    def _quartiles(self) -> Floats:
        """The distinct quartiles of the event times."""
        sets = self._problem.sets
        events = sets.events[np.argsort(sets.time[sets.events])]
        so_far = np.cumsum(self.estimates.units.counts()[events])
        ranks = np.floor(np.array([0.25, 0.5, 0.75]) * (so_far[-1] - 1))
        return np.unique(sets.time[events[np.searchsorted(so_far, ranks, "right")]])

    def _ratio_table(self, level: float) -> pd.DataFrame:
        """The hazard ratios. One that changes with time is labelled with its period or time."""
        table = self._coefficient_table(level, None, by_period=bool(self.courses))
        for course in self.courses:
            if course.cuts is not None:
                table.loc[course.column, "term"] = f"{table['term'][course.column]}:{course.origin}"
        if not (smooth := [course for course in self.courses if course.cuts is None]):
            return table
        effects = self.effects_at(self._quartiles, level=level)
        effects = effects[effects["term"].isin(table["term"][[c.column for c in smooth]])]
        effects = effects.assign(term=effects["term"] + effects["time"].map(":time={:g}".format))
        table = table.drop([at for course in smooth for at in (course.column, *course.places)])
        return pd.concat([table, effects], ignore_index=True)


def _blanked(table: pd.DataFrame, rows: Bools, note: str) -> pd.DataFrame:
    table.loc[rows] = np.nan
    table.loc[rows, "note"] = note
    return table


def _check_nested(larger: Fitted, smaller: Fitted) -> None:
    if larger.design.formula.frailty != smaller.design.formula.frailty:
        raise InputError("The models must share their frailty. variance_components() tests that.")
    if type(larger) is not type(smaller):
        raise InputError("Compare two models from the same function, such as two from cox.")
    big, small = larger._problem, smaller._problem
    if not larger.cohort.index.equals(smaller.cohort.index):
        raise InputError(
            f"The models use different rows ({len(big.x):,} and {len(small.x):,}). Drop the rows "
            "that lack a value in the larger model, and fit both again."
        )
    if not all(map(np.array_equal, _setting(larger), _setting(smaller))):
        raise InputError(
            "The models must share their outcome, strata, offset, weights and options."
        )
    if len(small.effects) >= len(big.effects) or not _spans(big, small):
        raise InputError(
            "The second model is not nested in the first. Call larger.test_against(smaller)."
        )


def _setting(fit: Fitted) -> list:
    problem, sets = fit._problem, fit._problem.sets
    rows = [sets.order, sets.events, sets.spans.first, sets.spans.last]
    options = [problem.efron, problem.replicated, fit.estimates.penalised]
    return [*rows, *options, problem.weights, problem.offset, problem.set_weights[-1]]


def _spans(big: Problem, small: Problem) -> bool:
    """Whether, for each function of time, the larger model's columns span the smaller one's."""

    def columns(problem: Problem, shape: Floats | None) -> Floats:
        same = [np.array_equal(shape, other) for other in problem.shapes]  # type: ignore[arg-type]
        return problem.x[:, [effect.column for effect in problem.effects if same[effect.shape]]]

    for shape in small.shapes:
        basis, wanted = np.linalg.qr(columns(big, shape))[0], columns(small, shape)
        left = wanted - basis @ (basis.T @ wanted)
        if (np.linalg.norm(left, axis=0) > 1e-7 * np.linalg.norm(wanted, axis=0)).any():
            return False
    return True
