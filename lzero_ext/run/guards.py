"""Ends a run whose numbers have gone wrong, before anything is saved."""

import math
from collections.abc import Mapping

from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.errors import DivergenceError

# Normalisation layers can keep a ruined model finite. A cross-entropy starts near 4, and a healthy one stays below 100.
LARGEST_CROSS_ENTROPY = 1e4


def require_sound_losses(step: int, update: int, metrics: Mapping[str, float]) -> None:
    for name in ("total_loss", "grad_norm"):
        if not math.isfinite(metrics[name]):
            raise _diverged(step, update, name, metrics[name])
    for name in ("value_loss", "value_prefix_loss"):
        if metrics[name] > LARGEST_CROSS_ENTROPY:
            raise _diverged(step, update, name, metrics[name])


def require_finite_weights(step: int, policy: EfficientZero) -> None:
    total = sum(float(weight.detach().sum()) for weight in policy.network.model.parameters())
    if not math.isfinite(total):
        raise _diverged(step, policy.learner.updates, "the sum of the weights", total)


def _diverged(step: int, update: int, name: str, value: float) -> DivergenceError:
    return DivergenceError(
        f"Training diverged at step {step}, update {update}: {name} is {value:.3g}. "
        "The last save is intact. Resume from it with a lower policy.learning_rate."
    )
