"""Trains several seeds side by side, and reports them together."""

import collections
import contextlib
import json
import os
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import joblib
import psutil
import torch

from lzero_ext.agent.user_code import UserCode, settings_of_model
from lzero_ext.algorithm.own_loss import ExtraLoss, OwnTargets
from lzero_ext.config.arguments import whole_number
from lzero_ext.config.nested import unflatten
from lzero_ext.config.resolve import Config, ConfigSource, flat_config, resolve_settings
from lzero_ext.config.settings import RaySettings, Settings
from lzero_ext.disk.atomic import atomic_file
from lzero_ext.disk.store import Store, require_format
from lzero_ext.envs.making import EnvFunction, registration_of
from lzero_ext.envs.source import EnvSource
from lzero_ext.envs.spaces import read_spaces
from lzero_ext.errors import CheckpointError, ConfigError
from lzero_ext.experiments import statistics
from lzero_ext.experiments.one_seed import RunCode, SeedsPlan, Task, train_one
from lzero_ext.experiments.scores import SCORES_FORMAT, SeedResult, SeedsReturn, require_scores_target, save_scores
from lzero_ext.integrations.ray import require_ray
from lzero_ext.messages import logger
from lzero_ext.model.protocol import check_model
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.signals import StopRequest

_RAY_KEYS = {"ray.address", "ray.cpus_per_actor", "ray.gpus_per_actor"}

Plan = TypeVar("Plan")


def train_seeds(
    env_id: str | None = None,
    seeds: Iterable[int] = (0, 1, 2),
    step: int | None = None,
    exp_name: str | os.PathLike[str] | None = None,
    cfg: ConfigSource = None,
    *,
    env: EnvFunction | None = None,
    model: Any = None,
    extra_loss: ExtraLoss | None = None,
    targets: OwnTargets | None = None,
    episodes: int = 20,
    jobs: int | None = None,
) -> SeedsReturn:
    """Train an agent for each seed, `jobs` at a time (default: one for each core), and score each final agent.

    `step` defaults to the preset's `max_env_step`. `model` is a function that makes one, or a module to copy for
    each seed. The other arguments are `EfficientZeroAgent`'s.
    """
    if not isinstance(seeds, Iterable):
        raise ConfigError(f"seeds must be a list, such as [0, 1, 2], not {seeds!r}.")
    seeds = [whole_number("a seed", seed, least=0) for seed in seeds]
    if not seeds or max(collections.Counter(seeds).values()) > 1:
        raise ConfigError(f"seeds must hold at least one seed, and none twice, not {seeds}.")
    step = None if step is None else whole_number("step", step, least=1)
    episodes = whole_number("episodes", episodes, least=1)
    jobs = None if jobs is None else whole_number("jobs", jobs, least=1)

    values = flat_config(cfg)
    ray, cfg = checked_ray(values), without_ray(values)
    code = RunCode(env, model, extra_loss, targets)
    settings = checked_settings(cfg, env_id, exp_name, code)
    folder = RunFolder.create(settings)
    plan = SeedsPlan(seeds, step, episodes, cfg, settings.env.env_id, env is not None, code.names())
    with atomic_file(folder.seeds_plan) as file:
        file.write(json.dumps({"format_version": SCORES_FORMAT, **plan._asdict()}, indent=2).encode())
    return _run(plan, folder, code, jobs, ray)


def resume_seeds(
    folder: str | os.PathLike[str],
    *,
    env_id: str | None = None,
    env: EnvFunction | None = None,
    model: Any = None,
    extra_loss: ExtraLoss | None = None,
    targets: OwnTargets | None = None,
    jobs: int | None = None,
    ray_address: str | None = None,
) -> SeedsReturn:
    """Finish what `train_seeds` began in a folder. As for one run, pass `env`, or an `env_id` that imports a module."""
    run = RunFolder(os.fspath(folder))
    plan = read_seeds_plan(run)
    code = RunCode(env, model, extra_loss, targets)
    code.require_as_planned(plan, "resume_seeds")
    resolve_settings({"env": {"env_id": plan.env_id}}, {"env.env_id": env_id}, own_env=plan.own_env)  # may import
    seeds = [whole_number("a seed", seed, least=0) for seed in plan.seeds]
    plan = plan._replace(seeds=seeds, cfg=without_ray(flat_config(plan.cfg)))
    return _run(plan, run, code, jobs, checked_ray({"ray.address": ray_address}))


def read_seeds_plan(run: RunFolder) -> SeedsPlan:
    return read_plan(run.seeds_plan, SeedsPlan, SCORES_FORMAT, "Resume each seed's folder instead.")


def read_plan(path: Path, kind: Callable[..., Plan], newest: int, remedy: str) -> Plan:
    try:
        stored = json.loads(path.read_bytes())
        require_format(path, stored.pop("format_version"), newest)
        return kind(**stored)
    except CheckpointError:
        raise
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise CheckpointError(f"Cannot read {path} ({error}). {remedy}") from None


