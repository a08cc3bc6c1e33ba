"""The record of one layer applied to one block of rows. A program is an array of them."""

from enum import IntEnum

import numpy as np


class Kind(IntEnum):
    DENSE = 0  # y = x @ weight + bias + other, then ReLU if `relu`
    LAYER_NORM = 1
    BATCH_NORM = 2
    LSTM_CELL = 3  # x holds the four gates, `other` the last cell state; y is the hidden state, `extra` the cell state
    EMBED = 4  # y = weight[x]
    STANDARDISE = 5  # y = clip((x − bias) · weight, ±factor)
    SCALE_GRADIENT = 6  # y = x; the gradient is multiplied by `factor`
    SUBTRACT = 7  # y = x − other; only x gets a gradient, multiplied by `factor`


ABSENT = 2**60  # an offset past any end, so that slicing from it gives an empty array
NORM_EPSILON = 1e-5  # torch's

# `x`, `y`, `other` and `extra` are offsets into the activations; `weight` and `bias` into the weights. `other` has
# y's shape and stride. Gradients live at the same offsets in arrays of their own.
_OFFSETS = ("x", "y", "other", "extra", "weight", "bias", "transposed")
_SIZES = ("kind", "rows", "x_width", "x_stride", "y_width", "y_stride", "relu", "learns", "x_learns")
OP = np.dtype([*((name, np.int64) for name in _OFFSETS + _SIZES), ("factor", np.float32)], align=True)
