"""Plots that check a quantile regression: cumulated residuals and worms."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import special

from survquant.arrays import Floats
from survquant.inference.display import format_p
from survquant.plots.style import (
    BAND_OPACITY,
    COLOURS,
    FONT_SIZE,
    GUIDE,
    label_panels,
    panels,
    wrapped,
)

_MOST_PANELS = 24
_PERCENT_TICKS = np.array([0.001, 0.01, 0.1, 0.5, 1, 2, 5, 10, 25, 50, 75, 90, 95, 98, 99, 99.9])


def plot_cumulated(
    paths: Sequence[tuple[str, Floats, Floats, float]], first: float, last: float
) -> Figure:
    """A panel for each variable, from its name, cut points, cumulated residuals and p-value.

    The first path of residuals is the observed one, and the rest are simulated under the model. Of
    very many variables, those with the smallest p-values are drawn.
    """
    shown = np.sort(np.argsort([path[3] for path in paths], kind="stable")[:_MOST_PANELS])
    figure, grid = panels(len(shown), height=2.8 if len(shown) < 4 else 2.3)
    for axes, (name, cuts, sums, p_value) in zip(grid, (paths[at] for at in shown), strict=True):
        if len(cuts) > 10:  # every path ends at zero, at a maximum that may be an outlier
            cuts, sums = cuts[:-1], sums[:, :-1]
        null = axes.plot(cuts, sums[1:].T, color=GUIDE, alpha=0.35, linewidth=0.6)
        (observed,) = axes.plot(cuts, sums[0], color=COLOURS[1], linewidth=1.8)
        axes.set_title(f"p = {format_p(p_value)}", fontsize=FONT_SIZE + 1)
        axes.set_xlabel(wrapped(name, 32))
        axes.xaxis.set_major_locator(MaxNLocator(4))
    taus = f"at τ = {first:.3g}" if first == last else f"mean over τ = {first:.3g} to {last:.3g}"
    entries = {f"Observed, {taus}": observed, "If the model were true": null[0]}
    return label_panels(figure, grid, "Observed − expected events,\ncumulated", entries=entries)


def plot_worms(table: pd.DataFrame, by: str, level: float) -> Figure:
    """Draw a table of `group`, `tau`, `estimate`, `lower` and `upper`."""
    groups = table.groupby("group", sort=False)
    figure, grid = panels(len(groups), height=2.8 if len(groups) < 4 else 2.3)
    limits = np.abs(table[["estimate", "lower", "upper"]].to_numpy())
    reach = 1.05 * np.nanmax(limits, initial=0.05)
    for axes, (group, rows) in zip(grid, groups, strict=True):
        scores, known = special.ndtri(rows["tau"].to_numpy()), rows["estimate"].notna()
        axes.axhline(0, color=GUIDE, linewidth=0.8)
        # A limit that is not reached leaves the band open on that side.
        lower, upper = rows["lower"].fillna(-reach), rows["upper"].fillna(reach)
        band = axes.fill_between(
            scores, lower, upper, where=known, color=COLOURS[0], alpha=BAND_OPACITY, linewidth=0
        )
        (worm,) = axes.plot(scores, rows["estimate"], color=COLOURS[0], marker="o", markersize=2.5)
        if by:
            axes.set_title(wrapped(f"{by}: {group}", 32, 3), fontsize=FONT_SIZE + 1)
        ticks = _PERCENT_TICKS
        axes.set_xticks(special.ndtri(ticks / 100), [f"{tick:g}" for tick in ticks])
        axes.set(xlim=(scores.min() - 0.1, scores.max() + 0.1), ylim=(-reach, reach))
        axes.set_xlabel("Percentile")
    entries = {"Deviation": worm, f"{100 * level:g}% pointwise interval": band}
    return label_panels(figure, grid, "Observed − fitted\n(normal scores)", entries=entries)
