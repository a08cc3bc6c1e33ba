"""The front door: `EfficientZeroAgent`."""

import contextlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import torch

from lzero_ext.agent.assembly import Assembly
from lzero_ext.agent.user_code import UserCode
from lzero_ext.algorithm.evaluator import RewardMetric
from lzero_ext.algorithm.extra_loss import ExtraLoss
from lzero_ext.algorithm.results import EvalReturn
from lzero_ext.algorithm.warm_up import WarmUpHook
from lzero_ext.config.arguments import seed_list, whole_number
from lzero_ext.config.nested import plain
from lzero_ext.config.presets import tuned_env_ids
from lzero_ext.config.resolve import ConfigSource
from lzero_ext.envs.adapter import adapter_config
from lzero_ext.envs.making import EnvFunction, make_configured_env
from lzero_ext.envs.spaces import choices_made
from lzero_ext.errors import CheckpointError
from lzero_ext.integrations.ding.pipeline import Middleware
from lzero_ext.integrations.hub import sharing
from lzero_ext.integrations.hub.loading import load_agent, load_weights
from lzero_ext.integrations.hub.sharing import CARD_SEEDS
from lzero_ext.integrations.lightzero.files import export_agent
from lzero_ext.integrations.lightzero.model.weights import is_lightzero_checkpoint, settings_of_weights
from lzero_ext.messages import logger
from lzero_ext.report.recording import film_episodes
from lzero_ext.run.checkpoint import CheckpointSource, architecture_settings, load_checkpoint
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.replay_buffer import ReplayBuffer
from lzero_ext.run.summary import TrainingReturn
from lzero_ext.search import Plan


