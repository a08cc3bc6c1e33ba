"""The collector, the reanalyser, the evaluator and the further learners, as thin wrappers for Ray."""

import contextlib
import uuid
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import ray
import torch

from lzero_ext.algorithm.collector import Collector
from lzero_ext.algorithm.evaluator import Evaluator
from lzero_ext.algorithm.reanalyser import Reanalyser
from lzero_ext.config.resolve import with_values
from lzero_ext.config.settings import Settings
from lzero_ext.envs.making import register_again
from lzero_ext.integrations.ding.config import compile_settings
from lzero_ext.integrations.ding.imports import create_policy
from lzero_ext.integrations.ding.policy import EfficientZeroPolicy
from lzero_ext.integrations.ray.connection import Parcel, writable
from lzero_ext.integrations.ray.learner_group import Meeting, Team
from lzero_ext.integrations.ray.weights import Weights
from lzero_ext.replay import Batch, Transitions
from lzero_ext.replay.records import Positions, Reanalysis
from lzero_ext.run.isolation import Isolation, Stream, generator, torch_threads
from lzero_ext.run.results import Episode


class Answer(NamedTuple):
    content: Any
    version: int  # of the weights that it was found with
    life: str  # of the actor that gave it; a new one means that it was replaced


class _Actor:
    """It builds its parts at its first task. A replacement thus gets a new seed, from where the run is by then."""

    def __init__(self, settings: Settings, code: Parcel, number: int) -> None:
        self._settings, self._code, self._number, self._life = settings, code, number, uuid.uuid4().hex
        self._scope = contextlib.ExitStack()

    def ping(self) -> None:
        self._code.open()

    def close(self) -> None:
        self._scope.close()

    def _build(self, step: int) -> None:
        seed = int(generator(self._settings.seed, Stream.ACTORS, self._number, step).integers(2**63))
        self._settings = settings = with_values(self._settings, {"seed": seed})
        self._env, model, registered = self._code.open()
        register_again(registered)
        self.policy: EfficientZeroPolicy = create_policy(compile_settings(settings).policy, model=model, seed=seed)
        threads = torch_threads(settings.policy, self.policy.network.model)
        self._scope.enter_context(Isolation(generator(seed, Stream.TRAINING_GLOBALS), threads).active())

    def _take(self, weights: Weights, step: int) -> None:
        if not hasattr(self, "policy"):
            self._build(step)
        self.policy.network.model.load_state_dict({name: torch.tensor(x) for name, x in weights.arrays.items()})
        self.policy.reward_scale.value = weights.reward_scale


class CollectorActor(_Actor):
    def work(self, weights: Weights, step: int, exploration: Mapping[str, float] | None, holds: bool) -> Answer:
        self._take(weights, step)
        self._collector.persistence.is_active = holds
        search = partial(self.policy.collect_mode.forward, **exploration) if exploration else None
        steps = [self._collector.step(search) for _ in range(self._settings.ray.steps_per_task)]
        return Answer(Transitions.join(steps), weights.version, self._life)

    def _build(self, step: int) -> None:
        super()._build(step)
        self._collector = self._scope.enter_context(contextlib.closing(Collector(self._settings, self._env)))


class ReanalyserActor(_Actor):
    def work(self, weights: Weights, step: int, claimed: tuple[Positions, int]) -> Answer:
        self._take(weights, step)
        positions, stamp = claimed
        found: Reanalysis = self._reanalyser.search(writable(positions), weights.reward_scale)
        return Answer((found, stamp), weights.version, self._life)

    def _build(self, step: int) -> None:
        super()._build(step)
        self._reanalyser = Reanalyser(self.policy.network, self._settings)


class EvaluatorActor(_Actor):
    def work(self, weights: Weights, step: int, seeds: list[int]) -> Answer:
        self._take(weights, step)
        episodes: list[Episode] = self._evaluator.play(seeds)
        return Answer(episodes, weights.version, self._life)

    def _build(self, step: int) -> None:
        super()._build(step)
        self._evaluator = Evaluator(self._settings, self._env, self.policy)
        self._scope.callback(self._evaluator.close)


class LearnerActor(_Actor):
    def join(self, meeting: Meeting, rank: int, step: int) -> None:
        self._build(step)
        self._team = Team(meeting, rank, ray.util.get_node_ip_address(), self.policy)

    def follow(self, state: Mapping[str, Any]) -> None:
        self.policy.restore(state)

    def update(self, stamped: tuple[Batch, int], learning_rate: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns its share's slots and priorities."""
        try:
            return stamped[0].slots, self._team.update(writable(stamped[0]), learning_rate).priorities
        except BaseException:
            self._team.leave()  # or the others would wait for it
            raise

    def parameters(self) -> dict[str, torch.Tensor]:
        return {name: weight.detach().cpu().clone() for name, weight in self.policy.network.model.named_parameters()}
