"""The result of `propensity_weights`, for one table or for each of several imputations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

import survquant
from survquant.arrays import Floats
from survquant.confounding.balance import BALANCED, balance_table, effective_sizes
from survquant.confounding.dropout import allow_for_dropout
from survquant.data.columns import Factor, Frame
from survquant.data.estimated_weights import EstimatedWeights, Matched, WeightedRows
from survquant.data.who_was_analysed import Sample
from survquant.errors import InputError
from survquant.inference.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SAME_IMPUTATIONS = "Give the model the imputations that the weights came from, as its data."


@dataclass(frozen=True, eq=False)
class WeightedTable:
    """The propensity model of one table.

    Attributes:
        treatment: The name of the groups' column.
        population: Whom the groups are made to resemble, in words.
        confounders: The model's standardised columns, by subjects.
        chances: Each subject's chance of each group, as groups by subjects.
        differences: The `standardised_differences`.
    """

    sample: Sample
    rows: WeightedRows
    treatment: str
    population: str
    groups: Factor
    confounders: Floats
    chances: Floats
    differences: dict[str, Floats]

    def sizes(self) -> Floats:
        """By group: the subjects, the effective size, and the total and the largest weight."""
        codes, weights = self.groups.codes, self.rows.by_subject
        largest = np.zeros(len(self.groups.levels))
        np.maximum.at(largest, codes, weights)
        totals = np.bincount(codes, weights)
        return np.array([np.bincount(codes), effective_sizes(codes, weights), totals, largest])


@dataclass(frozen=True, repr=False, eq=False)
class PropensityWeights(Result, EstimatedWeights):
    """Weights under which every group resembles one population. Pass it as `sampling_weights=`.

    With imputations, each has its own weights, and the tables give their means.

    Attributes:
        options: The options of the call.
    """

    options: dict[str, Any]
    _tables: tuple[WeightedTable, ...]
    _is_imputed: bool
    _remarks: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, formula: str, options: dict[str, Any], tables: Sequence[WeightedTable], imputed: bool
    ) -> Self:
        sizes = np.mean([np.bincount(one.groups.codes) for one in tables], axis=0).round(1)
        counts = zip(tables[0].groups.levels, sizes, strict=True)
        label = ", ".join(f"{level}: {size:,.15g}" for level, size in counts)
        made = cls(
            formula, replace(tables[0].sample, event_label=label), options, tuple(tables), imputed
        )
        source = (
            f"Propensity weights from {formula} make each group resemble {tables[0].population}. "
            f"The effective sample size is {made.effective_sample_size:,.0f}."
        )
        return replace(made, _remarks=(source, *made._cautions()))

    @property
    def title(self) -> str:
        return "Propensity weights" + f" in {len(self._tables)} imputations" * self._is_imputed

    @property
    def weights(self) -> Any:
        """A series with each row's weight, or NaN. With imputations, a column for each."""
        each = [one.rows.by_row(one.rows.by_subject) for one in self._tables]
        index = self._tables[0].rows.index
        if self._is_imputed:
            return pd.DataFrame(np.transpose(each), index)
        return pd.Series(each[0], index, name="weight")

    @property
    def scores(self) -> pd.DataFrame:
        """Each row's fitted chance of being in each group."""
        chances = np.mean([one.rows.by_row(one.chances) for one in self._tables], axis=0)
        first = self._tables[0]
        return pd.DataFrame(chances.T, first.rows.index, list(first.groups.levels))

    @property
    def effective_sample_size(self) -> float:
        """The sum over the groups of how many equally weighted subjects would be as precise."""
        return float(np.mean([one.sizes()[1].sum() for one in self._tables]))

    def table(self) -> pd.DataFrame:
        """Each group's subjects, effective size, and total and largest weight."""
        sizes = np.mean([one.sizes() for one in self._tables], axis=0)
        names = "subjects", "effective_size", "total_weight", "largest_weight"
        columns = dict(zip(names, sizes, strict=True))
        return pd.DataFrame({"group": self._tables[0].groups.levels, **columns})

    def balance(self) -> pd.DataFrame:
        """The standardised difference of each covariate, `before` and `after` weighting."""
        return balance_table(self._differences(), self._tables[0].groups.levels)

    def _differences(self) -> dict[str, Floats]:
        by_term: dict[str, list[Floats]] = {}
        for one in self._tables:
            for term, gaps in one.differences.items():
                by_term.setdefault(term, []).append(gaps)
        return {term: np.add.reduce(each) / len(each) for term, each in by_term.items()}

    def notes(self) -> list[str]:
        before, after = self.balance()[["before", "after"]].abs().max()
        return [
            f"Each group is weighted to resemble {self._tables[0].population}.",
            f"The largest standardised difference is {before:.2f} before and {after:.2f} after.",
            *self._remarks[1:],
        ]

    def _cautions(self) -> list[str]:
        differences = self._differences()
        gaps = np.nan_to_num(np.abs([after for _, after in differences.values()])).max(axis=1)
        if gaps.max() <= BALANCED:
            return []
        other = ', or use target="overlap"' * (self.options["target"] != "overlap")
        return [
            f"The weights leave {list(differences)[gaps.argmax()]} unbalanced, with a standardised "
            f"difference of {gaps.max():.2f}. Add splines or interactions to their formula{other}."
        ]

    def plot(self) -> "Figure":
        """The balance of each covariate, beside the overlap of the groups' propensity scores."""
        from survquant.plots.balance_and_overlap import plot_weighting

        first, tables = self._tables[0], self._tables
        chances = np.hstack([one.chances for one in tables])
        naming, balance = self.naming, self.balance()
        return plot_weighting(
            balance.assign(term=balance["term"].map(naming.coefficient)),
            pd.DataFrame(chances.T, columns=list(map(naming.group, first.groups.levels))),
            np.concatenate([one.groups.codes for one in tables]),
            np.concatenate([one.rows.by_subject for one in tables]),
            naming.groups(),
            BALANCED,
        )

    def refit(self, data: Frame) -> "PropensityWeights":
        """The same kind of weights, estimated from other data."""
        return survquant.propensity_weights(self.formula, data, **self.options)

    def for_imputation(self, imputation: int) -> Self:
        """The weights for one completed table, counted from 0."""
        if not self._is_imputed:
            return self
        if imputation >= len(self._tables):
            raise InputError(f"The weights are for {len(self._tables)} tables. {_SAME_IMPUTATIONS}")
        return replace(self, _tables=(self._tables[imputation],), _is_imputed=False)

    def match(self, frame: pd.DataFrame) -> Matched:
        if self._is_imputed:
            raise InputError(f"The weights differ between imputations. {_SAME_IMPUTATIONS}")
        (table,) = self._tables
        subjects = table.rows.subjects_in(frame)
        with_dropout = partial(allow_for_dropout, table.groups.codes, table.confounders, subjects)
        return Matched(
            table.rows, frame, subjects, self._remarks, with_dropout, self.options["where"]
        )
