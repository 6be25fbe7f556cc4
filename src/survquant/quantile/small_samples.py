"""Allows for the bootstrap's overconfidence when it has few events or clusters to reweight."""

import numpy as np
from scipy import special

from survquant.arrays import Floats
from survquant.data.cohort import Cohort

_FEWEST = 5
_MANY = 50
_EVENTS_PER_COEFFICIENT = 3


def allow_for_small_sample(cohort: Cohort, estimate: Floats, draws: Floats) -> Floats:
    """Replicates spread so that a 95% interval is Student's, or NaN if no spread would do."""
    factor = _widening(cohort)
    return draws if factor == 1 else draws + (factor - 1) * np.nan_to_num(draws - estimate)


def describe_small_sample(cohort: Cohort) -> list[str]:
    """What that allowance did, in words."""
    if _has_few_events(cohort):
        return [
            f"Intervals need at least {_EVENTS_PER_COEFFICIENT} events for each coefficient. "
            "Use fewer terms."
        ]
    if np.isnan(factor := _widening(cohort)):
        return [
            f"Intervals need at least {_FEWEST} clusters. Leave cluster out, and put its column "
            "in the formula."
        ]
    return [f"With so few clusters, standard errors are widened {factor:.2f} times."] * (factor > 1)


def _has_few_events(cohort: Cohort) -> bool:
    return cohort.sample.events < _EVENTS_PER_COEFFICIENT * cohort.x.shape[1]


def _widening(cohort: Cohort) -> float:
    if _has_few_events(cohort):
        return np.nan
    count = _MANY if cohort.clusters is None else int(cohort.clusters.max()) + 1
    # Where every subject is a cluster, nothing is shared.
    if count >= min(_MANY, cohort.sample.subjects):
        return 1.0
    if count < _FEWEST:
        return np.nan
    # Exponential weights give a mean (count - 1) / (count + 1) of its unbiased variance.
    student = special.stdtrit(count - 1, 0.975) / special.ndtri(0.975)
    return float(student * np.sqrt((count + 1) / (count - 1)))
