"""Runs a function once, and records each operation that torch's dispatcher sees, autograd's included."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from lzero_ext.fast.graph import Graph, NoKernelError
from lzero_ext.fast.lowering import RULES

_HELD_TYPES = (torch.float32, torch.int64, torch.bool)
_RECORDER = contextvars.ContextVar["Recorder | None"]("recorder", default=None)
_REFUSED = {
    "lift_fresh": "makes a tensor from Python or NumPy values",  # whatever they computed would be taken for a constant
    "_local_scalar_dense": "reads a tensor in Python",
    **dict.fromkeys(("set_", "resize_", "resize_as_"), "gives a tensor other memory"),
}
_VIEWS = "_unsafe_view", "unsafe_split"  # that autograd is not told about
_WAYS_OUT = Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__, Tensor.__repr__, Tensor.__deepcopy__


class Recorder(TorchDispatchMode):
    """Its `tape` lists the operations and their arguments. Two runs with equal tapes are the same computation."""

    def __init__(self) -> None:
        super().__init__()
        self.tape: list[tuple] = []
        self._births: dict[int, tuple[int, int]] = {}  # by the address of a storage: its place on the tape
        self._failure: Exception | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes longer than a short run

    def run(self, function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        self._note_births(inputs)
        token, threads = _RECORDER.set(self), torch.get_num_threads()
        torch.set_num_threads(1)  # on a busy machine, its threads would wait for each other at each small operation
        try:
            with torch.random.fork_rng(devices=[]), self, _NoReading(self):
                results = function(*inputs)
        finally:
            _RECORDER.reset(token)
            torch.set_num_threads(threads)
        if self._failure:  # the function has caught it, and gone another way
            raise self._failure
        self.note("return", results)
        return results

    def fail(self, error: Exception) -> NoReturn:
        self._failure = error
        raise error

    def note(self, *entry: Any) -> None:
        self.tape.append(self._spelt(entry))

    def carry_out(self, name: str, operation: Any, arguments: Any, options: dict[str, Any]) -> Any:
        raise NotImplementedError

    def call(self, function: Callable, inputs: Sequence[Tensor], outputs: list[Tensor], fills: bool = False) -> None:
        """A part that is left to torch."""
        raise NotImplementedError

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        name, options = operation.overloadpacket.__name__, options or {}
        if name in _REFUSED:
            self.fail(NoKernelError(_REFUSED[name]))
        if operation.is_view or name in _VIEWS or torch.Tag.inplace_view in operation.tags:
            view = operation(*arguments, **options)
            if isinstance(view, Tensor) and view.dtype != arguments[0].dtype:
                self.fail(NoKernelError(f"views a tensor as {view.dtype}"))
            return view
        try:
            self.note(operation, arguments, tuple(options.items()))
            result = self.carry_out(name, operation, arguments, options)
        except NoKernelError as error:
            self.fail(error)
        if not name.endswith("_"):
            self._note_births(result if isinstance(result, tuple) else [result])
        return result

    def _note_births(self, tensors: Sequence[Tensor | None]) -> None:
        for i, tensor in enumerate(tensors):
            if tensor is not None:
                self._births[tensor.untyped_storage().data_ptr()] = len(self.tape), i

    def _spelt(self, x: Any) -> Any:
        """A tensor by where it was made, or else by its address."""
        if isinstance(x, Tensor):
            address = x.untyped_storage().data_ptr()
            return self._births.get(address, address), x.dtype, x.shape, x.stride(), x.storage_offset()
        if isinstance(x, list | tuple):
            return tuple(map(self._spelt, x))
        return repr(x) if isinstance(x, float) else x  # a NaN is not equal to itself


class _Lowerer(Recorder):
    def __init__(self, graph: Graph, keeps_tape: bool) -> None:
        super().__init__()
        self._graph, self._keeps_tape = graph, keeps_tape

    def note(self, *entry: Any) -> None:
        if self._keeps_tape:
            super().note(*entry)

    def call(self, function: Callable, inputs: Sequence[Tensor], outputs: list[Tensor], fills: bool = False) -> None:
        self.note("call", inputs, outputs)
        self._graph.call(function, inputs, outputs, fills)

    def carry_out(self, name: str, operation: Any, arguments: Any, options: dict[str, Any]) -> Any:
        if name.removesuffix("_") not in RULES or any(x.is_out for x in operation._schema.arguments):
            raise NoKernelError(f"uses {name}" + " with out=" * (name in RULES))
        if name == "native_batch_norm" and arguments[3] is not None:  # which torch would change, without saying so
            raise NoKernelError("uses a batch norm with running statistics")
        is_in_place = name.endswith("_")
        if is_in_place and self._graph.buffer_of(arguments[0]).outside is not None:
            result = arguments[0]  # only shapes matter here, and the model's own tensors must stay as they are
            self._graph.changed.append(result.detach())
        else:
            result = operation(*arguments, **options)
        for tensor in (x for x in (result if isinstance(result, tuple) else [result]) if x is not None):
            if (tensor.dtype not in _HELD_TYPES and tensor.numel()) or not tensor.is_cpu:
                raise NoKernelError(f"computes in {tensor.dtype}" if tensor.is_cpu else f"computes on {tensor.device}")
            if not is_in_place:
                self._graph.own(tensor)
        try:
            RULES[name.removesuffix("_")](self._graph, result, *arguments, **options)
        except (TypeError, IndexError, ZeroDivisionError) as error:
            raise NoKernelError(f"uses {name} with uncommon arguments") from error
        return result


class _NoReading(TorchFunctionMode):
    """These ways out of a tensor pass the dispatcher by."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function in _WAYS_OUT:
            self._recorder.fail(NoKernelError(_REFUSED["_local_scalar_dense"]))
        if function is torch.lstm:  # oneDNN's is one operation, where torch's own is made of those that we know
            with torch.backends.mkldnn.flags(False, allow_tf32=None):
                return function(*arguments, **(options or {}))
        return function(*arguments, **(options or {}))


