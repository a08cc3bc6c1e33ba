"""Takes the collectors' steps in turn, and keeps each busy with one task."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lzero_ext.algorithm.collector import Collector
from lzero_ext.integrations.ray.actor_pool import Worker
from lzero_ext.integrations.ray.connection import writable
from lzero_ext.replay import Transitions


class CollectorScheduler:
    def __init__(self, workers: Sequence[Worker], first_envs: Sequence[int], collector: Collector) -> None:
        self._turns, self._collector = collections.deque(zip(workers, first_envs, strict=True)), collector
        self._held: tuple[Transitions, int, bool] | None = None  # the arguments of `adopt`
        self._lags: list[int] = []
        collector.hand_over()

    def play(self, weights: Any, updates: int, exploration: Mapping[str, float] | None, steps_left: int) -> Transitions:
        """The next collector's steps. Those past the budget wait for the next `train` call."""
        task = weights, self._collector.steps, exploration
        new, first_env, is_after_gap = self._held or self._take_turn(task, updates)
        envs = int(new.env_id.max()) + 1
        rows = -(-steps_left // envs) * envs
        self._held = (new.select(slice(rows, None)), first_env, False) if rows < len(new.action) else None
        return self._collector.adopt(new.select(slice(rows)), first_env, is_after_gap)

    def take_mean_lag(self) -> float:
        """The updates between a task's weights and its arrival, since the last call."""
        lags, self._lags = self._lags, []
        return float(np.mean(lags or 0))

    def _take_turn(self, task: tuple, updates: int) -> tuple[Transitions, int, bool]:
        worker, first_env = self._turns[0]
        for idle in self._turns if worker.task is None else ():
            self._submit(task, *idle)
        answer = worker.result()
        self._submit(task, worker, first_env)  # it plays on while its steps are learnt from
        self._turns.rotate(-1)
        self._lags.append(updates - answer.version)
        return writable(answer.content), first_env, worker.is_fresh

    def _submit(self, task: tuple, worker: Worker, first_env: int) -> None:
        worker.submit(*task, self._collector.exploration_clock.strength()._replace(spares_first=first_env == 0))
