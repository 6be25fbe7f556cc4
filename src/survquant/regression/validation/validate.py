"""Chooses the patients and the points at which a model is judged, and assembles the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Bools, Floats
from survquant.data.arguments import MAX_REPLICATES, read_count, read_numbers, read_taus
from survquant.data.cohort import Cohort
from survquant.data.columns import Frame, as_frame, series
from survquant.data.labels import screened_columns
from survquant.data.who_was_analysed import Sample
from survquant.errors import InputError, listing
from survquant.inference.display import format_number
from survquant.inference.few_units import describe_units
from survquant.inference.resampling import read_seed
from survquant.inference.units import Units
from survquant.regression.predictor import NoMarkersError, Predictor, Prognosis, Recipe
from survquant.regression.validation.check_loss import read_horizon
from survquant.regression.validation.metrics import Forecast, Judge, Points
from survquant.regression.validation.observed import Observed, check_same_outcomes, read_outcomes
from survquant.regression.validation.refits import cross_validate, optimism, predicted
from survquant.regression.validation.splits import MAX_FOLDS, Deck
from survquant.regression.validation.tabulation import Tabulator, corrected
from survquant.regression.validation.validated import Validation

MAX_POINTS = 100
MAX_REPEATS = 1_000
_WEIGHTS = {"frequency_weights", "sampling_weights"}


@dataclass(frozen=True, eq=False)
class Request:
    """The model, any rival after it, and where the user wants them judged."""

    models: tuple[Predictor, ...]
    times: ArrayLike | None
    taus: ArrayLike | None
    horizon: float | None

    def points(self, observed: Observed) -> Points:
        quartiles, taus = observed.quartiles(), self.taus
        times = quartiles if self.times is None else np.unique(read_numbers("times", self.times))
        if times[0] < 0:
            raise InputError(f"times cannot be negative, as {times[0]:g} is.")
        taus = self.models[0].fitted_taus if taus is None else taus
        shares = np.empty(0) if taus is None else read_taus(taus)
        if max(len(times), len(shares)) > MAX_POINTS:
            raise InputError(f"Validate at no more than {MAX_POINTS} times and {MAX_POINTS} taus.")
        return Points(times, quartiles, shares, read_horizon(self.horizon, observed.censoring))

    def read(
        self, frames: Sequence[pd.DataFrame], options: Mapping[str, str]
    ) -> tuple[Cohort, Observed]:
        """The outcomes in each model's frame, which must be the same."""
        cohort = read_outcomes(self.models[0], frames[0], options)
        observed = Observed.of(cohort, self.models[0]._cause)
        for rival, frame in zip(self.models[1:], frames[1:], strict=True):
            check_same_outcomes(cohort, rival, frame.iloc[cohort.rows], observed.case)
        return cohort, observed


@dataclass(frozen=True, eq=False)
class Evidence:
    """Each model's predictions for the same lines, with how they were come by."""

    method: str
    sample: Sample
    tabulator: Tabulator
    points: Points
    prognoses: Sequence[Prognosis]
    notes: list[str]
    optimisms: list[Floats] = field(default_factory=list)


def on_new_data(
    request: Request, new: Frame, features: Any, given: Mapping[str, Any]
) -> Validation:
    model, frame, notes = request.models[0], as_frame(new), []
    inherited = dict(model.named)
    if _WEIGHTS & set(given):
        inherited = {option: name for option, name in inherited.items() if option not in _WEIGHTS}
    options = {option: name for option, name in inherited.items() if name in frame} | dict(given)
    if absent := [
        f"{option}={inherited[option]!r}" for option in inherited if option not in options
    ]:
        notes.append(f"The fit had {listing(absent, quote=False)}, which these data lack.")
    if "id" in given:  # each model matches its markers by its own name for the IDs
        ids = series(frame, given["id"])
        frame = frame.assign(
            **{one.named["id"]: ids for one in request.models if "id" in one.named}
        )

    cohort, observed = request.read([frame] * len(request.models), options)
    sample, points = cohort.sample, request.points(observed)
    frame = frame if len(cohort.rows) == len(frame) else frame.iloc[cohort.rows]
    prognoses = _predict(request.models, frame, features, points)
    notes += prognoses[0].cautions()
    kept = np.logical_and.reduce([predicted(one) for one in prognoses])
    if not kept.all():
        if not kept.any():
            raise InputError("No row has every covariate and marker, so none can be predicted.")
        options.pop("where", None)
        frame, first = frame[kept], points
        cohort, observed = request.read([frame] * len(prognoses), options)
        # The default times are those of the rows that remain, so the predictions may have to move.
        sample, points = _without(sample, cohort.sample, kept), request.points(observed)
        if np.array_equal(points.all_times, first.all_times):
            prognoses = [one.select(kept) for one in prognoses]
        else:
            prognoses = _predict(request.models, frame, features, points)
    if (sample.subjects, sample.events) == (model.sample.subjects, model.sample.events):
        notes.append(
            "These data have as many subjects and events as the fit. If they are its own patients, "
            "the figures flatter it: cross-validate the fit instead."
        )
    tabulator = Tabulator(cohort, observed)
    return _assemble(request, Evidence("new data", sample, tabulator, points, prognoses, notes))


