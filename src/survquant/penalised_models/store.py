"""Feature matrices held in memory, read once for every fold, penalty and resample."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from survquant.arrays import Floats, Ints, Singles
from survquant.data.arguments import as_names
from survquant.data.design_size import MAX_CELLS
from survquant.data.samples import SampleMatch, as_text
from survquant.errors import InputError, listing
from survquant.inference.parallel import parallel_map, with_progress
from survquant.io.features import FeatureSource, Loader, open_features
from survquant.io.genotypes.paths import genotype_paths
from survquant.io.transforms import AS_STORED, Preparation
from survquant.kernels.penalised.single_precision import moments

ByKind = str | Mapping[str, str] | None

ONE_KIND = "marker"
_LEAST_VARIANCE = 1e-13  # of values between 0 and 1, below which it is rounding error
_MOST_PICKLED_VALUES = 1_000_000


class Block(NamedTuple):
    """Some features by patients. A value is `lowest + unit * stored`, and NaN is a gap.

    Single precision halves the memory. With each feature shifted to start at 0 and scaled by a
    power of two, it keeps seven digits of the feature's range, and counts stay exact.
    """

    stored: Singles
    lowest: Floats
    unit: Floats
    has_gaps: bool


@dataclass(frozen=True, eq=False)
class Store:
    """The features of the patients who have every kind. Features are numbered across the kinds.

    Attributes:
        names: The features' names, for each kind.
        patients: Their IDs, sorted, so that nothing depends on the order of the data's rows.
        asked: The IDs that were looked for.
        source: What the user gave, from which other patients can be read.
        matches: For each kind, how its samples pair with the IDs that were looked for.
        preparations: The layer and transform of each kind.
    """

    names: dict[str, pa.Array]
    blocks: dict[str, list[Block]]
    patients: pa.Array
    asked: pa.Array
    source: Any
    keep: list[str] | None
    matches: dict[str, SampleMatch]
    preparations: dict[str, Preparation]

    def preparations_for(self, markers: Collection[str]) -> dict[str, Preparation]:
        """How a model of these markers must prepare each kind for new patients."""
        found = {}
        for kind in self.names:
            own = self.preparations.get(kind, AS_STORED)
            matrix = by_kind(self.source)[kind] if self.source is not None and markers else None
            if matrix is not None and (own.transform == "rank" or genotype_paths(matrix)):
                source = open_features(matrix, self.asked, preparation=own)
                found[kind] = source.preparation_for(markers)
            else:
                found[kind] = own.for_new_samples([])
        return found

    @cached_property
    def all_blocks(self) -> list[Block]:
        return [block for blocks in self.blocks.values() for block in blocks]

    @cached_property
    def starts(self) -> Ints:
        """The number of each block's first feature, and then how many there are in all."""
        return np.cumsum([0, *(len(block.stored) for block in self.all_blocks)])

    @cached_property
    def kinds(self) -> Ints:
        """Each feature's kind, as its place in `names`."""
        return np.repeat(np.arange(len(self.names)), [len(names) for names in self.names.values()])

    @cached_property
    def all_names(self) -> pa.Array:
        return pa.concat_arrays(list(self.names.values()))

    def only(self, kinds: Collection[str]) -> "Store":
        """Some of the kinds, for the same patients."""
        names, blocks = ({kind: part[kind] for kind in kinds} for part in (self.names, self.blocks))
        source = self.source is not None and {kind: by_kind(self.source)[kind] for kind in kinds}
        return replace(self, names=names, blocks=blocks, source=source or None)

    def recounted(self, recount: Callable[[SampleMatch], SampleMatch]) -> "Store":
        """The same features, with better reasons for the samples that were left out."""
        return replace(self, matches={kind: recount(one) for kind, one in self.matches.items()})

    def notes(self) -> list[str]:
        """How each kind was prepared, and who was left out."""
        return [
            f"{kind}: " * (kind != ONE_KIND) + note
            for kind, match in self.matches.items()
            for note in (*self.preparations.get(kind, AS_STORED).notes(), *match.notes())
        ]

    def covers(self, ids: pa.Array) -> bool:
        return bool(pc.all(pc.is_in(ids, self.asked)).as_py())

    def places(self, ids: pa.Array) -> Ints:
        """Each ID's place among the patients, or -1."""
        return pc.index_in(ids, self.patients).fill_null(-1).to_numpy().astype(np.int64)

    def stored(self, features: Ints, places: Ints) -> Singles:
        """As features by patients, the values as they are stored."""
        found = np.empty((len(features), len(self.patients)), np.float32)
        owners = np.searchsorted(self.starts, features, "right") - 1
        for owner in np.unique(owners):
            own = owners == owner
            found[own] = self.all_blocks[owner].stored[features[own] - self.starts[owner]]
        return found if self.is_everyone(places) else found.take(places, axis=1)

    def is_everyone(self, places: Ints) -> bool:
        return np.array_equal(places, np.arange(len(self.patients)))

    @cached_property
    def scaling(self) -> Floats:
        """Each feature's `lowest` and `unit`, as two rows."""
        return np.hstack([[block.lowest, block.unit] for block in self.all_blocks])

    def values(self, features: Ints, places: Ints) -> Floats:
        """As patients by features, the values in their own units."""
        lowest, unit = self.scaling[:, features]
        return lowest + unit * self.stored(features, places).T

    def for_pickle(self) -> Any:
        """The store if it is small, or else the paths that it was read from, or else None."""
        sources = list(by_kind(self.source).values())
        source = self.source if all(isinstance(one, str | PathLike) for one in sources) else None
        is_small = self.starts[-1] * len(self.patients) <= _MOST_PICKLED_VALUES
        return replace(self, source=source) if is_small else source


