"""Gives DI-engine environments and old `gym` ones Gymnasium's interface."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lzero_ext.envs.codecs import MASK_KEY
from lzero_ext.integrations.ding.imports import BaseEnv, old_gym


def _as_gymnasium_space(space: Any) -> Any:
    old: Any = old_gym.spaces
    if isinstance(space, old.Box):
        return spaces.Box(space.low, space.high, space.shape, space.dtype.type)
    if isinstance(space, old.Discrete):
        return spaces.Discrete(space.n, start=space.start)
    if isinstance(space, old.MultiDiscrete):
        return spaces.MultiDiscrete(space.nvec)
    if isinstance(space, old.MultiBinary):
        return spaces.MultiBinary(space.n)
    if isinstance(space, old.Tuple):
        return spaces.Tuple([_as_gymnasium_space(child) for child in space.spaces])
    if isinstance(space, old.Dict):
        return spaces.Dict({key: _as_gymnasium_space(child) for key, child in space.spaces.items()})
    return space


class LegacyEnv(gymnasium.Env):
    def __init__(self, env: Any) -> None:
        # Old gym's step checker and its Acrobot use these aliases, which NumPy 2 removed.
        vars(np).update(bool8=np.bool_, float_=np.float64)
        self._env = env
        try:
            declared = env.observation_space, env.action_space
        except AttributeError:  # many DI-engine environments make their spaces at the first reset
            self.reset(seed=0)
            declared = env.observation_space, env.action_space
        self.observation_space, self.action_space = map(_as_gymnasium_space, declared)
        self.render_mode = "rgb_array"

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if "seed" in inspect.signature(self._env.reset).parameters or isinstance(self._env, old_gym.Wrapper):
            return self._split(self._env.reset(seed=seed), {})
        fixed = {"dynamic_seed": False} if "dynamic_seed" in inspect.signature(self._env.seed).parameters else {}
        self._env.seed(seed, **fixed)
        return self._split(self._env.reset(), {})

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        # DI-engine's convention for a discrete action is an array of one.
        action = np.atleast_1d(action) if isinstance(self._env, BaseEnv) else action
        observation, reward, *ends, info = self._env.step(action)
        if len(ends) == 1:
            truncated = bool(ends[0]) and bool(info.get("TimeLimit.truncated"))
            ends = [bool(ends[0]) and not truncated, truncated]
        observation, info = self._split(observation, info)
        return observation, reward, ends[0], ends[1], info

    def render(self) -> Any:
        takes_mode = "mode" in inspect.signature(self._env.render).parameters or isinstance(self._env, old_gym.Wrapper)
        return self._env.render(mode="rgb_array") if takes_mode else self._env.render()

    def close(self) -> None:
        self._env.close()

    def _split(self, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """LightZero's environments wrap the observation in a dict that their space does not mention."""
        is_declared = isinstance(getattr(self, "observation_space", None), spaces.Dict)
        if isinstance(observation, Mapping) and "observation" in observation and not is_declared:
            return observation["observation"], {**info, MASK_KEY: observation.get(MASK_KEY)}
        return observation, info
