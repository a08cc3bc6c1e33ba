"""The front door: `EfficientZeroAgent`."""

import contextlib
import os
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import torch

from lzero_ext.config.arguments import whole_number
from lzero_ext.config.nested import flatten, plain
from lzero_ext.config.presets import tuned_env_ids
from lzero_ext.config.resolve import ConfigSource, resolve_settings, with_values
from lzero_ext.di_engine import create_policy
from lzero_ext.engine.collector import Collector
from lzero_ext.engine.compiling import compile_settings, describe_spaces, read_spaces, settings_of_model
from lzero_ext.engine.evaluator import Evaluator, RewardMetric
from lzero_ext.engine.isolation import Isolation, Stream, generator
from lzero_ext.engine.pipeline import Middleware
from lzero_ext.engine.policy import EfficientZeroPolicy
from lzero_ext.engine.trainer import Trainer
from lzero_ext.engine.warm_up import WarmUp, WarmUpHook
from lzero_ext.envs.adapter import GymnasiumAdapter, adapter_config
from lzero_ext.envs.codecs import FrameStack
from lzero_ext.envs.making import EnvFunction, make_configured_env
from lzero_ext.envs.pool import Observations
from lzero_ext.errors import CheckpointError, ConfigError
from lzero_ext.messages import logger
from lzero_ext.replay import ReplayBuffer
from lzero_ext.report.recording import film_episodes, filmable_env
from lzero_ext.runs.checkpoint import CheckpointSource, architecture_settings, load_checkpoint
from lzero_ext.runs.folder import RunFolder
from lzero_ext.runs.results import EvalReturn, TrainingReturn

__all__ = ["EfficientZeroAgent", "EvalReturn", "TrainingReturn"]


