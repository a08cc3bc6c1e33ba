"""Turns stored frames into what convolutions take: unpacked, standardised and, in training, augmented.

A stored frame is bytes: each image in turn, then the rest of the observation as float32.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from lzero_ext.config.model_settings import LARGEST_GRID
from lzero_ext.config.settings import Image, ModelSettings
from lzero_ext.errors import ConfigError
from lzero_ext.fast.tracing import filled_by, is_traced
from lzero_ext.model.memory import memory_size
from lzero_ext.model.normaliser import ImageNormaliser, Normaliser
from lzero_ext.model.patches import Pair, as_patches, patches_shape, standardised_patches

_PIXELS_PER_SHIFT, _INTENSITY_STD = 24, 0.05  # the paper's: 4 pixels of 96


def vector_size(settings: ModelSettings) -> int:
    """The numbers in one frame that belong to no image. The memory's are the last of them."""
    shape, pixels = settings.observation_shape or 0, sum(image.size for image in settings.images or ())
    return (shape if isinstance(shape, int) else math.prod(shape)) - pixels + memory_size(settings)


def frame_size(settings: ModelSettings) -> int:
    """The length of one stored observation."""
    images = settings.images or ()
    return sum(image.stored_bytes for image in images) + vector_size(settings) * (4 if images else 1)


def float_spans(settings: ModelSettings) -> list[slice]:
    """Where a stack of observations that is stored as bytes holds float32."""
    spans, start, size = [], 0, frame_size(settings)
    for image in settings.images or ():
        spans += [] if image.as_bytes else [(start, start + image.stored_bytes)]
        start += image.stored_bytes
    spans += [(start, size)] * (0 < start < size)
    return [slice(a + i * size, b + i * size) for i in range(settings.frame_stack_num) for a, b in spans]


def is_exported() -> bool:
    """By either of torch's ONNX exporters, which cannot follow our kernels."""
    return torch.jit.is_tracing() or torch.compiler.is_compiling()


def stacked_shape(image: Image, settings: ModelSettings) -> tuple[int, int, int]:
    before, height, width, after = image.shape
    return settings.frame_stack_num * before * after, height, width


