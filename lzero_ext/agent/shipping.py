"""The agent's methods that write it for use elsewhere."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lzero_ext.agent.judging import Comparison
from lzero_ext.agent.opponents import name_of
from lzero_ext.agent.playing import Playing
from lzero_ext.algorithm.results import EvalReturn
from lzero_ext.config.arguments import seed_list
from lzero_ext.config.nested import plain
from lzero_ext.disk.outputs import require_onnx_target
from lzero_ext.envs.spaces import running_statistics_fault
from lzero_ext.errors import ConfigError, EnvError
from lzero_ext.integrations.hub import sharing
from lzero_ext.integrations.hub.sharing import CARD_SEEDS
from lzero_ext.integrations.lightzero.files import export_agent
from lzero_ext.messages import logger
from lzero_ext.run.guards import require_finite_weights


class Shipping(Playing):
    def save_pretrained(
        self, folder: str | os.PathLike[str], *, seeds: int | Iterable[int] = CARD_SEEDS, video: bool = True
    ) -> EvalReturn:
        """Write the weights in use, their settings, a model card with the score over `seeds`, and a video."""
        return sharing.save(self._to_share(seeds, video), Path(folder).expanduser(), os.fspath(folder))

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool | None = None,
        revision: str | None = None,
        token: str | None = None,
        commit_message: str = "Upload an EfficientZero agent",
        seeds: int | Iterable[int] = CARD_SEEDS,
        video: bool = True,
    ) -> str:
        """Upload what `save_pretrained` writes, making the repository or the branch if need be. Returns a URL."""
        return sharing.push(self._to_share(seeds, video), repo_id, private, token, revision, commit_message)

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Write an agent of LightZero's architecture as the two files that LightZero loads."""
        export_agent(Path(folder).expanduser(), self._settings, self._checkpoint(), self.policy.network.model)

    def export_onnx(
        self, path: str | os.PathLike[str], *, seeds: Iterable[int] | None = CARD_SEEDS
    ) -> Comparison | None:
        """Write one file that gives actions with onnxruntime alone.

        It looks ahead a little, and does not search. So it then plays `seeds`, if there is an environment, and the
        result has the file as its `agent` and the full search as its `baseline`.
        """
        from lzero_ext.integrations.onnx.export import as_function, write_onnx  # its libraries take a while to import

        self._refuse_edited_cfg()
        file, seeds = Path(path).expanduser(), None if seeds is None else self._seeds_to_compare(seeds)
        require_onnx_target(file)
        if self._description.running_statistics:  # an earlier release trained with them
            raise ConfigError(running_statistics_fault(self._description))
        require_finite_weights(self._trainer.loop.collector.steps, self.policy)
        write_onnx(file, self.policy, self._description)
        if self.policy.planner.is_ready:
            logger.warning("This agent plans in learnt rules, which an ONNX file cannot hold. It may play far worse.")
        if not (seeds and self._envs.can_evaluate):
            return None
        try:
            found = self._compare(as_function(file, self._description), self._as_controller(), seeds)
        except EnvError as error:
            logger.warning(f"{file} is written, but could not be scored. {error}")
            return None
        for name, result in ((file, found.agent), ("The full search", found.baseline)):
            logger.info(f"{name}: {result}")
        return dataclasses.replace(found, names=("ONNX file", "Full search"))

    def _checkpoint(self) -> dict[str, Any]:
        self._refuse_edited_cfg()
        require_finite_weights(self._trainer.loop.collector.steps, self.policy)  # or they would replace sound ones
        needs = ["env_id"] * (":" in (self._settings.env.env_id or ""))
        needs += [name for name in self._code.given() if name in ("env", "model", "is_legal")]
        steps = self._earlier_steps + (self._best_step if self.policy.set_aside else self._trainer.loop.collector.steps)
        state = {"settings": plain(self._settings.model_dump()), "needs": needs, "last_step": steps}
        return self.policy.learn_mode.state_dict() | state | {"plans_in_rules": self.policy.planner.is_ready}

    def _to_share(self, seeds: int | Iterable[int], video: bool) -> sharing.Shared:
        played = seed_list(seeds) * self._envs.can_evaluate
        return sharing.Shared(self._checkpoint(), self._evaluate, played, video, name_of(self._envs.opponent))
