"""Runs the loop for one `train` call after another: it holds the folder, answers signals, saves and goes back."""

import collections
import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from lzero_ext.algorithm.loop import STAGES, Loop
from lzero_ext.algorithm.schedules import Schedules, UpdateClock
from lzero_ext.algorithm.warm_up import WarmUp
from lzero_ext.algorithm.workers import Workers
from lzero_ext.config.settings import Settings
from lzero_ext.errors import StateLostError
from lzero_ext.integrations.ding.context import TrainingContext
from lzero_ext.integrations.ding.pipeline import Pipeline
from lzero_ext.integrations.ding.policy import EfficientZeroPolicy
from lzero_ext.messages import logger
from lzero_ext.replay import ReplayBuffer
from lzero_ext.resumable import Resumable
from lzero_ext.run.evaluations import Evaluations
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.isolation import Isolation, Stream, generator, torch_threads
from lzero_ext.run.monitor import Monitor
from lzero_ext.run.results import TrainingReturn
from lzero_ext.run.saver import Saver
from lzero_ext.run.signals import StoppedError, StopRequest

_MOST_RETURNS = 3  # to one save


class Trainer(Resumable):
    saved = ("given", "_isolation")

    def __init__(
        self,
        settings: Settings,
        folder: RunFolder,
        policy: EfficientZeroPolicy,
        workers: Workers,
        warm_up: WarmUp,
        before_evaluation: Callable[[], object],
    ) -> None:
        self._settings, self._folder, self._policy, self.workers = settings, folder, policy, workers
        self._monitor, self.stop = Monitor(settings, folder), StopRequest()
        self.saver = Saver(settings, folder, policy, self._monitor)
        self._evaluations = Evaluations(settings, policy, workers, self._monitor, self.saver, before_evaluation)
        timing = UpdateClock(settings), Schedules(settings), self._evaluations
        self.loop = Loop(settings, policy, workers, warm_up, *timing, self._monitor, self.saver, self.stop)
        self.pipeline = Pipeline({name: getattr(self.loop, name) for name in STAGES})
        self._isolation = Isolation(
            generator(settings.seed, Stream.TRAINING_GLOBALS),
            torch_threads(settings.policy, policy.network.model),
            cuda=policy.network.device.type == "cuda",
        )
        self.given: list[str] = []  # the user's code that this run has had, since a save cannot hold it

    def train_until(self, last_step: int) -> TrainingReturn:
        self._policy.restore_latest()
        self.loop.checks_transitions = self.pipeline.has_middleware_after("collect")
        returns = collections.Counter[str]()
        while True:
            try:
                with self.saver.saves.owned():
                    self.workers.start()
                    with self.stop.listening():
                        return self._train(last_step)
            except StateLostError as error:
                returns.update(newest := self.saver.saves.store.saves()[:1])
                if self.stop or not newest or returns[newest[0]] > _MOST_RETURNS:
                    raise
                self._go_back_to_last_save()
                logger.warning(f"{error} The run goes on from its save at step {self.workers.collector.steps:,}.")

    def state(self) -> dict[str, Any]:
        return super().state() | self.loop.state() | self.workers.state() | self._evaluations.state()

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        for part in (self.loop, self.workers, self._evaluations):
            part.restore(state)

    def _train(self, last_step: int) -> TrainingReturn:
        collector, monitor = self.workers.collector, self._monitor
        with self._isolation.active(), monitor.train_call(collector.steps, last_step - collector.steps):
            self.loop.last_step = last_step
            self._evaluations.abandon()
            self._save()
            with contextlib.closing(self.workers.evaluator), contextlib.suppress(StoppedError):
                self._run_passes()
            self._save()
        updates, stopped_early = self._policy.learner.updates, collector.steps < last_step
        summary = monitor.summary(collector.steps, collector.episodes, updates, stopped_early)
        summary.save(self._folder.summary)
        if self.stop:
            outlook = self.saver.how_to_resume(self.given)
            logger.info(f"Stopped at step {collector.steps:,} of {last_step:,}. {outlook}")
        return summary

    def _run_passes(self) -> None:
        loop, collector = self.loop, self.workers.collector
        try:
            if collector.steps < loop.last_step or loop.owed_updates is not None:
                self.pipeline.run(self._new_context(), self._between_passes)
        except (StoppedError, StateLostError):
            raise
        except BaseException:
            self.workers.close()
            raise
        loop.last_step = collector.steps
        if self._evaluations.evaluated_at != loop.last_step:  # a middleware stopped the run after the evaluation
            ctx = self._new_context(is_last=True)
            for stage in (loop.evaluate, loop.save, loop.log):
                stage(ctx)

    def _between_passes(self) -> None:
        if self.stop:
            raise StoppedError
        if self.saver.is_due(self.workers.collector.steps):
            self._save()

    def _save(self) -> None:
        self.saver.save(self.workers.collector.steps, {"trainer": self.state()}, self.workers.replay)

    def _go_back_to_last_save(self) -> None:
        saves = self.saver.saves
        self.workers.discard()
        self.workers.replay, state = saves.read(
            lambda saved: (ReplayBuffer.read_from(saves.store, saved["replay"], self._settings), saved["trainer"])
        )
        self.restore(state)

    def _new_context(self, is_last: bool = False) -> TrainingContext:
        collector, updates = self.workers.collector, self._policy.learner.updates
        return TrainingContext(
            env_step=collector.steps, env_episode=collector.episodes, train_iter=updates, is_last=is_last
        )
