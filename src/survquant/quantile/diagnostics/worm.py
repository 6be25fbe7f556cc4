"""The worm plot: a detrended normal plot of where each time lies among its fitted percentiles."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from survquant.arrays import Bools, Floats
from survquant.curves.survival import kaplan_meier
from survquant.data.arguments import read_count
from survquant.data.cohort import Cohort
from survquant.data.columns import Factor, as_factor, read_column
from survquant.data.splines_and_bands import band_labels, bands, sample_quantiles
from survquant.errors import InputError, nearest
from survquant.quantile.diagnostics.common import (
    Check,
    furthest_tau,
    mirrored_taus,
    right_censored,
)
from survquant.quantile.fit import QuantileFit
from survquant.quantile.model import QuantileModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_GROUPS = 24
_PLANES = 20


@dataclass(frozen=True, repr=False, eq=False)
class Worm(Check):
    """How far the observed percentiles lie from the fitted ones, in normal scores."""

    by: str
    level: float

    def summary_table(self) -> pd.DataFrame:
        """Each group's largest deviation."""
        rows = self.rows.dropna(subset="estimate")
        return rows.loc[rows["estimate"].abs().groupby(rows["group"], sort=False).idxmax()]

    def group_words(self, label: Hashable) -> str:
        return self.naming.value(self.by, label).replace("<=", "≤")

    def notes(self) -> list[str]:
        return [*self.remarks, "The summary has each group's largest deviation; table() has all."]

    def plot(self) -> "Figure":
        """One panel for each group. The worm of a good fit stays near zero."""
        from survquant.plots.quantile_checks import plot_worms

        rows = self.rows.assign(group=self.rows["group"].map(self.group_words))
        return plot_worms(rows, self.naming.column(self.by), self.level)


def worm(fit: QuantileFit, by: str | pd.Series | None, count: int, level: float) -> Worm:
    model = fit.model
    cohort = right_censored(model.cohort, "The worm plot")
    name, groups = _read_groups(model, by, read_count("groups", count, 2, MAX_GROUPS))
    even = np.linspace(0, max(furthest_tau(model), 1e-6), _PLANES + 1)[1:]
    # Times outside the lowest and highest fitted percentiles cannot be ranked. So the model is
    # fitted over a wider range of taus than the worm shows.
    taus = np.concatenate([even[0] / np.array([8, 2]), even])
    rank, seen = _ranks(cohort.outcome.time, cohort.outcome.event, _fitted(model, taus), taus)
    table = _rank_percentiles(cohort, rank, seen, groups, even[1:-1], level)
    scores = special.ndtri(table[["estimate", "lower", "upper"]].to_numpy())
    scores -= special.ndtri(table[["tau"]].to_numpy())
    if model.cohort.outcome.kind == "left":
        scores = -scores[:, [0, 2, 1]]
    table["tau"] = mirrored_taus(model, table["tau"].to_numpy())
    table[["estimate", "lower", "upper"]] = scores
    reasons = [np.isnan(scores[:, 0]), np.isnan(scores).any(axis=1)]
    table["note"] = np.select(reasons, ["not reached", "a limit is not reached"], "")
    table = table.sort_values(["group", "tau"], ignore_index=True).drop(columns="std_error")
    table["group"] = [groups.levels[code] for code in table["group"]]
    remark = (
        "Above zero, the times are longer than the model says; below it, shorter. The intervals "
        "are pointwise and take the fit as given, so they are wide for terms in the model."
    )
    return Worm(fit.formula, fit.sample, "Worm plot", table, (remark,), name, level)


def _fitted(model: QuantileModel, taus: Floats) -> Floats:
    """The right-censored cohort's percentiles, taus by rows, in order and inf if not reached."""
    asked = np.sort(mirrored_taus(model, taus))
    solution = model.estimator.solve(asked, replace(model.resampling, replicates=0))
    values = solution.estimate.combine(model.cohort.x)
    values *= -1 if model.cohort.outcome.kind == "left" else 1
    return np.sort(np.where(np.isnan(values), np.inf, values), axis=0)


