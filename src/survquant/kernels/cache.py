"""Keeps compiled kernels on disk, for later runs. No state of the disk stops a run.

numba's own cache aborts on a damaged file or a full disk, ignores a folder that it cannot write
to, and misses edits to a kernel's steps in other files. It also shares an index between all the
versions of a kernel, which jobs that start together can corrupt. Here each version is one file,
named for everything that decides its machine code.
"""

import functools
import hashlib
import pickle
import re
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir

_KERNELS = Path(__file__).parent
_IMPORT = re.compile(rb"^(?:from|import) survquant\.kernels([\w.]*)", re.MULTILINE)
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Those of numba's settings that change the machine code, such as NUMBA_BOUNDSCHECK.
_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE")

failures: list[str] = []
"""For each kernel that this process could not keep, the reason."""


def folders() -> list[Path]:
    """Where kernels are kept. All are read, and the first that can be is written to."""
    if chosen := config.CACHE_DIR:
        return [Path(chosen) / "survquant"]
    return [_KERNELS / "__pycache__", Path(user_cache_dir("numba", appauthor=False)) / "survquant"]


class KernelCache(NullCache):
    """The compiled versions of one kernel, in the form that numba's dispatcher asks for."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = self._file_name(signature, context)
        for folder in folders():
            if content := _read(folder / name):
                # numba would now load its whole compiler, which running a kernel does not need.
                rtsys.initialize(context)
                return CompileResult._rebuild(context, *pickle.loads(content))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses that hold only in this process
            return
        name = self._file_name(signature, compiled.target_context)
        # The last part is the Python objects that steps hold. Ours hold none, and looking for them
        # would import much of numba's compiler.
        content = serialize.dumps((*compiled._reduce()[:-1], ()))
        for folder in folders():
            try:
                _write(folder / name, content)
                return
            except OSError as error:
                failure = f"{error.strerror}: {str(folder)!r}"
        failures.append(failure)

    def _file_name(self, signature: Any, context: Any) -> str:
        source = Path(self._function.__code__.co_filename)
        key = [
            _source_checksum(source),
            [str(kind) for kind in signature],
            context.codegen().magic_tuple(),  # the system, and the processor with its features
            (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__),
            [getattr(config, setting) for setting in _SETTINGS],
        ]
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:24]
        return f"{source.stem}.{self._function.__name__}-{digest}.nbc"


@functools.cache
def _source_checksum(source: Path) -> str:
    """Of a file and, in turn, of the files in this package from which it imports."""
    texts, waiting = {}, [source]
    while waiting:
        if (file := waiting.pop()) not in texts:
            texts[file] = file.read_bytes()
            for name in _IMPORT.findall(texts[file]):
                place = _KERNELS.joinpath(*name.decode().split("."))
                waiting += place.glob("*.py") if place.is_dir() else [place.with_suffix(".py")]
    return hashlib.sha256(b"".join(sorted(texts.values()))).hexdigest()


def _read(path: Path) -> bytes | None:
    """A file's content, unless it is absent or damaged. Damaged code could crash, or be wrong."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return content if hashlib.sha256(content).digest() == checksum else None


def _write(path: Path, content: bytes) -> None:
    """Write a file whole or not at all."""
    partial = path.with_suffix(f".{uuid.uuid4().hex[:12]}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(hashlib.sha256(content).digest() + content)
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()
