"""Figures of markers that were selected, which say so on their face."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from survquant.plots.forest import plot_forest
from survquant.plots.quantile import plot_coefficients
from survquant.plots.style import add_note

_ENDS = ["estimate", "lower", "upper"]


def plot_selected(
    table: pd.DataFrame, base: float | None, xlabel: str, note: str, level: float = 0.95
) -> Figure:
    """A forest plot of a table with a `label` and any `tau`. Logarithms to `base` become ratios."""
    table = table.reset_index(drop=True)
    if base is not None:
        with np.errstate(over="ignore"):
            table[_ENDS] = base ** table[_ENDS]
    if "tau" in table:
        table["group"] = [f"τ = {tau:g}" for tau in table["tau"]]
    return add_note(plot_forest(table, xlabel=xlabel, ratios=base is not None, level=level), note)


def plot_by_percentile(tables: Mapping[str, pd.DataFrame], response: str, note: str) -> Figure:
    """A panel for each marker's table from `with_band`, under its title."""
    table = pd.concat(rows.assign(term=title) for title, rows in tables.items())
    figure = plot_coefficients(table, {title: title for title in tables}, {}, response, 0.95)
    for axes, rows in zip(figure.axes, tables.values(), strict=True):
        # The last percentiles' bands can be so wide that the estimates would look level.
        widths = (rows["upper"] - rows["lower"]).to_numpy()
        if len(widths := widths[np.isfinite(widths)]):
            spots, (low, high) = np.append(rows["estimate"].dropna(), 0), axes.get_ylim()
            room = max(1.5 * np.median(widths), 0.1 * np.ptp(spots))
            if room:
                axes.set_ylim(max(low, spots.min() - room), min(high, spots.max() + room))
    gaps = " There is no band where too few events support one." * bool(table["lower"].isna().any())
    return add_note(figure, note + gaps)
