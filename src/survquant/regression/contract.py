"""What a regression must supply. `Regression` answers every question from this alone."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.data.cohort import Cohort
from survquant.data.design import Covariates, Design
from survquant.errors import InputError
from survquant.inference.linearised import Linearised
from survquant.inference.replicates import Resampled
from survquant.inference.wald import ChiSquare, chi_square_columns
from survquant.regression.predictions import Predicted
from survquant.regression.predictor import NoMarkersError, Predictor
from survquant.regression.scale import HAZARD_RATIO, Scale

Uncertain = Resampled | Linearised


@dataclass(frozen=True, repr=False, eq=False)
class Model(Predictor):
    """A fitted regression. Estimates are laid out as taus by rows, with one tau if it has none.

    Attributes:
        design: How the right side of the formula becomes the model's columns.
        means: The mean of each of those columns in the cohort.
        mean_offset: The mean of the offset in the cohort.
        time_label: The name of the time, without any log that the formula takes of it.
        named: The columns that were given as weights, subjects and clusters, by option.
        cohort: The fitted rows. A saved model has none.
    """

    design: Design
    means: Floats
    mean_offset: float
    time_label: str
    named: dict[str, str]
    cohort: Cohort

    @staticmethod
    def fields_of(cohort: Cohort, means: Floats | None = None) -> dict[str, Any]:
        """The constructor arguments of `Model`. Pass `means` if they are already computed."""
        if means is None:
            shares = cohort.case_weights()
            means = np.einsum("i,ij->j", shares / shares.sum(), cohort.x)
        offset = 0.0 if cohort.offset is None else np.average(cohort.offset, weights=cohort.weights)
        return {
            "formula": cohort.design.formula.text,
            "sample": cohort.sample,
            "design": cohort.design,
            "means": means,
            "mean_offset": float(offset),
            "time_label": cohort.outcome.time_label,
            "named": cohort.named,
            "cohort": cohort,
        }

    @property
    @abstractmethod
    def effect_scale(self) -> Scale:
        """What the coefficients measure."""

    @property
    def names(self) -> Sequence[str]:
        """The coefficients' names: the design's columns, then any others such as a scale."""
        return self.design.names

    @abstractmethod
    def combine(self, rows: Floats) -> Uncertain:
        """Each row's weighted sum of the coefficients."""

    @abstractmethod
    def tests(self, rows: Floats) -> list[ChiSquare]:
        """At each tau, a test that these independent sums of the coefficients are all zero."""

    @abstractmethod
    def _covariance(self) -> Floats:
        """The covariance of the coefficients, in the order of the table."""

    @abstractmethod
    def _percentiles(self, rows: Covariates, taus: Floats, level: float) -> Predicted:
        """Predicted percentiles at rising taus, for rows with no missing covariate."""

    @abstractmethod
    def _survival(self, rows: Covariates, times: Floats, level: float) -> Predicted:
        """Predicted survival at rising times in the data's units, for rows with nothing missing."""

    def _encode(self, new: pd.DataFrame, features: Any) -> Covariates:
        """New rows as `_percentiles` and `_survival` take them: all NaN if anything is missing."""
        if features is not None:
            raise NoMarkersError
        return self.design.encode(new)

    def _log_hazard(self, rows: Covariates) -> Floats | None:
        """Each row's linear predictor, or None unless the model is one of proportional hazards."""
        width = rows.x.shape[1]
        if self.effect_scale.ratio != HAZARD_RATIO.ratio or len(self.names) != width:
            return None
        return rows.x @ self.combine(np.eye(width)).estimate[0] + rows.offsets()

    def _point_survival(self, rows: Covariates, times: Floats) -> Floats:
        """Survival as rows by times. Override it if that is much faster without the intervals."""
        return self._survival(rows, times, 0.95).columns["estimate"]

    def _point_percentiles(self, rows: Covariates, taus: Floats) -> Floats:
        """Percentiles as rows by taus, on the same terms."""
        return self._percentiles(rows, taus, 0.95).columns["estimate"]

    def _cells(self, rows: Floats) -> Uncertain:
        """The value of each cell of an interaction: by default, its log ratio to the first."""
        return self.combine(self.widen(rows - rows[0]))

    def _describe_cells(self, cells: Uncertain) -> str:
        """A caution about the cells of an interaction, or ""."""
        return ""

    def _check_steady(self, columns: Sequence[int]) -> None:
        """Refuse columns of the design whose effect varies, so that no one coefficient gives it."""

    def _check_comparable(self, names: Collection[str]) -> None:
        """Refuse to compare values of a column if the coefficients hold only part of its effect."""
        formula, has_baselines = self.design.formula, self.effect_scale.ratio == HAZARD_RATIO.ratio
        specials = {"offset": formula.offsets, "strata": formula.strata if has_baselines else ()}
        for special, parts in specials.items():
            for name in names:
                if any(name in part.columns for part in parts):
                    raise InputError(
                        f"{name!r} is in {special}(), so the coefficients do not hold its whole "
                        "effect. Use it only in ordinary terms, or compare its values with "
                        "adjusted_curves(). term_tests() still tests the terms that it is in."
                    )

    def widen(self, rows: Floats) -> Floats:
        """Rows of the design, padded with zeros for any further coefficients such as a scale."""
        self._check_steady(np.flatnonzero(rows.any(axis=0)).tolist())
        return self._padded(rows)

    def _padded(self, rows: Floats) -> Floats:
        """Rows of the design, with zeros for the coefficients that have no column in it."""
        return np.hstack([rows, np.zeros((len(rows), len(self.names) - rows.shape[1]))])


def tests_by_tau(
    taus: Floats | None, tests: Mapping[str, Sequence[ChiSquare]], label: str
) -> pd.DataFrame:
    """One row for each test, at each tau if there are taus."""
    found = [each[at] for at in range(1 if taus is None else len(taus)) for each in tests.values()]
    return pd.DataFrame(by_tau(taus, label, list(tests)) | chi_square_columns(found))


def by_tau(taus: Floats | None, name: str, labels: Sequence[Any] | Floats) -> dict[str, Any]:
    """The first columns of a table that repeats some labels at each tau, if there are taus."""
    if taus is None:
        return {name: labels}
    return {"tau": taus.repeat(len(labels)), name: list(labels) * len(taus)}
