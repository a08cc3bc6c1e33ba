"""Searches for better settings with Optuna, and checks the winner on seeds that took no part in choosing it."""

import contextlib
import dataclasses
import io
import itertools
import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from optuna import Study
from optuna.trial import FrozenTrial, TrialState
from ruamel.yaml import YAML

from lzero_ext.algorithm.own_loss import ExtraLoss, OwnTargets
from lzero_ext.config.arguments import seed_list, whole_number
from lzero_ext.config.nested import unflatten
from lzero_ext.config.resolve import ConfigSource, flat_config
from lzero_ext.disk.atomic import atomic_file
from lzero_ext.disk.outputs import require_file
from lzero_ext.display import html_table
from lzero_ext.envs.legality import IsLegal
from lzero_ext.envs.making import EnvFunction
from lzero_ext.errors import ConfigError, LzeroError
from lzero_ext.experiments import experiment
from lzero_ext.experiments.experiment import Experiment, RunCode
from lzero_ext.experiments.repeats import read_seeds_plan, resume_seeds, train_seeds
from lzero_ext.experiments.scores import SeedsReturn
from lzero_ext.experiments.sweep_journal import BASELINE, open_study, recover_study
from lzero_ext.experiments.sweep_space import checked_space, default_space
from lzero_ext.experiments.sweep_trial import FAULTS_OF_VALUES, SweepPlan, run_trial
from lzero_ext.messages import logger
from lzero_ext.run.folder import RunFolder

SWEEP_FORMAT = 2


@dataclasses.dataclass(frozen=True)
class SweepReturn:
    exp_name: str
    config: Path  # the winner's settings, for `cfg=` or --config
    values: dict[str, Any]  # those that the sweep chose; none if the starting settings won
    score: float  # the winner's in its trial, which flatters it
    trials: int
    pruned: int
    winner: SeedsReturn  # on fresh seeds
    baseline: SeedsReturn | None  # the starting settings, on the same ones; None if they cannot be trained
    failed: int  # trials that diverged, or whose values do not go together
    rejected: dict[str, Any]  # the best trial's values, if they lost on fresh seeds

    def _repr_html_(self) -> str:
        start = self.baseline.mean if self.baseline else "failed"
        scores = [("Winner on fresh seeds", self.winner.mean), ("Starting settings", start)]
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
    model: Any = None,
    extra_loss: ExtraLoss | None = None,
    targets: OwnTargets | None = None,
    is_legal: IsLegal | None = None,
    check_seeds: Iterable[int] = (10_001, 10_002, 10_003),
    episodes: int = 20,
    jobs: int | None = None,
) -> SweepReturn:
    """Try `trials` settings for `step` steps each, `jobs` at a time, starting with `cfg` itself.

    `space` gives each key a list of values, or a dict of `low`, `high` and `log`. The rest is as for `train_seeds`.
    """
    trials, episodes = whole_number("trials", trials, least=1), whole_number("episodes", episodes, least=1)
    step, jobs = experiment.count_or_none("step", step), experiment.count_or_none("jobs", jobs)
    values, code = flat_config(cfg), RunCode(env, model, extra_loss, targets, is_legal)
    ray, cfg, seeds = experiment.checked_ray(values), experiment.without_ray(values), seed_list(check_seeds)
    if min(seeds) < 2 * trials or len(set(seeds)) < len(seeds):
        raise ConfigError(f"The trials' seeds count up from 0, so check_seeds must differ and be {2 * trials} or more.")
    name = exp_name or values.get("exp_name") or f"{(env_id or 'custom').replace('/', '_').replace(':', '_')}-sweep"
    settings = experiment.checked_settings(cfg, env_id, name, code)
    env_id, step = settings.env.env_id, step or settings.max_env_step
    fixed = values if model is None else values | {"policy.model.latent_state_dim": None}
    space = checked_space(default_space(settings, fixed) if space is None else space, cfg, env_id, bool(env))
    cfg = {"max_env_step": step} | cfg  # schedules follow it, so the trials need the one that best.yaml will have
    plan = SweepPlan(trials, step, episodes, space, seeds, cfg, env_id, bool(env), code.names())
    folder = RunFolder.create(settings)
    experiment.write_plan(folder.sweep_plan, plan, SWEEP_FORMAT)
    return _run(Experiment(plan, folder, code, jobs, ray))


def resume_sweep(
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
) -> SweepReturn:
    """Finish what `sweep` began in a folder. As for one run, pass `env`, or an `env_id` that imports a module."""
    run, code = RunFolder(os.fspath(folder)), RunCode(env, model, extra_loss, targets, is_legal)
    plan = experiment.read_plan(run.sweep_plan, SweepPlan, SWEEP_FORMAT, "Give the folder of a sweep.")
    code.require_as_planned(plan, "resume_sweep")
    if any(key.startswith(("ray.", "env.env_id")) for key in flat_config(dict.fromkeys(plan.space, 0))):
        raise ConfigError(
            f"{run.sweep_plan} would change the environment's id or the cluster, which a file may not do."
        )
    return _run(Experiment.resumed(plan, run, code, env_id, jobs, ray_address))


