"""Torch's operations, forward and backward, as the ops of a graph.

A rule gets the graph, the tensor or tensors that torch gave as the result, and the operation's own arguments.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor

from lzero_ext.fast.convolution import convolve, convolve_backward
from lzero_ext.fast.functions import FUNCTIONS
from lzero_ext.fast.graph import Graph, NoKernelError, Value

RULES: dict[str, Callable[..., object]] = {}  # by the name in torch.ops.aten, which also covers the form in place
_COMPARISONS = "lt", "le", "eq", "ne"
_CHOICES = "copy", "where", "maximum", "minimum", "clamp"  # each result is one of the operands
_LARGEST_WHOLE = 2**16  # of a constant. Float32 holds whole numbers up to 2²⁴, which leaves room for sums


def rule(*names: str) -> Callable[[Callable[..., object]], None]:
    return lambda function: RULES.update(dict.fromkeys(names, function))


def _refuse(what: str) -> NoReturn:
    raise NoKernelError(f"uses {what}")


def _require(condition: object, what: str) -> None:
    if not condition:
        _refuse(what)


def _elementwise(spell: Callable[..., tuple], graph: Graph, out: Tensor, *arguments: Any, **options: Any) -> None:
    function, *operands = spell(*arguments, **options)
    _require(out.is_floating_point() or _is_exact(function, operands, out.dtype), f"{function} to make {out.dtype}")
    graph.map(function, *operands, out=out)


def _is_exact(function: str, operands: list[Value], dtype: torch.dtype) -> bool:
    """Whether float32 arithmetic gives what torch's does on whole numbers or booleans."""

    def fits(x: Value) -> bool:
        if isinstance(x, Tensor):
            return x.dtype in (torch.bool, dtype)
        return x in (0, 1) if dtype == torch.bool else math.isinf(x) or (x == int(x) and abs(x) <= _LARGEST_WHOLE)

    masks = function == "mul" and any(isinstance(x, Tensor) and x.dtype == torch.bool for x in operands)
    stays_whole = function in _CHOICES or masks or (function in ("add", "sub") and dtype == torch.int64)
    return function in _COMPARISONS or (stays_whole and all(map(fits, operands[function == "where" :])))


def _power(x: Tensor, exponent: float) -> tuple:
    forms: dict[float, tuple] = {1: ("copy", x), 2: ("mul", x, x), 3: ("norm_forward", x, x, x, -0.0), 0.5: ("sqrt", x)}
    forms |= {0: ("copy", 1), -1: ("div", 1, x), -0.5: ("rsqrt", x, 1, -0.0)}
    _require(exponent in forms, "a tensor as a power" if isinstance(exponent, Tensor) else f"a power of {exponent}")
    return forms[exponent]


_NAMESAKES = [name for name in FUNCTIONS if hasattr(torch.ops.aten, name)]
# From an operation's arguments to a function's name and its operands.
_SPELLINGS: dict[str, Callable[..., tuple]] = {
    # Where one of our functions has the name of an operation, it is that operation.
    **{name: partial(lambda *name_and_operands: name_and_operands, name) for name in _NAMESAKES},
    "add": lambda a, b, alpha=1: ("add", a, b) if alpha == 1 else ("mul_add", b, alpha, a),
    "sub": lambda a, b, alpha=1: ("sub", a, b) if alpha == 1 else ("mul_add", b, -alpha, a),
    "rsub": lambda a, b, alpha=1: ("mul_add", a, -alpha, b),
    "neg": lambda x: ("mul", x, -1),
    "reciprocal": lambda x: ("div", 1, x),
    "rsqrt": lambda x: ("rsqrt", x, 1, -0.0),
    "pow": _power,
    "sgn": lambda x: ("sign", x),
    "gt": lambda a, b: ("lt", b, a),
    "ge": lambda a, b: ("le", b, a),
    "clamp": lambda x, low=None, high=None: ("clamp", x, _or(low, -math.inf), _or(high, math.inf)),
    "clamp_min": lambda x, low: ("maximum", x, low),
    "clamp_max": lambda x, high: ("minimum", x, high),
    "masked_fill": lambda x, mask, value: ("where", mask, value, x),
    "logical_and": lambda a, b: ("where", a, b, 0) if b.dtype == torch.bool else _refuse("logical_and on numbers"),
    "gelu": lambda x, approximate="none": (f"gelu_{approximate}", x),
    "gelu_backward": lambda g, x, approximate="none": (f"gelu_{approximate}_backward", g, x),
    "softplus": lambda x: ("softplus", x),  # torch leaves out the arguments that are at their defaults
    "softplus_backward": lambda g, x, *form: ("softplus_backward", g, x) if form == (1, 20) else _refuse("softplus"),
    "copy": lambda _, source, non_blocking=False: ("copy", source),
    **dict.fromkeys(("clone", "_to_copy"), lambda x, **_: ("copy", x)),
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), lambda *_, **__: ("copy", 0)),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), lambda *_, **__: ("copy", 1)),
    **dict.fromkeys(("fill", "full", "full_like", "new_full", "scalar_tensor"), lambda *x, **_: ("copy", x[-1])),
}
RULES |= {name: partial(_elementwise, spell) for name, spell in _SPELLINGS.items()}
RULES |= dict.fromkeys(("empty", "empty_like", "new_empty"), lambda *_, **__: None)
RULES |= {"convolution": convolve, "convolution_backward": convolve_backward}


