"""What every regression of percentiles shares, whether or not it has a penalty."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.quantile.percentile_predictions import Response
from survquant.regression.contract import Uncertain
from survquant.regression.fitted_regression import Regression
from survquant.regression.scale import Scale


@dataclass(frozen=True, repr=False, eq=False)
class PercentileRegression(Regression):
    """A model whose linear predictor at each of `taus` is that percentile of the response."""

    taus: Floats

    @property
    def fitted_taus(self) -> Floats:
        return self.taus

    @cached_property
    def effect_scale(self) -> Scale:
        outcome = self.cohort.outcome
        if outcome.log_base:
            return Scale("Ratio of percentiles", "time_ratio", outcome.log_base)
        return Scale(f"Difference in {outcome.label}")

    @cached_property
    def response(self) -> Response:
        """The values that a percentile can take."""
        return Response.of(self.cohort.outcome)

    def _cells(self, rows: Floats) -> Uncertain:
        return self.combine(rows)

    def _in_original_units(self, percentiles: pd.DataFrame) -> pd.DataFrame:
        if not self.effect_scale.ratio:
            return percentiles
        base = self.effect_scale.base
        with np.errstate(over="ignore"):
            times = {name: base ** percentiles[name] for name in ("estimate", "lower", "upper")}
        std_error = percentiles["std_error"] * np.log(base) * times["estimate"]
        return percentiles.assign(**times, std_error=std_error)
