"""The algorithm. Each pass runs the stages `collect`, `push`, `learn`, `evaluate` and `save`, in that order."""

import collections
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lzero_ext.algorithm.collector import Collector
from lzero_ext.algorithm.context import Context, Evaluations, Monitor, StoppedError
from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.algorithm.hidden_state import HiddenStateCheck
from lzero_ext.algorithm.progress import ProgressCheck
from lzero_ext.algorithm.randomness import Stream, generator
from lzero_ext.algorithm.reanalyser import Reanalyser
from lzero_ext.algorithm.rule_learner import RuleLearner
from lzero_ext.algorithm.schedules import Schedules, UpdateClock, easing
from lzero_ext.algorithm.time_limit import TimeLimit
from lzero_ext.algorithm.update_result import UpdateResult
from lzero_ext.algorithm.warm_up import WarmUp
from lzero_ext.algorithm.workers import LocalWorkers, RunFacts, Workers
from lzero_ext.config.settings import Settings
from lzero_ext.model.outliers import OutlierFilter
from lzero_ext.replay import ReplayBuffer, Transitions
from lzero_ext.resumable import Resumable

# The updates over which the pull towards the logs' actions fades. A continuous policy takes one for each logged step,
# if that is more: it would exploit Q's errors at once, and new steps correct those only when there are enough of them.
_FADING_UPDATES = 4000


