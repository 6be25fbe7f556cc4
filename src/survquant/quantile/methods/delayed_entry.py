"""The exact process under delayed entry, in which a subject is at risk while entry < x'b <= y."""

from dataclasses import dataclass, replace

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.curves.event_counts import EventTable, event_table
from survquant.data.cohort import Cohort
from survquant.data.outcome import outcome_terms
from survquant.inference.resampling import Multipliers
from survquant.quantile.estimator import Resampling, Solution
from survquant.quantile.linear_program.process import multipliers_for, tie_breakers
from survquant.quantile.linear_program.rows import Problem
from survquant.quantile.methods.exact import ExactProcess

_THIN = 10  # with fewer at risk, one event lowers the curve by more than a tenth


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


def describe_start(cohort: Cohort) -> list[str]:
    """Notes on the time that percentiles are conditional on, and on when to start later."""
    outcome, counts = cohort.outcome, None if cohort.sampled else cohort.weights
    assert outcome.entry is not None
    base = outcome.log_base
    entry, time = (base**part if base else part for part in (outcome.entry, outcome.time))
    groups = _groups(cohort.x)
    firsts = np.array([entry[rows].min() for rows in groups])
    notes, start = [], None
    if (first := firsts.min()) > 0:
        notes.append(
            f"Percentiles are among those who are event-free until entry begins, at {first:.4g}."
        )
    if (time[outcome.event] <= firsts.max()).any():
        start = firsts.max()
        notes.append(
            f"In some groups entry begins as late as {start:.4g}. Their percentiles are among "
            "those who are event-free until then, which is a later start than the others have."
        )
    for rows in groups:
        weights = None if counts is None else counts[rows]
        table = event_table(time[rows], outcome.event[rows], weights, entry[rows])
        if (thin := _last_thin_event(table)) is not None:
            start = max(table.times[thin], -np.inf if start is None else start)
            notes.append(
                f"An event at {table.times[thin]:.4g} comes with only {table.at_risk[thin]:g} at "
                "risk, before most of its group enter, and weighs heavily on every percentile."
            )
    if start is None:
        return notes
    # Rounding up keeps the event at `start` out of the suggested cohort.
    later = float(f"{start * 1.005:.3g}")
    terms = outcome_terms(cohort.design.formula.outcome)
    name = (terms.without_logs() if base else terms).times[0].spelling
    return [
        *notes[:4],
        f"To start everybody later, keep those who exit after {later:g}, and write the entry as "
        f"pmax({name}, {later:g}).",
    ]


def _groups(x: Floats) -> list[Ints]:
    """The rows in each cell of the dummy variables, or all rows if cells outnumber coefficients."""
    dummies = x[:, ((x == 0) | (x == 1)).all(axis=0)]
    cells, codes = np.unique(np.packbits(dummies > 0, axis=1), axis=0, return_inverse=True)
    if len(cells) > x.shape[1]:
        return [np.arange(len(x))]
    return [np.flatnonzero(codes.ravel() == cell) for cell in range(len(cells))]


def _last_thin_event(table: EventTable) -> int | None:
    """The index of the last event with few at risk, if the risk set later grows far larger."""
    largest_later = np.maximum.accumulate(table.at_risk[::-1])[::-1]
    is_thin = (table.events > 0) & (table.at_risk < _THIN) & (largest_later > 3 * table.at_risk)
    return int(np.flatnonzero(is_thin)[-1]) if is_thin.any() else None
