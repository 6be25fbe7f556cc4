"""A screen's chosen features as columns of its data, and the regression that is fitted to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.data.formula import parse_formula
from survquant.data.missing_codes import mark_checked
from survquant.errors import InputError
from survquant.inference.resampling import DEFAULT_REPLICATES
from survquant.regression.fitted_regression import Regression
from survquant.screening.added_terms import unused_name, with_terms
from survquant.screening.inputs import ScreenInputs

MOST_LEVELS = 3


@dataclass(frozen=True)
class Markers:
    """A screen whose data also hold some features, in the columns that `names` gives.

    Attributes:
        labels: Each of those columns' name in the matrix, which a formula may be unable to spell.
    """

    inputs: ScreenInputs
    names: Mapping[int, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)

    def including(self, positions: Ints) -> "Markers":
        """A copy that also holds the features at `positions`."""
        new = [position for position in dict.fromkeys(positions) if position not in self.names]
        if not new:
            return self
        return self.holding(new, *self.inputs.fetch(np.array(new)))

    def holding(self, new: Sequence[int], labels: Sequence[str], values: Floats) -> "Markers":
        """A copy that also holds these features, whose names and values are already read."""
        data, names = self.inputs.data, dict(self.names)
        taken = {*data, *self.inputs.cohort.design.names}
        for position, label in zip(new, labels, strict=True):
            names[position] = unused_name(label, taken)
            taken.add(names[position])
        columns = pd.DataFrame(values.T, columns=[names[position] for position in new])
        data = pd.concat([data.reset_index(drop=True), columns], axis=1)
        data.attrs = self.inputs.data.attrs
        mark_checked(data, data.columns)  # a count of 999 is a count, as it was in the screen
        known = {**self.labels, **dict(zip(columns, labels, strict=True))}
        return Markers(replace(self.inputs, data=data), names, known)

    def values(self, markers: Ints) -> Floats:
        return self.inputs.data[[self.names[marker] for marker in markers]].to_numpy(float).T

    def called(self, markers: Ints) -> Floats:
        """The values, with any genotype's dosage rounded to a count of alleles."""
        source, values = self.inputs.source, self.values(markers)
        return values.round() if source is not None and source.genotypes is not None else values

    def are_counts(self, markers: Ints) -> bool:
        """Whether all have two or three values, as genotypes and mutations do."""
        return all(map(has_few_values, self.called(markers)))

    def units(self, markers: Sequence[int]) -> Floats:
        """The rise in each marker, such as one SD, that the screen's hazard ratio was for."""
        method: Any = self.inputs.prepare()
        return method.units(self.values(np.array(markers)))

    def adjusted_for(self, markers: Sequence[int]) -> ScreenInputs:
        columns = [self.names[marker] for marker in markers]
        return replace(self.inputs, formula=with_terms(self.inputs.formula, columns))

    def estimable(self, markers: Sequence[int], rows: Ints) -> list[int]:
        """The markers, best first, without any that adds nothing to those before it."""
        if self._can_fit(markers, rows):
            return list(markers)
        kept: list[int] = []
        for marker in markers:
            kept += [marker] * self._can_fit([*kept, marker], rows)
        return kept

    def _can_fit(self, markers: Sequence[int], rows: Ints) -> bool:
        try:
            return bool(self.adjusted_for(markers).cohort_of(rows).outcome.event.any())
        except InputError:
            return False

    def test(self, marker: int, others: Sequence[int], rows: Ints, tau: float | None) -> float:
        """The screen's test of a marker given the others, which is 1 where it cannot be made.

        The screens' tests stay accurate far into the tail, where Wald's do not.
        """
        inputs = self.adjusted_for(others)
        if tau is not None:
            inputs = replace(inputs, method="quantile-score", options={"taus": np.array([tau])})
        try:
            cohort = inputs.cohort_of(rows)
            method = replace(inputs, cohort=cohort).prepare()
        except InputError:
            return 1.0
        values = self.values(np.array([marker]))[:, rows[cohort.rows]]
        return float(np.fmin(method(values).p_value[0, 0], 1.0))


def has_few_values(values: Floats) -> bool:
    return len(np.unique(values[~np.isnan(values)])) <= MOST_LEVELS


def fit_model(
    inputs: ScreenInputs, tau: float | None, seed: int, replicates: int = DEFAULT_REPLICATES
) -> Regression:
    """The regression that matches a screen's method, on its formula and data."""
    import survquant as sq  # each model loads its own kernels, so only the one in use is imported

    if tau is not None:
        return sq.quantile_regression(
            inputs.formula, inputs.data, taus=[tau], seed=seed, replicates=replicates
        )
    options: dict[str, Any] = dict(inputs.weights)
    if inputs.options.get("cause") is not None:
        options |= {name: inputs.options[name] for name in ("cause", "censored")}
        return sq.fine_gray(inputs.formula, inputs.data, **options)
    if inputs.method == "cox" or not parse_formula(inputs.formula).terms:  # no term to weight
        return sq.cox(inputs.formula, inputs.data, **options)
    options["weighting"] = inputs.options["weighting"]
    return sq.weighted_cox(inputs.formula, inputs.data, **options)
