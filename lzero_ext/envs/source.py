"""Where one agent's environments come from: new ones for each use, or a single instance that all uses share."""

import contextlib
import copy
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
from lzero_ext.envs.atari import id_with_protocol
from lzero_ext.envs.description import EnvDescription, describe_spaces
from lzero_ext.envs.game import Opponent
from lzero_ext.envs.legality import IsLegal
from lzero_ext.envs.making import EnvFunction, call_env_function, import_suite, registration_of
from lzero_ext.envs.managed import Blueprint
from lzero_ext.envs.pool import EnvPool, PoolOptions
from lzero_ext.envs.simulator_survey import suitable_search
from lzero_ext.envs.space_records import changes_between, record_spaces, require_same_spaces, was_trained_on
from lzero_ext.envs.spaces import default_evaluation_limit, require_learnable, running_statistics_fault
from lzero_ext.envs.vector import VectorPool
from lzero_ext.errors import ConfigError, EnvError


class EnvSource:
    """An agent that has no environment to train in gives its observation and action space as `spaces`."""

    def __init__(
        self,
        settings: Settings,
        function: EnvFunction | None,
        eval_function: EnvFunction | None = None,
        spaces: Any = None,
        is_legal: IsLegal | None = None,
    ) -> None:
        self.is_legal = is_legal
        self.settings, self._function, self._eval_function, self.spaces = settings, function, eval_function, spaces
        self.opponent: Opponent | None = None
        self._in_use: set[int] = set()  # the ids of the open environments
        self._only: EnvPool | None = None  # the single instance, which is lent out
        self._vector: VectorEnv | None = None  # the one that was described, until training takes it
        self._trained_in: VectorEnv | None = None
        self._taken: list[VectorEnv | None] = []  # trained in by the sources that this one was copied from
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

    @property
    def has_eval_env(self) -> bool:
        return self._eval_function is not None

    @property
    def _is_remote(self) -> bool:
        return self.settings.env.manager.type == "subprocess" or bool(self.settings.ray.address)

    def describe(self, checkpoint: Mapping[str, Any] | None = None) -> EnvDescription:
        """Makes an environment to read. A single instance or a VectorEnv stays open. `checkpoint` is being loaded."""
        if self.spaces and self.settings.policy.uses_simulator:
            raise ConfigError("policy.plan_with: environment needs an environment. Pass env=, or set it to model.")
        with Isolation(generator(self.settings.seed, Stream.WEIGHTS)).active():
            description = (
                describe_spaces(adapter_config(self.settings), *self.spaces) if self.spaces else self._probe(checkpoint)
            )
        stored = (checkpoint or {}).get("spaces") or {}
        mask_kind = description.mask_kind or str(stored.get("mask_kind", ""))
        description = description._replace(is_legal=self.is_legal, mask_kind=mask_kind)
        if description.players == 2:  # training and evaluation each have their own
            self.close()
        try:
            require_learnable(self.settings, description, checkpoint)
        except ConfigError:
            self.close()
            raise
        if not (checkpoint or self._function) and (proper := id_with_protocol(env_id := self.settings.env.env_id)):
            warnings.warn(f"{env_id} gives raw frames. For the Atari protocol, use {proper}.", stacklevel=4)
        self._expected = description
        return description

    def fresh(self, eval_function: EnvFunction | None = None) -> "EnvSource":
        """A copy with nothing open, which may evaluate in another environment."""
        other = copy.copy(self)
        other._only = other._vector = other._trained_in = None
        other._in_use, other._is_vector, other._taken = set(), dict(self._is_vector), [*self._taken, self._trained_in]
        other._eval_function = eval_function or self._eval_function
        return other

    def open(self, count: int, is_train: bool, films: bool = False, raw: bool = False) -> Any:
        """A pool of `count` environments, or of as many as a VectorEnv has."""
        self._report_idle_timeouts()
        function = self._function if is_train else self._eval_function or self._function
        if self.spaces and not function:
            raise ConfigError(
                "This agent has only spaces, and no environment to play in. Give one as env= or env_id= to "
                "from_pretrained or resume, or for evaluation alone, as eval_env=. In a command, give --env ID."
            )
        cfg = adapter_config(self.settings, is_train)
        options = PoolOptions(cfg["max_episode_steps"], films, raw, partial(self._check, is_train))
        if self.is_single:
            if not (self._only and self._only.is_open):
                self._only = self._new_pool(function, 1, adapter_config(self.settings), PoolOptions())
            self._only.restack(self.settings.policy.model.frame_stack_num)
            return self._only.lent(options)
        if is_train and self._vector:
            made, self._vector = self._vector, None
        else:
            made = self._make_first(function, is_train, films)
        pool = self._new_pool(made, count, cfg, options)
        if not is_train and self._expected and options.limit == default_evaluation_limit(self._expected):
            own_limit = pool.description.time_limit or 0  # an evaluation environment's may be longer
            pool.options = options._replace(limit=max(options.limit, own_limit))
        return pool

    def close(self) -> None:
        for held in (self._only, self._vector):
            if held is not None:
                held.close()
        self._only = self._vector = None

    def _probe(self, checkpoint: Mapping[str, Any] | None) -> EnvDescription:
        """Resets first, which may change the spaces, unless it may be a rig or the checkpoint fits as it is."""
        made = self._make_first(self._function, is_train=True)
        if self.settings.policy.uses_simulator and self.is_single:
            raise ConfigError(
                "policy.plan_with: environment makes copies, but env.collector_env_num and env.evaluator_env_num are "
                "1, which says that only one instance can exist. Raise one of them."
            )
        cfg = adapter_config(self.settings) | {"kwargs": self.settings.env.kwargs, "surveys": True}
        pool = self._new_pool(made, 1, cfg, PoolOptions())
        self._vector, self._only = made if isinstance(made, VectorEnv) else None, pool if self.is_single else None
        self._keeps_declared_spaces = was_trained_on(checkpoint, pool.description)
        if not (self.may_be_a_rig or self._keeps_declared_spaces):
            with contextlib.suppress(EnvError):  # the first episode will report it
                pool.reset({0: 0})
        try:
            suited = suitable_search(pool) if self.settings.policy.uses_simulator else None
        finally:
            if not (self._only or self._vector):
                pool.close()
        has_masks = pool.description.has_masks or not pool.current.legal.all()
        return pool.description._replace(has_masks=has_masks, simulator_search=suited)

    def _make_first(self, function: EnvFunction | None, is_train: bool, films: bool = False) -> Any:
        """Calls it to see what it makes. Returns the VectorEnv, or else a function that hands out that result first."""
        if function is None or self._is_remote or self._is_vector.get(id(function)) is False:
            return function
        made = [call_env_function(function, as_given(adapter_config(self.settings, is_train)["kwargs"]), films)]
        self._is_vector[id(function)] = isinstance(made[0], VectorEnv)
        if not self._is_vector[id(function)]:
            return lambda **kwargs: made.pop() if made else function(**kwargs)
        if any(made[0].unwrapped is other for other in (*self._taken, None if is_train else self._trained_in)):
            raise ConfigError("env= returned the same VectorEnv twice. Make a new one in each call, or pass eval_env=.")
        self._trained_in = made[0].unwrapped if is_train else self._trained_in
        return made[0]

    def _new_pool(self, made: Any, count: int, cfg: dict[str, Any], options: PoolOptions) -> Any:
        """`made` is a VectorEnv, a function that makes one environment, or None for the id."""
        if isinstance(made, VectorEnv) and self.settings.policy.uses_simulator:
            raise ConfigError("policy.plan_with: environment cannot copy a VectorEnv's members. Pass one environment.")
        cfg = cfg | {"is_legal": self.is_legal}
        if isinstance(made, VectorEnv):
            return VectorPool(made, cfg, options)
        env = self.settings.env
        if not made:
            import_suite(env.env_id)  # once, rather than in each worker
        cfg = cfg | {"opponent": self.opponent, "keeps_declared_spaces": self._keeps_declared_spaces}
        sends_info = self._is_remote and not cfg["is_train"]
        blueprint = Blueprint(cfg, made, registration_of(env.env_id), options.films, sends_info, self._in_use)
        return EnvPool(env.manager, blueprint, count, options)

    def _check(self, is_train: bool, found: EnvDescription) -> None:
        """Refuses spaces that are not the agent's. A separate evaluation environment is compared as stored ones are."""
        if not (expected := self._expected):
            return
        env = self.settings.env
        if not is_train and (self._eval_function or env.eval_kwargs):
            records = record_spaces(expected), record_spaces(found)
            require_same_spaces(*records, "training environment", env.allow_changed_spaces)
            if found.running_statistics and not expected.running_statistics:
                raise ConfigError(running_statistics_fault(found))
        elif found.encoding != expected.encoding:
            changes = changes_between(record_spaces(expected), record_spaces(found))
            raise ConfigError(
                f"The spaces have changed since the agent read them: {changes}. Every instance must have the same "
                "ones. A single instance is not reset to find them, so reset it once yourself if that changes them."
            )

    def _report_idle_timeouts(self) -> None:
        """DI-engine enforces timeouts with an alarm signal, which only a main thread on Unix gets."""
        manager, is_windows = self.settings.env.manager, sys.platform == "win32"
        if is_windows or (manager.type == "base" and threading.current_thread() is not threading.main_thread()):
            reason = "on Windows" if is_windows else "off the main thread, unless env.manager.type is subprocess"
            for name in ("step_timeout", "reset_timeout"):
                if getattr(manager, name):
                    warnings.warn(f"env.manager.{name} has no effect {reason}.", stacklevel=1)
