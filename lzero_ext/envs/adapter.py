"""The one DI-engine environment that every other is wrapped in."""

import math
import multiprocessing
import os
import random
import signal
import threading
import traceback
from typing import Any, NamedTuple

import numpy as np
from easydict import EasyDict
from gymnasium import spaces

from lzero_ext.config.settings import Settings
from lzero_ext.envs.actions import MAX_LISTED, ActionCodec
from lzero_ext.envs.codecs import MASK_KEY, FrameStack, ObservationCodec
from lzero_ext.envs.making import EnvFunction, make_configured_env
from lzero_ext.integrations.ding.imports import ENV_REGISTRY, BaseEnv, BaseEnvTimestep

ENV_TYPE = "lzero_ext_gymnasium"
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def adapter_config(settings: Settings, is_train: bool = False) -> dict[str, Any]:
    env = settings.env
    return env.model_dump() | {
        "encoding": settings.policy.model.model_dump(include={"model_type", "frame_stack_num"}),
        "max_episode_steps": env.collect_max_episode_steps if is_train else env.eval_max_episode_steps,
        "is_train": is_train,
    }


@ENV_REGISTRY.register(ENV_TYPE)
class GymnasiumAdapter(BaseEnv):
    """Takes actions as the search gives them, and gives {"observation": flat array, "action_mask": [A] bool}.

    An episode's last `info` holds `terminated`, `eval_episode_return`, and the environment's own as `env_info`.
    """

    @classmethod
    def default_config(cls) -> EasyDict:
        return EasyDict(env_id=None, kwargs={})

    def __init__(self, cfg: Any, function: EnvFunction | None = None, render: bool = False) -> None:
        self.env = make_configured_env(cfg, function, render)
        encoding, layout = cfg.get("encoding", {}), cfg.get("image_layout", "auto")
        levels = cfg.get("each_dim_disc_size", 11) if cfg.get("manually_discretization") else None
        self.observations = ObservationCodec(self.env.observation_space, encoding.get("model_type", "mlp"), layout)
        self.actions = ActionCodec(self.env.action_space, levels, cfg.get("max_listed_actions", MAX_LISTED))
        self._stack = FrameStack(encoding.get("frame_stack_num", 1))
        self.observation_space = spaces.Box(-np.inf, np.inf, (self._stack.length * self.observations.size,))
        self.action_space: spaces.Space = spaces.Discrete(self.actions.count)
        if self.actions.is_continuous or self.actions.sampled_counts:
            self.action_space = spaces.Box(-1, 1, (self.actions.count,))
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
        return {"observation": self._stack.add(self.observations.encode(observation), is_first=True), MASK_KEY: legal}

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(self.actions.decode(action))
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
        encoded = {"observation": self._stack.add(self.observations.encode(observation)), MASK_KEY: legal}
        return BaseEnvTimestep(encoded, reward, done, summary)

    def close(self) -> None:
        self.env.close()

    def __repr__(self) -> str:
        return f"GymnasiumAdapter({self.env})"


class Failure(NamedTuple):
    """An exception, carried in place of an observation. The env managers would retry it, or rewrap it."""

    description: str
    error: BaseException | None  # None from a worker process, since not every exception can be pickled


def _exit_with_parent() -> None:
    """Even in the middle of a step that never ends."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


class ManagedAdapter(GymnasiumAdapter):
    """The adapter as our own pools run it."""

    def __init__(self, cfg: Any, function: EnvFunction | None) -> None:
        self._in_worker = multiprocessing.current_process().name.startswith("subprocess_env_manager")
        if self._in_worker:
            for number in (signal.SIGINT, signal.SIGTERM):  # the main process saves first, and then ends its workers
                signal.signal(number, lambda *_: None)  # SIG_IGN would pass on to the environment's own children
            threading.Thread(target=_exit_with_parent, daemon=True).start()
        self._timeouts = cfg.get("manager", {})
        super().__init__(cfg, function)

    def reset(self, seed: int | None = None) -> Any:
        if self._in_worker:  # forked workers would otherwise share one stream of the global generators
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
        try:
            return super().reset(seed)
        except BaseException as error:
            return self._failure(error, "at a reset", "reset_timeout")

    def step(self, action: Any) -> Any:
        try:
            return super().step(action)
        except BaseException as error:
            return BaseEnvTimestep(self._failure(error, "in a step", "step_timeout"), 0.0, False, {})

    def _failure(self, error: BaseException, when: str, timeout: str) -> Failure:
        description = f"{when}: {type(error).__name__}: {error}"
        if isinstance(error, TimeoutError) and not error.args and self._timeouts.get(timeout):  # DI-engine's alarm
            description += f"it took longer than env.manager.{timeout} = {self._timeouts[timeout]} s"
        if self._in_worker:
            return Failure(f"{description}\n\nIn the worker:\n{traceback.format_exc()}", None)
        return Failure(description, error)
