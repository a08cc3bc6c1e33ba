"""Trains, or finishes, and scores one seed of several, in whichever process it is sent to."""

import contextlib
import functools
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch

from lzero_ext.agent import EfficientZeroAgent
from lzero_ext.algorithm.own_loss import ExtraLoss, OwnTargets
from lzero_ext.algorithm.randomness import Isolation, Stream, generator
from lzero_ext.config.nested import unflatten
from lzero_ext.config.resolve import flat_config
from lzero_ext.disk.store import Store
from lzero_ext.envs.making import EnvFunction, register_again
from lzero_ext.errors import ConfigError, LzeroError
from lzero_ext.experiments.scores import CurvePoint, SeedResult, mean_return
from lzero_ext.model.modules import copy_of
from lzero_ext.run.curves import read_curves
from lzero_ext.run.folder import RunFolder

_STOPPED = "It was stopped. Resume the folder of all the seeds to finish it."


class SeedsPlan(NamedTuple):
    seeds: list[int]
    step: int | None
    episodes: int
    cfg: dict[str, Any]
    env_id: str | None
    own_env: bool
    code: Sequence[str] = ()  # the names of any other code that was given


class RunCode(NamedTuple):
    """The user's code that each run gets."""

    env: EnvFunction | None
    model: Callable[[], torch.nn.Module] | torch.nn.Module | None
    extra_loss: ExtraLoss | None
    targets: OwnTargets | None

    def names(self) -> list[str]:
        return [name for name in self._fields[1:] if getattr(self, name) is not None]

    def arguments(self, seed: int) -> dict[str, Any]:
        """For an agent. A function makes a model with that seed's weights, and a module is copied."""
        if isinstance(self.model, torch.nn.Module):
            return self._asdict() | {"model": copy_of(self.model)}
        with Isolation(generator(seed, Stream.WEIGHTS, 1)).active():
            return self._asdict() | {"model": self.model() if callable(self.model) else self.model}

    def require_as_planned(self, plan: Any, function: str) -> None:
        had = ["env"] * plan.own_env + list(plan.code)
        if missing := [name for name in had if getattr(self, name, None) is None]:
            raise ConfigError(
                f"These runs were given {missing[0]}=, and code is never stored. Pass it to {function} again."
            )
        if extra := [name for name in self.names() if name not in had]:
            raise ConfigError(f"These runs had no {extra[0]}=, and cannot be resumed with one. Leave it out.")


class Task(NamedTuple):
    plan: Any  # of the seeds, or of a sweep
    code: RunCode
    registered: Any
    overrides: dict[str, Any]
    folder: Path
    parent: tuple[int, float] | None  # its process id and start time, if the runs are its children

    @property
    def stop_file(self) -> Path:
        return self.folder / ".stop"

    def is_in_parent(self) -> bool:
        return self.parent is not None and os.getpid() == self.parent[0]

    def should_stop(self) -> bool:
        return self.stop_file.exists() or not (self.parent is None or _is_running(self.parent, int(time.time())))


@functools.lru_cache(1)
def _is_running(parent: tuple[int, float], second: int) -> bool:
    """Looked up once a second. `os.getppid` would not do: on Windows it keeps a dead parent's id."""
    process_id, started = parent
    try:
        process = psutil.Process(process_id)
        return process.create_time() == started and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def train_one(task: Task, seed: int) -> SeedResult | LzeroError:
    """An error is returned, so that it does not cost the other seeds their runs."""
    try:
        if not RunFolder(str(task.folder)).seeds_plan.exists():
            raise ConfigError(
                f"Its node cannot see {task.folder}. Put the folder on a file system that all nodes share."
            )
        if task.should_stop():
            raise LzeroError(_STOPPED)
        return _train_and_score(task, seed)
    except LzeroError as error:
        return error
    except (KeyboardInterrupt, SystemExit):
        if task.is_in_parent():
            raise
        return LzeroError(_STOPPED)


def _train_and_score(task: Task, seed: int) -> SeedResult:
    plan, folder = task.plan, RunFolder(str(task.folder / f"seed_{seed}"))
    register_again(task.registered)
    code = task.code.arguments(seed)
    if was_begun := bool(Store(folder.saves).saves()):
        agent = EfficientZeroAgent.resume(folder.path, cfg=task.overrides, env_id=plan.env_id, **code)
    else:
        if folder.path.exists():  # it was stopped before it had a save
            aside = Path(tempfile.mkdtemp(prefix=f"unsaved_{folder.path.name}_", dir=task.folder))
            for entry in folder.path.iterdir():
                entry.rename(aside / entry.name)
        cfg = unflatten(flat_config(plan.cfg, task.overrides))
        agent = EfficientZeroAgent(plan.env_id, seed, folder.path, cfg=cfg, **code)
    agent.use(lambda ctx: agent.interrupt() if task.should_stop() else None)
    training = agent.finish() if was_begun else agent.train(plan.step or agent.cfg.max_env_step)
    with contextlib.closing(agent):
        if agent.steps_left:
            raise LzeroError(_STOPPED)
        final, curves = agent.batch_evaluate(plan.episodes), read_curves(folder)
    curve = [
        CurvePoint(score.step, round(seconds.value, 1), score.value)
        for seconds, score in zip(curves.get("test/seconds", ()), curves.get("test/reward", ()), strict=True)
    ]
    scores, cut = (final.eval_value, final.human_normalized_score), len(final.cut_returns)
    return SeedResult(seed, *scores, agent.env_steps, training.duration, curve, cut, mean_return(final))
