"""The loop's work, handed to Ray's actors.

Each actor has one task at a time, and answers are taken in a fixed order. So the ratio of updates to steps, the lag of
the weights, and what is learnt are the same however fast each machine is.
"""

import collections
import contextlib
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np
import ray
import torch

from lzero_ext.algorithm.collector import Collector
from lzero_ext.algorithm.evaluator import Evaluator
from lzero_ext.algorithm.update_result import UpdateResult
from lzero_ext.algorithm.workers import Workers
from lzero_ext.config.settings import Settings
from lzero_ext.envs.making import EnvFunction
from lzero_ext.errors import ClusterError
from lzero_ext.integrations.ding.policy import EfficientZeroPolicy
from lzero_ext.integrations.ray.actor_pool import Crew
from lzero_ext.integrations.ray.buffer import RemoteBuffer
from lzero_ext.integrations.ray.connection import connect, writable
from lzero_ext.integrations.ray.learner_group import Team, host_meeting
from lzero_ext.integrations.ray.scheduler import Rota
from lzero_ext.integrations.ray.weights import Publisher, Weights
from lzero_ext.messages import logger
from lzero_ext.replay import Batch, ReplayBuffer, Transitions
from lzero_ext.run.isolation import Stream, generator
from lzero_ext.run.results import Episode


