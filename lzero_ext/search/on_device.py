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
from lzero_ext.search import steps
from lzero_ext.search.driver import grow_trees
from lzero_ext.search.steps import SearchResult, new_result
from lzero_ext.search.tree import Trees, new_trees
from lzero_ext.search.world import LatentWorld, Root, Step


class DeviceSearch:
    def __init__(self, world: LatentWorld, settings: PolicySettings, rule: np.ndarray) -> None:
        self._world, self._settings, self._rule = world, settings, rule
        self.is_usable = world.network.device.type == "cuda" and settings.fused_search and torch.version.hip is None

    def __call__(self, inputs: tuple, result: SearchResult) -> Trees | None:
        """Returns the first tree, or None if the trees have to stay on the CPU."""
        if not (self.is_usable and len(result.action)):
            return None
        network, first = self._world.network, new_trees(1, self._settings)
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

    def _search(self, observations: Tensor, legal: Tensor, noise: Tensor, rule: Tensor, parts: Tensor) -> list[Tensor]:
        like, rules = new_trees(1, self._settings), DeviceArray(rule, self._rule.dtype, (1,))
        launcher = _DeviceLauncher(rules, like, parts, legal, noise)
        grow_trees(self._world, launcher, observations, self._settings.num_simulations)
        return [launcher.conclude(new_result(1, like.candidates.shape[1], like.samples.shape[2]))]


class _DeviceLauncher:
    def __init__(self, rule: DeviceArray, like: Trees, parts: Tensor, legal: Tensor, noise: Tensor) -> None:
        self._rows, self._device, self._rule, self._legal, self._noise = len(legal), legal.device, rule, legal, noise
        self._arrays: Any = [DeviceArray.zeros(self._rows, array, self._device) for array in like[:-1]]
        self._trees = Trees._make([*self._arrays, DeviceArray.of(parts)])
        self._samples = self._arrays[-1].data.view(torch.float32).view(self._arrays[-1].shape)
        self._choices = legal.new_zeros(self._rows, 3, 1, dtype=torch.int64)
        self._every_row = torch.arange(self._rows, device=self._device)

    def start(self, root: Root) -> None:
        self._each_tree(_start, _floats(*root[:-1], self._noise), DeviceArray.of(self._legal))

    def select(self) -> tuple[Tensor, Tensor, Tensor]:
        self._each_tree(_select, DeviceArray.of(self._choices))
        parents, actions, kept = self._choices[..., 0].T
        return parents, self._samples[self._every_row, actions] if self._samples.shape[2] else actions, kept

    def expand(self, node: int, step: Step) -> None:
        self._each_tree(_expand, node, _floats(*step[:-1]))

    def conclude(self, like: SearchResult) -> Tensor:
        """The bytes of the result's arrays, and then of the first tree's."""
        result = [DeviceArray.zeros(self._rows, array, self._device) for array in like]
        self._each_tree(_conclude, SearchResult._make(result))
        return torch.cat([*(x.data for x in result), *(x.data[: len(x.data) // self._rows] for x in self._arrays)])

    def _each_tree(self, step: Any, *more: Any) -> None:
        for_each_row(step, self._rows, self._device, self._rule, self._trees, *more)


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
