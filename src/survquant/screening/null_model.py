"""The covariates' Cox model, reduced once to what every feature's score test needs."""

from dataclasses import dataclass

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.kernels.screen.block import RiskSets
from survquant.kernels.screen.saddlepoint import NODES, tabulate_cumulants
from survquant.kernels.screen.score_test import NullModel, expect_variance

# Linear predictors are rounded to this many steps, so that the variance still to come after a death
# is computed once for each step and not for each subject.
_RISK_STEPS = 16
# In larger cohorts, the cumulant function is that of the residuals' means in this many bins.
_RESIDUAL_BINS = 1024
_TILTS = 8
_NEGLIGIBLE = 1e-10


@dataclass(frozen=True)
class _Spells:
    """The first and last risk set of each row, numbered as the groups of `RiskSets` are."""

    first: Ints
    last: Ints
    died: Bools
    groups: int

    @classmethod
    def of(cls, sets: RiskSets) -> "_Spells":
        first = np.repeat(np.arange(len(sets.dying)), np.diff(sets.joining))
        died = np.arange(len(first)) >= sets.dying[first]
        return cls(first, sets.last_group[: len(first)], died, len(sets.dying))

    def joining(self, by_row: Floats) -> Floats:
        return np.bincount(self.first, by_row, self.groups).astype(float)

    def at_risk(self, by_row: Floats) -> Floats:
        """Each risk set's total, which rounding cannot take below that of the rows that join it."""
        left = np.bincount(self.last + 1, by_row, self.groups + 1)[:-1]
        return np.maximum(np.cumsum(self.joining(by_row) - left), self.joining(by_row))

    def accrued(self, by_group: Floats, rows: Bools | slice = slice(None)) -> Floats:
        """Each row's total over its risk sets."""
        # Summing forwards in time takes the small terms first, which limits rounding error.
        before = np.append(np.cumsum(by_group[::-1])[::-1], 0)
        return before[self.first[rows]] - before[self.last[rows] + 1]


def null_model(sets: RiskSets, weights: Floats, beta: Floats, martingale: Floats) -> NullModel:
    """The model from the risk-set weights and the covariates' coefficients and residuals."""
    spells = _Spells.of(sets)
    rows = len(spells.first)
    case, copies, covariates = sets.case[:rows], sets.copies[:rows], sets.covariates[:rows, 1:]
    strata = np.append(sets.joining[np.unique(sets.opening)], rows)
    predictor = sets.offset[:rows] + covariates @ beta
    predictor -= _by_row(np.maximum.reduceat(predictor, strata[:-1]), strata)
    # The sums over risk sets are running totals, in which a far smaller hazard would be lost.
    relative = np.maximum(np.exp(predictor), _NEGLIGIBLE)
    risk = case * relative
    total = spells.at_risk(risk)
    hazard = spells.joining(case * spells.died) / total
    mean_weights = weights**2 * hazard / total
    exposure = risk * spells.accrued(weights**2 * hazard)

    chances = _variances(sets, spells, weights**2, hazard, relative)
    residuals = martingale[:rows] / copies
    residuals /= np.sqrt(np.average(residuals**2, weights=copies)) or 1.0
    # A sampling weight is split in two. The mean weight of the subject's outcome, which matters in
    # a case-cohort study, is permuted with the residual. The rest is a scale that stays with the
    # subject.
    outcome = spells.died.astype(np.intp)
    typical = np.bincount(outcome, case)[outcome] / np.bincount(outcome, copies)[outcome]
    scales = case / copies / typical
    values, counts, unit = residual_distribution(residuals / scales, copies)
    cumulants, scales = tabulate_cumulants(values, counts), scales * unit
    fitting, variances = scales * chances, scales**2 * chances
    projection, centring, adjusting = _least_squares(covariates, strata, copies, fitting)
    # In a stratum of m, unweighted centring leaves 1 - 1 / m of a random feature's variance. The
    # variances and exposures are scaled so that, after centring, such a feature averages 1.
    plain = np.maximum(1 - 1 / _by_row(np.add.reduceat(copies, strata[:-1]), strata), _NEGLIGIBLE)
    variances /= np.average(variances, weights=copies * plain)
    kept = np.average(centring - adjusting, weights=copies * variances)
    own_exposure = np.maximum(exposure - risk**2 / copies * spells.accrued(mean_weights), 0)
    unit = own_exposure.sum() / (copies @ plain) or 1.0
    own_exposure *= copies @ plain / (own_exposure @ centring or 1.0)
    return NullModel(
        strata=strata,
        subjects=float(copies.sum()),
        free=float(copies @ plain),
        residuals=residuals,
        variances=variances,
        scales=scales,
        weights=fitting,
        projection=projection,
        leverage=float(1 - kept / np.average(plain, weights=copies * variances)),
        risk=risk,
        exposure=exposure / unit,
        own_exposure=own_exposure,
        mean_weights=mean_weights / unit,
        cumulants=cumulants,
        skewness=float(cumulants[NODES, 4]),
        enrichment=float(typical.max() / typical.min()),
        dispersion=float(np.average((chances - 1) ** 2, weights=copies)),
    )


