"""Keeps paths that the search has played in its world, and mixes them into the batches (Dyna; Sutton, 1991).

They are new with each search, so a network cannot learn them by heart. Where the search has found a sure way to an end
that pays, its values and its policy are the targets.
"""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.network import Network
from lzero_ext.replay.records import Batch, blank_batch
from lzero_ext.resumable import Resumable
from lzero_ext.search.graph_search import SURE, GraphSearch, as_policy
from lzero_ext.search.rules_world import RulesWorld
from lzero_ext.search.simulator_world import Rollout

_COLUMNS = (
    *("observations", "actions", "rewards", "signs", "legal", "is_step", "is_terminal"),
    *("policies", "search_values", "is_searched", "is_solved"),
)
_IN_REWARDS = ("rewards", "search_values")
_MOST_PATHS, _MOST_BYTES = 4096, 8 * 2**20
_PATHS_PER_SEARCH, _USES = 96, 2
_LEAST_TRUST = 0.85  # a path ends before a step whose rules have been seen only once or twice


class ImaginedPaths(Resumable):
    def __init__(self, settings: PolicySettings, network: Network) -> None:
        self._length, self._share, self._network = settings.path_length, settings.imagined_share, network
        self._share *= settings.learns_from_imagined
        self._columns: dict[str, np.ndarray] = {}  # [steps, paths, ...], with rewards in the user's units
        self._written = self._uses_left = 0

    def add_from(self, search: GraphSearch, scale: float, rng: np.random.Generator) -> None:
        """Best play after some of its edges: those of its best line, and any others."""
        if self._share and (count := min(search.edge_count // 2, _PATHS_PER_SEARCH)):
            firsts, line = rng.integers(search.edge_count, size=count), search.best_edges()[: count // 2]
            firsts[: len(line)] = line
            taken = search.follow(firsts, rng.random((self._length + 1, count)))
            taken[~np.logical_and.accumulate(search.graph.outcomes["trust"][taken.clip(0)] >= _LEAST_TRUST)] = -1
            if (is_kept := taken[0] >= 0).any():
                self.add(self._paths_in(search, taken[:, is_kept], rng), scale)

    def add_rollouts(self, rollouts: Sequence[Rollout], legal: np.ndarray, rng: np.random.Generator) -> None:
        """`legal` [B, F] has the masks of the rows that they start from."""
        if not (self._share and rollouts):
            return
        length, kind = self._length, self._network.actions
        stacks = [[*each.stacks, *each.stacks[-1:] * length][: length + 1] for each in rollouts]
        paths = blank_batch(np.array(stacks).swapaxes(0, 1), kind)
        anything = kind.random(np.ones((length * len(rollouts), kind.size), np.bool_), rng)
        paths.actions[:], paths.signs[:] = anything.reshape(paths.actions.shape), 1
        for b, (row, _, actions, outcomes) in enumerate(rollouts):
            count, last = min(len(actions), length), outcomes[:length][-1]
            paths.actions[:count, b], paths.rewards[:count, b] = actions[:count], [x.reward for x in outcomes[:count]]
            paths.signs[:count, b] = [x.sign or 1 for x in outcomes[:count]]
            paths.legal[: count + 1, b] = [legal[row], *(x.legal for x in outcomes[:count])]
            paths.is_step[: count + (count == length and not last.is_over), b] = 1
            paths.is_terminal[count:, b] = last.sign == 0
        self.add(paths, 1.0)

    def add(self, paths: Batch, scale: float) -> None:
        new = {name: getattr(paths, name) for name in _COLUMNS}
        new |= {name: new[name] * np.float32(scale) for name in _IN_REWARDS}
        if not self._columns:
            room = int(np.clip(_MOST_BYTES // sum(x[:, 0].nbytes for x in new.values()), 1, _MOST_PATHS))
            # Filled now, so that memory does not creep up as they come into use.
            self._columns = {name: np.full((len(x), room, *x.shape[2:]), 0, x.dtype) for name, x in new.items()}
        count, room = len(paths.slots), self._columns["rewards"].shape[1]
        places = (self._written + np.arange(count)) % room
        for name, column in new.items():
            self._columns[name][:, places] = column
        self._written += count
        self._uses_left = min(self._uses_left + _USES * count, _USES * room)

    def mix_into(self, batch: Batch, scale: float, rng: np.random.Generator) -> int:
        """They replace the batch's last rows. Returns how many real ones are left."""
        size = len(batch.slots)
        if (count := int(self._share * size)) > self._uses_left or not count:
            return size
        self._uses_left -= count
        places = rng.integers(min(self._written, self._columns["rewards"].shape[1]), size=count)
        for name, column in self._columns.items():
            target, rows = getattr(batch, name), column.take(places, 1)
            rows = rows / np.float32(scale) if name in _IN_REWARDS else rows
            target[:, -count:] = rows if isinstance(target, np.ndarray) else self._network.to_device(rows)
        batch.ages[:, -count:], batch.weights[-count:] = 0, batch.weights.mean()
        return size - count

    def state(self) -> dict[str, Any]:
        return {"columns": self._columns, "written": self._written, "uses_left": self._uses_left}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Paths of another length are dropped."""
        fits = len(state["columns"].get("rewards", ())) == self._length
        self._columns = {name: column.copy() for name, column in state["columns"].items() if fits}
        self._written, self._uses_left = state["written"] * fits, state["uses_left"] * fits

    def _paths_in(self, search: GraphSearch, taken: np.ndarray, rng: np.random.Generator) -> Batch:
        """`taken` [L + 1, n] are the outcomes along each."""
        graph, is_step, times = search.graph, taken >= 0, np.arange(len(taken))[:, None]
        outcomes = graph.outcomes[taken.clip(0)]
        if (is_rough := is_step & (graph.edges["is_rough"][outcomes["edge"]] > 0)).any():
            # Stand-ins would teach the wrong odds. A path ends after a fair sample that leaves its line.
            children, world = outcomes["child"].copy(), cast(RulesWorld, search.world)
            outcomes[is_rough] = world.sample(graph.edges, outcomes["edge"][is_rough], rng)
            is_step[1:] &= np.logical_and.accumulate(outcomes["child"] == children)[:-1]
        outcomes = np.take_along_axis(outcomes, np.minimum(times, is_step.sum(0) - 1), 0)
        edges = graph.edges[outcomes["edge"]]  # past a path's end, its last step repeats
        nodes = np.where(is_step, edges["node"], outcomes["child"])
        observations, legal = (x.reshape(*nodes.shape, -1) for x in search.world.seen_at(nodes.ravel()))
        paths, found = blank_batch(observations, self._network.actions), graph.nodes[nodes * is_step]
        paths.actions[:] = np.where(is_step, edges["action"], rng.integers(legal.shape[-1], size=nodes.shape))[:-1]
        paths.rewards[:], paths.legal[:] = (outcomes["reward"] * is_step)[:-1], legal & is_step[..., None]
        paths.signs[:] = np.where(is_step & (outcomes["sign"] < 0), -1, 1)[:-1]
        paths.is_step[:], paths.is_terminal[:] = is_step, ~is_step & (outcomes["sign"] == 0)
        paths.policies[is_step] = as_policy(search.read(nodes[is_step])[1])
        paths.search_values[:], paths.is_searched[:] = found["worth"] * is_step, is_step
        paths.is_solved[:] = is_step & (found["wins"] >= SURE) & (search.has_stopped or search.is_whole)
        return paths
