"""Risk-set weights for each feature, from the samples that have it, pooled over strata."""

from typing import NamedTuple

from survquant.arrays import Bools, Floats, Ints
from survquant.kernels.jit import inline_kernel, kernel, step_kernel
from survquant.kernels.screen.block import RiskSets, load_features
from survquant.kernels.vectors import LANES, Lanes, by_lane, exp, log, where

_ROUNDING = 1e-12


class Timeline(NamedTuple):
    """The rows of the risk sets by distinct time.

    Attributes:
        exits: The rows by time, and `exiting` where those of each time begin.
        entries: The rows by entry, and `entering` where those newly at risk at each time begin.
        group_times: The position of each group's time.
    """

    event: Bools
    exits: Ints
    exiting: Ints
    entries: Ints
    entering: Ints
    group_times: Ints


@kernel
def fill_weights(
    sets: RiskSets,
    timeline: Timeline,
    values: Floats,
    powers: tuple[float, float, float],
    room: tuple[Floats, Floats],
    weights: Floats,
    vanish: Floats,
) -> None:
    """Fill `weights` by group, averaging 1 over the deaths. `vanish` is 1 if a death gets 0.

    A weight is a product of powers. `powers` has the exponents of the number at risk, of
    Kaplan-Meier survival (0 or 1), and of the probability of being uncensored (0 or -1).
    """
    x, scratch = room
    for at in range(len(vanish)):
        load_features(sets, values, at * LANES, x)
        scale, by_lane(vanish)[at] = _follow(sets, timeline, by_lane(x), powers, by_lane(scratch))
        for group in range(len(weights)):
            by_lane(weights)[group, at] = scale * by_lane(scratch)[timeline.group_times[group]]


@step_kernel
def _follow(
    sets: RiskSets, timeline: Timeline, x: Lanes, powers: tuple[float, float, float], weights: Lanes
) -> tuple[Lanes, Lanes]:
    staying, at_risk, survival, followed = 0.0, 0.0, 1.0, 1.0
    events, mass, vanish = 0.0, 0.0, 0.0
    for row in range(len(x)):
        x[row] = where(x[row] == x[row], sets.case[row], 0)
        staying += x[row]
    none = _ROUNDING * staying
    for time in range(len(timeline.exiting) - 1):
        for at in range(timeline.entering[time], timeline.entering[time + 1]):
            at_risk += x[timeline.entries[at]]
        deaths, censored = 0.0, 0.0
        for at in range(timeline.exiting[time], timeline.exiting[time + 1]):
            if timeline.event[timeline.exits[at]]:
                deaths += x[timeline.exits[at]]
            else:
                censored += x[timeline.exits[at]]
        weight = exp(powers[0] * log(at_risk)) if powers[0] else 1.0
        weight *= where(powers[1] > 0, survival, 1) / where(powers[2] < 0, followed, 1)
        weights[time] = where(deaths > 0, weight, 0)
        events, mass = events + deaths, mass + deaths * weights[time]
        vanish = where((deaths > 0) & (weight == 0), 1, vanish)
        survival *= _share_left(at_risk, deaths, none)
        followed *= _share_left(staying, censored, none)
        at_risk, staying = at_risk - deaths - censored, staying - deaths - censored
    return where(mass > 0, events / mass, 0), vanish


@inline_kernel
def _share_left(before: Lanes, lost: Lanes, none: Lanes) -> Lanes:
    return where(lost > 0, where(before - lost > none, 1 - lost / before, 0), 1)
