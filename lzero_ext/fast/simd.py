"""A vector of 16 float32 for Numba, with arithmetic operators. LLVM maps it to the registers that the CPU has.

Our rows are 32 to 128 numbers long, too short for LLVM's loop vectoriser to pay. Nothing here checks bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from lzero_ext.fast.jit import intrinsic, kernel_inline

LANES = 16
FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)

Vector = Any  # exists only inside kernels


def padded(width: int) -> int:
    """The width, rounded up to whole vectors."""
    return -(-width // LANES) * LANES


def aligned_zeros(size: int) -> np.ndarray:
    """A float32 array in which no vector straddles two cache lines."""
    spare = np.zeros(size + LANES, np.float32)
    start = -(spare.ctypes.data // 4) % LANES
    return spare[start : start + size]


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


_vector = VectorType()


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, FLOATS)


def emit_splat(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    blank = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, _INTS([0] * LANES))


def emit_address(builder: ir.IRBuilder, data: ir.Value, offset: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(data, [offset]), FLOATS.as_pointer())


def emit_maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """A NaN in `a` comes through, so that divergence is seen."""
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)


def emit_call(builder: ir.IRBuilder, name: str, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(FLOATS, [FLOATS] * len(arguments))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"{name}.v{LANES}f32"), arguments)


def _on_vectors(emit: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    """Code generator for `emit(builder, *vectors)`, with scalar arguments spread over the lanes."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        vectors = [
            value if kind == _vector else emit_splat(builder, context.cast(builder, value, kind, types.float32))
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    return generate


def _define_operator(python_operator: Any, instruction: str) -> None:
    type_callable(python_operator)(lambda _: lambda a, b: _vector if _vector in (a, b) else None)
    generate = _on_vectors(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))
    for operands in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(python_operator, *operands)(generate)


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, "i" + _name), _instruction)


def _element_address(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return emit_address(builder, data, arguments[1])


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """array[offset : offset + LANES]"""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.load(_element_address(context, builder, signature, arguments), align=4)

    return (_vector(array, types.intp), generate) if array.dtype == types.float32 else None


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """array[offset : offset + LANES] = vector"""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _element_address(context, builder, signature, arguments), align=4)

    return (types.void(array, types.intp, _vector), generate) if array.dtype == types.float32 else None


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    return _vector(scalar), _on_vectors(lambda builder, vector: vector)


@intrinsic
def lane_numbers(_: Any) -> Any:
    return _vector(), _on_vectors(lambda builder: FLOATS([float(lane) for lane in range(LANES)]))


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return _vector(a, b), _on_vectors(emit_maximum)


@intrinsic
def where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if a < b else otherwise`."""
    generate = _on_vectors(lambda builder, a, b, yes, no: builder.select(builder.fcmp_ordered("<", a, b), yes, no))
    return _vector(a, b, then, otherwise), generate


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return _vector(vector), _on_vectors(lambda builder, value: emit_call(builder, "llvm.sqrt", value))


def _across_lanes(combine: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    def emit(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        for distance in (8, 4, 2, 1):
            swapped = builder.shuffle_vector(value, value, _INTS([lane ^ distance for lane in range(LANES)]))
            value = combine(builder, value, swapped)
        return builder.extract_element(value, ir.IntType(32)(0))

    return _on_vectors(emit)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    return types.float32(vector), _across_lanes(ir.IRBuilder.fadd)


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    return types.float32(vector), _across_lanes(emit_maximum)


_ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in a float32's low bits


@intrinsic
def _power_of_two(_: Any, rounded: Any) -> Any:
    """2 ** n, given n + _ROUNDER."""

    def emit(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        biased = builder.add(builder.bitcast(value, _INTS), _INTS([127] * LANES))
        return builder.bitcast(builder.shl(biased, _INTS([23] * LANES)), FLOATS)

    return _vector(rounded), _on_vectors(emit)


@kernel_inline
def clip(x: Vector, limit: float) -> Vector:
    return where_less(limit, x, limit, maximum(x, -limit))


@kernel_inline
def exp(x: Vector) -> Vector:
    """e ** x to about 1e-6. x is clipped to ±30, which keeps products of results clear of slow subnormals."""
    x = clip(x, 30.0)
    rounded = x * (1 / math.log(2)) + _ROUNDER
    r = x - (rounded - _ROUNDER) * math.log(2)
    taylor = 1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return taylor * _power_of_two(rounded)


@kernel_inline
def sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + exp(x * -1.0))


@kernel_inline
def tanh(x: Vector) -> Vector:
    return 2.0 / (1.0 + exp(x * -2.0)) - 1.0


@kernel_inline
def first(count: int, x: Vector, rest: float) -> Vector:
    """The first `count` lanes of x, and `rest` in the others: masks a row's padding."""
    return where_less(lane_numbers(), count, x, rest)


@kernel_inline
def copy(source: np.ndarray, source_at: int, target: np.ndarray, target_at: int, width: int) -> None:
    """Copy a padded row."""
    for j in range(0, width, LANES):
        store(target, target_at + j, load(source, source_at + j))


@kernel_inline
def add_to(array: np.ndarray, offset: int, x: Vector) -> None:
    store(array, offset, load(array, offset) + x)
