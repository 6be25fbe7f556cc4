"""A forest plot with columns of text beside it, for subgroups and analysis sets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from survquant.errors import InputError
from survquant.plots.forest import draw_intervals, set_frame, write_beside
from survquant.plots.style import literal, new_figure

MAX_LINES = 150
_LETTER_INCHES = 0.068
_PLOT_INCHES = 3.0
_END_LETTERS = 22


@dataclass(frozen=True)
class Line:
    """A row of the plot. One with no `interval` is a heading.

    Attributes:
        interval: The estimate and its two limits.
        cells: Its text in the columns on the right.
    """

    label: str
    interval: Sequence[float] = ()
    cells: Sequence[str] = ()


def _inches(text: str) -> float:
    """About how wide a text is. Trials' files write many values in capitals, which are wider."""
    return _LETTER_INCHES * (len(text) + 0.3 * sum(map(str.isupper, text)))


def _both_ends(label: str) -> str:
    """A long label loses its middle, since it starts with a subgroup and may end with an arm."""
    is_long = len(label) > 2 * _END_LETTERS + 1
    return f"{label[:_END_LETTERS]}…{label[-_END_LETTERS:]}" if is_long else label


def plot_effects(
    lines: Sequence[Line], xlabel: str, *, ratios: bool, headings: Sequence[str]
) -> Figure:
    """Draw each line's interval, on a logarithmic axis if they are `ratios`."""
    if len(lines) > MAX_LINES:
        raise InputError(f"A forest plot holds at most {MAX_LINES} lines, not {len(lines):,}.")
    labels = [literal(_both_ends(line.label)) for line in lines]
    columns = [
        [literal(heading), *(literal(line.cells[at]) if line.cells else "" for line in lines)]
        for at, heading in enumerate(headings)
    ]
    left, *right = (0.3 + max(map(_inches, texts)) for texts in [labels, *columns])
    width = max(left + _PLOT_INCHES + sum(right), 6.5)
    above, below = 0.35, 0.55
    height = above + below + len(lines) * 0.24
    figure = new_figure(width, height)
    figure.set_layout_engine("none")
    inches = width - left - sum(right) - 0.15
    box = (left / width, below / height, inches / width, 1 - (above + below) / height)
    axes = figure.add_axes(box)
    values = np.array([line.interval or [np.nan] * 3 for line in lines]).reshape(-1, 3)
    drawable = np.isfinite(values) & ((values > 1e-3) & (values < 1e3) if ratios else True)
    set_frame(axes, values[drawable], len(lines), literal(xlabel), ratios)
    low, high = axes.get_xlim()
    rows = np.flatnonzero((low <= values[:, 0]) & (values[:, 0] <= high))
    # A single missing limit leaves that side open.
    missing = np.isnan(values)
    values = np.where(missing & (missing.sum(axis=1) == 1)[:, None], [np.nan, low, high], values)
    draw_intervals(axes, rows, values[rows])
    for row, (line, label) in enumerate(zip(lines, labels, strict=True)):
        indent = 0.2 if line.interval and not all(other.interval for other in lines[:row]) else 0.05
        write_beside(axes, (indent - left) / inches, row, label, bold=not line.interval)
    for start, column in zip(np.cumsum([0.2, *right]), columns, strict=False):
        for row, text in enumerate(column, start=-1):
            write_beside(axes, 1 + start / inches, row - 0.1 * (row < 0), text, bold=row < 0)
    return figure
