"""Fine and Gray's risk sets in each lane, where a row lingers after its competing event.

A lingering row's weight at time t is G(t−) / G(own time−), where G is the curve of censoring in
its group of rows. `RiskSets` has such a row at risk to the end of its stratum. As time runs
backwards it waits in a pool for its curve, and moves to the risk set at its own time.
"""

from typing import NamedTuple

from survquant.arrays import Bools, Floats, Ints
from survquant.kernels.jit import inline_kernel, step_kernel
from survquant.kernels.screen.block import Block, RiskSets
from survquant.kernels.screen.partial_likelihood import add_deaths, add_row, clear, start_sweep
from survquant.kernels.vectors import Lanes, by_lane, log, where, workspaces


class Censoring(NamedTuple):
    """The curves of censoring, laid end to end. Each begins with a level of 1.

    Attributes:
        starts: Where each curve's levels begin, and where the last ones end.
        censored: Which rows are censored.
        before: Each row's level just before its own time, and `reached` its level at that time.
        before_group: The same for each group and curve, with `reached_by_group`.
        pool: The curve of each row that lingers, and -1 for the others.
        returners: The lingering rows, in the order in which they leave their pools.
        returning: Where in `returners` those that leave just after each group begin.
    """

    starts: Ints
    censored: Bools
    before: Ints
    reached: Ints
    before_group: Ints
    reached_by_group: Ints
    pool: Ints
    returners: Ints
    returning: Ints


class Lingering(NamedTuple):
    """A block's room for the curves, which each lane estimates on the samples that it has.

    Attributes:
        curve: G at each level, with `hazard` the hazard of censoring and `at_risk` its denominator.
        effect: How the score changes with the hazard of censoring at each level.
        pools: A lower triangle of sums for each curve, and last one for the rows under follow-up.
        running: For each curve, the four totals of `lingering_influence`.
    """

    censoring: Censoring
    curve: Floats
    hazard: Floats
    at_risk: Floats
    effect: Floats
    pools: Floats
    running: Floats


def new_lingering(censoring: Censoring | None, block: Block) -> Lingering | None:
    if censoring is None:
        return None
    levels, curves, terms = int(censoring.starts[-1]), len(censoring.starts) - 1, len(block.beta)
    shapes = [*[(levels,)] * 4, (curves + 1, terms, terms), (curves, 4)]
    return Lingering(censoring, *workspaces(shapes))


@step_kernel
def estimate_curves(lingering: Lingering, cases: Floats) -> None:
    """Kaplan and Meier's curves of censoring, from each row's case weight in each lane."""
    layout, case = lingering.censoring, by_lane(cases)
    curve, hazard = by_lane(lingering.curve), by_lane(lingering.hazard)
    at_risk = by_lane(lingering.at_risk)
    for level in range(len(curve)):
        hazard[level], at_risk[level] = 0.0, 0.0
    for row in range(len(case)):
        at_risk[layout.reached[row]] += case[row]
        if layout.censored[row]:
            hazard[layout.reached[row]] += case[row]
    for pool in range(len(layout.starts) - 1):
        first, end = layout.starts[pool], layout.starts[pool + 1]
        for level in range(end - 1, first, -1):
            at_risk[level - 1] += at_risk[level]
        curve[first] = 1.0
        for level in range(first + 1, end):
            hazard[level] = where(at_risk[level] > 0, hazard[level] / at_risk[level], 0)
            curve[level] = curve[level - 1] * (1 - hazard[level])


@inline_kernel
def _pooled_risk(lingering: Lingering, block: Block, row: int) -> Lanes:
    own = by_lane(lingering.curve)[lingering.censoring.before[row]]
    return where(own > 0, by_lane(block.risk)[row] / own, 0)


@step_kernel
def lingering_sweep(sets: RiskSets, block: Block, lingering: Lingering) -> None:
    """As `sweep`, with Breslow's ties and no delayed entry.

    Taking a row out of its pool loses no digits that matter, since the risk set gains as much.
    """
    x, case, risk = by_lane(block.x), by_lane(block.case), by_lane(block.risk)
    sums, means, derivatives = by_lane(block.sums), by_lane(block.means), by_lane(block.derivatives)
    layout, pools, curve = lingering.censoring, by_lane(lingering.pools), by_lane(lingering.curve)
    followed = len(pools) - 1
    start_sweep(sets, block)
    for group in range(len(sets.dying)):
        if sets.opening[group] == group:
            for pool in range(len(pools)):
                clear(pools, pool)
        mass = 0.0
        for row in range(sets.joining[group], sets.joining[group + 1]):
            to, weight = followed, risk[row]
            if layout.pool[row] >= 0:
                to, weight = layout.pool[row], _pooled_risk(lingering, block, row)
            add_row(pools, to, weight, x[row], sets.covariates, row)
            if row >= sets.dying[group]:
                mass += case[row]
        for a in range(len(derivatives)):
            for b in range(a + 1):
                total = pools[followed, a, b]
                for pool in range(followed):
                    total += curve[layout.before_group[group, pool]] * pools[pool, a, b]
                sums[0, a, b] = total
        total = add_deaths(sums, mass, means, min(group, len(means) - 1), derivatives)
        derivatives[0, 0] -= mass * log(total)
        for at in range(layout.returning[group], layout.returning[group + 1]):
            row = layout.returners[at]
            pooled = _pooled_risk(lingering, block, row)
            add_row(pools, layout.pool[row], -pooled, x[row], sets.covariates, row)
            add_row(pools, followed, risk[row], x[row], sets.covariates, row)


