"""Building start-stop rows, beside R's tmerge."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import survquant as sq
from benchmarks.harness import Case, r_peer, timed

DAYS = (0, 90, 180, 270)
# Beyond this, each of R's runs takes many seconds.
_MOST_FOR_R = 20_000
_SETUP = """
base <- d[c("id", "time", "x1")]
stack <- function(day, weight) data.frame(id = d$id, day = day, weight = weight)
visits <- do.call(rbind, Map(stack, c(0, 90, 180, 270), d[paste0("w", c(0, 90, 180, 270))]))
begin <- function() tmerge(base, d, id = id, event = event(time, event))
rows <- tmerge(begin(), visits, id = id, weight = tdc(day, weight))
"""


def _sized(n: int) -> Iterator[Case]:
    random = np.random.default_rng(0)
    patients = sq.simulate.cohort(n, 1, whole_days=True).data[["time", "event", "x1"]]
    patients = patients.assign(id=random.permutation(n))
    wide = patients.assign(**{f"w{day}": random.normal(70, 9, n) for day in DAYS})
    visits = pd.concat(wide[["id"]].assign(day=day, weight=wide[f"w{day}"]) for day in DAYS)
    courses = patients[["id"]].assign(on=np.ceil(patients["time"] * random.random(n)))
    courses["off"] = courses["on"] + 120
    rows = sq.layout.from_long(patients, visits, id="id", at="day")
    schedule = {"weight": {f"w{day}": day for day in DAYS}}
    merge = "tmerge(begin(), visits, id = id, weight = tdc(day, weight))"
    calls = {
        "long form": (lambda: sq.layout.from_long(patients, visits, id="id", at="day"), merge),
        "wide form": (lambda: sq.layout.from_wide(wide, schedule, id="id"), merge),
        "change from baseline": (
            lambda: sq.layout.change_from_baseline(rows, "weight", id="id"),
            "transform(rows, change = weight - ave(weight, id, FUN = function(w) w[1]))",
        ),
        "episodes": (
            lambda: sq.layout.episodes(rows, courses, id="id", begin="on", end="off"),
            "tmerge(rows, d, id = id, on = cumtdc(on), off = cumtdc(off))",
        ),
        "repeated events": (
            lambda: sq.layout.repeated_events(patients, courses, id="id", at="on", event="fall"),
            "tmerge(begin(), d, id = id, fall = event(on), number = cumtdc(on))",
        ),
    }
    data = wide.assign(on=courses["on"], off=courses["off"])
    for work, (ours, theirs) in calls.items():
        peer = r_peer(theirs, data, setup=_SETUP) if n <= _MOST_FOR_R else None
        yield Case(f"Layout, {work}, {n:,} subjects", timed(ours), "R survival", peer)


def cases() -> Iterator[Case]:
    for n in (150, 5_000, 20_000, 300_000):
        yield from _sized(n)
