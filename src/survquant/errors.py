"""The error that bad input raises, and the phrases that its messages share."""

import difflib
import importlib
from collections.abc import Collection, Iterable
from types import ModuleType

_MOST_LISTED = 8


class InputError(ValueError):
    """Input that cannot be analysed as given. The message names the cause and the remedy."""


def listing(items: Collection[object], *, quote: bool = True) -> str:
    """The first few items in words. Quoting also escapes control characters in users' text."""
    first = [item for item, _ in zip(items, range(_MOST_LISTED), strict=False)]
    words = ", ".join(repr(str(item)) if quote else str(item) for item in first)
    rest = len(items) - len(first)
    return f"{words} and {rest:,} more" if rest else words


def nearest(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the known name most like a mistyped one, or else lists them."""
    names = [str(item) for item in known]
    folded = {item.casefold(): item for item in names}
    if close := difflib.get_close_matches(str(name).casefold(), folded, n=1):
        return f"Did you mean {folded[close[0]]!r}?"
    return f"The choices are {listing(names)}."


def check_choice(option: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value of an option that is not one of its choices."""
    if not any(value == choice for choice in choices):
        raise InputError(f"{option} cannot be {value!r}. The choices are {listing(choices)}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module}. In the survquant folder, run: pip install '.[{extra}]'"
        ) from error
