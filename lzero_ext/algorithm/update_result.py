"""What an update reports, and the optimiser state that both kinds of update share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

METRICS = (
    *("total_loss", "policy_loss", "value_loss", "value_prefix_loss", "consistency_loss"),
    *("grad_norm", "clipped", "motion_loss"),
)
DYNAMICS_GRADIENT_SCALE = 0.5
ADAM_BETA2, ADAM_EPSILON = 0.999, 1e-8

GradientHook = Callable[[list[torch.Tensor]], None]  # changes them in place, before they are clipped


class UpdateResult:
    """On CUDA the numbers arrive later, and reading them waits for that update alone."""

    def __init__(self, numbers: torch.Tensor | np.ndarray) -> None:
        """`numbers` holds the METRICS, then one priority for each row. `clipped` counts targets past a support."""
        self._arrival = None
        if isinstance(numbers, torch.Tensor) and numbers.is_cuda:
            numbers = torch.empty(numbers.shape, pin_memory=True).copy_(numbers, non_blocking=True)
            self._arrival = torch.cuda.current_stream().record_event()
        self._numbers = numbers

    @property
    def metrics(self) -> np.ndarray:
        return self._read()[: len(METRICS)]

    @property
    def by_name(self) -> dict[str, float]:
        return dict(zip(METRICS, self.metrics.tolist(), strict=True))

    @property
    def priorities(self) -> np.ndarray:
        """[B] |value − target| at each unroll's first step."""
        return self._read()[len(METRICS) :]

    def _read(self) -> np.ndarray:
        if self._arrival:
            self._arrival.synchronize()
        return np.asarray(self._numbers)


class OptimiserState(NamedTuple):
    """By parameter name. SGD keeps its momentum in `first`."""

    steps: int
    first: dict[str, torch.Tensor]
    second: dict[str, torch.Tensor]
