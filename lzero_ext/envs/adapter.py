"""The one DI-engine environment that every other is wrapped in."""

import copy
import math
import warnings
from typing import Any

import numpy as np
from easydict import EasyDict
from gymnasium import spaces

from lzero_ext.config.settings import Settings
from lzero_ext.engine.imports import ENV_REGISTRY, BaseEnv, BaseEnvTimestep
from lzero_ext.envs.description import EnvDescription, describe_env, with_stack
from lzero_ext.envs.game import SWITCH_KEY
from lzero_ext.envs.interface import read_reset, read_step, snapshot
from lzero_ext.envs.legality import Legality
from lzero_ext.envs.making import EnvFunction, make_configured_env
from lzero_ext.envs.masks import MASK_KEY, MaskMethod, find_mask, mask_method_of
from lzero_ext.model.history import Running

ENV_TYPE = "lzero_ext_gymnasium"
_ENCODING = {"model_type", "frame_stack_num", "memory", "reads_player", "counts", "learns_rules"}


def adapter_config(settings: Settings, is_train: bool = False) -> dict[str, Any]:
    """The `env` section for training or for evaluation, with the model's settings that decide the encoding."""
    env = settings.env
    return env.model_dump(exclude={"eval_kwargs"}) | {
        "kwargs": env.kwargs if is_train else env.kwargs | env.eval_kwargs,
        "encoding": settings.policy.model.model_dump(include=_ENCODING),
        "max_episode_steps": env.collect_max_episode_steps if is_train else env.eval_max_episode_steps,
        "is_train": is_train,
    }


@ENV_REGISTRY.register(ENV_TYPE)
class GymnasiumAdapter(BaseEnv):
    """Takes actions as the search gives them, and gives {"observation": flat array, "action_mask": [A] bool}.

    An episode's last `info` holds `terminated`, `cut`, `eval_episode_return`, and the environment's own as `env_info`.
    """

    description: EnvDescription
    _legality: Legality
    _mask_method: MaskMethod | None

    @classmethod
    def default_config(cls) -> EasyDict:
        return EasyDict(env_id=None, kwargs={})

    def __init__(self, cfg: Any, function: EnvFunction | None = None, render: bool = False) -> None:
        self.env = make_configured_env(cfg, function, render)
        self._cfg, self._was_reset = cfg, False
        self._adopt(describe_env(cfg, self.env))
        self.reward_space = spaces.Box(-np.inf, np.inf, ())
        self.limit = cfg.get("max_episode_steps") or math.inf
        self._next_seed: int | None = None
        self._dynamic_seed = True
        self._steps, self._return = 0, 0.0

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:
        self._next_seed, self._dynamic_seed = seed, dynamic_seed

    def reset(self, seed: int | None = None) -> Any:
        result = self.env.reset(seed=self._next_seed if seed is None else seed)
        self._follow_spaces()
        observation, info = read_reset(result, self.description.observation_space)
        self._steps, self._return, self._next_seed = 0, 0.0, None if self._dynamic_seed else self._next_seed
        self.raw = observation, find_mask(observation, info, self._mask_method)
        if (kind := self._legality.kind_of(self.raw[1])) and not self.description.mask_kind:
            self.description = self.description._replace(mask_kind=kind)
        self._seats = [Running(self.description.history) for _ in range(self.description.players)]  # the mover's first
        shown = self._shown(observation, self._legality.legal(*self.raw))
        if self._cfg.get("surveys") and (faint := self.observations.faint_images(observation)):
            self.description = self.description._replace(faint_images=faint)
        return shown

    def step(self, action: Any) -> Any:
        action = self._legality.nearest(action, *self.raw)
        self._seats[0].actions = [action]
        return self._step(self.actions.decode(action))

    def step_as_given(self, action: Any) -> Any:
        """With an action of the environment's own."""
        self._seats[0].actions = self.description.history.memory and [self.actions.encode(action)]
        return self._step(action)

    def _step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = read_step(self.env.step(action))
        self._steps += 1
        self._return += reward
        done = terminated or truncated or self._steps >= self.limit
        # Nothing is played from an episode's last state, so its mask may be empty.
        self.raw = observation, None if done else find_mask(observation, info, self._mask_method)
        legal = self.actions.legal(None) if done else self._legality.legal(*self.raw)
        summary: dict[str, Any] = {SWITCH_KEY: True} if self.description.players == 2 and info[SWITCH_KEY] else {}
        if done:
            summary |= {"terminated": terminated, "cut": not (terminated or truncated)}
            summary |= {"eval_episode_return": self._return, "env_info": snapshot(dict(info))}
        if SWITCH_KEY in summary:  # each player remembers only what it has seen and done itself
            self._seats.reverse()
        return BaseEnvTimestep(self._shown(observation, legal), reward, done, summary)

    def _shown(self, observation: Any, legal: np.ndarray) -> dict[str, np.ndarray]:
        return {"observation": self._seats[0].add(self.observations.encode(observation)[None])[0], MASK_KEY: legal}

    def close(self) -> None:
        self.env.close()

    def __repr__(self) -> str:
        return f"GymnasiumAdapter({self.env})"

    def restack(self, frames: int) -> None:
        if frames != self.description.history.stack:
            self._cfg = self._cfg | {"encoding": self._cfg["encoding"] | {"frame_stack_num": frames}}
            self._adopt(with_stack(self.description, frames))

    def _adopt(self, description: EnvDescription) -> None:
        self.description, self._mask_method = description, mask_method_of(self.env)
        self._declared = copy.deepcopy((self.env.observation_space, self.env.action_space))  # they may change in place
        self.observations, self.actions = self.description.observations, self.description.actions
        self._legality = Legality(self.actions, self._cfg.get("is_legal"))
        size, _ = description.history.layout(self.observations.size, self.observations.dtype)
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))
        self.action_space: spaces.Space = spaces.Discrete(self.actions.count)
        if not self.actions.is_listed:
            self.action_space = spaces.Box(-1, 1, (self.actions.count,))

    def _follow_spaces(self) -> None:
        """Some environments apply their configuration at the first reset. Each observation is checked anyway."""
        now, is_first, self._was_reset = (self.env.observation_space, self.env.action_space), not self._was_reset, True
        has_new_actions = now[1] != self._declared[1]
        if has_new_actions and not is_first:
            raise ValueError(
                f"the action space was {self._declared[1]}, and is now {now[1]}. Declare the largest one, and mask "
                "the actions that an episode lacks"
            )
        if has_new_actions and self._cfg.get("keeps_declared_spaces"):  # earlier releases read them before a reset
            warnings.warn(
                f"This agent knows only the actions {self._declared[1]}, but after a reset the environment has "
                f"{now[1]}. Train a new agent for those.",
                stacklevel=1,
            )
            self._declared = copy.deepcopy(now)
        elif is_first and now != self._declared:
            described = describe_env(self._cfg, self.env)
            if has_new_actions or described.encoding != self.description.encoding:
                self._adopt(described)
