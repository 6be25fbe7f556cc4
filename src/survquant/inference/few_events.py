"""The rule for few events, which every model and the report follow.

With few events, an estimate is far from normal, and no reweighting of the data can show events that
did not happen. A large cohort can be short of events for one estimate, as for a rare level of a
factor. So they are counted for each estimate, through their leverages in a linear model with the
same design.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from survquant.arrays import Bools, Floats, Ints, Numbers
from survquant.inference.parallel import parallel_map
from survquant.inference.row_products import (
    inverse_root,
    orthonormaliser,
    row_blocks,
    squared_lengths,
    transformed,
)
from survquant.inference.units import SLACK, Units
from survquant.inference.wald import NORMAL, ChiSquare, Student
from survquant.io.saved_models import saveable

AMPLE_EVENTS = 9
FEWEST_EVENTS = 3
_SAMPLED_ROWS, _ROWS_IN_A_TASK = 2_048, 8_192

FEW_AROUND = f"no interval: under {FEWEST_EVENTS} events below it or subjects at risk above it"


@saveable
@dataclass(frozen=True, eq=False)
class Headcount:
    """How many of some subjects, such as those with an event, each estimate rests on.

    A subject in a group of n has a leverage of 1/n. So one over the leverage is the size of a
    subject's own group, in any design. An estimate's headcount averages those sizes, by each
    subject's share in its variance.

    Attributes:
        root: The matrix that makes these subjects' design orthonormal.
        sizes: The cross-products of that design, with rows weighted by their group size to the
            `power`.
        power: The exponent of the power mean of the sizes. With 1/2, a contrast of a small group
            with a large one has about the small group's size. With 1 it has up to twice that, but
            one outlying covariate matters less.
    """

    root: Floats
    sizes: Floats
    power: float

    @classmethod
    def exact(cls, x: Floats, counts: Floats, power: float = 0.5) -> "Headcount":
        """Count the subjects in a design, which has an intercept or columns that add up to one.

        `counts` says how many subjects each row stands for.
        """
        root, sizes = orthonormaliser(x, counts), np.zeros((x.shape[1], x.shape[1]))
        for some in row_blocks(len(x)):
            whitened = transformed(x[some], root)
            leverage = np.einsum("ki,ki->i", whitened, whitened) * np.minimum(counts[some], 1)
            whitened *= np.sqrt(counts[some] / leverage.clip(1e-300) ** power)
            sizes += whitened @ whitened.T
        return cls(root, sizes, power)

    @classmethod
    def of(
        cls, design: Callable[[Ints], Floats], rows: Ints, units: Units, power: float = 0.5
    ) -> "Headcount":
        """Count the subjects in some `rows`, whose part of the design `design(rows)` gives.

        A count above `AMPLE_EVENTS` may be too low, so it says only that there are that many.
        """
        counts = units.counts()
        if len(rows) > _SAMPLED_ROWS:
            drawn = rows[:: max(len(rows) // _SAMPLED_ROWS, 4)]
            sample = cls.exact(design(drawn), counts[drawn], power)

            def is_ordinary(some: slice) -> bool:
                return squared_lengths(design(rows[some]), sample.root).max() < 1 / AMPLE_EVENTS

            # A sample nearly always has enough already, but it may miss a far value on which one
            # estimate rests. No row's leverage is higher among all the rows than against a sample.
            tasks = row_blocks(len(rows), _ROWS_IN_A_TASK)
            if sample.least > AMPLE_EVENTS and all(list(parallel_map(is_ordinary, tasks))):
                return sample
        return cls.exact(design(rows), counts[rows], power)

    @cached_property
    def least(self) -> float:
        """The lowest headcount that any combination of the coefficients has."""
        lowest = np.linalg.eigvalsh(self.sizes).min(initial=np.inf)
        return float(max(lowest, 0) ** (1 / self.power))

    def through(self, rests_on: Floats) -> "Headcount":
        """The same counts for new coefficients. Row j of `rests_on` is coefficient j's contrast."""
        return replace(self, root=rests_on @ self.root)

    def behind(self, contrasts: Floats) -> Floats:
        """The headcount of each row's combination of the coefficients."""
        whitened = contrasts @ self.root
        variances = np.einsum("ik,ik->i", whitened, whitened)
        sums = np.einsum("ik,ik->i", whitened @ self.sizes, whitened)
        means = np.divide(sums, variances, np.full(len(sums), np.inf), where=variances > 0)
        return np.abs(means) ** (1 / self.power)

    def supported(self, contrasts: Floats, least: float) -> Floats:
        """A basis of the combinations of `contrasts` whose headcount is at least `least`."""
        whitened = contrasts @ self.root
        to_unit = inverse_root(whitened @ whitened.T).T
        directions = to_unit @ whitened
        sizes, axes = np.linalg.eigh(directions @ self.sizes @ directions.T)
        enough = sizes >= (least * SLACK) ** self.power
        return contrasts if enough.all() else axes[:, enough].T @ to_unit @ contrasts


