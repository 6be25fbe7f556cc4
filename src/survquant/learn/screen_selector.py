"""A screen as a pipeline step, so that features are chosen afresh inside each fold."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Bools
from survquant.data.arguments import read_count
from survquant.data.cohort import read_cohort
from survquant.errors import InputError, check_choice
from survquant.learn.base import (
    OUTCOME,
    SelectorMixin,
    SurvivalEstimator,
    check_alignment,
    read_target,
    validation,
    weight_column,
)
from survquant.quantile.model import early_and_central_taus
from survquant.screening.catalogue import METHODS
from survquant.screening.screen import screen


class ScreenSelector(SelectorMixin, SurvivalEstimator):
    """Keeps the columns that a screen ranks best. Those that it cannot test are never kept.

    Args:
        k: How many columns to keep.
        method: "cox", "weighted-cox", "quantile-adaptive" or "quantile-score".
        tau: The percentile, for a quantile method. By default the median, or an earlier one if
            follow-up does not reach it.
        seed: It has no effect, since no screen draws random numbers.

    Attributes:
        best_: The positions of the kept columns, best first.
        scores_: Each column's test statistic.
        pvalues_: Each column's p-value.
    """

    _TAKES_MISSING = True

    def __init__(
        self, k: int = 10, *, method: str = "cox", tau: float | None = None, seed: int = 0
    ) -> None:
        self.k, self.method, self.tau, self.seed = k, method, tau, seed

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Screen every column on its own.

        Args:
            X: Rows of numeric features, which may have missing values.
            y: Two columns, time and event, or scikit-survival's structured array.
            sample_weight: Sampling weights, for the methods that take them.
        """
        check_choice("method", self.method, METHODS)
        check_alignment(X, y, sample_weight)
        k, x = read_count("k", self.k, 1, 10**9), self._read(X, fitting=True)
        names = [f"row{at}" for at in range(len(x))]
        target = read_target(y, len(x), sample_weight).assign(sample=names)
        result = screen(
            f"{OUTCOME} ~ 1",
            target,
            pd.DataFrame(x.T, columns=names, copy=False),
            id="sample",
            method=self.method,
            taus=self._taus(target),
            sampling_weights=weight_column(target),
        )
        self.best_ = result.top(k)["feature"].drop_duplicates().head(k).to_numpy().astype(np.int64)
        if not len(self.best_):
            status = result.table()["status"].mode()[0]
            raise InputError(f"The screen could test none of the columns: {status}.")
        values = result.values
        self.scores_, self.pvalues_ = values["statistic"][0], values["p_value"][0]
        return self

    def _taus(self, target: pd.DataFrame) -> ArrayLike | None:
        entry = METHODS[self.method]
        if "taus" not in entry.options:
            return None
        if self.tau is not None:
            return [self.tau]
        return early_and_central_taus(read_cohort(f"{OUTCOME} ~ 1", target, entry.module.NEEDS))[
            -1:
        ]

    def _get_support_mask(self) -> Bools:
        validation.check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.best_)
