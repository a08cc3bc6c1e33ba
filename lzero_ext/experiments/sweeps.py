"""Searches for better settings with Optuna, and checks the winner on seeds that took no part in choosing it."""

import contextlib
import dataclasses
import io
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from optuna.trial import TrialState
from ruamel.yaml import YAML

from lzero_ext.config.arguments import seed_list, whole_number
from lzero_ext.config.nested import unflatten
from lzero_ext.config.resolve import ConfigSource, flat_config, resolve_settings
from lzero_ext.config.settings import RaySettings
from lzero_ext.display import html_table
from lzero_ext.envs.making import EnvFunction
from lzero_ext.errors import CheckpointError, ConfigError, LzeroError
from lzero_ext.experiments.repeats import (
    checked_ray,
    checked_settings,
    resume_seeds,
    run_tasks,
    train_seeds,
    without_ray,
)
from lzero_ext.experiments.scores import SeedsReturn
from lzero_ext.experiments.sweep_space import checked_space, default_space
from lzero_ext.experiments.sweep_trial import SweepPlan, open_study, run_trial
from lzero_ext.messages import logger
from lzero_ext.run.atomic import atomic_file
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.store import require_format

SWEEP_FORMAT = 1
_FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)


@dataclasses.dataclass(frozen=True)
class SweepReturn:
    exp_name: str
    config: Path  # the winner's settings, for `cfg=` or --config
    values: dict[str, Any]  # those that the sweep chose; none if the starting settings won
    score: float  # in its trial, which flatters it
    trials: int
    pruned: int
    winner: SeedsReturn  # on fresh seeds
    baseline: SeedsReturn  # the starting settings, on the same ones

    def _repr_html_(self) -> str:
        scores = [("Winner on fresh seeds", self.winner.mean), ("Starting settings", self.baseline.mean)]
        return html_table([*self.values.items(), *scores, ("Config", self.config)])


def sweep(
    env_id: str | None = None,
    trials: int = 30,
    step: int | None = None,
    exp_name: str | os.PathLike[str] | None = None,
    cfg: ConfigSource = None,
    *,
    space: ConfigSource = None,
    env: EnvFunction | None = None,
    check_seeds: Iterable[int] = (10_001, 10_002, 10_003),
    episodes: int = 20,
    jobs: int | None = None,
) -> SweepReturn:
    """Try `trials` settings for `step` steps each, `jobs` at a time, starting with `cfg` itself.

    `space` gives each key a list of values, or a dict of `low`, `high` and `log`. The rest is as for `train_seeds`.
    """
    values, counts = (
        flat_config(cfg),
        {"trials": trials, "episodes": episodes} | ({} if step is None else {"step": step}),
    )
    counts = {name: whole_number(name, count, least=1) for name, count in counts.items()}
    ray, cfg, seeds = checked_ray(values), without_ray(values), seed_list(check_seeds)
    if min(seeds) < 2 * counts["trials"] or len(set(seeds)) < len(seeds):
        raise ConfigError(f"The trials' seeds count up from 0, so check_seeds must differ and be {2 * trials} or more.")
    name = exp_name or values.get("exp_name") or f"{(env_id or 'custom').replace('/', '_').replace(':', '_')}-sweep"
    settings = checked_settings(cfg, env_id, name, env)
    space = checked_space(
        default_space(settings, values) if space is None else space, cfg, settings.env.env_id, bool(env)
    )
    steps = counts.get("step", settings.max_env_step)
    plan = SweepPlan(counts["trials"], steps, counts["episodes"], space, seeds, cfg, settings.env.env_id, bool(env))
    folder = RunFolder.create(settings)
    _write_plan(folder, plan)
    return _run(plan, folder, env, jobs, ray)


