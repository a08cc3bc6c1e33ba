"""The actors of one run, as the first learner sees them."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import ray
import torch

from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.algorithm.results import Episode
from lzero_ext.config.resolve import with_values
from lzero_ext.config.settings import Settings
from lzero_ext.envs.making import EnvFunction, registration_of
from lzero_ext.errors import StateLostError
from lzero_ext.integrations.ray.actors import LearnerActor, SearchActor, TaskResult, Weights
from lzero_ext.integrations.ray.connection import PickledCode, fetch, reservation, reserve_own_gpu, spawn
from lzero_ext.messages import logger
from lzero_ext.model.modules import copy_of


class Worker:
    """A replaceable actor with at most one task, which is what holds it back when the learner is slower."""

    def __init__(self, name: str, actor: Any, timeout: float | None) -> None:
        self.name, self.actor, self._timeout = name, actor, timeout
        self.task: Any = None
        self.replacements, self.is_fresh, self._instance = 0, True, ""

    def submit(self, *arguments: Any) -> None:
        self.task = self.actor.work.remote(*arguments)

    def is_done(self, patience: float = 0) -> bool:
        return bool(ray.wait([self.task], timeout=patience)[0])

    def result(self) -> TaskResult:
        """Afterwards, `is_fresh` tells whether this was that actor's first answer."""
        answer, self.task = fetch(self.task, self.name, self._timeout), None
        self.is_fresh = answer.instance != self._instance
        if self.is_fresh and self._instance:
            self.replacements += 1
            logger.warning(f"{self.name} died and was replaced. Only its unfinished task was done again.")
        self._instance = answer.instance
        return answer


class EvaluatorWorker(Worker):
    def start(self, seeds: list[int], checkpoint: Mapping[str, Any]) -> None:
        scale = checkpoint["reward_scale"]["value"]
        weights = Weights.of(
            checkpoint["last_iter"], checkpoint["model"], scale, checkpoint["closeness"], checkpoint["rules"]
        )
        self.submit("evaluate", ray.put(weights), checkpoint["last_step"], seeds)

    def finish(self, while_waiting: Callable[[], None]) -> list[Episode]:
        while not self.is_done(patience=0.2):
            while_waiting()
        return self.result().content


class ActorPool:
    def __init__(
        self,
        settings: Settings,
        policy: EfficientZero,
        env: tuple[EnvFunction | None, ...],
        model: torch.nn.Module | None,
    ) -> None:
        wanted, self._settings, device = settings.ray, settings, policy.network.device.type
        count = wanted.collectors or min(2, settings.env.collector_env_num)
        shares = np.array_split(range(settings.env.collector_env_num), count)
        reanalysers, learners = wanted.reanalysers * settings.policy.use_reanalyze, wanted.learners - 1
        searchers, learner_gpus = count + reanalysers + 1, int(device == "cuda")
        gpus = searchers * wanted.gpus_per_actor + learner_gpus * (learners and learners + 1)
        self._cpus = reservation(wanted, searchers + learners, gpus)
        self.others: list[Any] = []  # actors that only have to end with these
        if learner_gpus and learners:
            self.others += reserve_own_gpu(torch.cuda.current_device(), wanted.timeout)
        model = model if model is None else copy_of(model).cpu()
        own_loss = policy.own_loss if learners else (None, None)
        self._code = PickledCode.of((env, model, own_loss, registration_of(settings.env.env_id)))
        self._numbers = itertools.count()

        self.first_envs = [int(share[0]) for share in shares]
        self.collectors = [
            Worker(f"Collector {i}", self._searcher({"env.collector_env_num": len(share)}), wanted.timeout)
            for i, share in enumerate(shares)
        ]
        self.reanalysers = [Worker(f"Reanalyser {i}", self._searcher({}), wanted.timeout) for i in range(reanalysers)]
        self.evaluator = EvaluatorWorker("The evaluator", self._searcher({}), None)
        self.workers = [*self.collectors, *self.reanalysers, self.evaluator]
        self.learners = [
            self._spawn(LearnerActor, {"policy.device": device}, num_gpus=learner_gpus) for _ in range(learners)
        ]

    def wait_until_started(self) -> None:
        for worker in self.workers:
            fetch(worker.actor.ping.remote(), worker.name, self._settings.ray.timeout)
        self.wait_for_learners([learner.ping.remote() for learner in self.learners])

    def wait_for_learners(self, references: list[Any]) -> list[Any]:
        return fetch(references, "A learner", self._settings.ray.timeout, StateLostError) if references else []

    def shut_down(self) -> None:
        """The environments get a moment to be closed properly."""
        closing = [worker.actor.close.options(max_task_retries=0).remote() for worker in self.workers]
        ray.wait(closing, num_returns=len(closing), timeout=3)
        for actor in (*(worker.actor for worker in self.workers), *self.learners, *self.others):
            ray.kill(actor)

    def _searcher(self, values: Mapping[str, Any]) -> Any:
        """An actor that only searches, with the weights that it is sent."""
        gpus = self._settings.ray.gpus_per_actor
        lean = {"policy.weight_averaging": 0, "policy.use_target_network": False, "save.max_replayed_steps": 0}
        device = {"policy.device": "cuda", "policy.cuda": True} if gpus else {"policy.device": "cpu"}
        return self._spawn(SearchActor, {**lean, **device, **values}, is_replaceable=True, num_gpus=gpus)

    def _spawn(self, kind: type, values: Mapping[str, Any], **options: Any) -> Any:
        threads = self._settings.policy.num_threads or max(1, int(self._settings.ray.cpus_per_actor))
        settings = with_values(self._settings, {**values, "policy.num_threads": threads})
        return spawn(kind, settings, self._code, next(self._numbers), num_cpus=self._cpus, **options)
