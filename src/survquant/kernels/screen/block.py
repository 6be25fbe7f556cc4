"""The cohort that all features share, and the block of features that is being fitted."""

from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.kernels.jit import step_kernel
from survquant.kernels.vectors import (
    LANES,
    Lanes,
    adjacent,
    by_lane,
    size,
    where,
    workspaces,
)

_ROUNDING = 1e-15


class RiskSets(NamedTuple):
    """Rows in the order in which they join the risk set, as each stratum's time runs backwards.

    A group is a stratum's deaths at one time. Rows that are in no group's risk set come last.

    Attributes:
        order: Each row's position in the cohort.
        joining: Where the rows that join at each group begin, and where the last ones end.
        dying: Where each group's deaths begin. They are the last rows to join it.
        stepping: Where each group's steps begin. A step is one denominator of the partial
            likelihood. Efron's rule has one for each tied death, and Breslow's one for the group.
        opening: The first group of each group's stratum.
        leavers: The rows with delayed entry, in the order in which they leave.
        leaving: Where in `leavers` those that leave just before each group begin.
        last_group: The last group at which each row is at risk.
        covariates: Standardised, after a column of ones.
        case: Case weights.
        copies: Frequency weights, or ones.
    """

    order: Ints
    joining: Ints
    dying: Ints
    stepping: Ints
    opening: Ints
    leavers: Ints
    leaving: Ints
    last_group: Ints
    covariates: Floats
    offset: Floats
    case: Floats
    copies: Floats


class Block(NamedTuple):
    """Room for one feature in each lane. The arrays are read through `by_lane`.

    Terms are numbered from 1, the covariates first and the feature last. Term 0 is the constant,
    so one lower triangle of `sums` holds a risk set's total, sums and cross-products.

    Attributes:
        x: The feature, centred and divided by its range, or 0 where it is missing.
        case: The case weight, or 0 where the feature is missing.
        risk: The case weight times the relative hazard.
        means: For each step, the jump in the baseline hazard, then each term's risk-set mean.
        weights: Risk-set weights, by group.
        history: Before each group, the cumulative baseline hazard, and the same sum with each jump
            multiplied by a risk-set mean.
        taken: The Newton step that led to `beta`.
        observed: Each term's weighted sum over the deaths.
        sums: One lower triangle for the risk set, and one for the tied deaths.
        derivatives: The log likelihood at [0, 0], the score below it, and the information.
    """

    x: Floats
    case: Floats
    risk: Floats
    influence: Floats
    means: Floats
    weights: Floats
    history: Floats
    beta: Floats
    step: Floats
    taken: Floats
    observed: Floats
    sums: Floats
    derivatives: Floats


def new_block(sets: RiskSets, *, influence: bool, lane_terms: int = 1) -> Block:
    """Without `influence`, only the latest step's means are kept, which spares the cache."""
    rows, groups, terms = len(sets.order), len(sets.dying), sets.covariates.shape[1] + lane_terms
    steps = int(sets.stepping[-1]) if influence else 1
    shapes = [(rows,)] * 4 + [(steps, terms), (groups,), (groups, 2)] + [(terms,)] * 4
    return Block(*workspaces([*shapes, (2, terms, terms), (terms, terms)]))


@step_kernel
def load_features(sets: RiskSets, values: Floats, first: int, x: Floats) -> None:
    """Take features from `first` on, out of `values[0]`. Spare lanes repeat the last of them."""
    used = min(LANES, values.shape[1] - first)
    if used == LANES and values.strides[1] == values.itemsize:
        for row in range(len(x)):
            by_lane(x)[row] = adjacent(values, first, sets.order[row])
        return
    for row in range(len(x)):
        sample = sets.order[row]
        for lane in range(used):
            x[row, lane] = values[0, np.uint64(first + lane), sample]
        for lane in range(used, LANES):
            x[row, lane] = x[row, used - 1]


@step_kernel
def standardise(sets: RiskSets, block: Block) -> tuple[Lanes, Lanes, Lanes]:
    """Rescale the loaded features, and give their counts, ranges and sums of squares.

    The range is 0 for a constant feature, and is not finite if one of the values is not.
    """
    x, case = by_lane(block.x), by_lane(block.case)
    least, most, total, n, squares = np.inf, -np.inf, 0.0, 0.0, 0.0
    for row in range(len(x)):
        value, copies = x[row], sets.copies[row]
        least, most = where(value < least, value, least), where(value > most, value, most)
        total += where(value == value, copies * value, 0)
        n += where(value == value, copies, 0)
    span = where(most - least < _ROUNDING * size(most), 0, most - least)
    mean, shrink = total / n, where(span > 0, 1 / span, 0)
    for row in range(len(x)):
        scaled = (x[row] - mean) * shrink
        case[row] = where(x[row] == x[row], sets.case[row], 0)
        x[row] = where(scaled == scaled, scaled, 0)
        squares += sets.copies[row] * x[row] * x[row]
    return n, span, squares


@step_kernel
def sum_deaths(sets: RiskSets, block: Block) -> Lanes:
    """Fill `observed`, and give the sum of the deaths' squared weights."""
    x, case, weights = by_lane(block.x), by_lane(block.case), by_lane(block.weights)
    observed = by_lane(block.observed)
    last, squares = len(observed) - 1, 0.0
    for term in range(last + 1):
        observed[term] = 0.0
    for group in range(len(sets.dying)):
        for row in range(sets.dying[group], sets.joining[group + 1]):
            mass = weights[group] * case[row]
            for term in range(last):
                observed[term] += mass * sets.covariates[row, term]
            observed[last] += mass * x[row]
            squares += mass * mass * (1 / sets.copies[row])
    return squares
