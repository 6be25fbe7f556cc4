"""`where=`: the rows of a table that an analysis is about."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from survquant.arrays import Bools, Ints
from survquant.data.expressions import Scope
from survquant.data.formula import Expression, parse_condition
from survquant.errors import InputError


@dataclass(frozen=True, eq=False)
class Selection:
    """The rows that meet a condition.

    Attributes:
        frame: Those rows.
        rows: Their positions in the whole table, or None if there was no condition.
        reasons: How many rows were left out, because the condition was false or was unknown.
    """

    frame: pd.DataFrame
    rows: Ints | None
    reasons: dict[str, int]

    def positions(self, among_selected: Ints) -> Ints:
        """Where some of the selected rows lie in the whole table."""
        return among_selected if self.rows is None else self.rows[among_selected]

    def without(self, left_out: dict[str, Bools]) -> "Selection":
        """The selection, less the rows of `frame` that are marked under any of some reasons."""
        counts = {why: int(marked.sum()) for why, marked in left_out.items() if marked.any()}
        rows = np.flatnonzero(~np.logical_or.reduce(list(left_out.values())))
        return Selection(self.frame.iloc[rows], self.positions(rows), self.reasons | counts)


def failing(condition: Expression, scope: Scope) -> dict[str, Bools]:
    """The rows in which a condition is false, and those in which it is unknown, by those words."""
    truth, name = scope.truth(condition), f"the condition {condition.label}"
    return {f"{name} not met": truth == 0, f"{name} unknown": np.isnan(truth)}


def select(frame: pd.DataFrame, where: str | None) -> Selection:
    """Apply a condition such as `PARAMCD == "OS" and age >= 18`.

    It comes before every other check, so the rows that it leaves out may hold anything.
    """
    everybody = Selection(frame, None, {})
    if where is None:
        return everybody
    condition, scope = parse_condition(where), Scope(frame, frame.index)
    selection = everybody.without(failing(condition, scope))
    if len(frame) and not len(selection.frame):
        raise InputError(f"None of the {len(frame):,} rows has {condition.label}. Check where=.")
    scope.subset(selection.positions(np.arange(len(selection.frame)))).check_measurements()
    return selection
