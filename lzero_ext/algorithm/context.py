"""What the loop's stages pass to each other, and what they need around them. `run/` and `envs/` provide that."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from lzero_ext.algorithm.results import Episode, EvalReturn
from lzero_ext.replay import Batch, Transitions
from lzero_ext.search.simulator_world import Simulator


@dataclass
class Context:
    """One pass: a step in each environment (on Ray, one collector's task), and whatever has become due."""

    env_step: int = 0
    env_episode: int = 0
    train_iter: int = 0  # updates so far
    train_data: Batch | None = None  # the last of this pass
    train_output: dict[str, float] | None = None  # its metrics
    transitions: Transitions | None = None
    updates_due: int = 0
    evaluation: EvalReturn | None = None  # in the pass that a score arrives in
    is_last: bool = False  # the budget is spent
    stop: bool = False  # set it to end training after this pass

    @property
    def ends_call(self) -> bool:
        return bool(self.is_last or self.stop)


class StoppedError(BaseException):
    """Leaves a pass early."""


class Monitor(Protocol):
    @property
    def timed(self) -> Mapping[str, AbstractContextManager[None]]:
        """A stopwatch for each part of the loop."""

    def note_update(self, step: int, update: int, metrics: Mapping[str, float]) -> None:
        """Raises if training has diverged."""


class RemoteEvaluator(Protocol):
    """It plays while learning goes on: in another process, or between this one's updates."""

    def start(self, seeds: list[int], checkpoint: Mapping[str, Any]) -> None: ...
    def is_done(self) -> bool: ...
    def finish(self, while_waiting: Callable[[], None]) -> list[Episode]: ...


class Evaluations(Protocol):
    def advance(self, ctx: Any, while_waiting: Callable[[], None], remote: RemoteEvaluator | None = None) -> None:
        """Start one if it is due, and set `ctx.evaluation` when it ends."""

    def save_checkpoint(self, result: EvalReturn, ends_call: bool) -> None:
        """Of the weights that were evaluated last."""


class Observations(NamedTuple):
    values: np.ndarray  # [B, size]
    legal: np.ndarray  # [B, A]
    simulators: Callable[[], Sequence[Simulator]] | None = None  # gives those of the live environments, if asked
    pasts: np.ndarray | None = None  # [B, ...] see `rules/past.py`


class Environments(Protocol):
    count: int
    current: Observations  # what each shows now
    steps: int  # so far, for error messages
    starts_together: bool  # only a reset of all of them takes seeds
    seeded_count: int  # how many of them, from the first, a reset can give a seed of their own

    def reset(self, seeds: Mapping[int, int]) -> None:
        """Start an episode in each of these environments."""

    def step(self, env_ids: Sequence[int], actions: np.ndarray) -> list[Any]:
        """For each, its `reward`, `done`, and at the end an `info` with `terminated`, `cut` and `env_info`.

        None for one that has only started its next episode.
        """

    def simulators(self, env_ids: Sequence[int]) -> Sequence[Simulator]: ...

    def close(self) -> None: ...


def seen_in(pool: Environments, env_ids: Sequence[int]) -> Observations:
    """Copies of what these environments show now."""
    values, legal, _, pasts = pool.current
    assert pasts is not None
    return Observations(values[env_ids], legal[env_ids], lambda: pool.simulators(env_ids), pasts[env_ids])


class EnvironmentSource(Protocol):
    @property
    def is_single(self) -> bool:
        """Whether training and evaluation take turns with one environment."""

    @property
    def may_be_a_rig(self) -> bool:
        """Whether training has one instance, and nothing shows that there can be more."""

    @property
    def has_eval_env(self) -> bool:
        """Whether the user has named one for evaluation."""

    def open(self, count: int, is_train: bool, films: bool = False, raw: bool = False) -> Any:
        """`Environments`."""
