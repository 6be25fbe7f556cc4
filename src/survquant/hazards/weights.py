"""The weight that each weighting gives to the risk set at an event time."""

from typing import NamedTuple

import numpy as np

from survquant.arrays import Bools, Floats
from survquant.curves.event_counts import event_table, timeline
from survquant.errors import check_choice


class Powers(NamedTuple):
    """A weighting's powers of the number at risk, survival S(t−) and the censoring curve G(t−)."""

    at_risk: float
    surviving: float
    followed: float


POWERS = {
    "ahr": Powers(0.0, 1.0, -1.0),
    "are": Powers(0.0, 0.0, -1.0),
    "prentice": Powers(0.0, 1.0, 0.0),
    "breslow": Powers(1.0, 0.0, 0.0),
    "tarone-ware": Powers(0.5, 0.0, 0.0),
}


def risk_set_weights(
    weighting: str,
    times: Floats,
    time: Floats,
    event: Bools,
    *,
    weights: Floats | None = None,
    entry: Floats | None = None,
    final: Bools | None = None,
) -> Floats:
    """The weights at some event times, from the rows of all strata together.

    Args:
        weighting: One of `POWERS`.
        times: The event times, in any order and with repeats if need be.
        time: Each row's end.
        event: Whether the row ends in an event.
        weights: Case weights.
        entry: Each row's start.
        final: Which rows are a subject's last, if subjects have several.
    """
    check_choice("weighting", weighting, POWERS)
    powers, line = POWERS[weighting], timeline(time, entry)
    table = line.tabulate(event, weights)
    values = table.survival_at(times, before=True) ** powers.surviving
    if powers.at_risk:
        values *= table.lookup(table.at_risk, times) ** powers.at_risk
    if not powers.followed:
        return values
    if entry is None and final is None:  # the same rows need no second sort
        followed = line.tabulate(~event, weights).survival_at(times, before=True)
    else:
        followed = censoring_curve(times, time, event, weights, final)
    return values * followed**powers.followed


def censoring_curve(
    times: Floats, time: Floats, event: Bools, weights: Floats | None, final: Bools | None = None
) -> Floats:
    """G(t−), the chance of still being followed just before each of the times."""
    rows = slice(None) if final is None else final
    table = event_table(time[rows], ~event[rows], None if weights is None else weights[rows])
    return table.survival_at(times, before=True)


def normalise(set_weights: Floats, events: Floats) -> Floats:
    """Scale weights so that they and their squares have the same sum over the events.

    `events` counts the events that share each weight.
    """
    shares = set_weights / set_weights.max()
    return shares * (np.sum(events * shares) / np.sum(events * shares**2))


def truncate(set_weights: Floats, events: Floats, quantile: float) -> Floats:
    """Cap weights at the smallest one that this share of the events do not exceed."""
    cap = np.quantile(set_weights, quantile, weights=events, method="inverted_cdf")
    return np.minimum(set_weights, cap)
