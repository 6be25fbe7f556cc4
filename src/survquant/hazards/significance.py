"""Wald, score and likelihood-ratio tests, the intervals that invert them, and the PH test."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from survquant.arrays import Bools, Floats
from survquant.errors import InputError, check_choice
from survquant.hazards.firth import penalised_log_likelihood, refit_penalised
from survquant.hazards.problem import Problem
from survquant.hazards.solver import Solution, divide, refit
from survquant.hazards.sweep import Sweep
from survquant.hazards.variance import Units, coefficient_variance
from survquant.inference.wald import ChiSquare, critical_value, wald_test
from survquant.kernels.blas import single_blas_thread

KINDS = ("wald", "score", "likelihood-ratio")
_MOST_WIDENINGS = 12
# An interval that still holds this log hazard ratio per standard deviation has no end.
_ENDLESS = 30.0


@dataclass(frozen=True, eq=False)
class Estimates:
    """A solution with its variance: all that tests and intervals need."""

    solution: Solution
    covariance: Floats
    units: Units
    penalised: bool = False

    @classmethod
    def of(
        cls, solution: Solution, variance: str, units: Units, *, penalised: bool = False
    ) -> "Estimates":
        return cls(solution, coefficient_variance(solution, variance, units), units, penalised)

    @property
    def problem(self) -> Problem:
        return self.solution.sweep.problem

    @property
    def has_likelihood_ratio(self) -> bool:
        return self.problem.has_likelihood and not self.units.dependent

    def refusal(self, kind: str) -> str | None:
        """Why a kind of test does not hold for this model, if it does not."""
        if kind == "score" and self.penalised:
            return 'With Firth\'s correction, use "likelihood-ratio" or "wald".'
        if kind != "likelihood-ratio" or self.has_likelihood_ratio:
            return None
        cause = (
            "clusters, repeated events, sampling weights or Fine-Gray weights"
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
        if kind == "wald":
            return wald_test(self.solution.estimate[tested], self.covariance[tested][:, tested])
        return self._test_value(kind, tested, 0.0, self._start())

    def _start(self) -> Floats:
        """A start for refits. Zero is safer than estimates that lean on an infinite one."""
        return self.solution.coefficients * self.solution.usable.all()

    def _test_value(self, kind: str, tested: Bools, value: float, start: Floats) -> ChiSquare:
        fit = refit_penalised if self.penalised else refit
        held = fit(self.problem, np.where(tested, value, start), ~tested, self.solution.scale)
        if not held.converged and start.any():
            return self._test_value(kind, tested, value, 0 * start)
        if kind == "likelihood-ratio":
            loss = self.log_likelihood(self.solution) - self.log_likelihood(held)
            return ChiSquare(float(np.maximum(2 * loss, 0)), int(tested.sum()))
        if not held.converged:
            return ChiSquare(np.nan, int(tested.sum()))
        return score_test(held.sweep, self.units.score_variance(held.sweep), tested, ~tested)

    def interval(self, kind: str, place: int, level: float) -> tuple[float, float]:
        """The values of one coefficient that the test does not reject."""
        solution, cutoff = self.solution, critical_value(level)
        tested, start = np.arange(len(self.covariance)) == place, self._start()

        def excess(value: float) -> float:
            statistic = self._test_value(kind, tested, value, start).statistic
            return float(np.sqrt(statistic)) - cutoff

        estimate, scale = solution.estimate[place], solution.scale[place]
        if np.isnan(estimate):
            return np.nan, np.nan
        if np.isinf(estimate):
            end = _finite_end(excess, np.sign(estimate) / scale)
            return min(end, estimate), max(end, estimate)
        reach = np.fmin(cutoff * np.sqrt(self.covariance[place, place]), 2 / scale)
        lower, upper = (_cross(excess, estimate, -cutoff, s * reach, scale) for s in (-1, 1))
        return lower, upper


def _cross(
    excess: Callable[[float], float], inside: float, known: float, step: float, scale: float
) -> float:
    """Where `excess`, which is `known` at `inside`, first changes sign in a direction."""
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
    # A score that the fitted ones determine has only rounding error left.
    informative = left.diagonal() > 1e-9 * variance.diagonal()[tested]
    return wald_test((contrast @ sweep.score)[informative], left[informative][:, informative])


@single_blas_thread()
def trend_tests(
    estimates: Estimates, shape: Floats, terms: Mapping[str, Sequence[int]], *, robust: bool
) -> dict[str, ChiSquare]:
    """Score tests for adding each term times a function of time, and all of them together."""
    problem, solution = estimates.problem, estimates.solution
    testable = {name: at for name, at in terms.items() if solution.usable[list(at)].all()}
    places = [place for at in testable.values() for place in at]
    tests = {name: ChiSquare(np.nan, len(at)) for name, at in terms.items()}
    if not places or np.ptp(shape) == 0:
        return tests | {"global": ChiSquare(np.nan, len(places))}
    centred = shape - np.average(shape, weights=problem.deaths)
    wider = problem.with_shape(centred, [problem.effects[place] for place in places])
    sweep = Sweep(wider, np.concatenate([solution.coefficients, np.zeros(len(places))]))
    variance = estimates.units.empirical_variance(sweep) if robust else sweep.score_variance
    source = np.concatenate([np.full(len(problem.effects), -1), places])
    for name, at in [*testable.items(), ("global", places)]:
        tests[name] = score_test(sweep, variance, np.isin(source, at), source < 0)
    return tests
