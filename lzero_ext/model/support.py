"""Scalars as distributions over bins that are evenly spaced after h(x) = sign(x)(√(|x|+1) − 1) + εx."""

import math
from typing import NamedTuple

import numpy as np
import torch

from lzero_ext.config.settings import ModelSettings
from lzero_ext.kernels.jit import kernel_inline
from lzero_ext.kernels.simd import LANES, exp, first, lane_numbers, largest, load, maximum, splat, total

EPSILON = 0.001


def squash(x: torch.Tensor) -> torch.Tensor:
    """h(x)"""
    return x / (torch.sqrt(x.abs() + 1) + 1) + EPSILON * x


def unsquash(y: torch.Tensor) -> torch.Tensor:
    """h⁻¹(y), arranged so that float32 subtracts no near-equal numbers. u = √(|x|+1) − 1."""
    u = 2 * y.abs() / (1 + 2 * EPSILON + torch.sqrt((1 + 2 * EPSILON) ** 2 + 4 * EPSILON * y.abs()))
    return torch.sign(y) * u * (u + 2)


class Support(NamedTuple):
    """`size` bins from −`scale` to `scale`, after h."""

    scale: float
    size: int

    @property
    def limit(self) -> float:
        """The largest scalar that can be represented."""
        return float(unsquash(torch.tensor(self.scale)))

    def encode(self, x: torch.Tensor) -> torch.Tensor:
        """[...] to two-hot [..., size]. A scalar past the limit lands on the edge."""
        position = (squash(x).clamp(-self.scale, self.scale) / self.scale + 1) * ((self.size - 1) / 2)
        return (1 - (position.unsqueeze(-1) - torch.arange(self.size, device=x.device)).abs()).clamp(min=0)

    def decode(self, logits: torch.Tensor) -> torch.Tensor:
        """[..., size] to [...]"""
        centres = torch.linspace(-self.scale, self.scale, self.size, device=logits.device)
        return unsquash((logits.float().softmax(-1) * centres).sum(-1))


def value_support(settings: ModelSettings) -> Support:
    return Support(settings.support_scale, settings.value_support_size)


def reward_support(settings: ModelSettings) -> Support:
    return Support(settings.reward_support_scale or settings.support_scale, settings.reward_support_size)


@kernel_inline
def bin_position(x: float, scale: float, size: int) -> float:
    """Compiled `Support.encode`: where x falls, from 0 to size − 1."""
    squashed = x / (math.sqrt(abs(x) + 1) + 1) + EPSILON * x
    return (min(max(squashed / scale, -1.0), 1.0) + 1) * (size - 1) / 2


@kernel_inline
def largest_logit(data: np.ndarray, at: int, size: int) -> float:
    peak = splat(-np.inf)
    for j in range(0, size, LANES):
        peak = maximum(peak, first(size - j, load(data, at + j), -np.inf))
    return largest(peak)


@kernel_inline
def decode_rows(data: np.ndarray, place: tuple[int, int, int], rows: int, scale: float, out: np.ndarray) -> None:
    """Compiled `Support.decode`, for the logits at place = (offset, stride, size)."""
    offset, stride, size = place
    middle = np.float32((size - 1) / 2)
    # Three short sweeps overlap better in the CPU than one long chain for each row.
    for row in range(rows):
        out[row] = largest_logit(data, offset + row * stride, size)
    for row in range(rows):
        mass, moment = splat(0.0), splat(0.0)
        for j in range(0, size, LANES):
            weight = first(size - j, exp(load(data, offset + row * stride + j) - out[row]), 0.0)
            mass += weight
            moment += weight * (lane_numbers() + (np.float32(j) - middle))
        out[row] = total(moment) / total(mass)
    for row in range(rows):
        y = abs(out[row]) * (scale / middle)
        u = 2 * y / (1 + 2 * EPSILON + math.sqrt((1 + 2 * EPSILON) ** 2 + 4 * EPSILON * y))
        out[row] = math.copysign(u * (u + 2), out[row])
