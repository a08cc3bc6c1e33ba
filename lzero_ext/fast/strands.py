"""Divides a program's ops among threads. Each number is computed as it would be by one, so the results are the same."""

from typing import NamedTuple

import numpy as np

from lzero_ext.fast.lanes import LANES
from lzero_ext.fast.ops import INPUTS, Kind

_OPERANDS = ("out", *INPUTS)
_TILE_ROWS = 4  # of a product
_FEWEST_ROWS = 8  # in a piece


class Strands(NamedTuple):
    """For each of T threads, its piece of each of N ops. A piece may have no rows."""

    ops: np.ndarray  # [T, N]
    waits: np.ndarray  # [T, N, T] how many pieces each strand must have finished first; 0 if that is known already


def divide(ops: np.ndarray, threads: int) -> Strands:
    """By rows, so that a thread mostly reads what it has written itself. An op of one row is divided by columns."""
    by_columns = (ops["rows"] == 1) & (ops["kind"] != Kind.FOLD)
    length = np.where(by_columns, ops["width"], ops["rows"])
    count = (length // np.where(by_columns, LANES, _FEWEST_ROWS)).clip(1, threads)
    count[_reads_other_rows_of_result(ops)] = 1
    tiles = -(-length * np.arange(threads + 1)[:, None] // (count * _TILE_ROWS))
    bounds = np.minimum(tiles * _TILE_ROWS, length)
    pieces, sizes = np.tile(ops, (threads, 1)), np.diff(bounds, axis=0)
    pieces["rows"] = np.where(by_columns, sizes > 0, sizes)
    pieces["width"] = np.where(by_columns, sizes, ops["width"])
    for name in _OPERANDS:
        is_shared = (ops["kind"] == Kind.MATMUL) & (name == np.where(by_columns, "a", "b"))
        stride = np.where(by_columns, ops[f"{name}_step"], _row_stride(ops, name))
        pieces[name] += bounds[:-1] * stride * ~is_shared
    return Strands(pieces, _waits(pieces))


def _row_stride(ops: np.ndarray, name: str) -> np.ndarray:
    return np.where((ops["kind"] == Kind.FOLD) & (name == "out"), 1, ops[f"{name}_row"])


def _span(ops: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """From an operand's first place to past its last. It is empty if the operand is absent."""
    is_product, is_fold = ops["kind"] == Kind.MATMUL, ops["kind"] == Kind.FOLD
    rows = np.where(is_product & (name == "b"), ops["depth"], ops["rows"])
    width = np.where(is_product & (name == "a"), ops["depth"], ops["width"])
    width = np.where(is_fold & (name in ("out", "c")), 1, width)
    extent = (rows - 1) * _row_stride(ops, name) + (width - 1) * ops[f"{name}_step"] + 1
    return ops[name], ops[name] + extent * (ops[name] != 0) * (ops["rows"] > 0)


def _reads_other_rows_of_result(ops: np.ndarray) -> np.ndarray:
    (start, stop), found = _span(ops, "out"), np.zeros(len(ops), np.bool_)
    for name in INPUTS:
        first, end = _span(ops, name)
        is_in_place = (first == start) & (end == stop) & (ops[f"{name}_step"] == ops["out_step"])
        found |= (first < stop) & (start < end) & ~is_in_place
    return found


def _waits(pieces: np.ndarray) -> np.ndarray:
    """A piece comes after those that write what it reads, and after those that read or write what it writes."""
    threads, count = pieces.shape
    spans = np.array([_span(pieces, name) for name in _OPERANDS]).transpose(3, 2, 0, 1)  # [N, T, operands, 2]
    edges = np.unique(spans)  # memory is followed in the stretches between these
    written, used = np.zeros((2, threads, len(edges)), np.int64)  # how far each strand was when it last did so
    waits = np.zeros((threads, count, threads), np.int64)
    for i, of_op in enumerate(np.searchsorted(edges, spans).tolist()):
        touched = [
            (strand, operand == 0, slice(start, stop))
            for strand, of_piece in enumerate(of_op)
            for operand, (start, stop) in enumerate(of_piece)
            if start < stop
        ]
        for strand, writes, stretch in touched:
            np.maximum(waits[strand, i], (used if writes else written)[:, stretch].max(1), out=waits[strand, i])
        for strand, writes, stretch in touched:
            used[strand, stretch] = i + 1
            if writes:
                written[strand, stretch] = i + 1
    waits[range(threads), :, range(threads)] = 0
    known = np.maximum.accumulate(waits, 1)
    return waits * (np.diff(known, axis=1, prepend=0) > 0)
