"""Restricted means of Kaplan-Meier curves, and their differences."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.curves.events import sum_later
from survquant.curves.groups import Group
from survquant.curves.result import NO_VARIATION, ONE_CLUSTER, follow_up_ends, with_rounding
from survquant.inference.wald import wald_columns


@dataclass(frozen=True, eq=False)
class Mean:
    """The area under a group's curve up to `time`. `effect` is what an event takes from it."""

    group: Group
    time: float
    estimate: float
    variance: float
    effect: Floats
    note: str

    @classmethod
    def of(cls, group: Group, horizon: float) -> "Mean":
        times, survival = group.table.times, group.table.survival()
        end = with_rounding(np.array([horizon]), times)[0]
        if end > times[-1] and not group.has_died_out:
            note = f"{follow_up_ends(group)} in {str(group.label)!r}"
            return cls(group, horizon, np.nan, np.nan, np.zeros(len(times)), note)
        areas = survival * np.diff(np.minimum(times, end), append=end)
        effect = (areas + sum_later(areas)) * group.per_survivor()
        estimate, note = min(times[0], end) + areas.sum(), "" if group.has_variance else ONE_CLUSTER
        return cls(group, horizon, estimate, group.variance(effect), effect, note)


def tabulate_means(means: list[Mean], level: float) -> pd.DataFrame:
    estimates, variances = [mean.estimate for mean in means], [mean.variance for mean in means]
    table = _table(means, estimates, variances, level)
    return table.drop(columns="p_value").assign(note=[mean.note for mean in means])


def tabulate_mean_differences(pairs: list[tuple[Mean, Mean]], level: float) -> pd.DataFrame:
    """The second of each pair minus the first."""
    estimates = [mean.estimate - base.estimate for base, mean in pairs]
    variances = [
        mean.variance
        + base.variance
        - 2 * mean.group.covariance(mean.effect, base.group, base.effect)
        for base, mean in pairs
    ]
    table = _table([mean for _, mean in pairs], estimates, variances, level)
    table.insert(1, "reference", pd.Index([base.group.label for base, _ in pairs]))
    certain = table["std_error"] == 0
    table.loc[certain, "p_value"] = np.nan
    notes = [base.note or mean.note for base, mean in pairs]
    return table.assign(note=np.where(certain, NO_VARIATION, notes))


def _table(
    means: list[Mean], estimates: list[float], variances: list[float], level: float
) -> pd.DataFrame:
    labels = {"group": [mean.group.label for mean in means], "time": [mean.time for mean in means]}
    return pd.DataFrame(labels | wald_columns(estimates, np.sqrt(np.maximum(variances, 0)), level))
