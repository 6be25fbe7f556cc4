"""New patients' markers, and what a reader must know where they are unlike the fitted ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from survquant.arrays import Bools, Floats

_LEAST_FAR = 10.0  # in standard deviations of the fitted patients
_FEWEST_TO_COMPARE = 20
_MOST_SHIFT, _MOST_RATIO = 1.0, 3.0
_RESCALED = "the markers may be on another scale than in the fit"


@dataclass(frozen=True, eq=False)
class NewValues:
    """The arrays are rows by markers.

    Attributes:
        values: With the gaps filled, except in a row that has no value at all.
        gaps: Where there was no value.
        means: Of the fitted patients, as are the standard `deviations`.
        kinds: Each marker's kind of features, if there are several.
    """

    values: Floats
    gaps: Bools
    means: Floats
    deviations: Floats
    kinds: Sequence[str] | None = None

    def _scores(self) -> Floats:
        return np.where(self.gaps, np.nan, (self.values - self.means) / self.deviations)

    def noted(self, table: pd.DataFrame, fitted: float, replacing: str = "") -> pd.DataFrame:
        """Predictions, by row and then by point, with cautions after or `replacing` their notes."""
        cautions = self._cautions_by_row(fitted).repeat(len(table) // max(len(self.values), 1))
        notes, is_cautioned = table["note"], (cautions != "") & table["estimate"].notna()
        before = (notes + "; ").mask(notes.isin(["", replacing]), "")
        return table.assign(note=notes.mask(is_cautioned, before + cautions))

    def _cautions_by_row(self, fitted: float) -> np.ndarray:
        """A note for each row, or "", given the number of patients who were `fitted`.

        No value in a sample of n lies √n standard deviations from its mean. So a new value that far
        out is beyond all the fitted ones.
        """
        count = self.gaps.shape[1]
        is_far = (np.abs(self._scores()) > max(_LEAST_FAR, np.sqrt(fitted))).any(axis=1)
        filled = [f"{at:,} of {count:,} markers filled by the mean" for at in range(count + 1)]
        gaps = np.array(["", *filled[1:]], dtype=object)[self.gaps.sum(axis=1)]
        if self._rescaled():
            gaps = np.where(gaps == "", _RESCALED, gaps + f"; {_RESCALED}")
        return np.where(is_far, "a marker is far outside the fitted range: check its scale", gaps)

    def _rescaled(self) -> list[tuple[str, float, float]]:
        """The kinds whose median marker has moved or stretched far, and by how much."""
        known = ~np.isnan(self.values).any(axis=1)
        if np.count_nonzero(known) < _FEWEST_TO_COMPARE:
            return []
        scores = pd.DataFrame(self._scores()[known])
        each = pd.DataFrame({"shift": scores.mean().abs(), "ratio": scores.std()})
        typical = each.groupby(np.array(self.kinds or [""] * len(each), dtype=str)).median()
        return [
            (kind, shift, ratio)
            for kind, shift, ratio in typical.itertuples()
            if shift > _MOST_SHIFT or ratio > _MOST_RATIO or ratio < 1 / _MOST_RATIO
        ]

    def cautions(self) -> tuple[str, ...]:
        """Notes on the cohort."""
        gaps, notes = self.gaps[~np.isnan(self.values).any(axis=1)], []
        if gaps.any():
            notes.append(
                f"Gaps in the markers took the fitted patients' mean: {gaps.sum():,} of "
                f"{gaps.size:,} values."
            )
        notes += [
            f"The {f'{kind} ' * bool(kind)}markers may be on another scale than in the fit. "
            f"Typically a mean has moved by {shift:,.1f} fitted standard deviations, and the "
            f"spread is {ratio:,.2f} times as wide. Normalise both cohorts in the same way or, "
            "across platforms, standardise each feature within each cohort and fit again."
            for kind, shift, ratio in self._rescaled()
        ]
        return tuple(notes)
