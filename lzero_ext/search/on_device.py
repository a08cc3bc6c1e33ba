"""Search with the trees beside the model on a GPU. The CPU waits once, for the result.

The steps are those of every other search, each run for one tree at a time. They run on the CPU too, for tests.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lzero_ext.config.settings import PolicySettings
from lzero_ext.fast.cuda_graphs import with_usual_rows
from lzero_ext.fast.graph import NoKernelError
from lzero_ext.fast.jit import as_int, kernel, kernel_inline
from lzero_ext.fast.rows import DeviceArray, for_each_row
from lzero_ext.messages import logger
from lzero_ext.model.network import Network
from lzero_ext.search import steps
from lzero_ext.search.node_states import NodeStates
from lzero_ext.search.steps import SearchResult, new_result
from lzero_ext.search.tree import Trees, adapt_rule, new_rule, new_trees


class DeviceSearch:
    def __init__(self, network: Network, settings: PolicySettings) -> None:
        self._network, self._settings, self._rule = network, settings, new_rule(settings)
        self.is_usable = network.device.type == "cuda" and settings.fused_search and torch.version.hip is None

    def __call__(self, inputs: tuple, result: SearchResult) -> Trees | None:
        """Returns the first tree, or None if the trees have to stay on the CPU."""
        if not (self.is_usable and len(result.action)):
            return None
        network, first = self._network, new_trees(1, self._settings)
        adapt_rule(self._rule, network, self._settings)
        rows = [with_usual_rows(network.to_device(x)) for x in inputs]
        given = [*rows, network.to_device(self._rule.view(np.uint8)), network.to_device(first.parts)]
        try:
            (found,) = network.graphs.run((self, bool(network.closeness)), self._search, given, shares=True)
        except NoKernelError as error:
            logger.warning(f"The search keeps its trees on the CPU, which is slower, because it {error}.")
            self.is_usable = False
            return None
        data, start = found.cpu().numpy(), 0
        for arrays, count in ((result, len(rows[0])), (first[:-1], 1)):
            for array in arrays:
                array[:] = np.ndarray(array.shape, array.dtype, data, start)
                start += count * array[:1].nbytes
        return first

    @torch.no_grad()
    def _search(self, observations: Tensor, legal: Tensor, noise: Tensor, rule: Tensor, parts: Tensor) -> list[Tensor]:
        """Returns the bytes of the result's arrays, and then of the first tree's."""
        network, rows, one = self._network, len(legal), new_trees(1, self._settings)
        arrays: Any = [DeviceArray.zeros(rows, like, network.device) for like in one[:-1]]
        trees = Trees._make([*arrays, DeviceArray.of(parts)])
        samples = arrays[-1].data.view(torch.float32).view(arrays[-1].shape)
        choices = legal.new_zeros(rows, 3, 1, dtype=torch.int64)

        def each_tree(step: Any, *more: Any) -> None:
            for_each_row(step, rows, network.device, DeviceArray(rule, self._rule.dtype, (1,)), trees, *more)

        value, logits, *root = network.root(observations)
        each_tree(_start, _floats(value, logits, network.listed_q(root[0]), noise), DeviceArray.of(legal))
        states = NodeStates(network, root, self._settings.num_simulations)
        for node in range(1, self._settings.num_simulations + 1):
            each_tree(_select, DeviceArray.of(choices))
            parents, actions, kept = choices[..., 0].T
            if network.actions.vector_size:
                actions = samples[states.every_row, actions]
            each_tree(_expand, node, _floats(*states.step(node, parents, actions, kept)))
        like = new_result(1, one.edges.shape[2], network.actions.vector_size)
        result = [DeviceArray.zeros(rows, array, network.device) for array in like]
        each_tree(_conclude, SearchResult._make(result))
        return [torch.cat([*(x.data for x in result), *(x.data[: len(x.data) // rows] for x in arrays)])]


def _floats(*tensors: Tensor) -> tuple[DeviceArray, ...]:
    return tuple(DeviceArray.of(tensor.float()) for tensor in tensors)


@kernel_inline
def _only(trees: Trees, row: int) -> Trees:
    one = slice(row, row + 1)
    return Trees(
        trees.nodes[one], trees.edges[one], trees.candidates[one], trees.roots[one], trees.samples[one], trees.parts
    )


@kernel
def _start(row: int, rule: np.ndarray, trees: Trees, floats: tuple, legal: np.ndarray) -> None:
    (values, logits, listed_q, noise), end = floats, row + 1
    outputs = values[row:end], logits[row:end], listed_q[row:end]
    steps.start(rule, _only(trees, row), outputs, (legal[row:end], noise[row:end]))


@kernel
def _select(row: int, rule: np.ndarray, trees: Trees, choices: np.ndarray) -> None:
    steps.select(rule, _only(trees, row), as_int(1), choices[row])


@kernel
def _expand(row: int, rule: np.ndarray, trees: Trees, node: int, outputs: tuple) -> None:
    (prefixes, learnt_q, trusts, signs, values, logits), end = outputs, row + 1
    own = prefixes[row:end], learnt_q[row:end], trusts[row:end], signs[row:end], values[row:end], logits[row:end]
    steps.expand(rule, _only(trees, row), node, own)


@kernel
def _conclude(row: int, rule: np.ndarray, trees: Trees, result: SearchResult) -> None:
    steps.conclude(rule, _only(trees, row), as_int(1), result, row)
