"""The figures that only a report has. Every reproduce.py calls these, so their arguments stay."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from survquant.errors import InputError
from survquant.plots.forest import plot_forest
from survquant.plots.quantile import plot_coefficients, with_band
from survquant.plots.style import FONT_SIZE, label_panels, literal, wrapped
from survquant.quantile.fit import QuantileFit
from survquant.quantile.implied import implied_effects
from survquant.quantile.model import plotted_taus

BESIDE_TEXT = (4.4, 3.5)  # inches
_WIDE = 7


@dataclass(frozen=True, eq=False)
class PercentileEffects:
    """What the coefficient plot draws, computed once for all of a report's figures."""

    table: pd.DataFrame
    overlays: dict[str, pd.DataFrame]

    def plot(
        self,
        titles: Mapping[str, str],
        ylabel: str,
        turned: Collection[str] = (),
        *,
        one_scale: bool = False,
    ) -> Figure:
        """A panel for each coefficient in `titles`. Those `turned` compare the other way round."""
        figure = plot_coefficients(self.table, titles, self.overlays, "", 0.95)
        _finish_panels(figure, titles, turned)
        if one_scale:
            ends = [end for axes in figure.axes for end in axes.get_ylim()]
            for axes in figure.axes:
                axes.set_ylim(min(ends), max(ends))
        figure.legends.clear()
        if len(titles) == 1:
            figure.set_size_inches(BESIDE_TEXT)
        columns = 4 if figure.get_figwidth() > _WIDE else 2
        return label_panels(figure, figure.axes, literal(ylabel), columns)


def percentile_effects(fit: QuantileFit, *, cox: Any, fill: bool = True) -> PercentileEffects:
    """A fit's effects, with those that a Cox model implies if `cox` is True or is that model.

    `fill` adds taus to a fit that has few, which repeats the bootstrap.
    """
    fit = fit.at(plotted_taus(fit.taus, fit.model.usable_range)) if fill else fit
    fitted = None if isinstance(cox, bool) else cox
    overlays = dict([] if cox is False else [implied_effects(fit.model, "cox", fit.taus, fitted)])
    return PercentileEffects(with_band(fit.table, 0.95), overlays)


def hazard_ratios(
    fits: Mapping[str, Any], titles: Mapping[str, str], turned: Collection[str] = ()
) -> Figure:
    """A forest plot of the coefficients in `titles`, with a marker for each model."""
    table = pd.concat(fit.table().assign(group=name) for name, fit in fits.items())
    table = table[table["term"].isin(list(titles))]
    ends, is_turned = table[["estimate", "lower", "upper"]].to_numpy(), table["term"].isin(turned)
    with np.errstate(over="ignore"):
        ratios = np.exp(np.where(is_turned.to_numpy()[:, None], -ends[:, [0, 2, 1]], ends))
    rows = pd.DataFrame(ratios, table.index, ["estimate", "lower", "upper"])
    rows["label"] = table["term"].map(titles)
    return plot_forest(rows.assign(group=table["group"]) if len(fits) > 1 else rows)


def dose_response(curve: Any, xlabel: str, ylabel: str) -> Figure:
    """A dose-response curve's own plot, with titles for its axes."""
    figure = curve.plot()
    for axes in figure.axes:
        axes.set_xlabel(literal(xlabel))
    figure.legends.clear()
    if is_alone := len(figure.axes) == 1:
        figure.set_size_inches(BESIDE_TEXT)
    return label_panels(figure, figure.axes, literal(ylabel), 2 if is_alone else 3)


def schoenfeld(
    cox: Any, titles: Mapping[str, str], xlabel: str, turned: Collection[str] = ()
) -> Figure:
    """The scaled Schoenfeld residuals of the coefficients in `titles`."""
    finite = {name: to for name, to in titles.items() if np.isfinite(cox.coefficients[name])}
    if not finite:
        raise InputError("The coefficient is not finite, so there is nothing to draw.")
    figure = cox.plot_schoenfeld(terms=list(finite))
    _finish_panels(figure, finite, turned)
    figure.supxlabel(literal(xlabel), fontsize=FONT_SIZE + 1)
    return figure


def _finish_panels(figure: Figure, titles: Mapping[str, str], turned: Collection[str]) -> None:
    width = {1: 50, 2: 34, 4: 34}.get(len(titles), 28)
    for axes, (name, title) in zip(figure.axes, titles.items(), strict=True):
        axes.title.set_text(wrapped(title, width, 3))
        if name in turned:
            _change_sign(axes)


def _change_sign(axes: Axes) -> None:
    low, high = axes.get_ylim()
    for line in axes.lines:
        line.set_ydata(np.negative(line.get_ydata()))
    for band in axes.collections:
        for path in band.get_paths():
            path.vertices = np.multiply(path.vertices, [1, -1])
    axes.set_ylim(-high, -low)
