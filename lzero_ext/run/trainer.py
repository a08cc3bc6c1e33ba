"""Runs the loop for one `train` call after another: it holds the folder, answers signals, saves and rolls back."""

import collections
import contextlib
import copy
import shlex
from collections.abc import Callable, Mapping
from typing import Any

import torch

from lzero_ext.algorithm.context import Context, StoppedError
from lzero_ext.algorithm.evaluator import Evaluator
from lzero_ext.algorithm.loop import Loop
from lzero_ext.algorithm.randomness import Isolation, Stream, generator
from lzero_ext.config.settings import Settings
from lzero_ext.engine.context import TrainingContext
from lzero_ext.engine.pipeline import Pipeline
from lzero_ext.errors import SaveError, StateLostError
from lzero_ext.messages import logger
from lzero_ext.replay.device_frames import on_host
from lzero_ext.replay.replay_buffer import ReplayBuffer
from lzero_ext.resumable import Resumable
from lzero_ext.run.evaluations import Evaluations
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.guards import require_finite_weights
from lzero_ext.run.log_intake import LogIntake, capacity_with
from lzero_ext.run.monitor import Monitor
from lzero_ext.run.outcome import outcome_noted
from lzero_ext.run.policy_state import load_into, restore_policy, state_of_policy
from lzero_ext.run.saves import Saves, read_newest
from lzero_ext.run.signals import StopRequest
from lzero_ext.run.summary import TrainingReturn

STAGES = ("collect", "push", "learn", "evaluate", "save", "log")
_MOST_ROLLBACKS = 3  # to one save, after Ray has lost the buffer or a learner
_WATCHERS = {"model", "before_evaluation"}  # code of the user's that may count on when evaluations run
_FIT_POINTS, _POINTS_PER_SCORE = 50, 10

_LONG_RUN = 5000  # updates, after which advice does not wait for the end


