"""Search with any torch model, on any device: one batched call, and one transfer each way, per simulation."""

import numpy as np
import torch

from lzero_ext.config.settings import PolicySettings
from lzero_ext.fast.jit import kernel
from lzero_ext.model.network import Network
from lzero_ext.search import steps
from lzero_ext.search.node_states import NodeStates
from lzero_ext.search.steps import SearchResult
from lzero_ext.search.tree import Trees, adapt_rule, new_rule, new_trees

# For calls from Python. What unpacks their arguments is slow to compile, and the fused search does without it.
_start, _select, _expand, _conclude = (
    kernel(step.py_func)  # type: ignore[union-attr]
    for step in (steps.start, steps.select, steps.expand, steps.conclude)
)


@torch.no_grad()
def search_with_torch(network: Network, settings: PolicySettings, inputs: tuple, result: SearchResult) -> Trees:
    observations, legal, noise = inputs
    rule, rows = new_rule(settings), len(legal)
    trees, choices = new_trees(rows, settings), np.zeros((3, rows), np.int64)
    adapt_rule(rule, network, settings)

    value, logits, *root = network.root(network.to_device(observations))
    _start(rule, trees, _to_host(value, logits, network.listed_q(root[0])), (legal, noise))
    states = NodeStates(network, root, settings.num_simulations)
    for node in range(1, settings.num_simulations + 1):
        _select(rule, trees, rows, choices)
        parents, actions, kept = network.to_device(choices)
        if network.actions.vector_size:
            actions = network.to_device(trees.samples[np.arange(rows), choices[1]])
        _expand(rule, trees, node, _to_host(*states.step(node, parents, actions, kept)))
    _conclude(rule, trees, rows, result, 0)
    return trees


def _to_host(*tensors: torch.Tensor) -> tuple[np.ndarray, ...]:
    parts = torch.cat([x.float().flatten() for x in tensors]).cpu().split([x.numel() for x in tensors])
    return tuple(part.view(x.shape).numpy() for part, x in zip(parts, tensors, strict=True))
