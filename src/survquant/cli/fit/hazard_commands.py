"""The commands for the Cox family."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import survquant as sq
from survquant.cli import terminal
from survquant.cli.fit.confounders import WeightedSubjects
from survquant.cli.fit.imputing import Imputing
from survquant.cli.options import (
    Censored,
    Formula,
    Reading,
    given,
    label,
    numbers,
    one_or_pairs,
    option,
    pairs,
)
from survquant.cli.output import RegressionOutput
from survquant.errors import InputError


@dataclass(frozen=True)
class Family:
    """The options that the three models share."""

    time_effect: Annotated[
        list[str] | None,
        option("An effect that changes: age=log, age=linear or age=90,365.", "TERM=SHAPE"),
    ] = None
    times: Annotated[str | None, option("Give the hazard ratios at these times.", "LIST")] = None
    intervals: Annotated[
        Literal["wald", "score", "likelihood-ratio"] | None, option("The test behind intervals.")
    ] = None
    table: Annotated[
        Literal[
            "coefficients",
            "ph-test",
            "term-tests",
            "global-tests",
            "baseline-hazard",
            "e-values",
            "variance-components",
            "random-effects",
        ],
        option("The table to give. The last two are for a frailty."),
    ] = "coefficients"
    rare: Annotated[bool, option("For E-values: under 15% have the event.", name="--rare")] = False

    def time_effects(self) -> dict[str, Any] | None:
        shapes = pairs("--time-effect", self.time_effect)
        return shapes and {
            term: shape if shape.isalpha() else numbers("--time-effect", shape)
            for term, shape in shapes.items()
        }

    def show(self, fit: Any, output: RegressionOutput) -> None:
        if self.rare and self.table != "e-values":
            raise InputError("--rare applies only with --table e-values.")
        output.keep(fit)
        if self.times is not None:
            if self.intervals or self.table != "coefficients":
                raise InputError("--times gives its own table. Leave out --table and --intervals.")
            output.show(fit, output.ask(fit.effects_at, numbers("--times", self.times)))
        elif self.table == "coefficients":
            output.show(fit, self.intervals and output.ask(fit.table, intervals=self.intervals))
        elif self.intervals:
            raise InputError("--intervals applies only to the table of coefficients.")
        elif self.table == "e-values":
            output.show(fit, output.ask(fit.e_values, rare=self.rare))
        elif not hasattr(fit, name := self.table.replace("-", "_")):
            raise InputError(f"This fit has no {self.table}. A frailty is (1 | site), in cox.")
        else:
            output.show(
                fit, output.ask(getattr(fit, name)), draw=getattr(fit, f"plot_{name}", None)
            )


def cox(
    reading: Reading,
    formula: Formula,
    subjects: WeightedSubjects,
    imputing: Imputing,
    output: RegressionOutput,
    family: Family,
    ties: Annotated[Literal["efron", "breslow"], option("The method for tied times.")] = "efron",
    firth: Annotated[bool, option("Apply Firth's correction.", name="--firth")] = False,
    cause: Annotated[str | None, option("Model this competing cause's hazard.", "VALUE")] = None,
    censored: Censored = "0",
) -> None:
    """Cox regression."""
    options = given(time_effects=family.time_effects(), cause=cause and label(cause))
    options |= {"ties": ties, "firth": firth, "censored": label(censored)}
    data = output.read(reading)
    with terminal.announce_compiling():
        family.show(sq.cox(formula, **options, **imputing.inputs(formula, data, subjects)), output)


def weighted_cox(
    reading: Reading,
    formula: Formula,
    subjects: WeightedSubjects,
    imputing: Imputing,
    output: RegressionOutput,
    family: Family,
    weighting: Annotated[
        list[str] | None,
        option("ahr (default), are, prentice, breslow or tarone-ware; or TERM=NAME.", "NAME"),
    ] = None,
    variance: Annotated[
        Literal["robust", "lin-sasieni", "jackknife", "normalized"], option("The variance.")
    ] = "robust",
    truncate: Annotated[float | None, option("Cap the weights at this quantile.", "SHARE")] = None,
    horizon: Annotated[float | None, option("Average up to this time.", "TIME")] = None,
) -> None:
    """Weighted Cox regression, for average hazard ratios."""
    weights = one_or_pairs("--weighting", weighting)
    options = given(time_effects=family.time_effects(), weighting=weights, truncate=truncate)
    options |= given(horizon=horizon)
    data = output.read(reading)
    with terminal.announce_compiling():
        fit = sq.weighted_cox(
            formula, variance=variance, **options, **imputing.inputs(formula, data, subjects)
        )
        family.show(fit, output)


def fine_gray(
    reading: Reading,
    formula: Formula,
    subjects: WeightedSubjects,
    imputing: Imputing,
    output: RegressionOutput,
    family: Family,
    cause: Annotated[str, option("The event of interest.", "VALUE")],
    censored: Censored = "0",
) -> None:
    """Fine-Gray regression, for the cumulative incidence of one cause."""
    options = given(time_effects=family.time_effects(), censored=label(censored))
    data = output.read(reading)
    with terminal.announce_compiling():
        fit = sq.fine_gray(
            formula, cause=label(cause), **options, **imputing.inputs(formula, data, subjects)
        )
        family.show(fit, output)


MODELS = (cox, weighted_cox, fine_gray)
