"""The paper's model for Atari (arXiv 2111.00210, appendix A.1): latent, dynamics and heads are all convolutional."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from lzero_ext.config.settings import ModelSettings
from lzero_ext.model.actions import actions_of
from lzero_ext.model.composed import ComposedModel
from lzero_ext.model.image_inputs import LARGEST_GRID, ImageInputs, stacked_shape, vector_size
from lzero_ext.model.layers import LSTMCell
from lzero_ext.model.q_heads import q_heads_for

_HEAD_CHANNELS = _ACTION_CHANNELS = 16


class SpatialModel(ComposedModel):
    def __init__(
        self, settings: ModelSettings, use_value_prefix: bool = True, augmentation: Sequence[str] = ()
    ) -> None:
        super().__init__(settings, actions_of(settings))
        channels, actions = settings.num_channels, self.actions
        self.inputs = ImageInputs(settings, augmentation)
        towers, grids = zip(*(_tower(stacked_shape(i, settings), channels) for i in settings.images or ()), strict=True)
        self.towers, self._grid = nn.ModuleList(towers), max(grids, key=math.prod)
        numbers = settings.frame_stack_num * vector_size(settings)
        self.vector = nn.Linear(numbers, channels) if numbers else None
        self.encoder_blocks = _blocks(channels, settings.num_encoder_blocks)

        self.action_embedding = actions.embedding(_ACTION_CHANNELS)
        self.transition = _convolution(channels + _ACTION_CHANNELS, channels)
        self.dynamics_blocks = _blocks(channels, settings.num_res_blocks)

        features, memory = _HEAD_CHANNELS * math.prod(self._grid), settings.lstm_hidden_size
        self.reward_features = _squeeze(channels)
        self.lstm = LSTMCell(features, memory) if use_value_prefix else None
        self.reward_head = nn.Sequential(
            *((nn.BatchNorm1d(memory), nn.ReLU()) if self.lstm else ()),
            _head(
                memory if self.lstm else features, settings.reward_head_hidden_channels, settings.reward_support_size
            ),
        )
        self.prediction_blocks = _blocks(channels, settings.num_res_blocks)
        self.value_head = nn.Sequential(
            _squeeze(channels), _head(features, settings.value_head_hidden_channels, settings.value_support_size)
        )
        self.policy_head = nn.Sequential(
            _squeeze(channels), _head(features, settings.policy_head_hidden_channels, actions.policy_size)
        )
        latent_size = channels * math.prod(self._grid)
        if settings.self_supervised_learning_loss:
            width = settings.projection_dim
            self.projector = _mlp(latent_size, settings.projector_hidden_channels, width).append(nn.BatchNorm1d(width))
            self.predictor = _mlp(width, settings.predictor_hidden_channels, width)
        if settings.num_q_heads:
            self.q_heads = q_heads_for(actions, latent_size, settings)
            self.q_heads.read = nn.LayerNorm(latent_size, elementwise_affine=False)

    def observe(self, observations: np.ndarray) -> None:
        self.inputs.observe(observations)

    def encode(self, observation: torch.Tensor) -> torch.Tensor:
        images, numbers = self.inputs(observation)
        maps = [tower(image) for tower, image in zip(self.towers, images, strict=True)]
        joined = sum(functional.interpolate(features, self._grid) for features in maps)
        if self.vector:
            joined = joined + self.vector(numbers)[..., None, None]
        return self.encoder_blocks(joined).flatten(1)

    def advance(self, latent: torch.Tensor, embedded_action: torch.Tensor) -> torch.Tensor:
        maps = self._as_maps(latent)
        planes = embedded_action.reshape(-1, _ACTION_CHANNELS, 1, 1).expand(-1, -1, *self._grid)
        return self.dynamics_blocks((maps + self.transition(torch.cat([maps, planes], 1))).relu()).reshape_as(latent)

    def for_heads(self, latent: torch.Tensor) -> torch.Tensor:
        return self.prediction_blocks(self._as_maps(latent))

    def for_reward(self, latent: torch.Tensor) -> torch.Tensor:
        return self.reward_features(self._as_maps(latent))

    def _as_maps(self, latent: torch.Tensor) -> torch.Tensor:
        return latent.reshape(-1, self.settings.num_channels, *self._grid)


class _Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.inner, self.outer = _convolution(channels, channels), _convolution(channels, channels)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x + self.outer(self.inner(x).relu())).relu()


def _blocks(channels: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(_Block(channels) for _ in range(count)))


def _convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


def _tower(shape: tuple[int, int, int], channels: int) -> tuple[nn.Sequential, tuple[int, ...]]:
    """Halves the sides, twice by strides and then by pooling, until they are a grid's. Returns those sides too."""
    (inputs, *sides), layers, halvings = shape, nn.Sequential(), 0
    while max(sides) > LARGEST_GRID:
        sides, halvings = [math.ceil(side / 2) for side in sides], halvings + 1
        outputs = channels // 2 if halvings == 1 and max(sides) > LARGEST_GRID else channels
        if halvings <= 2:
            layers.extend([_convolution(inputs, outputs, stride=2), nn.ReLU(), _Block(outputs)])
        else:
            layers.extend([nn.AvgPool2d(3, 2, 1), *_blocks(channels, max(sides) > LARGEST_GRID)])
        inputs = outputs
    return layers if halvings else nn.Sequential(_convolution(inputs, channels), nn.ReLU()), tuple(sides)


def _squeeze(channels: int) -> nn.Sequential:
    return nn.Sequential(_convolution(channels, _HEAD_CHANNELS, kernel=1), nn.ReLU(), nn.Flatten())


def _mlp(inputs: int, hidden: Sequence[int], outputs: int) -> nn.Sequential:
    widths, layers = [inputs, *hidden], nn.Sequential()
    for before, after in itertools.pairwise(widths):
        layers.extend([nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.ReLU()])
    return layers.append(nn.Linear(widths[-1], outputs))


def _head(inputs: int, hidden: Sequence[int], outputs: int) -> nn.Sequential:
    layers = _mlp(inputs, hidden, outputs)
    for weight in layers[-1].parameters():
        nn.init.zeros_(weight)
    return layers
