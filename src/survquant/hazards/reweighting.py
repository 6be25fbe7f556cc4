"""Weights each subject of a weighted Cox model by the censoring curve of their own group.

Dividing a whole risk set by the pooled G restores its size, but not its mix of subjects if some
kinds are censored sooner. When hazards are not proportional, that mix shapes the average.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from survquant.arrays import Ints
from survquant.curves.event_counts import event_table
from survquant.hazards.censoring_choice import CLEAR, Dependence, solve_with_curves
from survquant.hazards.censoring_groups import Grouping, censoring_sets, find_groups
from survquant.hazards.problem import FollowedGroup, Problem, Reweighting
from survquant.hazards.solver import Solution
from survquant.hazards.study import Study
from survquant.hazards.weights import Powers, censoring_curve

# The floor on a group's censoring curve G, so that no subject stands for more than twenty. A group
# whose G falls lower has in effect left the study.
_LEAST_FOLLOWED = 0.05
# The largest share of the cohort that may be in groups that have left by the last event. Beyond it,
# weights cannot make up for the loss, and the pooled curve is kept.
_MOST_LOST = 0.1
# With no horizon, the hazard ratio is averaged up to the last event. If the pooled G is below this
# level by then, groups are not tried: a few late rows would get very large weights, and their noise
# would be mistaken for a bias of the pooled fit.
_WELL_FOLLOWED = 0.5


def solve_with_reweighting(
    study: Study, pooled: Problem, powers: Powers, *, has_horizon: bool
) -> tuple[Solution, Dependence | None]:
    """Solve a model whose terms all have one weighting, which divides by G."""
    grouping = _find_groups(study, pooled, has_horizon)
    return solve_with_curves(pooled, grouping, partial(_reweight, pooled, powers), study.units)


def _find_groups(study: Study, pooled: Problem, has_horizon: bool) -> Grouping | None:
    sets = pooled.sets
    # A censoring from the last event onwards, as at a horizon, changes no weight.
    censored = ~sets.is_event() & (sets.time < sets.times.max())
    everyone = next(censoring_sets(sets, censored))
    hazard = everyone.tabulate(study.units.case_weights(), censored)[1]
    if not has_horizon and np.prod(1 - hazard) < _WELL_FOLLOWED - 1e-9:
        return None
    return find_groups(pooled, study.cohort.design, study.units, everyone, censored, CLEAR)


def _reweight(problem: Problem, powers: Powers, codes: Ints) -> Problem | None:
    sets, event = problem.sets, problem.sets.is_event()
    weights = problem.case_weights()
    groups, lost, surviving = [], 0.0, np.zeros(len(sets))
    for code in range(codes.max() + 1):
        rows = np.flatnonzero(codes == code)
        table = event_table(sets.time[rows], event[rows], weights[rows])
        share = weights[rows].sum() / weights.sum()
        surviving += share * table.survival_at(sets.times, before=True)
        changes = np.unique(sets.time[rows[~event[rows]]])
        curve = censoring_curve(
            np.append(changes, np.inf), sets.time[rows], event[rows], weights[rows]
        )
        lost += share * (curve[np.searchsorted(changes, sets.times.max())] < _LEAST_FOLLOWED)
        spans = replace(sets.spans, rows=sets.spans.rows[codes[sets.spans.rows] == code])
        groups.append(FollowedGroup(spans, changes, np.maximum(curve, _LEAST_FOLLOWED)))
    if lost > _MOST_LOST + 1e-9:
        return None
    # The risk sets' weights still divide by the pooled G, so `common` multiplies by it to cancel
    # that. Dependent censoring also biases the pooled survival curve S, so `common` replaces S with
    # the mean of the groups' own survival curves.
    pooled = event_table(sets.time, event, weights).survival_at(sets.times, before=True)
    common = censoring_curve(sets.times, sets.time, event, weights)
    common *= (surviving / pooled) ** powers.surviving
    return replace(problem, reweighting=Reweighting(tuple(groups), common))
