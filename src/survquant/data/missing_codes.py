"""Finds codes for "unknown", such as an age of 999 or −9, among the values of a measurement.

Distance alone proves nothing, since laboratory values have long tails, and nor does a look of
nines, since a patient can be 99. A value is refused only if it has both: it is written like a code,
and a gap parts it from all the other values.

Among labels, "Unknown" may be a group. It is refused only where gaps are to be imputed.
"""

import ast
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.data.columns import Factor, name_rows, read_column
from survquant.data.formula import Expression, quote
from survquant.data.labels import NO_ANSWER
from survquant.errors import InputError, listing

# Registries count down from 999, as SEER does to 988, and surveys from -1.
_CODE = re.compile(r"-?(9+[5-8]?(\.9+)?|99+\d|98[89]|77+|88+|666+)|-[1-8]")
_PLAINLY_A_CODE = re.compile(r"-1|-?(9+(\.9+)?|99+[5-8]|777+|888+|666+)")
_REAL_VALUES = {95, 96}  # surveys use them as codes, but they are far more often ages and scores
# The whole label, with any code before it. What does not apply has no value, and DK is Denmark.
_UNKNOWN_LABEL = re.compile(rf"[\W\d]*(?!not applicable|dk)(na|{NO_ANSWER})\W*")
_CHECKED = "checked_columns"
_FEWEST_OTHERS = 5
_LEAST_GAP = 3
_MOST_CODES = 12


def refuse_missing_codes(numbers: Floats, name: str, index: pd.Index, if_real: str = "") -> None:
    """Refuse a column whose lowest or highest values are codes.

    `if_real` says how to keep them, for a column that no formula reads.
    """
    if not len(numbers):
        return
    if not (_is_code(np.fmin.reduce(numbers)) or _is_code(np.fmax.reduce(numbers))):
        return
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    low, high = _codes_at_start(values), _codes_at_start(values[::-1])
    # A code at one end must not widen the range by which the other end is judged.
    below = _far_codes(values[: len(values) - high], counts[: len(values) - high], low)
    above = _far_codes(values[low:][::-1], counts[low:][::-1], high)
    if not below and not above:
        return
    others = values[below : len(values) - above]
    codes = [f"{code:.15g}" for code in (*values[:below], *values[len(values) - above :])]
    rows = name_rows(index, (numbers < others[0]) | (numbers > others[-1]))
    if_real = if_real or f"write I({quote(name)}) in place of {quote(name)}"
    raise InputError(
        f"Column {name!r} has {' and '.join(codes)} in {rows}, far from its other values, which "
        f"run from {others[0]:.6g} to {others[-1]:.6g}. If that means unknown, read the file with "
        f"missing={{{name!r}: [{', '.join(codes)}]}}, or empty those cells. If the values are "
        f"real, {if_real}."
    )


def refuse_unknown_labels(frame: pd.DataFrame, variables: Iterable[Expression]) -> None:
    """Refuse factors with a level such as "Unknown", which imputation would take for a value."""
    found = {}
    for name in filter(None, map(_column_of_labels, variables)):
        if isinstance(values := read_column(frame, name), Factor):
            levels = map(str, values.trimmed().levels)
            if labels := [one for one in levels if _UNKNOWN_LABEL.fullmatch(one.lower())]:
                found[name] = labels
    if found:
        labels = list(dict.fromkeys(label for own in found.values() for label in own))
        raise InputError(
            f"Values labelled {listing(labels)} would form a group, and not be imputed. If they "
            f"are missing, read the file with missing={found}, besides any other markers, or "
            "empty those cells. If they are a real group, write it as in "
            f"factor({quote(next(iter(found)))}, exact=True)."
        )


def _column_of_labels(variable: Expression) -> str | None:
    """The column whose labels are a variable's levels, unless the formula vouches for them."""
    if isinstance(variable.tree, ast.Call) and variable.function == "factor":
        is_exact = any(one.arg == "exact" for one in variable.tree.keywords)
        return None if is_exact else next(iter(variable.columns), None)
    return variable.tree.id if isinstance(variable.tree, ast.Name) else None


def mark_checked(frame: pd.DataFrame, columns: Iterable[str]) -> pd.DataFrame:
    """Mark, in place, the columns of some rows of a table that has passed as a whole.

    In a subgroup or a bootstrap sample, a real value can lose its neighbours and look like a code.
    """
    frame.attrs = {**frame.attrs, _CHECKED: tuple(columns)}
    return frame


def checked_columns(frame: pd.DataFrame) -> tuple[str, ...]:
    return tuple(frame.attrs.get(_CHECKED, ()))


def _is_code(value: float) -> bool:
    value = float(value)  # NumPy's own floats are slow to format
    return value not in _REAL_VALUES and bool(_CODE.fullmatch(f"{value:.15g}"))


def _codes_at_start(values: Floats) -> int:
    ends = values[:_MOST_CODES]
    return next((at for at, value in enumerate(ends) if not _is_code(value)), len(ends))


def _far_codes(values: Floats, counts: Ints, candidates: int) -> int:
    """How many of the most extreme values are codes that a gap parts from all the others.

    `values` are distinct and run inwards from one end. The first `candidates` look like codes.
    """
    for taken in range(min(candidates, len(values) - 2), 0, -1):
        code, nearest, furthest = values[taken - 1], values[taken], values[-1]
        coded, others = counts[:taken].sum(), counts[taken:].sum()
        gap, spread = abs(nearest - code), abs(furthest - nearest)
        if others < _FEWEST_OTHERS or gap < _LEAST_GAP:
            continue
        if counts[taken - 1] == 1 and not _PLAINLY_A_CODE.fullmatch(f"{code:.15g}"):
            continue
        if code < 0 <= nearest:
            # A quantity that is otherwise never negative need only leave a gap that is wider than
            # its own lowest twentieth.
            twentieth = values[taken:][np.searchsorted(np.cumsum(counts[taken:]), others / 20)]
            if gap > twentieth - nearest:
                return taken
        # The gap must be three times as wide where there is an innocent reading: a single row may
        # be the end of a long tail, a fifth of the rows may be a dose group, and 9 may be a count.
        could_be_real = coded == 1 or coded > others / 4 or 0 < code < 10
        if gap >= (3 if could_be_real else 1) * spread:
            return taken
    return 0
