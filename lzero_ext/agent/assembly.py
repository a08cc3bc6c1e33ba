"""Puts an agent's parts together: for a new run, from a save, or as a copy."""

import copy
import os
import threading
import weakref
from collections.abc import Mapping
from functools import partial
from typing import Any

from lzero_ext.agent.opponents import EarlierSelf, as_opponent
from lzero_ext.agent.player import Player
from lzero_ext.agent.user_code import UserCode, fit_model, settings_of_model
from lzero_ext.algorithm.collector import Collector
from lzero_ext.algorithm.evaluator import Evaluator
from lzero_ext.algorithm.loop import Loop
from lzero_ext.algorithm.randomness import Isolation, Stream, generator
from lzero_ext.algorithm.warm_up import WarmUp
from lzero_ext.config.nested import flatten, plain
from lzero_ext.config.resolve import Config, ConfigSource
from lzero_ext.config.settings import Settings
from lzero_ext.engine.config import ding_config
from lzero_ext.engine.policy import EfficientZeroPolicy
from lzero_ext.envs.atari import human_normalised
from lzero_ext.envs.description import EnvDescription, history_for
from lzero_ext.envs.rule_parts import rule_parts
from lzero_ext.envs.source import EnvSource
from lzero_ext.envs.space_records import record_spaces, spaces_to_play_without
from lzero_ext.envs.spaces import read_spaces
from lzero_ext.errors import ConfigError
from lzero_ext.integrations.lightzero.attributes import agent_attributes
from lzero_ext.integrations.ray import ray_loop, require_ray
from lzero_ext.replay.replay_buffer import ReplayBuffer
from lzero_ext.run.checkpoint import acting_settings
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.resuming import check_warm_start, resumed_settings
from lzero_ext.run.saves import Saves
from lzero_ext.run.trainer import Trainer


