"""A torch function, compiled for inputs of fixed shapes."""

import contextlib
import contextvars
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lzero_ext.fast.functions import FOLDS, FUNCTIONS
from lzero_ext.fast.graph import Buffer, Call, Op
from lzero_ext.fast.interpreter import interpreter_address, run_ops, run_over_rows
from lzero_ext.fast.ops import DEPTH_BLOCK, INPUTS, OP
from lzero_ext.fast.pacer import Pacer
from lzero_ext.fast.passes import allocate, call_early, fuse, prune
from lzero_ext.fast.strands import divide
from lzero_ext.fast.team import Errand, run_beside, run_together
from lzero_ext.fast.tracing import trace

_FUNCTION_NUMBERS = {name: number for number, name in enumerate([*FUNCTIONS, *FOLDS])}
_ERRAND = contextvars.ContextVar[Errand | None]("errand", default=None)
_WORTH_AN_ERRAND = 10**7  # multiply-adds. Fewer take no longer than waking a helper and starting the errand


@contextlib.contextmanager
def meanwhile(errand: Errand | None) -> Iterator[None]:
    """Inside, programs leave their ops to other threads, while this one runs an errand that does not touch them."""
    apart = contextvars.Context()  # with none of the caller's modes
    token = _ERRAND.set(errand and (lambda is_wanted: apart.run(errand, is_wanted)))
    try:
        yield
    finally:
        _ERRAND.reset(token)


class Program:
    """Write into `inputs`, run it, and read `outputs`. One caller at a time.

    It holds the addresses of the weights and of whatever else the function read, and sees changes made in place.
    """

    _keeps_tape = False

    def __init__(self, function: Callable, examples: Sequence[Tensor], alone: bool = False, threads: int = 1) -> None:
        """`alone` asks for one that needs no Python, so that a kernel can run its `ops`. `threads` is the most."""
        graph, results, self._tape = trace(function, examples, alone, self._keeps_tape)
        self._changed = graph.changed
        kept = dict.fromkeys(map(graph.buffer_of, [*examples, *results]))
        self._steps = fuse(call_early(prune(graph.steps, kept)), kept)  # they keep alive what they point to
        offsets, size = allocate(self._steps, kept)
        memory = torch.zeros(size, dtype=torch.float32)
        for buffer, offset in offsets.items():
            buffer.place = memory.data_ptr() // 4 + offset

        def placed(x: Tensor, buffer: Buffer) -> Tensor:
            if buffer.outside is not None:
                return x
            return memory.as_strided(x.shape, x.stride(), offsets[buffer] + int(x.storage_offset()))

        self.inputs, self.outputs = ([placed(x, graph.buffer_of(x)).numpy() for x in xs] for xs in (examples, results))
        self.ops = np.array([_record(step) for step in self._steps if isinstance(step, Op)], OP)
        self.multiply_adds = _multiply_adds(self.ops)
        self._parts: list[Callable[[], None]] = []
        self.pacer, self._is_alone, done = Pacer(threads), alone, 0
        for is_op, group in itertools.groupby(self._steps, lambda step: isinstance(step, Op)):
            steps: list[Any] = list(group)
            if is_op:
                self._parts.append(partial(_Stretch(self.ops[done : (done := done + len(steps))]).run, self.pacer))
            for call in () if is_op else steps:
                ins, outs = [*map(placed, call.inputs, call.reads)], [*map(placed, call.outputs, call.writes)]
                self._parts.append(PlacedCall(call, ins, outs))

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """The next run overwrites the results."""
        self._load(arrays)
        start = time.perf_counter()
        for part in self._parts:
            part()
        if not _ERRAND.get():
            self.pacer.note(time.perf_counter() - start)
        return self.outputs

    def over_rows(self, rows: np.ndarray) -> np.ndarray:
        """For a function from one matrix to another that treats each row by itself: any number of rows."""
        if rows.shape[1:] != self.inputs[0].shape[1:]:
            raise ValueError(f"Expected rows of shape {self.inputs[0].shape[1:]}, but got shape {rows.shape}.")
        (chunk,), (found,) = self.inputs, self.outputs
        results = np.empty((len(rows), found.shape[1]), np.float32)
        if self._is_alone:
            run_over_rows(self.ops, chunk, found, np.array(rows, np.float32, order="C"), results)
        for start in () if self._is_alone else range(0, len(rows), len(chunk)):
            count = min(len(chunk), len(rows) - start)
            chunk[:count] = rows[start : start + count]
            results[start : start + count] = self(chunk)[0][:count]
        return results

    def was_right(self, seconds: float) -> bool:
        """Ask after a kernel has run the `ops` for this long. If not, its work has to be done again in torch."""
        return True

    def _load(self, arrays: Sequence[np.ndarray]) -> None:
        for target, array in zip(self.inputs, arrays, strict=True):
            if array.shape != target.shape:
                raise ValueError(f"Expected an array of shape {target.shape}, but got one of {array.shape}.")
            target[...] = array


class _Stretch:
    """The ops between two calls."""

    def __init__(self, ops: np.ndarray) -> None:
        self._ops, self._strands = ops, cache(partial(divide, ops))
        self._is_long = _multiply_adds(ops) >= _WORTH_AN_ERRAND

    def run(self, pacer: Pacer) -> None:
        if self._is_long and (errand := _ERRAND.get()):
            run_beside(self._strands(max(pacer.threads - 1, 1)), errand)
        elif pacer.threads > 1:
            run_together(self._strands(pacer.threads))
        else:
            run_ops(self._ops)


def _multiply_adds(ops: np.ndarray) -> int:
    return int((ops["rows"] * ops["width"] * ops["depth"]).sum())


def _record(op: Op) -> tuple[int, ...]:
    operands = [number for x in (op.out, *op.inputs) for number in (x.buffer.place + x.offset, x.row, x.step)]
    absent = [0] * 3 * (len(INPUTS) - len(op.inputs))
    spills = op.out.row == op.width and op.out.buffer not in op.reads and op.depth <= DEPTH_BLOCK
    function = _FUNCTION_NUMBERS.get(op.function, 0)
    return interpreter_address(), op.kind, function, op.rows, op.width, op.depth, op.relu, spills, *operands, *absent


@dataclass
class PlacedCall:
    """A call, with its tensors in the program's memory."""

    call: Call
    inputs: list[Tensor]
    outputs: list[Tensor]

    def __call__(self) -> None:
        call, inputs, outputs = self.call, self.inputs, self.outputs
        # Copies, since autograd keeps them for longer than the program keeps their places.
        values = [x.to(like.dtype, copy=x is not like).detach() for x, like in zip(inputs, call.inputs, strict=True)]
        if call.fills:
            call.function(*values, *outputs)
            return
        for target, result in zip(outputs, call.function(*values), strict=True):
            target.copy_(result)
