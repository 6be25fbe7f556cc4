"""Inference on markers that were selected in the same patients, from random halves of them."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pandas as pd

import survquant
from survquant.arrays import Bools, Floats, Ints
from survquant.data.arguments import read_count
from survquant.errors import InputError
from survquant.inference.parallel import parallel_map, with_progress
from survquant.inference.resampling import read_seed
from survquant.inference.wald import Student, critical_value
from survquant.penalised_models.families import QuantileFamily
from survquant.penalised_models.training import Training
from survquant.screening.added_terms import with_terms
from survquant.screening.catalogue import MOST_MARKERS, MOST_SPLITS
from survquant.screening.sample_splitting import aggregate

Answer = TypeVar("Answer")

_STAGES = 8
_EVENTS_FOR_A_MARKER, _USUAL_MARKERS = 10, 10
_REPLICATES = 200
_FARTHEST = 1e3  # in standard errors: a limit that lies further out is endless
_HALVINGS = 50


def _on_halves(work: Callable[[Bools], Answer], halves: list[Bools], label: str) -> list[Answer]:
    return list(with_progress(parallel_map(work, halves), label, len(halves)))


def stability(
    training: Training, penalties: Floats, kept: list[str], resamples: int, seed: int
) -> pd.DataFrame:
    """Meinshausen and Bühlmann's (2010) selection frequencies, for any feature ever chosen."""
    halves = training.halves(
        read_count("resamples", resamples, 2, 10 * MOST_SPLITS), read_seed(seed)
    )
    # A half's gradients are √2 times as noisy, so its penalty is raised by as much. Otherwise it
    # would keep far more null markers than the model does, and the model's own would look stable.
    penalties, factors = penalties * np.sqrt(2), penalties / penalties[0]

    def choose(half: Bools) -> Ints:
        path = training.path(half)
        stages = list(path.follow(path.down_to(penalties[0], factors, _STAGES), factors))
        if not stages or stages[-1].penalty > penalties[0] * (1 + 1e-9):
            raise InputError("Half the patients are too few for this penalty. Use a larger one.")
        return stages[-1].features[stages[-1].effects[training.family.reported].any(axis=0)]

    chosen = np.concatenate(_on_halves(choose, halves, "Resampling"))
    features, counts = np.unique(chosen, return_counts=True)
    markers = training.markers(training.path().view, features)
    table = pd.DataFrame({"term": markers.terms, "kind": markers.kinds})
    table = table.assign(in_model=table["term"].isin(kept), selected=counts / len(halves))
    return table.sort_values("selected", ascending=False, kind="stable", ignore_index=True)


def confirm(
    training: Training, wanted: pd.DataFrame, k: int | None, splits: int, level: float, seed: int
) -> dict[str, np.ndarray]:
    """The columns of a table of intervals, for the terms and any taus in `wanted`.

    The model's own penalty has seen every patient, so a half cannot use it. It takes the first `k`
    markers to enter its path instead. An interval holds the values that the aggregated test of
    `screening.splits` does not reject (Dezeure, Bühlmann, Meier and Meinshausen 2015).
    """
    critical_value(level)
    family, seed = training.family, read_seed(seed)
    most = _usual_count(training) if k is None else read_count("k", k, 1, MOST_MARKERS)
    halves = training.halves(read_count("splits", splits, 1, MOST_SPLITS), seed)
    chosen = _on_halves(lambda half: _first_to_enter(training, half, most), halves, "Splitting")
    features = np.unique(np.concatenate(chosen))
    terms = np.array(training.markers(training.path().view, features).terms)
    values = training.values(features)
    frame, keys = family.cohort.frame(), wanted.filter(["tau", "term"])
    found = np.full((4, len(halves), len(wanted)), np.nan)
    for at in with_progress(range(len(halves)), "Testing", len(halves)):
        places = np.searchsorted(features, chosen[at])
        if np.isin(terms[places], wanted["term"]).any():
            rows = np.sort(family.order[~halves[at]])
            markers = pd.DataFrame(values[np.ix_(rows, places)], columns=terms[places])
            table = _fit_half(training, frame.iloc[rows], markers, seed)
            found[:, at] = keys.merge(table, "left").iloc[:, -4:].to_numpy(float).T
    shares = np.mean([wanted["term"].isin(terms[np.isin(features, one)]) for one in chosen], axis=0)
    return _aggregate(found, np.array(list(map(len, chosen))), level) | {"selected": shares}


