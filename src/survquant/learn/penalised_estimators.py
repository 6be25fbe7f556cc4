"""The penalised Cox and quantile models, as scikit-learn estimators that tune themselves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Floats, Ints
from survquant.data.arguments import read_count
from survquant.data.design import Covariates
from survquant.data.rank import independent_columns
from survquant.errors import InputError
from survquant.learn.base import OUTCOME, weight_column
from survquant.learn.models import SurvivalModel
from survquant.learn.scores import concordance
from survquant.penalised_models.penalised_regression import penalised


def _ranks_by_content(x: Floats, target: pd.DataFrame) -> Ints:
    """Each row's place when sorted by its outcome and its columns. The first few usually decide."""
    keys = np.column_stack([x[:, :3], target["event"], target["time"]])
    tied = pd.DataFrame(keys).duplicated(keep=False).to_numpy()
    among_ties = np.zeros(len(x))
    among_ties[tied] = np.argsort(np.lexsort((target["weight"].to_numpy()[tied], *x[tied].T)))
    return np.argsort(np.lexsort((among_ties, *keys.T)))


class _Penalised(SurvivalModel):
    """In `result_`, column 3 of X is `x3`."""

    _TAKES_MISSING = True
    l1_ratio: float
    penalty: float | None
    unpenalised: Sequence[int] | None
    folds: int
    seed: int

    def _fit_model(self, x: Floats, target: pd.DataFrame, outcome: str, **options: Any) -> None:
        given = [] if self.unpenalised is None else np.ravel(self.unpenalised).tolist()
        free = np.unique([read_count("unpenalised", at, 0, x.shape[1] - 1) for at in given])
        free = self._free = free.astype(np.int64)
        self._refuse_gaps(x)
        self._free = free[
            independent_columns(np.column_stack([np.ones(len(x)), x[:, free]]))[1:] - 1
        ]
        # The IDs decide the folds, so they follow the rows' contents and not their order.
        ids = [f"row{rank}" for rank in _ranks_by_content(x, target)]
        names, terms = np.char.add("x", np.arange(x.shape[1]).astype(str)), self._free
        others = np.delete(np.arange(x.shape[1]), free) if len(free) else slice(None)
        self.result_ = penalised(
            f"{outcome} ~ {' + '.join(names[terms]) or 1}",
            target.assign(sample=ids, **dict(zip(names[terms], x[:, terms].T, strict=True))),
            pd.DataFrame(x[:, others], ids, names[others], copy=False),
            id="sample",
            l1_ratio=self.l1_ratio,
            penalty=self.penalty,
            folds=self.folds,
            seed=self.seed,
            sampling_weights=weight_column(target),
            **options,
        )
        self.penalty_ = self.result_.penalty
        self._used = np.append(terms, [int(name[1:]) for name in self.result_.markers]).astype(int)
        first = int(self.result_.design.intercept)
        self.coef_ = np.zeros(x.shape[1])
        self.coef_[self._used] = self._plane()[first:]

    def _plane(self) -> Floats:
        return self.result_._planes[0]

    def _refuse_gaps(self, x: Floats) -> None:
        if len(holed := self._free[np.isnan(x[:, self._free]).any(axis=0)]):
            raise InputError(f"Column {holed[0]} is unpenalised and has gaps. Impute them first.")

    def _rows(self, x: Floats) -> Covariates:
        """The rows of the fit's design, with each gap at the training mean."""
        self._refuse_gaps(x)
        rows = np.pad(
            x[:, self._used], [(0, 0), (int(self.result_.design.intercept), 0)], constant_values=1
        )
        return Covariates(np.where(np.isnan(rows), self.result_.means, rows), None, None)

    def predict_risk(self, X: Any) -> Floats:
        """The linear predictor, with its sign such that higher means an earlier event."""
        line = self._rows(self._read(X)).x @ self._plane()
        return line if self.result_.fitted_taus is None else -line

    def _percentile(self, x: Floats) -> Floats:
        return self.result_._point_percentiles(self._rows(x), np.array([self.tau]))[:, 0]

    def predict_survival(self, X: Any, times: ArrayLike) -> Floats:
        """The chance of surviving beyond each time, as rows by times."""
        rows = self._rows(self._read(X)).x
        table = self.result_.predict_survival(pd.DataFrame(rows, columns=self.result_.names), times)
        return table["estimate"].to_numpy().reshape(len(rows), -1)


class PenalisedCoxRegressor(_Penalised):
    """The elastic-net Cox model. It takes many columns, and reads NaN as the column's mean.

    Args:
        l1_ratio: The lasso's share of the penalty.
        penalty: By default, it is tuned by cross-validation within the training rows.
        unpenalised: The positions of columns that always stay, such as clinical ones.
        folds: How many folds the tuning has.
        seed: For those folds.
        tau: The percentile for `predict_percentile` and `explained_loss`.

    Attributes:
        result_: The fit, as `penalised` returns it.
        coef_: A log hazard ratio for each column, which is 0 for most.
        penalty_: The penalty that was used.
    """

    def __init__(
        self,
        *,
        l1_ratio: float = 0.5,
        penalty: float | None = None,
        unpenalised: Sequence[int] | None = None,
        folds: int = 10,
        seed: int = 0,
        tau: float = 0.5,
    ) -> None:
        self.l1_ratio, self.penalty, self.unpenalised = l1_ratio, penalty, unpenalised
        self.folds, self.seed, self.tau = folds, seed, tau

    def _fit(self, x: Floats, target: pd.DataFrame) -> None:
        self._fit_model(x, target, OUTCOME)

    def predict(self, X: Any) -> Floats:
        """The same as `predict_risk`."""
        return self.predict_risk(X)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Harrell's concordance."""
        return concordance(self, X, y, sample_weight)


class PenalisedQuantileRegressor(_Penalised):
    """The elastic-net censored quantile model. It reads NaN as the column's mean.

    Args:
        tau: The share who have had the event; 0.5 is the median.
        log_time: Model the log of time, so that effects multiply. Predictions are still times.
        l1_ratio: The lasso's share of the penalty.
        penalty: By default, it is tuned by cross-validation within the training rows.
        unpenalised: The positions of columns that always stay, such as clinical ones.
        folds: How many folds the tuning has.
        seed: For those folds.

    Attributes:
        result_: The fit, as `penalised` returns it.
        coef_: A coefficient for each column, which is 0 for most.
        intercept_: The intercept.
        penalty_: The penalty that was used.
    """

    def __init__(
        self,
        *,
        tau: float = 0.5,
        log_time: bool = False,
        l1_ratio: float = 0.5,
        penalty: float | None = None,
        unpenalised: Sequence[int] | None = None,
        folds: int = 10,
        seed: int = 0,
    ) -> None:
        self.l1_ratio, self.penalty, self.unpenalised = l1_ratio, penalty, unpenalised
        self.folds, self.seed, self.tau, self.log_time = folds, seed, tau, log_time

    def _fit(self, x: Floats, target: pd.DataFrame) -> None:
        outcome = "Surv(log(time), event)" if self.log_time else OUTCOME
        self._fit_model(x, target, outcome, model="quantile", taus=self.tau)
        self.intercept_ = float(self._plane()[0])

    def _plane(self) -> Floats:
        fit: Any = self.result_
        return fit._planes[np.abs(fit._grid - self.tau).argmin()]

    def _percentile(self, x: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(super()._percentile(x)) if self.log_time else super()._percentile(x)
