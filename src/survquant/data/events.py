"""Reads what an event column means."""

import re
from collections.abc import Callable, Hashable, Iterable
from typing import NoReturn

import numpy as np
import pandas as pd

from survquant.arrays import Bools, Ints
from survquant.data.columns import Factor, Values, as_factor, name_rows
from survquant.data.formula import quote, spell_value
from survquant.data.labels import variable_labels
from survquant.data.matching import Codes, as_held, check_known, is_among
from survquant.errors import InputError, listing

Rewrite = Callable[[str], str]
"""From a test of the event column, such as `== 2`, to the whole outcome as a formula writes it."""

_YES, _NO = {"1", "1.0", "true", "t", "yes", "y"}, {"0", "0.0", "false", "f", "no", "n"}
_DEATHS = {"dead", "deceased", "died", "death", "event"}
_EVENT_WORDS, _CENSORED_WORDS = _YES | _DEATHS, _NO | {"alive", "living", "censored", "censor"}
_CODED_LABEL = re.compile(r"([01])\s*:.*")  # cBioPortal writes 1:DECEASED and 0:LIVING
# Only for choosing what a message suggests. No row is read by it.
_HARDLY_AN_EVENT = re.compile(
    r"^(not?|non|never|without)\b|alive|living|censor|lost|free|unknown|withdr|^-?9+$|^-\d", re.I
)
# A name for the state of having had no event. "event_free" is one; "event_free_survival" is not.
_NAMES_CENSORING = re.compile(
    r"cnso?r|(?<!li)[cz]ens(?!us)|alive|living|survived|free[\W_]?(fl|flag|ind)?$", re.IGNORECASE
)
_SAYS_OTHERWISE = re.compile(  # as "uncensored" and "Status (0=alive, 1=dead)" do
    r"(?<![a-z])(un|non?|not)[\W_]?(cens|cnsr)|\b0 ?[=:] ?(cens|alive|living)", re.IGNORECASE
)
_TITLED_CENSORING = re.compile(r"censor(ed|ing)?( (flag|indicator))?", re.IGNORECASE)


def read_events(
    values: Values, label: str, index: pd.Index, rewrite: Rewrite | None = None
) -> tuple[Bools, str]:
    """Which rows are events, and that rule in words."""
    if not isinstance(values, Factor):
        event = values == 1
        if np.count_nonzero(event) == np.count_nonzero(values):
            return event, f"{label} = 1"
    factor = as_factor(values).trimmed()
    meanings = [_meaning(level) for level in factor.levels]
    if None in meanings:
        unknown = factor.lookup([meaning is None for meaning in meanings], False)
        advice = _advice(factor, rewrite or (lambda test: f"Surv(time, {quote(label)} {test})"))
        raise InputError(
            f"The event column {label!r} holds {listing(factor.levels)}, so which rows are events "
            f"is unclear (see {name_rows(index, unknown)}). {advice}"
        )
    events = [level for level, meaning in zip(factor.levels, meanings, strict=True) if meaning]
    if factor.is_logical:
        return factor.lookup(meanings, False), label if " " in label else f"{label} is true"
    return factor.lookup(meanings, False), f"{label} = {listing(events) or 'none of its values'}"


def is_censoring_flag(values: Values, name: str, frame: pd.DataFrame) -> bool:
    """Whether a column holds numbers, or yes and no, under a name or label about censoring.

    Its meaning is then unclear: in ADaM's CNSR, 1 is censoring, and in many textbooks' `cens` it is
    the event. Labels such as Dead and Alive say what they mean.
    """
    is_named = _NAMES_CENSORING.search(name) and not _SAYS_OTHERWISE.search(name)
    if not (is_named or _TITLED_CENSORING.fullmatch(variable_labels(frame).get(name, ""))):
        return False
    words = (str(level).strip().casefold() for level in as_factor(values).trimmed().levels)
    return all(word in _YES | _NO or word.isdecimal() for word in words)


def refuse_censoring_flag(
    values: Values, name: str, outcome_with: Callable[[str], str], *, has_causes: bool
) -> NoReturn:
    """Show how a formula spells each of the two readings of such a column."""
    levels = as_factor(values).trimmed().levels
    words = [str(level).strip().casefold() for level in levels]
    no = next((level for level, word in zip(levels, words, strict=True) if word in _NO), 0)
    yes = next((level for level, word in zip(levels, words, strict=True) if word in _YES), 1)
    no, yes = (spell_value(int(v) if isinstance(v, bool) else v, "'") for v in (no, yes))
    column = quote(name)
    other = f"If {yes} is the event, write {outcome_with(f'{column} == {yes}')}."
    if has_causes:
        other = f"If {no} is censoring, write {outcome_with(f'I({column})')}."
    raise InputError(
        f"{name!r} is named for those who had no event, so it is unclear which value marks one. If "
        f"{no} is the event, as in ADaM files, write {outcome_with(f'{column} == {no}')}. {other}"
    )


