"""The main job: from data and a formula to a report."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from types import ModuleType
from typing import Literal, get_args

from numpy.typing import ArrayLike

from survquant.compiling.processes import compiling_alongside
from survquant.curves.trend import Trend
from survquant.data.arguments import as_names, read_count, read_numbers, read_taus
from survquant.data.columns import Frame
from survquant.data.estimated_weights import EstimatedWeights, Target
from survquant.data.imputed import Imputed
from survquant.data.naming import Labels, flat_labels
from survquant.errors import InputError, check_choice
from survquant.inference.resampling import (
    DEFAULT_REPLICATES,
    DEFAULT_SEED,
    read_replicates,
    read_seed,
)
from survquant.io.files.missing import Missing
from survquant.io.files.opening import PathLike
from survquant.report.draft import Draft
from survquant.report.exposure import Models, read_models
from survquant.report.finished_report import Report, suffix_of
from survquant.report.request import Request
from survquant.report.script import Script
from survquant.report.sections import (
    adjustment,
    basis,
    centres,
    curve_summaries,
    diagnostics,
    doses,
    group_curves,
    hazards,
    methods,
    missing_values,
    other_terms,
    people,
    percentiles,
    proportionality,
    side_by_side,
    trial,
    weighting,
)
from survquant.report.sentences import capital
from survquant.report.source import load
from survquant.report.study_plan import plan
from survquant.screening.catalogue import METHODS, MOST_MARKERS, MOST_SPLITS

MOST_TAUS = 99
MOST_PERIODS = 12
# Each module's `write` adds its part to the draft, and may use the fits of those before it.
_SECTIONS = (
    people,
    missing_values,
    group_curves,
    percentiles,
    curve_summaries,
    hazards,
    centres,
    proportionality,
    doses,
    adjustment,
    weighting,
    side_by_side,
    basis,
    trial,
    other_terms,
    diagnostics,
)


def analyze(
    formula: str,
    data: Frame,
    *,
    exposure: str | None = None,
    models: Models | None = None,
    imputations: int | None = None,
    auxiliary: str | Sequence[str] = (),
    adjust: Literal["regression", "weights"] = "regression",
    target: Target | None = None,
    treated: Hashable | None = None,
    labels: Labels | None = None,
    taus: ArrayLike | None = None,
    group: str | None = None,
    unit: str | None = None,
    event_name: str | None = None,
    horizon: float | None = None,
    ties: Literal["efron", "breslow"] = "efron",
    baseline: Sequence[str] = (),
    cause: Hashable | None = None,
    censored: Hashable = 0,
    received: str | None = None,
    subgroups: Sequence[str] = (),
    periods: ArrayLike | None = None,
    trend: Trend = False,
    features: Frame | None = None,
    screen: str = "cox",
    interaction: str | None = None,
    transform: str | None = None,
    layer: str | None = None,
    annotation: Frame | None = None,
    markers: int = 5,
    splits: int = 50,
    row_level: bool = False,
    formats: Sequence[str] | str = (),
    sheet: str | None = None,
    decimal: str | None = None,
    missing: Missing = None,
    encoding: str | None = None,
    join: PathLike | None = None,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: str | None = None,
    id: str | None = None,
    cluster: str | None = None,
    replicates: int = DEFAULT_REPLICATES,
    seed: int = DEFAULT_SEED,
) -> Report:
    """Analyse a trial or a cohort as a paper would.

    Args:
        formula: Such as `"Surv(time, event) ~ arm + age"`. With `(1 | site)`, the Cox model has a
            shared frailty, and the other models take those groups as clusters.
        data: A pandas, Polars or Arrow table, the path of a file, or the name of a data set.
        exposure: The column or term that the study is about. The formula's other terms are then
            confounders, which are listed and not interpreted.
        models: Further models to set between the crude one and the formula's, by what they adjust
            for: `{"Age": "age", "Clinical": "+ stage + grade"}`. A leading + adds to the model
            before. `{}` leaves the comparison out.
        imputations: How many times to impute missing covariates, such as 20. The findings then
            quote the pooled estimates, and a table sets them beside those of the complete cases.
        auxiliary: Further columns to impute from, as for `impute`.
        adjust: "weights" also compares the exposure's groups under propensity weights from the
            formula's other terms, within any imputations. The findings then quote that.
        target: Whom the weights make each group resemble: "ate" (the default), "att" or "overlap",
            as for `propensity_weights`.
        treated: With "att", the treated group.
        labels: Words for columns and their values, as for `with_labels`.
        taus: The percentiles, as shares. By default, evenly spaced ones that follow-up reaches.
        group: The column or term whose groups the curves compare. By default, the exposure, or else
            the formula's first factor. In a trial, it is the assigned treatment.
        unit: The name of the unit of time, such as "days", where the data do not give it.
        event_name: What the sentences call the event, such as "death" or "relapse".
        horizon: Where restricted means and average hazard ratios end. By default, as late as
            every group has enough subjects at risk.
        ties: How Cox models treat tied times. "breslow" is the default of SAS and Stata. Weighted
            Cox, Fine-Gray and the models of markers keep their own methods.
        baseline: Further columns for the table of baseline characteristics.
        cause: With competing risks, the value of the event column that is of interest.
        censored: With `cause`, the value that marks censoring.
        received: In a trial, the column of the treatment that each subject received.
        subgroups: Columns or terms, such as `"cut(age, [65])"`, within which to compare the groups.
        periods: The times that divide follow-up, for the hazard ratio in each period.
        trend: The groups from lowest to highest, or their doses, for a log-rank test for trend.
            Groups that plainly have an order get that test unasked.
        features: Markers to screen, as `screen` takes them. They are matched by `id`.
        screen: The method of that screen, or with `cause`, "fine-gray".
        interaction: A treatment. The screen then tests each marker's interaction with it.
        transform: The markers' transform, as `screen` takes it. The signature takes it too.
        layer: The layer to read, if the markers are an AnnData.
        annotation: The markers' genes or positions, as `screen` takes them.
        markers: How many of the best markers enter the joint model, or 0 for neither that model
            nor a penalised signature.
        splits: How many random halvings give that model's p-values. Fewer are quicker.
        row_level: Also list the dropped rows and unmatched samples, with their IDs.
        formats: What the report's `write` saves beside the page, such as "docx" or "xlsx".
        sheet: For a workbook, the sheet to read.
        decimal: For a file, its decimal mark.
        missing: For a file, what marks a missing value, as `read_table` takes it.
        encoding: For a file, the encoding of its text.
        join: For a file, another with a row for each subject, such as ADSL, to add columns from.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: A column that says how many subjects each row stands for.
        sampling_weights: A column of inverse-probability weights.
        id: The column that names the subject. Start-stop rows and features need it.
        cluster: A column that marks related subjects.
        replicates: Bootstrap replicates for the percentile regression.
        seed: The same seed gives the same report.
    """
    check_choice("ties", ties, ("efron", "breslow"))
    check_choice("screen", screen, [*METHODS, "fine-gray"])
    if screen == "fine-gray" and cause is None:
        raise InputError("A Fine-Gray screen is of one competing event. Name that with cause=.")
    given = {"transform": transform, "layer": layer}
    preparation = {name: value for name, value in given.items() if value is not None}
    if features is None and (preparation or interaction is not None):
        option = next(iter(preparation), "interaction")
        raise InputError(f"{option}= is for a screen of markers. Give those with features=.")
    _refuse_results(data, sampling_weights)
    shares = None if taus is None else read_taus(taus).tolist()
    if shares and len(shares) > MOST_TAUS:
        raise InputError(f"A report takes at most {MOST_TAUS} taus.")
    for format in (wanted := tuple(as_names(formats))):
        suffix_of(format)  # A slip is refused now, and not after the analysis.
    if features is None and annotation is not None:
        raise InputError("An annotation describes features. Give those with features=.")
    if features is not None and cluster is not None:
        raise InputError("A screen takes patients as independent. Leave out cluster= or features=.")
    if cause is None and censored != 0:
        raise InputError(
            "censored= is for competing risks. Name the event of interest with cause=."
        )
    cuts = None if periods is None else sorted(set(read_numbers("periods", periods).tolist()))
    if cuts and len(cuts) >= MOST_PERIODS:
        raise InputError(f"A report takes at most {MOST_PERIODS} periods.")
    request = Request(
        formula=formula,
        taus=shares,
        exposure=exposure,
        models=None if models is None else read_models(models),
        labels=flat_labels(labels),
        group=group,
        unit=unit,
        event_name=event_name,
        horizon=None if horizon is None else _read_horizon(horizon),
        ties=ties,
        imputations=_read_imputations(imputations, auxiliary),
        auxiliary=as_names(auxiliary),
        weighting=_read_weighting(adjust, target, treated),
        baseline=as_names(baseline),
        cause=cause,
        censored=censored,
        received=received,
        subgroups=as_names(subgroups),
        periods=cuts,
        trend=_read_trend(trend),
        features=features,
        screen=screen,
        interaction=interaction,
        preparation=preparation,
        annotation=annotation,
        markers=read_count("markers", markers, 0, MOST_MARKERS),
        splits=read_count("splits", splits, 1, MOST_SPLITS),
        row_level=row_level,
        replicates=read_replicates(replicates),
        seed=read_seed(seed),
        where=where,
        subjects={
            "frequency_weights": frequency_weights,
            "sampling_weights": sampling_weights,
            "id": id,
            "cluster": cluster,
        },
    )
    other = None if join is None else os.fspath(join)
    source = load(
        data, sheet=sheet, decimal=decimal, missing=missing, encoding=encoding, join=other
    )
    script = Script()
    draft = Draft(plan(request, source, script), script)
    with compiling_alongside("report"):
        for section in _sections(request):
            section.write(draft)
    return replace(_finished(draft), formats=wanted)


def _sections(request: Request) -> tuple[ModuleType, ...]:
    if request.features is None:
        return (*_SECTIONS, methods)
    from survquant.report.sections import marker_screen, signature  # these load all of screening

    return (*_SECTIONS, marker_screen, signature, methods)


def _refuse_results(data: object, sampling_weights: object) -> None:
    """A report makes its own imputations and weights, so that its code can repeat them."""
    if isinstance(data, Imputed):
        raise InputError(
            f"A report imputes for itself. Give it the table with its gaps, imputations={len(data)}"
            ", and any auxiliary= columns."
        )
    if isinstance(sampling_weights, EstimatedWeights):
        raise InputError(
            "A report estimates its own propensity weights. In place of sampling_weights=, put the "
            'confounders in the formula and give exposure=, adjust="weights" and any target=.'
        )


def _read_horizon(horizon: float) -> float:
    first, *others = read_numbers("horizon", horizon).tolist()
    if others:
        raise InputError("horizon= is one time. For the hazard ratio between times, use periods=.")
    return first


def _read_trend(trend: Trend) -> Trend:
    """An order that comes as an array, such as a column's `unique()`, becomes a list."""
    return (
        list(trend)
        if isinstance(trend, Iterable) and not isinstance(trend, Mapping | str)
        else trend
    )


