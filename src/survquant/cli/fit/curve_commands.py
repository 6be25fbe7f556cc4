"""The commands for curves and their tests."""

import csv
from typing import Annotated, Any, Literal

import survquant as sq
from survquant.cli import terminal
from survquant.cli.fit.confounders import WeightedIndividuals, WeightedSubjects
from survquant.cli.fit.figures import AdjustedDrawing, ComparingDrawing, Drawing
from survquant.cli.fit.imputing import Imputing
from survquant.cli.options import (
    Censored,
    Formula,
    Horizon,
    Reading,
    Replicates,
    Taus,
    given,
    label,
    numbers,
    option,
    pairs,
)
from survquant.cli.output import IntervalOutput, Output
from survquant.errors import InputError

Times = Annotated[str | None, option("Give the curves at these times.", "LIST")]
Differences = Annotated[bool, option("Compare each group with the first.", name="--differences")]


def kaplan_meier(
    reading: Reading,
    formula: Formula,
    subjects: WeightedSubjects,
    imputing: Imputing,
    output: IntervalOutput,
    drawing: ComparingDrawing,
    times: Times = None,
    taus: Taus = None,
    horizon: Horizon = None,
    differences: Differences = False,
    scale: Annotated[
        Literal["survival", "incidence", "log-log"], option("What --plot draws.")
    ] = "survival",
) -> None:
    """Survival curves, their percentiles (--taus) or restricted means (--horizon)."""
    _one_of(times=times, taus=taus, horizon=horizon)
    drawing.check(output)
    inputs = imputing.inputs(formula, output.read(reading), subjects)
    fit = sq.kaplan_meier(formula, **inputs)
    table, shares = None, given(taus=numbers("--taus", taus))
    if horizon is not None:
        means = fit.restricted_mean_differences if differences else fit.restricted_mean
        table = output.ask(means, horizon)
    elif at := numbers("--times", times):
        table = _at_times(output, fit, at, differences)
    elif shares or differences:
        table = output.ask(fit.percentile_differences if differences else fit.percentiles, **shares)
    drawing.show(output, fit, table, *_comparisons(drawing, formula, inputs), scale=scale)


def _read_times(times: str | None, differences: bool) -> list[float] | None:
    if times is None and differences:
        raise InputError("--differences needs --times.")
    return numbers("--times", times)


def _at_times(output: Output, curves: Any, at: list[float] | None, differences: bool) -> Any:
    """The curves or their differences at some times, or None for their summary."""
    return at and output.ask(curves.differences if differences else curves.at, at)


def _comparisons(drawing: ComparingDrawing, formula: str, inputs: dict[str, Any]) -> list[Any]:
    """The Cox model and the log-rank test of the curves' groups, if they were asked for."""
    if not drawing.annotate:
        return []
    tested, modelled = drawing.formulas(formula)
    with terminal.announce_compiling():
        fits = [] if modelled is None else [sq.cox(modelled, **inputs)]
    return fits if _is_imputed(inputs) else [*fits, sq.logrank(tested, **inputs)]


def _is_imputed(inputs: dict[str, Any]) -> bool:
    """Rank tests have no pooled form, so a figure of imputed groups shows the ratios alone."""
    return hasattr(type(inputs["data"]), "pooled")


def adjusted_curves(
    reading: Reading,
    formula: Formula,
    subjects: WeightedSubjects,
    imputing: Imputing,
    output: IntervalOutput,
    drawing: AdjustedDrawing,
    by: Annotated[str, option("Give everyone each value of this column in turn.", "COLUMN")],
    model: Annotated[Literal["cox", "aft", "quantile"], option("The regression.")] = "cox",
    times: Times = None,
    taus: Annotated[str | None, option("Give differences in these percentiles.", "LIST")] = None,
    horizon: Annotated[
        float | None, option("Give differences in the mean time, up to this one.", "TIME")
    ] = None,
    differences: Differences = False,
    replicates: Replicates = None,
    scale: Annotated[Literal["survival", "incidence"], option("What --plot draws.")] = "survival",
) -> None:
    """Survival curves by one column, averaged over the formula's other terms."""
    _one_of(times=times, taus=taus, horizon=horizon)
    drawing.check(output)
    at = _read_times(times, differences and taus is None and horizon is None)
    shares = numbers("--taus", taus)
    if replicates is not None and model != "quantile":
        raise InputError("--replicates applies only with --model quantile.")
    if drawing.annotate and model == "quantile":
        raise InputError("A quantile model has no single ratio for --annotate. Use --note.")
    call = getattr(sq, "quantile_regression" if model == "quantile" else model)
    options = given(replicates=replicates, seed=imputing.seed) if model == "quantile" else {}
    with terminal.announce_compiling():
        fit = call(formula, **options, **imputing.inputs(formula, output.read(reading), subjects))
        curves = fit.adjusted_curves(by)
        if horizon is not None:
            table = output.ask(curves.restricted_mean_differences, horizon)
        elif shares:
            table = output.ask(curves.percentile_differences, shares)
        else:
            table = _at_times(output, curves, at, differences)
        drawing.show(output, curves, table, *[fit] * drawing.annotate, scale=scale)


