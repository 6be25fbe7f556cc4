"""Logs, ranks and M-values of features, taken as each chunk is read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from survquant.arrays import Bools, Floats
from survquant.errors import InputError, check_choice
from survquant.io.matrices.chunks import Chunk, Loader
from survquant.io.saved_models import saveable

# Arrays and sequencing cannot tell a beta value from 0 or 1 within this, an M-value of ±10.
_LEAST_BETA = 0.001

TRANSFORMS = {
    "log": "natural logs",
    "log2": "logs to base 2",
    "log1p": "natural logs of 1 + x",
    "rank": "ranks, scaled to lie between 0 and 1",
    "m-value": f"M-values, with beta values held from {_LEAST_BETA} to {1 - _LEAST_BETA}",
}

# The points halfway between a feature's distinct values, and the rank of each interval they make.
Steps = tuple[Floats, Floats]
# A variant's counted allele, and its other one.
Alleles = tuple[str, str]


@saveable
@dataclass(frozen=True)
class Preparation:
    """Which numbers of a matrix are the features, and how they are transformed.

    Whatever is fitted to features keeps this, and gives it to `open_features` ever after.

    Attributes:
        layer: The layer to read from an AnnData.
        fitted: Whether this is for a model's new samples, which need not come as an AnnData.
        steps: Once a model is fitted, each marker's ranks in its cohort, so that a new patient's
            rank does not depend on who else is new. It is None for a name that features share.
        alleles: Once a model is fitted to genotypes, those of each of its variants. Another file
            may count the other allele, as PLINK 1.9 does wherever that is the rarer.
    """

    transform: str | None = None
    layer: str | None = None
    fitted: bool = False
    steps: dict[str, Steps | None] | None = None
    alleles: dict[str, Alleles] | None = None

    def __post_init__(self) -> None:
        if self.transform is not None:
            check_choice("transform", self.transform, TRANSFORMS)

    def notes(self) -> list[str]:
        layer = [] if self.layer is None else [f"The features are the layer {self.layer!r}."]
        if self.transform is None:
            return layer
        return [*layer, f"The features are taken as {TRANSFORMS[self.transform]}."]

    def read(self, load: Loader) -> Chunk:
        """A chunk, transformed."""
        names, values = load()
        if self.transform is None or not len(names):
            return names, values
        if self.transform == "rank":
            return names, unit_ranks(values) if self.steps is None else self._placed(names, values)
        if self.transform == "m-value":
            remedy = "Give beta values, which run from 0 to 1, or leave transform out."
            _refuse((values < 0) | (values > 1), names, values, "M-value", remedy)
            odds = values.clip(_LEAST_BETA, 1 - _LEAST_BETA)
            odds /= 1 - odds
            return names, np.log2(odds, out=odds)
        if not values.min() > 0:  # which is also true if a value is missing
            _refuse(values < 0, names, values, "log", "If these are logs, leave transform out.")
            if self.transform != "log1p":
                _refuse(values == 0, names, values, "log", 'Use transform="log1p".')
        return names, getattr(np, self.transform)(values)

    def for_new_samples(self, raw: Iterable[Loader]) -> "Preparation":
        """What a fitted model keeps, given its markers untransformed. Only ranks read those."""
        if self.transform != "rank":
            return replace(self, fitted=True)
        steps: dict[str, Steps | None] = {}
        for names, values in (load() for load in raw):
            for name, row in zip(names.to_pylist(), values, strict=True):
                steps[name] = None if name in steps else _steps(row)
        return replace(self, fitted=True, steps=steps)

    def swapped(self, found: Mapping[str, Alleles]) -> list[str]:
        """Those of a model's variants whose other allele is the one that new genotypes count."""
        own = self.alleles or {}
        differing = [name for name in own if name in found and found[name] != own[name]]
        for name in differing:
            if found[name][::-1] != own[name]:
                raise InputError(
                    f"The variant {name!r} has the alleles {' and '.join(found[name])} here, but "
                    f"had {' and '.join(own[name])} where the model was fitted. Give genotypes of "
                    "the same genome build and strand."
                )
        return differing

    def _placed(self, names: pa.Array, values: Floats) -> Floats:
        assert self.steps is not None
        ranks = np.full(values.shape, np.nan)
        for at, name in enumerate(names.to_pylist()):
            if name not in self.steps:
                continue
            if (steps := self.steps[name]) is None:
                raise InputError(
                    f"Several features are named {name!r}, so new samples cannot be ranked. Give "
                    "each a name of its own, and fit again."
                )
            present = ~np.isnan(values[at])
            ranks[at, present] = steps[1][steps[0].searchsorted(values[at, present])]
        return ranks


AS_STORED = Preparation()


def unit_ranks(values: np.ndarray) -> Floats:
    """(r − ½) / n among the samples that have a value. Ties share their mean rank."""
    from survquant.kernels.screen.mid_ranks import pack_keys, rank_sorted_keys  # loads numba

    ranks, keys = np.array(values, np.float64, order="C"), np.empty(values.shape, np.int64)
    pack_keys(ranks, keys)
    keys.sort(axis=1)
    rank_sorted_keys(ranks, keys, ranks)
    ranks += 1
    ranks /= 2
    return ranks


def _steps(values: Floats) -> Steps:
    distinct, first = np.unique(values[~np.isnan(values)], return_index=True)
    ranks = unit_ranks(values[None])[0][~np.isnan(values)][first]
    distinct = np.nan_to_num(distinct) / 2
    return distinct[:-1] + distinct[1:], ranks if len(ranks) else np.array([np.nan])


def _refuse(faulty: Bools, names: pa.Array, values: Floats, what: str, remedy: str) -> None:
    if faulty.any():
        feature, sample = np.argwhere(faulty)[0]
        raise InputError(
            f"The feature {names[int(feature)].as_py()!r} holds {values[feature, sample]:g}, which "
            f"has no {what}. {remedy}"
        )
