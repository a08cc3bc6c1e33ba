"""Runs the search in copies of the real environments: as a tree, as a graph, or by rollouts."""

import numpy as np
import torch
from torch import Tensor

from lzero_ext.config.settings import PolicySettings
from lzero_ext.search import graph, rollouts
from lzero_ext.search.driver import HostLauncher, grow_trees
from lzero_ext.search.lookahead import best_line
from lzero_ext.search.simulator_world import Copies, SimulatorWorld
from lzero_ext.search.steps import SearchResult
from lzero_ext.search.tree import Trees, new_trees, slot_counts
from lzero_ext.search.world import LatentWorld, Root, Step

_DOUBT = 3.0  # in Q's usual errors: about what the best of a few hundred estimates is too high by


class SimulatorSearch:
    """One search. It draws from the global generators, which the caller has to restore."""

    def __init__(
        self, latent: LatentWorld, settings: PolicySettings, rule: np.ndarray, inputs: tuple, copies: Copies
    ) -> None:
        (observations, legal, noise), network = inputs, latent.network
        self.world = SimulatorWorld(latent, settings, copies, noise)
        self.rule, self.trees, self._settings = rule.copy(), new_trees(len(legal), settings), settings
        self.rule["has_q"], self.rule["horizon"] = 0, 1  # the steps are true, and their rewards single
        self.rule["doubt"] = _DOUBT * float(network.model.q_heads.usual_error.sqrt()) if rule["has_q"][0] else 0
        kind = {"graph": _Graph, "rollouts": _Rollouts}.get(settings.search_in_copies or "", _Tree)
        self._launcher = kind(self.world, self.rule, self.trees, legal, noise)
        grow_trees(self.world, self._launcher, torch.from_numpy(observations), settings.num_simulations)

    def conclude(self, result: SearchResult) -> Trees:
        self._launcher.conclude(result)
        return self.trees

    def best_line(self, action: int) -> list[np.ndarray]:
        if isinstance(self._launcher, _Graph):
            return graph.best_line(self.trees, self._launcher.links, action)
        return best_line(self.trees, action, slot_counts(self._settings)[1])


class _Tree(HostLauncher):
    def __init__(self, world: SimulatorWorld, rule: np.ndarray, trees: Trees, *given: np.ndarray) -> None:
        super().__init__(torch.from_numpy, rule, trees, *given)
        self._world = world

    def expand(self, node: int, step: Step) -> None:
        super().expand(node, step)
        if not self._trees.samples.shape[2]:  # a true mask bars an action, where a model's only makes it unlikely
            self._trees.edges["logit"][:, node][step.logits.numpy() == -np.inf] = -np.inf


class _Rollouts(_Tree):
    def select(self) -> tuple[Tensor, Tensor, Tensor]:
        rollouts.select(self._rule, self._trees, self._rows, self._choices)
        return self._chosen()

    def expand(self, node: int, step: Step) -> None:
        rollouts.expand(self._rule, self._trees, node, tuple(part.numpy() for part in step[:-1]))


class _Graph(_Tree):
    def start(self, root: Root) -> None:
        super().start(root)
        self.links, self._progress = np.zeros(self._trees.nodes.shape, graph.LINK), np.zeros(self._rows, graph.PROGRESS)
        graph.start(self._trees, self.links, self._progress, root.state[0].numpy())

    def select(self) -> tuple[Tensor, Tensor, Tensor] | None:  # type: ignore[override]
        graph.select(self._trees, self.links, self._progress, self._choices)
        return None if self._progress["is_over"].all() else self._chosen()

    def expand(self, node: int, step: Step) -> None:
        rewards, signs, values, logits, keys = (x.numpy() for x in (step.prefix, *step[3:-1], *step.state))
        outputs = rewards, signs, values, logits, keys, self._world.has_ended(keys)
        graph.expand(self._rule, self._trees, self.links, self._progress, outputs)

    def conclude(self, result: SearchResult) -> None:
        graph.conclude(self._rule, self._trees, self.links, self._progress, result)
