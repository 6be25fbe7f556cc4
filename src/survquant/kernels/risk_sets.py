"""The risk-set sweep and its transpose.

Row i belongs to the risk sets `first[i]` to `last[i]`. `restart[k]` says that no row belongs to
both k − 1 and k, so running sums begin afresh there and carry no rounding error across.
"""

import math

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.kernels.jit import kernel, vector_kernel

# Efron's terms are added one by one up to this many from the last, and in batches beyond.
_SINGLE_TERMS = 10_000


@vector_kernel
def sum_over_rows(
    x: Floats,
    risk: Floats,
    rows: Ints,
    first: Ints,
    last: Ints,
    restart: Bools,
    total: Floats,
    moment: Floats,
) -> None:
    """Fill the zeroed `total` and `moment` with each risk set's Σ risk and Σ risk · x."""
    width = x.shape[1]
    for at in range(len(rows)):
        row = np.uint64(rows[at])
        size, end, begin = risk[row], np.uint64(last[row]), first[row]
        total[end] += size
        for j in range(width):
            moment[end, j] += size * x[row, j]
        if not restart[begin]:
            before = np.uint64(begin - 1)
            total[before] -= size
            for j in range(width):
                moment[before, j] -= size * x[row, j]
    for k in range(len(total) - 1, 0, -1):
        if not restart[k]:
            later, earlier = np.uint64(k), np.uint64(k - 1)
            total[earlier] += total[later]
            for j in range(width):
                moment[earlier, j] += moment[later, j]


@vector_kernel
def sum_over_sets(
    values: Floats, risk: Floats, rows: Ints, first: Ints, last: Ints, restart: Bools, sums: Floats
) -> None:
    """Add to each row of `sums` its risk times Σ values over its risk sets. Overwrites `values`."""
    width = values.shape[1]
    for k in range(1, len(values)):
        if not restart[k]:
            later, earlier = np.uint64(k), np.uint64(k - 1)
            for j in range(width):
                values[later, j] += values[earlier, j]
    for at in range(len(rows)):
        row = np.uint64(rows[at])
        size, end, begin = risk[row], np.uint64(last[row]), first[row]
        if restart[begin]:
            for j in range(width):
                sums[row, j] += size * values[end, j]
        else:
            before = np.uint64(begin - 1)
            for j in range(width):
                sums[row, j] += size * (values[end, j] - values[before, j])


@kernel
def efron_sums(counts: Floats, shares: Floats, sums: Floats) -> None:
    """Fill `sums` with the means of log(1 − fρ), c, c² and c³, where c = f / (1 − fρ).

    f runs over 0, 1/d, 2/d, ... for d tied events, which hold the share ρ of their set's risk.
    """
    for k in range(len(counts)):
        count, done = counts[k], 0.0
        logs = ones = squares = cubes = 0.0
        while done < count:
            batch = max(1.0, (count - done) // _SINGLE_TERMS)
            fraction = (done + (batch - 1) / 2) / count
            weight = min(batch, count - done) / count
            left = 1 - fraction * shares[k]
            c = fraction / left
            logs += weight * math.log(left)
            ones += weight * c
            squares += weight * c * c
            cubes += weight * c * c * c
            done += batch
        sums[0, k], sums[1, k], sums[2, k], sums[3, k] = logs, ones, squares, cubes


@kernel
def arrange_rows(columns: Floats, centre: Floats, places: Ints, x: Floats) -> None:
    """Fill `x` with centred rows, each moved to its place."""
    for row in range(len(places)):
        place = np.uint64(places[row])
        for j in range(len(centre)):
            x[place, j] = columns[j, row] - centre[j]
