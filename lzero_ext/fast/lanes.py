"""Arithmetic on 16 float32 at once, written as Python and emitted as LLVM code. LLVM maps it to the CPU's registers.

Our rows are 32 to 128 numbers long, too short for LLVM's loop vectoriser to pay.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

LANES = 16
FLOATS, INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in a float32's low bits
_EXP_LIMIT = 60.0  # the square of its exp is infinite in float32, and that of its negative's is 0
_EXP_COEFFICIENTS = 1, 1, 0.499993469, 0.166665734, 0.0418798061, 0.00836376702  # Chebyshev's fit to ±0.35


def padded(width: int) -> int:
    """The width, rounded up to whole vectors."""
    return -(-width // LANES) * LANES


def _operator(instruction: str, *condition: str, swapped: bool = False) -> Callable[["Lanes", Any], "Lanes"]:
    def emit(self: "Lanes", other: Any) -> "Lanes":
        operands = (self.of(other), self.value) if swapped else (self.value, self.of(other))
        return self.new(getattr(self.builder, instruction)(*condition, *operands, flags=("contract",)))

    return emit


class Lanes:
    """A vector in the code that is being generated. Python's numbers mix with it."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    __add__, __radd__ = _operator("fadd"), _operator("fadd")
    __mul__, __rmul__ = _operator("fmul"), _operator("fmul")
    __sub__, __rsub__ = _operator("fsub"), _operator("fsub", swapped=True)
    __truediv__, __rtruediv__ = _operator("fdiv"), _operator("fdiv", swapped=True)
    __lt__, __le__, equals = (_operator("fcmp_ordered", condition) for condition in ("<", "<=", "=="))

    def new(self, value: ir.Value) -> "Lanes":
        return Lanes(self.builder, value)

    def of(self, other: Any) -> ir.Value:
        return other.value if isinstance(other, Lanes) else FLOATS([float(other)] * LANES)

    def choose(self, then: Any, otherwise: Any) -> "Lanes":
        """For the result of a comparison."""
        return self.new(self.builder.select(self.value, self.of(then), self.of(otherwise)))

    def call(self, name: str, *others: "Lanes") -> "Lanes":
        signature = ir.FunctionType(FLOATS, [FLOATS] * (1 + len(others)))
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}.v{LANES}f32")
        return self.new(self.builder.call(function, [self.value, *map(self.of, others)]))


def splat(builder: ir.IRBuilder, scalar: ir.Value) -> Lanes:
    blank = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return Lanes(builder, builder.shuffle_vector(first, blank, INTS([0] * LANES)))


def first_lanes(builder: ir.IRBuilder, count: ir.Value) -> Lanes:
    """True in the first `count` lanes."""
    counts = splat(builder, builder.trunc(count, INTS.element)).value
    return Lanes(builder, builder.icmp_signed("<", INTS(list(range(LANES))), counts))


def pointer(builder: ir.IRBuilder, at: ir.Value, kind: ir.Type = FLOATS) -> ir.Value:
    """Kernels see memory as one array of float32, and `at` is a place in it: an address divided by four."""
    return builder.inttoptr(builder.shl(at, at.type(2)), kind.as_pointer())


def load(builder: ir.IRBuilder, at: ir.Value) -> Lanes:
    """Reads a whole vector, so whatever kernels read must have that much room behind it."""
    return Lanes(builder, builder.load(pointer(builder, at), align=4))


def load_one(builder: ir.IRBuilder, at: ir.Value) -> Lanes:
    return splat(builder, builder.load(pointer(builder, at, FLOATS.element)))


def store(x: Lanes, at: ir.Value, count: ir.Value) -> None:
    """Writes no more than `count` lanes."""
    builder, target = x.builder, pointer(x.builder, at)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES))) as (whole, part):
        with whole:
            builder.store(x.value, target, align=4)
        with part:
            arguments = [x.value, target, INTS.element(4), first_lanes(builder, count).value]
            signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
            name = f"llvm.masked.store.v{LANES}f32.p0"
            builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def maximum(a: Lanes, b: Any) -> Lanes:
    """A NaN in `a` comes through, so that divergence is seen."""
    return (a < b).choose(b, a)


def minimum(a: Lanes, b: Any) -> Lanes:
    return (a.new(a.of(b)) < a).choose(b, a)


def polynomial(x: Lanes, *coefficients: Any) -> Any:
    """The constant comes first. Estrin's scheme, whose products need not wait for one another."""
    pairs = [low + x * high for low, high in zip(coefficients[::2], coefficients[1::2], strict=False)]
    terms = [*pairs, *coefficients[2 * len(pairs) :]]
    return polynomial(x * x, *terms) if terms[1:] else terms[0]


def exp(x: Lanes) -> Lanes:
    """To about 1e-6. It is the square of exp(x / 2), so it overflows and underflows where torch's does."""
    half = minimum(maximum(x * 0.5, -_EXP_LIMIT), _EXP_LIMIT)
    builder, rounded = x.builder, half * (1 / math.log(2)) + (_ROUNDER + 127)  # 127 is the exponent's bias
    power_of_two = x.new(builder.bitcast(builder.shl(builder.bitcast(rounded.value, INTS), INTS([23] * LANES)), FLOATS))
    root = polynomial(half - (rounded - (_ROUNDER + 127)) * math.log(2), *_EXP_COEFFICIENTS) * power_of_two
    return root * root
