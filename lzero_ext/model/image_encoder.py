"""A residual convolutional encoder that is light enough for a CPU, and ends in the vector latent."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import nn

from lzero_ext.config.settings import ModelSettings
from lzero_ext.fast.tracing import in_torch
from lzero_ext.model.image_inputs import LARGEST_GRID, ImageInputs, stacked_shape, vector_size
from lzero_ext.model.motion import MotionHead

_PATCH = 4
_ROWS_PER_PASS = 128  # few enough that their feature maps stay in cache


class ImageEncoder(nn.Module):
    def __init__(self, settings: ModelSettings, augmentation: Sequence[str] = ()) -> None:
        super().__init__()
        width, numbers = settings.latent_state_dim, settings.frame_stack_num * vector_size(settings)
        self.inputs = ImageInputs(settings, augmentation)
        self.towers = nn.ModuleList(_Tower(stacked_shape(image, settings), settings) for image in settings.images or ())
        self.vector = nn.Linear(numbers, width) if numbers else None
        self.hidden_norm, self.outer, self.norm = nn.LayerNorm(width), nn.Linear(width, width), nn.LayerNorm(width)
        self.motion = MotionHead(settings)  # only the loss calls it

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        encode = partial(self._encode_in_passes, augments=self.training)  # a program calls it later, in another mode
        return in_torch(encode, frames, shape=(len(frames), self.outer.out_features))

    def _encode_in_passes(self, frames: torch.Tensor, augments: bool) -> torch.Tensor:
        passes = frames.split(_ROWS_PER_PASS) if frames.is_cpu and not torch.is_grad_enabled() else [frames]
        return torch.cat([self._encode(*self.inputs(rows, augments)) for rows in passes])

    def _encode(self, images: list[torch.Tensor], numbers: torch.Tensor) -> torch.Tensor:
        hidden = sum(tower(image) for tower, image in zip(self.towers, images, strict=True))
        if self.vector:
            hidden = hidden + self.vector(numbers)
        return self.norm(self.outer(self.hidden_norm(hidden).relu()))


class _Tower(nn.Module):
    """One image [B, channels, H, W] to [B, latent_state_dim]."""

    def __init__(self, shape: tuple[int, int, int], settings: ModelSettings) -> None:
        super().__init__()
        (inputs, *sides), channels, convolutions = shape, settings.num_channels, []
        if min(sides) >= 8 * _PATCH:  # on a large image, most of the work would go into the first layers
            padding = [math.ceil(-side % _PATCH / 2) for side in sides]
            convolutions.append(nn.Conv2d(inputs, channels // 2, _PATCH, _PATCH, (padding[0], padding[1])))
            inputs, sides = channels // 2, [math.ceil(side / _PATCH) for side in sides]
        while max(sides) > LARGEST_GRID:
            convolutions.append(nn.Conv2d(inputs, channels, 3, 2, 1))
            inputs, sides = channels, [math.ceil(side / 2) for side in sides]
        if not convolutions or inputs != channels:
            convolutions.append(nn.Conv2d(inputs, channels, 3, 1, 1))
        self.stem = nn.ModuleList(convolutions)
        self.blocks = nn.Sequential(*(_Block(channels) for _ in range(settings.num_encoder_blocks)))
        self.dense = nn.Linear(channels * math.prod(sides), settings.latent_state_dim)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for convolution in self.stem:
            x = convolution(x).relu_()
        return self.dense(self.blocks(x).permute(0, 2, 3, 1).flatten(1))


class _Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.inner, self.outer = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.outer(self.inner(x).relu_()).add_(x).relu_()
