"""Several environments stepped together by one of DI-engine's env managers."""

import contextlib
import copy
import multiprocessing.connection
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from multiprocessing.util import Finalize
from typing import Any, NamedTuple

import numpy as np
from easydict import EasyDict

from lzero_ext.algorithm.context import Observations
from lzero_ext.config.settings import ManagerSettings
from lzero_ext.engine.imports import create_env_manager, get_env_manager_cls, root_logger_untouched
from lzero_ext.envs.description import EnvDescription, with_stack
from lzero_ext.envs.managed import ONE_INSTANCE, Blueprint, Failure, ManagedEnv, run_worker
from lzero_ext.envs.masks import MASK_KEY
from lzero_ext.errors import ConfigError, EnvError, VideoError
from lzero_ext.rules.past import blank_pasts, remember


class PoolOptions(NamedTuple):
    limit: int | None = None  # episodes are cut after this many steps
    films: bool = False  # keep the latest picture as the pool's `frame`
    raw: bool = False  # keep the environment's own observation and mask as the pool's `raw`, and take its own actions
    check: Callable[[EnvDescription], None] = lambda description: None  # called once a reset has settled the spaces


def manager_config(settings: ManagerSettings) -> Any:
    config = get_env_manager_cls(EasyDict(type=settings.type)).default_config()
    # Automatic resets run in a thread, which would make batches depend on timing, and they take no seed.
    config.update(settings.model_dump(), auto_reset=False, shared_memory=False, connect_timeout=None)
    config.context = settings.start_method
    return config


def _workers_of(manager: Any) -> list[Any]:
    return list(vars(manager).get("_subprocesses", {}).values())


def _shut(manager: Any) -> None:
    try:
        with contextlib.suppress(EOFError, ConnectionError):  # the manager gives up at the first dead worker
            manager.close()
    finally:
        for worker in _workers_of(manager):
            worker.kill()
            worker.join()


@contextlib.contextmanager
def _allowed_children() -> Iterator[None]:
    """Python lets no daemon, such as a worker of a Pool, start processes that might outlive it. Ours never do."""
    process = multiprocessing.current_process()
    was_daemon, process.daemon = process.daemon, False
    try:
        yield
    finally:
        process.daemon = was_daemon


class EnvPool:
    """Every episode starts from an explicit seed. `current` is what each environment shows now. A fault closes it."""

    description: EnvDescription
    frame: np.ndarray
    raw: tuple[Any, Any]
    starts_together = _was_reset = _is_lent = False

    def __init__(self, settings: ManagerSettings, blueprint: Blueprint, count: int, options: PoolOptions) -> None:
        self._manager = create_env_manager(manager_config(settings), [partial(ManagedEnv, blueprint)] * count)
        self._manager.worker_fn_robust = run_worker
        self.count, self.seeded_count, self.steps, self.options = count, count, 0, options
        # At exit, multiprocessing would send the workers a SIGTERM, which they ignore, and wait for ever.
        self._shut = Finalize(self, _shut, (self._manager,), exitpriority=1)
        with self._watched("when it was made"), root_logger_untouched(), _allowed_children():
            self._manager.launch({env_id: {} for env_id in range(count)})
            for made in self._manager.description:
                self._adopt(_unless_not_made(made, has_others=bool(blueprint.in_use)))

    @property
    def is_open(self) -> bool:
        return self._shut.still_active()

    def lent(self, options: PoolOptions) -> "EnvPool":
        """The same environments with other options. Closing it leaves them open."""
        pool = copy.copy(self)
        pool.options, pool._is_lent = options, True
        return pool

    def restack(self, frames: int) -> None:
        """From the next reset on. A single instance is opened before its spaces have decided this."""
        if frames != self.description.history.stack:
            self._adopt(with_stack(self.description, frames))

    def reset(self, seeds: Mapping[int, int]) -> None:
        limit, films, raw, check = self.options
        with self._watched("at a reset"):
            with root_logger_untouched():
                common = {"limit": limit, "films": films, "raw": raw, "stack": self.description.history.stack}
                self._manager.reset({i: {"seed": seeds[i], **common} for i in seeds})
            ready = self._manager.ready_obs
            shown = [self._unless_failed(env_id, ready[env_id]) for env_id in seeds]
            unchecked = [seen["description"] for seen in shown if "description" in seen]  # the reset changed these
            if not self._was_reset:
                unchecked, self._was_reset = unchecked or [self.description], True
                self._adopt(unchecked[0])
            for description in unchecked:
                check(description)
            for env_id, seen in zip(seeds, shown, strict=True):
                self._show(env_id, seen)
            self._pasts[list(seeds)] = 0

    def step(self, env_ids: Sequence[int], actions: np.ndarray) -> list[Any]:
        """DI-engine timesteps, in the order of `env_ids`."""
        with self._watched("in a step"):
            before = self.current.values[rows := np.array(env_ids, np.int64)]
            timesteps = self._manager.step(dict(zip(env_ids, actions.tolist(), strict=True)))
            for env_id in env_ids:
                self.steps += 1
                self._show(env_id, self._unless_failed(env_id, timesteps[env_id].obs))
            remember(self._pasts, rows, before, actions, self.current.values[rows])
        return [timesteps[env_id] for env_id in env_ids]

    def simulators(self, env_ids: Sequence[int]) -> list[Any]:
        """Only for environments in this process."""
        return [self._manager._envs[env_id].simulator for env_id in env_ids]

    def close(self) -> None:
        if not self._is_lent:
            self._shut()

    def _adopt(self, description: EnvDescription) -> None:
        self.description, observations = description, description.observations
        size, dtype = description.history.layout(observations.size, observations.dtype)
        values = np.zeros((self.count, size), dtype)
        self._pasts = blank_pasts(values)
        self.current = Observations(
            values, np.ones((self.count, description.actions.count), np.bool_), None, self._pasts
        )

    @contextlib.contextmanager
    def _watched(self, when: str) -> Iterator[None]:
        try:
            yield
        except VideoError:  # the environment itself is well
            raise
        except BaseException as error:
            is_silence = isinstance(error, EOFError | ConnectionError) or type(error) is RuntimeError
            death = self._death(when) if is_silence and _workers_of(self._manager) else None
            self._shut()
            if death:
                raise death from None
            raise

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

    def _unless_failed(self, env_id: int, observation: dict[str, Any] | Failure) -> dict[str, Any]:
        if isinstance(observation, Failure):
            if isinstance(error := observation.error, VideoError) or (error and not isinstance(error, Exception)):
                raise error  # Ctrl-C, say
            raise EnvError(f"Environment {env_id} failed at step {self.steps}, {observation.description}") from error
        return observation

    def _show(self, env_id: int, observation: dict[str, Any]) -> None:
        self.current.values[env_id], self.current.legal[env_id] = observation["observation"], observation[MASK_KEY]
        if "frame" in observation:
            self.frame = observation["frame"]
        if "raw" in observation:
            self.raw = observation["raw"]


def _unless_not_made(made: EnvDescription | Failure, has_others: bool) -> EnvDescription:
    if not isinstance(made, Failure):
        return made
    error = made.error
    if error and (isinstance(error, ConfigError) or not isinstance(error, Exception) or not has_others):
        raise error
    hint = f"If only one can exist, {ONE_INSTANCE}. For one in each process, set env.manager.type to subprocess."
    raise EnvError(f"An environment failed {made.description}\n{hint}") from error
