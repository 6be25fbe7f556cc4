"""Finds the terms on which censoring depends, and groups within which it hardly does."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.curves.event_counts import distinct
from survquant.data.design import Design
from survquant.hazards.problem import CensoringSets, Problem
from survquant.hazards.risk_sets import RiskSets, Spans
from survquant.hazards.solver import divide
from survquant.hazards.sweep import cross_products
from survquant.inference.units import Units
from survquant.kernels.risk_sets.sums import scale_rows

# Once censoring clearly depends on some term, any other term with a p-value below this level also
# helps to form the groups.
_JOINS = 0.01
# Each group adds a pass over the risk sets to every step of the fit.
_MOST_GROUPS = 32
_BLOCK_ROWS = 2048


class Grouping(NamedTuple):
    """Groups of rows with like censoring.

    Attributes:
        codes: Each sorted row's group, counted from 0.
        terms: The terms that the groups are made from.
        strength: The largest χ² of any column or stratum, divided by the number of censorings so
            that it does not grow with the cohort. Its root is about the log hazard ratio of
            censoring for one standard deviation of that column.
    """

    codes: Ints
    terms: tuple[str, ...]
    strength: float


def censoring_sets(
    sets: RiskSets, censored: Bools, codes: Ints | None = None
) -> Iterator[CensoringSets]:
    """The risk sets of censoring for each group in turn, or else for everyone, over all strata."""
    latest, start = np.empty(len(censored), np.int64), np.zeros(len(censored), np.int64)
    for code in range(1 if codes is None else codes.max() + 1):
        rows = np.arange(len(censored)) if codes is None else np.flatnonzero(codes == code)
        times = np.unique(sets.time[rows[censored[rows]]])
        latest[rows] = np.searchsorted(times, sets.time[rows], "right") - 1
        restart = np.arange(len(times)) == 0
        yield CensoringSets(times, Spans(rows[latest[rows] >= 0], start, latest, restart, False))


class CensoringTest:
    """The risk sets of censoring, over all strata, under the hypothesis of one common hazard."""

    def __init__(self, everyone: CensoringSets, units: Units, censored: Bools) -> None:
        self.weights, self.spans = units.case_weights(), everyone.spans
        self.sizes = self.weights * censored
        self.at_risk, hazard = everyone.tabulate(self.weights, censored)
        self.counts = self.at_risk * hazard
        squares: np.ndarray = self.counts
        if units.sampled:  # each row is one observation, so a variance has its weight squared
            squares = np.bincount(self.spans.last[censored], self.weights[censored] ** 2)
        self.number = float(self.counts.sum() ** 2 / squares.sum())
        # The trend is in the rank of the censoring time, which has no units.
        rank = (np.cumsum(self.counts) - self.counts / 2) / self.counts.sum() - 0.5
        self.shapes = np.array([np.ones(len(rank)), rank])
        self.spreads = np.array([squares, squares * rank, squares * rank**2])

    def _expected(self, counts: Floats) -> Floats:
        """Each row's expected share of `counts`, over the censoring times when it is at risk."""
        running = np.append(np.cumsum(counts / self.at_risk), 0)
        return self.weights * running[self.spans.last]

    def _means(self, x: Floats) -> Floats:
        means = self.spans.sum_over_rows(self.weights, x)[1]
        scale_rows(means, 1 / self.at_risk)
        return means

    def _scores(self, x: Floats, means: Floats) -> Floats:
        observed = self.shapes.take(self.spans.last, axis=1) * self.sizes
        return observed @ x - (self.shapes * self.counts) @ means

    def statistics(self, x: Floats) -> Floats:
        """For each column alone, χ² on 2 df for an effect on censoring and a trend in it.

        The trend finds censoring curves that cross, which a log-rank test would miss.
        """
        means = self._means(x)
        level, trend = self._scores(x, means)
        squares = _sum_squares(np.array([self._expected(each) for each in self.spreads]), x)
        of_level, joint, of_trend = squares - _sum_squares(self.spreads, means)
        with np.errstate(divide="ignore", invalid="ignore"):
            slope = joint / of_level
            left = of_trend - slope * joint
            # Each variance is a difference of two sums. If tiny beside them, it is rounding error.
            varies = of_level > 1e-9 * squares[0]
            moves = varies & (left > 1e-9 * squares[0])
            statistic = np.where(varies, level**2 / of_level, 0)
            statistic += np.where(moves, (trend - slope * level) ** 2 / left, 0)
        return statistic

    def slopes(self, x: Floats, columns: list[int]) -> Floats:
        """One Newton step of Cox's model for censoring on these columns, with zero for the rest."""
        means, slopes = self._means(x), np.zeros(x.shape[1])
        information = cross_products(x, self._expected(self.counts))
        information -= cross_products(means, self.counts)
        score = self._scores(x, means)[0]
        slopes[columns] = divide(information[np.ix_(columns, columns)], score[columns])
        return slopes