class ImageInputs(nn.Module):
    def __init__(self, settings: ModelSettings, augmentation: Sequence[str] = ()) -> None:
        super().__init__()
        self._images, self._stack, self._augmentation = settings.images or (), settings.frame_stack_num, augmentation
        self._frame_size = frame_size(settings)
        self.size = self._stack * (sum(image.size for image in self._images) + vector_size(settings))
        self._ends = np.cumsum([image.stored_bytes for image in self._images]).tolist()
        quiets = bool(settings.sliding_filters) and settings.players == 1  # in a game, every piece counts
        normalisers: list[Normaliser] = [ImageNormaliser(x.shape, quiets and x.is_grid) for x in self._images]
        normalisers += [Normaliser(vector_size(settings))] if vector_size(settings) else []
        self.normalisers = nn.ModuleList(normalisers if settings.normalize_observations else ())

    def forward(self, frames: torch.Tensor) -> tuple[list[torch.Tensor], torch.Tensor]:
        """uint8 [B, stack · frame size] to images, each [B, channels, H, W], and the other numbers [B, n].

        A program or an exported graph cannot read bytes as floats, and gives the numbers themselves.
        """
        return [self.image(frames, index, self.training) for index in range(len(self._images))], self.vector(frames)

    def image(self, frames: torch.Tensor, index: int, augments: bool) -> torch.Tensor:
        planes = self._standardise(index, self._parts(frames)[index]).permute(0, 3, 1, 2)
        if augments and (shifts := self._shifts(len(frames), index, frames.device)) is not None:
            planes = _shifted(planes, shifts)
        return self._flickered(planes) if augments else planes

    def screen(self, frames: torch.Tensor, index: int, patch: int, augments: bool) -> torch.Tensor:
        """One `image`, as `standardised_patches`."""
        shape = self._images[index].shape
        padding = tuple(math.ceil(-side % patch / 2) for side in shape[1:3])
        if not (self.normalisers and frames.is_cpu) or is_exported():
            return as_patches(self.image(frames, index, augments), shape, (patch, patch), padding)
        stacks, normaliser = self._parts(frames)[index].unflatten(0, (-1, self._stack)), self.normalisers[index]
        shifts = self._shifts(len(frames), index, frames.device) if augments else None
        patches = standardised_patches(
            stacks, shape, cast(Normaliser, normaliser), (patch, patch), padding, None, shifts
        )
        return self._flickered(patches) if augments else patches

    def patches(self, frames: torch.Tensor, index: int, patch: Pair, padding: Pair) -> torch.Tensor:
        """For a program: one image of uint8 [B, stack · frame size], as `standardised_patches`."""
        shape, normaliser = self._images[index].shape, cast(Normaliser, self.normalisers[index])

        def cut(stored: torch.Tensor, out: torch.Tensor) -> None:
            part = self._unpack(stored.reshape(-1, self._frame_size))[index]
            standardised_patches(part.unflatten(0, (-1, self._stack)), shape, normaliser, patch, padding, out)

        return filled_by(cut, frames, (len(frames), *patches_shape(self._stack, shape, patch, padding)))

    def vector(self, frames: torch.Tensor) -> torch.Tensor:
        """The second result of `forward` alone."""
        return self._as_vector(self._parts(frames)[-1])

    def newest(self, frames: torch.Tensor, index: int) -> torch.Tensor:
        """One image of each stack's newest frame, not standardised: [B, its size]."""
        return self._unpack(frames.reshape(frames.shape[0], self._stack, -1)[:, -1])[index].float()

    def as_numbers(self, frames: torch.Tensor) -> torch.Tensor:
        """uint8 [B, stack · frame size] to the float32 [B, `size`] that `forward` takes as well."""
        parts = self._unpack(frames.reshape(-1, self._frame_size))
        return torch.cat([part.float() for part in parts], 1).view(-1, self.size)

    def observe(self, frames: np.ndarray) -> None:
        """Update the statistics with the newest frame of each stack."""
        if frames.dtype != np.uint8 or frames.shape[1:] != (self._stack * self._frame_size,):
            raise ConfigError(
                f"Expected rows of {self._stack * self._frame_size} bytes, but got {frames.dtype} {frames.shape}."
            )
        newest = torch.from_numpy(frames).unflatten(1, (self._stack, -1))[:, -1]
        for normaliser, part in zip(self.normalisers, self._unpack(newest), strict=False):
            normaliser.update(part.float().numpy())  # type: ignore[operator]

    def _parts(self, frames: torch.Tensor) -> list[torch.Tensor]:
        """Each [B · stack, its size]."""
        return self._unpack(frames.reshape(frames.shape[0] * self._stack, -1))

    def _unpack(self, frames: torch.Tensor) -> list[torch.Tensor]:
        if frames.is_floating_point():
            ends = [0, *np.cumsum([image.size for image in self._images]).tolist(), None]
            return [frames[:, start:stop] for start, stop in itertools.pairwise(ends)]
        is_bytes = [*(image.as_bytes for image in self._images), False]
        return [
            part if as_bytes or not part.shape[1] else part.flatten().clone().view(torch.float32).view(len(part), -1)
            for part, as_bytes in zip(frames.tensor_split(self._ends, 1), is_bytes, strict=True)
        ]

    def _as_vector(self, numbers: torch.Tensor) -> torch.Tensor:
        """[B · stack, n] to standardised [B, stack · n]."""
        if len(self.normalisers) > len(self._images):
            numbers = self.normalisers[-1](numbers)
        return numbers.float().reshape(numbers.shape[0] // self._stack, self._stack * numbers.shape[1])

    def _standardise(self, index: int, part: torch.Tensor) -> torch.Tensor:
        """[B · stack, size] to [B, H, W, channels]. Convolutions are fastest with the channels last in memory."""
        image, rows = self._images[index], part.shape[0] // self._stack
        _, height, width, after = image.shape
        normaliser: Any = self.normalisers[index] if self.normalisers else None
        if part.shape[1] != image.size:
            raise ConfigError(f"Expected an image of {image.size} numbers, but got {part.shape[1]}.")
        is_recorded = is_exported() or is_traced()
        if normaliser and part.is_cpu and not is_recorded:  # torch moves the channels slowly
            return standardised_patches(part.unflatten(0, (rows, self._stack)), image.shape, normaliser)
        scaled = normaliser(part.float()) if normaliser else part.float() / image.peak
        return scaled.view(rows, -1, height, width, after).permute(0, 2, 3, 1, 4).flatten(3)

    def _shifts(self, rows: int, index: int, device: torch.device) -> torch.Tensor | None:
        """[2, B] down and across."""
        sides = self._images[index].shape[1:3]
        if "shift" not in self._augmentation or max(sides) <= LARGEST_GRID:
            return None
        reach = max(1, min(sides) // _PIXELS_PER_SHIFT)
        return torch.randint(-reach, reach + 1, (2, rows), device=device)

    def _flickered(self, images: torch.Tensor) -> torch.Tensor:
        if "intensity" not in self._augmentation:
            return images
        noise = torch.randn(len(images), 1, 1, 1, dtype=torch.float32, device=images.device)
        return images * (1 + _INTENSITY_STD * noise.clamp(-2, 2))


def _shifted(planes: torch.Tensor, shifts: torch.Tensor) -> torch.Tensor:
    """[B, channels, H, W]. The border repeats."""
    (rows, _, height, width), (down, right) = planes.shape, shifts[..., None, None]
    count = partial(torch.arange, device=planes.device)
    ys, xs = (count(height)[:, None] + down).clamp(0, height - 1), (count(width) + right).clamp(0, width - 1)
    sources = (count(rows)[:, None, None] * height + ys) * width + xs  # [B, H, W]
    pixels = planes.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, sources.flatten())
    return pixels.view(rows, height, width, -1).permute(0, 3, 1, 2)
