"""Validation with no new patients: cross-validation, and the bootstrap's estimate of optimism."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from survquant.arrays import Bools, Floats, Ints
from survquant.data.design import Design
from survquant.data.estimated_weights import WEIGHT_COLUMN
from survquant.errors import InputError
from survquant.inference.parallel import parallel_map, with_progress
from survquant.regression.predictor import Predictor, Prognosis, Recipe, Shortcut
from survquant.regression.validation.metrics import Forecast, Judge, Points
from survquant.regression.validation.observed import Observed
from survquant.regression.validation.splits import Deck, multiplied

Contender = tuple[Predictor, Recipe]

_ROWS_PER_TASK = 30_000


def predicted(prognosis: Prognosis) -> Bools:
    """Which rows have a prediction. A known row may have none, as in a stratum that ends early."""
    has_any = ~np.isnan(np.hstack([prognosis.survival, prognosis.percentiles])).all(axis=1)
    found = prognosis.known.copy()
    found[found] = has_any | ~has_any.any()
    return found


def cross_validate(
    contenders: Sequence[Contender], observed: Observed, points: Points, held: Sequence[Floats]
) -> tuple[Observed, Ints, list[Prognosis], list[str]]:
    """The held-out lines, their places in `held`, each model's predictions, and notes on gaps.

    `held` has, for each fold, the share of each row that is kept out of the refit.
    """
    lines: list[tuple[Ints, Ints, Floats]] = []
    parts, failures, skipped = list[list[Prognosis]](), list[str](), np.zeros(len(held[0]), bool)
    predictors, unbounded = [_fold_predictor(*one, points) for one in contenders], 0
    for fold, shares in enumerate(with_progress(held, "Cross-validating", len(held))):
        rows = np.flatnonzero(shares)
        try:
            found, are_unbounded = zip(*(predict(shares) for predict in predictors), strict=True)
        except InputError as error:
            failures.append(str(error))
            continue
        kept = np.logical_and.reduce([predicted(one) for one in found])
        skipped[rows[~kept]] = True
        unbounded += are_unbounded[0]
        if kept.any():
            lines.append((rows[kept], np.full(kept.sum(), fold), shares[rows[kept]]))
            parts.append([one.select(kept) for one in found])
    notes = _describe_failures(failures, len(held))
    if not lines:
        raise InputError("No held-out patient could be predicted. Each has a level of their own.")
    if unbounded:
        notes.append(
            f"In {unbounded:,} of the {len(held):,} refits a hazard ratio was infinite, as when a "
            "level's only event is held out. That can pull the calibration slope far towards 0. "
            "Merge rare levels."
        )
    if skipped.any():
        notes.append(
            f"{skipped.sum():,} of the rows went unscored in some folds, because they lack a value "
            "or have a level that the other folds lack."
        )
    rows, places, shares = map(np.concatenate, zip(*lines, strict=True))
    stacked = observed.held_out(rows, np.unique(places, return_inverse=True)[1], shares)
    return stacked, places, [Prognosis.stack(own) for own in zip(*parts, strict=True)], notes


def _shortcut(recipe: Recipe, points: Points, times: Floats) -> Shortcut | None:
    return recipe.shortcut(times) if recipe.shortcut and not len(points.taus) else None


def _fold_predictor(
    model: Predictor, recipe: Recipe, points: Points
) -> Callable[[Floats], tuple[Prognosis, bool]]:
    """From the shares that a fold holds out to their predictions, and if its fit is unbounded."""
    # Propensity weights must be estimated again without the fold.
    is_weighted = WEIGHT_COLUMN in model.named.values()
    shortcut = None if is_weighted else _shortcut(recipe, points, points.all_times)

    def predict(shares: Floats) -> tuple[Prognosis, bool]:
        if shortcut and (found := shortcut.hold_out(shares)):
            return found, False
        fit = recipe.refit(multiplied(recipe.data, 1 - shares, model.named))
        return _hold_out(fit, recipe, shares, points), fit._is_unbounded

    return predict


def _hold_out(fit: Predictor, recipe: Recipe, shares: Floats, points: Points) -> Prognosis:
    new = recipe.data[shares > 0]
    if recipe.complete is not None:
        new = recipe.complete(new)
    with suppress(InputError):
        return fit._prognosis(new, recipe.features, points.all_times, points.taus)
    # Some rows may have a level that the refit has not seen. Any other fault is raised again below.
    # A design may have markers that are not among the columns. They are numbers, with no levels.
    seen = _can_encode(fit.design, new.reindex(columns=fit.design.formula.columns, fill_value=0.0))
    if not seen.any():
        raise InputError("Every held-out row has a level or stratum that the others lack.")
    found = fit._prognosis(new[seen], recipe.features, points.all_times, points.taus)
    seen[seen] = found.known
    return replace(found, known=seen)


def _can_encode(design: Design, rows: pd.DataFrame) -> Bools:
    """Which rows have only levels that a refit has seen. The others are few, so bisect for them."""
    try:
        design.encode(rows)
    except InputError:
        if len(rows) == 1:
            return np.zeros(1, dtype=bool)
        halves = rows.iloc[: len(rows) // 2], rows.iloc[len(rows) // 2 :]
        return np.concatenate([_can_encode(design, half) for half in halves])
    return np.ones(len(rows), dtype=bool)


def _describe_failures(failures: Sequence[str], count: int) -> list[str]:
    if not failures:
        return []
    sentence = f"{len(failures):,} of the {count:,} refits failed"
    if 2 * len(failures) > count:
        raise InputError(f"{sentence}, too many to validate the model. The first: {failures[0]}")
    return [f"{sentence}, and are left out. The first: {failures[0]}"]


def optimism(
    contender: Contender, judge: Judge, apparent: Floats, deck: Deck, replicates: int, seed: int
) -> tuple[Floats, list[str]]:
    """By how much each score is better in a bootstrap sample than in the cohort, on average."""
    (model, recipe), points = contender, judge.points
    shortcut = _shortcut(recipe, points, points.times)
    is_scored = ~np.isnan(apparent)

    def refit(multipliers: Floats) -> Floats | str:
        try:
            fit = recipe.refit(multiplied(recipe.data, multipliers, model.named))
            prognosis = fit._prognosis(recipe.data, None, points.all_times, points.taus)
        except InputError as error:
            return str(error)
        forecast = Forecast(prognosis, points, judge.observed.folds)
        return judge.reweighted(multipliers).values(forecast) - judge.values(forecast)

    def run(batch: range) -> list[Floats | str]:
        samples = np.array([deck.draw(seed, replicate) for replicate in batch])
        if shortcut is None:
            return list(map(refit, samples))
        pairs = zip(samples, shortcut.optimism(samples), strict=True)
        return [refit(one) if np.isnan(gaps[is_scored]).any() else gaps for one, gaps in pairs]

    size = max(_ROWS_PER_TASK // len(deck.units), 1) if shortcut else 1
    batches = [range(replicates)[at : at + size] for at in range(0, replicates, size)]
    done = parallel_map(run, batches) if shortcut else map(run, batches)
    found = [one for batch in with_progress(done, "Resampling", len(batches)) for one in batch]
    notes = _describe_failures([one for one in found if isinstance(one, str)], replicates)
    gaps = np.array([one for one in found if not isinstance(one, str)])
    usable = np.count_nonzero(~np.isnan(gaps), axis=0)
    return np.nansum(gaps, axis=0) / np.where(2 * usable >= replicates, usable, np.nan), notes
