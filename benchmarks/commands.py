"""Start-up, the report, trial analyses and exports."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

import numpy as np

import survquant as sq
from benchmarks.harness import Case, Limit, Timer, r_peer, timed

LUNG = ["-m", "survquant", "analyze", "lung", "Surv(time, event) ~ sex"]
LIBRARIES = "import numba, pandas, formulaic, scipy.special, matplotlib.figure"
COMMANDS = {
    "fit cox": ["fit", "cox", *LUNG[-2:]],
    "fit quantile": ["fit", "quantile", *LUNG[-2:]],
    "compile": ["compile"],
}
SUBGROUPS_IN_R = """
coxph(Surv(time, event) ~ x1 + x2, d)
for (by in c("x3", "x5")) {
  d$s <- d[[by]]
  coxph(Surv(time, event) ~ I(x1 * s) + I(x1 * (1 - s)) + x2 + strata(s), d)
}"""
SETS_IN_R = """
coxph(Surv(time, event) ~ x1 + x2, d)
coxph(Surv(time, event) ~ x1 + x2, d[d$x1 == d$taken, ])
coxph(Surv(time, event) ~ taken + x2, d)"""


def run(*arguments: str, cold: bool = False) -> None:
    """Run Python in an empty folder; if `cold`, with no compiled kernels."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | ({"NUMBA_CACHE_DIR": folder} if cold else {})
        # Without bytecode the libraries import three times slower, which would flatter our ratios.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)


def over_imports(timer: Timer) -> float:
    return timer() / timed(partial(run, "-c", LIBRARIES))()


def write_report(formula: str, data: object) -> None:
    with tempfile.TemporaryDirectory() as folder:
        sq.analyze(formula, data).write(folder)


def cases() -> Iterator[Case | Limit]:
    yield Limit("`import survquant`", timed(partial(run, "-c", "import survquant")), " s", 1)
    yield Limit("`survquant --help`", timed(partial(run, "-m", "survquant", "--help")), " s", 0.5)
    for name, is_first, most in (("first run", True, 6), ("later runs", False, 1.5)):
        ratio = partial(over_imports, timed(partial(run, *LUNG, cold=is_first), warm=not is_first))
        work = f"The lung report, {name}, over the time to import its libraries"
        yield Limit(work, ratio, "×", most, page=True)
    for name, command in COMMANDS.items():
        first_run = timed(partial(run, "-m", "survquant", *command, cold=True), warm=False)
        yield Case(f"`{name}`, first run", first_run)
        yield Case(f"`{name}`, later runs", timed(partial(run, "-m", "survquant", *command)))

    formula = "Surv(time, event) ~ x1 + x2"
    for n in (150, 5_000, 100_000):
        study = sq.simulate.cohort(n, 5, whole_days=True, seed=n)
        data = study.data.assign(taken=abs(study.data["x1"] - (np.arange(n) % 10 == 0)))
        report = partial(write_report, f"Surv(time, event) ~ {study.terms}", data)
        yield Case(f"Report, n = {n:,}, p = 5", timed(report, warm=n < 1_000))
        ours = timed(partial(sq.trial_effects, formula, data, received="taken"))
        yield Case(f"Three analysis sets, n = {n:,}", ours, "R `coxph`", r_peer(SETS_IN_R, data))
        ours = timed(partial(sq.subgroups, formula, data, ["x3", "x5"]))
        yield Case(f"Two subgroups, n = {n:,}", ours, "R `coxph`", r_peer(SUBGROUPS_IN_R, data))

    table = data.assign(feature=[f"cg{at:08}" for at in range(len(data))])
    ours, peer = timed(partial(sq.table_text, table, "csv")), timed(table.to_csv)
    yield Case("CSV export, 100,000 rows", ours, "pandas `to_csv`", peer)
