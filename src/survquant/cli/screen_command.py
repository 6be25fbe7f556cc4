"""`survquant screen`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

import typer

import survquant as sq
from survquant.cli import terminal
from survquant.cli.options import (
    Censored,
    Formula,
    Reading,
    ScreenMethod,
    Seed,
    Taus,
    TransformName,
    Weights,
    given,
    label,
    numbers,
    option,
    words,
)
from survquant.cli.output import read_data, show_summary
from survquant.errors import InputError, check_choice, listing

_CHOICE, _METHOD = "Choosing features", "Options of one method"
_HITS = "Plots and hits"
_KINDS = ("volcano", "qq", "manhattan", "overlap", "comparison", "curves", "effects", "forest")


def screen(
    reading: Reading,
    formula: Formula,
    features: Annotated[
        list[str],
        typer.Argument(
            metavar="FEATURES",
            help="A matrix: text, Parquet, Zarr or .h5ad. Or .bed, .pgen, .bgen or VCF files.",
        ),
    ],
    id: Annotated[str, option("The column of DATA with the sample IDs.", "COLUMN")],
    out: Annotated[Path, option("The table of all features: .csv, .tsv or .parquet.", "FILE")],
    weights: Weights,
    method: Annotated[ScreenMethod, option("The test of each feature.")] = "cox",
    interaction: Annotated[
        str | None, option("Test each feature against this treatment.", "COLUMN")
    ] = None,
    cause: Annotated[
        str | None, option("With competing risks, this cause's Fine-Gray hazard.", "VALUE")
    ] = None,
    censored: Censored = "0",
    transform: Annotated[
        TransformName | None, option("Take this of each feature as it is read.")
    ] = None,
    layer: Annotated[str | None, option("The layer of an AnnData, or raw.", "NAME")] = None,
    scheduler: Annotated[str | None, option("Run on this Dask scheduler.", "ADDRESS")] = None,
    checkpoint: Annotated[
        Path | None, option("Save progress here, and resume from it.", "FOLDER")
    ] = None,
    gwas_out: Annotated[
        Path | None, option("Also write GWAS Catalog statistics: .tsv or .tsv.gz.", "FILE")
    ] = None,
    keep: Annotated[str | None, option("Only these features.", "LIST", _CHOICE)] = None,
    genes: Annotated[str | None, option("Only these genes' features.", "LIST", _CHOICE)] = None,
    min_carriers: Annotated[int, option("Only with this many carriers.", "N", _CHOICE)] = 0,
    annotation: Annotated[str | None, option("Genes or positions.", "FILE", _CHOICE)] = None,
    per: Annotated[
        Literal["unit", "sd", "iqr"] | None, option("Cox: the step of a ratio.", panel=_METHOD)
    ] = None,
    refit_below: Annotated[
        float | None, option("Cox: fit in full only up to this p-value.", "P", _METHOD)
    ] = None,
    ph_test: Annotated[
        bool, option("Cox: test proportional hazards.", panel=_METHOD, name="--ph-test")
    ] = False,
    weighting: Annotated[
        str | None, option("Weighted Cox: the weights; ahr by default.", "NAME", _METHOD)
    ] = None,
    compare: Annotated[
        bool, option("Weighted Cox: add ordinary Cox.", panel=_METHOD, name="--compare")
    ] = False,
    variant: Annotated[
        Literal["ranks", "published"] | None, option("Quantile-adaptive: its form.", panel=_METHOD)
    ] = None,
    plot: Annotated[Path | None, option("Save a plot: .svg, .pdf or .png.", "FILE", _HITS)] = None,
    kind: Annotated[
        str | None,
        option(
            f"Which plots, of {', '.join(_KINDS)}. Several add their names to FILE.", "LIST", _HITS
        ),
    ] = None,
    hits: Annotated[
        Path | None, option("Save the patients with the best features as columns.", "FILE", _HITS)
    ] = None,
    top: Annotated[int | None, option("How many features to plot or save.", "K", _HITS)] = None,
    taus: Taus = None,
    seed: Seed = None,
) -> None:
    """Test each of many features against one outcome."""
    from survquant.report.export import FIGURE_FILES, TABLE_FILES, check_target, export, table_bytes
    from survquant.report.saving import save
    from survquant.screening.executors import connect

    out = out.expanduser()
    inputs = reading.files(*features, annotation)
    check_target(out, TABLE_FILES, inputs)
    if gwas_out is not None:
        _check_gwas_out(gwas_out.expanduser(), out, inputs, features, method, per, interaction)
    plots = _plot_files(plot, words(kind))
    for file in plots.values():
        check_target(file, FIGURE_FILES, inputs)
    if hits is not None:
        check_target(hits := hits.expanduser(), (".csv", ".tsv", ".parquet"), inputs)
        if hits.resolve() == out.resolve():
            raise InputError("--hits needs a file of its own.")
    data = read_data(reading)
    with (
        terminal.announce_compiling(),
        connect(scheduler) if scheduler else nullcontext() as client,
    ):
        result = sq.screen(
            formula,
            data,
            features[0] if len(features) == 1 else features,
            id=id,
            method=method,
            taus=numbers("--taus", taus),
            per=per,
            ph_test=ph_test,
            weighting=weighting,
            compare=compare,
            variant=variant,
            interaction=interaction,
            cause=None if cause is None else label(cause),
            censored=label(censored),
            transform=transform,
            layer=layer,
            keep=words(keep),
            genes=words(genes),
            min_carriers=min_carriers,
            annotation=annotation,
            refit_below=refit_below,
            checkpoint=checkpoint,
            executor=client,
            **given(seed=seed),
            **weights.given(),
        )
    save(out.parent, {out.name: table_bytes(result, out.suffix.lower())}, inputs=inputs)
    # Both tables are written before anything is printed, since a closed pipe ends the command.
    statistics = None if gwas_out is None else sq.export_gwas(result, gwas_out)
    show_summary(result, result.summary_table())
    for lacks, rows in result.unmatched().groupby("lacks", sort=False):
        terminal.say(f"IDs with no {lacks}: {listing(rows['id'])}.")
    terminal.say(f"The whole table is {out}", style="bold")
    if statistics is not None:
        terminal.say(f"The summary statistics are {statistics}", style="bold")
    if hits is not None:
        patients = result.data(**given(k=top))
        save(hits.parent, {hits.name: table_bytes(patients, hits.suffix.lower())}, inputs=inputs)
        terminal.say(f"The patients with their best features are in {hits}")
    for name, file in plots.items():
        export(result.plot(name, k=top), file)
        terminal.say(f"The {name or result.plot_kinds[0]} plot is {file}")


def _plot_files(plot: Path | None, kinds: list[str] | None) -> dict[str | None, Path]:
    """The file of each kind of plot. None stands for the screen's first kind."""
    if plot is None:
        if kinds:
            raise InputError("--kind needs a file to draw in. Add --plot FILE.")
        return {}
    plot = plot.expanduser()
    for kind in kinds or []:
        check_choice("--kind", kind, _KINDS)
    if kinds and len(kinds) > 1:
        return {kind: plot.with_stem(f"{plot.stem}-{kind}") for kind in kinds}
    return {kinds[0] if kinds else None: plot}


def _check_gwas_out(
    file: Path,
    out: Path,
    inputs: list[Path],
    features: list[str],
    method: str,
    per: str | None,
    interaction: str | None,
) -> None:
    """Refuse now what would otherwise be refused after hours of screening."""
    from survquant.io.genotypes.paths import genotype_paths
    from survquant.report.export_gwas import check_gwas_target
    from survquant.screening.gwas_catalog import check_per_allele

    check_per_allele(bool(genotype_paths(features[0])), method, per or "unit", interaction)
    check_gwas_target(file, inputs)
    if file.resolve() == out.resolve():
        raise InputError("--out and --gwas-out name the same file. Give each its own.")
