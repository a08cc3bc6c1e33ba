"""Reports on a run: where the time went, the curves, the progress bar, and warnings."""

import collections
import contextlib
import math
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import psutil
from tqdm import tqdm

from lzero_ext.algorithm.results import EvalReturn
from lzero_ext.config.settings import Settings
from lzero_ext.messages import logger
from lzero_ext.replay.replay_buffer import BufferStatistics
from lzero_ext.resumable import Resumable
from lzero_ext.run.curves import Curves, cut_back
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.guards import require_sound_losses
from lzero_ext.run.summary import TIME_FIELDS, TrainingReturn

_MEGABYTE = 2**20
_FIT_SCORES = ("reward", "cut_episodes", "cut_return")
_SECONDS_BETWEEN_LINES = 10
_BAR = "{percentage:3.0f}%|{bar}| {n:,}/{total:,}{unit}{postfix}, {rate_noinv_fmt}, {remaining} left"


class Stopwatch:
    """A context manager that adds up the time spent inside it."""

    def __init__(self, seconds: float = 0.0) -> None:
        self._finished = seconds
        self._started: float | None = None

    @property
    def seconds(self) -> float:
        return self._finished + (0.0 if self._started is None else time.perf_counter() - self._started)

    def __enter__(self) -> None:
        self._started = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self._finished, self._started = self.seconds, None


class Progress:
    """A bar on a terminal or in a notebook, and plain lines anywhere else."""

    def __init__(self, total: int, enabled: bool, unit: str = "steps") -> None:
        self._total, self._done, self._score = total, 0, "no score yet"
        self._unit = unit
        self._started = self._last_line = time.monotonic()
        interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._plain = enabled and not interactive
        self._bar = None
        if enabled and interactive:
            self._bar = tqdm(total=total, unit=f" {unit}", bar_format=_BAR, dynamic_ncols=True, smoothing=0.05)

    def advance(self, done: int) -> None:
        self._done = max(self._done, min(done, self._total))
        if self._bar is not None:
            self._bar.update(self._done - self._bar.n)
        elif self._plain and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._print_line()

    def show_score(self, score: float, best: float) -> None:
        self._score = f"score {score:.4g} (best {best:.4g})"
        if self._bar is not None:
            self._bar.set_postfix_str(self._score)
        elif self._plain:
            self._print_line()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _print_line(self) -> None:
        self._last_line = time.monotonic()
        speed = max(self._done, 1) / max(self._last_line - self._started, 1e-9)
        left = tqdm.format_interval((self._total - self._done) / speed)
        print(
            f"{self._done:,}/{self._total:,} {self._unit}, {self._score}, {speed:,.0f} {self._unit}/s, {left} left",
            file=sys.stderr,
        )


