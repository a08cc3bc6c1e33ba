"""What `train`, `plan` and the evaluations return. The first fields mirror DI-engine's classes of the same names."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from lzero_ext.run.atomic import atomic_file

SUMMARY_FORMAT = 1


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
    eval_value: float  # the mean score
    eval_value_std: float  # of the population
    scores: list[float]  # each episode's return, or its `reward_metric`
    lengths: list[int]
    success_rate: float | None  # None if the environment reports no success
    videos: list[Path] = dataclasses.field(default_factory=list)
    human_normalized_score: float | None = None  # for the games of Atari 100k: 0 is random play, 1 a human's


@dataclasses.dataclass(frozen=True)
class Plan:
    """What the search found for one observation. Actions are the environment's, and values are in its rewards."""

    action: Any  # what `act` would return
    actions: list[Any]  # all of them, or the sampled candidates; the next three have one entry for each
    priors: np.ndarray  # the network's own policy, before any search; 0 where illegal
    visits: np.ndarray
    q_values: np.ndarray  # NaN where unvisited
    value: float  # the mean of the simulations' returns
    network_value: float  # the estimate before searching
    best_line: list[Any]  # `action`, and then the most visited continuation
    choice: int  # where `action` is in `actions`


@dataclasses.dataclass(frozen=True)
class TrainingReturn:
    """Totals over all of the agent's `train` calls. Times are in seconds, speeds in steps per second."""

    wandb_url: str | None
    duration: float
    model_time: float
    collector_time: float
    batch_time: float
    reanalyze_time: float
    test_time: float
    train_steps: int
    train_episodes: int
    train_speed: float  # over the duration less the test time
    updates: int
    test_steps: int
    test_episodes: int
    test_speed: float
    best_reward: float | None
    best_reward_std: float | None
    best_step: int | None
    stopped_early: bool  # this call, by `env.stop_value`, by a middleware or by a signal
    save_time: float = 0.0

    def save(self, path: Path) -> None:
        with atomic_file(path) as file:
            file.write(json.dumps({"format_version": SUMMARY_FORMAT, **dataclasses.asdict(self)}, indent=2).encode())


def read_times(summary: Path) -> dict[str, float]:
    """A saved summary's seconds, under the names of the `time/` curves. Empty without a readable one."""
    fields = {"all": "duration", "reanalyse": "reanalyze_time"}
    fields |= {name: f"{name}_time" for name in ("collector", "batch", "model", "test", "save")}
    try:
        saved = json.loads(summary.read_bytes())
        return {name: float(saved.get(field, 0)) for name, field in fields.items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}
