"""Quantile-adaptive screening (He, Wang and Hong 2013), with a standardised test of its fit.

Their statistic is in squared units of time. Where events are sparse, chance alone moves a fitted
percentile a long way, so its null distribution has a long tail that hides real effects. Dividing by
the percentile's variance would need the density of the times. The score test of the same cubic is
that ratio in large samples, and needs no density.
"""

from dataclasses import dataclass

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.curves.event_counts import event_table
from survquant.data.cohort import Cohort, Needs
from survquant.errors import InputError, check_choice
from survquant.kernels.screen.cubic_scores import cubic_p_values
from survquant.kernels.screen.quantile_cubic import fit_features
from survquant.kernels.screen.statuses import Status
from survquant.screening.method import Ranking, Scores, Values
from survquant.screening.ranked_blocks import blocks, ranked_blocks, refuse_weights

MARGINAL = (
    "The ranking is marginal: it does not adjust for the formula's terms, which enter only the "
    "joint model and the plots of the markers' effects."
)
NEEDS = Needs("Quantile-adaptive screening", {"right"}, "intercept")
VARIANTS = ("ranks", "published")

# The statistic is a square, which must stay within floating point.
_WIDEST_SCALE = 1e100


@dataclass(frozen=True, eq=False)
class Adaptive:
    """The screen of one cohort.

    Attributes:
        order: The cohort's rows by time. `time` and `event` are in this order.
        offsets: Fixed, distinct numbers with which the solver orders tied times.
        residuals: For each tau, what the p-value tests, in the cohort's own order.
    """

    taus: tuple[float, ...]
    published: bool
    has_covariates: bool
    order: Ints
    time: Floats
    event: Bools
    offsets: Floats
    residuals: Floats

    @property
    def ranked_by(self) -> Ranking:
        return "statistic" if self.published else "p_value"

    def notes(self) -> list[str]:
        statistic = (
            "The statistic is the mean squared distance of the fitted percentile from the "
            "Kaplan-Meier percentile."
        )
        others = (
            "The published variant ranks features but has no p-values."
            if self.published
            else "The p-value, which ranks the features, is from its standardised form. The "
            "estimate is the fitted percentile's average rise from the feature's lower to its "
            "upper quartile, along a straight line."
        )
        return [MARGINAL] * self.has_covariates + [statistic, others]

    def __call__(self, values: Values) -> Scores:
        if self.published:
            return self._on_raw_values(values)
        fits, p_value = [], np.empty((len(values), len(self.taus)))
        for rows, ranks in ranked_blocks(values):
            fits.append(self.fit(ranks))
            cubic_p_values(ranks, self.residuals, p_value[rows])
        statistic, estimate, n, status = np.concatenate(fits, axis=1)
        p_value[status != Status.OK] = np.nan
        return _scores(estimate, statistic, p_value, n, status)

    def fit(self, block: Floats) -> Floats:
        """The statistic, estimate, count and status, each features by taus."""
        answers = np.empty((4, len(block), len(self.taus)))
        outcome = self.order, self.time, self.event, self.offsets
        fit_features(block, *outcome, np.array(self.taus), not self.published, answers)
        return answers

    def _on_raw_values(self, values: Values) -> Scores:
        fits = [self.fit(_rescaled(block)) for _, block in blocks(values)]
        statistic, _, n, status = np.concatenate(fits, axis=1)
        status[status == Status.OK] = Status.RANKED_ONLY
        status[np.isinf(values).any(axis=1)] = Status.NOT_FINITE
        blank = np.full_like(statistic, np.nan)
        return _scores(blank, statistic, blank, n, status)


def _scores(
    estimate: Floats, statistic: Floats, p_value: Floats, n: Floats, status: Floats
) -> Scores:
    std_error = np.full_like(statistic, np.nan)
    counts = n.astype(np.int32), status.astype(np.int8)
    return Scores(estimate, std_error, statistic, p_value, *counts)


def _rescaled(block: Floats) -> Floats:
    """Features mapped onto -1 to 1. A feature with an infinite value becomes all zeros."""
    low, high = (end.reduce(block, axis=1, keepdims=True) / 2 for end in (np.fmin, np.fmax))
    with np.errstate(invalid="ignore", divide="ignore"):
        scaled = (block - (low + high)) / (high - low)
    return np.where(np.isfinite(scaled) | np.isnan(block), scaled, 0.0)


def _residuals(time: Floats, event: Bools, taus: Floats) -> Floats:
    """Each subject's event by the Kaplan-Meier percentile, less its Nelson-Aalen expectation."""
    curve = event_table(time, event)
    followed = np.fmin(time, curve.percentiles(taus)[:, None])
    return (event & (time == followed)) - curve.lookup(curve.cumulative_hazard(), followed)


def prepare(cohort: Cohort, *, taus: Floats, variant: str, **_retired: int) -> Adaptive:
    """The screen of a cohort's outcome alone. A screen stored by 0.1.0 also passes a seed."""
    check_choice("variant", variant, VARIANTS)
    refuse_weights(cohort, NEEDS.name)
    time, event = cohort.outcome.time, cohort.outcome.event
    if (span := np.ptp(time)) and not 1 / _WIDEST_SCALE < span < _WIDEST_SCALE:
        raise InputError(f"The times span {span:.3g}, too extreme to square. Change their unit.")
    order = np.lexsort((~event, time))
    return Adaptive(
        taus=tuple(map(float, taus)),
        published=variant == "published",
        has_covariates=bool(cohort.design.formula.terms),
        order=order,
        time=time[order],
        event=event[order],
        offsets=np.random.default_rng(0).uniform(1, 2, len(order)),
        residuals=_residuals(time, event, taus),
    )
