"""Harrell's concordance between the linear predictor and the order of events."""

from itertools import chain

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.data.outcome import tie_times
from survquant.hazards.risk_sets import Spans, sort_order
from survquant.hazards.sweep import Sweep
from survquant.kernels.risk_sets.ordered_pairs import weigh_lower_ranks


def concordance(sweep: Sweep) -> float:
    """The share of the pairs in a risk set in which the event has the higher risk."""
    problem, sets = sweep.problem, sweep.problem.sets
    ranks = np.unique(tie_times([sweep.log_risk])[0], return_inverse=True)[1] + 1
    weights = problem.case_weights()
    lingering = (
        (group.spans, weights * np.exp(problem.lingering_log_weights), factor)
        for group, factor in problem.lingering_factors()
    )
    followed = ((spans, weights, factor) for spans, factor in problem.followed_parts())
    # The sums below pair each event with itself and with the events tied with it, and count half of
    # those pairs as concordant. Such pairs are not comparable, so they are subtracted here.
    tied = float(np.sum(problem.deaths**2))
    concordant, pairs = -tied / 2, -tied
    for spans, sizes, factor in chain(followed, lingering):
        lower = _lower_ranks(spans, ranks, sizes, sets.events, sets.event_sets)
        concordant += np.sum(problem.at_events(factor) * lower)
        at_risk = spans.sum_over_rows(sizes, np.empty((len(ranks), 0)))[0]
        pairs += np.sum(sweep.deaths(factor) * at_risk)
    return float(concordant / pairs) if pairs > 1e-12 * tied else np.nan


def _lower_ranks(spans: Spans, ranks: Ints, weights: Floats, events: Ints, sets: Ints) -> Floats:
    # Time is walked backwards. A row joins at its last risk set and leaves after its first, unless
    # that is the first of all, where the walk ends.
    joining = spans.rows
    leaving = joining[spans.first[joining] > 0]
    top = len(spans.restart)
    moments = top - np.concatenate([spans.last[joining], spans.first[leaving] - 1])
    order = sort_order(moments)
    rows = np.concatenate([joining, leaving])[order]
    changes = np.where(order < len(joining), weights[rows], -weights[rows])
    tree, lower = np.zeros(ranks.max() + 1), np.empty(len(events))
    weigh_lower_ranks(
        moments[order], ranks[rows], changes, top - sets[::-1], ranks[events[::-1]], tree, lower
    )
    return lower[::-1]
