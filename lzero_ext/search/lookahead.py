"""Reads what a finished search thought, for people to look at."""

import dataclasses
from typing import Any

import numpy as np
import torch

from lzero_ext.display import html_table
from lzero_ext.model.actions import Continuous, Sampled
from lzero_ext.search.tree import Trees
from lzero_ext.search.world import LatentWorld


@dataclasses.dataclass(frozen=True)
class Plan:
    """What the search found for one observation. Actions are the environment's, and values are in its rewards."""

    action: Any  # what `act` would return
    actions: Any  # all of them, or the sampled candidates; the next three have one entry for each
    priors: np.ndarray  # the network's own policy, before any search; 0 where illegal
    visits: np.ndarray
    q_values: np.ndarray  # NaN where unvisited
    value: float  # that of the improved policy, or with `backup: mean`, the mean of the simulations' returns
    network_value: float  # the estimate before searching
    best_line: list[Any]  # `action`, and then the most visited continuation
    choice: int  # where `action` is in `actions`

    def _repr_html_(self) -> str:
        columns = zip(self.actions, self.priors.tolist(), self.visits.tolist(), self.q_values.tolist(), strict=True)
        rows = [("→" * (i == self.choice), *row) for i, row in enumerate(columns) if row[2] or i == self.choice]
        whole = [("Value", self.value), ("Best line", ", ".join(map(str, self.best_line)))]
        return html_table(rows, ("", "Action", "Prior", "Visits", "Q")) + html_table(whole)


def best_line(trees: Trees, first_slot: int, inner_slots: int) -> list[np.ndarray]:
    """Of the first tree: the chosen action, then always the most visited one, and of equals the one with the best Q."""
    nodes, edges, samples = trees.nodes[0], trees.edges[0], trees.samples[0]
    line, node, slot = [], 0, first_slot
    while True:
        first_sample = edges.shape[1] + (node - 1) * inner_slots if node else 0
        line.append(samples[first_sample + slot].copy() if samples.shape[1] else np.array(slot))
        node = int(edges[node, slot]["child"])
        children = edges[node, :inner_slots]["child"]
        if not node or not children.any():
            return line
        slot = max(np.flatnonzero(children).tolist(), key=lambda a: nodes[children[a]][["visits", "q"]].tolist())


def own_policy(world: LatentWorld, observation: np.ndarray, legal: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """The policy head's probabilities, without the search's temperature, as shares among the legal `actions`."""
    kind, root = world.network.actions, world.root(world.network.to_device(observation))
    outputs = root.logits.detach().float().cpu()
    if not isinstance(kind, Sampled):
        return outputs[0].masked_fill(torch.from_numpy(~legal[0]), -torch.inf).softmax(0).numpy()
    each_alone = torch.from_numpy(kind.target(actions[:, None], np.ones((len(actions), 1), np.float32)))
    surprise = kind.policy_loss(outputs, each_alone, 0.0) * (kind.size if isinstance(kind, Continuous) else 1)
    return (-surprise).softmax(0).numpy()
