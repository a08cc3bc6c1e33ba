"""Each layer's forward pass. Padding lanes hold zero before and after every layer."""

import math
from typing import Any

import numpy as np

from lzero_ext.fast.jit import as_int, kernel, kernel_part
from lzero_ext.fast.matmul import matmul
from lzero_ext.fast.ops import NORM_EPSILON, Kind
from lzero_ext.fast.simd import LANES, clip, copy, first, load, sigmoid, splat, sqrt, store, tanh, total


@kernel
def run_forward(ops: np.ndarray, weights: np.ndarray, data: np.ndarray, row_limit: int) -> None:
    """Run a program on the activations `data`, for at most `row_limit` rows of each layer."""
    for i in range(len(ops)):
        op = ops[i]
        rows = min(op.rows, row_limit)
        if op.kind == Kind.DENSE:
            _dense(op, rows, weights, data)
        elif op.kind == Kind.LAYER_NORM:
            _layer_norm(op, rows, weights, data)
        elif op.kind == Kind.BATCH_NORM:
            _batch_norm(op, rows, weights, data)
        elif op.kind == Kind.LSTM_CELL:
            _lstm_cell(op, rows, data)
        elif op.kind == Kind.STANDARDISE:
            _standardise(op, rows, weights, data)
        elif op.kind == Kind.EMBED:
            for row in range(rows):
                entry = op.weight + int(data[op.x + row * op.x_stride]) * op.y_stride
                copy(weights, entry, data, op.y + row * op.y_stride, op.y_width)
        elif op.kind == Kind.SUBTRACT:
            for at in range(0, rows * op.x_stride, LANES):
                store(data, op.y + at, load(data, op.x + at) - load(data, op.other + at))
        else:
            copy(data, op.x, data, op.y, rows * op.x_stride)


@kernel_part
def _dense(op: Any, rows: int, weights: np.ndarray, data: np.ndarray) -> None:
    matmul(
        (rows, op.x_width, op.y_width),
        (data[op.x :], op.x_stride, as_int(1)),
        (weights[op.weight :], op.y_stride),
        weights[op.bias :],
        (data[op.other :], op.y_stride),
        (data[op.y :], op.y_stride),
        op.relu != 0,
    )


@kernel_part
def _layer_norm(op: Any, rows: int, weights: np.ndarray, data: np.ndarray) -> None:
    """Leaves each row's mean and 1/std in `extra`."""
    width, stride, share = op.x_width, op.x_stride, np.float32(1 / op.x_width)
    # Separate sweeps let the CPU overlap one row's reduction with the next row's.
    for row in range(rows):
        sums = splat(0.0)
        for j in range(0, width, LANES):
            sums += load(data, op.x + row * stride + j)
        data[op.extra + 2 * row] = total(sums) * share
    for row in range(rows):
        squares = splat(0.0)
        for j in range(0, width, LANES):
            centred = first(width - j, load(data, op.x + row * stride + j) - data[op.extra + 2 * row], 0.0)
            squares += centred * centred
        data[op.extra + 2 * row + 1] = np.float32(1) / math.sqrt(total(squares) * share + np.float32(NORM_EPSILON))
    x, y, gain, bias = data[op.x :], data[op.y :], weights[op.weight :], weights[op.bias :]
    for row in range(rows):
        mean, inverse_std = data[op.extra + 2 * row], data[op.extra + 2 * row + 1]
        for j in range(0, width, LANES):
            at = row * stride + j
            store(y, at, (load(x, at) - mean) * inverse_std * load(gain, j) + load(bias, j))


@kernel_part
def _batch_norm(op: Any, rows: int, weights: np.ndarray, data: np.ndarray) -> None:
    """Always on the batch's own statistics. Leaves a row of means and a row of 1/std in `extra`."""
    x, y, stride = data[op.x :], data[op.y :], op.x_stride
    for j in range(0, op.x_width, LANES):
        mean, variance = splat(0.0), splat(0.0)
        for row in range(rows):
            mean += load(x, row * stride + j)
        mean /= rows
        for row in range(rows):
            centred = load(x, row * stride + j) - mean
            variance += centred * centred
        inverse_std = 1.0 / sqrt(variance / rows + NORM_EPSILON)
        store(data, op.extra + j, mean)
        store(data, op.extra + stride + j, inverse_std)
        gain, bias = inverse_std * load(weights, op.weight + j), load(weights, op.bias + j)
        for row in range(rows):
            store(y, row * stride + j, (load(x, row * stride + j) - mean) * gain + bias)


@kernel_part
def _lstm_cell(op: Any, rows: int, data: np.ndarray) -> None:
    """Gates are ordered input, forget, output, candidate. Their activations replace them, for the backward pass."""
    gates, hidden, cell, last_cell = data[op.x :], data[op.y :], data[op.extra :], data[op.other :]
    gate, gates_stride, stride = op.x_width // 4, op.x_stride, op.y_stride
    for row in range(rows):
        for at in range(row * gates_stride, row * gates_stride + 3 * gate, LANES):
            store(gates, at, sigmoid(load(gates, at)))
        for at in range(row * gates_stride + 3 * gate, row * gates_stride + 4 * gate, LANES):
            store(gates, at, tanh(load(gates, at)))
    for row in range(rows):
        for j in range(0, gate, LANES):
            at = row * gates_stride + j
            state = load(gates, at) * load(gates, at + 3 * gate)
            if len(last_cell):
                state += load(gates, at + gate) * load(last_cell, row * stride + j)
            store(cell, row * stride + j, state)
            store(hidden, row * stride + j, load(gates, at + 2 * gate) * tanh(state))


@kernel_part
def _standardise(op: Any, rows: int, weights: np.ndarray, data: np.ndarray) -> None:
    for row in range(rows):
        for j in range(0, op.x_width, LANES):
            centred = load(data, op.x + row * op.x_stride + j) - load(weights, op.bias + j)
            store(data, op.y + row * op.y_stride + j, clip(centred * load(weights, op.weight + j), op.factor))
