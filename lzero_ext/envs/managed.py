"""The adapter as our own pools run it, in this process or in a worker."""

import contextlib
import functools
import math
import multiprocessing
import os
import pickle
import random
import signal
import threading
import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.engine.imports import BaseEnvTimestep, SyncSubprocessEnvManager
from lzero_ext.envs.adapter import GymnasiumAdapter
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.game import SelfPlay
from lzero_ext.envs.interface import layers_of
from lzero_ext.envs.making import EnvFunction, register_again
from lzero_ext.envs.rendering import headless, lacks_rgb_array, render_frame, switch_to_pictures
from lzero_ext.envs.simulator import EnvSimulator
from lzero_ext.errors import ConfigError, LzeroError, VideoError

ONE_INSTANCE = "set env.collector_env_num and env.evaluator_env_num to 1, which trains with a single instance"


class Failure(NamedTuple):
    """An exception, carried in place of an observation. The env managers would retry it, or rewrap it."""

    description: str
    error: BaseException | None  # from a worker process only if it is ours, since not every exception can be pickled


class Blueprint(NamedTuple):
    """What a `ManagedEnv` makes its environment from."""

    cfg: Mapping[str, Any]  # an adapter's
    function: EnvFunction | None
    registration: Any
    render: bool
    sends_info: bool  # whether each episode's last info goes to another process
    in_use: set[int]  # the ids of the agent's open environments


class ManagedEnv:
    """A manager makes one more of these than it runs, so the environment is made only once it is launched."""

    observation_space = action_space = reward_space = None

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint, self._is_launched, self._films, self._was_switched = blueprint, False, False, False
        self._made: EnvDescription | Failure | None = None
        self._in_worker = multiprocessing.current_process().name.startswith("subprocess_env_manager")
        if self._in_worker:
            for number in (signal.SIGINT, signal.SIGTERM):  # the main process saves first, and then ends its workers
                signal.signal(number, lambda *_: None)  # SIG_IGN would pass on to the environment's own children
            threading.Thread(target=_exit_with_parent, daemon=True).start()
            multiprocessing.current_process().daemon = False  # a daemon may start no process of its own

    @property
    def description(self) -> EnvDescription | Failure | None:
        """Makes the environment, outside the time limit of a reset."""
        if self._is_launched and self._made is None:
            try:
                self._made = self._make()
            except BaseException as error:
                self._made = self._failure(error, "when it was made")
        return self._made

    @functools.cached_property
    def simulator(self) -> EnvSimulator:
        return EnvSimulator(
            self._adapter.env, self._adapter.description._replace(is_legal=self._blueprint.cfg.get("is_legal"))
        )

    def reset(
        self, seed: int | None = None, limit: int | None = None, films: bool = False, raw: bool = False, stack: int = 1
    ) -> Any:
        """Without a seed, this is the manager's launch. The other arguments are the pool's."""
        self._is_launched = True
        if seed is None:
            return None
        if self._in_worker:  # forked workers would otherwise share one stream of the global generators
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
        try:
            if self._was_switched:
                self._adapter.env.unwrapped.render_mode = None
            self._adapter.limit, self._films, self._is_raw = limit or math.inf, films, raw
            self._was_switched = films and switch_to_pictures(self._adapter.env)
            self._adapter.restack(stack)
            observation = self._with_extras(self._adapter.reset(seed))
            if self._adapter.description is not self._made:  # the reset has changed the spaces
                self._made = observation["description"] = self._adapter.description
            return observation
        except BaseException as error:
            return self._failure(error, "at a reset", "reset_timeout")

    def step(self, action: Any) -> Any:
        try:
            timestep = self._adapter.step_as_given(action) if self._is_raw else self._adapter.step(action)
            self._with_extras(timestep.obs)
            if timestep.done and (self._in_worker or self._blueprint.sends_info):
                info = timestep.info["env_info"]
                timestep.info["env_info"] = _sendable(info) if self._blueprint.sends_info else {}
            return timestep
        except BaseException as error:
            return BaseEnvTimestep(self._failure(error, "in a step", "step_timeout"), 0.0, False, {})

    def close(self) -> None:
        if isinstance(self._made, EnvDescription):
            self._blueprint.in_use.discard(self._identity)
            self._adapter.close()

    def _make(self) -> EnvDescription:
        cfg, function, registration, render, _, in_use = self._blueprint
        register_again(registration)
        with headless() if render else contextlib.nullcontext():
            self._adapter = GymnasiumAdapter(cfg, function, render)
        *_, innermost = layers_of(self._adapter.env)
        self._identity = id(innermost.game.unwrapped if isinstance(innermost, SelfPlay) else innermost)
        if self._identity in in_use:
            raise ConfigError(
                "env= returned the same environment twice, so its episodes would be mixed up. Make a new one in each "
                f"call, or {ONE_INSTANCE}."
            )
        in_use.add(self._identity)
        return self._adapter.description

    def _with_extras(self, observation: dict[str, Any]) -> dict[str, Any]:
        if self._films:
            observation["frame"] = render_frame(self._adapter.env.render)
        if self._is_raw:
            observation["raw"] = self._adapter.raw
        return observation

    def _failure(self, error: BaseException, when: str, timeout: str = "") -> Failure:
        description = f"{when}: {type(error).__name__}: {error}"
        seconds = self._blueprint.cfg.get("manager", {}).get(timeout)
        if isinstance(error, TimeoutError) and not error.args and seconds:  # DI-engine's alarm
            description += f"it took longer than env.manager.{timeout} = {seconds} s"
        was_given_mode = self._films and self._blueprint.render
        if was_given_mode and isinstance(error, Exception) and lacks_rgb_array(self._adapter.env):
            error = VideoError(f"The environment does not offer rgb_array, and failed with that mode {description}")
        if self._in_worker and not isinstance(error, LzeroError):
            return Failure(f"{description}\n\nIn the worker:\n{traceback.format_exc()}", None)
        return Failure(description, error)


def run_worker(*arguments: Any) -> None:
    """A spawned process imports this function's module first, and so gets DI-engine without its notices."""
    SyncSubprocessEnvManager.worker_fn_robust(*arguments)


def _exit_with_parent() -> None:
    """Even in the middle of a step that never ends."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


class _SentInfo(dict):
    """An info from another process. Reading an entry that had to stay there is an error, and never a default."""

    def __init__(self) -> None:
        self.left_behind: dict[Any, str] = {}  # with the reasons

    def __missing__(self, key: Any) -> Any:
        if key in self.left_behind:
            raise ConfigError(
                f"info[{key!r}] cannot leave its environment's process ({self.left_behind[key]}). Put plain values "
                "there, or step the environments in this process."
            )
        raise KeyError(key)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self or key in self.left_behind else default


def _sendable(info: dict[str, Any]) -> dict[str, Any]:
    sent = _SentInfo()
    for key, value in info.items():
        try:
            sent[key] = pickle.loads(pickle.dumps(value))
        except Exception as error:  # pickle raises many kinds
            sent.left_behind[key] = str(error)
    return sent
