"""What a screen of one cause's subdistribution hazard adds to a Cox screen."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.data.cohort import Cohort
from survquant.hazards.censoring_choice import CLEAR, Dependence, describe_curves
from survquant.hazards.censoring_groups import CensoringTest, censoring_sets
from survquant.hazards.study import study_of
from survquant.hazards.subdistribution import censoring_groups, solve_with_lingering, with_lingering
from survquant.kernels.screen.block import RiskSets
from survquant.kernels.screen.lingering import Censoring
from survquant.screening.arranged_cohort import arrange
from survquant.screening.method import Values

_LEAST_MEAN_WEIGHT = 0.01
# A refit takes a thousand times as long as a test, so it is kept for chi-squares above these. The
# second is for gaps, which move an estimate slightly but do not bias its test.
_AT_5_PERCENT, _AT_1_PERCENT = 3.841, 6.635


@dataclass(frozen=True, eq=False)
class Competing:
    """The curves of censoring that `fine_gray` chooses for the covariates.

    Attributes:
        test: Of a column's effect on censoring, for rows in `test_order`.
    """

    cause: Hashable
    censoring: Censoring
    dependence: Dependence | None
    test: CensoringTest | None
    test_order: Ints

    def describe(self) -> str:
        return describe_curves(self.dependence)

    def to_refit(self, values: Values, statistics: Floats) -> Ints:
        """The significant features with which `fine_gray` might choose other curves.

        Those are the ones that predict censoring, and any whose gaps would move the groups.
        """
        rows = np.flatnonzero(statistics > _AT_5_PERCENT)
        if self.test is None or not len(rows):
            return rows[:0]
        centred = values[rows] - np.nanmean(values[rows], axis=1, keepdims=True)
        columns = np.ascontiguousarray(np.nan_to_num(centred).T[self.test_order], np.float64)
        predicts = self.test.statistics(columns) > -2 * np.log(CLEAR)  # a chi-square on 2 df
        regrouped = np.isnan(centred).any(axis=1) & (self.dependence is not None)
        return rows[predicts | (regrouped & (statistics[rows] > _AT_1_PERCENT))]

    def with_mean_weights(self, sets: RiskSets, beta: Floats, martingale: Floats) -> RiskSets:
        """The risk sets if each lingering row kept its mean weight throughout.

        A score comes from the true residuals. These sets serve only to model their variances.
        """
        rows = np.flatnonzero(self.censoring.pool >= 0)
        predictor = sets.offset + sets.covariates[:, 1:] @ beta
        # The last death in a stratum was at risk throughout, so its residual gives the stratum's
        # whole cumulative hazard. A lingering row's residual gives the part that it was exposed to.
        latest = sets.dying[np.searchsorted(sets.joining, rows, "right") - 1]
        whole = 1 - martingale[latest] / sets.case[latest]
        own = -martingale[rows] / sets.case[rows] * np.exp(predictor[latest] - predictor[rows])
        offset = sets.offset.copy()
        offset[rows] += np.log(np.fmax(np.fmin(own / whole, 1), _LEAST_MEAN_WEIGHT))
        return sets._replace(offset=offset)


def arrange_competing(cohort: Cohort, cause: Hashable) -> tuple[RiskSets, Competing]:
    """Sort a cohort whose events are those of one cause, and lay out its curves of censoring."""
    outcome, study = cohort.outcome, study_of(cohort, efron=False)
    censored, problem = np.asarray(outcome.cause == 0), study.problem
    found, in_order = problem.sets, censored[problem.sets.order]
    dependence, curves = solve_with_lingering(study, in_order)[1], np.zeros(len(censored), np.int64)
    if dependence is not None and dependence.material:
        pooled = with_lingering(problem, in_order)
        grouping = censoring_groups(pooled, cohort.design, study.units, CLEAR)
        assert grouping is not None
        curves = found.unsort(grouping.codes)
    # The kernels number each stratum's risk sets backwards in time.
    starts, ends = found.bounds[found.stratum], found.bounds[found.stratum + 1]
    lingers = found.unsort(found.spans.last + 1 < ends) & ~censored & ~outcome.event
    next_group = found.unsort(starts + ends - 2 - found.spans.last)
    endless = replace(outcome, time=np.where(lingers, outcome.time.max(), outcome.time))
    sets = arrange(replace(cohort, outcome=endless), efron=False)
    by_row: Any = (
        column[sets.order] for column in (outcome.time, censored, curves, lingers, next_group)
    )
    test = None
    if lingers.any() and censored.any():
        test = CensoringTest(next(censoring_sets(found, in_order)), study.units, in_order)
    layout = _lay_out(sets, *by_row)
    return sets, Competing(outcome.find_cause(cause), layout, dependence, test, found.order)


def _lay_out(
    sets: RiskSets, time: Floats, censored: Bools, curves: Ints, lingers: Bools, next_group: Ints
) -> Censoring:
    """All the arrays are in the order of `sets`. `next_group` is the first after a row's time."""
    count, groups = curves.max() + 1, len(sets.dying)
    starts, by_row = [0], np.empty((2, len(time)), np.int64)
    by_group = np.empty((2, groups, count), np.int64)
    for curve in range(count):
        rows = curves == curve
        drops = np.unique(time[rows & censored])
        for at, side in enumerate(("left", "right")):
            by_row[at, rows] = starts[-1] + drops.searchsorted(time[rows], side)  # type: ignore[call-overload]
            by_group[at, :, curve] = starts[-1] + drops.searchsorted(time[sets.dying], side)  # type: ignore[call-overload]
        starts.append(starts[-1] + len(drops) + 1)
    returners = np.flatnonzero(lingers)
    returners = returners[np.argsort(next_group[returners], kind="stable")]
    return Censoring(
        starts=np.array(starts),
        censored=censored,
        before=by_row[0],
        reached=by_row[1],
        before_group=by_group[0],
        reached_by_group=by_group[1],
        pool=np.where(lingers, curves, -1),
        returners=returners,
        returning=np.searchsorted(next_group[returners], np.arange(groups + 1)),
    )
