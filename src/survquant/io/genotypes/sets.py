"""One or several files of genotypes, such as one for each chromosome, as a matrix of features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from survquant.arrays import Ints
from survquant.data.samples import find_samples
from survquant.errors import InputError
from survquant.io.genotypes.bgen_files import BgenFile, open_bgen
from survquant.io.genotypes.calls import Calls, Selection
from survquant.io.genotypes.paths import format_of
from survquant.io.genotypes.plink import open_bed, open_pgen
from survquant.io.genotypes.stretches import Blocks, GenotypeFile, refuse_empty, rows_per_block
from survquant.io.genotypes.vcf import open_vcf
from survquant.io.matrices.chunks import Chunk, Loader, Matrix
from survquant.io.transforms import Alleles

_COUNTED = "Each variant is the count of its effect_allele, from 0 to 2: ALT, or A1 in PLINK 1."
_NAMED_AT_ONCE = 1 << 16
_OPENERS: dict[str, Callable[[Path, pa.Array], tuple[GenotypeFile, pa.Array]]] = {
    "bed": open_bed,
    "pgen": open_pgen,
    "bgen": open_bgen,
    "vcf": open_vcf,
}


@dataclass(frozen=True, eq=False)
class Part:
    """Some variants, which can be read on any machine that has their file."""

    variants: pa.Table
    blocks: Blocks

    def read(self, people: Selection, least_carriers: int) -> Iterator[tuple[pa.Table, Calls]]:
        """Each block's variants with enough carriers, and their calls."""
        seen = 0
        for block in self.blocks() if len(self.variants) else ():
            for rows, calls in people.calls(block, least_carriers):
                variants = self.variants.take(seen + rows)
                variants = variants.append_column("frequency", pa.array(calls.mean / 2))
                yield variants.append_column("carriers", pa.array(calls.carriers)), calls
            seen += len(block)


@dataclass(frozen=True, eq=False)
class Genotypes:
    """Files of the same `samples` people. Calling it gives the loaders of a `Matrix`."""

    files: tuple[GenotypeFile, ...]
    samples: int

    def alleles(self, names: pa.Array) -> dict[str, Alleles]:
        """The counted allele and the other, of the variants that have these names."""
        columns = ["feature", "effect_allele", "other_allele"]
        found = (
            variants.filter(pc.is_in(variants["feature"], names)).select(columns).to_pylist()
            for file in self.files
            for variants, _ in file.stretches(_NAMED_AT_ONCE)
        )
        return {name: (own, other) for name, own, other in map(dict.values, chain(*found))}

    def select(self, samples: Ints) -> Selection:
        return Selection(samples, self.samples)

    def parts(self, size: int, keep: pa.Array | None, skip: int = 0) -> Iterator[Part]:
        """The variants named in `keep`, or all, from stretches of `size` after the first `skip`."""
        stretches = chain.from_iterable(file.stretches(size) for file in self.files)
        names = None if keep is None else frozenset(keep.to_pylist())
        for variants, take in islice(stretches, skip, None):
            rows = np.arange(len(variants))
            if names is not None:
                rows = rows[[name in names for name in variants["feature"].to_pylist()]]
            # Taking copies the rows, where a slice would pickle with all the others.
            yield Part(variants.take(rows), take(rows))

    def __call__(
        self, samples: Ints, keep: pa.Array | None = None, least_carriers: int = 0
    ) -> Iterator[Loader]:
        people = self.select(samples)
        for part in self.parts(rows_per_block(self.samples), keep):
            if len(part.variants):
                yield partial(_load, part, people, least_carriers)


def _load(part: Part, people: Selection, least_carriers: int) -> Chunk:
    names, values = [pa.array([], pa.string())], [np.empty((0, len(people.samples)))]
    for variants, calls in part.read(people, least_carriers):
        names += variants["feature"].chunks
        values.append(calls.dense(people.columns))
    return pa.concat_arrays(names), values[1] if len(values) == 2 else np.concatenate(values)


def open_genotypes(paths: list[Path], ids: pa.Array) -> Matrix:
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A file of genotypes is named twice. Name each once.")
    paths = list(map(refuse_empty, paths))
    first, samples = _OPENERS[format_of(paths[0])](paths[0], ids)
    find_samples([samples], ids)
    files = [first]
    for path in paths[1:]:
        file, own = _OPENERS[format_of(path)](path, ids)
        if not own.equals(samples):
            raise InputError(
                f"{path.name!r} ({len(own):,} samples) and {paths[0].name!r} ({len(samples):,}) do "
                "not list the same samples in the same order. Screen them separately."
            )
        files.append(file)
    counts = [file.count for file in files]
    total = None if None in counts else sum(filter(None, counts))
    bgen = dict.fromkeys(file.note() for file in files if isinstance(file, BgenFile))
    return Matrix(samples, total, Genotypes(tuple(files), len(samples)), notes=(_COUNTED, *bgen))
