"""Where one agent's environments come from: new ones for each use, or a single instance that all uses share."""

import contextlib
import sys
import threading
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

from gymnasium.vector import VectorEnv

from lzero_ext.algorithm.randomness import Isolation, Stream, generator
from lzero_ext.config.env_arguments import as_given
from lzero_ext.config.presets import suite_of
from lzero_ext.config.settings import Settings
from lzero_ext.envs.adapter import adapter_config
from lzero_ext.envs.description import Check, EnvDescription, describe_spaces
from lzero_ext.envs.game import Opponent
from lzero_ext.envs.making import EnvFunction, call_env_function, import_suite, registration_of
from lzero_ext.envs.managed import Blueprint
from lzero_ext.envs.pool import EnvPool
from lzero_ext.envs.space_records import changes_between, record_spaces, require_same_spaces, was_trained_on
from lzero_ext.envs.spaces import default_evaluation_limit, require_learnable, running_statistics_fault
from lzero_ext.envs.vector import VectorPool
from lzero_ext.errors import ConfigError, EnvError


class EnvSource:
    """`spaces` are the observation's and the action's, for an agent that has no environment to train in."""

    def __init__(
        self,
        settings: Settings,
        function: EnvFunction | None,
        eval_function: EnvFunction | None = None,
        spaces: Any = None,
    ) -> None:
        self.settings, self._function, self._eval_function, self.spaces = settings, function, eval_function, spaces
        self.opponent: Opponent | None = None
        self._in_use: set[int] = set()
        self._only: EnvPool | None = None
        self._vector: VectorEnv | None = None  # the one that was described, until training takes it
        self._trained_in: VectorEnv | None = None
        self._taken: list[VectorEnv | None] = []  # by the sources that this one came from
        self._is_vector: dict[int, bool] = {}  # by the id of the function
        self._expected: EnvDescription | None = None
        self._keeps_declared_spaces = False

    @property
    def is_single(self) -> bool:
        env = self.settings.env
        is_atari = not self._function and suite_of(env.env_id) == "atari" and env.atari.preprocess
        evaluates_elsewhere = self._eval_function or env.eval_kwargs or is_atari or self.settings.ray.address
        has_opponent = self.settings.policy.model.players == 2
        is_asked = env.collector_env_num == env.evaluator_env_num == 1
        return is_asked and not (evaluates_elsewhere or has_opponent or self.spaces or any(self._is_vector.values()))

    @property
    def may_be_a_rig(self) -> bool:
        env = self.settings.env
        evaluates_elsewhere = bool(self._eval_function or env.eval_kwargs)
        return self.is_single or (env.collector_env_num == 1 and evaluates_elsewhere)

    @property
    def can_evaluate(self) -> bool:
        return bool(self._eval_function or not self.spaces)

    def describe(self, checkpoint: Mapping[str, Any] | None = None) -> EnvDescription:
        """From an environment that is made for the purpose. A single instance, or a VectorEnv, stays open.

        `checkpoint` is that of an agent which is being loaded.
        """
        with Isolation(generator(self.settings.seed, Stream.WEIGHTS)).active():
            description = (
                describe_spaces(adapter_config(self.settings), *self.spaces) if self.spaces else self._probe(checkpoint)
            )
        if description.players == 2:  # training and evaluation each have their own
            self.close()
        try:
            require_learnable(self.settings, description, checkpoint)
        except ConfigError:
            self.close()
            raise
        self._expected = description
        return description

    @property
    def has_eval_env(self) -> bool:
        return self._eval_function is not None

    def fresh(self, eval_function: EnvFunction | None = None) -> "EnvSource":
        """Another with nothing open, which may evaluate elsewhere."""
        other = EnvSource(self.settings, self._function, eval_function or self._eval_function, self.spaces)
        other._expected, other.opponent = self._expected, self.opponent
        other._keeps_declared_spaces = self._keeps_declared_spaces
        other._taken = [*self._taken, self._trained_in]
        return other

    def open(self, count: int, is_train: bool, films: bool = False, raw: bool = False) -> Any:
        """A VectorEnv has as many environments as it likes."""
        self._report_idle_timeouts()
        env, function = self.settings.env, self._function if is_train else self._eval_function or self._function
        if self.spaces and not function:
            raise ConfigError(
                "This agent has only spaces, and no environment to play in. Give one as env= or env_id= to "
                "from_pretrained or resume, or for evaluation alone, as eval_env=."
            )
        if self.is_single:
            if not (self._only and self._only.is_open):
                self._only = self._new_pool(function, 1, is_train=False)
            limit = env.collect_max_episode_steps if is_train else env.eval_max_episode_steps
            return self._only.lent(limit, films, raw, self._check(is_train))
        if is_train and self._vector:
            made, self._vector = self._vector, None
        else:
            made = self._first_of(function, is_train, films)
        pool: EnvPool | VectorPool
        if isinstance(made, VectorEnv):
            pool = VectorPool(made, adapter_config(self.settings, is_train), self._check(is_train), films, raw)
        else:
            pool = self._new_pool(made, count, is_train, films, raw)
        if not is_train and self._expected and env.eval_max_episode_steps == default_evaluation_limit(self._expected):
            pool.cut_at(max(env.eval_max_episode_steps or 0, pool.description.time_limit or 0))  # its own may be longer
        return pool

    def close(self) -> None:
        for held in (self._only, self._vector):
            if held is not None:
                held.close()
        self._only = self._vector = None

    def _probe(self, checkpoint: Mapping[str, Any] | None) -> EnvDescription:
        """After a reset, which may change the spaces. A rig is not moved for that, nor what a loaded agent fits."""
        pool: EnvPool | VectorPool
        if isinstance(made := self._first_of(self._function, is_train=True), VectorEnv):
            self._vector, pool = made, VectorPool(made, adapter_config(self.settings), self._check(True))
        else:
            pool = self._new_pool(made, 1, is_train=False, is_probe=True)
            self._only = pool if self.is_single else None
        self._keeps_declared_spaces = was_trained_on(checkpoint, pool.description)
        if not (self.may_be_a_rig or self._keeps_declared_spaces):
            with contextlib.suppress(EnvError):  # the first episode will report it
                pool.reset({0: 0})
        if not (self._only or self._vector):
            pool.close()
        return pool.description._replace(starts_masked=not pool.current.legal.all())

    def _first_of(self, function: EnvFunction | None, is_train: bool, films: bool = False) -> Any:
        """The VectorEnv that it makes, or else a function whose first result is the environment that it has made."""
        in_workers = self.settings.env.manager.type == "subprocess" or self.settings.ray.address
        if function is None or in_workers or self._is_vector.get(id(function)) is False:
            return function
        made = [call_env_function(function, as_given(adapter_config(self.settings, is_train)["kwargs"]), films)]
        self._is_vector[id(function)] = isinstance(made[0], VectorEnv)
        if not self._is_vector[id(function)]:
            return lambda **kwargs: made.pop() if made else function(**kwargs)
        if any(made[0].unwrapped is other for other in (*self._taken, None if is_train else self._trained_in)):
            raise ConfigError("env= returned the same VectorEnv twice. Make a new one in each call, or pass eval_env=.")
        self._trained_in = made[0].unwrapped if is_train else self._trained_in
        return made[0]

    def _new_pool(
        self,
        function: Any,
        count: int,
        is_train: bool,
        films: bool = False,
        raw: bool = False,
        is_probe: bool = False,
    ) -> EnvPool:
        env, cfg = self.settings.env, adapter_config(self.settings, is_train)
        if not function:
            import_suite(env.env_id)  # once, rather than in each worker
        sends_info = not is_train and (env.manager.type == "subprocess" or bool(self.settings.ray.address))
        cfg |= {"kwargs": env.kwargs, "surveys": True} if is_probe else {}
        cfg |= {"opponent": self.opponent, "keeps_declared_spaces": self._keeps_declared_spaces}
        blueprint = Blueprint(cfg, function, registration_of(env.env_id), films, sends_info, self._in_use)
        return EnvPool(env.manager, blueprint, count, raw, self._check(is_train))

    def _check(self, is_train: bool) -> Check:
        env = self.settings.env
        if not is_train and (self._eval_function or env.eval_kwargs):
            return partial(_require_alike, self._expected, env.allow_changed_spaces)
        return partial(_require_unchanged, self._expected)

    def _report_idle_timeouts(self) -> None:
        """DI-engine enforces them with an alarm signal."""
        manager, is_main = self.settings.env.manager, threading.current_thread() is threading.main_thread()
        if sys.platform == "win32" or (manager.type == "base" and not is_main):
            reason = (
                "on Windows"
                if sys.platform == "win32"
                else "off the main thread, unless env.manager.type is subprocess"
            )
            for name in ("step_timeout", "reset_timeout"):
                if getattr(manager, name):
                    warnings.warn(f"env.manager.{name} has no effect {reason}.", stacklevel=1)


def _require_alike(expected: EnvDescription | None, may_differ: bool, other: EnvDescription) -> None:
    """Of an environment that is only evaluated in."""
    if expected:
        require_same_spaces(record_spaces(expected), record_spaces(other), "training environment", may_differ)
    if other.running_statistics and expected and not expected.running_statistics:
        raise ConfigError(running_statistics_fault(other))


def _require_unchanged(expected: EnvDescription | None, env: EnvDescription) -> None:
    if expected and env.encoding != expected.encoding:
        raise ConfigError(
            "The spaces have changed since the agent read them: "
            f"{changes_between(record_spaces(expected), record_spaces(env))}. Every instance must have the same ones. "
            "A single instance is not reset to find them, so reset it once yourself if that changes them."
        )
