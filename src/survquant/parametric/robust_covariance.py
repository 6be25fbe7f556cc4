"""The robust covariance of an accelerated failure time model."""

import numpy as np

from survquant.arrays import Floats
from survquant.curves.groups import rows_by_group
from survquant.data.cohort import Cohort
from survquant.errors import InputError
from survquant.inference.few_units import are_few, heaviest
from survquant.inference.units import NOTHING_LEFT, Units
from survquant.kernels import location_scale as rows
from survquant.parametric.distributions import Distribution
from survquant.parametric.likelihood import EVERY_ROW, Estimate, Likelihood, LogTimes
from survquant.parametric.maximum import fit_aft


def robust_covariance(
    cohort: Cohort, times: LogTimes, distribution: Distribution, estimate: Estimate, units: Units
) -> Floats:
    """The sandwich or, with few units, the jackknife."""
    scores = _scores(cohort, times, distribution, estimate)
    influence = units.influences(scores) @ estimate.covariance
    if not are_few(units) or estimate.flat.size:
        return units.covariance(influence)

    def change(weights: Floats) -> Floats:
        reweighted = LogTimes(times.lower, times.upper, times.entry, weights)
        # If a unit has all the events that inform a parameter, the refit without it has no finite
        # estimate. The unit's first-order influence is used in its place.
        first_order = (weights / times.weights - 1) @ scores @ estimate.covariance
        try:
            again = fit_aft(
                cohort.x,
                reweighted,
                distribution,
                intercept=cohort.design.intercept,
                strata=cohort.strata,
            )
        except InputError:
            return first_order
        emptied = estimate.covariance.diagonal() < NOTHING_LEFT * again.covariance.diagonal()
        lost = emptied | bool(again.flat.size)
        return np.where(lost, first_order, again.parameters - estimate.parameters)

    return units.covariance(units.jackknife(influence, change, heaviest(units)))


def _scores(
    cohort: Cohort, times: LogTimes, distribution: Distribution, estimate: Estimate
) -> Floats:
    """Each row's weighted score residuals, for the coefficients and then each log scale."""
    x, width = cohort.x, cohort.x.shape[1]
    likelihood = Likelihood(x, times, x @ estimate.parameters[:width], distribution)
    scores, slopes = np.zeros((len(estimate.parameters), len(x))), np.empty(len(x))
    parts = [EVERY_ROW] if cohort.strata is None else rows_by_group(cohort.strata).values()
    for at, part in enumerate(parts, width):
        precision = np.exp(-estimate.parameters[at])
        out = precision * likelihood.by_row(np.zeros(len(x)), precision, part)[-1]
        slopes[part], scores[at, part] = out[rows.SCORE], -out[rows.PRECISION_SCORE]
    np.multiply(x.T, slopes, out=scores[:width])
    if len(estimate.escaped):
        scores[:, estimate.escaped] = 0
    return scores.T
