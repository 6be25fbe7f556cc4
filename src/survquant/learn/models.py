"""The quantile model, Cox's model and the forest, as scikit-learn estimators."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Floats
from survquant.data.arguments import read_numbers, read_taus
from survquant.data.missing_codes import mark_checked
from survquant.data.rank import independent_columns
from survquant.errors import InputError, check_choice
from survquant.forest.trees import DEFAULT_TREES, grow_forest
from survquant.hazards.cox import cox
from survquant.learn.base import (
    OUTCOME,
    SurvivalEstimator,
    check_alignment,
    read_target,
    weight_column,
)
from survquant.learn.scores import concordance, explained_loss
from survquant.quantile.quantile_regression import quantile_regression

_RISK_TIMES = 64


class SurvivalModel(SurvivalEstimator):
    """By default, a model predicts the percentile `tau` of time and is scored on it."""

    tau: float
    __metadata_request__score: ClassVar = {"sample_weight": True}

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Args:
            X: Rows of numeric covariates.
            y: Two columns, time and event, or scikit-survival's structured array.
            sample_weight: Sampling weights.
        """
        if len(read_taus(self.tau)) > 1 or np.ndim(self.tau):
            raise InputError(f"tau must be one number, not {self.tau!r}.")
        check_alignment(X, y, sample_weight)
        x = self._read(X, fitting=True)
        target = read_target(y, len(x), sample_weight)
        kept = target["weight"].to_numpy() > 0
        if not target["event"][kept].any():
            raise InputError("y has no events to learn from. Check which value marks an event.")
        self._fit(x if kept.all() else x[kept], target[kept])
        return self

    def predict_percentile(self, X: Any) -> Floats:
        """The time by which a share `tau` of such rows have had the event; NaN if not reached."""
        return self._percentile(self._read(X))

    def predict(self, X: Any) -> Floats:
        """The same as `predict_percentile`."""
        return self.predict_percentile(X)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The share of check loss that the model removes: see `explained_loss`."""
        return explained_loss(self, X, y, sample_weight)


class _Linear(SurvivalModel):
    """A model with a formula, in which column 3 of X is `x3`."""

    def _choose_terms(self, x: Floats) -> str:
        """Leave out constant and redundant columns, which encoders and small folds often make."""
        if x.shape[1] >= len(x):
            raise InputError(
                f"X has {x.shape[1]:,} columns for {len(x):,} rows. Put a ScreenSelector before "
                "this model, or use ForestRegressor."
            )
        self.columns_ = independent_columns(np.column_stack([np.ones(len(x)), x]))[1:] - 1
        return " + ".join(f"x{at}" for at in self.columns_) or "1"

    def _frame(self, x: Floats, target: pd.DataFrame | None = None) -> pd.DataFrame:
        frame = pd.DataFrame(x[:, self.columns_], columns=[f"x{at}" for at in self.columns_])
        if target is None:
            return frame
        # A matrix is taken as it is, or a fold could be refused where the whole was not.
        frame = pd.concat([frame.set_axis(target.index), target], axis=1)
        return mark_checked(frame, frame.columns)

    def _for_every_column(self, coefficients: Floats) -> Floats:
        """A coefficient for each column of X, with 0 for those that were left out."""
        every = np.zeros(self.n_features_in_)
        every[self.columns_] = coefficients
        return every


class QuantileRegressor(_Linear):
    """Censored quantile regression at one percentile.

    Args:
        tau: The share who have had the event; 0.5 is the median.
        log_time: Model the log of time, so that effects multiply. Predictions are still times.
        method: "exact", "portnoy", "peng-huang", "smoothed" or "laplace".

    Attributes:
        result_: The fit, as `quantile_regression` returns it with no replicates.
        coef_: A coefficient for each column, NaN where the follow-up does not determine it.
        intercept_: The intercept.
    """

    def __init__(self, *, tau: float = 0.5, log_time: bool = False, method: str = "exact") -> None:
        self.tau, self.log_time, self.method = tau, log_time, method

    def _fit(self, x: Floats, target: pd.DataFrame) -> None:
        check_choice(
            "method", self.method, ("exact", "portnoy", "peng-huang", "smoothed", "laplace")
        )
        outcome = "Surv(log(time), event)" if self.log_time else OUTCOME
        self.result_ = quantile_regression(
            f"{outcome} ~ {self._choose_terms(x)}",
            self._frame(x, target),
            taus=self.tau,
            method=self.method,
            replicates=0,
            sampling_weights=weight_column(target),
        )
        (estimate,) = self.result_.resampled().estimate
        self.intercept_, self.coef_ = float(estimate[0]), self._for_every_column(estimate[1:])
        self.fallback_ = None
        if not np.isfinite(estimate).all():  # a Cox model ranks the rows with no percentile
            hazards = CoxRegressor(firth=weight_column(target) is None)
            self.fallback_ = hazards.fit(x, target[["time", "event"]], target["weight"]).coef_
            self.centre_ = float(x.mean(axis=0) @ self.fallback_)

    def predict_risk(self, X: Any) -> Floats:
        """Minus the linear predictor, which also ranks rows whose percentile is past follow-up."""
        x = self._read(X)
        line = self._line(x)
        if self.fallback_ is None:
            return -line
        # Rows whose percentile is undetermined come after the last time, in the Cox model's order.
        last = self.result_.model.cohort.outcome.time.max()
        later = (abs(last) or 1.0) * (np.pi / 2 - np.arctan(x @ self.fallback_ - self.centre_))
        return -np.where(np.isfinite(line), line, last + later)

    def _line(self, x: Floats) -> Floats:
        rows = np.column_stack([np.ones(len(x)), x[:, self.columns_]])
        return self.result_.solution.estimate.combine(rows)[0]

    def _percentile(self, x: Floats) -> Floats:
        line, response = self._line(x), self.result_.response
        values = np.where(response.is_beyond(line), np.nan, line.clip(response.floor))
        with np.errstate(over="ignore"):
            return np.exp(values) if self.log_time else values


class CoxRegressor(_Linear):
    """Cox regression. As is usual, it predicts a risk and is scored by concordance.

    Args:
        tau: The percentile for `predict_percentile` and `explained_loss`.
        ties: "efron" or "breslow".
        firth: Apply Firth's correction, which keeps every coefficient finite in small folds.

    Attributes:
        result_: The fit, as `cox` returns it.
        coef_: A log hazard ratio for each column. One that is infinite stops at a large value, so
            that rows can still be ranked; `result_.infinite` names it.
    """

    def __init__(self, *, tau: float = 0.5, ties: str = "efron", firth: bool = False) -> None:
        self.tau, self.ties, self.firth = tau, ties, firth

    def _fit(self, x: Floats, target: pd.DataFrame) -> None:
        self.result_ = cox(
            f"{OUTCOME} ~ {self._choose_terms(x)}",
            self._frame(x, target),
            ties=self.ties,
            firth=self.firth,
            sampling_weights=weight_column(target),
        )
        if not self.result_.converged:
            raise InputError("The Cox model did not converge. Use fewer columns, or firth=True.")
        self.coef_ = self._for_every_column(self.result_.estimates.solution.coefficients)

    def _percentile(self, x: Floats) -> Floats:
        return self.result_.predict(self._frame(x), self.tau)["estimate"].to_numpy()

    def predict_risk(self, X: Any) -> Floats:
        """The log hazard ratio against a row of zeros."""
        return self._read(X) @ self.coef_

    def predict(self, X: Any) -> Floats:
        """The same as `predict_risk`."""
        return self.predict_risk(X)

    def predict_survival(self, X: Any, times: ArrayLike) -> Floats:
        """The chance of surviving beyond each time, as rows by times."""
        x = self._read(X)
        table = self.result_.predict_survival(self._frame(x), times)
        return table["estimate"].to_numpy().reshape(len(x), -1)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Harrell's concordance."""
        return concordance(self, X, y, sample_weight)


