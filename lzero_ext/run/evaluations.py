"""Decides when training evaluates, and writes the weights that were scored as checkpoints."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

from lzero_ext.algorithm.collector import Collector
from lzero_ext.algorithm.context import RemoteEvaluator, StoppedError
from lzero_ext.algorithm.evaluator import Evaluator
from lzero_ext.algorithm.overlap import OverlappedEvaluator
from lzero_ext.algorithm.results import EvalReturn
from lzero_ext.config.settings import Settings
from lzero_ext.engine.context import TrainingContext
from lzero_ext.errors import CheckpointError
from lzero_ext.messages import logger
from lzero_ext.resumable import Resumable
from lzero_ext.run.checkpoint import load_checkpoint, save_checkpoint, settings_to_store
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.guards import require_finite_weights
from lzero_ext.run.monitor import Monitor
from lzero_ext.run.policy_state import checkpoint_of

_LEAST_UPDATES, _LONG_EPISODE = 100, 2000
_STEPS_PER_UPDATE = 20  # of evaluation, at most. They take about as long as the update


class Evaluations(Resumable):
    saved = ("evaluated_at", "_evaluated_updates", "_steps_played")
    collector: Collector
    overlaps = False  # whether evaluations may be played while learning goes on
    plays_best = False  # in a game: the opponent is the best checkpoint, whose Elo then adds to the result's

    def __init__(
        self,
        settings: Settings,
        folder: RunFolder,
        evaluator: Evaluator,
        monitor: Monitor,
        before_each: Callable[[], object],
    ) -> None:
        self._settings, self._frequency, self._folder = settings, settings.policy.eval_freq, folder
        self._evaluator, self._monitor, self._before_each = evaluator, monitor, before_each
        self.evaluated_at = self._evaluated_updates = 0
        self._steps_played = [0, 0]  # in the last two
        self._evaluated: dict[str, Any] = {}  # the checkpoint that the last score is about
        self._running: dict[str, Any] | None = None
        self.overlapped = OverlappedEvaluator(evaluator)
        self._player: RemoteEvaluator | None = None  # of the running one, unless the evaluator plays it itself
        self._unwritten: tuple[EvalReturn, bool] | None = None  # the arguments of `save_checkpoint`, until it succeeds
        self._about_run: dict[str, Any] = {}

    def advance(
        self, ctx: TrainingContext, while_waiting: Callable[[], None], remote: RemoteEvaluator | None = None
    ) -> None:
        last = self._running["last_iter"] if self._running else self._evaluated_updates
        is_due = ctx.ends_call or ctx.train_iter >= self._due_after(last)
        if self._running and (is_due or (self._player and self._player.is_done())):
            self._finish(ctx, while_waiting)
        if not is_due:
            return
        if self.collector.holds_only_env and (self._monitor.best or not ctx.ends_call):  # the score must wait
            if ctx.ends_call:
                self.save_unscored(ctx.env_step, is_best=False)
            return
        self.collector.free_only_env(while_waiting)
        # A score that can stop the run is waited for, so that where it stops does not depend on timing.
        waits = ctx.ends_call or self._settings.env.stop_value is not None
        self._start(ctx.env_step, remote or (self.overlapped if self.overlaps and not waits else None))
        if waits or not self._player:
            if ctx.evaluation:
                self.save_checkpoint(ctx.evaluation, ends_call=False)
            self._finish(ctx, while_waiting)

    def begin_call(self, about_run: dict[str, Any]) -> None:
        """`about_run` lets a run resume from a checkpoint alone. An evaluation that was cut short stays due."""
        self._running, self._about_run = self._overlapping, about_run
        if self._unwritten:
            self.save_checkpoint(*self._unwritten)

    def catch_up(self, while_waiting: Callable[[], None]) -> None:
        """Repeat an overlapped evaluation that was cut short, with the weights that it started with."""
        if self._running:
            self.collector.free_only_env(while_waiting)
            self._seeds = self._evaluator.seeds(self._settings.env.n_evaluator_episode, self._running["last_step"])
            self.overlapped.start(self._seeds, self._running)
            self._finish_and_save(while_waiting)

    def salvage(self, while_waiting: Callable[[], None]) -> None:
        """After training has failed. A run that had waited would have this score and its checkpoint."""
        if self._overlapping:
            with contextlib.suppress(Exception, StoppedError):  # the first fault is the one to report
                self._finish_and_save(while_waiting)

    def state(self) -> dict[str, Any]:
        return super().state() | {"overlapping": self._overlapping}

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self._running, self._player = state["overlapping"], self.overlapped

    def save_checkpoint(self, result: EvalReturn, ends_call: bool) -> None:
        score, std = (result.eval_value, result.eval_value_std) if result.scored_episodes else (None, None)
        is_best = result.merit >= self._monitor.best.get("merit", -math.inf)  # a tie goes to the later one
        self._write(self._evaluated | {"score": score, "score_std": std, "merit": result.merit}, is_best, ends_call)
        self._unwritten = None
        if is_best:
            self._monitor.best = {"score": score, "std": std, "step": self.evaluated_at, "merit": result.merit}

    def save_unscored(self, step: int, is_best: bool) -> None:
        self._write(self._checkpoint(step), is_best, ends_call=True)

    def score_fit(self, while_waiting: Callable[[], None]) -> None:
        """Evaluate during `fit`. The seeds depend on the step, so they are the same each time."""
        self._start(self.collector.steps, None)
        self._finish_and_save(while_waiting)

    def recall_best(self) -> None:
        """On resuming. The best checkpoint may be newer than the save, and must not give way to a worse one."""
        if self._folder.best_checkpoint.exists():
            try:
                best = load_checkpoint(self._folder.best_checkpoint)
                if "score" in best:  # after `fit` it may have none
                    self._monitor.best = {"score": best["score"], "std": best["score_std"], "step": best["last_step"]}
                    self._monitor.best["merit"] = best.get("merit", best["score"])
            except (CheckpointError, KeyError):
                logger.warning(f"{self._folder.best_checkpoint} is damaged. The next evaluation will replace it.")

    @property
    def _overlapping(self) -> dict[str, Any] | None:
        return self._running if self._player is self.overlapped else None

    def _checkpoint(self, step: int) -> dict[str, Any]:
        require_finite_weights(step, self._evaluator.policy)
        return checkpoint_of(self._evaluator.policy) | {"last_step": step}

    def _write(self, checkpoint: dict[str, Any], is_best: bool, ends_call: bool) -> None:
        folder, state = self._folder, checkpoint | self._about_run | {"settings": settings_to_store(self._settings)}
        paths = [folder.latest_checkpoint, *[folder.best_checkpoint] * is_best]
        with self._monitor.timed["save"]:
            save_checkpoint(state, *paths, *[folder.numbered_checkpoint(checkpoint["last_iter"])] * ends_call)
            folder.prune_checkpoints(max(self._settings.save.keep, 1))

    def _due_after(self, updates: int) -> int:
        """The update at which the next evaluation is due. By default the gaps grow, and more so for long episodes."""
        if self._frequency:
            return (updates // self._frequency + 1) * self._frequency
        env = self._settings.env
        longest = min(env.eval_max_episode_steps or 0, _LONG_EPISODE) * env.n_evaluator_episode
        played = self._steps_played[bool(self._running)]  # in the one before, since the latest may not have ended
        return updates + max(_LEAST_UPDATES, played // _STEPS_PER_UPDATE, updates // 5, min(updates // 3, longest // 5))

    def _start(self, step: int, player: RemoteEvaluator | None) -> None:
        with self._monitor.timed["test"]:
            self._seeds = self._evaluator.seeds(self._settings.env.n_evaluator_episode, step)
            with self._evaluator.isolation(self._seeds).active():
                self._before_each()
            checkpoint = self._checkpoint(step)
            if player:
                player.start(self._seeds, checkpoint)
            self._running, self._player = checkpoint, player

    def _finish_and_save(self, while_waiting: Callable[[], None]) -> None:
        self._finish(ctx := TrainingContext(), while_waiting)
        assert ctx.evaluation
        self.save_checkpoint(ctx.evaluation, ends_call=False)

    def _finish(self, ctx: TrainingContext, while_waiting: Callable[[], None]) -> None:
        assert self._running
        with self._monitor.timed["test"]:
            episodes = (
                self._player.finish(while_waiting)
                if self._player
                else self._evaluator.play(self._seeds, while_waiting, monitors=True)
            )
            result = self._evaluator.score(episodes)
            if self.plays_best and result.elo is not None:
                result = dataclasses.replace(result, elo=result.elo + self._monitor.best.get("merit", 0))
            ctx.evaluation = result
        self._evaluated, self._running = self._running, None
        self._steps_played = [self._steps_played[1], sum(result.lengths)]
        self.evaluated_at, ctx.last_eval_iter = self._evaluated["last_step"], self._evaluated["last_iter"]
        self._evaluated_updates, self._unwritten = ctx.last_eval_iter, (result, ctx.ends_call)
        self._monitor.note_evaluation(self.evaluated_at, result)
        ctx.eval_value = ctx.last_eval_value = result.eval_value
        if self._settings.env.stop_value is not None and not result.cut_returns:
            ctx.stop |= result.eval_value >= self._settings.env.stop_value