def checked_settings(cfg: ConfigSource, env_id: str | None, exp_name: Any, code: RunCode) -> Settings:
    """Before any file is written."""
    model, arguments = UserCode(**code.arguments(0)).checked().model, {"env.env_id": env_id, "exp_name": exp_name}
    config = Config(cfg, arguments, settings_of_model(model), model is not None, code.env is not None)
    with contextlib.closing(EnvSource(config.settings(), code.env)) as envs:
        settings = config.settings(read_spaces(envs.settings, envs.describe()))
    if model is not None:
        check_model(model, settings.policy)
    return settings


def run_tasks(
    work: Callable[[Task, int], Any],
    find_numbers: Callable[[], list[int]],
    plan: Any,
    folder: RunFolder,
    code: RunCode,
    jobs: int | None,
    ray: RaySettings,
) -> Generator[tuple[int, Any], None, None]:
    """Each number with its result, in order. They run here, in processes side by side, or on Ray."""
    jobs = None if jobs is None else whole_number("jobs", jobs, least=1)
    with Store(folder.path).locked():
        numbers, gpus = find_numbers(), 0 if ray.address else _gpus_for(plan)
        at_once = max(1, min(len(numbers), jobs or gpus or joblib.cpu_count()))
        is_elsewhere, overrides = bool(ray.address) or at_once > 1, dict[str, Any]()
        if is_elsewhere:  # the runs would fight over the cores and the screen
            cores = int(ray.cpus_per_actor) if ray.address else joblib.cpu_count() // at_once
            threads = flat_config(plan.cfg).get("policy.num_threads") or max(1, cores)
            overrides = {"log.progress": False, "policy.num_threads": threads}
        if ray.address and not ray.gpus_per_actor:  # Ray leaves the GPUs visible, and all would take the first
            overrides["policy.device"] = "cpu"
        parent = None if ray.address else (os.getpid(), psutil.Process().create_time())
        task = Task(plan, code, registration_of(plan.env_id), overrides, folder.path, parent)
        on_gpu = {number: place % gpus for place, number in enumerate(numbers) if gpus and is_elsewhere}
        # joblib would kill its workers at a Ctrl-C. Through the file, each is asked to save instead.
        with StopRequest().listening(task.stop_file.touch) if is_elsewhere else contextlib.nullcontext():
            task.stop_file.unlink(missing_ok=True)
            results = _results(partial(_on_gpu, work, task, on_gpu), numbers, ray, jobs if ray.address else at_once)
            yield from zip(numbers, results, strict=True)


def _on_gpu(work: Callable[[Task, int], Any], task: Task, gpus: dict[int, int], number: int) -> Any:
    if number in gpus:
        torch.cuda.set_device(gpus[number])
    return work(task, number)


def _run(plan: SeedsPlan, folder: RunFolder, code: RunCode, jobs: int | None, ray: RaySettings) -> SeedsReturn:
    require_scores_target(folder.path)
    runs, failures = [], []
    for seed, run in run_tasks(train_one, lambda: plan.seeds, plan, folder, code, jobs, ray):
        if isinstance(run, SeedResult):
            runs.append(run)
            cut = f" {run.cut_episodes} episodes were cut, and are not scored." * (run.cut_episodes > 0)
            logger.info(f"Seed {seed}: {run.score:.5g} after {run.steps:,} steps and {run.duration:.0f} s.{cut}")
        else:
            failures.append(type(run)(f"Seed {seed} failed, so no mean is given. {run}"))
    if failures:
        raise failures[0]
    scores = [run.score for run in runs]
    means = statistics.mean(scores), statistics.interquartile_mean(scores)
    result = SeedsReturn(folder.name, plan.episodes, runs, *means)
    save_scores(result, folder.path)
    return result


def _gpus_for(plan: SeedsPlan) -> int:
    """None for the default model, which stays on the CPU unless it is told otherwise."""
    policy = resolve_settings(plan.cfg, {"env.env_id": plan.env_id}, report_idle=False, own_env=plan.own_env).policy
    runs_in_torch = policy.model.is_lightzero or policy.model.spatial_latent
    wants_one = policy.device == "cuda" or (policy.device == "auto" and policy.cuda and runs_in_torch)
    return torch.cuda.device_count() if wants_one else 0


def _results(work: Callable[[int], Any], numbers: list[int], ray: RaySettings, jobs: int | None) -> Iterator[Any]:
    if not ray.address:
        return joblib.Parallel(jobs, return_as="generator")(map(joblib.delayed(work), numbers))
    from lzero_ext.integrations.ray.connection import spread

    return spread(work, numbers, ray, jobs)


def without_ray(values: dict[str, Any]) -> dict[str, Any]:
    """Each seed trains in one process, wherever that is."""
    return unflatten({key: value for key, value in values.items() if not key.startswith("ray.")})


def checked_ray(values: dict[str, Any]) -> RaySettings:
    ray = resolve_settings({key: value for key, value in values.items() if key.startswith("ray.")}).ray
    if ray.address:
        require_ray(ray)
        if str(values.get("policy.device")).lower() == "cuda" and not ray.gpus_per_actor:
            raise ConfigError("policy.device is cuda, but the seeds reserve no GPU. Set ray.gpus_per_actor.")
        for key in sorted({key for key in values if key.startswith("ray.")} - _RAY_KEYS):
            warnings.warn(f"{key} has no effect, because each of several seeds trains in one process.", stacklevel=3)
    return ray
