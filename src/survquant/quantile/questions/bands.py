"""The taus at which to resample a model for the bands of whole curves, and those replicates."""

from dataclasses import replace

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.quantile.coefficients import Coefficients, joint_drift
from survquant.quantile.model import QuantileModel
from survquant.quantile.questions.planes import Planes, even_taus

_FEW_TAUS = 32
_HEAVILY_TIED = 300
_PROBES = 200
_MANY_EVENTS = 1_000
_REPLICATES_IF_LARGE = 200


def choose_taus(model: QuantileModel, planes: Planes, times: int) -> Floats:
    """Taus that span every determined percentile, with a margin for the replicates' variation."""
    cohort, rough = model.cohort, planes.on(even_taus(0, 1, _PROBES + 1))
    x = cohort.x[np.argsort(row_keys(cohort.x))[:: max(len(cohort.x) // 2_000, 1)]]
    reached = np.flatnonzero(~np.isnan(rough.coefficients.combine(x)).all(axis=1))
    span = rough.edges[[reached[0], reached[-1] + 1]] if len(reached) else np.array([0, 1])
    units = cohort.sample.subjects if cohort.clusters is None else cohort.clusters.max() + 1
    # The margin is about three standard errors, which on the arcsine scale do not depend on tau.
    margin = 1.5 * np.sqrt(x.shape[1] / units) + (0 if planes.rests else 0.05)
    angles = np.arcsin(np.sqrt(span)) + np.array([-margin, margin])
    low, high = np.sin(angles.clip(0, np.pi / 2)) ** 2
    taus = even_taus(low, high, 2 * _grid_size(model, high - low, times) + 1)[1::2]
    if planes.rests:
        return taus
    # Curves are interpolated between these taus, so add the ends of the identified range.
    limits = np.array(model.estimator.reach()) + np.array([1e-6, -1e-6])
    return np.union1d(taus, limits[(limits > taus[1]) & (limits < taus[-2])])


def row_keys(x: Floats) -> Floats:
    """A number for each row, which only equal rows share."""
    return np.einsum("ik,k->i", x, np.sin(np.arange(1, x.shape[1] + 1)))


def _is_large(model: QuantileModel, span: float) -> bool:
    """Whether each further tau adds much to the cost of the replicates."""
    if (free := model.estimator.taus_are_free(span, model.resampling)) is not None:
        return not free
    return model.resampling.kind != "full" and model.cohort.sample.events > _MANY_EVENTS


def _grid_size(model: QuantileModel, span: float, times: int) -> int:
    """How many taus to use: many if they are free, and more still if times are heavily tied."""
    if not model.estimator.taus_are_free(span, model.resampling):
        return _FEW_TAUS
    most = 20_000 // model.cohort.x.shape[1] if times < _HEAVILY_TIED else 100
    return int(np.clip(6 * np.sqrt(model.cohort.sample.subjects), 64, np.clip(most, 64, 1_500)))


def resample(
    model: QuantileModel, taus: Floats
) -> tuple[Coefficients, Coefficients, tuple[float, float]]:
    """The planes at these taus, their replicates, and the span of taus that was refitted.

    In a large cohort, the taus with few events beyond them are slow to refit and hardly matter to
    the curves. At such taus, a replicate reuses its deviation from the fit at the nearest refitted
    tau.
    """
    settings = model.resampling
    if not settings.replicates or not _is_large(model, taus[-1] - taus[0]):
        solution = model.solve(taus)
        return solution.estimate, solution.replicates, (0, 1)
    estimate = model.estimator.solve(taus, replace(settings, replicates=0)).estimate
    ahead, cohort = _events_ahead(model, estimate), model.cohort
    rich = np.flatnonzero(ahead >= max(10 * cohort.x.shape[1], 0.01 * ahead.max()))
    first, last = (rich[0], rich[-1]) if len(rich) else (0, len(taus) - 1)
    fewer = replace(settings, replicates=min(settings.replicates, _REPLICATES_IF_LARGE))
    refit = replace(model, resampling=fewer).solve(taus[first : last + 1])
    nearest = np.arange(len(taus)).clip(first, last) - first
    replicates = refit.replicates[:, nearest]
    values = replicates.values - refit.estimate.values[nearest] + estimate.values
    drift = joint_drift(replicates.drift, estimate.drift)
    # If the events run out within two taus of the refitted span, the reused deviations are trusted,
    # and the span runs to 0 or 1.
    low = taus[first] if first > 1 and ahead[first - 2] else 0
    high = taus[last] if last + 2 < len(taus) and ahead[last + 2] else 1
    return estimate, replace(replicates, values=values, drift=drift), (low, high)


def _events_ahead(model: QuantileModel, planes: Coefficients) -> Ints:
    """How many events lie on the censored side of each plane."""
    cohort, outcome = model.cohort, model.cohort.outcome
    if outcome.kind == "interval":
        return planes.identified() * len(cohort.x)
    x, time = cohort.x[outcome.event], outcome.time[outcome.event]
    heights = planes.combine(x)
    ahead = time < heights if outcome.kind == "left" else time > heights
    return np.count_nonzero(ahead, axis=1)
