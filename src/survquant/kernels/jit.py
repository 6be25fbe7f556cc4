"""The decorators that compile every kernel, with the same options."""

import functools
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from survquant.kernels.cache import KernelCache
from survquant.kernels.linking import KernelCompiler, StepCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered and fused so that loops vectorise; NaN and infinity keep their meaning.
_REORDERING = {"reassoc", "contract", "nsz", "arcp"}
_OPTIONS = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function with strict floating-point order."""
    return _kernel(function, fastmath=False)


def vector_kernel(function: Function) -> Function:
    """Compile a function whose sums may be reordered, for loops that must vectorise."""
    return _kernel(function, fastmath=_REORDERING)


def inline_kernel(function: Function) -> Function:
    """Compile a small helper into each of its callers, where it takes their options."""
    return _kernel(function, inline="always")


def step_kernel(function: Function) -> Function:
    """Compile a step that only other kernels call, and that allocates nothing.

    Such a step need not count references to its arrays, which costs more than a short loop.
    """
    return _kernel(function, fastmath=_REORDERING, _nrt=False)


def strict_step_kernel(function: Function) -> Function:
    """The same, with strict floating-point order."""
    return _kernel(function, fastmath=False, _nrt=False)


@contextmanager
def on_first_compile(action: Callable[[], None]) -> Iterator[None]:
    """Within the block, take an action once, when a kernel is first missing from the cache."""
    waiting = [action]

    class Listener(event.Listener):
        def on_start(self, _: event.Event) -> None:
            if waiting:
                waiting.pop()()

        def on_end(self, _: event.Event) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


class Kernel(CPUDispatcher):
    """A function that is compiled on its first call. Other kernels call it as a step."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions=options, pipeline_class=KernelCompiler)
        self._cache = KernelCache(function)

    @functools.cached_property
    def _step(self) -> Any:
        options = self.targetoptions | {"no_cpython_wrapper": True}
        return CPUDispatcher(self.py_func, targetoptions=options, pipeline_class=StepCompiler)

    @property
    def _numba_type_(self) -> Any:
        return self._step._numba_type_

    @global_compiler_lock
    def compile(self, signature: Any) -> Any:
        # Searching the compiler's many small objects for garbage would add a fifth to its time.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile(signature)
        finally:
            if was_collecting:
                gc.enable()

    def __reduce__(self) -> Any:
        """By name, as a function is pickled."""
        return self.py_func.__qualname__


def _kernel(function: Any, **options: Any) -> Any:
    return Kernel(function, _OPTIONS | options)
