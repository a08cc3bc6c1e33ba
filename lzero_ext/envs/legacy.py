"""Makes a Gymnasium environment of DI-engine's, of old `gym`'s, and of any object with `reset`, `step` and spaces."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lzero_ext.engine.imports import BaseEnv, old_gym
from lzero_ext.envs.interface import read_reset, read_step
from lzero_ext.envs.masks import MASK_KEY


def layers_of(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the environment itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper | old_gym.Wrapper | LegacyEnv):
        yield from layers_of(env.env)


def is_current(env: Any) -> bool:
    """Whether it can be used as it is."""
    if not isinstance(env, gymnasium.Env) or not _all_take(env, "reset", "seed"):
        return False
    return not any(isinstance(getattr(env, f"{kind}_space", None), old_gym.Space) for kind in ("observation", "action"))


def takes(method: Callable[..., Any], name: str, or_any: bool = False) -> bool:
    parameters = inspect.signature(method).parameters
    return name in parameters or (or_any and any(p.kind == p.VAR_KEYWORD for p in parameters.values()))


def _all_take(env: Any, method: str, name: str) -> bool:
    """A wrapper passes on what it is given, so each layer must take it."""
    layers = [layer for layer in layers_of(env) if hasattr(layer, method)]
    return all(takes(getattr(x, method), name, or_any=x is not layers[-1] or not hasattr(x, "seed")) for x in layers)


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
        self.env, self._takes_seed = env, _all_take(env, "reset", "seed")
        # From 0.22 to 0.25, gym gives reset's info, and so the first mask, only when it is asked to.
        asks = takes(list(layers_of(env))[-1].reset, "return_info") and _all_take(env, "reset", "return_info")
        self._reset_options = {"return_info": True} if asks else {}
        try:
            self._read_spaces()
        except AttributeError:  # many DI-engine environments make their spaces at the first reset
            self.reset(seed=0)
        self.render_mode = "rgb_array"
        if masked := [layer for layer in layers_of(env) if hasattr(layer, "action_masks")]:
            self.action_masks = masked[0].action_masks

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if not self._takes_seed:
            self._seed(seed)
        result = self.env.reset(**({"seed": seed} if self._takes_seed else {}), **self._reset_options)
        self._read_spaces()
        return self._split(*read_reset(result, self.observation_space))

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        # DI-engine's convention for a discrete action is an array of one.
        action = np.atleast_1d(action) if isinstance(self.env, BaseEnv) else action
        observation, reward, terminated, truncated, info = read_step(self.env.step(action))
        observation, info = self._split(observation, info)
        return observation, reward, terminated, truncated, info

    def render(self) -> Any:
        if all(takes(layer.render, "mode", or_any=True) for layer in layers_of(self.env)):
            with contextlib.suppress(TypeError):  # gym 0.25 hides the signature behind **kwargs
                return self.env.render(mode="rgb_array")
        *_, innermost = layers_of(self.env)
        if not getattr(innermost, "render_mode", None):
            innermost.render_mode = "rgb_array"
        return self.env.render()

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()

    def _read_spaces(self) -> None:
        declared = self.env.observation_space, self.env.action_space
        self.observation_space, self.action_space = map(_as_gymnasium_space, declared)

    def _seed(self, seed: int | None) -> None:
        *_, innermost = layers_of(self.env)
        if hasattr(innermost, "seed") and callable(innermost.seed):
            innermost.seed(seed, **({"dynamic_seed": False} if takes(innermost.seed, "dynamic_seed") else {}))
        elif isinstance(innermost, gymnasium.Env):
            gymnasium.Env.reset(innermost, seed=seed)

    def _split(self, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """LightZero's environments wrap the observation in a dict that their space does not mention."""
        is_declared = isinstance(self.observation_space, spaces.Dict)
        if isinstance(observation, Mapping) and "observation" in observation and not is_declared:
            return observation["observation"], {MASK_KEY: observation.get(MASK_KEY), **info}
        return observation, info
