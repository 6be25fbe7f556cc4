"""The Cox screen of a large cohort: a score test of each feature, and a full fit of the best."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.data.cohort import Cohort
from survquant.errors import InputError
from survquant.hazards.problem import Effect, Problem, build_problem
from survquant.hazards.risk_sets import find_risk_sets
from survquant.hazards.solver import divide, refit, solve
from survquant.hazards.sweep import Sweep
from survquant.io.genotypes.calls import Calls
from survquant.io.matrices.chunks import ranges
from survquant.kernels.blas import single_blas_thread
from survquant.kernels.screen.carrier_scores import Follow
from survquant.kernels.screen.statuses import Status
from survquant.screening.arranged_cohort import arrange
from survquant.screening.carrier_test import CarrierTest, Residuals, Tested, as_calls, whitening
from survquant.screening.catalogue import UNITS
from survquant.screening.discovery import chi_square_tail
from survquant.screening.method import Ranking, Scores, Values
from survquant.screening.null_model import null_model

# A design is copied this many rows at a time, so that no second one is held.
_ROWS_AT_ONCE = 1 << 12


@single_blas_thread()
def prepare(cohort: Cohort, people: Ints, *, per: str, refit_below: float) -> "LargeCoxScreen":
    """Fit the covariates. `people` gives the cohort's rows in the order that features will have."""
    outcome = cohort.outcome
    problem = build_problem(
        *(cohort.x, outcome.time, outcome.event),
        entry=outcome.entry,
        strata=None if cohort.strata is None else cohort.strata.codes,
        offset=cohort.offset,
        names=cohort.design.names,
    )
    solution, sets = solve(problem), problem.sets
    if not solution.converged:
        raise InputError("The covariates' Cox model did not converge. Look at its fit by cox().")
    sweep, rows = solution.sweep, sets.unsort(np.arange(len(people)))[people]
    expected, whiten = sweep.expected([None])[:, 0], whitening(sweep.jacobian)
    martingale = sets.is_event() - expected
    # A feature's information with the covariates is the sum of its values times these rows.
    shared = sweep.add_expected_means(None, np.zeros(problem.x.shape))
    for part in ranges(len(shared), _ROWS_AT_ONCE):
        whitened = (expected[part, None] * problem.x[part] - shared[part]) @ whiten
        shared[part, : whiten.shape[1]] = whitened
    shared = shared[rows, : whiten.shape[1]]
    residuals = _residuals(cohort, sets.unsort(sweep.log_risk), sets.unsort(martingale), people)
    counted = (sets.spans.first <= sets.spans.last)[rows].astype(np.float64)
    test = CarrierTest.of(counted, expected[rows], [residuals], shared, _follow(sweep, rows))
    return LargeCoxScreen(
        *(test, problem, rows, sweep.coefficients, solution.scale, whiten, expected),
        likelihood=sweep.log_likelihood,
        residual_scale=float(np.sqrt(martingale @ martingale / counted.sum())),
        per=per,
        refit_below=refit_below,
    )


def _residuals(cohort: Cohort, predictor: Floats, martingale: Floats, people: Ints) -> Residuals:
    """The ordinary screen's null model, with the fitted covariates as a known offset."""
    sets = arrange(replace(cohort, x=cohort.x[:, :0], offset=predictor), efron=True)
    null = null_model(sets, np.ones(len(sets.dying)), np.empty(0), martingale[sets.order])
    by_row = np.zeros((2, len(predictor)))
    by_row[:, sets.order[: len(null.residuals)]] = null.residuals, null.variances
    by_row[1] /= null.variances.mean()
    return Residuals(by_row[0, people], by_row[1, people], null.cumulants)


def _follow(sweep: Sweep, rows: Ints) -> Follow:
    spans = sweep.problem.sets.spans
    first, last = spans.first[rows], spans.last[rows]
    is_at_risk = first <= last
    # The kernel's running sum over risk sets restarts at a set that shares no one with the next,
    # such as a stratum's first. Only those who enter at some other set must be subtracted from it.
    enters_late = is_at_risk & ~np.append(spans.restart, True)[first]
    return Follow(
        risk=np.exp(sweep.log_risk[rows]) * is_at_risk,
        last=((last + 1) * is_at_risk).astype(np.uint32),
        before=(first * enters_late).astype(np.uint32)[: len(rows) * spans.subtracts],
        carried=np.concatenate([[0.0], ~spans.restart[1:], [0.0]]),
        shares=np.append(0, 1 / sweep.total),
        deaths=np.append(0, sweep.problem.deaths),
    )


