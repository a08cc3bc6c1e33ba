"""Where one agent's environments come from: new ones for each use, or a single instance that all uses share."""

import sys
import threading
import warnings

from lzero_ext.algorithm.randomness import Isolation, Stream, generator
from lzero_ext.config.presets import suite_of
from lzero_ext.config.settings import Settings
from lzero_ext.envs.adapter import adapter_config
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.making import EnvFunction, import_suite, registration_of
from lzero_ext.envs.managed import Blueprint
from lzero_ext.envs.pool import EnvPool


class EnvSource:
    def __init__(self, settings: Settings, function: EnvFunction | None) -> None:
        self.settings, self._function = settings, function
        self._in_use: set[int] = set()
        self._only: EnvPool | None = None

    @property
    def is_single(self) -> bool:
        env = self.settings.env
        differs_in_training = not self._function and suite_of(env.env_id) == "atari" and env.atari.preprocess
        is_asked = env.collector_env_num == env.evaluator_env_num == 1
        return is_asked and not (self.settings.ray.address or differs_in_training)

    def describe(self) -> EnvDescription:
        """From an environment that is made for the purpose. The single instance stays open."""
        with Isolation(generator(self.settings.seed, Stream.WEIGHTS)).active():
            pool = self._single() if self.is_single else self._new_pool(1, is_train=False)
            description = pool.description
            if not self.is_single:
                pool.close()
        return description

    def open(self, count: int, is_train: bool, films: bool = False) -> EnvPool:
        self._report_idle_timeouts()
        if not self.is_single:
            return self._new_pool(count, is_train, films)
        env = self.settings.env
        return self._single().lent(env.collect_max_episode_steps if is_train else env.eval_max_episode_steps, films)

    def close(self) -> None:
        if self._only:
            self._only.close()

    def _single(self) -> EnvPool:
        if not (self._only and self._only.is_open):
            self._only = self._new_pool(1, is_train=False)
        return self._only

    def _new_pool(self, count: int, is_train: bool, films: bool = False) -> EnvPool:
        env, cfg = self.settings.env, adapter_config(self.settings, is_train)
        in_workers = env.manager.type == "subprocess"
        if not self._function:
            import_suite(env.env_id)  # once, rather than in each worker
        sends_info = not is_train and (in_workers or bool(self.settings.ray.address))
        blueprint = Blueprint(cfg, self._function, registration_of(env.env_id), films, sends_info, self._in_use)
        return EnvPool(env.manager, blueprint, count)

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
