"""The functions that a program can apply number by number or along rows, and the loops that apply them."""

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from lzero_ext.fast import lanes
from lzero_ext.fast.jit import intrinsic
from lzero_ext.fast.lanes import FLOATS, LANES, Lanes, exp, load, maximum, minimum, polynomial
from lzero_ext.fast.ops import INPUTS, Fields

_GELU_SLOPE, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


def _sigmoid(x: Lanes) -> Lanes:
    return 1 / (1 + exp(x * -1))


def _tanh(x: Lanes) -> Lanes:
    """Near 0, the usual formula would cancel."""
    return (x.call("fabs") < 0.25).choose(x * polynomial(x * x, 1, -1 / 3, 2 / 15, -17 / 315), 2 * _sigmoid(2 * x) - 1)


def _log1p(x: Lanes) -> Lanes:
    """For x from 0 to 1."""
    return (x < 0.05).choose(x * polynomial(x, 1, -1 / 2, 1 / 3, -1 / 4, 1 / 5), (1 + x).call("log"))


def _lerp(start: Lanes, end: Lanes, share: Lanes) -> Lanes:
    """From the nearer end, so that a share of 1 gives exactly `end`."""
    is_near_start = share.call("fabs") < 0.5
    return is_near_start.choose(start, end) + (end - start) * is_near_start.choose(share, share - 1)


def _keeping_nans(extreme: Callable[[Lanes, Lanes], Lanes]) -> Callable[[Lanes, Lanes], Lanes]:
    return lambda a, b: b.equals(b).choose(extreme(a, b), b)


_larger, _smaller = _keeping_nans(maximum), _keeping_nans(minimum)


def _normal_density(x: Lanes) -> Lanes:
    return exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))


def _normal_share(x: Lanes) -> Lanes:
    """Φ(x) to 1e-7, by formula 26.2.17 of Abramowitz and Stegun."""
    t = 1 / (1 + 0.2316419 * x.call("fabs"))
    tail = _normal_density(x) * t * polynomial(t, 0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429)
    return (x < 0).choose(tail, 1 - tail)


def _gelu_gate(x: Lanes) -> Lanes:
    return _sigmoid(_GELU_SLOPE * x * (1 + _GELU_CUBIC * x * x))


def _gated_slope(x: Lanes, gate: Lanes, inner_slope: Any) -> Lanes:
    """Of x · sigmoid(f(x))."""
    return gate * (1 + x * (1 - gate) * inner_slope)


# A backward function takes the gradient g, and the forward function's input x or its output y.
FUNCTIONS: dict[str, Callable[..., Lanes]] = {
    "copy": lambda x: x,
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "mul_add": lambda a, b, c: a * b + c,
    "sub_sub": lambda a, b, c: a - b - c,
    "sub_mul": lambda a, b, c: (a - b) * c,
    "lerp": _lerp,
    "maximum": _larger,
    "minimum": _smaller,
    "clamp": lambda x, low, high: _smaller(_larger(x, low), high),
    "lt": lambda a, b: (a < b).choose(1, 0),
    "le": lambda a, b: (a <= b).choose(1, 0),
    "eq": lambda a, b: a.equals(b).choose(1, 0),
    "ne": lambda a, b: a.equals(b).choose(0, 1),
    "where": lambda condition, then, otherwise: condition.equals(0).choose(otherwise, then),
    "abs": lambda x: x.call("fabs"),
    "sign": lambda x: (x < 0).choose(-1, (x * -1 < 0).choose(1, 0)),
    "sqrt": lambda x: x.call("sqrt"),
    "rsqrt": lambda x, scale, epsilon: 1 / (x * scale + epsilon).call("sqrt"),
    "exp": exp,
    "log": lambda x: x.call("log"),
    "relu": lambda x: maximum(x, 0),
    "threshold_backward": lambda g, x, threshold: (x <= threshold).choose(0, g),
    "sigmoid": _sigmoid,
    "sigmoid_backward": lambda g, y: g * y * (1 - y),
    "tanh": _tanh,
    "tanh_backward": lambda g, y: g * (1 - y * y),
    "silu": lambda x: x * _sigmoid(x),
    "silu_backward": lambda g, x: g * _gated_slope(x, _sigmoid(x), 1),
    "gelu_none": lambda x: x * _normal_share(x),
    "gelu_none_backward": lambda g, x: g * (_normal_share(x) + x * _normal_density(x)),
    "gelu_tanh": lambda x: x * _gelu_gate(x),
    "gelu_tanh_backward": lambda g, x: g * _gated_slope(x, _gelu_gate(x), _GELU_SLOPE * (1 + 3 * _GELU_CUBIC * x * x)),
    "softplus": lambda x: maximum(x, 0) + _log1p(exp(x.call("fabs") * -1)),
    "softplus_backward": lambda g, x: g * _sigmoid(x),
    "exp_below": lambda x, peak: exp(x - peak),
    "log_softmax_backward": lambda g, y, total: g - exp(y) * total,
    "norm_forward": lambda centred, inverse_std, gain, bias: centred * inverse_std * gain + bias,
    "norm_backward": lambda g, normal, shift, tilt, inverse_std: (g - shift - normal * tilt) * inverse_std,
}
# For each row: how it folds the products a · b, and what it starts from. With a step of 0, b is a constant's vector.
FOLDS: dict[str, tuple[Callable[..., Lanes], float]] = {"sum": (operator.add, 0), "max": (_larger, -math.inf)}