def share_on_rarer_side(taus: Numbers, oversampling: float) -> Floats:
    """The expected share of sampled subjects on the side of a percentile that has fewer."""
    return np.minimum(np.minimum(taus * oversampling, 0.5), 1 - taus)


def has_enough_around(expected: Numbers, below: Numbers, above: Numbers) -> Bools:
    """Whether resampling can give an interval for a percentile, from the headcounts behind it.

    No replicate can put a percentile before a group's first death or after its last subject. With
    three deaths expected before the true percentile, the first comes after it one time in twenty.

    Args:
        expected: All the subjects, times their `share_on_rarer_side`.
        below: The events seen up to the estimate.
        above: The subjects still at risk after it.
    """
    return np.minimum(expected, np.minimum(below, above)) >= FEWEST_EVENTS * SLACK


def allow_for_events(student: Student, events: Floats) -> Student:
    """Widen the Wald interval of a log ratio that rests on few events.

    The log of a small count is skewed: one event where 0.1 was expected has z = 2.3, yet happens
    one time in ten. A t with four degrees of freedom per event keeps that tail near its level.
    """
    few = events < AMPLE_EVENTS * SLACK
    if not few.any():
        return student
    df = np.where(few, np.minimum(student.df, 4 * np.maximum(events, 1)), student.df)
    return Student(df, student.stretch)


def allow_for_events_jointly(student: Student, events: Floats) -> Student:
    """`allow_for_events` for a joint test of several log ratios, each with its count of events."""
    each = np.broadcast_to(allow_for_events(NORMAL, events).df, events.shape)
    if np.isinf(each).all():
        return student
    # Hotelling's test spends a degree of freedom on each further ratio, so those are added first.
    df = len(events) / np.mean(1 / each) + len(events) - 1
    return Student(np.minimum(student.df, df), student.stretch)


def allow_for_expected(test: ChiSquare, observed: Floats, expected: Floats) -> ChiSquare:
    """Temper a test of observed against expected events, if a group expects few.

    In such a group, Pearson's statistic overstates an excess of events, and the deviance overstates
    a shortfall. So the test is scaled by deviance / Pearson if that ratio is below 1.
    """
    observed, expected = observed[expected > 0], expected[expected > 0]
    if not test.df or expected.min() >= AMPLE_EVENTS:
        return test
    pearson = np.sum((observed - expected) ** 2 / expected)
    deviance = 2 * special.kl_div(observed, expected).sum()
    if not pearson > deviance > 0:
        return test
    stretch = test.student.stretch * np.sqrt(pearson / deviance)
    return replace(test, student=Student(test.student.df, stretch))


def no_bolder_than_model(robust: ChiSquare, trusting: float, events: Floats) -> ChiSquare:
    """Cap a robust score statistic at the model-based one, `trusting`, if events are few.

    A group's residuals hardly vary until it has events, so its robust variance is far too low.
    """
    if not (events < AMPLE_EVENTS * SLACK).any():
        return robust
    # A group of one has no robust variance at all, but with so few events the model's will do.
    is_lone = np.isnan(robust.student.df) and events.min() < FEWEST_EVENTS
    statistic = float(np.minimum(robust.statistic, trusting))
    return ChiSquare(statistic, robust.df, NORMAL if is_lone else robust.student)


def p_value_at_infinity(log_likelihood_gain: float) -> float:
    """The p-value of an infinite coefficient, as that of a group with no events.

    Such data are the most extreme possible, so their probability under the null is the p-value, and
    it equals the likelihood ratio. A chi-square test would reject if two events were expected and
    none seen, though that happens one time in seven.
    """
    return float(np.exp(-np.maximum(log_likelihood_gain, 0)))
