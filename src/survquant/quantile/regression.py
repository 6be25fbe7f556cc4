"""The public call for censored quantile regression: reads the cohort and picks the estimator."""

from typing import Any

from numpy.typing import ArrayLike

from survquant.data.arguments import read_count, read_taus
from survquant.data.cohort import Cohort, Needs, read_cohort
from survquant.data.columns import Frame, as_frame
from survquant.errors import InputError, check_choice
from survquant.inference.resampling import DEFAULT_REPLICATES, DEFAULT_SEED, read_replicates
from survquant.quantile.estimator import Estimator, Mirrored, Resampling, mirror
from survquant.quantile.exact import ExactProcess
from survquant.quantile.grids import GridProcess, read_grid
from survquant.quantile.model import QuantileModel
from survquant.quantile.result import QuantileResult

METHODS = ("exact", "portnoy", "peng-huang")
_NEEDS = Needs("quantile_regression", ("right", "left"), "intercept")


def quantile_regression(
    formula: str,
    data: Frame,
    *,
    taus: ArrayLike | None = None,
    method: str = "exact",
    replicates: int = DEFAULT_REPLICATES,
    seed: int = DEFAULT_SEED,
    resampling: str = "auto",
    grid: ArrayLike | None = None,
    frequency_weights: str | None = None,
    sampling_weights: str | None = None,
    id: str | None = None,
    cluster: str | None = None,
) -> QuantileResult:
    """Model percentiles of survival: each is a linear function of the covariates.

    Args:
        formula: Such as "Surv(time, event) ~ age + sex". Effects are on the scale of the
            response, so `Surv(log(time), event)` gives log ratios.
        data: A pandas, Polars or Arrow table.
        taus: The shares who have had the event; 0.5 is the median. By default, evenly spaced
            ones within the reach of the follow-up.
        method: "exact", or the grid methods "portnoy" and "peng-huang".
        replicates: Bootstrap replicates for the intervals, or 0 for none.
        seed: The same seed gives the same intervals, on any number of threads.
        resampling: "full" refits every replicate from the start. "coarse" is much faster in
            large cohorts. "auto" chooses by size.
        grid: For a grid method, its step or its taus.
        frequency_weights: A column that counts the subjects that each row stands for.
        sampling_weights: A column of inverse probabilities of being sampled.
        id: A column that names the subject.
        cluster: A column that marks related subjects, who are resampled together.
    """
    check_choice("method", method, METHODS)
    check_choice("resampling", resampling, ("auto", "full", "coarse"))
    if grid is not None and method not in ("portnoy", "peng-huang"):
        raise InputError(f"The {method} method has no grid. Leave grid out, or choose a method.")
    settings = Resampling(
        read_replicates(replicates), read_count("seed", seed, 0, 2**63 - 1), resampling
    )
    wanted = None if taus is None else read_taus(taus)
    frame = as_frame(data)
    options: dict[str, Any] = {
        "frequency_weights": frequency_weights,
        "sampling_weights": sampling_weights,
        "id": id,
        "cluster": cluster,
    }
    cohort = read_cohort(formula, frame, _NEEDS, **options)
    if not cohort.sample.events:
        raise InputError(
            f"No row is an event ({cohort.sample.event_label}), so no percentile is reached."
        )
    model = QuantileModel.of(cohort, frame, options, _estimator(cohort, method, grid), settings)
    return QuantileResult.of(model, model.default_taus() if wanted is None else wanted)


def _estimator(cohort: Cohort, method: str, grid: ArrayLike | None) -> Estimator:
    if cohort.outcome.kind == "left":
        return Mirrored(_estimator(mirror(cohort), method, grid))
    exact = ExactProcess.of(cohort)
    if method == "exact":
        return exact
    return GridProcess(exact, read_grid(grid, cohort.sample.subjects), method == "portnoy")
