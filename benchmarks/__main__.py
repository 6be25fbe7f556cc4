"""Time survquant beside its peers, and print a Markdown table: python -m benchmarks [AREA ...]"""

import argparse
import importlib
import pkgutil
from pathlib import Path

from benchmarks.harness import AbsentPeerError, Case, Limit


def seconds(value: float) -> str:
    return f"{value:.3g} s" if value >= 1 else f"{value * 1000:.3g} ms"


def compare(case: Case, peers: bool) -> list[str]:
    ours = case.ours()
    target = f"{case.target:g}×" if case.target else ""
    if case.peer is None or not peers:
        return [case.work, seconds(ours), "", "", "", target]
    try:
        theirs = case.peer()
    except AbsentPeerError as absent:
        return [case.work, seconds(ours), case.peer_name, f"skipped: no {absent}", "", target]
    ratio = theirs / ours
    if case.target and ratio < case.target:
        target += " **missed**"
    faster = f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2g}×"
    return [case.work, seconds(ours), case.peer_name, seconds(theirs), faster, target]


def check(limit: Limit) -> list[str]:
    value = limit.measure()
    verdict = f"at most {limit.most:g}{limit.unit}" + " **missed**" * (value > limit.most)
    return [limit.work, f"{value:.3g}{limit.unit}", "", "", "", verdict]


def main() -> None:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    areas = [module.name for module in modules if module.name not in ("__main__", "harness")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", help=f"any of {', '.join(areas)}; all by default")
    parser.add_argument("--match", default="", help="only the work whose name holds this text")
    parser.add_argument("--targets", action="store_true", help="only work with a stated target")
    parser.add_argument("--no-peers", action="store_true", help="time survquant alone")
    options = parser.parse_args()
    for area in options.areas or areas:
        print(f"\n### {area.capitalize()}\n")
        print("| Work | survquant | Peer | Peer's time | Faster by | Target |\n" + "|---" * 6 + "|")
        for case in importlib.import_module(f"benchmarks.{area}").cases():
            is_limit = isinstance(case, Limit)
            if options.match in case.work and (is_limit or case.target or not options.targets):
                cells = check(case) if is_limit else compare(case, not options.no_peers)
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
