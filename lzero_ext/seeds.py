"""Trains several seeds side by side, and reports them together."""

import collections
import contextlib
import csv
import dataclasses
import io
import json
import os
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import joblib

from lzero_ext.agent import EfficientZeroAgent
from lzero_ext.config.arguments import whole_number
from lzero_ext.config.nested import unflatten
from lzero_ext.config.resolve import ConfigSource, flat_config, resolve_settings
from lzero_ext.engine.compiling import read_spaces
from lzero_ext.engine.context import TrainingContext
from lzero_ext.envs.adapter import GymnasiumAdapter, adapter_config
from lzero_ext.envs.making import EnvFunction
from lzero_ext.errors import ConfigError, LzeroError
from lzero_ext.messages import logger
from lzero_ext.runs import statistics
from lzero_ext.runs.atomic import atomic_file
from lzero_ext.runs.folder import RunFolder

SCORES_FORMAT = 1


class CurvePoint(NamedTuple):
    step: int
    seconds: float
    score: float


@dataclasses.dataclass(frozen=True)
class SeedResult:
    seed: int
    score: float  # of the final agent, on episodes that played no part in training
    human_normalized_score: float | None
    steps: int
    duration: float
    curve: list[CurvePoint]  # the evaluations during training


@dataclasses.dataclass(frozen=True)
class SeedsReturn:
    exp_name: str  # holds scores.json, curves.csv, and a run folder seed_N for each seed
    episodes: int
    runs: list[SeedResult]
    mean: statistics.Estimate
    interquartile_mean: statistics.Estimate


def train_seeds(
    env_id: str | None = None,
    seeds: Iterable[int] = (0, 1, 2),
    step: int | None = None,
    exp_name: str | os.PathLike[str] | None = None,
    cfg: ConfigSource = None,
    *,
    env: EnvFunction | None = None,
    episodes: int = 20,
    jobs: int | None = None,
) -> SeedsReturn:
    """Train an agent for each seed, `jobs` at a time (default: one for each core), and score each final agent.

    `step` defaults to the preset's `max_env_step`. The other arguments are `EfficientZeroAgent`'s.
    """
    if not isinstance(seeds, Iterable):
        raise ConfigError(f"seeds must be a list, such as [0, 1, 2], not {seeds!r}.")
    seeds = [whole_number("a seed", seed, least=0) for seed in seeds]
    if not seeds or max(collections.Counter(seeds).values()) > 1:
        raise ConfigError(f"seeds must hold at least one seed, and none twice, not {seeds}.")
    step = None if step is None else whole_number("step", step, least=1)
    episodes = whole_number("episodes", episodes, least=1)
    jobs = min(len(seeds), joblib.cpu_count() if jobs is None else whole_number("jobs", jobs, least=1))

    values = flat_config(cfg)
    arguments = {"env.env_id": env_id, "exp_name": exp_name}
    resolve = partial(resolve_settings, unflatten(values), report_idle=False, own_env=env is not None)
    settings = resolve(arguments=arguments)
    with contextlib.closing(GymnasiumAdapter(adapter_config(settings), env)) as sample:  # before any file is written
        settings = resolve(arguments=arguments | read_spaces(settings, sample))
    if jobs > 1:  # the runs would fight over the cores and the screen
        values |= {
            "log.progress": False,
            "policy.num_threads": settings.policy.num_threads or max(1, joblib.cpu_count() // jobs),
        }
    folder = RunFolder.create(settings)
    registered = gymnasium.registry.get(settings.env.env_id or "")  # a worker has not run the caller's `register`
    task = _Task(env_id, env, registered, unflatten(values), folder.path, step, episodes)

    runs, failures = [], []
    pool = joblib.Parallel(jobs, return_as="generator")
    for seed, outcome in zip(seeds, pool(joblib.delayed(_train_one)(task, seed) for seed in seeds), strict=True):
        if isinstance(outcome, LzeroError):
            failures.append(type(outcome)(f"Seed {seed} failed, so no mean is given. {outcome}"))
        else:
            runs.append(outcome)
            logger.info(f"Seed {seed}: {outcome.score:.5g} after {outcome.steps:,} steps and {outcome.duration:.0f} s.")
    if failures:
        raise failures[0]
    scores = [run.score for run in runs]
    result = SeedsReturn(folder.name, episodes, runs, statistics.mean(scores), statistics.interquartile_mean(scores))
    _save(result, folder.path)
    return result


class _Task(NamedTuple):
    env_id: str | None
    env: EnvFunction | None
    registered: Any
    cfg: dict[str, Any]
    folder: Path
    step: int | None
    episodes: int


def _train_one(task: _Task, seed: int) -> SeedResult | LzeroError:
    """An error is returned, so that it does not cost the other seeds their runs."""
    if task.registered:
        gymnasium.registry.setdefault(task.registered.id, task.registered)
    curve: list[CurvePoint] = []

    def note_score(ctx: TrainingContext) -> None:
        if ctx.evaluation:
            curve.append(CurvePoint(ctx.env_step, round(time.monotonic() - started, 1), ctx.evaluation.eval_value))

    try:
        agent = EfficientZeroAgent(task.env_id, seed, task.folder / f"seed_{seed}", cfg=task.cfg, env=task.env)
        started = time.monotonic()
        training = agent.use(note_score).train(task.step or agent.cfg.max_env_step)
        agent.close()
        final = agent.batch_evaluate(task.episodes)
    except LzeroError as error:
        return error
    return SeedResult(seed, final.eval_value, final.human_normalized_score, agent.env_steps, training.duration, curve)


def _save(result: SeedsReturn, folder: Path) -> None:
    table = io.StringIO()
    rows = [(run.seed, *point[:2], f"{point.score:.6g}") for run in result.runs for point in run.curve]
    csv.writer(table, lineterminator="\n").writerows([("seed", *CurvePoint._fields), *rows])
    scores = {"format_version": SCORES_FORMAT, **dataclasses.asdict(result)}
    del scores["exp_name"]
    for run in scores["runs"]:
        del run["curve"]
    for name, text in (("curves.csv", table.getvalue()), ("scores.json", json.dumps(scores, indent=2) + "\n")):
        with atomic_file(folder / name) as file:
            file.write(text.encode())
