"""The arguments that are code, and so are never stored."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from lzero_ext.algorithm.evaluator import RewardMetric
from lzero_ext.algorithm.warm_up import WarmUpHook
from lzero_ext.envs.making import EnvFunction
from lzero_ext.errors import ConfigError


class UserCode(NamedTuple):
    model: torch.nn.Module | None = None
    env: EnvFunction | None = None
    warmup_hook: WarmUpHook | None = None
    before_evaluation: Callable[[Any], object] | None = None
    reward_metric: RewardMetric | None = None

    def given(self) -> list[str]:
        return [name for name, value in self._asdict().items() if value is not None]

    def checked(self) -> "UserCode":
        for name in set(self.given()) - {"model", "env"}:  # those two are checked where they are used
            if not callable(getattr(self, name)):
                raise ConfigError(f"{name} must be a function, not {getattr(self, name)!r}.")
        return self