def refuse_unnamed_reasons(
    values: Values,
    name: str,
    event: Bools,
    named: Iterable[object],
    outcome_with: Callable[[str], str],
) -> None:
    """Refuse a test such as `CNSR != 1`, which takes further reasons for censoring for events.

    Where 0 is the event, every other code is censoring, unless the test has `named` it.
    """
    counted, allowed = as_factor(values[np.flatnonzero(event)]).trimmed().levels, {0, *named}
    if 0 not in counted or not (others := [code for code in counted if code not in allowed]):
        return
    column, codes = quote(name), ", ".join(spell_value(code, "'") for code in counted)
    raise InputError(
        f"The formula counts {name} = {listing(others, quote=False)} as events. If every code but "
        f"0 is censoring, as in ADaM files, write {outcome_with(f'{column} == 0')}. If they are "
        f"events, write {outcome_with(f'{column} in [{codes}]')}."
    )


def read_causes(
    values: Values, label: str, censored: Hashable, codes: Codes | None = None
) -> tuple[Ints, tuple[Hashable, ...]]:
    """Each row's cause, counted from 1 with 0 for censored, and the causes' own labels."""
    whole, codes = as_factor(values), codes or {}
    factor, marks = whole.trimmed(), _censoring_marks(censored, whole)
    is_cause = [not flag for flag in _are_censoring(factor, marks, codes, label)]
    is_text = any(isinstance(level, str) for level in factor.levels)
    if all(is_cause) and (is_text or marks != [0]):
        raise InputError(
            f"{label!r} never has the value {censored!r} that marks censoring. "
            f"It holds {listing(factor.levels)}: name the right one with censored=."
        )
    for mark in marks if len(marks) > 1 else ():
        check_known(mark, whole.levels, codes, label)
    causes = tuple(level for level, kept in zip(factor.levels, is_cause, strict=True) if kept)
    if len(causes) > 20:
        raise InputError(
            f"{label!r} has {len(causes):,} values, and at most 20 causes are allowed. "
            "The order is Surv(time, cause)."
        )
    return factor.lookup(np.cumsum(is_cause) * is_cause, 0), causes


def known_states(factor: Factor, censored: Hashable | None, codes: Codes) -> tuple[Bools, Bools]:
    """The rows that are surely events, and those surely censored. The rest raise no error here."""
    meanings = [_meaning(level) for level in factor.levels]
    if censored is not None:
        marks = _censoring_marks(censored, factor)
        meanings = [not flag for flag in _are_censoring(factor, marks, codes, "the cause")]
    died, lived = ([meaning is state for meaning in meanings] for state in (True, False))
    return factor.lookup(died, False), factor.lookup(lived, False)


def _censoring_marks(censored: Hashable, factor: Factor) -> list[Hashable]:
    """One value or several, which a command line separates by commas."""
    if isinstance(censored, str):
        if "," not in censored or censored in factor.levels:
            return [censored]
        parts = [part.strip() for part in censored.split(",")]
        return [int(part) if part.removeprefix("-").isdecimal() else part for part in parts]
    return list(censored) if isinstance(censored, Iterable) else [censored]


def _are_censoring(factor: Factor, marks: list[Hashable], codes: Codes, label: str) -> list[bool]:
    if marks == [0] and any(_meaning(level) is False for level in factor.levels):
        # The default gives way to a label such as Alive, whatever its code.
        return [_meaning(level) is False for level in factor.levels]
    held = [as_held(mark, factor.levels, codes, label) for mark in marks]
    # Nor may it take a label such as Dead for censoring, because its code happens to be 0.
    return [
        is_among(level, held) and not (marks == [0] and _meaning(level)) for level in factor.levels
    ]


def _meaning(level: Hashable) -> bool | None:
    word = str(level).strip().casefold()
    if coded := _CODED_LABEL.fullmatch(word):
        word = coded[1]
    return True if word in _EVENT_WORDS else False if word in _CENSORED_WORDS else None


def _advice(factor: Factor, rewrite: Rewrite) -> str:
    """How to name the event, with the likeliest value first."""
    likely = [
        level
        for level in factor.levels[::-1]
        if _meaning(level) is not False and not _HARDLY_AN_EVENT.search(str(level))
    ] or [factor.levels[-1]]
    likely.sort(key=lambda level: str(level).strip().casefold() not in _DEATHS)
    first, *others = (spell_value(level, "'") for level in likely)
    if len(factor.levels) > 10:
        return (
            "If these are times, the order is Surv(time, event). Otherwise name the event, as in "
            f"{rewrite(f'== {first}')}."
        )
    advice = f"If {first} is the event and all else is censored, write {rewrite(f'== {first}')}."
    if others and len(likely) < len(factor.levels):
        listed = ", ".join([first, *others])
        advice += f" To count several values as events, write {rewrite(f'in [{listed}]')}."
    if others and len(factor.levels) > 2:
        advice += " For competing risks, use cumulative_incidence or fine_gray."
    return advice
