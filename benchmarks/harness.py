"""Times our calls beside their peers. Each other module here yields its `cases()`."""

import importlib
import os
import shutil
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

Timer = Callable[[], float]


class AbsentPeerError(Exception):
    """The peer is not installed."""


@dataclass(frozen=True)
class Case:
    """One piece of work. Both timers return seconds.

    Attributes:
        target: How many times faster than the peer we aim to be, if there is a stated aim.
        page: Whether the row stands in docs/speed.md.
    """

    work: str
    ours: Timer
    peer_name: str = ""
    peer: Timer | None = None
    target: float | None = None
    page: bool = False


@dataclass(frozen=True)
class Limit:
    """A figure that must stay at or under `most`, such as memory or growth.

    Attributes:
        page: Whether the row stands in docs/speed.md.
    """

    work: str
    measure: Callable[[], float]
    unit: str
    most: float
    page: bool = False


def timed(call: Callable[[], object], *, warm: bool = True) -> Timer:
    """The best of several runs in about a second, after one that compiles."""

    def timer() -> float:
        if warm:
            call()
        runs: list[float] = []
        while not runs or (len(runs) < 3 and sum(runs) < 5) or (sum(runs) < 1 and len(runs) < 50):
            start = time.perf_counter()
            call()
            runs.append(time.perf_counter() - start)
        return min(runs)

    return timer


def python_peer(module: str, call: Callable[..., object]) -> Timer:
    """Time `call(module)`, if the module is installed."""

    def timer() -> float:
        try:
            imported = importlib.import_module(module)
        except ImportError as error:
            raise AbsentPeerError(module) from error
        return timed(lambda: call(imported), warm=False)()

    return timer


_R_SCRIPT = """
for (name in c({packages})) {{
  if (!suppressMessages(require(name, character.only = TRUE, quietly = TRUE))) quit(status = 77)
}}
folder <- commandArgs(TRUE)[1]
columns <- readLines(file.path(folder, "columns"))
values <- file.path(folder, "values")
d <- as.data.frame(matrix(readBin(values, "double", file.size(values) / 8), ncol = length(columns)))
names(d) <- columns
{setup}
runs <- c()
while (!length(runs) || (length(runs) < 3 && sum(runs) < 5) ||
       (sum(runs) < 1 && length(runs) < 50)) {{
  start <- Sys.time()
  invisible(capture.output(result <- suppressWarnings({{ {code} }})))
  runs <- c(runs, as.numeric(Sys.time() - start, units = "secs"))
}}
cat(min(runs))
"""


def r_peer(
    code: str,
    data: pd.DataFrame,
    *,
    packages: str = "survival",
    setup: str = "",
    scale: float = 1,
    environment: dict[str, str] | None = None,
) -> Timer:
    """Time R code on numeric data, named `d`, by the same rule as `timed`.

    `setup` runs first and is not timed. `scale` multiplies the time of a sample of a loop.
    """

    def timer() -> float:
        if not (rscript := shutil.which("Rscript")):
            raise AbsentPeerError("R")
        names = ", ".join(f'"{name}"' for name in packages.split())
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "columns").write_text("\n".join(map(str, data.columns)) + "\n")
            data.to_numpy(np.float64).T.tofile(folder / "values")
            (folder / "run.R").write_text(_R_SCRIPT.format(packages=names, setup=setup, code=code))
            run = subprocess.run(
                [rscript, folder / "run.R", folder],
                capture_output=True,
                text=True,
                env=os.environ | (environment or {}),
            )
        if run.returncode == 77:
            raise AbsentPeerError(f"R's {packages}")
        if run.returncode:
            raise RuntimeError(run.stderr)
        return scale * float(run.stdout.split()[-1])

    return timer


def peak_bytes(call: Callable[[], object]) -> int:
    """The most memory that Python, NumPy and numba hold at once during a warm call."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
