"""A screen of genotypes as a file of summary statistics for the GWAS Catalog."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from survquant.errors import InputError
from survquant.io.files.opening import PathLike
from survquant.report.saving import check_writable, save

if TYPE_CHECKING:
    from survquant.screening.screen_result import ScreenResult


def export_gwas(result: "ScreenResult", path: PathLike) -> Path:
    """Write a screen's `summary_statistics()` as a GWAS-SSF data file.

    The file is written whole or not at all, and replaces only one that survquant wrote.

    Args:
        result: A Cox or weighted Cox screen of genotypes.
        path: A name that ends with .tsv or .tsv.gz.
    """
    if not hasattr(result, "summary_statistics"):
        raise InputError(f"export_gwas takes a screen's result, not {type(result).__name__}.")
    file = Path(path).expanduser()
    check_gwas_target(file)
    table = pa.Table.from_pandas(result.summary_statistics(), preserve_index=False)
    rsids = pc.fill_null(table["rsid"].cast(pa.string()), "#NA")
    table = table.set_column(table.column_names.index("rsid"), "rsid", rsids)
    # Every cell is a number, a string of bases or an rsID, so none needs quotes.
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    content = pa.BufferOutputStream()
    with pa.output_stream(content, "gzip" if file.suffix.lower() == ".gz" else None) as stream:
        stream.write(("\t".join(table.column_names) + "\n").encode())
        pyarrow.csv.write_csv(table, stream, options)
    save(file.parent, {file.name: content.getvalue().to_pybytes()})
    return file


def check_gwas_target(file: Path, inputs: Collection[Path] = ()) -> None:
    if not file.name.lower().endswith((".tsv", ".tsv.gz")):
        raise InputError(f"The name {file.name!r} must end with '.tsv' or '.tsv.gz'.")
    check_writable(file.parent, [file.name], inputs)
