"""The Peng-Huang and Portnoy processes: one linear program for each step of a grid of taus."""

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.kernels.jit import kernel, step_kernel
from survquant.kernels.reference import by_reference
from survquant.kernels.simplex.arithmetic import add_multiple, add_row
from survquant.kernels.simplex.exact_process import Trace
from survquant.kernels.simplex.pivoting import OPTIMAL, optimise
from survquant.kernels.simplex.vertex import Simplex, start_below


@kernel
def grid_process(
    workspace: Simplex,
    floor: Floats,
    weights: Floats,
    grid: Floats,
    is_step: Bools,
    wanted: Ints,
    portnoy: bool,
    trace: Trace,
) -> None:
    """Solve along `grid` for each row of `weights`, and record the steps listed in `wanted`.

    At a tau that is not `is_step`, the coefficients are found but the risk set is not updated. If a
    step has no solution, the process ends there and `drift` holds the unbounded direction.
    """
    simplex, count, width = by_reference(workspace), weights.shape[1], len(floor)
    rate, growth = np.empty(width), np.empty(count)
    passed, beneath = np.empty(count, dtype=np.bool_), np.empty(count, dtype=np.bool_)
    for at in range(len(weights)):
        start_below(simplex, floor, weights[at])
        for k in range(width):
            rate[k], simplex.pull[k] = simplex.pull[k], 0.0
        for i in range(count):
            simplex.kink[i] = weights[at, i] * (1 - simplex.rows.censored[i])
            growth[i], passed[i] = 0.0, False
        previous, recorded = 0.0, 0
        for step, tau in enumerate(grid):
            if portnoy:
                _grow_kinks(simplex, rate, growth, tau - previous)
            else:
                add_multiple(simplex.pull, np.log((1 - previous) / (1 - tau)), rate)
            trace.status[at] = optimise(simplex)
            if trace.status[at] != OPTIMAL:
                trace.reach[at] = previous
                for k in range(width):
                    trace.drift[at, recorded, k] = simplex.direction[k]
                break
            if step == wanted[recorded]:
                for k in range(width):
                    trace.coefficients[at, recorded, k] = simplex.beta[k]
                    trace.members[at, recorded, k] = simplex.basis.members[k]
                recorded += 1
            if is_step[step] and _mark_beneath(simplex, passed, beneath):
                _update_rate(simplex, weights[at], tau, portnoy, passed, beneath, rate, growth)
            previous = tau
        trace.pivots[at] = simplex.state[0].pivots


@step_kernel
def _grow_kinks(simplex: Simplex, rate: Floats, growth: Floats, step: float) -> None:
    """Raise tau, which moves the weight of each crossed censored row from infinity to its time."""
    basis = simplex.basis
    add_multiple(simplex.pull, step, rate)
    add_multiple(simplex.kink, step, growth)
    for j, member in enumerate(basis.members):
        if member >= 0:
            basis.high[j] = simplex.kink[member]


@step_kernel
def _mark_beneath(simplex: Simplex, passed: Bools, beneath: Bools) -> bool:
    """Mark the rows strictly below the plane, and say whether they differ from `passed`."""
    band, side = simplex.band, simplex.side
    for i in range(len(beneath)):
        beneath[i] = side[i] < 0
    for place in range(band.state[0].size):
        if abs(band.residual[place]) <= band.state[0].tolerance:
            beneath[band.members[place]] = False
    changed = False
    for i in range(len(beneath)):
        changed |= beneath[i] != passed[i]
    return changed


@step_kernel
def _update_rate(
    simplex: Simplex,
    weights: Floats,
    tau: float,
    portnoy: bool,
    passed: Bools,
    beneath: Bools,
    rate: Floats,
    growth: Floats,
) -> None:
    """Account for the rows that this step crossed, in either direction."""
    x = simplex.rows.x
    for i in range(len(passed)):
        if passed[i] == beneath[i]:
            continue
        passed[i] = beneath[i]
        if not portnoy:
            add_row(rate, -weights[i] if passed[i] else weights[i], x, i)
        elif simplex.rows.censored[i] and passed[i]:
            growth[i] = weights[i] / (1 - tau)
            add_row(rate, -growth[i], x, i)
        elif simplex.rows.censored[i]:
            # No longer below the plane, the row keeps its whole weight until it is crossed again.
            add_row(rate, growth[i], x, i)
            add_row(simplex.pull, simplex.kink[i] * (simplex.side[i] < 0), x, i)
            growth[i] = simplex.kink[i] = 0.0
