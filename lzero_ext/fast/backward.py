"""Each layer's backward pass. All of them add to the gradients, which the caller clears first."""

from typing import Any

import numpy as np

from lzero_ext.fast.jit import as_bool, as_int, kernel, kernel_part
from lzero_ext.fast.matmul import matmul
from lzero_ext.fast.ops import ABSENT, Kind
from lzero_ext.fast.simd import LANES, add_to, first, load, splat, store, tanh, total, where_less


@kernel
def run_backward(
    ops: np.ndarray, weights: np.ndarray, data: np.ndarray, d_weights: np.ndarray, d_data: np.ndarray
) -> None:
    """Carry the gradients in `d_data` back through a program that has just run forward."""
    for i in range(len(ops) - 1, -1, -1):
        op = ops[i]
        if not op.learns:
            continue
        if op.kind == Kind.DENSE:
            _dense(op, data, d_weights, d_data)
        elif op.kind == Kind.LAYER_NORM:
            _layer_norm(op, weights, data, d_weights, d_data)
        elif op.kind == Kind.BATCH_NORM:
            _batch_norm(op, weights, data, d_weights, d_data)
        elif op.kind == Kind.LSTM_CELL:
            _lstm_cell(op, data, d_data)
        elif op.kind == Kind.EMBED:
            for row in range(op.rows):
                entry = op.weight + int(data[op.x + row * op.x_stride]) * op.y_stride
                for j in range(0, op.y_width, LANES):
                    add_to(d_weights, entry + j, load(d_data, op.y + row * op.y_stride + j))
        elif op.kind == Kind.SCALE_GRADIENT or op.kind == Kind.SUBTRACT:
            for at in range(0, op.rows * op.x_stride, LANES):
                add_to(d_data, op.x + at, load(d_data, op.y + at) * op.factor)


@kernel
def transpose_weights(ops: np.ndarray, weights: np.ndarray, data: np.ndarray) -> None:
    """Write each dense layer's transposed weight where `run_backward` expects it. Once per update."""
    for i in range(len(ops)):
        op = ops[i]
        source, target = weights[op.weight :], data[op.transposed :]
        inputs, outputs, source_stride, target_stride = op.x_width, op.y_width, op.y_stride, op.x_stride
        for block in range(0, inputs, LANES):
            for j in range(outputs):
                for k in range(block, min(block + LANES, inputs)):
                    # Unsigned indices spare Numba's test for negative ones.
                    target[np.uintp(j * target_stride + k)] = source[np.uintp(k * source_stride + j)]


@kernel_part
def _dense(op: Any, data: np.ndarray, d_weights: np.ndarray, d_data: np.ndarray) -> None:
    y, d_y, d_other, stride = data[op.y :], d_data[op.y :], d_data[op.other :], op.y_stride
    relu, one, nothing = op.relu != 0, as_int(1), data[:0]
    for j in range(0, op.y_width, LANES):
        d_bias = splat(0.0)
        for at in range(j, op.rows * stride, stride):
            gradient = load(d_y, at)
            if relu:
                gradient = where_less(0.0, load(y, at), gradient, 0.0)
                store(d_y, at, gradient)
            if len(d_other):
                add_to(d_other, at, gradient)
            d_bias += gradient
        if op.bias != ABSENT:
            add_to(d_weights, op.bias + j, d_bias)
    d_weight, no_relu = (d_weights[op.weight :], stride), as_bool(False)
    x_transposed = (data[op.x :], one, op.x_stride)
    matmul((op.x_width, op.rows, op.y_width), x_transposed, (d_y, stride), nothing, d_weight, d_weight, no_relu)
    if op.x_learns:
        d_x, transposed = (d_data[op.x :], op.x_stride), (data[op.transposed :], op.x_stride)
        matmul((op.rows, op.y_width, op.x_width), (d_y, stride, one), transposed, nothing, d_x, d_x, no_relu)


@kernel_part
def _layer_norm(op: Any, weights: np.ndarray, data: np.ndarray, d_weights: np.ndarray, d_data: np.ndarray) -> None:
    x, d_x, d_y, gain = data[op.x :], d_data[op.x :], d_data[op.y :], weights[op.weight :]
    d_gain, d_bias, width, share = d_weights[op.weight :], d_weights[op.bias :], op.x_width, np.float32(1 / op.x_width)
    for row in range(op.rows):
        start, mean, inverse_std = row * op.x_stride, data[op.extra + 2 * row], data[op.extra + 2 * row + 1]
        sums, products = splat(0.0), splat(0.0)
        for j in range(0, width, LANES):
            normal, gradient = (load(x, start + j) - mean) * inverse_std, load(d_y, start + j)
            add_to(d_gain, j, gradient * normal)
            add_to(d_bias, j, gradient)
            sums += gradient * load(gain, j)
            products += gradient * load(gain, j) * normal
        shift, tilt = total(sums) * share, total(products) * share
        for j in range(0, width, LANES):
            normal = (load(x, start + j) - mean) * inverse_std
            gradient = (load(d_y, start + j) * load(gain, j) - shift - normal * tilt) * inverse_std
            add_to(d_x, start + j, first(width - j, gradient, 0.0))


@kernel_part
def _batch_norm(op: Any, weights: np.ndarray, data: np.ndarray, d_weights: np.ndarray, d_data: np.ndarray) -> None:
    x, d_x, d_y, rows, stride = data[op.x :], d_data[op.x :], d_data[op.y :], op.rows, op.x_stride
    for j in range(0, op.x_width, LANES):
        mean, inverse_std = load(data, op.extra + j), load(data, op.extra + stride + j)
        d_bias, d_gain = splat(0.0), splat(0.0)
        for at in range(j, rows * stride, stride):
            d_bias += load(d_y, at)
            d_gain += load(d_y, at) * (load(x, at) - mean) * inverse_std
        add_to(d_weights, op.bias + j, d_bias)
        add_to(d_weights, op.weight + j, d_gain)
        gain, shift, tilt = load(weights, op.weight + j) * inverse_std, d_bias / rows, d_gain / rows * inverse_std
        for at in range(j, rows * stride, stride):
            add_to(d_x, at, (load(d_y, at) - shift - (load(x, at) - mean) * tilt) * gain)


@kernel_part
def _lstm_cell(op: Any, data: np.ndarray, d_data: np.ndarray) -> None:
    gates, d_gates, gate = data[op.x :], d_data[op.x :], op.x_width // 4
    for row in range(op.rows):
        for j in range(0, gate, LANES):
            at, state_at = row * op.x_stride + j, row * op.y_stride + j
            admit, keep = load(gates, at), load(gates, at + gate)
            show, candidate = load(gates, at + 2 * gate), load(gates, at + 3 * gate)
            squashed, d_hidden = tanh(load(data, op.extra + state_at)), load(d_data, op.y + state_at)
            d_cell = load(d_data, op.extra + state_at) + d_hidden * show * (1.0 - squashed * squashed)
            add_to(d_gates, at, d_cell * candidate * admit * (1.0 - admit))
            add_to(d_gates, at + 2 * gate, d_hidden * squashed * show * (1.0 - show))
            add_to(d_gates, at + 3 * gate, d_cell * admit * (1.0 - candidate * candidate))
            if op.other != ABSENT:
                add_to(d_gates, at + gate, d_cell * load(data, op.other + state_at) * keep * (1.0 - keep))
                add_to(d_data, op.other + state_at, d_cell * keep)
