"""Runs a function once, and records each operation that torch's dispatcher sees, autograd's included."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from lzero_ext.fast.graph import Graph, NoKernelError
from lzero_ext.fast.lowering import RULES

_HELD_TYPES = (torch.float32, torch.int64, torch.bool)
_GRAPH = contextvars.ContextVar[Graph | None]("graph", default=None)


class _Recorder(TorchDispatchMode):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._graph = graph

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes longer than a short run

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        name, options = operation.overloadpacket.__name__, options or {}
        if name == "lift_fresh":  # whatever NumPy or Python has computed would be taken for a constant
            raise NoKernelError("makes a tensor from Python or NumPy values")
        if operation.is_view or name == "_unsafe_view" or torch.Tag.inplace_view in operation.tags:
            return operation(*arguments, **options)
        if name.removesuffix("_") not in RULES:
            raise NoKernelError("reads a tensor in Python" if name == "_local_scalar_dense" else f"uses {name}")
        # An operation in place is not carried out: only shapes matter, and the tensor may be one of the model's.
        result = arguments[0] if name.endswith("_") else operation(*arguments, **options)
        for tensor in result if isinstance(result, tuple) else [result]:
            if tensor is not None and tensor.dtype not in _HELD_TYPES and tensor.numel():
                raise NoKernelError(f"computes in {tensor.dtype}")
            if tensor is not None and not name.endswith("_"):
                self._graph.own(tensor)
        try:
            RULES[name.removesuffix("_")](self._graph, result, *arguments, **options)
        except TypeError as error:
            raise NoKernelError(f"uses {name} with uncommon arguments") from error
        return result


class _NoReading(TorchFunctionMode):
    """These ways out of a tensor pass the dispatcher by."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function in (Tensor.tolist, Tensor.numpy, Tensor.__array__):
            raise NoKernelError("reads a tensor in Python")
        return function(*arguments, **(options or {}))


def trace(function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], alone: bool) -> tuple[Graph, list]:
    """Also returns the function's results, each as a contiguous tensor with a buffer of its own."""
    graph = Graph(alone)
    for tensor in inputs:
        if tensor.dtype in _HELD_TYPES:  # others, such as images in bytes, can only go to `in_torch`
            graph.own(tensor)
    token, threads = _GRAPH.set(graph), torch.get_num_threads()
    torch.set_num_threads(1)  # on a busy machine, its threads would wait for each other at each small operation
    try:
        with torch.random.fork_rng(devices=[]), _Recorder(graph), _NoReading():
            results = function(*inputs)
    finally:
        _GRAPH.reset(token)
        torch.set_num_threads(threads)
    return graph, [graph.map("copy", result.detach(), out=graph.empty(*result.shape)) for result in results]


def is_traced() -> bool:
    return _GRAPH.get() is not None


def in_torch(function: Callable[..., Tensor], *tensors: Tensor, shape: Sequence[int] = ()) -> Tensor:
    """`function(*tensors)`, whose result has the given shape. A program leaves it to torch, gradients included."""
    if (graph := _GRAPH.get()) is None:
        return function(*tensors)
    weights = torch.empty((), requires_grad=True)  # stands for those that the function may have
    return _InTorch.apply(graph, function, shape, torch.is_grad_enabled(), weights, *tensors)


def filled_by(function: Callable[[Tensor, Tensor], object], source: Tensor, shape: Sequence[int]) -> Tensor:
    """What `function(source, out)` writes into `out`. In a program, that saves a copy. It has no gradient."""
    out = torch.empty(shape, dtype=torch.float32)
    if graph := _GRAPH.get():
        graph.call(function, [source], [out], fills=True)
    else:
        function(source, out)
    return out


class _InTorch(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: Graph, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
        shape, learns, _, *tensors = arguments
        needs_gradient, last_run = [learns and x.requires_grad for x in tensors], list[Tensor]()

        def run_forward(*values: Tensor) -> list[Tensor]:
            with torch.set_grad_enabled(learns):
                result = function(*(x.requires_grad_(need) for x, need in zip(values, needs_gradient, strict=True)))
            last_run[:] = result, *values
            return [result.detach()]

        def run_backward(gradient: Tensor) -> list[Tensor]:
            result, *values = last_run
            if result.requires_grad:
                result.backward(gradient)
            return [torch.zeros(()) if x.grad is None else x.grad for x in values if x.requires_grad]

        def record_backward(gradient: Tensor) -> list[Tensor | None]:
            found = [torch.empty(x.shape) if need else None for x, need in zip(tensors, needs_gradient, strict=True)]
            graph.call(run_backward, [gradient], [x for x in found if x is not None])
            return found

        ctx.record_backward = record_backward
        graph.call(run_forward, tensors, [out := torch.empty(shape)])
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return (None,) * 5 + tuple(ctx.record_backward(*gradients))
