"""Where one agent's environments come from: new ones for each use, or a single instance that all uses share."""

import sys
import threading
import warnings
from typing import Any

from gymnasium.vector import VectorEnv

from lzero_ext.algorithm.randomness import Isolation, Stream, generator
from lzero_ext.config.env_arguments import as_given
from lzero_ext.config.presets import suite_of
from lzero_ext.config.settings import Settings
from lzero_ext.envs.adapter import adapter_config
from lzero_ext.envs.description import EnvDescription, describe_spaces
from lzero_ext.envs.game import Opponent
from lzero_ext.envs.making import EnvFunction, call_env_function, import_suite, registration_of
from lzero_ext.envs.managed import Blueprint
from lzero_ext.envs.pool import EnvPool
from lzero_ext.envs.space_records import record_spaces, require_same_spaces
from lzero_ext.envs.vector import VectorPool, describe_vector
from lzero_ext.errors import ConfigError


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
        self._is_vector: dict[int, bool] = {}  # by the id of the function
        self._expected: dict[str, Any] | None = None

    @property
    def is_single(self) -> bool:
        env = self.settings.env
        is_atari = not self._function and suite_of(env.env_id) == "atari" and env.atari.preprocess
        evaluates_elsewhere = self._eval_function or env.eval_kwargs or is_atari or self.settings.ray.address
        has_opponent = self.settings.policy.model.players == 2
        is_asked = env.collector_env_num == env.evaluator_env_num == 1
        return is_asked and not (evaluates_elsewhere or has_opponent or self.spaces or any(self._is_vector.values()))

    @property
    def can_evaluate(self) -> bool:
        return bool(self._eval_function or not self.spaces)

    def describe(self) -> EnvDescription:
        """From an environment that is made for the purpose. A single instance, or a VectorEnv, stays open."""
        with Isolation(generator(self.settings.seed, Stream.WEIGHTS)).active():
            if self.spaces:
                description = describe_spaces(adapter_config(self.settings), *self.spaces)
            elif isinstance(made := self._first_of(self._function, is_train=True), VectorEnv):
                self._vector, description = made, describe_vector(adapter_config(self.settings), made)
            else:
                pool = self._new_pool(made, 1, is_train=False, as_trained=True)
                description, self._only = pool.description, pool if self.is_single else None
                if not self.is_single:
                    pool.close()
        if description.players == 2:  # training and evaluation each have their own
            self.close()
        self._expected = record_spaces(description)
        return description

    @property
    def has_eval_env(self) -> bool:
        return self._eval_function is not None

    def fresh(self, eval_function: EnvFunction | None = None) -> "EnvSource":
        """Another with nothing open, which may evaluate elsewhere."""
        other = EnvSource(self.settings, self._function, eval_function or self._eval_function, self.spaces)
        other._expected, other.opponent = self._expected, self.opponent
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
            return self._only.lent(
                env.collect_max_episode_steps if is_train else env.eval_max_episode_steps, films, raw
            )
        if is_train and self._vector:
            made, self._vector = self._vector, None
        else:
            made = self._first_of(function, is_train, films)
        if isinstance(made, VectorEnv):
            pool: Any = VectorPool(made, adapter_config(self.settings, is_train), films, raw)
        else:
            pool = self._new_pool(made, count, is_train, films, raw)
        if not is_train and (self._eval_function or env.eval_kwargs):
            self._require_expected_spaces(pool)
        return pool

    def close(self) -> None:
        for held in (self._only, self._vector):
            if held is not None:
                held.close()
        self._only = self._vector = None

    def _first_of(self, function: EnvFunction | None, is_train: bool, films: bool = False) -> Any:
        """The VectorEnv that it makes, or else a function whose first result is the environment that it has made."""
        in_workers = self.settings.env.manager.type == "subprocess" or self.settings.ray.address
        if function is None or in_workers or self._is_vector.get(id(function)) is False:
            return function
        made = [call_env_function(function, as_given(adapter_config(self.settings, is_train)["kwargs"]), films)]
        self._is_vector[id(function)] = isinstance(made[0], VectorEnv)
        if not self._is_vector[id(function)]:
            return lambda **kwargs: made.pop() if made else function(**kwargs)
        if not is_train and made[0].unwrapped is self._trained_in:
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
        as_trained: bool = False,
    ) -> EnvPool:
        env, cfg = self.settings.env, adapter_config(self.settings, is_train)
        if not function:
            import_suite(env.env_id)  # once, rather than in each worker
        sends_info = not is_train and (env.manager.type == "subprocess" or bool(self.settings.ray.address))
        cfg |= {"kwargs": env.kwargs} if as_trained else {}
        cfg["opponent"] = self.opponent
        blueprint = Blueprint(cfg, function, registration_of(env.env_id), films, sends_info, self._in_use)
        return EnvPool(env.manager, blueprint, count, raw)

    def _require_expected_spaces(self, pool: Any) -> None:
        ours, theirs = self._expected, pool.description
        try:
            require_same_spaces(
                ours, record_spaces(theirs), "training environment", self.settings.env.allow_changed_spaces
            )
        except BaseException:
            pool.close()
            raise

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
