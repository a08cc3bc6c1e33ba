"""The collector, the reanalyser, the evaluator and the further learners as Ray's actors, and the weights they get."""

import contextlib
import uuid
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import ray
import torch

from lzero_ext.algorithm.collector import Collector
from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.algorithm.evaluator import Evaluator
from lzero_ext.algorithm.exploration import Strength
from lzero_ext.algorithm.randomness import Isolation, Stream, generator
from lzero_ext.algorithm.reanalyser import Reanalyser
from lzero_ext.algorithm.results import Episode
from lzero_ext.algorithm.workers import RunFacts
from lzero_ext.config.resolve import with_values
from lzero_ext.config.settings import Settings
from lzero_ext.envs.making import register_again
from lzero_ext.envs.source import EnvSource
from lzero_ext.integrations.architectures import build_model
from lzero_ext.integrations.ray.connection import PickledCode, writable
from lzero_ext.integrations.ray.learner_group import LearnerGroup, Rendezvous
from lzero_ext.model.network import Network
from lzero_ext.replay import Batch, Positions, Transitions
from lzero_ext.replay.records import Reanalysis
from lzero_ext.run.policy_state import restore_policy


class Weights(NamedTuple):
    version: int  # the updates behind them
    arrays: dict[str, np.ndarray]
    reward_scale: float
    closeness: float
    rules: Mapping[str, Any] | None

    @classmethod
    def of(cls, version: int, tensors: Mapping[str, torch.Tensor], *others: Any) -> "Weights":
        return cls(version, {name: tensor.cpu().numpy() for name, tensor in tensors.items()}, *others)


def publisher(network: Network, policy: EfficientZero) -> Callable[[int], Any]:
    """A function that puts the network's weights into the object store, once for each version."""

    @lru_cache(1)
    def publish(version: int) -> Any:
        others = policy.reward_scale.value, network.closeness.value, policy.planner.record()
        return ray.put(Weights.of(version, network.model.state_dict(), *others))

    return publish


class TaskResult(NamedTuple):
    content: Any
    version: int  # of the weights that it was found with
    instance: str  # of the actor that gave it; a new one means that it was replaced


class _Actor:
    """It builds its parts at its first task. A replacement thus gets a new seed, from where the run is by then."""

    def __init__(self, settings: Settings, code: PickledCode, number: int) -> None:
        self._settings, self._code, self._number, self._instance = settings, code, number, uuid.uuid4().hex
        self._scope = contextlib.ExitStack()

    def ping(self) -> None:
        self._code.open()

    def close(self) -> None:
        self._scope.close()

    def _build(self, step: int) -> None:
        seed = int(generator(self._settings.seed, Stream.ACTORS, self._number, step).integers(2**63))
        self._settings = settings = with_values(self._settings, {"seed": seed})
        (env, eval_env, opponent, is_legal), model, own_loss, registered = self._code.open()
        register_again(registered)
        self._envs = EnvSource(settings, env, eval_env, is_legal=is_legal)
        self._envs.opponent = opponent
        self.policy = EfficientZero(settings.policy, model, build_model, seed, *own_loss)
        isolation = Isolation(generator(seed, Stream.TRAINING_GLOBALS), self.policy.torch_threads)
        self._scope.enter_context(isolation.active())


class SearchActor(_Actor):
    """A collector, a reanalyser or the evaluator, depending on the tasks that it is sent."""

    def work(self, task: str, weights: Weights, step: int, *arguments: Any) -> TaskResult:
        """Call the method named `task`, with these weights."""
        if not hasattr(self, "policy"):
            self._build(step)
        tensors = {name: torch.tensor(x) for name, x in weights.arrays.items()}
        self.policy.act_with(tensors, weights.reward_scale, weights.closeness, weights.rules)
        return TaskResult(getattr(self, task)(*arguments), weights.version, self._instance)

    def collect(self, exploration: Mapping[str, float] | None, strength: Strength) -> Transitions:
        steps = range(self._settings.ray.steps_per_task)
        return Transitions.join([self._collector.step(exploration, strength) for _ in steps])

    def reanalyse(self, claimed: tuple[Positions, int]) -> tuple[Reanalysis, int]:
        positions, stamp = claimed
        return self._reanalyser.search(writable(positions)), stamp

    def evaluate(self, seeds: list[int]) -> list[Episode]:
        return self._evaluator.play(seeds)

    @cached_property
    def _collector(self) -> Collector:
        return self._scope.enter_context(contextlib.closing(Collector(self._settings, self.policy, self._envs)))

    @cached_property
    def _reanalyser(self) -> Reanalyser:
        return Reanalyser(self.policy, self._settings.seed)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return self._scope.enter_context(contextlib.closing(Evaluator(self._settings, self.policy, self._envs)))


class LearnerActor(_Actor):
    def join(self, rendezvous: Rendezvous, rank: int, step: int) -> None:
        self._build(step)
        self._group = LearnerGroup(rendezvous, rank, ray.util.get_node_ip_address(), self.policy)

    def follow(self, state: Mapping[str, Any]) -> None:
        restore_policy(self.policy, state)

    def update(
        self, stamped: tuple[Batch, int], learning_rate: float, closeness: float, facts: RunFacts
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns its share's slots and priorities."""
        self.policy.network.closeness.set(closeness)
        share = facts.fill_in(writable(stamped[0]))
        try:
            return share.slots, self._group.update(share, learning_rate).priorities
        except BaseException:
            self._group.leave()  # or the others would wait for it
            raise