class ForestRegressor(SurvivalModel):
    """The quantile forest. It takes thousands of columns, and reads NaN as the column's median.

    Args:
        tau: The share who have had the event; 0.5 is the median.
        trees: The number of trees.
        leaf_size: The fewest rows that a split leaves on either side. The default grows with them.
        candidates: How many columns each split draws at random to choose from.
        seed: The same seed gives the same forest.

    Attributes:
        forest_: The trees.
    """

    _TAKES_MISSING = True

    def __init__(
        self,
        *,
        tau: float = 0.5,
        trees: int = DEFAULT_TREES,
        leaf_size: int | None = None,
        candidates: int | None = None,
        seed: int = 0,
    ) -> None:
        self.tau, self.trees, self.seed = tau, trees, seed
        self.leaf_size, self.candidates = leaf_size, candidates

    def _fit(self, x: Floats, target: pd.DataFrame) -> None:
        self.forest_ = grow_forest(
            x,
            target["time"].to_numpy(),
            target["event"].to_numpy(),
            weights=target["weight"].to_numpy(),
            trees=self.trees,
            leaf_size=self.leaf_size,
            candidates=self.candidates,
            seed=self.seed,
        )

    def predict_risk(self, X: Any) -> Floats:
        """Minus the percentile. Where that is not reached, minus a time beyond the follow-up.

        The greater the row's restricted mean survival, the later that time is.
        """
        x = self._read(X)
        times, last = self._percentile(x), self.forest_.data.time[-1]
        if (beyond := np.isnan(times)).any():
            events = self.forest_.data.time[self.forest_.data.event]
            grid = np.quantile(events, np.linspace(0, 1, _RISK_TIMES))
            # A row's curve is NaN past the follow-up of its neighbours, so carry its last value on.
            survival = np.fmin.accumulate(self.forest_.survival(x[beyond], grid), axis=1)
            widths = np.diff(grid, append=last) + (last or 1.0) / _RISK_TIMES**2
            times[beyond] = last + np.nan_to_num(survival, nan=1.0) @ widths
        return -times

    def _percentile(self, x: Floats) -> Floats:
        return self.forest_.percentiles(x, self.tau)[:, 0]

    def predict_survival(self, X: Any, times: ArrayLike) -> Floats:
        """The chance of surviving beyond each time, as rows by times."""
        x = self._read(X)
        return self.forest_.survival(x, read_numbers("times", times))
