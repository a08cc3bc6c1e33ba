"""Plays episodes without exploration, and scores them."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from lzero_ext.config.settings import Settings
from lzero_ext.envs.atari import human_normalised
from lzero_ext.envs.making import EnvFunction
from lzero_ext.envs.pool import EnvPool, Observations
from lzero_ext.errors import ConfigError
from lzero_ext.integrations.ding.policy import EfficientZeroPolicy
from lzero_ext.messages import logger
from lzero_ext.run.isolation import Isolation, Stream, episode_seeds, generator, torch_threads
from lzero_ext.run.results import Episode, EvalReturn

RewardMetric = Callable[[Episode], float]


class Evaluator:
    """It has random state of its own, so evaluating never changes what is learnt."""

    def __init__(
        self,
        settings: Settings,
        function: EnvFunction | None,
        policy: EfficientZeroPolicy,
        reward_metric: RewardMetric | None = None,
    ) -> None:
        self._settings, self._function, self._reward_metric = settings, function, reward_metric
        self._search = policy.eval_mode.forward
        self._threads = torch_threads(settings.policy, policy.network.model)
        self._pool: EnvPool | None = None
        self._warned_of_cut = False

    def seeds(self, count: int, env_steps: int | None = None) -> list[int]:
        """Each point of a run has its own. Those without `env_steps` never took part in choosing the best weights."""
        branch = 0 if env_steps is None else 1 + env_steps
        return episode_seeds(generator(self._settings.seed, Stream.EVALUATION, branch), count)

    @contextlib.contextmanager
    def isolated(self, seeds: Sequence[int]) -> Iterator[None]:
        with Isolation(np.random.default_rng(seeds), self._threads).active():
            yield

    def choose(self, observations: Observations) -> np.ndarray:
        return self._search(observations).action

    def play(self, seeds: Sequence[int], each_step: Callable[[], None] = lambda: None) -> list[Episode]:
        """One whole episode for each seed, so that short ones weigh no more than long ones. `each_step` may raise."""
        env = self._settings.env
        with self.isolated(seeds):
            width = min(env.evaluator_env_num, len(seeds))
            if self._pool is None or self._pool.count < width:
                self.close()
                self._pool = EnvPool(self._settings, self._function, width, is_train=False)
            return self._play(self._pool, seeds, each_step)

    def score(self, episodes: Sequence[Episode], videos: Sequence[Path] = ()) -> EvalReturn:
        if any(episode.was_cut for episode in episodes):
            self._warn_of_cut()
        scores = [self._score(episode) for episode in episodes]
        flags = [episode.success for episode in episodes]
        rate = sum(map(bool, flags)) / len(flags) if any(flag is not None for flag in flags) else None
        lengths = [len(episode.rewards) for episode in episodes]
        mean = float(np.mean(scores))
        normalised = None if self._reward_metric else human_normalised(self._settings.env.env_id, mean)
        return EvalReturn(mean, float(np.std(scores)), scores, lengths, rate, list(videos), normalised)

    def close(self) -> None:
        if self._pool:
            self._pool.close()
            self._pool = None

    def _play(self, pool: EnvPool, seeds: Sequence[int], each_step: Callable[[], None]) -> list[Episode]:
        rewards: list[list[float]] = [[] for _ in seeds]
        ends: dict[int, dict] = {}
        waiting, playing = iter(range(len(seeds))), dict[int, int]()  # episodes, and which environment plays which
        idle = list(range(pool.count))
        while len(ends) < len(seeds):
            each_step()
            if starting := dict(zip(idle, waiting, strict=False)):
                pool.reset({env_id: seeds[episode] for env_id, episode in starting.items()})
                playing |= starting
            env_ids, idle = sorted(playing), []
            actions = self.choose(Observations(pool.current.values[env_ids], pool.current.legal[env_ids]))
            for env_id, step in zip(env_ids, pool.step(env_ids, actions), strict=True):
                rewards[playing[env_id]].append(step.reward)
                if step.done:
                    ends[playing.pop(env_id)] = step.info
                    idle.append(env_id)
        return [Episode(seed, rewards[i], ends[i]["env_info"], ends[i]["cut"]) for i, seed in enumerate(seeds)]

    def _warn_of_cut(self) -> None:
        if not self._warned_of_cut:
            self._warned_of_cut = True
            limit = self._settings.env.eval_max_episode_steps
            logger.warning(f"An evaluation episode was cut after env.eval_max_episode_steps = {limit} steps.")

    def _score(self, episode: Episode) -> float:
        score = self._reward_metric(episode) if self._reward_metric else math.fsum(episode.rewards)
        if not isinstance(score, int | float | np.number | np.bool_) or not math.isfinite(score):
            raise ConfigError(f"reward_metric must return a finite number for an episode, but returned {score!r}.")
        return float(score)
