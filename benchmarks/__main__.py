"""Time survquant beside its peers, and print Markdown tables: python -m benchmarks [AREA ...]"""

import argparse
import importlib
import pkgutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.harness import AbsentPeerError, Case, Limit

# The order of the manual's page. Any other area follows these.
_FIRST = (
    *("quantile", "percentiles", "forest", "curves", "hazards", "aft"),
    *("imputation", "validation", "screening", "genotypes", "penalised"),
)
_COMPARISONS = ("Work", "survquant", "Peer", "Peer's time", "Faster by", "Target")
_LIMITS = ("What", "Measured", "Limit")
_USUAL_TARGET = 2
_MISSED = " **missed**"


def seconds(value: float) -> str:
    return f"{value:.3g} s" if value >= 1 else f"{value * 1000:.3g} ms"


def compare(case: Case, peers: bool) -> list[str]:
    ours = case.ours()
    aim = case.target or (_USUAL_TARGET if case.page and case.peer else None)
    target = f"{aim:g}×" if aim else ""
    if case.peer is None or not peers:
        return [case.work, seconds(ours), "", "", "", target]
    try:
        theirs = case.peer()
    except AbsentPeerError as absent:
        return [case.work, seconds(ours), case.peer_name, f"skipped: no {absent}", "", target]
    ratio = theirs / ours
    if aim and ratio < aim:
        target += _MISSED
    faster = f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2g}×"
    return [case.work, seconds(ours), case.peer_name, seconds(theirs), faster, target]


def check(limit: Limit) -> list[str]:
    value = limit.measure()
    most = f"{limit.most:g}{limit.unit}" + _MISSED * (value > limit.most)
    return [limit.work, f"{value:.3g}{limit.unit}", most]


def print_table(headings: tuple[str, ...], rows: Iterable[list[str]]) -> None:
    """Print each row as soon as it is measured. A table with no rows prints nothing."""
    for at, cells in enumerate(rows):
        if at == 0:
            print(f"\n| {' | '.join(headings)} |\n" + "|---" * len(headings) + "|")
        print(f"| {' | '.join(cells)} |", flush=True)


def print_tables(cases: Iterable[Case | Limit], peers: bool) -> None:
    """The comparisons, then the limits."""
    limits = []

    def comparisons() -> Iterator[list[str]]:
        # A limit is measured in its turn, while its area's temporary files still exist.
        for case in cases:
            if isinstance(case, Limit):
                limits.append(check(case))
            else:
                yield compare(case, peers)

    print_table(_COMPARISONS, comparisons())
    print_table(_LIMITS, limits)


def main() -> None:
    found = {module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])}
    areas = [*_FIRST, *sorted(found - {*_FIRST, "__main__", "harness"})]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", help=f"any of {', '.join(areas)}; all by default")
    parser.add_argument("--match", default="", help="only the work whose name holds this text")
    parser.add_argument("--page", action="store_true", help="only the tables of docs/speed.md")
    parser.add_argument("--no-peers", action="store_true", help="time survquant alone")
    options = parser.parse_args()

    def chosen(area: str) -> Iterator[Case | Limit]:
        for case in importlib.import_module(f"benchmarks.{area}").cases():
            if options.match in case.work and (case.page or not options.page):
                yield case

    if options.page:
        cases = (case for area in options.areas or areas for case in chosen(area))
        print_tables(cases, not options.no_peers)
        return
    for area in options.areas or areas:
        print(f"\n### {area.capitalize()}")
        print_tables(chosen(area), not options.no_peers)


if __name__ == "__main__":
    main()
