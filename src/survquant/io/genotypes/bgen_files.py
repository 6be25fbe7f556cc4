"""BGEN files. With a .bgi index each stretch is read on its own, and otherwise all in turn.

The other formats count the alternate allele, but BGEN does not say which that is. UK Biobank and
QCTOOL write it second, and PLINK 2 by default writes it first. A file keeps to one order, and the
alternate allele is the rarer at most variants, so the frequencies tell which order that is.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from survquant.arrays import Ints, Singles
from survquant.data.samples import as_text, share_known
from survquant.errors import InputError, import_extra
from survquant.io.files.opening import reading
from survquant.io.genotypes.stretches import (
    Blocks,
    Stretch,
    beside,
    cut_short,
    describe,
    held,
    rows_per_block,
    sample_ids,
)
from survquant.io.matrices.chunks import ranges

# A variant's chromosome, its position, and the byte at which it begins.
Place = tuple[str, int, int]
# The order of the alleles is judged from at least this many variants, spread over the file.
_FEWEST_PROBED = 64


@dataclass(frozen=True)
class BgenFile:
    """`counted` is 0 if each variant's first allele is counted, and 1 if its second is."""

    paths: tuple[Path, ...]
    samples: int
    count: int
    indexed: bool
    counted: int

    def stretches(self, size: int) -> Iterator[Stretch]:
        path = self.paths[0]
        size = size if self.indexed else min(size, rows_per_block(self.samples))
        with reading(path), _reader(path) as reader:
            every = islice(reader, self.count)
            while variants := list(islice(every, size)):
                fields = (_fields(variant, self.counted) for variant in variants)
                described = describe(*zip(*fields, strict=True))
                yield Stretch(described, partial(self._take, variants))

    def _take(self, variants: list[Any], rows: Ints) -> Blocks:
        chosen = [variants[row] for row in rows]
        variants.clear()
        if self.indexed:
            places = [(one.chrom, one.pos, one.fileoffset) for one in chosen]
            return partial(_read_indexed, self.paths[0], self.samples, self.counted, places)
        with reading(self.paths[0]):
            return partial(held, _dosages(chosen, self.samples, self.counted))

    def note(self) -> str:
        return (
            "BGEN does not say which allele is ALT. It is taken to be the "
            f"{('first', 'second')[self.counted]}, which is the rarer on average in the file."
        )


def open_bgen(path: Path, ids: pa.Array) -> tuple[BgenFile, pa.Array]:
    """The samples are those of a .sample file beside it, unless its own list matches more IDs."""
    with reading(path), _reader(path) as reader:
        header = reader.header
        lists = [as_text(reader.samples)] if header.has_sample_ids else []
    paths = [path]
    if not lists or path.with_suffix(".sample").exists():
        paths.append(beside(path, ".sample"))
        lists.insert(0, _read_samples(paths[1], ids))
        if len(lists[0]) != header.nsamples:
            raise InputError(
                f"{path.name!r} has {header.nsamples:,} samples, but {paths[1].name!r} lists "
                f"{len(lists[0]):,}. Use the list that came with it, unedited."
            )
    indexed = path.with_name(f"{path.name}.bgi").exists()
    # The file's own list cannot have been reordered, so it wins a tie.
    samples = max(reversed(lists), key=lambda labels: share_known(labels, ids))
    counted = _survey(path, header.nsamples, header.nvariants)
    return BgenFile(tuple(paths), header.nsamples, header.nvariants, indexed, counted), samples


def _survey(path: Path, samples: int, count: int) -> int:
    """Check every variant's heading, and find which of the two alleles is the rarer on average.

    Few variants are unpacked, so this is quick, and a fault near the end is not found after hours.
    """
    step, size = max(count // max(rows_per_block(samples), _FEWEST_PROBED), 1), path.stat().st_size
    excess, seen = 0.0, 0  # the copies of the second allele beyond one for each person
    with reading(path), _reader(path) as reader:
        for seen, variant in enumerate(islice(reader, count), 1):
            if variant.next_variant_offset > size:
                raise cut_short(path)
            if len(variant.alleles) != 2:
                raise InputError(
                    f"{_name(variant)!r} in {path.name!r} has {len(variant.alleles)} alleles, and "
                    "BGEN must have two. Split such variants, or leave them out with plink2 "
                    "--import-max-alleles 2."
                )
            if seen % step == 0:
                excess += np.nansum(_dosages([variant], samples, 1) - 1, dtype=np.float64)
    if seen < count:
        raise cut_short(path)
    return int(excess <= 0)


def _reader(path: Path) -> Any:
    return import_extra("bgen", "genotypes").BgenReader(path, delay_parsing=True)


def _read_samples(path: Path, ids: pa.Array) -> pa.Array:
    with reading(path):
        table = pd.read_csv(path, sep=r"\s+", dtype=str, na_filter=False, skiprows=[1])
    if "ID_2" in table:
        return sample_ids(table.iloc[:, 0], table["ID_2"], ids)
    return as_text(table.iloc[:, 0])


def _name(variant: Any) -> str:
    return variant.varid if variant.rsid in ("", ".") else variant.rsid


def _fields(variant: Any, counted: int) -> tuple[str, str, int, str, str]:
    alleles = variant.alleles
    return _name(variant), variant.chrom, variant.pos, alleles[counted], alleles[1 - counted]


def _dosages(variants: list[Any], samples: int, counted: int) -> Singles:
    """The expected count of the first or second allele, with a haploid call counted twice."""
    block = np.empty((len(variants), samples), np.float32)
    for row in block:
        variant = variants.pop(0)  # each keeps its unpacked bytes for as long as it lives
        row[:] = variant.alt_dosage
        if ((ploidy := variant.ploidy) != 2).any():
            row *= 2 / np.where(ploidy > 0, ploidy, np.nan)
    return block if counted else np.subtract(2, block, out=block)


def _read_indexed(path: Path, samples: int, counted: int, places: list[Place]) -> Iterator[Singles]:
    with reading(path), _reader(path) as reader:
        for span in ranges(len(places), rows_per_block(samples)):
            variants = [_find(reader, path, *place) for place in places[span]]
            yield _dosages(variants, samples, counted)


def _find(reader: Any, path: Path, chromosome: str, position: int, start: int) -> Any:
    for variant in reader.fetch(chromosome, position, position):
        if variant.fileoffset == start:
            return variant
    raise InputError(f"The index of {path.name!r} is of another file. Run bgenix -index again.")
