"""The loop's work, done in this process. `cluster/workers.py` hands the same work to Ray."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from lzero_ext.algorithm.collector import Collector
from lzero_ext.algorithm.evaluator import Evaluator
from lzero_ext.algorithm.reanalyser import Reanalyser
from lzero_ext.algorithm.update_result import UpdateResult
from lzero_ext.config.settings import Settings
from lzero_ext.integrations.ding.policy import EfficientZeroPolicy
from lzero_ext.replay import Batch, ReplayBuffer, Transitions
from lzero_ext.resumable import Resumable
from lzero_ext.run.isolation import Stream, generator
from lzero_ext.run.results import Episode


class Workers(Resumable):
    saved = ("collector", "_reanalyser", "_sampling")
    evaluates_aside = False  # whether learning can go on during an evaluation

    def __init__(
        self,
        settings: Settings,
        policy: EfficientZeroPolicy,
        replay: ReplayBuffer,
        collector: Collector,
        evaluator: Evaluator,
    ) -> None:
        self._settings, self._policy = settings, policy
        self.replay, self.collector, self.evaluator = replay, collector, evaluator
        self._reanalyser = Reanalyser(policy.learner.target, settings)
        self._sampling = generator(settings.seed, Stream.SAMPLING)

    def start(self) -> None:
        """Before each `train` call."""

    def close(self) -> None:
        """The running episodes end, and the buffer stays."""
        self.collector.close()

    def discard(self) -> None:
        """When nobody needs the buffer any more."""
        self.collector.close()

    def play(self, exploration: Mapping[str, float] | None, steps_left: int) -> Transitions:
        """At least one step. Without `exploration`, at random."""
        return self.collector.step(partial(self._policy.collect_mode.forward, **exploration) if exploration else None)

    def push(self, new: Transitions, priorities: np.ndarray | None) -> None:
        self.replay.push(new, priorities, self._policy.learner.updates, check=False)

    def reanalyse(self, updates: int) -> None:
        positions = self.replay.stalest(self._settings.policy.reanalyze_batch_size)
        self.replay.take_reanalysis(self._reanalyser.search(positions, self._policy.reward_scale.value), updates)

    def can_sample(self, beta: float) -> bool:
        return self.replay.can_sample(self._settings.policy.batch_size)

    def sample(self, beta: float) -> Batch:
        size, scale = self._settings.policy.batch_size, self._policy.reward_scale.value
        return self.replay.sample(size, self._sampling, beta, scale)

    def update(self, batch: Batch, learning_rate: float) -> UpdateResult:
        return self._policy.learn_mode.forward(batch, learning_rate)

    def update_priorities(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        """Once for each update, in their order."""
        self.replay.update_priorities(slots, priorities)

    def start_evaluation(self, seeds: list[int], checkpoint: Mapping[str, Any]) -> None:
        self._evaluation_seeds = seeds

    def has_evaluated(self) -> bool:
        return False

    def finish_evaluation(self, while_waiting: Callable[[], None]) -> list[Episode]:
        return self.evaluator.play(self._evaluation_seeds, while_waiting)

    def measures(self) -> dict[str, float]:
        """Further curves, since the last call."""
        return {}
