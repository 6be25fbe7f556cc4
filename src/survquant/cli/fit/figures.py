"""The options that finish a figure of curves."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from survquant.cli.options import given, numbers, option, words
from survquant.cli.output import Output
from survquant.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_PANEL = "The figure of --plot"


def _text(help: str, metavar: str = "TEXT") -> Any:
    return option(help, metavar, _PANEL)


def _flag(help: str, name: str) -> Any:
    return option(help, panel=_PANEL, name=name)


@dataclass(frozen=True)
class Drawing:
    """What every figure of curves takes."""

    title: Annotated[str | None, _text("A title above the figure.")] = None
    xlabel: Annotated[str | None, _text("The title of the time axis.")] = None
    ylabel: Annotated[str | None, _text("The title of the other axis.")] = None
    legend_title: Annotated[str | None, _text("The title of the legend.")] = None
    xticks: Annotated[str | None, _text("The spacing of ticks, or their times.", "LIST")] = None
    yticks: Annotated[str | None, _text("The same for the other axis.", "LIST")] = None
    xlim: Annotated[str | None, _text("The ends of the time axis.", "FROM,TO")] = None
    ylim: Annotated[str | None, _text("The ends of the other axis.", "FROM,TO")] = None
    size: Annotated[str | None, _text("The size in inches.", "WIDTH,HEIGHT")] = None
    note: Annotated[list[str] | None, _text("A line to write on the figure.")] = None
    percent: Annotated[bool, _flag("Show probabilities as percentages.", "--percent")] = False

    def check(self, output: Output) -> None:
        """Refuse options that would otherwise be ignored."""
        asked = [name for name, value in vars(self).items() if value not in (None, False)]
        if asked and output.plot is None:
            raise InputError(f"--{asked[0].replace('_', '-')} is for a figure. Add --plot FILE.")

    def options(self) -> dict[str, Any]:
        """The arguments of the result's `plot`."""
        options = given(
            **{field.name: vars(self)[field.name] for field in dataclasses.fields(Drawing)}
        )
        for name in options.keys() & {"xticks", "yticks", "xlim", "ylim", "size"}:
            values = numbers(f"--{name}", options[name]) or []
            options[name] = values[0] if len(values) == 1 else values
        options["annotate"] = options.pop("note", [])
        return options

    def show(
        self, output: Output, fit: Any, table: "pd.DataFrame | None", *results: Any, **more: Any
    ) -> None:
        """Save the figure, with these results written on it, and then print the table."""

        def draw() -> Any:
            options = output.level_option() | self.options() | more
            return fit.plot(**options | {"annotate": [*results, *options["annotate"]]})

        output.show(fit, table, draw)


@dataclass(frozen=True)
class AdjustedDrawing(Drawing):
    """For the curves of a regression."""

    annotate: Annotated[bool, _flag("Write the model's ratio on it.", "--annotate")] = False


@dataclass(frozen=True)
class ComparingDrawing(Drawing):
    """For curves that have bands and numbers at risk, and whose groups have a test and a ratio."""

    no_bands: Annotated[bool, _flag("Leave out the confidence bands.", "--no-bands")] = False
    no_at_risk: Annotated[bool, _flag("Leave out the numbers at risk.", "--no-at-risk")] = False
    annotate: Annotated[
        bool, _flag("Write the hazard ratio and the test's p-value on it.", "--annotate")
    ] = False
    stratify: Annotated[str | None, _text("With --annotate, stratify both by these.", "LIST")] = (
        None
    )

    def options(self) -> dict[str, Any]:
        bands = {"level": None} if self.no_bands else {}
        return super().options() | bands | {"at_risk": not self.no_at_risk}

    def check(self, output: Output) -> None:
        super().check(output)
        if self.stratify is not None and not self.annotate:
            raise InputError("--stratify applies to the ratio and the test. Add --annotate.")

    def formulas(self, formula: str) -> tuple[str, str | None]:
        """The formulas of the test and of the regression, which compares each group with the first.

        Groups that cross several variables have a test, and no regression.
        """
        from survquant.data.formula import parse_formula, quote

        parsed = parse_formula(formula)
        if parsed.outcome is None or not parsed.variables:
            raise InputError("--annotate compares groups. Name them on the formula's right side.")
        strata = [
            *(part.spelling for part in parsed.strata),
            *map(quote, words(self.stratify) or []),
        ]
        rest = f" + strata({', '.join(strata)})" if strata else ""
        group, *others = parsed.variables
        is_factor = group.function in ("factor", "cut", "quantile_groups")
        term = group.spelling if is_factor else f"factor({group.spelling})"
        return formula + rest, None if others else f"{parsed.outcome.spelling} ~ {term}{rest}"
