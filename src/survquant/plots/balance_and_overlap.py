"""The balance and overlap of groups under propensity weights."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from survquant.arrays import Floats, Ints
from survquant.plots.style import (
    COLOURS,
    FONT_SIZE,
    GUIDE,
    line_style,
    literal,
    new_figure,
    tidy,
    wrapped,
)

_MOST_TERMS = 40
_MOST_SCORES = 4
_BINS = np.linspace(0, 1, 26)


def plot_weighting(
    balance: pd.DataFrame,
    scores: pd.DataFrame,
    groups: Ints,
    weights: Floats,
    treatment: str,
    tolerance: float,
) -> Figure:
    """`scores` has each subject's chance of each group, and `groups` the place of their own."""
    worst = balance[["before", "after"]].abs().groupby(balance["term"], sort=False).max()
    shown = worst.loc[worst.max(axis=1).nlargest(_MOST_TERMS).index].sort_values("before")
    # The chance of the first of two groups only mirrors that of the second.
    places = [1] if scores.shape[1] == 2 else list(range(min(scores.shape[1], _MOST_SCORES)))
    figure = new_figure(8.5, max(4.0, 1.2 + 0.2 * len(shown), 1 + 1.5 * len(places)))
    halves = figure.add_gridspec(1, 2, width_ratios=[1, 1.2])
    left, right = (figure.add_subfigure(halves[at]) for at in range(2))
    axes = tidy(left.add_subplot())
    _draw_balance(axes, shown, tolerance, of_pairs=scores.shape[1] > 2)
    some = f", {len(shown)} of {len(worst):,} terms" * (len(shown) < len(worst))
    axes.set_title(f"Balance{some}", fontsize=FONT_SIZE + 1)
    style: dict[str, Any] = {"frameon": False, "fontsize": FONT_SIZE, "loc": "outside lower center"}
    left.legend(ncols=2, **style)

    grid = right.subplots(len(places), 2, sharex="row", sharey="row", squeeze=False)
    for row, place in zip(grid, places, strict=True):
        name = wrapped(f"{treatment} = {scores.columns[place]}", 22)
        for axes, amounts in zip(row, (np.ones(len(weights)), weights), strict=True):
            _draw_scores(tidy(axes), scores.iloc[:, place].to_numpy(), groups, amounts)
            axes.set_xlabel(f"Chance of\n{name}", fontsize=FONT_SIZE)
        row[0].set_ylabel("Share of group")
    for axes, when in zip(grid[0], ("before", "after"), strict=True):
        axes.set_title(f"Overlap {when}", fontsize=FONT_SIZE + 1)
    labels = [literal(label, 20) for label in scores.columns]
    right.legend(grid[0, 0].patches, labels, ncols=4, **style)
    return figure


def _draw_balance(axes: Axes, worst: pd.DataFrame, tolerance: float, *, of_pairs: bool) -> None:
    heights = np.arange(len(worst))
    axes.axvline(tolerance, color=GUIDE, linestyle=":", lw=1)
    axes.hlines(heights, worst["after"], worst["before"], color=GUIDE, lw=0.6, zorder=1)
    marks: dict[str, Any] = {
        "ls": "",
        "marker": "o",
        "ms": 5,
        "color": COLOURS[-1],
        "clip_on": False,
    }
    axes.plot(worst["before"], heights, mfc="white", label="Before weighting", **marks)
    axes.plot(worst["after"], heights, label="After", **marks)
    axes.set_yticks(heights, [literal(term, 40) for term in worst.index])
    axes.set_ylim(-0.6, len(worst) - 0.4)
    axes.set_xlim(left=0)
    axes.set_xlabel(f"{'Largest' if of_pairs else 'Absolute'} standardised difference")


def _draw_scores(axes: Axes, scores: Floats, groups: Ints, weights: Floats) -> None:
    bins = _BINS * min(1.05 * scores.max(), 1)
    for group in range(groups.max() + 1):
        own = groups == group
        shares = np.histogram(scores[own], bins, weights=weights[own])[0] / weights[own].sum()
        axes.stairs(shares, bins, lw=1.3, **line_style(group))
