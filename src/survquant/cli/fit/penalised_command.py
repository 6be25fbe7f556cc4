"""The command for penalised models."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import survquant as sq
from survquant.cli import terminal
from survquant.cli.options import (
    Formula,
    Reading,
    Seed,
    Taus,
    Weights,
    feature_files,
    given,
    numbers,
    one_or_pairs,
    option,
    pairs,
    words,
)
from survquant.cli.output import ModelOutput
from survquant.errors import InputError

Table = Literal[
    "coefficients", "path", "tuning", "cross-validate", "stability", "confirm", "contributions"
]


def penalised(
    reading: Reading,
    formula: Formula,
    features: Annotated[
        list[str],
        typer.Argument(metavar="FEATURES", help="A matrix, or several written KIND=FILE."),
    ],
    id: Annotated[str, option("The column of DATA with the sample IDs.", "COLUMN")],
    weights: Weights,
    output: ModelOutput,
    model: Annotated[Literal["cox", "quantile"], option("What is modelled.")] = "cox",
    taus: Taus = None,
    l1_ratio: Annotated[float, option("The lasso's share of the penalty.", "SHARE")] = 0.5,
    penalty: Annotated[
        list[str] | None, option("In place of tuning: a number, or KIND=NUMBER.", "NUMBER")
    ] = None,
    folds: Annotated[int, option("How many folds the tuning has.", "N")] = 10,
    keep: Annotated[
        str | None, option("Choose only among these features, or those of a file.", "LIST")
    ] = None,
    transform: Annotated[
        list[str] | None, option("log, log2, log1p, rank or m-value, or KIND=NAME.", "NAME")
    ] = None,
    layer: Annotated[list[str] | None, option("An AnnData's layer, or KIND=NAME.", "NAME")] = None,
    cluster: Annotated[str | None, option("Hold these patients out together.", "COLUMN")] = None,
    table: Annotated[Table, option("The table to give.")] = "coefficients",
    times: Annotated[str | None, option("When to judge the predicted risks.", "LIST")] = None,
    seed: Seed = None,
) -> None:
    """The lasso or elastic net: a prognostic model from many markers."""
    matrices, files = feature_files(features)
    options = given(taus=numbers("--taus", taus), penalty=_penalty(penalty))
    options |= given(cluster=cluster, seed=seed) | weights.given()
    options |= given(
        transform=one_or_pairs("--transform", transform), layer=one_or_pairs("--layer", layer)
    )
    if table == "tuning" and penalty:
        raise InputError("With --penalty nothing is tuned. Leave it out, or choose another table.")
    if times is not None and table not in ("cross-validate", "contributions"):
        raise InputError("--times goes with --table cross-validate or --table contributions.")
    asked = given(seed=seed, times=numbers("--times", times))
    listed = [keep] if keep and "," not in keep and Path(keep).expanduser().is_file() else []
    data = output.read(reading, *files, *listed)
    options |= given(keep=_names_in(listed[0]) if listed else words(keep))
    with terminal.announce_compiling():
        fit = sq.penalised(
            formula, data, matrices, id=id, model=model, l1_ratio=l1_ratio, folds=folds, **options
        )
        output.keep(fit)
        if table == "coefficients":
            output.show(fit)
            terminal.say("For those, give --table cross-validate or --table confirm.", aside=True)
        elif table == "cross-validate":
            clinical = fit._without_markers() if fit._clinical.terms else None
            output.show(fit.validate(against=clinical, **asked))
        elif table in ("path", "tuning"):
            output.show(fit, getattr(fit, table)(), draw=getattr(fit, f"plot_{table}"))
        else:
            output.show(fit, getattr(fit, table)(**asked))


def _names_in(file: str) -> list[str]:
    """A file's first column and its headings, which covers a list and a matrix either way up."""
    from survquant.data.samples import as_text

    table = sq.read_table(file)
    return [*as_text(table.iloc[:, 0]).to_pylist(), *as_text(table.columns).to_pylist()]


def _penalty(texts: list[str] | None) -> float | dict[str, float] | None:
    def number(text: str) -> float:
        if len(found := numbers("--penalty", text) or []) != 1:
            raise InputError("--penalty takes one number, or KIND=NUMBER for each kind.")
        return found[0]

    if not texts:
        return None
    if not all("=" in text for text in texts):
        return number(",".join(texts))
    return {kind: number(text) for kind, text in (pairs("--penalty", texts) or {}).items()}
