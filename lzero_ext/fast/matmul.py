"""A matrix product for small float32 matrices, with bias, residual and ReLU in the same pass.

At these sizes a BLAS call spends much of its time on packing and dispatch. Each output also sums its terms in one
fixed order here, so a row's result depends neither on the other rows nor on the thread count.
"""

import math
import os
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from lzero_ext.fast.jit import intrinsic, kernel_part
from lzero_ext.fast.lanes import FLOATS, LANES, Lanes, load, load_one, maximum, splat, store
from lzero_ext.fast.ops import DEPTH_BLOCK, Fields

# A tile's sums must fit in registers: 16 vectors do with AVX-512, 6 elsewhere. Fewer than 8 keep it waiting.
_HAS_WIDE_TILES = "+avx512f" in os.environ.get("NUMBA_CPU_FEATURES", get_host_cpu_features())
_ROW_BLOCK = 64  # their slice of a stays in cache while the columns pass


def _tiles(rows: int, vectors: int) -> Any:
    """An intrinsic that goes down a column in tiles of rows × vectors, and sums the given depths in registers."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        op, (top, bottom, *rest) = Fields(builder, arguments[0]), cgutils.unpack_tuple(builder, arguments[1])
        with cgutils.for_range_slice(builder, top, bottom, top.type(rows)) as (row, _):
            emit_tile(builder, op, row, *rest)

    def emit_tile(builder: ir.IRBuilder, op: Fields, row: Any, column: Any, start: Any, stop: Any) -> None:
        index, add = row.type, builder.add
        cells = [(r, v) for r in range(rows) for v in range(vectors)]
        sums = {cell: cgutils.alloca_once_value(builder, FLOATS([0.0] * LANES)) for cell in cells}

        def place(name: str, r: int, v: int) -> ir.Value:
            return add(op.row_start(name, add(row, index(r))), add(column, index(v * LANES)))

        def total(r: int, v: int) -> Lanes:
            return Lanes(builder, builder.load(sums[r, v]))

        is_first = builder.icmp_signed("==", start, index(0))
        for name in ("c", "d", "out"):  # a later block of depths goes on from what the one before has stored
            is_there = builder.and_(is_first, builder.icmp_signed("!=", op[name], index(0)))
            with builder.if_then(builder.not_(is_first) if name == "out" else is_there):
                for cell in cells:
                    term = load(builder, place(name, *cell))
                    builder.store((total(*cell) + term if name == "d" else term).value, sums[cell])
        with cgutils.for_range_slice(builder, start, stop, index(1)) as (k, _):
            right = [load(builder, add(op.row_start("b", k), add(column, index(v * LANES)))) for v in range(vectors)]
            for r in range(rows):
                left = load_one(builder, add(op.row_start("a", add(row, index(r))), builder.mul(k, op["a_step"])))
                for v in range(vectors):
                    builder.store(left.call("fmuladd", right[v], total(r, v)).value, sums[r, v])
        rectifies = builder.and_(builder.trunc(op["relu"], ir.IntType(1)), builder.icmp_signed("==", stop, op["depth"]))
        floor = splat(builder, builder.select(rectifies, FLOATS.element(0), FLOATS.element(-math.inf)))
        for r, v in cells:
            count = op.room(add(row, index(r)), add(column, index(v * LANES))) if v == vectors - 1 else index(LANES)
            store(maximum(total(r, v), floor), place("out", r, v), count)

    return intrinsic(lambda _, op, part: (types.void(op, types.UniTuple(types.intp, 5)), generate))


_tiles_4x4, _tiles_4x2, _tiles_4x1, _tiles_1x4, _tiles_1x1 = map(_tiles, (4, 4, 4, 1, 1), (4, 2, 1, 4, 1))
_tiles_8x2, _tall_tiles = _tiles(8, 2), _tiles(8 if _HAS_WIDE_TILES else 6, 1)


@kernel_part
def matmul(op: Any) -> None:
    """`c` or `d` may be `out`. Columns go from the right, since a row's last vector may spill into the next row."""
    row_blocks = -(-op.rows // _ROW_BLOCK)
    for block in range(-(-op.depth // DEPTH_BLOCK) * row_blocks):
        start, top = block // row_blocks * DEPTH_BLOCK, block % row_blocks * _ROW_BLOCK
        stop, bottom = min(start + DEPTH_BLOCK, op.depth), min(top + _ROW_BLOCK, op.rows)
        whole, column = bottom - bottom % 4, -(-op.width // LANES) * LANES
        tall = bottom - bottom % 8 if _HAS_WIDE_TILES else top + (whole - top) // 12 * 12  # then fours
        while column:
            vectors = 4 if column >= 4 * LANES else 2 if column >= 2 * LANES else 1
            column -= vectors * LANES
            if vectors == 4 and _HAS_WIDE_TILES:
                _tiles_4x4(op, (top, whole, column, start, stop))
            elif vectors == 2 and _HAS_WIDE_TILES:
                _tiles_8x2(op, (top, tall, column, start, stop))
                _tiles_4x2(op, (tall, whole, column, start, stop))
            for v in range(vectors - 1, -1, -1):
                if vectors == 1 or not _HAS_WIDE_TILES:
                    _tall_tiles(op, (top, tall, column + v * LANES, start, stop))
                    _tiles_4x1(op, (tall, whole, column + v * LANES, start, stop))
                if vectors < 4:
                    _tiles_1x1(op, (whole, bottom, column + v * LANES, start, stop))
            if vectors == 4:
                _tiles_1x4(op, (whole, bottom, column, start, stop))
