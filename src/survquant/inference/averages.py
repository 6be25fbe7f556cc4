"""Intervals for a point on a curve or an area under it, and for the difference of two."""

from dataclasses import dataclass

import numpy as np

from survquant.arrays import Floats, Numbers
from survquant.inference.few_events import AMPLE_EVENTS
from survquant.inference.few_units import student_of_sum
from survquant.inference.units import SLACK
from survquant.inference.wald import Student, wald_columns


@dataclass(frozen=True, eq=False)
class Average:
    """A point on a curve, or an area under it, seen as a mean over a group's subjects.

    Attributes:
        size: The number of subjects that it is a mean of.
        rarer: The smaller of the numbers with and without the event.
        extremes: The values for a subject who has the event at once, and for one who never has it.
    """

    estimate: Floats
    variance: Floats
    size: Numbers
    rarer: Numbers
    extremes: tuple[Numbers, Numbers]
    student: Student

    def padded(self) -> tuple[Floats, Floats]:
        """The estimate and its variance, with a subject added at each extreme if events are few.

        A group with no events shows no variance at all. This is Agresti and Caffo's remedy.
        """
        added, total = self.rarer < AMPLE_EVENTS * SLACK, self.size + 2
        centre = (self.size * self.estimate + np.add(*self.extremes)) / total
        squares = self.size**2 * self.variance + self.size * (self.estimate - centre) ** 2
        variance = (squares + sum((extreme - centre) ** 2 for extreme in self.extremes)) / total**2
        return np.where(added, centre, self.estimate), np.where(added, variance, self.variance)

    def columns(self, level: float) -> dict[str, Floats]:
        """The estimate, standard error, interval and p-value, as columns of a table."""
        return _columns(self.estimate, self.variance, *self.padded(), self.student, level)

    def less(
        self, other: "Average", covariance: Numbers, level: float, student: Student | None = None
    ) -> dict[str, Floats]:
        """`columns` for this average less another, by default with Welch's t."""
        (centre, variance), (other_centre, other_variance) = self.padded(), other.padded()
        parts = [(self.student, variance), (other.student, other_variance)]
        shared = 2 * np.asarray(covariance)
        return _columns(
            self.estimate - other.estimate,
            self.variance + other.variance - shared,
            centre - other_centre,
            variance + other_variance - shared,
            student
            or student_of_sum(parts, shared=np.abs(shared) > 1e-9 * (variance + other_variance)),
            level,
        )


def _columns(
    estimate: Floats,
    variance: Floats,
    centre: Floats,
    wider: Floats,
    student: Student,
    level: float,
) -> dict[str, Floats]:
    """The plain estimate and its error, with the interval of the padded `centre` and `wider`."""
    columns = wald_columns(centre, np.sqrt(np.where(wider > 0, wider, np.nan)), level, student)
    std_error = np.where(np.isnan(student.df), np.nan, np.sqrt(np.maximum(variance, 0)))
    return columns | {"estimate": estimate, "std_error": std_error}
