"""Feature matrices, from a frame or a file, matched to a cohort and cut into chunks."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from survquant.data.arguments import as_names
from survquant.data.samples import SampleMatch, as_text, match_samples
from survquant.errors import InputError
from survquant.io.annotation import read_annotation
from survquant.io.files.opening import in_natural_order, local_path, reading
from survquant.io.genotypes.paths import genotype_paths
from survquant.io.matrices.annotated import (
    holds_anndata,
    is_anndata,
    open_anndata,
    open_anndata_file,
)
from survquant.io.matrices.chunks import Chunk, Loader, Matrix
from survquant.io.matrices.frames import open_frame
from survquant.io.matrices.labelled_arrays import Labelled, open_labelled
from survquant.io.matrices.text import open_text
from survquant.io.matrices.zarr import open_zarr
from survquant.io.tables import file_kind, read_table
from survquant.io.transforms import AS_STORED, Preparation

if TYPE_CHECKING:
    from survquant.io.genotypes.sets import Genotypes

__all__ = ["FeatureSource", "Loader", "SampleMatch", "open_features", "read_annotation"]


@dataclass(frozen=True)
class FeatureSource:
    """The features of a cohort's patients.

    Attributes:
        match: Which of the cohort's rows have features, and what was left out.
        n_features: How many features the chunks hold, or None if only reading them will tell.
        least_carriers: Features with fewer carriers than this are left out.
    """

    match: SampleMatch
    n_features: int | None
    _matrix: Matrix = field(repr=False)
    _keep: pa.Array | None = field(repr=False)
    least_carriers: int = 0
    preparation: Preparation = AS_STORED

    @property
    def files(self) -> list[Path]:
        """The files and folders that loaders open, wherever they run."""
        if (genotypes := self.genotypes) is not None:
            return [path for file in genotypes.files for path in file.paths]
        return list(self._matrix.files)

    def notes(self) -> list[str]:
        """What the features' numbers are, and which features were left out."""
        few = f"Features with fewer than {self.least_carriers:,} carriers are left out."
        return [*self.preparation.notes(), *self._matrix.notes, *[few] * bool(self.least_carriers)]

    def preparation_for(self, names: Collection[str]) -> Preparation:
        """How a model that was fitted to these features must prepare them for new samples."""
        if self.genotypes is not None:
            alleles = self.genotypes.alleles(as_text(list(names)))
            return replace(self.preparation, fitted=True, alleles=alleles)
        raw = replace(self, _keep=as_text(list(names)), preparation=AS_STORED)
        return self.preparation.for_new_samples(raw.chunks())

    @property
    def keep(self) -> pa.Array | None:
        return self._keep

    @property
    def genotypes(self) -> "Genotypes | None":
        """The files of genotypes, if that is what the features are."""
        loaders: Any = self._matrix.loaders
        return loaders if hasattr(loaders, "parts") else None

    def chunks(self) -> Iterator[Loader]:
        """Picklable calls, in the features' order, that each do the work of reading one chunk.

        A call returns an Arrow array of names and an array of doubles, features by `match.rows`,
        with NaN for missing values. That array may be empty, or a read-only view with any strides.
        """
        if self.genotypes is not None:  # these choose variants before they unpack them
            swapped = self._swapped(self.genotypes)
            for load in self.genotypes(self.match.samples, self._keep, self.least_carriers):
                yield partial(_load_swapped, load, swapped) if len(swapped) else load
            return
        for load in self._matrix.loaders(self.match.samples):
            load = load if self._keep is None else partial(_load_kept, load, self._keep)
            if self.least_carriers:
                load = partial(_load_carried, load, self.least_carriers)
            yield partial(self.preparation.read, load) if self.preparation.transform else load

    def _swapped(self, genotypes: "Genotypes") -> pa.Array:
        fitted = self.preparation.alleles
        found = genotypes.alleles(as_text(list(fitted))) if fitted else {}
        return as_text(self.preparation.swapped(found))


