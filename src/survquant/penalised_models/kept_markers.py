"""The markers of a fitted model, and how to find them for new patients."""

import ast
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from survquant.arrays import Bools, Floats, Ints
from survquant.data.columns import as_numbers, refuse_rows, series, values_of
from survquant.data.design import Design, Term
from survquant.data.formula import Expression
from survquant.data.samples import as_text
from survquant.errors import InputError, listing
from survquant.io.saved_models import saveable
from survquant.io.transforms import AS_STORED, Preparation
from survquant.penalised_models.store import ONE_KIND, Standardised, Store, by_kind, read_store
from survquant.regression.new_values import NewValues
from survquant.screening.added_terms import unused_name


@saveable
@dataclass(frozen=True, eq=False)
class Markers:
    """Some features, with their means and standard deviations in the training rows.

    Attributes:
        terms: Their names in tables. A name that is already in use has its kind added.
        names: Their names in their matrices.
        repeats: A matrix may use a name twice. Row 0 has each marker's place among the features of
            its name, and row 1 their number.
        means: They also stand in for missing values.
        preparations: In a fitted model, the layer and transform of each kind for new patients.
    """

    terms: list[str]
    kinds: list[str]
    names: list[str]
    repeats: Ints
    means: Floats
    deviations: Floats
    preparations: dict[str, Preparation] = field(default_factory=dict)

    @classmethod
    def of(cls, view: Standardised, features: Ints, taken: Collection[str]) -> "Markers":
        """`taken` has the names that the formula uses."""
        store, labels = view.store, list(view.store.names)
        names = store.all_names.take(features).to_pylist()
        kinds = [labels[kind] for kind in store.kinds[features]]
        places, used = _namesakes(store, names), set(taken)
        sharing = Counter(name for _, name in places)
        terms, repeats = [], np.zeros((2, len(features)), np.int64)
        for at, (feature, kind, name) in enumerate(zip(features, kinds, names, strict=True)):
            same = places[kind, name]
            repeats[:, at] = same.index(feature), len(same)
            term = f"{name} ({kind})" if sharing[name] > 1 or name in taken else name
            term += f" ({repeats[0, at] + 1} of {len(same)})" * (len(same) > 1)
            terms.append(unused_name(term, used))
            used.add(terms[-1])
        return cls(terms, kinds, names, repeats, *view.in_units(features))

    def __len__(self) -> int:
        return len(self.terms)

    def __getitem__(self, kept: Ints) -> "Markers":
        terms, kinds, names = (
            [part[at] for at in kept] for part in (self.terms, self.kinds, self.names)
        )
        return Markers(
            terms, kinds, names, self.repeats[:, kept], self.means[kept], self.deviations[kept]
        )

    def beside(self, design: Design) -> Design:
        """The formula's design, with a column for each marker after its own."""
        variables = [Expression(term, ast.Name(term, ast.Load())) for term in self.terms]
        terms = [
            Term(variable.label, (variable,), (range(1),), range(at, at + 1))
            for at, variable in enumerate(variables, len(design.names))
        ]
        products = (*design.formula.terms, *(term.variables for term in terms))
        return replace(
            design,
            formula=replace(design.formula, terms=products),
            names=(*design.names, *self.terms),
            terms=(*design.terms, *terms),
        )

    def find(self, new: pd.DataFrame, features: Any, id: str) -> NewValues:
        """The new rows' markers: in their columns, in `features`, or as already found."""
        if isinstance(features, NewValues):
            return features
        if not len(self):
            values = np.empty((len(new), 0))
        elif features is None:
            values = self._in_columns(new)
        elif id not in new.columns:
            raise InputError(f"The new rows need the column {id!r}, to match them to the features.")
        elif isinstance(features, Store):  # held-out rows, which are treated as the fitted ones
            return self._filled(*self._in_store(features, as_text(series(new, id))))
        else:
            if any(self.preparations.get(kind, AS_STORED).steps == {} for kind in self.kinds):
                raise InputError(
                    "This model was refitted without the values behind its ranks, so it cannot "
                    "rank new patients. Give features= to refit."
                )
            ids = as_text(series(new, id))
            store = read_store(self._matrices(features), ids, self.names, self.preparations)
            values = self._in_store(store, ids)[0]
        gaps = np.isnan(values)
        known = np.count_nonzero(~gaps, axis=1) > 0
        if known.any():
            self._refuse_absent(gaps.all(axis=0), "have no value of")
        return self._filled(values, known)

    def _filled(self, values: Floats, known: Bools) -> NewValues:
        gaps = np.isnan(values)
        values = np.where(gaps & known[:, None], self.means, values)
        kinds = None if set(self.kinds) == {ONE_KIND} else self.kinds
        return NewValues(values, gaps, self.means, self.deviations, kinds)

    def _matrices(self, features: Any) -> dict[str, Any]:
        given, kinds = by_kind(features), list(dict.fromkeys(self.kinds))
        if len(kinds) == len(given) == 1 and ONE_KIND in (*kinds, *given):
            return {kinds[0]: next(iter(given.values()))}
        if absent := [kind for kind in kinds if kind not in given]:
            raise InputError(
                f"The model has markers of the kind {listing(absent)}. Give features= a matrix for "
                f"each of {listing(kinds)}, by name, as when it was fitted."
            )
        return {kind: given[kind] for kind in kinds}

    def _in_columns(self, new: pd.DataFrame) -> Floats:
        labels = dict(zip(as_text(new.columns).to_pylist(), new.columns, strict=True))
        self._refuse_absent([term not in labels for term in self.terms], "lack")
        values = np.empty((len(new), len(self)), order="F")
        for at, term in enumerate(self.terms):
            values[:, at] = as_numbers(values_of(series(new, labels[term]), term), term, new.index)
            refuse_rows(np.isinf(values[:, at]), new.index, f"{term!r} is infinite", "Correct it.")
        return values

    def _in_store(self, store: Store, ids: pa.Array) -> tuple[Floats, np.ndarray]:
        """The values, and which IDs the store has."""
        places = _namesakes(store, self.names)
        found = [places.get(key, []) for key in zip(self.kinds, self.names, strict=True)]
        self._refuse_absent([not same for same in found], "lack")
        for name, same, count in zip(self.names, found, self.repeats[1], strict=True):
            if len(same) != count:
                raise InputError(
                    f"The name {name!r} belongs to {len(same)} of the new features and to {count} "
                    "of the fitted ones. Give each feature a name of its own."
                )
        features = np.array([same[at] for same, at in zip(found, self.repeats[0], strict=True)])
        rows = store.places(ids)
        values = store.values(features, rows)
        values[rows < 0] = np.nan
        return values, rows >= 0

    def _refuse_absent(self, absent: Any, verb: str) -> None:
        if names := [term for term, is_absent in zip(self.terms, absent, strict=True) if is_absent]:
            raise InputError(
                f"The new data {verb} {len(names)} of the model's {len(self)} markers: "
                f"{listing(names)}. Give them as columns or in features=. If they were not "
                "measured, fit again with keep= naming the features that both cohorts have."
            )


def _namesakes(store: Store, names: list[str]) -> dict[tuple[str, str], list[int]]:
    """The numbers of the features with these names, by kind and name."""
    is_named = pc.is_in(store.all_names, pa.array(names, pa.string()))
    features, kinds = np.flatnonzero(is_named.to_numpy(zero_copy_only=False)), list(store.names)
    places: dict[tuple[str, str], list[int]] = {}
    for feature, name in zip(features, store.all_names.take(features).to_pylist(), strict=True):
        places.setdefault((kinds[store.kinds[feature]], name), []).append(int(feature))
    return places