class RayWorkers(Workers):
    evaluates_aside = True

    def __init__(
        self,
        settings: Settings,
        policy: EfficientZeroPolicy,
        replay: ReplayBuffer,
        collector: Collector,
        evaluator: Evaluator,
        env: EnvFunction | None,
        model: torch.nn.Module | None,
    ) -> None:
        super().__init__(settings, policy, replay, collector, evaluator)
        self._code, self._is_up = (env, model), False
        self._measured_at = 0, 0  # steps and updates

    def start(self) -> None:
        if not self._is_up:
            self._bring_up()
        state = self._policy.state() if self.crew.learners else None  # it may have been loaded since the last call
        self.crew.hear_learners([learner.follow.remote(state) for learner in self.crew.learners])
        learner, scale = self._policy.learner, self._policy.reward_scale
        self._acting = self._targets = Publisher(learner.network, scale)
        if learner.target is not learner.network:
            self._targets = Publisher(learner.target, scale)

    def close(self) -> None:
        if self._is_up:
            with contextlib.suppress(ClusterError):  # the next start then goes back to the last save
                self.replay = self.buffer.bring_back()
        self.discard()

    def discard(self) -> None:
        if self._is_up and ray.is_initialized():
            self.crew.dismiss()
            if "buffer" in vars(self):
                ray.kill(self.buffer.actor)
        self._is_up = False

    def play(self, exploration: Mapping[str, float] | None, steps_left: int) -> Transitions:
        return self._rota.play(self._acting.latest(self._updates), self._updates, exploration, steps_left)

    def push(self, new: Transitions, priorities: np.ndarray | None) -> None:
        self.buffer.tell(self.buffer.actor.push.remote(new, priorities, self._updates))

    def reanalyse(self, updates: int) -> None:
        """Store the next reanalyser's last answer, and give it new positions."""
        post, buffer = self._reanalysers[0], self.buffer.actor
        self._reanalysers.rotate(-1)
        claimed = buffer.claim_stalest.remote(self._settings.policy.reanalyze_batch_size, updates)
        if post.task is not None:
            self.buffer.fetch(claimed)  # if the buffer has died, that is what the reanalyser would report
            answer = post.take()
            self.buffer.tell(buffer.take_reanalysis.remote(*answer.content, answer.version))
        post.give(self._targets.latest(updates), self.collector.steps, claimed)

    def can_sample(self, beta: float) -> bool:
        for _ in range(2):  # a prefetched "too little data" may be out of date
            self._prefetch(beta)
            if self.buffer.fetch(self._batches[0][0]) is not None:
                return True
            while self._batches and self.buffer.fetch(self._batches[0][0]) is None:
                self._batches.popleft()
        return False

    def sample(self, beta: float) -> Batch:
        own, *self._shares = self._batches.popleft()
        self._prefetch(beta)
        batch, self._stamp = self.buffer.fetch(own)
        return writable(batch)

    def update(self, batch: Batch, learning_rate: float) -> UpdateResult:
        others = [
            actor.update.remote(s, learning_rate) for actor, s in zip(self.crew.learners, self._shares, strict=True)
        ]
        self._updating.append((others, self._stamp))
        try:
            return self._team.update(batch, learning_rate) if others else super().update(batch, learning_rate)
        except RuntimeError:
            self.crew.hear_learners(ray.wait(others, timeout=10)[0] if others else [])  # theirs is the better message
            raise

    def update_priorities(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        others, stamp = self._updating.popleft()
        shares = [(slots, priorities), *self.crew.hear_learners(others)]
        if self._settings.policy.use_priority:
            self.buffer.tell(self.buffer.actor.update_priorities.remote(shares, stamp))

    def start_evaluation(self, seeds: list[int], checkpoint: Mapping[str, Any]) -> None:
        weights = Weights.of(checkpoint["last_iter"], checkpoint["model"], checkpoint["reward_scale"]["value"])
        self.crew.evaluator.give(ray.put(weights), checkpoint["last_step"], seeds)

    def has_evaluated(self) -> bool:
        return self.crew.evaluator.is_done()

    def finish_evaluation(self, while_waiting: Callable[[], None]) -> list[Episode]:
        while not self.crew.evaluator.is_done(patience=0.2):
            while_waiting()
        return self.crew.evaluator.take().content

    def measures(self) -> dict[str, float]:
        (steps, updates), self._measured_at = self._measured_at, (self.collector.steps, self._updates)
        return {
            "ray/updates_per_step": (self._updates - updates) / max(self.collector.steps - steps, 1),
            "ray/weights_lag": self._rota.take_mean_lag(),
            "ray/dropped_updates": self.buffer.fetch(self.buffer.actor.dropped.remote()),
            "ray/replaced_actors": sum(post.replacements for post in self.crew.posts),
        }

    @property
    def _updates(self) -> int:
        return self._policy.learner.updates

    def _bring_up(self) -> None:
        settings, step = self._settings, self.collector.steps
        connect(settings.ray.address)
        self.crew, self._is_up = Crew(settings, *self._code, self._policy.network.device.type), True
        try:
            self.buffer = RemoteBuffer(self.replay, settings, generator(settings.seed, Stream.SAMPLING, step))
            self.crew.wait_until_started()
            if self.crew.learners:
                self._form_team()
        except BaseException:
            self.discard()
            raise
        self.replay = cast(ReplayBuffer, self.buffer)
        self._rota = Rota(self.crew.collectors, self.crew.first_envs, self.collector)
        self._reanalysers = collections.deque(self.crew.reanalysers)
        self._batches, self._updating = collections.deque[list[Any]](), collections.deque[tuple[list[Any], int]]()
        self._measured_at = step, self._updates
        counts = len(self.crew.collectors), len(self._reanalysers), settings.ray.learners, len(ray.nodes())
        logger.info("Ray is up. Collectors: {}, reanalysers: {}, learners: {}, nodes: {}.".format(*counts))

    def _form_team(self) -> None:
        host, wanted = ray.util.get_node_ip_address(), self._settings.ray
        meeting, self._meeting_place = host_meeting(host, wanted.learners, wanted.timeout)
        joining = [a.join.remote(meeting, rank, self.collector.steps) for rank, a in enumerate(self.crew.learners, 1)]
        self._team = Team(meeting, 0, host, self._policy)
        self.crew.hear_learners(joining)

    def _prefetch(self, beta: float) -> None:
        size, learners = self._settings.policy.batch_size, self._settings.ray.learners
        while len(self._batches) < self._settings.ray.prefetch:
            request = self.buffer.actor.sample.options(num_returns=learners)
            shares = request.remote(size, learners, beta, self._policy.reward_scale.value)
            self._batches.append(shares if learners > 1 else [shares])
