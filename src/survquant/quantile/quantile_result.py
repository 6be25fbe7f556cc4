"""What `quantile_regression` returns: a fit, with its diagnostics as methods."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from survquant.quantile.diagnostics.common import Check, taus_between
from survquant.quantile.diagnostics.crossing import crossings
from survquant.quantile.diagnostics.effect_tests import effect_tests
from survquant.quantile.diagnostics.linearity import LackOfFit, lack_of_fit
from survquant.quantile.diagnostics.validation import cross_validate
from survquant.quantile.diagnostics.worm import Worm, worm
from survquant.quantile.fit import QuantileFit


@dataclass(frozen=True, repr=False, eq=False)
class QuantileResult(QuantileFit):
    """A fit by any quantile method."""

    def effect_tests(self, *, between: tuple[float, float] | None = None) -> Check:
        """Test that each term has no effect at any tau, and that its effect is the same at all.

        Args:
            between: A range of taus, such as `(0.1, 0.6)`. By default, this fit's own taus.
        """
        return effect_tests(self.at(taus_between(self, between)))

    def lack_of_fit(self, *, between: tuple[float, float] | None = None) -> LackOfFit:
        """Test that the percentiles follow the formula, over a range of taus and at each.

        Args:
            between: A range of taus, such as `(0.1, 0.6)`. By default, this fit's own taus.
        """
        return lack_of_fit(self, taus_between(self, between))

    def worm(
        self, by: str | pd.Series | None = None, *, groups: int = 4, level: float = 0.95
    ) -> Worm:
        """Compare observed percentiles with the fitted ones, over the whole usable range.

        Args:
            by: For a worm in each group: the name of a column in the model, or any column of
                the data itself.
            groups: How many groups of equal size a numeric column is cut into.
            level: The confidence level.
        """
        return worm(self, by, groups, level)

    def crossings(self) -> Check:
        """Count the subjects whose fitted percentiles fall from one tau to the next."""
        return crossings(self)

    def cross_validate(
        self,
        against: Mapping[str, QuantileFit] | None = None,
        *,
        folds: int = 5,
        horizon: float | None = None,
    ) -> Check:
        """The check loss of predictions for held-out subjects, weighted for censoring.

        Args:
            against: Other fits of the same rows, by name. They are scored on the same folds.
            folds: How many parts the cohort is split into.
            horizon: Where to cap times and predictions, in the units of the data. By default,
                the last time at which a tenth of the cohort could still have been seen.
        """
        return cross_validate(self, {} if against is None else against, folds, horizon)
