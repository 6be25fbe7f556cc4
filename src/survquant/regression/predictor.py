"""The part of the contract that needs no coefficients: predictions, and the questions on them.

A `Regression` has defaults for all of it. One with markers overrides `_encode`, to put them beside
the formula's columns, and `_recipe`, to choose them again from fewer patients.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Bools, Floats, Ints
from survquant.data.columns import Frame
from survquant.data.design import Design
from survquant.data.estimated_weights import SamplingWeights
from survquant.errors import InputError
from survquant.inference.result import Result
from survquant.kernels.blas import single_blas_thread
from survquant.regression.adjusted_curves import AdjustedCurves, adjusted_curves
from survquant.regression.curve import Curve
from survquant.regression.population import Population

if TYPE_CHECKING:
    from survquant.regression.validation.validated import Validation

NO_RECIPE = (
    "A stored model cannot be fitted again, so it cannot be cross-validated. Give it new patients, "
    "as in validate(new), or make the fit again."
)


@dataclass(frozen=True, eq=False)
class Prognosis:
    """Point predictions for some rows. All but `known` have one line for each row that is known.

    Attributes:
        known: Which rows have all that the model needs.
        survival: Rows by times. For a model of one cause's incidence, one minus that incidence.
        percentiles: Rows by taus, in the data's units. NaN stands for one that is not reached.
        log_hazard: The linear predictor, if the hazards are proportional.
        strata: Codes for the strata, within which alone that predictor compares rows.
        cautions: Call it for notes on how these rows' markers differ from the fitted ones.
    """

    known: Bools
    survival: Floats
    percentiles: Floats
    log_hazard: Floats | None = None
    strata: Ints | None = None
    cautions: Callable[[], tuple[str, ...]] = tuple

    def _parts(self) -> tuple[Any, ...]:
        return self.survival, self.percentiles, self.log_hazard, self.strata

    def select(self, rows: Bools) -> "Prognosis":
        """The predictions for some of the known rows."""
        lines = rows[self.known]
        parts: list[Any] = [None if part is None else part[lines] for part in self._parts()]
        return Prognosis(rows[rows], *parts)

    @staticmethod
    def stack(each: Sequence["Prognosis"]) -> "Prognosis":
        """One after another. A part that any of them lacks is left out."""
        parts: list[Any] = [
            None if any(one is None for one in part) else np.concatenate(part)
            for part in zip(*(one._parts() for one in each), strict=True)
        ]
        return Prognosis(np.concatenate([one.known for one in each]), *parts)


class Shortcut(ABC):
    """Fast refits of one model. What they cannot settle is left to its `Recipe`."""

    @abstractmethod
    def optimism(self, multipliers: Floats) -> Floats:
        """From bootstrap samples, as multipliers of the rows, to each score's optimism or NaN."""

    @abstractmethod
    def hold_out(self, shares: Floats) -> Prognosis | None:
        """The predictions for the rows that have a share held out, from a fit to the rest."""


@dataclass(frozen=True, eq=False)
class Recipe:
    """How a model was made, so that it can be made again without some of its patients.

    Attributes:
        data: The rows that it was made from, with the columns that it read.
        refit: From some rows of `data` to a model. It repeats every step that looked at the
            outcome, such as imputing, screening and tuning, and may skip the intervals.
        features: What such a model takes as `features=` to predict the other rows of `data`.
        is_flexible: Whether it can follow its own patients closely even without markers.
        shortcut: From the times at which it is judged to refits that skip the formula.
        complete: From held-out rows to the same rows with their gaps filled, for a pooled model.
        kept_features: If `keep=` narrowed the features before any refit, how many it left.
    """

    data: pd.DataFrame
    refit: Callable[..., "Predictor"]
    features: Any = None
    is_flexible: bool = False
    shortcut: Callable[[Floats], Shortcut] | None = None
    complete: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    kept_features: int | None = None


class NoMarkersError(InputError):
    """Features were given to a model that takes none."""

    def __init__(self, *_: object) -> None:
        super().__init__("This model has no markers from a matrix. Leave features out.")