def _usual_count(training: Training) -> int:
    """As many markers as a half can estimate. For a percentile, only the events below it count."""
    family, events = training.family, float(training.deck.has_case.sum())
    if isinstance(family, QuantileFamily):
        rarer = np.quantile(np.minimum(family.taus, 1 - family.taus), 0.5, method="lower")
        events = min(events, rarer * len(training.deck.has_case))
    return int(np.clip(events / 2 // _EVENTS_FOR_A_MARKER, 1, _USUAL_MARKERS))


def _first_to_enter(training: Training, half: Bools, count: int) -> Ints:
    path, factors = training.path(half), np.ones(len(training.store.names))
    penalties = path.largest(factors) * training.family.fall ** np.arange(1, 40)
    entered: dict[int, None] = {}
    for stage in path.follow(penalties, factors) if penalties[0] > 0 else ():
        sizes = np.abs(stage.effects[training.family.reported]).max(axis=0, initial=0)
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        entered |= dict.fromkeys(stage.features[order].tolist())
        if len(entered) >= count:
            break
    return np.array(list(entered)[:count], dtype=np.int64)


def _fit_half(
    training: Training, rows: pd.DataFrame, markers: pd.DataFrame, seed: int
) -> pd.DataFrame:
    """Each coefficient with no penalty: its estimate, its error and their ratio's `Student`."""
    family, cohort = training.family, training.family.cohort
    markers = markers.loc[:, markers.nunique() > 1]
    data = pd.concat([rows.reset_index(drop=True), markers.fillna(markers.mean())], axis=1)
    formula, options = with_terms(cohort.design.formula.text, markers), dict[str, Any](cohort.named)
    labels: dict[str, Any] = {}
    try:
        if isinstance(family, QuantileFamily):
            options |= {"taus": family.taus, "replicates": _REPLICATES, "seed": seed}
            fit: Any = survquant.quantile_regression(formula, data, **options)
            labels["tau"] = family.taus.repeat(len(fit.names))
        else:
            fit = survquant.cox(formula, data, **options)
    except InputError:  # such as markers that are copies of each other: the split then says nothing
        return pd.DataFrame(columns=["term", "estimate", "std_error", "df", "stretch"])
    values = fit.combine(np.eye(len(fit.names)))
    parts = values.estimate, values.std_error(), values.student.df, values.student.stretch
    columns = zip(
        ("estimate", "std_error", "df", "stretch"), np.broadcast_arrays(*parts), strict=True
    )
    labels["term"] = list(fit.names) * len(values.estimate)
    return pd.DataFrame(labels | {name: column.ravel() for name, column in columns})


def _aggregate(found: Floats, tested: Ints, level: float) -> dict[str, np.ndarray]:
    """Intervals and p-values over all the splits, each of which `tested` so many markers.

    `found` has the four numbers of `_fit_half` as splits by markers, or NaN.
    """
    usable = np.isfinite(found[0] + found[1]) & ~np.isnan(found[2])
    estimates, errors = (pd.DataFrame(np.where(usable, part, np.nan)) for part in found[:2])
    student = Student(np.where(usable, found[2], np.inf), np.where(usable, found[3], 1))
    centre, unit = estimates.median().to_numpy(), errors.median().to_numpy()

    def p_values(value: Floats | float, side: int) -> Floats:
        """Test that each effect equals `value`, against the alternative on one `side` of it."""
        with np.errstate(invalid="ignore"):
            tails = student.tail(side * (found[0] - value) / found[1])
        return aggregate(np.where(usable, np.minimum(2 * tested[:, None] * tails, 1), 1))

    def limit(side: int) -> Floats:
        outside, inside = centre - side * _FARTHEST * unit, centre + side * _FARTHEST * unit
        is_bounded = p_values(outside, side) <= 1 - level
        for _ in range(_HALVINGS):
            middle = (outside + inside) / 2
            rejected = p_values(middle, side) <= 1 - level
            outside = np.where(rejected, middle, outside)
            inside = np.where(rejected, inside, middle)
        return np.where(is_bounded, outside, -side * np.inf)

    lower, upper = limit(1), limit(-1)
    p_value = np.minimum(p_values(0.0, 1), p_values(0.0, -1))
    faults = [np.isnan(centre), np.isinf(lower)]
    note = np.select(faults, ["no split gave an estimate", "too few splits gave an estimate"], "")
    return {"estimate": centre, "lower": lower, "upper": upper, "p_value": p_value, "note": note}
