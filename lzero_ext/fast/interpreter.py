"""Runs a program's ops. It is compiled once, whatever the model. It checks no bounds: torch has checked the shapes."""

from typing import Any

import numpy as np

from lzero_ext.fast.elementwise import apply_function
from lzero_ext.fast.jit import kernel, kernel_part
from lzero_ext.fast.lanes import LANES
from lzero_ext.fast.matmul import matmul
from lzero_ext.fast.ops import Kind
from lzero_ext.fast.simd import copy, first, largest, load, maximum, memory, splat, store, total


@kernel
def run_ops(ops: np.ndarray) -> None:
    for i in range(len(ops)):
        op = ops[i]
        if op.kind == Kind.FUNCTION:
            apply_function(op)
        elif op.kind == Kind.MATMUL:
            matmul(op)
        elif op.kind == Kind.RESTRIDE:
            _restride(op)
        elif op.kind == Kind.ROW_SUM:
            _row_sum(op)
        elif op.kind == Kind.ROW_MAX:
            _row_max(op)
        else:
            _by_index(op)


@kernel_part
def _restride(op: Any) -> None:
    rows, width, source, target = op.rows, op.width, memory(op.a), memory(op.out)
    source_row, source_step, target_row, target_step = op.a_row, op.a_step, op.out_row, op.out_step
    for block in range(0, width, LANES):  # so that a transposition finds its lines still in cache
        for row in range(rows):
            for j in range(block, min(block + LANES, width)):
                target[row * target_row + j * target_step] = source[row * source_row + j * source_step]


@kernel_part
def _row_sum(op: Any) -> None:
    """With a step of 0, b is a constant, which has a whole vector of itself."""
    width, a, a_row, b, b_row, b_step, out = op.width, op.a, op.a_row, op.b, op.b_row, op.b_step, memory(op.out)
    for row in range(op.rows):
        sums = splat(0.0)
        for j in range(0, width, LANES):
            sums = first(width - j, sums + load(a + row * a_row + j) * load(b + row * b_row + j * b_step), sums)
        out[row] = total(sums)


@kernel_part
def _row_max(op: Any) -> None:
    width, a, a_row, out = op.width, op.a, op.a_row, memory(op.out)
    for row in range(op.rows):
        peaks = splat(-np.inf)
        for j in range(0, width, LANES):
            peaks = first(width - j, maximum(load(a + row * a_row + j), peaks), peaks)
        out[row] = largest(peaks)


@kernel_part
def _by_index(op: Any) -> None:
    for row in range(op.rows):
        index = min(max(int(memory(op.a)[row * op.a_row]), 0), op.depth - 1)
        if op.kind == Kind.GATHER:
            copy(op.b + index * op.b_row, op.out + row * op.out_row, op.width)
        else:
            source, target = op.b + row * op.b_row, op.out + index * op.out_row
            for j in range(0, op.width, LANES):
                store(target + j, load(target + j) + load(source + j), op.width - j)
