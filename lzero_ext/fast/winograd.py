"""3×3 convolutions with a quarter of the multiplications, by Winograd's F(4×4, 3×3) (Lavin and Gray, arXiv 1509.09308).

Each 4×4 tile of the result comes from the 6×6 cells around it. Those, and the filters, are brought to 36 points, at
each of which the convolution is one matrix product over the channels. Results are right to about 1e-5 of their size.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import types
from numba.core import cgutils
from torch import Tensor
from torch.nn import functional

from lzero_ext.fast.interpreter import call_interpreter, interpreter_address
from lzero_ext.fast.jit import intrinsic, kernel, kernel_part
from lzero_ext.fast.lanes import LANES, Lanes, load, maximum, pointer
from lzero_ext.fast.ops import OP, Kind

_TILE, _SIDE, _POINTS = 4, 6, 36
_AT_ONCE = 32  # tiles: few enough that their points stay in cache

# A polynomial's values at 0, ±1, ±2 and infinity, and the interpolation that goes with them.
_POWERS = np.vstack([np.vander([0, 1, -1, 2, -2], _SIDE, increasing=True), np.eye(_SIDE)[-1]])
_SCALES = np.array([4, 6, 6, 24, 24, 1])  # these make `_CELLS` whole numbers
_CELLS = (np.linalg.inv(_POWERS).T * _SCALES[:, None]).round()
_RESULTS, _TAPS = (np.vstack([_POWERS[:-1, :count], np.eye(count)[-1]]) for count in (_TILE, 3))
_FILTERS = torch.from_numpy(np.kron(*[_TAPS / _SCALES[:, None]] * 2)).float()  # [36, 9]


def fits(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and not (weight.shape[0] % LANES or weight.shape[1] % LANES)


def convolve(x: Tensor, weight: Tensor, bias: Tensor, dilation: int = 1) -> Tensor:
    """`conv2d` of `relu(x)` that keeps the size, for what `fits`. It is quickest with the channels last in memory."""
    if dilation == 1:
        return _Convolution.apply(x, weight, bias)
    (height, width), step = x.shape[2:], dilation
    cells = x.permute(0, 2, 3, 1)
    if height % step or width % step:
        cells = functional.pad(cells, (0, 0, 0, -width % step, 0, -height % step))
    # Cells that are a step apart form maps of their own: [B, step, step, H / step, W / step, C].
    apart = cells.unflatten(2, (-1, step)).unflatten(1, (-1, step)).permute(0, 2, 4, 1, 3, 5)
    found = _Convolution.apply(apart.flatten(0, 2).permute(0, 3, 1, 2), weight, bias).permute(0, 2, 3, 1)
    found = found.unflatten(0, apart.shape[:3]).permute(0, 3, 1, 4, 2, 5).reshape(*cells.shape[:3], -1)
    return found[:, :height, :width].permute(0, 3, 1, 2)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        out = torch.empty(len(x), len(weight), *x.shape[2:], dtype=x.dtype, memory_format=torch.channels_last)
        _forward(_cells(x), _at_points(weight.transpose(0, 1)), bias.detach().numpy(), _cells(out), *_scratch(weight))
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (x, weight), (outputs, inputs) = ctx.saved_tensors, ctx.saved_tensors[1].shape[:2]
        given, for_x = _cells(gradients[0]), x.new_zeros(len(x), *x.shape[2:], inputs)
        at_points = x.new_zeros(_POINTS, inputs, outputs)
        _backward(_cells(x), _at_points(weight), given, for_x.numpy(), at_points.numpy(), *_scratch(weight))
        for_weight = (_FILTERS.T @ at_points.flatten(1)).view(3, 3, inputs, outputs).permute(3, 2, 0, 1)
        return for_x.permute(0, 3, 1, 2), for_weight, torch.from_numpy(given).view(-1, outputs).sum(0)


def _cells(maps: Tensor) -> np.ndarray:
    """[B, H, W, C]"""
    return maps.detach().permute(0, 2, 3, 1).contiguous().numpy()


def _at_points(weight: Tensor) -> np.ndarray:
    """[m, n, 3, 3] to [36, m, n]"""
    return (_FILTERS @ weight.detach().permute(2, 3, 0, 1).reshape(9, -1)).view(_POINTS, *weight.shape[:2]).numpy()


def _scratch(weight: Tensor) -> tuple[np.ndarray, ...]:
    """The tiles' points before and after the products, a vector of zeros and one to waste, and an op to fill in."""
    after, before = (weight.new_empty(_AT_ONCE, _POINTS, width).numpy() for width in weight.shape[:2])
    return before, after, np.zeros(2 * LANES, np.float32), np.array([_product()])


@functools.cache
def _product() -> np.void:
    op = np.zeros(1, OP)[0]
    op["interpreter"], op["kind"] = interpreter_address(), Kind.MATMUL
    return op


def _mixed(matrix: np.ndarray, vectors: Sequence[Lanes]) -> list[Lanes]:
    """`matrix @ vectors`. Even and odd terms are summed apart, since the rows for ±x share those sums."""

    def total(row: np.ndarray, terms: Sequence[Lanes]) -> list[Lanes]:
        sign = np.sign(row[row != 0][:1])
        found = [x if factor == 1 else x * factor for x, factor in zip(terms, row * sign.sum(), strict=True) if factor]
        return [functools.reduce(operator.add, found) * sign[0]] if found else []

    return [
        functools.reduce(operator.add, total(row[::2], vectors[::2]) + total(row[1::2], vectors[1::2]))
        for row in matrix
    ]


