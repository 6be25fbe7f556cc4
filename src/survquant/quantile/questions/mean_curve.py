"""The mean of a population's curves under a quantile model, with its replicates."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.curves.curve_tables import with_rounding
from survquant.inference.parallel import parallel_map
from survquant.inference.resampling import Multipliers, bootstrap
from survquant.inference.wald import Student
from survquant.quantile.evidence import Evidence
from survquant.quantile.questions.distribution import Distribution
from survquant.quantile.questions.planes import even_taus
from survquant.regression.curve import Curve
from survquant.regression.population import Population

# A subject's curve ends where the data stop determining that subject's percentiles. The mean curve
# treats an ended curve as flat from there on. It stops once that could put it wrong by more than
# _MOST_UNKNOWN, or once more than _MOST_ENDED of the population's curves have ended.
_MOST_UNKNOWN = 0.01
_MOST_ENDED = 0.1
# There is no interval where, for more than this share of the population, the replicates were not
# refitted but borrowed from another tau.
_MOST_CARRIED = 0.25
_PANEL = 200
_KNOTS = 32
_OWN_STEPS = 50_000
_ALL_CELLS = 8_000_000
_BLOCK_CELLS = 200_000
_REPLICATES_PER_TASK = 25
_FEW_REPLICATES = 5


@dataclass(frozen=True, eq=False)
class _Panel:
    """A few covariate patterns, from high risk to low, that stand for all in the replicates.

    Attributes:
        shares: Replicates by patterns: the share of the population that each pattern stands for.
    """

    kinds: Ints
    shares: Floats

    @classmethod
    def of(
        cls, whole: Distribution, population: Population, x: Floats, kinds: Ints, shares: Floats
    ) -> "_Panel":
        """`x` and `shares` describe each covariate pattern; `kinds` is each subject's pattern."""
        # Patterns are ranked by risk and cut into bins of equal shares. Each bin's middle pattern
        # stands for it.
        order = np.argsort(np.round(x @ whole.middle / whole.rounding, -2), kind="stable")
        bins = np.arange(len(order))
        if len(order) > _PANEL:
            places = (np.cumsum(shares[order]) - shares[order] / 2) * _PANEL
            bins = np.unique(places.astype(int), return_inverse=True)[1]
        starts = np.flatnonzero(np.diff(bins, prepend=-1))
        chosen = order[(starts + np.append(starts[1:], len(order))) // 2]
        return cls(chosen, _panel_shares(whole, population, bins[np.argsort(order)][kinds]))


def _panel_shares(whole: Distribution, population: Population, members: Ints) -> Floats:
    """Each replicate's shares of the panel, given the member who stands for each subject.

    They vary only if the population is a sample.
    """
    units, replicates = population.units, len(whole.grid_planes)
    totals = np.bincount(members, units.case_weights()).astype(float)
    if not replicates or not members.any() or not population.is_sample:
        return np.tile(totals / totals.sum(), (replicates, 1))
    if units.codes is None and not units.sampled:
        multipliers, starts = Multipliers(totals, None, counted=True), np.arange(len(totals))
    else:
        keys = [] if units.estimation is None else [units.estimation.key]
        order = np.lexsort((*keys, units.case_weights(), members))
        multipliers = Multipliers.of(units, order)
        starts = np.flatnonzero(np.diff(members[order], prepend=-1))
    # The coefficients' errors are uncorrelated with the covariates', so the shares can be resampled
    # independently, with another seed.
    seed = whole.resampling.seed ^ 1
    totals = bootstrap(lambda w: np.add.reduceat(w, starts, axis=1), multipliers, replicates, seed)
    return totals / totals.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class StepCurve(Curve):
    """The share who have failed, a step function from its first time to its last.

    Attributes:
        from_start: Whether nobody fails before the first time, rather than that being unknown.
        knots: The shares failed at which the replicates were evaluated.
        deviations: Replicates by knots, less their mean; NaN where too few events lie.
        row: The mean row of the design, among those whom the curve is averaged over.
        too_early: The share of times that the model puts at or below zero, if every observed time
            is positive.
    """

    times: Floats
    failed: Floats
    from_start: bool
    knots: Floats
    deviations: Floats
    row: Floats
    evidence: Evidence
    too_early: float

    @property
    def span(self) -> tuple[float, float]:
        return (
            (float(self.times[0]), float(self.times[-1])) if len(self.times) else (np.nan, np.nan)
        )

    @property
    def size(self) -> float:
        return float(self.evidence.everyone.behind(self.row)[0])

    def student(self, base: "StepCurve | None" = None) -> Student:  # type: ignore[override]
        return self.evidence.student(self.row if base is None else self.row - base.row)

    def remarks(self) -> list[str]:
        return [
            f"The model puts {self.too_early:.0%} of a curve's times at or below zero, so it "
            "starts below 1. Take the log of time in the formula to avoid that."
        ] * (self.too_early >= 0.01)

    def steps(self, start: float, end: float, most: int | None = None) -> Floats:
        inside = self.times[(self.times > start) & (self.times < end)]
        inside = inside if most is None else inside[:: len(inside) // most + 1]
        return np.unique([start, *inside, end]) if len(self.times) else self.times

    def failed_at(self, times: Floats) -> Floats:
        if not len(self.times):
            return np.full(len(times), np.nan)
        steps = np.append(0.0 if self.from_start else np.nan, self.failed)
        # A time just before the start must stay there, however close it is.
        nudged = np.where(
            times == np.nextafter(self.times[0], -np.inf), times, with_rounding(times, self.times)
        )
        is_late = (nudged > self.times[-1]) & (steps[-1] < 1)
        return np.where(is_late, np.nan, steps[np.searchsorted(self.times, nudged, "right")])

    def read(self, times: Floats) -> tuple[Floats, Floats]:
        """The curve, with the nearest knot's deviations rescaled to an interpolated variance."""
        failed, count = self.failed_at(times), len(self.deviations)
        errors = np.full((count, len(times)), np.nan)
        if len(self.knots):
            variances = self.deviations.var(axis=0, ddof=1)
            nearest = np.abs(failed[:, None] - self.knots).argmin(axis=1)
            wanted = np.interp(failed, [0, *self.knots, 1], [0, *variances, 0])
            errors = self.deviations[:, nearest] * np.sqrt(
                wanted / variances[nearest] / (count - 1)
            )
        errors[:, failed % 1 == 0] = 0
        return failed, errors


def mean_curves(whole: Distribution, population: Population, settings: pd.DataFrame) -> list[Curve]:
    """For each setting, the mean of the curves of the population."""
    people, kinds = population.kinds_of_people(settings)
    shares = np.bincount(kinds, population.units.case_weights()).astype(float)
    shares /= shares.sum()
    designs = (population.encode(people, settings.iloc[[at]]).x for at in range(len(settings)))
    first = next(designs)
    panel = _Panel.of(whole, population, first, kinds, shares)
    return [_mean_curve(whole, panel, x, shares) for x in chain([first], designs)]


def _mean_curve(whole: Distribution, panel: _Panel, x: Floats, shares: Floats) -> StepCurve:
    grid = _candidate_times(whole, x)
    failed, (starts, early, ends, late) = _accumulate(whole, x, shares, grid)
    start, end = -_first_limit(-starts, early, shares), _first_limit(ends, late, shares)
    from_start = start == -np.inf
    start = whole.origin if from_start else float(_snap(whole, max(start, whole.observed[0])))
    end = float(_snap(whole, min(end, whole.observed[-1])))
    times = np.union1d(grid, [start, end])
    times = times[(times >= start) & (times <= end)]
    heights = np.append(0, failed)[np.searchsorted(grid, whole.nudged(times), "right")]
    heights = np.where(heights > 1 - 1e-9, 1, heights)
    kept = np.diff(heights, prepend=-1) > 0
    kept[-1:] |= heights[-1:] < 1
    times, heights, row = times[kept], heights[kept], shares[None] @ x
    resampled = _resample(whole, panel, x, row, times, heights)
    too_early = float(heights[:1].sum()) * bool(from_start and whole.observed[0] > 0)
    return StepCurve(
        whole.from_scale(times), heights, from_start, *resampled, row, whole.evidence, too_early
    )


def _snap(whole: Distribution, values: Floats | float) -> Floats:
    """Times, moved onto an observed one if they differ from it only by rounding."""
    below = np.searchsorted(whole.observed, whole.nudged(np.asarray(values)), "right") - 1
    nearest = whole.observed[below.clip(min=0)]
    return np.where((below >= 0) & (values <= whole.nudged(nearest)), nearest, values)


def _candidate_times(whole: Distribution, x: Floats) -> Floats:
    """Where the curve may step: at each percentile, or on a fine grid if there are too many."""
    observed = whole.observed
    if len(x) > 1 and len(x) * len(whole.planes.widths) > _OWN_STEPS:
        times = np.linspace(observed[0], observed[-1], 500)
    else:
        times = whole.planes.percentiles(x).values.ravel()
    times = _snap(whole, times[(times > whole.origin) & (times < observed[-1])])
    return np.unique(np.concatenate([[whole.origin], times, observed]))


def _accumulate(
    whole: Distribution, x: Floats, shares: Floats, grid: Floats
) -> tuple[Floats, Floats]:
    """The share failed by each time of the grid, and the limits of each person's curve.

    The limits are four rows: the first time at which the curve is known, the probability left
    undetermined before it, the last such time, and the probability left undetermined after it.
    """
    planes, cells = whole.planes, max(_ALL_CELLS // len(x), 100)
    edges = whole.window(cells) if len(planes.widths) > cells else None
    size = max(_BLOCK_CELLS // min(len(planes.widths), cells), 1)
    nudged = whole.nudged(grid)

    def count(block: int) -> tuple[Floats, Floats]:
        rows = slice(block * size, (block + 1) * size)
        # Each block of people takes its coefficients from a different point within the cells of
        # tau, so that the errors of the coarse grid cancel.
        chosen = planes if edges is None else planes.on(edges, (0.5 + 0.618034 * block) % 1)
        found = chosen.percentiles(x[rows])
        masses = np.outer(chosen.widths, shares[rows]).ravel()
        steps = np.bincount(np.searchsorted(nudged, found.values.ravel()), masses, len(grid) + 1)
        early = chosen.share_below(found.values, -np.inf)
        late = 1 - chosen.share_below(found.values, np.finfo(float).max)
        ends = np.where(late > 0, found.ends, np.inf)
        return steps[:-1].astype(float), np.array([found.starts, early, ends, late])

    total, limits = np.zeros(len(grid)), []
    for steps, part in parallel_map(count, range(-(-len(x) // size))):
        total += steps
        limits.append(part)
    return np.cumsum(total), np.concatenate(limits, axis=1)


def _first_limit(limits: Floats, unknown: Floats, shares: Floats) -> float:
    """The time at which the mean curve stops, given the `limits` where people's curves end."""
    order = np.argsort(limits)
    too_much = np.cumsum((shares * unknown)[order]) > _MOST_UNKNOWN
    return float(limits[order[np.argmax(too_much | (np.cumsum(shares[order]) > _MOST_ENDED))]])


def _resample(
    whole: Distribution, panel: _Panel, x: Floats, row: Floats, times: Floats, heights: Floats
) -> tuple[Floats, Floats]:
    """Knots along the curve, and the replicates' deviations there."""
    replicates = len(whole.grid_planes)
    rises = np.diff(heights, prepend=0) > 0
    places = np.flatnonzero(rises & (heights < 1) & np.isfinite(times))
    if not replicates or not len(places) or whole.rests_on_few(row)[0]:
        return np.empty(0), np.empty((replicates, 0))
    if len(places) > _KNOTS:
        levels = even_taus(heights[places[0]], heights[places[-1]], _KNOTS)
        places = places[np.unique(np.searchsorted(heights[places], levels - 1e-12))]
    people = x[panel.kinds]

    def average(first: int) -> Floats:
        chosen = slice(first, first + _REPLICATES_PER_TASK)
        shares = whole.replicate_shares(people, times[places], chosen)
        return np.einsum("bi,bit->bt", panel.shares[chosen], shares)

    draws = np.concatenate(list(parallel_map(average, range(0, replicates, _REPLICATES_PER_TASK))))
    means = draws.mean(axis=0)
    own = whole.replicate_shares(people, times[places], slice(_FEW_REPLICATES)).mean(axis=0)
    carried = panel.shares.mean(axis=0) @ whole.is_carried(own.clip(0, 1))
    draws[:, carried > _MOST_CARRIED] = np.nan
    varies = ~(draws.std(axis=0) < 1e-12)
    return heights[places][varies], (draws - means)[:, varies]
