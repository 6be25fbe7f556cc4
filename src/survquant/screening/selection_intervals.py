"""Intervals for a joint model, which hold whether its unconfirmed markers are real or noise.

Markers that are noise bias the other estimates, because the same patients chose them. Real ones
rightly adjust those estimates. Nobody knows which kind an unconfirmed marker is, so each answer
allows for both the full model and the model of the covariates and the confirmed markers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.inference.wald import Student
from survquant.regression.curve import Curve

_ORDINARY = ["estimate", "std_error", "lower", "upper"]


def either(full: pd.DataFrame, confirmed: pd.DataFrame) -> tuple[Any, Any, pd.Series]:
    """The lower limits, upper limits and p-values that hold for both models' tables."""
    p_value = pd.Series(np.maximum(full["p_value"], confirmed["p_value"]))
    return (
        np.minimum(full["lower"], confirmed["lower"]),
        np.maximum(full["upper"], confirmed["upper"]),
        p_value.mask(full["estimate"] * confirmed["estimate"] < 0, 1.0),
    )


def spanning(pairs: Sequence[Sequence[pd.DataFrame]]) -> pd.DataFrame:
    """One table of predictions, from the two models' tables at each percentile of the screen.

    The estimate and the naive limits are the means over the full models.
    """
    full = np.mean([pair[0][_ORDINARY] for pair in pairs], axis=0).T
    tables = [table for pair in zip(*pairs, strict=True) for table in pair]
    note = tables[0]["note"].astype(str)
    for at, table in enumerate(tables[1:], 1):
        own = table["note"].astype(str)
        where = "without the unconfirmed markers: " * (at >= len(pairs))
        note = note.mask((note == "") & (own != ""), where + own)
    return (
        tables[0]
        .drop(columns="note")
        .assign(
            estimate=full[0],
            std_error=full[1],
            lower=np.min([table["lower"] for table in tables], axis=0),
            upper=np.max([table["upper"] for table in tables], axis=0),
            naive_lower=full[2],
            naive_upper=full[3],
            note=note,
        )
    )


@dataclass(frozen=True, eq=False)
class CurveAfterSelection(Curve):
    """The mean of the full models' curves, of which there is one for each percentile screened.

    Its distance from the confirmed models' mean counts as one more source of error. So intervals
    widen in the same way for the curve, for a difference of curves and for a restricted mean.
    """

    full: tuple[Curve, ...]
    confirmed: tuple[Curve, ...]

    @property
    def span(self) -> tuple[float, float]:
        starts, ends = np.transpose([curve.span for curve in self.full])
        return (
            (float(starts.max()), float(ends.min()))
            if starts.max() <= ends.min()
            else (np.nan, np.nan)
        )

    @property
    def size(self) -> float:
        return min(curve.size for curve in self.full)

    @property
    def times_at_once(self) -> int:
        return self.full[0].times_at_once

    def steps(self, start: float, end: float, most: int | None = None) -> Floats:
        each = None if most is None else max(most // len(self.full), 1)
        return np.unique(np.concatenate([curve.steps(start, end, each) for curve in self.full]))

    def failed_at(self, times: Floats) -> Floats:
        return np.mean([curve.failed_at(times) for curve in self.full], axis=0)

    def read(self, times: Floats) -> tuple[Floats, Floats]:
        shares, errors = zip(*(curve.read(times) for curve in self.full), strict=True)
        failed = np.mean(shares, axis=0)
        distance = failed - np.mean([curve.failed_at(times) for curve in self.confirmed], axis=0)
        # The variance of a mean of curves is at most the mean of their variances.
        return failed, np.vstack([np.vstack(errors) / np.sqrt(len(errors)), distance])

    def student(self, base: "CurveAfterSelection | None" = None) -> Student:  # type: ignore[override]
        return self.full[0].student(None if base is None else base.full[0])

    def remarks(self) -> list[str]:
        return [
            *(remark for curve in self.full for remark in curve.remarks()),
            "Intervals allow for the unconfirmed markers being real or being noise.",
        ]
