"""Optimises each kernel once, together with all the steps that it calls.

numba optimises every function and makes its machine code, and does both again inside each caller.
A solver that is seven calls deep is thus compiled seven times. Here a step stays as LLVM code until
it is linked into a kernel that Python calls.
"""

from types import SimpleNamespace
from typing import Any

from llvmlite.binding import Linkage, parse_assembly
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _StepLibrary(JITCodeLibrary):
    """Code that is only ever linked into other code. Nothing in it has an address."""

    codegen: Any = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _KernelLibrary(JITCodeLibrary):
    """A kernel that keeps its steps to itself.

    Otherwise the first copy of a step to be loaded serves every kernel. Copies may order their
    sums differently, so the last digits would depend on which calls came before.
    """

    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal

    def _get_module_for_linking(self) -> Any:
        """Just the functions' names. Nothing links to a kernel, and all its code loads slowly."""
        names = (function.name for function in self.get_defined_functions())
        return parse_assembly("\n".join(f'@"{name}" = global i8 0' for name in names))


class KernelCompiler(Compiler):
    library_class: type[JITCodeLibrary] = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        library.enable_object_caching()
        self.state.library = library
        return super().compile_extra(function)


class StepCompiler(KernelCompiler):
    library_class = _StepLibrary
