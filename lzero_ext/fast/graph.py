"""A list of ops on matrices, built from tensors of any shape.

Tensors only lend their geometry: each storage stands for a buffer, so a view costs nothing. Whole numbers and
booleans are held as float32.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lzero_ext.fast.lanes import LANES, padded
from lzero_ext.fast.ops import Kind

Value = Tensor | float
Axis = tuple[int, list[int]]  # its length, and each operand's stride along it
_CACHE_PERIOD, _WORTH_A_COPY = 128, 96  # in float32, and in uses of each number


class NoKernelError(Exception):
    """Its message goes on from the name of a layer."""


@dataclass(eq=False)
class Buffer:
    size: int
    outside: Tensor | None = None  # if it was there before the trace, as weights are. It is read where it lies
    place: int = 0
    writes: int = 0


class Operand(NamedTuple):
    buffer: Buffer
    offset: int
    row: int
    step: int


@dataclass(eq=False)
class Op:
    kind: Kind
    rows: int
    width: int
    out: Operand
    inputs: list[Operand]
    function: str = ""
    depth: int = 0
    relu: bool = False

    @property
    def reads(self) -> list[Buffer]:
        return [operand.buffer for operand in self.inputs]

    @property
    def writes(self) -> list[Buffer]:
        return [self.out.buffer]


@dataclass(eq=False)
class Call:
    """A function that Python runs between ops, from tensors to a list of tensors."""

    function: Callable
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    reads: list[Buffer]
    writes: list[Buffer]
    fills: bool  # it is given the outputs too, and writes into them


def row_stride(width: int) -> int:
    """Whole vectors, and never a multiple of 512 bytes, at which rows would compete for the same cache sets."""
    return padded(width) + (LANES if padded(width) % _CACHE_PERIOD == 0 else 0)


class Graph:
    def __init__(self, alone: bool) -> None:
        self._alone = alone  # whether calls are ruled out
        self.steps: list[Op | Call] = []
        self.changed: list[Tensor] = []  # those from outside that the steps write to
        self._buffers: dict[int, Buffer] = {}  # by the address of a storage
        self._constants: dict[object, Tensor] = {}
        self._copies: dict[tuple, Tensor] = {}

    def own(self, tensor: Tensor) -> Tensor:
        """Give a new tensor a buffer in the program."""
        storage = tensor.untyped_storage()
        self._buffers[storage.data_ptr()] = Buffer(storage.nbytes() // tensor.element_size())
        return tensor

    def empty(self, *shape: int) -> Tensor:
        return self.own(torch.empty(shape, dtype=torch.float32))

    def buffer_of(self, tensor: Tensor) -> Buffer:
        address = tensor.untyped_storage().data_ptr()
        if address not in self._buffers:  # an alias keeps the memory alive, even if the tensor is given other data
            self._buffers[address] = Buffer(tensor.untyped_storage().nbytes() // 4, tensor.data, address // 4)
        return self._buffers[address]

    def call(self, function: Callable, inputs: Sequence[Tensor], outputs: list[Tensor], fills: bool = False) -> None:
        if self._alone:
            raise NoKernelError("draws random numbers")
        reads, writes = ([*map(self.buffer_of, x)] for x in (inputs, outputs))
        self.steps.append(Call(function, inputs, outputs, reads, writes, fills))

    def map(self, function: str, *values: Value, out: Tensor | None = None) -> Tensor:
        """One of FUNCTIONS, with broadcasting."""
        inputs = [self._readable(value) for value in values]
        out = self.empty(*np.broadcast_shapes(*(x.shape for x in inputs))) if out is None else out
        axes = _merged_axes(out, inputs)
        out_step, *steps = axes[-1][1]
        if out_step == 1 and max(steps) <= 1:
            self._emit_over(axes, Kind.FUNCTION, out, inputs, function)
        elif function == "copy":
            self._emit_over(axes, Kind.RESTRIDE, out, inputs)
        elif out_step != 1:
            self.map("copy", self.map(function, *inputs, out=self.empty(*out.shape)), out=out)
        else:
            for i in np.flatnonzero(np.array(steps) > 1):
                inputs[i] = self.map("copy", inputs[i], out=self.own(torch.empty_like(out)))
            self.map(function, *inputs, out=out)
        return out

    def matmul(self, a: Tensor, b: Tensor, out: Tensor, addend: Tensor | None = None) -> Tensor:
        """[M, K] @ [K, N], into rows with a step of 1. The `addend` has such rows too, and may be `out`."""
        a, b = self._readable(a), self._as_rows(b)
        if min(out.shape) >= _WORTH_A_COPY:  # of an operand whose depths would compete for the same cache sets
            a = self._copy(a.t(), pads=True).t() if a.stride(1) and not a.stride(1) % _CACHE_PERIOD else a
            b = self._copy(b, pads=True) if b.stride(0) and not b.stride(0) % _CACHE_PERIOD else b
        inputs = [self._matrix(x) for x in (a, b, *([] if addend is None else [self._readable(addend)]))]
        self._emit(Op(Kind.MATMUL, len(out), out.shape[1], self._matrix(out), inputs, depth=len(b)))
        return out

    def fold(self, function: str, x: Tensor, axes: Sequence[int], scale: float = 1.0) -> Tensor:
        """The sum or the max of `scale` · x over the given axes, which stay with a length of 1."""
        axes = sorted(axis % x.dim() for axis in axes) if x.dim() else []
        out = self.empty(*(1 if axis in axes else size for axis, size in enumerate(x.shape)))
        kept = [axis for axis in range(x.dim()) if axis not in axes]
        rows = self.reshape(self._readable(x).permute([*kept, *axes]), out.numel(), x.numel() // out.numel())
        if rows.shape[1] == 1:
            self.map(*(("copy", x) if scale == 1 else ("mul", x, scale)), out=out)
        elif function == "sum" and rows.stride(0) == 1 != rows.stride(1):
            self.matmul(self._readable(scale).expand(1, rows.shape[1]), rows.t(), out.view(1, -1))
        else:
            inputs = [self._matrix(self._as_rows(rows)), Operand(self.buffer_of(self._readable(scale)), 0, 0, 0)]
            self._emit(Op(Kind.FOLD, len(rows), rows.shape[1], self._matrix(out.view(-1, 1)), inputs, function))
        return out

    def one_hot(self, indices: Tensor, count: int) -> Tensor:
        """[indices.numel(), count]"""
        return self.map("eq", self.reshape(indices, -1, 1), self.numbers(count))

    def numbers(self, count: int) -> Tensor:
        """From 0 to count − 1."""
        return self._constant(("range", count), torch.arange(count + LANES, dtype=torch.float32))[:count]

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        reshaped = x.reshape(shape)
        is_view = reshaped.untyped_storage().data_ptr() == x.untyped_storage().data_ptr()
        return reshaped if is_view else self.map("copy", x, out=self.empty(*x.shape)).view(shape)

    def _readable(self, value: Value) -> Tensor:
        """As a tensor that kernels can read whole vectors from, to its last number."""
        if not isinstance(value, Tensor):
            key = repr(float(value))  # 0.0 and −0.0 are equal, but divide differently
            return self._constant(key, torch.full((LANES + 1,), value, dtype=torch.float32))[0]
        buffer = self.buffer_of(value)
        if not value.numel() or (buffer.outside is not None and value.dtype != torch.float32):
            raise NoKernelError(f"reads a {value.dtype} tensor of shape {tuple(value.shape)}")
        if buffer.outside is None:
            return value
        last = value.storage_offset() + np.dot(np.subtract(value.shape, 1), value.stride())
        return value if last + LANES <= buffer.size else self._copy(value, pads=False)

    def _constant(self, key: object, numbers: Tensor) -> Tensor:
        self._buffers.pop(numbers.data_ptr(), None)  # a dead tensor's, at the same address
        return self._constants.setdefault(key, numbers)

    def _as_rows(self, matrix: Tensor) -> Tensor:
        """With a step of 1 along each row. A weight that is needed transposed is copied once in each run."""
        matrix = self._readable(matrix)
        return matrix if matrix.stride(1) == 1 or matrix.shape[1] == 1 else self._copy(matrix, pads=True)

    def _copy(self, x: Tensor, pads: bool) -> Tensor:
        """Of a matrix with padded rows, or of a tensor from outside. It serves until x is written to."""
        buffer = self.buffer_of(x)
        key = pads, buffer, buffer.writes, x.storage_offset(), x.shape, x.stride()
        if key not in self._copies and pads:
            self._copies[key] = self.map("copy", x, out=self.empty(len(x), row_stride(x.shape[1]))[:, : x.shape[1]])
        elif key not in self._copies:
            self._copies[key] = out = self.own(torch.empty_like(x))
            self._emit_over(_merged_axes(out, [x]), Kind.RESTRIDE, out, [x])
        return self._copies[key]

    def _matrix(self, x: Tensor) -> Operand:
        return Operand(self.buffer_of(x), int(x.storage_offset()), x.stride(0), x.stride(1) if x.shape[1] > 1 else 1)

    def _emit_over(self, axes: list[Axis], kind: Kind, out: Tensor, inputs: list[Tensor], function: str = "") -> None:
        """An op over the last two axes, for each position along the others."""
        *outer, (rows, row_strides), (width, steps) = [(1, [0] * (1 + len(inputs)))] * (len(axes) < 2) + axes
        for position in itertools.product(*(range(size) for size, _ in outer)):
            operands = []
            for i, x in enumerate([out, *inputs]):
                offset = sum(index * strides[i] for index, (_, strides) in zip(position, outer, strict=True))
                operands.append(Operand(self.buffer_of(x), int(x.storage_offset()) + offset, row_strides[i], steps[i]))
            self._emit(Op(kind, rows, width, operands[0], operands[1:], function))

    def _emit(self, op: Op) -> None:
        if op.out.buffer.outside is not None and op.out.buffer.outside.dtype != torch.float32:
            raise NoKernelError(f"changes a {op.out.buffer.outside.dtype} tensor")
        op.out.buffer.writes += 1
        self.steps.append(op)


def _merged_axes(out: Tensor, inputs: list[Tensor]) -> list[Axis]:
    """Those of `out` in the order of its memory, with neighbours merged where every operand allows it."""
    shape, merged = out.shape, list[Axis]()
    strides = [
        [0] * (len(shape) - x.dim()) + [step * (size > 1) for size, step in zip(x.shape, x.stride(), strict=True)]
        for x in (out, *inputs)
    ]
    for axis in sorted((axis for axis, size in enumerate(shape) if size != 1), key=lambda axis: -strides[0][axis]):
        size, steps = shape[axis], [each[axis] for each in strides]
        if merged and merged[-1][1] == [step * size for step in steps]:
            size *= merged.pop()[0]
        merged.append((size, steps))
    return merged or [(math.prod(shape), [1] * len(strides))]
