"""What an update reports."""

import numpy as np
import torch

# Those that every update has. `clipped` counts targets past a support. Further terms of the loss come after them.
METRICS: tuple[str, ...] = (
    *("total_loss", "policy_loss", "value_loss", "value_prefix_loss", "consistency_loss"),
    *("grad_norm", "clipped", "motion_loss"),
)


class UpdateResult:
    """On CUDA the numbers arrive later, and reading them waits for that update alone."""

    def __init__(self, names: tuple[str, ...], numbers: torch.Tensor | np.ndarray) -> None:
        """`numbers` holds the metrics of those names, then one priority for each row."""
        self.names, self._arrival = names, None
        if isinstance(numbers, torch.Tensor) and numbers.is_cuda:
            numbers = torch.empty(numbers.shape, dtype=numbers.dtype, pin_memory=True).copy_(numbers, non_blocking=True)
            self._arrival = torch.cuda.current_stream().record_event()
        self._numbers = numbers

    @property
    def metrics(self) -> np.ndarray:
        return self._read()[: len(self.names)]

    @property
    def by_name(self) -> dict[str, float]:
        return dict(zip(self.names, self.metrics.tolist(), strict=True))

    @property
    def priorities(self) -> np.ndarray:
        """[B] |value − target| at each unroll's first step."""
        return self._read()[len(self.names) :]

    def _read(self) -> np.ndarray:
        if self._arrival:
            self._arrival.synchronize()
        return np.asarray(self._numbers)
