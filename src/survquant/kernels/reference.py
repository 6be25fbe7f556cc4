"""Lets kernels pass a named tuple of arrays by its address.

numba copies a tuple into every call, seven words to an array. For a solver's workspace that
doubles the time to compile and to run. A reference has the same fields and costs one word.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model


class _Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"reference({target})")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return f"reference_{self.target.instance_class.__name__}", ()


@register_model(_Reference)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, kind: _Reference, name: str) -> Any:  # type: ignore[override]
        field = kind.target[kind.target.fields.index(name)]
        return _Reference(field) if isinstance(field, types.BaseNamedTuple) else field


@lower_getattr_generic(_Reference)
def _read_field(context: Any, builder: Any, kind: _Reference, address: Any, name: str) -> Any:
    position = kind.target.fields.index(name)
    field = cgutils.gep_inbounds(builder, address, 0, position)
    if isinstance(kind.target[position], types.BaseNamedTuple):
        return field
    value = builder.load(field)
    if context.enable_nrt:
        context.nrt.incref(builder, kind.target[position], value)
    return value


@intrinsic
def _address_of(_: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return _Reference(target)(target), generate


by_reference: Any = _address_of
"""A reference to a tuple that the kernel was given, valid until that kernel returns.

A loop vectorises only if the arrays that it writes through a reference are first put in locals.
"""
