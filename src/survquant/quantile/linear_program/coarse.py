"""Fast replicates for large cohorts: plans the route that the coarse kernel follows.

A route visits a few taus, called stations. At each, a replicate looks only at the rows near the
fitted plane, and takes every other row to stay on the side where the fit put it.
"""

from collections.abc import Callable

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.inference.resampling import Multipliers
from survquant.kernels.simplex.coarse_replicates import (
    Crossings,
    Route,
    RowLists,
    coarse_replicates,
)
from survquant.kernels.simplex.exact_process import Trace, pick_taus
from survquant.quantile.coefficients import moved_rows, split_space
from survquant.quantile.linear_program.process import follow, sides
from survquant.quantile.linear_program.rows import Problem

TOGETHER = 8  # batches of replicates that visit the stations at once
_STATIONS = 12
_BAND_SDS = 3.5
_PILOT_TAUS = 400
_EXACT_EVENTS = 30  # for each coefficient
_GROWTH_PER_STATION = 0.08


def is_worthwhile(problem: Problem, weights: Floats, last_tau: float) -> bool:
    """Whether the process passes enough events for full replicates to be slow."""
    passed = min(float(np.sum(1 - problem.rows.censored)), last_tau * len(weights))
    return bool(passed * np.sqrt(len(weights)) > 1e5 and passed > 30 * len(problem.lift))


def coarse_refit(
    problem: Problem, weights: Floats, multipliers: Multipliers, taus: Floats
) -> tuple[Trace, Callable[[Floats], tuple[Floats, Floats]]]:
    """The fit at `taus`, and a function from sets of weights to whitened planes and drifts there.

    A replicate that moves beyond the band of rows around a fitted plane is refitted in full.
    """
    even = np.linspace(0, taus[-1], _STATIONS + 1)[1:]
    apart = np.abs(even[:, None] - taus).min(axis=1) > taus[-1] / (2 * _STATIONS)
    stations = np.union1d(even[apart], taus)
    greenwood = None
    if (weights < 0).any():
        growth, greenwood = _growth_stations(problem, weights, taus)
        stations = np.union1d(stations[stations > growth[0]], growth)
    trace = follow(problem, weights[None], stations)
    wanted = np.searchsorted(stations, taus)
    drift = trace.drift[0, wanted]
    # Taus share a route if the same rows, such as one low-risk group, have undetermined
    # percentiles.
    lost = np.array(
        [np.count_nonzero(moved_rows(problem.rows.x, direction)) for direction in drift]
    )
    solved = ~np.isnan(trace.coefficients[0, wanted, 0]) & (lost < len(weights))
    legs = [np.flatnonzero(solved & (lost == count)) for count in np.unique(lost[solved])]
    inflation = _design_effect(problem, weights, multipliers)
    routes = [
        _plan(problem, weights, stations[: wanted[leg[-1]] + 1], trace, inflation, greenwood)
        for leg in legs
    ]
    lists = [near for route in routes for near in (route.near_events, route.near_censored)]
    most_near = max((int(np.diff(near.ends).max()) for near in lists), default=0)

    def refit(draws: Floats) -> tuple[Floats, Floats]:
        planes = np.full((len(draws), *drift.shape), np.nan)
        drifts = np.tile(drift, (len(draws), 1, 1))
        simplex, failed = problem.new_simplex(most_near), np.zeros((len(draws), drift.shape[1]))
        if greenwood is not None:
            failed += follow(problem, draws, stations[:1]).failures[:, 0]
        for leg, route in zip(legs, routes, strict=True):
            visited = np.full((len(draws), *route.planes.shape), np.nan)
            coarse_replicates(simplex, route, draws, failed.copy(), visited)
            planes[:, leg] = visited[:, wanted[leg]]
        for at, strayed in enumerate(np.isnan(planes[:, :, 0]) & solved):
            if strayed.any():
                full = follow(problem, draws[[at]], taus[strayed])
                planes[at, strayed], drifts[at, strayed] = full.coefficients[0], full.drift[0]
        return planes, drifts

    return pick_taus(trace, wanted), refit


def _growth_stations(problem: Problem, weights: Floats, taus: Floats) -> tuple[Floats, float]:
    """Taus between which the risk set changes little, and Greenwood's sum at the first of them.

    Under delayed entry the risk set grows, which magnifies earlier errors. The first events have
    too few at risk for a grid to approximate, so replicates follow the exact process up to the
    first of these taus.
    """
    pilot = np.append(0, np.geomspace(min(1 / len(weights), taus[0] / 2), taus[-1], _PILOT_TAUS))
    failures = follow(problem, weights[None], pilot).failures[0]
    at_risk = np.diff(failures, axis=0) / -np.diff(np.log1p(-pilot))[:, None]
    counts, typical = failures @ problem.lift, weights[problem.rows.censored == 0].mean()
    is_early = (counts < _EXACT_EVENTS * len(problem.lift) * typical) & (pilot <= taus[0])
    first = int(np.append(is_early, False).argmin()) - 1
    stations, last = [pilot[first]], np.zeros(len(problem.lift))
    for tau, here in zip(pilot[first:-1], at_risk[first:], strict=True):
        if np.linalg.norm(here - last) > _GROWTH_PER_STATION * np.linalg.norm(last):
            stations.append(tau)
            last = here
    sizes = np.maximum(at_risk[:first] @ problem.lift, 1e-9 * typical)
    return np.array(stations), float(np.sum(np.diff(counts)[:first] / sizes**2))