class Assembly:
    _best_step = 0  # where in the run the weights of `best` are from
    _earlier_steps = 0  # those that the weights had been trained for when this run began

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """It goes on as this one would, in a folder and in environments of its own."""
        self._refuse_during_training("a copy")
        other, code = object.__new__(type(self)), self._code._replace(model=copy.deepcopy(self._code.model, memo))
        other._build(self._settings, self._envs.fresh(), self._description, code)
        replay = self._trainer.replay.copy()
        other._connect(self._settings, RunFolder.planned(self._settings), replay)
        other._trainer.take_over(self._trainer)
        other.policy.set_aside = self.policy.set_aside
        other._best_step, other._earlier_steps = self._best_step, self._earlier_steps
        other._player.continue_from(self._player)
        return other

    def __copy__(self) -> Any:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __reduce__(self) -> Any:
        raise ConfigError(
            "An agent cannot be pickled, since it holds compiled code and open environments. Write it with "
            "save_pretrained, and load it with from_pretrained where it is needed."
        )

    def _start(
        self,
        arguments: dict[str, Any],
        cfg: ConfigSource,
        stored: dict[str, Any],
        checkpoint: Mapping[str, Any] | None,
        code: UserCode,
        data: ReplayBuffer | None = None,
        spaces: Any = None,
    ) -> None:
        """Begin a new run, with no file written yet. The first three are `Config`'s."""
        own_model, own_env = code.model is not None, code.env is not None
        if own_model and checkpoint and not any(str(name).startswith("q_heads.") for name in checkpoint["model"]):
            stored = stored | {"policy.model.num_q_heads": 0}  # bare weights do not say so
        fit_model(code.model, stored.get("policy.model.num_q_heads"))
        stored = stored | settings_of_model(code.model)
        config = Config(cfg, arguments, stored, own_model, own_env, acting_settings(checkpoint or {}))
        envs = EnvSource(config.settings(), code.env, code.eval_env, spaces, code.is_legal)
        description = envs.describe(checkpoint)
        envs.settings = settings = config.settings(read_spaces(envs.settings, description), report_idle=True)
        self._build(settings, envs, description, code)
        if checkpoint:
            self.policy.learn_mode.load_state_dict(checkpoint)
            self._earlier_steps = checkpoint.get("last_step", 0)
        replay = ReplayBuffer(settings, description.observations.dtype)
        self._connect(settings, RunFolder.planned(settings), replay)
        if data is not None:
            check_warm_start(data, replay)
            self._trainer.start_with(data)

    def _resume(self, run: RunFolder, cfg: ConfigSource, env_id: str | None, code: UserCode) -> None:
        saves = Saves(run)
        settings, replay, state = saves.read(lambda saved: resumed_settings(saved, cfg, env_id, code.given()))
        checkpoint = state["policy"]["checkpoint"] if "policy" in state else state
        spaces = None if code.env or settings.env.env_id else spaces_to_play_without(checkpoint)
        envs = EnvSource(settings, code.env, code.eval_env, spaces, code.is_legal)
        read_spaces(settings, description := envs.describe(checkpoint))  # refuses another environment
        self._build(settings, envs, description, code)
        self._connect(
            settings, run, ReplayBuffer(settings, description.observations.dtype) if replay is None else replay
        )
        self._trainer.resume(saves, state)

    def _build(self, settings: Settings, envs: EnvSource, description: EnvDescription, code: UserCode) -> None:
        """Make the parts that need no run folder."""
        # The presets that follow from the spaces may have changed the stack.
        history = history_for(settings.policy.model.model_dump(), description.observations, description.actions)
        description = description._replace(history=history)
        fit_model(code.model, settings.policy.model.num_q_heads)
        if description.players == 2 and code.model is not None and not getattr(code.model, "turn_head", None):
            raise ConfigError("For a game, model= must be a StateModel that was built with ModelSettings(players=2).")
        if settings.ray.address:
            require_ray(settings.ray)
        with Isolation(generator(settings.seed, Stream.WEIGHTS)).active():
            self.cfg = ding_config(settings)
            self.policy = EfficientZeroPolicy(
                self.cfg.policy, code.model, None, settings.seed, settings.policy, code.extra_loss, code.targets
            )
        self.policy.spaces, self.policy.spaces_may_differ = (
            record_spaces(description) | {"stand_alone": bool(envs.spaces)},
            settings.env.allow_changed_spaces,
        )
        self.policy.parts = rule_parts(description.observations)
        self._code, self._envs, self._description = code, envs, description
        self._player = Player(self.policy, description, action_repeat=settings.env.action_repeat)
        self._evaluating = threading.RLock()

    def _connect(self, settings: Settings, folder: RunFolder, replay: ReplayBuffer) -> None:
        """Make the parts that work in the run folder."""
        self._folder, self._settings, self.seed, code = folder, settings, settings.seed, self._code
        self.cfg.policy.device, replay.spaces = self.policy.network.device.type, self.policy.spaces
        self._name_folder()
        attributes = agent_attributes(self.cfg, settings, code.env)
        self.origin_cfg, self.env_fn, self.collector_env_cfg, self.evaluator_env_cfg = attributes

        is_self = isinstance(code.opponent, str) and code.opponent == "self"
        if code.opponent is not None and (self._description.players == 1 or (is_self and settings.ray.address)):
            raise ConfigError('opponent= is for games of two players, and "self" cannot be used on Ray. Leave it out.')
        self._envs.opponent = (
            EarlierSelf(self.policy, self._description, folder) if is_self else as_opponent(code.opponent)
        )
        normalised = partial(human_normalised, settings.env.env_id)
        self._evaluator = Evaluator(settings, self.policy, self._envs, code.reward_metric, normalised)
        agent = weakref.ref(self)  # no cycle, so that dropping the agent ends its worker processes at once
        self._before_evaluation = lambda: code.before_evaluation and code.before_evaluation(agent())
        kind = (
            ray_loop((code.env, code.eval_env, self._envs.opponent, code.is_legal), code.model)
            if settings.ray.address
            else Loop
        )
        parts = replay, Collector(settings, self.policy, self._envs), WarmUp(settings.policy, code.warmup_hook)
        make_loop = partial(kind, settings, self.policy, *parts)
        self._trainer = Trainer(settings, folder, self._evaluator, self._before_evaluation, make_loop)
        if is_self:
            self._trainer.rate_against_best()
        weakref.finalize(self, self._envs.close)
        weakref.finalize(self, self._trainer.loop.close, keep_replay=False)

    def _claim_folder(self) -> RunFolder:
        """Before anything is written there."""
        if not self._folder.is_claimed:
            self._folder.claim(self._settings)
            self._name_folder()
        return self._folder

    def _name_folder(self) -> None:
        self.exp_name = self.cfg.exp_name = self._folder.name
        self.checkpoint_save_dir = os.path.join(self.exp_name, "ckpt")
        self._cfg_as_built = flatten(plain(self.cfg))

    def _refuse_during_training(self, name: str) -> None:
        if self._trainer.pipeline.is_running:
            raise ConfigError(f"The weights are changing in mid-training, so {name} must wait until train returns.")

    def _refuse_edited_cfg(self) -> None:
        now = flatten(plain(self.cfg))
        if edited := [key for key in now if now[key] != self._cfg_as_built.get(key)]:
            raise ConfigError(
                f"agent.cfg.{edited[0]} was changed, but settings are fixed once an agent is built. Make a new agent "
                "with cfg=agent.cfg and policy_state_dict=agent.policy.learn_mode.state_dict()."
            )
