"""A folder to which a screen writes its answers as it goes, and from which it can resume.

It holds `screen.json`, with checksums of the inputs, and Parquet files named for the first task
that each holds and the one after its last. A file gets its name only once it is whole.
"""

import hashlib
import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from survquant.errors import InputError, listing
from survquant.io.features import FeatureSource
from survquant.io.files.opening import PathLike, local_path
from survquant.screening.inputs import ScreenInputs
from survquant.screening.method import Scores, Screened

SECONDS_BETWEEN_WRITES = 10.0
_RECORD = "screen.json"
_PART = re.compile(r"tasks-(\d+)-(\d+)\.parquet")
_UNFINISHED = ".unfinished-"


@dataclass(frozen=True)
class Checkpoint:
    """The folder, its files that follow on from the start, and how many tasks those hold."""

    folder: Path
    parts: tuple[Path, ...]
    tasks_done: int

    @classmethod
    def open(
        cls, path: PathLike, inputs: ScreenInputs, features: Any, settings: Mapping[str, Any]
    ) -> "Checkpoint":
        """Begin in an empty folder, or resume in one that the same screen began."""
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"checkpoint must be the path of a folder, not {path!r}.")
        folder, record = Path(path).expanduser().absolute(), _describe(inputs, features, settings)
        if folder.is_file():
            raise InputError(f"{str(path)!r} is a file, and a checkpoint is a folder.")
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / _RECORD).exists():
            _check_same(folder, record)
        elif any(not file.name.startswith(".") for file in folder.iterdir()):
            raise InputError(f"{str(path)!r} holds other files. Name a new or empty folder.")
        else:
            _write(folder / _RECORD, lambda file: file.write(json.dumps(record, indent=1).encode()))
        found = filter(None, (_PART.fullmatch(file.name) for file in folder.iterdir()))
        ends = {int(name[1]): (int(name[2]), folder / name[0]) for name in found}
        parts, done = [], 0
        while done in ends:
            done, part = ends.pop(done)
            parts.append(part)
        return cls(folder, tuple(parts), done)

    def read(self) -> Iterator[list[Screened]]:
        for part in self.parts:
            try:
                table = parquet.read_table(part, page_checksum_verification=True)
            except (pa.ArrowException, OSError) as error:
                raise InputError(
                    f"{str(part)!r} is damaged. Delete it, and the screen will go on from there."
                ) from error
            yield [_from_table(table)] if len(table) else []

    def record(self, answers: Iterable[list[Screened]]) -> Iterator[list[Screened]]:
        """Pass each task's answers on, and write them every few seconds and on any way out."""
        waiting, first, written = list[list[Screened]](), self.tasks_done, time.monotonic()
        try:
            for answer in answers:
                waiting.append(answer)
                if time.monotonic() - written >= SECONDS_BETWEEN_WRITES:
                    self._save(first, waiting)
                    waiting, first, written = [], first + len(waiting), time.monotonic()
                yield answer
        finally:
            if waiting:
                self._save(first, waiting)

    def _save(self, first: int, answers: list[list[Screened]]) -> None:
        pieces = [piece for answer in answers for piece in answer]
        table = _as_table(Screened.joined(pieces)) if pieces else pa.table({})
        name = f"tasks-{first:08d}-{first + len(answers):08d}.parquet"
        _write(
            self.folder / name,
            lambda file: parquet.write_table(table, file, write_page_checksum=True),
        )


def _write(path: Path, fill: Callable[[IO[bytes]], object]) -> None:
    handle, name = tempfile.mkstemp(prefix=_UNFINISHED, dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            fill(file)
            file.flush()
            os.fsync(handle)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def _as_table(piece: Screened) -> pa.Table:
    """A row for each feature, with a list of each number for the method's tests."""
    table = piece.features
    for name, column in piece.scores.columns().items():
        table = table.append_column(
            name, pa.FixedSizeListArray.from_arrays(column.ravel(), column.shape[1])
        )
    return table


def _from_table(table: pa.Table) -> Screened:
    columns = {
        field.name: table[field.name].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
        for field in table.schema
        if pa.types.is_fixed_size_list(field.type)
    }
    return Screened(table.drop_columns(list(columns)), Scores.of(columns))


def _describe(inputs: ScreenInputs, features: Any, settings: Mapping[str, Any]) -> dict[str, str]:
    """A checksum of everything that the answers depend on, under the name that a user knows."""
    given: dict[str, Any] = {"formula": inputs.formula, "method": inputs.method, "id": inputs.id}
    given |= {"keep or genes": inputs.keep, **inputs.weights, **inputs.options, **settings}
    parts = {
        name: repr(np.asarray(value, object).tolist()).encode() for name, value in given.items()
    }
    # The design too, since a formula's reference levels come from the types of its columns.
    design = repr(inputs.cohort.design.names).encode()
    parts["data"] = _frame_bytes(inputs.data.reset_index(drop=True)) + design
    if (genotypes := inputs.features.genotypes) is not None:
        parts["features"] = _file_bytes(path for file in genotypes.files for path in file.paths)
    elif isinstance(features, str | os.PathLike):
        path = local_path(features)
        parts["features"] = _file_bytes(sorted(path.rglob("*")) if path.is_dir() else [path])
    else:
        is_frame = isinstance(features, pd.DataFrame)
        parts["features"] = _frame_bytes(features) if is_frame else _chunk_bytes(inputs.features)
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in parts.items()}
    return {"version of survquant": version("survquant"), **checksums}


def _frame_bytes(frame: pd.DataFrame) -> bytes:
    return (
        repr(list(frame.columns)).encode() + pd.util.hash_pandas_object(frame).to_numpy().tobytes()
    )


def _chunk_bytes(source: FeatureSource) -> bytes:
    digest = hashlib.sha256()
    for names, values in (load() for load in source.chunks()):
        digest.update(repr(names.to_pylist()).encode() + values.tobytes())
    return digest.digest()


def _file_bytes(paths: Iterable[Path]) -> bytes:
    """Names, sizes and times of change. To read the files would take as long as to screen them."""
    files = [(path.name, path.stat()) for path in paths if path.is_file()]
    return repr([(name, about.st_size, about.st_mtime_ns) for name, about in files]).encode()


def _check_same(folder: Path, record: dict[str, str]) -> None:
    try:
        earlier = dict(json.loads((folder / _RECORD).read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{str(folder / _RECORD)!r} is damaged. Name a new folder.") from error
    if changed := [name for name in record | earlier if record.get(name) != earlier.get(name)]:
        raise InputError(
            f"The checkpoint {str(folder)!r} is of another screen, which differs in: "
            f"{listing(changed, quote=False)}. Give what that screen had, or name a new folder."
        )
