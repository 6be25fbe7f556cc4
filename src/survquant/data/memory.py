"""Refuses work that cannot fit in memory, before it starts."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from survquant.errors import InputError

_ALWAYS_FITS = 50_000_000  # bytes, which are not worth the time to look
_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def require_memory(numbers: float, work: str, remedy: str) -> None:
    """Refuse `work` if there is no room for the double-precision numbers that it will hold."""
    if (needed := 8 * numbers) > _ALWAYS_FITS and needed > (room := max(free_bytes(), 0)):
        raise InputError(
            f"{work} would need about {needed / 1e9:,.1f} GB of memory, and this process has room "
            f"for {room / 1e9:,.1f} GB. {remedy}"
        )


def free_bytes() -> float:
    """What this process may still take, under the machine's, a container's and ulimit's limits.

    Other processes are not counted, so that the answer does not change from minute to minute.
    """
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    # Linux counts the cached pages of mapped files as resident, but gives them up when asked.
    held = used.rss - getattr(used, "shared", 0)
    rooms = [limit - held for limit in (psutil.virtual_memory().total, *_container_limits())]
    if psutil.LINUX:
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                rooms.append(limit - taken)
    return float(min(rooms))


def _container_limits() -> Iterator[int]:
    """The limits of this process's control groups and their parents, as Docker and Slurm set."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):  # version 2 of control groups, and version 1
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = PurePosixPath(path.lstrip("/"))
            for group in (own, *own.parents):
                with contextlib.suppress(OSError, ValueError):  # no limit here, or "max"
                    yield int((_GROUPS / controllers / group / name).read_text())
