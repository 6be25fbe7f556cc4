"""Stand-ins that keep the numbers of 0.1.0, where today's results would work them out anew.

A result that was opened may be pickled again, so these names are part of the stored format.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Bools, Floats
from survquant.data.arguments import read_taus
from survquant.data.cohort import Cohort
from survquant.errors import InputError
from survquant.inference.replicates import Resampled
from survquant.inference.wald import NORMAL, Student, wald_columns
from survquant.quantile.coefficients import Coefficients
from survquant.quantile.estimator import Estimator, Resampling, Solution
from survquant.quantile.methods.exact import describe
from survquant.quantile.questions.mean_curve import StepCurve
from survquant.quantile.unconditional import UnconditionalResult
from survquant.screening.joint import JointModel


class Retired:
    """An object of a class that is gone. It holds its fields until they are moved or dropped."""

    def __new__(cls, *fields: Any) -> "Retired":  # a named tuple passes its fields here
        return super().__new__(cls)


@dataclass(frozen=True, eq=False)
class KeptFunction:
    """A user's function of time, of which a fit held only the values at its event times."""

    times: Floats
    values: Floats

    def __call__(self, times: Floats) -> Floats:
        if not np.isin(times, self.times).all():
            raise InputError(
                "This fit was stored by survquant 0.1.0, which kept its function of time only at "
                "the event times. Ask for some of those, or fit the model again."
            )
        order = np.argsort(self.times)
        return self.values[order[np.searchsorted(self.times, times, sorter=order)]]


@dataclass(frozen=True, eq=False)
class KeptEstimator(Estimator):
    """The stored solution at the stored taus, and today's estimator for any others."""

    taus: Floats
    solution: Solution
    resampling: Resampling
    prepare: Callable[[Cohort], Estimator]
    cohort: Cohort

    @cached_property
    def _present(self) -> Estimator:
        return self.prepare(self.cohort)

    @property
    def title(self) -> str:
        return self._present.title

    def solve(self, taus: Floats, resampling: Resampling) -> Solution:
        if resampling == self.resampling and np.isin(taus, self.taus).all():
            return self.solution[np.searchsorted(self.taus, taus)]
        return self._present.solve(taus, resampling)

    def reach(self) -> tuple[float, float]:
        return self._present.reach()

    def supports(self, taus: Floats) -> Bools:
        return self._present.supports(taus)

    def steps(self) -> tuple[Floats, Coefficients] | None:
        return self._present.steps()

    def taus_are_free(self, span: float, resampling: Resampling) -> bool | None:
        return self._present.taus_are_free(span, resampling)


class KeptCurve(StepCurve):
    """An adjusted curve without the rows behind it. Its replicates allow for few clusters."""

    def __repr__(self) -> str:
        return f"KeptCurve(span={self.span})"

    @property
    def size(self) -> float:
        return np.inf

    def student(self, base: StepCurve | None = None) -> Student:  # type: ignore[override]
        return NORMAL

    def remarks(self) -> list[str]:
        return []


class KeptUnconditional(UnconditionalResult):
    """Estimates from before events were weighted by a model of censoring."""

    def at(self, taus: ArrayLike) -> Any:
        wanted = read_taus(taus)
        if not np.isin(wanted, self.taus).all():
            shared = {field.name: getattr(self, field.name) for field in fields(self)}
            return UnconditionalResult(**shared).at(wanted)
        kept = np.searchsorted(self.taus, wanted)
        values = Resampled(self.values.estimate[kept], self.values.draws[:, kept])
        return replace(self, taus=wanted, values=values)

    def notes(self) -> list[str]:
        return [
            *describe(self.resampling),
            "These estimates and replicates are those of survquant 0.1.0, which are biased if "
            "censoring depends on the covariates. Plots and other taus come from today's "
            "estimator, on the stored rows. Fit again to have that one throughout.",
        ]


class KeptJointModel(JointModel):
    """A joint model that holds its estimates and standard errors, but not its fits."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("survquant 0.1.0 stored this model without its fits. Make it again.")

    predict = predict_survival = adjusted_curves = validate = save = _refuse
    naive_fit = refit = contrast = term_tests = plot = _refuse
    covariance = property(_refuse)

    def table(self, *, level: float = 0.95) -> pd.DataFrame:
        terms, is_marker = self._terms, self._terms["marker"]
        wald = pd.DataFrame(wald_columns(terms["estimate"], terms["std_error"], level))
        table = terms.filter(["tau", "term", "marker", "estimate"]).assign(
            **{name: wald[name].mask(is_marker) for name in ("std_error", "lower", "upper")},
            p_value=terms["p_value"],
            naive_lower=wald["lower"],
            naive_upper=wald["upper"],
            selected=terms["selected"],
        )
        if "tau" not in table:
            with np.errstate(over="ignore"):
                table["hazard_ratio"] = np.exp(table["estimate"])
        return table.assign(note=terms["note"])

    def notes(self) -> list[str]:
        return [
            f"Markers' effects are per {self.per}. The same patients chose the markers, so their "
            "estimates are too large and their naive intervals too narrow.",
            f"A marker's p-value comes from {self.splits} random splits, which screen on one half "
            "and test on the other, and allows for all the features screened.",
            "Stored by survquant 0.1.0, whose intervals and p-values for the covariates take the "
            "markers as given. Fit again to allow for the markers being noise.",
            *self._remarks,
        ]


@dataclass(frozen=True, eq=False)
class KeptEffects:
    """A trial's estimates and standard errors, in place of the fits that they came from."""

    estimate: Floats
    std_error: Floats

    def table(self, level: float = 0.95) -> pd.DataFrame:
        return pd.DataFrame(wald_columns(self.estimate, self.std_error, level)).assign(note="")

    def notes(self) -> list[str]:
        return [
            "Stored by survquant 0.1.0, whose intervals make no allowance for few events or "
            "clusters. Run the analysis again to have one."
        ]
