"""The commands for models of percentiles."""

from dataclasses import replace
from typing import Annotated, Literal

import survquant as sq
from survquant.cli import terminal
from survquant.cli.fit.confounders import WeightedSubjects
from survquant.cli.fit.imputing import Imputing
from survquant.cli.options import (
    Formula,
    Reading,
    Replicates,
    Seed,
    Taus,
    given,
    numbers,
    option,
)
from survquant.cli.output import IntervalOutput, Output, RegressionOutput
from survquant.errors import InputError

_METHOD = "Options of one method"
Simultaneous = Annotated[bool, option("Bands that cover all taus at once.", name="--simultaneous")]


def quantile(
    reading: Reading,
    formula: Formula,
    subjects: WeightedSubjects,
    imputing: Imputing,
    output: RegressionOutput,
    taus: Taus = None,
    method: Annotated[
        Literal["auto", "exact", "portnoy", "peng-huang", "smoothed", "laplace", "powell"],
        option("The estimator. auto is exact, or smoothed for a wide design."),
    ] = "auto",
    table: Annotated[
        Literal[
            "coefficients",
            "term-tests",
            "effect-tests",
            "lack-of-fit",
            "worm",
            "crossings",
            "cross-validate",
        ],
        option("The table to give, and with --plot its plot."),
    ] = "coefficients",
    by: Annotated[str | None, option("For a worm in each group of this column.", "COLUMN")] = None,
    simultaneous: Simultaneous = False,
    replicates: Replicates = None,
    resampling: Annotated[
        Literal["auto", "full", "coarse", "sandwich"], option("How intervals are formed.")
    ] = "auto",
    grid: Annotated[
        str | None, option("Portnoy, Peng-Huang: a step, or the taus.", "LIST", _METHOD)
    ] = None,
    scale: Annotated[
        str | None, option('Laplace: terms of the log scale, as "~ sex".', "FORMULA", _METHOD)
    ] = None,
    censoring_time: Annotated[
        str | None, option("Powell: a column, or one number for all.", "VALUE", _METHOD)
    ] = None,
) -> None:
    """Censored quantile regression, and its diagnostics."""
    from survquant.data.columns import series

    if simultaneous and table != "coefficients":
        raise InputError("--simultaneous applies only to the table of coefficients.")
    if by is not None and table != "worm":
        raise InputError("--by applies only with --table worm.")
    if imputing.imputations is not None and table not in ("coefficients", "term-tests"):
        raise InputError(f"--table {table} checks one fit, so leave --imputations out.")
    data, steps = output.read(reading), numbers("--grid", grid)
    options = given(
        taus=numbers("--taus", taus),
        replicates=replicates,
        seed=imputing.seed,
        grid=steps[0] if steps and len(steps) == 1 else steps,
        scale=scale,
        censoring_time=censoring_time if censoring_time in data else _number(censoring_time),
    )
    with terminal.announce_compiling():
        fit = sq.quantile_regression(
            formula,
            method=method,
            resampling=resampling,
            **options,
            **imputing.inputs(formula, data, subjects, scale),
        )
        output.keep(fit)
        if table == "coefficients":
            output.show(fit, output.ask(fit.table, simultaneous=True) if simultaneous else None)
        elif table == "term-tests":
            output.show(fit, output.ask(fit.term_tests))
        elif table == "worm":  # whose level is set when it is made
            groups = None if by is None else series(data, by)
            replace(output, level=None).show(fit.worm(groups, **output.level_option()))
        else:
            output.show(getattr(fit, table.replace("-", "_"))())


def unconditional_quantile(
    reading: Reading,
    formula: Formula,
    subjects: WeightedSubjects,
    imputing: Imputing,
    output: IntervalOutput,
    taus: Taus = None,
    simultaneous: Simultaneous = False,
    replicates: Replicates = None,
) -> None:
    """Effects on the percentiles of the whole population."""
    options = given(taus=numbers("--taus", taus), replicates=replicates, seed=imputing.seed)
    data = output.read(reading)
    with terminal.announce_compiling():
        fit = sq.unconditional_quantile_regression(
            formula, **options, **imputing.inputs(formula, data, subjects)
        )
        output.show(fit, output.ask(fit.table, simultaneous=True) if simultaneous else None)


def aft(
    reading: Reading,
    formula: Formula,
    subjects: WeightedSubjects,
    imputing: Imputing,
    output: RegressionOutput,
    distribution: Annotated[
        Literal["weibull", "exponential", "lognormal", "loglogistic"], option("Of the times.")
    ] = "weibull",
    tests: Annotated[bool, option("Give a Wald test for each term.", name="--tests")] = False,
) -> None:
    """An accelerated failure time model, with time ratios."""
    data = output.read(reading)
    with terminal.announce_compiling():
        fit = output.keep(
            sq.aft(formula, distribution=distribution, **imputing.inputs(formula, data, subjects))
        )
        output.show(fit, output.ask(fit.term_tests) if tests else None)


def forest(
    reading: Reading,
    formula: Formula,
    subjects: WeightedSubjects,
    output: Output,
    taus: Taus = None,
    features: Annotated[str | None, option("More covariates, matched by --id.", "FILE")] = None,
    trees: Annotated[int | None, option("The number of trees: 500 by default.", "N")] = None,
    leaf_size: Annotated[int | None, option("The fewest rows in a leaf.", "N")] = None,
    candidates: Annotated[int | None, option("The columns tried at each split.", "N")] = None,
    horizon: Annotated[float | None, option("Where the loss caps times.", "TIME")] = None,
    seed: Seed = None,
) -> None:
    """A quantile forest, with the importance of each term."""
    options = given(taus=numbers("--taus", taus), features=features, horizon=horizon, seed=seed)
    options |= given(trees=trees, leaf_size=leaf_size, candidates=candidates)
    data = output.read(reading, *filter(None, [features]))
    with terminal.announce_compiling():
        output.show(sq.quantile_forest(formula, data, **options, **subjects.given()))


def _number(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text  # a mistyped column, for the model to name


MODELS = (quantile, unconditional_quantile, aft, forest)
