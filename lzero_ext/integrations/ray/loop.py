"""The loop's work, handed to Ray's actors.

Each actor has one task at a time, and answers are taken in a fixed order. So the ratio of updates to steps, the lag of
the weights, and what is learnt are the same however fast each machine is.
"""

import collections
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import ray
import torch

from lzero_ext.algorithm.context import Context
from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.algorithm.loop import Loop
from lzero_ext.algorithm.randomness import Stream, generator
from lzero_ext.algorithm.update_result import UpdateResult
from lzero_ext.envs.making import EnvFunction
from lzero_ext.errors import ClusterError
from lzero_ext.integrations.ray.actor_pool import ActorPool
from lzero_ext.integrations.ray.actors import publisher
from lzero_ext.integrations.ray.buffer import RemoteBuffer
from lzero_ext.integrations.ray.connection import connect, writable
from lzero_ext.integrations.ray.learner_group import LearnerGroup, host_rendezvous
from lzero_ext.integrations.ray.scheduler import CollectorScheduler
from lzero_ext.messages import logger
from lzero_ext.replay import Batch, Transitions
from lzero_ext.replay.replay_buffer import ReplayBuffer
from lzero_ext.run.policy_state import state_of_policy


@dataclass
class RayLoop(Loop):
    replay: ReplayBuffer
    env: tuple[EnvFunction | None, ...] = (None, None, None)  # for training and for evaluation, and a game's opponent
    model: torch.nn.Module | None = None

    _is_up = False
    _measured_at = 0, 0  # steps and updates

    def start(self) -> None:
        if not self._is_up:
            self._bring_up()
        state = state_of_policy(self.policy) if self.actors.learners else None  # weights may have been loaded since
        self.actors.wait_for_learners([learner.follow.remote(state) for learner in self.actors.learners])
        learner, scale = self.policy.learner, self.policy.reward_scale
        self._acting = publisher(learner.network, scale)
        self._targets = self._acting if learner.target is learner.network else publisher(learner.target, scale)

    def close(self, keep_replay: bool = True) -> None:
        if self._is_up and keep_replay:
            with contextlib.suppress(ClusterError):  # the next start then goes back to the last save
                self.replay = self.buffer.bring_back()
        if self._is_up and ray.is_initialized():
            self.actors.shut_down()
            if "buffer" in vars(self):
                ray.kill(self.buffer.actor)
        self._is_up, self._update = False, partial(EfficientZero.update, self.policy)

    def measures(self) -> dict[str, float]:
        (steps, updates), self._measured_at = self._measured_at, (self.collector.steps, self._updates)
        return {
            "ray/updates_per_step": (self._updates - updates) / max(self.collector.steps - steps, 1),
            "ray/weights_lag": self._scheduler.take_mean_lag(),
            "ray/dropped_updates": self.buffer.fetch(self.buffer.actor.dropped.remote()),
            "ray/replaced_actors": sum(worker.replacements for worker in self.actors.workers),
        }

    def evaluate(self, ctx: Context) -> None:
        self.evaluations.advance(ctx, self._stop_if_asked, self.actors.evaluator)

    def _play(self, exploration: Mapping[str, float] | None) -> Transitions:
        steps_left = self.last_step - self.collector.steps
        return self._scheduler.play(self._acting(self._updates), self._updates, exploration, steps_left)

    def _store(self, new: Transitions, priorities: np.ndarray | None) -> None:
        if not self._is_up:  # a warm start
            return super()._store(new, priorities)
        self.buffer.tell(self.buffer.actor.push.remote(new, priorities, self._updates))

    def _reanalyse(self, updates: int) -> None:
        """Store the next reanalyser's last answer, and give it new positions."""
        worker, buffer = self._reanalysers[0], self.buffer.actor
        self._reanalysers.rotate(-1)
        claimed = buffer.claim_stalest.remote(self.settings.policy.reanalyze_batch_size, updates)
        if worker.task is not None:
            self.buffer.fetch(claimed)  # if the buffer has died, that is what the reanalyser would report
            answer = worker.result()
            self.buffer.tell(buffer.take_reanalysis.remote(*answer.content, answer.version))
        worker.submit(self._targets(updates), self.collector.steps, claimed)

    def _can_sample(self, beta: float) -> bool:
        for _ in range(2):  # a prefetched "too little data" may be out of date
            self._prefetch(beta)
            if self.buffer.fetch(self._batches[0][0]) is not None:
                return True
            while self._batches and self.buffer.fetch(self._batches[0][0]) is None:
                self._batches.popleft()
        return False

    def _sample(self, beta: float) -> Batch:
        own, *self._shares = self._batches.popleft()
        self._prefetch(beta)
        batch, stamp = self.buffer.fetch(own)
        self._updating.append(([], stamp))
        return writable(batch)

    def _update_as_group(self, batch: Batch, learning_rate: float) -> UpdateResult:
        others, _ = self._updating[-1]
        schedules = learning_rate, self.policy.network.closeness.value, self.schedules.budget
        for actor, share in zip(self.actors.learners, self._shares, strict=True):
            others.append(actor.update.remote(share, *schedules))
        try:
            return self._group.update(batch, learning_rate)
        except RuntimeError:
            self._group.leave()
            self.actors.wait_for_learners(ray.wait(others, timeout=10)[0])  # theirs is the better message
            raise

    def _update_priorities(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        others, stamp = self._updating.popleft()
        shares = [(slots, priorities), *self.actors.wait_for_learners(others)]
        if self.settings.policy.use_priority:
            self.buffer.tell(self.buffer.actor.update_priorities.remote(shares, stamp))

    @property
    def _updates(self) -> int:
        return self.policy.learner.updates

    def _bring_up(self) -> None:
        settings, step = self.settings, self.collector.steps
        connect(settings.ray.address)
        self.actors, self._is_up = ActorPool(settings, self.policy, self.env, self.model), True
        try:
            self.buffer = RemoteBuffer(self.replay, settings, generator(settings.seed, Stream.SAMPLING, step))
            self.actors.wait_until_started()
            if self.actors.learners:
                self._form_group()
        except BaseException:
            self.close(keep_replay=False)
            raise
        self.replay = cast(ReplayBuffer, self.buffer)
        self._scheduler = CollectorScheduler(self.actors.collectors, self.actors.first_envs, self.collector)
        self._reanalysers = collections.deque(self.actors.reanalysers)
        self._batches = collections.deque[list[Any]]()
        self._updating = collections.deque[tuple[list[Any], int]]()  # the other learners' tasks, and the batch's stamp
        self._measured_at = step, self._updates
        counts = len(self.actors.collectors), len(self._reanalysers), settings.ray.learners, len(ray.nodes())
        logger.info("Ray is up. Collectors: {}, reanalysers: {}, learners: {}, nodes: {}.".format(*counts))

    def _form_group(self) -> None:
        host, wanted = ray.util.get_node_ip_address(), self.settings.ray
        rendezvous, self._rendezvous_store = host_rendezvous(host, wanted.learners, wanted.timeout)
        others = enumerate(self.actors.learners, 1)
        joining = [actor.join.remote(rendezvous, rank, self.collector.steps) for rank, actor in others]
        self._group, self._update = LearnerGroup(rendezvous, 0, host, self.policy), self._update_as_group
        self.actors.wait_for_learners(joining)

    def _prefetch(self, beta: float) -> None:
        size, learners = self.settings.policy.batch_size, self.settings.ray.learners
        while len(self._batches) < self.settings.ray.prefetch:
            request = self.buffer.actor.sample.options(num_returns=learners)
            shares = request.remote(size, learners, beta, self.policy.reward_scale.value)
            self._batches.append(shares if learners > 1 else [shares])
