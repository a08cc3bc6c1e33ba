"""Scalars as distributions over bins that are evenly spaced after h(x) = sign(x)(√(|x|+1) − 1) + εx."""

from typing import NamedTuple

import torch
from torch.nn import functional

from lzero_ext.config.settings import ModelSettings

EPSILON = 0.001
_MOST_BINS_FOR_MATRIX = 256  # smoothing is faster as one product, whose cost is the square of the bins


def squash(x: torch.Tensor) -> torch.Tensor:
    """h(x)"""
    return x / (torch.sqrt(x.abs() + 1) + 1) + EPSILON * x


def unsquash(y: torch.Tensor) -> torch.Tensor:
    """h⁻¹(y), arranged so that float32 subtracts no near-equal numbers. u = √(|x|+1) − 1."""
    u = 2 * y.abs() / (1 + 2 * EPSILON + torch.sqrt((1 + 2 * EPSILON) ** 2 + 4 * EPSILON * y.abs()))
    return torch.sign(y) * u * (u + 2)


class Support:
    """`size` bins from −`scale` to `scale` after h.

    With `after_h`, as in the paper, two-hot weights and means are also taken after h. The mean of an uncertain scalar
    then comes out too near zero. Otherwise they are taken on the scalar itself, and the mean is unbiased.

    A softmax fits plain two-hot targets as a staircase, which distorts the small differences that the search compares.
    Each round of `smoothing` hands half of every bin's weight to its neighbours, in shares that keep the mean.
    """

    def __init__(
        self, scale: float, size: int, after_h: bool, device: torch.device | str = "cpu", smoothing: int = 0
    ) -> None:
        grid = torch.linspace(-scale, scale, size, dtype=torch.float64)
        centres = (grid if after_h else unsquash(grid)).float()
        self.limit = float(unsquash(grid[-1]))  # the largest scalar that can be represented
        self._after_h, self._centres = after_h, centres.to(device)
        # A bin's weight rises from the centre below and falls to the one above. The outermost fall no further out.
        slopes = 1 / centres.diff()
        self._rise, self._fall = (functional.pad(slopes, side).to(device) for side in ((1, 0), (0, 1)))
        gaps = centres.diff()
        self._rounds, self._upwards = smoothing, (gaps[:-1] / (gaps[:-1] + gaps[1:])).to(device)
        is_small = smoothing and size <= _MOST_BINS_FOR_MATRIX
        self._spread = self._smoothed(torch.eye(size, dtype=torch.float32, device=device)) if is_small else None

    def encode(self, x: torch.Tensor) -> torch.Tensor:
        """[...] to two-hot [..., size]. A scalar past the limit lands on the edge."""
        past = (squash(x) if self._after_h else x).unsqueeze(-1) - self._centres
        two_hot = (1 + torch.minimum(past * self._rise, past * -self._fall)).relu()
        with torch.autocast("cuda", enabled=False):
            return self._smoothed(two_hot) if self._spread is None else two_hot @ self._spread

    def decode(self, logits: torch.Tensor) -> torch.Tensor:
        """[..., size] to [...]"""
        mean = (logits.float().softmax(-1) * self._centres).sum(-1)
        return unsquash(mean) if self._after_h else mean

    def _smoothed(self, weights: torch.Tensor) -> torch.Tensor:
        for _ in range(self._rounds):
            first, leaving, last = (
                weights[..., :1],
                weights[..., 1:-1] / 2,
                weights[..., -1:],
            )  # the outermost keep theirs
            none = torch.zeros_like(weights[..., :2])
            up, down = [none, leaving * self._upwards], [leaving * (1 - self._upwards), none]
            weights = torch.cat([first, leaving, last], -1) + torch.cat(up, -1) + torch.cat(down, -1)
        return weights


class Supports(NamedTuple):
    value: Support
    reward: Support


def supports_of(settings: ModelSettings, device: torch.device | str = "cpu", smoothing: int = 0) -> Supports:
    reward_scale, after_h = settings.reward_support_scale or settings.support_scale, not settings.unbiased_support
    return Supports(
        Support(settings.support_scale, settings.value_support_size, after_h, device, smoothing),
        Support(reward_scale, settings.reward_support_size, after_h, device, smoothing),
    )
