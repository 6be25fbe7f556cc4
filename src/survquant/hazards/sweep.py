"""The likelihood, score and information of any model of the family, at given coefficients.

Two sums carry everything: over the rows of each risk set, and over the risk sets of each row. With
the second, Σ_sets E[xx'] is X' diag(expected events) X, which is one matrix product.
"""

import copy
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.hazards.expansion import Trend, expand
from survquant.hazards.problem import TASK_ROWS, Problem, Profile, product
from survquant.hazards.risk_sets import Spans
from survquant.inference.parallel import parallel_map
from survquant.kernels.risk_sets.sums import efron_sums, scale_rows

# Log risks are clipped at this distance from their median, so that exp cannot overflow. A row so
# far out already makes up all of a risk set, or none of it.
LOG_RISK_LIMIT = 250.0
_BLOCK_PRODUCTS = 1 << 18


class Layer(NamedTuple):
    """Rows whose weighted risk in a set is `risk` times the set's `factor`."""

    spans: Spans
    risk: Floats
    factor: Profile


class Efron(NamedTuple):
    """Efron's correction, for each risk set with tied events.

    The tied events leave the set by equal fractions, so each is compared with its own mean of x.
    These means are `Sweep.mean + e · gap`, where e averages 0 over the set's events.

    Attributes:
        share: The events' share ρ of the set's risk.
        relief: The mean of f / (1 − fρ), where f is the fraction of the events already gone.
        gap: ρ times the amount by which the set's mean of x exceeds that of its events.
        variance: The mean of e².
        skew: The mean of e³.
        log_left: The mean of log(1 − fρ), which is what the log of the set's total risk loses.
    """

    share: Floats
    relief: Floats
    gap: Floats
    variance: Floats
    skew: Floats
    log_left: Floats


