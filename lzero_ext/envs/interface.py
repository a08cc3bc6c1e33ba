"""Reads environments of every interface: Gymnasium's, old gym's, DI-engine's, or plain `reset`, `step` and spaces."""

import contextlib
import inspect
import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lzero_ext.engine.imports import BaseEnv, old_gym
from lzero_ext.envs.masks import MASK_KEY

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def read_reset(result: Any, space: Any) -> tuple[Any, dict[str, Any]]:
    """The observation and the info. `reset` may have returned the observation alone."""
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
        if result is None:
            raise ValueError("reset returned None. It must return (observation, info)")
        return result, {}
    last = space[1] if isinstance(space, spaces.Tuple) and len(space) == 2 else None
    if isinstance(last, spaces.Dict) and set(result[1] or ()) == set(last.spaces):
        return result, {}  # a Tuple observation that only looks like (observation, info)
    return result[0], dict(result[1] or {})


def read_step(result: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
    """Gymnasium's five values. `step` may have returned old gym's four."""
    if not isinstance(result, tuple | list) or len(result) not in (4, 5):
        raise ValueError(
            f"step returned {reprlib.repr(result)}. It must return (observation, reward, terminated, truncated, info)"
        )
    observation, reward, *ends, info = result
    if not isinstance(info := {} if info is None else info, Mapping):
        raise ValueError(f"the info is a {type(info).__name__}. Return a dict, which may be empty")
    if len(ends) == 1:
        truncated = bool(ends[0]) and bool(info.get("TimeLimit.truncated"))
        ends = [bool(ends[0]) and not truncated, truncated]
    return observation, read_reward(reward), bool(ends[0]), bool(ends[1]), info  # type: ignore[return-value]


def read_reward(reward: Any) -> float:
    try:
        if not isinstance(reward, int | float):
            reward = reward.item() if hasattr(reward, "item") else np.asarray(reward).item()
        number = float(reward)
    except (OverflowError, RuntimeError, TypeError, ValueError):
        raise ValueError(f"the reward is {reprlib.repr(reward)}. It must be one number") from None
    if not abs(number) < _FLOAT32_MAX:
        raise ValueError(f"the reward is {number}")
    return number


def snapshot(value: Any, depth: int = 8) -> Any:
    """A copy of an info's plain containers, which the environment may fill again in its next episode."""
    if type(value) is dict and depth:
        return {key: snapshot(child, depth - 1) for key, child in value.items()}
    if type(value) is list and depth:
        return [snapshot(child, depth - 1) for child in value]
    return value.copy() if type(value) in (np.ndarray, set) else value


def layers_of(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the environment itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper | old_gym.Wrapper | LegacyEnv):
        yield from layers_of(env.env)


def is_current(env: Any) -> bool:
    """Whether it follows Gymnasium's interface, and so needs no `LegacyEnv`."""
    if not isinstance(env, gymnasium.Env) or not _all_take(env, "reset", "seed"):
        return False
    return not any(isinstance(getattr(env, f"{kind}_space", None), old_gym.Space) for kind in ("observation", "action"))


def takes(method: Callable[..., Any], name: str, or_any: bool = False) -> bool:
    try:
        parameters = inspect.signature(method).parameters
    except ValueError:  # compiled code may have no signature
        return False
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
    """Gives any other environment Gymnasium's interface."""

    def __init__(self, env: Any) -> None:
        # Old gym's step checker and its Acrobot use these aliases, which NumPy 2 removed.
        vars(np).update(bool8=np.bool_, float_=np.float64)
        *_, self._innermost = layers_of(env)
        self.env, self._takes_seed = env, _all_take(env, "reset", "seed")
        # From 0.22 to 0.25, gym gives reset's info, and so the first mask, only when it is asked to.
        asks = takes(self._innermost.reset, "return_info") and _all_take(env, "reset", "return_info")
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
        if not getattr(self._innermost, "render_mode", None):
            self._innermost.render_mode = "rgb_array"
        return self.env.render()

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()

    def _read_spaces(self) -> None:
        declared = self.env.observation_space, self.env.action_space
        self.observation_space, self.action_space = map(_as_gymnasium_space, declared)

    def _seed(self, seed: int | None) -> None:
        if callable(method := getattr(self._innermost, "seed", None)):
            method(seed, **({"dynamic_seed": False} if takes(method, "dynamic_seed") else {}))
        elif isinstance(self._innermost, gymnasium.Env):
            gymnasium.Env.reset(self._innermost, seed=seed)

    def _split(self, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """LightZero's environments wrap the observation in a dict that their space does not mention."""
        is_declared = isinstance(self.observation_space, spaces.Dict)
        if isinstance(observation, Mapping) and "observation" in observation and not is_declared:
            return observation["observation"], {MASK_KEY: observation.get(MASK_KEY), **info}
        return observation, info
