"""A recurrent state over an episode's observations and actions: the latest ones, and running means of all.

The recurrence has no weights, and the network learns only to read it (as with memory traces, arXiv 2503.15200). So a
stored state never goes stale, no batch needs a burn-in, and to all other code it is a part of the observation.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy
import torch
from torch import nn

from lzero_ext.config.settings import Image, ModelSettings
from lzero_ext.model.actions import Listed, actions_of, trends

EXACT_STEPS = 16
_TRACE_STEPS = (4, 16, 64, 256)  # that each running mean spans
_MOST_NUMBERS, _MOST_PIXELS = 127, 61  # primes, so that folding lines up with no row of an image or a table
_FIRST_LOUDNESS, _GATE_SPEED = 0.15, 3.0  # the second makes the gate learn faster than the other weights
_TRACE_NOISE = 0.3  # in standard deviations
_TRENDS = 7  # that a choice is kept as. They tell up to 8 choices apart exactly


class Memory:
    """A state is [B, rows, width]. Each row is a step: the observation, and then the action that was taken there.

    The methods that take `xp` work in NumPy and in torch.
    """

    rows = EXACT_STEPS + len(_TRACE_STEPS)

    def __init__(self, images: Sequence[Image], size: int, actions: Listed) -> None:
        """`size` counts all the numbers of an observation, its images' too."""
        self.images, self._pixels, self._is_listed = images, sum(x.size for x in images), not actions.vector_size
        numbers = size - self._pixels
        self._signs = _signs(self._pixels), _signs(numbers)
        self._codes = _action_codes(actions)
        self.seen_width = min(self._pixels, _MOST_PIXELS) + min(numbers, _MOST_NUMBERS)
        self.width = self.seen_width + self._codes.shape[1]
        self.size = self.seen_width + self.rows * self.width  # the latest change comes first
        self._rates = 1 / np.array([1] * EXACT_STEPS + [*_TRACE_STEPS], np.float32)[:, None]
        self._sources = [*range(EXACT_STEPS), *[0] * len(_TRACE_STEPS)]

    def seen(self, numbers: Any, xp: Any = np) -> Any:
        """From observations [B, n], with their images first, to what is kept of them."""
        parts = numbers[:, : self._pixels], numbers[:, self._pixels :]
        folded = map(_folded, parts, self._signs, (_MOST_PIXELS, _MOST_NUMBERS), [xp] * 2)
        return _joined(xp, [part for part, signs in zip(folded, self._signs, strict=True) if len(signs)])

    def first(self, seen: Any, xp: Any = np) -> Any:
        """As if the first observation had always been there, with no action."""
        no_action = xp.zeros_like(seen[:, :1]) * _constant(xp, self._codes[:1])
        return _joined(xp, [seen, no_action])[:, None] * xp.ones_like(_constant(xp, self._rates))

    def after(self, state: Any, seen: Any, actions: Any, xp: Any = np) -> Any:
        """Once these actions have been taken at what was `seen`."""
        codes, rates = _constant(xp, self._codes), _constant(xp, self._rates)
        step = _joined(xp, [seen, codes[actions] if self._is_listed else actions @ codes])
        return (1 - rates) * state + rates * _joined(xp, [step[:, None], state])[:, self._sources]

    def read(self, state: Any, seen: Any, xp: Any = np) -> Any:
        """[B, size] for the model, beside the observation that is `seen` now. A speed stands out only as a change."""
        change = seen - state[:, 0, : self.seen_width]
        return _joined(xp, [change, state.reshape(-1, self.rows * self.width)])

    def state_in(self, read: np.ndarray) -> np.ndarray:
        return read[:, self.seen_width :].reshape(-1, self.rows, self.width)

    def loudness(self) -> np.ndarray:
        """[size] how strongly a new model heeds each number. Most are of no use, and together would drown the rest."""
        rows = [(2 + age) ** -0.5 for age in range(EXACT_STEPS)] + [0.5] * len(_TRACE_STEPS)
        return _FIRST_LOUDNESS * np.array([1] * self.seen_width + [*np.repeat(rows, self.width)], np.float32)


class MemoryGate(nn.Module):
    """Scales each of a model's standardised inputs. It learns which of the memory's numbers deserve to be heard.

    Training blurs the running means. Exact ones tell the episodes apart, whose returns would then be learnt by heart.
    """

    first: torch.Tensor

    def __init__(self, memory: Memory, inputs: int, stack: int) -> None:
        super().__init__()
        frames = torch.ones(stack, inputs // stack)
        frames[:, -memory.size :] = 0  # an older frame's memory says nothing more
        frames[-1, -memory.size :] = torch.from_numpy(memory.loudness())
        self._traces = len(_TRACE_STEPS) * memory.width  # the last of the inputs
        self.register_buffer("first", frames.flatten(), persistent=False)
        self.log_gain = nn.Parameter(torch.zeros(inputs))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        numbers = inputs.flatten(1)
        if self.training:
            noise = torch.randn(len(inputs), self._traces, dtype=torch.float32, device=inputs.device)
            numbers = torch.cat([numbers[:, : -self._traces], numbers[:, -self._traces :] + _TRACE_NOISE * noise], 1)
        return (numbers * (self.first * (_GATE_SPEED * self.log_gain).exp())).view_as(inputs)

    def fit_first_layer(self, weight: torch.Tensor) -> None:
        """Its weights start as large as for the inputs that are really heard."""
        weight.data *= (len(self.first) / self.first.square().sum()).sqrt()


def memory_size(settings: ModelSettings) -> int:
    return memory.size if (memory := memory_of(settings)) else 0


def memory_of(settings: ModelSettings) -> Memory | None:
    size = int(np.prod(settings.observation_shape or 0))
    return Memory(settings.images or (), size, actions_of(settings)) if settings.memory else None


def _signs(count: int) -> np.ndarray:
    """As good as random, and the same in every version of NumPy."""
    mixed = np.arange(count, dtype=np.uint64) ** 3 * np.uint64(0x9E3779B97F4A7C15)
    return np.where(mixed >> np.uint64(63), -1, 1).astype(np.float32)


def _folded(numbers: Any, signs: np.ndarray, most: int, xp: Any) -> Any:
    """Too many numbers are added up in `most` signed sums (a count sketch), in which any change still shows."""
    if len(signs) <= most:
        return numbers
    padded = _joined(xp, [numbers * _constant(xp, signs), xp.zeros_like(numbers[:, : -len(signs) % most])])
    return padded.reshape(-1, math.ceil(len(signs) / most), most).sum(1)


def _action_codes(actions: Listed) -> np.ndarray:
    """[F, n]. An amount is kept as it is. A choice may be a quantity, whose trends then say more than its one-hot."""
    blocks = [trends(stop - start, _TRENDS) for start, stop in itertools.pairwise(actions.parts.tolist())]
    return scipy.linalg.block_diag(*blocks, np.eye(actions.amount_count)).astype(np.float32)


def _constant(xp: Any, values: np.ndarray) -> Any:
    return values if xp is np else torch.from_numpy(values)


def _joined(xp: Any, parts: list[Any]) -> Any:
    return (np.concatenate if xp is np else torch.cat)(parts, 1)
