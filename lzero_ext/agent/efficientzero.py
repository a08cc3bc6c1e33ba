"""The front door: `EfficientZeroAgent`."""

import os
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import gymnasium
import torch

from lzero_ext.agent.shipping import Shipping
from lzero_ext.agent.user_code import UserCode
from lzero_ext.algorithm.evaluator import RewardMetric
from lzero_ext.algorithm.own_loss import ExtraLoss, OwnTargets
from lzero_ext.algorithm.warm_up import WarmUpHook
from lzero_ext.config.arguments import whole_number
from lzero_ext.config.presets import BUDGETS
from lzero_ext.config.resolve import ConfigSource
from lzero_ext.engine.pipeline import Middleware
from lzero_ext.envs.legality import IsLegal
from lzero_ext.envs.making import EnvFunction
from lzero_ext.envs.space_records import spaces_to_play_without
from lzero_ext.envs.spaces import choices_made
from lzero_ext.errors import CheckpointError, ConfigError
from lzero_ext.integrations.hub.loading import load_agent, load_weights
from lzero_ext.integrations.lightzero.model.weights import is_lightzero_checkpoint, settings_of_weights
from lzero_ext.logs.account import LogAccount
from lzero_ext.logs.options import Options
from lzero_ext.logs.records import Earlier, Logs
from lzero_ext.messages import logger
from lzero_ext.replay.replay_buffer import ReplayBuffer
from lzero_ext.run.checkpoint import CheckpointSource, architecture_settings, load_checkpoint
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.log_intake import room_for_logs
from lzero_ext.run.resuming import require_same_hooks, without_hooks
from lzero_ext.run.summary import TrainingReturn


