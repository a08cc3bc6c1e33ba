"""The convolutions of a screen. They read it as patches [B, h, w, n], in which the frames follow each other."""

import math
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from lzero_ext.config.settings import Image, ModelSettings
from lzero_ext.fast import winograd
from lzero_ext.fast.precision import allows_winograd, convolution_precision, lowered
from lzero_ext.model.actions import actions_of
from lzero_ext.model.image_inputs import stacked_shape
from lzero_ext.model.towers import PATCH

_LARGEST_MAP = 12
_WINDOW, _WINDOW_CHANNELS = 11, 8  # of the view around the player, in cells of the last map but one
# The louder an input, the sooner it is learnt from. What moves matters most, and a fixed place generalises least.
_FRAME_LOUDNESS, _MAP_LOUDNESS, _WINDOW_LOUDNESS = 0.5, 0.25, 3.0
_PLACE_SPEED = 10.0  # at which the locator learns where the player tends to be
_ACTION_NOISE = 0.35  # the deviation that the locator allows a continuous action


class ScreenTower(nn.Module):
    """Gives a small map, each channel's maximum and mean over it, and a finer view around the player.

    With the last two, what is learnt in one place holds in another.
    """

    compiles = False  # oneDNN is faster at this size

    def __init__(self, image: Image, settings: ModelSettings) -> None:
        super().__init__()
        (planes, *sides), narrow = stacked_shape(image, settings), settings.num_channels
        frames, wide = settings.frame_stack_num if settings.frame_stack_num > 1 else image.shape[0], 2 * narrow
        sides = [math.ceil(side / PATCH) for side in sides]
        self.first = _Changes(planes * PATCH**2, narrow, frames)
        is_located = frames > 1 and settings.screen_encoder == "centred"
        self.locator = Locator(planes * PATCH**2, frames, sides, settings) if is_located else None
        self.stages = nn.ModuleList()
        while max(sides) > _LARGEST_MAP or not self.stages:
            self.stages.append(_Convolution(narrow, narrow))
            sides = [math.ceil(side / 2) for side in sides]
        self.near = nn.ModuleList(
            nn.Sequential(_Convolution(narrow, narrow), _Convolution(narrow, narrow))
            for _ in range(settings.num_encoder_blocks)
        )
        self.place = nn.Parameter(torch.zeros(1, narrow, *sides))
        self.far = nn.Sequential(
            _Convolution(narrow, wide), _Convolution(wide, wide, 2), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()
        )
        self.for_window = nn.Linear(narrow, _WINDOW_CHANNELS) if is_located else None
        places = 2 + math.prod(math.ceil(side / 2) for side in sides)
        self.dense = nn.Linear(wide * places + _WINDOW**2 * _WINDOW_CHANNELS * is_located, settings.latent_state_dim)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def fits_winograd(self) -> bool:
        return winograd.fits(cast(Tensor, self.stages[0].weight))

    def forward(self, patches: Tensor) -> Tensor:
        with convolution_precision():
            x = self.first(patches := lowered(patches))
            for stage in self.stages:
                x = functional.max_pool2d(fine := stage(x), 2, ceil_mode=True)
            for branch in self.near:
                x = branch(x).add_(x)
            x = self.far(x + self.place.to(x.dtype))
            x = x.permute(0, 2, 3, 1).flatten(1, 2).float()  # [B, places, C]
            features = [x.amax(1), x.mean(1), _MAP_LOUDNESS * x.flatten(1)]
            if self.locator and self.for_window:
                row, column = (at // 2 ** (len(self.stages) - 1) for at in self.locator(patches))
                around = _window(fine.permute(0, 2, 3, 1), row, column).relu()
                features.append(_WINDOW_LOUDNESS * self.for_window(around).flatten(1).float())
        return torch.cat(features, 1)


class Locator(nn.Module):
    """Finds the player: the place whose changes best tell which action was taken (after Choi et al., arXiv 1811.01483).

    It chooses by the newest frame alone. If it saw movement, it could tell a rest by choosing the background.
    """

    def __init__(self, size: int, frames: int, sides: list[int], settings: ModelSettings) -> None:
        super().__init__()
        self._newest, self._is_continuous = size // frames, settings.continuous_action_space
        self.finder = _small_network(_Changes(self._newest, 16, 1), 8, 1)
        self.guesser = _small_network(_Changes(size, 16, frames), 16, actions_of(settings).size)
        self.usual_place = nn.Parameter(torch.zeros(math.prod(sides)))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):  # torch's default lets the biases drown what moves
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                nn.init.zeros_(cast(Tensor, layer.bias))

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Its row and column, each [B]."""
        best = self._logits(patches).detach().argmax(1)
        return best // patches.shape[2], best % patches.shape[2]

    def loss(self, patches: Tensor, actions: Tensor) -> Tensor:
        """[B]: the surprise at the `actions` [B, F] that led to these screens, in a mixture of the places' guesses."""
        with convolution_precision():
            patches = lowered(patches)
            places, guesses = self._logits(patches).log_softmax(1), self.guesser(patches).flatten(2).float()
        if self._is_continuous:
            fits = ((guesses - actions[..., None]) / _ACTION_NOISE).square().mean(1) / -2
        else:
            fits = (guesses.log_softmax(1) * actions[..., None]).sum(1)
        return -(places + fits).logsumexp(1)

    def _logits(self, patches: Tensor) -> Tensor:
        return (
            self.finder(patches[..., -self._newest :].contiguous()).flatten(1).float() + _PLACE_SPEED * self.usual_place
        )


