"""Plots of a screen's table. Points that would hide each other are drawn once, for speed."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import special

from survquant.arrays import Bools, Floats
from survquant.plots.style import (
    BAND_OPACITY,
    COLOURS,
    FONT_SIZE,
    GUIDE,
    literal,
    new_figure,
    panels,
    tidy,
)

Tables = Mapping[str, pd.DataFrame]
"""The table of each panel, by its title."""
Title = Callable[[pd.Series], str]
"""From a row of the table to its feature's name for a reader."""

_CELLS = 500
_MOST_VECTOR_POINTS = 2_000
_MOST_NAMED = 5
_MOST_COMBINATIONS = 15
_MOST_CHROMOSOME_LABELS = 40
_SMALLEST_P = 1e-300
_GENOME_WIDE = -np.log10(5e-8)
# A point is off the volcano plot's scale if it is this many times as far out as 90% of the points.
_FAR = 6
# A real hit should stand out, so −log₁₀ p is always on the scale up to _FAR times this.
_STRONG_EVIDENCE = 4
_FEWEST_TO_PIN = 10
_PALE = "#A6A6A6"
_EVIDENCE = "−log₁₀ p"


def volcano(tables: Tables, effect: str, rate: float, title: Title) -> Figure:
    """−log₁₀ p against the estimate. Features that pass the false-discovery rate are coloured.

    A few extreme points would squeeze the rest into a line, so they are triangles at the edge.
    """
    figure, grid = _titled(tables, columns=3, height=3.0)
    for axes, table in zip(grid, tables.values(), strict=True):
        estimate, evidence = table["estimate"].to_numpy(), _evidence(table)
        shown = ~np.isnan(estimate + evidence)
        x, y = _pinned(estimate, shown), _pinned(evidence, shown, _STRONG_EVIDENCE)
        beside, above = shown & (x != estimate), shown & (y != evidence)
        _dots(axes, x, y, _PALE)
        _mark_best(axes, table, x, y, rate, title)
        found = table["q_value"].to_numpy() <= rate
        for marker, off in {
            "<": beside & (x < 0),
            ">": beside & (x > 0),
            "^": above & ~beside,
        }.items():
            for colour, among in ((_PALE, off & ~found), (COLOURS[1], off & found)):
                if among.any():
                    _dots(axes, x[among], y[among], colour, marker)
        if count := np.count_nonzero(beside | above):
            _say(axes, f"▲ {count:,} off the scale", GUIDE, right=True)
        axes.set(xlabel=effect, ylabel=_EVIDENCE)
    return figure


def _pinned(values: Floats, shown: Bools, least: float = 0.0) -> Floats:
    """The values, with those that are far from the rest moved to just beyond the others."""
    sizes = np.abs(values[shown & np.isfinite(values)])
    if not len(sizes):
        return np.clip(values, -1, 1)
    bulk = np.quantile(sizes, 0.9, method="lower") if len(sizes) >= _FEWEST_TO_PIN else sizes.max()
    inside = sizes[sizes <= _FAR * (max(bulk, least) or np.inf)]
    edge = 1.15 * max(inside.max(), least) or 1.0
    return np.clip(values, -edge, edge)


def qq(tables: Tables, inflation: list[float]) -> Figure:
    """Observed against expected p-values, with the 95% band of each for independent features."""
    figure, grid = _titled(tables, columns=3, height=3.0)
    for axes, table, factor in zip(grid, tables.values(), inflation, strict=True):
        observed = -np.sort(-_evidence(table)[table["p_value"].notna().to_numpy()])
        axes.set(xlabel=f"Expected {_EVIDENCE}", ylabel=f"Observed {_EVIDENCE}")
        if not (count := len(observed)):
            _say(axes, "No p-values")
            continue
        ranks = np.unique(np.geomspace(1, count, 150).round())
        band = -np.log10(special.betaincinv(ranks, count + 1 - ranks, [[0.025], [0.975]]))
        line = -np.log10((ranks - 0.5) / count)
        axes.fill_between(line, *band, color=GUIDE, alpha=BAND_OPACITY, linewidth=0)
        axes.plot(line, line, color=GUIDE, linewidth=0.8)
        _dots(axes, -np.log10((np.arange(count) + 0.5) / count), observed, COLOURS[0])
        _say(axes, f"Inflation factor {factor:.2f}")
    return figure