class EfficientZeroAgent(Shipping):
    """Trains, evaluates and deploys EfficientZero in one environment.

    Args:
        env_id: A Gymnasium id. With `env`, it only names the run and picks the preset.
        seed: Seeds everything. It overrides the config's; the default is 0.
        exp_name: The run folder. If it already holds files, the run gets a suffix.
        model: Your own network; `lzero_ext.model.Model` says what it needs.
        cfg: Settings to merge over the preset: a dict, or the path of a YAML, JSON or TOML file.
        policy_state_dict: A checkpoint to start from: a dict, a file, a run folder or a saved agent.
        env: A function that makes a Gymnasium, gym or DI-engine environment, or a PettingZoo game.
        warmup_hook: Gets all the random warm-up's `Transitions`, and returns those to store.
        before_evaluation: Called with the agent before every evaluation.
        reward_metric: Scores an evaluation `Episode`, in place of its return.
        replay: Data to start with: a buffer, a folder that one was saved to, or a run folder.
        extra_loss: Gets each update's `Unroll`, and returns a scalar that is added to the loss and logged.
        targets: Gets each update's steps, their values and the usual targets, and returns those to replace, by name.
        eval_env: A function or an id for the environment to evaluate in, if that is another.
        opponent: In a game, whom evaluation plays: "random", "self" (the best so far), a function or an agent.
        is_legal: Says whether an action may be taken, from an observation and that action.
        observation_space, action_space: In place of an environment, for an agent that only learns from logs.
    """

    supported_env_list: ClassVar[list[str]] = list(BUDGETS)  # those with a default budget; any other works too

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
        targets: OwnTargets | None = None,
        eval_env: EnvFunction | str | None = None,
        opponent: Any = None,
        is_legal: IsLegal | None = None,
        observation_space: gymnasium.Space | None = None,
        action_space: gymnasium.Space | None = None,
    ) -> None:
        code = UserCode(
            model, env, warmup_hook, before_evaluation, reward_metric, extra_loss, eval_env, opponent, targets, is_legal
        ).checked()
        if not isinstance(env_id, str | None):
            raise ConfigError(
                f"The first argument is a Gymnasium id, not a {type(env_id).__name__}. For an environment of your own, "
                "pass a function that makes it: env=lambda: MyEnv()."
            )
        spaces = None if observation_space is None and action_space is None else (observation_space, action_space)
        if spaces and (env_id or env or not all(isinstance(space, gymnasium.Space) for space in spaces)):
            raise ConfigError("Give both observation_space and action_space, as Gymnasium's, or else an environment.")
        checkpoint = None if policy_state_dict is None else load_weights(policy_state_dict)
        stored = architecture_settings(checkpoint or {})
        if checkpoint and model is None and is_lightzero_checkpoint(checkpoint):
            stored = settings_of_weights(checkpoint["model"])
        data = ReplayBuffer.load(replay) if isinstance(replay, str | os.PathLike) else replay
        self._start(
            {"env.env_id": env_id, "seed": seed, "exp_name": exp_name}, cfg, stored, checkpoint, code, data, spaces
        )
        self._claim_folder()

    @classmethod
    def _without_folder(cls, arguments: dict[str, Any], cfg: ConfigSource, spaces: Any) -> "EfficientZeroAgent":
        """For the command `fit`, which leaves nothing behind when it only checks the logs, or refuses them."""
        agent = cls.__new__(cls)
        agent._start(arguments, cfg, {}, None, UserCode(None, None).checked(), spaces=spaces)
        return agent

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
        targets: OwnTargets | None = None,
        eval_env: EnvFunction | str | None = None,
        opponent: Any = None,
        is_legal: IsLegal | None = None,
    ) -> "EfficientZeroAgent":
        """An agent with the settings that it was trained with, from the Hub, a saved folder, a run or a checkpoint.

        They may be ours or LightZero's, and nothing in them is run. `cfg` changes settings, and `env_id` the
        environment. `revision`, `token` and the three about the cache are as in `huggingface_hub`. No run folder is
        made until the agent trains or films.
        """
        options = {"cache_dir": cache_dir, "local_files_only": local_files_only, "force_download": force_download}
        code = UserCode(model, env, extra_loss=extra_loss, eval_env=eval_env, opponent=opponent, targets=targets)
        code = code._replace(is_legal=is_legal).checked()
        found = load_agent(source, revision=revision, token=token, **options)
        cfg, stored = found.settings_for(cfg, env_id, code.given())
        agent = cls.__new__(cls)
        arguments, spaces = {"env.env_id": env_id, "seed": seed, "exp_name": exp_name}, None
        if not (env_id or env or cfg.get("env.env_id")):
            spaces = spaces_to_play_without(found.checkpoint)
        agent._start(arguments, cfg, stored, found.checkpoint, code, spaces=spaces)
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
        targets: OwnTargets | None = None,
        eval_env: EnvFunction | str | None = None,
        opponent: Any = None,
        is_legal: IsLegal | None = None,
        without: str | Iterable[str] = (),
    ) -> "EfficientZeroAgent":
        """The agent of a run folder's newest whole save. `finish` or `train` then goes on in that folder.

        Code is never stored, so pass the same as before, and an `env_id` that imports a module. `cfg` changes settings.
        `without` names what the run had and is to go on without: "middleware", "before_evaluation" or both.
        """
        code = UserCode(
            model, env, warmup_hook, before_evaluation, reward_metric, extra_loss, eval_env, opponent, targets, is_legal
        ).checked()
        agent = cls.__new__(cls)
        agent._resume(RunFolder(os.fspath(folder)), cfg, env_id, code)
        agent._trainer.given = without_hooks(agent._trainer.given, without)
        return agent

    def train(self, step: int = 10_000_000) -> TrainingReturn:
        """Take `step` more environment steps, or fewer if `env.stop_value` is reached."""
        if self._envs.spaces:
            self._envs.open(1, is_train=True)  # says what is missing
        return self._train_until(self.env_steps + whole_number("step", step, least=1))

    def fit(self, episodes: Any, updates: int | None = None, **reading: Any) -> TrainingReturn:
        """Learn from logs, with no environment step. It evaluates only if there is an `eval_env`.

        The same logs again are not stored twice, so that call only makes more updates.

        Args:
            episodes: Dicts of `observations` (T + 1), `actions`, `rewards`, `terminated` and optionally `action_masks`
                (T + 1); or a Minari dataset; or CSV or Parquet files, or DataFrames, with one row for each step.
            updates: By default, enough to sample each step about 30 times.
            reading: `columns` maps roles to your names. `decimal`, `date_format`, `gaps`, `one_run`, `time_limit`,
                `outliers` and `repeats` each settle a doubt, and a refusal shows the one that it needs.
        """
        self._refuse_during_training("agent.fit")
        count = None if updates is None else whole_number("updates", updates, least=1)
        logs = self._read_logs(episodes, reading)
        logger.info(str(logs.account))
        return self._train_until(self.env_steps, (logs, count))

    def check_logs(self, episodes: Any, **reading: Any) -> LogAccount:
        """What `fit` would make of each row and column, or its refusal of them. Nothing is stored."""
        logs = self._read_logs(episodes, reading)
        self._trainer.intake.capacity_for(logs, self._trainer.loop)
        return logs.account

    def finish(self) -> TrainingReturn:
        """Do what is left of a `train` or `fit` call that was interrupted, if anything."""
        return self._train_until(self.env_steps + self.steps_left)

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

    def _read_logs(self, episodes: Any, reading: dict[str, Any]) -> Logs:
        from lzero_ext.logs.reading import read_logs  # with pandas, which is slow to import

        policy, earlier = self._settings.policy, Earlier(self.policy.columns or {}, self.replay.transitions())
        if policy.model.players == 2:
            raise ConfigError("fit is for logs of one player. A game of two is learnt with train.")
        return read_logs(
            episodes, Options.of(reading), self._description, room_for_logs(policy.replay_buffer_size), earlier
        )

    def _train_until(self, last_step: int, logs: tuple[Logs, int | None] | None = None) -> TrainingReturn:
        self._refuse_edited_cfg()
        self._refuse_during_training("agent.train")
        trainer = self._trainer
        given = self._code.given() + trainer.pipeline.users_middleware()
        require_same_hooks(trainer.given, given)
        if self.policy.set_aside:
            self.policy.learn_mode.load_state_dict(self.policy.set_aside)
        if logs:
            trainer.intake.take(*logs, trainer.loop)
        self._claim_folder()
        trainer.given = given
        if not (self.env_steps or self.policy.learner.updates):
            sharing_one = ["Training and evaluation take turns with one environment."] * self._envs.is_single
            discount = f"The discount is {self._settings.policy.discount_factor:g}."
            choices = [discount, *choices_made(self._settings, self._description, "model" in given), *sharing_one]
            logger.info(" ".join([f"Training in {self.exp_name} {self.policy.describe()}.", *choices]))
        return trainer.train_until(last_step)
