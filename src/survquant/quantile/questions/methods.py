"""The questions, as methods of a fit."""

from survquant.quantile.fit import QuantileFit


class Questions(QuantileFit):
    """The methods that a quantile result gains from this package."""
