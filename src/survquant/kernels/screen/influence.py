"""How far each row moves the feature's coefficient (dfbeta), from its score residuals."""

from survquant.kernels.jit import kernel
from survquant.kernels.screen.block import Block, RiskSets
from survquant.kernels.screen.newton import solve_covariates
from survquant.kernels.screen.vectors import Lanes, by_lane, where


@kernel
def find_influence(sets: RiskSets, block: Block) -> Lanes:
    """Fill `influence` after `maximise`, and give the robust variance.

    The terms are first combined by the feature's row of the inverse information, so that one
    residual a row is enough. Time runs forwards here: sums of hazards then start small.
    """
    x, case, risk = by_lane(block.x), by_lane(block.case), by_lane(block.risk)
    means, weights = by_lane(block.means), by_lane(block.weights)
    influence, history = by_lane(block.influence), by_lane(block.history)
    direction, factorised = by_lane(block.step), by_lane(block.derivatives)
    last, groups, variance = len(direction) - 1, len(sets.dying), 0.0
    direction[last] = 1 / factorised[last, last]
    solve_covariates(factorised, direction, 0.0)
    hazard, moment = 0.0, 0.0
    for group in range(groups - 1, -1, -1):
        dying, end = sets.dying[group], sets.joining[group + 1]
        if group == groups - 1 or sets.opening[group + 1] > group:
            hazard, moment = 0.0, 0.0
        history[group, 0], history[group, 1] = hazard, moment
        ties = 0.0
        for row in range(dying, end):
            ties += where(case[row] > 0, 1, 0)
        # Under Efron's rule, those who die here bear only a part of each tied step.
        own_hazard, own_moment, centre, admitted = hazard, moment, 0.0, 0.0
        for row in range(dying, end):
            mean, share = 0.0, where(case[row] > 0, 1 / ties, 0)
            for term in range(1, last + 1):
                mean += direction[term] * means[row, term]
            admitted += share
            centre += share * mean
            own = where(sets.efron, admitted, 1) * means[row, 0]
            hazard, moment = hazard + means[row, 0], moment + means[row, 0] * mean
            own_hazard, own_moment = own_hazard + own, own_moment + own * mean
        for row in range(sets.joining[group], end):
            value = direction[last] * x[row]
            for term in range(1, last):
                value += direction[term] * sets.covariates[row, term]
            before = value * history[sets.last_group[row], 0] - history[sets.last_group[row], 1]
            if row < dying:
                residual = risk[row] * (before - value * hazard + moment)
            else:
                residual = risk[row] * (before - value * own_hazard + own_moment)
                residual += weights[group] * case[row] * (value - centre)
            influence[row] = residual
            variance += residual * residual * (1 / sets.copies[row])
    return variance
