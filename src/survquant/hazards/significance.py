"""Wald, score and likelihood-ratio tests, the intervals that invert them, and the PH test."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.errors import InputError, check_choice
from survquant.hazards.firth import penalised_log_likelihood, refit_firth
from survquant.hazards.problem import Problem
from survquant.hazards.solver import Solution, divide, refit
from survquant.hazards.sweep import Sweep
from survquant.hazards.variance import (
    jackknife_deviations,
    model_variance,
    robust_score_variance,
    sandwich_variance,
)
from survquant.inference.few_events import Headcount, no_bolder_than_model, p_value_at_infinity
from survquant.inference.few_units import Allowance, Leverage, Method, are_few, robust_method
from survquant.inference.units import Units
from survquant.inference.wald import ChiSquare, critical_value, wald_test
from survquant.kernels.blas import single_blas_thread
from survquant.regression.wald_regression import Effects

KINDS = ("wald", "score", "likelihood-ratio")
_MOST_WIDENINGS = 12
# A confidence limit is taken as infinite if the test still accepts a log hazard ratio of this size
# per standard deviation of the covariate.
_ENDLESS = 30.0


@dataclass(frozen=True, eq=False)
class Estimates:
    """A solution with its variance: all that tests and intervals need.

    Attributes:
        variance: The method behind `covariance`.
        deviations: Each unit's jackknife deviation, if that is the method.
        penalised: Whether the solution has Firth's correction.
    """

    solution: Solution
    covariance: Floats
    units: Units
    variance: str
    deviations: Floats | None = None
    penalised: bool = False

    @classmethod
    def of(
        cls, solution: Solution, variance: str, units: Units, *, penalised: bool = False
    ) -> "Estimates":
        """Estimate a solution's covariance. With few units, "robust" means the jackknife."""
        sweep, usable, deviations = solution.sweep, solution.usable, None
        if not usable.any():
            matrix = np.zeros((len(usable), len(usable)))
        elif variance == "jackknife" or (variance == "robust" and are_few(units)):
            deviations = jackknife_deviations(solution, units, every_unit=variance == "jackknife")
            matrix, variance = units.covariance(deviations), "jackknife"
        elif variance == "robust":
            matrix = sandwich_variance(sweep, units)
        else:
            matrix = model_variance(sweep, variance)
        covariance = np.where(usable & usable[:, None], (matrix + matrix.T) / 2, np.nan)
        return cls(solution, covariance, units, variance, deviations, penalised)

    def like(self, solution: Solution) -> "Estimates":
        """Another solution for the same rows, with a variance by the same method."""
        is_default = self.is_robust and are_few(self.units)
        return self.of(solution, "robust" if is_default else self.variance, self.units)

    @property
    def problem(self) -> Problem:
        return self.solution.sweep.problem

    @property
    def is_robust(self) -> bool:
        return self.variance in ("robust", "jackknife")

    @property
    def method(self) -> Method | None:
        """The method behind a robust variance, or None if the variance is the model's."""
        if not self.is_robust:
            return None
        return "sandwich" if self.deviations is None else "jackknife"

    @cached_property
    @single_blas_thread()
    def leverage(self) -> Allowance | None:
        """With a robust variance, the units' leverages on an intercept and the centred columns."""
        return Leverage.of(_with_intercept(self.problem.x), self.units) if self.method else None

    @cached_property
    @single_blas_thread()
    def effects(self) -> Effects:
        """The coefficients, with their covariance and what their degrees of freedom depend on.

        A time effect has the leverages of its column, but its own effective number of events.
        """
        problem, effects = self.problem, self.problem.effects
        columns = [effect.column for effect in effects]
        shapes = [effect.shape for effect in effects]

        def at_events(rows: Ints) -> Floats:
            """The design at the events: the functions of time, then each effect's covariate."""
            if not problem.has_time_effects:
                return _with_intercept(problem.x.take(rows, axis=0))
            sets, ones = problem.sets.spans.last[rows], np.ones(len(rows))
            courses = np.array([ones if s is None else s[sets] for s in problem.shapes])
            covariates = problem.x.take(rows, axis=0).T[columns]
            covariates *= courses[shapes]
            return np.vstack([courses, covariates]).T

        events = Headcount.of(at_events, problem.sets.events, self.units)
        by_column = np.eye(1 + problem.x.shape[1])[1:][columns]
        converged = self.solution.converged
        return Effects(
            self.solution.estimate,
            self.covariance,
            events.through(np.eye(len(events.root))[len(problem.shapes) :]),
            self.leverage and self.leverage.through(by_column),
            self.method or "sandwich",
            undetermined="not determined" if converged else "the fit did not converge",
        )

    def with_tests_at_infinity(self) -> Effects:
        """The coefficients, with a p-value for each infinite one."""
        places = np.flatnonzero(self.solution.infinite).tolist()
        return replace(
            self.effects, at_infinity={at: self._p_value_at_infinity(at) for at in places}
        )

    @property
    def has_likelihood_ratio(self) -> bool:
        return self.problem.has_likelihood and not self.units.dependent

    @property
    def refitting_test(self) -> str:
        """The test to use where Wald's fails, as at an infinite coefficient."""
        return "likelihood-ratio" if self.has_likelihood_ratio else "score"

    def refusal(self, kind: str) -> str | None:
        """Why a kind of test does not hold for this model, if it does not."""
        if kind == "score" and self.penalised:
            return 'With Firth\'s correction, use "likelihood-ratio" or "wald".'
        if kind != "likelihood-ratio" or self.has_likelihood_ratio:
            return None
        cause = (
            "clusters, repeated events, or weights for sampling or censoring"
            if self.problem.has_likelihood
            else "terms that are weighted differently"
        )
        return f'There is no likelihood-ratio test with {cause}. Use "score".'

    def check(self, kind: str) -> None:
        check_choice("The kind of test", kind, KINDS)
        if reason := self.refusal(kind):
            raise InputError(reason)

    def log_likelihood(self, solution: Solution) -> float:
        if not (self.problem.has_likelihood and (solution.converged or solution.infinite.any())):
            return np.nan
        sweep = solution.sweep
        return penalised_log_likelihood(sweep) if self.penalised else sweep.log_likelihood

    def test(self, kind: str, places: Sequence[int]) -> ChiSquare:
        """Test that the coefficients at these places are zero."""
        tested = np.zeros(len(self.covariance), dtype=bool)
        tested[list(places)] = True
        if kind != "wald":
            return self._test_value(kind, tested, 0.0, self._start())
        return self.effects.test(np.eye(len(tested))[tested])

    def _p_value_at_infinity(self, place: int) -> float:
        """The p-value of an infinite coefficient, which has no Wald test."""
        score = self.test("score", [place]).p_value
        if not self.problem.has_likelihood:
            return score
        gain = self.test("likelihood-ratio", [place]).statistic / 2 / self._typical_weight
        chance = p_value_at_infinity(gain)
        return float(np.fmax(chance, score)) if self.units.dependent else chance

    @property
    def _typical_weight(self) -> float:
        return self.units.typical_weight(self.problem.sets.is_event())

    def score_tests(
        self, sweep: Sweep, sources: Ints, tests: Sequence[Bools], fitted: Bools, *, robust: bool
    ) -> list[ChiSquare]:
        """Test each set of scores, allowing for the coefficients that were fitted.

        The sweep may have more coefficients than this fit, such as trends in time. `sources` maps
        each to the coefficient of this fit whose degrees of freedom it borrows.
        """
        variance = robust_score_variance(sweep, self.units) if robust else sweep.score_variance
        found, method = [], robust_method(self.units) if robust else None
        for tested in tests:
            test = score_test(sweep, variance, tested, fitted)
            rows = np.eye(len(self.covariance))[sources[tested]]
            test = replace(test, student=self.effects.joint_student(rows, method))
            if robust:
                trusting = score_test(sweep, sweep.score_variance, tested, fitted).statistic
                events = self.effects.events.behind(rows)
                test = no_bolder_than_model(test, trusting / self._typical_weight, events)
            found.append(test)
        return found

    def _start(self) -> Floats:
        """Starting values for refits: the estimates, or zeros if any estimate is not finite."""
        return self.solution.coefficients * self.solution.usable.all()

    def _refit(self, start: Floats, free: Bools) -> Solution:
        fit = refit_firth if self.penalised else refit
        return fit(self.problem, start, free, self.solution.scale)

    def _test_value(self, kind: str, tested: Bools, value: float, start: Floats) -> ChiSquare:
        held = self._refit(np.where(tested, value, start), ~tested)
        if not held.converged and start.any():
            return self._test_value(kind, tested, value, 0 * start)
        if kind == "likelihood-ratio":
            loss = self.log_likelihood(self.solution) - self.log_likelihood(held)
            return ChiSquare(float(np.maximum(2 * loss, 0)), int(tested.sum()))
        if not held.converged:
            return ChiSquare(np.nan, int(tested.sum()))
        places, robust = np.arange(len(tested)), self.units.dependent
        return self.score_tests(held.sweep, places, [tested], ~tested, robust=robust)[0]

    def inverted(self, kind: str, level: float) -> dict[str, Floats]:
        """The limits and p-value of every coefficient, from a score or likelihood-ratio test."""
        self.check(kind)
        places = range(len(self.covariance))
        lower, upper = np.reshape([self._interval(kind, at, level) for at in places], (-1, 2)).T
        p_value = np.array([self.test(kind, [at]).p_value for at in places])
        return {"lower": lower, "upper": upper, "p_value": p_value}

    def _interval(self, kind: str, place: int, level: float) -> tuple[float, float]:
        """The values of one coefficient that the test does not reject."""
        solution, cutoff = self.solution, critical_value(level)
        tested, start = np.arange(len(self.covariance)) == place, self._start()

        def excess(value: float) -> float:
            test = self._test_value(kind, tested, value, start)
            return float(cutoff * (np.sqrt(test.statistic) / test.student.reach(level) - 1))

        estimate, scale = solution.estimate[place], solution.scale[place]
        if np.isnan(estimate):
            return np.nan, np.nan
        if np.isinf(estimate):
            end = _finite_end(excess, np.sign(estimate) / scale)
            return min(end, estimate), max(end, estimate)
        reach = np.fmin(cutoff * np.sqrt(self.covariance[place, place]), 2 / scale)
        lower, upper = (_cross(excess, estimate, -cutoff, s * reach, scale) for s in (-1, 1))
        return lower, upper


