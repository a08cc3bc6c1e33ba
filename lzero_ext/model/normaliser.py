"""Running statistics that bring observations of any scale to the same one."""

import math

import numpy as np
import torch
from torch import nn

from lzero_ext.errors import ConfigError
from lzero_ext.fast.jit import kernel

CLIP = 10.0
_COUNT, _MEAN, _SQUARES, _LOW, _HIGH = range(5)


class Normaliser(nn.Module):
    """Standardises each input. Does nothing before it has seen data, and hides inputs that have never varied."""

    statistics: torch.Tensor
    mean: torch.Tensor
    inverse_std: torch.Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("statistics", torch.zeros(5, size, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("inverse_std", torch.ones(size))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        flat = (observations.flatten(1) - self.mean).mul_(self.inverse_std)
        return flat.clamp_(-CLIP, CLIP).view_as(observations)

    def update(self, observations: np.ndarray) -> None:
        """Take in observations [B, size]."""
        observations = np.asarray(observations)
        if observations.dtype.kind not in "biuf" or observations.shape[1:] != self.mean.shape:
            raise ConfigError(f"Expected observations of shape (any, {len(self.mean)}), but got {observations.shape}.")
        if observations.dtype != np.uint8:
            observations = observations.astype(np.float32, copy=False)
            if not np.isfinite(observations).all():
                raise ConfigError("The observation holds a NaN or an infinite value.")
        if not len(observations):
            return
        buffers = (self.statistics, self.mean, self.inverse_std)
        on_host = [buffer.cpu() for buffer in buffers]
        self._take_in(observations, *(buffer.numpy() for buffer in on_host))
        if not self.mean.is_cpu:
            for buffer, updated in zip(buffers, on_host, strict=True):
                buffer.copy_(updated)

    def _take_in(self, values: np.ndarray, statistics: np.ndarray, mean: np.ndarray, inverse_std: np.ndarray) -> None:
        _accumulate(values, statistics, mean, inverse_std)


class ImageNormaliser(Normaliser):
    """Each pixel loses its own mean, so that what moves stands out from the background.

    A channel's pixels share one scale, so that a thing looks the same wherever it is. With `quiets_crowds`, a
    channel of flags is as much quieter as it holds more things than the emptiest one. The pattern of a crowd seldom
    comes twice, so a network that heeds it as much as a lone thing learns each episode by heart.
    """

    def __init__(self, shape: tuple[int, int, int, int], quiets_crowds: bool = False) -> None:
        super().__init__(math.prod(shape))
        self._quiets_crowds = quiets_crowds
        self._shape = shape[0], shape[1] * shape[2], shape[3]

    def _take_in(self, values: np.ndarray, statistics: np.ndarray, mean: np.ndarray, inverse_std: np.ndarray) -> None:
        _accumulate(values, statistics, mean, inverse_std)
        count, means, squares, low, high = statistics.reshape(5, *self._shape)
        std = np.maximum(np.sqrt(squares.mean(1) / count[:, 0]), (high - low).max(1) / CLIP)
        # Only values that are all 0 or the highest have this much variance.
        if self._quiets_crowds and std.any() and np.allclose(squares / count, means * (high.max() - means)):
            things = np.maximum(means.sum(1) / high.max(), 1)
            std *= things / things[std > 0].min()
        inverse_std.reshape(self._shape)[:] = np.divide(1, std, out=np.zeros_like(std), where=std > 1e-37)[:, None]


@kernel
def _accumulate(observations: np.ndarray, statistics: np.ndarray, mean: np.ndarray, inverse_std: np.ndarray) -> None:
    """Welford's method."""
    for j in range(observations.shape[1]):
        column = statistics[:, j]
        for row in range(len(observations)):
            x = np.float64(observations[row, j])
            column[_LOW] = min(column[_LOW], x) if column[_COUNT] else x
            column[_HIGH] = max(column[_HIGH], x) if column[_COUNT] else x
            column[_COUNT] += 1
            gap = x - column[_MEAN]
            column[_MEAN] += gap / column[_COUNT]
            column[_SQUARES] += gap * (x - column[_MEAN])
        # The floor keeps a rarely set flag within the clip. Being a share of the range, it suits any unit.
        std = max(math.sqrt(column[_SQUARES] / column[_COUNT]), (column[_HIGH] - column[_LOW]) / CLIP)
        mean[j] = column[_MEAN]
        inverse_std[j] = 1 / std if std > 1e-37 else 0.0
