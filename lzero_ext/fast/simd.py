"""`Lanes` as a type for kernels that Numba compiles, and their way to memory. Nothing here checks bounds."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from lzero_ext.fast import lanes
from lzero_ext.fast.jit import intrinsic, kernel_inline
from lzero_ext.fast.lanes import FLOATS, INTS, LANES, Lanes


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


_vector = VectorType()


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, FLOATS)


def _on_vectors(function: Callable[..., Lanes]) -> Callable[..., ir.Value]:
    """The code generator for a function of `Lanes`. Scalar arguments are spread over the lanes."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        def spread(value: ir.Value, kind: types.Type) -> Lanes:
            if kind == _vector:
                return Lanes(builder, value)
            return lanes.splat(builder, context.cast(builder, value, kind, types.float32))

        return function(*map(spread, arguments, signature.args)).value

    return generate


for _name in ("add", "sub", "mul", "truediv"):
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        type_callable(_operator)(lambda _: lambda a, b: _vector if _vector in (a, b) else None)
        for _operands in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
            lower_builtin(_operator, *_operands)(_on_vectors(getattr(operator, _name)))


def _across_lanes(combine: Callable[[Lanes, Lanes], Lanes]) -> Any:
    def reduce(x: Lanes) -> Lanes:
        for distance in (8, 4, 2, 1):
            order = INTS([lane ^ distance for lane in range(LANES)])
            x = combine(x, x.new(x.builder.shuffle_vector(x.value, x.value, order)))
        return x.new(x.builder.extract_element(x.value, INTS.element(0)))

    return intrinsic(lambda _, x: (types.float32(x), _on_vectors(reduce)))


def _define(signature: Any, emit: Callable[..., Any]) -> Any:
    """What an intrinsic returns, for `emit(builder, *arguments)`."""
    return signature, lambda context, builder, signature, arguments: emit(builder, *arguments)


splat = intrinsic(lambda _, x: (_vector(x), _on_vectors(lambda x: x)))
sqrt = intrinsic(lambda _, x: (_vector(x), _on_vectors(lambda x: x.call("sqrt"))))
maximum = intrinsic(lambda _, a, b: (_vector(a, b), _on_vectors(lanes.maximum)))
zero_if_less = intrinsic(lambda _, a, b, x: (_vector(a, b, x), _on_vectors(lambda a, b, x: (a < b).choose(0, x))))
total, largest = _across_lanes(operator.add), _across_lanes(lanes.maximum)


@intrinsic
def first(_: Any, count: Any, x: Any, rest: Any) -> Any:
    """The first `count` lanes of x, and those of `rest` behind them."""
    signature = _vector(types.intp, _vector, _vector)
    return _define(
        signature, lambda builder, count, *both: builder.select(lanes.first_lanes(builder, count).value, *both)
    )


@intrinsic
def load(_: Any, at: Any) -> Any:
    return _define(_vector(types.intp), lambda builder, at: lanes.load(builder, at).value)


@intrinsic
def store(_: Any, at: Any, x: Any, count: Any) -> Any:
    signature = types.void(types.intp, _vector, types.intp)
    return _define(signature, lambda builder, at, x, count: lanes.store(Lanes(builder, x), at, count))


@intrinsic
def memory(_: Any, at: Any) -> Any:
    """A pointer, to read and write single numbers through."""
    signature = types.CPointer(types.float32)(types.intp)
    return _define(signature, lambda builder, at: lanes.pointer(builder, at, FLOATS.element))


@kernel_inline
def place_of(array: np.ndarray) -> int:
    return np.int64(array.ctypes.data) // 4  # type: ignore[return-value]


@kernel_inline
def copy(source: int, target: int, width: int) -> None:
    for j in range(0, width, LANES):
        store(target + j, load(source + j), width - j)
