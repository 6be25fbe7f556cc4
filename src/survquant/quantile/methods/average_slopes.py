"""Extra columns that make the coefficient of a skewed covariate its average slope.

A least-squares line through a curve has the curve's average slope if the covariate is normal. If
the covariate is skewed, its long tail dominates the slope. So the design gains splines whose slopes
average zero over the cohort: they absorb the curvature, and leave the average slope to the
covariate's own coefficient.
"""

import numpy as np

from survquant.arrays import Floats
from survquant.data.design import Design
from survquant.quantile.methods.splines import natural_splines, quantile_knots
from survquant.regression.scenarios import columns_read

_FEWEST_VALUES = 10
_LEAST_SKEWNESS = 0.5


def curvature_columns(design: Design, x: Floats, counts: Floats) -> Floats:
    """The extra spline columns, transposed, for design rows `x` with `counts` subjects each."""
    found, size = [np.empty((0, len(x)))], counts.sum()
    shares = counts / size
    for column in _lone_numbers(design):
        values = x[:, column] - shares @ x[:, column]
        values /= np.sqrt(shares @ values**2)
        # Skewness must also exceed four standard errors, so that a normal covariate in a small
        # cohort does not gain splines by chance.
        if abs(shares @ (values * values * values)) < max(_LEAST_SKEWNESS, 4 * np.sqrt(6 / size)):
            continue
        knots = quantile_knots(values, counts, int(size**0.2) + 1, 1e-6)
        if len(knots) < 3 or len(np.unique(values)) < max(_FEWEST_VALUES, 2 * len(knots)):
            continue
        splines = natural_splines(knots)[0]
        curves, ahead = splines.all_at(values)[:, 2:], splines.all_at(values + 1e-7)[:, 2:]
        curves -= np.outer(values, shares @ (ahead - curves) / 1e-7)
        curves -= shares @ curves
        found.append((curves / np.sqrt(shares @ curves**2)).T)
    return np.vstack(found)


def _lone_numbers(design: Design) -> list[int]:
    """The columns of one-column terms whose variable appears in no other term."""
    uses = [columns_read(term) for term in design.terms]
    return [
        term.columns[0]
        for term, own in zip(design.terms, uses, strict=True)
        if len(term.variables) == len(term.columns) == 1
        and sum(bool(own & other) for other in uses) == 1
    ]
