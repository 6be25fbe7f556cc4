"""The questions, as methods of a fit."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from survquant.data.columns import Frame
from survquant.quantile.fit import QuantileFit
from survquant.quantile.questions.adjusted import AdjustedCurves, adjusted_curves
from survquant.quantile.questions.dose_response import DoseResponse, dose_response
from survquant.quantile.questions.interaction import Interaction, interaction
from survquant.quantile.questions.person import predict_survival


class Questions(QuantileFit):
    """The methods that a quantile result gains from this package."""

    def dose_response(
        self,
        variable: str,
        *,
        reference: float | None = None,
        doses: ArrayLike | None = None,
        at: Mapping[str, Any] | None = None,
    ) -> DoseResponse:
        """The difference in each percentile between each dose of an exposure and a reference.

        Args:
            variable: A numeric column that the formula uses, usually as `rcs(column)`.
            reference: The dose to compare with. By default, the median.
            doses: By default, about 50 that span the middle 98% of the cohort.
            at: Values for covariates that modify the effect. It is averaged over the rest.
        """
        return dose_response(self, variable, reference, doses, at)

    def interaction(
        self,
        first: str,
        second: str,
        *,
        levels: Mapping[str, Sequence[Hashable]] | None = None,
        at: Mapping[str, Any] | None = None,
    ) -> Interaction:
        """The four cells of two exposures, and their additive and multiplicative interaction.

        Args:
            first: A column that the formula uses.
            second: Another, which the formula multiplies by the first.
            levels: The unexposed and exposed values of a column that has more than two,
                such as `{"age": (50, 70)}`.
            at: Values for other covariates. The rest are at their means in the cohort.
        """
        return interaction(self, (first, second), levels, at)

    def adjusted_curves(self, by: str | Sequence[str] | Frame | None = None) -> AdjustedCurves:
        """Survival curves with some covariates set, averaged over the cohort for the rest.

        The curves use every tau, and not only those of this fit.

        Args:
            by: Columns, for a curve at each of their values; a dict such as
                `{"sex": "male", "age": [50, 70]}`, for each combination; or a table, for each
                row. By default, one curve for the cohort as it is.
        """
        return adjusted_curves(self, by)

    def predict_survival(
        self, new: Frame, times: ArrayLike, *, level: float = 0.95
    ) -> pd.DataFrame:
        """The chance of surviving beyond given times, by row and then by time.

        Args:
            new: A table with the covariates, or a dict for one person.
            times: In the units of the data, even if the formula takes their log.
            level: The confidence level.
        """
        return predict_survival(self, new, times, level)
