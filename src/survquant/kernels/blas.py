"""Keeps BLAS to one thread while survquant works.

Our matrices are tall and thin, so BLAS gains little from threads, and on a busy machine each of
its calls can wait milliseconds for one. One thread also makes sums the same on every machine size.
"""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController


class _Users:
    """The thread limit is process-wide, so the first caller sets it and the last lifts it."""

    def __init__(self) -> None:
        self.count, self.lock = 0, threading.Lock()
        self.threads_before: list[int] = []


_users = _Users()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_users, "lock", threading.Lock()))


@functools.cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_threads(counts: list[int]) -> None:
    for library, count in zip(_libraries(), counts, strict=True):
        library.set_num_threads(count)
        # threadpoolctl would otherwise ignore every other thread that sets OpenBLAS's limit.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


@contextmanager
def single_blas_thread() -> Iterator[None]:
    """A context, or with parentheses a decorator, within which BLAS uses one thread."""
    with _users.lock:
        if not _users.count:
            _users.threads_before = [library.num_threads for library in _libraries()]
            _set_threads([1] * len(_libraries()))
        _users.count += 1
    try:
        yield
    finally:
        with _users.lock:
            _users.count -= 1
            if not _users.count:
                _set_threads(_users.threads_before)
