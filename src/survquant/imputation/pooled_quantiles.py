"""A quantile regression, pooled over the imputations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.imputation.pooled_regression import PooledRegression
from survquant.imputation.pooled_result import borrowed

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class PooledQuantiles(PooledRegression):
    """A pooled quantile regression. A percentile that any imputation does not reach is NaN."""

    @property
    def fitted_taus(self) -> Floats:
        return self.fits[0].fitted_taus

    taus = fitted_taus

    @property
    def max_tau(self) -> float:
        """The last tau at which every coefficient is identified in every imputation."""
        return min(fit.max_tau for fit in self.fits)

    @property
    def min_tau(self) -> float:
        """The first such tau."""
        return max(fit.min_tau for fit in self.fits)

    @property
    def coefficients(self) -> pd.DataFrame:
        """One row for each tau, and one column for each term."""
        first = self.fits[0].coefficients
        return pd.DataFrame(self.combine(np.eye(len(self.names))).estimate, *first.axes)

    def _fixed_options(self) -> dict[str, Any]:
        return {"taus": self.taus}

    def at(self, taus: Any) -> Self:
        """The same model, with the same imputations and replicates, at other taus."""
        return self._with([fit.at(taus) for fit in self.fits])

    def contrast_taus(self, first: float, second: float, *, level: float = 0.95) -> pd.DataFrame:
        """Each coefficient at the second tau less its value at the first."""
        return borrowed(self, "contrast_taus")(first, second, level=level)

    def plot(self, terms: Sequence[str] | str | None = None, *, level: float = 0.95) -> "Figure":
        """Each term's effect against tau, with pointwise intervals and a simultaneous band.

        Args:
            terms: The terms to draw. By default, all but the intercept.
            level: The confidence level.
        """
        from survquant.plots.quantile import plot_coefficients, with_band
        from survquant.quantile.model import plotted_taus

        first = self.fits[0]
        is_saved = "model" not in vars(first)
        fit = self if is_saved else self.at(plotted_taus(self.taus, first.model.usable_range))
        table = with_band(fit.table, level)
        naming = self.naming
        titles = naming.coefficients(self.design.shown(terms))
        return plot_coefficients(table, titles, {}, naming.quantity(first.response.label), level)
