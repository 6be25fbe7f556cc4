"""The public call for censored quantile regression: reads the cohort and picks the estimator."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Floats, Ints
from survquant.data.arguments import read_taus
from survquant.data.cohort import Cohort, Needs, read_cohort
from survquant.data.columns import Frame, as_frame, refuse_rows, series
from survquant.data.estimated_weights import SamplingWeights
from survquant.data.outcome import SPELLINGS, Kind
from survquant.errors import InputError, check_choice, listing
from survquant.inference.recipe import model_call
from survquant.quantile.estimator import Estimator, Mirrored, Resampling, mirror, require_events
from survquant.quantile.methods import incomplete
from survquant.quantile.methods.exact import ExactProcess
from survquant.quantile.methods.grids import MAX_STEPS, GridProcess, read_grid
from survquant.quantile.methods.laplace import Laplace, read_scale, scale_columns
from survquant.quantile.methods.powell import Powell, read_limits
from survquant.quantile.methods.smoothed import WIDE, SmoothedProcess, default_step, refinement
from survquant.quantile.model import QuantileModel
from survquant.quantile.quantile_result import QuantileResult

METHODS = ("auto", "exact", "portnoy", "peng-huang", "smoothed", "laplace", "powell")
_METHODS_WITH = {
    "grid": ("portnoy", "peng-huang", "smoothed"),
    "scale": ("laplace",),
    "censoring_time": ("powell",),
    'resampling="coarse"': ("exact", "portnoy", "peng-huang", "smoothed", "laplace"),
    'resampling="sandwich"': ("laplace",),
}
_INCOMPLETE: tuple[Kind, ...] = ("entry", "interval")
_NEEDS = Needs("quantile_regression", ("right", "left", *_INCOMPLETE), "intercept", copies=4)
# A pivot of the exact process costs the square of the number of coefficients, and each replicate
# makes about one for every subject. A pass of the smoothed process costs only their number.
_MOST_EXACT_WORK = 5_000_000


@dataclass(frozen=True, eq=False)
class Method:
    """Prepares the chosen estimator for a cohort, or for any subset of its rows.

    Attributes:
        rows: The cohort's positions in the data, which `scale` and `limits` follow.
        is_for_width: Whether the method was chosen because the design is wide.
    """

    name: str
    grid: ArrayLike | None
    rows: Ints
    scale: pd.DataFrame | None
    limits: Floats | None
    is_for_width: bool = False

    def __call__(self, cohort: Cohort) -> Estimator:
        if cohort.outcome.kind in _INCOMPLETE:
            return incomplete.prepare(cohort)
        if cohort.outcome.kind == "left":
            return Mirrored(self(mirror(cohort)))
        if self.limits is not None:
            return Powell.of(cohort, self.limits[np.searchsorted(self.rows, cohort.rows)])
        if self.scale is not None:
            return Laplace.of(cohort, self.scale.iloc[np.searchsorted(self.rows, cohort.rows)])
        if self.name == "laplace":
            return Laplace.of(cohort, None)
        exact = ExactProcess.of(cohort)
        if self.name == "exact":
            return exact
        if self.name == "smoothed":
            step, parts, subjects = self.grid, 1, cohort.sample.subjects
            if step is None:
                parts = refinement(cohort.sample.events)
                failing = float(np.average(cohort.outcome.event, weights=cohort.weights))
                step = max(default_step(failing) / parts, 1 / MAX_STEPS)
            return SmoothedProcess(exact, read_grid(step, subjects), self.is_for_width, parts)
        grid = read_grid(self.grid, cohort.sample.subjects)
        return GridProcess(exact, grid, self.name == "portnoy")


@model_call
def quantile_regression(
    formula: str,
    data: Frame,
    *,
    taus: ArrayLike | None = None,
    method: str = "auto",
    replicates: int = 500,
    seed: int = 0,
    resampling: str = "auto",
    grid: ArrayLike | None = None,
    scale: str | None = None,
    censoring_time: str | float | None = None,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    id: str | None = None,
    cluster: str | None = None,
) -> QuantileResult:
    """Model percentiles of survival: each is a linear function of the covariates.

    Args:
        formula: Such as "Surv(time, event) ~ age + sex". Effects are on the scale of the
            response, so `Surv(log(time), event)` gives log ratios. The default method also
            takes delayed entry, `Surv(entry, exit, event)`, and `Interval(lower, upper)`.
        data: A pandas, Polars or Arrow table.
        taus: The shares who have had the event; 0.5 is the median. By default, evenly spaced
            ones within the reach of the follow-up.
        method: "exact"; the grid methods "portnoy" and "peng-huang"; "smoothed", a grid method
            for many covariates; "laplace", which maximises a likelihood; or "powell", for known
            censoring times and detection limits. "auto" is "exact", or "smoothed" if there are over
            30 coefficients and the subjects times their square pass 5 million.
        replicates: Bootstrap replicates for the intervals, or 0 for none.
        seed: The same seed gives the same intervals, on any number of threads.
        resampling: "full" refits every replicate from the start. "coarse" is much faster in
            large cohorts. "auto" chooses by size. The Laplace method also has "sandwich".
        grid: For a grid method, its step or its taus.
        scale: For the Laplace method, a formula for the log of its scale, such as "~ sex".
        censoring_time: For Powell's method, the time at which each subject was or would have
            been censored, or the detection limit: a column, or one number for all.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: A column that counts the subjects that each row stands for.
        sampling_weights: A column of inverse probabilities, or `propensity_weights`.
        id: A column that names the subject.
        cluster: A column that marks related subjects, who are resampled together.
    """
    check_choice("method", method, METHODS)
    check_choice("resampling", resampling, ("auto", "full", "coarse", "sandwich"))
    particular = {"grid": grid, "scale": scale, "censoring_time": censoring_time}
    _check_options(
        "exact" if method == "auto" else method,
        particular | {f'resampling="{resampling}"': resampling},
    )
    settings = Resampling.read(replicates, seed, resampling)
    wanted = None if taus is None else read_taus(taus)
    frame = as_frame(data)
    options: dict[str, Any] = {
        "where": where,
        "frequency_weights": frequency_weights,
        "sampling_weights": sampling_weights,
        "id": id,
        "cluster": cluster,
    }
    spread = None if scale is None else read_scale(scale)
    cohort = read_cohort(
        formula, frame, _NEEDS, required=spread.columns if spread else (), **options
    )
    if is_for_width := method == "auto" and _is_wide(cohort):
        method = "smoothed"
    elif method == "auto":
        method = "exact"
    _check_cohort(cohort, method)
    if isinstance(censoring_time, str):
        limits = {censoring_time: series(frame, censoring_time)}
        cohort = replace(cohort, columns=(cohort.columns or {}) | limits)
    prepare = Method(
        method,
        grid,
        cohort.rows,
        None if spread is None else scale_columns(spread, frame, cohort),
        None if censoring_time is None else read_limits(censoring_time, frame, cohort),
        is_for_width,
    )
    model = QuantileModel(cohort, prepare, prepare(cohort), settings)
    return QuantileResult.of(model, model.default_taus() if wanted is None else wanted)


def _is_wide(cohort: Cohort) -> bool:
    """Whether the exact process would be slow to resample, and the smoothed one can stand in."""
    width = cohort.x.shape[1]
    is_slow = width > WIDE and cohort.sample.subjects * width**2 > _MOST_EXACT_WORK
    return is_slow and cohort.outcome.kind not in _INCOMPLETE


def _check_options(method: str, given: dict[str, Any]) -> None:
    for option, methods in _METHODS_WITH.items():
        if given.get(option) is not None and method not in methods:
            raise InputError(
                f"The {method} method has no {option}. Leave it out, or choose a method that "
                f"has: {listing(methods)}."
            )
    if method == "powell" and given["censoring_time"] is None:
        raise InputError(
            "Powell's method needs censoring_time: a column, or one number, that says where each "
            "subject's observation would have ended, including those who had the event."
        )


def _check_cohort(cohort: Cohort, method: str) -> None:
    if cohort.outcome.kind in _INCOMPLETE and method != "exact":
        raise InputError(
            f"The {method} method cannot take {SPELLINGS[cohort.outcome.kind]}. "
            "Leave method out: the default handles delayed entry and interval censoring."
        )
    if cohort.subjects is not None:
        refuse_rows(
            np.bincount(cohort.subjects)[cohort.subjects] > 1,
            cohort.index,
            "Quantile regression takes one row for each subject, but an id is repeated",
            "Keep one row with the covariates at entry or, if they change over time, use cox.",
        )
    require_events(cohort)
