"""Several environments stepped together by one of DI-engine's env managers."""

import contextlib
import multiprocessing.connection
import time
from collections.abc import Mapping, Sequence
from functools import partial
from multiprocessing.util import Finalize
from typing import Any

import numpy as np
from easydict import EasyDict

from lzero_ext.algorithm.context import Observations
from lzero_ext.config.settings import EnvSettings, Settings
from lzero_ext.envs.adapter import Failure, ManagedAdapter, adapter_config
from lzero_ext.envs.codecs import MASK_KEY
from lzero_ext.envs.making import EnvFunction
from lzero_ext.errors import EnvError
from lzero_ext.integrations.ding.imports import create_env_manager, get_env_manager_cls, root_logger_untouched


def manager_config(settings: EnvSettings) -> Any:
    config = get_env_manager_cls(EasyDict(type=settings.manager.type)).default_config()
    # Automatic resets run in a thread, which would make batches depend on timing, and they take no seed.
    config.update(settings.manager.model_dump(), auto_reset=False, shared_memory=False)
    return config


def _workers_of(manager: Any) -> list[Any]:
    return list(vars(manager).get("_subprocesses", {}).values())


def _end_workers(manager: Any) -> None:
    for worker in _workers_of(manager):
        worker.kill()
        worker.join()


class EnvPool:
    """Every episode starts from an explicit seed. `current` is what each environment shows now."""

    def __init__(self, settings: Settings, function: EnvFunction | None, count: int, is_train: bool) -> None:
        make = partial(ManagedAdapter, adapter_config(settings, is_train), function)
        self._manager = create_env_manager(manager_config(settings.env), [make] * count)
        sample = self._manager.env_ref
        self.current = Observations(
            np.zeros((count, *sample.observation_space.shape), sample.observations.dtype),
            np.ones((count, sample.actions.count), np.bool_),
        )
        sample.close()
        self.count, self.steps = count, 0
        # At exit, multiprocessing would send the workers a SIGTERM, which they ignore, and wait for ever.
        self._end_workers = Finalize(self, _end_workers, (self._manager,), exitpriority=1)

    def reset(self, seeds: Mapping[int, int]) -> None:
        arguments = {env_id: {"seed": seed} for env_id, seed in seeds.items()}
        try:
            with root_logger_untouched():
                if self._manager.closed:
                    self._manager.launch({env_id: {"seed": 0} for env_id in range(self.count)} | arguments)
                else:
                    self._manager.reset(arguments)
        except (EOFError, ConnectionError, RuntimeError):
            if not _workers_of(self._manager):
                raise
            raise self._death("at a reset") from None
        ready = self._manager.ready_obs
        for env_id in seeds:
            self._show(env_id, ready[env_id])

    def step(self, env_ids: Sequence[int], actions: np.ndarray) -> list[Any]:
        """DI-engine timesteps, in the order of `env_ids`."""
        try:
            timesteps = self._manager.step(dict(zip(env_ids, actions.tolist(), strict=True)))
        except (EOFError, ConnectionError):
            raise self._death("in a step") from None
        for env_id in env_ids:
            self.steps += 1
            self._show(env_id, timesteps[env_id].obs)
        return [timesteps[env_id] for env_id in env_ids]

    def close(self) -> None:
        try:
            with contextlib.suppress(EOFError, ConnectionError):  # the manager gives up at the first dead worker
                self._manager.close()
        finally:
            self._end_workers()

    def _death(self, when: str) -> EnvError:
        workers = _workers_of(self._manager)
        if multiprocessing.connection.wait([worker.sentinel for worker in workers], timeout=1):
            time.sleep(0.05)  # the exit code comes a moment after the pipes close
        codes = sorted({worker.exitcode for worker in workers if worker.exitcode})
        cause = f"exit code {codes[0]}; a negative one is a signal" if codes else "it gave no answer"
        return EnvError(
            f"An environment's worker process died {when} after {self.steps} steps ({cause}). "
            "To see why, set env.manager.type to base."
        )

    def _show(self, env_id: int, observation: Any) -> None:
        if isinstance(observation, Failure):
            if observation.error is not None and not isinstance(observation.error, Exception):
                raise observation.error  # Ctrl-C
            message = f"Environment {env_id} failed at step {self.steps}, {observation.description}"
            raise EnvError(message) from observation.error
        self.current.values[env_id], self.current.legal[env_id] = observation["observation"], observation[MASK_KEY]