def open_features(
    source: Any,
    sample_ids: Any,
    *,
    keep: Collection[Any] | None = None,
    min_carriers: int = 0,
    preparation: Preparation = AS_STORED,
) -> FeatureSource:
    """Open a feature matrix of either orientation and match its samples to a cohort.

    Args:
        source: A pandas, Polars or Arrow frame, an AnnData, a `labelled` matrix, or the path of
            delimited text, a GEO series matrix, a Parquet file, a folder of them, a Zarr group or
            an AnnData. Or files of genotypes, or features that are already open.
        sample_ids: The ID of each row of the cohort.
        keep: The names of the features to read. By default, all are.
        min_carriers: Leave out the features with fewer carriers among the matched samples.
        preparation: The layer to read, and the transform of the chunks.
    """
    ids = as_text(sample_ids)
    if isinstance(source, FeatureSource):
        matrix = source._matrix
    else:
        matrix = _open_annotated(source, ids, preparation) or _open(source, ids, preparation)
    match = match_samples(matrix.samples, ids)
    count = matrix.n_features if keep is None and not min_carriers else None
    names = None if keep is None else as_text(as_names(keep))
    return FeatureSource(match, count, matrix, names, min_carriers, preparation)


def _open_annotated(source: Any, ids: pa.Array, preparation: Preparation) -> Matrix | None:
    """The matrix if the source is AnnData, which alone has layers."""
    layer = preparation.layer
    if is_anndata(source):
        return open_anndata(source, ids, layer)
    if isinstance(source, str | PathLike) and holds_anndata(Path(source).expanduser()):
        return open_anndata_file(local_path(source), ids, layer)
    if layer is not None and not preparation.fitted:
        raise InputError(f"Only an AnnData has layers. Leave out the layer {layer!r}.")
    return None


def _open(source: Any, ids: pa.Array, preparation: Preparation) -> Matrix:
    if isinstance(source, Labelled):
        return open_labelled(source, ids)
    if isinstance(source, pd.DataFrame):
        return open_frame(source, ids)
    if hasattr(source, "__arrow_c_stream__"):
        return open_frame(pa.table(source).to_pandas(split_blocks=True), ids)
    if hasattr(source, "shape"):
        raise InputError(
            "The features must be a data frame labelled with sample IDs, or a path. Give an array "
            "or a sparse matrix as survquant.labelled(matrix, rows=sample_ids, columns=names)."
        )
    if paths := genotype_paths(source):
        if preparation.transform is not None:
            raise InputError("Genotypes are counts of an allele. Leave transform out.")
        from survquant.io.genotypes.sets import open_genotypes  # loads numba

        return open_genotypes(paths, ids)
    path = local_path(source)
    with reading(path):
        kind = "folder" if path.is_dir() else file_kind(path)
        if kind == "text":
            return open_text(path, ids)
        parts = _parquet_parts(path) if kind == "folder" else []
        if parts or kind == "parquet":
            from survquant.io.matrices import parquet  # slow to import

            return parquet.open_parts(parts, ids) if parts else parquet.open_parquet(path, ids)
        if kind == "folder":
            return open_zarr(path, ids)
    return open_frame(read_table(path).reset_index(drop=True), ids)


def _parquet_parts(folder: Path) -> list[Path]:
    """The Parquet files in a folder and its partitions, with part 2 before part 10."""
    found = [*folder.glob("*"), *folder.glob("*=*/**/*")]
    parts = [p for p in found if p.suffix in (".parquet", ".pq") and p.name[0] not in "._"]
    return in_natural_order(parts)


def _load_kept(load: Loader, keep: pa.Array) -> Chunk:
    names, values = load()
    kept = pc.is_in(names, keep).to_numpy(zero_copy_only=False)
    return names.filter(kept), values[kept]


def _load_swapped(load: Loader, swapped: pa.Array) -> Chunk:
    names, counts = load()
    is_swapped = pc.is_in(names, swapped).to_numpy(zero_copy_only=False)
    return names, np.where(is_swapped[:, None], 2 - counts, counts)


def _load_carried(load: Loader, least: int) -> Chunk:
    """A carrier is a sample away from the feature's least or greatest value, whichever is commoner.

    That is one with the rarer allele of a genotype, with a mutation, or with a count above zero.
    """
    names, values = load()
    ends = (end.reduce(values, axis=1, keepdims=True) for end in (np.fmin, np.fmax))
    others = np.maximum(*(np.count_nonzero(values == end, axis=1) for end in ends))
    kept = np.count_nonzero(~np.isnan(values), axis=1) - others >= least
    return names.filter(kept), values[kept]