def _predict(
    models: Sequence[Predictor], frame: pd.DataFrame, features: Any, points: Points
) -> list[Prognosis]:
    """`features` may be for only one of two models, as when the other is the clinical model."""
    found, refusals = [], 0
    for model in models:
        try:
            found.append(model._prognosis(frame, features, points.all_times, points.taus))
        except NoMarkersError:
            if (refusals := refusals + 1) == len(models):
                raise
            found.append(model._prognosis(frame, None, points.all_times, points.taus))
    return found


def _without(whole: Sample, rest: Sample, kept: Bools) -> Sample:
    lost = int(np.count_nonzero(~kept))
    reasons = whole.reasons | {"a covariate or marker missing": lost}
    dropped = whole.rows_dropped + lost
    return replace(rest, rows_dropped=dropped, reasons=reasons, unselected=whole.unselected)


def by_resampling(
    request: Request, features: Any, *, folds: int, repeats: int, bootstrap: int, seed: int
) -> Validation:
    folds = read_count("folds", folds, 2, MAX_FOLDS)
    repeats = read_count("repeats", repeats, 1, MAX_REPEATS)
    replicates, seed = read_count("bootstrap", bootstrap, 0, MAX_REPLICATES), read_seed(seed)
    model, *rivals = request.models
    recipes = [model._recipe(features), *(rival._recipe(None) for rival in rivals)]
    for one, recipe in zip(request.models, recipes, strict=True):
        _refuse_screened(one, recipe)
    recipes, notes = _on_shared_rows(recipes)
    frames = [recipe.data for recipe in recipes]
    cohort, observed = request.read(frames, model.named)
    points, units = request.points(observed), Units.of(cohort)
    deck = Deck.of(observed, units, frames)
    contenders = list(zip(request.models, recipes, strict=True))
    sample = cohort.sample if notes else model.sample
    if replicates:
        prognoses = [_apparent(*one, points) for one in contenders]
        tabulator = Tabulator(cohort, observed)
        evidence = Evidence("bootstrap", sample, tabulator, points, prognoses, notes)
        for contender, prognosis in zip(contenders, prognoses, strict=True):
            forecast = Forecast(prognosis, points, observed.folds)
            judge = _judge(contender[0], observed, forecast)
            excess, failures = optimism(
                contender, judge, judge.values(forecast), deck, replicates, seed
            )
            evidence.optimisms.append(excess)
            notes += failures
        notes.insert(
            0, f"Apparent figures less their optimism in {replicates:,} bootstrap samples."
        )
        return _assemble(request, evidence)
    held = list(deck.deal(folds, repeats, seed))
    lines, places, prognoses, failures = cross_validate(contenders, observed, points, held)
    repeated = "the whole call" + ", with the choice of markers" * (recipes[0].features is not None)
    method = (
        f"{folds} folds{f', drawn {repeats:,} times' * (repeats > 1)}. Each fit repeats "
        f"{repeated}, and is judged on the {'clusters' if units.clustered else 'patients'} "
        "that it left out."
    )
    notes = [method, *notes, *failures]
    if (kept := recipes[0].kept_features) is not None:
        notes.insert(
            0,
            f"Every fold had the same {kept:,} features to choose from. If these patients' "
            "outcomes picked those, as in a screen, even noise will validate well: fit again with "
            "all the features.",
        )
    tabulator = Tabulator(cohort, lines, folds, places // folds)
    return _assemble(
        request, Evidence("cross-validation", sample, tabulator, points, prognoses, notes)
    )


def _refuse_screened(model: Predictor, recipe: Recipe) -> None:
    """No refit can undo a choice that the held-out patients helped to make."""
    used = recipe.data.columns if recipe.is_flexible else model.design.formula.columns
    if chosen := [name for name in screened_columns(recipe.data) if name in used]:
        raise InputError(
            f"A screen of these patients chose {listing(chosen)}, so even noise would validate "
            "well in them. Validate the screen's joint_model(k), which chooses again in each "
            "fold, or give new patients."
        )


def _on_shared_rows(recipes: list[Recipe]) -> tuple[list[Recipe], list[str]]:
    """Two models are refitted to the rows that both have, which their labels tell."""
    ours, theirs = recipes[0].data.index, recipes[-1].data.index
    if ours.equals(theirs):
        return recipes, []
    shared = ours[ours.isin(theirs)]
    if not (ours.is_unique and theirs.is_unique and len(shared)):
        raise InputError(
            "The two models use different rows, and the rows' labels do not pair them. Fit both to "
            "one table, after data.reset_index(drop=True)."
        )
    note = f"Both models are refitted to the {len(shared):,} rows that they share."
    return [replace(one, data=one.data.loc[shared], shortcut=None) for one in recipes], [note]


def _apparent(model: Predictor, recipe: Recipe, points: Points) -> Prognosis:
    if recipe.features is not None or recipe.is_flexible:
        raise InputError(
            "The bootstrap flatters a model that can fit its own patients closely, such as a "
            "forest or one that chooses among markers. Leave bootstrap out, to cross-validate."
        )
    fit = model if len(recipe.data) == model.sample.rows_used else recipe.refit(recipe.data)
    prognosis = fit._prognosis(recipe.data, None, points.all_times, points.taus)
    if not prognosis.known.all():
        raise InputError("The bootstrap needs complete rows. Leave it out, to cross-validate.")
    return prognosis


def _gives_risk(model: Predictor) -> bool:
    return model._cause is None or model._gives_incidence


def _judge(model: Predictor, observed: Observed, forecast: Forecast) -> Judge:
    return Judge.of(observed, forecast, _gives_risk(model))


def _assemble(request: Request, evidence: Evidence) -> Validation:
    model, tabulator, points = request.models[0], evidence.tabulator, evidence.points
    observed, notes = tabulator.observed, evidence.notes
    forecasts = [Forecast(one, points, observed.folds) for one in evidence.prognoses]
    judges = [
        _judge(one, observed, own) for one, own in zip(request.models, forecasts, strict=True)
    ]
    scores = list(map(Judge.scores, judges, forecasts))
    held_out = gains = None
    if evidence.optimisms:
        scores = list(map(corrected, scores, evidence.optimisms))
    else:
        held_out = tabulator.held_out(forecasts[0], scores[0], _gives_risk(model))
    if len(scores) > 1:
        ours, theirs = (judge.cells for judge in judges)
        alike = np.array_equal(ours.groups, theirs.groups) and ours.lingers == theirs.lingers
        gains = tabulator.gains(scores[0], scores[1], alike)
        rival = request.models[1]
        other = gains.loc[gains["metric"] == "concordance", "other"].dropna()
        own = "".join(f", whose concordance is {format_number(value)}" for value in other)
        title = "with no markers" if getattr(rival, "markers", None) == [] else f"({rival.title})"
        notes.append(f"A gain is over {rival.formula} {title}{own}; positive favours this model.")
    notes += [*_explain(judges[0], forecasts[0]), *describe_units(Units.of(tabulator.cohort))]
    return Validation(
        *(model.formula, evidence.sample, model.title, evidence.method),
        *(tabulator.rows(scores[0]), gains, held_out, tuple(notes)),
    )


def _explain(judge: Judge, forecast: Forecast) -> list[str]:
    points = judge.points
    notes = [
        "Concordance and AUC are 0.5 by chance. The slope and observed over expected should be 1; "
        "a slope below 1 means that the predictions are too extreme."
    ]
    baselines = judge.briers_without_covariates()
    if known := [f"{value:.3g} at {format_number(time)}" for time, value in baselines.items()]:
        notes.append(f"With no covariates, the Brier score would be {', '.join(known)}.")
    if len(points.taus):
        notes.append(
            f"The quantile loss caps times at {format_number(points.horizon)}. The share of "
            "patients whose event falls below their predicted percentile should be tau."
        )
    if forecast.groups is not forecast.folds:
        notes.append("Concordance and the slope compare patients within a stratum.")
    if judge.cells.lingers:
        notes.append("The risks are the cumulative incidence of the modelled cause.")
    return notes
