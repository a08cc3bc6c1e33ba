"""Writes a run's checkpoints and saves, and never with weights that are not finite."""

import math
import shlex
from collections.abc import Collection, Mapping
from typing import Any

from lzero_ext.config.nested import plain
from lzero_ext.config.settings import Settings
from lzero_ext.errors import CheckpointError
from lzero_ext.integrations.ding.policy import EfficientZeroPolicy
from lzero_ext.messages import logger
from lzero_ext.replay import ReplayBuffer
from lzero_ext.run.checkpoint import load_checkpoint, save_checkpoint
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.guards import require_finite_weights
from lzero_ext.run.monitor import Monitor
from lzero_ext.run.results import EvalReturn
from lzero_ext.run.saves import Saves


class Saver:
    def __init__(self, settings: Settings, folder: RunFolder, policy: EfficientZeroPolicy, monitor: Monitor) -> None:
        self._settings, self._folder, self._policy, self._monitor = settings, folder, policy, monitor
        self._plain_settings = plain(settings.model_dump() | {"exp_name": None})  # the folder may move
        self.saves = Saves(folder)

    def checkpoint(self, evaluated: Mapping[str, Any], evaluation: EvalReturn, ends_call: bool) -> None:
        step = evaluated["last_step"]
        require_finite_weights(step, self._policy)  # they would not have become finite again since
        score, std, folder = evaluation.eval_value, evaluation.eval_value_std, self._folder
        state = {**evaluated, "settings": self._plain_settings, "score": score, "score_std": std}
        is_best = score >= self._monitor.best.get("score", -math.inf)  # of equals, the one trained for longer
        paths = [folder.latest_checkpoint, *[folder.best_checkpoint] * is_best]
        with self._monitor.timed["save"]:
            save_checkpoint(state, *paths, *[folder.numbered_checkpoint(state["last_iter"])] * ends_call)
            folder.prune_checkpoints(max(self._settings.save.keep, 1))
        if is_best:
            self._monitor.best = {"score": score, "std": std, "step": step}

    def is_due(self, step: int) -> bool:
        return self._settings.save.keep > 0 and self.saves.is_due(step, self._settings.save)

    def save(self, step: int, state: Mapping[str, Any], replay: ReplayBuffer) -> None:
        if self._settings.save.keep:
            require_finite_weights(step, self._policy)
            with self._monitor.timed["save"]:
                self.saves.write(step, {"settings": self._plain_settings, **state}, replay, self._settings.save.keep)

    def how_to_resume(self, given: Collection[str]) -> str:
        """`given` names the user's code that this run has."""
        if not self._settings.save.keep:
            return "It cannot be resumed, because save.keep is 0."
        env_id, address, path = self._settings.env.env_id or "", self._settings.ray.address, str(self._folder.path)
        if code := "".join(f", {name}=..." for name in given if name != "middleware"):
            return f"It is saved. To go on: EfficientZeroAgent.resume({path!r}{code}).finish()"
        flags = ["--env", env_id] * (":" in env_id) + (["--ray", address] if address else [])
        return f"It is saved. To go on: {shlex.join(['lzero-ext', 'resume', path, *flags])}"

    def take_over(self, saves: Saves) -> None:
        """On resuming. The best checkpoint may be newer than the save, and must not give way to a worse one."""
        self.saves = saves
        if self._folder.best_checkpoint.exists():
            try:
                best = load_checkpoint(self._folder.best_checkpoint)
                self._monitor.best = {"score": best["score"], "std": best["score_std"], "step": best["last_step"]}
                return
            except (CheckpointError, KeyError):
                logger.warning(f"{self._folder.best_checkpoint} is damaged. The next evaluation will replace it.")
        self._monitor.best = {}
