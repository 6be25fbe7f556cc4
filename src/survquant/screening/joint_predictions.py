"""What a joint model predicts, and how its markers are chosen again to validate it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Floats
from survquant.data.arguments import read_numbers
from survquant.data.columns import Frame, as_frame, read_numeric
from survquant.data.design import Design
from survquant.data.who_was_analysed import Sample
from survquant.errors import InputError, listing
from survquant.forest.extra_columns import from_matrix
from survquant.io import saved_models
from survquant.io.transforms import AS_STORED, Preparation
from survquant.regression.curve import Curve
from survquant.regression.fitted_regression import Regression
from survquant.regression.new_values import NewValues
from survquant.regression.population import Population
from survquant.regression.predictor import NO_RECIPE, Predictor, Prognosis, Recipe
from survquant.screening.added_terms import formula_name
from survquant.screening.chosen_markers import Markers, fit_model
from survquant.screening.inputs import ScreenInputs
from survquant.screening.sample_splitting import Split, screen_rows
from survquant.screening.selection_intervals import CurveAfterSelection, spanning

Fits = Sequence[tuple[Regression, ...]]

# As `features`, it stands for the values that a model read for the screen's own patients.
_SCREENED = object()


@dataclass(frozen=True, eq=False)
class Chosen:
    """A screen, the markers that it gave, and how many of them each model takes.

    The screen's `inputs` hold no marker, while those of `markers` have them as columns.
    """

    inputs: ScreenInputs
    markers: Markers
    k: int
    seed: int


@dataclass(frozen=True, repr=False, eq=False)
class Signature(Predictor):
    """The covariates and a screen's top markers.

    The same patients chose the markers, so ordinary intervals are too narrow. A marker that sample
    splitting does not confirm may be real or may be noise. So each interval spans those of two
    models: one with all the markers, and one with only those that are confirmed.

    Attributes:
        design: That of the covariates alone.
        _fits: For each percentile, those two models. A fold of a validation has only the first.
        _labels: The name in the matrix of each column that holds a marker.
        _preparation: The layer and transform that new patients' features need.
        _scales: The markers' means and standard deviations in the fit, as two rows.
        _chosen: The patients and their features. A saved model has none.
    """

    design: Design
    time_label: str
    named: dict[str, str]
    _fits: Fits
    _labels: dict[str, str]
    _chosen: Chosen | None
    _preparation: Preparation = field(default=AS_STORED, kw_only=True)
    _scales: Floats | None = field(default=None, kw_only=True)

    SAVED: ClassVar[tuple[str, ...]] = (
        *("formula", "sample", "design", "time_label", "named", "_fits", "_labels"),
        *("_preparation", "_scales"),
    )

    @staticmethod
    def fields_of(chosen: Chosen, fits: Fits, sample: Sample) -> dict[str, Any]:
        inputs = chosen.inputs
        used = {name for fit, *_ in fits for name in fit.design.formula.columns}
        labels = {name: its for name, its in chosen.markers.labels.items() if name in used}
        values = chosen.markers.inputs.data[list(labels)]
        return {
            "formula": inputs.formula,
            "sample": sample,
            "design": inputs.cohort.design,
            "time_label": inputs.cohort.outcome.time_label,
            "named": {**inputs.weights, "id": inputs.id},
            "_fits": tuple(fits),
            "_labels": labels,
            "_scales": np.array([values.mean(), values.std(ddof=0)], np.float64),
            "_chosen": chosen,
        }

    @property
    def _models(self) -> list[Regression]:
        return [fit for fit, *_ in self._fits]

    @property
    def _cause(self) -> tuple[Hashable, Hashable] | None:
        return self._models[0]._cause

    @property
    def _gives_incidence(self) -> bool:
        return self._models[0]._gives_incidence

    @property
    def made_by(self) -> str:
        """The public calls whose classes a saved model holds."""
        return " ".join(["screen", *sorted({str(fit.made_by) for fit in chain(*self._fits)})])

    @property
    def fitted_taus(self) -> Floats | None:
        taus = [fit.fitted_taus for fit in self._models if fit.fitted_taus is not None]
        return np.concatenate(taus) if taus else None

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file from which `survquant.load` gives the same table and predictions.

        Args:
            path: Where to write it, such as "model.survquant".
        """
        saved_models.write(self, path)

    def predict(
        self,
        new: Frame | None = None,
        taus: ArrayLike | None = None,
        *,
        features: Any = None,
        level: float = 0.95,
        original_scale: bool = False,
    ) -> pd.DataFrame:
        """Percentiles of time, by row and then by tau.

        Args:
            new: A table with the covariates, and with the markers unless `features` has them. By
                default, the mean of every column.
            taus: By default, those of a quantile screen, which has no others, or the median.
            features: The new rows' markers, in any matrix that a screen reads.
            level: The confidence level.
            original_scale: If a quantile model is of the log of time, give times rather than logs.
        """
        frame = None if new is None else self._with_markers(as_frame(new), features)
        options: dict[str, Any] = {"level": level, "original_scale": original_scale}
        if (own := self.fitted_taus) is None:
            table = spanning([[fit.predict(frame, taus, **options) for fit in self._fits[0]]])
            return self._noted(table, frame)
        asked = own if taus is None else read_numbers("taus", taus)
        self._check_taus(asked)
        pairs = (self._fits[own.tolist().index(tau)] for tau in asked)
        tables = [spanning([[fit.predict(frame, **options) for fit in pair]]) for pair in pairs]
        return self._noted(pd.concat(tables).sort_index(kind="stable", ignore_index=True), frame)

    def predict_survival(
        self, new: Frame | None, times: ArrayLike, *, features: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Survival, by row and then by time. With several taus, it is the mean of their models'.

        Args:
            new: As for `predict`.
            times: In the units of the data, even if the formula takes their log.
            features: As for `predict`.
            level: The confidence level.
        """
        frame = None if new is None else self._with_markers(as_frame(new), features)
        table = spanning(
            [[fit.predict_survival(frame, times, level=level) for fit in two] for two in self._fits]
        )
        return self._noted(table, frame)

    def _new_values(self, frame: pd.DataFrame | None) -> NewValues | None:
        """The rows' markers beside the fitted ones. No gap is filled, so none is marked."""
        if frame is None or self._scales is None or not self._labels:
            return None
        values = np.array([read_numeric(frame, name) for name in self._labels]).T
        return NewValues(values, np.zeros(values.shape, bool), self._scales[0], self._scales[1])

    def _noted(self, table: pd.DataFrame, frame: pd.DataFrame | None) -> pd.DataFrame:
        found = self._new_values(frame)
        return table if found is None else found.noted(table, self.sample.subjects)

    def _check_taus(self, taus: Floats) -> None:
        if (own := self.fitted_taus) is not None and not np.isin(taus, own).all():
            raise InputError(
                f"The markers were chosen at tau = {listing(own, quote=False)}, and the model "
                "predicts no other percentile. Screen at the taus that you want."
            )

    def _with_markers(self, new: pd.DataFrame, features: Any) -> pd.DataFrame:
        id, labels = self.named["id"], self._labels
        if features is None:
            # `ScreenResult.data` respells a name that would need backticks.
            respelled = {name: formula_name(name) for name, its in labels.items() if name == its}
            held = {name: its for name, its in respelled.items() if name not in new and its in new}
            new = new.assign(**{name: new[its] for name, its in held.items()})
            if absent := [name for name in labels if name not in new]:
                raise InputError(
                    f"The new patients lack {listing(absent)}. Give their markers as features=, or "
                    "as columns."
                )
            return new
        if features is _SCREENED:
            own = self._own().markers.inputs.data
            rows = pd.Index(own[id]).get_indexer(pd.Index(new[id]))
            return new.assign(**{name: own[name].to_numpy()[rows] for name in labels})
        read = from_matrix(new, features, id, list(labels.values()), self._preparation)
        values = np.full((len(labels), len(new)), np.nan)
        values[:, read.rows] = read.values
        return new.assign(**dict(zip(labels, values, strict=True)))

    def _prognosis(
        self, new: pd.DataFrame, features: Any, times: Floats, taus: Floats
    ) -> Prognosis:
        frame = self._with_markers(new, features)
        prognosis, found = self._of_models(frame, times, taus), self._new_values(frame)
        return prognosis if found is None else replace(prognosis, cautions=found.cautions)

    def _of_models(self, frame: pd.DataFrame, times: Floats, taus: Floats) -> Prognosis:
        if (own := self.fitted_taus) is None:
            return self._models[0]._prognosis(frame, None, times, taus)
        self._check_taus(taus)
        each = [
            fit._prognosis(frame, None, times, taus[taus == tau])
            for fit, tau in zip(self._models, own, strict=True)
        ]
        known = np.logical_and.reduce([one.known for one in each])
        each = [one.select(known) for one in each]
        survival = np.mean([one.survival for one in each], axis=0)
        return Prognosis(known, survival, np.hstack([one.percentiles for one in each]))

    def _own(self) -> Chosen:
        if (chosen := vars(self).get("_chosen")) is None:
            raise InputError(NO_RECIPE)
        return chosen

    def _recipe(self, features: Any) -> Recipe:
        inputs = self._own().inputs.reopened(features, None)
        among = None if inputs.features.keep is None else inputs.count
        refit = partial(self._chosen_from, inputs)
        return Recipe(inputs.data, refit, _SCREENED, kept_features=among)

    def _chosen_from(self, inputs: ScreenInputs, data: pd.DataFrame) -> Self:
        """The model that these of the screen's patients would have given."""
        own, taus = self._own(), [None] if self.fitted_taus is None else list(self.fitted_taus)
        rows = pd.Index(inputs.data[inputs.id]).get_indexer(pd.Index(data[inputs.id]))
        part, everyone = replace(inputs, data=data), np.arange(len(data))
        split = Split(rows, rows[:0], part.prepare(everyone))
        top, read = screen_rows(inputs, split, len(taus), own.k)
        if not read:
            raise InputError("The screen could test no feature.")
        labels, values = zip(*read.values(), strict=True)
        markers, training = (
            Markers(whose).holding(list(read), labels, np.array(values)[:, among])
            for whose, among in ((inputs, slice(None)), (part, rows))
        )
        models = [training.adjusted_for(training.estimable(best, everyone)) for best in top]
        fits = [(fit_model(*pair, own.seed, 0),) for pair in zip(models, taus, strict=True)]
        fields = self.fields_of(replace(own, markers=markers), fits, self.sample)
        fields["design"] = part.cohort_of(everyone).design
        return replace(self, **fields)

    def _population(self, data: Frame | None) -> Population:
        """That of the first model, so that a curve can set one of its markers."""
        if data is None:
            return self._models[0]._population(None)
        frame = self._with_markers(as_frame(data), None).dropna(subset=list(self._labels))
        return self._models[0]._population(frame)

    def _mean_curves(self, population: Population, settings: pd.DataFrame) -> list[Curve]:
        def curves(fit: Regression) -> list[Curve]:
            own = fit._population(None if population.is_sample else population.frame)
            return fit._mean_curves(own, settings)

        full, confirmed = (
            zip(*map(curves, fits), strict=True) for fits in zip(*self._fits, strict=True)
        )
        return [CurveAfterSelection(*pair) for pair in zip(full, confirmed, strict=True)]