class Sweep:
    """One pass over the risk sets.

    Attributes:
        log_risk: Each row's linear predictor less `shift`, at the middle of any time effects.
        total: The weighted risk in each set.
        mean: The risk-weighted mean of x in each set. With Efron's ties, it is averaged over the
            set's events.
        hazard: Each set's step in the cumulative hazard, for a log risk of zero.
    """

    def __init__(self, problem: Problem, coefficients: Floats) -> None:
        self.problem, self.coefficients = problem, coefficients
        self._predict()
        self.total, self.mean = sum_over_rows(self.layers(), problem.x)
        scale_rows(self.mean, 1 / self.total)
        self.hazard = problem.deaths / self.total
        self.efron = self._correct_ties()

    def _predict(self) -> None:
        problem = self.problem
        slopes = np.zeros((len(problem.shapes), problem.x.shape[1]))
        for effect, value in zip(problem.effects, self.coefficients.tolist(), strict=True):
            slopes[effect.shape, effect.column] += value
        steady, self.trends = slopes[0], []
        for shape, slope in zip(problem.shapes, slopes, strict=True):
            if shape is not None and slope.any():
                middle = (shape.min() + shape.max()) / 2
                steady += middle * slope
                self.trends.append(Trend(problem.x @ slope, shape - middle))
        if not sum(trend.reach for trend in self.trends) < LOG_RISK_LIMIT:
            raise OverflowError
        log_risk, self.shift = problem.x @ steady, 0.0
        if problem.offset is not None:
            log_risk += problem.offset
        if np.abs(log_risk).max() > LOG_RISK_LIMIT:
            self.shift = float(np.median(log_risk))
            log_risk = np.clip(log_risk - self.shift, -LOG_RISK_LIMIT, LOG_RISK_LIMIT)
        self.log_risk = log_risk
        # With time effects, an event's term in the likelihood uses its risk at its own time.
        own = problem.sets.spans.last
        self._own_log_risk = sum((t.slopes * t.shape[own] for t in self.trends), log_risk)
        self._own_risk = self._weighted(self._own_log_risk)

    def _weighted(self, log_risk: Floats) -> Floats:
        risk = np.exp(log_risk)
        if self.problem.weights is not None:
            risk *= self.problem.weights
        return risk

    def layers(self) -> Iterator[Layer]:
        """The parts whose sum is every row's risk in every set."""
        for spans, profile in self.problem.followed_parts():
            yield from self._layers(spans, self.log_risk, profile)
        for group, factor in self.problem.lingering_factors():
            yield from self.lingering_layers(group.spans, factor)

    def lingering_layers(self, spans: Spans, factor: Floats) -> Iterator[Layer]:
        """The layers of one censoring group's rows that stay at risk after a competing event."""
        return self._layers(spans, self.log_risk + self.problem.lingering_log_weights, factor)

    def _layers(self, spans: Spans, steady: Floats, factor: Profile) -> Iterator[Layer]:
        for log_risk, set_part in expand(steady, factor, self.trends):
            risk = self._own_risk if log_risk is self._own_log_risk else self._weighted(log_risk)
            for band in spans.bands(log_risk):
                yield Layer(band, risk, set_part)

    def _correct_ties(self) -> Efron | None:
        if (tied := self.problem.tied) is None:
            return None
        total = self.total[tied.sets]
        dying, moment = tied.spans.sum_over_rows(self._own_risk, self.problem.x)
        share, sums = np.minimum(dying / total, 1), np.empty((4, len(total)))
        efron_sums(tied.counts, share, sums)
        log_left, relief, squares, cubes = sums
        gap = self._correct_means(tied.sets, share, relief, moment)
        self.hazard[tied.sets] *= 1 + share * relief
        skew = cubes - 3 * relief * squares + 2 * relief**3
        return Efron(share, relief, gap, squares - relief**2, skew, log_left)

    def _correct_means(self, sets: Ints, share: Floats, relief: Floats, dying: Floats) -> Floats:
        """Average `mean` over tied events, whose Σ risk · x is `dying`, and return Efron's gap."""
        gap = share[:, None] * self.mean[sets] - dying / self.total[sets, None]
        self.mean[sets] += relief[:, None] * gap
        return gap

    def with_means_of(self, x: Floats) -> "Sweep":
        """A copy whose means are of other columns, for `add_expected_means`."""
        other = copy.copy(self)
        other.mean = sum_over_rows(self.layers(), x)[1]
        scale_rows(other.mean, 1 / self.total)
        if (tied := self.problem.tied) and (efron := self.efron):
            dying = tied.spans.sum_over_rows(self._own_risk, x)[1]
            gap = other._correct_means(tied.sets, efron.share, efron.relief, dying)
            other.efron = efron._replace(gap=gap)
        return other

    @cached_property
    def log_likelihood(self) -> float:
        """The log partial likelihood, weighted as the first term is."""
        problem = self.problem
        weights = problem.blocks[0].weights if problem.blocks else None
        logs = np.log(self.total)
        if problem.tied and self.efron:
            logs[problem.tied.sets] += self.efron.log_left
        events = problem.at_events(weights) * self._own_log_risk[problem.sets.events]
        return float(events.sum() - (self.deaths(weights) * logs).sum())

    @cached_property
    def score(self) -> Floats:
        score = self.problem.observed.copy()
        for block in self.problem.blocks:
            expected = self.deaths(product(block.shape, block.weights)) @ self.mean
            score[block.at] -= expected[block.columns]
        return score

    @cached_property
    def jacobian(self) -> Floats:
        """Minus the derivative of the score: the information, if there is a likelihood."""
        return self._assemble(twice=False)

    @cached_property
    def score_variance(self) -> Floats:
        """The model-based variance of the score: the Jacobian with the risk-set weights squared."""
        weighted = any(block.weights is not None for block in self.problem.blocks)
        return self._assemble(twice=True) if weighted else self.jacobian

    def _assemble(self, *, twice: bool) -> Floats:
        """Join the covariances of each pair of blocks. Pairs with the same profile share one."""
        blocks, size = self.problem.blocks, len(self.coefficients)
        pairs = [(left, right) for left in blocks for right in blocks]
        profiles = [
            product(left.shape, right.shape, left.weights, right.weights if twice else None)
            for left, right in pairs
        ]
        if len(blocks) == 1:
            return self.covariances(profiles)[0]
        keys = [b"" if profile is None else profile.tobytes() for profile in profiles]
        distinct = dict(zip(keys, profiles, strict=True))
        sums = dict(zip(distinct, self.covariances(list(distinct.values())), strict=True))
        matrix = np.empty((size, size))
        for (left, right), key in zip(pairs, keys, strict=True):
            matrix[left.at[:, None], right.at] = sums[key][left.columns[:, None], right.columns]
        return matrix

    def covariances(self, profiles: Sequence[Profile]) -> list[Floats]:
        """For each profile, Σ over events of its value times the risk set's covariance of x."""
        tied, expected, found = self.problem.tied, self.expected(profiles), []
        for profile, counts in zip(profiles, expected.T, strict=True):
            deaths = self.deaths(profile)
            covariance = cross_products(self.problem.x, counts) - cross_products(self.mean, deaths)
            if tied and self.efron:
                covariance -= cross_products(
                    self.efron.gap, deaths[tied.sets] * self.efron.variance
                )
            found.append(covariance)
        return found

    def deaths(self, profile: Profile) -> Floats:
        return self.problem.deaths if profile is None else self.problem.deaths * profile

    def expected(self, profiles: Sequence[Profile]) -> Floats:
        """Each row's weighted expected events, with a column for each profile that scales them."""
        scales = np.ones((len(self.total), len(profiles)))
        for at, profile in enumerate(profiles):
            if profile is not None:
                scales[:, at] = profile
        sums = np.zeros((len(self.log_risk), len(profiles)))
        sum_over_sets(self.layers(), scales, self.hazard, sums)
        if (tied := self.problem.tied) and self.efron:
            relief = self.efron.relief * (self.problem.deaths / self.total)[tied.sets]
            tied.spans.sum_over_sets(self._own_risk, -relief, scales[tied.sets], sums)
        return sums

    def add_expected_means(self, profile: Profile, sums: Floats) -> Floats:
        """As `expected`, with every step of the hazard multiplied by its set's mean of x."""
        hazard = self.hazard if profile is None else self.hazard * profile
        sum_over_sets(self.layers(), self.hazard_means(), hazard, sums)
        if not (tied := self.problem.tied) or not (efron := self.efron):
            return sums
        relief = efron.relief[:, None] * self.mean[tied.sets] + efron.variance[:, None] * efron.gap
        steps = (self.deaths(profile) / self.total)[tied.sets]
        tied.spans.sum_over_sets(self._own_risk, -steps, relief, sums)
        return sums

    def hazard_means(self) -> Floats:
        """Each set's mean of x, averaged over its tied events by their steps in the hazard."""
        if not (tied := self.problem.tied) or not (efron := self.efron):
            return self.mean
        means = self.mean.copy()
        lean = efron.share * efron.variance / (1 + efron.share * efron.relief)
        means[tied.sets] += lean[:, None] * efron.gap
        return means