def _ranks(time: Floats, event: Bools, fitted: Floats, taus: Floats) -> tuple[Floats, Bools]:
    """The tau at which each row's percentile equals its time, and whether it is uncensored."""
    rounding = 1e-9 * np.abs(time) + 1e-12 * np.abs(time).mean()
    below, up_to = np.sum(fitted < time - rounding, 0), np.sum(fitted <= time + rounding, 0)
    places, rows = np.append(taus[0] / 2, taus), np.arange(len(time))
    low, high = fitted[below - 1, rows], fitted[below.clip(max=len(taus) - 1), rows]
    beyond = (below == len(taus)) | np.isinf(high)
    inside = ~beyond & (below > 0)
    share = np.zeros(len(time))
    share[inside] = (time - low)[inside] / (high[inside] - low[inside])
    following = places[(below + 1).clip(max=len(taus))]
    rank = places[below] + share * (following - places[below])
    # If the time equals the percentile at several taus, an event takes the middle tau and a
    # censored time takes the last.
    tied = np.where(event, (following + places[up_to]) / 2, places[up_to])
    return np.where(up_to > below, tied, rank).round(12), event & ~beyond


def _rank_percentiles(
    cohort: Cohort, rank: Floats, seen: Bools, groups: Factor, taus: Floats, level: float
) -> pd.DataFrame:
    """Kaplan-Meier percentiles of the ranks, which are uniform if the model is right."""
    weighting = "sampling_weights" if cohort.sampled else "frequency_weights"
    extras = {weighting: cohort.weights, "cluster": cohort.clusters}
    given = {option: values for option, values in extras.items() if values is not None}
    frame = pd.DataFrame({"rank": rank, "seen": seen, "group": groups.codes, **given})
    options: dict = {option: option for option in given}
    curves = kaplan_meier("Surv(rank, seen) ~ group", frame[groups.codes >= 0], **options)
    return curves.percentiles(taus, level=level)


def _read_groups(
    model: QuantileModel, by: str | pd.Series | None, count: int
) -> tuple[str, Factor]:
    cohort = model.cohort
    if by is None:
        return "", Factor(np.zeros(len(cohort.x), dtype=np.int64), ("all",))
    name, frame = _column(model, by)
    values = read_column(frame, name)
    if not isinstance(values, Factor) and len(np.unique(values[~np.isnan(values)])) > count:
        known = np.isfinite(values)
        shares = np.arange(1, count) / count
        weights = np.ones(len(values)) if cohort.sampled else cohort.case_weights()
        breaks = _rounded(sample_quantiles(values[known], weights[known], shares), values[known])
        values = bands(values, breaks, band_labels(breaks))
    groups = as_factor(values).trimmed()
    if not 0 < len(groups.levels) <= MAX_GROUPS:
        raise InputError(f"{name!r} has {len(groups.levels)} groups. Give from 1 to {MAX_GROUPS}.")
    return name, groups


def _rounded(cuts: Floats, values: Floats) -> Floats:
    """Distinct cut points, each rounded up to three digits of the narrower group beside it.

    The whole range would be too coarse a guide for a skewed column, such as a laboratory value.
    """
    cuts, edges = np.unique(cuts), np.unique([values.min(), *cuts, values.max()])
    widths, places = (
        np.pad(np.diff(edges), 1, constant_values=np.ptp(edges)),
        edges.searchsorted(cuts),
    )
    digits = 2 - np.floor(np.log10(np.minimum(widths[places], widths[places + 1]))).astype(int)
    # Rounding up keeps the values that tie with a cut point in the group below it.
    steps = np.ceil(cuts * 10.0**digits - 1e-6)
    return np.unique([float(f"{n:.0f}e{-d}") for n, d in zip(steps, digits, strict=True)]) + 0.0


def _column(model: QuantileModel, by: str | pd.Series) -> tuple[str, pd.DataFrame]:
    """The name of the grouping column, and a frame that holds it for the cohort's rows."""
    cohort = model.cohort
    if not isinstance(by, pd.Series):
        if not isinstance(by, str) or by not in model.data:
            raise InputError(
                f"The model has no column {by!r:.80}. {nearest(by, model.data.columns)} "
                'For any other, pass the column itself, as in by=data["weight"].'
            )
        return by, model.data
    name, given = str(by.name or "group"), cohort.sample.rows_used + cohort.sample.rows_dropped
    if len(by) != given or not by.index[cohort.rows].equals(cohort.index):
        raise InputError(f"{name!r} must have the same rows as the data that were fitted.")
    return name, by.iloc[cohort.rows].to_frame(name)
