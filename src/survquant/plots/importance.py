"""Which covariates a forest's percentiles depend on."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from survquant.errors import InputError
from survquant.plots.style import COLOURS, FONT_SIZE, GUIDE, literal, new_figure, tidy

_MOST_PANELS = 6


def plot_importance(table: pd.DataFrame, top: int) -> Figure:
    """Bars of `relative` importance for the leading terms, with a panel for each tau."""
    taus = table["tau"].unique()
    if len(taus) > _MOST_PANELS:
        raise InputError(f"The plot has room for {_MOST_PANELS} taus. Grow the forest with fewer.")
    percents = 100 * table["relative"].to_numpy().reshape(len(taus), -1)
    shown = np.argsort(-np.fmax.reduce(percents), kind="stable")[:top]
    figure = new_figure(max(6.5, 2 + 1.7 * len(taus)), 1.2 + 0.24 * len(shown))
    panels = figure.subplots(1, len(taus), sharex=True, sharey=True, squeeze=False)[0]
    for axes, tau, values in zip(panels, taus, percents[:, shown], strict=True):
        tidy(axes).barh(range(len(shown)), values, height=0.65, color=COLOURS[0])
        axes.axvline(0, color=GUIDE, linewidth=0.8)
        axes.set_title(f"τ = {tau:g}", fontsize=FONT_SIZE + 1)
        axes.spines["left"].set_visible(False)
        axes.tick_params(left=False)
        if np.isnan(values).all():
            place = {"ha": "center", "va": "center", "transform": axes.transAxes}
            axes.text(0.5, 0.5, "not reached", color=GUIDE, fontsize=FONT_SIZE, **place)
    panels[0].set_yticks(range(len(shown)), [literal(table["term"].iloc[at], 32) for at in shown])
    panels[0].set_ylim(len(shown) - 0.4, -0.6)
    label = "Rise in check loss when shuffled (% of the loss with no covariates)"
    figure.supxlabel(label, fontsize=FONT_SIZE + 1)
    return figure
