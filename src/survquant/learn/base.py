"""What the estimators share: the reading of X and y, and their link to scikit-learn."""

from itertools import combinations
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Floats
from survquant.data.columns import as_frame, read_numeric, refuse_rows
from survquant.data.missing_codes import mark_checked
from survquant.errors import InputError, import_extra

OUTCOME = "Surv(time, event)"

BaseEstimator: Any = import_extra("sklearn.base", "sklearn").BaseEstimator
SelectorMixin: Any = import_extra("sklearn.feature_selection", "sklearn").SelectorMixin
validation = import_extra("sklearn.utils.validation", "sklearn")


def read_target(y: Any, rows: int, sample_weight: ArrayLike | None) -> pd.DataFrame:
    """The outcomes as the columns `time`, `event` and `weight`, checked."""
    frame = _two_columns(y)
    if len(frame) != rows:
        raise InputError(f"X has {rows:,} rows, but y has {len(frame):,}.")
    time, event = (read_numeric(frame, name) for name in frame)
    refuse_rows(
        ~np.isin(event, (0, 1)),
        frame.index,
        "The event column of y is not 0 or 1",
        "Give the time first, then 1 or True for an event and 0 or False for censoring.",
    )
    problem = "The time is missing, infinite or negative"
    refuse_rows(~((time >= 0) & (time < np.inf)), frame.index, problem, "Drop or correct them.")
    weight = np.ones(rows) if sample_weight is None else np.asarray(sample_weight, np.float64)
    if weight.shape != (rows,) or not (np.isfinite(weight).all() and weight.min() >= 0):
        raise InputError("sample_weight must give each row a finite number, zero or more.")
    target = pd.DataFrame({"time": time, "event": event == 1, "weight": weight}, frame.index)
    return mark_checked(target, ["time"])


def check_alignment(X: Any, y: Any, sample_weight: Any) -> None:
    """Refuse inputs whose labels show that pairing their rows by position would mix them up."""
    given = {"X": X, "y": y, "sample_weight": sample_weight}
    labelled = [
        (name, rows.index)
        for name, rows in given.items()
        if isinstance(rows, pd.DataFrame | pd.Series)
    ]
    for (first, labels), (second, others) in combinations(labelled, 2):
        if len(labels) != len(others) or labels.equals(others) or labels.nlevels != others.nlevels:
            continue
        if labels.isin(others).all() and others.isin(labels).all():
            raise InputError(
                f"{first} and {second} have the same row labels in a different order, and rows are "
                f"paired by position. Use {second}.loc[{first}.index], or give arrays if the "
                "labels mean nothing."
            )


def weight_column(target: pd.DataFrame) -> str | None:
    """The name to give as `sampling_weights`, unless every weight is 1."""
    return None if (target["weight"] == 1).all() else "weight"


def _two_columns(y: Any) -> pd.DataFrame:
    """Time and then event: by those names, by a structured array's types, or else by position."""
    is_record = isinstance(y, np.ndarray) and y.dtype.names is not None
    if not (is_record or np.ndim(y) == 2):
        raise InputError("y must have two columns: the time, and whether it is an event.")
    frame = as_frame(y) if hasattr(y, "to_pandas") else pd.DataFrame(y).infer_objects()
    if frame.shape[1] != 2:
        raise InputError(f"y must have two columns, time and event, and not {frame.shape[1]}.")
    if list(frame.columns) == ["event", "time"] or frame.dtypes.iloc[0] == np.dtype(bool):
        frame = frame.iloc[:, ::-1]
    return frame.set_axis(["time", "event"], axis=1)


class SurvivalEstimator(BaseEstimator):
    """An estimator whose target is a time and an event mark."""

    _TAKES_MISSING = False
    # With metadata routing, weights are asked for by default, and by the score as by the fit.
    __metadata_request__fit: ClassVar = {"sample_weight": True}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = self._TAKES_MISSING
        return tags

    def _read(self, X: Any, *, fitting: bool = False) -> Floats:
        if not fitting:
            validation.check_is_fitted(self)
        finite = "allow-nan" if self._TAKES_MISSING else True
        return validation.validate_data(
            self, X, reset=fitting, dtype=np.float64, ensure_all_finite=finite
        )
