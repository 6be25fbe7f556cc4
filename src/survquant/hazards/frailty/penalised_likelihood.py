"""The coefficients and the groups' effects, for a given variance of the frailty."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from survquant.arrays import Bools, Floats, Numbers
from survquant.hazards.frailty.group_information import GroupInformation
from survquant.hazards.frailty.group_layout import GroupLayout
from survquant.hazards.problem import Problem, Profile
from survquant.hazards.solver import Solution, attempt, climb, divide
from survquant.hazards.sweep import Sweep

# Conjugate gradients stop when the squared residual has fallen by this factor.
_SOLVED = 1e-9
_MOST_GRADIENTS = 200
# An earlier point's information is reused while each Newton step is under this share of the last.
_FAST = 0.05


@dataclass(frozen=True, eq=False)
class Point:
    """The penalised partial likelihood at some coefficients β and group effects b.

    Attributes:
        sweep: The sweep at β, of the problem that has b in its offset.
        effects: b.
        variance: θ. If it is zero, so is b.
    """

    sweep: Sweep
    grouping: GroupLayout
    effects: Floats
    variance: float

    @property
    def problem(self) -> Problem:
        return self.sweep.problem

    @cached_property
    def coefficients(self) -> Floats:
        """β, and then b."""
        return np.concatenate([self.sweep.coefficients, self.effects])

    @cached_property
    def log_likelihood(self) -> float:
        penalty = self.effects @ self.effects / (2 * self.variance) if self.variance else 0.0
        return float(self.sweep.log_likelihood - penalty)

    @cached_property
    def score(self) -> Floats:
        return np.concatenate([self.sweep.score, self.surplus - self.effects / self.variance])

    @cached_property
    def information(self) -> GroupInformation:
        return GroupInformation.of(self.sweep, self.grouping, self.variance)

    @cached_property
    def observed(self) -> Floats:
        """Each group's events."""
        codes = self.grouping.codes[self.problem.sets.events]
        return np.bincount(codes, self.problem.event_weights, len(self.grouping)).astype(float)

    @cached_property
    def expected_by_row(self) -> Floats:
        return self.sweep.expected([None])[:, 0]

    @cached_property
    def surplus(self) -> Floats:
        """Each group's observed less expected events, which is the score of its effect."""
        return self.observed - self.grouping.totals(self.expected_by_row)

    @cached_property
    def exposure(self) -> Floats:
        """The events that each group would expect with no effect of its own."""
        return (self.observed - self.surplus).clip(1e-100) * np.exp(-self.effects)

    def _covariances(self, sweep: Sweep, x: Floats, profile: Profile = None) -> Floats:
        """Σ over events of the risk set's covariance between being in each group and each column.

        `sweep` has the means of `x`. `profile` weights the risk sets.
        """
        expected = self.expected_by_row if profile is None else sweep.expected([profile])[:, 0]
        members, means = self.grouping.members, sweep.add_expected_means(profile, np.zeros(x.shape))
        ones = np.ones(len(x))
        return members.sum_over_rows(expected, x)[1] - members.sum_over_rows(ones, means)[1]

    @cached_property
    def _cross_information(self) -> Floats:
        """The information between b and β."""
        cross = np.empty((len(self.grouping), len(self.problem.effects)))
        for block in self.problem.blocks:
            sums = self._covariances(self.sweep, self.problem.x, block.shape)
            cross[:, block.at] = sums[:, block.columns]
        return cross

    def _divide(self, right: Floats) -> tuple[Floats, Floats]:
        """(I + θH)⁻¹ times some columns, by conjugate gradients, and the residual that is left."""

        def dots(left: Floats, other: Floats) -> Floats:
            return np.einsum("gj,gj->j", left, other)

        answer, residual = np.zeros(right.shape), right.copy()
        direction = self.information.roughly_divide(residual)
        size = start = dots(residual, direction)
        for _ in range(_MOST_GRADIENTS):
            if (size <= _SOLVED * start).all():
                break
            by_row = direction.take(self.grouping.codes, axis=0)
            curved = self._covariances(self.sweep.with_means_of(by_row), by_row)
            image = direction + self.variance * curved
            length = size / dots(direction, image).clip(1e-300)
            answer += length * direction
            residual -= length * image
            rough, before = self.information.roughly_divide(residual), size
            size = dots(residual, rough)
            direction = rough + size / before.clip(1e-300) * direction
        return answer, residual

    @cached_property
    def _scaled_score(self) -> Floats:
        """θ times the score of b, as a column."""
        return (self.variance * self.surplus - self.effects)[:, None]

    @cached_property
    def _divided(self) -> tuple[Floats, Floats]:
        return self._divide(np.hstack([self._cross_information, self._scaled_score]))

    @property
    def response(self) -> Floats:
        """The derivative of the best b in β, divided by −θ so that it is defined at θ = 0 too."""
        return self._divided[0][:, :-1]

    @cached_property
    def jacobian(self) -> Floats:
        """The information on β that is left once b is estimated too."""
        # With the residual's term, the error of conjugate gradients is of the second order.
        lost = (self._cross_information + self._divided[1][:, :-1]).T @ self.response
        return self.sweep.jacobian - self.variance * (lost + lost.T) / 2

    def step_from(self, point: "Point", free: Bools) -> Floats:
        """Newton's step in β and then b, from this point or one near it, with this information.

        Those of β that are not `free` stay where they are.
        """
        pull = point._scaled_score
        alone = self._divided[0] if point is self else self.information.roughly_divide(pull)
        score = point.sweep.score - pull[:, 0] @ self.response
        step, at = np.zeros(len(score)), np.flatnonzero(free[: len(score)])
        step[at] = divide(self.jacobian[at[:, None], at], score[at])
        return np.concatenate([step, alone[:, -1] - self.variance * self.response @ step])


