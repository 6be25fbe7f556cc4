"""The result of `validate`: its table, the gain over another model, and calibration."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy import special

from survquant.arrays import Floats
from survquant.curves.incidence import CumulativeIncidence, cumulative_incidence
from survquant.curves.survival import KaplanMeier, kaplan_meier
from survquant.data.arguments import read_count
from survquant.data.syntax import quote
from survquant.errors import InputError, check_choice
from survquant.inference.display import format_number
from survquant.inference.result import Result
from survquant.inference.wald import Student, wald_columns
from survquant.regression.adjusted_curves import complement

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHARES = ("concordance", "auc", "brier", "share_below")
_POSITIVE = ("observed_expected", "quantile_loss")
_NAMES = {2: ("low", "high"), 3: ("low", "middle", "high")}
_MOST_GROUPS = 20
_EVENTS_IN_A_GROUP = 15


@dataclass(frozen=True, eq=False)
class HeldOut:
    """One prediction for each patient, from a fit that did not see them.

    Attributes:
        outcomes: The columns `time`, `status` (1 for the event, 2 for a competing one), `weight`
            and `fold`, with any `entry` and `unit`.
        options: How a curve is to read those columns.
        score: Higher for those at higher risk.
        risks: The predicted chances of the event, by time.
        percentiles: The predicted percentiles, by tau.
    """

    outcomes: pd.DataFrame
    options: dict[str, Any]
    score: Floats
    risks: dict[float, Floats]
    percentiles: dict[float, Floats]
    time_label: str

    def grouped(self, values: Floats, groups: int, within: Any = 0) -> pd.Series:
        """Groups from 0 of about equal weight, by rising value. Ties stay together."""
        rows = pd.DataFrame({"within": within, "value": values, "weight": self.outcomes["weight"]})
        tied = rows.groupby(["within", "value"])["weight"].sum()
        sizes = tied.groupby(level=0)
        middles = (sizes.cumsum() - tied / 2) / sizes.transform("sum")
        places = middles.reindex(pd.MultiIndex.from_frame(rows[["within", "value"]])).to_numpy()
        return pd.Series(np.floor(places * groups - 1e-9).clip(0).astype(np.int64))

    def curves(self, group: Any) -> KaplanMeier | CumulativeIncidence:
        """The observed curves of some groups."""
        label = self.time_label.replace("`", "'")
        label += " " * (label in {*self.outcomes, "risk"} - {"time"})
        data = self.outcomes.rename(columns={"time": label}).assign(risk=group)
        formula = f"Surv({'entry, ' * ('entry' in data)}{quote(label)}, status) ~ risk"
        curve = cumulative_incidence if (data["status"] == 2).any() else kaplan_meier
        return curve(formula, data, **self.options)


@dataclass(frozen=True, repr=False, eq=False)
class Validation(Result):
    """How well a model predicts for patients whom it has not seen.

    Attributes:
        model: The title of the model.
        method: "new data", "cross-validation" or "bootstrap".
        _scores: Each row's estimate and error, and the t distribution of their ratio.
        _gains: The same for the gains over another model, if there is one.
    """

    model: str
    method: str
    _scores: pd.DataFrame
    _gains: pd.DataFrame | None
    _held_out: HeldOut | None
    _remarks: tuple[str, ...]

    @property
    def title(self) -> str:
        return (
            f"{self.model}, validated {'on' if self.method == 'new data' else 'by'} {self.method}"
        )

    def notes(self) -> list[str]:
        return list(self._remarks)

    def table(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each metric, by time where it has one, and then those of percentiles by tau.

        A share has its interval on the logit scale, and a ratio or a loss on the log scale.

        Args:
            level: The confidence level.
        """
        rows = self._scores
        value, metric = rows["estimate"].to_numpy(), rows["metric"]
        reach = _student(rows).reach(level) * rows["std_error"].to_numpy() * np.array([[-1], [1]])
        with np.errstate(all="ignore"):
            logits = special.logit(value) + reach / (value * (1 - value))
            scales = [special.expit(logits), value * np.exp(reach / value)]
            lower, upper = np.select(
                [metric.isin(_SHARES), metric.isin(_POSITIVE)], scales, value + reach
            )
        return _shown(rows, lower=lower, upper=upper)

    def gain(self, *, level: float = 0.95) -> pd.DataFrame:
        """By how much this model beats `against`: the rise in a share, or the fall in a loss.

        Args:
            level: The confidence level.
        """
        if (rows := self._gains) is None:
            raise InputError("A gain needs another model: validate(..., against=other).")
        columns = wald_columns(rows["estimate"], rows["std_error"], level, _student(rows))
        return _shown(rows, **columns)

    def summary_table(self) -> pd.DataFrame:
        table = self.table()
        if self._gains is not None:
            gains = self.gain().assign(metric=self._gains["metric"] + " gain")
            table = pd.concat([table, gains[table.columns]], ignore_index=True)
        for name in {"time", "tau"} & set(table):
            table[name] = table[name].map(format_number).mask(table[name].isna(), "")
        return table

    def _patients(self) -> HeldOut:
        if self._held_out is None:
            raise InputError(
                "The bootstrap holds no patient out, so it has no curves or calibration. Leave "
                "bootstrap out, to cross-validate."
            )
        return self._held_out

    def risk_groups(self, groups: int = 3) -> KaplanMeier | CumulativeIncidence:
        """The observed curves of equal groups, from the lowest predicted risk to the highest.

        Args:
            groups: How many. Patients with the same prediction stay in one group.
        """
        held, groups = self._patients(), read_count("groups", groups, 2, _MOST_GROUPS)
        if np.isnan(held.score).any():
            raise InputError("The model gives no order of risk. The table's notes say why.")
        # Each fold has its own fit, whose baseline is lower if the fold took more of the events.
        codes = held.grouped(held.score, groups, held.outcomes["fold"])
        names = _NAMES.get(groups) or [f"{at + 1} of {groups}" for at in range(groups)]
        return held.curves(pd.Categorical.from_codes(codes, pd.Index(names)))

    def calibration(self, groups: int | None = None, *, level: float = 0.95) -> pd.DataFrame:
        """Predicted and observed in equal groups: risks by time, and then percentiles by tau.

        Args:
            groups: How many. By default, one for every 15 events, from 3 to 10.
            level: The confidence level.
        """
        held = self._patients()
        if groups is None:
            groups = int(np.clip(self.sample.events // _EVENTS_IN_A_GROUP, 3, 10))
        groups = read_count("groups", groups, 1, _MOST_GROUPS)
        parts = [
            _calibrate(held, axis, point, values, groups, level)
            for axis, found in (("time", held.risks), ("tau", held.percentiles))
            for point, values in found.items()
        ]
        if not parts:
            raise InputError("No risk could be set against the outcomes. The table says why.")
        columns = ["time", "tau", "group", "predicted", "observed", "lower", "upper"]
        return pd.concat(parts, ignore_index=True).filter(columns)

    def plot(
        self,
        kind: Literal["calibration", "risk-groups"] = "calibration",
        *,
        groups: int | None = None,
        level: float = 0.95,
    ) -> "Figure":
        """Draw observed against predicted, or the curves by risk group.

        Args:
            kind: "calibration" has a panel for each time and tau. "risk-groups" draws the curves.
            groups: How many groups of patients.
            level: The confidence level.
        """
        from survquant.plots.calibration import plot_calibration

        check_choice("kind", kind, ("calibration", "risk-groups"))
        if kind == "calibration":
            return plot_calibration(
                self.calibration(groups, level=level), self._patients().time_label
            )
        curves = self.risk_groups(3 if groups is None else groups)
        if isinstance(curves, CumulativeIncidence):
            return curves.plot(cause=1, level=level)
        return curves.plot(level=level)


def _student(rows: pd.DataFrame) -> Student:
    return Student(rows["df"].to_numpy(), rows["stretch"].to_numpy())


def _shown(rows: pd.DataFrame, **columns: Floats) -> pd.DataFrame:
    return rows.drop(columns=["df", "stretch", "note"]).assign(**columns, note=rows["note"])


def _calibrate(
    held: HeldOut, axis: str, point: float, values: Floats, groups: int, level: float
) -> pd.DataFrame:
    """Patients whose percentile is not reached have no value to compare, and are left out."""
    known = ~np.isnan(values)
    held, values = (
        replace(held, outcomes=held.outcomes[known].reset_index(drop=True)),
        values[known],
    )
    codes, weights = (
        pd.factorize(held.grouped(values, groups), sort=True)[0],
        held.outcomes["weight"],
    )
    curves = held.curves(codes)
    if isinstance(curves, CumulativeIncidence):
        seen = curves.at(point, level=level).query("cause == 1")
    elif axis == "tau":
        seen = curves.percentiles(point, level=level)
    else:
        seen = complement(curves.at(point, level=level))
    limits = {name: seen[name].to_numpy() for name in ("lower", "upper")}
    return pd.DataFrame(
        {
            axis: point,
            "group": np.arange(1, codes.max() + 2),
            "predicted": np.bincount(codes, weights * values) / np.bincount(codes, weights),
            "observed": seen["estimate"].to_numpy(),
            **limits,
        }
    )
