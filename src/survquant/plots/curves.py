"""Curves over time by group: survival, incidence, cumulative hazard or predictions."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from survquant.arrays import Floats
from survquant.errors import InputError
from survquant.plots.finish import (
    LETTER_INCHES,
    ROW_INCHES,
    Finish,
    draw_notes,
    lay_out,
    place_legends,
    read_limits,
    words,
)
from survquant.plots.style import (
    BAND_OPACITY,
    FONT_SIZE,
    GUIDE,
    add_note,
    line_style,
    literal,
    new_figure,
    tidy,
)

MOST_GROUPS = 28
_RESOLUTION = 2_000
_MOST_MARKS = 400
_MOST_INSIDE = 6
_MOST_LETTERS = 40

AtRisk = Callable[[Floats], Floats]


def plot_curves(
    table: pd.DataFrame,
    *,
    xlabel: str = "Time",
    ylabel: str = "Survival probability",
    legend_title: str = "",
    at_risk: AtRisk | None = None,
    weighted: bool = False,
    guides: Sequence[tuple[float, float]] = (),
    steps: bool = True,
    probability: bool = True,
    log_log: bool = False,
    until: float | None = None,
    panel: str | None = None,
    names: Mapping[Hashable, str] | None = None,
    notes: Mapping[str | None, Sequence[str]] | None = None,
    finish: Finish | None = None,
) -> Figure:
    """Draw a tidy table of curves.

    Args:
        table: The columns `time` and `estimate`, in order of time within each `group` and from
            the curve's starting point. `group` is optional; so are `lower` and `upper`, which
            draw a band, and `censored`, which draws a mark where it is positive.
        xlabel: The name of the time axis.
        ylabel: The name of the estimate.
        legend_title: What the groups are.
        at_risk: Given times, returns the numbers at risk with one row for each group.
        weighted: Whether those numbers are sums of sampling weights.
        guides: Points (time, estimate) to join to both axes.
        steps: Hold each value until the next time, rather than join the points.
        probability: Whether the estimates lie between 0 and 1.
        log_log: Draw log(−log estimate) against time on a logarithmic axis.
        until: Where the time axis ends.
        panel: A column whose values each get a panel.
        names: The words for each group, if not its own label.
        notes: Lines to write in each panel, by its value. Those under None are for the figure.
        finish: The user's choices of words, axes and size.
    """
    finish, notes = finish or Finish(), notes or {}
    if (limits := read_limits("xlim", finish.xlim)) is not None and until is not None:
        raise InputError("Give until= or xlim=, not both.")
    until = until if limits is None else limits[1]
    if "group" not in table:
        table = table.assign(group="all")
    groups = table["group"].unique().tolist()
    if len(groups) > MOST_GROUPS:
        raise InputError(
            f"A plot can tell {MOST_GROUPS} curves apart, not {len(groups):,}. "
            "Combine groups, for example with cut() or quantile_groups()."
        )
    if log_log:
        table, ylabel, probability = _log_log(table), "log(−log survival)", False
    if until is not None and not until > table["time"].min():
        raise InputError(
            f"The time axis must end later than the start of the curves, not at {until!r}. "
            "Change until or xlim."
        )
    if "censored" in table and (table["censored"] > 0).sum() > _MOST_MARKS * _count(table, panel):
        table = table.drop(columns="censored")  # the marks would merge and hide the curves
    parts = _split(table, panel) if panel else [("", table)]
    labels = [literal((names or {}).get(group, group), _MOST_LETTERS) for group in groups]
    label_inches = LETTER_INCHES * max(map(len, labels))
    margin = max(label_inches - 0.8, 0) * bool(at_risk) * min(len(parts), 2)
    margin += (label_inches + 0.6) * (len(groups) > _MOST_INSIDE) * -(-len(groups) // 16)
    figure, cells = _layout(len(parts), len(groups) if at_risk else 0, margin, finish.inches())
    for (name, part), (axes, below) in zip(parts, cells, strict=True):
        if log_log:
            _log_time(axes)
        for group, curve in _split(part, "group"):
            at = groups.index(group)
            _draw(axes, _visible(curve, until, log_log), labels[at], line_style(at), steps)
        _frame(axes, table, until, probability)
        finish.set_axes(axes, xlabel, ylabel, probability=probability)
        if panel:
            axes.set_title(literal(f"{panel.capitalize()}: {name}"), fontsize=FONT_SIZE + 1)
        _draw_guides(axes, guides)
        if at_risk and below:
            _draw_at_risk(below, axes, labels, at_risk, weighted)
    if finish.title:
        figure.suptitle(words(finish.title), fontsize=FONT_SIZE + 2)
    by_panel = [list(notes.get(str(name), ())) for name, _ in parts]
    if len(parts) == 1:
        by_panel[0] += notes.get(None, ())
    elif notes.get(None):
        figure.supxlabel(words("\n".join(notes[None])), fontsize=FONT_SIZE)
    legend_title = words(finish.legend_title, legend_title)
    _write_inside(figure, [axes for axes, _ in cells], by_panel, legend_title, labels)
    return figure


@dataclass(frozen=True)
class CurvePanel:
    """Survival curves as `plot_curves` takes them, with each group's short and full name."""

    title: str
    table: pd.DataFrame
    at_risk: AtRisk
    names: Sequence[str]
    keys: Sequence[str]


