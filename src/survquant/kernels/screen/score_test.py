"""Each feature's score against the residuals of the covariates' model, as a normal deviate."""

import math
from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.kernels.jit import inline_kernel, kernel, step_kernel, strict_step_kernel
from survquant.kernels.screen.block import Block, RiskSets
from survquant.kernels.screen.newton import factorise, solve_covariates
from survquant.kernels.screen.partial_likelihood import add_row, clear
from survquant.kernels.screen.saddlepoint import tail_deviate
from survquant.kernels.vectors import LANES, Lanes, by_lane, where

# The saddlepoint approximation is used where |z| + |skewness of the score| exceeds this.
_TAIL = 2.5
_NEGLIGIBLE = 1e-12


class NullModel(NamedTuple):
    """The fit of the covariates alone, on the rows of `RiskSets` that are ever at risk.

    Attributes:
        strata: Where each stratum's rows begin, and where the last ones end.
        subjects: How many subjects the rows stand for.
        free: `subjects` less the number of strata.
        residuals: Weighted martingale residuals, with a variance of 1.
        variances: Each residual's variance, given the subject's covariates and follow-up.
        scales: The factor by which a sampling weight multiplies each residual. It stays with the
            subject when the residuals are permuted.
        weights: The weights of the least squares that adjust a feature for the covariates.
        projection: The matrix that turns a complete feature into its least-squares coefficients.
        leverage: The share of the score's variance that the adjustment takes away by chance.
        risk: The case weight times the relative hazard.
        exposure: Each row's part in the Cox variance, before the risk sets' means are taken out.
        own_exposure: The part left once those means are taken out, averaged over permutations.
        mean_weights: By group, the weight of the risk set's squared sum in the Cox variance.
        cumulants: The residuals' cumulant function, from `tabulate_cumulants`.
        dispersion: The squared coefficient of variation of `variances`, without `scales`.
        enrichment: The ratio of the mean sampling weights of the two outcomes, larger to smaller.
    """

    strata: Ints
    subjects: float
    free: float
    residuals: Floats
    variances: Floats
    scales: Floats
    weights: Floats
    projection: Floats
    leverage: float
    risk: Floats
    exposure: Floats
    own_exposure: Floats
    mean_weights: Floats
    cumulants: Floats
    skewness: float
    dispersion: float
    enrichment: float


_ROW, _TABLE = np.empty(0), np.empty((0, 0))
# A model of no rows, for a fit that needs no test.
NO_TEST = NullModel(
    np.empty(0, np.int64),
    0.0,
    0.0,
    _ROW,
    _ROW,
    _ROW,
    _ROW,
    _TABLE,
    0.0,
    _ROW,
    _ROW,
    _ROW,
    _ROW,
    _TABLE,
    0.0,
    0.0,
    1.0,
)


@kernel
def expect_variance(
    sets: RiskSets, hazard: Floats, staying: Floats, squares: Floats, future: Floats
) -> None:
    """Fill in, for each group, the variance still to come for someone who survives it.

    That is the chance of an observed event later on, weighted by the squared risk-set weight.
    """
    for group in range(len(hazard)):
        future[group] = 0.0
        if sets.opening[group] < group:
            later, dies = group - 1, -math.expm1(-hazard[group - 1])
            future[group] = staying[group] * (dies * squares[later] + (1 - dies) * future[later])


