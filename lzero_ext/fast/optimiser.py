"""Gradient clipping and torch's SGD, Adam and AdamW, in one sweep over flat weights."""

import math
from typing import NamedTuple

import numpy as np

from lzero_ext.fast.jit import kernel
from lzero_ext.fast.lanes import LANES
from lzero_ext.fast.simd import load, place_of, splat, sqrt, store, total, zero_if_less

ADAM_BETA2, ADAM_EPSILON = 0.999, 1e-8
KINDS = ("SGD", "Adam", "AdamW")
_SGD, _ADAM, _ADAMW = range(3)


class OptimiserRule(NamedTuple):
    kind: int  # an index into KINDS
    momentum: float
    weight_decay: float
    max_norm: float


@kernel
def optimise(
    rule: OptimiserRule, flat: np.ndarray, work: np.ndarray, spans: np.ndarray, learning_rate: float, step: int
) -> float:
    """Take step number `step` within `spans` [n, 2], unless the gradient is not finite. Returns its norm, unclipped.

    `work` [3, size] holds the gradient and the two moments.
    """
    weights, gradients, first, second = place_of(flat), place_of(work[0]), place_of(work[1]), place_of(work[2])
    squares = 0.0
    for span in range(len(spans)):
        sums = splat(0.0)
        for j in range(spans[span, 0], spans[span, 1], LANES):
            sums += load(gradients + j) * load(gradients + j)
        squares += total(sums)
    norm = math.sqrt(squares)
    if not math.isfinite(norm):
        return norm
    shrink = min(1.0, rule.max_norm / (norm + 1e-6))
    coupled, decoupled = (0.0, rule.weight_decay) if rule.kind == _ADAMW else (rule.weight_decay, 0.0)
    step_size = learning_rate / (1 - rule.momentum**step)
    unbias = 1 / math.sqrt(1 - ADAM_BETA2**step)
    for span in range(len(spans)):
        for j in range(spans[span, 0], spans[span, 1], LANES):
            weight = load(weights + j)
            gradient = load(gradients + j) * shrink + weight * coupled
            mean = load(first + j) * rule.momentum + gradient * (1.0 if rule.kind == _SGD else 1 - rule.momentum)
            # An idle unit's moments would decay into subnormal numbers, which some CPUs are very slow at.
            store(first + j, zero_if_less(mean * mean, 1e-36, mean), LANES)
            if rule.kind == _SGD:
                store(weights + j, weight - mean * learning_rate, LANES)
            else:
                power = load(second + j) * ADAM_BETA2 + gradient * gradient * (1 - ADAM_BETA2)
                store(second + j, zero_if_less(power, 1e-36, power), LANES)
                change = mean * step_size / (sqrt(power) * unbias + ADAM_EPSILON)
                store(weights + j, weight * (1 - learning_rate * decoupled) - change, LANES)
    return norm
