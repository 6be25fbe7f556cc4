"""The file of a saved model: a zip of one JSON document and its arrays.

The document names each object's class. Only classes marked `saveable` are ever made from it, and
only by filling in their attributes, so opening a file runs nothing that the file chooses.
"""

import io
import json
import tempfile
import zipfile
import zlib
from dataclasses import fields, is_dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

import survquant
from survquant.data.design import Design, Term
from survquant.data.formula import parse_formula
from survquant.data.who_was_analysed import Sample
from survquant.errors import InputError

FORMAT = 1
MAX_BYTES = 4 << 30

Class = TypeVar("Class", bound=type)

_DOCUMENT = "survquant-model.json"
_CLASSES: dict[str, type] = {"Sample": Sample}


def saveable(cls: Class) -> Class:
    """Let a saved model hold objects of this class.

    A dataclass is written field by field, unless it lists attributes in `SAVED`. If it has a method
    `without_rows`, what that returns is written in its place.
    """
    _CLASSES[cls.__name__] = cls
    return cls


def write(model: Any, path: str | PathLike[str]) -> None:
    """Save a model. Only a saved model is overwritten, and only once the new file is complete."""
    target = Path(path).expanduser()
    check_target(target)
    arrays: list[np.ndarray] = []
    document = {"format": FORMAT, "version": survquant.__version__, "made_by": model.made_by}
    document["model"] = _encode(model, arrays)
    try:
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder) / target.name
            with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.writestr(_DOCUMENT, json.dumps(document))
                for place, array in enumerate(arrays):
                    with archive.open(f"{place}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {str(target)!r}: {error.strerror}.") from error


def check_target(path: Path) -> None:
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {str(path.parent)!r}. Make it first.")
    if path.exists() and not is_saved_model(path):
        raise InputError(f"{str(path)!r} exists and is not a saved model. Choose another name.")


def is_saved_model(path: Path) -> bool:
    """Whether a file starts as a saved model does, even if it is damaged further on."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(30 + len(_DOCUMENT))
    return start.startswith(b"PK") and start.endswith(_DOCUMENT.encode())


def read(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{str(path)!r} unpacks to over {MAX_BYTES >> 30} GB, the limit.")
            document = json.loads(archive.read(_DOCUMENT))
            if document["format"] > FORMAT:
                raise InputError(
                    f"{str(path)!r} was saved by survquant {document['version']!r:.20}, in a later "
                    f"format than this version, {survquant.__version__}, can read. Upgrade it."
                )
            for call in set(str(document["made_by"]).split()) & set(dir(survquant)):
                getattr(survquant, call)  # importing a family marks its classes
            model = _decode(document["model"], archive)
            model.table()
            return model
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        ArithmeticError,
        AttributeError,
        EOFError,
        LookupError,
        MemoryError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(
            f"{str(path)!r} is damaged, so the model cannot be read. Copy it again, or save it "
            "again from the fit."
        ) from error


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """Plain JSON for plain values, and for any other an object with one key that says its kind."""

    def each(values: Any) -> list:
        return [_encode(item, arrays) for item in values]

    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case np.ndarray() if value.dtype.kind in "biuf":
            arrays.append(value)
            return {"array": len(arrays) - 1}
        case list() | np.ndarray():
            return each(value)
        case tuple():
            return {"tuple": each(value)}
        case range():
            return {"range": [value.start, value.stop]}
        case dict():
            return {"dict": [each(pair) for pair in value.items()]}
        case pd.DataFrame():
            return {"table": [each((name, column.to_numpy())) for name, column in value.items()]}
        case Design():
            terms = [
                (t.name, [v.label for v in t.variables], t.pieces, t.columns) for t in value.terms
            ]
            return {
                "design": each(
                    (
                        value.formula.text,
                        value.names,
                        terms,
                        value.levels,
                        value.strata,
                        value.learned,
                    )
                )
            }
    name = type(value).__name__
    if _CLASSES.get(name) is not type(value) or not is_dataclass(value):
        raise InputError(f"This model cannot be saved, because it holds a {name}.")
    kept: Any = value.without_rows() if hasattr(value, "without_rows") else value
    attributes = getattr(kept, "SAVED", [field.name for field in fields(kept)])
    return {"object": [name, {key: _encode(getattr(kept, key), arrays) for key in attributes}]}


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    def each(values: Any) -> list:
        return [_decode(item, archive) for item in values]

    match value:
        case list():
            return each(value)
        case {"array": place}:
            return np.load(io.BytesIO(archive.read(f"{place}.npy")), allow_pickle=False)
        case {"tuple": items}:
            return tuple(each(items))
        case {"range": ends}:
            return range(*ends)
        case {"dict": pairs}:
            return dict(each(pairs))
        case {"table": columns}:
            return pd.DataFrame(dict(each(columns)))
        case {"design": parts}:
            return _design(*each(parts))
        case {"object": [name, attributes]}:
            return _object(
                _CLASSES[name], {key: _decode(item, archive) for key, item in attributes.items()}
            )
    return value


def _object(cls: Any, attributes: dict[str, Any]) -> Any:
    if set(attributes) != set(getattr(cls, "SAVED", [field.name for field in fields(cls)])):
        raise KeyError(cls.__name__)
    made = object.__new__(cls)
    vars(made).update(attributes)
    return made


def _design(text: str, names: tuple, terms: list, *learned: Any) -> Design:
    """Rebuild a saved design. Its formula is parsed and checked again, like one just typed."""
    formula = parse_formula(text)
    variables = {variable.label: variable for variable in formula.variables}
    rebuilt = tuple(
        Term(name, tuple(variables[label] for label in labels), pieces, columns)
        for name, labels, pieces, columns in terms
    )
    return Design(formula, names, rebuilt, *learned)
