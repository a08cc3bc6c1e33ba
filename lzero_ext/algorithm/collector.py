"""Steps the training environments."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from lzero_ext.algorithm.context import Environments, EnvironmentSource, seen_in
from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.algorithm.exploration import ExplorationClock, RandomHolds, Strength
from lzero_ext.algorithm.randomness import Stream, episode_seeds, generator, globals_kept
from lzero_ext.algorithm.trajectories import Trajectories
from lzero_ext.config.settings import Settings
from lzero_ext.errors import EnvError
from lzero_ext.messages import logger
from lzero_ext.replay import Moves, Transitions
from lzero_ext.resumable import Resumable

_NO_STEP = SimpleNamespace(reward=0.0, done=False)


class Collector(Resumable):
    """Its episodes run on from one `train` call to the next."""

    saved = ("steps", "episodes", "_serials", "_rng", "exploration_clock", "_holds")

    def __init__(self, settings: Settings, policy: EfficientZero, source: EnvironmentSource) -> None:
        self._policy, self._actions, self._source = policy, policy.network.actions, source
        self._rng = generator(settings.seed, Stream.EPISODES)
        self._count, self._longest_episode = settings.env.collector_env_num, settings.env.eval_max_episode_steps or 0
        self.exploration_clock = ExplorationClock(settings.policy)
        self._holds = RandomHolds(self._actions, self._count, self._rng)
        self._pool: Environments | None = None
        self._trajectories = Trajectories(self._count, settings.save.max_replayed_steps)
        self._to_rebuild: list[Any] | None = None
        self._may_drive_rig = settings.save.replay_on_single_instance
        self._serials = np.zeros(self._count, np.int64)
        self.steps = self.episodes = 0
        self._is_mid_step = False

    def step(self, exploration: Mapping[str, float] | None, strength: Strength | None = None) -> Transitions:
        """One step in each environment, at random if there is no `exploration`. `strength` overrules the clock's."""
        self._is_mid_step = True
        pool, count = self._pool or self._open(), self._count
        seen = seen_in(pool, list(range(count)))
        if exploration:
            action, policy, search_value, network_value, *_ = self._policy.explore(seen, **exploration)
        else:
            action = self._actions.random(seen.legal, self._rng)
            policy = np.zeros((count, self._actions.policy_size), np.float32)
            search_value, network_value = np.full((2, count), np.nan, np.float32)
        strength = strength or self.exploration_clock.strength()
        action = self._holds.apply(action, seen.legal, strength)
        timesteps = pool.step(range(count), action)
        is_step = np.array([step is not None for step in timesteps]) if pool.starts_together else None
        if is_step is None:
            self._trajectories.extend(action, timesteps)
        timesteps = [step or _NO_STEP for step in timesteps]
        terminated = np.array([step.done and step.info["terminated"] for step in timesteps])
        is_over = np.array([step.done for step in timesteps])
        if is_step is None:
            cuttable = slice(int(strength.spares_first), None)
            is_over[cuttable] |= self._trajectories.lengths[cuttable] >= strength.longest_episode
        transitions: Any = Transitions(
            env_id=np.arange(count),
            serial=self._serials.copy(),
            observation=seen.values,
            legal=seen.legal,
            action=action,
            reward=np.array([step.reward for step in timesteps], np.float32),
            terminated=terminated,
            truncated=is_over & ~terminated,
            next_observation=pool.current.values.copy(),
            policy=policy,
            search_value=search_value,
            network_value=network_value,
        )
        if self._policy.settings.model.players == 2:
            transitions = Moves._make([*transitions, np.array(["turn_passed" in step.info for step in timesteps])])
        if is_step is not None and not is_step.all():
            transitions = transitions.select(is_step)
        self.exploration_clock.note(transitions)
        ended = np.flatnonzero(is_over).tolist()
        self._holds.let_go(ended)
        if ended and self._source.is_single:  # evaluation may have a turn before the next episode starts
            self._pool = None
        elif ended:
            self._reset(pool, ended)
        self._serials += 1
        self.steps += len(transitions.reward)
        self.episodes += len(ended)
        self._is_mid_step = False
        return transitions

    @property
    def holds_only_env(self) -> bool:
        """Whether an episode is running in the environment that evaluation needs too."""
        return self._pool is not None and self._source.is_single

    def free_only_env(self, each_step: Callable[[], None] = lambda: None) -> None:
        """Play such an episode to its end. Those steps are not learnt from, so it counts as truncated."""
        if self._pool and self._source.is_single:
            pool, self._pool, self._serials = self._pool, None, self._serials + 1
            self._holds.let_go([0])
            for _ in range(self._longest_episode):
                each_step()
                if pool.step([0], self._policy.search(pool.current).action)[0].done:
                    break

    def hand_over(self) -> None:
        """From now on, other collectors play the environments, and this one keeps the accounts."""
        if self._to_rebuild:
            logger.warning("On Ray, the running episodes are not rebuilt, and count as truncated.")
        self._to_rebuild = [None] * self._count

    def adopt(self, new: Transitions, first_env: int, is_after_gap: bool) -> Transitions:
        """Count another collector's steps, whose environments are ours from `first_env` on, and number them as ours."""
        envs = slice(first_env, first_env + new.env_id.max() + 1)
        self._serials[envs] += is_after_gap
        time = new.serial - new.serial[0]
        new = new._replace(env_id=new.env_id + first_env, serial=self._serials[envs][new.env_id] + time)
        self.exploration_clock.note(new)
        self._serials[envs] += time[-1] + 1
        self.steps += len(new.action)
        self.episodes += int((new.terminated | new.truncated).sum())
        return new

    def close(self) -> None:
        """A later `step` may rebuild the running episodes. After a fault in a step, they count as truncated."""
        if self._pool:
            self._to_rebuild = None if self._is_mid_step else self._trajectories.describe(self._pool)
            self._pool.close()
            self._pool, self._serials = None, self._serials + 2 * self._is_mid_step  # a gap, even past that step

    def state(self) -> dict[str, Any]:
        return super().state() | {
            "running": self._trajectories.describe(self._pool) if self._pool else self._to_rebuild
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        if len(state["serials"]) != self._count:
            logger.warning("The number of environments has changed, so the running episodes count as truncated.")
            state = {**state, "serials": 0, "running": None, "holds": self._holds.state()}
        super().restore(state)
        self._to_rebuild = state["running"]

    def _open(self) -> Environments:
        episodes, self._to_rebuild = self._to_rebuild, None
        if episodes and self._source.may_be_a_rig and not self._may_drive_rig:
            episodes, self._serials = None, self._serials + 1
            logger.warning(
                "The running episode counts as truncated, since the one instance may be a real device. For a "
                "simulator, save.replay_on_single_instance restores the episode by replaying its actions."
            )
        pool, starting = self._rebuild(episodes) if episodes else (self._new_pool(), list(range(self._count)))
        pool.steps = self.steps
        if starting:
            self._reset(pool, starting)
        return pool

    def _new_pool(self) -> Environments:
        self._pool = self._source.open(self._count, True)
        return self._pool

    def _rebuild(self, episodes: list[Any]) -> tuple[Environments, list[int]]:
        """Returns the environments that need a new episode, too."""
        with globals_kept():  # an unbroken run would draw nothing here
            pool = self._new_pool()
            try:
                lost = self._trajectories.rebuild(pool, episodes, self._actions)
            except EnvError:  # the old actions made no sense in a different episode
                pool.close()
                pool, lost = self._new_pool(), list(range(self._count))
        if lost:
            self._serials[lost] += 1
            logger.warning(
                f"{len(lost)} of {self._count} running episodes could not be rebuilt, and count as truncated. They do "
                "not follow from their seed and actions alone, are longer than save.max_replayed_steps, or were on Ray "
                "or in a VectorEnv."
            )
        return pool, lost

    def _reset(self, pool: Environments, env_ids: list[int]) -> None:
        seeds = dict(zip(env_ids, episode_seeds(self._rng, len(env_ids)), strict=True))
        pool.reset(seeds)
        if not pool.starts_together:
            self._trajectories.start(seeds)
