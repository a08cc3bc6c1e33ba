"""Steps the training environments."""

from collections.abc import Callable

import numpy as np

from lzero_ext.config.settings import Settings
from lzero_ext.engine.isolation import Stream, episode_seeds, generator
from lzero_ext.engine.persistence import Persistence
from lzero_ext.envs.making import EnvFunction
from lzero_ext.envs.pool import EnvPool, Observations
from lzero_ext.model.actions import actions_of
from lzero_ext.replay import Transitions
from lzero_ext.search import SearchResult


class Collector:
    """Its episodes run on from one `train` call to the next."""

    def __init__(self, settings: Settings, function: EnvFunction | None) -> None:
        self._settings, self._function = settings, function
        self._rng = generator(settings.seed, Stream.EPISODES)
        self._count = settings.env.collector_env_num
        self._actions = actions_of(settings.policy.model)
        self._persistence = Persistence(settings.policy.max_action_hold, self._actions, self._count, self._rng)
        self._pool: EnvPool | None = None
        self._serial = self.steps = self.episodes = 0

    def step(self, search: Callable[[Observations], SearchResult] | None) -> Transitions:
        """One step in each environment, at random if there is no `search`."""
        pool, count = self._pool or self._open(), self._count
        seen = Observations(pool.current.values.copy(), pool.current.legal.copy())
        if search:
            action, policy, search_value, network_value, *_ = search(seen)
        else:
            action = self._actions.random(seen.legal, self._rng)
            policy = np.zeros((count, self._actions.policy_size), np.float32)
            search_value, network_value = np.full((2, count), np.nan, np.float32)
        if self._persistence.is_active:
            action = self._persistence.hold(action, seen.legal)
        timesteps = pool.step(range(count), action)
        transitions = Transitions(
            env_id=np.arange(count),
            serial=np.array([self._serial] * count),
            observation=seen.values,
            legal=seen.legal,
            action=action,
            reward=np.array([step.reward for step in timesteps], np.float32),
            terminated=np.array([step.done and step.info["terminated"] for step in timesteps]),
            truncated=np.array([step.done and not step.info["terminated"] for step in timesteps]),
            next_observation=pool.current.values.copy(),
            policy=policy,
            search_value=search_value,
            network_value=network_value,
        )
        if self._persistence.is_active:
            self._persistence.observe(transitions)
        ended = [env_id for env_id, step in enumerate(timesteps) if step.done]
        if ended:
            self._reset(pool, ended)
        self._serial += 1
        self.steps += count
        self.episodes += len(ended)
        return transitions

    def close(self) -> None:
        """A later `step` starts new episodes, and the running ones count as truncated."""
        if self._pool:
            self._pool.close()
            self._pool, self._serial = None, self._serial + 2  # a gap, even if a step was in flight

    def _open(self) -> EnvPool:
        self._pool = EnvPool(self._settings, self._function, self._count, is_train=True)
        self._pool.steps = self.steps
        self._reset(self._pool, list(range(self._count)))
        return self._pool

    def _reset(self, pool: EnvPool, env_ids: list[int]) -> None:
        pool.reset(dict(zip(env_ids, episode_seeds(self._rng, len(env_ids)), strict=True)))
