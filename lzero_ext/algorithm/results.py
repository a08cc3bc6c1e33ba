"""What playing gives: an episode, and a score over several."""

import dataclasses
import math
import statistics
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
    """The first fields mirror DI-engine's class of the same name.

    An episode that was cut at `env.eval_max_episode_steps` has no score, success or outcome. It is in `cut_returns`.
    """

    eval_value: float  # the mean score; NaN if every episode was cut
    eval_value_std: float  # of the population
    scores: list[float]  # for each seed, the episode's return or its `reward_metric`; NaN if it was cut
    lengths: list[int]
    success_rate: float | None  # None if the environment reports no success
    videos: list[Path] = dataclasses.field(default_factory=list)
    human_normalized_score: float | None = None  # for the games of Atari 100k: 0 is random play, 1 a human's
    record: Record | None = None  # in a game: the agent's, from both seats
    elo: float | None = None  # in a game: above the opponent's, or in training against itself, above its first self's
    cut_returns: list[float] = dataclasses.field(default_factory=list)  # what each cut episode had earned by then
    simulator_steps: int = 0  # that the search took in copies of the environment; `lengths` are the real ones

    @property
    def scored_episodes(self) -> int:
        return len(self.scores) - len(self.cut_returns)

    @property
    def merit(self) -> float:
        """What ranks evaluations. Leaving cut episodes out would favour an agent that ends only its easy ones.

        So it is the mean of what all episodes earned within the limit, or the Elo as if the cut games were lost.
        """
        if self.record:
            opponent = 0 if self.elo is None else self.elo - self.record.elo
            return opponent + self.record._replace(losses=self.record.losses + len(self.cut_returns)).elo
        if not self.cut_returns:
            return self.eval_value
        return statistics.fmean([*(score for score in self.scores if not math.isnan(score)), *self.cut_returns])

    @property
    def cut_note(self) -> str:
        """A sentence to show beside the score. Empty if every episode ended."""
        if not self.cut_returns:
            return ""
        return (
            f"{len(self.cut_returns)} of {len(self.scores)} episodes were cut after {max(self.lengths):,} steps and "
            f"are not scored. They had earned {statistics.fmean(self.cut_returns):.6g} on average."
        )

    def __str__(self) -> str:
        lines, count = ["No score"], self.scored_episodes
        if count:
            lines = [f"Score {self.eval_value:.6g} ± {self.eval_value_std:.3g} over {count} episode{'s' * (count > 1)}"]
        if self.success_rate is not None:
            lines[0] += f", success rate {self.success_rate:.0%}"
        if self.record and count:
            lines.append("{} wins, {} draws and {} losses: Elo {:+.0f}".format(*self.record, self.record.elo))
        if self.human_normalized_score is not None:
            lines.append(f"Human-normalised: {self.human_normalized_score:.3f}")
        if self.simulator_steps:
            lines.append(f"{sum(self.lengths):,} real steps, and {self.simulator_steps:,} in the simulator")
        return "\n".join(filter(None, [*lines, self.cut_note, *(f"Video: {video}" for video in self.videos)]))

    def _repr_html_(self) -> str:
        rows = {"Score": self.eval_value, "Standard deviation": self.eval_value_std, "Episodes": self.scored_episodes}
        others = {"Cut, and not scored": len(self.cut_returns) or None, "Success rate": self.success_rate}
        others["Human-normalised"] = self.human_normalized_score
        others |= {name.title(): count for name, count in self.record._asdict().items()} if self.record else {}
        others["Elo"] = self.elo
        known = [(name, value) for name, value in (rows | others).items() if value is not None]
        joined = [video for video in self.videos if video.name == "deploy.mp4"]
        return html_table(known) + "".join(map(html_video, joined or self.videos))
