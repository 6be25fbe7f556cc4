"""Least squares on the recentred influence function of a percentile, weighted for censoring."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.curves.event_counts import percentile_steps
from survquant.data.cohort import Cohort
from survquant.inference.resampling import Multipliers
from survquant.inference.units import effective_size
from survquant.kernels.simplex.exact_process import TAU_TOLERANCE
from survquant.kernels.tall import cross_products
from survquant.quantile.bandwidth import bandwidths
from survquant.quantile.censoring_weights import Period, censoring_periods, inverse_chances
from survquant.quantile.estimator import mirror
from survquant.quantile.linear_program.process import prepare
from survquant.quantile.linear_program.rows import Problem
from survquant.quantile.methods.average_slopes import curvature_columns

_MOST_SHORTFALL = 4.0  # in standard errors


@dataclass(frozen=True, eq=False)
class InfluenceRegression:
    """A cohort's distinct rows by rising time, ready to be fitted under any weights.

    Attributes:
        x: The whitened design, transposed, and then the extra splines of any skewed covariates.
        times: Each row's time.
        events: The rows that are events.
        ends: For each distinct time of an event, how many events have come by then.
        size: The effective number of subjects, which sets the bandwidth of the density.
        mirrored: Whether the times are minus those of a left-censored response.
    """

    cohort: Cohort
    problem: Problem
    weights: Floats
    multipliers: Multipliers
    x: Floats
    times: Floats
    events: Ints
    ends: Ints
    periods: list[Period]
    size: float
    mirrored: bool

    @classmethod
    def of(cls, cohort: Cohort) -> "InfluenceRegression":
        mirrored = cohort.outcome.kind == "left"
        problem, weights, multipliers = prepare(mirror(cohort) if mirrored else cohort)
        times, given = problem.y[problem.order[problem.starts]], cohort.case_weights()
        size = effective_size(given) if cohort.sampled else float(given.sum())
        event = problem.rows.censored == 0
        # Censoring after the last event changes no event's weight.
        end = int(np.flatnonzero(event)[-1]) + 1
        counts = weights * (size / weights.sum())
        extra = curvature_columns(cohort.design, cohort.x[problem.order[problem.starts]], counts)
        return cls(
            cohort,
            problem,
            weights,
            multipliers,
            np.vstack([problem.rows.x, extra]) if len(extra) else problem.rows.x,
            times,
            np.flatnonzero(event),
            np.flatnonzero(np.diff(times[event], append=np.inf)) + 1,
            censoring_periods(problem.rows.x, times, event, counts, end),
            size,
            mirrored,
        )

    def estimate(self, taus: Floats) -> Floats:
        """Taus by coefficients, with the percentile itself as a last column."""
        estimate = self.fit(self.weights[None], taus, refit=False)[0]
        for row in estimate:
            row[self._is_unrepresented(-row[-1] if self.mirrored else row[-1])] = np.nan
        return estimate

    def fit(self, weights: Floats, taus: Floats, *, refit: bool = True) -> Floats:
        """Estimates for each set of weights. With `refit`, the censoring model is refitted too."""
        # Solve just past 1 - tau, so that a percentile that is not unique takes its smallest value
        # once the sign is restored.
        shares = (1 - taus + 4 * TAU_TOLERANCE).clip(max=1 - 1e-15) if self.mirrored else taus
        widths, counts = bandwidths(shares, self.size), weights * (self.size / self.weights.sum())
        fits = np.empty((len(counts), len(taus), len(self.problem.lift) + 1))
        for at, own in enumerate(counts):
            masses, failed = self._failures(own, shares.max(), widths.max(), refit=refit)
            fits[at] = self._regress(own, masses, failed, shares, widths)
        return -fits if self.mirrored else fits

    def _failures(
        self, counts: Floats, last_tau: float, width: float, *, refit: bool
    ) -> tuple[Floats, Floats]:
        """The events' weights over their chances of being uncensored, and the shares failed."""
        hazards = np.zeros(len(counts))
        for period in [*self.periods, None]:
            start = len(self.times) - (len(period.weights) if period else 0)
            rows = self.events[: self.events.searchsorted(start)]
            masses = counts[rows] * np.exp(hazards[rows])
            ends = self.ends[: self.ends.searchsorted(len(rows), "right")]
            failed = masses.cumsum()[ends - 1] / counts.sum()
            # Later censoring cannot matter once the curve has passed the last tau by a bandwidth.
            if period is None or (
                len(failed) > 1 and failed[-2] > max(failed[0], last_tau) + width
            ):
                break
            hazards[start:] += period.hazards(counts[start:], refit=refit)
        return masses, failed

    @cached_property
    def _x_at_events(self) -> Floats:
        return np.take(self.x, self.events, axis=1)

    def _regress(
        self, counts: Floats, masses: Floats, failed: Floats, taus: Floats, widths: Floats
    ) -> Floats:
        """One fit. `masses` are the events' weights over their chances of being uncensored."""
        problem, x = self.problem, self.x
        times = self.times[self.events[self.ends[: len(failed)] - 1]]
        steps = percentile_steps(1 - failed, taus)
        percentiles, reached = np.append(times, np.nan)[steps], np.append(failed, np.nan)[steps]
        scales = np.where(
            reached < 1 - TAU_TOLERANCE, sparsity(times, failed, taus, widths), np.nan
        )
        ends = np.take(self.ends, steps, mode="clip").clip(max=len(masses))
        by_then = masses * (np.arange(len(masses)) < ends[:, None])
        totals = self._x_at_events[:, : len(masses)] @ by_then.T
        products = cross_products(x, 0, counts, np.empty((0, len(counts))))
        slopes = np.linalg.solve(products, totals)[: len(problem.lift)].T
        # The recentred influence of a subject is q + (F(q) - [fails by q]) / f(q), at the
        # percentile q. Only the indicator varies, so the rest goes to the intercept.
        whitened = np.outer(percentiles + reached * scales, problem.lift) - slopes * scales[:, None]
        return np.column_stack([whitened @ problem.whitening.T, percentiles])

    def _is_unrepresented(self, percentile: float) -> Bools:
        """Which columns depend on a kind of subject whose follow-up ends before the percentile.

        Weighted for censoring, the subjects whose status is known should reproduce the whole
        cohort's sum for each coefficient. They fall short if some kind of subject is never followed
        that long.
        """
        x, whitening = self.problem.rows.x, self.problem.whitening
        if np.isnan(percentile) or not self.periods:
            return np.zeros(len(x) + 1, dtype=bool)
        counts = self.weights * (self.size / self.weights.sum())
        first = int(np.searchsorted(self.times, percentile))
        gaps = 1 - inverse_chances(self.periods, self.problem.rows.censored == 0, first)
        sums = np.vstack([whitening @ np.linalg.inv((x * counts) @ x.T), self.problem.lift])
        variances = np.sum(sums @ ((x * (counts * gaps**2)) @ x.T) * sums, axis=1)
        is_short = (sums @ (x @ (counts * gaps))) ** 2 > _MOST_SHORTFALL**2 * variances
        return is_short | is_short[-1]


def sparsity(times: Floats, failed: Floats, taus: Floats, widths: Floats) -> Floats:
    """One over the density at each percentile: the slope of time against tau around it."""
    if len(times) < 2:
        return np.full(len(taus), np.nan)
    # Joining the middles of the jumps gives tied times a slope too.
    middles = (failed + np.append(0, failed[:-1])) / 2
    first, last = middles[0], middles[-1]
    ends = (taus.clip(first, last) + np.array([-widths, widths])).clip(first, last)
    early, late = np.interp(ends, middles, times)
    return (late - early) / (ends[1] - ends[0])
