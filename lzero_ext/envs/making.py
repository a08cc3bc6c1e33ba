"""Makes an environment from an id or from the user's function, and explains why when it cannot."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from lzero_ext.di_engine import old_gym
from lzero_ext.envs.legacy import LegacyEnv
from lzero_ext.errors import ConfigError

EnvFunction = Callable[..., Any]


def make_env(
    env_id: str | None, kwargs: Mapping[str, Any], function: EnvFunction | None = None, render: bool = False
) -> gymnasium.Env:
    rendering = {"render_mode": "rgb_array"} if render else {}
    if function is None:
        if env_id is None:
            raise ConfigError("Name an environment: pass env_id, or env= with a function that makes one.")
        return _make_registered(env_id, {**kwargs, **rendering})
    if not callable(function):
        raise ConfigError(
            f"env= takes a function that makes an environment, since several are needed; got {function!r}. "
            "Pass the class, or `lambda: MyEnv(...)`."
        )
    env = function(**{**kwargs, **(rendering if render and _takes_render_mode(function) else {})})
    if isinstance(env, old_gym.Env):  # DI-engine's BaseEnv is one
        return LegacyEnv(env)
    if not isinstance(env, gymnasium.Env):
        raise ConfigError(f"env= must return a Gymnasium, gym or DI-engine environment, but returned {env!r}.")
    if render and env.render_mode is None and "rgb_array" in env.metadata.get("render_modes", ()):
        env.unwrapped.render_mode = "rgb_array"
    return env


def _takes_render_mode(function: EnvFunction) -> bool:
    try:
        return "render_mode" in inspect.signature(function).parameters
    except ValueError:
        return False


def _make_registered(env_id: str, kwargs: Mapping[str, Any]) -> gymnasium.Env:
    try:
        with warnings.catch_warnings():
            # CartPole-v0 is asked for on purpose, and the codecs check what Gymnasium's checker would.
            warnings.filterwarnings("ignore", ".*out of date")
            return gymnasium.make(env_id, **{"disable_env_checker": True, **kwargs})
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        if "box2d" in str(error).lower():
            raise ConfigError(
                f"{env_id} needs the box2d extra. Install it with: pip install 'gymnasium[box2d]'"
            ) from error
        raise ConfigError(f"{env_id} needs a package that is missing: {error}") from error
    except gymnasium.error.Error as error:
        raise ConfigError(
            f"Gymnasium cannot make the environment {env_id!r}: {error} For your own, register it first or pass env=."
        ) from error
    except TypeError as error:
        if not kwargs:
            raise
        raise ConfigError(f"{env_id} does not take the arguments {dict(kwargs)}; see env.kwargs. {error}") from error
