"""Checks afresh that the simplex's planes solve the estimating equation, and says why if not."""

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.kernels.simplex.exact_process import Trace
from survquant.kernels.simplex.pivoting import STALLED
from survquant.kernels.simplex.vertex import ARTIFICIAL, LOAD_TOLERANCE
from survquant.quantile.linear_program.process import follow
from survquant.quantile.linear_program.rows import Problem

_CELLS_PER_BLOCK = 1 << 20
_FELT = 30  # in load tolerances: the simplex may mistake a smaller weight for zero
_WILD = 1e5  # a covariate whose range is this many typical spreads is blamed for a failure


def follow_and_check(problem: Problem, weights: Floats, taus: Floats) -> Trace:
    return check(problem, weights, follow(problem, weights[None], taus))


def check(problem: Problem, weights: Floats, trace: Trace) -> Trace:
    """The process for one set of weights. A solution that is not optimal is NaN, and STALLED."""
    found = np.flatnonzero(~np.isnan(trace.coefficients[0, :, 0]))
    size = _CELLS_PER_BLOCK // len(weights) + 1
    for block in (found[at : at + size] for at in range(0, len(found), size)):
        _discard(trace, block[~_are_optimal(problem, weights, trace, block)])
    return discard_unfelt(problem, weights, trace)


def discard_unfelt(problem: Problem, weights: Floats, trace: Trace) -> Trace:
    """Discard solutions whose basis has a row with a weight too small to tell from zero."""
    if problem.load_tolerance < LOAD_TOLERANCE:
        members, sizes = trace.members[0], np.where(weights == 0, np.inf, np.abs(weights))
        lightest = np.where(members == ARTIFICIAL, sizes.min(), sizes[members]).min(axis=1)
        _discard(trace, np.flatnonzero(lightest <= _margin(problem, weights)))
    return trace


def _margin(problem: Problem, weights: Floats) -> float:
    return _FELT * problem.load_tolerance * float(weights.clip(0).sum())


def _discard(trace: Trace, places: Ints) -> None:
    if len(places):
        trace.coefficients[0, places], trace.members[0, places] = np.nan, ARTIFICIAL
        trace.status[0] = STALLED


def _are_optimal(problem: Problem, weights: Floats, trace: Trace, places: Ints) -> Bools:
    """Whether each plane solves the estimating equation, at the taus numbered `places`.

    The weighted sum of x over the events below the plane, plus fractions of those on it, must equal
    `trace.failures`. This is the optimality condition of Peng and Huang's linear program. It is
    tested in the coordinates of the basis, which do not depend on the covariates' scales.
    """
    x, y, members = problem.rows.x, problem.rows.y, trace.members[0, places]
    is_vertex = (members != ARTIFICIAL).all(axis=1)
    optimal, margin = np.ones(len(places), dtype=bool), _margin(problem, weights)
    members, failures = members[is_vertex], trace.failures[0, places[is_vertex]]
    try:
        edges = np.linalg.inv(x.T[members])
    except np.linalg.LinAlgError:
        return np.zeros(len(places), dtype=bool)
    residuals = y - np.einsum("tkj,tj->tk", edges, y[members]) @ x
    deaths = weights * (1 - problem.rows.censored)
    rounding = 1e-7 * (1 + np.abs(y[members]).max(axis=1, keepdims=True))
    rests = failures - ((residuals < -rounding) * deaths) @ x.T
    loads = np.einsum("tk,tkj->tj", rests, edges)
    on = np.abs(residuals, out=residuals) <= rounding
    for at, plane in enumerate(np.flatnonzero(is_vertex)):
        rows = on[at].nonzero()[0]
        rises = x.T[rows] @ edges[at]
        # With fractions from 0 to 1, the events on the plane can supply any load within sum(w
        # |rise|) / 2 of sum(w rise) / 2.
        excess = np.abs(loads[at] - deaths[rows] @ rises / 2) - deaths[rows] @ np.abs(rises) / 2
        optimal[plane] = (excess <= 1e-3 * np.abs(weights[members[at]]) + margin).all()
    return optimal


def why_unsolved(problem: Problem) -> str:
    """A note that names the likely cause of a numerical failure, and its remedy."""
    start = "Percentiles that the simplex could not solve for are NaN."
    name, span = problem.widest
    if span > _WILD:
        return (
            f"{start} The range of {name} is {span:.0e} times its typical spread, so its ordinary "
            "values differ only by rounding. Correct its outliers, or transform it."
        )
    if problem.load_tolerance < LOAD_TOLERANCE:
        return (
            f"{start} The weights are so unequal that the lightest are lost in rounding. Trim the "
            "weights, or fit the heavy and the light subjects apart."
        )
    return f"{start} The covariates are too close to collinear. Simplify the model."
