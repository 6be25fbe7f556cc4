"""A cohort matched to its features, kept so that they can be read again."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

import survquant
from survquant.arrays import Floats, Ints
from survquant.data.cohort import Cohort, read_cohort
from survquant.data.columns import Frame, as_frame, as_written, series
from survquant.data.double_counting import refuse_several_endpoints
from survquant.data.formula import parse_formula
from survquant.data.missing_codes import mark_checked
from survquant.errors import InputError
from survquant.inference.parallel import with_progress
from survquant.io.features import FeatureSource, Loader, SampleMatch, open_features
from survquant.io.matrices.annotated import is_anndata
from survquant.io.matrices.labelled_arrays import Labelled
from survquant.io.transforms import AS_STORED, Preparation
from survquant.screening.catalogue import METHODS
from survquant.screening.executors import run_tasks
from survquant.screening.method import Method, Values

Answer = TypeVar("Answer")

_MOST_PICKLED_VALUES = 1_000_000
CHANGED = "The features are not those that were screened. Run the screen again."


@dataclass(frozen=True, eq=False)
class ScreenInputs:
    """All that a screen starts from. A large frame of features is left out of its pickle.

    Attributes:
        options: The keywords of the method's `prepare`.
        weights: The keyword that names the case weights, if there are any.
        data: The columns in use, for the matched and complete rows, in the chunks' order.
        match: Which samples were matched, before incomplete rows were dropped.
        held: How many feature values are held in memory, which is 0 for a file.
        names: The features' names, once a pass has read them.
        clinical: The user's whole table, and the places in it of the rows of `data`. A pickle
            leaves it out, as it may hold columns that identify patients.
    """

    formula: str
    method: str
    options: Mapping[str, Any]
    weights: Mapping[str, str]
    id: str
    keep: Collection[str] | None
    data: pd.DataFrame
    cohort: Cohort
    match: SampleMatch
    source: FeatureSource | None
    held: int
    executor: Any = None
    names: pa.Array | None = None
    min_carriers: int = 0
    clinical: tuple[pd.DataFrame, Ints] | None = None
    preparation: Preparation = AS_STORED

    def __getstate__(self) -> dict[str, Any]:
        source = self.source if self.held <= _MOST_PICKLED_VALUES else None
        return vars(self) | {"source": source, "executor": None, "clinical": None}

    @property
    def features(self) -> FeatureSource:
        """The `source`, which a pickle may have left out."""
        if self.source is None:
            raise InputError(
                "A saved result does not hold a large frame of features. Give it again: features=."
            )
        return self.source

    @property
    def count(self) -> int | None:
        """How many features there are, unless only reading them will tell."""
        if self.names is not None:
            return len(self.names)
        return None if self.source is None else self.source.n_features

    def patients(self) -> pd.DataFrame:
        """The rows of `data`, with all the user's columns unless a pickle has dropped them."""
        return self.data if self.clinical is None else self.clinical[0].iloc[self.clinical[1]]

    def cohort_of(self, rows: Ints) -> Cohort:
        return _read_cohort(
            self.formula, self.data.iloc[rows], self.method, self.options, self.weights
        )

    def prepare(self, rows: Ints | None = None) -> Method:
        """The method for the whole cohort, or for some rows, to be called on `values[:, rows]`."""
        cohort = self.cohort if rows is None else self.cohort_of(rows)
        return METHODS[self.method].module.prepare(cohort, **self.options)

    def reopened(self, features: Any, executor: Any) -> "ScreenInputs":
        """These inputs for a further pass, with the features given again unless None."""
        if features is None:
            return replace(self, executor=executor)
        source = open_features(
            features,
            self.data[self.id],
            keep=self.keep,
            min_carriers=self.min_carriers,
            preparation=self.preparation,
        )
        if len(source.match.rows) < len(self.data):
            raise InputError(CHANGED)
        return replace(self, source=source, held=_held(features), executor=executor)

    def screen_again(self, data: Frame | None, formula: str | None, **changes: Any) -> Any:
        """The result of the same screen, with other patients, other covariates or other options."""
        source = changes.pop("features") if "features" in changes else self.features
        if "layer" in changes and source is self.source:
            raise InputError("To read another layer, give the AnnData again as features=.")
        options: dict[str, Any] = {"id": self.id, "method": self.method, "keep": self.keep}
        options |= {"transform": self.preparation.transform, "layer": self.preparation.layer}
        options |= {"min_carriers": self.min_carriers, **self.weights}
        taken = METHODS.get(changes.get("method", ""), METHODS[self.method]).options
        options |= {name: to for name, to in self.options.items() if name in taken}
        rows = self.patients() if data is None else data
        result = survquant.screen(formula or self.formula, rows, source, **options | changes)
        held = self.held if source is self.source else result.inputs.held
        return replace(result, inputs=replace(result.inputs, held=held))

    def scan(
        self, function: Callable[[Values], Answer], label: str
    ) -> Iterator[tuple[pa.Array, Answer]]:
        """Read the features once, yielding each chunk's names and the function of its values."""
        return self._pass(function, label, self.executor)

    def fetch(self, positions: Ints) -> tuple[list[str], Floats]:
        """The names and values of the features at these positions."""
        if self.features.genotypes and self.names is not None:
            # Variants can be read by name, without unpacking all those before them.
            wanted = self.names.take(positions)
            named = np.flatnonzero(pc.is_in(self.names, wanted))
            source = replace(self.features, n_features=None, _keep=wanted)
            few = replace(self, source=source, names=self.names.take(named))
            return few._fetch(np.searchsorted(named, positions))
        return self._fetch(positions)

    def _fetch(self, positions: Ints) -> tuple[list[str], Floats]:
        found, values, seen = [""] * len(positions), np.empty((len(positions), len(self.data))), 0
        for names, chunk in self._pass(np.asarray, "Reading features", None):
            for at in np.flatnonzero((positions >= seen) & (positions < seen + len(names))):
                place = int(positions[at] - seen)
                found[at], values[at] = names[place].as_py(), chunk[place]
            seen += len(names)
            if seen > positions.max(initial=-1):
                break
        return found, values

    def _pass(
        self, function: Callable[[Values], Answer], label: str, executor: Any
    ) -> Iterator[tuple[pa.Array, Answer]]:
        tasks = (partial(_apply, function, load) for load in self.features.chunks())
        seen = 0
        answers = run_tasks(tasks, executor, files=self.features.files)
        for names, answer in with_progress(answers, label, self.count, lambda step: len(step[0])):
            if self.names is not None and not names.equals(self.names.slice(seen, len(names))):
                raise InputError(CHANGED)
            seen += len(names)
            if len(names):
                yield names, answer
        if self.count not in (None, seen):
            raise InputError(CHANGED)


