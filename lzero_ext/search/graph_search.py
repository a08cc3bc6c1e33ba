"""Runs the search of `graph.py` from one observation, in rounds, and reads what it has found."""

from typing import NamedTuple, Protocol

import numpy as np

from lzero_ext.search import graph
from lzero_ext.search.graph import MOST_DRAWS, Outlook
from lzero_ext.search.steps import SearchResult
from lzero_ext.search.world import LatentWorld

_GROWTH = 5  # a round takes this part of the steps so far. Larger ones are cheaper, and stray further from best-first
SURE = 0.98  # the chance of winning at which a search may stop
_SHORTEST_ROUND, _LONGEST_LINE = (12, 32), 500  # the first is for a search with a goal, and for one without
_PATIENCE = 50, 10  # it takes at least this part of its steps: with the best end in sight, and with another
_GAIN = 100.0  # logits for each unit of Q, in the improved policy: a wasted step is all but ruled out
# See `Outlook`. Both are for a search with no goal, which rests on estimates. The margin is in Q's usual errors.
_FAITH, _MARGIN = 0.75, 0.3
_DOUBT = 3.0  # in Q's usual errors: about what the best of a few hundred estimates is too high by


class ObservedWorld(Protocol):
    """Its states are real observations. It numbers them as they first come, and the root is 0."""

    @property
    def size(self) -> int:
        """The states so far."""

    def step_along(self, edges: np.ndarray, first_edge: int, outcomes: np.ndarray) -> int:
        """Writes each edge's outcomes, at most its `MOST_DRAWS`, and returns how many there are in all."""

    def seen_at(self, nodes: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """The stored observations and the masks."""


class Goal(NamedTuple):
    """What lets a search stop early. Rewards are scaled."""

    least_end: float = 1e-9  # a termination that earns this much pays
    best_end: float = np.inf  # nothing can earn more than a line that ends so
    floor: float = 0.0  # the value of never getting there
    may_stop: bool = True


class GraphSearch:
    def __init__(
        self, world: ObservedWorld, latent: LatentWorld, discount: float, steps: int, goal: Goal, legal: np.ndarray
    ) -> None:
        """It takes about so many `steps` in the world, or fewer. `legal` [A] is the root's mask."""
        network, self.world, self._latent, self._goal = latent.network, world, latent, goal
        self._actions, self._outlook = network.actions.size, Outlook(float(discount), float(goal.least_end))
        self._error = float(network.model.q_heads.usual_error.sqrt()) if network.has_q else 0.0
        self.graph = graph.new_graph(self._actions)
        self._counts, self.rounds = self.graph.counts[0], 0
        self._take_in(0, legal[None])
        self.has_stopped = self._grow(steps)  # at a sure win
        if not self.has_stopped:
            if not (self.is_whole or goal.may_stop):
                self._outlook = self._outlook._replace(faith=_FAITH, margin=_MARGIN * self._error)
            graph.iterate_values(self.graph, self._outlook)

    @property
    def steps(self) -> int:
        return int(self._counts["outcomes"])

    @property
    def edge_count(self) -> int:
        return int(self._counts["edges"])

    @property
    def has_found_end(self) -> bool:
        """One that pays."""
        return bool(self._counts["best_end"] >= self._outlook.least_end)

    @property
    def is_whole(self) -> bool:
        """Whether it has tried everything."""
        return not self._counts["waiting"]

    def read(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Q [n, A], which is NaN where an action was not tried, and the improved policy's logits."""
        q_values, priors = np.full((2, len(nodes), self._actions), np.nan, np.float32)
        graph.read_nodes(self.graph, nodes.astype(np.int64), q_values, priors)
        is_favourite = np.arange(self._actions) == self.graph.nodes["favourite"][nodes, None]
        scores = q_values + np.float32(self._outlook.margin) * is_favourite
        logits = np.log(priors) + _GAIN * (scores - np.fmax.reduce(scores, 1, keepdims=True))
        return q_values, np.where(np.isnan(logits), -np.inf, logits)

    def conclude(self, result: SearchResult, row: int, noise: np.ndarray) -> None:
        """`noise` [A] is added to the logits. Without any, it takes the best Q."""
        (q_values,), (logits,) = self.read(np.zeros(1, np.int64))
        root, visits = self.graph.nodes[0], np.zeros(self._actions, np.int32)
        graph.count_visits(self.graph, np.full(self._counts["nodes"], -1), visits)
        result.action[row] = (logits + noise).argmax() if noise.any() else self.graph.edges[root["best"]]["action"]
        result.policy[row], result.q_values[row], result.visits[row] = as_policy(logits), q_values, visits
        result.value[row], result.network_value[row] = root["worth"], root["estimate"]

    def follow(self, edges: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """The outcomes [L, n] of best play after each edge, and −1 where the graph has ended."""
        taken = np.full(draws.shape, -1)
        graph.follow(self.graph, edges.astype(np.int64), draws, taken)
        return taken

    def best_edges(self) -> np.ndarray:
        """From the root, until the line ends, leaves the graph or comes round."""
        taken = self.follow(self.graph.nodes["best"][:1], np.zeros((min(self.edge_count, _LONGEST_LINE), 1)))[:, 0]
        line = self.graph.outcomes["edge"][taken[taken >= 0]]
        return line[: len(set(line.tolist()))]

    def best_line(self) -> list[np.ndarray]:
        return [np.array(action) for action in self.graph.edges["action"][self.best_edges()].tolist()]

    def _grow(self, steps: int) -> bool:
        """Returns whether it has stopped at a sure win, and so has its values."""
        review, shortest = 0, max(self._actions, _SHORTEST_ROUND[not self._goal.may_stop])
        while (taken := self.steps) < steps and not self.is_whole:
            first, wanted = self.edge_count, min(max(taken // _GROWTH, shortest), steps - taken)
            count = max(wanted * first // taken, 1) if first else wanted
            if len(self.graph.nodes) < (rows := 1 + taken + MOST_DRAWS * count):
                *arrays, counts = self.graph
                self.graph = graph.Graph._make([*(graph.with_room(array, rows) for array in arrays), counts])
            edges = self.graph.edges[first : first + graph.select(self.graph, count)]
            self._take_in(self.world.step_along(edges, first, self.graph.outcomes[taken:]))
            if self._goal.may_stop and self.has_found_end:
                is_best = self._counts["best_end"] >= self._goal.best_end
                review = review or max(self.steps * 3 // 2 + self._actions, steps // _PATIENCE[not is_best])
                if self.steps >= min(review, steps) or self.is_whole:
                    doubt = np.inf if is_best else _DOUBT * self._error
                    graph.iterate_values(self.graph, self._outlook._replace(doubt=doubt, floor=float(self._goal.floor)))
                    if self.graph.nodes[0]["wins"] >= SURE:
                        return True
                    review = 2 * self.steps
        return False

    def _take_in(self, outcomes: int, masks: np.ndarray | None = None) -> None:
        observations, legal = self.world.seen_at(slice(int(self._counts["nodes"]), self.world.size))
        values, logits, learnt_q = self._latent.leaves(observations, 4 if len(observations) <= 12 else 32)
        logits = np.where(legal if masks is None else masks, np.fmax(logits, -1e9), np.float32(-np.inf))
        graph.expand(self.graph, outcomes, values, logits, learnt_q)
        self.rounds += 1


def as_policy(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)