@dataclass(frozen=True, eq=False)
class Standardised:
    """The features as some training rows see them: gaps at their mean, and a variance of 1.

    Attributes:
        places: Each row's patient in the store.
        means: In the store's units, as are the inverse standard deviations in `inverses`. The
            inverse is 0 for a feature that does not vary in these rows, so it is never chosen.
    """

    store: Store
    places: Ints
    means: Singles
    inverses: Singles

    @classmethod
    def of(cls, store: Store, places: Ints, weights: Floats) -> "Standardised":
        shares = np.bincount(places, weights / weights.sum(), len(store.patients)).astype(
            np.float64
        )
        means, variances = np.empty((2, store.starts[-1]))
        for block, start, end in zip(
            store.all_blocks, store.starts, store.starts[1:], strict=False
        ):
            moments(block.stored, shares, means[start:end], variances[start:end])
        varies = variances > _LEAST_VARIANCE
        inverses = varies / np.sqrt(np.where(varies, variances, 1))
        return cls(store, places, means.astype(np.float32), inverses.astype(np.float32))

    def columns(self, features: Ints) -> Singles:
        """As features by rows."""
        columns = self.store.stored(features, self.places)
        columns -= self.means[features, None]
        columns *= self.inverses[features, None]
        columns[np.isnan(columns)] = 0
        return columns

    def in_units(self, features: Ints) -> tuple[Floats, Floats]:
        """The features' means and standard deviations, in their own units."""
        lowest, unit = self.store.scaling[:, features]
        return lowest + unit * self.means[features], unit / self.inverses[features]

    def largest_gradients(self, slopes: Floats, factors: Floats) -> Singles:
        """One pass over the features, for the loss's derivatives as penalties by steps by rows.

        Returns, as penalties by features, the largest absolute gradient over the steps, divided
        by the factor of the feature's kind.
        """
        store, (count, steps, rows) = self.store, slopes.shape
        by_patient = slopes.reshape(-1, rows)
        if not store.is_everyone(self.places):
            firsts = np.flatnonzero(np.diff(self.places, prepend=-1))
            totals = np.add.reduceat(by_patient, firsts, axis=1)
            by_patient = np.zeros((count * steps, len(store.patients)))
            by_patient[:, self.places[firsts]] = totals
        vectors, sums = by_patient.astype(np.float32), by_patient.sum(axis=1, keepdims=True)
        largest = np.zeros((count, store.starts[-1]), np.float32)
        for block, start, end in zip(
            store.all_blocks, store.starts, store.starts[1:], strict=False
        ):
            if np.isinf(factor := factors[store.kinds[start]]):
                continue
            values, means = block.stored, self.means[start:end]
            if block.has_gaps:
                values = np.where(np.isnan(values), means[:, None], values)
            products = np.abs((values @ vectors.T).T - sums.astype(np.float32) * means)
            scale = self.inverses[start:end] / np.float32(factor)
            largest[:, start:end] = products.reshape(count, steps, -1).max(axis=1) * scale
        return largest


