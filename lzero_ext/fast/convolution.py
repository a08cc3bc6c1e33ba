"""Convolutions over small maps, as one product for each cell and row of the filter.

With the channels last, such a row of the filter meets one stretch of memory, so nothing is copied and padding costs
nothing. A large image would take too many ops.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from lzero_ext.fast.graph import Graph, NoKernelError

MOST_CELLS = 256


class _Meeting(NamedTuple):
    """Indices into a batch of results [B, H′, W′, C′], of inputs [B, H, W · C], and into filters [C′, h, w · C]."""

    result: tuple
    inputs: tuple
    filters: tuple


def convolve(graph: Graph, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> None:
    meetings, rows = list(_meetings(x, weight, out, *geometry)), _as_rows(graph, x)
    outputs, channels, height, width = weight.shape
    turned = graph.map("copy", weight.permute(2, 3, 1, 0), out=graph.empty(height, width, channels, outputs))
    filters, results = turned.flatten(1, 2).permute(2, 0, 1), _to_write(graph, out)
    for cell, of_cell in itertools.groupby(meetings, lambda meeting: meeting.result):
        so_far, target = None if bias is None else bias.expand(len(x), -1), results[cell]
        for meeting in of_cell:
            so_far = graph.matmul(rows[meeting.inputs], filters[meeting.filters].t(), target, so_far)
    _hand_over(graph, results, out)


def convolve_backward(graph: Graph, outs: Sequence[Any], g: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> None:
    meetings, (for_inputs, for_weight, for_bias) = list(_meetings(x, weight, g, *rest[1:-1])), outs
    gradients = _as_rows(graph, g).unflatten(2, (g.shape[3], -1))
    if for_inputs is not None:
        sums, filters = graph.map("copy", 0, out=_to_write(graph, for_inputs)), _as_rows(graph, weight)
        for meeting in meetings:
            target = sums.flatten(2)[meeting.inputs]
            graph.matmul(gradients[meeting.result], filters[meeting.filters], target, target)
        _hand_over(graph, sums, for_inputs)
    if for_weight is not None:
        sums, rows = graph.map("copy", 0, out=_to_write(graph, for_weight)), _as_rows(graph, x)
        for meeting in meetings:
            target = sums.flatten(2)[meeting.filters]
            graph.matmul(gradients[meeting.result].t(), rows[meeting.inputs], target, target)
        _hand_over(graph, sums, for_weight)
    if for_bias is not None:
        by_cell = graph.fold("sum", gradients, [0])
        graph.map("copy", graph.fold("sum", by_cell, [0, 1, 2]).view(-1), out=for_bias)


def _meetings(x: Tensor, weight: Tensor, result: Tensor, *geometry: Any) -> Iterator[_Meeting]:
    stride, padding, dilation, is_transposed, _, groups = geometry
    is_overpadded = padding[0] >= weight.shape[2] or padding[-1] >= weight.shape[-1]
    if x.dim() != 4 or not x.is_floating_point() or is_transposed or groups != 1 or max(dilation) > 1 or is_overpadded:
        raise NoKernelError("uses an uncommon kind of convolution")
    if result.shape[2] * result.shape[3] > MOST_CELLS:
        raise NoKernelError(f"uses a convolution over more than {MOST_CELLS} cells")
    (_, channels, height, width), every = x.shape, slice(None)
    for row, column in itertools.product(*map(range, result.shape[2:])):
        top, left = row * stride[0] - padding[0], column * stride[-1] - padding[-1]
        first, last = max(left, 0), min(left + weight.shape[3], width)
        seen, taps = (slice((first - shift) * channels, (last - shift) * channels) for shift in (0, left))
        for y in range(max(top, 0), min(top + weight.shape[2], height)):
            yield _Meeting((every, row, column), (every, y, seen), (every, y - top, taps))


def _as_rows(graph: Graph, x: Tensor) -> Tensor:
    """[B, C, H, W] as [B, H, W · C]"""
    cells = x.permute(0, 2, 3, 1)
    return (cells if cells.is_contiguous() else graph.map("copy", cells, out=graph.empty(*cells.shape))).flatten(2)


def _to_write(graph: Graph, out: Tensor) -> Tensor:
    """[B, H, W, C] in order. It is `out` itself if that has its channels last."""
    cells = out.permute(0, 2, 3, 1)
    return cells if cells.is_contiguous() else graph.empty(*cells.shape)


def _hand_over(graph: Graph, cells: Tensor, out: Tensor) -> None:
    if cells.data_ptr() != out.data_ptr():
        graph.map("copy", cells, out=out.permute(0, 2, 3, 1))