class Predictor(Result):
    """A model that predicts for new patients.

    Attributes:
        design: How the right side of the formula becomes the model's columns.
        time_label: The name of the time.
        named: The columns that were given as weights, subjects and clusters, by option.
    """

    design: Design
    time_label: str
    named: dict[str, str]

    @property
    def fitted_taus(self) -> Floats | None:
        """The percentiles that the model is about, or None if it is about no particular ones."""
        return None

    @property
    def _cause(self) -> tuple[Hashable, Hashable] | None:
        """With competing risks, the cause that is modelled and the value that marks censoring."""
        return None

    @property
    def _gives_incidence(self) -> bool:
        """With competing risks, whether its survival is one minus the cause's incidence."""
        return False

    @property
    def _is_unbounded(self) -> bool:
        """Whether a hazard ratio is infinite, so that its linear predictor has no true scale."""
        return False

    def _curve_cautions(self) -> list[str]:
        """What in the fit itself limits its adjusted curves."""
        return []

    @abstractmethod
    def _population(self, data: Frame | None) -> Population:
        """The rows of `data`, or else the fitted ones."""

    @abstractmethod
    def _mean_curves(self, population: Population, settings: pd.DataFrame) -> list[Curve]:
        """For each row of a table of settings, the mean curve if everybody had those values."""

    @abstractmethod
    def _prognosis(
        self, new: pd.DataFrame, features: Any, times: Floats, taus: Floats
    ) -> Prognosis:
        """Predictions at rising times and taus, of which there may be none."""

    @abstractmethod
    def _recipe(self, features: Any) -> Recipe:
        """How to make the model again. `features` is None unless the user gave them again."""

    @single_blas_thread()
    def adjusted_curves(
        self, by: str | Sequence[str] | Frame | None = None, *, data: Frame | None = None
    ) -> AdjustedCurves:
        """Survival curves with some covariates set, averaged over the cohort for the rest.

        Args:
            by: Columns, for a curve at each of their values; a dict such as
                `{"sex": "male", "age": [50, 70]}`, for each combination; or a table, for each
                row. By default, one curve for the cohort as it is.
            data: A standard population to average over, in place of the fitted cohort.
        """
        return adjusted_curves(self, self._population(data), by)

    @single_blas_thread()
    def validate(
        self,
        new: Frame | None = None,
        times: ArrayLike | None = None,
        *,
        features: Any = None,
        against: "Predictor | None" = None,
        taus: ArrayLike | None = None,
        horizon: float | None = None,
        folds: int = 5,
        repeats: int = 4,
        bootstrap: int = 0,
        seed: int = 0,
        where: str | None = None,
        frequency_weights: str | None = None,
        sampling_weights: SamplingWeights = None,
        id: str | None = None,
        cluster: str | None = None,
    ) -> "Validation":
        """How well the model orders and predicts the outcomes of patients whom it has not seen.

        The last five options describe `new`. By default it is read with the fit's own columns of
        weights, subjects and clusters, if it has them.

        Args:
            new: Other patients, with their outcomes. Without them the model is cross-validated: its
                whole recipe, with any screening and tuning, is repeated without each fold.
            times: When to judge the predicted risks. By default, the quartiles of the event times.
            features: The new patients' markers, if the model's came from a matrix.
            against: Another model of the same outcome, for the gain over it.
            taus: Which predicted percentiles to judge. By default, those of the fit, if any.
            horizon: Where their loss caps times. By default, where follow-up grows thin.
            folds: How many parts the cohort is split into.
            repeats: How many times it is split.
            bootstrap: In place of folds, subtract the optimism that so many bootstrap samples show.
                This suits only a model with few coefficients.
            seed: The same seed gives the same result, on any number of threads.
            where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
            frequency_weights: The column that says how many subjects a row stands for.
            sampling_weights: A column of inverse probabilities, or `propensity_weights`.
            id: The column of subjects, by which markers are also matched.
            cluster: The column of groups of related rows.
        """
        from survquant.regression.validation.validate import Request, by_resampling, on_new_data

        if not isinstance(against, Predictor | None):
            raise InputError("against must be another fitted model, such as the clinical one.")
        request = Request((self,) if against is None else (self, against), times, taus, horizon)
        options: dict[str, Any] = {
            "frequency_weights": frequency_weights,
            "sampling_weights": sampling_weights,
        }
        options |= {"where": where, "id": id, "cluster": cluster}
        given = {option: name for option, name in options.items() if name is not None}
        if new is not None:
            if bootstrap:
                raise InputError("New patients need no bootstrap. Give one or the other.")
            return on_new_data(request, new, features, given)
        if given:
            raise InputError(
                f"{next(iter(given))}= describes new data. To resample with it, give it to the fit."
            )
        return by_resampling(
            request, features, folds=folds, repeats=repeats, bootstrap=bootstrap, seed=seed
        )
