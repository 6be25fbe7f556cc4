"""The questions, as methods of a fit."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from survquant.quantile.fit import QuantileFit
from survquant.quantile.questions.dose_response import DoseResponse, dose_response
from survquant.quantile.questions.interaction import Interaction, interaction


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
            doses: By default, 50 that span the middle 98% of the cohort.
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