def read_inputs(
    formula: str,
    data: Frame,
    features: Any,
    *,
    id: str,
    method: str,
    options: Mapping[str, Any],
    weights: Mapping[str, str],
    keep: Collection[str] | None,
    min_carriers: int = 0,
    preparation: Preparation = AS_STORED,
) -> ScreenInputs:
    """Match the samples by ID, then drop the patients whose clinical values are incomplete."""
    frame = as_frame(data)
    if isinstance(features, pd.DataFrame):
        features = features.copy(deep=False)  # later edits to the caller's frame stay out
    refuse_several_endpoints(frame, id=id)
    source = open_features(
        features, series(frame, id), keep=keep, min_carriers=min_carriers, preparation=preparation
    )
    match = source.match
    cohort = _read_cohort(formula, frame.iloc[match.rows], method, options, weights)
    complete = replace(match, rows=match.rows[cohort.rows], samples=match.samples[cohort.rows])
    parsed = parse_formula(formula)
    outcome = () if parsed.outcome is None else parsed.outcome.columns
    names = [id, *outcome, *parsed.columns, *weights.values()]
    frame = as_written(frame, names)
    return ScreenInputs(
        *(formula, method, options, weights, id, keep),
        data=mark_checked(frame.iloc[complete.rows, frame.columns.isin(names)], names),
        cohort=cohort,
        match=match,
        source=replace(source, match=complete),
        held=_held(features),
        min_carriers=min_carriers,
        clinical=(frame.copy(deep=False), complete.rows),
        preparation=preparation,
    )


def _held(features: Any) -> int:
    """An AnnData or a labelled array counts as large, since it may hold an open file."""
    if is_anndata(features) or isinstance(features, Labelled):
        return _MOST_PICKLED_VALUES + 1
    return int(np.prod(getattr(features, "shape", 0)))


def _read_cohort(
    formula: str, data: Frame, method: str, options: Mapping[str, Any], weights: Mapping[str, Any]
) -> Cohort:
    """With competing risks, the cohort's events are those of the cause that is screened."""
    needs, cause = METHODS[method].module.NEEDS, options.get("cause")
    if cause is None:
        return read_cohort(formula, data, needs, **weights)
    from survquant.hazards.study import select_cause  # loads the Cox models

    needs = replace(needs, name="A Fine-Gray screen", outcomes=("right",))
    cohort = read_cohort(formula, data, needs, censored=options["censored"], **weights)
    event, sample = select_cause(cohort, cause)
    return replace(cohort, outcome=replace(cohort.outcome, event=event), sample=sample)


def _apply(function: Callable[[Values], Any], load: Loader) -> tuple[pa.Array, Any]:
    names, values = load()
    return names, function(values) if len(names) else None
