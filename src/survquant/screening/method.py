"""What every screening method takes and gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from survquant.arrays import Floats, Ints
from survquant.kernels.screen.statuses import Status

# Features by samples, in the cohort's row order, with NaN for a missing value. They may be single
# or double precision, of any strides and read-only.
Values = NDArray[np.floating[Any]]
Ranking = Literal["statistic", "p_value"]
SHARED_COLUMNS = ("estimate", "std_error", "statistic", "p_value", "n", "status")


MEANINGS = {
    Status.OK: "tested",
    Status.CONSTANT: "the feature does not vary among the samples that count",
    Status.MISSING: "too few samples have a value",
    Status.NOT_FINITE: "the feature holds an infinite value",
    Status.NO_EVENTS: "the samples with a value have no event that can be used",
    Status.COLLINEAR: "the covariates leave nothing for the feature to explain",
    Status.INFINITE: "the feature separates the events, so only its p-value can be trusted",
    Status.NOT_CONVERGED: "the solver found no solution",
    Status.NOT_REACHED: "follow-up does not reach this percentile",
    # Only a screen that 0.1.0 stored has these two.
    Status.NO_NULL: "ties or missing values leave the statistic without a p-value",
    Status.MANY_TIES: "most values are tied, so there is no p-value and the feature ranks last",
    Status.ONE_SAMPLE: "only one sample differs, so there is no robust standard error",
    Status.ONE_STEP: "not near significance, so the estimate is one step towards the full fit",
    Status.RANKED_ONLY: "the published variant gives a statistic but no p-value",
    Status.NO_SPREAD: "the quartiles are equal, so there is no effect per interquartile range",
}


@dataclass(frozen=True)
class Scores:
    """A method's answers for a chunk: arrays of features by the method's columns.

    Attributes:
        n: How many samples had a value.
        status: `Status` codes.
        extra: Further columns for the table, by name.
    """

    estimate: Floats
    std_error: Floats
    statistic: Floats
    p_value: Floats
    n: NDArray[np.integer[Any]]
    status: NDArray[np.integer[Any]]
    extra: Mapping[str, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Mapping[str, Any]) -> "Scores":
        extra = {name: column for name, column in columns.items() if name not in SHARED_COLUMNS}
        return cls(**{name: columns[name] for name in SHARED_COLUMNS}, extra=extra)

    def columns(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in SHARED_COLUMNS} | dict(self.extra)


class Screened(NamedTuple):
    """Some features' answers. `features` has their names as `feature`, and what their file adds."""

    features: pa.Table
    scores: Scores

    @classmethod
    def joined(cls, pieces: Sequence["Screened"]) -> "Screened":
        each = [piece.scores.columns() for piece in pieces]
        columns = {name: np.concatenate([one[name] for one in each]) for name in each[0]}
        features = pa.concat_tables(piece.features for piece in pieces).combine_chunks()
        return cls(features, Scores.of(columns))


class Method(Protocol):
    """A test prepared once from a cohort, then called on chunks from several threads at once.

    It pickles, and a feature's answer does not depend on the others in its chunk.
    """

    @property
    def taus(self) -> tuple[float, ...]:
        """The percentile of each column, with NaN for a test across them.

        A hazard model has none, and one column.
        """

    @property
    def ranked_by(self) -> Ranking:
        """Whether the best features have the largest statistics or the smallest p-values."""

    def notes(self) -> list[str]:
        """Sentences for the summary: what the estimate and the statistic are."""

    def __call__(self, values: Values) -> Scores:
        """Test each row of a chunk that has at least one."""


def sort_keys(scores: Scores, ranked_by: Ranking, samples: int) -> Floats:
    """What orders the features, best first. It is NaN for those that were not tested.

    Under the null, the adaptive statistic is proportional to 1 / n, so it is multiplied by n. A
    cubic fitted to a few subjects is unstable, so features that are mostly missing come last, as do
    those that release 0.1.0 marked as mostly tied. Only their keys are positive.
    """
    if ranked_by == "p_value":
        return scores.p_value
    scaled = scores.statistic * scores.n
    unsteady = (2 * scores.n < samples) | (scores.status == Status.MANY_TIES)
    return np.where(unsteady, 1 / np.sqrt(scaled + np.finfo(float).tiny), -scaled)


def strongest(key: Floats, statistic: Floats, k: int) -> Ints:
    """The positions of the `k` least keys of one column, with the statistic to break ties."""
    limit = np.partition(key, k - 1)[k - 1] if k < len(key) else np.nan
    best = np.flatnonzero(~np.isnan(key) & ~(key > limit))
    return best[np.lexsort((-statistic[best], key[best]))[:k]]
