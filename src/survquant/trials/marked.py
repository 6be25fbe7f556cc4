"""A model fitted to indicators of treatment, kept so as to give intervals at any level."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.inference.wald import ChiSquare
from survquant.regression.fitted_regression import Regression


@dataclass(frozen=True, eq=False)
class MarkedFit:
    """A fitted model, and the `places` of the treatment indicators among its coefficients."""

    model: Regression
    places: range

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """The indicators' rows of the model's own table."""
        return self.model.table(level=level).iloc[self.places.start : self.places.stop]

    def notes(self) -> list[str]:
        """The model's notes, less those on its overall test or on the indicators by name."""
        names = [self.model.design.names[at] for at in self.places]
        hidden = [*names, "Solved in "]
        return [note for note in self.model.notes() if not any(word in note for word in hidden)]

    def test(self, known: Ints, contrasts: Floats) -> ChiSquare:
        """Wald's test that some contrasts of the indicators numbered `known` are all zero."""
        if not len(contrasts):
            return ChiSquare(np.nan, 0)
        return self.model.tests(contrasts @ np.eye(len(self.model.names))[self.places][known])[0]
