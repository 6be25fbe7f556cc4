"""Cross-validated check loss, for comparing models of the same cohort."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from survquant.arrays import Bools, Floats, Ints
from survquant.curves.event_counts import timeline
from survquant.data.arguments import read_count, read_number
from survquant.data.cohort import Cohort
from survquant.data.rank import independent_columns
from survquant.errors import InputError
from survquant.inference.display import format_number
from survquant.inference.parallel import parallel_map
from survquant.inference.units import Units, effective_size
from survquant.quantile.censoring_weights import censoring_periods, inverse_chances
from survquant.quantile.diagnostics.common import Check, mirrored_taus, right_censored, shared_units
from survquant.quantile.fit import QuantileFit
from survquant.quantile.linear_program.refine import distinct_row_of
from survquant.quantile.linear_program.rows import Problem
from survquant.quantile.model import QuantileModel
from survquant.regression.validation.check_loss import CheckLoss
from survquant.regression.validation.splits import MAX_FOLDS, check_folds, shares_held

THIS_MODEL = "this model"
NO_COVARIATES = "no covariates"


def cross_validate(
    fit: QuantileFit, against: Mapping[str, QuantileFit], folds: int, horizon: float | None
) -> Check:
    model, is_left = fit.model, fit.model.cohort.outcome.kind == "left"
    cohort = right_censored(model.cohort, "Cross-validation")
    models = {THIS_MODEL: model} | _read_rivals(model, against)
    held = _held_out(cohort, read_count("folds", folds, 2, MAX_FOLDS), model.resampling.seed)
    time, taus = _in_data_units(model, model.cohort.outcome.time), mirrored_taus(model, fit.taus)
    limit = -read_number("horizon", horizon) if is_left and horizon is not None else horizon
    loss = CheckLoss.of(time, cohort.outcome.event, cohort.weights, limit)

    def losses(rival: QuantileModel | None) -> Floats:
        def score(share: Floats) -> tuple[Ints, Floats]:
            rows, weights = np.flatnonzero(share), cohort.case_weights() * (1 - share)
            if rival is None:
                table = timeline(time).tabulate(cohort.outcome.event, weights)
                predicted = table.percentiles(taus)
            else:
                predicted = _in_data_units(rival, _refit(rival, weights, fit.taus, rows).T)
            return rows, share[rows, None] * loss.each(predicted, taus, rows)

        by_row = np.zeros((len(time), len(taus)))
        for rows, part in parallel_map(score, held):
            by_row[rows] += part
        return by_row

    scores = {name: losses(rival) for name, rival in (models | {NO_COVARIATES: None}).items()}
    remark = (
        f"The loss is over {len(held)} folds, in the units of the data, with times and predictions "
        f"capped at {format_number(-loss.horizon if is_left else loss.horizon)}. Lower is better. "
        "Differences are from this model."
    )
    covariates = np.hstack([rival.cohort.x for rival in models.values()])
    table = _tabulate(cohort, _shares(cohort, covariates, time >= loss.horizon), scores, fit.taus)
    return Check(fit.formula, fit.sample, "Cross-validated check loss", table, (remark,))


def _shares(cohort: Cohort, covariates: Floats, reach_horizon: Bools) -> Floats:
    """Each row's share of the loss: its weight over its chance of being followed far enough.

    That chance may depend on the covariates of any of the models. Weights that ignored them would
    favour predictions that are too short for those who are censored soonest.
    """
    x = np.column_stack([np.ones(len(covariates)), covariates])
    outcome, weights = cohort.outcome, cohort.case_weights()
    problem = Problem.of(x[:, independent_columns(x)], outcome.time, outcome.event, weights)
    distinct, counts = problem.order[problem.starts], problem.merge(weights[problem.order])
    if cohort.sampled:
        counts = counts * (effective_size(weights) / weights.sum())
    event, end = outcome.event[distinct], int(np.count_nonzero(~reach_horizon[distinct]))
    periods = censoring_periods(problem.rows.x, problem.rows.y, event, counts, end)
    shares = weights.copy()
    shares[problem.order] *= inverse_chances(periods, event, end)[distinct_row_of(problem)]
    return shares / shares.sum()


def _in_data_units(model: QuantileModel, values: Floats) -> Floats:
    """Values of the response in the data's own units, mirrored for left censoring."""
    outcome = model.cohort.outcome
    with np.errstate(over="ignore"):
        plain = outcome.log_base**values if outcome.log_base else values
    return -plain if outcome.kind == "left" else plain


