"""The exact process under delayed entry, in which a subject is at risk while entry < x'b <= y."""

from dataclasses import dataclass, replace

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.data.cohort import Cohort
from survquant.inference.resampling import Multipliers
from survquant.quantile.estimator import Resampling, Solution
from survquant.quantile.linear_program.process import multipliers_for, tie_breakers
from survquant.quantile.linear_program.rows import Problem
from survquant.quantile.methods.entry_notes import describe_start
from survquant.quantile.methods.exact import ExactProcess


@dataclass(frozen=True, eq=False, kw_only=True)
class EntryProblem(Problem):
    """Each late entry is one more row: censored at that time, with minus the subject's weight.

    Attributes:
        sources: For each exit and entry in `order`, the multiplier that it takes.
        signs: 1 for an exit and -1 for an entry.
    """

    sources: Ints
    signs: Floats

    def merge(self, weights: Floats) -> Floats:
        return super().merge(np.take(weights, self.sources, axis=-1) * self.signs)


@dataclass(frozen=True, eq=False)
class DelayedEntry(ExactProcess):
    """The exact process and its bootstrap, on an `EntryProblem`.

    Attributes:
        conditions: Notes that say what survival time the percentiles are conditional on.
    """

    conditions: tuple[str, ...]
    title = "Censored quantile regression (exact process, delayed entry)"

    @classmethod
    def of(cls, cohort: Cohort) -> "DelayedEntry":
        problem, multipliers = _with_entries(cohort)
        weights = problem.merge(multipliers.weights)
        return cls(problem, weights, multipliers, tuple(describe_start(cohort)))

    def solve(self, taus: Floats, resampling: Resampling) -> Solution:
        solution = super().solve(taus, resampling)
        return replace(solution, notes=[*self.conditions, *solution.notes])


def _with_entries(cohort: Cohort) -> tuple[EntryProblem, Multipliers]:
    x, outcome = cohort.x, cohort.outcome
    time, event, entry = outcome.time, outcome.event, outcome.entry
    assert entry is not None
    # Entry before the first event changes no risk set, so it needs no row of its own.
    entry = np.where(entry < time[event].min(initial=np.inf), -np.inf, entry)
    exits = Problem.of(x, time, event, *tie_breakers(cohort), entry)
    order, entries = exits.order, entry[exits.order]
    starts = np.union1d(exits.starts, 1 + np.flatnonzero(entries[1:] != entries[:-1]))
    multipliers = multipliers_for(cohort, order, starts)
    subjects = order[starts] if len(multipliers.weights) < len(order) else order
    sources = np.append(np.arange(len(subjects)), np.flatnonzero(np.isfinite(entry[subjects])))
    rows, is_exit = subjects[sources], np.arange(len(sources)) < len(subjects)
    both = Problem.of(x[rows], np.where(is_exit, time[rows], entry[rows]), event[rows] & is_exit)
    signs = np.where(is_exit, 1.0, -1.0)[both.order]
    problem = EntryProblem(
        **vars(both.for_cohort(cohort)), sources=sources[both.order], signs=signs
    )
    return problem, multipliers