@dataclass(frozen=True, eq=False)
class LargeCoxScreen:
    """The covariates' model, whose rows are sorted by time.

    Attributes:
        rows: Each person's row in `problem`.
        start: The covariates' coefficients, and `scale` their standard deviations.
        expected: Each row's expected number of events.
        residual_scale: The standard deviation of the martingale residuals.
    """

    test: CarrierTest
    problem: Problem
    rows: Ints
    start: Floats
    scale: Floats
    whiten: Floats
    expected: Floats
    likelihood: float
    residual_scale: float
    per: str
    refit_below: float
    taus: tuple[float, ...] = ()
    ranked_by: Ranking = "p_value"

    def notes(self) -> list[str]:
        return [
            f"Estimates are log hazard ratios per {UNITS[self.per]}. The statistic and p-value are "
            "the score test's, by a saddlepoint approximation, with a missing value at its "
            f"feature's mean. Features with p up to {self.refit_below:g} are fitted in full, on "
            "the samples that have them, and have the likelihood ratio's lr_p_value."
        ]

    def __call__(self, values: Values) -> Scores:
        calls, span = as_calls(values)
        return self._scores(calls, span, values)

    def on_calls(self, calls: Calls) -> Scores:
        return self._scores(calls, np.ones(len(calls)), None)

    def _scores(self, calls: Calls, span: Floats, values: Values | None) -> Scores:
        tested = self.test(calls, self._adjusted)
        status, p_value = tested.status, chi_square_tail(tested.statistic)
        status[~np.isfinite(span) & (status != Status.MISSING)] = Status.NOT_FINITE
        status[status == Status.OK] = Status.ONE_STEP
        with np.errstate(all="ignore"):  # each such NaN has a status
            estimate, std_error = self._one_step(tested)
            ratio = np.full(len(calls), np.nan)
            for at in np.flatnonzero(p_value[:, 0] <= self.refit_below).tolist():
                feature = calls.row(at, len(self.rows)) if values is None else values[at] / span[at]
                fit = self._fit(feature, estimate[at], tested.coordinates[at])
                estimate[at], std_error[at], ratio[at], status[at] = fit
            unit = np.sqrt(tested.squares / (calls.called - 1)) if self.per == "sd" else 1 / span
            found: dict[str, Any] = {"estimate": estimate * unit, "std_error": std_error * unit}
        found |= {"n": calls.called, "status": status, "lr_p_value": chi_square_tail(ratio)}
        columns = {name: column[:, None] for name, column in found.items()}
        return Scores.of(columns | {"statistic": tested.statistic, "p_value": p_value})

    def _one_step(self, tested: Tested) -> tuple[Floats, Floats]:
        """The estimate and its error, from the score and the information at zero.

        Where rare carriers have too many events, the information grows with the estimate, and a
        plain step of Newton's method goes far too far. So the step lets it grow exponentially, at
        the rate that the feature's skewness gives. For such carriers that is log(observed /
        expected), and for a common variant it is close to the plain step.
        """
        step = tested.score[:, 0] * self.residual_scale / tested.information
        growth = np.maximum(step * tested.cubes / tested.squares, 1e-12)
        return step * np.log1p(growth) / growth, 1 / np.sqrt(tested.information * (1 + growth))

    def _adjusted(self, feature: Floats, coordinates: Floats) -> Floats:
        """The feature less its fit on the covariates, and less its mean in each stratum."""
        rest, stratum = np.empty(len(feature)), self.problem.sets.stratum
        rest[self.rows] = feature
        rest -= self.problem.x @ (self.whiten @ coordinates)
        means = np.bincount(stratum, self.expected * rest) / np.bincount(stratum, self.expected)
        return (rest - np.nan_to_num(means)[stratum])[self.rows]

    def _fit(
        self, feature: Floats, guess: float, coordinates: Floats
    ) -> tuple[float, float, float, Status]:
        """The estimate, its error, the likelihood ratio and the status, as `cox` finds them."""
        problem = self._with_feature(feature)
        if problem is None:
            return np.nan, np.nan, np.nan, Status.NO_EVENTS
        free = np.ones(len(self.start) + 1, bool)
        scale = np.append(self.scale, problem.x[:, -1].std())
        likelihood = self.likelihood
        if len(problem.x) < len(self.rows):  # the ratio needs the null model of the same people
            held = np.arange(len(free)) < len(self.start)
            likelihood = refit(problem, np.append(self.start, 0), held, scale).sweep.log_likelihood
        start = np.append(self.start - guess * (self.whiten @ coordinates), guess)
        solution = refit(problem, start, free, scale)
        if not solution.usable[-1]:  # a guess far out can look like an infinite estimate
            solution = refit(problem, np.append(self.start, 0), free, scale)
        ratio = max(2 * (solution.sweep.log_likelihood - likelihood), 0)
        if not solution.usable[-1]:
            status = Status.INFINITE if solution.infinite[-1] else Status.NOT_CONVERGED
            return solution.estimate[-1], np.nan, ratio, status
        variance = divide(solution.sweep.jacobian, np.eye(len(free))[-1])[-1]
        return solution.estimate[-1], np.sqrt(variance), ratio, Status.OK

    def _with_feature(self, feature: Floats) -> Problem | None:
        """The model with the feature as its last column, on the rows that have it."""
        null, sets = self.problem, self.problem.sets
        column = np.empty(len(feature))
        column[self.rows] = feature - np.nanmean(feature)
        if len(rows := np.flatnonzero(~np.isnan(column))) < len(column):
            if not (event := sets.is_event()[rows]).any():
                return None
            entry = None if sets.entry is None else sets.entry[rows]
            sets = find_risk_sets(sets.time[rows], event, entry, sets.stratum[rows])
            rows = rows[sets.order]
        x = np.empty((len(sets.order), null.x.shape[1] + 1))
        for part in ranges(len(rows), _ROWS_AT_ONCE):
            x[part, :-1], x[part, -1] = null.x.take(rows[part], axis=0), column[rows[part]]
        return replace(
            null,
            sets=sets,
            x=x,
            centre=np.append(null.centre, 0),
            effects=(*null.effects, Effect("feature", null.x.shape[1])),
            offset=None if null.offset is None else null.offset[rows],
        )
