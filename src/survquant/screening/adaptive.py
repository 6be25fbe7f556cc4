"""Quantile-adaptive screening (He, Wang and Hong 2013), with permutation p-values."""

from dataclasses import dataclass, replace

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.data.cohort import Cohort, Needs
from survquant.data.matrices.chunks import spans
from survquant.errors import InputError, check_choice, listing
from survquant.inference.parallel import parallel_map, with_progress
from survquant.kernels.adaptive import fit_features
from survquant.screening.method import Ranking, Scores, Status, Values
from survquant.screening.ranks import blocks, ranked_blocks, refuse_weights

NEEDS = Needs("Quantile-adaptive screening", {"right"}, "intercept")
VARIANTS = ("ranks", "published")

_PERMUTATIONS = 50_000
_FEWEST_PERMUTATIONS = 5_000
_PERMUTED_VALUES = 250_000_000
_BATCH_VALUES = 1 << 17
_TAIL_DRAWS = 250
# How far a feature may be from a permutation of 1 to n and still share the null.
_MOST_TIED = 0.002
_MOST_MISSING = 0.05
# Past this, as when two thirds of the values are zero, null statistics outgrow untied ones.
_MANY_TIES = 0.25
# The statistic is a square, which must stay within floating point.
_WIDEST_SCALE = 1e100


@dataclass(frozen=True, eq=False)
class Null:
    """Sorted permutation statistics, with a generalised Pareto tail above `threshold`."""

    draws: Floats
    threshold: float
    scale: float
    shape: float

    def p_values(self, statistic: Floats) -> Floats:
        # Equal statistics count as extreme, however they were rounded.
        beyond = len(self.draws) - np.searchsorted(self.draws, statistic * (1 - 1e-9))
        p_value = (beyond + 1) / (len(self.draws) + 1)
        if self.scale:
            tail = np.flatnonzero(beyond <= _TAIL_DRAWS)
            excess = (statistic[tail] - self.threshold) / self.scale
            decay = np.log1p(self.shape * excess) / self.shape if self.shape else excess
            p_value[tail] = (_TAIL_DRAWS + 1) / (len(self.draws) + 1) * np.exp(-decay)
        return p_value


def fit_null(statistics: Floats) -> Null:
    """Fit the upper tail by probability-weighted moments, never lighter than an exponential."""
    draws = np.sort(statistics[~np.isnan(statistics)])
    if len(draws) <= _TAIL_DRAWS:
        return Null(draws, np.nan, 0.0, 0.0)
    threshold = draws[-_TAIL_DRAWS - 1]
    excess = draws[-_TAIL_DRAWS:] - threshold
    if np.count_nonzero(np.diff(excess) > 1e-9 * threshold) < _TAIL_DRAWS // 2:
        return Null(draws, np.nan, 0.0, 0.0)  # a tail of few values is not smooth enough to fit
    mean, weighted = excess.mean(), np.mean(excess * np.linspace(1, 0, _TAIL_DRAWS))
    shape = max(2 - mean / (mean - 2 * weighted), 0.0)
    return Null(draws, threshold, mean * (1 - shape), shape)


