"""What playing gives: an episode, and a score over several."""

import dataclasses
import math
from pathlib import Path
from typing import Any, NamedTuple

from lzero_ext.display import html_table, html_video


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


class Record(NamedTuple):
    wins: int
    draws: int
    losses: int

    @property
    def elo(self) -> float:
        """One imagined draw keeps a perfect record finite."""
        return 400 * math.log10((self.wins + (self.draws + 1) / 2) / (self.losses + (self.draws + 1) / 2))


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
    record: Record | None = None  # in a game: the agent's, from both seats
    elo: float | None = None  # in a game: above the opponent's, or in training against itself, above its first self's

    @property
    def merit(self) -> float:
        """What `best` follows."""
        return self.eval_value if self.elo is None else self.elo

    def _repr_html_(self) -> str:
        rows = {"Score": self.eval_value, "Standard deviation": self.eval_value_std, "Episodes": len(self.scores)}
        others = {"Success rate": self.success_rate, "Human-normalised": self.human_normalized_score}
        others |= {name.title(): count for name, count in self.record._asdict().items()} if self.record else {}
        others["Elo"] = self.elo
        known = [(name, value) for name, value in (rows | others).items() if value is not None]
        joined = [video for video in self.videos if video.name == "deploy.mp4"]
        return html_table(known) + "".join(map(html_video, joined or self.videos))