def _emit_fold(builder: ir.IRBuilder, op: Fields, how: tuple[Callable[..., Lanes], float]) -> None:
    (fold, start), index, running = how, op["width"].type, cgutils.alloca_once(builder, FLOATS)
    with cgutils.for_range(builder, op["rows"]) as rows:
        builder.store(FLOATS([float(start)] * LANES), running)
        a, b, out = op.row_start("a", rows.index), op.row_start("b", rows.index), builder.add(op["out"], rows.index)
        with cgutils.for_range_slice(builder, index(0), op["width"], index(LANES)) as (column, _):
            factor = load(builder, builder.add(b, builder.mul(column, op["b_step"])))
            so_far = Lanes(builder, builder.load(running))
            folded = fold(load(builder, builder.add(a, column)) * factor, so_far)
            in_row = lanes.first_lanes(builder, builder.sub(op["width"], column))
            builder.store(in_row.choose(folded, so_far).value, running)
        x = Lanes(builder, builder.load(running))
        for distance in (8, 4, 2, 1):
            swapped = lanes.INTS([lane ^ distance for lane in range(LANES)])
            x = fold(x, x.new(builder.shuffle_vector(x.value, x.value, swapped)))
        result = lanes.pointer(builder, out, FLOATS.element)
        builder.store(folded := builder.extract_element(x.value, index(0)), result)
        with builder.if_then(builder.icmp_signed("!=", op["c"], index(0))):
            scale = builder.load(lanes.pointer(builder, op.row_start("c", rows.index), FLOATS.element))
            builder.store(builder.fmul(folded, scale), result)


def _emit_loop(builder: ir.IRBuilder, op: Fields, function: Callable[..., Lanes], spare: ir.Value) -> None:
    """An input with a step of 0 has one number for a whole row, which is spread over its vector of `spare`."""
    names, index = INPUTS[: len(inspect.signature(function).parameters)], op["width"].type
    with cgutils.for_range(builder, op["rows"]) as rows:
        starts = {}
        for i, name in enumerate(names):
            start, vector = op.row_start(name, rows.index), builder.gep(spare, [index(i)])
            with builder.if_then(is_spread := builder.icmp_signed("==", op[f"{name}_step"], index(0))):
                builder.store(lanes.load_one(builder, start).value, vector)
            starts[name] = builder.select(is_spread, builder.lshr(builder.ptrtoint(vector, index), index(2)), start)
        out, room = op.row_start("out", rows.index), op.room(rows.index, index(0))
        with cgutils.for_range_slice(builder, index(0), op["width"], index(LANES)) as (column, _):
            places = (builder.add(starts[name], builder.mul(column, op[f"{name}_step"])) for name in names)
            result = function(*(load(builder, at) for at in places))
            lanes.store(result, builder.add(out, column), builder.sub(room, column))


@intrinsic
def apply_function(_: Any, op: Any) -> Any:
    """One of FUNCTIONS or FOLDS. Generated directly, since Numba would take seconds for each loop."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        fields, done = Fields(builder, arguments[0]), builder.append_basic_block()
        spare = cgutils.alloca_once(builder, FLOATS, len(INPUTS))
        switch = builder.switch(fields["function"], done)
        functions: list[Any] = [*FUNCTIONS.values(), *FOLDS.values()]
        for number, function in enumerate(functions):
            builder.position_at_end(builder.append_basic_block())
            switch.add_case(number, builder.block)
            if callable(function):
                _emit_loop(builder, fields, function, spare)
            else:
                _emit_fold(builder, fields, function)
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(op), generate
