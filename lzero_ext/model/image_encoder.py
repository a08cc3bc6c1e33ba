"""A residual convolutional encoder that is light enough for a CPU, and the head that keeps it on what moves."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, cast

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from lzero_ext.config.model_settings import LARGEST_GRID
from lzero_ext.config.settings import Image, ModelSettings
from lzero_ext.fast.convolution import MOST_CELLS
from lzero_ext.fast.tracing import in_torch, is_traced
from lzero_ext.model import surroundings
from lzero_ext.model.image_inputs import ImageInputs, is_exported, stacked_shape, vector_size
from lzero_ext.model.patches import Pair, as_matrix

_PATCH = 4
_MOTION_CELLS = 24  # at most, along a side
_ROWS_PER_PASS = 128  # few enough that their feature maps stay in cache
Cutter = Callable[[Pair, Pair], torch.Tensor]  # `ImageInputs.patches` of one image, given the patch and the padding


class ImageEncoder(nn.Module):
    def __init__(self, settings: ModelSettings, augmentation: Sequence[str] = ()) -> None:
        super().__init__()
        width, numbers = settings.latent_state_dim, settings.frame_stack_num * vector_size(settings)
        self.inputs, self._images = ImageInputs(settings, augmentation), settings.images or ()
        self.towers: Any = nn.ModuleList(
            (_Slides if image.is_grid and settings.sliding_filters else _Tower)(image, settings)
            for image in settings.images or ()
        )
        self.vector = nn.Linear(numbers, width) if numbers else None
        self.hidden_norm, self.outer, self.norm = nn.LayerNorm(width), nn.Linear(width, width), nn.LayerNorm(width)
        self.motion = MotionHead(settings)  # only the loss calls it
        self.has_only_grids = all(image.is_grid for image in settings.images or ())
        fits = all(cast(int, tower.cells) <= MOST_CELLS for tower in self.towers)
        fits = fits and not any(map(_is_centred, self.towers))
        self.compiles_pictures, self._augments = fits and settings.normalize_observations, bool(augmentation)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        sizes = [tower.dense.in_features for tower in self.towers] + ([self.vector.in_features] if self.vector else [])
        if self.has_only_grids and is_traced():
            if not frames.is_floating_point():
                frames = in_torch(self.inputs.as_numbers, frames, shape=(len(frames), self.inputs.size)).detach()
            features = self._convolve(frames)
        elif is_traced() and self.compiles_pictures and not (self.training and self._augments):
            features = self._convolve_patches(frames)
        else:  # a program calls this later, in another mode
            convolve = partial(self._convolve_in_passes, augments=self.training)
            features = in_torch(convolve, frames, shape=(len(frames), sum(sizes)))
        layers: list[Any] = [*(tower.dense for tower in self.towers), self.vector]
        hidden = sum(layer(part) for layer, part in zip(layers, features.split(sizes, 1), strict=False))
        return self.norm(self.outer(self.hidden_norm(hidden).relu()))

    def observe(self, frames: np.ndarray) -> None:
        self.inputs.observe(frames)
        for index, tower in enumerate(self.towers):
            if _is_centred(tower) and tower.surroundings.is_surveying:
                tower.surroundings.observe(self.inputs.newest(torch.from_numpy(frames), index).numpy())

    def _convolve_in_passes(self, frames: torch.Tensor, augments: bool) -> torch.Tensor:
        is_split = frames.is_cpu and not (torch.is_grad_enabled() or is_exported())
        passes = frames.split(_ROWS_PER_PASS) if is_split else [frames]
        return _joined([self._convolve(rows, augments) for rows in passes], 0)

    def _convolve_patches(self, frames: torch.Tensor) -> torch.Tensor:
        towers = enumerate(zip(self.towers, self._images, strict=True))
        maps = [tower.of_patches(partial(self.inputs.patches, frames, i), image) for i, (tower, image) in towers]
        if self.vector:
            maps.append(in_torch(self.inputs.vector, frames, shape=(len(frames), self.vector.in_features)).detach())
        return _joined(maps, 1)

    def _convolve(self, frames: torch.Tensor, augments: bool | None = None) -> torch.Tensor:
        (images, numbers), maps = self.inputs(frames, augments), []
        for index, (tower, image) in enumerate(zip(self.towers, images, strict=True)):
            maps.append(tower(image, self.inputs.newest(frames, index)) if _is_centred(tower) else tower(image))
        return _joined(maps + [numbers] * bool(self.vector), 1)


def _is_centred(tower: nn.Module) -> bool:
    return getattr(tower, "surroundings", None) is not None


def _joined(parts: list[torch.Tensor], axis: int) -> torch.Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


def _whole(cut: Cutter) -> torch.Tensor:
    """[B, channels, H, W]"""
    return cut((1, 1), (0, 0)).permute(0, 3, 1, 2)


class _Tower(nn.Module):
    """One image [B, channels, H, W] to the features that its `dense` layer takes."""

    def __init__(self, image: Image, settings: ModelSettings) -> None:
        super().__init__()
        (inputs, *sides), channels, convolutions = stacked_shape(image, settings), settings.num_channels, []
        if min(sides) >= 8 * _PATCH:  # on a large image, most of the work would go into the first layers
            padding = [math.ceil(-side % _PATCH / 2) for side in sides]
            convolutions.append(nn.Conv2d(inputs, channels // 2, _PATCH, _PATCH, (padding[0], padding[1])))
            inputs, sides = channels // 2, [math.ceil(side / _PATCH) for side in sides]
        halves = 1 + (max(sides) > LARGEST_GRID)
        self.cells = math.prod(math.ceil(side / halves) for side in sides)  # of the largest map after the patches
        while max(sides) > LARGEST_GRID:
            convolutions.append(nn.Conv2d(inputs, channels, 3, 2, 1))
            inputs, sides = channels, [math.ceil(side / 2) for side in sides]
        if not convolutions or inputs != channels:
            convolutions.append(nn.Conv2d(inputs, channels, 3, 1, 1))
        self.stem = nn.ModuleList(convolutions)
        self.blocks = nn.Sequential(*(ConvBlock(channels) for _ in range(settings.num_encoder_blocks)))
        self.dense = nn.Linear(channels * math.prod(sides), settings.latent_state_dim)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: torch.Tensor, first_layer: int = 0) -> torch.Tensor:
        for convolution in [*self.stem][first_layer:]:
            x = convolution(x).relu_()
        return self.blocks(x).permute(0, 2, 3, 1).flatten(1)

    def of_patches(self, cut: Cutter, image: Image) -> torch.Tensor:
        first: Any = self.stem[0]
        if type(first) is not nn.Conv2d or first.kernel_size != first.stride:
            return self(_whole(cut))
        filters = as_matrix(first.weight, image.shape)
        found = functional.linear(cut(first.stride, cast(Pair, first.padding)), filters, first.bias).relu()
        return self(found.permute(0, 3, 1, 2), first_layer=1)


class _Slides(nn.Module):
    """As `_Tower`, for a grid. Filters that see all of it slide along each axis, and what they find is summed.

    So they see where things are relative to each other, such as a ball to a paddle, however far apart those are.
    """

    def __init__(self, image: Image, settings: ModelSettings) -> None:
        super().__init__()
        (inputs, height, width), channels = stacked_shape(image, settings), settings.num_channels
        across = nn.Conv2d(inputs, channels, (height, 2 * width - 1), padding=(0, width - 1))
        down = nn.Conv2d(inputs, channels, (2 * height - 1, width), padding=(height - 1, 0))
        self.filters, self.cells = nn.ModuleList([across, down]), max(height, width)
        self.at_each_place = nn.ModuleList(nn.Linear(channels, channels) for _ in self.filters)
        is_centred = settings.sliding_filters == "centred"
        self.surroundings = surroundings.Surroundings(image) if is_centred else None
        self.dense = nn.Linear(2 * channels + surroundings.WIDTH * is_centred, settings.latent_state_dim)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: torch.Tensor, newest: torch.Tensor | None = None) -> torch.Tensor:
        found = (filters(x).relu().permute(0, 2, 3, 1).flatten(1, 2) for filters in self.filters)  # [B, places, C]
        sums = [layer(y).relu().sum(1) for layer, y in zip(self.at_each_place, found, strict=True)]
        return torch.cat([*sums, self.surroundings(newest)] if self.surroundings else sums, 1)

    def of_patches(self, cut: Cutter, image: Image) -> torch.Tensor:
        return self(_whole(cut))


class ConvBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.inner, self.outer = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.outer(self.inner(x).relu_()).add_(x).relu_()


class MotionHead(nn.Module):
    """Says, from a latent, where its image has just changed.

    Consistency alone is content with what is large and slow, such as a score on the screen, and loses a small ball.
    """

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self._images, self._stack = settings.images or (), settings.frame_stack_num
        self._cells = [[math.ceil(side / _MOTION_CELLS) for side in image.shape[1:3]] for image in self._images]
        count = sum(
            math.ceil(image.shape[1] / tall) * math.ceil(image.shape[2] / wide)
            for image, (tall, wide) in zip(self._images, self._cells, strict=True)
        )
        self.linear = nn.Linear(settings.latent_state_dim, count)
        nn.init.constant_(self.linear.bias, -4)  # most cells are still

    def forward(
        self, latents: torch.Tensor, stacks: torch.Tensor, mask: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        """The loss for latents [K + 1, B, width], stored observations [K + 1, B, size], mask [K, B], weights [B]."""
        if self._stack > 1:  # then the first latent has seen a change too
            mask = torch.cat([torch.ones_like(mask[:1]), mask])
        logits = self.linear(latents[-len(mask) :]).float()
        changed = in_torch(self._changed_cells, stacks, shape=logits.shape).detach()
        per_cell = functional.softplus(logits) - logits * changed  # the binary cross-entropy
        return (per_cell.mean(2) * mask * weights).mean()

    def _changed_cells(self, stacks: torch.Tensor) -> torch.Tensor:
        """[T, B, cells] for each pair of neighbouring frames."""
        frames = stacks.unflatten(2, (self._stack, -1))
        sequence = torch.cat([frames[:1, :, -2], frames[:, :, -1]]) if self._stack > 1 else frames[:, :, -1]
        differences, start, found = (sequence[1:] ^ sequence[:-1]).flatten(0, 1), 0, []
        for image, (tall, wide) in zip(self._images, self._cells, strict=True):
            part, start = differences[:, start : start + image.stored_bytes], start + image.stored_bytes
            planes = part.view(len(part), *image.shape[:3], -1)
            pixels = _any_of(_any_of(planes, 4), 1)  # [T · B, H, W]
            pixels = functional.pad(pixels, (0, -image.shape[2] % wide, 0, -image.shape[1] % tall))
            rows = _any_of(pixels.unflatten(1, (-1, tall)), 2)
            found.append(_any_of(rows.unflatten(2, (-1, wide)), 3).flatten(1))
        return torch.cat(found, 1).float().sign().unflatten(0, (-1, sequence.shape[1]))


def _any_of(differences: torch.Tensor, axis: int) -> torch.Tensor:
    """Along a short axis, this is many times faster than torch's reductions."""
    return reduce(torch.bitwise_or, differences.unbind(axis))
