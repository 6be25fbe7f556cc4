"""Student's t for estimates whose covariance depends on one estimated variance θ."""

from dataclasses import dataclass, replace

import numpy as np

from survquant.arrays import Floats, Numbers
from survquant.inference.few_units import MANY_UNITS, Method
from survquant.inference.row_products import inverse_root
from survquant.inference.units import SLACK
from survquant.inference.wald import NORMAL, Student
from survquant.io.saved_models import saveable


@saveable
@dataclass(frozen=True, eq=False)
class Satterthwaite:
    """The allowance for estimating the variance between groups, by maximum likelihood.

    For a covariate that is the same throughout each of some equal groups, it gives the t-test of
    the groups' means. A covariate that varies within groups needs next to no allowance.

    Attributes:
        covariance: Of the estimates.
        slope: Its derivative in θ.
        information: One over the variance of the estimate of θ.
        shortfall: How much too low that estimate is expected to be, because the coefficients have
            taken up part of the differences between the groups.
    """

    covariance: Floats
    slope: Floats
    information: float
    shortfall: float

    def through(self, rests_on: Floats) -> "Satterthwaite":
        covariance, slope = (rests_on @ part @ rests_on.T for part in (self.covariance, self.slope))
        return replace(self, covariance=covariance, slope=slope)

    def student(self, contrasts: Floats, method: Method) -> Student:
        variance, slope = (
            np.sum(contrasts @ part * contrasts, axis=1) for part in (self.covariance, self.slope)
        )
        growth = np.divide(slope, variance, np.zeros(len(slope)), where=variance > 0)
        return self._student(growth, growth**2, 1)

    def joint_student(self, contrasts: Floats, method: Method) -> Student:
        if not len(contrasts):
            return NORMAL
        size = np.sqrt(np.sum(contrasts @ self.covariance * contrasts, axis=1).clip(1e-300))
        tested = self.through(contrasts / size[:, None])
        root = inverse_root(tested.covariance)
        growths = np.linalg.eigvalsh(root.T @ tested.slope @ root)
        return self._student(growths.mean(), float(np.mean(growths**2)), len(growths))

    def _student(self, growth: Numbers, square: Numbers, tested: int) -> Student:
        """`growth` is the derivative in θ of an estimate's log variance."""
        df = np.maximum(2 * self.information / np.maximum(square, 1e-300), 1)
        many = df >= MANY_UNITS * SLACK
        if many.all():
            return NORMAL
        # Hotelling's test spends a degree of freedom on each further estimate. Here they all share
        # one variance, so those are added back, which gives the F-test of the groups' means.
        variance = np.where(many, 1, 1 + self.shortfall * growth) * df / (df + tested - 1)
        return Student(np.where(many, np.inf, df + tested - 1), np.sqrt(variance))
