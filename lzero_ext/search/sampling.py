"""Gives a node its sampled actions, under a uniform prior, as EfficientZero V2 does (arXiv 2403.00564)."""

import math

import numpy as np

from lzero_ext.fast.jit import kernel_inline, kernel_part
from lzero_ext.model.actions import SAMPLE_LIMIT, gaussian
from lzero_ext.search.tree import Trees


@kernel_inline
def is_sampled(trees: Trees) -> bool:
    return trees.samples.shape[2] > 0


@kernel_inline
def load_noise(samples: np.ndarray, noise: np.ndarray, legal: np.ndarray, root_slots: int) -> None:
    """A choice that is illegal at the root gets noise that it cannot win with."""
    for slot in range(len(samples)):
        for f in range(len(legal)):
            samples[slot, f] = noise[slot * len(legal) + f] if legal[f] or slot >= root_slots else -np.inf


@kernel_part
def open_sampled(edges: np.ndarray, outputs: np.ndarray, parts: np.ndarray, samples: np.ndarray, blind: int) -> None:
    """Turn the noise in samples[:len(edges)] into actions: the policy's, or from slot `blind` on, anyone's."""
    size = samples.shape[1]
    for a in range(len(edges)):
        edges[a].action, edges[a].child, edges[a].logit = a, 0, 0.0
        for part in range(len(parts) - 1):
            _choose(samples[a, parts[part] : parts[part + 1]], outputs[parts[part] :], a < blind)
    first_amount = parts[len(parts) - 1]
    for f in range(first_amount, size):
        mean, std = gaussian(outputs[f], outputs[size + f - first_amount])
        for a in range(len(edges)):
            unsquashed = mean + std * samples[a, f] if a < blind else samples[a, f]
            # An action stays valid even where the network has diverged, which the learner is about to report.
            unsquashed = 0.0 if math.isnan(unsquashed) else min(max(unsquashed, -SAMPLE_LIMIT), SAMPLE_LIMIT)
            samples[a, f] = math.tanh(unsquashed)


@kernel_inline
def _choose(noise: np.ndarray, logits: np.ndarray, use_logits: bool) -> None:
    """Replace Gumbel noise by the one-hot of argmax(logit + noise)."""
    best, best_key = -1, -np.inf
    for j in range(len(noise)):
        key = logits[j] + noise[j] if use_logits else noise[j]
        if noise[j] != -np.inf and (best < 0 or key > best_key):
            best, best_key = j, key
    for j in range(len(noise)):
        noise[j] = j == best
