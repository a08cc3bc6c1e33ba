"""The search, for any world on any device: one batched step of the world for each simulation.

A launcher runs the kernels of `steps.py` where its trees are. `fused.py` is this loop with a compiled world inside.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from lzero_ext.fast.jit import kernel
from lzero_ext.search import steps
from lzero_ext.search.steps import SearchResult
from lzero_ext.search.tree import Trees
from lzero_ext.search.world import Root, Step, World

# For calls from Python. What unpacks their arguments is slow to compile, and the fused search does without it.
_start, _select, _expand, _conclude = (
    kernel(step.py_func)  # type: ignore[union-attr]
    for step in (steps.start, steps.select, steps.expand, steps.conclude)
)


class Launcher(Protocol):
    def start(self, root: Root) -> None: ...

    def select(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each tree's node to step from [B], its action, and 0 where the prefix is reset."""

    def expand(self, node: int, step: Step) -> None: ...


@torch.no_grad()
def grow_trees(world: World, launcher: Launcher, observations: Tensor, simulations: int) -> None:
    root = world.root(observations)
    launcher.start(root)
    rows = torch.arange(len(observations), device=root.value.device)
    latents, *memories = (part.new_zeros(simulations + 1, *part.shape) for part in root.state)  # each [S + 1, B, ...]
    latents[0] = root.state[0]
    for node in range(1, simulations + 1):
        parents, actions, kept = launcher.select()
        sources = parents * kept  # a reset reads the root's memory, which is zero
        step = world.step((latents[parents, rows], *(memory[sources, rows] for memory in memories)), actions)
        for stored, part in zip((latents, *memories), step.state, strict=True):
            stored[node] = part
        launcher.expand(node, step)


class HostLauncher:
    """Trees on the CPU. For a model on a GPU, each simulation takes one transfer each way."""

    def __init__(self, to_device: Callable, rule: np.ndarray, trees: Trees, *given: np.ndarray) -> None:
        """`given` are the masks and the noise."""
        self._to_device, self._rule, self._trees, self._given = to_device, rule, trees, given
        self._rows, self._choices = len(given[0]), np.zeros((3, len(given[0])), np.int64)

    def start(self, root: Root) -> None:
        _start(self._rule, self._trees, _to_host(*root[:-1]), self._given)

    def select(self) -> tuple[Tensor, Tensor, Tensor]:
        _select(self._rule, self._trees, self._rows, self._choices)
        return self._chosen()

    def expand(self, node: int, step: Step) -> None:
        _expand(self._rule, self._trees, node, _to_host(*step[:-1]))

    def conclude(self, result: SearchResult) -> None:
        _conclude(self._rule, self._trees, self._rows, result, 0)

    def _chosen(self) -> tuple[Tensor, Tensor, Tensor]:
        parents, actions, kept = self._to_device(self._choices)
        if self._trees.samples.shape[2]:
            actions = self._to_device(self._trees.samples[np.arange(self._rows), self._choices[1]])
        return parents, actions, kept


def _to_host(*tensors: Tensor) -> tuple[np.ndarray, ...]:
    parts = torch.cat([x.float().flatten() for x in tensors]).cpu().split([x.numel() for x in tensors])
    return tuple(part.view(x.shape).numpy() for part, x in zip(parts, tensors, strict=True))