@step_kernel
def lingering_influence(sets: RiskSets, block: Block, lingering: Lingering) -> Lanes:
    """As `find_influence`, once `step` holds the feature's row of the inverse information.

    Fine and Gray's residual has a second part, from estimating G. A censoring lowers the weight
    of each row that lingers across it, so its effect is the score that such rows have after it.
    That is the whole score from lingering of the rows that failed before it, less what the risk
    sets before it get from their pool.
    """
    x, case, risk = by_lane(block.x), by_lane(block.case), by_lane(block.risk)
    means, direction = by_lane(block.means), by_lane(block.step)
    influence, history = by_lane(block.influence), by_lane(block.history)
    layout, curve, effect = lingering.censoring, by_lane(lingering.curve), by_lane(lingering.effect)
    running, last = by_lane(lingering.running), len(direction) - 1
    for level in range(len(effect)):
        effect[level] = 0.0
    # Each row's terms, and each risk set's means, are reduced to one value in that direction.
    for row in range(len(x)):
        x[row], influence[row] = direction[last] * x[row], 0.0
        for term in range(1, last):
            x[row] += direction[term] * sets.covariates[row, term]
    hazard, moment = 0.0, 0.0
    for group in range(len(sets.dying) - 1, -1, -1):
        mean = 0.0
        for term in range(1, last + 1):
            mean += direction[term] * means[group, term]
        means[group, 1] = mean
        history[group, 0], history[group, 1] = hazard, moment
        hazard, moment = hazard + means[group, 0], moment + means[group, 0] * mean
        for row in range(sets.joining[group], sets.joining[group + 1]):
            if layout.pool[row] < 0:
                death = where(row >= sets.dying[group], case[row], 0)
                influence[row] = death * (x[row] - mean) - risk[row] * (x[row] * hazard - moment)
                risk[row] = death - risk[row] * hazard
        if sets.opening[group] == group:
            hazard, moment = 0.0, 0.0
    # `running` has a pool's total risk, the same times the value, its hazard in the later risk
    # sets, and the same times their means.
    for group in range(len(sets.dying)):
        if sets.opening[group] == group:
            for pool in range(len(running)):
                for total in range(4):
                    running[pool, total] = 0.0
            for row in range(sets.joining[group], sets.joining[group + 1]):
                if layout.pool[row] >= 0:
                    pooled = _pooled_risk(lingering, block, row)
                    running[layout.pool[row], 0] += pooled
                    running[layout.pool[row], 1] += pooled * x[row]
        for pool in range(len(running)):
            level, mean = layout.reached_by_group[group, pool], means[group, 1]
            jump = curve[layout.before_group[group, pool]] * means[group, 0]
            effect[level] -= jump * (running[pool, 1] - mean * running[pool, 0])
            running[pool, 2] += jump
            running[pool, 3] += jump * mean
        for at in range(layout.returning[group], layout.returning[group + 1]):
            row = layout.returners[at]
            pool, pooled = layout.pool[row], _pooled_risk(lingering, block, row)
            running[pool, 0] -= pooled
            running[pool, 1] -= pooled * x[row]
            late = pooled * (x[row] * running[pool, 2] - running[pool, 3])
            effect[layout.reached[row]] += late
            influence[row] = -late - risk[row] * (x[row] * history[group, 0] - history[group, 1])
            risk[row] = -pooled * running[pool, 2] - risk[row] * history[group, 0]
    return _add_censoring(lingering, sets.copies, block.case, block.influence)


@step_kernel
def _add_censoring(lingering: Lingering, copies: Floats, cases: Floats, parts: Floats) -> Lanes:
    """Add each censoring's effect, less its expectation, to the influence. Give the variance."""
    layout, case, influence = lingering.censoring, by_lane(cases), by_lane(parts)
    effect, hazard = by_lane(lingering.effect), by_lane(lingering.hazard)
    at_risk = by_lane(lingering.at_risk)
    expected = at_risk  # each level's count is read before it is overwritten
    for pool in range(len(layout.starts) - 1):
        across, accrued = 0.0, 0.0
        for level in range(layout.starts[pool], layout.starts[pool + 1]):
            own = where(at_risk[level] > 0, across / at_risk[level], 0)
            across, accrued = across + effect[level], accrued + own * hazard[level]
            effect[level], expected[level] = own, accrued
    variance = 0.0
    for row in range(len(case)):
        level = layout.reached[row]
        surplus = where(layout.censored[row], effect[level], 0) - expected[level]
        influence[row] += case[row] * surplus
        variance += influence[row] * influence[row] * (1 / copies[row])
    return variance
