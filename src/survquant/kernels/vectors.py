"""SIMD types for numba: a number and a boolean with a value in each of several "lanes".

A lane is a feature in a screen, and a row in the simplex. Kernels read as if they handled just one.
Written as loops over the lanes instead, they spend most of their time checking that arrays do not
overlap. LLVM splits these vectors to suit any processor. A plain number stands for the same value
in every lane.
"""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)

from survquant.arrays import Floats
from survquant.kernels.jit import inline_kernel

LANES = 32

Lanes: TypeAlias = Any
"""In a kernel, a number or a flag for each lane, or an array of them."""

LOG_2 = math.log(2)
_MANTISSA_BITS = 52
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
# Adding this constant to a whole number leaves that number, plus the IEEE exponent bias, in the
# sum's lowest bits.
_TO_EXPONENT = 1.5 * 2.0**_MANTISSA_BITS + 1023
# `exp` is limited to this argument, so that sums of its results stay finite.
_LARGEST_POWER = 650.0
_LINE_BYTES = 64
_DOUBLES, _WORDS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(ir.IntType(64), LANES)


class _Vector(types.Type):
    def can_convert_from(self, context: Any, other: Any) -> Any:
        plain = types.Number if self == NUMBERS else types.Boolean
        return Conversion.safe if isinstance(other, plain) else None


NUMBERS, FLAGS = _Vector("LaneNumbers"), _Vector("LaneFlags")


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    """In arrays a vector sits in a packed record, so that it may lie at any address."""

    def __init__(self, manager: Any, kind: _Vector) -> None:
        held = _DOUBLES if kind == NUMBERS else ir.VectorType(ir.IntType(1), LANES)
        super().__init__(manager, kind, held)

    def get_data_type(self) -> Any:
        return ir.LiteralStructType([self.be_type], packed=True)

    def as_data(self, builder: Any, value: Any) -> Any:
        return builder.insert_value(self.get_data_type()(ir.Undefined), value, 0)

    def from_data(self, builder: Any, value: Any) -> Any:
        return builder.extract_value(value, 0)


@lower_cast(types.Number, _Vector)
@lower_cast(types.Boolean, _Vector)
def _broadcast(context: Any, builder: Any, source: Any, kind: _Vector, value: Any) -> Any:
    if kind == NUMBERS:
        value = context.cast(builder, value, source, types.float64)
    index = ir.IntType(32)
    first = builder.insert_element(context.get_value_type(kind)(ir.Undefined), value, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, LANES)(None))


def _intrinsic(definition: Callable[..., Any]) -> Any:
    """Hides the signature from type checkers, since callers omit an intrinsic's first parameter."""
    return intrinsic(definition)


