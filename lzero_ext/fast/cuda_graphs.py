"""Replays a module's functions as CUDA graphs. Launching their kernels one by one takes longer than running them."""

import collections
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lzero_ext.fast.precision import plain_torch
from lzero_ext.fast.reach import is_foreign
from lzero_ext.fast.watch import HOOKS
from lzero_ext.garbage import collection_paused

_PLAIN_CALLS = 2  # before a capture. They set up what libraries load lazily, and spare rare shapes a graph
_FEWEST_ROWS = 16


class _Captured(NamedTuple):
    graph: Any
    inputs: list[Tensor]
    outputs: list[Any]
    shares: bool


class CudaGraphs:
    """A replay runs no Python, so a module with a hook, or with code that is not torch's or ours, is just called."""

    def __init__(self, module: nn.Module) -> None:
        self._module, self._layers = module, list(module.modules())
        self._is_known = not any(map(is_foreign, self._layers))
        self._captured: dict[Hashable, _Captured] = {}
        self._calls = collections.Counter[Hashable]()
        self._weights: list[tuple[int, bool]] = []
        self._stream: Any = None

    def __reduce__(self) -> Any:
        return CudaGraphs, (self._module,)  # graphs hold addresses, so a copy must capture its own

    @property
    def can_capture(self) -> bool:
        return self._is_known and not any(getattr(layer, kind) for layer in self._layers for kind in HOOKS)

    def run(
        self, key: Hashable, function: Callable[..., list[Any]], inputs: Sequence[Tensor], shares: bool = False
    ) -> list[Any]:
        """`function(*inputs)`, which `key` stands for. The next such call overwrites what it returns.

        If it `shares` memory with the other graphs that do, so does a call of any of them: read the results at once.
        """
        if not (inputs[0].is_cuda and self.can_capture):
            return function(*inputs)
        self._forget_if_stale()
        key = key, *((x.shape, x.dtype) for x in inputs)
        self._calls[key] += 1
        if self._calls[key] <= _PLAIN_CALLS:
            return self._call_aside(function, inputs)
        if key not in self._captured:
            with plain_torch():  # the caller's inference mode must not outlast this call
                self._captured[key] = self._capture(function, [x.clone() for x in inputs], shares)
        graph, own_inputs, outputs, _ = self._captured[key]
        for own, given in zip(own_inputs, inputs, strict=True):
            own.copy_(given)
        graph.replay()
        return outputs

    def _forget_if_stale(self) -> None:
        tensors = (x for layer in self._layers for x in (*layer._parameters.values(), *layer._buffers.values()))
        if (weights := [(x.data_ptr(), x.requires_grad) for x in tensors if x is not None]) != self._weights:
            self._weights = weights
            self._captured.clear()
            self._calls.clear()

    def _call_aside(self, function: Callable[..., list[Any]], inputs: Sequence[Tensor]) -> list[Any]:
        """On the stream that will capture, which may not be the default one."""
        self._stream, usual = self._stream or torch.cuda.Stream(), torch.cuda.current_stream()
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream):
            outputs = function(*inputs)
        usual.wait_stream(self._stream)
        return outputs

    def _capture(self, function: Callable[..., list[Any]], inputs: list[Tensor], shares: bool) -> _Captured:
        pool = next((x.graph.pool() for x in self._captured.values() if shares and x.shares), None)
        graph = torch.cuda.CUDAGraph()
        with (
            collection_paused(),  # freeing another graph would spoil the capture
            torch.cuda.graph(graph, pool=pool, stream=self._stream, capture_error_mode="thread_local"),
        ):
            return _Captured(graph, inputs, function(*inputs), shares)


def with_usual_rows(tensor: Tensor) -> Tensor:
    """Repeats the last row up to one of few sizes (16, 32, 48, 64, 96, 128, ...), since each needs its own graph."""
    step = max(_FEWEST_ROWS, 2 ** len(tensor).bit_length() // 4)
    extra = -len(tensor) % step
    return torch.cat([tensor, tensor[-1:].expand(extra, *tensor.shape[1:])]) if extra else tensor
