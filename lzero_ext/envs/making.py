"""Makes an environment from an id or from the user's function, and explains why when it cannot."""

import contextlib
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from lzero_ext.config.env_arguments import as_given
from lzero_ext.config.presets import suite_of
from lzero_ext.config.settings import AtariSettings
from lzero_ext.engine.imports import old_gym
from lzero_ext.envs.atari import id_with_protocol, protocol_arguments, with_protocol
from lzero_ext.envs.camera import FromControlCamera, FromPixels
from lzero_ext.envs.game import AgainstOpponent, SelfPlay, is_game
from lzero_ext.envs.interface import LegacyEnv, is_current, read_reset, read_step, takes
from lzero_ext.envs.masks import find_mask, mask_method_of, mask_rows
from lzero_ext.envs.rendering import frame_rate_of, switch_to_pictures
from lzero_ext.envs.suites import MinAtarFixes, MujocoFixes, make_game, missing_package, register_suite
from lzero_ext.errors import ConfigError

EnvFunction = Callable[..., Any]


def make_configured_env(cfg: Mapping[str, Any], function: EnvFunction | None, render: bool) -> gymnasium.Env:
    """`cfg` has the keys of the `env` section, and `is_train`."""
    env_id, kwargs, repeats = cfg["env_id"], as_given(cfg.get("kwargs", {})), cfg.get("action_repeat", 1)
    suite, atari = None if function else suite_of(env_id), AtariSettings(**cfg.get("atari", {}))
    from_pixels = cfg.get("from_pixels", False)
    if suite == "atari" and atari.preprocess:
        if clash := sorted(set(kwargs) & set(protocol_arguments(atari))):
            raise ConfigError(
                f"The argument {clash[0]} is set by the Atari protocol. Use env.action_repeat and the keys under "
                "env.atari, or set env.atari.preprocess to false."
            )
        env = make_env(env_id, kwargs | protocol_arguments(atari), None, render)
        return with_protocol(env, atari, repeats, cfg.get("is_train", False))
    env = make_env(env_id, kwargs, function, render or from_pixels)
    if is_game(env):
        return _wrap_game(env, cfg, render)
    if suite == "minatar":
        env = MinAtarFixes(env)
    elif suite == "dmc":
        env.metadata = {**env.metadata, "render_fps": 1 / env.get_wrapper_attr("dt")}
    elif (render or from_pixels) and env.has_wrapper_attr("mujoco_renderer"):
        env = MujocoFixes(env)
    env = ActionRepeat(env, repeats) if repeats > 1 else env
    return (FromControlCamera if suite == "dmc" else FromPixels)(env) if from_pixels else env


def _wrap_game(game: Any, cfg: Mapping[str, Any], render: bool) -> gymnasium.Env:
    if cfg.get("action_repeat", 1) > 1 or cfg.get("encoding", {}).get("frame_stack_num", 1) > 1:
        raise ConfigError("In a game of two players, env.action_repeat and policy.model.frame_stack_num must be 1.")
    if cfg.get("from_pixels"):
        raise ConfigError(
            "A picture does not say whose turn it is in a game of two players. Leave env.from_pixels off."
        )
    env = SelfPlay(game, cfg.get("encoding", {}).get("reads_player"))
    env.render_mode = "rgb_array" if render else None
    plays_itself = cfg.get("is_train") and cfg.get("battle_mode", "self_play_mode") == "self_play_mode"
    return env if plays_itself else AgainstOpponent(env, cfg.get("opponent"))


def make_env(
    env_id: str | None, kwargs: Mapping[str, Any], function: EnvFunction | None = None, render: bool = False
) -> gymnasium.Env:
    if function is None:
        if env_id is None:
            raise ConfigError("Name an environment: pass env_id, or env= with a function that makes one.")
        if suite_of(env_id) == "board":
            return make_game(env_id, kwargs, render)
        return _make_with_render_mode(lambda **options: _make_registered(env_id, options), kwargs, render)
    env = call_env_function(function, kwargs, render)
    if is_game(env):
        return env
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise ConfigError("A VectorEnv cannot be used on Ray, with env.manager.type subprocess, or by make_env.")
    if isinstance(env, type) or not (hasattr(env, "reset") and hasattr(env, "step")):
        raise ConfigError(
            f"env= must return a Gymnasium, gym, DI-engine or PettingZoo environment, but returned {env!r}."
        )
    if not is_current(env):
        return LegacyEnv(env)
    if render:
        switch_to_pictures(env)
    return env


