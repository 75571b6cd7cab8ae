"""Eight float64 numbers as one value inside a kernel.

LLVM vectorises long simple loops by itself, but short rows then run mostly in its scalar remainders, and it
will not keep several rows' sums in registers. Processors with narrower registers split each operation.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from descend.kernels.jit import helper

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FLAGS = ("reassoc", "contract")


def aligned_zeros(*shape: int) -> np.ndarray:
    """An array that starts on a cache line, so that no set of its lanes straddles two."""
    size = math.prod(shape)
    room = np.zeros(size + LANES)
    first = -room.ctypes.data // room.itemsize % LANES
    return room[first : first + size].reshape(shape)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _llvm(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), arguments, **options)


def _repeated(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.Constant(ir.VectorType(value.type, LANES), None)
    first = ir.Constant(ir.VectorType(cgutils.int32_t, LANES), None)
    return builder.shuffle_vector(builder.insert_element(empty, value, cgutils.int32_t(0)), empty, first)


def _access(context: Any, builder: Any, array: Any, arguments: Any) -> tuple[Any, Any, Any, str]:
    """The address, the alignment and the mask of array.flat[start:start + count], and LLVM's name for it."""
    assert array.layout == "C"
    held, start, count = arguments[:3]
    vector = ir.VectorType(context.get_data_type(array.dtype), LANES)
    address = builder.gep(context.make_array(array)(context, builder, held).data, [start])
    places = ir.Constant(ir.VectorType(count.type, LANES), list(range(LANES)))
    mask = builder.icmp_signed("<", places, _repeated(builder, count))
    kind, bits = "i" if isinstance(array.dtype, types.Integer) else "f", array.dtype.bitwidth
    return (
        builder.bitcast(address, vector.as_pointer()),
        cgutils.int32_t(bits // 8),
        mask,
        f"v8{kind}{bits}.p0",
    )


@intrinsic
def _load(_: Any, array: Any, start: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        *access, name = _access(context, builder, array, arguments)
        vector = ir.VectorType(context.get_data_type(array.dtype), LANES)
        found = _llvm(builder, f"llvm.masked.load.{name}", vector, *access, ir.Constant(vector, None))
        if isinstance(array.dtype, types.Integer):
            return (builder.sitofp if array.dtype.signed else builder.uitofp)(found, _VECTOR)
        return found if vector == _VECTOR else builder.fpext(found, _VECTOR)

    return _lanes(array, types.intp, types.intp), generate


@intrinsic
def _store(_: Any, array: Any, start: Any, count: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *access, name = _access(context, builder, array, arguments)
        _llvm(builder, f"llvm.masked.store.{name}", ir.VoidType(), arguments[3], *access)

    return types.void(array, types.intp, types.intp, _lanes), generate


# A constant count needs no mask. Masks are slow without AVX-512, stores on AMD's processors above all.


@helper
def load(array: np.ndarray, start: Any, count: Any) -> Any:
    """Up to `count` entries of a contiguous array from the flat index `start`, and zeros after them."""
    return _load(array, start, LANES) if count >= LANES else _load(array, start, count)


@helper
def store(array: np.ndarray, start: Any, count: Any, value: Any) -> None:
    if count >= LANES:
        _store(array, start, LANES, value)
    else:
        _store(array, start, count, value)


@intrinsic
def zeros(_: Any) -> Any:
    return _lanes(), lambda *_: ir.Constant(_VECTOR, None)


@intrinsic
def total(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero = ir.DoubleType()(-0.0)
        return _llvm(builder, "llvm.vector.reduce.fadd.v8f64", zero.type, zero, arguments[0], fastmath=_FLAGS)

    return types.float64(_lanes), generate


@intrinsic
def clip(_: Any, value: Any, lower: Any, upper: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x, low, high = (_repeated(builder, argument) for argument in arguments)
        x = builder.select(builder.fcmp_ordered("<", x, low), low, x)
        return builder.select(builder.fcmp_ordered(">", x, high), high, x)

    return _lanes(_lanes, lower, upper), generate


def _define(operation: Callable[..., Any], instruction: str) -> None:
    """An operator on two sets of lanes, or on a number and lanes."""

    def typer(left: Any, right: Any) -> Any:
        return _lanes if right == _lanes and left in (_lanes, types.float64) else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(_repeated(builder, arguments[0]), arguments[1], flags=_FLAGS)

    type_callable(operation)(lambda _: typer)
    for left in (_LanesType, types.float64):
        lower_builtin(operation, left, _LanesType)(generate)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
