"""What `train` returns, and `summary.json`. The first fields mirror DI-engine's class of the same name."""

import dataclasses
import json
from pathlib import Path

from lzero_ext.disk.atomic import atomic_file
from lzero_ext.display import html_table

SUMMARY_FORMAT = 1
# The field for each of the `time/` curves.
TIME_FIELDS = {"all": "duration", "reanalyse": "reanalyze_time"}
TIME_FIELDS |= {name: f"{name}_time" for name in ("collector", "batch", "model", "test", "save")}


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
    simulator_steps: int = 0  # that collection's search took in copies of the environment. They are no `train_steps`

    def _repr_html_(self) -> str:
        rows = {"Steps": self.train_steps, "Episodes": self.train_episodes, "Updates": self.updates}
        others = {"Seconds": self.duration, "Best score": self.best_reward, "At step": self.best_step}
        others["Simulator steps"] = self.simulator_steps or None
        return html_table((name, value) for name, value in (rows | others).items() if value is not None)

    def save(self, path: Path) -> None:
        with atomic_file(path) as file:
            file.write(json.dumps({"format_version": SUMMARY_FORMAT, **dataclasses.asdict(self)}, indent=2).encode())


def read_times(summary: Path) -> dict[str, float]:
    """A saved summary's seconds, under the names of the `time/` curves. Empty without a readable one."""
    try:
        saved = json.loads(summary.read_bytes())
        return {name: float(saved.get(field, 0)) for name, field in TIME_FIELDS.items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}
