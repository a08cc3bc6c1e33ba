"""The loop's work, handed to Ray's actors.

Each actor has one task at a time, and answers are taken in a fixed order. So the ratio of updates to steps, the lag of
the weights, and what is learnt are the same however fast each machine is.
"""

import collections
import contextlib
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import ray
import torch

from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.algorithm.randomness import Stream, generator
from lzero_ext.algorithm.update_result import UpdateResult
from lzero_ext.algorithm.workers import LocalWorkers, RunFacts, Workers
from lzero_ext.envs.making import EnvFunction
from lzero_ext.errors import ClusterError
from lzero_ext.integrations.ray.actor_pool import ActorPool, Worker
from lzero_ext.integrations.ray.actors import publisher
from lzero_ext.integrations.ray.buffer import RemoteBuffer
from lzero_ext.integrations.ray.connection import connect, writable
from lzero_ext.integrations.ray.learner_group import LearnerGroup, host_rendezvous
from lzero_ext.messages import logger
from lzero_ext.replay import Batch, ReplayBuffer, Transitions
from lzero_ext.run.policy_state import state_of_policy


class RayWorkers(Workers):
    """Making it starts the actors. `env` has the user's functions for training, evaluation, opponent and legality."""

    def __init__(self, local: LocalWorkers, env: tuple[EnvFunction | None, ...], model: torch.nn.Module | None) -> None:
        self._settings, self._policy, self._collector = local.settings, local.policy, local.collector
        settings, step = local.settings, local.collector.steps
        connect(settings.ray.address)
        self.actors = ActorPool(settings, local.policy, env, model)
        try:
            self._buffer = RemoteBuffer(local.replay, settings, generator(settings.seed, Stream.SAMPLING, step))
            self.actors.others.append(self._buffer.actor)
            self.actors.wait_until_started()
            self._group = self._form_group() if self.actors.learners else None
            self.start()
        except BaseException:
            self.actors.shut_down()
            raise
        self.replay, self.evaluator = cast(ReplayBuffer, self._buffer), self.actors.evaluator
        self._collector.hand_over()
        self._collectors = collections.deque(zip(self.actors.collectors, self.actors.first_envs, strict=True))
        self._reanalysers = collections.deque(self.actors.reanalysers)
        self._surplus: tuple[Transitions, int, bool] | None = None  # `adopt`'s arguments, for steps past the budget
        self._batches = collections.deque[list[Any]]()  # of each prefetched batch, a share for each learner
        self._updating = collections.deque[tuple[list[Any], int]]()  # the other learners' tasks, and the batch's stamp
        self._lags: list[int] = []  # the updates between each task's weights and its arrival
        self._measured_at = step, self._updates
        counts = len(self._collectors), len(self._reanalysers), settings.ray.learners, len(ray.nodes())
        logger.info("Ray is up. Collectors: {}, reanalysers: {}, learners: {}, nodes: {}.".format(*counts))

    def play(self, exploration: Mapping[str, float] | None, steps_left: int) -> Transitions:
        """The next collector's steps. Those past the budget wait for the next `train` call."""
        new, first_env, is_after_gap = self._surplus or self._take_turn(exploration)
        envs = int(new.env_id.max()) + 1
        rows = -(-steps_left // envs) * envs
        self._surplus = (new.select(slice(rows, None)), first_env, False) if rows < len(new.action) else None
        return self._collector.adopt(new.select(slice(rows)), first_env, is_after_gap)

    def reanalyse(self) -> None:
        """Store the next reanalyser's last answer, and give it new positions."""
        worker, buffer = self._reanalysers[0], self._buffer
        self._reanalysers.rotate(-1)
        claimed = buffer.actor.claim_stalest.remote(self._settings.policy.reanalyze_batch_size, self._updates)
        if worker.task is not None:
            buffer.fetch(claimed)  # if the buffer has died, that is what the reanalyser would report
            answer = worker.result()
            buffer.tell(buffer.actor.take_reanalysis.remote(*answer.content, answer.version))
        worker.submit("reanalyse", self._target_weights(self._updates), self._collector.steps, claimed)

    def can_sample(self, beta: float) -> bool:
        for _ in range(2):  # a prefetched "too little data" may be out of date
            self._prefetch(beta)
            if self._buffer.fetch(self._batches[0][0]) is not None:
                return True
            while self._batches and self._buffer.fetch(self._batches[0][0]) is None:
                self._batches.popleft()
        return False

    def sample(self, beta: float, facts: RunFacts) -> Batch:
        (own, *self._shares), self._facts = self._batches.popleft(), facts
        self._prefetch(beta)
        batch, stamp = self._buffer.fetch(own)
        self._updating.append(([], stamp))
        return facts.fill_in(writable(batch))

    def update(self, batch: Batch, learning_rate: float) -> UpdateResult:
        if not self._group:
            return EfficientZero.update(self._policy, batch, learning_rate)  # without the checks for a user's batch
        others, _ = self._updating[-1]
        schedules = learning_rate, self._policy.network.closeness.value, self._facts
        for actor, share in zip(self.actors.learners, self._shares, strict=True):
            others.append(actor.update.remote(share, *schedules))
        try:
            return self._group.update(batch, learning_rate)
        except RuntimeError:
            self._group.leave()
            self.actors.wait_for_learners(ray.wait(others, timeout=10)[0])  # theirs is the better message
            raise

    def update_priorities(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        others, stamp = self._updating.popleft()
        shares = [(slots, priorities), *self.actors.wait_for_learners(others)]
        if self._settings.policy.use_priority:
            self._buffer.tell(self._buffer.actor.update_priorities.remote(shares, stamp))

    def start(self) -> None:
        """Weights may have been loaded since the last call, so they are sent afresh."""
        state = state_of_policy(self._policy) if self.actors.learners else None
        self.actors.wait_for_learners([learner.follow.remote(state) for learner in self.actors.learners])
        network, target = self._policy.explorer, self._policy.learner.target
        self._acting_weights = publisher(network, self._policy)
        self._target_weights = self._acting_weights if target is network else publisher(target, self._policy)

    def measures(self) -> dict[str, float]:
        (steps, updates), self._measured_at = self._measured_at, (self._collector.steps, self._updates)
        lags, self._lags = self._lags, []
        return {
            "ray/updates_per_step": (self._updates - updates) / max(self._collector.steps - steps, 1),
            "ray/weights_lag": float(np.mean(lags or 0)),
            "ray/dropped_updates": self._buffer.fetch(self._buffer.actor.dropped.remote()),
            "ray/replaced_actors": sum(worker.replacements for worker in self.actors.workers),
        }

    def close(self, keep_replay: bool) -> ReplayBuffer:
        if keep_replay:
            with contextlib.suppress(ClusterError):  # the next start then goes back to the last save
                self.replay = self._buffer.copy()
        if ray.is_initialized():
            self.actors.shut_down()
        return self.replay

    @property
    def _updates(self) -> int:
        return self._policy.learner.updates

    def _form_group(self) -> LearnerGroup:
        host, wanted = ray.util.get_node_ip_address(), self._settings.ray
        rendezvous, self._rendezvous_store = host_rendezvous(host, wanted.learners, wanted.timeout)
        others = enumerate(self.actors.learners, 1)
        joining = [actor.join.remote(rendezvous, rank, self._collector.steps) for rank, actor in others]
        group = LearnerGroup(rendezvous, 0, host, self._policy)
        self.actors.wait_for_learners(joining)
        return group

    def _take_turn(self, exploration: Mapping[str, float] | None) -> tuple[Transitions, int, bool]:
        weights, strength = self._acting_weights(self._updates), self._collector.exploration_clock.strength()

        def submit(worker: Worker, first_env: int) -> None:
            own_strength = strength._replace(spares_first=first_env == 0)
            worker.submit("collect", weights, self._collector.steps, exploration, own_strength)

        worker, first_env = self._collectors[0]
        if worker.task is None:  # the first turn
            for idle in self._collectors:
                submit(*idle)
        answer = worker.result()
        submit(worker, first_env)  # it plays on while its steps are learnt from
        self._collectors.rotate(-1)
        self._lags.append(self._updates - answer.version)
        return writable(answer.content), first_env, worker.is_fresh

    def _prefetch(self, beta: float) -> None:
        size, learners = self._settings.policy.batch_size, self._settings.ray.learners
        while len(self._batches) < self._settings.ray.prefetch:
            request = self._buffer.actor.sample.options(num_returns=learners)
            shares = request.remote(size, learners, beta, self._policy.reward_scale.value)
            self._batches.append(shares if learners > 1 else [shares])