@strict_step_kernel
def score_block(
    sets: RiskSets, null: NullModel, block: Block, gaps: bool, terms: Floats, statistics: Floats
) -> Lanes:
    """Write each feature's chi-square to `statistics`, and give its squared score over variance.

    `gaps` says whether any value is missing, and `terms` is workspace for the saddlepoint. The
    features, adjusted for the covariates, are left in the block's `risk`.
    """
    spread, free, mean_variance, share = null.subjects, null.free, 1.0, 1.0
    if gaps:
        spread, free, mean_variance, share = _own_samples(sets, null, block)
    _regress(sets, null, block, gaps)
    score, squares, cubes, fourths, modelled = _adjust(sets, null, block, gaps)
    modelled /= mean_variance * (1 - null.leverage / share)
    chance = _relative_chance(null, modelled / squares, fourths / (squares * squares))
    scale = spread / free * _within_risk_sets(sets, null, block, gaps, score / spread, modelled)
    # Single lanes can be read only from an array, and `block.sums` is no longer needed.
    sums, found, copies = by_lane(block.sums), block.sums, sets.copies[: terms.shape[1]]
    sums[0, 0, 0], sums[0, 0, 1], sums[0, 1, 0] = score, squares, cubes
    sums[1, 0, 0], sums[1, 0, 1] = squares * chance, scale
    for lane in range(LANES):
        total, size, third = found[0, 0, 0, lane], found[0, 0, 1, lane], found[0, 1, 0, lane]
        variance, stretch = found[1, 0, 0, lane], found[1, 0, 1, lane]
        if not (size > _NEGLIGIBLE**2 and 0 < variance * stretch < np.inf):
            statistics[lane] = 0.0
            continue
        z = total / math.sqrt(variance * stretch)
        skewness = null.skewness * third / (size * math.sqrt(size))
        deviate = np.nan
        if abs(z) + abs(skewness) > _TAIL:
            for row in range(len(copies)):
                weight, rest = null.scales[row], block.risk[row, lane]
                terms[0, row], terms[1, row] = weight, weight * (block.x[row, lane] - rest)
                terms[2, row] = weight * rest if block.case[row, lane] > 0 else 0.0
            deviate = tail_deviate(terms, copies, null.cumulants, total, variance, stretch)
        if np.isnan(deviate):  # Cornish and Fisher's first term, within the range where it holds
            deviate = z - min(max(skewness, -_TAIL), _TAIL) * (min(z * z, _TAIL**2) - 1) / 6
        # If the carriers of a rare feature expect m events and have none, z² = m and the
        # probability is exp(-m), a chi-square of about 2 z². A lack of events cannot be stronger
        # evidence than that, however unusual those residuals are in the cohort.
        lacks_events = total * third < 0 and abs(z) > 1 / _TAIL
        statistics[lane] = min(deviate**2, 2 * z * z) if lacks_events else deviate**2
    return score * score / (squares * chance * scale)


@step_kernel
def weight_scale(sets: RiskSets, block: Block) -> Lanes:
    """The reciprocal of the deaths' mean weight, favouring those that inform about the feature.

    It reads the adjusted features that `score_block` leaves.
    """
    adjusted, case, weights = by_lane(block.risk), by_lane(block.case), by_lane(block.weights)
    once, twice = 0.0, 0.0
    for group in range(len(sets.dying)):
        for row in range(sets.dying[group], sets.joining[group + 1]):
            mass = weights[group] * case[row]
            part = mass * adjusted[row] * adjusted[row]
            once, twice = once + part, twice + part * mass * (1 / sets.copies[row])
    return once / twice


@inline_kernel
def _relative_chance(null: NullModel, ratio: Lanes, concentration: Lanes) -> Lanes:
    """The chance of an event where the feature is far from its fit, relative to the cohort's.

    The estimate is drawn towards 1 where a random order would make it vary greatly, as when a few
    subjects hold most of both the feature's spread and the residuals' variance.
    """
    noise = 2 * null.dispersion * concentration
    chance = (ratio + noise * noise) / (1 + noise * noise)
    # An unlikely event is less of a surprise in a study that sought out events.
    sought = null.enrichment * chance / (1 + (null.enrichment - 1) * chance)
    return where(chance < 1, sought, chance)


@step_kernel
def _own_samples(sets: RiskSets, null: NullModel, block: Block) -> tuple[Lanes, ...]:
    """Summaries of the null model over the samples that have each feature.

    Gives their residuals' sum of squares within strata, its degrees of freedom, their mean
    variance, and their share of the cohort.
    """
    case = by_lane(block.case)
    spread, free, expected, present, everyone = 0.0, 0.0, 0.0, 0.0, 0.0
    for stratum in range(len(null.strata) - 1):
        count, total, variance = 0.0, 0.0, 0.0
        for row in range(null.strata[stratum], null.strata[stratum + 1]):
            here, residual = where(case[row] > 0, sets.copies[row], 0), null.residuals[row]
            count, total = count + here, total + here * residual
            variance += here * null.variances[row]
            spread += here * (residual * residual)
            everyone += sets.copies[row]
        spread -= where(count > 0, total * total / count, 0)
        kept = where(count > 1, 1 - 1 / count, 0)
        free, expected, present = free + kept * count, expected + kept * variance, present + count
    return spread, free, expected / free, present / everyone


