"""False-discovery rates and the genomic inflation factor."""

import numpy as np
from scipy import special

from survquant.arrays import Floats

_RANKED_AT_ONCE = 1 << 16


def q_values(p_values: Floats, out: Floats | None = None) -> Floats:
    """Benjamini and Hochberg's false-discovery rates, among the p-values that are not NaN.

    SciPy's version refuses NaN, is three times slower, and takes longer to import than a Cox
    screen of a methylation array takes to run.
    """
    rates = np.empty(len(p_values)) if out is None else out
    np.fmin(p_values, np.inf, out=rates)  # NumPy's fastest sort is not used where there is NaN
    tested = np.count_nonzero(rates < np.inf)
    falling, least = np.argsort(rates)[:tested][::-1], 1.0
    rates.fill(np.nan)
    for start in range(0, tested, _RANKED_AT_ONCE):
        rows = falling[start : start + _RANKED_AT_ONCE]
        bounds = p_values[rows] * (tested / (tested - start - np.arange(len(rows))))
        rates[rows] = np.minimum.accumulate(np.minimum(bounds, least))
        least = rates[rows[-1]]
    return rates


def inflation_factor(p_values: Floats) -> float:
    """The median p-value as a chi-square on one degree of freedom, over its value by chance."""
    tested = p_values[~np.isnan(p_values)]
    if not len(tested):
        return np.nan
    return float(special.chdtri(1, np.median(tested)) / special.chdtri(1, 0.5))


def chi_square_tail(statistic: Floats) -> Floats:
    """Chi-square p-values on one degree of freedom, by erfc, which is much faster than chdtrc."""
    return special.erfc(np.sqrt(0.5 * statistic))