def _read_imputations(imputations: int | None, auxiliary: str | Sequence[str]) -> int | None:
    if imputations is not None:
        from survquant.imputation.impute import MAX_IMPUTATIONS

        return read_count("imputations", imputations, 2, MAX_IMPUTATIONS)
    if as_names(auxiliary):
        raise InputError("auxiliary= applies only with imputations=.")
    return None


def _read_weighting(
    adjust: str, target: Target | None, treated: Hashable | None
) -> dict[str, Hashable | None] | None:
    check_choice("adjust", adjust, ("regression", "weights"))
    if adjust == "regression":
        if target is not None or treated is not None:
            raise InputError('target= and treated= apply only with adjust="weights".')
        return None
    check_choice("target", target or "ate", get_args(Target))
    if treated is not None and target != "att":
        raise InputError('treated= applies only with target="att".')
    return {"target": target or "ate", "treated": treated}


def _finished(draft: Draft) -> Report:
    study = draft.study
    glosses = [
        *draft.glosses,
        "CI is the confidence interval, of each estimate taken alone. One that includes no "
        "difference does not show that there is none.",
        "The arms are compared as assigned. If that was at random, a difference between them "
        "estimates the effect of assigning the treatment."
        if study.has_assigned_arms
        else "Without randomisation, associations do not show causes.",
        *(
            f"The CSV files keep the formula's direction, “{label}”."
            for label, is_turned in draft.turned.items()
            if is_turned
        ),
    ]
    outcome = f"time to {study.event_name}" if study.is_time else study.time_label
    subject = f"{study.exposure_label} and {outcome}"
    subject = capital(subject) if subject.split()[0].islower() else subject  # but not "pH"
    return Report(
        formula=study.request.formula,
        data_name=study.source.name,
        findings=draft.findings.summary(),
        glosses=" ".join(glosses),
        sections=draft.sections_in_order(),
        code=draft.script.text(),
        notes=tuple(study.source.notes),
        inputs=tuple(chain(study.source.files, *study.request.files().values())),
        lead=draft.lead,
        subject=subject * study.has_named_exposure,
    )
