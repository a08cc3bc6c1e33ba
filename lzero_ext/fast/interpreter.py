"""Runs a program's ops. It is compiled once, whatever the model. It checks no bounds: torch has checked the shapes."""

from typing import Any

import numpy as np
from numba import types

from lzero_ext.fast.functions import apply_function
from lzero_ext.fast.jit import intrinsic, kernel, kernel_inline, kernel_part
from lzero_ext.fast.lanes import FLOATS, LANES, pointer
from lzero_ext.fast.matmul import matmul
from lzero_ext.fast.ops import Kind


@kernel
def run_ops(ops: np.ndarray) -> None:
    for i in range(len(ops)):
        if ops[i].kind == Kind.MATMUL:
            matmul(ops[i])
        elif ops[i].kind == Kind.RESTRIDE:
            _restride(ops[i])
        else:
            apply_function(ops[i])


@intrinsic
def _memory(_: Any, at: Any) -> Any:
    signature = types.CPointer(types.float32)(types.intp)
    return signature, lambda context, builder, _, arguments: pointer(builder, arguments[0], FLOATS.element)


@kernel_inline
def copy(source: int, target: int, width: int) -> None:
    """From one place in memory to another."""
    numbers, places = _memory(source), _memory(target)
    for j in range(width):
        places[j] = numbers[j]


@kernel_part
def _restride(op: Any) -> None:
    rows, width, source, target = op.rows, op.width, _memory(op.a), _memory(op.out)
    source_row, source_step, target_row, target_step = op.a_row, op.a_step, op.out_row, op.out_step
    for block in range(0, width, LANES):  # so that a transposition finds its lines still in cache
        for row in range(rows):
            for j in range(block, min(block + LANES, width)):
                target[row * target_row + j * target_step] = source[row * source_row + j * source_step]
