"""The tables and tests that every model of the Cox family offers."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.data.design import Design
from survquant.errors import InputError, check_choice, listing
from survquant.hazards.concordance import concordance
from survquant.hazards.problem import Problem
from survquant.hazards.significance import KINDS, Estimates
from survquant.hazards.study import Labels
from survquant.hazards.sweep import Sweep
from survquant.inference.display import format_p
from survquant.inference.result import Result
from survquant.inference.wald import ChiSquare, tabulate_tests, wald_columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_VARIANCE_NOTES = {
    "model": "model-based",
    "robust": "robust",
    "lin-sasieni": "Lin and Sasieni's",
    "jackknife": "from the jackknife",
    "normalized": "model-based, with normalised weights",
}
_FEW_UNITS = 30


@dataclass(frozen=True, repr=False, eq=False)
class Fitted(Result):
    """A fitted model. `variance` names the method behind its standard errors."""

    labels: Labels
    estimates: Estimates
    variance: str

    ratio_name: ClassVar[str] = "Hazard ratio"

    @property
    def _problem(self) -> Problem:
        return self.estimates.problem

    @property
    def _sweep(self) -> Sweep:
        return self.estimates.solution.sweep

    @property
    def design(self) -> Design:
        """How the right side of the formula becomes the model's columns."""
        return self.labels.design

    @property
    def coefficients(self) -> pd.Series:
        """The log hazard ratios by name."""
        return pd.Series(self.estimates.solution.estimate, self._problem.names, name="estimate")

    @property
    def covariance(self) -> pd.DataFrame:
        """Their covariance matrix."""
        return pd.DataFrame(self.estimates.covariance, self._problem.names, self._problem.names)

    @property
    def converged(self) -> bool:
        """Whether every coefficient that is not infinite settled."""
        return self.estimates.solution.converged

    @property
    def iterations(self) -> int:
        """How many steps the solver took."""
        return self.estimates.solution.iterations

    @property
    def infinite(self) -> list[str]:
        """The coefficients that grow without bound."""
        flags = self.estimates.solution.infinite
        return [name for name, flag in zip(self._problem.names, flags, strict=True) if flag]

    @property
    def log_likelihood(self) -> float:
        """The log partial likelihood, with any penalty. NaN if terms are weighted differently."""
        return self.estimates.log_likelihood(self.estimates.solution)

    @cached_property
    def concordance(self) -> float:
        """Harrell's C, within strata. NaN with time effects, which leave no one order of risk."""
        return np.nan if self._problem.has_time_effects else concordance(self._sweep)

    @property
    def _refit_kind(self) -> str:
        return "likelihood-ratio" if self.estimates.has_likelihood_ratio else "score"

    def table(self, *, level: float = 0.95, intervals: str | None = None) -> pd.DataFrame:
        """Log hazard ratios, then the ratios themselves. Time effects come last.

        Args:
            level: The confidence level.
            intervals: The test behind the intervals and p-values: "wald", "score" or
                "likelihood-ratio", which gives profile intervals. By default it is Wald's, or
                the likelihood ratio with Firth's correction.
        """
        estimates, solution = self.estimates, self.estimates.solution
        kind = intervals or ("likelihood-ratio" if estimates.penalised else "wald")
        estimates.check(kind)
        with np.errstate(invalid="ignore", over="ignore"):
            errors = np.sqrt(estimates.covariance.diagonal())
            columns = wald_columns(solution.estimate, errors, level)
        for place in np.flatnonzero(solution.infinite | (kind != "wald")).tolist():
            test = self._refit_kind if kind == "wald" else kind
            columns["p_value"][place] = estimates.test(test, [place]).p_value
            if kind != "wald":
                ends = estimates.interval(kind, place, level)
                columns["lower"][place], columns["upper"][place] = ends
        with np.errstate(over="ignore"):
            ratios = {
                "hazard_ratio": np.exp(columns["estimate"]),
                "hazard_ratio_lower": np.exp(columns["lower"]),
                "hazard_ratio_upper": np.exp(columns["upper"]),
            }
        reasons = {
            f"infinite; {self._refit_kind if kind == 'wald' else kind} p-value": solution.infinite,
            "the fit did not converge": ~solution.usable,
            "no standard error: it rests on one subject or cluster": np.isnan(errors),
        }
        notes = np.select(list(reasons.values()), list(reasons), "")
        return pd.DataFrame({"term": self._problem.names, **columns, **ratios, "note": notes})

    def summary_table(self) -> pd.DataFrame:
        return self.table().drop(columns=["lower", "upper"])

    def notes(self) -> list[str]:
        notes = [
            f"Standard errors are {_VARIANCE_NOTES[self.variance]}; intervals are 95%"
            f"{', from the profile likelihood' * self.estimates.penalised}."
        ]
        if self.converged and self._problem.effects:
            notes.append(self._overall_note())
        codes = self.estimates.units.codes
        if self.estimates.units.dependent and codes is not None and codes.max() + 1 < _FEW_UNITS:
            notes.append(
                f"There are only {codes.max() + 1} independent units, so the intervals may be "
                "too narrow."
            )
        if self.infinite:
            notes.append(
                f"Infinite: {listing(self.infinite)}. The fit improves without limit, as when a "
                f"group has no events. The p-value is from the {self._refit_kind} test, and "
                f'table(intervals="{self._refit_kind}") gives a one-sided interval. '
                "cox(..., firth=True) gives a finite estimate."
            )
        if not self.converged:
            notes.append(
                f"The fit did not converge in {self.iterations} iterations, so estimates are NaN. "
                "Look for a covariate that orders the events perfectly, or use fewer terms."
            )
        elif not (self.estimates.covariance.diagonal()[self.estimates.solution.usable] >= 0).all():
            notes.append("A group of one has no standard error. Merge it with another group.")
        return notes

    def _overall_note(self) -> str:
        is_robust = self.variance in ("robust", "jackknife")
        has_errors = np.isfinite(self.estimates.covariance).all()
        kind = "wald" if is_robust and has_errors else self._refit_kind
        test = self.estimates.test(kind, range(len(self._problem.effects)))
        concordance = f"Concordance {self.concordance:.3f}. " * (not np.isnan(self.concordance))
        return (
            f"{concordance}{kind.capitalize()} test {test.statistic:,.2f} on {test.df} "
            f"df, p {format_p(test.p_value)}. Solved in {self.iterations} iterations."
        )

    def _terms(self) -> dict[str, list[int]]:
        """The places of each term's coefficients, and then of each term's time effects."""
        effects, terms = self._problem.effects, self.labels.design.terms
        places = {term.name: list(term.columns) for term in terms}
        for term in terms:
            moving = [at for at, e in enumerate(effects) if e.shape and e.column in term.columns]
            if moving:
                places[f"{term.name}:time"] = moving
        return places

    def term_tests(self, kind: str = "wald") -> pd.DataFrame:
        """Test each term given the others, and then all together as `global`.

        Args:
            kind: "wald", "score" or "likelihood-ratio".
        """
        self.estimates.check(kind)
        terms = self._terms() | {"global": list(range(len(self._problem.effects)))}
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

    def plot(self, *, level: float = 0.95) -> "Figure":
        """A forest plot of the hazard ratios.

        Args:
            level: The confidence level.
        """
        from survquant.plots.forest import plot_forest

        return plot_forest(ratio_rows(self.table(level=level)), xlabel=self.ratio_name, level=level)


