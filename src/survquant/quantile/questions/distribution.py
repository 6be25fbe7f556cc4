"""The whole distribution of times that a quantile model implies, with its replicates."""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from survquant.arrays import Bools, Floats
from survquant.curves.curve_tables import with_rounding
from survquant.inference.few_events import has_enough_around
from survquant.inference.replicates import MOST_FAILED
from survquant.io.saved_models import saveable
from survquant.kernels.percentile_curves import failed_shares
from survquant.quantile.estimator import Resampling
from survquant.quantile.evidence import Evidence
from survquant.quantile.model import QuantileModel
from survquant.quantile.questions.bands import choose_taus, resample, row_keys
from survquant.quantile.questions.planes import Planes, even_taus, join_planes

_SKETCHED_TAUS = 16

# Several questions of one model share the work, which is freed along with the model.
_KNOWN: WeakKeyDictionary[QuantileModel, "Distribution"] = WeakKeyDictionary()


@saveable
@dataclass(frozen=True, eq=False)
class Distribution:
    """The fit and its replicates over all taus. Times are on the formula's scale.

    Attributes:
        observed: The distinct times of the events, with the first and last time of any kind. The
            other censored times are left out, since a saved model holds this.
        taus: A grid over every tau that the follow-up reaches for anybody.
        span: The range of taus that was refitted. Outside it, replicates reuse their deviations.
        grid_planes: Replicates by columns by those taus; none if too many failed outright.
        grid_drift: The directions in which `grid_planes` are undetermined.
        middle: The plane in the middle of the taus that are reached, which orders people by risk.
        are_groups: Whether the design has no more distinct rows than coefficients.
    """

    planes: Planes
    observed: Floats
    log_base: float | None
    taus: Floats
    span: tuple[float, float]
    evidence: Evidence
    grid_planes: Floats
    grid_drift: Floats
    middle: Floats
    are_groups: bool
    resampling: Resampling

    @property
    def rounding(self) -> float:
        """Times this close together are the same."""
        sizes = np.abs(self.observed)
        return 1e-10 * float(np.median(sizes) or sizes.max() or 1)

    @property
    def origin(self) -> float:
        """Where a curve starts if no early time is censored."""
        return -np.inf if self.log_base else min(self.observed[0], 0.0)

    def to_scale(self, times: Floats) -> Floats:
        """Times as the formula measures them."""
        if not self.log_base:
            return times
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(times, 0)) / np.log(self.log_base)

    def from_scale(self, values: Floats) -> Floats:
        """Undo the formula's log, and the rounding error of doing so."""
        if not self.log_base:
            return values
        times = self.log_base**values
        return with_rounding(times, np.round(times, 6))

    def nudged(self, values: Floats) -> Floats:
        """The times raised slightly, so that rounding cannot put a tied percentile later."""
        return values + self.rounding + 1e-11 * np.abs(np.nan_to_num(values))

    def window(self, cells: int) -> Floats:
        """Edges from 0 to 1, with this many cells over the taus that are reached."""
        inner = even_taus(self.taus[0], self.taus[-1], cells + 1)
        return np.unique([0, *inner, *self.planes.turning_edges(), 1])

    def rests_on_few(self, x: Floats) -> Bools:
        """Whether each row has too few subjects or units for an interval at any percentile."""
        size = self.evidence.everyone.behind(x)
        return ~has_enough_around(size / 2, size, size) | np.isnan(self.evidence.student(x).df)

    def is_carried(self, failed: Floats) -> Bools:
        """Whether each share lies beyond the taus at which the replicates were refitted."""
        return (failed < self.span[0]) | (failed > self.span[1])

    def replicate_shares(self, x: Floats, times: Floats, chosen: slice = slice(None)) -> Floats:
        """The share who have failed, as replicates by rows of `x` by rising times."""
        planes, drift = self.grid_planes[chosen], self.grid_drift[chosen]
        slack, missing = self.planes.coefficients.slack(x), self.planes.missing(self.taus)
        shares = np.zeros((len(planes), len(x), len(times)))
        rows, taus = np.ascontiguousarray(x), np.ascontiguousarray(self.taus)
        failed_shares(planes, drift, taus, missing, rows, slack, self.nudged(times), shares)
        return shares


def distribution_of(model: QuantileModel) -> Distribution:
    if model not in _KNOWN:
        _KNOWN[model] = _work_out(model)
    return _KNOWN[model]


def without_bands(model: QuantileModel) -> Distribution:
    """A distribution with the same estimates, which spares the replicates if they are not known."""
    return _KNOWN[model] if model in _KNOWN else _work_out(model, has_bands=False)


def _work_out(model: QuantileModel, *, has_bands: bool = True) -> Distribution:
    bounds = np.array(model.cohort.outcome.bounds())
    times, known = np.unique(bounds[np.isfinite(bounds)]), np.isfinite(bounds).all(axis=0)
    observed = np.union1d(bounds[:, known], times[[0, -1]])
    exact = _exact_planes(model)
    taus = choose_taus(model, exact or _sketch(model), len(times))
    if not has_bands:
        model = replace(model, resampling=replace(model.resampling, replicates=0))
    # The exact steps need no estimates on the grid, so its first tau stands in for it.
    estimate, replicates, span = resample(model, taus[:1] if exact and not has_bands else taus)
    usable = np.count_nonzero(~np.isnan(replicates.values), axis=(1, 2)) > 0
    replicates = replicates[usable & (usable.sum() >= (1 - MOST_FAILED) * len(usable))]
    planes, x = exact or join_planes(taus, estimate, _pivot(model)), model.cohort.x
    return Distribution(
        planes,
        observed,
        model.cohort.outcome.log_base,
        taus,
        span,
        Evidence.of(model.cohort),
        np.ascontiguousarray(replicates.values.swapaxes(1, 2)),
        np.ascontiguousarray(replicates.drift.swapaxes(1, 2)),
        planes.on(np.array(model.estimator.reach())).coefficients.values[0],
        len(np.unique(row_keys(x))) <= x.shape[1],
        model.resampling,
    )


def _exact_planes(model: QuantileModel) -> Planes | None:
    """The steps of the default method, which needs no grid."""
    if (found := model.estimator.steps()) is None:
        return None
    edges, steps = found
    if edges[-1] < 1:  # the solver stalled
        steps = steps[np.append(np.arange(len(edges) - 1), -1)]
        steps.values[-1], edges = np.nan, np.append(edges, 1)
    planes = Planes(edges, steps, 0.0, rests=True)
    return planes.mirrored() if model.estimator.is_mirrored else planes


def _pivot(model: QuantileModel) -> float:
    """The tau below which an undetermined percentile lies before the follow-up, not after it."""
    kind = model.cohort.outcome.kind
    return {"right": 0.0, "left": 1.0}.get(kind, sum(model.estimator.reach()) / 2)


def _sketch(model: QuantileModel) -> Planes:
    """A rough fit over all taus, to find the range that deserves a fine grid."""
    taus = even_taus(0, 1, 2 * _SKETCHED_TAUS + 1)[1::2]
    solution = model.estimator.solve(taus, replace(model.resampling, replicates=0))
    return Planes(even_taus(0, 1, len(taus) + 1), solution.estimate, _pivot(model), rests=False)
