"""The model, unrolled along the actions of a batch. B rows, K unroll steps, P policy outputs."""

from typing import NamedTuple

import torch
from torch import Tensor

from lzero_ext.model.protocol import Model
from lzero_ext.model.support import Supports

DYNAMICS_GRADIENT_SCALE = 0.5


class Targets(NamedTuple):
    """A batch as tensors. Rewards and values are divided by the reward scale, and a mask is 1 where its step counts."""

    observations: Tensor  # [K + 1, B, *observation_shape]; with images, the stored bytes [K + 1, B, size]
    actions: Tensor  # [K, B] int64, or sampled ones [K, B, F]
    prefixes: Tensor  # [K, B] the sum of rewards since the last reset
    policies: Tensor  # [K + 1, B, P] the search's; zeros where there is none
    values: Tensor  # [K + 1, B]
    value_mask: Tensor  # [K + 1, B] 0 past a truncation
    consistency_mask: Tensor  # [K, B] 1 where the step was really taken, so that the next observation is real
    weights: Tensor  # [B] importance weights
    first_q: Tensor  # [B] the return after the first action
    signs: Tensor  # [K, B] −1 where the turn passes to the other player, and otherwise 1
    has_ended: Tensor  # [K, B] 1 where a step leads to a terminal state
    legal: Tensor  # [K, B, F] the actions that could have been taken
    latents: Tensor | None = None  # [K + 1, B, width] the target network's, where it has encoded the observations
    q_penalty: Tensor | None = None  # [B] what advantage learning takes off `first_q`


class Unroll(NamedTuple):
    """Step 0 comes from the first observation, and each later one from the dynamics."""

    latents: Tensor  # [K + 1, B, ...]
    policy_logits: Tensor  # [K + 1, B, P]
    value_logits: Tensor  # [K + 1, B, value_support_size]
    value_prefix_logits: Tensor  # [K, B, reward_support_size]
    batch: Targets
    supports: Supports

    @property
    def values(self) -> Tensor:
        """[K + 1, B]"""
        return self.supports.value.decode(self.value_logits)

    @property
    def value_prefixes(self) -> Tensor:
        """[K, B]"""
        return self.supports.reward.decode(self.value_prefix_logits)


def unroll_model(model: Model, batch: Targets, supports: Supports, prefix_horizon: int) -> Unroll:
    outputs = [model.initial_inference(batch.observations[0])]
    blank = tuple(torch.zeros_like(state) for state in outputs[0].reward_hidden_state)
    for k, action in enumerate(batch.actions):
        latent = outputs[-1].latent_state
        latent = latent.detach().lerp(latent, DYNAMICS_GRADIENT_SCALE)  # the same numbers, with less of the gradient
        memory = blank if k % prefix_horizon == 0 else outputs[-1].reward_hidden_state
        outputs.append(model.recurrent_inference(latent, memory, action))

    def stacked(field: str, start: int = 0) -> Tensor:
        return torch.stack([getattr(output, field) for output in outputs[start:]])

    heads = stacked("policy_logits"), stacked("value"), stacked("value_prefix", 1)
    return Unroll(stacked("latent_state"), *heads, batch, supports)


def per_step(prefixes: Tensor, prefix_horizon: int) -> Tensor:
    """[K, ...] value prefixes to the rewards that they sum."""
    return torch.stack([x - prefixes[k - 1] if k % prefix_horizon else x for k, x in enumerate(prefixes)])