def _sum_squares(weights: Floats, x: Floats) -> Floats:
    """weights @ x², a block at a time so that x is not copied."""
    sums = np.zeros((len(weights), x.shape[1]))
    for start in range(0, len(x), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        sums += weights[:, rows] @ np.square(x[rows])
    return sums


def find_groups(
    problem: Problem,
    design: Design,
    units: Units,
    everyone: CensoringSets,
    censored: Bools,
    level: float,
) -> Grouping | None:
    """Groups with like censoring, or None if nothing shows that it depends on the model's terms.

    Among the strata and terms that are related to censoring, those with few values are crossed into
    cells, so censoring may differ between cells in any way. The rest are combined in one linear
    predictor of censoring, and each cell is cut into bands at that predictor's quantiles.

    Args:
        problem: The model.
        design: Its terms.
        units: The weights of its sorted rows.
        everyone: The pooled risk sets of censoring.
        censored: Which sorted rows are censored.
        level: The significance level of the test that censoring is unrelated to every term.
    """
    x, sets, counts = problem.x, problem.sets, units.counts()
    if not censored.any():
        return None
    # Bands must narrow as the cohort grows, or the bias from dependence within a band would outgrow
    # the standard error. Each must also gain rows, or its censoring curve would stay noisy. A
    # number of groups that grows as √n does both.
    most = int(np.clip(np.sqrt(counts.sum()) / 2, 2, _MOST_GROUPS))
    censorings, strata = CensoringTest(everyone, units, censored), len(sets.bounds) - 1
    by_column, by_stratum = censorings.statistics(x), np.empty(0)
    if 1 < strata <= most:
        members = (1.0 * (sets.stratum == at)[:, None] for at in range(strata))
        by_stratum = np.concatenate([censorings.statistics(member) for member in members])
    every = np.concatenate([by_column, by_stratum])
    # On 2 df, the p-value is exp(−χ²/2). Bonferroni's rule shares the level among the tests.
    if not (every > -2 * np.log(level / max(len(every), 1))).any():
        return None
    cutoff = -2 * np.log(max(level / len(every), _JOINS))

    cells, names = np.zeros(len(x), dtype=np.int64), []
    if (by_stratum > cutoff).any():
        cells, names = sets.stratum, ["strata"]
    terms = [t for t in design.terms if by_column[list(t.columns)].max() > cutoff]
    scored: list[int] = []
    for term in sorted(terms, key=lambda t: -by_column[list(t.columns)].max()):
        crossed = cells
        for column in term.columns:
            values, codes = distinct(x[:, column])
            crossed = distinct(crossed * len(values) + codes)[1]
        if crossed.max() < most:
            cells = crossed
        else:
            scored += term.columns
    if scored:
        slopes = censorings.slopes(x, [column for term in terms for column in term.columns])
        # Adding column by column gives equal rows exactly equal scores, wherever they stand.
        score = sum((slopes[column] * x[:, column] for column in scored), np.zeros(len(x)))
        cells = _cut_into_bands(cells, score, counts, most)
    names += [term.name for term in terms]
    return Grouping(cells, tuple(names), every.max() / censorings.number) if cells.any() else None


def _cut_into_bands(cells: Ints, score: Floats, counts: Floats, most: int) -> Ints:
    """Share the bands among the cells by their sizes. Rows with equal scores stay together."""
    bands = np.empty(len(cells), dtype=np.int64)
    for cell in range(cells.max() + 1):
        rows = np.flatnonzero(cells == cell)
        places = distinct(score[rows])[1]
        sizes = np.bincount(places, counts[rows])
        number = max(round(most * sizes.sum() / counts.sum()), 1)
        bands[rows] = (number * (np.cumsum(sizes) - sizes / 2) // sizes.sum())[places]
    return distinct(cells * most + bands)[1]
