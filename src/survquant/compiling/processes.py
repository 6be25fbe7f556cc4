"""Runs rehearsals in other processes, since numba compiles one kernel at a time in each."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from survquant.inference.parallel import parallel_map, thread_count, with_progress
from survquant.kernels.jit import on_first_compile

_PROGRAM = """
import sys
sys.path[:] = sys.argv[2:]
from survquant.compiling.rehearsals import rehearse
rehearse(sys.argv[1])
"""
_STOPPED = "Compiling was stopped. If memory is short, set SURVQUANT_THREADS=1 and try again."


def compile_everything() -> None:
    """Fill the cache with every kernel."""
    from survquant.compiling.rehearsals import REHEARSALS

    list(with_progress(parallel_map(_rehearse, REHEARSALS), "Compiling", len(REHEARSALS)))


def _rehearse(name: str) -> None:
    with _running(name, PIPE) as process:
        complaint = process.communicate()[1].decode(errors="replace").strip()
    if process.returncode:
        raise OSError(complaint or _STOPPED)


@contextmanager
def compiling_alongside(name: str) -> Iterator[None]:
    """Once this process must compile, let another core compile the kernels of a rehearsal.

    Nothing waits for that core. A kernel that is not yet in the cache is compiled here, to the
    same code, and the other process ends with the block.
    """
    with ExitStack() as stack:

        def start() -> None:
            # In a program that embeds Python, the executable is that program.
            if thread_count() > 1 and Path(sys.executable or "").name.lower().startswith("python"):
                with suppress(OSError):
                    stack.enter_context(_running(name, DEVNULL))

        with on_first_compile(start):
            yield


@contextmanager
def _running(name: str, errors: int) -> Iterator[Popen[bytes]]:
    """A process that imports from the same places as this one, and runs none of the user's code."""
    command = [sys.executable, "-c", _PROGRAM, name, *map(str, sys.path)]
    with Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=errors) as process:
        try:
            yield process
        finally:
            process.kill()