def resume_sweep(
    folder: str | os.PathLike[str],
    *,
    env_id: str | None = None,
    env: EnvFunction | None = None,
    jobs: int | None = None,
    ray_address: str | None = None,
) -> SweepReturn:
    """Finish what `sweep` began in a folder. As for one run, pass `env`, or an `env_id` that imports a module."""
    run = RunFolder(os.fspath(folder))
    try:
        stored = json.loads(run.sweep_plan.read_bytes())
        require_format(run.sweep_plan, stored.pop("format_version"), SWEEP_FORMAT)
        plan = SweepPlan(**stored)
    except CheckpointError:
        raise
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise CheckpointError(f"Cannot read {run.sweep_plan} ({error}). Give the folder of a sweep.") from None
    if plan.own_env and env is None:
        raise ConfigError("This sweep was given env=, and code is never stored. Pass it to resume_sweep again.")
    resolve_settings({"env": {"env_id": plan.env_id}}, {"env.env_id": env_id}, own_env=plan.own_env)  # may import
    if any(key.startswith(("ray.", "env.env_id")) for key in plan.space):
        raise ConfigError(
            f"{run.sweep_plan} would change the environment's id or the cluster, which a file may not do."
        )
    plan = plan._replace(cfg=without_ray(flat_config(plan.cfg)))
    return _run(plan, run, env, jobs, checked_ray({"ray.address": ray_address}))


def _write_plan(folder: RunFolder, plan: SweepPlan) -> None:
    with atomic_file(folder.sweep_plan) as file:
        file.write(json.dumps({"format_version": SWEEP_FORMAT, **plan._asdict()}, indent=2).encode())


def _run(
    plan: SweepPlan, folder: RunFolder, env: EnvFunction | None, jobs: int | None, ray: RaySettings
) -> SweepReturn:
    study = open_study(folder.path)

    def numbers_left() -> list[int]:
        """Once the folder is ours."""
        for trial in study.get_trials(states=[TrialState.RUNNING]):  # cut off
            study.tell(trial.number, state=TrialState.FAIL)
            study.enqueue_trial(trial.params, {"is_baseline": trial.user_attrs.get("is_baseline", False)})
        if not study.trials:
            study.enqueue_trial({}, {"is_baseline": True})
        left = plan.trials - len(study.get_trials(states=_FINISHED))
        return list(range(len(study.trials), len(study.trials) + left))

    with contextlib.closing(run_tasks(run_trial, numbers_left, plan, folder, env, jobs, ray)) as results:
        for _, error in results:
            if error:
                raise error
            best = (
                f" The best score is {study.best_value:.5g}." if study.get_trials(states=[TrialState.COMPLETE]) else ""
            )
            logger.info(f"{len(study.get_trials(states=_FINISHED))} of {plan.trials} trials are done.{best}")
    finished = study.get_trials(states=_FINISHED)
    if len(finished) < plan.trials:
        raise LzeroError(f"The sweep was stopped. Resume {folder.name} to finish it.")
    if not study.get_trials(states=[TrialState.COMPLETE]):
        raise ConfigError(f"No trial came to its end. The first: {finished[0].user_attrs.get('error')}")
    values = study.best_trial.user_attrs["values"]
    config = _write_config(folder, flat_config(plan.cfg, values, {"max_env_step": plan.step}))
    winner = _check(plan, folder, "winner", values, env, jobs, ray)
    baseline = _check(plan, folder, "baseline", {}, env, jobs, ray) if values else winner
    if winner.mean.value < baseline.mean.value:
        logger.warning(f"On fresh seeds the winner scores {winner.mean}, and the starting settings {baseline.mean}.")
    pruned = sum(trial.state == TrialState.PRUNED for trial in finished)
    return SweepReturn(folder.name, config, values, study.best_value, len(finished), pruned, winner, baseline)


def _write_config(folder: RunFolder, values: dict[str, Any]) -> Path:
    text, path = io.BytesIO(), folder.path / "best.yaml"
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.dump(unflatten({key: value for key, value in values.items() if key != "exp_name"}), text)
    with atomic_file(path) as file:
        file.write(text.getvalue())
    return path


def _check(
    plan: SweepPlan,
    folder: RunFolder,
    name: str,
    values: Any,
    env: EnvFunction | None,
    jobs: int | None,
    ray: RaySettings,
) -> SeedsReturn:
    if RunFolder(path := str(folder.path / name)).seeds_plan.exists():
        return resume_seeds(path, env_id=plan.env_id, env=env, jobs=jobs, ray_address=ray.address)
    on_ray = {f"ray.{key}": value for key, value in ray.model_dump(exclude_defaults=True).items()}
    cfg = unflatten(flat_config(plan.cfg, values, on_ray))
    return train_seeds(plan.env_id, plan.check_seeds, plan.step, path, cfg, env=env, episodes=plan.episodes, jobs=jobs)
