"""Gives a user's whole network Q heads, so that it learns as the built-in model does."""

from typing import Any

import torch
from torch import Tensor, nn

from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.actions import actions_of
from lzero_ext.model.modules import held_still
from lzero_ext.model.protocol import NetworkOutput, input_shape
from lzero_ext.model.q_heads import q_heads_for


class WithQHeads(nn.Module):
    """It has `StateModel`'s methods, and flat latents. The network itself is trained in place, and not changed."""

    def __init__(self, network: Any, settings: PolicySettings) -> None:
        super().__init__()
        self.network, self.actions, sizes = network.eval(), actions_of(settings.model), settings.model
        weights = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        with torch.inference_mode(False), torch.enable_grad():
            root = network.initial_inference(next(network.parameters()).new_zeros(2, *input_shape(settings)))
            reached = torch.autograd.grad(_sum_of(root.latent_state), list(weights.values()), allow_unused=True)
        self._encoder_names = [name for name, gradient in zip(weights, reached, strict=True) if gradient is not None]
        self.latent_shape = root.latent_state.shape[1:]
        self._memory_shapes = [(state.shape[0], state.shape[2]) for state in root.reward_hidden_state]
        width = self.latent_shape.numel()
        self.q_heads = q_heads_for(self.actions, width, sizes)
        self.q_heads.read = nn.LayerNorm(width, elementwise_affine=False) if width > 2 else nn.Identity()

    def has_learnt_q(self) -> Tensor:
        """1 or 0. Until the first update, the search goes by the network alone, which may come trained."""
        last: Any = self.q_heads.get_submodule("heads.0")
        return (last[-1].weight.abs().amax() > 0).float()

    def initial_inference(self, observation: Tensor) -> NetworkOutput:
        return _flat(self.network.initial_inference(observation), None)

    def recurrent_inference(self, latent: Tensor, memory: tuple[Tensor, ...], action: Tensor) -> NetworkOutput:
        output = self.network.recurrent_inference(self._shaped(latent), memory, action)
        return _flat(output, output.value_prefix)

    def project(self, latent: Tensor, with_grad: bool = True) -> Tensor:
        return self.network.project(self._shaped(latent), with_grad=with_grad)

    def next_latent(self, latent: Tensor, action: Tensor) -> Tensor:
        rows, actions = latent.flatten(0, -2), action.flatten(0, latent.dim() - 2)
        memory = tuple(rows.new_zeros(layers, rows.shape[0], width) for layers, width in self._memory_shapes)
        return self.recurrent_inference(rows, memory, actions).latent_state.view_as(latent)

    def policy_at(self, observations: Tensor, latents: Tensor) -> Tensor:
        """The network's heads cannot be run apart, so it starts again from the observations."""
        with held_still(map(self.network.get_parameter, self._encoder_names)):
            logits = self.network.initial_inference(observations.flatten(0, latents.dim() - 2)).policy_logits
        return logits.unflatten(0, latents.shape[:-1])

    def value_at(self, observations: Tensor, latents: Tensor) -> Tensor:
        return self.network.initial_inference(observations).value

    def _shaped(self, latent: Tensor) -> Tensor:
        return latent.reshape(-1, *self.latent_shape)


def _flat(output: Any, prefix: Tensor | None) -> NetworkOutput:
    memory = tuple(output.reward_hidden_state)
    return NetworkOutput(output.latent_state.flatten(1), output.policy_logits, output.value, prefix, memory)


def _sum_of(latent: Tensor) -> Tensor:
    """With a gradient even if no weight makes the latent."""
    return latent.sum() + latent.new_zeros((), requires_grad=True)
