"""Where each feature lies in the genome, and which gene it belongs to."""

import os
import re
from typing import Any

import pandas as pd
import pyarrow as pa

from survquant.data.columns import as_frame
from survquant.data.samples import as_text
from survquant.errors import InputError, listing
from survquant.io.files.delimited import read_delimited
from survquant.io.files.opening import PathLike, local_path, reading
from survquant.io.tables import file_kind, read_as_saved, read_utf8

# The names that Illumina, Xena, GEO, GDC and Ensembl use, in lower case and without punctuation.
_NAMES = {
    "feature": "feature ilmnid probe probeid probesetid id idref compositeelementref name",
    "gene": "genesymbol symbol hugosymbol hgncsymbol externalgenename ilmngene gene genes "
    "ucscrefgenename genename genesuniq",
    "chromosome": "chromosome chr chrom cpgchrm chromosomename seqnames",
    "position": "position pos mapinfo chromstart cpgbeg start startposition",
}
# Illumina's manifests and GEO's platform files go on with rows of another shape.
_END_OF_PROBES = re.compile(rb"\n(?:\[Controls\]|!platform_table_end)")


def read_annotation(source: Any) -> pd.DataFrame:
    """Read a table of `feature`, `gene`, `chromosome` and `position`, one row per feature.

    A feature in several genes has them joined by ";". Chromosomes lose the prefix "chr". What the
    source does not give is missing.

    Args:
        source: A path or a data frame. Without a column named for the features, they are its
            index if that is text, or else its first column.
    """
    frame = _read(source) if isinstance(source, str | os.PathLike) else as_frame(source)
    spelled = {re.sub(r"[\W_]", "", str(name).lower()): name for name in frame.columns}
    columns = {
        role: [frame[spelled[name]] for name in names.split() if name in spelled]
        for role, names in _NAMES.items()
    }
    columns["gene"].sort(key=_holds_accessions)
    found: dict[str, Any] = {role: each[0] for role, each in columns.items() if each}
    if "gene" not in found and not {"chromosome", "position"} <= found.keys():
        raise InputError(
            "The annotation needs a column named gene, or columns named chromosome and position. "
            f"It has {listing(frame.columns)}."
        )
    labelled = pd.api.types.is_string_dtype(frame.index)
    found.setdefault("feature", frame.index if labelled else frame.iloc[:, 0])
    absent = [""] * len(frame)
    table = pa.table({role: as_text(found.get(role, absent)) for role in _NAMES}).to_pandas()
    repeated = table[table["feature"].duplicated(keep=False)]
    table.loc[repeated.index, "gene"] = repeated.groupby("feature")["gene"].transform(";".join)
    table["gene"] = table["gene"].map({cell: _genes(cell) for cell in table["gene"].unique()})
    table["chromosome"] = table["chromosome"].str.replace(r"(?i)^chr", "", regex=True)
    table = table.mask(table == "").dropna(subset="feature")
    table["position"] = pd.to_numeric(table["position"], errors="coerce").astype(float)
    return table.drop_duplicates("feature", ignore_index=True)


def _holds_accessions(genes: pd.Series) -> bool:
    """Whether a column has Entrez or Ensembl numbers, which serve only if there are no symbols."""
    return bool(
        genes.dropna().head(100).astype(str).str.match(r"[\d.]+$|ENS[A-Z]*G\d").mean() > 0.5
    )


def _read(path: PathLike) -> pd.DataFrame:
    file = local_path(path)
    if file_kind(file) != "text":
        return read_as_saved(file)
    with reading(file):
        return read_delimited(_END_OF_PROBES.split(read_utf8(file), maxsplit=1)[0], ".")


def _genes(cell: str) -> str:
    names = (name.strip() for name in re.split(r"[;,]|///", cell))
    return ";".join(dict.fromkeys(name for name in names if name.strip("-.")))
