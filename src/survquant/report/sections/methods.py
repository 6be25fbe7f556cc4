"""What a reader needs to repeat the analysis."""

import hashlib
import platform
from collections.abc import Iterator
from importlib import metadata

import pandas as pd

import survquant
from survquant.data.columns import as_frame
from survquant.inference.display import format_number
from survquant.report import typeset
from survquant.report.draft import Draft, Table, Text
from survquant.report.saving import checksum

_LIBRARIES = ("numpy", "scipy", "pandas", "numba", "formulaic", "matplotlib")


def write(draft: Draft) -> None:
    study, request = draft.study, draft.study.request
    draft.section("Methods")
    options = {
        "frequency_weights": "Each row stood for the number of subjects in {}.",
        "sampling_weights": "Rows were weighted by {}, with robust variances.",
        "cluster": "Variances allow for clustering by {}.",
    }
    draft.say(
        *draft.methods,
        *_splines(draft),
        *(
            words.format(study.naming.column(name))
            for key, words in options.items()
            if (name := request.subjects[key])
        ),
        "Intervals are at the 95% level and tests are two-sided. In the tables, unless stated, "
        "neither is adjusted for multiplicity. The findings allow for it by Hommel's method, with "
        "each comparison's percentiles joined by Simes's test. "
        f"The analysis used survquant {survquant.__version__}.",
    )
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in _LIBRARIES)
    record = {
        "Formula": request.formula,
        "Software": f"survquant {survquant.__version__}, Python {platform.python_version()}",
        "Libraries": versions,
        "Seed": str(request.seed),
    }
    files = {"data": study.source.files, **request.files()}
    tables = {"data": study.source.frame, "features": request.features}
    for name, table in (tables | {"annotation": request.annotation}).items():
        if paths := files.get(name):
            record[name.capitalize()] = "; ".join(f"{p.name}, SHA-256 {checksum(p)}" for p in paths)
        elif table is not None:
            record[name.capitalize()] = f"a frame, SHA-256 {_frame_checksum(as_frame(table))}"
    shown = pd.DataFrame({"Item": list(record), "Value": list(record.values())})
    draft.add(Table(None, "Versions, seed and checksums.", shown, shown))
    draft.heading("Code")
    draft.say("This code, also saved as reproduce.py, makes every table and figure again.")
    draft.add(Text("code", draft.script.text()))


def _splines(draft: Draft) -> Iterator[str]:
    """Knots are learnt from a model's own rows, so the imputed models can have others."""
    study = draft.study
    pooled = draft.models.get("cox_imputed") or draft.models.get("quantiles_imputed")
    others = {} if pooled is None else pooled.value.design.knots()
    for term, knots in study.design.knots().items():
        places, after = (
            typeset.joined(map(format_number, one)) for one in (knots, others.get(term, knots))
        )
        if after != places:
            places = f"{after} in the imputed analyses, and at {places} in the complete cases"
        name = study.naming.quantity(term)
        yield f"The restricted cubic spline for {name} has knots at {places}."


def _frame_checksum(frame: pd.DataFrame) -> str:
    try:
        rows = pd.util.hash_pandas_object(frame)
    except TypeError:  # a column of lists, for instance
        rows = pd.util.hash_pandas_object(frame.astype(str))
    return hashlib.sha256(
        repr(list(frame.columns)).encode() + rows.to_numpy().tobytes()
    ).hexdigest()