class Trace(NamedTuple):
    graph: Graph
    results: list[Tensor]  # each contiguous, with a buffer of its own
    tape: list[tuple]


def trace(function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], alone: bool, keeps_tape: bool) -> Trace:
    graph = Graph(alone)
    for tensor in inputs:
        if tensor.dtype in _HELD_TYPES:  # others, such as images in bytes, can only go to `in_torch`
            graph.own(tensor)
    results = (lowerer := _Lowerer(graph, keeps_tape)).run(function, inputs)
    return Trace(graph, [graph.map("copy", x.detach(), out=graph.empty(*x.shape)) for x in results], lowerer.tape)


def is_traced() -> bool:
    return _RECORDER.get() is not None


def in_torch(function: Callable[..., Tensor], *tensors: Tensor, shape: Sequence[int] = ()) -> Tensor:
    """`function(*tensors)`, whose result has the given shape. A program leaves it to torch, gradients included."""
    if (recorder := _RECORDER.get()) is None:
        return function(*tensors)
    weights = torch.empty((), requires_grad=True)  # stands for those that the function may have
    return _InTorch.apply(recorder, function, shape, torch.is_grad_enabled(), weights, *tensors)


def filled_by(function: Callable[[Tensor, Tensor], object], source: Tensor, shape: Sequence[int]) -> Tensor:
    """What `function(source, out)` writes into `out`. In a program, that saves a copy. It has no gradient."""
    out = torch.empty(shape, dtype=torch.float32)
    if recorder := _RECORDER.get():
        recorder.call(function, [source], [out], fills=True)
    else:
        function(source, out)
    return out


class _InTorch(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recorder: Recorder, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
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
            recorder.call(run_backward, [gradient], [x for x in found if x is not None])
            return found

        ctx.record_backward = record_backward
        recorder.call(run_forward, tensors, [out := torch.empty(shape)])
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return (None,) * 5 + tuple(ctx.record_backward(*gradients))