def sum_over_rows(layers: Iterable[Layer], x: Floats) -> tuple[Floats, Floats]:
    """For each set, Σ risk and Σ risk · x."""
    sums: tuple[Floats, Floats] | None = None
    for spans, risk, factor in layers:
        total, moment = spans.sum_over_rows(risk, x)
        if factor is not None:
            total *= factor
            scale_rows(moment, factor)
        if sums is not None:
            total += sums[0]
            moment += sums[1]
        sums = total, moment
    assert sums is not None
    return sums


def sum_over_sets(layers: Iterable[Layer], values: Floats, hazard: Floats, sums: Floats) -> Floats:
    """Add to each row of `sums` its Σ risk · hazard · values over its sets."""
    for spans, risk, factor in layers:
        spans.sum_over_sets(risk, hazard if factor is None else hazard * factor, values, sums)
    return sums


def cross_products(x: Floats, weights: Floats) -> Floats:
    """X' diag(weights) X, in blocks that stay in the cache and wake no threads in BLAS."""
    width = x.shape[1]
    step = max(_BLOCK_PRODUCTS // max(width, 4) ** 2, 64 if width <= 64 else 1024)

    def part(first: int) -> Floats:
        rows = x[first : first + TASK_ROWS]
        sizes = np.ascontiguousarray(weights[first : first + TASK_ROWS])
        products = np.zeros((width, width))
        for start in range(0, len(rows), step):
            block = rows[start : start + step]
            scaled = block.copy()
            scale_rows(scaled, sizes[start : start + step])
            products += scaled.T @ block
        return products

    if len(x) <= TASK_ROWS:
        return part(0)
    return sum(parallel_map(part, range(0, len(x), TASK_ROWS)), np.zeros((width, width)))
