"""The arrays that define a model of the Cox family, sorted for the sweep."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.errors import InputError
from survquant.hazards.risk_sets import RiskSets, Spans, find_risk_sets
from survquant.inference.parallel import parallel_map
from survquant.kernels.risk_sets.sums import arrange_rows

TASK_ROWS = 1 << 16

Profile = Floats | None
"""A number for each risk set, or None if all are 1."""


class Effect(NamedTuple):
    """One coefficient. It multiplies a column of x and perhaps a shape, or function of time.

    `shape` indexes `Problem.shapes`, and `weighting` indexes `Problem.set_weights`. Index 0 means
    that the effect is constant, or unweighted.
    """

    name: str
    column: int
    shape: int = 0
    weighting: int = 0


class Block(NamedTuple):
    """The coefficients at the places `at`, which share a shape and risk-set weights."""

    at: Ints
    columns: Ints
    shape: Profile
    weights: Profile


class Tied(NamedTuple):
    """The risk sets with tied events, for Efron's method. `spans` maps each event to its set."""

    sets: Ints
    counts: Floats
    spans: Spans


class CensoringSets(NamedTuple):
    """The times at which a group's rows are censored, and which rows are at risk at each."""

    times: Floats
    spans: Spans

    def tabulate(self, weights: Floats, censored: Bools) -> tuple[Floats, Floats]:
        """The weight at risk, and the hazard of censoring, at each of the times."""
        rows, count = self.spans.rows, len(self.times)
        own, sizes = self.spans.last[rows], weights[rows]
        at_risk = np.cumsum(np.bincount(own, sizes, count)[::-1], dtype=np.float64)[::-1]
        return at_risk, np.bincount(own, sizes * censored[rows], count) / at_risk


class CensoringGroup(NamedTuple):
    """Rows that share a censoring curve G. `spans` keeps those with a competing event at risk."""

    censorings: CensoringSets
    spans: Spans


class FollowedGroup(NamedTuple):
    """A group's rows, and its censoring curve G just before each of `times` and after the last."""

    spans: Spans
    times: Floats
    curve: Floats


class Reweighting(NamedTuple):
    """Inverse-censoring weights: in a risk set, a row's is `common` over its group's G(t−)."""

    groups: tuple[FollowedGroup, ...]
    common: Floats


@dataclass(frozen=True, eq=False)
class Lingering:
    """The rows that linger: in Fine and Gray's model they stay at risk after a competing event.

    A lingering row's weight at time t is G(t−) / G(own time−), where G is the censoring curve.

    Attributes:
        groups: The censoring groups that have a lingering row.
        censored: Which rows are censored.
    """

    groups: tuple[CensoringGroup, ...]
    censored: Bools