@rule("randn", "randn_like")
def _noise(graph: Graph, out: Tensor, *_: Any, **options: Any) -> None:
    _require(options.get("generator") is None, "a generator of its own")
    graph.call(lambda: [torch.randn_like(out)], [], [out])


@rule("arange")
def _count(graph: Graph, out: Tensor, count: int, **_: Any) -> None:
    graph.map("copy", graph.numbers(count), out=out)


@rule("mm", "bmm")
def _product(graph: Graph, out: Tensor, a: Tensor, b: Tensor) -> None:
    _require(a.is_floating_point(), "a product of whole numbers")
    for matrices in [(a, b, out)] if a.dim() == 2 else zip(a, b, out, strict=True):
        graph.matmul(*matrices)


@rule("addmm", "baddbmm")
def _affine(graph: Graph, out: Tensor, bias: Tensor, a: Tensor, b: Tensor) -> None:
    RULES["mm"](graph, product := graph.empty(*out.shape), a, b)
    graph.map("add", product, bias, out=out)


@rule("cat", "stack")
def _join(graph: Graph, out: Tensor, parts: Sequence[Tensor], axis: int = 0) -> None:
    parts = [part for part in parts if part.numel()]
    places = out.split([part.shape[axis] for part in parts], axis) if out.dim() == parts[0].dim() else out.unbind(axis)
    for part, place in zip(parts, places, strict=True):
        graph.map("copy", part, out=place)


@rule("select_backward")
def _select_backward(graph: Graph, out: Tensor, g: Tensor, _: Any, axis: int, index: int) -> None:
    graph.map("copy", g, out=graph.map("copy", 0, out=out).select(axis, index))


@rule("slice_backward")
def _slice_backward(graph: Graph, out: Tensor, g: Tensor, _: Any, axis: int, *bounds: int) -> None:
    graph.map("copy", g, out=torch.ops.aten.slice(graph.map("copy", 0, out=out), axis, *bounds))


@rule("embedding")
def _embedding(graph: Graph, out: Tensor, table: Tensor, indices: Tensor) -> None:
    _require(table.is_floating_point(), "a table of whole numbers")
    graph.matmul(graph.one_hot(indices, len(table)), table, out.view(-1, table.shape[1]))


@rule("embedding_dense_backward")
def _embedding_backward(graph: Graph, out: Tensor, g: Tensor, indices: Tensor, _: int, *form: Any) -> None:
    _require(form == (-1, False), "an embedding with padding or scaled gradients")
    graph.matmul(graph.one_hot(indices, len(out)).t(), graph.reshape(g, -1, out.shape[1]), out)


def _mean(graph: Graph, x: Tensor, axes: Sequence[int]) -> Tensor:
    return graph.fold("sum", x, axes, 1 / math.prod(x.shape[axis] for axis in axes))


def _reduction(reduce: Callable, graph: Graph, out: Tensor, x: Tensor, axes: Any = None, *_: bool, **__: Any) -> None:
    graph.map("copy", reduce(graph, x, axes or range(x.dim())).view(out.shape), out=out)


RULES["mean"] = partial(_reduction, _mean)
RULES["amax"] = partial(_reduction, lambda graph, x, axes: graph.fold("max", x, axes))
RULES["amin"] = partial(_reduction, lambda graph, x, axes: graph.map("mul", graph.fold("max", x, axes, -1), -1))


