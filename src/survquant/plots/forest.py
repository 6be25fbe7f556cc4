"""Estimates and their intervals, one to a line."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from survquant.errors import InputError
from survquant.inference.display import format_number
from survquant.plots.style import COLOURS, FONT_SIZE, GUIDE, literal, new_figure, tidy

MOST_LINES = 200
_MARKERS = "soD^v"
_ENDS = ["estimate", "lower", "upper"]


def plot_forest(
    table: pd.DataFrame, *, xlabel: str = "Hazard ratio", ratios: bool = True, level: float = 0.95
) -> Figure:
    """Draw a tidy table of estimates.

    Args:
        table: The columns `label`, `estimate`, `lower` and `upper`. With a column `group`, rows
            that share a label stand together and each group has its own marker.
        xlabel: What the estimates are.
        ratios: Use a logarithmic axis with a line at 1, rather than a plain one with a line at 0.
        level: The confidence level, for the heading.
    """
    if not 0 < len(table) <= MOST_LINES:
        raise InputError(f"A forest plot takes 1 to {MOST_LINES} estimates, not {len(table):,}.")
    grouped = "group" in table
    kinds, groups = pd.factorize(table["group"] if grouped else np.zeros(len(table)))
    lines, labels = np.arange(len(table)), table["label"].to_numpy()
    if grouped:
        lines, labels = pd.factorize(labels)
    heights = lines + (kinds - (len(groups) - 1) / 2) * 0.8 / len(groups)
    values = table[_ENDS].to_numpy(np.float64)
    drawable = np.isfinite(values) & ((values > 1e-100) & (values < 1e100) if ratios else True)

    figure = new_figure(7.0, 1.1 + 0.3 * grouped + len(labels) * (0.08 + 0.2 * len(groups)))
    axes = tidy(figure.add_subplot())
    low, high = set_scale(axes, values[drawable], ratios)
    for kind, group in enumerate(groups):
        rows, colour = kinds == kind, COLOURS[kind % len(COLOURS)]
        axes.hlines(heights[rows], *values[rows, 1:].clip(low, high).T, color=colour, linewidth=1.4)
        rows &= drawable[:, 0]
        style = {"marker": _MARKERS[kind % len(_MARKERS)], "markersize": 5, "color": colour}
        axes.plot(values[rows, 0], heights[rows], linestyle="", label=literal(group), **style)  # type: ignore[arg-type]
    axes.set_yticks(range(len(labels)), [literal(label, 40) for label in labels])
    axes.set(ylim=(len(labels) - 0.4, -0.6), xlabel=literal(xlabel, 80))
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    beside = {"transform": axes.get_yaxis_transform(), "fontsize": FONT_SIZE}
    axes.text(1.03, -0.6, f"Estimate ({100 * level:g}% CI)", va="bottom", weight="bold", **beside)  # type: ignore[arg-type]
    for height, row in zip(heights, values, strict=True):
        axes.text(1.03, height, _in_words(*row), va="center", **beside)  # type: ignore[arg-type]
    if grouped:
        figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=FONT_SIZE)
    return figure


def set_scale(axes: Axes, values: np.ndarray, ratios: bool) -> tuple[float, float]:
    """Fit the axis to finite values, draw the line of no effect, and return the limits."""
    spots = np.append(np.log(values) if ratios else values, 0)
    margin = 0.06 * (np.ptp(spots) or 1)
    ends = np.array([spots.min() - margin, spots.max() + margin])
    if ratios:
        axes.set_xscale("log")
        width, ends = np.ptp(ends), np.exp(ends)
        wide = LogLocator(subs=(1, 2, 5) if width < 6 else (1,), numticks=8)
        axes.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10]) if width < 2 else wide)
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.set_xlim(*ends)
    axes.axvline(1 if ratios else 0, color=GUIDE, linewidth=0.8, zorder=0)
    return ends[0], ends[1]


def _three_figures(value: float) -> str:
    """Trailing zeros stay, so that a column of figures reads evenly."""
    return f"{value:#.3g}" if 1e-4 <= abs(value) < 99.9 else format_number(value, 3)


def _in_words(estimate: float, lower: float, upper: float) -> str:
    if np.isnan(estimate):
        return "not estimable"
    middle, low, high = map(_three_figures, (estimate, lower, upper))
    return (
        f"{middle} (no interval)"
        if np.isnan([lower, upper]).all()
        else f"{middle} ({low} to {high})"
    )
