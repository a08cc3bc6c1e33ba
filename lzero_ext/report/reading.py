"""Reads what the report shows of each run, and groups the runs that differ only in their seed."""

import contextlib
import itertools
import json
import os
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lzero_ext.algorithm.progress import NO_PROGRESS
from lzero_ext.config.files import read_config_file
from lzero_ext.config.nested import flatten
from lzero_ext.errors import CheckpointError, ConfigError
from lzero_ext.report.diagnosis import Diagnosis, diagnose
from lzero_ext.run.checkpoint import load_checkpoint
from lzero_ext.run.curves import Point, read_curves
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.outcome import read_outcome
from lzero_ext.run.summary import read_times

Line = tuple[np.ndarray, np.ndarray]  # x and y
_PER_RUN = ("seed", "exp_name", "log.", "policy.num_threads")


@dataclass
class Run:
    name: str
    settings: dict[str, Any]  # by dotted key
    curves: dict[str, list[Point]]
    seconds: dict[str, float]  # by part of the loop, and `all`
    video: Path | None
    diagnosis: Diagnosis | None
    why_no_diagnosis: str
    warnings: list[str]
    final_score: float | None

    def line(self, tag: str) -> Line:
        points = self.curves.get(tag, [])
        return np.array([point.step for point in points]), np.array([point.value for point in points])

    def score_by_time(self) -> Line:
        scores, seconds = self.curves.get("test/reward", []), self.line("test/seconds")[1]
        if len(seconds) != len(scores):  # an older run has only the clock's time, so count back from its end
            seconds = np.array([point.wall_time - scores[-1].wall_time for point in scores])
            seconds += max(self.seconds.get("all", 0), -seconds[0])
        return seconds, self.line("test/reward")[1]


@dataclass
class Group:
    name: str
    settings: dict[str, Any]
    runs: list[Run]

    @property
    def environment(self) -> str:
        """Its id, or else its sizes, with any arguments."""
        sizes = (self.settings.get(f"policy.model.{key}") for key in ("observation_shape", "action_space_size"))
        name = self.settings.get("env.env_id") or "Own, with {} inputs and {} actions".format(*sizes)
        return f"{name} {reprlib.repr(kwargs)}" if (kwargs := self.settings.get("env.kwargs")) else name


def find_runs(folders: Iterable[str | os.PathLike[str]]) -> list[RunFolder]:
    unique = {run.path.resolve(): run for name in folders for run in _runs_in(RunFolder(os.fspath(name)))}
    return list(unique.values())


def read_groups(folders: Iterable[str | os.PathLike[str]]) -> list[Group]:
    groups: list[Group] = []
    for run in map(_read_run, find_runs(folders)):
        shared = {key: value for key, value in run.settings.items() if not key.startswith(_PER_RUN)}
        if group := next((group for group in groups if group.settings == shared), None):
            group.runs.append(run)
        else:
            groups.append(Group(run.name, shared, [run]))
    for group in groups:
        if len(group.runs) > 1:
            parents = {str(Path(run.name).parent) for run in group.runs if Path(run.name).name.startswith("seed_")}
            group.name = f"{parents.pop() if len(parents) == 1 else group.name} ({len(group.runs)} runs)"
    return groups


def _runs_in(folder: RunFolder) -> list[RunFolder]:
    seeds = [RunFolder(str(Path(folder.name, path.name))) for path in sorted(folder.path.glob("seed_*"))]
    seeds += [
        seed
        for name in ("winner", "baseline")
        if (folder.path / name).is_dir()
        for seed in _runs_in(RunFolder(str(Path(folder.name, name))))
    ]
    if not (runs := [run for run in seeds if run.config.exists()] or [folder] * folder.config.exists()):
        raise ConfigError(f"{folder.name} holds no run of lzero-ext. Give the folder of one.")
    return runs


