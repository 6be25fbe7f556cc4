"""The interface that the readers of genotypes share: a file is cut into stretches of variants."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from survquant.arrays import Ints, Singles
from survquant.data.samples import as_text, share_known
from survquant.errors import InputError

# A picklable call that reads some variants, a block at a time. A block has a row for each variant,
# of PLINK 1's packed calls or of single-precision dosages, for all the file's samples.
Blocks = Callable[[], Iterator[Any]]

# A block of dosages holds about this many.
BLOCK_DOSAGES = 1 << 22


class Stretch(NamedTuple):
    """Consecutive variants, from `describe`. `take` must be called before the next is asked for."""

    variants: pa.Table
    take: Callable[[Ints], Blocks]


class GenotypeFile(Protocol):
    """An opened file, which pickles and holds no handle."""

    @property
    def paths(self) -> tuple[Path, ...]:
        """The file, and then those beside it that it needs."""

    @property
    def count(self) -> int | None:
        """How many variants it has, unless only reading them will tell."""

    def stretches(self, size: int) -> Iterator[Stretch]:
        """Its variants in order, at most `size` at a time."""


def describe(names: Any, chromosomes: Any, positions: Any, counted: Any, other: Any) -> pa.Table:
    """The columns that name variants. One without an ID is called chromosome:position:REF:ALT."""
    names, chromosomes, counted, other = map(as_text, (names, chromosomes, counted, other))
    chromosomes = pc.replace_substring_regex(chromosomes, "(?i)^chr", "")
    positions = pa.array(np.asarray(positions, np.int64))
    if pc.any(unnamed := pc.is_in(names, pa.array(["", "."]))).as_py():
        parts = chromosomes, positions.cast(pa.string()), other, counted
        names = pc.if_else(unnamed, pc.binary_join_element_wise(*parts, ":"), names)
    headings = ["feature", "chromosome", "position", "effect_allele", "other_allele"]
    return pa.table([names, chromosomes, positions, counted, other], headings)


def allele_name(name: str, allele: str) -> str:
    """The name of one row of a site that has several alternate alleles."""
    return name if name in ("", ".") else f"{name}:{allele}"


def rows_per_block(samples: int, values: int = BLOCK_DOSAGES) -> int:
    return min(max(values // samples, 1), 1 << 12)


def held(block: Singles) -> Iterator[Singles]:
    """The blocks of a stretch that is already in memory."""
    yield block


def sample_ids(families: Any, individuals: Any, ids: pa.Array) -> pa.Array:
    """The individual IDs, or PLINK's FID_IID if the cohort uses those."""
    own = as_text(individuals)
    if families is None or (share := share_known(own, ids)) == 1:
        return own
    joined = pc.binary_join_element_wise(as_text(families), own, "_")
    return joined if share_known(joined, ids) > share else own


def refuse_empty(path: Path) -> Path:
    """A download that failed often leaves an empty file, for which no reader has a clear error."""
    if not path.stat().st_size:
        raise cut_short(path)
    return path


def beside(path: Path, *suffixes: str) -> Path:
    """The file of the same stem with the first of these endings that exists."""
    for suffix in suffixes:
        if (other := path.with_name(path.stem + suffix)).exists():
            return refuse_empty(other)
    raise InputError(f"{path.name!r} needs {path.stem + suffixes[0]!r} in the same folder.")


def cut_short(path: Path) -> InputError:
    return InputError(f"{path.name!r} is cut short. Copy or download it again.")
