"""`propensity_weights`: from the model of the groups to weights, or to why there can be none."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.confounding import overlap
from survquant.confounding.assignment import Assignment, read_assignment
from survquant.confounding.balance import standardised_differences
from survquant.confounding.multinomial import Multinomial, fit_multinomial
from survquant.confounding.propensity_result import PropensityWeights, WeightedTable
from survquant.confounding.remedies import remedy
from survquant.data.columns import Frame, as_frame
from survquant.data.estimated_weights import (
    EstimatedWeights,
    Matched,
    Target,
    WeightedRows,
    fingerprint,
)
from survquant.data.estimation import Estimation
from survquant.data.imputed import Imputed
from survquant.errors import InputError, check_choice, nearest
from survquant.inference.recipe import over_imputations
from survquant.kernels.blas import single_blas_thread


def propensity_weights(
    formula: str,
    data: Frame,
    *,
    target: Target = "ate",
    treated: Hashable | None = None,
    where: str | None = None,
    id: str | None = None,
) -> PropensityWeights:
    """Weights that make two or more groups alike, from a logistic or multinomial model.

    Give the result to any model as `sampling_weights=`. Its intervals then allow for the
    estimation of the weights.

    Args:
        formula: Such as `"treated ~ rcs(age) + stage"`.
        data: A pandas, Polars or Arrow table, or the result of `impute`, for weights in each.
        target: Whom each group is made to resemble. "ate" is the whole cohort, "att" the treated,
            and "overlap" those who had a fair chance of every group.
        treated: With "att", the treated group. Of two, it is by default the second.
        where: A condition that keeps some rows. The others get no weight.
        id: The column that names the subject, if subjects can have several rows.
    """
    check_choice("target", target, ("ate", "att", "overlap"))
    if treated is not None and target != "att":
        raise InputError('treated= applies only with target="att".')
    options = {"target": target, "treated": treated, "where": where, "id": id}
    given = data if isinstance(data, Imputed) else as_frame(data)
    found = _estimate_each(formula, given, options)
    if isinstance(found, overlap.Gap):
        raise _refusal(found, formula, given, options)
    return PropensityWeights.of(formula, options, found, imputed=isinstance(data, Imputed))


@dataclass(frozen=True, eq=False)
class PlannedWeights(EstimatedWeights):
    """Propensity weights that are to be estimated from whichever table a model is given."""

    formula: str
    options: dict[str, Any]

    def match(self, frame: pd.DataFrame) -> Matched:
        return self.refit(frame).match(frame)

    def refit(self, data: Frame) -> PropensityWeights:
        return propensity_weights(self.formula, data, **self.options)


def _estimate_each(
    formula: str, data: pd.DataFrame | Imputed, options: dict[str, Any]
) -> list[WeightedTable] | overlap.Gap:
    """The weights of a table or of each imputation, or else the first gap in any of them."""
    if isinstance(data, Imputed):
        found = over_imputations(_estimate, formula, data, options)
    else:
        found = [_estimate(formula, data, **options)]
    tables = [one for one in found if isinstance(one, WeightedTable)]
    return next((one for one in found if isinstance(one, overlap.Gap)), tables)


def _refusal(
    gap: overlap.Gap, formula: str, data: pd.DataFrame | Imputed, options: dict[str, Any]
) -> InputError:
    imputed = data if isinstance(data, Imputed) else None
    first = data[0] if isinstance(data, Imputed) else data
    groups = read_assignment(formula, first, options["where"], options["id"]).groups.levels

    def find_gap(terms: str, changed: dict[str, Any]) -> overlap.Gap | None:
        for table in [first] if imputed is None else imputed:
            found = _estimate(terms, table, **changed)
            if isinstance(found, overlap.Gap):
                return found
            if found.groups.levels != groups:
                raise InputError("Leaving out a whole group would change the question.")
        return None

    way_round = remedy(gap, formula, options, find_gap, imputed)
    return InputError(f"The groups do not overlap: {gap.description} {way_round}")


@single_blas_thread()
def _estimate(formula: str, frame: pd.DataFrame, **options: Any) -> WeightedTable | overlap.Gap:
    where, id = options["where"], options["id"]
    assignment = read_assignment(formula, frame, where, id)
    groups = assignment.groups
    treated = _treated(assignment, options["treated"]) if options["target"] == "att" else 0
    if gap := overlap.empty_level(assignment):
        return gap
    model, is_finite = fit_multinomial(assignment.x, groups.codes)
    if not is_finite:
        equal = np.ones(len(groups.codes))
        return overlap.empty_range(assignment, equal) or overlap.ruled_out(assignment, model)
    weights, slopes = _weigh(model, options["target"], treated)
    gap = (
        overlap.empty_range(assignment, weights)
        or overlap.empty_scores(assignment, model, weights)
        or overlap.lone_subject(assignment, weights)
    )
    if gap:
        return gap
    columns, moves = tuple(assignment.columns), model.moves()
    populations = {
        "ate": "the whole cohort",
        "att": f"those with {assignment.label} {str(groups.levels[treated])!r}",
        "overlap": "those who had a fair chance of every group",
    }
    estimation = Estimation(slopes, moves, moves.T @ moves, groups.codes + model.chances[0])
    keys = fingerprint(list(assignment.columns.values()))
    return WeightedTable(
        sample=assignment.sample,
        rows=WeightedRows(columns, id, frame.index, keys, assignment.subjects, weights, estimation),
        treatment=assignment.label,
        population=populations[options["target"]],
        groups=groups,
        confounders=model.x[1:],
        chances=model.chances,
        differences=standardised_differences(assignment.terms, groups, weights),
    )


def _treated(assignment: Assignment, treated: Hashable | None) -> int:
    levels = assignment.groups.levels
    if treated is None:
        if len(levels) > 2:
            raise InputError(
                f'With {len(levels)} groups, target="att" needs to know the treated one, as in '
                f"treated={levels[-1]!r}."
            )
        return 1
    for at, level in enumerate(levels):
        if level == treated or str(level) == str(treated):
            return at
    raise InputError(f"Nobody has {assignment.label} {treated!r}. {nearest(treated, levels)}")


def _weigh(model: Multinomial, target: Target, treated: int) -> tuple[Floats, Floats]:
    """The weights, and the derivatives of their logs by the model's coefficients.

    A weight is h over the chance of the subject's own group, where h is the density of the target
    population relative to the cohort's (Li and Li, 2019). By a group's log odds, log h has the
    derivative `shares` − chance, and the log of the own chance has membership − chance.
    """
    logs = model.log_chances
    if target == "ate":
        log_density, shares = np.zeros(logs.shape[1]), model.chances
    elif target == "att":
        log_density, shares = logs[treated], 1.0 * (np.arange(len(logs)) == treated)[:, None]
    else:  # h is one over the sum of the inverse chances
        log_density = -np.logaddexp.reduce(-logs)
        shares = np.exp(log_density - logs)
    weights = np.exp(log_density - model.of_own_group(logs))
    return weights, model.by_coefficient(-model.surplus(shares))