def plot_curve_panels(
    panels: Sequence[CurvePanel], xlabel: str, note: str, *, weighted: bool, ylabel: str
) -> Figure:
    """Draw one cohort several times, divided into other groups in each panel."""
    most = max(len(panel.names) for panel in panels)
    size = (8.0, 3.3 * -(-len(panels) // 2)) if len(panels) > 1 else None
    figure, cells = _layout(len(panels), most, 0, size)
    everything = pd.concat([panel.table for panel in panels])
    least = everything["estimate"].min()
    for panel, (axes, below) in zip(panels, cells, strict=True):
        table = panel.table
        if (table["censored"] > 0).sum() > _MOST_MARKS:
            table = table.drop(columns="censored")
        for at, (_, curve) in enumerate(_split(table, "group")):
            _draw(
                axes,
                _visible(curve, None, False),
                literal(panel.keys[at]),
                line_style(at),
                steps=True,
            )
        _frame(axes, everything, None, probability=True)
        if least > 0.5:  # with rare events, a full axis would hide the gaps
            room = 1.3 * (1 - least) or 1
            axes.set_ylim(1 - room, 1 + 0.02 * room)
        axes.set(xlabel=literal(xlabel), ylabel=literal(ylabel))
        axes.set_title(literal(panel.title, 44), fontsize=FONT_SIZE + 1)
        assert below is not None
        _draw_at_risk(
            below,
            axes,
            [literal(name, _MOST_LETTERS) for name in panel.names],
            panel.at_risk,
            weighted,
        )
    place_legends(add_note(figure, note), [axes for axes, _ in cells])
    return figure


def _write_inside(
    figure: Figure, panels: list[Axes], notes: list[list[str]], title: str, labels: list[str]
) -> None:
    """Draw each panel's notes, and the legend in the first panel, clear of each other."""
    has_legend, is_inside = len(labels) > 1, len(labels) <= _MOST_INSIDE
    if has_legend:
        _draw_legend(panels[0], title, len(labels), alone=len(panels) == 1)
    if not any(notes):
        return
    lay_out(figure)
    for axes, lines in zip(panels, notes, strict=True):
        legend = [title, *labels] if has_legend and is_inside and axes is panels[0] else []
        draw_notes(axes, lines, legend)


def _split(table: pd.DataFrame, column: str) -> list[tuple[Hashable, pd.DataFrame]]:
    return list(table.groupby(column, sort=False, observed=True))


def _count(table: pd.DataFrame, panel: str | None) -> int:
    return table["group"].nunique() * (table[panel].nunique() if panel else 1)


def _log_log(table: pd.DataFrame) -> pd.DataFrame:
    table = table[(table["time"] > 0) & table["estimate"].between(0, 1, inclusive="neither")]
    if table.empty:
        raise InputError("A log(−log) plot needs a survival between 0 and 1 at a positive time.")
    with np.errstate(divide="ignore"):
        columns = [name for name in ("estimate", "lower", "upper") if name in table]
        return table.assign(**{name: np.log(-np.log(table[name])) for name in columns})


def _log_time(axes: Axes) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _layout(
    panels: int, risk_rows: int, margin: float, size: tuple[float, float] | None
) -> tuple[Figure, list[tuple[Axes, Axes | None]]]:
    """Panels, two abreast, with room for numbers at risk and a margin in inches for labels."""
    columns, rows = min(panels, 2), -(-panels // 2)
    heights = [3.6 if panels == 1 else 2.9] + [ROW_INCHES * risk_rows] * bool(risk_rows)
    width = margin + (6.5 if panels == 1 else 9.0)
    width, height = size or (width, rows * (sum(heights) + 0.3 * len(heights)))
    # The numbers at risk need the same room in a figure of any height.
    heights[0] = max(height / rows - sum(heights[1:]) - 0.3 * len(heights), 0.5)
    figure = new_figure(width, height)
    grid = figure.add_gridspec(rows * len(heights), columns, height_ratios=heights * rows)
    cells: list[tuple[Axes, Axes | None]] = []
    for at in range(panels):
        row, column = at // columns * len(heights), at % columns
        axes = tidy(figure.add_subplot(grid[row, column]))
        cells.append((axes, figure.add_subplot(grid[row + 1, column]) if risk_rows else None))
    return figure, cells


def _visible(curve: pd.DataFrame, until: float | None, log_time: bool) -> pd.DataFrame:
    """The rows that make a difference at print resolution."""
    if until is not None:
        curve = curve.iloc[: np.searchsorted(curve["time"], until, "right") + 1]
    if len(curve) <= 2 * _RESOLUTION:
        return curve
    time = curve["time"].to_numpy()
    moves = _moves(np.log(time) if log_time else time) | _moves(curve["estimate"].to_numpy())
    kept = np.append(moves, True) | np.append(True, moves)
    return curve[kept | (curve["censored"].to_numpy() > 0 if "censored" in curve else False)]


def _moves(values: Floats) -> np.ndarray:
    """Whether each value is in another cell of a regular grid than the one before."""
    span = np.fmax.reduce(values) - np.fmin.reduce(values)
    return np.diff(np.floor(values / (span or 1) * _RESOLUTION)) != 0


def _draw(axes: Axes, curve: pd.DataFrame, label: str, style: dict[str, str], steps: bool) -> None:
    time, estimate = curve["time"].to_numpy(), curve["estimate"].to_numpy()
    colour = style["color"]
    if "lower" in curve and "upper" in curve:
        lower, upper = (curve[side].to_numpy() for side in ("lower", "upper"))
        edges = time
        if steps:  # drawn out by hand, so that a NaN does not take the step before it along
            edges, lower, upper = time.repeat(2)[1:], lower.repeat(2)[:-1], upper.repeat(2)[:-1]
        axes.fill_between(edges, lower, upper, color=colour, alpha=BAND_OPACITY, linewidth=0)
    drawstyle = "steps-post" if steps else "default"
    (line,) = axes.plot(time, estimate, label=label, linewidth=1.4, drawstyle=drawstyle)
    line.set(**style)
    if "censored" in curve:
        marked = curve["censored"].to_numpy() > 0
        axes.plot(time[marked], estimate[marked], "|", color=colour, markersize=5, mew=0.8)


def _frame(axes: Axes, table: pd.DataFrame, until: float | None, probability: bool) -> None:
    """Set limits that all panels share."""
    start, end = table["time"].min(), table["time"].max()
    if axes.get_xscale() == "log":
        axes.set_xlim(right=until)
        if end < 100 * start:
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        return
    end = end + 0.02 * ((end - start) or 1) if until is None else until
    axes.set_xlim(start, end)
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 2.5, 5, 10]))
    if probability:
        highest = table.filter(["estimate", "upper"]).max().max()
        axes.set_ylim(0, 1.02 * (min(1.0, 1.05 * highest) if highest > 0 else 1.0))
    elif table["estimate"].min() >= 0:
        axes.set_ylim(bottom=0)


