"""The arguments that are code, and so are never stored."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from lzero_ext.algorithm.evaluator import RewardMetric
from lzero_ext.algorithm.extra_loss import ExtraLoss
from lzero_ext.algorithm.warm_up import WarmUpHook
from lzero_ext.config.nested import flatten, plain
from lzero_ext.envs.making import EnvFunction
from lzero_ext.errors import ConfigError
from lzero_ext.model import StateModel

_OF_ANY_NETWORK = {"policy.model.model_type": "mlp", "policy.model.num_q_heads": 0}  # it gets observations as they are


class UserCode(NamedTuple):
    model: torch.nn.Module | None = None
    env: EnvFunction | None = None
    warmup_hook: WarmUpHook | None = None
    before_evaluation: Callable[[Any], object] | None = None
    reward_metric: RewardMetric | None = None
    extra_loss: ExtraLoss | None = None

    def given(self) -> list[str]:
        return [name for name, value in self._asdict().items() if value is not None]

    def checked(self) -> "UserCode":
        for name in set(self.given()) - {"model", "env"}:  # those two are checked where they are used
            if not callable(getattr(self, name)):
                raise ConfigError(f"{name} must be a function, not {getattr(self, name)!r}.")
        return self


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
        "action_counts": model.settings.action_counts or (),
    }
    return flatten({"policy": {"model": sizes, "use_value_prefix": model.lstm is not None}})