class Trainer(Resumable):
    saved = ("given", "_isolation", "_monitor")

    def __init__(
        self,
        settings: Settings,
        folder: RunFolder,
        evaluator: Evaluator,
        before_evaluation: Callable[[], object],
        make_loop: Callable[[Monitor, Evaluations, Callable[[], bool]], Loop],
    ) -> None:
        self._settings, self._folder, self._evaluator, self._policy = settings, folder, evaluator, evaluator.policy
        self._monitor, self._saves, self.stop = Monitor(settings, folder), Saves(folder), StopRequest()
        self._evaluations = Evaluations(settings, folder, evaluator, self._monitor, before_evaluation)
        self.loop = make_loop(self._monitor, self._evaluations, self.stop.is_set)
        self.pipeline, self._evaluations.collector = Pipeline(STAGES), self.loop.collector
        threads, cuda = self._policy.torch_threads, self._policy.network.device.type == "cuda"
        self._isolation = Isolation(generator(settings.seed, Stream.TRAINING_GLOBALS), threads, cuda)
        self.given: list[str] = []  # the user's code that this run has had, since a save cannot hold it
        self.intake = LogIntake()

    @property
    def replay(self) -> ReplayBuffer:
        return self.loop.replay

    def rate_against_best(self) -> None:
        self._evaluations.plays_best = True

    def start_with(self, data: ReplayBuffer) -> None:
        slots = len(data) + data.statistics(0).segments
        if (size := capacity_with(self.replay, slots, self._settings.policy.replay_buffer_size)) > self.replay.capacity:
            self.loop.replay = self.replay.resized(size)
        for transitions in data.transitions():
            self.loop.push(Context(transitions=self.replay.checked(transitions)))
        self._monitor.timed.clear()  # this was no part of a `train` call

    def resume(self, saves: Saves, state: Mapping[str, Any]) -> None:
        """`state` is a save's, or only a checkpoint."""
        self._saves = saves
        if "policy" in state:
            self.restore(state)
        else:
            load_into(self._policy, state)
            self._policy.learner.updates, self.loop.last_step = state["last_iter"], state.get("budget", 0)
            self.loop.collector.steps = self._evaluations.evaluated_at = state["last_step"]
        self._evaluations.recall_best()

    def take_over(self, other: "Trainer") -> None:
        """Copy the other's state and middleware, and go on as a separate run."""
        self.restore(copy.deepcopy(other.state()))
        self._monitor.start_own_curves()
        self.pipeline.middleware = {stage: list(used) for stage, used in other.pipeline.middleware.items()}

    def train_until(self, last_step: int) -> TrainingReturn:
        """It first learns from any logs that have been taken in."""
        rollbacks = collections.Counter[str]()
        while True:
            try:
                noted = outcome_noted(self._folder, lambda: self.loop.collector.steps, self._monitor.warnings)
                with self._saves.owned(), noted:
                    self.loop.start()
                    with self.stop.listening():
                        return self._train(last_step)
            except StateLostError as error:
                rollbacks.update(newest := self._saves.store.saves()[:1])
                if self.stop.is_set() or not newest or rollbacks[newest[0]] > _MOST_ROLLBACKS:
                    raise
                self.loop.close(keep_replay=False)
                _, self.loop.replay, state = read_newest(self._saves.store, lambda saved: self._settings, True)
                self.restore(state)
                logger.warning(f"{error} The run goes on from its save at step {self.loop.collector.steps:,}.")

    def state(self) -> dict[str, Any]:
        policy = {"policy": state_of_policy(self._policy)}
        return super().state() | policy | self.loop.state() | self._evaluations.state() | self.intake.state(self.loop)

    def restore(self, state: Mapping[str, Any]) -> None:
        restore_policy(self._policy, state["policy"])
        super().restore(state)
        for part in (self.loop, self._evaluations, self.intake):
            part.restore(state)

    def _train(self, last_step: int) -> TrainingReturn:
        collector, monitor = self.loop.collector, self._monitor
        with (
            torch.inference_mode(False),
            self._isolation.active(),
            monitor.train_call(collector.steps, last_step - collector.steps),
        ):
            self.loop.last_step = last_step
            self.loop.schedules.plan(last_step)
            self._evaluations.begin_call({"given": self.given, "budget": last_step})
            self._save()
            overlapped = contextlib.closing(self._evaluations.overlapped)
            with contextlib.closing(self._evaluator), overlapped, contextlib.suppress(StoppedError):
                self._evaluations.catch_up(self._stop_if_asked)
                self._fit()
                self._run_passes()
            self._save()
        stopped_early = collector.steps < last_step or bool(self.loop.offline_updates)
        counts = collector.steps, collector.episodes, self._policy.learner.updates, self._policy.simulator_steps
        summary = monitor.summary(*counts, stopped_early)
        summary.save(self._folder.summary)
        self.intake.note_return(self.loop)
        if self.stop.is_set():
            logger.info(f"Stopped at step {collector.steps:,} of {last_step:,}. {self._how_to_resume()}")
        return summary

    def _fit(self) -> None:
        """Make the updates that `fit` has planned on logs. Its curves have updates on their x axis."""
        loop, monitor, total = self.loop, self._monitor, self.loop.offline_updates
        if not total:
            return
        with monitor.fit_call(total):
            for point in range(1, _FIT_POINTS + 1):
                ctx = self._new_context()
                if (due := total * point // _FIT_POINTS - (total - loop.offline_updates)) > 0:
                    loop.learn_offline(ctx, due)
                    monitor.note_fit(ctx.train_iter, total - loop.offline_updates)
                if self._evaluator.source.has_eval_env and point % _POINTS_PER_SCORE == 0:
                    self._evaluations.score_fit(self._stop_if_asked)
                self._between_passes()
            if not self._evaluator.source.has_eval_env:
                self._evaluations.save_unscored(loop.collector.steps, is_best=not monitor.best)

    def _stop_if_asked(self) -> None:
        if self.stop.is_set():
            raise StoppedError

    def _run_passes(self) -> None:
        loop = self.loop
        push = self._check_and_push if self.pipeline.middleware["collect"] else loop.push
        learn = self._learn_and_show if any(self.pipeline.middleware.values()) else self._learn_and_evaluate
        self._evaluations.overlaps = self._may_overlap()
        ending = loop.evaluate, loop.save, self._log
        try:
            if loop.collector.steps < loop.last_step or loop.owed_updates is not None:
                stages = loop.collect, push, learn, *ending
                with loop.policy.running():
                    self.pipeline.run(stages, self._new_context(), self._between_passes, loop.policy.expect_change)
        except (SaveError, StateLostError, StoppedError):  # the environments are well, and the run may go on
            raise
        except BaseException as error:
            loop.close()
            if isinstance(error, Exception):
                self._evaluations.salvage(self._stop_if_asked)
            raise
        loop.last_step = loop.collector.steps
        if self._evaluations.evaluated_at != loop.last_step:  # a middleware stopped the run after the evaluation
            ctx = self._new_context(is_last=True)
            for stage in ending:
                stage(ctx)

    def _check_and_push(self, ctx: Context) -> None:
        self.loop.push(Context(transitions=None if ctx.transitions is None else self.replay.checked(ctx.transitions)))

    def _may_overlap(self) -> bool:
        """Not where anything could tell that a score arrives later, or where a device would be kept waiting."""
        source, settings = self._evaluator.source, self._settings
        is_watched = any(self.pipeline.middleware.values()) or settings.log.wandb or _WATCHERS.intersection(self.given)
        can_wait = not (source.may_be_a_rig or source.has_eval_env or settings.policy.uses_simulator)
        return can_wait and not is_watched and self._policy.network.threads > 1 and self._policy.learner.is_fused

    def _learn_and_evaluate(self, ctx: Context) -> None:
        self._evaluations.overlapped.during(lambda: self.loop.learn(ctx))

    def _learn_and_show(self, ctx: Context) -> None:
        """Middleware gets arrays, wherever the frames are kept."""
        self.loop.learn(ctx)
        ctx.train_data = ctx.train_data and on_host(ctx.train_data)

    def _log(self, ctx: TrainingContext) -> None:
        step, updates, monitor, loop = ctx.env_step, ctx.train_iter, self._monitor, self.loop
        monitor.note_step(step, ctx.info_for_logging)
        if not (monitor.is_point_due(step) or ctx.ends_call):
            return
        scale = self._policy.reward_scale
        state = {"updates": updates, "learning_rate": loop.learning_rate(ctx), "reward_scale": scale.value}
        state |= loop.schedules.exploration(step, updates) | {"beta": loop.schedules.beta(step)}
        state |= {"simulator_steps": self._policy.simulator_steps} if self._settings.policy.uses_simulator else {}
        monitor.write_point(step, self.replay.statistics(updates), state | loop.adaptations(), loop.measures())
        if updates and not scale.reward_seen:
            monitor.warn_once("No reward has been seen yet, so there is nothing to learn from.")
        if ctx.is_last and (reason := loop.outlook.why_not_learning(self._policy.network, updates)):
            monitor.warn_once(reason)
        is_time = ctx.is_last or updates >= _LONG_RUN
        if is_time and (advice := loop.hidden_state.finding(self._policy.network, updates)):
            monitor.warn_once(advice)
        if ctx.is_last and not updates:
            monitor.warn_once(f"No update has run yet. {loop.warm_up.describe()} Train for longer.")

    def _between_passes(self) -> None:
        self._stop_if_asked()
        if self._saves.is_due(self.loop.collector.steps, self._settings.save):
            self._save()

    def _save(self) -> None:
        if self._settings.save.keep:
            require_finite_weights(self.loop.collector.steps, self._policy)
            state = self.state()
            with self._monitor.timed["save"]:
                self._saves.write(self.loop.collector.steps, self._settings, self.replay, state)

    def _how_to_resume(self) -> str:
        if not self._settings.save.keep:
            return "It cannot be resumed, because save.keep is 0."
        env_id, address, path = self._settings.env.env_id or "", self._settings.ray.address, str(self._folder.path)
        if self.given:
            code = "".join(f", {name}=..." for name in self.given if not name.startswith("middleware"))
            uses = ".use(...)" * sum(name.startswith("middleware") for name in self.given)
            return f"It is saved. To go on: EfficientZeroAgent.resume({path!r}{code}){uses}.finish()"
        flags = ["--env", env_id] * (":" in env_id) + (["--ray", address] if address else [])
        return f"It is saved. To go on: {shlex.join(['lzero-ext', 'resume', path, *flags])}"

    def _new_context(self, is_last: bool = False) -> TrainingContext:
        steps, episodes, updates = self.loop.collector.steps, self.loop.collector.episodes, self._policy.learner.updates
        return TrainingContext(env_step=steps, env_episode=episodes, train_iter=updates, is_last=is_last)