def by_kind(features: Any) -> dict[str, Any]:
    """The matrices by kind. One that is given alone has the kind `ONE_KIND`."""
    if not isinstance(features, Mapping):
        return {ONE_KIND: features}
    if not features or not all(isinstance(kind, str) for kind in features):
        raise InputError(
            'Name each kind of features, as in {"expression": "rna.tsv", "methylation": betas}.'
        )
    return dict(features)


def read_preparations(features: Any, transform: ByKind, layer: ByKind) -> dict[str, Preparation]:
    """Each kind's layer and transform, from one for them all or a dict by kind."""
    kinds = features.preparations if isinstance(features, Store) else by_kind(features)
    each = [
        one if isinstance(one, Mapping) else dict.fromkeys(kinds, one) for one in (transform, layer)
    ]
    if features is not None and (unknown := {kind for one in each for kind in one} - set(kinds)):
        raise InputError(f"No features are of the kind {listing(unknown)}, only {listing(kinds)}.")
    return {kind: Preparation(each[0].get(kind), each[1].get(kind)) for kind in kinds}


def read_store(
    features: Any, ids: Any, keep: Collection[str] | None, preparations: dict[str, Preparation]
) -> Store:
    """Read the features of the patients with these IDs, which may be repeated."""
    ids, keep = as_text(ids), None if keep is None else as_names(keep)
    is_blank = pc.equal(ids, "")  # each row with no ID counts as a patient who is left out
    asked = pa.concat_arrays([ids.filter(pc.invert(is_blank)).unique(), ids.filter(is_blank)])
    if isinstance(features, Store):
        if features.covers(asked) and (keep, preparations) == (
            features.keep,
            features.preparations,
        ):
            return features
        features = features.source
    if features is None:
        raise InputError("This needs features that the model does not hold. Give features=.")
    sources = {
        kind: open_features(one, asked, keep=keep, preparation=preparations.get(kind, AS_STORED))
        for kind, one in by_kind(features).items()
    }
    shared = reduce(np.intersect1d, (source.match.rows for source in sources.values()))
    if not len(shared):
        raise InputError(f"No patient has all of {listing(sources)}. Leave a kind out.")
    order = pc.sort_indices(asked.take(shared)).to_numpy().astype(np.int64)
    names, blocks, room = {}, {}, MAX_CELLS // len(shared)
    for kind, source in sources.items():
        columns = np.searchsorted(source.match.rows, shared)[order]
        names[kind], blocks[kind] = _read_kind(source, columns, room)
        room -= len(names[kind])
    patients = asked.take(shared[order])
    matches = {kind: source.match for kind, source in sources.items()}
    return Store(names, blocks, patients, asked, features, keep, matches, preparations)


def _read_kind(source: FeatureSource, columns: Ints, room: int) -> tuple[pa.Array, list[Block]]:
    names, blocks, count = [pa.array([], pa.string())], [], 0
    chunks = parallel_map(partial(_pack, columns), source.chunks())
    for labels, block in with_progress(
        chunks, "Reading features", source.n_features, lambda chunk: len(chunk[0])
    ):
        count += len(labels)
        if max(count, source.n_features or 0) > room:
            raise InputError(
                f"A penalised model holds the features in memory, and the limit is {MAX_CELLS:,} "
                "values. Name fewer with keep=, chosen without looking at the outcome."
            )
        if len(labels):
            names.append(labels.cast(pa.string()))
            blocks.append(block)
    return pa.concat_arrays(names), blocks


def _pack(columns: Ints, load: Loader) -> tuple[pa.Array, Block]:
    names, values = load()
    if len(columns) < values.shape[1]:
        values, columns = values[:, columns], np.arange(len(columns))
    lowest, highest = values.min(axis=1), values.max(axis=1)
    if has_gaps := bool(np.isnan(lowest).any()):
        lowest, highest = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    if (endless := np.isinf(lowest) | np.isinf(highest)).any():
        raise InputError(
            f"Some features hold infinite values: {listing(names.filter(endless).to_pylist())}. "
            "The log of zero does that. Give the counts with transform='log1p', or leave those "
            "cells empty."
        )
    unit = np.ldexp(1.0, np.frexp(highest - lowest)[1])
    stored = np.empty_like(values, dtype=np.float32)
    np.divide(values - lowest[:, None], unit[:, None], out=stored, casting="same_kind")
    return names, Block(np.ascontiguousarray(stored).take(columns, axis=1), lowest, unit, has_gaps)
