"""The latent and the memory of every node, for a model that runs in torch. They stay on its device."""

import torch
from torch import Tensor

from lzero_ext.model.network import Network


class NodeStates:
    def __init__(self, network: Network, root: list[Tensor], simulations: int) -> None:
        self._network, self.every_row = network, torch.arange(len(root[0]), device=network.device)
        self._parts = [part.new_empty(simulations + 1, *part.shape) for part in root]  # each [S + 1, B, ...]
        self._parts[0][0] = root[0]
        for memory in self._parts[1:]:
            memory[0].zero_()

    def step(self, node: int, parents: Tensor, actions: Tensor, kept: Tensor) -> list[Tensor]:
        """Give `node` its state, from what `select` chose. Returns what `expand` takes."""
        latents, *memories = self._parts
        sources = parents * kept  # a reset reads the root's memory, which is zero
        before = latents[parents, self.every_row], *(memory[sources, self.every_row] for memory in memories)
        outputs = self._network.step(actions, *before)
        for stored, part in zip(self._parts, outputs[6:], strict=True):
            stored[node] = part
        return outputs[:6]
