"""Diagnostic plots for the Cox family."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from survquant.arrays import Bools, Floats
from survquant.errors import InputError
from survquant.plots.style import (
    BAND_OPACITY,
    COLOURS,
    FONT_SIZE,
    GUIDE,
    line_style,
    literal,
    new_figure,
    panels,
    tidy,
    wrapped,
)

MOST_PANELS = 60
_MOST_POINTS = 2_000
_SMOOTH_DEGREE = 3

Words = Callable[[str], str]  # the title for a coefficient


def plot_schoenfeld(
    residuals: pd.DataFrame,
    *,
    times: Floats,
    positions: Floats,
    weights: Floats,
    coefficients: pd.Series,
    xlabel: str,
    words: Words = str,
) -> Figure:
    """Each column against `positions`, on an axis labelled with the matching `times`."""
    figure, drawn = _panels(residuals, words)
    order = np.argsort(positions)
    spots = np.linspace(positions.min(), positions.max(), 5)
    ticks = np.unique([float(f"{t:.2g}") for t in np.interp(spots, positions[order], times[order])])
    order = np.argsort(times)
    places = np.interp(ticks, times[order], positions[order])
    for axes, name, values in drawn:
        _scatter(axes, positions, values, color=GUIDE)
        axes.axhline(coefficients[name], color=COLOURS[1], linestyle="--", label="Constant effect")
        _smooth(axes, positions, values, weights)
        axes.set_xticks(places, [f"{tick:g}" for tick in ticks])
    return _finish(figure, xlabel, "Log hazard ratio")


def plot_deviance(covariate: Floats, deviance: Floats, event: Bools, *, xlabel: str) -> Figure:
    """Residuals against a covariate. Rows in which it is missing are left out."""
    known = np.isfinite(covariate) & np.isfinite(deviance)
    if not known.any():
        raise InputError(
            f"{xlabel!r} has no value for any row of the fit. Give it the data's index."
        )
    figure = new_figure()
    axes = tidy(figure.add_subplot())
    axes.axhline(0, color=GUIDE, linewidth=0.8)
    _scatter_by_status(axes, covariate[known], deviance[known], event[known])
    _smooth(axes, covariate[known], deviance[known], np.ones(known.sum()))
    return _finish(figure, xlabel, "Deviance residual")


def plot_influence(
    dfbeta: pd.DataFrame, time: Floats, event: Bools, *, xlabel: str, words: Words = str
) -> Figure:
    """The size of each column against time, with the least-squares line."""
    figure, drawn = _panels(dfbeta.abs(), words)
    centred, ends = time - time.mean(), np.array([time.min(), time.max()])
    for axes, _, values in drawn:
        slope = centred @ values / (centred @ centred) if np.ptp(time) else 0.0
        _scatter_by_status(axes, time, values, event)
        axes.plot(ends, values.mean() + slope * (ends - time.mean()), COLOURS[0], label="Trend")
        axes.set_title(f"{axes.get_title()}\n(slope {slope:.2g})", fontsize=FONT_SIZE + 1)
    return _finish(figure, xlabel, "|dfbeta|")


def plot_weights(table: pd.DataFrame, *, xlabel: str) -> Figure:
    """The columns `weight` against `time`, for each `weighting`."""
    figure = new_figure()
    axes = tidy(figure.add_subplot())
    axes.axhline(1, color=GUIDE, linewidth=0.8, label="Ordinary Cox")
    for at, (name, rows) in enumerate(table.groupby("weighting", sort=False)):
        shown = rows.iloc[_thinned(len(rows))]
        style = line_style(at) | {"label": name, "marker": "." if len(rows) < 30 else ""}
        axes.plot(shown["time"], shown["weight"], **style)  # type: ignore[arg-type]
    axes.set_ylim(bottom=0)
    return _finish(figure, xlabel, "Normalised weight of the risk set")


def _panels(table: pd.DataFrame, words: Words) -> tuple[Figure, list[tuple[Axes, str, Floats]]]:
    table = table.dropna(axis="columns")
    if table.shape[1] > MOST_PANELS:
        raise InputError(f"This plot takes {MOST_PANELS} coefficients. Draw residuals() yourself.")
    figure, grid = panels(table.shape[1])
    drawn = [(axes, name, table[name].to_numpy()) for axes, name in zip(grid, table, strict=True)]
    for axes, name, _ in drawn:
        title = wrapped(words(name), 32 if len(grid) > 1 else 70, 3)
        axes.set_title(title, fontsize=FONT_SIZE + 1)
    return figure, drawn


def _finish(figure: Figure, xlabel: str, ylabel: str) -> Figure:
    figure.supxlabel(literal(xlabel), fontsize=FONT_SIZE + 1)
    figure.supylabel(ylabel, fontsize=FONT_SIZE + 1)
    handles, names = figure.axes[0].get_legend_handles_labels()
    figure.legend(
        handles, names, loc="outside upper right", ncols=4, frameon=False, fontsize=FONT_SIZE
    )
    return figure


def _thinned(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, _MOST_POINTS)).round().astype(int)


def _scatter(
    axes: Axes, x: Floats, y: Floats, color: str, marker: str = ".", label: str = ""
) -> None:
    """Draw the points or, of very many, an even sample and the most extreme."""
    rows = _thinned(len(x))
    if len(rows) < len(x):
        rows = np.union1d(rows, np.argpartition(-np.abs(y - y.mean()), 50)[:50])
    axes.plot(x[rows], y[rows], marker, color=color, markersize=3.5, alpha=0.55, label=label)


def _scatter_by_status(axes: Axes, x: Floats, y: Floats, event: Bools) -> None:
    _scatter(axes, x[event], y[event], GUIDE, ".", "Event")
    if not event.all():
        _scatter(axes, x[~event], y[~event], COLOURS[1], "+", "No event")


def _smooth(axes: Axes, x: Floats, y: Floats, weights: Floats) -> None:
    """A least-squares cubic, with two standard errors on either side."""
    degree = min(_SMOOTH_DEGREE, len(np.unique(x)) - 1, len(x) - 2)
    if degree < 1:
        return
    grid, root = np.linspace(-1, 1, 100), np.sqrt(weights)
    basis = (
        np.polynomial.legendre.legvander(2 * (x - x.min()) / np.ptp(x) - 1, degree) * root[:, None]
    )
    inverse = np.linalg.pinv(basis.T @ basis)
    fit = inverse @ basis.T @ (y * root)
    parts = basis * (y * root - basis @ fit)[:, None] @ inverse
    along = np.polynomial.legendre.legvander(grid, degree)
    reach = 2 * np.sqrt(np.sum(along @ (parts.T @ parts) * along, axis=1).clip(0))
    points, curve = x.min() + (grid + 1) / 2 * np.ptp(x), along @ fit
    axes.fill_between(
        points, curve - reach, curve + reach, color=COLOURS[0], alpha=BAND_OPACITY, lw=0
    )
    axes.plot(points, curve, color=COLOURS[0], label="Smooth ± 2 SE")