@dataclass(frozen=True, eq=False)
class Adaptive:
    """The screen of one cohort. `order` sorts its rows, and `time` and `event` are sorted."""

    taus: tuple[float, ...]
    published: bool
    order: Ints
    time: Floats
    event: Bools
    offsets: Floats
    nulls: tuple[Null, ...] = ()
    ranked_by: Ranking = "statistic"

    def notes(self) -> list[str]:
        statistic = (
            "The statistic is the mean squared distance of the fitted percentile from the "
            "Kaplan-Meier percentile."
        )
        if self.published:
            return [statistic, "The published variant ranks features but has no p-values."]
        return [
            statistic,
            "The estimate is the fitted percentile's average rise from the feature's lower to its "
            "upper quartile, along a straight line. P-values come from permutations.",
        ]

    def __call__(self, values: Values) -> Scores:
        if self.published:
            return self._on_raw_values(values)
        parts = [(self.fit(ranks), tied) for _, ranks, tied in ranked_blocks(values)]
        statistic, estimate, n, status = np.concatenate([fit for fit, _ in parts], axis=1)
        tied = np.concatenate([tied for _, tied in parts])[:, None]
        complete = n / len(self.order)
        unlike_null = (tied > _MOST_TIED) | (complete < 1 - _MOST_MISSING)
        status[(status == Status.OK) & unlike_null] = Status.NO_NULL
        status[(status == Status.NO_NULL) & (tied > _MANY_TIES)] = Status.MANY_TIES
        p_value = np.full_like(statistic, np.nan)
        for column, null in enumerate(self.nulls):
            if len(null.draws):  # the null statistic falls as one over the number of samples
                p_value[:, column] = null.p_values(statistic[:, column] * complete[:, column])
            else:
                status[status[:, column] == Status.OK, column] = Status.NO_NULL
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


def _scores(estimate: Floats, statistic: Floats, p: Floats, n: Floats, status: Floats) -> Scores:
    blank = np.full_like(statistic, np.nan)
    return Scores(estimate, blank, statistic, p, n.astype(np.int32), status.astype(np.int8))


def _rescaled(block: Floats) -> Floats:
    """Features mapped onto -1 to 1. One with an infinite value keeps no finite spread."""
    low, high = (end.reduce(block, axis=1, keepdims=True) / 2 for end in (np.fmin, np.fmax))
    with np.errstate(invalid="ignore", divide="ignore"):
        scaled = (block - (low + high)) / (high - low)
    return np.where(np.isfinite(scaled) | np.isnan(block), scaled, 0.0)


def prepare(cohort: Cohort, *, taus: Floats, variant: str, seed: int) -> Adaptive:
    """The screen of a cohort, with the null distribution that its features share."""
    method = prepare_ranking(cohort, taus=taus, variant=variant)
    if method.published:
        return method
    return replace(method, nulls=tuple(map(fit_null, _permutation_statistics(method, seed).T)))


def prepare_ranking(cohort: Cohort, *, taus: Floats, variant: str) -> Adaptive:
    """The screen without p-values, for when only the order of the features is wanted."""
    check_choice("variant", variant, VARIANTS)
    refuse_weights(cohort, NEEDS.name)
    if covariates := cohort.design.names[cohort.design.intercept :]:
        raise InputError(
            f"{NEEDS.name} cannot adjust for {listing(covariates)}. Write ~ 1, or use "
            'method="quantile-score", which can.'
        )
    time, event = cohort.outcome.time, cohort.outcome.event
    if (span := np.ptp(time)) and not 1 / _WIDEST_SCALE < span < _WIDEST_SCALE:
        raise InputError(f"The times span {span:.3g}, too extreme to square. Change their unit.")
    order = np.lexsort((~event, time))
    offsets = np.random.default_rng(0).uniform(1, 2, len(order))
    shares = tuple(map(float, taus))
    return Adaptive(shares, variant == "published", order, time[order], event[order], offsets)


def _permutation_statistics(method: Adaptive, seed: int) -> Floats:
    samples = len(method.order)
    count = int(np.clip(_PERMUTED_VALUES // samples, _FEWEST_PERMUTATIONS, _PERMUTATIONS))
    ranks = (2 * np.arange(samples) + 1 - samples) / samples
    by_time = replace(method, order=np.arange(samples))  # so that row order cannot matter

    def draw(span: slice) -> Floats:
        block = np.tile(ranks, (span.stop - span.start, 1))
        np.random.default_rng([seed, span.start]).permuted(block, axis=1, out=block)
        return by_time.fit(block)[0]

    batches = list(spans(count, samples, _BATCH_VALUES))
    steps = with_progress(parallel_map(draw, batches), "Permuting", len(batches))
    return np.concatenate(list(steps))
