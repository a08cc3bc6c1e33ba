"""The terms of `loss.py` as kernels. Each returns its term, and writes the gradient of `gain` times it.

A place is a block's (offset, stride, width). `shares` [rows] is each row's part in the mean, with its mask.
"""

import math

import numpy as np

from lzero_ext.kernels.jit import as_float, kernel_inline, kernel_part
from lzero_ext.kernels.simd import LANES, exp, first, load, splat, store, total
from lzero_ext.model.support import Bins, largest_logit, locate

Place = tuple[int, int, int]
_SMALLEST_NORM = 1e-8  # as in torch's cosine_similarity


@kernel_inline
def _softmax_into(data: np.ndarray, d_data: np.ndarray, at: int, width: int, gain: float) -> float:
    """Write gain · softmax(logits) as the gradient, and return log Σ exp(logits)."""
    peak, sums = largest_logit(data, at, width), splat(0.0)
    for j in range(0, width, LANES):
        powers = first(width - j, exp(load(data, at + j) - peak), 0.0)
        store(d_data, at + j, powers)
        sums += powers
    mass = total(sums)
    for j in range(0, width, LANES):
        store(d_data, at + j, load(d_data, at + j) * (gain / mass))
    return peak + math.log(mass)


@kernel_part
def policy_term(
    data: np.ndarray, d_data: np.ndarray, place: Place, targets: np.ndarray, shares: np.ndarray, gain: float
) -> float:
    """Cross-entropy against targets [rows, A]."""
    offset, stride, width = place
    term = 0.0
    for row in range(len(shares)):
        at, mass = offset + row * stride, 0.0
        for a in range(width):
            mass += targets[row, a]
        log_mass = _softmax_into(data, d_data, at, width, gain * shares[row] * mass)
        for a in range(width):
            term += shares[row] * targets[row, a] * (log_mass - data[at + a])
            d_data[at + a] -= gain * shares[row] * targets[row, a]
    return term


@kernel_part
def scalar_term(
    data: np.ndarray,
    d_data: np.ndarray,
    place: Place,
    targets: np.ndarray,
    bins: Bins,
    shares: np.ndarray,
    gain: float,
) -> float:
    """Cross-entropy against the two-hot of targets [rows]."""
    offset, stride, width = place
    term = 0.0
    for row in range(len(shares)):
        low, upper = locate(bins, width, as_float(targets[row]))
        at, row_gain = offset + row * stride, gain * shares[row]
        log_mass = _softmax_into(data, d_data, at, width, row_gain)
        term += shares[row] * (log_mass - (1 - upper) * data[at + low] - upper * data[at + low + 1])
        d_data[at + low] -= row_gain * (1 - upper)
        d_data[at + low + 1] -= row_gain * upper
    return term


@kernel_part
def consistency_term(
    data: np.ndarray, d_data: np.ndarray, place: Place, target_offset: int, shares: np.ndarray, gain: float
) -> float:
    """−cos(prediction, target), with no gradient for the target."""
    offset, stride, width = place
    term = 0.0
    for row in range(len(shares)):
        at, target_at = offset + row * stride, target_offset + row * stride
        dots, squares, target_squares = splat(0.0), splat(0.0), splat(0.0)
        for j in range(0, width, LANES):
            x, y = load(data, at + j), load(data, target_at + j)
            dots += x * y
            squares += x * x
            target_squares += y * y
        norm = max(math.sqrt(total(squares)), _SMALLEST_NORM)
        norms = norm * max(math.sqrt(total(target_squares)), _SMALLEST_NORM)
        cosine = total(dots) / norms
        term -= shares[row] * cosine
        along, across = gain * shares[row] * cosine / (norm * norm), gain * shares[row] / norms
        for j in range(0, width, LANES):
            store(d_data, at + j, load(data, at + j) * along - load(data, target_at + j) * across)
    return term
