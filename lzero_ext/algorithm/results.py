"""What playing gives: an episode, and a score over several."""

import dataclasses
from pathlib import Path
from typing import Any


@dataclasses.dataclass(frozen=True)
class Episode:
    seed: int
    rewards: list[float]
    info: dict[str, Any]  # the environment's last one
    was_cut: bool = False  # at `env.eval_max_episode_steps`

    @property
    def success(self) -> bool | None:
        flag = self.info.get("is_success", self.info.get("success"))
        return None if flag is None else bool(flag)


@dataclasses.dataclass(frozen=True)
class EvalReturn:
    """The first fields mirror DI-engine's class of the same name."""

    eval_value: float  # the mean score
    eval_value_std: float  # of the population
    scores: list[float]  # each episode's return, or its `reward_metric`
    lengths: list[int]
    success_rate: float | None  # None if the environment reports no success
    videos: list[Path] = dataclasses.field(default_factory=list)
    human_normalized_score: float | None = None  # for the games of Atari 100k: 0 is random play, 1 a human's
