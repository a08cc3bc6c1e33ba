"""What several seeds and sweeps share: a stored plan, and runs that go on here, in other processes or on Ray."""

import contextlib
import functools
import json
import os
import time
import warnings
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import joblib
import psutil
import torch

from lzero_ext.agent.user_code import UserCode, settings_of_model
from lzero_ext.algorithm.own_loss import ExtraLoss, OwnTargets
from lzero_ext.algorithm.randomness import Isolation, Stream, generator
from lzero_ext.config.arguments import whole_number
from lzero_ext.config.nested import unflatten
from lzero_ext.config.resolve import Config, ConfigSource, flat_config, resolve_settings
from lzero_ext.config.settings import RaySettings, Settings
from lzero_ext.disk.atomic import atomic_file
from lzero_ext.disk.store import Store, require_format
from lzero_ext.envs.legality import IsLegal
from lzero_ext.envs.making import EnvFunction, register_again, registration_of
from lzero_ext.envs.source import EnvSource
from lzero_ext.envs.spaces import read_spaces
from lzero_ext.errors import CheckpointError, ConfigError, LzeroError
from lzero_ext.integrations.ray import require_ray
from lzero_ext.model.modules import copy_of
from lzero_ext.model.protocol import check_model
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.signals import StopRequest

_RAY_KEYS = {"ray.address", "ray.cpus_per_actor", "ray.gpus_per_actor"}

Plan = TypeVar("Plan")


class RunCode(NamedTuple):
    """The user's code that each run gets."""

    env: EnvFunction | None
    model: Callable[[], torch.nn.Module] | torch.nn.Module | None
    extra_loss: ExtraLoss | None
    targets: OwnTargets | None
    is_legal: IsLegal | None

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
    """What is sent to the process that makes a run."""

    plan: Any
    folder: RunFolder
    code: RunCode
    registered: Any
    overrides: dict[str, Any]
    gpus: dict[int, int]  # by the run's number
    parent: tuple[int, float] | None  # its process id and start time, if the runs are its children

    @property
    def stop_file(self) -> Path:
        return self.folder.path / ".stop"

    def should_stop(self) -> bool:
        return self.stop_file.exists() or not (self.parent is None or _is_running(self.parent, int(time.time())))

    def attempt(self, work: Callable[["Task", int], Any], number: int) -> Any:
        """None if it is stopped. An error is returned, so that it does not cost the others their runs."""
        if not (self.folder.seeds_plan.exists() or self.folder.sweep_plan.exists()):
            return ConfigError(
                f"A node cannot see {self.folder.path}. Put the folder on a file system that all nodes share."
            )
        try:
            if number in self.gpus:
                torch.cuda.set_device(self.gpus[number])
            register_again(self.registered)
            return None if self.should_stop() else work(self, number)
        except LzeroError as error:
            return error
        except (KeyboardInterrupt, SystemExit):
            if self.parent and os.getpid() == self.parent[0]:
                raise
            return None


class Experiment(NamedTuple):
    plan: Any  # a `SeedsPlan` or a `SweepPlan`
    folder: RunFolder
    code: RunCode
    jobs: int | None
    ray: RaySettings

    @classmethod
    def resumed(
        cls, plan: Any, folder: RunFolder, code: RunCode, env_id: str | None, jobs: int | None, address: str | None
    ) -> "Experiment":
        """Only the caller may name a module to import or a cluster to join, and never the stored plan."""
        resolve_settings({"env": {"env_id": plan.env_id}}, {"env.env_id": env_id}, own_env=plan.own_env)  # may import
        plan = plan._replace(cfg=without_ray(flat_config(plan.cfg)))
        return cls(plan, folder, code, count_or_none("jobs", jobs), checked_ray({"ray.address": address}))

    def results(
        self, work: Callable[[Task, int], Any], find_numbers: Callable[[], list[int]]
    ) -> Generator[tuple[int, Any], None, None]:
        """Each number with its result, in order. `find_numbers` is called once the folder is locked."""
        plan, folder, code, jobs, ray = self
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
            on_gpu = {number: place % gpus for place, number in enumerate(numbers) if gpus and is_elsewhere}
            task = Task(plan, folder, code, registration_of(plan.env_id), overrides, on_gpu, parent)
            attempt = functools.partial(task.attempt, work)
            # joblib would kill its workers at a Ctrl-C. Through the file, each is asked to save instead.
            with StopRequest().listening(task.stop_file.touch) if is_elsewhere else contextlib.nullcontext():
                task.stop_file.unlink(missing_ok=True)
                if ray.address:
                    from lzero_ext.integrations.ray.connection import spread

                    results = spread(attempt, numbers, ray, jobs)
                else:
                    results = joblib.Parallel(at_once, return_as="generator")(map(joblib.delayed(attempt), numbers))
                yield from zip(numbers, results, strict=True)


def write_plan(path: Path, plan: NamedTuple, version: int) -> None:
    with atomic_file(path) as file:
        file.write(json.dumps({"format_version": version, **plan._asdict()}, indent=2).encode())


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


def count_or_none(name: str, value: Any) -> int | None:
    return None if value is None else whole_number(name, value, least=1)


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


def _gpus_for(plan: Any) -> int:
    """None for the default model, which stays on the CPU unless it is told otherwise."""
    policy = resolve_settings(plan.cfg, {"env.env_id": plan.env_id}, report_idle=False, own_env=plan.own_env).policy
    runs_in_torch = policy.model.is_lightzero or policy.model.spatial_latent
    wants_one = policy.device == "cuda" or (policy.device == "auto" and policy.cuda and runs_in_torch)
    return torch.cuda.device_count() if wants_one else 0


@functools.lru_cache(1)
def _is_running(parent: tuple[int, float], second: int) -> bool:
    """Looked up once a second. `os.getppid` would not do: on Windows it keeps a dead parent's id."""
    process_id, started = parent
    try:
        process = psutil.Process(process_id)
        return process.create_time() == started and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