def ratio_rows(table: pd.DataFrame) -> pd.DataFrame:
    """A table of coefficients as the forest plot takes it."""
    names = {
        "hazard_ratio": "estimate",
        "hazard_ratio_lower": "lower",
        "hazard_ratio_upper": "upper",
    }
    kept = table.drop(columns=["estimate", "lower", "upper"])
    return kept.rename(columns=names | {"term": "label", "model": "group"})


def _check_nested(larger: Fitted, smaller: Fitted) -> None:
    if type(larger) is not type(smaller):
        raise InputError("Compare two models from the same function, such as two from cox.")
    big, small = larger._problem, smaller._problem
    if not larger.labels.index.equals(smaller.labels.index):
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
    """Whether, for each function of time, the larger model's columns make up the smaller one's."""

    def columns(problem: Problem, shape: Floats | None) -> Floats:
        same = [np.array_equal(shape, other) for other in problem.shapes]  # type: ignore[arg-type]
        return problem.x[:, [effect.column for effect in problem.effects if same[effect.shape]]]

    for shape in small.shapes:
        basis, wanted = np.linalg.qr(columns(big, shape))[0], columns(small, shape)
        left = wanted - basis @ (basis.T @ wanted)
        if (np.linalg.norm(left, axis=0) > 1e-7 * np.linalg.norm(wanted, axis=0)).any():
            return False
    return True