class EfficientZeroAgent:
    """Trains, evaluates and deploys EfficientZero in one environment.

    Args:
        env_id: A Gymnasium id. With `env`, it only names the run and picks the preset.
        seed: Seeds everything. It overrides the config's; the default is 0.
        exp_name: The run folder. If it already holds files, the run gets a suffix.
        model: Your own network; `lzero_ext.model.Model` says what it needs.
        cfg: Settings to merge over the preset: a dict, or the path of a YAML, JSON or TOML file.
        policy_state_dict: A checkpoint to start from: a dict, a file, or a run folder.
        env: A function that makes a Gymnasium, gym or DI-engine environment.
        warmup_hook: Gets all the random warm-up's `Transitions`, and returns those to store.
        before_evaluation: Called with the agent before every evaluation.
        reward_metric: Scores an evaluation `Episode`, in place of its return.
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
    ) -> None:
        hooks = {"warmup_hook": warmup_hook, "before_evaluation": before_evaluation, "reward_metric": reward_metric}
        for name, hook in hooks.items():
            if hook is not None and not callable(hook):
                raise ConfigError(f"{name} must be a function, not {hook!r}.")
        checkpoint = None if policy_state_dict is None else load_checkpoint(policy_state_dict)
        stored = architecture_settings(checkpoint or {}) | settings_of_model(model)
        arguments = {"env.env_id": env_id, "seed": seed, "exp_name": exp_name}
        owned = {"own_model": model is not None, "own_env": env is not None}
        settings = resolve_settings(cfg, arguments, stored, report_idle=False, **owned)

        with Isolation(generator(settings.seed, Stream.WEIGHTS)).active():
            with contextlib.closing(GymnasiumAdapter(adapter_config(settings), env)) as sample:
                # Again, now that the spaces are known, since they choose presets too.
                settings = resolve_settings(cfg, arguments | read_spaces(settings, sample), stored, **owned)
            self.cfg = compile_settings(settings)
            self.policy: EfficientZeroPolicy = create_policy(self.cfg.policy, model=model, seed=settings.seed)
        if checkpoint:
            self.policy.learn_mode.load_state_dict(checkpoint)
        self.replay = ReplayBuffer(settings, sample.observations.dtype)
        warm_up = WarmUp(settings.policy, warmup_hook)

        # Everything has been checked, so files may now be written.
        self._folder = RunFolder.create(settings)
        self.seed, self.exp_name = settings.seed, self._folder.name
        self.cfg.exp_name, self.cfg.policy.device = self.exp_name, self.policy.network.device.type
        self.checkpoint_save_dir = os.path.join(self.exp_name, "ckpt")
        self._settings = settings = with_values(settings, {"exp_name": self.exp_name})
        self._env, self._observations, self._actions = env, sample.observations, sample.actions
        self._choices_made = describe_spaces(settings, sample)
        self._acting_stack = FrameStack(settings.policy.model.frame_stack_num)
        self._collector = Collector(settings, env)
        self._evaluator = Evaluator(settings, env, self.policy, reward_metric)
        agent = weakref.ref(self)  # no cycle, so that dropping the agent ends its worker processes at once
        self._before_evaluation = lambda: before_evaluation and before_evaluation(agent())  # type: ignore[arg-type]
        parts = self.policy, self.replay, self._collector, self._evaluator, warm_up
        self._trainer = Trainer(settings, self._folder, *parts, self._before_evaluation)
        self._cfg_as_built = flatten(plain(self.cfg))
        weakref.finalize(self, self._collector.close)

    def train(self, step: int = 10_000_000) -> TrainingReturn:
        """Take `step` more environment steps, or fewer if `env.stop_value` is reached."""
        step = whole_number("step", step, least=1)
        self._refuse_edited_cfg()
        self._refuse_during_training("train")
        if not self.env_steps:
            logger.info(" ".join([f"Training in {self.exp_name} {self.policy.describe()}.", *self._choices_made]))
        return self._trainer.train(step)

    def deploy(
        self,
        enable_save_replay: bool = False,
        concatenate_all_replay: bool = False,
        replay_save_path: str | os.PathLike[str] | None = None,
        seed: int | Iterable[int] | None = None,
        debug: bool = False,
    ) -> EvalReturn:
        """Play one episode for each seed (default 0).

        `enable_save_replay` films each as `seed_N.mp4`, in `replay_save_path` or the run's `videos` folder, and
        `concatenate_all_replay` adds `deploy.mp4` with all of them. `debug` logs each episode's result.
        """
        given = [0] if seed is None else list(seed) if isinstance(seed, Iterable) else [seed]
        seeds = [whole_number("seed", value, least=0) for value in given]
        if not seeds:
            raise ConfigError("seed is an empty list. Give at least one.")
        if not enable_save_replay and (concatenate_all_replay or replay_save_path is not None):
            logger.warning("No video is saved, because enable_save_replay is off.")
        folder = self._folder.videos if replay_save_path is None else Path(replay_save_path).expanduser()
        result = self._evaluate(seeds, folder if enable_save_replay else None, concatenate_all_replay)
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
        try:
            encoded, legal = self._observations.encode(observation), self._actions.legal(observation, action_mask)
        except ValueError as error:
            raise ConfigError(f"Cannot act: {error}.") from None
        stacked = self._acting_stack.add(encoded, new_episode)
        return self._actions.decode(self._evaluator.choose(Observations(stacked[None], legal[None]))[0])

    def make_env(self, render: bool = False) -> gymnasium.Env:
        """An environment as evaluation plays it, with action repeat and Atari's preprocessing, for use with `act`."""
        return make_configured_env(adapter_config(self._settings), self._env, render)

    @property
    def best(self) -> "EfficientZeroAgent":
        """This agent with its best-scoring weights in use, until the next `train` goes on from the latest ones."""
        self._refuse_during_training("best")
        if not self._folder.best_checkpoint.exists():
            raise CheckpointError(f"There is no best checkpoint in {self.checkpoint_save_dir} yet. Call train first.")
        self.policy.use_for_now(load_checkpoint(self._folder.best_checkpoint))
        return self

    @property
    def env_steps(self) -> int:
        """Training steps so far, over all `train` calls."""
        return self._collector.steps

    def use(self, middleware: Middleware, after: str = "evaluate") -> "EfficientZeroAgent":
        """Add DI-engine middleware after one of the stages: collect, push, learn, evaluate, save or log."""
        self._trainer.pipeline.use(middleware, after)
        return self

    def close(self) -> None:
        """Close the training environments, which otherwise stay open for the next `train`."""
        self._collector.close()

    def _evaluate(self, seeds: list[int], video_folder: Path | None = None, join: bool = False) -> EvalReturn:
        self._refuse_edited_cfg()
        evaluator = self._evaluator
        with evaluator.isolated(seeds), contextlib.closing(evaluator):
            self._before_evaluation()
            if video_folder is None:
                return evaluator.score(evaluator.play(seeds))
            with filmable_env(self._settings, self._env) as adapter:
                return evaluator.score(*film_episodes(adapter, evaluator.choose, seeds, video_folder, join))

    def _refuse_during_training(self, name: str) -> None:
        if self._trainer.pipeline.is_running:
            raise ConfigError(f"agent.{name} would change the weights in mid-training. Use it after train returns.")

    def _refuse_edited_cfg(self) -> None:
        now = flatten(plain(self.cfg))
        if edited := [key for key in now if now[key] != self._cfg_as_built.get(key)]:
            raise ConfigError(
                f"agent.cfg.{edited[0]} was changed, but settings are fixed once an agent is built. Make a new agent "
                "with cfg=agent.cfg and policy_state_dict=agent.policy.learn_mode.state_dict()."
            )
