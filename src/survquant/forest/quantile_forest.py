"""The quantile forest: from a formula to a result."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Floats, Ints
from survquant.curves.event_counts import event_table
from survquant.data.arguments import read_taus
from survquant.data.cohort import Cohort, Needs, read_cohort
from survquant.data.columns import Frame, as_frame, refuse_rows
from survquant.data.estimated_weights import SamplingWeights
from survquant.data.selection import select
from survquant.errors import InputError, listing
from survquant.forest.byte_ranks import Ranked
from survquant.forest.extra_columns import Features, from_columns, from_matrix, is_names
from survquant.forest.forest_result import ForestResult
from survquant.forest.trees import DEFAULT_TREES, Forest, grow_forest
from survquant.regression.validation.check_loss import CheckLoss

MAX_SUBJECTS = 5_000_000
MAX_TAUS = 100
_NEEDS = Needs("quantile_forest", ["right"], "baseline", copies=1.5)
_MOST_SCORED = 10_000


def quantile_forest(
    formula: str,
    data: Frame,
    *,
    taus: ArrayLike = (0.25, 0.5),
    features: Any = None,
    trees: int = DEFAULT_TREES,
    leaf_size: int | None = None,
    candidates: int | None = None,
    horizon: float | None = None,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    id: str | None = None,
    cluster: str | None = None,
    seed: int = 0,
) -> ForestResult:
    """Predict percentiles and curves of censored times, with no model for the covariates' effects.

    Args:
        formula: Such as `Surv(time, event) ~ age + sex`, or `~ 1` with `features` alone.
        data: A pandas, Polars or Arrow table.
        taus: The percentiles at which to measure error and importance.
        features: Further numeric covariates: a list of columns of `data`, or a frame or file
            with sample IDs on either axis, which is matched by `id`.
        trees: The number of trees.
        leaf_size: The fewest rows that a split leaves on either side. Larger is smoother.
        candidates: How many columns each split draws at random to choose from.
        horizon: Where the check loss caps times. By default, where follow-up grows thin.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: The column that counts the subjects whom each row stands for.
        sampling_weights: A column of inverse probabilities, or `propensity_weights`.
        id: The column of subjects.
        cluster: The column that marks related rows, which never help to predict each other.
        seed: The same seed gives the same forest.
    """
    shares, selection = read_taus(taus), select(whole := as_frame(data), where)
    frame = selection.frame
    if len(shares) > MAX_TAUS:
        raise InputError(f"Measure importance at no more than {MAX_TAUS} taus; predict takes more.")
    is_matrix = features is not None and not is_names(features)
    if is_matrix:
        extra = from_matrix(
            frame, features, id, recount=lambda match: match.after(selection, whole[id])
        )
        frame = frame.iloc[extra.rows]
    else:
        extra = from_columns(frame, [] if features is None else list(features))
    cohort = read_cohort(
        formula,
        frame,
        _NEEDS,
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        id=id,
        cluster=cluster,
    )
    _refuse_reuse(cohort, extra)
    copies = _copies(cohort)
    ranked, imputed = _rank(cohort, extra, copies)
    cohort = replace(cohort, x=np.empty((0, 0)))  # the ranks replace x, in an eighth of the memory
    forest = grow_forest(
        ranked,
        cohort.outcome.time[copies],
        cohort.outcome.event[copies],
        weights=cohort.weights if cohort.sampled else None,
        clusters=None if cluster is None or cohort.clusters is None else cohort.clusters[copies],
        trees=trees,
        leaf_size=leaf_size,
        candidates=candidates,
        always=len(cohort.design.names) if extra.names else 0,
        seed=seed,
    )
    loss = CheckLoss.of(forest.data.time, forest.data.event, forest.data.weights, horizon)
    errors = _errors(forest, loss, shares)
    widths = [*(len(term.columns) for term in cohort.design.terms), *[1] * len(extra.names)]
    importance = forest.importance(shares, np.repeat(np.arange(len(widths)), widths), loss)
    importance[:, errors["note"].to_numpy() != ""] = np.nan
    return ForestResult(
        formula=formula,
        sample=cohort.sample.after(selection),
        taus=shares,
        terms=(*(term.name for term in cohort.design.terms), *extra.names),
        importance=importance,
        horizon=loss.horizon,
        time_label=cohort.outcome.time_label,
        log_base=cohort.outcome.log_base,
        errors=errors,
        forest=replace(forest, places=forest.places[np.diff(copies, prepend=-1) > 0]),
        design=cohort.design,
        index=cohort.index,
        matrix_id=id if is_matrix else None,
        input_notes=(*extra.notes, *imputed),
        cohort=cohort,
        growth={"trees": trees, "leaf_size": leaf_size, "candidates": candidates, "seed": seed},
        preparation=extra.preparation,
    )


def _refuse_reuse(cohort: Cohort, extra: Features) -> None:
    formula = cohort.design.formula
    outcome = formula.outcome.columns if formula.outcome else ()
    used = set(cohort.spellings([*formula.columns, *outcome]))
    if both := [name for name in extra.names if name in used]:
        raise InputError(
            f"The features include {listing(both)}, which the formula already uses. Leave those "
            "out of the features."
        )


def _copies(cohort: Cohort) -> Ints:
    """Each row's index, repeated by its frequency weight so that trees sample single subjects."""
    rows = np.arange(len(cohort.rows))
    if cohort.weights is None or cohort.sampled:
        return rows
    problem = "A forest samples whole subjects, but the frequency weight is a fraction"
    refuse_rows(cohort.weights % 1 != 0, cohort.index, problem, "Use sampling_weights=.")
    if cohort.weights.sum() > MAX_SUBJECTS:
        raise InputError(
            f"The frequency weights add up to more than {MAX_SUBJECTS:,} subjects. Use "
            "sampling_weights=."
        )
    return np.repeat(rows, cohort.weights.astype(np.int64))


def _rank(cohort: Cohort, extra: Features, copies: Ints) -> tuple[Ranked, list[str]]:
    """The formula's columns and then the features, with a note on any that are missing."""
    x = cohort.x if len(copies) == len(cohort.x) else cohort.x[copies]
    if extra.names:
        x = np.concatenate([x.T, extra.values[:, cohort.rows[copies]]]).T
    gaps = np.count_nonzero(np.isnan(x))
    note = f"Missing values of features, read as the feature's median: {gaps:,}."
    return Ranked.of(x), [note] if gaps else []


def _errors(forest: Forest, loss: CheckLoss, taus: Floats) -> pd.DataFrame:
    """The out-of-bag check loss, beside that of one Kaplan-Meier percentile for everyone."""
    rows = np.flatnonzero(loss.shares)
    rows = rows[:: len(rows) // _MOST_SCORED + 1]
    predicted, has_neighbours = forest.read(forest.data.ranks, rows, taus, ())
    rows, predicted = rows[has_neighbours], predicted[has_neighbours]
    pooled = event_table(forest.data.time, forest.data.event, forest.data.weights).percentiles(taus)
    error, baseline = (loss.mean(guess, taus, rows) for guess in (predicted, pooled[None]))
    is_reached = (predicted < loss.horizon).any(axis=0) & (baseline > 0)
    fault = "not reached before the horizon" if len(rows) else "no row has neighbours out of bag"
    return pd.DataFrame(
        {
            "tau": taus,
            "loss": error,
            "baseline_loss": baseline,
            "explained": 1 - error / np.where(is_reached, baseline, np.nan),
            "note": np.where(is_reached, "", fault),
        }
    )
