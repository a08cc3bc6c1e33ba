"""One trial of a sweep, in whichever process it is sent to."""

import math
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

from lzero_ext.agent import EfficientZeroAgent
from lzero_ext.config.nested import unflatten
from lzero_ext.config.resolve import flat_config
from lzero_ext.envs.making import register_again
from lzero_ext.errors import ConfigError, DivergenceError, LzeroError
from lzero_ext.experiments.one_seed import Task

_STAGES = 5  # a trial is scored, and may be pruned, after each
_RANDOM_TRIALS = 6


class SweepPlan(NamedTuple):
    trials: int
    step: int
    episodes: int
    space: dict[str, Any]
    check_seeds: list[int]
    cfg: dict[str, Any]
    env_id: str | None
    own_env: bool


def open_study(folder: Path, seed: int = 0) -> optuna.Study:
    """Its journal is a text file that any number of processes can add to."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    path = str(folder / "trials.jsonl")
    return optuna.create_study(
        storage=optuna.storages.JournalStorage(JournalFileBackend(path, JournalFileOpenLock(path))),
        sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed, constant_liar=True),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2),
        study_name="sweep",
        direction="maximize",
        load_if_exists=True,
    )


def run_trial(task: Task, number: int) -> LzeroError | None:
    """`number` seeds the sampler. A trial that is stopped stays unfinished, and resuming runs it again."""
    if task.should_stop():
        return None
    if not (task.folder / "sweep.json").exists():
        return ConfigError(f"A node cannot see {task.folder}. Put the folder on a file system that all nodes share.")
    register_again(task.registered)
    study, plan = open_study(task.folder, number), task.plan
    trial = study.ask()
    values = {key: _suggest(trial, key, choices) for key, choices in plan.space.items()}
    try:
        score = _score(task, plan, trial, {} if trial.user_attrs.get("is_baseline") else values)
    except optuna.TrialPruned:
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    except (ConfigError, DivergenceError) as error:  # these values do not go together
        trial.set_user_attr("error", str(error))
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    except LzeroError as error:
        return error
    except (KeyboardInterrupt, SystemExit):
        if task.is_in_parent():
            raise
    else:
        if score is not None:
            study.tell(trial, score)
    return None


def _suggest(trial: optuna.Trial, key: str, choices: Any) -> Any:
    if not isinstance(choices, Mapping):  # by place, since Optuna stores no list as a choice
        return choices[trial.suggest_categorical(key, list(range(len(choices))))]
    low, high, is_log = choices["low"], choices["high"], choices.get("log", False)
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(key, low, high, log=is_log)
    return trial.suggest_float(key, low, high, log=is_log)


def _score(task: Task, plan: SweepPlan, trial: optuna.Trial, values: dict[str, Any]) -> float | None:
    """The mean of the last two stages, which favours settings that learn steadily. All trials play the same seeds."""
    trial.set_user_attr("values", values)
    lean = {"log.progress": False, "save.keep": 0, "policy.eval_freq": 2**31 - 1, "env.stop_value": None}
    cfg, scores = flat_config(plan.cfg, values, task.overrides, lean), []
    cfg["env.eval_seeds"] = cfg.get("env.eval_seeds") or list(range(plan.episodes))
    with tempfile.TemporaryDirectory() as folder:
        agent = EfficientZeroAgent(plan.env_id, trial.number, folder, cfg=unflatten(cfg), env=task.env)
        agent.use(lambda ctx: agent.interrupt() if task.should_stop() else None)
        agent.use(lambda ctx: scores.append(ctx.eval_value) if ctx.evaluation else None)
        try:
            for stage in range(1, _STAGES + 1):
                if (steps := math.ceil(plan.step * stage / _STAGES) - agent.env_steps) > 0:
                    agent.train(steps)
                if agent.steps_left:
                    return None
                trial.report(scores[-1], stage)
                if stage < _STAGES and trial.should_prune():
                    raise optuna.TrialPruned
        finally:
            agent.close()
    return sum(scores[-2:]) / len(scores[-2:])