def _draw_guides(axes: Axes, guides: Sequence[tuple[float, float]]) -> None:
    left, bottom = axes.get_xlim()[0], axes.get_ylim()[0]
    reached = [(time, height) for time, height in guides if np.isfinite(time)]
    furthest = {height: time for time, height in sorted(reached)}
    lines = [([time, time], [bottom, height]) for time, height in reached]
    lines += [([left, time], [height, height]) for height, time in furthest.items()]
    for times, heights in lines:
        axes.plot(times, heights, ":", color=GUIDE, linewidth=0.8, zorder=1)


def _draw_legend(axes: Axes, title: str, count: int, *, alone: bool) -> None:
    """Put a short legend where the curves leave room, and a long one beside them."""
    legend = axes.legend if count <= _MOST_INSIDE or alone else axes.figure.legend
    if count <= _MOST_INSIDE:
        place: dict = {"loc": "best"}
    elif alone:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": -(-count // 16)}
    else:
        place = {"loc": "outside right upper"}
    legend(
        *axes.get_legend_handles_labels(),
        title=title or None,
        frameon=False,
        fontsize=FONT_SIZE,
        title_fontsize=FONT_SIZE,
        alignment="left",
        **place,
    )


def _draw_at_risk(
    below: Axes, axes: Axes, groups: list[str], at_risk: AtRisk, weighted: bool
) -> None:
    start, end = axes.get_xlim()
    slack = 1e-9 * (end - start)
    ticks = np.array([tick for tick in axes.get_xticks() if start - slack <= tick <= end + slack])
    below.set_xscale(axes.get_xscale())
    below.set(xlim=(start, end), ylim=(len(groups) - 0.5, -0.5))
    title = "Weighted number at risk" if weighted else "Number at risk"
    below.set_title(title, loc="left", fontsize=FONT_SIZE, fontweight="bold", pad=4)
    below.set_axis_off()
    counts = at_risk(ticks)
    clearance = 8 + 2.8 * len(f"{counts.max(initial=0):,.0f}")
    for row, (group, numbers) in enumerate(zip(groups, counts, strict=True)):
        for tick, number in zip(ticks, numbers, strict=True):
            below.text(tick, row, f"{number:,.0f}", ha="center", va="center", fontsize=FONT_SIZE)
        if len(groups) > 1:
            below.annotate(
                group,
                (start, row),
                xytext=(-clearance, 0),
                textcoords="offset points",
                ha="right",
                va="center",
                fontsize=FONT_SIZE,
                color=line_style(row)["color"],
                annotation_clip=False,
            )
