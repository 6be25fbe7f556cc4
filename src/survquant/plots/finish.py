"""What a journal asks of a figure of curves: its words, axes and size, and notes inside it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnchoredText
from matplotlib.ticker import FixedLocator, PercentFormatter
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike

from survquant.data.arguments import read_numbers
from survquant.errors import InputError
from survquant.plots.style import FONT_SIZE, GUIDE, literal

LETTER_INCHES = 0.07
ROW_INCHES = 0.19
MOST_TICKS = 50
_MOST_INCHES = 40
_KEY_INCHES = 0.4  # the sample of a line in a legend
_LONGEST_TEXT = 120
_CORNERS = ("lower left", "upper right", "upper left", "lower right")


@dataclass(frozen=True)
class Finish:
    """The user's choices, which `Finishing` in `curves` describes. None keeps the default."""

    title: str | None = None
    xlabel: str | None = None
    ylabel: str | None = None
    legend_title: str | None = None
    xticks: ArrayLike | None = None
    yticks: ArrayLike | None = None
    xlim: ArrayLike | None = None
    ylim: ArrayLike | None = None
    percent: bool = False
    size: ArrayLike | None = None

    def inches(self) -> tuple[float, float] | None:
        if self.size is None:
            return None
        sides = read_numbers("size", self.size)
        if len(sides) != 2 or sides.min() < 2 or sides.max() > _MOST_INCHES:
            raise InputError(f"size= takes a width and a height, of 2 to {_MOST_INCHES} inches.")
        return float(sides[0]), float(sides[1])

    def set_axes(self, axes: Axes, xlabel: str, ylabel: str, *, probability: bool) -> None:
        """Apply the choices to a panel that has its default limits."""
        if self.percent and not probability:
            raise InputError("percent= applies only to curves of probabilities.")
        if (limits := read_limits("xlim", self.xlim)) is not None:
            if axes.get_xscale() == "log" and limits[0] <= 0:
                raise InputError("On a logarithmic axis, xlim= must start above zero.")
            axes.set_xlim(limits)
        if (limits := read_limits("ylim", self.ylim)) is not None:
            if probability and limits[1] > 1.5:
                raise InputError("ylim= takes shares, such as 0.5 and 1, also with percent=.")
            # A curve that runs along the top of the panel would lose half of its width.
            axes.set_ylim(limits[0], limits[1] + 0.02 * (limits[1] - limits[0]))
        _set_ticks(axes.xaxis, "xticks", self.xticks)
        _set_ticks(axes.yaxis, "yticks", self.yticks)
        if self.percent:
            axes.yaxis.set_major_formatter(PercentFormatter(1, symbol=None))
            ylabel = f"{ylabel.removesuffix(' probability')} (%)"
        axes.set_xlabel(words(self.xlabel, xlabel))
        axes.set_ylabel(words(self.ylabel, ylabel))


def words(chosen: str | None, default: str = "") -> str:
    """The user's text, which may be empty or have several lines, or else the default."""
    lines = str(default if chosen is None else chosen).splitlines()
    return "\n".join(literal(line, _LONGEST_TEXT) for line in lines)


def read_limits(option: str, limits: ArrayLike | None) -> tuple[float, float] | None:
    if limits is None:
        return None
    ends = read_numbers(option, limits)
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise InputError(f"{option}= takes two numbers, the lower one first, not {limits!r}.")
    return float(ends[0]), float(ends[1])


def _set_ticks(axis: Axis, option: str, ticks: ArrayLike | None) -> None:
    if ticks is None:
        return
    places, (start, end) = np.unique(read_numbers(option, ticks)), axis.get_view_interval()
    if np.ndim(ticks) == 0:
        step = places[0]
        if not (end - start) / MOST_TICKS <= step:
            raise InputError(
                f"{option}= must be a spacing of at least {(end - start) / MOST_TICKS:.2g}, for an "
                f"axis from {start:.4g} to {end:.4g}."
            )
        places = step * np.arange(np.ceil(start / step - 1e-9), np.floor(end / step + 1e-9) + 1)
    elif len(places) > MOST_TICKS:
        raise InputError(f"{option}= may list at most {MOST_TICKS} ticks.")
    axis.set_major_locator(FixedLocator(places.tolist()))


