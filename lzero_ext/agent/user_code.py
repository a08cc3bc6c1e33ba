"""The arguments that are code, and so are never stored."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import torch
from gymnasium.vector import VectorEnv, VectorWrapper

from lzero_ext.algorithm.evaluator import RewardMetric
from lzero_ext.algorithm.own_loss import ExtraLoss, OwnTargets
from lzero_ext.algorithm.warm_up import WarmUpHook
from lzero_ext.config.nested import flatten, plain
from lzero_ext.envs.legality import IsLegal
from lzero_ext.envs.making import EnvFunction, make_env, refuse_foreign_vector
from lzero_ext.envs.vector_dialects import changed_attribute
from lzero_ext.errors import ConfigError
from lzero_ext.model import StateModel

_OF_ANY_NETWORK = {"policy.model.model_type": "mlp"}  # it gets observations as they are


class UserCode(NamedTuple):
    model: torch.nn.Module | None = None
    env: EnvFunction | None = None
    warmup_hook: WarmUpHook | None = None
    before_evaluation: Callable[[Any], object] | None = None
    reward_metric: RewardMetric | None = None
    extra_loss: ExtraLoss | None = None
    eval_env: Any = None  # a function, once it has been checked
    opponent: Any = None
    targets: OwnTargets | None = None
    is_legal: IsLegal | None = None

    def given(self) -> list[str]:
        return [name for name, value in self._asdict().items() if value is not None]

    def checked(self) -> "UserCode":
        for name in set(self.given()) - {
            "model",
            "env",
            "eval_env",
            "opponent",
        }:  # those are checked where they are used
            if not callable(getattr(self, name)):
                raise ConfigError(f"{name} must be a function, not {getattr(self, name)!r}.")
        env, eval_env = self.env, self.eval_env
        if isinstance(env, VectorEnv) and eval_env is None:
            remedy = "Pass a function that makes one, or eval_env=."
            if env.spec is None or env.unwrapped is not env:
                raise ConfigError(f"Evaluation needs a VectorEnv of its own. {remedy}")
            if other := changed_attribute(env):
                raise ConfigError(f"Evaluation needs its own VectorEnv, which would have another {other}. {remedy}")
            return self._replace(env=_first_and_others(env, partial(gymnasium.make_vec, env.spec)))
        return self._replace(
            env=as_env_function(env) if isinstance(env, VectorEnv) else env, eval_env=as_env_function(eval_env)
        )


class _Borrowed(VectorWrapper):
    """No other can be made, so it stays open for the next evaluation or `train` call."""

    def close(self, **kwargs: Any) -> None:
        pass


def as_env_function(given: Any) -> EnvFunction | None:
    if isinstance(given, str):
        return lambda render_mode=None, **kwargs: make_env(given, kwargs, render=bool(render_mode))
    if isinstance(given, VectorEnv):
        return lambda: _Borrowed(given)
    if not (given is None or callable(given)):
        refuse_foreign_vector(given)
        raise ConfigError(f"Give an id, or a function that makes the environment, not {given!r}.")
    return given


def _first_and_others(first: Any, make: EnvFunction) -> EnvFunction:
    unused = [first]
    return lambda **kwargs: unused.pop() if unused and not kwargs else make(**kwargs)


def fit_model(model: torch.nn.Module | None, num_q_heads: int | None) -> None:
    """A user's `StateModel` gets Q heads by default, which stored weights or the settings may not have."""
    if isinstance(model, StateModel) and model.q_heads and num_q_heads == 0:
        model.drop_q_heads()


def settings_of_model(model: torch.nn.Module | None) -> dict[str, Any]:
    """The settings that a user's model decides, by dotted key."""
    if not isinstance(model, StateModel):
        return {} if model is None else _OF_ANY_NETWORK
    sizes = plain(model.settings.model_dump(exclude_none=True)) | {
        "model_type": "conv" if model.settings.images else "mlp",
        "continuous_action_space": bool(model.settings.continuous_action_space),
        "learns_rules": bool(model.settings.learns_rules),
        "ordered_parts": model.settings.ordered_parts or (),
        "counts": model.settings.counts or (),
        "action_counts": model.settings.action_counts or (),
    }
    return flatten({"policy": {"model": sizes, "use_value_prefix": model.lstm is not None}})