def _operator(names: str, signature: Any, emit: Callable[..., Any]) -> None:
    """Compile these operators, where they meet a vector, as `emit(builder, *operands)`."""

    def typed(*operands: Any) -> Any:
        return signature if any(isinstance(kind, _Vector) for kind in operands) else None

    typer = (lambda a: typed(a)) if len(signature.args) == 1 else (lambda a, b: typed(a, b))
    for name in names.split():
        type_callable(getattr(operator, name))(lambda _: typer)
        lower_builtin(getattr(operator, name), *signature.args)(_lowering(emit))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, operands: emit(builder, *operands)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _operator(f"{_name} i{_name}", NUMBERS(NUMBERS, NUMBERS), _arithmetic(_instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _operator(_name, FLAGS(NUMBERS, NUMBERS), _comparison(_symbol))
_operator("neg", NUMBERS(NUMBERS), ir.IRBuilder.fneg)
_operator("and_ iand", FLAGS(FLAGS, FLAGS), ir.IRBuilder.and_)
_operator("or_ ior", FLAGS(FLAGS, FLAGS), ir.IRBuilder.or_)
_operator("invert", FLAGS(FLAGS), ir.IRBuilder.not_)


@_intrinsic
def where(typing: Any, flags: Any, chosen: Any, other: Any) -> Any:
    return NUMBERS(FLAGS, NUMBERS, NUMBERS), _lowering(ir.IRBuilder.select)


@_intrinsic
def any_lane(typing: Any, flags: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        return cgutils.is_not_null(builder, builder.bitcast(value, ir.IntType(LANES)))

    return types.boolean(FLAGS), _lowering(emit)


@_intrinsic
def lane_bits(typing: Any, flags: Any) -> Any:
    """The flags as the bits of a whole number, with the first lane lowest."""

    def emit(builder: Any, value: Any) -> Any:
        return builder.zext(builder.bitcast(value, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(FLAGS), _lowering(emit)


@_intrinsic
def least_lane(typing: Any, number: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        index = ir.IntType(32)
        while half := value.type.count // 2:
            picks = (ir.VectorType(index, half)(list(range(at, at + half))) for at in (0, half))
            first, second = (builder.shuffle_vector(value, value, pick) for pick in picks)
            value = builder.select(builder.fcmp_ordered("<", first, second), first, second)
        return builder.extract_element(value, index(0))

    return types.float64(NUMBERS), _lowering(emit)


def _address(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, operands[0])
    return builder.bitcast(builder.gep(array.data, [operands[1]]), _DOUBLES.as_pointer())


@_intrinsic
def read_lanes(typing: Any, values: Any, first: Any) -> Any:
    """`values[first : first + LANES]` of a contiguous array, as one vector."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.load(_address(context, builder, signature, operands), align=8)

    return NUMBERS(values, types.intp), emit


@_intrinsic
def write_lanes(typing: Any, values: Any, first: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        builder.store(operands[2], _address(context, builder, signature, operands), align=8)
        return context.get_dummy_value()

    return types.none(values, types.intp, NUMBERS), emit


def _call_llvm(builder: Any, name: str, value: Any) -> Any:
    kind = ir.FunctionType(_DOUBLES, [_DOUBLES])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, [value])


@_intrinsic
def square_root(typing: Any, number: Any) -> Any:
    return NUMBERS(NUMBERS), _lowering(lambda builder, value: _call_llvm(builder, "sqrt", value))


@_intrinsic
def _nearest_power(typing: Any, number: Any) -> Any:
    """The nearest whole number, and 2 to its power."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        whole = _call_llvm(builder, "rint", operands[0])
        bits = builder.bitcast(builder.fadd(whole, _DOUBLES(_TO_EXPONENT)), _WORDS)
        power = builder.bitcast(builder.shl(bits, _WORDS(_MANTISSA_BITS)), _DOUBLES)
        return context.make_tuple(builder, signature.return_type, [whole, power])

    return types.UniTuple(NUMBERS, 2)(NUMBERS), emit


@_intrinsic
def split_twos(typing: Any, number: Any) -> Any:
    """A number as a whole power of 2 and a factor between the square roots of 1/2 and 2."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        bits, shift = builder.bitcast(operands[0], _WORDS), _WORDS(_MANTISSA_BITS)
        twos = builder.ashr(builder.sub(bits, _WORDS(_ROOT_HALF_BITS)), shift)
        factor = builder.bitcast(builder.sub(bits, builder.shl(twos, shift)), _DOUBLES)
        power = builder.sitofp(builder.trunc(twos, ir.VectorType(ir.IntType(32), LANES)), _DOUBLES)
        return context.make_tuple(builder, signature.return_type, [power, factor])

    return types.UniTuple(NUMBERS, 2)(NUMBERS), emit


@inline_kernel
def exp(x: Lanes) -> Lanes:
    """Accurate to 13 digits. It is infinite above 650, and equals exp(-650) below -650."""
    bounded = where(x > -_LARGEST_POWER, x, -_LARGEST_POWER)
    twos, power = _nearest_power(bounded * (1 / LOG_2))
    r = bounded - twos * LOG_2
    high = 1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800))))
    middle = 1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * high)))
    value = (1 + r * (1 + r * (1 / 2 + r * middle))) * power
    return where(x <= _LARGEST_POWER, value, np.inf)


@inline_kernel
def log(x: Lanes) -> Lanes:
    """Accurate to 14 decimals, for a finite positive number."""
    twos, factor = split_twos(x)
    s = (factor - 1) / (factor + 1)
    u = s * s
    high = 2 / 9 + u * (2 / 11 + u * (2 / 13 + u * (2 / 15 + u * (2 / 17))))
    return twos * LOG_2 + s * (2 + u * (2 / 3 + u * (2 / 5 + u * (2 / 7 + u * high))))


@inline_kernel
def size(x: Lanes) -> Lanes:
    return where(x < 0, -x, x)


def workspaces(shapes: list[tuple[int, ...]]) -> list[Floats]:
    """Arrays with a last axis of lanes, placed so that no vector straddles a line of the cache."""
    ends = list(itertools.accumulate(math.prod(shape) * LANES for shape in shapes))
    spare = np.empty(ends[-1] + _LINE_BYTES // 8)
    room = spare[-spare.ctypes.data % _LINE_BYTES // 8 :]
    parts = zip([0, *ends], ends, shapes, strict=False)
    return [room[start:end].reshape(*shape, LANES) for start, end, shape in parts]


@_intrinsic
def by_lane(typing: Any, array: Any) -> Any:
    """A contiguous array's last axis as vectors. The array must outlive this view of it."""
    view = types.Array(NUMBERS, array.ndim - 1, "C")

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        whole = context.make_array(array)(context, builder, operands[0])
        result = context.make_array(view)(context, builder)
        context.populate_array(
            result,
            data=builder.bitcast(whole.data, result.data.type),
            shape=cgutils.unpack_tuple(builder, whole.shape)[:-1],
            strides=cgutils.unpack_tuple(builder, whole.strides)[:-1],
            itemsize=8 * LANES,
            meminfo=None,
        )
        return result._getvalue()

    return view(array), emit


@_intrinsic
def adjacent(typing: Any, values: Any, first: Any, sample: Any) -> Any:
    """`values[0, first : first + LANES, sample]` as one vector, if those lie side by side.

    The next block's values are prefetched, since a processor cannot predict so many strided reads.
    """

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        array = context.make_array(values)(context, builder, operands[0])
        place = [context.get_constant(types.intp, 0), *operands[1:]]
        start = cgutils.get_item_pointer(context, builder, values, array, place)
        for ahead in range(8 * LANES, 16 * LANES, _LINE_BYTES):
            _emit_prefetch(builder, start, ahead)
        return builder.load(builder.bitcast(start, _DOUBLES.as_pointer()), align=1)

    return NUMBERS(values, types.intp, types.intp), emit


@_intrinsic
def prefetch(typing: Any, values: Any, at: Any) -> Any:
    """Start to bring `values[at]` into the processor's cache. It may lie past the array's end."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        _emit_prefetch(builder, _address(context, builder, signature, operands), 0)
        return context.get_dummy_value()

    return types.none(values, types.intp), emit


def _emit_prefetch(builder: Any, address: Any, bytes_ahead: int) -> None:
    byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    line = builder.gep(builder.bitcast(address, byte), [word(bytes_ahead)])
    builder.call(function, [line, word(0), word(2), word(1)])
