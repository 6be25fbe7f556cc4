"""Cox's partial likelihood for one covariate, in one call that also gives each row's residuals.

Validation repeats it thousands of times on small cohorts, where array operations cost too much.
"""

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.kernels.jit import kernel

# Efron's correction for very many ties is summed in batches, just as in `sums.efron_sums`.
_SINGLE_TERMS = 10_000


@kernel
def sweep_one_covariate(
    x: Floats,
    risk: Floats,
    lines: Ints,
    ends: Ints,
    sizes: Floats,
    plain: int,
    factors: Floats,
    restart: Bools,
    cases: Ints,
    case_cells: Ints,
    case_weights: Floats,
    tied: Floats,
    hazards: Floats,
    martingale: Floats,
    scores: Floats,
) -> float:
    """Return the information. Fill each cell's `hazards`, and the zeroed residuals of each line.

    Member m puts the weight `sizes[m]` of `lines[m]` at risk in every cell of its group up to
    `ends[m]`. After the first `plain` members, that weight is multiplied by each cell's `factors`.
    `restart` marks the first cell of each group. `tied` counts a cell's events, for Efron's method.
    A line is one row's prediction, and a cell is one distinct time in one group of risk sets.
    """
    count = len(restart)
    # For each cell: the sums of risk times 1, x and x² of plain members, of the others, and of the
    # events; and then the events' weight.
    sums = np.zeros((count, 10))
    for member in range(len(lines)):
        line, cell = np.uint64(lines[member]), np.uint64(ends[member])
        size, at = sizes[member] * risk[line], np.uint64(3 * (member >= plain))
        sums[cell, at] += size
        sums[cell, at + np.uint64(1)] += size * x[line]
        sums[cell, at + np.uint64(2)] += size * x[line] ** 2
    for case in range(len(cases)):
        line, cell = np.uint64(cases[case]), np.uint64(case_cells[case])
        size = case_weights[case] * risk[line]
        sums[cell, 6] += size
        sums[cell, 7] += size * x[line]
        sums[cell, 8] += size * x[line] ** 2
        sums[cell, 9] += case_weights[case]

    # Each cell's sums are then overwritten by pairs: a step in the hazard, and that step times the
    # mean of x. Columns 0 and 1 are for plain members, and 2 and 3 for those whom `factors` scale.
    # Columns 4 and 5 are the part that Efron's method spares a tied event. Column 6 is the mean.
    information = total = first = second = scaled = scaled_first = scaled_second = 0.0
    for place in range(count - 1, -1, -1):
        own, factor = sums[place], factors[place]
        total, first, second = total + own[0], first + own[1], second + own[2]
        scaled, scaled_first = scaled + own[3], scaled_first + own[4]
        scaled_second += own[5]
        hazard = lean = spared = spared_lean = centre = done = 0.0
        terms = max(tied[place], 1.0)
        while own[9] > 0 and done < terms:
            batch = max(1.0, np.floor((terms - done) * (1 / _SINGLE_TERMS)))
            share, gone = min(batch, terms - done) / terms, (done + (batch - 1) / 2) / terms
            inverse = 1 / (total + factor * scaled - gone * own[6])
            mean = (first + factor * scaled_first - gone * own[7]) * inverse
            square = (second + factor * scaled_second - gone * own[8]) * inverse
            information += own[9] * share * (square - mean * mean)
            step = own[9] * share * inverse
            hazard, lean, centre = hazard + step, lean + step * mean, centre + share * mean
            spared, spared_lean = spared + gone * step, spared_lean + gone * step * mean
            done += batch
        hazards[place] = own[0] = hazard
        own[1], own[2], own[3] = lean, factor * hazard, factor * lean
        own[4], own[5], own[6] = spared, spared_lean, centre
        if restart[place]:
            total = first = second = scaled = scaled_first = scaled_second = 0.0

    for place in range(1, count):
        for column in range(0 if restart[place] else 4):
            sums[place, column] += sums[place - 1, column]
    for member in range(len(lines)):
        line, cell = np.uint64(lines[member]), np.uint64(ends[member])
        size, at = sizes[member] * risk[line], np.uint64(2 * (member >= plain))
        martingale[line] -= size * sums[cell, at]
        scores[line] -= size * (x[line] * sums[cell, at] - sums[cell, at + np.uint64(1)])
    for case in range(len(cases)):
        line, cell = np.uint64(cases[case]), np.uint64(case_cells[case])
        spared, spared_lean = risk[line] * sums[cell, 4], risk[line] * sums[cell, 5]
        martingale[line] += case_weights[case] * (1 + spared)
        scores[line] += case_weights[case] * (x[line] * (1 + spared) - sums[cell, 6] - spared_lean)
    return information
