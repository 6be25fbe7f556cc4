"""Turnbull's survival curve for interval-censored times."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Floats
from survquant.curves.curve_figures import Finishing, draw_curves
from survquant.curves.curve_tables import Columns, stack, with_rounding
from survquant.curves.event_counts import sum_later
from survquant.curves.groups import count_subjects, rows_by_group
from survquant.curves.npmle import Distribution, fit_npmle
from survquant.data.arguments import read_numbers, read_taus
from survquant.data.cohort import Needs, read_cohort
from survquant.data.columns import Frame
from survquant.data.estimated_weights import SamplingWeights
from survquant.inference.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PERCENTILE_SLACK = 1e-6  # probabilities are only as exact as the solver's tolerance


@dataclass(frozen=True, repr=False, eq=False)
class Turnbull(Result):
    """The most likely distribution of event times in each group.

    The data say how much probability lies in each of a set of intervals, but not where in them.
    """

    distributions: dict[Hashable, Distribution]
    subjects: tuple[float, ...]
    origin: float
    time_label: str

    @property
    def title(self) -> str:
        return "Turnbull"

    @property
    def converged(self) -> bool:
        """Whether every group's likelihood is at its maximum."""
        return all(one.converged for one in self.distributions.values())

    @property
    def log_likelihood(self) -> float:
        """The log likelihood, summed over the groups."""
        return sum(one.log_likelihood for one in self.distributions.values())

    def _stack(self, parts: list[Columns]) -> pd.DataFrame:
        return stack([{"group": label} for label in self.distributions], parts)

    def table(self) -> pd.DataFrame:
        """Each interval (start, stop] that holds probability, and the survival after it."""
        return self._stack(
            [
                {
                    "start": one.starts,
                    "stop": one.stops,
                    "probability": one.masses,
                    "estimate": _survival(one)[1:],
                }
                for one in self.distributions.values()
            ]
        )

    def at(self, times: ArrayLike) -> pd.DataFrame:
        """Survival at chosen times. Inside an interval it is NaN, between `least` and `most`."""
        chosen = np.unique(read_numbers("times", times))
        return self._stack([_read(one, chosen) for one in self.distributions.values()])

    def percentiles(self, taus: ArrayLike = (0.25, 0.5, 0.75)) -> pd.DataFrame:
        """The time by which a share tau has had the event. It may be as early as `earliest`."""
        shares = read_taus(taus)
        return self._stack([_percentiles(one, shares) for one in self.distributions.values()])

    def summary_table(self) -> pd.DataFrame:
        medians = self.percentiles(0.5).drop(columns="tau").rename(columns={"estimate": "median"})
        medians.insert(1, "subjects", self.subjects)
        return medians

    def notes(self) -> list[str]:
        failures = [
            f"Group {str(label)!r} did not converge in {one.iterations:,} iterations: its mean log "
            f"likelihood may be {one.gap:.1e} below the maximum."
            for label, one in self.distributions.items()
            if not one.converged
        ]
        meaning = "The estimated curve crosses one half somewhere from `earliest` to `median`."
        return [meaning, *(failures or ["The likelihood is at its maximum."])]

    def plot(self, *, until: float | None = None, **finishing: Unpack[Finishing]) -> "Figure":
        """Draw the curves, with a box wherever the data leave the path open.

        Args:
            until: Where the time axis ends.
            **finishing: Titles, ticks, limits and notes: see `Finishing`.
        """
        return draw_curves(
            self,
            self._stack([_path(one, self.origin) for one in self.distributions.values()]),
            finishing,
            time_label=self.time_label,
            steps=False,
            until=until,
        )


def _survival(distribution: Distribution) -> Floats:
    """Survival before the first interval, and after each."""
    return np.append(1.0, sum_later(distribution.masses))


def _read(distribution: Distribution, times: Floats) -> Columns:
    starts, stops, survival = distribution.starts, distribution.stops, _survival(distribution)
    passed = np.searchsorted(stops, with_rounding(times, stops), "right")
    begun = np.maximum(np.searchsorted(starts, with_rounding(times, starts)), passed)
    return {
        "time": times,
        "estimate": np.where(begun > passed, np.nan, survival[passed]),
        "least": survival[begun],
        "most": survival[passed],
        "note": np.where(begun > passed, "inside an interval where the curve falls", ""),
    }


def _percentiles(distribution: Distribution, taus: Floats) -> Columns:
    places = np.searchsorted(1 - _survival(distribution)[1:], taus - _PERCENTILE_SLACK)
    stops = distribution.stops[places]
    return {
        "tau": taus,
        "estimate": np.where(np.isinf(stops), np.nan, stops),
        "earliest": distribution.starts[places],
        "note": np.where(np.isinf(stops), "not reached", ""),
    }


def _path(distribution: Distribution, origin: float) -> Columns:
    """Four points for each interval: two on the curve, and between them two that span its box."""
    survival, starts, stops = _survival(distribution), distribution.starts, distribution.stops
    starts = np.maximum(starts, origin)
    high, low = survival[:-1], survival[1:]
    corners = {
        "time": (starts, starts, stops, stops),
        "estimate": (high, high, low, low),
        "lower": (high, low, low, low),
        "upper": (high, high, high, low),
    }
    end = 4 * len(stops) - 3 * int(np.isinf(stops[-1]))
    return {
        name: np.append(origin if name == "time" else 1.0, np.column_stack(points).ravel()[:end])
        for name, points in corners.items()
    }


def turnbull(
    formula: str,
    data: Frame,
    *,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    id: str | None = None,
) -> Turnbull:
    """Estimate survival in each group from times that are known only to lie in intervals.

    Args:
        formula: Such as `"Interval(lower, upper) ~ arm"`, for an event in (lower, upper]. Equal
            bounds are an exact time, no upper bound is right censoring, and no lower bound, or
            zero, is left censoring. A right- or left-censored `Surv` outcome works too.
        data: A pandas, Polars or Arrow table.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: A column that says how many subjects each row stands for.
        sampling_weights: A column of inverse probabilities, or `propensity_weights`.
        id: The column that names the subject, to check that each has one row.
    """
    cohort = read_cohort(
        formula,
        data,
        Needs("turnbull", ("interval", "right", "left"), "groups"),
        where=where,
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        id=id,
    )
    outcome, weights, groups = cohort.outcome, cohort.case_weights(), rows_by_group(cohort.groups)
    lower, upper = outcome.bounds()
    bounds = np.concatenate([lower, upper])
    origin = float(bounds[np.isfinite(bounds)].min(initial=0.0))
    is_time = outcome.log_base is None and origin == 0 and outcome.kind != "left"
    fits = {label: fit_npmle(lower[at], upper[at], weights[at]) for label, at in groups.items()}
    if is_time:
        fits = {label: replace(fit, starts=fit.starts.clip(0)) for label, fit in fits.items()}
    subjects = tuple(count_subjects(cohort, rows) for rows in groups.values())
    label = "time" if is_time and outcome.kind == "interval" else outcome.label
    return Turnbull(formula, cohort.sample, fits, subjects, origin, label)