@step_kernel
def _regress(sets: RiskSets, null: NullModel, block: Block, gaps: bool) -> None:
    """Put in `step` each feature's coefficients on the covariates, within strata."""
    x, case, step = by_lane(block.x), by_lane(block.case), by_lane(block.step)
    sums, products, last = by_lane(block.sums), by_lane(block.derivatives), len(step) - 1
    if last == 1 or not gaps:
        for term in range(1, last):
            total = 0.0
            for row in range(len(null.weights)):
                total += null.projection[term - 1, row] * x[row]
            step[term] = total
        return
    for a in range(last + 1):
        for b in range(a + 1):
            products[a, b] = 0.0
    mass = 0.0
    for stratum in range(len(null.strata) - 1):
        clear(sums, 0)
        for row in range(null.strata[stratum], null.strata[stratum + 1]):
            weight = where(case[row] > 0, sets.copies[row] * null.weights[row], 0)
            add_row(sums, 0, weight, x[row], sets.covariates, row)
        inverse, mass = where(sums[0, 0, 0] > 0, 1 / sums[0, 0, 0], 0), mass + sums[0, 0, 0]
        for a in range(1, last + 1):
            for b in range(1, a + 1):
                products[a, b] += sums[0, a, b] - sums[0, a, 0] * sums[0, b, 0] * inverse
    factorise(products, _NEGLIGIBLE * mass)
    step[last] = -1.0
    solve_covariates(products, step, 0.0)


@step_kernel
def _adjust(sets: RiskSets, null: NullModel, block: Block, gaps: bool) -> tuple[Lanes, ...]:
    """Put in `risk` each feature less its fit on the covariates and strata.

    Over the samples that have it, gives its score, the sums of its next three powers, and its sum
    of squares weighted by the residuals' variances.
    """
    x, case, step = by_lane(block.x), by_lane(block.case), by_lane(block.step)
    adjusted = by_lane(block.risk)
    score, squares, cubes, fourths, variance = 0.0, 0.0, 0.0, 0.0, 0.0
    for stratum in range(len(null.strata) - 1):
        total, mass = 0.0, 0.0
        for row in range(null.strata[stratum], null.strata[stratum + 1]):
            rest, weight = x[row], sets.copies[row] * null.weights[row]
            for term in range(1, len(step) - 1):
                rest -= step[term] * sets.covariates[row, term]
            here = where(case[row] > 0, weight, 0) if gaps else weight
            total, mass = total + here * rest, mass + here
            if len(step) > 2:
                adjusted[row] = rest
        mean = where(mass > 0, total / mass, 0)
        for row in range(null.strata[stratum], null.strata[stratum + 1]):
            adjusted[row] = rest = (adjusted[row] if len(step) > 2 else x[row]) - mean
            if gaps:
                rest = where(case[row] > 0, rest, 0)
            copies, scale, square = sets.copies[row], null.scales[row], rest * rest
            score += copies * null.residuals[row] * rest
            variance += copies * null.variances[row] * square
            squares += copies * scale**2 * square
            cubes += copies * scale**3 * rest * square
            fourths += copies * scale**4 * square * square
    return score, squares, cubes, fourths, variance


@step_kernel
def _within_risk_sets(
    sets: RiskSets, null: NullModel, block: Block, gaps: bool, slope: Lanes, squares: Lanes
) -> Lanes:
    """The feature's variance within risk sets, over its expected value under permutation.

    It is small if the feature follows the time of entry or of censoring. A real effect also moves
    the risk sets' means, so the feature's regression on the residuals is first taken out.
    """
    within, expected, total = 0.0, 0.0, 0.0
    for group in range(len(sets.dying)):
        if sets.opening[group] == group:
            total = 0.0
        else:
            for at in range(sets.leaving[group], sets.leaving[group + 1]):
                row = sets.leavers[at]
                total -= null.risk[row] * _without_effect(null, block, gaps, slope, row)
        for row in range(sets.joining[group], sets.joining[group + 1]):
            value = _without_effect(null, block, gaps, slope, row)
            total, square = total + null.risk[row] * value, value * value
            within += null.exposure[row] * square
            expected += null.own_exposure[row] * square
        within -= null.mean_weights[group] * total * total
    # An outlier who dies early is in few risk sets, so they miss part of the feature's variance.
    # Adding that part to both numerator and denominator draws the ratio towards 1.
    unseen = where(squares > expected, squares - expected, 0)
    return (within + unseen) / (expected + unseen)


@inline_kernel
def _without_effect(null: NullModel, block: Block, gaps: bool, slope: Lanes, row: int) -> Lanes:
    value = by_lane(block.risk)[row] - slope * null.residuals[row]
    return where(by_lane(block.case)[row] > 0, value, 0) if gaps else value
