"""A grown quantile forest: importance, out-of-bag error and predictions."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import survquant
from survquant.arrays import Floats, Ints
from survquant.curves.curve_tables import with_rounding
from survquant.data.arguments import read_count, read_numbers, read_taus
from survquant.data.cohort import Cohort
from survquant.data.columns import Frame, as_frame
from survquant.data.design import Design
from survquant.data.labels import with_attrs_of
from survquant.data.outcome import outcome_terms
from survquant.errors import InputError
from survquant.forest.byte_ranks import decode, encode
from survquant.forest.extra_columns import Features, from_columns, from_matrix
from survquant.forest.trees import Forest
from survquant.inference.display import format_number
from survquant.io.transforms import AS_STORED, Preparation
from survquant.regression.curve import Curve
from survquant.regression.point_curves import point_curves
from survquant.regression.population import Population
from survquant.regression.predictions import INCOMPLETE, Predicted
from survquant.regression.predictor import NoMarkersError, Predictor, Prognosis, Recipe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_SHOWN = 10
_FAULTS = ("no neighbours; grow more trees", INCOMPLETE, "no features for this ID")
_NO_NEIGHBOURS, _INCOMPLETE, _UNMATCHED = 2, 3, 4
_WHEN_FEATURES = (
    "Give features= when predicting new rows from a forest that was grown on a matrix of features, "
    "and only then."
)


@dataclass(frozen=True, repr=False, eq=False)
class ForestResult(Predictor):
    """A forest that predicts from the Kaplan-Meier curve of each row's neighbours.

    Attributes:
        terms: Those of the formula, then the features.
        importance: Terms by taus.
        horizon: Where the check loss caps times and predictions.
        index: The labels of the fitted rows.
        matrix_id: The column of IDs, if the features came from a matrix of their own.
        growth: The options by which the trees were grown.
        preparation: How a new matrix is read, so that genotypes count the same alleles.
    """

    taus: Floats
    terms: tuple[str, ...]
    importance: Floats
    horizon: float
    time_label: str
    log_base: float | None
    errors: pd.DataFrame
    forest: Forest
    design: Design
    index: pd.Index
    matrix_id: str | None
    input_notes: tuple[str, ...]
    cohort: Cohort | None = None
    growth: dict[str, Any] | None = None
    preparation: Preparation = AS_STORED

    @property
    def title(self) -> str:
        return "Quantile forest"

    @property
    def fitted_taus(self) -> Floats:
        return self.taus

    @property
    def named(self) -> dict[str, str]:  # type: ignore[override]
        if self.cohort is not None:
            return self.cohort.named
        return {} if self.matrix_id is None else {"id": self.matrix_id}

    def table(self) -> pd.DataFrame:
        """How much shuffling each term raises a tree's check loss, by tau and then term.

        `importance` is in the units of time; `relative` divides it by the loss with no covariates.
        """
        count = len(self.terms)
        baseline = self.errors["baseline_loss"].to_numpy()
        return pd.DataFrame(
            {
                "tau": self.taus.repeat(count),
                "term": list(self.terms) * len(self.taus),
                "importance": self.importance.ravel("F"),
                "relative": (self.importance / np.where(baseline > 0, baseline, np.nan)).ravel("F"),
                "note": self.errors["note"].array.repeat(count),
            }
        )

    def top(self, k: int = 10) -> pd.DataFrame:
        """The rows of the table for the most important terms at each tau.

        Args:
            k: How many terms to keep at each tau.
        """
        ranked = self.table().sort_values(["tau", "importance"], ascending=[True, False])
        return ranked.groupby("tau").head(read_count("k", k, 1, 10**9)).reset_index(drop=True)

    def summary_table(self) -> pd.DataFrame:
        return self.top(_MOST_SHOWN)

    def out_of_bag_error(self) -> pd.DataFrame:
        """The check loss at each tau, that with no covariates, and the share that is explained."""
        return self.errors.copy()

    def notes(self) -> list[str]:
        explained = ", ".join(
            f"{row.note or format(row.explained, '.1%')} at tau {row.tau:g}"
            for row in self.errors.itertuples()
        )
        response = outcome_terms(self.design.formula.outcome).times[-1].label
        notes = [
            f"{len(self.forest.trees.seeds):,} trees, leaf size {self.forest.leaf_size:,}. "
            f"The check loss caps {response} at {format_number(self.horizon)}.",
            f"Share of the loss that the covariates explain, out of bag: {explained}.",
        ]
        if len(self.terms) > _MOST_SHOWN:
            notes.append(f"The best {_MOST_SHOWN} of {len(self.terms):,} terms are shown.")
        if len(self.forest.trees.nodes) == len(self.forest.trees.seeds):
            notes.append("No tree could split: there are too few rows or events for the leaf size.")
        return [*notes, *self.input_notes]

    def predict(
        self,
        new: Frame | None = None,
        taus: ArrayLike | None = None,
        *,
        features: Any = None,
        original_scale: bool = False,
    ) -> pd.DataFrame:
        """Percentiles of time, by row and then tau.

        Args:
            new: Rows of covariates. By default, the fitted rows, predicted out of bag.
            taus: Any percentiles. By default, those of the fit.
            features: The new rows' features, if the fitted ones came from a matrix.
            original_scale: If the formula takes the log of time, give times rather than logs.
        """
        shares = self.taus if taus is None else read_numbers("taus", taus)
        index, values, faults = self._read(new, features, read_taus(shares), ())
        if original_scale and self.log_base:
            values = self.log_base**values
        return _tidy(index, "tau", shares, values, faults, "not reached")

    def predict_survival(
        self, new: Frame | None, times: ArrayLike, *, features: Any = None
    ) -> pd.DataFrame:
        """Survival, by row and then time.

        Args:
            new: Rows of covariates, or None for the fitted rows, predicted out of bag.
            times: In the units of the data, even if the formula takes their log.
            features: The new rows' features, if the fitted ones came from a matrix.
        """
        points = read_numbers("times", times)
        index, values, faults = self._read(new, features, (), np.unique(points))
        return _tidy(index, "time", points, values, faults, "beyond the follow-up of similar rows")

    def plot(self, *, k: int = 15) -> "Figure":
        """The relative importance of the leading terms, with a panel for each tau.

        Args:
            k: How many terms to show, chosen by their highest importance at any tau.
        """
        from survquant.plots.importance import plot_importance

        table = self.table()
        table = table.assign(term=table["term"].map(self.naming.term))
        return plot_importance(table, read_count("k", k, 1, 100))

    def _read(
        self, new: Frame | None, matrix: Any, taus: ArrayLike, times: ArrayLike
    ) -> tuple[pd.Index, Floats, Ints]:
        if (matrix is not None) != (self.matrix_id is not None and new is not None):
            raise InputError(_WHEN_FEATURES)
        if new is not None:
            frame = as_frame(new)
            return frame.index, *self._read_new(frame, matrix, taus, times)
        forest, scaled = self.forest, self._to_scale(times)
        values, has_neighbours = forest.read(forest.data.ranks, forest.places, taus, scaled)
        return self.index, values, _NO_NEIGHBOURS * ~has_neighbours

    def _read_new(
        self,
        frame: pd.DataFrame,
        matrix: Any,
        taus: ArrayLike,
        times: ArrayLike,
        *,
        carry: bool = False,
    ) -> tuple[Floats, Ints]:
        forest = self.forest
        terms, extra = self.design.encode(frame).x, self._features(frame, matrix)
        x = np.zeros((len(forest.edges), len(frame)))
        x[: terms.shape[1]], x[terms.shape[1] :, extra.rows] = terms.T, extra.values
        ranks, scaled = encode(x.T, forest.edges), self._to_scale(times)
        values, has_neighbours = forest.read(ranks, None, taus, scaled, carry=carry)
        faults = np.full(len(frame), _UNMATCHED)
        faults[extra.rows] = _NO_NEIGHBOURS * ~has_neighbours[extra.rows]
        faults[np.isnan(terms).any(axis=1)] = _INCOMPLETE
        values[faults > 0] = np.nan
        return values, faults

    def _to_scale(self, times: ArrayLike) -> Floats:
        """Times as the formula measures them."""
        scaled = np.asarray(times, dtype=np.float64)
        if self.log_base:
            with np.errstate(divide="ignore"):
                scaled = np.log(np.maximum(scaled, 0)) / np.log(self.log_base)
        return with_rounding(scaled, self.forest.data.time)

    def _prognosis(
        self, new: pd.DataFrame, features: Any, times: Floats, taus: Floats
    ) -> Prognosis:
        """Without a matrix, the features are read from the columns of `new`."""
        if features is not None and self.matrix_id is None:
            raise NoMarkersError
        if features is None and self.matrix_id is not None and self._feature_names[0] not in new:
            raise InputError(_WHEN_FEATURES)
        values, faults = self._read_new(new, features, taus, times, carry=True)
        percentiles, survival = np.split(values[faults == 0], [len(taus)], axis=1)
        percentiles = self.log_base**percentiles if self.log_base else percentiles
        return Prognosis(faults == 0, survival, percentiles)

    def _own_cohort(self) -> Cohort:
        if self.cohort is None:
            raise InputError("This forest was stored without its patients. Grow it again.")
        return self.cohort

    def _own_rows(self) -> pd.DataFrame:
        """The fitted rows. The features come from their ranks, so no matrix is read again."""
        frame, forest, first = self._own_cohort().frame(), self.forest, len(self.design.names)
        values = decode(forest.data.ranks[first:, forest.places], forest.edges[first:])
        features = pd.DataFrame(values.T, frame.index, list(self._feature_names))
        return with_attrs_of(pd.concat([frame, features], axis=1), frame, features)

    def _recipe(self, features: Any) -> Recipe:
        options: dict[str, Any] = {"taus": self.taus, "features": list(self._feature_names)}
        options |= self.named | (self.growth or {})
        grow = partial(survquant.quantile_forest, self.formula, **options)
        return Recipe(self._own_rows(), grow, is_flexible=True)

    def _population(self, data: Frame | None) -> Population:
        if data is not None:
            return Population.of_data(data, self.design, self.named)
        own = Population.of_cohort(self._own_cohort(), np.empty(0))
        return replace(own, frame=self._own_rows().reset_index(drop=True))

    def _mean_curves(self, population: Population, settings: pd.DataFrame) -> list[Curve]:
        return point_curves(self, population, settings, self._own_cohort().outcome)

    @property
    def _feature_names(self) -> tuple[str, ...]:
        return self.terms[len(self.design.terms) :]

    def _features(self, frame: pd.DataFrame, matrix: Any) -> Features:
        names = self._feature_names
        if matrix is None:
            return from_columns(frame, names)
        return from_matrix(frame, matrix, self.matrix_id, names, self.preparation)


def _tidy(
    index: pd.Index, axis: str, asked: Floats, values: Floats, faults: Ints, otherwise: str
) -> pd.DataFrame:
    """The table of predictions. `values` has a column for each distinct point `asked`, rising."""
    reasons = np.maximum(faults[:, None], np.isnan(values))
    found = Predicted({"estimate": values}, reasons, ["", otherwise, *_FAULTS])
    return found.table({"row": index.to_flat_index()}, axis, np.unique(asked), asked)
