"""Search with any torch model, on any device: one batched call, and one transfer each way, per simulation."""

import numpy as np
import torch

from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.network import Network
from lzero_ext.model.protocol import NetworkOutput
from lzero_ext.search import steps
from lzero_ext.search.steps import SearchResult
from lzero_ext.search.tree import Trees, new_rule, new_trees


class TorchSearch:
    def __init__(self, network: Network, settings: PolicySettings) -> None:
        self._network, self._rule, self._settings = network, new_rule(settings), settings

    @torch.no_grad()
    def __call__(self, observations: np.ndarray, legal: np.ndarray, noise: np.ndarray, result: SearchResult) -> Trees:
        network, rule, rows = self._network, self._rule, len(legal)
        simulations, stride = self._settings.num_simulations, network.actions.policy_size
        trees, choices = new_trees(rows, self._settings), np.zeros((3, rows), np.int64)
        every_row = torch.arange(rows, device=network.device)

        output = network.model.initial_inference(network.as_input(observations))
        _, values, logits = self._to_host(output, with_prefix=False)
        steps.start(rule, trees, values, logits, stride, legal, noise)
        # Every node's state stays on the device.
        latents = output.latent_state.new_empty(simulations + 1, *output.latent_state.shape)  # [S + 1, B, ...]
        memories = [state.new_zeros(simulations + 1, *state.shape) for state in output.reward_hidden_state]
        latents[0] = output.latent_state

        for node in range(1, simulations + 1):
            steps.select(rule, trees, rows, choices)
            parents, actions, kept = network.to_device(choices)
            if network.actions.vector_size:
                actions = network.to_device(trees.samples[np.arange(rows), choices[1]])
            source = parents * kept  # the root's memory is zero, so a reset reads the root's
            memory = tuple(states[source, :, every_row].transpose(0, 1).contiguous() for states in memories)
            output = network.model.recurrent_inference(latents[parents, every_row], memory, actions)
            latents[node] = output.latent_state
            for states, state in zip(memories, output.reward_hidden_state, strict=True):
                states[node] = state
            steps.expand(rule, trees, node, *self._to_host(output, with_prefix=True), stride)
        steps.conclude(rule, trees, rows, result, 0)
        return trees

    def _to_host(self, output: NetworkOutput, with_prefix: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Value prefixes [B], values [B] and flat policy logits [B · P]."""
        values = prefixes = self._network.supports.value.decode(output.value)
        if with_prefix:
            assert output.value_prefix is not None
            prefixes = self._network.supports.reward.decode(output.value_prefix)
        joined, rows = torch.cat([prefixes, values, output.policy_logits.float().flatten()]).cpu().numpy(), len(values)
        return joined[:rows], joined[rows : 2 * rows], joined[2 * rows :]
