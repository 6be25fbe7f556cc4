"""What tables of treatment effects share: intervals, ratios and the forest plot's lines."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survquant.inference.display import format_number
from survquant.inference.result import Result
from survquant.inference.wald import wald_columns

if TYPE_CHECKING:
    from survquant.plots.effects import Line


@dataclass(frozen=True, repr=False, eq=False)
class ArmEffects(Result):
    """Comparisons of each later arm with the first.

    Attributes:
        measure: What the estimates are, in words.
        tau: The percentile that is compared, or None for hazard ratios.
        base: The base of the logarithms, if the estimates are log ratios.
    """

    measure: str
    tau: float | None
    base: float | None
    _effects: pd.DataFrame
    _remarks: tuple[str, ...]

    def table(self, *, level: float = 0.95) -> pd.DataFrame:
        """The counts and the estimate of each comparison. Log ratios are also given as ratios."""
        rows = self._effects
        columns = wald_columns(rows["estimate"], rows["std_error"], level)
        if self.base:
            name = "hazard_ratio" if self.tau is None else "time_ratio"
            ends = {name: "estimate", f"{name}_lower": "lower", f"{name}_upper": "upper"}
            with np.errstate(over="ignore"):
                columns |= {new: self.base ** columns[old] for new, old in ends.items()}
        table = rows.assign(**columns)
        last = [column for column in ("interaction_p_value", "note") if column in table]
        return table[[*table.columns.drop(last), *last]]

    def summary_table(self) -> pd.DataFrame:
        """The table as the plot shows it: counts side by side, and ratios for log ratios."""
        table = self.table()
        labels = table.loc[:, :"group"].drop(columns="group" if len(self._arms) == 1 else [])
        effect = table.filter(regex="ratio" if self.base else "^(estimate|lower|upper)$")
        counts = pd.DataFrame({"events/subjects": map(_counts, table.to_dict("records"))})
        return pd.concat([labels, counts, effect, table.filter(regex="p_value|note")], axis=1)

    @property
    def _arms(self) -> list[Hashable]:
        return list(self._effects["group"].unique())

    def notes(self) -> list[str]:
        return list(self._remarks)

    def _line(self, label: str, row: Mapping[Any, Any], *more: str) -> "Line":
        from survquant.plots.effects import Line

        ends = np.array([row["estimate"], row["lower"], row["upper"]])
        with np.errstate(over="ignore"):
            ends = self.base**ends if self.base else ends
        size, lower, upper = (f"{x:.2f}" if self.base else format_number(x, 3) for x in ends)
        effect = f"{size} ({lower} to {upper})" if np.isfinite(ends).all() else "not estimable"
        return Line(label, ends.tolist(), [_counts(row), effect, *more])

    def _describe(self) -> str:
        """The measure and the arms."""
        compared = f"{self._arms[0]} " if len(self._arms) == 1 else "each arm "
        return f"{self.measure}, {compared}vs {self._effects['reference'].iloc[0]}"


def _counts(row: Mapping[Any, Any]) -> str:
    sides = ("", "reference_")
    return " vs ".join(f"{row[f'{at}events']:,.0f}/{row[f'{at}subjects']:,.0f}" for at in sides)
