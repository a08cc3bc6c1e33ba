"""The terms of `loss.py` as kernels. Each returns its term, and writes the gradient of `gain` times it.

A place is a block's (offset, stride, width). `shares` [rows] is each row's part in the mean, with its mask.
"""

import math
from typing import NamedTuple

import numpy as np

from lzero_ext.fast.jit import as_float, kernel_inline, kernel_part
from lzero_ext.fast.simd import LANES, exp, first, load, splat, store, total
from lzero_ext.model.actions import MEAN_LIMIT, gaussian
from lzero_ext.model.support import Bins, largest_logit, locate

Place = tuple[int, int, int]
_SMALLEST_NORM = 1e-8  # as in torch's cosine_similarity


class PolicyRule(NamedTuple):
    parts: np.ndarray  # those of the kind of action
    entropy_weight: float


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
    data: np.ndarray,
    d_data: np.ndarray,
    place: Place,
    targets: np.ndarray,
    rule: PolicyRule,
    shares: np.ndarray,
    gain: float,
) -> float:
    """`policy_loss` of the kind of action, against targets [rows, P]."""
    offset, stride, _ = place
    term = 0.0
    for row in range(len(shares)):
        outputs, gradient, row_gain = data[offset + row * stride :], d_data[offset + row * stride :], gain * shares[row]
        if not len(rule.parts):
            term += shares[row] * _gaussian_loss(outputs, gradient, targets[row], rule.entropy_weight, row_gain)
        for part in range(len(rule.parts) - 1):
            start, stop = rule.parts[part], rule.parts[part + 1]
            target = targets[row, start:stop]
            term += shares[row] * _softmax_loss(
                outputs[start:], gradient[start:], target, rule.entropy_weight, row_gain
            )
    return term


@kernel_inline
def _softmax_loss(logits: np.ndarray, gradient: np.ndarray, target: np.ndarray, bonus: float, gain: float) -> float:
    peak, mass, target_mass, loss, entropy = logits[0], 0.0, 0.0, 0.0, 0.0
    for a in range(len(target)):
        peak = max(peak, logits[a])
        target_mass += target[a]
    if target_mass == 0:
        return 0.0
    for a in range(len(target)):
        gradient[a] = math.exp(max(logits[a] - peak, np.float32(-30)))  # clear of slow subnormals
        mass += gradient[a]
    log_mass = peak + math.log(mass)
    for a in range(len(target)):
        loss += target[a] * (log_mass - logits[a])
        entropy += gradient[a] / mass * (log_mass - logits[a])
    for a in range(len(target)):
        p = gradient[a] / mass
        gradient[a] = gain * (p * target_mass - target[a] + bonus * p * (logits[a] - log_mass + entropy))
    return loss - bonus * entropy


@kernel_inline
def _gaussian_loss(outputs: np.ndarray, gradient: np.ndarray, target: np.ndarray, bonus: float, gain: float) -> float:
    size, loss = len(target) // 2, 0.0
    for f in range(size):
        if target[size + f] > 0:
            mean, std = gaussian(outputs[f], outputs[size + f])
            spread = ((target[f] - mean) ** 2 + target[size + f]) / std**2
            loss += (1 - bonus) * math.log(std) + spread / 2
            gradient[f] = gain / size * (mean - target[f]) / std**2 * (1 - (mean / MEAN_LIMIT) ** 2)
            gradient[size + f] = gain / size * (1 - bonus - spread) / std / (1 + math.exp(-outputs[size + f] - 1.0))
    return loss / size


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
    """Cross-entropy against `Support.encode` of targets [rows]."""
    offset, stride, width = place
    term, pitch = 0.0, len(bins.centres)
    for row in range(len(shares)):
        low, upper = locate(bins, width, as_float(targets[row]))
        at, row_gain = offset + row * stride, gain * shares[row]
        log_mass = _softmax_into(data, d_data, at, width, row_gain)
        matches = splat(0.0)
        for j in range(0, width, LANES):
            target = load(bins.spread, low * pitch + j) * (1 - upper) + load(bins.spread, (low + 1) * pitch + j) * upper
            matches += target * load(data, at + j)
            store(d_data, at + j, load(d_data, at + j) - target * row_gain)
        term += shares[row] * (log_mass - total(matches))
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
