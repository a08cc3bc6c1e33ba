"""Scalars as distributions over bins that are evenly spaced after h(x) = sign(x)(√(|x|+1) − 1) + εx."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from lzero_ext.config.settings import ModelSettings
from lzero_ext.fast.jit import kernel_inline
from lzero_ext.fast.simd import LANES, exp, first, largest, load, maximum, padded, splat, total, where_less

EPSILON = 0.001


def squash(x: torch.Tensor) -> torch.Tensor:
    """h(x)"""
    return x / (torch.sqrt(x.abs() + 1) + 1) + EPSILON * x


def unsquash(y: torch.Tensor) -> torch.Tensor:
    """h⁻¹(y), arranged so that float32 subtracts no near-equal numbers. u = √(|x|+1) − 1."""
    u = 2 * y.abs() / (1 + 2 * EPSILON + torch.sqrt((1 + 2 * EPSILON) ** 2 + 4 * EPSILON * y.abs()))
    return torch.sign(y) * u * (u + 2)


class Bins(NamedTuple):
    """A support as kernels take it."""

    centres: np.ndarray  # padded to whole vectors
    after_h: bool
    limit: float
    spread: np.ndarray  # flat [size, padded size]: the target that each bin's own centre gets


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
        spread, padding = _spread(centres.numpy(), smoothing), (0, padded(size) - size)
        self.bins = Bins(
            np.pad(centres.numpy(), padding), after_h, self.limit, np.pad(spread, ((0, 0), padding)).ravel()
        )
        self._centres, self._spread = centres.to(device), torch.from_numpy(spread).to(device) if smoothing else None

    def encode(self, x: torch.Tensor) -> torch.Tensor:
        """[...] to two-hot [..., size]. A scalar past the limit lands on the edge."""
        x = (squash(x) if self.bins.after_h else x).unsqueeze(-1)
        passed = ((x - self._centres[:-1]) / self._centres.diff()).clamp(0, 1)  # how much of each gap lies below x
        two_hot = functional.pad(passed, (1, 0), value=1) - functional.pad(passed, (0, 1))
        with torch.autocast("cuda", enabled=False):
            return two_hot if self._spread is None else two_hot @ self._spread

    def decode(self, logits: torch.Tensor) -> torch.Tensor:
        """[..., size] to [...]"""
        mean = (logits.float().softmax(-1) * self._centres).sum(-1)
        return unsquash(mean) if self.bins.after_h else mean


def _spread(centres: np.ndarray, rounds: int) -> np.ndarray:
    gaps, spread = np.diff(centres), np.eye(len(centres), dtype=np.float32)
    upwards = gaps[:-1] / (gaps[:-1] + gaps[1:])
    for _ in range(rounds):
        leaving = spread[:, 1:-1] / 2  # the outermost bins keep theirs
        spread[:, 1:-1] -= leaving
        spread[:, 2:] += leaving * upwards
        spread[:, :-2] += leaving * (1 - upwards)
    return spread


class Supports(NamedTuple):
    value: Support
    reward: Support


def supports_of(settings: ModelSettings, device: torch.device | str = "cpu", smoothing: int = 0) -> Supports:
    reward_scale, after_h = settings.reward_support_scale or settings.support_scale, not settings.unbiased_support
    return Supports(
        Support(settings.support_scale, settings.value_support_size, after_h, device, smoothing),
        Support(reward_scale, settings.reward_support_size, after_h, device, smoothing),
    )


@kernel_inline
def locate(bins: Bins, size: int, x: float) -> tuple[int, float]:
    """Compiled `Support.encode`: the lower of x's two bins, and the upper one's weight."""
    if bins.after_h:
        x = x / (math.sqrt(abs(x) + 1) + 1) + EPSILON * x
    passed = splat(0.0)
    for j in range(0, size, LANES):
        passed += first(size - j, where_less(load(bins.centres, j), x, 1.0, 0.0), 0.0)
    low = min(max(int(total(passed)) - 1, 0), size - 2)
    return low, min(max((x - bins.centres[low]) / (bins.centres[low + 1] - bins.centres[low]), 0.0), 1.0)


@kernel_inline
def largest_logit(data: np.ndarray, at: int, size: int) -> float:
    peak = splat(-np.inf)
    for j in range(0, size, LANES):
        peak = maximum(peak, first(size - j, load(data, at + j), -np.inf))
    return largest(peak)


@kernel_inline
def decode_rows(data: np.ndarray, place: tuple[int, int, int], rows: int, bins: Bins, out: np.ndarray) -> None:
    """Compiled `Support.decode`, for the logits at place = (offset, stride, size)."""
    offset, stride, size = place
    # Short sweeps overlap better in the CPU than one long chain for each row.
    for row in range(rows):
        out[row] = largest_logit(data, offset + row * stride, size)
    for row in range(rows):
        mass, moment = splat(0.0), splat(0.0)
        for j in range(0, size, LANES):
            weight = first(size - j, exp(load(data, offset + row * stride + j) - out[row]), 0.0)
            mass += weight
            moment += weight * load(bins.centres, j)
        out[row] = total(moment) / total(mass)
    for row in range(rows if bins.after_h else 0):
        y = abs(out[row])
        u = 2 * y / (1 + 2 * EPSILON + math.sqrt((1 + 2 * EPSILON) ** 2 + 4 * EPSILON * y))
        out[row] = math.copysign(u * (u + 2), out[row])
