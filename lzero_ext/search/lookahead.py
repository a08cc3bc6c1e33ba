"""Reads what a finished search thought, for people to look at."""

import dataclasses
import math
from typing import Any

import numpy as np
import torch

from lzero_ext.display import html_table
from lzero_ext.model.actions import Sampled
from lzero_ext.search.tree import Trees
from lzero_ext.search.world import LatentWorld, Root, World


@dataclasses.dataclass(frozen=True)
class Plan:
    """What the search found for one observation. Actions are the environment's, and values are in its rewards."""

    action: Any  # what `act` would return
    actions: Any  # all of them, or the sampled candidates; the next three have one entry for each
    priors: np.ndarray  # the network's own policy, before any search; 0 where illegal
    visits: np.ndarray
    q_values: np.ndarray  # after one step of the model where unvisited, and NaN where illegal
    value: float  # that of the improved policy, or with `backup: mean`, the mean of the simulations' returns
    network_value: float  # the estimate before searching
    best_line: list[Any]  # `action`, and then the most visited continuation
    choice: int  # where `action` is in `actions`

    def _repr_html_(self) -> str:
        columns = zip(self.actions, self.priors.tolist(), self.visits.tolist(), self.q_values.tolist(), strict=True)
        rows = [("→" * (i == self.choice), *row) for i, row in enumerate(columns) if not math.isnan(row[3])]
        whole = [("Value", self.value), ("Best line", ", ".join(map(str, self.best_line)))]
        return html_table(rows, ("", "Action", "Prior", "Visits", "Q")) + html_table(whole)


def best_line(trees: Trees, first_action: int, inner_slots: int) -> list[np.ndarray]:
    """Of the first tree: the chosen action, then always the most visited one, and of equals the one with the best Q."""
    nodes, edges, samples, line = trees.nodes[0], trees.edges[0], trees.samples[0], []
    slot = int((edges["action"][: nodes[0]["width"]] == first_action).argmax())
    while True:
        line.append(samples[slot].copy() if samples.shape[1] else np.array(edges[slot]["action"], np.int64))
        node = int(edges[slot]["child"])
        first = trees.candidates.shape[1] + (node - 1) * inner_slots
        if not node or not (children := edges["child"][first : first + nodes[node]["width"]]).any():
            return line
        slot = first + max(
            np.flatnonzero(children).tolist(), key=lambda a: nodes[children[a]][["visits", "q"]].tolist()
        )


def one_step_q(world: World, root: Root, actions: np.ndarray, rule: Any) -> np.ndarray:
    """The Q that one visit would give each of these actions of a single `root`."""
    given = torch.from_numpy(actions).to(root.value.device)
    step = world.step(tuple(part.expand(len(given), *part.shape[1:]) for part in root.state), given)
    q = step.prefix + float(rule["discount"]) * step.sign * step.value
    if rule["has_q"]:
        q = (root.listed_q[0, given] if rule["lists_q"] else step.learnt_q).lerp(q, float(rule["search_weight"]))
    return q.cpu().numpy()


def own_policy(world: LatentWorld, root: Root, legal: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """The policy head's probabilities, without the search's temperature, as shares among the legal `actions`."""
    kind, outputs = world.network.actions, root.logits.detach().float().cpu()
    if not isinstance(kind, Sampled):
        return outputs[0].masked_fill(torch.from_numpy(~legal[0]), -torch.inf).softmax(0).numpy()
    each_alone = torch.from_numpy(kind.target(actions[:, None], np.ones((len(actions), 1), np.float32)))
    surprise = kind.policy_loss(outputs, each_alone, 0.0) * max(1, kind.amount_count)
    return (-surprise).softmax(0).numpy()
