"""The one DI-engine environment that every other is wrapped in."""

import copy
import math
import multiprocessing
import random
import signal
import traceback
from typing import Any, NamedTuple

import numpy as np
from easydict import EasyDict
from gymnasium import spaces

from lzero_ext.di_engine import ENV_REGISTRY, BaseEnv, BaseEnvTimestep
from lzero_ext.envs.codecs import MASK_KEY, ActionCodec, ObservationCodec
from lzero_ext.envs.making import EnvFunction, make_env

ENV_TYPE = "lzero_ext_gymnasium"
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@ENV_REGISTRY.register(ENV_TYPE)
class GymnasiumAdapter(BaseEnv):
    """Takes numbered actions, and gives {"observation": flat array, "action_mask": [A] bool}.

    An episode's last `info` holds `terminated`, `eval_episode_return`, and the environment's own as `env_info`.
    """

    @classmethod
    def default_config(cls) -> EasyDict:
        return EasyDict(env_id=None, kwargs={})

    def __init__(self, cfg: Any, function: EnvFunction | None = None, render: bool = False) -> None:
        self.env = make_env(cfg["env_id"], copy.deepcopy(cfg.get("kwargs", {})), function, render)
        self.observations = ObservationCodec(self.env.observation_space)
        self.actions = ActionCodec(self.env.action_space)
        self.observation_space = spaces.Box(-np.inf, np.inf, (self.observations.size,))
        self.action_space = spaces.Discrete(self.actions.count)
        self.reward_space = spaces.Box(-np.inf, np.inf, ())
        self._limit = cfg.get("max_episode_steps") or math.inf
        self._next_seed: int | None = None
        self._dynamic_seed = True
        self._steps, self._return = 0, 0.0

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:
        self._next_seed, self._dynamic_seed = seed, dynamic_seed

    def reset(self, seed: int | None = None) -> Any:
        observation, info = self.env.reset(seed=self._next_seed if seed is None else seed)
        self._steps, self._return, self._next_seed = 0, 0.0, None if self._dynamic_seed else self._next_seed
        legal = self.actions.legal(observation, info.get(MASK_KEY))
        return {"observation": self.observations.encode(observation), MASK_KEY: legal}

    def step(self, action: Any) -> Any:
        number = action if isinstance(action, int) else np.asarray(action).item()
        observation, reward, terminated, truncated, info = self.env.step(self.actions.decode(number))
        reward = float(reward if isinstance(reward, int | float) else np.asarray(reward).item())
        if not abs(reward) < _FLOAT32_MAX:
            raise ValueError(f"the reward is {reward}")
        self._steps += 1
        self._return += reward
        done = bool(terminated or truncated or self._steps >= self._limit)
        # Nothing is played from an episode's last state, so its mask may be empty.
        legal = self.actions.legal(None) if done else self.actions.legal(observation, info.get(MASK_KEY))
        summary = {}
        if done:
            summary = {"terminated": bool(terminated), "eval_episode_return": self._return, "env_info": dict(info)}
            summary["cut"] = not (terminated or truncated)
        encoded = {"observation": self.observations.encode(observation), MASK_KEY: legal}
        return BaseEnvTimestep(encoded, reward, done, summary)

    def close(self) -> None:
        self.env.close()

    def __repr__(self) -> str:
        return f"GymnasiumAdapter({self.env})"


class Failure(NamedTuple):
    """An exception, carried in place of an observation. The env managers would retry it, or rewrap it."""

    description: str
    error: BaseException | None  # None from a worker process, since not every exception can be pickled


class ManagedAdapter(GymnasiumAdapter):
    """The adapter as our own pools run it."""

    def __init__(self, cfg: Any, function: EnvFunction | None) -> None:
        super().__init__(cfg, function)
        self._in_worker = multiprocessing.current_process().name.startswith("subprocess_env_manager")
        if self._in_worker:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process closes its workers

    def reset(self, seed: int | None = None) -> Any:
        if self._in_worker:  # forked workers would otherwise share one stream of the global generators
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
        try:
            return super().reset(seed)
        except BaseException as error:
            return self._failure(error, "at a reset")

    def step(self, action: Any) -> Any:
        try:
            return super().step(action)
        except BaseException as error:
            return BaseEnvTimestep(self._failure(error, "in a step"), 0.0, False, {})

    def _failure(self, error: BaseException, when: str) -> Failure:
        description = f"{when}: {type(error).__name__}: {error}"
        if self._in_worker:
            return Failure(f"{description}\n\nIn the worker:\n{traceback.format_exc()}", None)
        return Failure(description, error)