def _variances(
    sets: RiskSets, spells: _Spells, squares: Floats, hazard: Floats, relative: Floats
) -> Floats:
    """An unbiased estimate of each residual's variance that is nearly independent of the residual.

    The cumulative hazard is unbiased, but is small for an early death, which would then both raise
    a feature's score and lower its variance. So each death also gets the variance that was still to
    come had the subject survived. The compensator of that addition is subtracted from everyone at
    risk, which keeps the estimate unbiased.
    """
    case = sets.case[: len(relative)]
    at_risk, deaths = spells.at_risk(case), spells.joining(case * spells.died)
    survivors = np.maximum(at_risk - deaths, _NEGLIGIBLE)
    squares = squares * survivors / at_risk  # if all at risk die, nothing was left to chance
    staying = np.clip((at_risk - spells.joining(case)) / survivors, 0, 1)
    predictor = np.log(relative)
    steps = np.rint(predictor * (_RISK_STEPS / max(-predictor.min(), 1)))
    variances, future = np.empty(len(relative)), np.empty(len(hazard))
    for step in np.unique(steps):
        rows = steps == step
        typical = np.average(relative[rows], weights=case[rows])
        expect_variance(sets, typical * hazard, staying, squares, future)
        credit = np.minimum(future, squares)
        variances[rows] = relative[rows] * spells.accrued((squares - credit) * hazard, rows)
        variances[rows] += spells.died[rows] * credit[spells.first[rows]]
    mean = np.average(variances, weights=sets.copies[: len(relative)])
    return np.maximum(variances / mean, _NEGLIGIBLE)


def _by_row(by_stratum: Floats, strata: Ints) -> Floats:
    return np.repeat(by_stratum, np.diff(strata), axis=0)


def _least_squares(
    covariates: Floats, strata: Ints, copies: Floats, weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """The projection to a feature's coefficients within strata, and its effect on pure noise.

    With H the hat matrix, noise keeps 1 - 2 H[i, i] + the sum of H[i, j]² of its variance at row
    i. This is given as the share that centring keeps, and the share that the covariates then take.
    """
    shares = weights / _by_row(np.add.reduceat(copies * weights, strata[:-1]), strata)
    centring = 1 - 2 * shares + _by_row(np.add.reduceat(copies * shares**2, strata[:-1]), strata)
    means = np.add.reduceat((copies * shares)[:, None] * covariates, strata[:-1])
    centred = covariates - _by_row(means, strata)
    weighted = centred.T * (copies * weights)
    sizes, axes = np.linalg.eigh(weighted @ centred)
    estimable = sizes > _NEGLIGIBLE * (copies @ weights)
    projection = (axes[:, estimable] / sizes[estimable]) @ axes[:, estimable].T @ weighted
    by_copy = projection / copies
    others = centred @ (by_copy @ projection.T)
    return projection, centring, np.einsum("rt,rt->r", centred, 2 * by_copy.T - others)


def residual_distribution(residuals: Floats, copies: Floats) -> tuple[Floats, Floats, float]:
    """Values with mean 0 and variance 1, their frequencies, and the unit that they are in.

    Without their sampling weights, residuals need not sum to zero. The frequencies are tilted
    until they do, since moving the values could put an observed score out of range.
    """
    values, counts = _binned(residuals, copies)
    for _ in range(_TILTS):
        mean = np.average(values, weights=counts)
        counts = counts * np.exp(-mean * values / (np.average(values**2, weights=counts) or 1.0))
    unit = float(np.sqrt(np.average(values**2, weights=counts))) or 1.0
    return values / unit, counts, unit


def _binned(residuals: Floats, copies: Floats) -> tuple[Floats, Floats]:
    """Few enough values to tabulate quickly, with their frequencies. The extremes stay exact."""
    values, places = np.unique(residuals, return_inverse=True)
    counts = np.bincount(places, copies).astype(float)
    if len(values) <= _RESIDUAL_BINS:
        return values, counts
    bins = np.ceil((values - values[0]) * (_RESIDUAL_BINS / np.ptp(values)))
    bins[-1] += 2
    places = np.unique(bins, return_inverse=True)[1]
    totals = np.bincount(places, counts).astype(float)
    return np.bincount(places, counts * values) / totals, totals
