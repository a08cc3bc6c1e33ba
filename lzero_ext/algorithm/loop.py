"""The algorithm. Each pass collects a few steps, and then does whatever has become due."""

import collections
from dataclasses import dataclass

import numpy as np

from lzero_ext.algorithm.schedules import Schedules, UpdateClock
from lzero_ext.algorithm.update_result import METRICS, UpdateResult
from lzero_ext.algorithm.warm_up import WarmUp
from lzero_ext.algorithm.workers import Workers
from lzero_ext.config.settings import Settings
from lzero_ext.integrations.ding.context import TrainingContext
from lzero_ext.integrations.ding.policy import EfficientZeroPolicy
from lzero_ext.replay import Transitions
from lzero_ext.resumable import Resumable
from lzero_ext.run.evaluations import Evaluations
from lzero_ext.run.guards import require_sound_losses
from lzero_ext.run.monitor import Monitor
from lzero_ext.run.saver import Saver
from lzero_ext.run.signals import StoppedError, StopRequest

STAGES = ("collect", "push", "learn", "evaluate", "save", "log")


@dataclass
class Loop(Resumable):
    settings: Settings
    policy: EfficientZeroPolicy
    workers: Workers
    warm_up: WarmUp
    clock: UpdateClock
    schedules: Schedules
    evaluations: Evaluations
    monitor: Monitor
    saver: Saver
    stop: StopRequest
    last_step: int = 0
    owed_updates: int | None = None  # of a pass that a signal cut short
    checks_transitions: bool = False  # since a middleware may have changed them

    saved = ("last_step", "owed_updates", "policy", "warm_up", "clock", "monitor")

    def collect(self, ctx: TrainingContext) -> None:
        """At random during the warm-up, and by search after it."""
        collector, steps_left = self.workers.collector, self.last_step - ctx.env_step
        with self.monitor.timed["collector"]:
            if self.owed_updates is not None:
                ctx.updates_due, self.owed_updates = self.owed_updates, None
            elif self.warm_up.is_over:
                ctx.transitions = self.workers.play(
                    self.schedules.exploration(ctx.env_step, ctx.train_iter), steps_left
                )
                ctx.updates_due = self.clock.advance(
                    collector.steps - ctx.env_step, collector.episodes - ctx.env_episode
                )
            else:
                new = self.workers.play(None, steps_left)
                ctx.transitions = self.warm_up.take(new, collector.steps, collector.episodes, self.workers.replay)
        ctx.env_step, ctx.env_episode, ctx.is_last = (
            collector.steps,
            collector.episodes,
            collector.steps >= self.last_step,
        )

    def push(self, ctx: TrainingContext) -> None:
        if ctx.transitions is not None:
            with self.monitor.timed["collector"]:
                self.store(self.workers.replay.checked(ctx.transitions) if self.checks_transitions else ctx.transitions)

    def learn(self, ctx: TrainingContext) -> None:
        """Reanalyse, sample, update, and hand the new priorities back."""
        workers, timed, beta, owed = (
            self.workers,
            self.monitor.timed,
            self.schedules.beta(ctx.env_step),
            ctx.updates_due,
        )
        unread = collections.deque[tuple[np.ndarray, UpdateResult]]()
        while owed and not self.stop and workers.can_sample(beta):
            if self.schedules.is_reanalysis_due(ctx.train_iter):
                with timed["reanalyse"]:
                    workers.reanalyse(ctx.train_iter)
            with timed["batch"]:
                ctx.train_data = batch = workers.sample(beta)
            with timed["model"]:
                unread.append((batch.slots, workers.update(batch, self._learning_rate(ctx))))
            ctx.train_iter, owed = self.policy.learner.updates, owed - 1
            if len(unread) > (self.policy.network.device.type == "cuda"):  # a GPU works while the next batch is built
                self._take_result(ctx, *unread.popleft())
        while unread:
            self._take_result(ctx, *unread.popleft())
        self._stop_if_asked(owed)

    def evaluate(self, ctx: TrainingContext) -> None:
        self.evaluations.advance(ctx, while_waiting=self._stop_if_asked)

    def save(self, ctx: TrainingContext) -> None:
        if ctx.evaluation:
            self.saver.checkpoint(self.evaluations.evaluated, ctx.evaluation, ctx.ends_call)

    def log(self, ctx: TrainingContext) -> None:
        self.monitor.note_step(ctx.env_step, ctx.info_for_logging)
        if self.monitor.is_point_due(ctx.env_step) or ctx.ends_call:
            self._write_point(ctx)

    def store(self, new: Transitions) -> None:
        if not len(new.action):
            return
        scale, priorities = self.policy.reward_scale, None
        self.policy.observe(new.observation)
        scale.update(new.env_id, new.reward, new.terminated | new.truncated)
        if not self.settings.policy.use_max_priority_for_new_data:
            priorities = (new.search_value - new.network_value) / scale.value
        self.workers.push(new, priorities)

    def _learning_rate(self, ctx: TrainingContext) -> float:
        # The optimiser's count includes a loaded checkpoint's updates, so fine-tuning starts where that left off.
        return self.schedules.learning_rate(ctx.env_step, self.policy.learner.optimiser.steps)

    def _take_result(self, ctx: TrainingContext, slots: np.ndarray, result: UpdateResult) -> None:
        with self.monitor.timed["model"]:
            ctx.train_output = dict(zip(METRICS, result.metrics.tolist(), strict=True))
        require_sound_losses(ctx.env_step, ctx.train_iter, ctx.train_output)
        self.workers.update_priorities(slots, result.priorities)
        self.monitor.note_update(result.metrics)

    def _stop_if_asked(self, owed_updates: int = 0) -> None:
        """In the middle of a pass, since its updates or its evaluation can take longer than a scheduler waits."""
        if self.stop:
            self.owed_updates = owed_updates
            raise StoppedError

    def _write_point(self, ctx: TrainingContext) -> None:
        step, updates, scale = ctx.env_step, ctx.train_iter, self.policy.reward_scale
        state = {"updates": updates, "learning_rate": self._learning_rate(ctx), "reward_scale": scale.value}
        state |= self.schedules.exploration(step, updates) | {"beta": self.schedules.beta(step)}
        self.monitor.write_point(step, self.workers.replay.statistics(updates), state, self.workers.measures())
        if updates and not scale.reward_seen:
            self.monitor.warn_once("No reward has been seen yet, so there is nothing to learn from.")
        if ctx.is_last and not updates:
            self.monitor.warn_once("No update has run yet: the warm-up or the first collect is longer than this run.")
