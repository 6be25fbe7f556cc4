"""What `quantile_regression` returns."""

from dataclasses import dataclass

from survquant.quantile.diagnostics.methods import Diagnostics
from survquant.quantile.questions.methods import Questions


@dataclass(frozen=True, repr=False, eq=False)
class QuantileResult(Questions, Diagnostics):
    """A fit by any quantile method, with the questions that it answers and its diagnostics."""
