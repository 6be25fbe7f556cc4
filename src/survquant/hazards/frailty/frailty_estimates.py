"""Fits a shared frailty, and gives the coefficients the tests that allow for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.data.formula import quote
from survquant.errors import InputError
from survquant.hazards.frailty.group_layout import GroupLayout
from survquant.hazards.frailty.integrated_likelihood import VarianceProfile
from survquant.hazards.frailty.penalised_likelihood import (
    FrailSolution,
    Point,
    maximise,
    profiled,
    without_frailty,
)
from survquant.hazards.problem import Problem
from survquant.hazards.significance import Estimates
from survquant.hazards.solver import Solution, refit, solve
from survquant.hazards.study import Study
from survquant.hazards.sweep import Sweep
from survquant.hazards.variance import inverse_jacobian
from survquant.inference.few_units import Method
from survquant.inference.satterthwaite import Satterthwaite
from survquant.inference.wald import ChiSquare
from survquant.kernels.blas import single_blas_thread

# If the model's other terms leave less than this share of the events to tell the groups apart, and
# no group departs from its expected events, then those terms have absorbed the groups.
_ABSORBED = 0.02


@dataclass(frozen=True, eq=False)
class FrailtyEstimates(Estimates):
    """Estimates with a frailty.

    The refits behind a test keep the frailty's variance, but estimate the groups' effects again.
    """

    solution: FrailSolution
    profile: VarianceProfile = field(kw_only=True)

    @property
    def point(self) -> Point:
        return self.solution.point

    @property
    def problem(self) -> Problem:
        """The problem without the groups' effects, which are in the offset of the sweep's own."""
        return self.profile.problem

    @property
    def method(self) -> Method:
        return "unbiased"

    def log_likelihood(self, solution: Solution) -> float:
        if not np.isfinite(super().log_likelihood(solution)):
            return np.nan
        assert isinstance(solution, FrailSolution)
        return solution.point.log_likelihood

    def _refit(self, start: Floats, free: Bools) -> FrailSolution:
        point, scale = self.point, self.solution.scale
        if not point.variance:
            return without_frailty(refit(self.problem, start, free, scale), point.grouping)
        start = np.concatenate([start, point.effects])
        return maximise(self.problem, point.grouping, point.variance, start, free, scale)

    def score_tests(
        self, sweep: Sweep, sources: Ints, tests: Sequence[Bools], fitted: Bools, *, robust: bool
    ) -> list[ChiSquare]:
        return super().score_tests(
            profiled(sweep, self.point), sources, tests, fitted, robust=False
        )

    def _test_value(self, kind: str, tested: Bools, value: float, start: Floats) -> ChiSquare:
        student = self.effects.joint_student(np.eye(len(tested))[tested], self.method)
        return replace(super()._test_value(kind, tested, value, start), student=student)

    @cached_property
    def precisions(self) -> Floats:
        """`GroupInformation.precisions`, less what goes into estimating the coefficients."""
        return _precisions_left(self.point)

    @cached_property
    @single_blas_thread()
    def leverage(self) -> Satterthwaite:
        """The degrees of freedom of the baseline and each coefficient, since θ is estimated."""
        point, lone = self.point, self.point.information.lone_precisions()
        covariance, slope = np.zeros((2, *np.add(self.covariance.shape, 1)))
        covariance[0, 0], slope[0, 0] = 1 / lone.sum(), lone @ lone / lone.sum() ** 2
        covariance[1:, 1:] = np.nan_to_num(self.covariance)
        moves = point.response @ covariance[1:, 1:]
        slope[1:, 1:] = moves.T @ moves
        information = max(float(lone @ self.precisions) / 2, 1e-300)
        shortfall = np.sum(point.information.precisions() - self.precisions) / 2 / information
        return Satterthwaite(covariance, slope, information, float(shortfall))


def _precisions_left(point: Point) -> Floats:
    taken = np.sum(point.response @ inverse_jacobian(point) * point.response, axis=1)
    before = point.information.precisions()
    return (before - taken).clip(0, before)


def fit_frailty(study: Study, *, firth: bool) -> FrailtyEstimates:
    """Fit a study whose formula has a frailty."""
    problem, groups, name = study.problem, study.cohort.groups, study.cohort.named["cluster"]
    assert groups is not None
    term = f"(1 | {quote(name)})"
    if firth or problem.has_time_effects:
        raise InputError(
            f"A frailty does not go with Firth's correction. Leave out firth or {term}."
            if firth
            else f"A frailty does not take time_effects. Pass cluster={name!r} in place of {term}, "
            "or split the rows where the effect changes and use an interaction with the period."
        )
    grouping = GroupLayout.of(problem, groups.codes[problem.sets.order])
    plain = without_frailty(solve(problem), grouping)
    _check_estimable(plain.point, name, term)
    profile = VarianceProfile.of(plain)
    solution = profile.best(plain) if plain.converged else plain
    usable = solution.usable
    covariance = np.where(usable & usable[:, None], inverse_jacobian(solution.point), np.nan)
    # The frailty is the model's account of the dependence, so no robust variance is wanted.
    units = replace(study.units, codes=None, clustered=False, dependent=False)
    return FrailtyEstimates(
        solution, (covariance + covariance.T) / 2, units, "model", profile=profile
    )


def _check_estimable(plain: Point, name: str, term: str) -> None:
    if plain.grouping.most_at_risk <= 1 and plain.observed.max() <= 1:
        raise InputError(
            f"No group of {name!r} has two subjects at risk or two events, so nothing is shared. "
            f"Remove {term}. If a subject's follow-up is split into rows, pass id={name!r}."
        )
    events = plain.observed
    is_fitted = np.abs(plain.surplus).max() < 1e-6 * events.max()
    if is_fitted and _precisions_left(plain).sum() < _ABSORBED * events.sum():
        raise InputError(
            f"The strata or the other terms already tell the groups of {name!r} apart, which "
            f"leaves nothing for {term}. Remove the one or the other."
        )
