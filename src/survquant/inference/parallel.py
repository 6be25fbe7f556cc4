"""Runs tasks on all cores, in order, with a progress bar on long runs and a clean Ctrl-C."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

from survquant.errors import InputError
from survquant.kernels.blas import single_blas_thread

Task = TypeVar("Task")
Answer = TypeVar("Answer")

_SECONDS_BEFORE_BAR = 1.5
# Held while a bar is shown, since two would draw over each other.
_BAR = threading.Lock()


def thread_count() -> int:
    """The cores that this process may use, unless SURVQUANT_THREADS names a number."""
    if setting := os.environ.get("SURVQUANT_THREADS"):
        if not setting.isdecimal() or not 0 < int(setting) <= 1024:
            raise InputError(f"SURVQUANT_THREADS must be from 1 to 1024, not {setting!r}.")
        return int(setting)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def parallel_map(
    function: Callable[[Task], Answer], tasks: Iterable[Task], *, is_short: bool = False
) -> Iterator[Answer]:
    """Apply a function that releases the GIL to each task, yielding the answers in order.

    Only a few tasks are taken ahead, so memory stays flat and an interrupt waits only for those
    that are running. Each call has its own threads, which is what keeps it safe after a fork.
    Split the work by its size and never by `thread_count`, so that answers do not depend on it.
    Work that `is_short` between its calls of NumPy stays on one thread, as more would only queue.
    """
    threads = 1 if is_short else thread_count()
    with single_blas_thread():
        if threads == 1 or (isinstance(tasks, Sized) and len(tasks) < 2):
            yield from map(function, tasks)
        else:
            yield from _on_threads(function, tasks, threads)


def _on_threads(
    function: Callable[[Task], Answer], tasks: Iterable[Task], threads: int
) -> Iterator[Answer]:
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Answer]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(function, task))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def with_progress(
    steps: Iterable[Answer],
    label: str,
    total: int | None,
    size: Callable[[Answer], int] = lambda _: 1,
) -> Iterator[Answer]:
    """Pass the steps through, with a bar in the terminal once they have taken a while.

    `size` says how much of the `total` a step is.
    """
    deadline, done = time.monotonic() + _SECONDS_BEFORE_BAR, 0
    show: Callable[[int], None] | None = None
    with ExitStack() as stack:
        for step in steps:
            done += size(step)
            if show is None and time.monotonic() > deadline:
                show = _open_bar(stack, label, total)
            if show is not None:
                show(done)
            yield step


def _open_bar(stack: ExitStack, label: str, total: int | None) -> Callable[[int], None]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        return lambda _: None
    if not _BAR.acquire(blocking=False):  # as for the tuning inside each fold of a validation
        return lambda _: None
    stack.callback(_BAR.release)
    bar = stack.enter_context(Progress(console=console, transient=True, redirect_stdout=False))
    task = bar.add_task(label, total=total)
    return lambda done: bar.update(task, completed=done)
