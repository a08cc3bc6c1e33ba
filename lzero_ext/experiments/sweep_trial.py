"""One trial of a sweep, in whichever process it is sent to."""

import contextlib
import math
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import optuna

from lzero_ext.agent import EfficientZeroAgent
from lzero_ext.config.nested import unflatten
from lzero_ext.config.resolve import flat_config
from lzero_ext.errors import ConfigError, DivergenceError
from lzero_ext.experiments.experiment import Task
from lzero_ext.experiments.scores import mean_return
from lzero_ext.experiments.sweep_journal import BASELINE, open_study
from lzero_ext.experiments.sweep_space import TRIAL_SETTINGS

_STAGES = 5  # a trial is scored, and may be pruned, after each
FAULTS_OF_VALUES = (ConfigError, DivergenceError)  # any other error stops the sweep


class SweepPlan(NamedTuple):
    trials: int
    step: int
    episodes: int
    space: dict[str, Any]
    check_seeds: list[int]
    cfg: dict[str, Any]
    env_id: str | None
    own_env: bool
    code: Sequence[str] = ()


def run_trial(task: Task, number: int) -> None:
    """Number 0 has the starting settings, and any other seeds the sampler. A trial that is stopped stays unfinished."""
    (_run_sampled if number else _run_baseline)(task, open_study(task.folder.path, number))


def _run_baseline(task: Task, study: optuna.Study) -> None:
    try:
        if (score := _score(task, {}, None)) is not None:
            study.set_user_attr(BASELINE, {"score": score})
    except FAULTS_OF_VALUES as error:
        study.set_user_attr(BASELINE, {"error": str(error)})


def _run_sampled(task: Task, study: optuna.Study) -> None:
    trial = study.ask()
    values = {key: _suggest(trial, key, choices) for key, choices in task.plan.space.items()}
    trial.set_user_attr("values", values)
    try:
        if (score := _score(task, values, trial)) is not None:
            study.tell(trial, score)
    except optuna.TrialPruned:
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    except FAULTS_OF_VALUES as error:  # as a pruned trial, it would be given its last score
        trial.set_user_attr("error", str(error))
        study.tell(trial, state=optuna.trial.TrialState.FAIL)


def _suggest(trial: optuna.Trial, key: str, choices: Any) -> Any:
    if not isinstance(choices, Mapping):  # by place, since Optuna stores no list as a choice
        return choices[trial.suggest_categorical(key, list(range(len(choices))))]
    low, high, is_log = choices["low"], choices["high"], choices.get("log", False)
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(key, low, high, log=is_log)
    return trial.suggest_float(key, low, high, log=is_log)


def _score(task: Task, values: dict[str, Any], trial: optuna.Trial | None) -> float | None:
    """The mean of the last two stages, which favours settings that learn steadily. All trials play the same seeds."""
    plan, scores = task.plan, list[float]()
    cfg = flat_config(plan.cfg, values, task.overrides, TRIAL_SETTINGS)
    cfg["env.eval_seeds"] = cfg.get("env.eval_seeds") or list(range(plan.episodes))
    with tempfile.TemporaryDirectory() as folder:
        seed = trial.number + 1 if trial else 0
        agent = EfficientZeroAgent(plan.env_id, seed, folder, cfg=unflatten(cfg), **task.code.arguments(seed))
        agent.use(lambda ctx: agent.interrupt() if task.should_stop() else None)
        agent.use(lambda ctx: scores.append(mean_return(ctx.evaluation)) if ctx.evaluation else None)
        with contextlib.closing(agent):
            for stage in range(1, _STAGES + 1):
                if (steps := math.ceil(plan.step * stage / _STAGES) - agent.env_steps) <= 0:
                    continue  # the last stage has gone past this one
                known = len(scores)
                agent.train(steps)
                if agent.steps_left or len(scores) == known:  # stopped before it was scored
                    return None
                if trial:
                    trial.report(scores[-1], stage)
                    if agent.env_steps < plan.step and trial.should_prune():
                        raise optuna.TrialPruned
    return sum(scores[-2:]) / len(scores[-2:])