def manhattan(tables: Tables, rate: float, title: Title) -> Figure:
    """−log₁₀ p along the genome. Features without a position are left out.

    Variants get a line at the customary genome-wide level, p = 5e-8.
    """
    figure, grid = _titled(tables, columns=1, height=2.2)
    figure.set_figwidth(9)
    x, codes, middles = _along_genome(next(iter(tables.values())))
    for axes, table in zip(grid, tables.values(), strict=True):
        y = _evidence(table)
        for parity, colour in enumerate((COLOURS[0], _PALE)):
            _dots(axes, np.where(codes % 2 == parity, x, np.nan), y, colour)
        axes.margins(x=0.01)
        _mark_best(axes, table, x, y, rate, title)
        if "effect_allele" in table:
            axes.axhline(_GENOME_WIDE, color=GUIDE, linewidth=0.8, linestyle="--")
            axes.set_ylim(0, max(axes.get_ylim()[1], 1.2 * _GENOME_WIDE))
        shown = middles.nlargest(_MOST_CHROMOSOME_LABELS, "length")
        axes.set_xticks(shown["middle"], [literal(name, 8) for name in shown.index])
        axes.tick_params("x", length=0, labelsize=FONT_SIZE - 2)
        axes.set_ylabel(_EVIDENCE)
    grid[-1].set_xlabel("Chromosome")
    return figure


def overlap(members: pd.DataFrame, k: int) -> Figure:
    """An UpSet plot: for each set of percentiles, the features in the top `k` of just those."""
    counts = members.value_counts()
    shown = counts.head(_MOST_COMBINATIONS)
    marks = shown.index.to_frame().to_numpy(bool)
    figure = new_figure(6.5, 3.0 + 0.25 * members.shape[1])
    bars, dots = figure.subplots(2, sharex=True, height_ratios=[2.6, 0.25 * members.shape[1]])
    colours = [COLOURS[1] if row.sum() > 1 else COLOURS[0] for row in marks]
    drawn = tidy(bars).bar(range(len(shown)), shown.to_numpy(), 0.6, color=colours)
    bars.bar_label(drawn, fontsize=FONT_SIZE)
    bars.yaxis.set_major_locator(MaxNLocator(integer=True))
    bars.margins(y=0.1)
    bars.set_ylabel("Features")
    cut = f" ({len(shown)} of {len(counts)} combinations)" if len(shown) < len(counts) else ""
    bars.set_title(
        f"Overlap of each percentile’s top {k:,}{cut}", fontsize=FONT_SIZE + 1, loc="left"
    )
    for at, (row, colour) in enumerate(zip(marks, colours, strict=True)):
        dots.plot(np.full(len(row), at), range(len(row)), "o", color="#E3E3E3")
        dots.plot(np.full(row.sum(), at), np.flatnonzero(row), "o-", color=colour)
    tidy(dots).set_yticks(range(members.shape[1]), list(members.columns))
    dots.set(xticks=[], ylim=(members.shape[1] - 0.5, -0.5))
    dots.spines[:].set_visible(False)
    dots.tick_params(length=0)
    return figure


def comparison(table: pd.DataFrame, effect: str) -> Figure:
    """Weighted against ordinary Cox: the estimates, and how influence changes over time."""
    figure, (left, right) = panels(2, height=3.4)
    figure.set_figwidth(8)
    both = table[np.isfinite(table["estimate"]) & np.isfinite(table["cox_estimate"])]
    difference = both["estimate"] - both["cox_estimate"]
    _dots(
        left, (both["cox_estimate"] + difference / 2).to_numpy(), difference.to_numpy(), COLOURS[0]
    )
    if len(both) > 1:
        left.axhline(difference.mean(), color="black", linewidth=0.8, label="Mean")
        for limit, label in zip(
            difference.quantile([0.025, 0.975]), ("Middle 95%", None), strict=True
        ):
            left.axhline(limit, color="black", linewidth=0.8, linestyle="--", label=label)
        left.legend(fontsize=FONT_SIZE - 1, frameon=False, loc="upper left")
    left.set(xlabel="Mean of weighted and Cox", ylabel="Weighted − Cox")
    _dots(right, both["cox_dfbeta_slope"].to_numpy(), both["dfbeta_slope"].to_numpy(), COLOURS[0])
    right.axline((0, 0), slope=1, color="black", linewidth=0.8, label="Equal")
    right.legend(fontsize=FONT_SIZE - 1, frameon=False, loc="upper left")
    right.ticklabel_format(scilimits=(-2, 4))
    right.set(xlabel="Cox", ylabel="Weighted")
    for axes, title in ((left, effect), (right, "Slope of |dfbeta| against time")):
        axes.set_title(title, fontsize=FONT_SIZE + 1)
    return figure


