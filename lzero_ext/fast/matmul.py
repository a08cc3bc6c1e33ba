"""A matrix product for small float32 matrices, with bias, residual and ReLU in the same pass.

At these sizes a BLAS call spends much of its time on packing and dispatch. Each output also sums its terms in one
fixed order here, so a row's result depends neither on the other rows nor on the thread count.
"""

import os
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from lzero_ext.fast.jit import intrinsic, kernel_part
from lzero_ext.fast.simd import FLOATS, LANES, emit_address, emit_call, emit_maximum, emit_splat

# A tile's sums must fit in registers: 4 × 4 vectors do with AVX-512, 4 × 1 elsewhere.
_FEATURES = os.environ.get("NUMBA_CPU_FEATURES", get_host_cpu_features())
_TILE_VECTORS = 4 if "+avx512f" in _FEATURES else 1
_DEPTH_BLOCK = 128  # keeps a tile's slice of b in the L1 cache


def _tile(rows: int, vectors: int) -> Any:
    """An intrinsic that does `matmul` for rows × vectors outputs at (row, column), summing in registers."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        operands, row, column = arguments
        values = cgutils.unpack_tuple(builder, operands)
        a, a_row, a_step, b, b_row, bias, addend, addend_row, out, out_row, depth, floor = (
            context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args[0], values, strict=True)
        )
        index = row.type

        def vector_at(array: Any, row_start: ir.Value, v: int) -> ir.Value:
            return emit_address(builder, array.data, builder.add(row_start, builder.add(column, index(v * LANES))))

        def start_of(r: int, stride: ir.Value) -> ir.Value:
            return builder.mul(builder.add(row, index(r)), stride)

        zero = FLOATS([0.0] * LANES)
        sums = {(r, v): cgutils.alloca_once_value(builder, zero) for r in range(rows) for v in range(vectors)}
        for array, stride in ((bias, index(0)), (addend, addend_row)):
            with builder.if_then(builder.icmp_signed(">", array.nitems, index(0))):
                for (r, v), cell in sums.items():
                    term = builder.load(vector_at(array, start_of(r, stride), v), align=4)
                    builder.store(builder.fadd(builder.load(cell), term), cell)
        with cgutils.for_range(builder, depth) as loop:
            right = [builder.load(vector_at(b, builder.mul(loop.index, b_row), v), align=4) for v in range(vectors)]
            for r in range(rows):
                offset = builder.add(start_of(r, a_row), builder.mul(loop.index, a_step))
                left = emit_splat(builder, builder.load(builder.gep(a.data, [offset])))
                for v in range(vectors):
                    cell = sums[r, v]
                    builder.store(emit_call(builder, "llvm.fmuladd", left, right[v], builder.load(cell)), cell)
        for (r, v), cell in sums.items():
            result = emit_maximum(builder, builder.load(cell), emit_splat(builder, floor))
            builder.store(result, vector_at(out, start_of(r, out_row), v), align=4)

    return intrinsic(lambda _, operands, row, column: (types.void(operands, types.intp, types.intp), generate))


_tile_4x4, _tile_4x2, _tile_4x1 = _tile(4, 4), _tile(4, 2), _tile(4, 1)
_tile_1x4, _tile_1x1 = _tile(1, 4), _tile(1, 1)


@kernel_part
def _sweep(operands: tuple, rows: int, width: int) -> None:
    whole = rows - rows % 4
    column = 0
    while column < width:
        vectors = 4 if width - column > 3 * LANES else 2 if width - column > LANES else 1
        for row in range(0, whole, 4):
            if vectors == 4 and _TILE_VECTORS == 4:
                _tile_4x4(operands, row, column)
            elif vectors == 2 and _TILE_VECTORS == 4:
                _tile_4x2(operands, row, column)
            else:
                for v in range(vectors):
                    _tile_4x1(operands, row, column + v * LANES)
        for row in range(whole, rows):
            if vectors == 4:
                _tile_1x4(operands, row, column)
            else:
                for v in range(vectors):
                    _tile_1x1(operands, row, column + v * LANES)
        column += vectors * LANES


@kernel_part
def matmul(
    shape: tuple[int, int, int],
    a: tuple[np.ndarray, int, int],
    b: tuple[np.ndarray, int],
    bias: np.ndarray,
    addend: tuple[np.ndarray, int],
    out: tuple[np.ndarray, int],
    relu: bool,
) -> None:
    """out = a @ b + bias + addend, then ReLU if asked, for shape = (rows, depth, width).

    A matrix is (flat array, row stride); `a` has a column stride too, so it can be read transposed. Rows of `b`,
    `addend` and `out` are padded to whole vectors. An empty `bias` or `addend` is left out. `addend` may be `out`.
    """
    rows, depth, width = shape
    for start in range(0, depth, _DEPTH_BLOCK):
        count = min(_DEPTH_BLOCK, depth - start)
        floor = np.float32(0.0 if relu and start + count == depth else -np.inf)
        left, right = a[0][start * a[2] :], b[0][start * b[1] :]
        _sweep((left, a[1], a[2], right, b[1], bias, addend[0], addend[1], out[0], out[1], count, floor), rows, width)
        bias, addend = bias[:0], out
