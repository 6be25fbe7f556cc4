"""Powell's estimator, for censoring times or detection limits that are known for every subject."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from survquant.arrays import Bools, Floats
from survquant.data.arguments import read_number
from survquant.data.cohort import Cohort
from survquant.data.columns import as_numbers, read_column, refuse_rows
from survquant.errors import InputError
from survquant.inference.parallel import parallel_map
from survquant.kernels.simplex.pivoting import OPTIMAL
from survquant.quantile.coefficients import Coefficients, generic_direction, moved_rows, split_space
from survquant.quantile.estimator import Resampling, Solution
from survquant.quantile.linear_program.optimality import follow_and_check, why_unsolved
from survquant.quantile.linear_program.process import read_trace
from survquant.quantile.linear_program.refine import refine
from survquant.quantile.methods.exact import BesideProcess, ExactProcess, describe
from survquant.quantile.methods.powell_search import Objective

_ROUNDING = 1e-7


def read_limits(given: str | float, frame: pd.DataFrame, cohort: Cohort) -> Floats:
    """Each row's censoring time on the scale of the response, negated for left censoring."""
    outcome, index = cohort.outcome, cohort.index
    if isinstance(given, str):
        limits = as_numbers(read_column(frame, given), given, frame.index)[cohort.rows]
    elif np.ndim(given):
        raise InputError("censoring_time must be one number, or the name of a column.")
    else:
        limits = np.full(len(index), read_number("censoring_time", given))
    label = f"The censoring time {given!r}"
    remedy = (
        "Powell's method needs it for the events too. If it is unknown, use the default method."
    )
    refuse_rows(np.isnan(limits), index, f"{label} is missing", remedy)

    sign, readings = -1.0 if outcome.kind == "left" else 1.0, [limits]
    if outcome.log_base:
        with np.errstate(divide="ignore", invalid="ignore"):
            readings.insert(0, np.log(limits) / np.log(outcome.log_base))
    y = sign * outcome.time
    faults = [_contradictions(y, outcome.event, sign * reading) for reading in readings]
    best = int(np.argmin(np.sum(faults, axis=1)))
    refuse_rows(
        faults[best],
        index,
        f"{label} contradicts {outcome.label}",
        f"It must equal it in a censored row, and be no {'less' if sign > 0 else 'more'} than it "
        "in an observed one. If subjects drop out at other times, use the default method.",
    )
    return np.where(outcome.event, np.maximum(sign * readings[best], y), y)


def _contradictions(y: Floats, event: Bools, limits: Floats) -> Bools:
    margin = _ROUNDING * np.maximum(np.abs(y), np.median(np.abs(y)))
    return ~((limits >= y - margin) & (event | (limits <= y + margin)))


@dataclass(frozen=True, eq=False)
class Powell(BesideProcess):
    """The lowest minimum that a wide search finds. `limits` are in the problem's own units."""

    limits: Floats
    title = "Censored quantile regression (Powell)"

    @classmethod
    def of(cls, cohort: Cohort, limits: Floats) -> "Powell":
        exact, (distinct,) = refine(ExactProcess.of(cohort), cohort, limits[:, None])
        return cls(exact, (distinct - exact.problem.origin) / exact.problem.scale)

    def solve(self, taus: Floats, resampling: Resampling) -> Solution:
        problem, weights = self.exact.problem, self.exact.weights
        trace = follow_and_check(problem, weights, taus)
        guesses, process = trace.coefficients[0], read_trace(problem, trace)
        objectives = [Objective(problem, self.limits, weights, tau) for tau in taus.tolist()]
        found = list(parallel_map(lambda at: objectives[at].search(guesses[at]), range(len(taus))))
        planes = np.array([_lowest(rivals) for rivals, _ in found])
        lost = [moved_rows(problem.rows.x, drift) for drift in trace.drift[0]]
        drift = np.array([self._drift(*pair) for pair in zip(planes, lost, strict=True)])
        values = problem.restore(planes)
        same = (planes == guesses).all(axis=1)
        values[same], values[np.isnan(guesses[:, 0])] = process.values[same], np.nan

        def refit(draws: Floats) -> tuple[Floats, Floats]:
            fits, simplex = np.full((2, len(draws), *planes.shape), np.nan), problem.new_simplex()
            for at, (rivals, _) in enumerate(found):
                for replicate, drawn in enumerate(draws if not lost[at].all() else ()):
                    reweighted = replace(objectives[at], weights=drawn)
                    plane = _lowest(reweighted.descend(rivals, simplex)[0])
                    fits[:, replicate, at] = plane, self._drift(plane, lost[at])
            return fits[0], fits[1]

        notes = ["Powell's objective is not convex: this is the lowest minimum from many starts."]
        converged = bool(trace.status[0] == OPTIMAL and not np.isnan(planes).any())
        if not converged:
            notes.append(why_unsolved(problem))
        if (drift.any(axis=1) & ~trace.drift[0].any(axis=1)).any():
            notes.append(
                "At some taus, too few fitted percentiles fall within the observable range for "
                "Powell's objective to fix every coefficient. The default method reaches further."
            )
        heights = [lows[0] * problem.scale if len(lows) else np.nan for _, lows in found]
        return Solution(
            Coefficients(values, drift @ problem.whitening.T, problem.whitening),
            self.exact.replicate(refit, len(taus), resampling),
            notes + describe(resampling),
            details={"objective": pd.DataFrame({"tau": taus, "objective": heights})},
            converged=converged,
        )

    def _drift(self, plane: Floats, lost: Bools) -> Floats:
        """The drift: a direction that changes no percentile below its censoring time, or zero."""
        x = self.exact.problem.rows.x
        margin = 1e-9 * max(float(np.linalg.norm(plane)), 1)
        inside = (np.einsum("k,ki->i", plane, x) < self.limits - margin) & ~lost
        # A small sample of the rows nearly always has full rank, which rules out a drift cheaply.
        stride = len(inside) // (40 * len(x)) + 1
        free = split_space(x.T[::stride][inside[::stride]])[1]
        if len(free) and stride > 1:
            free = split_space(x.T[inside])[1]
        direction = generic_direction(free)
        return direction / (np.linalg.norm(direction) or 1)


def _lowest(planes: Floats) -> Floats:
    return planes[0] if len(planes) else np.full(planes.shape[1], np.nan)
