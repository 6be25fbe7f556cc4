"""Feature matrices in AnnData: an object, an .h5ad file or a Zarr store."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from survquant.arrays import Ints
from survquant.data.samples import as_text, find_samples, share_known
from survquant.errors import InputError, import_extra, listing
from survquant.io.files.opening import reading
from survquant.io.matrices.chunks import Loader, Matrix
from survquant.io.matrices.labelled_arrays import read_array


def is_anndata(source: Any) -> bool:
    return hasattr(source, "obs_names") and hasattr(source, "layers")


def holds_anndata(path: Path) -> bool:
    return path.suffix.lower() == ".h5ad" or all((path / part).is_dir() for part in ("obs", "var"))


def open_anndata(data: Any, ids: pa.Array, layer: str | None) -> Matrix:
    """Find the samples of an AnnData object, which may be backed."""
    own = data.X if layer is None or layer not in data.layers else None
    key = _choose(layer, data.layers, has_own=own is not None, has_raw=data.raw is not None)
    if key == "X":
        values, names = own, data.var_names
    elif key == "raw/X":
        values, names = data.raw.X, data.raw.var_names
    else:
        values, names = data.layers[layer], data.var_names
    samples, axis, features = _find(data.obs, names, ids)
    return Matrix(samples, len(features), partial(read_array, values, axis, features))


def open_anndata_file(path: Path, ids: pa.Array, layer: str | None) -> Matrix:
    """The same for a file, of which only the labels are read now."""
    read = import_extra("anndata", "anndata").io.read_elem
    with _opened(path) as root:
        if "obs" not in root or "var" not in root:
            raise InputError(f"{path.name!r} is not AnnData, since it has no obs or no var.")
        key = _choose(layer, root.get("layers", ()), has_own="X" in root, has_raw="raw/X" in root)
        obs, var = read(root["obs"]), read(root["raw/var" if key == "raw/X" else "var"])
    samples, axis, features = _find(obs, var.index, ids)
    return Matrix(samples, len(features), partial(_from_file, path, key, axis, features))


def _choose(layer: str | None, layers: Iterable[str], *, has_own: bool, has_raw: bool) -> str:
    """Where a layer is in a file. "raw" stands for `.raw`, unless a layer has that name."""
    keys = {"X": "X"} if has_own else {}
    keys |= {"raw": "raw/X"} if has_raw else {}
    keys |= {name: f"layers/{name}" for name in layers if name is not None}
    if (key := keys.get("X" if layer is None else layer)) is not None:
        return key
    choice = f"Give one of {listing(keys)} as layer." if keys else "It holds no numbers."
    raise InputError(f"The AnnData has no {'X' if layer is None else f'layer {layer!r}'}. {choice}")


def _find(obs: pd.DataFrame, var_names: pd.Index, ids: pa.Array) -> tuple[pa.Array, int, pa.Array]:
    """The samples' IDs, their axis and the features' names.

    The IDs are looked for in a column of `obs` only if neither axis has them.
    """
    axes = [as_text(obs.index), as_text(var_names)]
    # AnnData numbers its rows as text when it is given no names, and those are not IDs.
    numbered = [labels.equals(as_text(range(len(labels)))) for labels in axes]
    named = [labels[:0] if plain else labels for labels, plain in zip(axes, numbered, strict=True)]
    if any(share_known(labels, ids) for labels in named):
        axis = find_samples(named, ids)
        return axes[axis], axis, axes[1 - axis]
    columns = {name: as_text(obs[name]) for name in obs if obs[name].is_unique}
    holders = [name for name, labels in columns.items() if share_known(labels, ids) > 0.5]
    if len(holders) > 1:
        raise InputError(
            f"In obs, {listing(holders)} all match the IDs. Make the right one obs_names."
        )
    if holders:
        return columns[holders[0]], 0, axes[1]
    if numbered[0] and not (len(ids) == len(obs) and share_known(axes[0], ids) == 1):
        raise InputError("The AnnData has no sample IDs that match. Put them in its obs_names.")
    return axes[find_samples(axes[:1], ids)], 0, axes[1]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with reading(path):
        if path.is_dir():
            zarr = import_extra("zarr", "anndata")
            yield zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")
        else:
            with import_extra("h5py", "anndata").File(path, "r") as file:
                yield file


def _from_file(path: Path, key: str, axis: int, names: pa.Array, samples: Ints) -> Iterator[Loader]:
    """anndata's own backed mode would load every layer into memory, so only this one is opened."""
    anndata = import_extra("anndata", "anndata")
    with _opened(path) as root:
        values = root[key] if hasattr(root[key], "shape") else anndata.io.sparse_dataset(root[key])
        yield from read_array(values, axis, names, samples)
