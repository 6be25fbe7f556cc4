"""One outcome against many features."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from survquant.data.arguments import as_names, read_count, read_taus
from survquant.data.columns import Frame, as_frame, series
from survquant.data.estimated_weights import EstimatedWeights
from survquant.data.samples import as_text
from survquant.data.selection import select
from survquant.errors import InputError, check_choice, listing
from survquant.io.features import read_annotation
from survquant.io.files.opening import PathLike
from survquant.io.transforms import Preparation
from survquant.quantile.model import early_and_central_taus
from survquant.screening.catalogue import METHODS
from survquant.screening.first_pass import screen_features
from survquant.screening.inputs import read_inputs
from survquant.screening.large_cohorts import prepare_screen
from survquant.screening.screen_result import ScreenResult
from survquant.screening.screen_table import tabulate
from survquant.screening.treatment import with_treatment

_MOST_TAUS = 20


def screen(
    formula: str,
    data: Frame,
    features: Any,
    *,
    id: str,
    method: str = "cox",
    taus: ArrayLike | None = None,
    per: str | None = None,
    ph_test: bool = False,
    weighting: str | None = None,
    compare: bool = False,
    variant: str | None = None,
    interaction: str | None = None,
    cause: Hashable | None = None,
    censored: Hashable = 0,
    transform: str | None = None,
    layer: str | None = None,
    keep: Collection[str] | None = None,
    genes: Collection[str] | None = None,
    min_carriers: int = 0,
    annotation: Any = None,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: str | None = None,
    refit_below: float | None = None,
    checkpoint: PathLike | None = None,
    executor: Any = None,
    seed: int = 0,
) -> ScreenResult:
    """Test each of many features against one outcome.

    Args:
        formula: The outcome and the covariates to adjust for, as in `Surv(time, event) ~ age`.
        data: One row for each patient.
        features: A frame with sample IDs on either axis, an AnnData, a `labelled` matrix, or the
            path of delimited text, Parquet, Zarr or .h5ad. Or genotypes: a .bed, .pgen, .bgen or
            VCF file, a list of them, or a pattern such as "chr*.bed".
        id: The column of `data` that holds the sample IDs.
        method: "cox", "weighted-cox", "quantile-adaptive" or "quantile-score".
        taus: The percentiles for a quantile method. By default 0.2 and 0.5, or earlier ones if
            follow-up does not reach the median.
        per: Give log hazard ratios per "unit" (the default), "sd" or "iqr" of each feature.
        ph_test: With "cox", also test each feature for proportional hazards.
        weighting: The risk-set weights of "weighted-cox". By default, "ahr".
        compare: With "weighted-cox", also give the ordinary Cox estimate, and the slope of
            |dfbeta| against time under both models.
        variant: "published" runs "quantile-adaptive" on raw values, and not on "ranks".
        interaction: A column of two arms or of doses. Each feature's product with it is tested,
            beside both main effects.
        cause: With "cox" and `Surv(time, cause)`, screen on this cause's Fine-Gray hazard.
        censored: With `cause`, the value that marks censoring.
        transform: "log", "log2", "log1p", "rank" or "m-value", taken of each feature as it is read.
        layer: The layer of an AnnData to read, or "raw". By default, its `X`.
        keep: Screen only these features, and those of `genes`.
        genes: Screen only the features that `annotation` puts in these genes, and those of `keep`.
        min_carriers: Leave out features with fewer carriers: samples with the rarer allele, or away
            from the commoner of the feature's least and greatest values.
        annotation: A frame or a file that gives each feature's gene, or its chromosome and
            position. These join the table.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: A column that counts the patients whom each row stands for.
        sampling_weights: A column of inverse sampling probabilities.
        refit_below: With "cox", fit in full only the features with a p-value up to this. By default
            all are, except for genotypes of 10,000 people or more, where it is 0.0001.
        checkpoint: A folder to write answers to as they come. The same call resumes from it.
        executor: A Dask client. By default, the work runs on this machine's threads.
        seed: It has no effect, since no screen draws random numbers.
    """
    check_choice("method", method, METHODS)
    given: dict[str, Any] = {"taus": taus, "per": per, "weighting": weighting, "variant": variant}
    given |= {"interaction": interaction, "cause": cause}
    if cause is not None:
        if censored is None:
            raise InputError("censored may not be None. Give a value of the cause column.")
        given["censored"] = censored
    if interaction is not None:
        formula = with_treatment(formula, interaction)
    options = _read_options(method, given | {"ph_test": ph_test, "compare": compare})
    if isinstance(sampling_weights, EstimatedWeights):
        raise InputError(
            "A screen cannot allow for the estimation of weights. To treat them as known, add "
            "their .weights to the data, and name that column."
        )
    weights = {"frequency_weights": frequency_weights, "sampling_weights": sampling_weights}
    places = None if annotation is None else read_annotation(annotation)
    wanted, unknown_genes = _choose_features(keep, genes, places)
    selection = select(frame := as_frame(data), where)
    inputs = read_inputs(
        *(formula, selection.frame, features),
        id=id,
        method=method,
        options=options,
        weights={kind: column for kind, column in weights.items() if column is not None},
        keep=wanted,
        preparation=Preparation(transform, layer),
        min_carriers=read_count("min_carriers", min_carriers, 0, len(selection.frame)),
    )
    if not inputs.cohort.outcome.event.any():
        raise InputError("None of the patients with features has an event. Check the event column.")
    if options.get("taus", ()) is None:
        inputs = replace(inputs, options=options | {"taus": early_and_central_taus(inputs.cohort)})
    prepared, saved = prepare_screen(inputs, refit_below), None
    if checkpoint is not None:
        from survquant.screening.checkpoints import Checkpoint  # Parquet is slow to import

        settings: dict[str, Any] = {"min_carriers": inputs.min_carriers, "refit_below": refit_below}
        settings |= {"transform": transform, "layer": layer}
        saved = Checkpoint.open(checkpoint, inputs, features, settings)
    chunks = screen_features(inputs, prepared, executor, saved)
    names, table = tabulate(chunks, inputs.count, prepared, places)
    if not len(names):
        asked = "" if wanted is None else f" named {listing(wanted)}. Check keep and genes"
        enough = f" with at least {min_carriers:,} carriers" * bool(min_carriers)
        raise InputError(f"The matrix has no features{enough}{asked}.")
    return ScreenResult(
        formula=formula,
        sample=inputs.cohort.sample.after(selection),
        inputs=replace(inputs, names=names, match=inputs.match.after(selection, series(frame, id))),
        column_taus=tuple(prepared.taus),
        ranked_by=prepared.ranked_by,
        _table=table,
        _remarks=(
            *prepared.notes(),
            *inputs.features.notes(),
            *_not_found(wanted, unknown_genes, names),
        ),
    )


def _read_options(method: str, given: dict[str, Any]) -> dict[str, Any]:
    options = dict(METHODS[method].options)
    for name, value in given.items():
        if (
            value is None
            or (value is False and name != "censored")
            or (name == "per" and value == "unit")
        ):
            continue
        if name not in options:
            takers = [other for other, entry in METHODS.items() if name in entry.options]
            raise InputError(f"{name} does not apply to {method!r}, only to {listing(takers)}.")
        options[name] = value
    if options.get("taus") is not None:
        options["taus"] = read_taus(options["taus"])
        if len(options["taus"]) > _MOST_TAUS:
            raise InputError(f"A screen takes at most {_MOST_TAUS} taus.")
    return options


def _choose_features(
    keep: Collection[str] | None, genes: Collection[str] | None, places: pd.DataFrame | None
) -> tuple[list[str] | None, list[str]]:
    """The names of the features to screen, or None for all, and the genes that have none."""
    if genes is None:
        return None if keep is None else _distinct(keep), []
    if places is None or places["gene"].isna().all():
        raise InputError("genes needs an annotation with a column of genes. Give annotation=.")
    asked = {gene.upper(): gene for gene in _distinct(genes)}
    members = places["gene"].dropna().str.upper().str.split(";").explode()
    members = members[members.isin(list(asked))]
    if not len(members):
        raise InputError(f"The annotation has none of the genes {listing(asked.values())}.")
    known = set(members)
    wanted = [*([] if keep is None else _distinct(keep)), *places["feature"][members.index]]
    return _distinct(wanted), [gene for key, gene in asked.items() if key not in known]


def _distinct(names: Collection[str]) -> list[str]:
    return as_text(as_names(names)).unique().to_pylist()


def _not_found(wanted: list[str] | None, genes: list[str], names: pa.Array) -> list[str]:
    found = set() if wanted is None else set(names.to_pylist())
    absent = {
        "Genes that the annotation lacks": genes,
        "Features asked for that the matrix lacks": [n for n in wanted or [] if n not in found],
    }
    return [f"{what}: {listing(which)}." for what, which in absent.items() if which]
