"""PLINK 1 (.bed) and PLINK 2 (.pgen) files, from which any stretch can be read on its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from survquant.arrays import Ints, Singles
from survquant.errors import InputError, import_extra
from survquant.io.files.opening import reading
from survquant.io.genotypes.plink_lists import read_samples, read_variants
from survquant.io.genotypes.stretches import (
    Blocks,
    Stretch,
    beside,
    cut_short,
    rows_per_block,
)
from survquant.io.matrices.chunks import ranges
from survquant.kernels.genotype_calls import PER_WORD, Words

_BED_START = b"\x6c\x1b\x01"
_BLOCK_CALLS = 1 << 25
_PROBED = 200


@dataclass(frozen=True, eq=False)
class PlinkFile:
    """The genotypes, their list of variants and their list of `samples` people.

    The list of variants is read again in each pass, since ten million would take 0.4 GB to hold.

    Attributes:
        sites: The number of lines in that list.
        further: The site of each alternate allele after a site's first.
    """

    paths: tuple[Path, ...]
    samples: int
    sites: int
    further: Ints

    @property
    def count(self) -> int:
        return self.sites + len(self.further)

    def stretches(self, size: int) -> Iterator[Stretch]:
        for variants in read_variants(self.paths[1]):
            for span in ranges(len(variants), size):
                part = variants[span]
                yield Stretch(part.drop_columns(["site", "allele"]), partial(self.take, part))

    def take(self, part: pa.Table, rows: Ints) -> Blocks:
        sites, alleles = (
            part[name].to_numpy()[rows].astype(np.int64) for name in ("site", "allele")
        )
        if self.paths[0].suffix.lower() == ".bed":
            return partial(_read_bed, self.paths[0], self.samples, sites)
        return partial(_read_pgen, self, sites, alleles)


def open_bed(path: Path, ids: pa.Array) -> tuple[PlinkFile, pa.Array]:
    file, samples = _open(path, beside(path, ".bim"), beside(path, ".fam"), ids)
    with reading(path), path.open("rb") as stream:
        if stream.read(3) != _BED_START:
            raise InputError(
                f"{path.name!r} is not a PLINK 1 file with a row for each variant. If it is from "
                "PLINK 0.99 or earlier, write it again with plink2 --make-bed."
            )
    size, expected = path.stat().st_size, 3 + file.sites * -(-len(samples) // 4)
    if size != expected:
        raise _misfit(file, f"They need {expected:,} bytes, and it has {size:,}.")
    _check_last_samples(file)
    return file, samples


def open_pgen(path: Path, ids: pa.Array) -> tuple[PlinkFile, pa.Array]:
    lists = beside(path, ".pvar", ".pvar.zst", ".bim"), beside(path, ".psam", ".fam")
    file, samples = _open(path, *lists, ids)
    try:
        with _pgen_reader(file) as reader:
            reader.read_dosages(file.sites - 1, np.empty(len(samples), np.float32))
    except RuntimeError as error:
        said = error.args[0].decode() if isinstance(error.args[0], bytes) else str(error)
        said = said.replace(str(path), path.name).strip(" .\n")
        raise _misfit(file, f"PLINK's reader says {said[:200]!r}.") from error
    return file, samples


def _open(path: Path, variants: Path, people: Path, ids: pa.Array) -> tuple[PlinkFile, pa.Array]:
    samples = read_samples(people, ids)
    rows, further = 0, []
    for part in read_variants(variants):
        rows += len(part)
        further += part["site"].to_numpy()[part["allele"].to_numpy() > 1].tolist()
    sites = rows - len(further), np.array(further, np.int64)
    return PlinkFile((path, variants, people), len(samples), *sites), samples


def _misfit(file: PlinkFile, evidence: str) -> InputError:
    genotypes, variants, people = (repr(path.name) for path in file.paths)
    return InputError(
        f"{genotypes} does not fit the {file.samples:,} samples of {people} and the "
        f"{file.sites:,} variants of {variants}. {evidence} A file is cut short, or a list was "
        "edited or belongs to other genotypes. Copy all three again."
    )


def _check_last_samples(file: PlinkFile) -> None:
    """A .bed has four samples to a byte, so its size cannot show a list that is wrong by three.

    The spare bits after the file's last sample are zero. So the list is too short if any bit is set
    after its last sample. It is too long if that sample's bits are zero at every variant probed:
    zero is also the code for two counted alleles, but few people before that sample have it.
    """
    sites = np.unique(np.linspace(0, file.sites - 1, _PROBED).astype(np.int64))
    width, last = -(-file.samples // 4), 2 * ((file.samples - 1) % 4)
    with reading(file.paths[0]):
        rows = np.memmap(file.paths[0], np.uint8, "r", 3, (file.sites, width))
        ends = np.array(rows[sites, -2:])
    if (ends[:, -1] >> last > 3).any():
        raise _misfit(file, "It has genotypes after the last sample.")
    if len(sites) == _PROBED and not (ends[:, -1] >> last).any() and (ends[:, 0] > 63).mean() > 0.5:
        raise _misfit(file, "It has no genotypes for the last sample.")


def _read_bed(path: Path, samples: int, sites: Ints) -> Iterator[Words]:
    """The calls as they are stored, with each row padded to whole words.

    The libraries for this format unpack the calls, which takes longer than testing them.
    """
    width = -(-samples // 4)
    with reading(path), path.open("rb") as stream:
        for span in ranges(len(sites), rows_per_block(samples, _BLOCK_CALLS)):
            block = np.empty((span.stop - span.start, -(-samples // PER_WORD)), np.uint64)
            rows = block.view(np.uint8)[:, :width]
            for run in np.split(sites[span], np.flatnonzero(np.diff(sites[span]) != 1) + 1):
                stream.seek(3 + int(run[0]) * width)
                if len(content := stream.read(len(run) * width)) < len(run) * width:
                    raise cut_short(path)
                rows[: len(run)] = np.frombuffer(content, np.uint8).reshape(-1, width)
                rows = rows[len(run) :]
            yield block


def _pgen_reader(file: PlinkFile) -> Any:
    offsets = None
    if len(file.further):
        alleles = 2 + np.bincount(file.further, minlength=file.sites)
        offsets = np.append(0, np.cumsum(alleles)).astype(np.uintp)
    reader = import_extra("pgenlib", "genotypes").PgenReader
    return reader(bytes(file.paths[0]), file.samples, file.sites, allele_idx_offsets=offsets)


def _read_pgen(file: PlinkFile, sites: Ints, alleles: Ints) -> Iterator[Singles]:
    with reading(file.paths[0]), _pgen_reader(file) as reader:
        for span in ranges(len(sites), rows_per_block(file.samples)):
            block = np.empty((span.stop - span.start, file.samples), np.float32)
            reader.read_dosages_list(sites[span].astype(np.uint32), block)
            for at in np.flatnonzero(alleles[span] > 1):
                reader.read_dosages(sites[span][at], block[at], alleles[span][at])
            yield block
