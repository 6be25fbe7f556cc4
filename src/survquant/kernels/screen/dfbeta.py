"""How far each row moves the feature's coefficient (dfbeta), from its score residuals."""

from survquant.kernels.jit import step_kernel
from survquant.kernels.screen.block import Block, RiskSets
from survquant.kernels.screen.lingering import Lingering, lingering_influence
from survquant.kernels.screen.newton import solve_covariates
from survquant.kernels.screen.partial_likelihood import tie_share
from survquant.kernels.vectors import Lanes, by_lane, where


@step_kernel
def find_influence(sets: RiskSets, block: Block, lingering: Lingering | None) -> Lanes:
    """Fill `influence` after `maximise`, and give the robust variance.

    dfbeta is the feature's row of the inverse information times the score residuals. Applying that
    row to the terms first leaves only one score residual to compute for each subject. Martingale
    residuals replace `risk`.
    """
    direction, factorised = by_lane(block.step), by_lane(block.derivatives)
    last = len(direction) - 1
    direction[last] = 1 / factorised[last, last]
    solve_covariates(factorised, direction, 0.0)
    if lingering is None:
        return _cox_influence(sets, block)
    return lingering_influence(sets, block, lingering)


@step_kernel
def _cox_influence(sets: RiskSets, block: Block) -> Lanes:
    """Time runs forwards here, so that cumulative hazards start small and keep their digits."""
    x, case, risk = by_lane(block.x), by_lane(block.case), by_lane(block.risk)
    means, weights = by_lane(block.means), by_lane(block.weights)
    influence, history = by_lane(block.influence), by_lane(block.history)
    direction = by_lane(block.step)
    last, variance, hazard, moment = len(direction) - 1, 0.0, 0.0, 0.0
    for group in range(len(sets.dying) - 1, -1, -1):
        dying, end = sets.dying[group], sets.joining[group + 1]
        history[group, 0], history[group, 1] = hazard, moment
        first, steps = sets.stepping[group], sets.stepping[group + 1] - sets.stepping[group]
        ties = 0.0
        for row in range(dying, end):
            ties += where(case[row] > 0, sets.copies[row], 0)
        # Under Efron's rule, a subject who dies here is only partly at risk in each tied step.
        own_hazard, own_moment, centre, admitted = hazard, moment, 0.0, 0.0
        for step in range(steps):
            jump, mean, share = means[first + step, 0], 0.0, tie_share(ties, step, steps)
            for term in range(1, last + 1):
                mean += direction[term] * means[first + step, term]
            admitted, centre = admitted + share, centre + share * mean
            hazard, moment = hazard + jump, moment + jump * mean
            own_hazard += admitted * jump
            own_moment += admitted * jump * mean
        for row in range(sets.joining[group], end):
            value = direction[last] * x[row]
            for term in range(1, last):
                value += direction[term] * sets.covariates[row, term]
            entered, death, exposure, exposed = sets.last_group[row], 0.0, hazard, moment
            if row >= dying:
                death, exposure, exposed = weights[group] * case[row], own_hazard, own_moment
            martingale = death - risk[row] * (exposure - history[entered, 0])
            residual = value * martingale - death * centre
            residual += risk[row] * (exposed - history[entered, 1])
            influence[row], risk[row] = residual, martingale
            variance += residual * residual * (1 / sets.copies[row])
        if sets.opening[group] == group:
            hazard, moment = 0.0, 0.0
    return variance