def _transform(matrix: np.ndarray, reads_cells: bool) -> Any:
    """Compiles matrix · tile · matrixᵀ, from a map's cells to the points or back.

    Tiles of 6×6 are the inputs'. They overlap, so their gradients add up, and they pass the ReLU on either way.
    """
    margin = int(matrix.shape == (_SIDE, _SIDE))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cells, points, top, left, height, width, channels, zeros, other = cgutils.unpack_tuple(builder, arguments[0])
        index, add, times = top.type, builder.add, builder.mul

        def cell(i: int, j: int, start: Any = cells) -> Any:
            y, x = add(top, index(i - margin)), add(left, index(j - margin))
            is_inside = builder.and_(builder.icmp_unsigned("<", y, height), builder.icmp_unsigned("<", x, width))
            nowhere = zeros if reads_cells else add(zeros, index(LANES))
            return builder.select(is_inside, add(start, times(add(times(y, width), x), channels)), nowhere)

        def point(i: int, j: int) -> Any:
            return add(points, times(index(i * _SIDE + j), channels))

        def read(i: int, j: int) -> Lanes:
            x = load(builder, (cell if reads_cells else point)(i, j))
            return maximum(x, 0) if reads_cells and margin else x

        def write(i: int, j: int, x: Lanes) -> None:
            at = (point if reads_cells else cell)(i, j)
            if margin and not reads_cells:
                x = load(builder, at) + (load(builder, cell(i, j, other)) <= 0).choose(0, x)
            elif not reads_cells:
                x += load(builder, other)
            builder.store(x.value, pointer(builder, at), align=4)

        span = range(matrix.shape[1])
        columns = [_mixed(matrix, [read(i, j) for i in span]) for j in span]
        for i, row in enumerate(zip(*columns, strict=True)):
            for j, x in enumerate(_mixed(matrix, row)):
                write(i, j, x)

    one_vector = intrinsic(lambda _, where: (types.void(types.UniTuple(types.intp, 9)), generate))

    @kernel_part
    def tiles(maps: np.ndarray, first: int, points: np.ndarray, blank: np.ndarray, other: np.ndarray) -> None:
        """Those past the last lie outside every map. `other` is the bias for results, and the inputs for gradients."""
        count, height, width, channels = maps.shape
        across, down = -(-width // _TILE), -(-height // _TILE)
        for k in range(_AT_ONCE):
            row, column = divmod(first + k, across)
            start, corner = row // down * height * width * channels, (row % down * _TILE, column * _TILE)
            sizes = height if row < count * down else 0, width, channels
            for c in range(0, channels, LANES):
                places = _place(maps) + start + c, _place(points[k]) + c
                one_vector((*places, *corner, *sizes, _place(blank), _place(other) + margin * start + c))

    return tiles


_from_inputs, _to_results = _transform(_CELLS, True), _transform(_RESULTS.T, False)
_from_gradients, _to_gradients = _transform(_RESULTS, True), _transform(_CELLS.T, False)


@kernel_part
def _place(array: np.ndarray) -> int:
    return np.int64(array.ctypes.data) // 4  # type: ignore[return-value]


@kernel_part
def _tile_count(maps: np.ndarray) -> int:
    return len(maps) * -(-maps.shape[1] // _TILE) * -(-maps.shape[2] // _TILE)


@kernel_part
def _multiply(ops: np.ndarray, tiles: np.ndarray, filters: np.ndarray, out: np.ndarray) -> None:
    """out[:, p] = tiles[:, p] @ filters[p], for each point p."""
    op, (_, depth, width) = ops[0], filters.shape
    op.rows, op.depth, op.width, op.c = _AT_ONCE, depth, width, 0
    op.a_row, op.a_step, op.b_row, op.out_row = _POINTS * depth, 1, width, _POINTS * width
    for p in range(_POINTS):
        op.a, op.b, op.out = _place(tiles) + p * depth, _place(filters[p]), _place(out) + p * width
        call_interpreter(ops)


@kernel_part
def _add_over_tiles(ops: np.ndarray, left: np.ndarray, right: np.ndarray, sums: np.ndarray) -> None:
    """sums[p] += left[:, p]ᵀ @ right[:, p], for each point p."""
    op, (_, rows, width) = ops[0], sums.shape
    op.rows, op.depth, op.width = rows, _AT_ONCE, width
    op.a_row, op.a_step, op.b_row, op.c_row, op.out_row = 1, _POINTS * rows, _POINTS * width, width, width
    for p in range(_POINTS):
        op.a, op.b = _place(left) + p * rows, _place(right) + p * width
        op.c = op.out = _place(sums[p])
        call_interpreter(ops)


@kernel
def _forward(
    x: np.ndarray,
    filters: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    blank: np.ndarray,
    ops: np.ndarray,
) -> None:
    for first in range(0, _tile_count(x), _AT_ONCE):
        _from_inputs(x, first, before, blank, blank)
        _multiply(ops, before, filters, after)
        _to_results(out, first, after, blank, bias)


@kernel
def _backward(
    x: np.ndarray,
    filters: np.ndarray,
    given: np.ndarray,
    for_x: np.ndarray,
    for_filters: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    blank: np.ndarray,
    ops: np.ndarray,
) -> None:
    """The inputs are transformed again, so that their points need not be kept."""
    for first in range(0, _tile_count(x), _AT_ONCE):
        _from_inputs(x, first, before, blank, blank)
        _from_gradients(given, first, after, blank, blank)
        _add_over_tiles(ops, before, after, for_filters)
        _multiply(ops, after, filters, before)
        _to_gradients(for_x, first, before, blank, x)
