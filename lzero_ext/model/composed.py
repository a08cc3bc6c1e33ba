"""How an encoder, dynamics and heads make a model. The built-in models differ only in the parts that they put in."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn

from lzero_ext.config.settings import ModelSettings
from lzero_ext.model.actions import Listed
from lzero_ext.model.protocol import NetworkOutput
from lzero_ext.model.q_heads import with_spread_head, with_todays_buffers


class ComposedModel(nn.Module):
    """A latent is a vector [..., width]. A part that is None is left out."""

    action_embedding: Any
    policy_head: nn.Module
    value_head: nn.Module
    reward_head: nn.Module
    projector: nn.Module
    predictor: nn.Module

    def __init__(self, settings: ModelSettings, actions: Listed) -> None:
        super().__init__()
        self.settings, self.actions = settings, actions
        self.lstm: Any = None
        self.prefix_summary: Any = None
        self.action_shortcut: Any = None
        self.projector_norm: Any = None
        self.q_heads: Any = None
        self.turn_head: Any = None

    def observe(self, observations: np.ndarray) -> None:
        """Update the input statistics with stored observations [B, size]."""
        raise NotImplementedError

    def encode(self, observation: Tensor) -> Tensor:
        raise NotImplementedError

    def advance(self, latent: Tensor, embedded_action: Tensor) -> Tensor:
        raise NotImplementedError

    def for_heads(self, latent: Tensor) -> Tensor:
        """What the policy and value heads read of latents [B, width]."""
        return latent

    def for_reward(self, latent: Tensor) -> Tensor:
        return latent

    def initial_inference(self, observation: Tensor) -> NetworkOutput:
        latent = self.encode(observation)
        memory = (latent.new_zeros(1, latent.shape[0], self.lstm.width),) * 2 if self.lstm else ()
        return self._predict(latent, None, memory)

    def recurrent_inference(
        self, latent_state: Tensor, reward_hidden_state: tuple[Tensor, ...], action: Tensor
    ) -> NetworkOutput:
        embedded = self.action_embedding(action)
        latent = self.advance(latent_state, embedded)
        summary = self.for_reward(latent)
        memory: Any = self.lstm(summary, *reward_hidden_state) if self.lstm else ()
        if self.lstm:
            summary = self.prefix_summary(memory[0][0], summary) if self.prefix_summary else memory[0][0]
        if self.action_shortcut:
            summary = self.action_shortcut(summary, latent_state, embedded)
        return self._predict(latent, self.reward_head(summary), memory)

    def next_latent(self, latent: Tensor, action: Tensor) -> Tensor:
        """The dynamics alone."""
        return self.advance(latent, self.action_embedding(action))

    def policy_at(self, observations: Tensor, latents: Tensor) -> Tensor:
        """The policy's outputs for real observations and their latents, with no gradient for the encoder."""
        return self.policy_head(self.for_heads(latents.detach().flatten(0, -2))).unflatten(0, latents.shape[:-1])

    def value_at(self, observations: Tensor, latents: Tensor) -> Tensor:
        return self.value_head(self.for_heads(latents))

    def turn_sign(self, latent: Tensor) -> Tensor:
        """[...] from a predicted latent: near −1 if the turn has passed to the other player, and near 1 if not."""
        return self.turn_head(latent)[..., 0].float() - 1

    def project(self, latent_state: Tensor, with_grad: bool = True) -> Tensor:
        projection = self.projector(latent_state)
        projection = self.projector_norm(projection) if self.projector_norm else projection
        return self.predictor(projection) if with_grad else projection.detach()

    def drop_q_heads(self) -> None:
        """Become the model that `num_q_heads=0` builds, to take weights that were trained without them."""
        self.settings, self.q_heads = self.settings.model_copy(update={"num_q_heads": 0}), None
        self.action_shortcut = self.action_shortcut if self.settings.reward_from_action else None

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        if strict and self.q_heads and not any(name.startswith("q_heads.") for name in state_dict):
            self.drop_q_heads()
        return super().load_state_dict(with_spread_head(with_todays_buffers(state_dict), self), strict, assign)

    def _predict(self, latent: Tensor, prefix: Tensor | None, memory: tuple[Tensor, ...]) -> NetworkOutput:
        features = self.for_heads(latent)
        return NetworkOutput(latent, self.policy_head(features), self.value_head(features), prefix, memory)
