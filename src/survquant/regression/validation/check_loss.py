"""The check loss of predicted percentiles, weighted for censoring.

Nothing is known of times beyond the end of follow-up. So both the time and the prediction are
capped at a horizon, and the expected loss is then least at the true percentile, capped likewise.
"""

from dataclasses import dataclass

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.curves.event_counts import timeline
from survquant.curves.inverse_censoring import Censoring
from survquant.data.arguments import read_number
from survquant.errors import InputError


@dataclass(frozen=True, eq=False)
class CheckLoss:
    """A cohort's outcomes, ready to score predictions against.

    Attributes:
        capped: Each time, or the horizon if that is earlier.
        shares: Each row's share of the Kaplan-Meier distribution of capped times. They add up to
            1, and are 0 for rows that were censored before the horizon.
    """

    capped: Floats
    shares: Floats
    horizon: float

    @classmethod
    def of(
        cls, time: Floats, event: Bools, weights: Floats | None = None, horizon: float | None = None
    ) -> "CheckLoss":
        """By default, the horizon is the last time with a 10% chance of being uncensored."""
        weights = np.ones(len(time)) if weights is None else weights
        censoring = Censoring(timeline(time), event, weights)
        horizon = read_horizon(horizon, censoring)
        return cls(np.minimum(time, horizon), censoring.shares(horizon), horizon)

    def each(self, predicted: Floats, taus: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """The losses, as subjects by taus like `predicted`.

        NaN stands for a percentile that is not reached, and counts as the horizon.
        """
        residuals = self.capped[rows, None] - np.fmin(predicted, self.horizon)
        return residuals * (taus - (residuals < 0))

    def mean(self, predicted: Floats, taus: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """The mean loss at each tau."""
        shares = self.shares[rows]
        total = np.einsum("i,ij->j", shares, self.each(predicted, taus, rows))
        return total / shares.sum() if shares.any() else np.full(len(taus), np.nan)


def read_horizon(horizon: float | None, censoring: Censoring) -> float:
    if horizon is None:
        return censoring.default_horizon()
    horizon = read_number("horizon", horizon)
    if not censoring.reaches(horizon):
        raise InputError(
            f"The horizon {horizon:g} is after the end of follow-up, "
            f"{censoring.line.times[-1]:g}. Choose an earlier one."
        )
    return horizon
