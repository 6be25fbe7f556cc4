"""The score test of a large cohort, which the Cox and quantile screens share.

The variance of a feature's score is that of its differences from its mean, each weighted by the
variance of that person's residual, times the share of its information that the covariates and the
risk sets leave. Both come from sums over the carriers, so no pass over the cohort is needed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.io.genotypes.calls import Calls
from survquant.io.matrices.chunks import ranges
from survquant.kernels.screen import carrier_scores as kernels
from survquant.kernels.screen.carrier_scores import PANEL, Follow, Lists
from survquant.kernels.screen.saddlepoint import NODES
from survquant.kernels.screen.statuses import Status
from survquant.screening.method import Values

# The saddlepoint approximation is used where |z| + |skewness of the score| exceeds this.
_TAIL = 2.5
# A rare variant's tail is worked out from its carriers, as if it were not adjusted. That fails if a
# covariate explains most of the carriers. So a feature that keeps less than _RESHAPED of its
# information, and has a chi-square above _NOTABLE, is adjusted person by person and tested again.
_RESHAPED, _NOTABLE = 0.95, 4.0
# So is any feature that keeps less than this share. Its information is then the difference of two
# nearly equal sums, which is unreliable because they treat tied events slightly differently.
_EXPLAINED = 0.01
# Values are held in single precision, so this share of a sum of squares is rounding error.
_ROUNDING = 1e-9
_LEAST_VALUES = 2


class Residuals(NamedTuple):
    """One set of the null model's residuals, scaled to a variance of 1.

    Attributes:
        variances: Each one's variance given the person's covariates, with a mean of 1.
        cumulants: Their cumulant function, from `tabulate_cumulants`.
    """

    values: Floats
    variances: Floats
    cumulants: Floats


class Tested(NamedTuple):
    """The answers by feature. `score`, `variance` and `statistic` have a column for each test.

    Attributes:
        information: The weighted sum of squares of the feature, once it is adjusted.
        kept: That as a share of the unadjusted one.
        squares: Its plain sum of squares about its mean, and `cubes` that of the third powers.
        coordinates: Its regression on the whitened covariates.
    """

    score: Floats
    variance: Floats
    statistic: Floats
    information: Floats
    kept: Floats
    squares: Floats
    cubes: Floats
    coordinates: Floats
    status: np.ndarray


@dataclass(frozen=True, eq=False)
class CarrierTest:
    """A null model, as one row for each person in the order of `Calls`.

    Attributes:
        panels: The columns in groups: whether the person counts, their weight in the information,
            each test's residual and its variance, and their part in the information that a feature
            shares with each whitened covariate.
        totals: The sum of each column.
        counted: The first column again, on its own.
    """

    panels: Floats
    totals: Floats
    counted: Floats
    cumulants: tuple[Floats, ...]
    follow: Follow | None

    @classmethod
    def of(
        cls,
        counted: Floats,
        weights: Floats,
        residuals: Sequence[Residuals],
        shared: Floats,
        follow: Follow | None = None,
    ) -> "CarrierTest":
        columns = [counted, weights, *(part for one in residuals for part in one[:2]), *shared.T]
        panels = _aligned_zeros((-(-len(columns) // PANEL), len(counted), PANEL))
        for rows in ranges(len(counted), 1 << 12):  # a few rows at a time stay in the cache
            for at, column in enumerate(columns):
                panels[at // PANEL, rows, at % PANEL] = column[rows]
        totals = panels.sum(axis=1).ravel()[: len(columns)]
        return cls(panels, totals, counted, tuple(one.cumulants for one in residuals), follow)

    def __call__(self, calls: Calls, adjust: Callable[[Floats, Floats], Floats]) -> Tested:
        """`adjust` takes a feature and its `coordinates`, and removes its fit on the covariates."""
        with np.errstate(all="ignore"):  # each such NaN has a status
            tested = self._test(calls)
            reshaped = (tested.kept < _RESHAPED) & (tested.statistic > _NOTABLE).any(axis=1)
            for at in np.flatnonzero(reshaped | (tested.kept < _EXPLAINED)).tolist():
                values = calls.row(at, len(self.counted))
                values[np.isnan(values)] = calls.mean[at]
                adjusted, span = as_calls(adjust(values, tested.coordinates[at])[None])
                again = self._test(adjusted)
                information = again.information[0] * span[0] ** 2
                if information > _ROUNDING * tested.information[at] / tested.kept[at]:
                    tested.statistic[at], tested.information[at] = again.statistic[0], information
                else:
                    tested.statistic[at] = tested.information[at] = np.nan
                    tested.status[at] = Status.COLLINEAR
        return tested

    def _test(self, calls: Calls) -> Tested:
        """`once` and `twice` sum each column of `panels` times the feature and its square."""
        fill, listed = np.nan_to_num(calls.mean - calls.base), np.diff(calls.starts)
        lists = Lists(calls.starts, calls.people, np.empty_like(calls.values))
        cubes, tests = np.empty(len(calls)), len(self.cumulants)
        kernels.fill_gaps(calls.starts, calls.values, fill, lists.values, cubes)
        cubes -= (len(self.counted) - listed) * fill**3
        sums = np.zeros((len(calls), len(self.panels), 2, PANEL))
        kernels.sum_rows(lists, self.panels, sums)
        once, twice = (
            sums[:, :, at].reshape(len(calls), -1)[:, : len(self.totals)] for at in (0, 1)
        )
        mean = once[:, :1] / self.totals[0]
        centred = once - mean * self.totals
        spreads = twice - mean * (once + centred)
        coordinates = centred[:, 2 + 2 * tests :]
        if self.follow is None:
            between = centred[:, 1] ** 2 / self.totals[1]
        else:
            between = np.empty(len(calls))
            kernels.between_risk_sets(lists, self.follow, mean.ravel(), between)
        within = spreads[:, 1] - between
        information = within - np.einsum("fc,fc->f", coordinates, coordinates)
        status = np.full(len(calls), Status.OK, np.int8)
        status[~(information > _ROUNDING * twice[:, 1])] = Status.COLLINEAR
        status[~(within > _ROUNDING * twice[:, 1])] = Status.CONSTANT
        status[calls.called < _LEAST_VALUES] = Status.MISSING
        information[status != Status.OK] = np.nan
        score, variance = centred[:, 2 : 2 + 2 * tests : 2], spreads[:, 3 : 2 + 2 * tests : 2]
        tested = Tested(
            *(score, variance, np.empty_like(score), information, information / spreads[:, 1]),
            *(spreads[:, 0], cubes, coordinates, status),
        )
        for test in range(tests):
            tested.statistic[:, test] = self._statistic(lists, tested, test)
        return tested

    def _statistic(self, lists: Lists, tested: Tested, test: int) -> Floats:
        """The chi-square with the score's two-sided tail, by the rules of `score_block`."""
        score, variance = tested.score[:, test], tested.variance[:, test]
        z = score / np.sqrt(variance * tested.kept)
        skewness = self.cumulants[test][NODES, 4] * tested.cubes / tested.squares**1.5
        deviate = z - skewness.clip(-_TAIL, _TAIL) * (np.minimum(z * z, _TAIL**2) - 1) / 6
        if len(far := np.flatnonzero(np.abs(z) + np.abs(skewness) > _TAIL)):
            people, found = np.full(len(z), self.totals[0]), np.empty(len(far))
            # Where events are rare, carriers with twice the usual chance of an event give the same
            # tail as twice as many usual carriers, so each draws that many residuals. Carriers at
            # low risk still draw one each, since each of them could have an event.
            draws = np.maximum(variance / tested.squares, 1)
            moments = np.column_stack([score, variance, tested.kept, people, draws])[far]
            kernels.tail_deviates(lists, self.counted, self.cumulants[test], far, moments, found)
            deviate[far] = np.where(np.isnan(found), deviate[far], found)
        lacks_events = (score * tested.cubes < 0) & (np.abs(z) > 1 / _TAIL)
        return np.where(lacks_events, np.minimum(deviate**2, 2 * z * z), deviate**2)


