"""A cohort matched to its features, from which any share of the patients can be fitted."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from survquant.arrays import Bools, Floats, Ints
from survquant.data.cohort import Cohort, read_cohort
from survquant.data.columns import Frame, as_frame, series
from survquant.data.samples import as_text
from survquant.data.selection import select
from survquant.errors import InputError, listing
from survquant.io.transforms import Preparation
from survquant.penalised_models.families import CoxFamily, Family, QuantileFamily
from survquant.penalised_models.kept_markers import Markers
from survquant.penalised_models.path import Path
from survquant.penalised_models.store import Standardised, Store, read_store
from survquant.regression.validation.splits import Deck


@dataclass(frozen=True, eq=False)
class Training:
    """A model's loss and its features.

    Attributes:
        places: For each row of `family`, the patient's place in the store.
        units: For each of those rows, the patient or cluster that is held out whole.
    """

    family: Family
    store: Store
    places: Ints
    units: Ints
    l1_ratio: float

    def path(self, kept: Bools | bool = True) -> Path:
        """The path of the rows that are kept. Only they fill gaps and scale the features."""
        weights = self.family.weights * kept
        view = Standardised.of(self.store, self.places, weights)
        problem, is_cox = self.family.problem(weights), isinstance(self.family, CoxFamily)
        return Path(problem, view, self.l1_ratio, may_diverge=is_cox)

    @cached_property
    def deck(self) -> Deck:
        """The units to draw at random. A row with a frequency weight is held out whole."""
        has_event = np.bincount(self.units, self.family.event) > 0
        return Deck(self.units, np.ones(len(has_event)), has_event)

    def halves(self, count: int, seed: int) -> list[Bools]:
        """Random halves that share the events equally, each followed by the other half."""
        return [held == 0 for held in islice(self.deck.deal(2, count, seed), count)]

    def markers(self, view: Standardised, features: Ints) -> Markers:
        cohort = self.family.cohort
        return Markers.of(view, features, {*cohort.design.names, *(cohort.columns or ())})

    def values(self, features: Ints) -> Floats:
        """Some features' values, for the cohort's rows in the data's order."""
        return self.store.values(features, self.places[np.argsort(self.family.order)])


def read_training(
    formula: str,
    data: Frame,
    features: Any,
    *,
    model: str,
    taus: Floats | None,
    l1_ratio: float,
    keep: Collection[str] | None,
    preparations: dict[str, Preparation],
    where: str | None,
    units: Mapping[str, Any],
) -> Training:
    """Match the patients to their features, drop the incomplete rows and sort the rest by ID."""
    selection = select(whole := as_frame(data), where)
    ids = as_text(series(selection.frame, units["id"]))
    store = read_store(features, ids, keep, preparations)
    if where is not None:
        store = store.recounted(lambda match: match.after(selection, series(whole, units["id"])))
    places = store.places(ids)
    needs = (CoxFamily if model == "cox" else QuantileFamily).needs
    cohort = read_cohort(formula, selection.frame[places >= 0], needs, **units)
    cohort = replace(cohort, sample=cohort.sample.after(selection))
    if not cohort.outcome.event.any():
        raise InputError("None of the patients with features has an event. Check the event column.")
    _refuse_outcome_as_feature(cohort, store.all_names)
    places = places[places >= 0][cohort.rows]
    order = np.lexsort((cohort.outcome.time, places))
    family = CoxFamily(cohort, order) if model == "cox" else QuantileFamily(cohort, order, taus)
    assert cohort.clusters is not None
    return Training(family, store, places[order], pd.factorize(cohort.clusters[order])[0], l1_ratio)


def _refuse_outcome_as_feature(cohort: Cohort, names: pa.Array) -> None:
    assert cohort.design.formula.outcome is not None
    outcome = as_text(cohort.spellings(cohort.design.formula.outcome.columns))
    if len(shared := names.filter(pc.is_in(names, outcome))):
        raise InputError(
            f"The features include the outcome's {listing(shared.to_pylist())}, which would "
            "predict itself. Drop that from the features, or name the others with keep=."
        )