class _Changes(nn.Linear):
    """From patches to a map [B, C, h, w]. It weighs the newest frame, and the differences between neighbouring ones."""

    def __init__(self, inputs: int, outputs: int, frames: int) -> None:
        super().__init__(inputs, outputs)
        self._frames = frames

    def forward(self, patches: Tensor) -> Tensor:
        weight: Tensor = self.weight
        if self._frames > 1:  # differences of the weights cost less than those of the frames
            size = self.in_features // self._frames
            changes, newest = weight[:, :-size], _FRAME_LOUDNESS * weight[:, -size:]
            weight = torch.cat([-changes, newest], 1) + functional.pad(changes, (size, 0))
        return functional.linear(patches, weight, self.bias).permute(0, 3, 1, 2)


class _Convolution(nn.Conv2d):
    """A ReLU, and then 3×3 filters."""

    def __init__(self, inputs: int, outputs: int, dilation: int = 1) -> None:
        super().__init__(inputs, outputs, 3, padding=dilation, dilation=dilation)

    def forward(self, x: Tensor) -> Tensor:
        if allows_winograd() and winograd.fits(self.weight):
            return winograd.convolve(x, self.weight, cast(Tensor, self.bias), self.dilation[0])
        return super().forward(x.relu())


def _small_network(first: nn.Linear, hidden: int, outputs: int) -> nn.Module:
    inner, last = nn.Conv2d(first.out_features, hidden, 3, padding=1), nn.Conv2d(hidden, outputs, 1)
    return nn.Sequential(first, nn.ReLU(), inner, nn.ReLU(inplace=True), last)


def _window(cells: Tensor, row: Tensor, column: Tensor) -> Tensor:
    """[B, h, w, C] to [B, places, C]: the square around each row's cell, with zeros beyond the edge."""
    (rows, height, width, channels), count = cells.shape, partial(torch.arange, device=cells.device)
    ys, xs = (at[:, None] + count(_WINDOW) - _WINDOW // 2 for at in (row, column))
    near_ys, near_xs = ys.clamp(0, height - 1), xs.clamp(0, width - 1)
    places = ((count(rows)[:, None] * height + near_ys) * width)[:, :, None] + near_xs[:, None]
    is_inside = (ys == near_ys)[:, :, None] & (xs == near_xs)[:, None]
    found = cells.reshape(-1, channels).index_select(0, places.flatten()) * is_inside.reshape(-1, 1)
    return found.view(rows, -1, channels)