@dataclass(frozen=True, eq=False)
class Problem:
    """Everything that the estimating equations need. Rows are in the order of `sets`.

    Attributes:
        x: The covariates less `centre`, stored row by row.
        weights: Case weights.
        replicated: Whether a weight counts copies of its row, and so counts tied events.
        shapes: The functions of time that effects follow, at each risk set.
        set_weights: The weights of the risk sets, for each weighting of a weighted Cox model.
    """

    sets: RiskSets
    x: Floats
    centre: Floats
    effects: tuple[Effect, ...]
    offset: Floats | None
    weights: Floats | None
    replicated: bool
    efron: bool
    shapes: tuple[Profile, ...] = (None,)
    set_weights: tuple[Profile, ...] = (None,)
    lingering: Lingering | None = None
    reweighting: Reweighting | None = None

    @property
    def names(self) -> list[str]:
        return [effect.name for effect in self.effects]

    @cached_property
    def has_likelihood(self) -> bool:
        """Whether the score is a likelihood's gradient, which needs all terms weighted alike."""
        return len({effect.weighting for effect in self.effects}) <= 1

    @property
    def has_time_effects(self) -> bool:
        return len(self.shapes) > 1

    @cached_property
    def blocks(self) -> list[Block]:
        places: dict[tuple[int, int], list[int]] = {}
        for at, effect in enumerate(self.effects):
            places.setdefault((effect.shape, effect.weighting), []).append(at)
        columns = np.array([effect.column for effect in self.effects], dtype=np.int64)
        return [
            Block(np.array(at), columns[at], self.shapes[shape], self.set_weights[weighting])
            for (shape, weighting), at in places.items()
        ]

    def case_weights(self) -> Floats:
        return np.ones(len(self.x)) if self.weights is None else self.weights

    @cached_property
    def event_weights(self) -> Floats:
        events = self.sets.events
        weights = self.case_weights()[events]
        return weights if self.reweighting is None else weights * self.own_factors()[events]

    def followed_parts(self) -> Iterator[tuple[Spans, Profile]]:
        """The rows under follow-up, by censoring group, with the group's weight in each set."""
        if self.reweighting is None:
            yield self.sets.spans, None
            return
        for spans, times, curve in self.reweighting.groups:
            yield spans, self.reweighting.common / curve[np.searchsorted(times, self.sets.times)]

    def own_factors(self) -> Floats:
        """Each row's inverse-censoring weight in its last risk set, which weights its event."""
        factors = np.ones(len(self.x))
        for spans, factor in self.followed_parts():
            if factor is not None:
                factors[spans.rows] = factor[spans.last[spans.rows]]
        return factors

    @cached_property
    def deaths(self) -> Floats:
        """The weight of the events in each set."""
        return np.bincount(self.sets.event_sets, self.event_weights).astype(np.float64, copy=False)

    @cached_property
    def tied(self) -> Tied | None:
        if not self.efron:
            return None
        sets = self.sets
        counts = self.deaths if self.replicated else np.bincount(sets.event_sets).astype(float)
        is_tied = counts > 1
        if not is_tied.any():
            return None
        place = (np.cumsum(is_tied) - 1)[sets.spans.last]
        rows, restart = sets.events[is_tied[sets.event_sets]], is_tied[is_tied]
        spans = Spans(rows, place, place, restart, subtracts=False)
        return Tied(np.flatnonzero(is_tied), counts[is_tied], spans)

    @cached_property
    def observed(self) -> Floats:
        """The part of each score that does not depend on the coefficients."""
        sums, by_row = np.empty(len(self.effects)), np.zeros(len(self.x))
        for block in self.blocks:
            by_row[self.sets.events] = self.at_events(product(block.shape, block.weights))
            sums[block.at] = (by_row @ self.x)[block.columns]
        return sums

    @cached_property
    def _censoring_curves(self) -> list[tuple[CensoringGroup, Floats]]:
        """Each group with its G just before each of its times, and then after the last.

        The curves use the case weights, so a jackknife estimates them again in every refit.
        """
        if (part := self.lingering) is None:
            return []
        weights, curves = self.case_weights(), []
        for group in part.groups:
            hazard = group.censorings.tabulate(weights, part.censored)[1]
            curves.append((group, np.cumprod(np.append(1.0, 1 - hazard))))
        return curves

    @cached_property
    def lingering_log_weights(self) -> Floats:
        """−log G(own time−), for each row that lingers."""
        logs = np.zeros(len(self.x))
        for group, curve in self._censoring_curves:
            rows = group.spans.rows
            logs[rows] = -np.log(
                curve[np.searchsorted(group.censorings.times, self.sets.time[rows])]
            )
        return logs

    def lingering_factors(self) -> Iterator[tuple[CensoringGroup, Floats]]:
        """Each censoring group with its G(t−) at each risk set.

        Only a single group's values are cached. Those of many groups would take more memory than x.
        """
        if len(self._censoring_curves) == 1:
            return iter(self._only_factor)
        return self._read_factors()

    @cached_property
    def _only_factor(self) -> list[tuple[CensoringGroup, Floats]]:
        return list(self._read_factors())

    def _read_factors(self) -> Iterator[tuple[CensoringGroup, Floats]]:
        for group, curve in self._censoring_curves:
            yield group, curve[np.searchsorted(group.censorings.times, self.sets.times)]

    def at_events(self, profile: Profile) -> Floats:
        """Each event's weight, times the value of `profile` in the event's risk set."""
        if profile is None:
            return self.event_weights
        return self.event_weights * profile[self.sets.event_sets]

    def with_offset(self, offset: Floats) -> "Problem":
        """The problem with another offset. No cached property depends on it, so they are kept."""
        other = copy.copy(self)
        vars(other)["offset"] = offset
        return other

    def with_shape(self, shape: Floats, effects: list[Effect]) -> "Problem":
        """The problem with further coefficients, for these effects times a function of time."""
        added = (effect._replace(shape=len(self.shapes)) for effect in effects)
        return replace(self, shapes=(*self.shapes, shape), effects=(*self.effects, *added))


def product(*profiles: Profile) -> Profile:
    present = [profile for profile in profiles if profile is not None]
    return reduce(np.multiply, present) if present else None


def build_problem(
    x: Floats,
    time: Floats,
    event: Bools,
    *,
    entry: Floats | None = None,
    strata: Ints | None = None,
    offset: Floats | None = None,
    weights: Floats | None = None,
    replicated: bool = True,
    efron: bool = True,
    names: tuple[str, ...] | None = None,
) -> Problem:
    """Arrange complete, finite arrays as a Cox model, for `solver.solve`.

    Args:
        x: The covariates, one row for each time.
        time: Each row's end.
        event: Whether it ends in an event.
        entry: Each row's start.
        strata: Codes from 0.
        offset: A known part of the log hazard.
        weights: Positive case weights.
        replicated: Whether those are frequencies rather than sampling weights.
        efron: Whether ties are Efron's rather than Breslow's.
        names: The columns' names, for messages.
    """
    if not event.any():
        raise InputError(
            "There are no events, so no hazard can be estimated. Check which value of the event "
            "column marks one."
        )
    sets = find_risk_sets(time, event, entry, strata)
    shares = np.full(len(x), 1 / len(x)) if weights is None else weights / weights.sum()
    columns = np.ascontiguousarray(x.T, dtype=np.float64)
    centre, arranged = columns @ shares, np.empty(x.shape)
    places = sets.unsort(np.arange(len(x)))

    def move(start: int) -> None:
        arrange_rows(columns, start, centre, places[start : start + TASK_ROWS], arranged)

    list(parallel_map(move, range(0, len(x), TASK_ROWS)))
    names = names or tuple(f"x{at + 1}" for at in range(x.shape[1]))
    return Problem(
        sets=sets,
        x=arranged,
        centre=centre,
        effects=tuple(Effect(name, at) for at, name in enumerate(names)),
        offset=None if offset is None else offset[sets.order],
        weights=None if weights is None else weights[sets.order],
        replicated=replicated,
        efron=efron,
    )
