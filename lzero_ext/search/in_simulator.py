"""Runs the search in copies of the real environments: as a tree, or by rollouts."""

import numpy as np
import torch
from torch import Tensor

from lzero_ext.config.settings import PolicySettings
from lzero_ext.search import rollouts
from lzero_ext.search.driver import HostLauncher, grow_trees
from lzero_ext.search.simulator_world import Copies, SimulatorWorld
from lzero_ext.search.steps import SearchResult
from lzero_ext.search.tree import Trees, new_trees
from lzero_ext.search.world import LatentWorld, Step


class SimulatorSearch:
    """One search. It draws from the global generators, which the caller has to restore."""

    def __init__(
        self, latent: LatentWorld, settings: PolicySettings, rule: np.ndarray, inputs: tuple, copies: Copies
    ) -> None:
        observations, legal, noise = inputs
        self.world = SimulatorWorld(latent, settings, copies, noise)
        self.rule, self.trees = rule.copy(), new_trees(len(legal), settings)
        self.rule["has_q"], self.rule["horizon"] = 0, 1  # the steps are true, and their rewards single
        kind = _Rollouts if settings.rolls_out else HostLauncher
        self._launcher = kind(torch.from_numpy, self.rule, self.trees, legal, noise)
        grow_trees(self.world, self._launcher, torch.from_numpy(observations), settings.num_simulations)

    def conclude(self, result: SearchResult) -> Trees:
        self._launcher.conclude(result)
        return self.trees


class _Rollouts(HostLauncher):
    def select(self) -> tuple[Tensor, Tensor, Tensor]:
        rollouts.select(self._rule, self._trees, self._rows, self._choices)
        return self._chosen()

    def expand(self, node: int, step: Step) -> None:
        rollouts.expand(self._rule, self._trees, node, tuple(part.numpy() for part in step[:-1]))