def nelson_aalen(
    reading: Reading,
    formula: Formula,
    subjects: WeightedSubjects,
    imputing: Imputing,
    output: IntervalOutput,
    drawing: ComparingDrawing,
    times: Times = None,
    differences: Differences = False,
) -> None:
    """Cumulative hazards, or mean numbers of repeated events."""
    drawing.check(output)
    at, data = _read_times(times, differences), output.read(reading)
    inputs = imputing.inputs(formula, data, subjects)
    fit = sq.nelson_aalen(formula, **inputs)
    table = _at_times(output, fit, at, differences)
    drawing.show(output, fit, table, *_comparisons(drawing, formula, inputs))


def logrank(
    reading: Reading,
    formula: Formula,
    subjects: WeightedSubjects,
    output: Output,
    weighting: Annotated[
        Literal["logrank", "breslow", "tarone-ware", "prentice", "fleming-harrington", "max-combo"],
        option("The weight of each event time."),
    ] = "logrank",
    powers: Annotated[str | None, option("For Fleming-Harrington, such as 0,1.", "P,Q")] = None,
    trend: Annotated[bool, option("Test for a trend across the groups.", name="--trend")] = False,
    order: Annotated[
        str | None,
        option("For a trend, the groups in order: low,high or, with doses, low=5,high=20.", "LIST"),
    ] = None,
) -> None:
    """The log-rank test and its weighted relatives, max-combo and the test for trend."""
    options = given(weighting=weighting, powers=numbers("--powers", powers))
    options["trend"] = trend if order is None else _read_order(order)
    output.show(sq.logrank(formula, output.read(reading), **options, **subjects.given()))


def _read_order(text: str) -> list[str] | dict[str, float]:
    """Groups in order, or with their doses. A label that holds a comma stands between quotes."""
    groups = [word.strip() for word in next(csv.reader([text], skipinitialspace=True), [])]
    if not all("=" in group for group in groups):
        return groups
    doses = pairs("--order", groups) or {}
    return dict(zip(doses, numbers("--order", ",".join(doses.values())) or [], strict=False))


def cumulative_incidence(
    reading: Reading,
    formula: Formula,
    subjects: WeightedSubjects,
    imputing: Imputing,
    output: IntervalOutput,
    drawing: ComparingDrawing,
    censored: Censored = "0",
    cause: Annotated[str | None, option("The one cause that --plot draws.", "VALUE")] = None,
    times: Times = None,
    differences: Differences = False,
    test: Annotated[bool, option("Give Gray's test.", name="--test")] = False,
) -> None:
    """The probability of each competing cause over time."""
    _one_of(times=times, test=test or None)
    drawing.check(output)
    at, data = _read_times(times, differences), output.read(reading)
    options = {"censored": label(censored), **imputing.inputs(formula, data, subjects)}
    fit, results = sq.cumulative_incidence(formula, **options), list[Any]()
    drawn = fit.causes if cause is None else [fit.find_cause(cause)]
    if drawing.annotate:
        tested, modelled = drawing.formulas(formula)
        with terminal.announce_compiling():
            results += [sq.fine_gray(modelled, cause=c, **options) for c in drawn if modelled]
        if options.keys().isdisjoint(["cluster", "sampling_weights"]) and not _is_imputed(options):
            results.append(sq.cumulative_incidence(tested, **options).gray_test())
    table = output.ask(fit.gray_test) if test else _at_times(output, fit, at, differences)
    drawing.show(output, fit, table, *results, cause=None if cause is None else drawn[0])


def turnbull(
    reading: Reading,
    formula: Formula,
    subjects: WeightedIndividuals,
    output: Output,
    drawing: Drawing,
    times: Times = None,
    taus: Taus = None,
) -> None:
    """Survival curves for times that are known only to lie in intervals."""
    _one_of(times=times, taus=taus)
    drawing.check(output)
    at, shares = numbers("--times", times), numbers("--taus", taus)
    fit = sq.turnbull(formula, output.read(reading), **subjects.given())
    drawing.show(output, fit, fit.at(at) if at else fit.percentiles(shares) if shares else None)


def _one_of(**options: object) -> None:
    if len(names := given(**options)) > 1:
        asked = " and ".join(f"--{name}" for name in names)
        raise InputError(f"{asked} ask for different tables. Give one of them.")


MODELS = (kaplan_meier, nelson_aalen, logrank, cumulative_incidence, turnbull, adjusted_curves)
