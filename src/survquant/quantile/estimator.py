"""What every quantile method provides, and the mirror that turns left censoring into right."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from survquant.arrays import Bools, Floats, Ints
from survquant.data.cohort import Cohort
from survquant.data.memory import require_memory
from survquant.errors import InputError
from survquant.inference.resampling import read_replicates, read_seed
from survquant.io.saved_models import saveable
from survquant.kernels.simplex.exact_process import TAU_TOLERANCE
from survquant.quantile.coefficients import Coefficients


@saveable
@dataclass(frozen=True)
class Resampling:
    """How to draw the replicates. The same settings draw the same weights at any taus."""

    replicates: int
    seed: int
    kind: str

    @classmethod
    def read(cls, replicates: object, seed: object, kind: str) -> "Resampling":
        return cls(read_replicates(replicates), read_seed(seed), kind)

    def check_room(self, taus: int, width: int) -> None:
        """Refuse more replicates than fit in memory, with the copies that a table makes of them."""
        # Each tau also keeps four square matrices, which count the events around it.
        numbers = taus * width * (7 * self.replicates + 4 * width * bool(self.replicates))
        work = f"{self.replicates:,} replicates of {width:,} coefficients at {taus:,} taus"
        require_memory(numbers, work, "Ask for fewer replicates or taus.")


@saveable
@dataclass(frozen=True, eq=False)
class Solution:
    """A method's answer at some taus.

    Attributes:
        replicates: The same shape as `estimate`, with the replicates on a first axis.
        notes: How the solver ended, and how the replicates were made.
        details: Tables that are particular to the method, by name. Each has a `tau` column.
    """

    estimate: Coefficients
    replicates: Coefficients
    notes: list[str] = field(default_factory=list)
    log_likelihood: Floats | None = None
    details: dict[str, pd.DataFrame] = field(default_factory=dict)
    converged: bool = True

    def __getitem__(self, taus: Ints) -> "Solution":
        likelihood = None if self.log_likelihood is None else self.log_likelihood[taus]
        estimate, replicates = self.estimate[taus], self.replicates[:, taus]
        return replace(self, estimate=estimate, replicates=replicates, log_likelihood=likelihood)


class Estimator(ABC):
    """A method prepared for one cohort. It must pickle."""

    is_mirrored = False

    @property
    @abstractmethod
    def title(self) -> str:
        """The method's name, for the summary."""

    @abstractmethod
    def solve(self, taus: Floats, resampling: Resampling) -> Solution:
        """Fit at rising taus."""

    @abstractmethod
    def reach(self) -> tuple[float, float]:
        """The least and greatest tau at which every coefficient is identified."""

    def supports(self, taus: Floats) -> Bools:
        """Which taus may be reported although the cohort's pooled curve never reaches them."""
        return np.ones(len(taus), dtype=bool)

    def steps(self) -> tuple[Floats, Coefficients] | None:
        """For a method with no grid, the taus that bound its steps, and each step's coefficients.

        The taus start at 0. Both refer to the mirrored cohort if the method `is_mirrored`.
        """
        return None

    def taus_are_free(self, span: float, resampling: Resampling) -> bool | None:
        """Whether more taus within `span` cost nothing, as each replicate passes them anyway.

        False if the cohort is large enough for coarse replicates, which skip taus. None if the
        method fits each tau separately.
        """
        return None


def require_events(cohort: Cohort) -> None:
    if not cohort.sample.events:
        raise InputError(
            f"No row is an event ({cohort.sample.event_label}), so no percentile is reached."
        )


def mirror(cohort: Cohort) -> Cohort:
    """A left-censored cohort as the right-censored one of minus its response."""
    return replace(cohort, outcome=replace(cohort.outcome, kind="right", time=-cohort.outcome.time))


@dataclass(frozen=True)
class Mirrored(Estimator):
    """An estimator for left censoring, from one that was prepared on the mirrored cohort."""

    inner: Estimator
    is_mirrored = True

    @property
    def title(self) -> str:
        return f"{self.inner.title}, left-censored"

    def solve(self, taus: Floats, resampling: Resampling) -> Solution:
        # Solve just past 1 - tau, so that a percentile that is not unique takes its smallest value
        # once the sign is restored.
        solution = self.inner.solve(1 - taus[::-1] + 2 * TAU_TOLERANCE, resampling)
        estimate, replicates = solution.estimate[::-1], solution.replicates[:, ::-1]
        likelihood = solution.log_likelihood
        return Solution(
            replace(estimate, values=-estimate.values),
            replace(replicates, values=-replicates.values),
            solution.notes,
            None if likelihood is None else likelihood[::-1],
            {name: _mirror_taus(table) for name, table in solution.details.items()},
            solution.converged,
        )

    def reach(self) -> tuple[float, float]:
        low, high = self.inner.reach()
        return 1 - high, 1 - low

    def supports(self, taus: Floats) -> Bools:
        return self.inner.supports(1 - taus[::-1])[::-1]

    def steps(self) -> tuple[Floats, Coefficients] | None:
        return self.inner.steps()

    def taus_are_free(self, span: float, resampling: Resampling) -> bool | None:
        return self.inner.taus_are_free(span, resampling)


def _mirror_taus(table: pd.DataFrame) -> pd.DataFrame:
    mirrored = table.assign(tau=(1 - table["tau"] + 2 * TAU_TOLERANCE).round(12))
    return mirrored.sort_values("tau", kind="stable", ignore_index=True)
