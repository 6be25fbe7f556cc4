"""What tables of treatment effects share: intervals, ratios and the forest plot's lines."""

from collections.abc import Mapping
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
            name = "hazard_ratio" if self.tau is None else "ratio"
            ends = {name: "estimate", f"{name}_lower": "lower", f"{name}_upper": "upper"}
            with np.errstate(over="ignore"):
                columns |= {new: self.base ** columns[old] for new, old in ends.items()}
        table = rows.assign(**columns)
        last = [column for column in ("interaction_p_value", "note") if column in table]
        return table[[*table.columns.drop(last), *last]]

    def summary_table(self) -> pd.DataFrame:
        hidden = ["std_error", *(["estimate", "lower", "upper"] if self.base else [])]
        return self.table().drop(columns=hidden)

    def notes(self) -> list[str]:
        return list(self._remarks)

    def _line(self, label: str, row: Mapping[Any, Any], *more: str) -> "Line":
        from survquant.plots.effects import Line

        ends = np.array([row["estimate"], row["lower"], row["upper"]])
        with np.errstate(over="ignore"):
            ends = self.base**ends if self.base else ends
        size, lower, upper = (f"{x:.2f}" if self.base else format_number(x, 3) for x in ends)
        effect = f"{size} ({lower} to {upper})" if np.isfinite(ends).all() else "not estimable"
        counts = [
            f"{row[f'{p}events']:,.0f}/{row[f'{p}subjects']:,.0f}" for p in ("", "reference_")
        ]
        return Line(label, ends.tolist(), [" vs ".join(counts), effect, *more])

    def _axis_label(self) -> str:
        arms = self._effects["group"].unique()
        compared = f"{arms[0]} " if len(arms) == 1 else ""
        return f"{self.measure}, {compared}vs {self._effects['reference'].iloc[0]}"
