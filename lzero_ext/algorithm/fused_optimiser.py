"""Gradient clipping and torch's SGD, Adam and AdamW, in one sweep over the flat weights."""

import math
from typing import NamedTuple

import numpy as np

from lzero_ext.algorithm.update_result import ADAM_BETA2, ADAM_EPSILON
from lzero_ext.fast.jit import kernel
from lzero_ext.fast.simd import LANES, load, splat, sqrt, store, total, where_less

KINDS = ("SGD", "Adam", "AdamW")
_SGD, _ADAM, _ADAMW = range(3)


class OptimiserRule(NamedTuple):
    kind: int  # an index into KINDS
    momentum: float
    weight_decay: float
    max_norm: float


@kernel
def optimise(
    rule: OptimiserRule,
    weights: np.ndarray,
    gradients: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    learning_rate: float,
    step: int,
) -> float:
    """Take step number `step`, unless the gradient is not finite. Returns its norm before clipping."""
    squares = 0.0
    for block in range(0, len(first), 4096):
        sums = splat(0.0)
        for j in range(block, min(block + 4096, len(first)), LANES):
            sums += load(gradients, j) * load(gradients, j)
        squares += total(sums)
    norm = math.sqrt(squares)
    if not math.isfinite(norm):
        return norm
    shrink = min(1.0, rule.max_norm / (norm + 1e-6))
    coupled, decoupled = (0.0, rule.weight_decay) if rule.kind == _ADAMW else (rule.weight_decay, 0.0)
    step_size = learning_rate / (1 - rule.momentum**step)
    unbias = 1 / math.sqrt(1 - ADAM_BETA2**step)
    for j in range(0, len(first), LANES):
        weight = load(weights, j)
        gradient = load(gradients, j) * shrink + weight * coupled
        mean = load(first, j) * rule.momentum + gradient * (1.0 if rule.kind == _SGD else 1 - rule.momentum)
        # An idle unit's moments would decay into subnormal numbers, which some CPUs are very slow at.
        store(first, j, where_less(mean * mean, 1e-36, 0.0, mean))
        if rule.kind == _SGD:
            store(weights, j, weight - mean * learning_rate)
        else:
            power = load(second, j) * ADAM_BETA2 + gradient * gradient * (1 - ADAM_BETA2)
            store(second, j, where_less(power, 1e-36, 0.0, power))
            change = mean * step_size / (sqrt(power) * unbias + ADAM_EPSILON)
            store(weights, j, weight * (1 - learning_rate * decoupled) - change)
    return norm
