"""Who carries out the loop's work: this process, or the actors of `integrations/ray/workers.py`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from lzero_ext.algorithm.collector import Collector
from lzero_ext.algorithm.context import RemoteEvaluator
from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.algorithm.reanalyser import Reanalyser
from lzero_ext.algorithm.schedules import Horizon
from lzero_ext.algorithm.update_result import UpdateResult
from lzero_ext.config.settings import Settings
from lzero_ext.replay import Batch, ReplayBuffer, Transitions
from lzero_ext.replay.buffer import Buffer
from lzero_ext.replay.device_frames import to_sample_from


class RunFacts(NamedTuple):
    """What a batch's targets depend on, and the buffer does not know."""

    budget: int
    clocks: list[tuple[int, float]]  # see `TimeLimit`
    horizon: Horizon | None = None

    def fill_in(self, batch: Batch) -> Batch:
        batch.budget[0] = self.budget
        for index, value in self.clocks:
            batch.is_terminal[(batch.observations[..., index] == value) & (batch.is_step == 0)] = 1
        if self.horizon:
            self.horizon.apply(batch)
        return batch


class Workers(Protocol):
    """`update` gets the batch that `sample` gave last. `update_priorities` gets the batches in the same order."""

    replay: ReplayBuffer
    evaluator: RemoteEvaluator | None = None  # None: evaluation runs in this process

    def play(self, exploration: Mapping[str, float] | None, steps_left: int) -> Transitions: ...
    def reanalyse(self) -> None: ...
    def can_sample(self, beta: float) -> bool: ...
    def sample(self, beta: float, facts: RunFacts) -> Batch: ...
    def update(self, batch: Batch, learning_rate: float) -> UpdateResult: ...
    def update_priorities(self, slots: np.ndarray, priorities: np.ndarray) -> None: ...

    def start(self) -> None:
        """Called before each `train` call."""
        return

    def measures(self) -> dict[str, float]:
        """Curves about the workers themselves."""
        return {}

    def close(self, keep_replay: bool) -> ReplayBuffer:
        """Returns the buffer for the loop to go on with."""
        return self.replay


@dataclass
class LocalWorkers(Workers):
    settings: Settings
    policy: EfficientZero
    replay: ReplayBuffer
    collector: Collector
    reanalyser: Reanalyser
    rng: np.random.Generator

    def play(self, exploration: Mapping[str, float] | None, steps_left: int) -> Transitions:
        return self.collector.step(exploration)

    def reanalyse(self) -> None:
        positions = self._view.stalest(self.settings.policy.reanalyze_batch_size)
        self.replay.take_reanalysis(self.reanalyser.search(positions), self.policy.learner.updates)

    def can_sample(self, beta: float) -> bool:
        return self.replay.can_sample(self.settings.policy.batch_size)

    def sample(self, beta: float, facts: RunFacts) -> Batch:
        size, scale = self.settings.policy.batch_size, self.policy.reward_scale.value
        return facts.fill_in(self._view.sample(size, self.rng, beta, scale))

    def update(self, batch: Batch, learning_rate: float) -> UpdateResult:
        return EfficientZero.update(self.policy, batch, learning_rate)  # without the checks for a user's batch

    def update_priorities(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        self.replay.update_priorities(slots, priorities)

    @cached_property
    def _view(self) -> Buffer:
        return to_sample_from(self.replay, self.policy.network.device)