def _design_effect(problem: Problem, weights: Floats, multipliers: Multipliers) -> float:
    """How much clusters and unequal weights inflate the variance of a count of early events."""
    early = np.flatnonzero(problem.rows.censored == 0)
    early = early[: len(early) // 2 + 1]
    random = np.random.default_rng(0)
    counts = [problem.merge(multipliers.draw(random, 1))[0, early].sum() for _ in range(24)]
    return max(float(np.var(counts) / np.mean(weights[early]) ** 2 / len(early)), 1.0)


def _plan(
    problem: Problem,
    weights: Floats,
    stations: Floats,
    trace: Trace,
    inflation: float,
    greenwood: float | None,
) -> Route:
    """The route to the last station. Rows undetermined there stay on their fitted side of a plane.

    `greenwood` is given under delayed entry, where replicates set out from the first station.
    """
    x, events, width = problem.rows.x, problem.rows.censored == 0, len(problem.lift)
    planes, failures = trace.coefficients[0, : len(stations)], trace.failures[0, : len(stations)]
    live = ~moved_rows(problem.rows.x, trace.drift[0, len(stations) - 1])
    determined, free = split_space(x.T[live]) if not live.all() else (np.eye(width), x.T[:0])
    advance = 1 - (1 - stations) / (1 - np.append(0, stations[:-1]))
    previous, failed, total = np.ones(len(weights)), np.zeros(width), x @ weights
    corrections, newton, radii, lists = [], [], [], []
    if greenwood is not None:
        advance[0], failed = 0.0, failures[0]
    for at, (plane, failure) in enumerate(zip(planes, failures, strict=True)):
        at_risk = total - failed - x @ (weights * (~events & (previous < 0)))
        fraction = advance[at]
        count_at_risk, newly_failed = at_risk @ problem.lift, (failure - failed) @ problem.lift
        if greenwood is not None and at and count_at_risk > 1e-9 * np.abs(weights).mean():
            # Subjects who enter during a step can also fail in it, so the step's hazard is the
            # observed failures over the number at risk.
            advance[at] = newly_failed / count_at_risk
            greenwood += advance[at] / count_at_risk
        corrections.append(failure - failed - advance[at] * at_risk)
        residuals, side = sides(problem, plane)
        side[side == 0] = 1
        distance = np.where(live, np.abs(residuals) * problem.rows.inverse_norm, np.inf)
        # At a typical row, a replicate's plane differs from the fit's by about sqrt(width *
        # failures) events. The band must hold several times that many.
        variance = inflation * np.count_nonzero(events & (side < 0)) * (1 - fraction)
        if greenwood is not None:
            # Greenwood's variance of the failures, doubled since early errors have long tails.
            magnified = 2 * (weights @ (side > 0)) ** 2 * greenwood
            variance *= max(magnified / (failure @ problem.lift), 1)
        count = int(2 * _BAND_SDS * np.sqrt(width * variance)) + 20 * width
        gaps = distance[events & live]
        limit = np.partition(gaps, count)[count] if count < len(gaps) else np.finfo(float).max
        radii.append(min(limit, 1e100) * max(np.sqrt(width) / 2, 1))
        near = distance <= limit
        newton.append(_inverse_hessian(problem, weights, np.flatnonzero(near & events), limit))
        chosen = (side != previous, near & events, near & ~events)
        lists.append([(np.flatnonzero(rows), side[rows]) for rows in chosen])
        previous, failed = side, failure
    crossed, near_events, near_censored = zip(*lists, strict=True)
    uncrossed = np.flatnonzero(previous > 0)
    return Route(
        planes,
        advance,
        np.array(corrections),
        np.array(newton),
        np.array(radii),
        _by_row(_pack((*crossed, (uncrossed, -previous[uncrossed])))),
        _pack(near_events),
        _pack(near_censored),
        np.ascontiguousarray(np.vstack([free, determined])),
        len(free),
        float(np.abs(weights).sum()),
        greenwood is not None,
    )


def _inverse_hessian(problem: Problem, weights: Floats, near: Ints, limit: float) -> Floats:
    """From the events within `limit` of the plane, or zero if that is all of them."""
    x = np.take(problem.rows.x, near, axis=1)
    if limit > 1e100:
        return np.zeros((len(x), len(x)))
    products = (x * (weights[near] * problem.rows.inverse_norm[near])) @ x.T
    return 2 * limit * np.linalg.pinv(products, rcond=1e-6, hermitian=True)


def _pack(stations: tuple[tuple[Ints, Floats], ...]) -> RowLists:
    rows, side = zip(*stations, strict=True)
    return RowLists(np.concatenate(rows), np.concatenate(side), np.cumsum([0, *map(len, rows)]))


def _by_row(crossed: RowLists) -> Crossings:
    order = np.argsort(crossed.rows, kind="stable")
    stations = np.arange(len(crossed.ends) - 1, dtype=np.int32).repeat(np.diff(crossed.ends))
    return Crossings(crossed.rows[order], stations[order], crossed.side[order])