class EfficientZeroAgent(Assembly):
    """Trains, evaluates and deploys EfficientZero in one environment.

    Args:
        env_id: A Gymnasium id. With `env`, it only names the run and picks the preset.
        seed: Seeds everything. It overrides the config's; the default is 0.
        exp_name: The run folder. If it already holds files, the run gets a suffix.
        model: Your own network; `lzero_ext.model.Model` says what it needs.
        cfg: Settings to merge over the preset: a dict, or the path of a YAML, JSON or TOML file.
        policy_state_dict: A checkpoint to start from: a dict, a file, a run folder or a saved agent.
        env: A function that makes a Gymnasium, gym or DI-engine environment.
        warmup_hook: Gets all the random warm-up's `Transitions`, and returns those to store.
        before_evaluation: Called with the agent before every evaluation.
        reward_metric: Scores an evaluation `Episode`, in place of its return.
        replay: Data to start with: a buffer, a folder that one was saved to, or a run folder.
        extra_loss: Gets each update's `Unroll`, and returns a scalar that is added to the loss and logged.
    """

    supported_env_list: ClassVar[list[str]] = tuned_env_ids()  # those with a preset; any other works too

    def __init__(
        self,
        env_id: str | None = None,
        seed: int | None = None,
        exp_name: str | os.PathLike[str] | None = None,
        model: torch.nn.Module | None = None,
        cfg: ConfigSource = None,
        policy_state_dict: CheckpointSource | None = None,
        *,
        env: EnvFunction | None = None,
        warmup_hook: WarmUpHook | None = None,
        before_evaluation: Callable[["EfficientZeroAgent"], object] | None = None,
        reward_metric: RewardMetric | None = None,
        replay: ReplayBuffer | str | os.PathLike[str] | None = None,
        extra_loss: ExtraLoss | None = None,
    ) -> None:
        code = UserCode(model, env, warmup_hook, before_evaluation, reward_metric, extra_loss).checked()
        checkpoint = None if policy_state_dict is None else load_weights(policy_state_dict)
        stored = architecture_settings(checkpoint or {})
        if checkpoint and model is None and is_lightzero_checkpoint(checkpoint):
            stored = settings_of_weights(checkpoint["model"])
        data = ReplayBuffer.load(replay) if isinstance(replay, str | os.PathLike) else replay
        self._start({"env.env_id": env_id, "seed": seed, "exp_name": exp_name}, cfg, stored, checkpoint, code, data)
        self._claim_folder()

    @classmethod
    def from_pretrained(
        cls,
        source: str | os.PathLike[str],
        *,
        revision: str | None = None,
        cfg: ConfigSource = None,
        env_id: str | None = None,
        env: EnvFunction | None = None,
        model: torch.nn.Module | None = None,
        seed: int | None = None,
        exp_name: str | os.PathLike[str] | None = None,
        token: str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        local_files_only: bool = False,
        force_download: bool = False,
        extra_loss: ExtraLoss | None = None,
    ) -> "EfficientZeroAgent":
        """An agent with the settings that it was trained with, from the Hub, a saved folder, a run or a checkpoint.

        They may be ours or LightZero's, and nothing in them is run. `cfg` changes settings, and `env_id` the
        environment. `revision`, `token` and the three about the cache are as in `huggingface_hub`. No run folder is
        made until the agent trains or films.
        """
        options = {"cache_dir": cache_dir, "local_files_only": local_files_only, "force_download": force_download}
        code = UserCode(model, env, extra_loss=extra_loss).checked()
        found = load_agent(source, revision=revision, token=token, **options)
        cfg, stored = found.settings_for(cfg, env_id, code.given())
        agent = cls.__new__(cls)
        agent._start({"env.env_id": env_id, "seed": seed, "exp_name": exp_name}, cfg, stored, found.checkpoint, code)
        agent._envs.close()  # the program that loads an agent may need the one instance itself
        return agent

    @classmethod
    def resume(
        cls,
        folder: str | os.PathLike[str],
        *,
        cfg: ConfigSource = None,
        env_id: str | None = None,
        env: EnvFunction | None = None,
        model: torch.nn.Module | None = None,
        warmup_hook: WarmUpHook | None = None,
        before_evaluation: Callable[["EfficientZeroAgent"], object] | None = None,
        reward_metric: RewardMetric | None = None,
        extra_loss: ExtraLoss | None = None,
    ) -> "EfficientZeroAgent":
        """The agent of a run folder's newest whole save. `finish` or `train` then goes on in that folder.

        Code is never stored, so pass the same as before, and an `env_id` that imports a module. `cfg` changes settings.
        """
        code = UserCode(model, env, warmup_hook, before_evaluation, reward_metric, extra_loss).checked()
        agent = cls.__new__(cls)
        agent._resume(RunFolder(os.fspath(folder)), cfg, env_id, code)
        return agent

    def train(self, step: int = 10_000_000) -> TrainingReturn:
        """Take `step` more environment steps, or fewer if `env.stop_value` is reached."""
        return self._train_until(self.env_steps + whole_number("step", step, least=1))

    def finish(self) -> TrainingReturn:
        """Do what is left of a `train` call that was interrupted, if anything."""
        return self._train_until(self.env_steps + self.steps_left)

    def deploy(
        self,
        enable_save_replay: bool = False,
        concatenate_all_replay: bool = False,
        replay_save_path: str | os.PathLike[str] | None = None,
        seed: int | Iterable[int] | None = None,
        debug: bool = False,
        *,
        overlay: bool = False,
    ) -> EvalReturn:
        """Play one episode for each seed (default 0).

        `enable_save_replay` films each as `seed_N.mp4`, in `replay_save_path` or the run's `videos` folder, and
        `concatenate_all_replay` adds `deploy.mp4` with all of them. `overlay` draws the search beside the game,
        and so films too. `debug` logs each episode's result.
        """
        seeds, films = seed_list(0 if seed is None else seed), enable_save_replay or overlay
        if not films and (concatenate_all_replay or replay_save_path is not None):
            logger.warning("No video is saved, because enable_save_replay is off.")
        folder = None
        if films:
            folder = self._claim_folder().videos if replay_save_path is None else Path(replay_save_path).expanduser()
        result = self._evaluate(seeds, folder, concatenate_all_replay, overlay)
        if debug:
            for value, score, length in zip(seeds, result.scores, result.lengths, strict=True):
                logger.info(f"Seed {value}: score {score:.6g} in {length} steps.")
        return result

    def batch_evaluate(self, n_evaluator_episode: int | None = None) -> EvalReturn:
        """Play episodes that training has neither learnt from nor chosen the best weights by."""
        count = self._settings.env.n_evaluator_episode if n_evaluator_episode is None else n_evaluator_episode
        return self._evaluate(self._evaluator.seeds(whole_number("n_evaluator_episode", count, least=1)))

    def act(self, observation: Any, action_mask: Any = None, *, new_episode: bool = False) -> Any:
        """The search's best action, in the environment's own space.

        With frame stacking, the agent remembers the observations of earlier calls until `new_episode` is set.
        """
        return self._player.act(self._player.see(observation, action_mask, new_episode))

    def plan(self, observation: Any, action_mask: Any = None, *, new_episode: bool = False) -> Plan:
        """In place of `act`: its action, with what the search found on the way."""
        return self._player.plan(self._player.see(observation, action_mask, new_episode))[1]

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

    def make_env(self, render: bool = False) -> gymnasium.Env:
        """An environment as evaluation plays it, with action repeat and Atari's preprocessing, for use with `act`."""
        if self._envs.is_single:
            self.close()
        return make_configured_env(adapter_config(self._settings), self._code.env, render)

    @property
    def best(self) -> "EfficientZeroAgent":
        """This agent with its best-scoring weights in use, until the next `train` goes on from the latest ones."""
        self._refuse_during_training("agent.best")
        if not (self._folder.is_claimed and self._folder.best_checkpoint.exists()):
            raise CheckpointError(f"There is no best checkpoint in {self.checkpoint_save_dir} yet. Call train first.")
        best = load_checkpoint(self._folder.best_checkpoint)
        latest = self.policy.set_aside or self.policy.learn_mode.state_dict()
        self.policy.learn_mode.load_state_dict(best)
        self.policy.set_aside, self._best_step = latest, best["last_step"]
        return self

    @property
    def replay(self) -> ReplayBuffer:
        """While Ray's actors are up, a stand-in with the same methods."""
        return self._trainer.replay

    @property
    def env_steps(self) -> int:
        """Training steps so far, over all `train` calls."""
        return self._trainer.loop.collector.steps

    @property
    def steps_left(self) -> int:
        """Of a `train` call that was interrupted."""
        return max(self._trainer.loop.last_step - self.env_steps, 0)

    def use(self, middleware: Middleware, after: str = "evaluate") -> "EfficientZeroAgent":
        """Add DI-engine middleware after one of the stages: collect, push, learn, evaluate, save or log."""
        self._trainer.pipeline.use(middleware, after)
        return self

    def interrupt(self) -> None:
        """Have a running `train` call save and return soon. For signal handlers, threads and middleware."""
        self._trainer.stop.is_asked = True

    def close(self) -> None:
        """Close the training environments and end any Ray actors, which otherwise stay for the next `train`."""
        self._trainer.loop.close()
        self._envs.close()

    def _train_until(self, last_step: int) -> TrainingReturn:
        self._refuse_edited_cfg()
        self._refuse_during_training("agent.train")
        self._claim_folder()
        trainer = self._trainer
        given = self._code.given() + ["middleware"] * any(trainer.pipeline.middleware.values())
        for name in sorted({"before_evaluation", "middleware"} & set(trainer.given) - set(given)):
            logger.warning(f"This run had {name} before it was resumed, and goes on without.")
        trainer.given = given
        if not self.env_steps:
            sharing_one = ["Training and evaluation take turns with one environment."] * self._envs.is_single
            choices = [*choices_made(self._settings, self._description), *sharing_one]
            logger.info(" ".join([f"Training in {self.exp_name} {self.policy.describe()}.", *choices]))
        if self.policy.set_aside:
            self.policy.learn_mode.load_state_dict(self.policy.set_aside)
        return trainer.train_until(last_step)

    def _evaluate(
        self, seeds: list[int], video_folder: Path | None = None, join: bool = False, overlay: bool = False
    ) -> EvalReturn:
        self._refuse_edited_cfg()
        evaluator = self._evaluator
        with self._evaluating, evaluator.isolated(seeds), contextlib.closing(evaluator):
            self._trainer.loop.collector.free_only_env()
            self._before_evaluation()
            if video_folder is None:
                return evaluator.score(evaluator.play(seeds))
            decide = self._player.plan if overlay else lambda seen: (self.policy.search(seen).action[0], None)
            return evaluator.score(*film_episodes(self._envs, decide, seeds, video_folder, join))

    def _checkpoint(self) -> dict[str, Any]:
        self._refuse_edited_cfg()
        needs = ["env_id"] * (":" in (self._settings.env.env_id or ""))
        needs += [name for name in self._code.given() if name in ("env", "model")]
        steps = self._earlier_steps + (self._best_step if self.policy.set_aside else self.env_steps)
        state = {"settings": plain(self._settings.model_dump()), "needs": needs, "last_step": steps}
        return self.policy.learn_mode.state_dict() | state

    def _to_share(self, seeds: int | Iterable[int], video: bool) -> sharing.Shared:
        return sharing.Shared(self._checkpoint(), self._evaluate, seed_list(seeds), video)
