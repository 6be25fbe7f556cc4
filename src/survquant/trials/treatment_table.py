"""What tables of treatment effects share: intervals, ratios and the forest plot's lines."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survquant.inference.display import format_number
from survquant.inference.result import Result
from survquant.inference.wald import critical_value
from survquant.regression.scale import Scale
from survquant.trials.marked import MarkedFit

if TYPE_CHECKING:
    from survquant.plots.labelled_forest import Line

_ESTIMATES = ("estimate", "std_error", "lower", "upper", "p_value")


@dataclass(frozen=True, repr=False, eq=False)
class ArmEffects(Result):
    """Comparisons of each later arm with the first.

    Attributes:
        measure: What the estimates are, in words.
        tau: The percentile that is compared, or None for hazard ratios.
        base: The base of the logarithms, if the estimates are log ratios.
        _sources: For each row that has an estimate, its fit and its place there.
    """

    measure: str
    tau: float | None
    base: float | None
    _effects: pd.DataFrame
    _remarks: tuple[str, ...]
    _sources: dict[int, tuple[MarkedFit, int]]

    def table(self, *, level: float = 0.95) -> pd.DataFrame:
        """The counts and the estimate of each comparison. Log ratios are also given as ratios."""
        critical_value(level)  # The level is checked even if nothing was fitted.
        rows = self._effects
        columns = {name: np.full(len(rows), np.nan) for name in _ESTIMATES}
        notes = rows["note"].tolist()
        for fit in self._fits:
            places = {at: place for at, (source, place) in self._sources.items() if source is fit}
            table, taken = fit.table(level), list(places.values())
            for name in _ESTIMATES:
                columns[name][list(places)] = table[name].to_numpy()[taken]
            for at, note in zip(places, table["note"].to_numpy()[taken], strict=True):
                notes[at] = "; ".join(filter(None, [notes[at], note]))
        if self.base:
            name = "hazard_ratio" if self.tau is None else "time_ratio"
            columns = Scale(self.measure, name, self.base).with_ratios(columns)
        counts = {name: column.array for name, column in rows.items() if name != "note"}
        tests = {name: counts.pop(name) for name in counts.keys() & {"interaction_p_value"}}
        return pd.DataFrame(counts | columns | tests | {"note": notes})

    def summary_table(self) -> pd.DataFrame:
        """The table as the plot shows it: counts side by side, and ratios for log ratios."""
        table = self.table()
        labels = table.loc[:, :"group"].drop(columns="group" if len(self._arms) == 1 else [])
        effect = table.filter(regex="ratio" if self.base else "^(estimate|lower|upper)$")
        rows = table.to_dict("records")
        counts = pd.DataFrame(
            {
                name.lower(): [side_by_side(row, kind) for row in rows]
                for name, kind in self.count_headings.items()
            }
        )
        return pd.concat([labels, counts, effect, table.filter(regex="p_value|note")], axis=1)

    def group_words(self, label: Hashable) -> str:
        """An arm in the words of the data's labels."""
        naming = self.naming
        return naming.level(naming.formula.variables[0], label) if naming.formula else str(label)

    @property
    def count_headings(self) -> dict[str, str]:
        """The heading of each kind of count, and the prefix of its columns."""
        if self.sample.weighted_subjects is None:
            return {"Events/subjects": ""}
        return {"Raw events/subjects": "", "Weighted events/subjects": "weighted_"}

    @property
    def _fits(self) -> list[MarkedFit]:
        return list(dict.fromkeys(fit for fit, _ in self._sources.values()))

    @property
    def _arms(self) -> list[Hashable]:
        return list(self._effects["group"].unique())

    @property
    def remarks(self) -> list[str]:
        """The notes on the analysis itself, without those of the models that it fitted."""
        return list(self._remarks)

    def notes(self) -> list[str]:
        fitted = (note for fit in self._fits for note in fit.notes())
        return list(dict.fromkeys([*self._remarks, *fitted]))

    def _line(self, label: str, row: Mapping[Any, Any], *more: str) -> "Line":
        from survquant.plots.labelled_forest import Line

        ends = np.array([row["estimate"], row["lower"], row["upper"]])
        with np.errstate(over="ignore"):
            ends = self.base**ends if self.base else ends
        size, lower, upper = map(self._figure, ends)
        effect = f"{size} ({'no interval' if np.isnan(ends[1:]).all() else f'{lower} to {upper}'})"
        effect = effect if np.isfinite(row["estimate"]) else "not estimable"
        return Line(label, ends.tolist(), [side_by_side(row), effect, *more])

    def _headings(self, level: float) -> list[str]:
        """The headings of a line's cells. A plot has room for only the raw counts."""
        return [next(iter(self.count_headings)), f"Estimate ({100 * level:g}% CI)"]

    def _figure(self, value: float) -> str:
        if not np.isfinite(value):
            return "no limit"
        return (
            f"{value:.2f}"
            if self.base and value >= 0.1
            else format_number(value, 2 if self.base else 3)
        )

    def _describe(self) -> str:
        """A title such as `Hazard ratio, drug vs placebo`."""
        compared = f"{self.group_words(self._arms[0])} " if len(self._arms) == 1 else "each arm "
        return (
            f"{self.measure}, {compared}vs {self.group_words(self._effects['reference'].iloc[0])}"
        )


def side_by_side(row: Mapping[Any, Any], kind: str = "") -> str:
    """An arm's events and subjects beside the first arm's. `kind` is their columns' prefix."""

    def count(name: str) -> str:
        return f"{round(row[name], 1 if row[name] < 100 else 0):,.15g}"

    sides = (kind, f"reference_{kind}")
    return " vs ".join(f"{count(f'{at}events')}/{count(f'{at}subjects')}" for at in sides)
