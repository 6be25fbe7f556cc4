"""Keeps those with a competing event at risk, under the censoring curves that the data need."""

from dataclasses import replace
from functools import partial

import numpy as np

from survquant.arrays import Bools, Ints
from survquant.data.design import Design
from survquant.hazards.censoring_choice import CLEAR, Dependence, solve_with_curves
from survquant.hazards.censoring_groups import Grouping, censoring_sets, find_groups
from survquant.hazards.problem import CensoringGroup, Lingering, Problem
from survquant.hazards.risk_sets import Spans
from survquant.hazards.significance import Estimates
from survquant.hazards.solver import Solution, solve
from survquant.hazards.study import Study
from survquant.inference.units import Units

# The significance level at which the test of proportional hazards gives groups their own censoring
# curves. It is lax because a wrongly pooled curve biases that test more than it does the estimates,
# while needless groups leave the test valid.
_HINT = 0.3


def solve_with_lingering(study: Study, censored: Bools) -> tuple[Solution, Dependence | None]:
    """Solve Fine and Gray's equations, and say how censoring depends on the terms, if it does."""
    pooled = with_lingering(study.problem, censored)
    grouping = censoring_groups(pooled, study.cohort.design, study.units, CLEAR)
    regroup = partial(with_lingering, study.problem, censored)
    return solve_with_curves(pooled, grouping, regroup, study.units)


def for_trends(estimates: Estimates, design: Design) -> Estimates:
    """The fit for the test of proportional hazards.

    A fit with a pooled censoring curve is redone with a curve for each group, if there is even weak
    evidence that censoring depends on the terms.
    """
    problem, part = estimates.problem, estimates.problem.lingering
    grouping = censoring_groups(problem, design, estimates.units, _HINT)
    if part is None or grouping is None or not estimates.solution.converged:
        return estimates
    return estimates.like(solve(with_lingering(problem, part.censored, grouping.codes)))


def censoring_groups(
    pooled: Problem, design: Design, units: Units, level: float
) -> Grouping | None:
    """Groups of like censoring, if it depends on the terms at this level of significance."""
    if (part := pooled.lingering) is None:
        return None
    return find_groups(pooled, design, units, part.groups[0].censorings, part.censored, level)


def with_lingering(problem: Problem, censored: Bools, codes: Ints | None = None) -> Problem:
    """Keep each row with a competing event in the later risk sets of its stratum.

    `codes` gives each row's censoring curve, if they do not all share one.
    """
    sets = problem.sets
    first, last = sets.spans.last + 1, sets.bounds[sets.stratum + 1] - 1
    lingers = ~censored & ~sets.is_event() & (first <= last)
    if not lingers.any():
        return problem
    groups = []
    for code, censorings in enumerate(censoring_sets(sets, censored, codes)):
        rows = np.flatnonzero(lingers if codes is None else lingers & (codes == code))
        if len(rows):
            groups.append(CensoringGroup(censorings, Spans.of(rows, first, last, len(sets))))
    return replace(problem, lingering=Lingering(tuple(groups), censored))
