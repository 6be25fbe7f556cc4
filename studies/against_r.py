"""Sends many small data sets to one R process and compares its answers with ours.

A study gives `compare` its data sets, the text of an R function and a Python function. Both
take one data frame and return named vectors of numbers:

    theirs = "function(d) list(median = median(d$time))"
    outcome = compare(frames, lambda d: {"median": d["time"].median()}, theirs)
    sys.exit(report(outcome))

A name that either side leaves out for a data set, or whose R value is `attempt(...)` of a call
that fails, is counted as skipped there. NaN agrees only with NaN or NA.
"""

import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Floats
from survquant.inference import few_events, few_units

_SCRIPT = """
for (name in c({packages})) suppressMessages(library(name, character.only = TRUE))
attempt <- function(value) tryCatch(suppressWarnings(value), error = function(e) NULL)
answer <- {function}
folder <- commandArgs(TRUE)[1]
columns <- readLines(file.path(folder, "columns"))
values <- file.path(folder, "values")
rows <- matrix(readBin(values, "double", file.size(values) / 8), ncol = length(columns))
rows <- setNames(as.data.frame(rows), columns)
out <- file(file.path(folder, "answers"), "w")
invisible(lapply(split(rows, rows$.set), function(d) {{
  result <- Filter(Negate(is.null), suppressWarnings(answer(d[-1])))
  for (name in names(result)) {{
    numbers <- paste(sprintf("%.17g", as.numeric(result[[name]])), collapse = " ")
    writeLines(paste(d$.set[1], name, numbers, sep = "\\t"), out)
  }}
}}))
close(out)
"""


@dataclass
class Tally:
    """How one named quantity fared. `differing` holds (data set, ours, R's)."""

    compared: int = 0
    skipped: int = 0
    largest_gap: float = 0.0
    differing: list[tuple[int, Floats, Floats]] = field(default_factory=list)


def ask_r(
    frames: Sequence[pd.DataFrame], function: str, packages: str = "survival"
) -> list[dict[str, Floats]]:
    """R's answers for numeric data frames, which it receives bit for bit."""
    if not (rscript := shutil.which("Rscript")):
        raise SystemExit(f"This study needs Rscript on the PATH, with the packages: {packages}.")
    rows = pd.concat(dict(enumerate(frames)), names=[".set"]).reset_index(level=0)
    names = ", ".join(f'"{name}"' for name in packages.split())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "columns").write_text("\n".join(rows.columns) + "\n")
        rows.to_numpy(np.float64).T.tofile(folder / "values")
        (folder / "run.R").write_text(_SCRIPT.format(packages=names, function=function))
        subprocess.run([rscript, folder / "run.R", folder], check=True)
        lines = (folder / "answers").read_text().splitlines()
    answers: list[dict[str, Floats]] = [{} for _ in frames]
    for number, quantity, values in (line.split("\t") for line in lines):
        answers[int(number)][quantity] = np.array(values.replace("NA", "nan").split(), dtype=float)
    return answers


# R makes no allowance for few events or units, so ours is switched off to compare the formulas.
@mock.patch.object(few_units, "MANY_UNITS", 0)
@mock.patch.multiple(few_events, AMPLE_EVENTS=0, FEWEST_EVENTS=0)
def compare(
    frames: Sequence[pd.DataFrame],
    ours: Callable[[pd.DataFrame], Mapping[str, ArrayLike]],
    theirs: str,
    *,
    packages: str = "survival",
    tolerance: float = 1e-7,
) -> dict[str, Tally]:
    """Compare every quantity, by its gap over 1 plus the size of R's value. Matrices go by row."""
    tallies: dict[str, Tally] = defaultdict(Tally)
    for number, expected in enumerate(ask_r(frames, theirs, packages)):
        found = ours(frames[number])
        for name in {**found, **expected}:
            tally = tallies[name]
            if name not in found or name not in expected:
                tally.skipped += 1
                continue
            values = np.asarray(found[name], dtype=np.float64).ravel()
            gap = _gap(values, expected[name])
            tally.compared += 1
            tally.largest_gap = max(tally.largest_gap, gap)
            if gap > tolerance:
                tally.differing.append((number, values, expected[name]))
    return dict(tallies)


def _gap(ours: Floats, theirs: Floats) -> float:
    if ours.shape != theirs.shape:
        return np.inf
    unequal = ~((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)))
    with np.errstate(invalid="ignore"):
        gaps = np.abs(ours - theirs)[unequal] / (1 + np.abs(theirs[unequal]))
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))


def report(tallies: Mapping[str, Tally]) -> int:
    """Print a row for each quantity and its first difference. Returns an exit status."""
    rows = [
        (name, tally.compared, tally.skipped, len(tally.differing), f"{tally.largest_gap:.0e}")
        for name, tally in sorted(tallies.items())
    ]
    columns = ["quantity", "compared", "skipped", "differing", "largest gap"]
    print(pd.DataFrame(rows, columns=columns).to_string(index=False))
    for name, tally in tallies.items():
        for number, ours, theirs in tally.differing[:1]:
            print(f"\n{name} in data set {number}\n  ours: {ours}\n  R:    {theirs}")
    return int(any(tally.differing or not tally.compared for tally in tallies.values()))
