"""Decides when training evaluates, and keeps the weights that an evaluation is about until its score is in."""

from collections.abc import Callable
from typing import Any

from lzero_ext.algorithm.workers import Workers
from lzero_ext.config.settings import Settings
from lzero_ext.integrations.ding.context import TrainingContext
from lzero_ext.integrations.ding.policy import EfficientZeroPolicy
from lzero_ext.resumable import Resumable
from lzero_ext.run.monitor import Monitor
from lzero_ext.run.saver import Saver


class Evaluations(Resumable):
    saved = ("evaluated_at", "_next_evaluation")

    def __init__(
        self,
        settings: Settings,
        policy: EfficientZeroPolicy,
        workers: Workers,
        monitor: Monitor,
        saver: Saver,
        before_each: Callable[[], object],
    ) -> None:
        self._env, self._frequency, self._policy = settings.env, settings.policy.eval_freq, policy
        self._workers, self._monitor, self._saver, self._before_each = workers, monitor, saver, before_each
        self.evaluated_at, self._next_evaluation = 0, 1  # the second in multiples of the frequency
        self.evaluated: dict[str, Any] = {}  # the checkpoint that the last score is about
        self._running: dict[str, Any] | None = None

    def advance(self, ctx: TrainingContext, while_waiting: Callable[[], None]) -> None:
        """Sets `ctx.evaluation` in the pass that a score arrives in."""
        awaited = self._running["last_iter"] // self._frequency + 1 if self._running else self._next_evaluation
        is_due = ctx.ends_call or ctx.train_iter // self._frequency >= awaited
        if self._running and (is_due or self._workers.has_evaluated()):
            self._finish(ctx, while_waiting)
        if not is_due:
            return
        self._start(ctx)
        # A score that can stop the run is waited for, so that where it stops does not depend on timing.
        if ctx.ends_call or self._env.stop_value is not None or not self._workers.evaluates_aside:
            if ctx.evaluation:
                self._saver.checkpoint(self.evaluated, ctx.evaluation, ends_call=False)
            self._finish(ctx, while_waiting)

    def abandon(self) -> None:
        """One that was running stays due."""
        self._running = None

    def _start(self, ctx: TrainingContext) -> None:
        evaluator = self._workers.evaluator
        with self._monitor.timed["test"]:
            seeds = evaluator.seeds(self._env.n_evaluator_episode, ctx.env_step)
            with evaluator.isolated(seeds):
                self._before_each()
            self._running = self._policy.learn_mode.state_dict() | {"last_step": ctx.env_step}
            self._workers.start_evaluation(seeds, self._running)

    def _finish(self, ctx: TrainingContext, while_waiting: Callable[[], None]) -> None:
        assert self._running
        with self._monitor.timed["test"]:
            ctx.evaluation = result = self._workers.evaluator.score(self._workers.finish_evaluation(while_waiting))
        self.evaluated, self._running = self._running, None
        self.evaluated_at, ctx.last_eval_iter = self.evaluated["last_step"], self.evaluated["last_iter"]
        self._next_evaluation = ctx.last_eval_iter // self._frequency + 1
        self._monitor.note_evaluation(self.evaluated_at, result)
        ctx.eval_value = ctx.last_eval_value = result.eval_value
        ctx.stop |= self._env.stop_value is not None and result.eval_value >= self._env.stop_value
