"""A program that prints each kernel that the rehearsals leave for a later call to compile."""

import ast
import importlib
from pathlib import Path

import survquant as sq
from survquant.compiling.rehearsals import REHEARSALS
from survquant.kernels.jit import Kernel
from tests.test_every_model import MODELS, table_of


def kernels_that_python_calls():
    """Those that the source names anywhere but inside another kernel."""
    package = Path(sq.__file__).parent
    for file in package.rglob("*.py"):
        if "survquant.kernels" not in (source := file.read_text(encoding="utf-8")):
            continue
        module = ".".join(file.relative_to(package.parent).with_suffix("").parts)
        names = vars(importlib.import_module(module))
        for statement in ast.parse(source).body:
            if isinstance(names.get(getattr(statement, "name", None)), Kernel):
                continue
            for node in ast.walk(statement):
                match node:
                    case ast.Name(name, ast.Load()):
                        yield names.get(name)
                    case ast.Attribute(ast.Name(name), attribute):
                        yield getattr(names.get(name), "__dict__", {}).get(attribute)


kernels = {one for one in kernels_that_python_calls() if isinstance(one, Kernel)}
assert len(kernels) > 30
for rehearsal in REHEARSALS.values():
    rehearsal()
rehearsed = {kernel: set(kernel.signatures) for kernel in kernels}
for name in MODELS:
    table_of(name)
for kernel, signatures in rehearsed.items():
    if not signatures or signatures != set(kernel.signatures):
        print(kernel.__module__, kernel.__name__, *set(kernel.signatures) - signatures)
