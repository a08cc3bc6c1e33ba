"""What collecting and evaluating need of the environments. `envs/pool.py` provides it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np


class Observations(NamedTuple):
    values: np.ndarray  # [B, size]
    legal: np.ndarray  # [B, A]


class Environments(Protocol):
    count: int
    current: Observations  # what each shows now
    steps: int  # so far, for error messages

    def reset(self, seeds: Mapping[int, int]) -> None:
        """Start an episode in each of these environments."""

    def step(self, env_ids: Sequence[int], actions: np.ndarray) -> list[Any]:
        """For each, its `reward`, `done`, and at the end an `info` with `terminated`, `cut` and `env_info`."""

    def close(self) -> None: ...


MakeEnvironments = Callable[[int, bool], Environments]  # how many, and whether they are for training
