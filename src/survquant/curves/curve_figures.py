"""Draws any result's curves in its data's words, with the user's finishing touches."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.curves.logrank import LogRank
from survquant.data.formula import parse_formula
from survquant.data.naming import Naming
from survquant.errors import InputError, listing, nearest
from survquant.inference.display import p_clause
from survquant.inference.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Finishing(TypedDict, total=False):
    """The options that every plot of curves takes.

    Attributes:
        annotate: What to write on the figure, one or a list of: a regression, for its ratios
            between the groups; a `logrank` test; the table of `gray_test`; or text.
        title: A title above the figure.
        xlabel: The title of the time axis.
        ylabel: The title of the other axis.
        legend_title: The title of the legend.
        xticks: The spacing of the ticks and of the numbers at risk, or a list of their times.
        yticks: The same for the other axis.
        xlim: Where the time axis starts and ends.
        ylim: The same for the other axis.
        percent: Whether to show probabilities as percentages. `yticks` and `ylim` stay shares.
        size: The width and height in inches.
    """

    annotate: str | Result | pd.DataFrame | Sequence[str | Result | pd.DataFrame] | None
    title: str | None
    xlabel: str | None
    ylabel: str | None
    legend_title: str | None
    xticks: ArrayLike | None
    yticks: ArrayLike | None
    xlim: ArrayLike | None
    ylim: ArrayLike | None
    percent: bool
    size: ArrayLike | None


def draw_curves(
    result: Result,
    table: pd.DataFrame,
    finishing: Finishing,
    *,
    time_label: str,
    grouping: Naming | None = None,
    **options: Any,
) -> "Figure":
    """`plot_curves` for a result. `grouping` names groups that are not its formula's terms."""
    from survquant.plots.curves import plot_curves
    from survquant.plots.finish import Finish

    for name in finishing.keys() - Finishing.__optional_keys__:
        hint = nearest(name, sorted(Finishing.__optional_keys__))
        raise InputError(f"A plot of curves has no option {name!r}. {hint}")
    choices: dict[str, Any] = dict(finishing)
    given, grouping = choices.pop("annotate", None), grouping or result.naming
    assert grouping.formula is not None
    notes: dict[str | None, list[str]] = {}
    for item in given if isinstance(given, list | tuple) else [] if given is None else [given]:
        for cause, line in _lines(item, result, grouping):
            notes.setdefault(None if cause is None else str(cause), []).append(line)
    if "cause" in table:
        names = {cause: _name_cause(result, cause) for cause in table["cause"].unique()}
        notes = {names.get(cause): notes.get(str(cause), []) for cause in names} | {
            None: notes.get(None, [])
        }
        table, options["panel"] = table.assign(cause=table["cause"].map(names)), "cause"
    else:
        notes = {None: [line for lines in notes.values() for line in lines]}
    return plot_curves(
        table,
        xlabel=result.naming.quantity(time_label),
        legend_title=grouping.groups() if len(grouping.formula.variables) == 1 else "",
        names={group: grouping.group(group) for group in table["group"].unique()},
        notes=notes,
        finish=Finish(**choices),
        **options,
    )


def _name_cause(result: Result, cause: Hashable) -> str:
    outcome = parse_formula(result.formula).outcome
    assert outcome is not None
    return result.naming.level(outcome.arguments[-1], cause)


def _lines(item: Any, curves: Result, grouping: Naming) -> list[tuple[Hashable, str]]:
    """An annotation's lines, each with the competing cause that it is about, or None."""
    if isinstance(item, str):
        return [(None, item)]
    if isinstance(item, pd.DataFrame) and {"cause", "p_value"} <= set(item.columns):
        return [(row.cause, f"Gray's test {_p(row.p_value)}") for row in item.itertuples()]
    ratio = getattr(getattr(item, "effect_scale", None), "ratio", None)
    if not isinstance(item, LogRank) and (ratio is None or hasattr(item, "taus")):
        raise InputError(
            "annotate= takes text, a logrank test, the table of gray_test, or a Cox-type or AFT "
            "fit of the same groups, as in annotate=[sq.cox(formula, data), "
            "sq.logrank(formula, data)]."
        )
    # A reader would otherwise take the figures for those of the subjects in the picture.
    count = f", n = {item.sample.subjects:,.0f}" * (item.sample.subjects != curves.sample.subjects)
    if isinstance(item, LogRank):
        if _columns(item.naming) != _columns(grouping):
            raise InputError(f"The test of {item.formula} compares other groups than the curves.")
        name = f"Stratified {item.title.replace('Log', 'log').replace('Max', 'max')}"
        name = name if item.naming.formula and item.naming.formula.strata else item.title
        return [(None, f"{name.removesuffix(' test')} {_p(item.p_value)}{count}")]
    cause = getattr(item, "cause", (item.options or {}).get("cause"))
    return [(cause, line) for line in _ratios(item, grouping, cause is not None, count)]


def _columns(naming: Naming) -> set[str]:
    variables = naming.formula.variables if naming.formula else ()
    return {name for variable in variables for name in variable.columns}


def _ratios(fit: Any, grouping: Naming, has_cause: bool, count: str) -> list[str]:
    """A heading, and a regression's ratio for each coefficient of the curves' groups."""
    columns, design = _columns(grouping), fit.design
    terms = [term for term in design.terms if term.variables]
    own = [term for term in terms if any(columns & set(part.columns) for part in term.variables)]
    if not own:
        raise InputError(f"{fit.formula} has no term for the curves' groups, {listing(columns)}.")
    names = [design.names[at] for term in own for at in term.columns]
    table, ratio = fit.table().set_index("term"), fit.effect_scale.ratio
    varies = any(len(term.variables) > 1 or term.variables[0].function == "rcs" for term in own)
    if varies or ("period" in table and (table.loc[names, "period"] != "any time").any()):
        raise InputError(
            f"In {fit.formula}, the effect of {listing(columns)} is no single ratio: it has an "
            "interaction, a spline or a change with time. Give annotate= your own text."
        )
    kinds = {
        "adjusted": len(own) < len(terms),
        "stratified": bool(design.formula.strata),
        "cause-specific": has_cause and not hasattr(fit, "cause"),
    }
    measure = " ".join([*(kind for kind in kinds if kinds[kind]), fit.effect_scale.label])
    naming = Naming({**fit.naming.labels, **grouping.labels}, design.formula, design)
    lines = [f"{measure.capitalize()} (95% CI){count}"]
    for name in names:
        line = naming.lines[name]
        words = (
            line.words if len(own) > 1 or not line.level else line.words[len(line.variable) + 2 :]
        )
        estimate, lower, upper = (table.at[name, ratio + end] for end in ("", "_lower", "_upper"))
        interval = "no interval" if np.isnan(lower) else f"{_ratio(lower)} to {_ratio(upper)}"
        shown = "not estimable" if np.isnan(estimate) else f"{_ratio(estimate)} ({interval})"
        lines.append(f"{words}{', per unit' * (words == naming.column(name))}: {shown}")
    return lines


def _ratio(value: float) -> str:
    return "∞" if np.isinf(value) else f"{value:.2g}" if value < 0.1 else f"{value:,.2f}"


def _p(value: float) -> str:
    return "p not available" if np.isnan(value) else p_clause(value)