def _run(tuning: Experiment) -> SweepReturn:
    plan, folder = tuning.plan, tuning.folder
    config = folder.path / "best.yaml"

    def numbers_left() -> list[int]:
        study = recover_study(folder.path)
        require_file(config, "config", lambda path: path.read_bytes() in _possible_configs(plan, study, folder))
        first, left = len(study.trials) + 1, plan.trials - 1 - len(_finished(study))
        return [0] * (BASELINE not in study.user_attrs) + list(range(first, first + left))

    with contextlib.closing(tuning.results(run_trial, numbers_left)) as results:
        for _, error in results:
            if error:
                raise error
            outcomes = _outcomes(open_study(folder.path))
            note = f" The best score is {_best(outcomes)['score']:.5g}." if "score" in _best(outcomes) else ""
            logger.info(f"{len(outcomes)} of {plan.trials} trials are done.{note}")
    outcomes = _outcomes(study := open_study(folder.path))
    if len(outcomes) < plan.trials:
        raise LzeroError(f"The sweep was stopped. Resume {folder.name} to finish it.")
    if "score" not in (best := _best(outcomes)):
        raise ConfigError(f"No trial came to its end. The first: {outcomes[0].get('error')}")

    tried = best.get("values", {})
    winner, baseline = _on_fresh_seeds(tuning, tried)
    values, rejected = ({} if winner is baseline else tried), (tried if winner is baseline else {})
    with atomic_file(config) as file:
        file.write(_config_text({"max_env_step": plan.step}, plan.cfg, values))
    score = (best if values else outcomes[0]).get("score", math.nan)
    pruned, failed = len(study.get_trials(states=[TrialState.PRUNED])), sum("error" in each for each in outcomes)
    return SweepReturn(folder.name, config, values, score, len(outcomes), pruned, winner, baseline, failed, rejected)


def _finished(study: Study) -> list[FrozenTrial]:
    """One that was cut off has failed too, but with no error of its own."""
    has_ended = (TrialState.COMPLETE, TrialState.PRUNED)
    return [trial for trial in study.trials if trial.state in has_ended or "error" in trial.user_attrs]


def _outcomes(study: Study) -> list[dict[str, Any]]:
    """Of the finished trials, the starting settings' first: any `values`, and any `score` or `error`."""
    sampled = [t.user_attrs | ({"score": t.value} if t.state == TrialState.COMPLETE else {}) for t in _finished(study)]
    return [study.user_attrs[BASELINE], *sampled] if BASELINE in study.user_attrs else sampled


def _best(outcomes: list[dict[str, Any]]) -> dict[str, Any]:
    return max(outcomes, key=lambda outcome: outcome.get("score", -math.inf), default={})


def _on_fresh_seeds(tuning: Experiment, values: dict[str, Any]) -> tuple[SeedsReturn, SeedsReturn | None]:
    """The result of the better of these values and the starting settings, and that of the starting settings."""
    found: dict[str, SeedsReturn] = {}
    sides = {"winner": values, "baseline": {}} if values else {"winner": {}}
    for name, changes in sides.items():
        try:
            found[name] = _check(tuning, name, changes)
        except FAULTS_OF_VALUES as error:
            if not found and not changes:
                raise
            logger.warning(f"{changes or 'The starting settings'} failed on fresh seeds. {error}")
    winner = max(found.values(), key=lambda result: sum(run.mean_return for run in result.runs))
    return winner, found.get("baseline") if values else winner


def _possible_configs(plan: SweepPlan, study: Study, folder: RunFolder) -> Iterator[bytes]:
    """What this sweep may have written before. In format 1, its steps went over the config's."""
    steps = {"max_env_step": plan.step}
    # A journal that was cut short has lost the winner's values, but its runs on fresh seeds have them.
    winners = (RunFolder(str(path)) for place in ("winner", "earlier_*/winner") for path in folder.path.glob(place))
    checked = (read_seeds_plan(run).cfg for run in winners if run.seeds_plan.exists())
    for values in itertools.chain([None], (trial.user_attrs.get("values") for trial in study.trials), checked):
        yield from (_config_text(steps, plan.cfg, values), _config_text(plan.cfg, values, steps))


def _config_text(*layers: ConfigSource) -> bytes:
    text, yaml = io.BytesIO(), YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.dump(unflatten({key: value for key, value in flat_config(*layers).items() if key != "exp_name"}), text)
    return text.getvalue()


def _check(tuning: Experiment, name: str, values: dict[str, Any]) -> SeedsReturn:
    plan, folder, code, jobs, ray = tuning
    run, cfg = RunFolder(str(folder.path / name)), flat_config(plan.cfg, values)
    if run.seeds_plan.exists() and flat_config(read_seeds_plan(run).cfg) == cfg:
        return resume_seeds(run.path, env_id=plan.env_id, jobs=jobs, ray_address=ray.address, **code._asdict())
    if run.path.exists():  # it was cut off at its start, or is of other values, which a trial has since beaten
        run.path.rename(Path(tempfile.mkdtemp(prefix="earlier_", dir=folder.path), name))
    on_ray = {f"ray.{key}": value for key, value in ray.model_dump(exclude_defaults=True).items()}
    options: dict[str, Any] = code._asdict() | {"episodes": plan.episodes, "jobs": jobs}
    return train_seeds(plan.env_id, plan.check_seeds, plan.step, run.path, unflatten(cfg | on_ray), **options)
