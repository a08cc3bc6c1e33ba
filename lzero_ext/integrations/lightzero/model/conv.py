"""LightZero's network for images."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from lzero_ext.config.settings import ModelSettings
from lzero_ext.integrations.lightzero.model.shared import FullPrecisionLSTM, LightZeroModel, action_width, head
from lzero_ext.model.image_inputs import ImageInputs, stacked_shape

_SMALL_SCREEN = 64  # halved three times; any other is halved four times


class ConvModel(LightZeroModel):
    def __init__(self, settings: ModelSettings, augmentation: Sequence[str] = ()) -> None:
        planes, height, width = stacked_shape((settings.images or ())[0], settings)
        shrink = (8 if height == _SMALL_SCREEN else 16) if settings.downsample else 1
        cells = math.ceil(height / shrink) * math.ceil(width / shrink)
        encoder = _Representation(settings, planes, shrink, augmentation)
        parts = [encoder, _Dynamics(settings, cells), _Prediction(settings, cells)]
        super().__init__(settings, parts, settings.num_channels * cells)


class _Block(nn.Module):
    """With `halves`, it halves the sides, and the shortcut has a convolution too."""

    def __init__(self, inputs: int, outputs: int, halves: bool = False) -> None:
        super().__init__()
        self.conv1 = nn.Sequential(_convolution(inputs, outputs, 1 + halves), nn.BatchNorm2d(outputs), nn.ReLU())
        self.conv2 = nn.Sequential(_convolution(outputs, outputs), nn.BatchNorm2d(outputs))
        self.conv3 = nn.Sequential(*([_convolution(inputs, outputs, 2)] if halves else []))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.conv3(x) + self.conv2(self.conv1(x))).relu()


class _Downsampling(nn.Module):
    def __init__(self, planes: int, channels: int, shrink: int) -> None:
        super().__init__()
        self._pools_twice, half = shrink == 16, channels // 2
        self.conv1, self.norm1 = _convolution(planes, half, 2), nn.BatchNorm2d(half)
        self.resblocks1, self.downsample_block = _blocks(half), _Block(half, channels, halves=True)
        self.resblocks2, self.resblocks3 = _blocks(channels), _blocks(channels)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.resblocks2(self.downsample_block(self.resblocks1(self.norm1(self.conv1(x)).relu())))
        x = self.resblocks3(functional.avg_pool2d(x, 3, 2, 1))
        return functional.avg_pool2d(x, 3, 2, 1) if self._pools_twice else x


class _Representation(nn.Module):
    def __init__(self, settings: ModelSettings, planes: int, shrink: int, augmentation: Sequence[str]) -> None:
        super().__init__()
        self.inputs = ImageInputs(settings.model_copy(update={"normalize_observations": False}), augmentation)
        self._shrinks, channels = shrink > 1, settings.num_channels
        if self._shrinks:
            self.downsample_net = _Downsampling(planes, channels, shrink)
        else:
            self.conv, self.norm = _convolution(planes, channels), nn.BatchNorm2d(channels)
        self.resblocks = _blocks(channels, settings.num_res_blocks)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        (image,), _ = self.inputs(frames)
        return self.resblocks(self.downsample_net(image) if self._shrinks else self.norm(self.conv(image)).relu())


class _Dynamics(nn.Module):
    def __init__(self, settings: ModelSettings, cells: int) -> None:
        super().__init__()
        channels, maps, memory = settings.num_channels, settings.reward_head_channels, settings.lstm_hidden_size
        self.conv = _convolution(channels + action_width(settings), channels)
        self.norm_common = nn.BatchNorm2d(channels)
        self.resblocks = _blocks(channels, settings.num_res_blocks)
        self.conv1x1_reward, self.norm_reward = nn.Conv2d(channels, maps, 1), nn.BatchNorm2d(maps)
        self.lstm, self.norm_value_prefix = FullPrecisionLSTM(maps * cells, memory), nn.BatchNorm1d(memory)
        self.fc_reward_head = head(memory, settings.reward_head_hidden_channels, settings.reward_support_size, "BN")

    def forward(self, latent: torch.Tensor, action: torch.Tensor, memory: Any) -> tuple[torch.Tensor, Any, Any]:
        planes = action[..., None, None].expand(-1, -1, *latent.shape[2:])
        latent = self.resblocks((latent + self.norm_common(self.conv(torch.cat([latent, planes], 1)))).relu())
        summary, memory = self.lstm(self.norm_reward(self.conv1x1_reward(latent)).relu().flatten(1)[None], memory)
        return latent, memory, self.fc_reward_head(self.norm_value_prefix(summary[0]).relu())


class _Prediction(nn.Module):
    def __init__(self, settings: ModelSettings, cells: int) -> None:
        super().__init__()
        channels, values, policies = settings.num_channels, settings.value_head_channels, settings.policy_head_channels
        self.resblocks = _blocks(channels, settings.num_res_blocks)
        self.conv1x1_value, self.conv1x1_policy = nn.Conv2d(channels, values, 1), nn.Conv2d(channels, policies, 1)
        self.norm_value, self.norm_policy = nn.BatchNorm2d(values), nn.BatchNorm2d(policies)
        self.fc_value = head(values * cells, settings.value_head_hidden_channels, settings.value_support_size, "BN")
        actions = settings.action_space_size or 0
        self.fc_policy = head(policies * cells, settings.policy_head_hidden_channels, actions, "BN")

    def forward(self, latent: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.resblocks(latent)
        policy = self.fc_policy(self.norm_policy(self.conv1x1_policy(features)).relu().flatten(1))
        return policy, self.fc_value(self.norm_value(self.conv1x1_value(features)).relu().flatten(1))


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)


def _blocks(channels: int, count: int = 1) -> nn.Sequential:
    return nn.Sequential(*(_Block(channels, channels) for _ in range(count)))
