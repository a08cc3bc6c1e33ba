"""The convolutions of one image. A tower takes [B, channels, H, W] to the features that its `dense` layer reads."""

import math
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import nn
from torch.nn import functional

from lzero_ext.config.model_settings import LARGEST_GRID, SMALLEST_SCREEN
from lzero_ext.config.settings import Image, ModelSettings
from lzero_ext.fast.convolution import MOST_CELLS
from lzero_ext.model import surroundings
from lzero_ext.model.image_inputs import stacked_shape
from lzero_ext.model.patches import Pair, as_matrix

PATCH = 4
Cutter = Callable[[Pair, Pair], torch.Tensor]  # `ImageInputs.patches` of one image, given the patch and the padding


def tower_for(image: Image, settings: ModelSettings) -> nn.Module:
    return (_Slides if image.is_grid and settings.sliding_filters else _Tower)(image, settings)


def _whole(cut: Cutter) -> torch.Tensor:
    """[B, channels, H, W]"""
    return cut((1, 1), (0, 0)).permute(0, 3, 1, 2)


class _Tower(nn.Module):
    """Strided convolutions, and then a weight for each place."""

    def __init__(self, image: Image, settings: ModelSettings) -> None:
        super().__init__()
        (inputs, *sides), channels, convolutions = stacked_shape(image, settings), settings.num_channels, []
        if min(sides) >= SMALLEST_SCREEN:  # on a large image, most of the work would go into the first layers
            padding = [math.ceil(-side % PATCH / 2) for side in sides]
            convolutions.append(nn.Conv2d(inputs, channels // 2, PATCH, PATCH, (padding[0], padding[1])))
            inputs, sides = channels // 2, [math.ceil(side / PATCH) for side in sides]
        halves = 1 + (max(sides) > LARGEST_GRID)
        self.compiles = math.prod(math.ceil(side / halves) for side in sides) <= MOST_CELLS  # of its largest map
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
    """For a grid. Filters that see all of it slide along each axis, and what they find is summed.

    So they see where things are relative to each other, such as a ball to a paddle, however far apart those are.
    """

    def __init__(self, image: Image, settings: ModelSettings) -> None:
        super().__init__()
        (inputs, height, width), channels = stacked_shape(image, settings), settings.num_channels
        across = nn.Conv2d(inputs, channels, (height, 2 * width - 1), padding=(0, width - 1))
        down = nn.Conv2d(inputs, channels, (2 * height - 1, width), padding=(height - 1, 0))
        self.filters = nn.ModuleList([across, down])
        self.at_each_place = nn.ModuleList(nn.Linear(channels, channels) for _ in self.filters)
        is_centred = settings.sliding_filters == "centred"
        self.compiles = not is_centred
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
