"""Checks of the numeric options that many calls share."""

from collections.abc import Iterable
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from survquant.arrays import Floats
from survquant.errors import InputError, listing

MAX_TAUS = 2_000
MAX_REPLICATES = 100_000


def read_numbers(option: str, values: ArrayLike) -> Floats:
    """One or more finite numbers, in the order given."""
    if not len(numbers := _finite_numbers(values)):
        raise InputError(f"{option} must be one or more finite numbers, not {values!r:.80}.")
    return numbers


def read_number(option: str, value: ArrayLike) -> float:
    """A single finite number."""
    numbers = _finite_numbers(value)
    if len(numbers) != 1:
        raise InputError(f"{option} must be one finite number, not {value!r:.80}.")
    return float(numbers[0])


def _finite_numbers(values: ArrayLike) -> Floats:
    """The values, or none of them if any is not a finite number."""
    try:
        numbers = np.array(values, dtype=np.float64).ravel()
    except (TypeError, ValueError):
        return np.empty(0)
    return numbers if np.isfinite(numbers).all() else np.empty(0)


def read_taus(taus: ArrayLike) -> Floats:
    """Percentiles as distinct, rising shares."""
    shares = np.unique(read_numbers("taus", taus))
    if shares[0] <= 0 or shares[-1] >= 1:
        outside = shares[(shares <= 0) | (shares >= 1)]
        raise InputError(
            f"taus must be strictly between 0 and 1, not {listing(outside, quote=False)}. "
            "The median is 0.5."
        )
    if len(shares) > MAX_TAUS:
        raise InputError(f"Ask for at most {MAX_TAUS:,} taus.")
    return shares


def read_count(option: str, value: object, least: int, most: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(
            f"{option} must be a whole number from {least} to {most:,}, not {value!r}."
        )
    return int(value)


def as_names(names: str | Iterable[str]) -> list[str]:
    """An option that takes one name or several."""
    return [names] if isinstance(names, str) else list(names)