@rule("sum")
def _sum(graph: Graph, out: Tensor, x: Tensor, *where: Any, **_: Any) -> None:
    counts = x.dtype == torch.bool and out.dtype == torch.int64 and x.numel() <= _LARGEST_WHOLE * 2**7
    _require(out.is_floating_point() or counts, f"a sum of {x.dtype} in {out.dtype}")
    _reduction(lambda graph, x, axes: graph.fold("sum", x, axes), graph, out, x, *where)


@rule("_softmax")
def _softmax(graph: Graph, out: Tensor, x: Tensor, axis: int, _: bool) -> None:
    powers = graph.map("exp_below", x, graph.fold("max", x, [axis]))
    graph.map("mul", powers, graph.map("div", 1, graph.fold("sum", powers, [axis])), out=out)


@rule("_softmax_backward_data")
def _softmax_backward(graph: Graph, out: Tensor, g: Tensor, y: Tensor, axis: int, _: Any) -> None:
    graph.map("sub_mul", g, graph.fold("sum", graph.map("mul", g, y), [axis]), y, out=out)


@rule("_log_softmax")
def _log_softmax(graph: Graph, out: Tensor, x: Tensor, axis: int, _: bool) -> None:
    peak = graph.fold("max", x, [axis])
    mass = graph.fold("sum", graph.map("exp_below", x, peak), [axis])
    graph.map("sub_sub", x, peak, graph.map("log", mass), out=out)


@rule("_log_softmax_backward_data")
def _log_softmax_backward(graph: Graph, out: Tensor, g: Tensor, y: Tensor, axis: int, _: Any) -> None:
    graph.map("log_softmax_backward", g, y, graph.fold("sum", g, [axis]), out=out)


def _or(value: Value | None, default: float) -> Value:
    return default if value is None else value


def _norm(graph: Graph, outs: Sequence[Tensor], x: Tensor, axes: range, gain: Any, bias: Any, epsilon: float) -> None:
    y, mean, inverse_std = outs
    graph.map("copy", _mean(graph, x, axes).view(mean.shape), out=mean)
    centred = graph.map("sub", x, mean)
    squares = graph.fold("sum", graph.map("mul", centred, centred), axes).view(mean.shape)
    graph.map("rsqrt", squares, mean.numel() / x.numel(), epsilon, out=inverse_std)
    graph.map("norm_forward", centred, inverse_std, _or(gain, 1), _or(bias, 0), out=y)


def _norm_backward(graph: Graph, outs: Sequence[Any], g: Tensor, x: Tensor, axes: range, *saved: Any) -> None:
    gain, mean, inverse_std = saved
    normal, scaled = graph.map("sub_mul", x, mean, inverse_std), graph.map("mul", g, _or(gain, 1))
    if outs[0] is not None:
        tilt = graph.map("mul", graph.fold("sum", graph.map("mul", scaled, normal), axes), mean.numel() / x.numel())
        graph.map("norm_backward", scaled, normal, _mean(graph, scaled, axes), tilt, inverse_std, out=outs[0])
    for out, terms in zip(outs[1:], (graph.map("mul", g, normal), g), strict=True):
        if out is not None:
            graph.map("copy", graph.fold("sum", terms, range(x.dim() - out.dim())).view(out.shape), out=out)


@rule("native_layer_norm")
def _layer_norm(graph: Graph, outs: Any, x: Tensor, shape: list[int], *rest: Any) -> None:
    _norm(graph, outs, x, range(-len(shape), 0), *rest)


@rule("native_layer_norm_backward")
def _layer_norm_backward(graph: Graph, outs: Any, g: Tensor, x: Tensor, shape: list[int], *saved: Any) -> None:
    mean, inverse_std, gain, *_ = saved
    _norm_backward(graph, outs, g, x, range(-len(shape), 0), gain, mean, inverse_std)


@rule("native_batch_norm")
def _batch_norm(graph: Graph, outs: Any, x: Tensor, gain: Any, bias: Any, running_mean: Any, *rest: Any) -> None:
    _require(running_mean is None and x.dim() == 2, "a batch norm with running statistics, or over more than rows")
    _norm(graph, outs, x, range(1), gain, bias, rest[-1])


@rule("native_batch_norm_backward")
def _batch_norm_backward(graph: Graph, outs: Any, g: Tensor, x: Tensor, gain: Any, *saved: Any) -> None:
    _, _, mean, inverse_std, is_training, *_ = saved
    _require(is_training and x.dim() == 2, "a batch norm with running statistics, or over more than rows")
    _norm_backward(graph, outs, g, x, range(1), gain, mean, inverse_std)
