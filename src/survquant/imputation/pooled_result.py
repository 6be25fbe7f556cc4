"""What pooled regressions and pooled curves share: their fits, notes and refusals."""

import functools
import re
from collections.abc import Callable, Sequence, Sized
from typing import Any

from survquant.data.who_was_analysed import Sample
from survquant.errors import InputError

_FMI = "fmi is the fraction of the information on a term that is missing."
_NUMBER = re.compile(r"[-<]?\d[\d.,e+-]*(?: \d[\d.,]*)*")


class NotPooledError(InputError, AttributeError):
    """Something that each imputation's fit has, and the pooled one lacks. `hasattr` is false."""


def explain_absence(pooled: Any, name: str) -> None:
    """Refuse clearly if the fits have this public attribute."""
    fits = vars(pooled).get("fits")
    if fits and not name.startswith("_") and name in dir(fits[0]):
        raise NotPooledError(
            f"{name} has no pooled form. Look at it in a few of the imputations, as in "
            f"fit.fits[0].{name} from Python, or in a fit without them."
        )


def pooled_title(fits: Sequence[Any]) -> str:
    return f"{fits[0].title}, pooled over {len(fits)} imputations"


def complete_df(sample: Sample, coefficients: Sized) -> float:
    """The degrees of freedom if nothing were missing, as R's mice counts them for a Cox model."""
    return max(sample.events - len(coefficients), 1)


def pooling_notes(fits: Sequence[Any], remarks: Sequence[str], more: str = _FMI) -> list[str]:
    return [*remarks, f"Estimates are pooled by Rubin's rules. {more}", *_own_notes(fits)]


def _own_notes(fits: Sequence[Any]) -> list[str]:
    """Every note of any fit, once. Notes that differ only in their numbers count as one."""
    kinds: dict[str, dict[int, str]] = {}
    for at, fit in enumerate(fits):
        for note in filter(None, fit.notes()):
            kinds.setdefault(_NUMBER.sub("", note), {}).setdefault(at, note)
    notes = []
    for given in kinds.values():
        note = next(iter(given.values()))
        if len(given) < len(fits):
            note = f"In {len(given)} of {len(fits)} imputations: {note}"
        elif len(set(given.values())) > 1:
            note = f"In the first imputation: {note}"
        notes.append(note)
    return notes


def borrowed(pooled: Any, method: str) -> Callable[..., Any]:
    """A method of the fits' class that only arranges other answers, applied to the pooled ones."""
    return functools.partial(getattr(type(pooled.fits[0]), method), pooled)
