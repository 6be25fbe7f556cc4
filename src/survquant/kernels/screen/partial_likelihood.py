"""The partial likelihood of each lane, with its first two derivatives."""

from survquant.arrays import Floats
from survquant.kernels.jit import inline_kernel, step_kernel
from survquant.kernels.screen.block import Block, RiskSets
from survquant.kernels.vectors import (
    LOG_2,
    Lanes,
    any_lane,
    by_lane,
    exp,
    log,
    size,
    split_twos,
    where,
)

_AT_RISK, _TIED = 0, 1
# Risk-set sums are recomputed once removing rows has shrunk them to this share of their peak,
# because cancellation has then lost too many digits.
_CANCELLED = 1e-5
_ROUNDING = 1e-14


@step_kernel
def sweep(sets: RiskSets, block: Block) -> None:
    """Fill the block's risks, means and derivatives at its `beta`, after `sum_deaths`."""
    x, case, risk = by_lane(block.x), by_lane(block.case), by_lane(block.risk)
    weights, sums, means = by_lane(block.weights), by_lane(block.sums), by_lane(block.means)
    derivatives = by_lane(block.derivatives)
    start_sweep(sets, block)
    peak, product, logs = 0.0, 1.0, 0.0
    for group in range(len(sets.dying)):
        dying, end = sets.dying[group], sets.joining[group + 1]
        if sets.opening[group] == group:
            clear(sums, _AT_RISK)
            peak = 0.0
        elif sets.leaving[group] < sets.leaving[group + 1]:
            peak = _remove_leavers(sets, block, group, peak)
        first, steps = sets.stepping[group], sets.stepping[group + 1] - sets.stepping[group]
        ties, mass = 0.0, 0.0
        for row in range(dying, end):
            ties += where(case[row] > 0, sets.copies[row], 0)
            mass += weights[group] * case[row]
        if steps > 1:
            clear(sums, _TIED)
        for row in range(sets.joining[group], end):
            to = _TIED if steps > 1 and row >= dying else _AT_RISK
            add_row(sums, to, risk[row], x[row], sets.covariates, row)
        for step in range(steps):
            share = tie_share(ties, step, steps)
            if steps > 1:
                for a in range(len(derivatives)):
                    for b in range(a + 1):
                        sums[_AT_RISK, a, b] += share * sums[_TIED, a, b]
            dead, at = share * mass, min(first + step, len(means) - 1)
            total = add_deaths(sums, dead, means, at, derivatives)
            if any_lane(size(dead * (dead - 1)) > _ROUNDING):
                logs += dead * log(total)
            else:  # deaths that each weigh 1 can share one logarithm, of the product of the totals
                twos, product = split_twos(product * total)
                logs += twos * LOG_2
    derivatives[0, 0] -= logs + log(product)


@inline_kernel
def tie_share(ties: Lanes, step: int, steps: int) -> Lanes:
    """Efron's rule, backwards: each of d tied deaths brings a dth of them all into the risk set.

    A lane with fewer deaths than there are steps sits out the first ones.
    """
    if steps == 1:
        return 1.0
    due = ties - (steps - 1 - step)
    return where(due > 0, where(due < 1, due, 1) / ties, 0)


@step_kernel
def start_sweep(sets: RiskSets, block: Block) -> None:
    """Set the risks, and the parts of the derivatives that need no risk set."""
    x, case, risk = by_lane(block.x), by_lane(block.case), by_lane(block.risk)
    beta, observed = by_lane(block.beta), by_lane(block.observed)
    derivatives, last = by_lane(block.derivatives), len(beta) - 1
    idle = last == 1 and not any_lane(size(beta[last]) > 0)
    for row in range(sets.joining[-1]):
        if idle and not sets.offset[row]:  # the first sweep of a lone feature needs no exponential
            risk[row] = case[row]
            continue
        predictor = sets.offset[row] + beta[last] * x[row]
        for term in range(1, last):
            predictor += beta[term] * sets.covariates[row, term]
        risk[row] = case[row] * exp(predictor)
    derivatives[0, 0] = 0.0
    for a in range(1, last + 1):
        derivatives[0, 0] += beta[a] * observed[a]
        derivatives[a, 0] = observed[a]
        for b in range(1, a + 1):
            derivatives[a, b] = 0.0


@step_kernel
def clear(sums: Lanes, which: int) -> None:
    for a in range(sums.shape[1]):
        for b in range(a + 1):
            sums[which, a, b] = 0.0


@inline_kernel
def add_row(sums: Lanes, to: int, risk: Lanes, x: Lanes, covariates: Floats, row: int) -> None:
    last, moment = covariates.shape[1], risk * x
    sums[to, 0, 0] += risk
    sums[to, last, 0] += moment
    sums[to, last, last] += moment * x
    for a in range(1, last):
        sums[to, last, a] += moment * covariates[row, a]
        scaled = risk * covariates[row, a]
        for b in range(a + 1):
            sums[to, a, b] += scaled * covariates[row, b]


@step_kernel
def _remove_leavers(sets: RiskSets, block: Block, group: int, peak: Lanes) -> Lanes:
    """Remove the rows not yet entered, and give the peak total since the sums were recomputed."""
    x, risk, sums = by_lane(block.x), by_lane(block.risk), by_lane(block.sums)
    highest = where(sums[_AT_RISK, 0, 0] > peak, sums[_AT_RISK, 0, 0], peak)
    for at in range(sets.leaving[group], sets.leaving[group + 1]):
        row = sets.leavers[at]
        add_row(sums, _AT_RISK, -risk[row], x[row], sets.covariates, row)
    if not any_lane(sums[_AT_RISK, 0, 0] < _CANCELLED * highest):
        return highest
    clear(sums, _AT_RISK)
    for row in range(sets.joining[sets.opening[group]], sets.joining[group]):
        if sets.last_group[row] >= group:
            add_row(sums, _AT_RISK, risk[row], x[row], sets.covariates, row)
    return sums[_AT_RISK, 0, 0]


@inline_kernel
def add_deaths(sums: Lanes, mass: Lanes, means: Lanes, step: int, derivatives: Lanes) -> Lanes:
    """Add a step's part of the score and information, and give its risk set's total."""
    total = where(mass == 0, 1, sums[_AT_RISK, 0, 0])
    inverse = 1 / total
    hazard = mass * inverse
    means[step, 0] = hazard
    for a in range(1, len(derivatives)):
        mean = where(mass == 0, 0, sums[_AT_RISK, a, 0] * inverse)
        means[step, a] = mean
        weighted = mass * mean
        derivatives[a, 0] -= weighted
        for b in range(1, a + 1):
            derivatives[a, b] += hazard * sums[_AT_RISK, a, b] - weighted * means[step, b]
    return total