@dataclass
class Loop(Resumable):
    settings: Settings
    policy: EfficientZero
    replay: ReplayBuffer  # replace it only while there are no workers: before `start`, or after `close`
    collector: Collector
    warm_up: WarmUp
    monitor: Monitor
    evaluations: Evaluations
    is_stopping: Callable[[], bool]
    distribute: Callable[[LocalWorkers], Workers] | None = None  # gives workers that take over from the local ones
    last_step: int = 0
    owed_updates: int | None = None  # of a pass that a signal cut short
    offline_updates: int = 0  # that `fit` has yet to make

    saved = (
        *("last_step", "owed_updates", "offline_updates", "collector", "warm_up", "outlook"),
        *("_clock", "_reanalyser", "_sampling", "_outlier_filter", "_time_limit", "_rule_learner"),
    )

    def __post_init__(self) -> None:
        self.schedules, self._clock = Schedules(self.settings), UpdateClock(self.settings)
        self._reanalyser = Reanalyser(self.policy, self.settings.seed)
        self._sampling = generator(self.settings.seed, Stream.SAMPLING)
        self.outlook, self._rule_learner = ProgressCheck(), RuleLearner(self.policy.planner, self.policy.parts)
        self.hidden_state = HiddenStateCheck(self.settings.policy)
        self._outlier_filter, self._time_limit = OutlierFilter(self.settings.policy), TimeLimit(self.settings.policy)

    def collect(self, ctx: Context) -> None:
        """At random during the warm-up, and by search after it."""
        collector, steps_left = self.collector, self.last_step - self.collector.steps
        with self.monitor.timed["collector"]:
            if self.owed_updates is not None:
                ctx.updates_due, self.owed_updates = self.owed_updates, None
            elif self.warm_up.is_over:
                exploration = self.schedules.exploration(ctx.env_step, ctx.train_iter)
                ctx.transitions = self.workers.play(exploration, steps_left)
                new_steps, new_episodes = collector.steps - ctx.env_step, collector.episodes - ctx.env_episode
                ctx.updates_due = self._clock.advance(new_steps, new_episodes)
            else:
                new = self.workers.play(None, steps_left)
                ctx.transitions = self.warm_up.take(new, collector.steps, collector.episodes, self.replay)
        ctx.env_step, ctx.env_episode = collector.steps, collector.episodes
        ctx.is_last = collector.steps >= self.last_step

    def push(self, ctx: Context) -> None:
        if (new := ctx.transitions) is None or not len(new.action):
            return
        with self.monitor.timed["collector"]:
            if self.settings.policy.model.players == 1:  # against itself, a better agent earns no more
                self.outlook.note(new)
            self._take_in(new)
        with self.monitor.timed["model"], self.policy.lock:
            self._rule_learner.take_in(new, self.replay, self.policy.was_masked, self._time_limit.clocks())

    def learn(self, ctx: Context) -> None:
        """Reanalyse, sample, update, and hand the new priorities back."""
        workers, timed, closeness = self.workers, self.monitor.timed, self.policy.network.closeness
        beta, owed = self.schedules.beta(ctx.env_step), ctx.updates_due
        horizon = self.schedules.horizon(self.policy.learner.optimiser.steps)
        facts = RunFacts(self.schedules.budget, self._time_limit.clocks(), horizon)
        unread = collections.deque[tuple[np.ndarray, UpdateResult]]()
        is_slow = closeness and self.settings.policy.climbs_q
        fading_updates = max(_FADING_UPDATES, len(self.replay) - ctx.env_step if is_slow else 0)
        while owed and not self.is_stopping() and workers.can_sample(beta):
            if not self.offline_updates:
                closeness.fade(fading_updates)
            if self.schedules.is_reanalysis_due(ctx.train_iter) and not closeness:
                with timed["reanalyse"]:
                    workers.reanalyse()
            with timed["batch"]:
                ctx.train_data = batch = workers.sample(beta, facts)
                real_rows = self.policy.imagined.mix_into(batch, self.policy.reward_scale.value, self._sampling)
                if real_rows < len(batch.slots):
                    facts.fill_in(batch)
            with timed["model"]:
                unread.append((batch.slots[:real_rows], workers.update(batch, self.learning_rate(ctx))))
            ctx.train_iter, owed = self.policy.learner.updates, owed - 1
            if len(unread) > (self.policy.network.device.type == "cuda"):  # a GPU works while the next batch is built
                self._take_result(ctx, *unread.popleft())
        while unread:
            self._take_result(ctx, *unread.popleft())
        self._stop_if_asked(owed)

    def evaluate(self, ctx: Context) -> None:
        self.evaluations.advance(ctx, self._stop_if_asked, self.workers.evaluator)

    def save(self, ctx: Context) -> None:
        if ctx.evaluation:
            self.evaluations.save_checkpoint(ctx.evaluation, ctx.ends_call)

    # What the stages need around them.

    def take_logs(self, logs: Transitions | None, updates: int) -> None:
        """Store logs in place of a warm-up, and plan `updates` on them. Pass None if the buffer already has them."""
        if logs is not None:
            self.collector.exploration_clock.note(logs)
            self._take_in(logs)
        self.offline_updates, self.warm_up.is_over = updates, True
        self.policy.network.closeness.set(1)

    def learn_offline(self, ctx: Context, updates: int) -> None:
        ctx.updates_due, before = min(updates, self.offline_updates), ctx.train_iter
        try:
            self.learn(ctx)
            self.offline_updates *= ctx.train_iter > before  # with `max_use`, the data may be used up
        finally:
            self.offline_updates, self.owed_updates = max(self.offline_updates - (ctx.train_iter - before), 0), None

    @cached_property
    def workers(self) -> Workers:
        """They last from one `train` call to the next, until `close`."""
        local = LocalWorkers(self.settings, self.policy, self.replay, self.collector, self._reanalyser, self._sampling)
        workers = self.distribute(local) if self.distribute else local
        self.replay = workers.replay
        return workers

    def start(self) -> None:
        """Called before each `train` call."""
        self.workers.start()

    def close(self, keep_replay: bool = True) -> None:
        if workers := vars(self).pop("workers", None):
            self.replay = workers.close(keep_replay)
        self.collector.close()

    def measures(self) -> dict[str, float]:
        return self.workers.measures()

    def adaptations(self) -> dict[str, float]:
        """The state of each rule that follows the data."""
        strength, policy = self.collector.exploration_clock.strength(), self.policy
        found = {"random_share": strength.share, "chance": policy.chance}
        found |= {"episode_cut": strength.longest_episode} if strength.longest_episode < math.inf else {}
        if policy.settings.climbs_q:
            found["min_q_share"] = float(policy.network.model.q_heads.caution)
        if (planner := policy.planner).rules:
            found |= {"rules_exact": planner.trust.exact, "rules_trust": planner.trust.value}
            found |= {} if self.distribute else {"planned_share": planner.planned_share * planner.is_ready}
        return found

    def learning_rate(self, ctx: Context) -> float:
        # The optimiser's count includes a loaded checkpoint's updates, so the schedule goes on where that left off.
        updates = self.policy.learner.optimiser.steps
        return self.schedules.learning_rate(ctx.env_step, updates) * easing(
            ctx.train_iter, updates, self.settings.policy
        )

    def _take_in(self, new: Transitions) -> None:
        scale, priorities = self.policy.reward_scale, None
        self.policy.observe(self._outlier_filter(new.observation))
        self._time_limit.note(new)
        self.hidden_state.note(new)
        self.policy.was_masked = self.policy.was_masked or not new.legal.all()
        scale.update(new.env_id, new.reward, new.terminated)  # values go on past a truncation
        if not self.settings.policy.use_max_priority_for_new_data:
            priorities = (new.search_value - new.network_value) / scale.value
        self.replay.store(new, priorities, self.policy.learner.updates)

    def _take_result(self, ctx: Context, slots: np.ndarray, result: UpdateResult) -> None:
        with self.monitor.timed["model"]:
            ctx.train_output = result.by_name
        self.monitor.note_update(ctx.env_step, ctx.train_iter, ctx.train_output)
        self.workers.update_priorities(slots, result.priorities[: len(slots)])

    def _stop_if_asked(self, owed_updates: int = 0) -> None:
        """Stop in the middle of a pass: its updates or its evaluation can take longer than a job scheduler waits."""
        if self.is_stopping():
            self.owed_updates = owed_updates
            raise StoppedError
