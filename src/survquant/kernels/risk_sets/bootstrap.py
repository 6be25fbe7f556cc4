"""Refits and scores a plain Cox model in many bootstrap samples, without holding the GIL.

The scores are those of `regression/validation`, in its order, for one stratum with no late entry.
"""

from typing import NamedTuple

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.kernels.jit import kernel
from survquant.kernels.risk_sets.one_covariate import sweep_one_covariate
from survquant.kernels.risk_sets.ordered_pairs import weigh_lower_ranks

_MOST_STEPS = 30


class Rows(NamedTuple):
    """A cohort, latest first and with events last at a tie. A cell is one distinct time.

    Attributes:
        lines: 0, 1, 2 and so on.
        counts: How many subjects each row stands for.
        keys: The key by which the rows are sorted: −2 × cell for an event, and 1 less otherwise.
        cases: The rows that end in an event.
        restart: True for the first cell alone.
    """

    lines: Ints
    weights: Floats
    counts: Floats
    cells: Ints
    keys: Ints
    cases: Ints
    case_cells: Ints
    restart: Bools


@kernel
def _sweep(
    rows: Rows, x: Floats, slope: float, weights: Floats, counts: Floats, hazards: Floats
) -> tuple[Floats, float, float]:
    """Martingale residuals, score and information at a slope. Zero counts give Breslow's ties."""
    risk, martingale, scores = np.empty(len(x)), np.zeros(len(x)), np.zeros(len(x))
    case_weights, tied = np.empty(len(rows.cases)), np.zeros(len(hazards))
    for row in range(len(x)):
        risk[row] = np.exp(slope * x[row])
    for case, row in enumerate(rows.cases):
        case_weights[case] = weights[row]
        tied[rows.case_cells[case]] += counts[row]
    # There are no competing events, so `factors` multiplies only zeros and `tied` can stand in.
    information = sweep_one_covariate(
        x, risk, rows.lines, rows.cells, weights, len(x), tied, rows.restart,
        rows.cases, rows.case_cells, case_weights, tied, hazards, martingale, scores,
    )  # fmt: skip
    score = 0.0
    for row in range(len(x)):
        score += scores[row]
    return martingale, score, information


@kernel
def refit_samples(
    rows: Rows,
    x: Floats,
    inverse: Floats,
    weights: Floats,
    counts: Floats,
    settled: float,
    log_risks: Floats,
    hazards: Floats,
) -> None:
    """Move each sample's `log_risks` from the cohort's solution to its own, and fill its `hazards`.

    Each step uses the cohort's `inverse` information, which a sample hardly changes. A sample whose
    squared steps, in standard errors, do not fall to `settled` gets hazards of NaN.
    """
    width, typical = x.shape[1], 0.0
    for row in rows.cases:  # sampling weights scale the information, but count no further events
        typical += rows.weights[row] / rows.counts[row] / len(rows.cases)
    for sample in range(len(weights)):
        log_risk, length = log_risks[sample], np.inf
        for _ in range(_MOST_STEPS):
            martingale = _sweep(
                rows, log_risk, 1.0, weights[sample], counts[sample], hazards[sample]
            )[0]
            score, step, length = np.zeros(width), np.zeros(width), 0.0
            for row in range(len(x)):
                for j in range(width):
                    score[j] += martingale[row] * x[row, j]
            for j in range(width):
                for k in range(width):
                    step[j] += inverse[j, k] * score[k]
                length += step[j] * score[j] / typical
            if not length > settled:
                break
            for row in range(len(x)):
                change = 0.0
                for j in range(width):
                    change += step[j] * x[row, j]
                log_risk[row] += change
        if not length <= settled:
            hazards[sample, 0] = np.nan


@kernel
def _concordance(rows: Rows, weights: Floats, ranks: Ints) -> float:
    bars, limits = np.empty_like(rows.cases), np.empty_like(rows.cases)
    for case, row in enumerate(rows.cases):
        bars[case], limits[case] = ranks[row], rows.keys[row] - 1
    lower = np.empty(len(bars))
    weigh_lower_ranks(rows.keys, ranks, weights, limits, bars, np.zeros(len(ranks) + 1), lower)
    ordered = pairs = later = 0.0
    joined = 0
    for case, row in enumerate(rows.cases):
        while rows.keys[joined] <= limits[case]:
            later, joined = later + weights[joined], joined + 1
        ordered, pairs = ordered + weights[row] * lower[case], pairs + weights[row] * later
    return ordered / pairs


@kernel
def _slope(rows: Rows, weights: Floats, counts: Floats, log_risk: Floats) -> float:
    """The calibration slope, by Newton steps from 1, or NaN if they do not settle."""
    slope, hazards = 1.0, np.empty(len(rows.restart))
    for _ in range(_MOST_STEPS):
        _, score, information = _sweep(rows, log_risk, slope, weights, counts, hazards)
        slope += score / information
        if abs(score / information) < 0.01:
            return slope
    return np.nan


@kernel
def _risk_scores(
    rows: Rows, weights: Floats, ranks: Ints, risks: Floats, ends: Ints, out: Floats
) -> None:
    """Fill `out` with the AUC, the Brier score and observed over expected, each at every time.

    `ends` has the number of cells before each time, and then up to and including it.
    """
    count, times = len(weights), len(risks)
    total = 0.0
    for row in range(count):
        total += weights[row]
    for time in range(times):
        # Inverse-censoring weights, by redistribution to the right: going forwards in time, whoever
        # is censored hands their share on to those who are followed longer.
        share, left, observed, brier, expected = 1 / total, total, 0.0, 0.0, 0.0
        cases, controls = np.zeros(count + 1), np.zeros(count + 1)
        for row in range(count - 1, -1, -1):
            weight, risk, cell = weights[row], risks[time, row], rows.cells[row]
            expected += weight * risk
            if rows.keys[row] % 2 == 0 and cell < ends[1, time]:
                cases[ranks[row]] += share * weight
                observed += share * weight
                brier += share * weight * (1 - risk) ** 2
            elif cell >= ends[0, time]:
                controls[ranks[row]] += share * weight
                brier += share * weight * risk**2
            elif weight > 0:
                share *= left / (left - weight)
            left -= weight
        ordered = below = 0.0
        for rank in range(count + 1):
            ordered += cases[rank] * (below + controls[rank] / 2)
            below += controls[rank]
        known = 1.0 if observed + below > 1 - 1e-6 else np.nan
        out[1 + time] = known * ordered / (observed * below)
        out[1 + times + time] = known * brier
        out[2 + 2 * times + time] = known * observed * total / expected


@kernel
def score_sample(
    rows: Rows,
    weights: Floats,
    counts: Floats,
    log_risk: Floats,
    ranks: Ints,
    risks: Floats,
    ends: Ints,
    out: Floats,
) -> None:
    """Fill `out` with every score of one refit, under some weights."""
    out[0] = _concordance(rows, weights, ranks)
    out[1 + 2 * len(risks)] = _slope(rows, weights, counts, log_risk)
    _risk_scores(rows, weights, ranks, risks, ends, out)