def _titled(tables: Tables, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    figure, grid = panels(len(tables), columns, height)
    for axes, title in zip(grid, tables, strict=True):
        axes.set_title(title, fontsize=FONT_SIZE + 1)
    return figure, grid


def _evidence(table: pd.DataFrame) -> Floats:
    return -np.log10(np.maximum(table["p_value"].to_numpy(), _SMALLEST_P))


def _say(axes: Axes, words: str, colour: str = "black", *, right: bool = False) -> None:
    axes.annotate(
        words,
        (int(right), 1),
        (0 if right else 6, -2),
        "axes fraction",
        "offset points",
        va="top",
        ha="right" if right else "left",
        color=colour,
        fontsize=FONT_SIZE,
    )


def _dots(axes: Axes, x: Floats, y: Floats, colour: str, marker: str = "o") -> None:
    """Draw one point for each cell of a fine grid that has any."""
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite], y[finite]
    if len(x) > _MOST_VECTOR_POINTS:
        holders = np.full((_CELLS + 1, _CELLS + 1), -1)
        holders[_cells(x), _cells(y)] = np.arange(len(x))
        x, y = x[holders[holders >= 0]], y[holders[holders >= 0]]
    many = len(x) > _MOST_VECTOR_POINTS
    size = 2.5 if marker == "o" else 6
    axes.plot(x, y, marker, color=colour, markersize=size, mew=0, rasterized=many)


def _cells(values: Floats) -> np.ndarray:
    return ((values - values.min()) * (_CELLS / (np.ptp(values) or 1))).astype(np.intp)


def _mark_best(
    axes: Axes, table: pd.DataFrame, x: Floats, y: Floats, rate: float, title: Title
) -> None:
    """Colour the discoveries, and name the highest points where there is room."""
    drawn = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if not len(drawn):
        _say(axes, "Nothing to show")
        return
    found = drawn[table["q_value"].to_numpy()[drawn] <= rate]
    _dots(axes, x[found], y[found], COLOURS[1])
    axes.set_ylim(0, 1.25 * y[drawn].max() or 1)
    _say(axes, f"{len(found):,} with q ≤ {rate:g}", COLOURS[1])
    (left, right), top = axes.get_xlim(), axes.get_ylim()[1]
    p_values = table["p_value"].to_numpy()
    highest = drawn[
        np.argpartition(p_values[drawn], min(_MOST_NAMED, len(drawn) - 1))[:_MOST_NAMED]
    ]
    named: list[tuple[float, float]] = []
    for at in highest[np.argsort(p_values[highest])]:
        across, up = (x[at] - left) / (right - left), y[at] / top
        if all(abs(up - other[1]) > 0.05 or abs(across - other[0]) > 0.6 for other in named):
            named.append((across, up))
            axes.annotate(
                literal(title(table.iloc[at]), 26),
                (x[at], y[at]),
                (3 if across < 0.5 else -3, 1),
                textcoords="offset points",
                ha="left" if across < 0.5 else "right",
                fontsize=FONT_SIZE - 2,
            )


def _along_genome(table: pd.DataFrame) -> tuple[Floats, np.ndarray, pd.DataFrame]:
    """Each feature's place and chromosome's rank, and each chromosome's middle and length."""
    positions = table["position"].astype(float)
    extents = positions.groupby(table["chromosome"]).agg(["min", "max"]).dropna()
    extents = extents.loc[sorted(extents.index, key=_chromosome_order)]
    lengths = extents["max"] - extents["min"]
    room = lengths + max(lengths.sum() / 150, 1)
    starts = room.cumsum() - room
    codes = extents.index.get_indexer(table["chromosome"])
    shifts = np.append(starts - extents["min"], np.nan)
    middles = pd.DataFrame({"middle": starts + lengths / 2, "length": lengths})
    return positions.to_numpy() + shifts[codes], codes, middles


def _chromosome_order(name: str) -> tuple[float, bool, str]:
    return int(name) if name.isdecimal() else np.inf, name.upper() not in ("X", "Y"), name
