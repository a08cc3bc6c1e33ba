"""Trains several seeds side by side, and reports them together."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lzero_ext.agent import EfficientZeroAgent
from lzero_ext.algorithm.own_loss import ExtraLoss, OwnTargets
from lzero_ext.config.arguments import whole_number
from lzero_ext.config.nested import unflatten
from lzero_ext.config.resolve import ConfigSource, flat_config
from lzero_ext.disk.store import Store
from lzero_ext.envs.legality import IsLegal
from lzero_ext.envs.making import EnvFunction
from lzero_ext.errors import ConfigError, LzeroError
from lzero_ext.experiments import experiment, scores
from lzero_ext.experiments.experiment import Experiment, RunCode, Task
from lzero_ext.experiments.scores import SCORES_FORMAT, CurvePoint, SeedResult, SeedsReturn
from lzero_ext.messages import logger
from lzero_ext.report import statistics
from lzero_ext.run.curves import read_curves
from lzero_ext.run.folder import RunFolder


class SeedsPlan(NamedTuple):
    seeds: list[int]
    step: int | None
    episodes: int
    cfg: dict[str, Any]
    env_id: str | None
    own_env: bool
    code: Sequence[str] = ()  # the names of any other code that was given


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
    is_legal: IsLegal | None = None,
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
    if not seeds or len(set(seeds)) < len(seeds):
        raise ConfigError(f"seeds must hold at least one seed, and none twice, not {seeds}.")
    step, jobs = experiment.count_or_none("step", step), experiment.count_or_none("jobs", jobs)
    episodes = whole_number("episodes", episodes, least=1)

    values, code = flat_config(cfg), RunCode(env, model, extra_loss, targets, is_legal)
    ray, cfg = experiment.checked_ray(values), experiment.without_ray(values)
    settings = experiment.checked_settings(cfg, env_id, exp_name, code)
    folder = RunFolder.create(settings)
    plan = SeedsPlan(seeds, step, episodes, cfg, settings.env.env_id, env is not None, code.names())
    experiment.write_plan(folder.seeds_plan, plan, SCORES_FORMAT)
    return _run(Experiment(plan, folder, code, jobs, ray))


def resume_seeds(
    folder: str | os.PathLike[str],
    *,
    env_id: str | None = None,
    env: EnvFunction | None = None,
    model: Any = None,
    extra_loss: ExtraLoss | None = None,
    targets: OwnTargets | None = None,
    is_legal: IsLegal | None = None,
    jobs: int | None = None,
    ray_address: str | None = None,
) -> SeedsReturn:
    """Finish what `train_seeds` began in a folder. As for one run, pass `env`, or an `env_id` that imports a module."""
    run, code = RunFolder(os.fspath(folder)), RunCode(env, model, extra_loss, targets, is_legal)
    plan = read_seeds_plan(run)
    code.require_as_planned(plan, "resume_seeds")
    plan = plan._replace(seeds=[whole_number("a seed", seed, least=0) for seed in plan.seeds])
    return _run(Experiment.resumed(plan, run, code, env_id, jobs, ray_address))


def read_seeds_plan(run: RunFolder) -> SeedsPlan:
    return experiment.read_plan(run.seeds_plan, SeedsPlan, SCORES_FORMAT, "Resume each seed's folder instead.")


def _run(seeds: Experiment) -> SeedsReturn:
    scores.require_scores_target(seeds.folder.path)
    runs, failures = [], []
    for seed, run in seeds.results(_train_and_score, lambda: seeds.plan.seeds):
        if isinstance(run, SeedResult):
            runs.append(run)
            cut = f" {run.cut_episodes} episodes were cut, and are not scored." * (run.cut_episodes > 0)
            logger.info(f"Seed {seed}: {run.score:.5g} after {run.steps:,} steps and {run.duration:.0f} s.{cut}")
        else:
            error = run or LzeroError("It was stopped. Resume the folder of all the seeds to finish it.")
            failures.append(type(error)(f"Seed {seed} failed, so no mean is given. {error}"))
    if failures:
        raise failures[0]
    final = [run.score for run in runs]
    means = statistics.mean(final), statistics.interquartile_mean(final)
    result = SeedsReturn(seeds.folder.name, seeds.plan.episodes, runs, *means)
    scores.save_scores(result, seeds.folder.path)
    return result


def _train_and_score(task: Task, seed: int) -> SeedResult | None:
    """None if it is stopped first."""
    plan, folder = task.plan, RunFolder(str(task.folder.path / f"seed_{seed}"))
    code = task.code.arguments(seed)
    if was_begun := bool(Store(folder.saves).saves()):
        agent = EfficientZeroAgent.resume(folder.path, cfg=task.overrides, env_id=plan.env_id, **code)
    else:
        if folder.path.exists():  # it was stopped before it had a save
            aside = Path(tempfile.mkdtemp(prefix=f"unsaved_{folder.path.name}_", dir=task.folder.path))
            for entry in folder.path.iterdir():
                entry.rename(aside / entry.name)
        cfg = unflatten(flat_config(plan.cfg, task.overrides))
        agent = EfficientZeroAgent(plan.env_id, seed, folder.path, cfg=cfg, **code)
    agent.use(lambda ctx: agent.interrupt() if task.should_stop() else None)
    training = agent.finish() if was_begun else agent.train(plan.step or agent.cfg.max_env_step)
    with contextlib.closing(agent):
        if agent.steps_left:
            return None
        final, curves = agent.batch_evaluate(plan.episodes), read_curves(folder)
    curve = [
        CurvePoint(score.step, round(seconds.value, 1), score.value)
        for seconds, score in zip(curves.get("test/seconds", ()), curves.get("test/reward", ()), strict=True)
    ]
    score, cut = (final.eval_value, final.human_normalized_score), len(final.cut_returns)
    return SeedResult(seed, *score, agent.env_steps, training.duration, curve, cut, scores.mean_return(final))
