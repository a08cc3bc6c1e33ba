"""What it takes to rebuild the running episodes: each one's seed and actions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lzero_ext.algorithm.context import Environments
from lzero_ext.model.actions import Listed


class Trajectories:
    """An episode past `limit` steps is forgotten, so that memory stays flat in one that never ends."""

    def __init__(self, envs: int, limit: int) -> None:
        self._limit, self.lengths = limit, np.zeros(envs, np.int64)
        self._seeds: dict[int, int] = {}
        self._actions: dict[int, list[Any]] = {}
        self._returns: dict[int, float] = {}

    def start(self, seeds: Mapping[int, int]) -> None:
        for env_id, seed in seeds.items():
            self._seeds[env_id], self._actions[env_id], self._returns[env_id] = seed, [], 0.0
            self.lengths[env_id] = 0

    def extend(self, actions: np.ndarray, timesteps: list[Any]) -> None:
        """With one step of every environment."""
        self.lengths += 1
        for env_id, action in enumerate(actions.tolist()):
            if (played := self._actions.get(env_id)) is not None:
                played.append(action)
                self._returns[env_id] += timesteps[env_id].reward
                if len(played) > self._limit:
                    del self._actions[env_id]

    def describe(self, pool: Environments) -> list[dict[str, Any] | None]:
        """For each environment, how its episode came about, and where that must lead."""
        return [
            {
                "seed": self._seeds[env_id],
                "actions": np.array(self._actions[env_id]),
                "return": self._returns[env_id],
                "observation": pool.current.values[env_id].copy(),
                "legal": pool.current.legal[env_id].copy(),
            }
            if env_id in self._actions
            else None
            for env_id in range(pool.count)
        ]

    def rebuild(self, pool: Environments, episodes: list[dict[str, Any] | None], kind: Listed) -> list[int]:
        """Play them again. Returns the environments that did not arrive where they had been."""
        known = {i: episode for i, episode in enumerate(episodes) if episode and len(episode["actions"]) <= self._limit}
        if known:
            pool.reset({env_id: episode["seed"] for env_id, episode in known.items()})
        returns = dict.fromkeys(known, 0.0)
        for time in range(max((len(episode["actions"]) for episode in known.values()), default=0)):
            playing = {i: episode["actions"][time] for i, episode in known.items() if time < len(episode["actions"])}
            for env_id, action in list(playing.items()):
                if not kind.allowed(action[None], pool.current.legal[[env_id]])[0]:
                    del playing[env_id], known[env_id]
            timesteps = pool.step(list(playing), np.array(list(playing.values()))) if playing else []
            for env_id, step in zip(playing, timesteps, strict=True):
                returns[env_id] += step.reward
                if step.done:
                    del known[env_id]
        for env_id, episode in list(known.items()):
            if (
                returns[env_id] == episode["return"]
                and np.array_equal(pool.current.values[env_id], episode["observation"])
                and np.array_equal(pool.current.legal[env_id], episode["legal"])
            ):
                self._seeds[env_id], self._returns[env_id] = episode["seed"], episode["return"]
                self._actions[env_id], self.lengths[env_id] = episode["actions"].tolist(), len(episode["actions"])
            else:
                del known[env_id]
        return [env_id for env_id in range(pool.count) if env_id not in known]