def _with_intercept(x: Floats) -> Floats:
    design = np.empty((len(x), 1 + x.shape[1]))
    design[:, 0], design[:, 1:] = 1, x
    return design


def _cross(
    excess: Callable[[float], float], inside: float, known: float, step: float, scale: float
) -> float:
    """The first root of `excess`, sought from `inside` in the direction of `step`.

    `known` is the value of `excess` at `inside`.
    """
    from scipy.optimize import brentq

    seen = {inside: known}
    for _ in range(_MOST_WIDENINGS):
        outside = inside + step
        seen[outside] = excess(outside)
        if np.isnan(seen[outside]):
            return np.nan
        if (seen[outside] > 0) != (known > 0):
            try:
                return brentq(
                    lambda value: seen.get(value) or excess(value),
                    inside,
                    outside,
                    xtol=1e-7 * abs(step),
                )
            except ValueError:  # a refit in between failed
                return np.nan
        if abs(outside) * scale > _ENDLESS:
            break
        inside, step = outside, 2 * step
    return np.copysign(np.inf, step)


def _finite_end(excess: Callable[[float], float], outwards: float) -> float:
    """The one end of the interval for an infinite coefficient, sought from zero."""
    if np.isnan(at_zero := excess(0.0)):
        return np.nan
    return _cross(excess, 0.0, at_zero, outwards if at_zero > 0 else -outwards, 1 / abs(outwards))


