"""New patients' markers, and what a reader must know where they are unlike the fitted ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from survquant.arrays import Bools, Floats
from survquant.penalised_models.store import ONE_KIND

_LEAST_FAR = 10.0  # in standard deviations of the fitted patients
_FEWEST_TO_COMPARE = 20
_MOST_SHIFT, _MOST_RATIO = 1.0, 3.0


@dataclass(frozen=True, eq=False)
class NewValues:
    """The arrays are rows by markers.

    Attributes:
        values: With the gaps filled, except in a row that has no value at all.
        gaps: Where there was no value.
        means: Of the fitted patients, as are the standard `deviations`.
    """

    values: Floats
    gaps: Bools
    means: Floats
    deviations: Floats

    def _scores(self) -> Floats:
        return np.where(self.gaps, np.nan, (self.values - self.means) / self.deviations)

    def cautions_by_row(self, fitted: float) -> np.ndarray:
        """A note for each row, or "", given the number of patients who were `fitted`.

        No value in a sample of n lies √n standard deviations from its mean. So a new value that far
        out is beyond all the fitted ones.
        """
        count = self.gaps.shape[1]
        is_far = (np.abs(self._scores()) > max(_LEAST_FAR, np.sqrt(fitted))).any(axis=1)
        filled = [f"{at:,} of {count:,} markers filled by the mean" for at in range(count + 1)]
        gaps = np.array(["", *filled[1:]], dtype=object)[self.gaps.sum(axis=1)]
        return np.where(is_far, "a marker is far outside the fitted range: check its scale", gaps)

    def cautions(self, kinds: Sequence[str]) -> tuple[str, ...]:
        """Notes on the cohort. A kind's scale is judged by its median marker."""
        known = ~np.isnan(self.values).any(axis=1)
        gaps, notes = self.gaps[known], []
        if gaps.any():
            notes.append(
                f"Gaps in the markers took the fitted patients' mean: {gaps.sum():,} of "
                f"{gaps.size:,} values."
            )
        if len(gaps) < _FEWEST_TO_COMPARE:
            return tuple(notes)
        scores = pd.DataFrame(self._scores()[known])
        each = pd.DataFrame({"shift": scores.mean().abs(), "ratio": scores.std()})
        for kind, shift, ratio in each.groupby(np.array(kinds, dtype=str)).median().itertuples():
            if shift > _MOST_SHIFT or ratio > _MOST_RATIO or ratio < 1 / _MOST_RATIO:
                notes.append(
                    f"The {f'{kind} ' * (kind != ONE_KIND)}markers may be on another scale than "
                    f"in the fit. Typically a mean has moved by {shift:,.1f} fitted standard "
                    f"deviations, and the spread is {ratio:,.2f} times as wide. Normalise both "
                    "cohorts in the same way."
                )
        return tuple(notes)
