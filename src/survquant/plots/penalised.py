"""A penalised model's markers, its path and its tuning."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from survquant.arrays import Floats
from survquant.plots.style import (
    BAND_OPACITY,
    COLOURS,
    FONT_SIZE,
    GUIDE,
    line_style,
    literal,
    new_figure,
    ratio_ticks,
    tidy,
)

_NAMED_LINES = len(COLOURS)


def _rows_of_markers(terms: pd.Index) -> tuple[Figure, Axes]:
    figure = new_figure(height=max(1.0 + 0.22 * len(terms), 2.4))
    axes = tidy(figure.add_subplot())
    axes.set_yticks(range(len(terms)), [literal(term, 32) for term in terms])
    axes.set_ylim(len(terms) - 0.5, -0.5)
    axes.spines["left"].set_visible(False)
    axes.tick_params(left=False)
    return figure, axes


def plot_markers(effects: pd.Series) -> Figure:
    """Log hazard ratios by marker, as ratios."""
    figure, axes = _rows_of_markers(effects.index)
    ratios, places = np.exp(effects.to_numpy()), np.arange(len(effects))
    axes.hlines(places, 1, ratios, color=COLOURS[0], linewidth=1.2)
    axes.plot(ratios, places, "o", color=COLOURS[0], markersize=4.5)
    axes.axvline(1, color=GUIDE, linewidth=0.8)
    axes.set(xscale="log", xlabel="Hazard ratio per SD, shrunk by the penalty")
    ratio_ticks(axes.xaxis, 7)
    return figure


def plot_effect_map(effects: pd.DataFrame, label: str) -> Figure:
    """A map of effects, given as taus by markers. A marker that is left out at a tau is blank."""
    figure, axes = _rows_of_markers(effects.columns)
    values, taus = effects.to_numpy().T, effects.index.to_numpy()
    middles = (taus + np.append(0, taus[:-1])) / 2
    edges, largest = np.append(middles, 2 * taus[-1] - middles[-1]), np.abs(values).max()
    mesh = axes.pcolormesh(
        *(edges, np.arange(len(values) + 1) - 0.5, np.ma.masked_equal(values, 0)),
        cmap="RdBu",
        vmin=-largest,
        vmax=largest,
        edgecolors="white",
        linewidth=0.5,
    )
    axes.set_xlabel("Share who have had the event, τ")
    bar = figure.colorbar(mesh, ax=axes, aspect=25)
    bar.set_label(literal(label), fontsize=FONT_SIZE + 1)
    bar.ax.tick_params(labelsize=FONT_SIZE)
    return figure


def _falling_penalty(ylabel: str) -> tuple[Figure, Axes]:
    """Axes on which the penalty falls, and so the model grows, from left to right."""
    figure = new_figure()
    axes = tidy(figure.add_subplot())
    axes.set(xscale="log", xlabel="Penalty", ylabel=ylabel)
    axes.invert_xaxis()
    return figure, axes


def plot_path(path: pd.DataFrame, penalties: Floats, ylabel: str) -> Figure:
    """A line for each marker in a table of `penalty`, `term` and `per_sd`."""
    figure, axes = _falling_penalty(ylabel)
    lines = path.pivot_table("per_sd", "penalty", "term").reindex(penalties).fillna(0)
    order = lines.iloc[-1].abs().sort_values(ascending=False, kind="stable").index
    axes.axhline(0, color=GUIDE, linewidth=0.8)
    if len(others := order[_NAMED_LINES:]):
        axes.plot(penalties, lines[others].to_numpy(), color=GUIDE, alpha=0.35, linewidth=0.7)
    for at, term in enumerate(order[:_NAMED_LINES]):
        axes.plot(penalties, lines[term].to_numpy(), label=literal(term, 32), **line_style(at))
    if len(order):
        figure.legend(loc="outside right upper", frameon=False, fontsize=FONT_SIZE)
    ratio_ticks(axes.xaxis, 7)
    return figure


def plot_tuning(curve: pd.DataFrame, ylabel: str) -> Figure:
    """The loss at each penalty, within one standard error of its excess over the least."""
    figure, axes = _falling_penalty(ylabel)
    penalty, loss, error = (curve[name].to_numpy() for name in ("penalty", "loss", "std_error"))
    band = "± 1 standard error of the excess"
    axes.fill_between(
        penalty, loss - error, loss + error, color=COLOURS[0], alpha=BAND_OPACITY, lw=0, label=band
    )
    axes.plot(penalty, loss, "o-", color=COLOURS[0], markersize=3)
    chosen = penalty[curve["chosen"].to_numpy()][0]
    axes.axvline(chosen, color=GUIDE, linestyle="--", linewidth=1, label=f"Chosen: {chosen:.3g}")
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=FONT_SIZE)
    ratio_ticks(axes.xaxis, 7)
    return figure