def as_calls(values: Values) -> tuple[Calls, Floats]:
    """Any features as lists of everyone, in units of their ranges, and those ranges.

    A feature whose range is not finite is listed as constant.
    """
    count, people = values.shape
    least, most = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    with np.errstate(all="ignore"):
        span, scaled = (most - least).astype(np.float64), np.empty(values.shape, np.float32)
        called = people - np.count_nonzero(np.isnan(values), axis=1)
        for at, row in enumerate(values):
            centre = row.mean() if called[at] == people else np.nansum(row) / called[at]
            scaled[at] = (row - centre) * (1 / span[at]) if 0 < span[at] < np.inf else 0
    everyone, zeros = np.tile(np.arange(people, dtype=np.uint32), count), np.zeros(count)
    starts: Ints = np.arange(count + 1) * people
    return Calls(starts, everyone, scaled.ravel(), zeros, called, zeros, called), span


def whitening(information: Floats) -> Floats:
    """The matrix that gives covariates an information of 1, and drops those that have none."""
    size = np.sqrt(np.abs(information.diagonal()))
    size[size == 0] = 1
    sizes, axes = np.linalg.eigh(information / size / size[:, None])
    return axes[:, sizes > _ROUNDING] / np.sqrt(sizes[sizes > _ROUNDING]) / size[:, None]


def _aligned_zeros(shape: tuple[int, ...]) -> Floats:
    """An array whose rows do not straddle more lines of the cache than they must."""
    spare = np.zeros(int(np.prod(shape)) + 8)
    return spare[-spare.ctypes.data % 64 // 8 :][: len(spare) - 8].reshape(shape)