def _read_rivals(
    model: QuantileModel, against: Mapping[str, QuantileFit]
) -> dict[str, QuantileModel]:
    if not isinstance(against, Mapping) or not all(
        isinstance(fit, QuantileFit) and name not in (THIS_MODEL, NO_COVARIATES)
        for name, fit in against.items()
    ):
        raise InputError('against must name other quantile fits, as in {"with age": other_fit}.')
    ours = model.cohort
    for name, fit in against.items():
        theirs = fit.model.cohort
        if not np.array_equal(ours.rows, theirs.rows):
            raise InputError(
                f"{name!r} uses other rows than this model ({len(theirs.rows):,} and "
                f"{len(ours.rows):,}). Drop the rows that either lacks, and fit both again."
            )
        time, other_time = (
            _in_data_units(one, one.cohort.outcome.time) for one in (model, fit.model)
        )
        if not (
            ours.outcome.kind == theirs.outcome.kind
            and np.allclose(time, other_time, rtol=1e-9, atol=0)
            and np.array_equal(ours.outcome.event, theirs.outcome.event)
            and np.array_equal(ours.case_weights(), theirs.case_weights())
        ):
            raise InputError(
                f"{name!r} has another outcome or other weights than this model. They may differ "
                "only in their terms, their method and whether they take the log of time."
            )
    return {name: fit.model for name, fit in against.items()}


def _held_out(cohort: Cohort, folds: int, seed: int) -> Floats:
    """The share of each row that each fold holds out.

    Clusters go to folds at random. Subjects go to each fold in turn, in the order of their times,
    so that the folds are alike.
    """
    weights, clusters = cohort.case_weights(), shared_units(cohort)
    copies = np.ones(len(weights)) if cohort.sampled else np.maximum(weights.round(), 1)
    if clusters is not None:
        units = clusters.max() + 1
        first, copies = np.random.default_rng(seed).permutation(units)[clusters], np.ones(1)
    else:
        outcome, units = cohort.outcome, copies.sum()
        order = Problem.of(cohort.x, outcome.time, outcome.event, weights).order
        first = (np.cumsum(copies[order]) - copies[order])[np.argsort(order)]
    check_folds(folds, units)
    return shares_held(first, copies, folds)


def _refit(model: QuantileModel, weights: Floats, taus: Floats, rows: Ints) -> Floats:
    """Percentiles for `rows`, as taus by rows, from a fit with these weights."""
    cohort, kept = model.cohort, np.flatnonzero(weights)
    # The fold that is held out can take all the subjects of a rare level with it.
    outcome, columns = cohort.outcome, independent_columns(cohort.x[kept])
    if not outcome.event[kept].any():
        return np.full((len(taus), len(rows)), np.nan)
    part = replace(
        cohort,
        outcome=replace(outcome, time=outcome.time[kept], event=outcome.event[kept]),
        x=np.asfortranarray(cohort.x[np.ix_(kept, columns)]),
        weights=weights[kept],
        subjects=None,
        clusters=None,
        rows=cohort.rows[kept],
        index=cohort.index[kept],
        estimation=None,
    )
    solution = model.prepare(part).solve(taus, replace(model.resampling, replicates=0))
    return solution.estimate.combine(cohort.x[np.ix_(rows, columns)])


def _tabulate(
    cohort: Cohort, shares: Floats, scores: dict[str, Floats], taus: Floats
) -> pd.DataFrame:
    ours, baseline, parts = scores[THIS_MODEL], shares @ scores[NO_COVARIATES], []
    units = Units.of(cohort)
    for name, losses in scores.items():
        loss, difference = shares @ losses, shares @ (losses - ours)
        deviations = shares[:, None] * (losses - ours - difference)
        columns = {
            "loss": loss,
            "explained": 1 - loss / np.where(baseline > 0, baseline, np.nan),
            "difference": difference,
            "std_error": np.sqrt(units.covariance(units.influences(deviations)).diagonal()),
        }
        parts.append(pd.DataFrame({"tau": taus, "model": name, **columns}))
    return pd.concat(parts).sort_values("tau", kind="stable", ignore_index=True)
