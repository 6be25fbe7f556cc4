"""Restricted means of Kaplan-Meier curves, and their differences."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.curves.curve_tables import follow_up_ends, stack, with_rounding
from survquant.curves.event_counts import sum_later
from survquant.curves.groups import Group
from survquant.inference.averages import Average
from survquant.inference.few_units import ONE_UNIT


@dataclass(frozen=True, eq=False)
class Mean:
    """The area under a group's curve up to `time`.

    `effect` is how much area one more event would take away, at each time of the group's table.
    """

    group: Group
    time: float
    average: Average
    effect: Floats

    @classmethod
    def of(cls, group: Group, horizon: float, origin: float) -> "Mean":
        table, survival = group.table, group.table.survival()
        end = with_rounding(np.array([horizon]), table.times)[0]
        areas = survival * np.diff(np.minimum(table.times, end), append=end)
        effect = (areas + sum_later(areas)) * group.per_survivor()
        estimate = min(table.times[0], end) + areas.sum()
        if end > table.times[-1] and not group.has_died_out:
            estimate = np.nan
        events = table.events[table.times < end].sum() / group.typical_weight
        size = max(table.at_risk.max() / group.typical_weight, 1)
        variance = np.array([np.nan if np.isnan(estimate) else group.variance(effect)])
        extremes = origin, min(end, table.times[-1])
        average = Average(np.array([estimate]), variance, size, events, extremes, group.student)
        return cls(group, horizon, average, effect)

    @property
    def note(self) -> str:
        if np.isnan(self.average.estimate[0]):
            return f"{follow_up_ends(self.group)} in {str(self.group.label)!r}"
        if not self.average.padded()[1][0] > 0 and self.group.has_variance:
            return "no time has passed"
        return ONE_UNIT if np.isnan(self.group.student.df) else ""


def tabulate_means(means: list[Mean], level: float) -> pd.DataFrame:
    parts = []
    for mean in means:
        columns = mean.average.columns(level)
        columns["upper"] = np.minimum(columns["upper"], mean.time)
        del columns["p_value"]
        parts.append({"time": [mean.time], **columns, "note": [mean.note]})
    return stack([{"group": mean.group.label} for mean in means], parts)


def tabulate_mean_differences(pairs: list[tuple[Mean, Mean]], level: float) -> pd.DataFrame:
    """The second of each pair minus the first."""
    labels, parts = [], []
    for base, mean in pairs:
        covariance = mean.group.covariance(mean.effect, base.group, base.effect)
        columns = mean.average.less(base.average, covariance, level)
        labels.append({"group": mean.group.label, "reference": base.group.label})
        parts.append({"time": [mean.time], **columns, "note": [base.note or mean.note]})
    return stack(labels, parts)
