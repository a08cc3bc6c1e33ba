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
from lzero_ext.fast.precision import convolution_precision
from lzero_ext.model import surroundings
from lzero_ext.model.image_inputs import stacked_shape
from lzero_ext.model.patches import Pair, as_matrix

_PATCH, _LARGEST_MAP = 4, 12
_PLACED_GAIN = 0.25  # of the features that have a place, so that those without one are learnt from first
_FOLLOWING_RATE = 0.1
Cutter = Callable[[Pair, Pair], torch.Tensor]  # `ImageInputs.patches` of one image, given the patch and the padding


def tower_for(image: Image, settings: ModelSettings) -> nn.Module:
    if image.is_screen and settings.pooled_screens:
        return Pooled(image, settings)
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
            padding = [math.ceil(-side % _PATCH / 2) for side in sides]
            convolutions.append(nn.Conv2d(inputs, channels // 2, _PATCH, _PATCH, (padding[0], padding[1])))
            inputs, sides = channels // 2, [math.ceil(side / _PATCH) for side in sides]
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


class Pooled(nn.Module):
    """For a screen. It also gives each channel's maximum and mean, so what is learnt in one place holds in another.

    Its first layer reads the newest frame, and the differences between neighbouring ones.
    """

    compiles = False  # oneDNN is faster at this size

    def __init__(self, image: Image, settings: ModelSettings) -> None:
        super().__init__()
        (inputs, *sides), narrow = stacked_shape(image, settings), settings.num_channels
        self._frames = settings.frame_stack_num if settings.frame_stack_num > 1 else image.shape[0]
        wide = 2 * narrow
        padding = [math.ceil(-side % _PATCH / 2) for side in sides]
        self.first = nn.Conv2d(inputs, narrow, _PATCH, _PATCH, (padding[0], padding[1]))
        layers, sides = list[nn.Module](), [math.ceil(side / _PATCH) for side in sides]
        while max(sides) > _LARGEST_MAP or not layers:
            layers += [nn.ReLU(inplace=True), nn.Conv2d(narrow, narrow, 3, padding=1), nn.MaxPool2d(2, ceil_mode=True)]
            sides = [math.ceil(side / 2) for side in sides]
        self.near = nn.Sequential(*layers, *(ConvBlock(narrow) for _ in range(settings.num_encoder_blocks)))
        self.place = nn.Parameter(torch.zeros(1, narrow, *sides))
        self.far = nn.Sequential(
            *(nn.Conv2d(narrow, wide, 3, padding=1), nn.ReLU(inplace=True)),
            *(nn.Conv2d(wide, wide, 3, padding=2, dilation=2), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()),
        )
        self.dense = nn.Linear(wide * (2 + math.prod(math.ceil(side / 2) for side in sides)), settings.latent_state_dim)
        self.centring = _Centring(self.dense.in_features)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):  # torch's default lets the biases drown the few pixels that move
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                nn.init.zeros_(cast(torch.Tensor, layer.bias))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: torch.Tensor, is_training: bool = False) -> torch.Tensor:
        with convolution_precision():
            found = functional.conv2d(x, self._filters(), self.first.bias, _PATCH, self.first.padding)
            return self.centring(self._onward(found), is_training)

    def of_patches(self, cut: Cutter, image: Image) -> torch.Tensor:
        patches, filters = cut(self.first.stride, cast(Pair, self.first.padding)), self._filters()
        with convolution_precision():
            found = functional.linear(patches, as_matrix(filters, image.shape), self.first.bias)
            return self.centring(self._onward(found.permute(0, 3, 1, 2)), False)

    def _filters(self) -> torch.Tensor:
        """For the frames themselves. Differences of the filters cost less than those of the images."""
        of_changes, of_newest = self.first.weight.unflatten(1, (self._frames, -1)).tensor_split([-1], 1)
        as_later = torch.cat([torch.zeros_like(of_newest), of_changes], 1)
        return (as_later + torch.cat([-of_changes, of_newest], 1)).flatten(1, 2)

    def _onward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.near(x)
        x = self.far(x + self.place.to(x.dtype)).permute(0, 2, 3, 1).flatten(1, 2).float()  # [B, places, C]
        return torch.cat([x.amax(1), x.mean(1), _PLACED_GAIN * x.flatten(1)], 1)


class _Centring(nn.Module):
    """Takes off what all screens have in common. That would grow until, after a layer norm, all latents were alike."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.usual = nn.Parameter(torch.zeros(size))  # no buffer, since an average of the weights needs its own

    def forward(self, features: torch.Tensor, is_training: bool) -> torch.Tensor:
        if not (is_training and features.requires_grad):
            return features - self.usual.detach()
        self.usual.data.lerp_(features.detach().mean(0), _FOLLOWING_RATE)
        return features - features.mean(0)


class ConvBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.inner, self.outer = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.outer(self.inner(x).relu_()).add_(x).relu_()
