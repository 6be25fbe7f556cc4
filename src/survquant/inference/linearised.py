"""Estimates with a normal error, and the delta method for what is derived from them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from survquant.arrays import Floats
from survquant.inference.few_units import ONE_UNIT
from survquant.inference.replicates import largest_deviation, simultaneous
from survquant.inference.wald import NORMAL, Student, wald_columns

_STEP = 1e-4
_DRAWS_FOR_A_BAND = 5_000


@dataclass(frozen=True, eq=False)
class Linearised:
    """Estimates of any shape with normal errors. The methods match those of `Resampled`.

    Attributes:
        errors: A square root of the covariance, on one more axis in front. Entry k is what the kth
            of some independent standard normal variables adds to the estimates.
        student: The allowance for few units or events, which broadcasts against the estimates.
    """

    estimate: Floats
    errors: Floats
    student: Student = NORMAL

    def map(
        self, function: Callable[[Floats], Floats], student: Student | None = None
    ) -> "Linearised":
        """Derived quantities, by the delta method. `function` must work along the last axes."""
        step = _STEP * self.errors
        with np.errstate(invalid="ignore", over="ignore"):
            slopes = (function(self.estimate + step) - function(self.estimate - step)) / (2 * _STEP)
            return Linearised(function(self.estimate), slopes, student or self.student)

    def std_error(self) -> Floats:
        spread = np.sqrt(np.sum(self.errors**2, axis=0))
        return np.where(np.isfinite(self.estimate), spread, np.nan)

    def columns(
        self, level: float, *, band: int | None = None, undetermined: str = "not determined"
    ) -> dict[str, np.ndarray]:
        """The shared columns of a table, flattened, with a `note` for each row.

        With `band`, the intervals cover every estimate along that axis at once.
        """
        std_error, shape = self.std_error(), self.estimate.shape
        columns = wald_columns(self.estimate, std_error, level, self.student)
        if band is not None and shape[band] > 1:
            normals = np.random.default_rng(0).standard_normal(
                (_DRAWS_FOR_A_BAND, len(self.errors))
            )
            draws = np.tensordot(normals, np.nan_to_num(self.errors), 1)
            largest = largest_deviation(draws, std_error, band + (band >= 0))
            levels, p_value = simultaneous(largest, level, columns["p_value"].reshape(shape))
            columns = wald_columns(self.estimate, std_error, levels, self.student)
            columns["p_value"] = p_value.ravel()
        estimate = columns["estimate"]
        note = np.where(np.isnan(columns["std_error"]), ONE_UNIT, "")
        note = np.where(np.isnan(estimate), undetermined, note)
        return {**columns, "note": np.where(np.isinf(estimate), "infinite", note)}
