"""PLINK's lists of samples (.fam, .psam) and of variants (.bim, .pvar)."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from survquant.errors import InputError, listing
from survquant.io.files.opening import reading
from survquant.io.genotypes.stretches import allele_name, describe, sample_ids

_FAM = ["FID", "IID", "PAT", "MAT", "SEX", "PHENO1"]
_BIM = ["CHROM", "ID", "CM", "POS", "ALT", "REF"]
_LINES_AT_ONCE = 1 << 16


def read_samples(path: Path, ids: pa.Array) -> pa.Array:
    with reading(path):
        table = pd.concat(_read(path, _FAM, ["IID"], ["FID"]))
    if table["IID"].iloc[0] == "IID":
        raise InputError(f"{path.name!r} begins with a heading, not a sample. Delete that line.")
    return sample_ids(table.get("FID"), table["IID"], ids)


def read_variants(path: Path) -> Iterator[pa.Table]:
    """In parts, a row for each alternate allele, with its `site` and its number as `allele`."""
    with reading(path):
        parts = _read(path, _BIM, ["ID", "CHROM", "POS", "ALT", "REF"], [])
        yield from map(_by_allele, parts)


def _by_allele(sites: pd.DataFrame) -> pa.Table:
    alleles = np.ones(len(sites), np.int16)
    if len(short := sites.index[(sites["REF"] == "") | (sites["ALT"] == "")]):
        raise ValueError(f"variant {short[0] + 1:,} lacks an allele, as if the file were cut short")
    if sites["ALT"].str.contains(",", regex=False).any():
        sites = sites.assign(ALT=sites["ALT"].str.split(",")).explode("ALT")
        alleles = sites.groupby(level=0).cumcount().to_numpy(np.int16) + 1
        split = sites.index.duplicated(keep=False)
        sites.loc[split, "ID"] = list(map(allele_name, sites["ID"][split], sites["ALT"][split]))
    table = describe(*(sites[name] for name in ("ID", "CHROM", "POS", "ALT", "REF")))
    table = table.append_column("site", pa.array(sites.index.to_numpy(np.uint32)))
    return table.append_column("allele", pa.array(alleles))


def _read(
    path: Path, unheaded: list[str], needed: list[str], optional: list[str]
) -> Iterator[pd.DataFrame]:
    """The columns of a list, which PLINK 2 names in the last of the lines that begin with #."""
    with io.BufferedReader(pa.input_stream(path)) as stream:  # this also unpacks .zst
        names = unheaded
        while stream.peek(1).startswith(b"#"):
            names = stream.readline().decode().lstrip("#").split()
        if absent := [name for name in needed if name not in names]:
            raise InputError(f"{path.name!r} has no column {listing(absent)}.")
        places = {names.index(name): name for name in needed + optional if name in names}
        types: Any = {at: np.int64 if name == "POS" else str for at, name in places.items()}
        options = {"header": None, "na_filter": False, "quoting": 3, "chunksize": _LINES_AT_ONCE}
        with pd.read_csv(stream, sep=r"\s+", usecols=list(places), dtype=types, **options) as parts:
            yield from (part.rename(columns=places) for part in parts)