class Monitor(Resumable):
    saved = ("_wandb_id", "_metric_sums", "_metric_count", "_test_steps", "_test_episodes", "_last_point")

    def __init__(self, settings: Settings, folder: RunFolder) -> None:
        self._settings, self._folder, self._wandb_id = settings, folder, uuid.uuid4().hex
        self.timed: dict[str, Stopwatch] = collections.defaultdict(Stopwatch)
        self.best: dict[str, Any] = {}  # the best checkpoint's merit and step, and its score and std or None
        self._resumed_at: Mapping[str, int] | None = None
        self._wandb_url: str | None = None
        self._metric_sums: dict[str, float] = {}
        self._metric_count = self._test_steps = self._test_episodes = self._last_point = 0
        self.warnings: set[str] = set()
        self._is_training = False
        self._fit_update: int | None = None  # during `fit`

    @contextlib.contextmanager
    def train_call(self, first_step: int, steps: int) -> Iterator[None]:
        """Opens the curves and the progress bar. After a resume, it first drops the points since the save."""
        if self._resumed_at is not None:
            cut_back(self._folder, self._resumed_at)
            self._folder.record(self._settings)
            self._resumed_at = None
        with (
            self.timed["all"],
            contextlib.closing(Curves(self._folder, self._settings, self._wandb_id)) as self.curves,
            contextlib.closing(Progress(steps, self._settings.log.progress and steps > 0)) as self._progress,
        ):
            self._first_step, self._wandb_url, self._is_training = first_step, self.curves.wandb_url, True
            try:
                yield
            finally:
                self._is_training = False

    @contextlib.contextmanager
    def fit_call(self, updates: int) -> Iterator[None]:
        outer, self._fit_update = self._progress, 0
        self._progress = Progress(updates, self._settings.log.progress, unit="updates")
        try:
            yield
        finally:
            self._progress.close()
            self._progress, self._fit_update = outer, None

    def note_fit(self, update: int, done: int) -> None:
        self._fit_update = update
        self._progress.advance(done)
        self.curves.write(update, {f"fit/{name}": value for name, value in self._take_losses().items()})

    def start_own_curves(self) -> None:
        """Make a copied agent log to new curves, and not to those of the original."""
        self._wandb_id, self._resumed_at = uuid.uuid4().hex, None

    def state(self) -> dict[str, Any]:
        seconds = {name: stopwatch.seconds for name, stopwatch in self.timed.items()}
        return super().state() | {"seconds": seconds, "curves": self.curves.mark() if self._is_training else {}}

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self.timed.clear()
        self.timed.update({name: Stopwatch(seconds) for name, seconds in state["seconds"].items()})
        self._resumed_at = state["curves"]

    def warn_once(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.add(message)
            logger.warning(message)

    def note_update(self, step: int, update: int, metrics: Mapping[str, float]) -> None:
        require_sound_losses(step, update, metrics)
        self._metric_sums = {name: self._metric_sums.get(name, 0.0) + value for name, value in metrics.items()}
        self._metric_count += 1
        if metrics["clipped"]:
            self.warn_once(
                "Some targets lie past the supports and were clipped (see the curve train/clipped). Raise "
                "policy.model.support_scale or reward_support_scale, or leave policy.reward_scale unset."
            )

    def note_evaluation(self, step: int, result: EvalReturn) -> None:
        self._test_steps += sum(result.lengths)
        self._test_episodes += len(result.lengths)
        scalars: dict[str, Any] = {"env_step": step}
        scalars |= {"length": np.mean(result.lengths), "length_std": np.std(result.lengths)}
        if result.scored_episodes:
            scalars |= {"reward": result.eval_value, "reward_std": result.eval_value_std}
            scalars |= {"seconds": self.timed["all"].seconds, "success_rate": result.success_rate, "elo": result.elo}
            scalars["human_normalized_score"] = result.human_normalized_score
            scalars |= result.record._asdict() if result.record else {}
        if result.cut_returns:
            scalars |= {"cut_episodes": len(result.cut_returns), "cut_return": np.mean(result.cut_returns)}
        known = {name: float(value) for name, value in scalars.items() if value is not None}
        if self._fit_update is None:
            self.curves.write(step, {f"test/{name}": value for name, value in known.items()})
        else:
            self.curves.write(self._fit_update, {f"fit/{name}": known[name] for name in _FIT_SCORES if name in known})
        self._progress.advance(step - self._first_step)
        if result.scored_episodes:
            best = self.best.get("score")
            self._progress.show_score(result.eval_value, max(result.eval_value, -math.inf if best is None else best))

    def note_step(self, step: int, scalars: Mapping[str, float]) -> None:
        self._progress.advance(step - self._first_step)
        if scalars:
            self.curves.write(step, scalars)

    def is_point_due(self, step: int) -> bool:
        interval = self._settings.log.interval or (50 if step < 2_000 else 200 if step < 20_000 else 1000)
        return step // interval > self._last_point // interval

    def write_point(
        self, step: int, buffer: BufferStatistics, state: Mapping[str, float], others: Mapping[str, float]
    ) -> None:
        """Losses are means since the last point. `others` come with their whole tags."""
        losses, self._last_point = self._take_losses(), step
        scalars = {
            "Buffer/num_of_all_collected_episodes": buffer.episodes,
            "Buffer/num_of_game_segments": buffer.segments,
            "Buffer/num_of_transitions": buffer.transitions,
            "Buffer/memory_usage/game_segment_buffer": buffer.bytes_used / _MEGABYTE,
            "Buffer/memory_usage/process": psutil.Process().memory_info().rss / _MEGABYTE,
            "Buffer/mean_use_count": buffer.mean_use,
            "Buffer/mean_priority": buffer.mean_priority,
            "Buffer/max_priority": buffer.max_priority,
            "Buffer/target_staleness": buffer.mean_staleness,
        }
        scalars |= {f"time/{name}": stopwatch.seconds for name, stopwatch in self.timed.items()} | dict(others)
        self.curves.write(step, scalars | {f"train/{name}": value for name, value in {**losses, **state}.items()})

    def summary(self, steps: int, episodes: int, updates: int, simulated: int, stopped_early: bool) -> TrainingReturn:
        duration, test_time = self.timed["all"].seconds, self.timed["test"].seconds
        return TrainingReturn(
            wandb_url=self._wandb_url,
            **{field: self.timed[name].seconds for name, field in TIME_FIELDS.items()},
            train_steps=steps,
            train_episodes=episodes,
            train_speed=steps / (duration - test_time) if duration else 0.0,
            updates=updates,
            test_steps=self._test_steps,
            test_episodes=self._test_episodes,
            test_speed=self._test_steps / test_time if test_time else 0.0,
            best_reward=self.best.get("score"),
            best_reward_std=self.best.get("std"),
            best_step=None if self.best.get("score") is None else self.best["step"],
            stopped_early=stopped_early,
            simulator_steps=simulated,
        )

    def _take_losses(self) -> dict[str, float]:
        losses = {name: total / self._metric_count for name, total in self._metric_sums.items()}
        self._metric_sums, self._metric_count = {}, 0
        return losses
