"""Plays episodes without exploration, and scores them."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Generator, Sequence
from pathlib import Path

import numpy as np

from lzero_ext.algorithm.context import Environments, EnvironmentSource, Observations, seen_in
from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.algorithm.randomness import Isolation, Stream, episode_seeds, generator
from lzero_ext.algorithm.results import Episode, EvalReturn, Record
from lzero_ext.config.settings import Settings
from lzero_ext.errors import ConfigError
from lzero_ext.messages import logger

RewardMetric = Callable[[Episode], float]
Decide = Callable[[Observations, list[list[float]]], np.ndarray]  # with each row's rewards so far, to the actions
Playing = Generator[None, None, list[Episode]]  # it pauses after each decision and each step


def play_episodes(pool: Environments, seeds: Sequence[int], decide: Decide) -> list[Episode]:
    return _played_out(_playing(pool, seeds, decide))


def _played_out(playing: Playing, each_pause: Callable[[], None] = lambda: None) -> list[Episode]:
    while True:
        each_pause()
        try:
            next(playing)
        except StopIteration as end:
            return end.value


def _playing(pool: Environments, seeds: Sequence[int], decide: Decide) -> Playing:
    """One episode for each seed, as many at a time as the pool can start."""
    rewards: list[list[float]] = [[] for _ in seeds]
    ends: dict[int, dict] = {}
    waiting, playing = iter(range(len(seeds))), dict[int, int]()  # episodes, and which environment plays which
    idle = list(range(pool.seeded_count))
    while len(ends) < len(seeds):
        if pool.starts_together:
            idle = [] if playing else list(range(pool.seeded_count))
        if starting := dict(zip(idle, waiting, strict=False)):
            pool.reset({env_id: seeds[episode] for env_id, episode in starting.items()})
            playing |= starting
        env_ids, idle = sorted(playing), []
        actions = decide(seen_in(pool, env_ids), [rewards[playing[env_id]] for env_id in env_ids])
        yield
        for env_id, step in zip(env_ids, pool.step(env_ids, actions), strict=True):
            rewards[playing[env_id]].append(step.reward)
            if step.done:
                ends[playing.pop(env_id)] = step.info
                idle.append(env_id)
        yield
    return [Episode(seed, rewards[i], ends[i]["env_info"], ends[i]["cut"]) for i, seed in enumerate(seeds)]


class Evaluator:
    """It has random state of its own, so evaluating never changes what is learnt."""

    def __init__(
        self,
        settings: Settings,
        policy: EfficientZero,
        source: EnvironmentSource,
        reward_metric: RewardMetric | None = None,
        human_normalised: Callable[[float], float | None] = lambda score: None,
    ) -> None:
        self._settings, self.policy, self.source = settings, policy, source
        self._reward_metric, self._human_normalised = reward_metric, human_normalised
        self._pool: Environments | None = None
        self._warned_of_cut = False

    def in_other(self, source: EnvironmentSource) -> "Evaluator":
        return Evaluator(self._settings, self.policy, source, self._reward_metric, self._human_normalised)

    def seeds(self, count: int, env_steps: int | None = None) -> list[int]:
        """Each point of a run has its own. Those without `env_steps` never took part in choosing the best weights."""
        if env_steps is not None and self._settings.env.eval_seeds:
            return list(self._settings.env.eval_seeds)
        branch = 0 if env_steps is None else 1 + env_steps
        seeds = episode_seeds(generator(self._settings.seed, Stream.EVALUATION, branch), count)
        if self._settings.policy.model.players == 2:  # an even seed has seat 0
            seeds = [seed - seed % 2 + index % 2 for index, seed in enumerate(seeds)]
        return seeds

    def isolation(self, seeds: Sequence[int]) -> Isolation:
        return Isolation(np.random.default_rng(seeds), self.policy.torch_threads)

    def play(
        self, seeds: Sequence[int], each_step: Callable[[], None] = lambda: None, monitors: bool = False
    ) -> list[Episode]:
        """One whole episode for each seed, so that short ones weigh no more than long ones. `each_step` may raise."""
        with self.isolation(seeds).active(), contextlib.closing(self.playing(seeds, self.policy, monitors)) as playing:
            return _played_out(playing, each_step)

    def playing(self, seeds: Sequence[int], policy: EfficientZero, monitors: bool) -> Playing:
        """`play`, a little at a time. Go on with it only inside the seeds' `isolation`."""
        act, width = policy.player(monitors), min(self._settings.env.evaluator_env_num, len(seeds))
        if self._pool is None or (self._pool.count < width and not self._pool.starts_together):
            self.close()
            self._pool = self.source.open(width, False)
        with policy.playing():
            return (yield from _playing(self._pool, seeds, lambda seen, _: act(seen)))

    def score(self, episodes: Sequence[Episode], videos: Sequence[Path] = ()) -> EvalReturn:
        earned = [self._score(episode) for episode in episodes]
        scores = [math.nan if episode.was_cut else score for episode, score in zip(episodes, earned, strict=True)]
        cut_returns = [score for episode, score in zip(episodes, earned, strict=True) if episode.was_cut]
        whole = [episode for episode in episodes if not episode.was_cut]
        mean, std = (float(np.nanmean(scores)), float(np.nanstd(scores))) if whole else (math.nan, math.nan)
        flags = [episode.success for episode in whole]
        rate = sum(map(bool, flags)) / len(flags) if any(flag is not None for flag in flags) else None
        lengths = [len(episode.rewards) for episode in episodes]
        normalised = self._human_normalised(mean) if whole and not self._reward_metric else None
        result = EvalReturn(mean, std, scores, lengths, rate, list(videos), normalised, cut_returns=cut_returns)
        if cut_returns:
            self._explain_cut()
        if self._settings.policy.model.players == 1:
            return result
        outcomes = [np.sign(math.fsum(episode.rewards)) for episode in whole]
        record = Record(*(outcomes.count(outcome) for outcome in (1, 0, -1)))
        return dataclasses.replace(result, record=record, elo=record.elo if whole else None)

    def close(self) -> None:
        if self._pool:
            self._pool.close()
            self._pool = None

    def _explain_cut(self) -> None:
        if not self._warned_of_cut:
            self._warned_of_cut, env = True, self._settings.env
            stopping = "" if env.stop_value is None else ", and its evaluation cannot reach env.stop_value"
            logger.warning(
                f"An evaluation episode was cut after env.eval_max_episode_steps = {env.eval_max_episode_steps} steps. "
                f"It has no score{stopping}. Raise that limit, or to score a fixed number of steps, have the "
                "environment truncate there, as Gymnasium's TimeLimit does."
            )

    def _score(self, episode: Episode) -> float:
        score = self._reward_metric(episode) if self._reward_metric else math.fsum(episode.rewards)
        if not isinstance(score, int | float | np.number | np.bool_) or not math.isfinite(score):
            raise ConfigError(f"reward_metric must return a finite number for an episode, but returned {score!r}.")
        return float(score)