@dataclass(frozen=True, eq=False)
class FrailSolution(Solution):
    """A solution with its group effects, which are in `point`."""

    point: Point


def maximise(
    problem: Problem,
    grouping: GroupLayout,
    variance: float,
    start: Floats,
    free: Bools,
    scale: Floats,
) -> FrailSolution:
    """Newton's method from `start`, which holds β and then b, for a variance above zero."""
    count, scales = len(free), np.append(scale, np.ones(len(grouping)))

    def evaluate(values: Floats) -> Point | None:
        sweep = attempt(with_effects(problem, grouping, values[count:]), values[:count])
        return None if sweep is None else Point(sweep, grouping, values[count:], variance)

    no_effects, longest = np.zeros(len(grouping)), np.inf
    anchor: Point = evaluate(start) or Point(
        Sweep(problem, 0 * scale), grouping, no_effects, variance
    )

    def step_from(point: Point, free: Bools) -> Floats:
        """The information is costly, so an earlier one serves while the steps shrink fast."""
        nonlocal anchor, longest
        step = anchor.step_from(point, free)
        if np.abs(step * scales).max() > longest:
            anchor, step = point, point.step_from(point, free)
        longest = _FAST * np.abs(step * scales).max()
        return step

    all_free = np.append(free, np.ones(len(grouping), dtype=bool))
    values, infinite, converged, steps, point = climb(anchor, all_free, scales, evaluate, step_from)
    return FrailSolution(
        values[:count], infinite[:count], converged, steps, point.sweep, scale, point
    )


def best_effects(events: Floats, exposure: Floats, variance: Numbers) -> Floats:
    """Each group's effect with all else held: the root of b / θ = events − exposure · exp(b)."""
    pull = variance * events
    return pull - special.wrightomega(np.log(variance) + np.log(exposure) + pull)


def with_effects(problem: Problem, grouping: GroupLayout, effects: Floats) -> Problem:
    """The problem with the groups' effects added to its offset."""
    offset = effects[grouping.codes]
    return problem.with_offset(offset if problem.offset is None else offset + problem.offset)


def without_frailty(solution: Solution, grouping: GroupLayout) -> FrailSolution:
    """An ordinary Cox fit, as the solution for a variance of zero."""
    point = Point(solution.sweep, grouping, np.zeros(len(grouping)), 0.0)
    return FrailSolution(**vars(solution), point=point)


def profiled(sweep: Sweep, point: Point) -> Sweep:
    """A sweep at the same group effects, whose information allows for their being estimated."""
    allowed = copy.copy(sweep)
    allowed.jacobian = allowed.score_variance = replace(point, sweep=sweep).jacobian
    return allowed
