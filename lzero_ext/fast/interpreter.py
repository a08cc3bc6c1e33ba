"""Runs a program's ops. It is compiled once, whatever the model. It checks no bounds: torch has checked the shapes."""

import functools
from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils

from lzero_ext.fast.functions import apply_function
from lzero_ext.fast.jit import intrinsic, kernel, kernel_part
from lzero_ext.fast.lanes import FLOATS, LANES, load, pointer, store
from lzero_ext.fast.matmul import matmul
from lzero_ext.fast.ops import OP, Fields, Kind

_OPS = types.Array(from_dtype(OP), 1, "C")


@kernel
def run_ops(ops: np.ndarray) -> None:
    for i in range(len(ops)):
        if ops[i].kind == Kind.MATMUL:
            matmul(ops[i])
        elif ops[i].kind == Kind.RESTRIDE:
            _restride(ops[i])
        else:
            apply_function(ops[i])


@functools.cache
def interpreter_address() -> int:
    dispatcher: Any = run_ops
    dispatcher.compile((_OPS,))
    compiled = dispatcher.overloads[_OPS,]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def call_interpreter(_: Any, ops: Any) -> Any:
    """`run_ops`, for kernels, and for at least one op. A call by name would compile all of it again for each caller."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = Fields(builder, context.make_array(_OPS)(context, builder, arguments[0]).data)["interpreter"]
        function = builder.inttoptr(address, context.call_conv.get_function_type(types.none, [_OPS]).as_pointer())
        context.call_conv.call_function(builder, function, types.none, [_OPS], arguments)

    return types.void(_OPS), generate


@kernel
def run_over_rows(ops: np.ndarray, chunk: np.ndarray, found: np.ndarray, rows: np.ndarray, results: np.ndarray) -> None:
    """The ops read `chunk` and write `found`, so the rows go through a chunk at a time."""
    for start in range(0, len(rows), len(chunk)):
        count = min(len(chunk), len(rows) - start)
        for row in range(count):
            for j in range(rows.shape[1]):
                chunk[row, j] = rows[start + row, j]
        call_interpreter(ops)
        for row in range(count):
            for j in range(results.shape[1]):
                results[start + row, j] = found[row, j]


@intrinsic
def _memory(_: Any, at: Any) -> Any:
    signature = types.CPointer(types.float32)(types.intp)
    return signature, lambda context, builder, _, arguments: pointer(builder, arguments[0], FLOATS.element)


@intrinsic
def copy(_: Any, source: Any, target: Any, width: Any) -> Any:
    """From one place in memory to another. It reads whole vectors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, target, width = arguments
        with cgutils.for_range_slice(builder, width.type(0), width, width.type(LANES)) as (j, _):
            store(load(builder, builder.add(source, j)), builder.add(target, j), builder.sub(width, j))

    return types.void(types.intp, types.intp, types.intp), generate


@kernel_part
def _restride(op: Any) -> None:
    rows, width, source, target = op.rows, op.width, _memory(op.a), _memory(op.out)
    source_row, source_step, target_row, target_step = op.a_row, op.a_step, op.out_row, op.out_step
    for block in range(0, width, LANES):  # so that a transposition finds its lines still in cache
        for row in range(rows):
            for j in range(block, min(block + LANES, width)):
                target[row * target_row + j * target_step] = source[row * source_row + j * source_step]
