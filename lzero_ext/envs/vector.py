"""A Gymnasium `VectorEnv` as a pool: one call steps all of its environments."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from lzero_ext.algorithm.context import Observations
from lzero_ext.envs.batches import rows_of
from lzero_ext.envs.codecs import FrameStack
from lzero_ext.envs.description import EnvDescription, describe_spaces, running_statistics_in
from lzero_ext.envs.interface import read_reward
from lzero_ext.envs.masks import MASK_KEY, find_mask
from lzero_ext.envs.rendering import render_frame
from lzero_ext.errors import ConfigError, EnvError, VideoError
from lzero_ext.integrations.ding.imports import BaseEnvTimestep


def describe_vector(cfg: Mapping[str, Any], env: VectorEnv) -> EnvDescription:
    layers = [env]
    while hasattr(layers[-1], "env"):
        layers.append(layers[-1].env)
    found = describe_spaces(cfg, env.single_observation_space, env.single_action_space, _mask_method(env) is not None)
    limit = env.spec.max_episode_steps if env.spec else None
    rate = env.metadata.get("render_fps") or 30
    return found._replace(
        time_limit=limit, running_statistics=running_statistics_in(layers), frame_rate=rate, vector_size=env.num_envs
    )


def _mask_method(env: Any) -> Any:
    if isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        has_one = env.unwrapped.call("has_wrapper_attr", "action_masks")[0]
        return (lambda: env.unwrapped.call("action_masks")) if has_one else None
    return getattr(env, "action_masks", None) or getattr(env.unwrapped, "action_masks", None)


class VectorPool:
    """An episode that has ended starts again by itself, so only a reset of all the environments takes seeds.

    In Gymnasium's default mode that restart takes up a step, which gives no timestep.
    """

    current: Observations
    starts_together, steps = True, 0

    def __init__(self, env: Any, cfg: Mapping[str, Any], films: bool = False, raw: bool = False) -> None:
        self._env, self.count, self.description = env, env.num_envs, describe_vector(cfg, env)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._mask_method, self._films, self._is_raw = _mask_method(env), films, raw
        self._limit, self._stack = cfg["max_episode_steps"] or np.inf, FrameStack(cfg["encoding"]["frame_stack_num"])
        self._has_ended, self._lengths = np.zeros(self.count, np.bool_), np.zeros(self.count, np.int64)
        self._restarted: Any = None  # what the environment returned for the next episodes
        self._is_running = False
        for key, is_set in (
            ("action_repeat", cfg["action_repeat"] > 1),
            ("collect_max_episode_steps", cfg["is_train"] and cfg["max_episode_steps"]),
        ):
            if is_set:
                raise ConfigError(
                    f"env.{key} needs environments that can be reset one by one. Do that in your VectorEnv."
                )

    def reset(self, seeds: Mapping[int, int]) -> None:
        """Of only those that have just ended, in training."""
        if self._is_running and self._limit == np.inf:
            return self._restart()
        every: Any = [*seeds.values(), *[0] * (self.count - len(seeds))]
        takes_list = isinstance(self._env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        self._is_running, self._has_ended[:], self._lengths[:] = True, False, 0
        observations, info = self._guarded(
            "at a reset", lambda: self._env.reset(seed=every if takes_list else every[0])
        )
        self._guarded("at a reset", lambda: self._show(observations, info, True))

    def step(self, env_ids: Sequence[int], actions: np.ndarray) -> list[Any]:
        """The others get a legal action too."""
        timesteps = self._guarded("in a step", lambda: self._step(env_ids, actions))
        self.steps += len(env_ids)
        return [timesteps[env_id] for env_id in env_ids]

    def close(self) -> None:
        self._env.close()

    def _step(self, env_ids: Sequence[int], actions: np.ndarray) -> list[Any]:
        if self._mode == AutoresetMode.DISABLED and self._has_ended.any():
            self._restart()
        codec, is_restart = self.description.actions, self._has_ended & (self._mode == AutoresetMode.NEXT_STEP)
        chosen = dict(zip(env_ids, actions if self._is_raw else codec.decode_batch(actions), strict=True))
        batch = [chosen[i] if i in chosen else codec.any_legal(self.current.legal[i]) for i in range(self.count)]
        observations, rewards, terminated, truncated, info = self._env.step(np.array(batch))
        terminated, truncated = np.asarray(terminated, np.bool_), np.asarray(truncated, np.bool_)
        self._lengths = np.where(is_restart, 0, self._lengths + 1)
        self._has_ended, self._restarted = terminated | truncated, (observations, info)
        if self._mode == AutoresetMode.SAME_STEP and self._has_ended.any():
            rows = rows_of(observations, self.description.observation_space)
            observations = [info["final_obs"][i] if self._has_ended[i] else row for i, row in enumerate(rows)]
        self._show(observations, info, is_restart)
        timesteps: list[Any] = []
        for i, (reward, done) in enumerate(zip(np.asarray(rewards).tolist(), self._has_ended.tolist(), strict=True)):
            summary = {}
            if done or self._lengths[i] >= self._limit:
                last = _info_of(info.get("final_info", info) if done else info, i)
                summary = {"terminated": bool(terminated[i]), "cut": not done, "env_info": last}
            timesteps.append(
                None if is_restart[i] else BaseEnvTimestep(None, read_reward(reward), bool(summary), summary)
            )
        return timesteps

    def _restart(self) -> None:
        if self._mode != AutoresetMode.NEXT_STEP:
            ended, self._has_ended = self._has_ended, np.zeros(self.count, np.bool_)
            if self._mode == AutoresetMode.DISABLED:
                kept, self._restarted = self.current.legal, self._env.reset(options={"reset_mask": ended.copy()})
            self._guarded(
                "at a reset", lambda: self._show(self._restarted[0], self._restarted[1], ended, only_first=True)
            )
            if self._mode == AutoresetMode.DISABLED:  # that info has only the new episodes' masks
                self.current.legal[~ended] = kept[~ended]

    def _show(self, observations: Any, info: Mapping[str, Any], is_first: Any, only_first: bool = False) -> None:
        env, masks = self.description, find_mask(observations, info, self._mask_method)
        frames, legal = env.observations.encode_batch(observations), np.ones((self.count, env.actions.count), np.bool_)
        for i in () if masks is None else np.flatnonzero(~self._has_ended & (is_first if only_first else True)):
            legal[i] = env.actions.legal(masks[i])
        if only_first and self._mode == AutoresetMode.SAME_STEP:
            legal[~is_first] = self.current.legal[~is_first]
        self.current = Observations(self._stack.add_batch(frames, is_first, only_first), legal)
        if self._is_raw:
            self.raw = rows_of(observations, env.observation_space)[0], None if masks is None else masks[0]
        if self._films:
            self.frame = render_frame(lambda: self._env.render()[0])

    def _guarded(self, when: str, work: Any) -> Any:
        try:
            return work()
        except VideoError:
            raise
        except Exception as error:
            raise EnvError(
                f"The VectorEnv failed at step {self.steps}, {when}: {type(error).__name__}: {error}"
            ) from error


def _info_of(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    """A vector's info has an array under each key, and under `_key`, which of its entries count."""
    return {
        key: _info_of(value, index) if isinstance(value, Mapping) else value[index]
        for key, value in info.items()
        if f"_{key}" in info and info[f"_{key}"][index] and key != MASK_KEY
    }
