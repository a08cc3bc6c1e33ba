"""The built-in model: a vector latent, residual dynamics, an optional LSTM for the value prefix, and heads."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from lzero_ext.config.settings import ModelSettings
from lzero_ext.fast.precision import plain_torch
from lzero_ext.model.actions import actions_of
from lzero_ext.model.composed import ComposedModel
from lzero_ext.model.image_encoder import ImageEncoder
from lzero_ext.model.layers import MLP, ActionShortcut, CountReader, Encoder, LSTMCell, PrefixSummary, ResidualBlock
from lzero_ext.model.memory import MemoryGate, memory_of
from lzero_ext.model.normaliser import Normaliser
from lzero_ext.model.q_heads import q_heads_for
from lzero_ext.model.screen_tower import ScreenTower


class StateModel(ComposedModel):
    """`encoder` may be any module from observations [B, *shape] to [B, latent_state_dim]. Any part can be replaced."""

    @plain_torch()
    def __init__(
        self,
        observation_shape: int | Sequence[int],
        action_space_size: int,
        settings: ModelSettings | None = None,
        *,
        use_value_prefix: bool = True,
        encoder: nn.Module | None = None,
        augmentation: Sequence[str] = (),
    ) -> None:
        sizes = settings or ModelSettings()
        super().__init__(sizes, actions_of(sizes, action_space_size))
        numbers = int(np.prod(observation_shape))
        memory = memory_of(
            sizes.model_copy(update={"observation_shape": numbers, "action_space_size": action_space_size})
        )
        self.observation_size = sizes.frame_stack_num * (numbers + (memory.size if memory else 0))
        width = sizes.latent_state_dim
        standardises = sizes.normalize_observations and not sizes.images  # the image encoder does its own
        inputs, self.count_reader = self.observation_size, None
        if sizes.counts:
            frames = sizes.frame_stack_num
            self.count_reader = CountReader(inputs // frames, sizes.counts, frames, sizes.counts_as == "number")
            inputs = self.count_reader.matrix.shape[1]
        self.normaliser = Normaliser(inputs) if standardises else None
        self.memory_gate = MemoryGate(memory, inputs, sizes.frame_stack_num) if memory and not sizes.images else None
        self.encoder: Any = ImageEncoder(sizes, augmentation) if sizes.images else Encoder(inputs, width)
        self.action_embedding = self.actions.embedding(width)
        self.dynamics = nn.ModuleList(ResidualBlock(width) for _ in range(sizes.num_res_blocks))
        screens = {part for x in self.encoder.modules() if isinstance(x, ScreenTower) for part in x.modules()}
        for layer in (*self.encoder.modules(), *self.dynamics.modules()):
            # Torch's smaller default would start the dynamics almost linear. A screen is learnt better from it.
            if isinstance(layer, nn.Linear) and layer not in screens:
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        if self.memory_gate:
            self.memory_gate.fit_first_layer(self.get_parameter("encoder.mlp.layers.0.weight"))
        if use_value_prefix:
            self.lstm = LSTMCell(width, sizes.lstm_hidden_size)
            self.prefix_summary = PrefixSummary(width, sizes.lstm_hidden_size)
        reward_inputs = sizes.lstm_hidden_size if use_value_prefix else width
        if sizes.reward_from_action or sizes.num_q_heads:
            self.action_shortcut = ActionShortcut(width, reward_inputs)
        self.reward_head = MLP(reward_inputs, sizes.reward_head_hidden_channels, sizes.reward_support_size, True)
        self.value_head = MLP(width, sizes.value_head_hidden_channels, sizes.value_support_size, True)
        self.policy_head = MLP(width, sizes.policy_head_hidden_channels, self.actions.policy_size, True)
        if sizes.self_supervised_learning_loss:
            self.projector = MLP(width, sizes.projector_hidden_channels, sizes.projection_dim)
            self.projector_norm = nn.BatchNorm1d(sizes.projection_dim, track_running_stats=False)
            self.predictor = MLP(sizes.projection_dim, sizes.predictor_hidden_channels, sizes.projection_dim)
        if sizes.num_q_heads:
            self.q_heads = q_heads_for(self.actions, width, sizes)
        self.turn_head = MLP(width, [32], 1, True) if sizes.players == 2 else None
        if encoder is not None:
            self.encoder = encoder

    def observe(self, observations: np.ndarray) -> None:
        if self.count_reader:
            observations = observations @ self.count_reader.matrix.cpu().numpy()
        if self.normaliser:
            self.normaliser.update(observations)
        elif isinstance(self.encoder, ImageEncoder):
            self.encoder.observe(observations)

    def encode(self, observation: torch.Tensor) -> torch.Tensor:
        observation = self.count_reader(observation) if self.count_reader else observation
        observation = self.normaliser(observation) if self.normaliser else observation
        return self.encoder(self.memory_gate(observation) if self.memory_gate else observation)

    def advance(self, latent: torch.Tensor, embedded_action: torch.Tensor) -> torch.Tensor:
        for block in self.dynamics:
            latent = block(latent, embedded_action)
        return latent