def score_test(sweep: Sweep, variance: Floats, tested: Bools, fitted: Bools) -> ChiSquare:
    """Test the scores of some coefficients, allowing for those that were fitted."""
    jacobian = sweep.jacobian
    contrast = np.eye(len(tested))[tested]
    if fitted.any():
        contrast[:, fitted] = -divide(
            jacobian[fitted][:, fitted].T, jacobian[tested][:, fitted].T
        ).T
    left = contrast @ variance @ contrast.T
    # A score that is a linear combination of the fitted coefficients' scores has no variance left
    # but rounding error, so it is dropped from the test.
    informative = left.diagonal() > 1e-9 * variance.diagonal()[tested]
    return wald_test((contrast @ sweep.score)[informative], left[informative][:, informative])


@single_blas_thread()
def trend_tests(
    estimates: Estimates, shape: Floats, terms: Mapping[str, Sequence[int]]
) -> dict[str, ChiSquare]:
    """Score tests for adding each term times a function of time, and all of them together."""
    problem, solution = estimates.solution.sweep.problem, estimates.solution
    testable = {name: at for name, at in terms.items() if solution.usable[list(at)].all()}
    places = [place for at in testable.values() for place in at]
    tests = {name: ChiSquare(np.nan, len(at)) for name, at in terms.items()}
    if not places or np.ptp(shape) == 0:
        return tests | {"global": ChiSquare(np.nan, len(places))}
    centred = shape - np.average(shape, weights=problem.deaths)
    wider = problem.with_shape(centred, [problem.effects[place] for place in places])
    sweep = Sweep(wider, np.concatenate([solution.coefficients, np.zeros(len(places))]))
    sources = np.concatenate([np.arange(len(problem.effects)), places])
    fitted = np.arange(len(sources)) < len(problem.effects)
    sets = {name: np.isin(sources, at) & ~fitted for name, at in testable.items()}
    sets["global"], robust = ~fitted, estimates.units.dependent
    found = estimates.score_tests(sweep, sources, list(sets.values()), fitted, robust=robust)
    return tests | dict(zip(sets, found, strict=True))
