"""The actors of one run, as the first learner sees them."""

import copy
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import ray
import torch

from lzero_ext.config.resolve import with_values
from lzero_ext.config.settings import Settings
from lzero_ext.envs.making import EnvFunction, registration_of
from lzero_ext.errors import StateLostError
from lzero_ext.integrations.ray.actors import Answer, CollectorActor, EvaluatorActor, LearnerActor, ReanalyserActor
from lzero_ext.integrations.ray.connection import Parcel, fetch, reservation, spawn
from lzero_ext.messages import logger


class Post:
    """A replaceable actor with at most one task, which is what holds it back when the learner is slower."""

    def __init__(self, name: str, actor: Any, timeout: float | None) -> None:
        self.name, self.actor, self._timeout = name, actor, timeout
        self.task: Any = None
        self.replacements, self.is_fresh, self._life = 0, True, ""

    def give(self, *arguments: Any) -> None:
        self.task = self.actor.work.remote(*arguments)

    def is_done(self, patience: float = 0) -> bool:
        return bool(ray.wait([self.task], timeout=patience)[0])

    def take(self) -> Answer:
        """Afterwards, `is_fresh` tells whether this was that actor's first answer."""
        answer, self.task = fetch(self.task, self.name, self._timeout), None
        self.is_fresh = answer.life != self._life
        if self.is_fresh and self._life:
            self.replacements += 1
            logger.warning(f"{self.name} died and was replaced. Only its unfinished task was done again.")
        self._life = answer.life
        return answer


class Crew:
    def __init__(self, settings: Settings, env: EnvFunction | None, model: torch.nn.Module | None, device: str) -> None:
        wanted, self._settings = settings.ray, settings
        count = wanted.collectors or min(2, settings.env.collector_env_num)
        shares = np.array_split(range(settings.env.collector_env_num), count)
        reanalysers, learners = wanted.reanalysers * settings.policy.use_reanalyze, wanted.learners - 1
        players, learner_gpus = count + reanalysers + 1, int(device == "cuda")
        self._cpus = reservation(wanted, players + learners, players * wanted.gpus_per_actor + learner_gpus * learners)
        registered = registration_of(settings.env.env_id)
        self._code = Parcel.of((env, model if model is None else copy.deepcopy(model).cpu(), registered))
        self._numbers = itertools.count()

        self.first_envs = [int(share[0]) for share in shares]
        self.collectors = [
            Post(f"Collector {i}", self._player(CollectorActor, {"env.collector_env_num": len(share)}), wanted.timeout)
            for i, share in enumerate(shares)
        ]
        self.reanalysers = [
            Post(f"Reanalyser {i}", self._player(ReanalyserActor), wanted.timeout) for i in range(reanalysers)
        ]
        self.evaluator = Post("The evaluator", self._player(EvaluatorActor), None)
        self.learners = [
            self._spawn(LearnerActor, {"policy.device": device}, num_gpus=learner_gpus) for _ in range(learners)
        ]

    @property
    def posts(self) -> list[Post]:
        return [*self.collectors, *self.reanalysers, self.evaluator]

    def wait_until_started(self) -> None:
        for post in self.posts:
            fetch(post.actor.ping.remote(), post.name, self._settings.ray.timeout)
        self.hear_learners([learner.ping.remote() for learner in self.learners])

    def hear_learners(self, references: list[Any]) -> list[Any]:
        return fetch(references, "A learner", self._settings.ray.timeout, StateLostError) if references else []

    def dismiss(self) -> None:
        """The environments get a moment to be closed properly."""
        closing = [post.actor.close.options(max_task_retries=0).remote() for post in self.posts]
        ray.wait(closing, num_returns=len(closing), timeout=3)
        for actor in (*(post.actor for post in self.posts), *self.learners):
            ray.kill(actor)

    def _player(self, kind: type, values: Mapping[str, Any] | None = None) -> Any:
        """An actor that only searches, with the weights that it is sent."""
        gpus = self._settings.ray.gpus_per_actor
        lean = {"policy.weight_averaging": 0, "policy.use_target_network": False, "save.max_replayed_steps": 0}
        device = {"policy.device": "cuda", "policy.cuda": True} if gpus else {"policy.device": "cpu"}
        return self._spawn(kind, {**lean, **device, **(values or {})}, is_replaceable=True, num_gpus=gpus)

    def _spawn(self, kind: type, values: Mapping[str, Any], **options: Any) -> Any:
        threads = self._settings.policy.num_threads or max(1, int(self._settings.ray.cpus_per_actor))
        settings = with_values(self._settings, {**values, "policy.num_threads": threads})
        return spawn(kind, settings, self._code, next(self._numbers), num_cpus=self._cpus, **options)
