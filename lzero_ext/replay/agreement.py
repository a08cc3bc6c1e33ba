"""How well a stored action agrees with the latest search's policy π′. Off-policy correction scales λ by it."""

import math

import numpy as np

from lzero_ext.fast.jit import kernel_inline
from lzero_ext.replay.storage import Storage

_NEAR = 0.3  # continuous actions this far apart, of a range of 2, count as one standard deviation apart at most


@kernel_inline
def agreement(storage: Storage, parts: np.ndarray, index: int) -> float:
    """π′(stored action) / max π′, or 1 where there has been no search. For sampled actions, a mean over the parts."""
    policy, vector = storage.policies[index], storage.vectors[index]
    if not len(parts):
        return _gaussian_agreement(policy, vector)
    total = 0.0
    for part in range(len(parts) - 1):
        peak, chosen = np.float32(0), storage.slots[index].action
        for a in range(parts[part], parts[part + 1]):
            peak = max(peak, policy[a])
            chosen = a if len(vector) and vector[a] else chosen
        total += policy[chosen] / peak if peak > 0 else 1.0
    return total / (len(parts) - 1)


@kernel_inline
def _gaussian_agreement(policy: np.ndarray, action: np.ndarray) -> float:
    """After tanh, since actions that differ only far out before it are the same to the environment."""
    size, total = len(action), 0.0
    for f in range(size):
        mean, std = math.tanh(policy[f]), math.sqrt(policy[size + f])
        width = (math.tanh(policy[f] + std) - math.tanh(policy[f] - std)) / 2
        total += math.exp(-((action[f] - mean) ** 2) / (2 * (width**2 + _NEAR**2))) if std > 0 else 1.0
    return total / size
