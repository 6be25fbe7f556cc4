"""`survquant analyze`."""

from pathlib import Path
from typing import Annotated, Literal

import survquant as sq
from survquant.cli import terminal
from survquant.cli.options import (
    Censored,
    Formula,
    Horizon,
    Reading,
    Replicates,
    ScreenMethod,
    Seed,
    Subjects,
    Taus,
    TransformName,
    given,
    label,
    name_and_text,
    numbers,
    option,
    words,
)
from survquant.errors import InputError

_COHORT, _TRIAL, _MARKERS = "Missing values and confounding", "Trials", "Markers"
# The options that a report's findings and omissions may offer.
_REMEDIES = ("imputations", "target", "treated", "where")


def _models(texts: list[str] | None) -> dict[str, str] | None:
    """Each --model by its name, or else by its number."""
    named = [name_and_text(text) for text in texts or []]
    models = {name or f"Model {at}": terms for at, (name, terms) in enumerate(named, 1)}
    if len(models) < len(named):
        raise InputError("Two models have the same name. Give each --model its own.")
    return models or None


def analyze(
    reading: Reading,
    formula: Formula,
    subjects: Subjects,
    out: Annotated[Path, option("The folder for the report.", "DIR")] = Path("report"),
    exposure: Annotated[
        str | None, option("What the study is about. Other terms are confounders.", "TERM")
    ] = None,
    model: Annotated[
        list[str] | None,
        option('A model to compare, as in "Clinical=age + stage". Repeatable.', "NAME=TERMS"),
    ] = None,
    taus: Taus = None,
    group: Annotated[
        str | None, option("The groups of the curves, if not the exposure's.", "TERM")
    ] = None,
    baseline: Annotated[str | None, option("More columns for the baseline table.", "LIST")] = None,
    event_name: Annotated[
        str | None, option("What to call the event, such as death or relapse.", "WORDS")
    ] = None,
    horizon: Horizon = None,
    ties: Annotated[
        Literal["efron", "breslow"], option("Cox's method for tied times. SAS's is breslow.")
    ] = "efron",
    cause: Annotated[
        str | None, option("With competing risks, the event of interest.", "VALUE")
    ] = None,
    censored: Censored = "0",
    formats: Annotated[
        str | None, option("Also save as docx, xlsx, latex, markdown, svg, pdf or png.", "LIST")
    ] = None,
    row_level: Annotated[
        bool, option("List dropped rows and unmatched samples, with IDs.", name="--row-level")
    ] = False,
    replicates: Replicates = None,
    seed: Seed = None,
    imputations: Annotated[
        int | None, option("Impute missing covariates N times, such as 20.", "N", _COHORT)
    ] = None,
    auxiliary: Annotated[
        list[str] | None, option("A further column to impute from. Repeatable.", "COLUMN", _COHORT)
    ] = None,
    adjust: Annotated[
        Literal["regression", "weights"],
        option("With weights, add a propensity-weighted analysis.", panel=_COHORT),
    ] = "regression",
    target: Annotated[
        Literal["ate", "att", "overlap"] | None,
        option("Weight to the cohort (default), the treated or the overlap.", panel=_COHORT),
    ] = None,
    treated: Annotated[
        str | None, option("With --target att, that group.", "VALUE", _COHORT)
    ] = None,
    received: Annotated[
        str | None, option("The treatment received; the groups are as assigned.", "COLUMN", _TRIAL)
    ] = None,
    subgroup: Annotated[
        list[str] | None, option("Compare the groups within it. Repeatable.", "TERM", _TRIAL)
    ] = None,
    periods: Annotated[
        str | None, option("Times that divide follow-up, for a ratio in each.", "LIST", _TRIAL)
    ] = None,
    trend: Annotated[
        str | None, option("Test for a trend over these groups, lowest first.", "LIST", _TRIAL)
    ] = None,
    features: Annotated[
        list[str] | None,
        option("Markers to screen, matched by --id. Repeat it for genotypes.", "FILE", _MARKERS),
    ] = None,
    screen: Annotated[
        Literal[ScreenMethod, "fine-gray"], option("The method of the screen.", panel=_MARKERS)
    ] = "cox",
    interaction: Annotated[
        str | None, option("Test each against this treatment.", "COLUMN", _MARKERS)
    ] = None,
    transform: Annotated[
        TransformName | None, option("Take this of each marker.", panel=_MARKERS)
    ] = None,
    layer: Annotated[str | None, option("The layer of an AnnData.", "NAME", _MARKERS)] = None,
    annotation: Annotated[str | None, option("Their genes or positions.", "FILE", _MARKERS)] = None,
    markers: Annotated[int, option("How many enter the joint model.", "N", _MARKERS)] = 5,
    splits: Annotated[int, option("Random halvings that test it.", "N", _MARKERS)] = 50,
) -> None:
    """Write a report, with its tables beside it as CSV."""
    from survquant.report.finished_report import suffix_of
    from survquant.report.saving import PAGE, check_writable

    wanted = words(formats) or []
    for name in wanted:
        suffix_of(name)
    check_writable(out.expanduser(), [PAGE])
    with terminal.announce_compiling():
        report = sq.analyze(
            formula,
            reading.source(),
            exposure=exposure,
            models=_models(model),
            imputations=imputations,
            auxiliary=auxiliary or [],
            adjust=adjust,
            target=target,
            treated=None if treated is None else label(treated),
            taus=numbers("--taus", taus),
            group=group,
            unit=reading.unit,
            event_name=event_name,
            horizon=horizon,
            ties=ties,
            baseline=words(baseline) or [],
            cause=None if cause is None else label(cause),
            censored=label(censored),
            received=received,
            subgroups=subgroup or [],
            periods=numbers("--periods", periods),
            trend=words(trend) or False,
            features=features[0] if features and len(features) == 1 else features or None,
            screen=screen,
            interaction=interaction,
            transform=transform,
            layer=layer,
            annotation=annotation,
            markers=markers,
            splits=splits,
            row_level=row_level,
            **given(replicates=replicates, seed=seed),
            **subjects.given(),
        )
    page = report.write(out, formats=wanted)
    for note in report.notes:
        terminal.say(note, aside=True)
    for heading, sentences in report.findings.items():
        terminal.say(heading, style="bold")
        for sentence in sentences:
            terminal.say(terminal.as_options(sentence, _REMEDIES), indent=2)
    for omission in report.omissions:
        terminal.say(terminal.as_options(omission, _REMEDIES), style="yellow", aside=True)
    print()
    terminal.say(f"The report is {page}", style="bold")