def _read_run(folder: RunFolder) -> Run:
    try:
        settings, faults = flatten(read_config_file(folder.config)), []
    except ConfigError as error:
        settings, faults = {}, [str(error)]
    curves = read_curves(folder)
    try:
        latest, damage = load_checkpoint(folder.latest_checkpoint) if folder.latest_checkpoint.exists() else {}, []
    except CheckpointError as error:
        latest, damage = {}, [str(error)]
    settings |= {"own code": code} if (code := _own_code(folder, latest.get("given", ()))) else {}
    logged = {tag.removeprefix("time/"): points[-1].value for tag, points in curves.items() if tag.startswith("time/")}
    try:
        diagnosis, reason = diagnose(folder), ""
    except (CheckpointError, ConfigError) as error:
        diagnosis, reason = None, str(error)
    videos = itertools.chain(folder.videos.glob("deploy.mp4"), sorted(folder.videos.glob("seed_*.mp4")))
    seconds = logged or read_times(folder.summary)
    warnings = faults + _outcome_warnings(folder, curves) + damage + _warnings(latest, curves, diagnosis)
    final = _final_score(folder, settings.get("seed"), curves.get("test/reward", []))
    return Run(folder.name, settings, curves, seconds, next(videos, None), diagnosis, reason, warnings, final)


def _own_code(folder: RunFolder, given: Sequence[str]) -> str:
    """Code is never stored, so only runs that `train_seeds` made together are known to have had the same."""
    names = [name for name in ("model", "extra_loss", "targets") if name in given]
    owner = Path(folder.name).parent if folder.path.name.startswith("seed_") else folder.name
    return f"{', '.join(names)} of {owner}" if names else ""


def _final_score(folder: RunFolder, seed: int | None, evaluations: list[Point]) -> float | None:
    """The one that `train_seeds` reported, unless the run has trained on since. Otherwise its last evaluation."""
    if not evaluations:
        return None
    last, listed = evaluations[-1], folder.path.parent / "scores.json"
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):  # there is none, or it is not ours
        runs = json.loads(listed.read_bytes())["runs"] if folder.path.name == f"seed_{seed}" else []
        return {(run["seed"], run["steps"]): run["score"] for run in runs}[seed, last.step]
    return last.value


def _outcome_warnings(folder: RunFolder, curves: dict[str, list[Point]]) -> list[str]:
    outcome = read_outcome(folder)
    if not (outcome or curves):
        return ["It has no curves: it has not trained yet, or its log folder was deleted."]
    endings = {
        "crashed": "It crashed at step {step:,}. {error}",
        "diverged": "It diverged. {error}",
        "killed": "It was killed, or its machine stopped, some time after step {step:,}. It can be resumed.",
    }
    found = [endings[outcome["state"]].format(**outcome)] if outcome.get("state") in endings else []
    found += ["It has no curves: its log folder was deleted."] * (not curves and not found)
    return found + [f"It has learnt nothing. {text}" for text in outcome.get("warnings", ()) if NO_PROGRESS in text]


def _warnings(latest: Mapping[str, Any], curves: dict[str, list[Point]], diagnosis: Diagnosis | None) -> list[str]:
    warnings = []
    if latest and not latest["last_iter"]:
        warnings.append("No update has run: the run ended before learning began. Train for longer.")
    elif latest and not latest["reward_scale"]["settled"]:
        warnings.append(
            "No reward has been seen, so there was nothing to learn from. Train longer, or shape the reward."
        )
    if clipped := [point.step for point in curves.get("train/clipped", []) if point.value]:
        warnings.append(
            f"Values lay past the support and were clipped, last around step {clipped[-1]:,}. Raise "
            "policy.model.support_scale, or leave policy.reward_scale unset."
        )
    if cut := [point for point in curves.get("test/cut_episodes", []) if point.value]:
        warnings.append(
            f"Evaluation episodes were cut at env.eval_max_episode_steps, last {cut[-1].value:.0f} of them at step "
            f"{cut[-1].step:,}. The scores leave those out. Raise that limit."
        )
    if diagnosis and diagnosis.has_collapsed:
        warnings.append(
            "The latent has collapsed: it is nearly the same for all observations. Lower policy.learning_rate or "
            "policy.ssl_loss_weight."
        )
    return warnings