def lay_out(figure: Figure) -> None:
    """Settle the panels' sizes, which say how much room their corners have."""
    with warnings.catch_warnings():  # Whether a font lacks a letter matters only in the saved file.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        figure.draw_without_rendering()


def _inches(axes: Axes) -> Bbox:
    return axes.get_window_extent().transformed(axes.figure.dpi_scale_trans.inverted())


def _free_corners(axes: Axes, lines: Sequence[str], margin: float = 0.0) -> dict[Any, Bbox]:
    """The corners where a block of text, with a margin in inches beside it, meets no curve.

    Those that cover the fewest confidence bands and guides come first.
    """
    panel = _inches(axes)
    width = (0.92 * LETTER_INCHES * max(map(len, lines)) + 0.15 + margin) / panel.width
    height = (0.85 * ROW_INCHES * len(lines) + 0.15) / panel.height
    if max(width, height) > 1:
        return {}
    to_panel = axes.transScale + axes.transLimits
    curves = [line.get_path() for line in axes.lines if not str(line.get_label()).startswith("_")]
    guides = [line.get_path() for line in axes.lines if line.get_color() == GUIDE]
    bands = [path for band in axes.collections for path in band.get_paths()]
    covered, boxes = {}, {}
    for corner in _CORNERS:
        left, bottom = (1 - width) * ("right" in corner), (1 - height) * ("upper" in corner)
        box = Bbox.from_bounds(left, bottom, width, height).transformed(to_panel.inverted())
        boxes[corner] = box
        if not any(path.intersects_bbox(box, filled=False) for path in curves):
            covered[corner] = sum(path.intersects_bbox(box, False) for path in bands + guides)
    return {corner: boxes[corner] for corner in sorted(covered, key=covered.__getitem__)}


def place_legends(figure: Figure, panels: Sequence[Axes]) -> None:
    """Draw each panel's legend in a corner that no curve enters.

    If some panel has none, all stand under the titles, and the figure grows to hold them.
    """
    lay_out(figure)
    style: dict[str, Any] = {"frameon": False, "fontsize": FONT_SIZE - 1}
    labels = [axes.get_legend_handles_labels()[1] for axes in panels]
    corners = [_free_corners(*pair, _KEY_INCHES) for pair in zip(panels, labels, strict=True)]
    if all(corners):
        for axes, free in zip(panels, corners, strict=True):
            axes.legend(loc=next(iter(free)), **style)
        return
    widest = LETTER_INCHES * max(len(label) for own in labels for label in own) + _KEY_INCHES
    columns = 2 if 2 * widest < _inches(panels[0]).width else 1
    points = 1.5 * style["fontsize"] * -(-max(map(len, labels)) // columns)
    for axes in panels:
        axes.legend(
            loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns, borderaxespad=0, **style
        )
        axes.set_title(axes.get_title(), fontsize=axes.title.get_fontsize(), pad=8 + points)
    rows = len({round(_inches(axes).y0, 2) for axes in panels})
    figure.set_figheight(figure.get_figheight() + rows * points / 72)


def draw_notes(axes: Axes, lines: Sequence[str], legend_lines: Sequence[str]) -> None:
    """Write notes in a free corner that leaves another for the legend, or else above the panel."""
    if not (text := words("\n".join(lines))):
        return
    legend = axes.get_legend()
    for_legend = _free_corners(axes, legend_lines, _KEY_INCHES) if legend_lines else {}
    for corner, box in _free_corners(axes, text.splitlines()).items():
        clear = [other for other, room in for_legend.items() if not room.overlaps(box)]
        if clear and legend is not None:
            legend.set_loc(clear[0])
        if clear or not legend_lines:
            style = {"size": FONT_SIZE}
            axes.add_artist(AnchoredText(text, corner, prop=style, frameon=False, pad=0.2))
            return
    heading = "\n".join(filter(None, [axes.get_title(), text]))
    axes.set_title("")
    axes.set_title(heading, loc="left", fontsize=FONT_SIZE)
