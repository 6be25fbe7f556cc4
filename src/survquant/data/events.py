"""Reads what an event column means."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from survquant.arrays import Bools, Ints
from survquant.data.columns import Factor, Values, as_factor, name_rows
from survquant.errors import InputError, listing

_EVENT_WORDS = {"1", "1.0", "true", "t", "yes", "y", "dead", "deceased", "died", "death", "event"}
_CENSORED_WORDS = {"0", "0.0", "false", "f", "no", "n", "alive", "living", "censored", "censor"}
_CODED_LABEL = re.compile(r"([01])\s*:.*")  # cBioPortal writes 1:DECEASED and 0:LIVING


def read_events(values: Values, label: str, index: pd.Index) -> tuple[Bools, str]:
    """Which rows are events, and that rule in words."""
    if not isinstance(values, Factor):
        event = values == 1
        if np.count_nonzero(event) == np.count_nonzero(values):
            return event, f"{label} = 1"
    factor = as_factor(values).trimmed()
    meanings = [_meaning(level) for level in factor.levels]
    if None in meanings:
        raise InputError(_unreadable(factor, meanings, label, index))
    events = [level for level, meaning in zip(factor.levels, meanings, strict=True) if meaning]
    if factor.is_logical:
        return factor.lookup(meanings, False), label if " " in label else f"{label} is true"
    return factor.lookup(meanings, False), f"{label} = {listing(events) or 'none of its values'}"


def read_causes(
    values: Values, label: str, censored: Hashable
) -> tuple[Ints, tuple[Hashable, ...]]:
    """Each row's cause, counted from 1 with 0 for censored, and the causes' own labels."""
    factor = as_factor(values).trimmed()
    is_cause = [
        level != censored and str(level) != str(censored) and not (censored == 0 and _is_no(level))
        for level in factor.levels
    ]
    is_text = any(isinstance(level, str) for level in factor.levels)
    if all(is_cause) and (is_text or censored != 0):
        raise InputError(
            f"{label!r} never has the value {censored!r} that marks censoring. "
            f"It holds {listing(factor.levels)}: name the right one with censored=."
        )
    causes = tuple(level for level, kept in zip(factor.levels, is_cause, strict=True) if kept)
    if len(causes) > 20:
        raise InputError(
            f"{label!r} has {len(causes):,} values, and at most 20 causes are allowed. "
            "The order is Surv(time, cause)."
        )
    return factor.lookup(np.cumsum(is_cause) * is_cause, 0), causes


def _is_no(level: Hashable) -> bool:
    return _meaning(level) is False


def _meaning(level: Hashable) -> bool | None:
    word = str(level).strip().casefold()
    if coded := _CODED_LABEL.fullmatch(word):
        word = coded[1]
    return True if word in _EVENT_WORDS else False if word in _CENSORED_WORDS else None


def _unreadable(factor: Factor, meanings: list[bool | None], label: str, index: pd.Index) -> str:
    unknown = factor.lookup([meaning is None for meaning in meanings], False)
    example = factor[unknown].trimmed().levels[-1]
    message = (
        f"The event column {label!r} holds {listing(factor.levels)}, so which rows are events is "
        f"unclear (see {name_rows(index, unknown)}). "
    )
    if len(factor.levels) > 10:
        return message + (
            f"If these are times, the order is Surv(time, event). Otherwise name the event, as "
            f"in Surv(time, {label} == 2)."
        )
    message += f"Name the event, as in Surv(time, {label} == {example!r})."
    if len(factor.levels) > 2:
        message += " For competing risks, use cumulative_incidence or fine_gray."
    return message
