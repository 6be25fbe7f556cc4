"""Rows that the plane meets at the same point, as happens all the time if times are rounded.

Ties are settled as if each y were y + e * censored + e^2 * offset, for an infinitesimal e and a
fixed offset for each row. The first term puts events before censoring. The second makes this a
lexicographic rule, under which no basis can recur.

With times in whole years, the plane can rest on a tenth of the cohort, and take as many pivots to
pass through it. No band can leave out a row on the plane, so that would take quadratic time. The
simplex therefore "magnifies" the vertex: it solves the program of the tied rows alone, with their e
terms in place of y. Where many tie in that program too it magnifies again, to the e^2 terms. There
the rows are apart, and bands work as usual. It undoes a magnification at the first edge that no
tied row ends. One magnification with a small e would not do: the rows of a skewed covariate can lie
so close together that the offsets would put some censoring before events.
"""

import numpy as np

from survquant.arrays import Floats
from survquant.kernels.jit import step_kernel
from survquant.kernels.simplex.arithmetic import add_row, dot, generic_number, heights, variable
from survquant.kernels.simplex.band import LEAST_RADIUS, Band, add_level, bring_forward, padded
from survquant.kernels.simplex.vertex import (
    ARTIFICIAL,
    Simplex,
    rebuild_band,
    refresh,
    residual_tolerance,
)


@step_kernel
def measure_delays(simplex: Simplex, met: int) -> None:
    """For rows tied in the ratio test, the e and e^2 terms of their perturbed step lengths."""
    band, shift = simplex.band, simplex.scratch[0]
    major, minor, count = band.major, band.minor, padded(band.state[0].size)
    _fit_perturbations(simplex, 1.0, 0.0, shift)
    heights(band.x, shift, count, major)
    _fit_perturbations(simplex, 0.0, 1.0, shift)
    heights(band.x, shift, count, minor)
    for place in band.met[:met]:
        row, slowness = variable(band.members[place]), 1 / band.speed[place]
        gap = simplex.censored[row] - major[place]
        major[place] = gap * slowness * (abs(gap) > 1e-9)
        minor[place] = (generic_number(row) - minor[place]) * slowness


@step_kernel
def _fit_perturbations(simplex: Simplex, censoring: float, offset: float, beta: Floats) -> None:
    """Fill `beta` with the plane that fits this mix of the two perturbations at the basis."""
    basis = simplex.basis
    values = basis.rises[: len(basis.members)]
    for j, member in enumerate(basis.members):
        values[j] = 0.0
        if member != ARTIFICIAL:
            values[j] = censoring * simplex.censored[member] + offset * generic_number(member)
    for k in range(len(values)):
        beta[k] = dot(values, basis.edges[k])


@step_kernel
def partition_met(band: Band, low: int, high: int, early: bool) -> int:
    """Partition `met[low:high]` around one row, as in quickselect, and give that row's index.

    Rows that the tie rule puts earlier go in front. Most edges end at one of the first rows, so
    `early` partitions around the earliest of a sample.
    """
    met, major, minor, middle = band.met, band.major, band.minor, low
    for at in range(low, high - 1 if early else low, (high - low) // 64 + 1):
        if _is_before(major, minor, met[at], met[high - 1]):
            met[at], met[high - 1] = met[high - 1], met[at]
    pivot = met[high - 1]
    for at in range(low, high - 1):
        if _is_before(major, minor, met[at], pivot):
            met[at], met[middle] = met[middle], met[at]
            middle += 1
    met[high - 1], met[middle] = met[middle], pivot
    return middle


@step_kernel
def _is_before(major: Floats, minor: Floats, first: int, second: int) -> bool:
    gap = major[first] - major[second]
    return (minor[first] - minor[second] if abs(gap) <= 1e-9 * abs(major[second]) else gap) < 0


@step_kernel
def magnify(simplex: Simplex) -> None:
    """Turn to the program of the rows on the plane. The caller then optimises again.

    The simplex must hold its own `rows`, and must not be magnified twice already.
    """
    band, basis, state = simplex.band, simplex.basis, simplex.band.state[0]
    # Only the magnified plane is refreshed from here on. Rounding error in the real one would build
    # up from vertex to vertex, until some of the rows on it seemed to be off it.
    refresh(simplex)
    # A basis of close rows holds the plane less firmly at far ones. To miss a tied row would change
    # the fit, while to take in one that is nearly tied only moves it by a rounding error.
    for place in range(state.size):
        band.steps[place] = abs(band.residual[place] * band.sign[place]) * band.inverse_norm[place]
    tied = bring_forward(band, state.size, LEAST_RADIUS * state.tolerance)
    add_level(band, simplex.beta, np.inf, float(tied), tied)
    offset = 1.0 if state.magnified else 0.0
    state.outermost, state.magnified = state.depth, state.magnified or state.depth
    for place in range(tied):
        row = variable(band.members[place])
        band.y[place] = generic_number(row) if offset else simplex.censored[row]
    _fit_perturbations(simplex, 1 - offset, offset, simplex.beta)
    for j in range(len(basis.y)):
        basis.y[j] = basis.rises[j]
    _correct_sides(simplex, tied)
    rebuild_band(simplex, simplex.state[0].wanted)


@step_kernel
def _correct_sides(simplex: Simplex, tied: int) -> None:
    """Put each censored row on its side of the magnified plane, and so in or out of the risk set.

    A row that the plane approached slowly can seem, through rounding, to be met before the others
    that it ties with. It was then crossed out of turn.
    """
    band, tolerance = simplex.band, residual_tolerance(simplex.beta)
    heights(band.x, simplex.beta, padded(tied), band.steps)
    for place in range(tied):
        row = band.members[place]
        side, kink = simplex.side[row], simplex.kink[row]
        if kink < np.inf and side * (band.y[place] - band.steps[place]) < -tolerance:
            add_row(simplex.pull, -side * kink, band.x, place)
            simplex.side[row] = -side


@step_kernel
def unmagnify(simplex: Simplex) -> None:
    """Undo the last magnification. The caller rebuilds the band."""
    band, basis, state = simplex.band, simplex.basis, simplex.band.state[0]
    if state.outermost == state.magnified:
        state.magnified = 0
    y = simplex.censored if state.magnified else simplex.rows.y
    for place in range(band.levels[state.outermost].size):
        band.y[place] = y[band.members[place]]
    plane = band.centres[state.outermost]
    for j, member in enumerate(basis.members):
        simplex.beta[j] = plane[j]
        basis.y[j] = dot(plane, basis.x[j]) if member == ARTIFICIAL else y[member]
    state.outermost, state.depth = state.magnified, state.outermost - 1


@step_kernel
def real_coefficient(simplex: Simplex, k: int) -> float:
    """A coefficient of the real program, whether or not the vertex is magnified."""
    level = simplex.band.state[0].magnified
    return simplex.band.centres[level, k] if level else simplex.beta[k]