def call_env_function(function: Any, kwargs: Mapping[str, Any], render: bool) -> Any:
    if not callable(function):
        refuse_foreign_vector(function)
        raise ConfigError(
            f"env= takes a function that makes an environment, since several are needed; got {function!r}. "
            "Pass the class, or `lambda: MyEnv(...)`. If there can be only this one, pass `lambda: env`, and set "
            "env.collector_env_num and env.evaluator_env_num to 1."
        )
    env = _make_with_render_mode(function, kwargs, render and takes(function, "render_mode", or_any=True))
    refuse_foreign_vector(env)
    return env


def refuse_foreign_vector(env: Any) -> None:
    """Another library's batch, if read as one environment, would fail obscurely or mix its episodes up."""
    if hasattr(env, "step_async") and hasattr(env, "env_is_wrapped"):
        kind = "a VecEnv of Stable-Baselines3"
    elif not isinstance(env, gymnasium.vector.VectorEnv) and hasattr(env, "num_envs") and env.num_envs not in (1, None):
        kind = f"a batch of {env.num_envs} environments"
    else:
        return
    raise ConfigError(
        f"{type(env).__name__} is {kind}, and only Gymnasium's VectorEnv is supported. Pass a function that makes "
        "one environment, with env.collector_env_num for their number, or use gymnasium.make_vec."
    )


def _make_with_render_mode(make: EnvFunction, kwargs: Mapping[str, Any], render: bool) -> Any:
    """An environment that refuses the mode is made without it, and fails only when it is asked for a picture."""
    if render:
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*render_mode")
            return make(**{**kwargs, "render_mode": "rgb_array"})
    return make(**kwargs)


def registration_of(env_id: str | None) -> Any:
    """For another process, which has not run the user's `gymnasium.register`. The suites register themselves."""
    return None if suite_of(env_id) else gymnasium.registry.get(env_id or "")


def register_again(registration: Any) -> None:
    if registration:
        gymnasium.registry.setdefault(registration.id, registration)


def import_suite(env_id: str | None) -> None:
    """A missing package is reported later, when the environment is made."""
    with contextlib.suppress(gymnasium.error.DependencyNotInstalled, ImportError):
        register_suite(suite_of(env_id))


def _make_registered(env_id: str, kwargs: Mapping[str, Any]) -> gymnasium.Env:
    try:
        register_suite(suite_of(env_id))
        with warnings.catch_warnings():
            # CartPole-v0 is asked for on purpose, and the codecs check what Gymnasium's checker would.
            warnings.filterwarnings("ignore", ".*out of date")
            return gymnasium.make(env_id, **{"disable_env_checker": True, **kwargs})
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise missing_package(env_id, "box2d" if "box2d" in str(error).lower() else suite_of(env_id), error) from error
    except gymnasium.error.Error as error:
        import_suite("ALE/Pong-v5")
        if proper := id_with_protocol(env_id):
            raise ConfigError(f"Gymnasium cannot make {env_id!r}. For the Atari game, use {proper}.") from error
        if env_id in old_gym.envs.registry and not str(old_gym.spec(env_id).entry_point).startswith("gym."):
            raise ConfigError(
                f"{env_id} is registered with the old gym, not with Gymnasium. Pass env=lambda: gym.make({env_id!r})."
            ) from error
        raise ConfigError(
            f"Gymnasium cannot make the environment {env_id!r}: {error} For your own, register it first, name its "
            "module as in my_module:MyEnv-v0, or pass env=."
        ) from error
    except TypeError as error:
        if not kwargs:
            raise
        raise ConfigError(f"{env_id} does not take the arguments {dict(kwargs)}; see env.kwargs. {error}") from error
    except (RuntimeError, ValueError) as error:
        if not (kwargs and suite_of(env_id)):  # a fault in the user's own code keeps its type
            raise
        raise ConfigError(f"{env_id} cannot be made with {dict(kwargs)}; see env.kwargs. {error}") from error


class ActionRepeat(gymnasium.Wrapper):
    """Stops early at the episode's end, and when the action mask changes, since the action may no longer be legal."""

    def __init__(self, env: gymnasium.Env, repeats: int) -> None:
        super().__init__(env)
        self._repeats, self._mask_method = repeats, mask_method_of(env)
        self.metadata = {**env.metadata, "render_fps": frame_rate_of(env) / repeats}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = read_reset(self.env.reset(seed=seed), self.observation_space)
        self._mask = self._mask_now(observation, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self._repeats):
            observation, reward, terminated, truncated, info = read_step(self.env.step(action))
            total += reward
            if terminated or truncated:
                break
            before, self._mask = self._mask, self._mask_now(observation, info)
            if before != self._mask:
                break
        return observation, total, terminated, truncated, info

    def _mask_now(self, observation: Any, info: dict[str, Any]) -> list | None:
        mask = find_mask(observation, info, self._mask_method)
        return None if mask is None else [row.tolist() for row in mask_rows(mask)]
