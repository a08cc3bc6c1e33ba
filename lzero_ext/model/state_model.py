"""The built-in model: a vector latent, residual dynamics, an optional LSTM for the value prefix, and heads."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from lzero_ext.config.settings import ModelSettings
from lzero_ext.fast.precision import plain_torch
from lzero_ext.model.actions import actions_of
from lzero_ext.model.image_encoder import ImageEncoder
from lzero_ext.model.layers import MLP, ActionShortcut, CountReader, Encoder, LSTMCell, PrefixSummary, ResidualBlock
from lzero_ext.model.normaliser import Normaliser
from lzero_ext.model.protocol import NetworkOutput
from lzero_ext.model.q_heads import FORMER_BUFFERS, q_heads_for


class StateModel(nn.Module):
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
        super().__init__()
        self.settings = sizes = settings or ModelSettings()
        self.observation_size = sizes.frame_stack_num * int(np.prod(observation_shape))
        width, self.actions = sizes.latent_state_dim, actions_of(sizes, action_space_size)
        standardises = sizes.normalize_observations and not sizes.images  # the image encoder does its own
        inputs, self.count_reader = self.observation_size, None
        if sizes.counts:
            self.count_reader = CountReader(inputs // sizes.frame_stack_num, sizes.counts, sizes.frame_stack_num)
            inputs = self.count_reader.matrix.shape[1]
        self.normaliser = Normaliser(inputs) if standardises else None
        self.encoder: Any = ImageEncoder(sizes, augmentation) if sizes.images else Encoder(inputs, width)
        self.action_embedding: Any = self.actions.embedding(width)
        self.dynamics = nn.ModuleList(ResidualBlock(width) for _ in range(sizes.num_res_blocks))
        for layer in (*self.encoder.modules(), *self.dynamics.modules()):
            if isinstance(layer, nn.Linear):  # torch's smaller default would start the dynamics almost linear
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        self.lstm = LSTMCell(width, sizes.lstm_hidden_size) if use_value_prefix else None
        if use_value_prefix:
            self.prefix_summary = PrefixSummary(width, sizes.lstm_hidden_size)
        reward_inputs = sizes.lstm_hidden_size if use_value_prefix else width
        reads_action = sizes.reward_from_action or sizes.num_q_heads
        self.action_shortcut = ActionShortcut(width, reward_inputs) if reads_action else None
        self.reward_head = MLP(reward_inputs, sizes.reward_head_hidden_channels, sizes.reward_support_size, True)
        self.value_head = MLP(width, sizes.value_head_hidden_channels, sizes.value_support_size, True)
        self.policy_head = MLP(width, sizes.policy_head_hidden_channels, self.actions.policy_size, True)
        if sizes.self_supervised_learning_loss:
            self.projector = MLP(width, sizes.projector_hidden_channels, sizes.projection_dim)
            self.projector_norm = nn.BatchNorm1d(sizes.projection_dim, track_running_stats=False)
            self.predictor = MLP(sizes.projection_dim, sizes.predictor_hidden_channels, sizes.projection_dim)
        self.q_heads: Any = None
        if sizes.num_q_heads:
            self.q_heads = q_heads_for(self.actions, width, sizes.q_head_hidden_channels, sizes.num_q_heads)
        self.turn_head = MLP(width, [32], 1, True) if sizes.players == 2 else None
        if encoder is not None:
            self.encoder = encoder

    def observe(self, observations: np.ndarray) -> None:
        """Update the input statistics with stored observations [B, size]."""
        if self.count_reader:
            observations = observations @ self.count_reader.matrix.cpu().numpy()
        if self.normaliser:
            self.normaliser.update(observations)
        elif isinstance(self.encoder, ImageEncoder):
            self.encoder.inputs.observe(observations)

    def encode(self, observation: torch.Tensor) -> torch.Tensor:
        observation = self.count_reader(observation) if self.count_reader else observation
        return self.encoder(self.normaliser(observation) if self.normaliser else observation)

    def initial_inference(self, observation: torch.Tensor) -> NetworkOutput:
        latent = self.encode(observation)
        memory = (latent.new_zeros(1, latent.shape[0], self.lstm.width),) * 2 if self.lstm else ()
        return NetworkOutput(latent, self.policy_head(latent), self.value_head(latent), None, memory)

    def recurrent_inference(
        self, latent_state: torch.Tensor, reward_hidden_state: tuple[torch.Tensor, ...], action: torch.Tensor
    ) -> NetworkOutput:
        embedded = self.action_embedding(action)
        latent = self._advance(latent_state, embedded)
        memory: Any = self.lstm(latent, *reward_hidden_state) if self.lstm else ()
        summary = self.prefix_summary(memory[0][0], latent) if self.lstm else latent
        if self.action_shortcut:
            summary = self.action_shortcut(summary, latent_state, embedded)
        prefix = self.reward_head(summary)
        return NetworkOutput(latent, self.policy_head(latent), self.value_head(latent), prefix, memory)

    def next_latent(self, latent: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
        """The dynamics alone."""
        return self._advance(latent, self.action_embedding(action))

    def policy_at(self, observations: torch.Tensor, latents: torch.Tensor) -> torch.Tensor:
        """The policy's outputs for real observations and their latents, with no gradient for the encoder."""
        return self.policy_head(latents.detach())

    def value_at(self, observations: torch.Tensor, latents: torch.Tensor) -> torch.Tensor:
        return self.value_head(latents)

    def turn_sign(self, latent: torch.Tensor) -> torch.Tensor:
        """[...] from a predicted latent: near −1 if the turn has passed to the other player, and near 1 if not."""
        assert self.turn_head
        return self.turn_head(latent)[..., 0].float() - 1

    def project(self, latent_state: torch.Tensor, with_grad: bool = True) -> torch.Tensor:
        projection = self.projector_norm(self.projector(latent_state))
        return self.predictor(projection) if with_grad else projection.detach()

    def drop_q_heads(self) -> None:
        """Become the model that `num_q_heads=0` builds, to take weights that were trained without them."""
        self.settings, self.q_heads = self.settings.model_copy(update={"num_q_heads": 0}), None
        self.action_shortcut = self.action_shortcut if self.settings.reward_from_action else None

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        if strict and self.q_heads and not any(name.startswith("q_heads.") for name in state_dict):
            self.drop_q_heads()
        return super().load_state_dict({k: x for k, x in state_dict.items() if k not in FORMER_BUFFERS}, strict, assign)

    def _advance(self, latent: torch.Tensor, embedded_action: torch.Tensor) -> torch.Tensor:
        for block in self.dynamics:
            latent = block(latent, embedded_action)
        return latent
