"""Puts logs into the replay buffer: once, and without pushing out what it holds."""

import hashlib
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from lzero_ext.algorithm.loop import Loop
from lzero_ext.algorithm.schedules import offline_updates_for
from lzero_ext.errors import ConfigError
from lzero_ext.logs.columns import Roles
from lzero_ext.logs.options import Room
from lzero_ext.logs.reading import Logs
from lzero_ext.messages import logger
from lzero_ext.replay.capacity import grown_capacity, usable_memory
from lzero_ext.replay.replay_buffer import ReplayBuffer


def room_for_logs(buffer_size: int | None) -> Room:
    return Room(usable_memory(), buffer_size)


def capacity_with(replay: ReplayBuffer, new: int, chosen_size: int | None) -> int:
    """That the buffer needs to take in so many observations. It grows, unless the user has set its size."""
    held = len(replay) + replay.statistics(0).segments
    if held + new <= replay.capacity:
        return replay.capacity
    if chosen_size:
        raise ConfigError(
            f"The data holds {new:,} observations, and the buffer {held:,} already. Raise policy.replay_buffer_size "
            f"from {replay.capacity:,} to {held + new:,}, or leave it unset so that the buffer grows."
        )
    return grown_capacity(replay.capacity, held + new, replay.slot_bytes())


class LogIntake:
    def __init__(self) -> None:
        self.columns: Roles = {}  # of the tables so far
        self._unfinished: dict[str, int] = {}  # by their digests, stored logs whose `fit` failed, and its updates

    def capacity_for(self, logs: Logs, loop: Loop) -> int:
        replay, policy, steps = cast(ReplayBuffer, loop.replay), loop.settings.policy, logs.account.steps
        if self._unfinished and _digest(logs) in self._unfinished:
            return replay.capacity
        return capacity_with(replay, steps + logs.account.episodes, policy.replay_buffer_size)

    def take(self, logs: Logs, updates: int | None, loop: Loop) -> None:
        """After a `fit` that failed, the same call goes on where that one stopped."""
        policy, steps = loop.settings.policy, logs.account.steps
        digest, updates = _digest(logs), updates or offline_updates_for(steps, policy)
        if digest in self._unfinished:
            logger.info("The buffer has these logs from a fit that did not finish, so they are not stored again.")
            if updates != self._unfinished[digest]:
                loop.offline_updates = self._unfinished[digest] = updates
            return
        if steps + len(loop.replay) < policy.batch_size:
            raise ConfigError(
                f"The logs hold only {steps} steps. Give more, or lower policy.batch_size from {policy.batch_size}."
            )
        if (capacity := self.capacity_for(logs, loop)) > loop.replay.capacity:
            loop.close()  # Ray's actors give the buffer back
            loop.replay = cast(ReplayBuffer, loop.replay).resized(capacity)
            logger.info(f"The replay buffer has grown to {capacity:,} observations.")
        held = len(loop.replay)
        try:
            loop.take_logs(logs.transitions, updates)
        finally:
            if len(loop.replay) > held:  # even if Ctrl-C came just after
                self.columns, self._unfinished[digest], loop.offline_updates = logs.columns, updates, updates

    def note_return(self, loop: Loop) -> None:
        """Of a call that has saved its work."""
        if not loop.offline_updates:
            self._unfinished.clear()

    def state(self, loop: Loop) -> dict[str, Any]:
        return {"logs": {"columns": self.columns, "unfinished": self._unfinished if loop.offline_updates else {}}}

    def restore(self, state: Mapping[str, Any]) -> None:
        stored = state.get("logs", {"columns": {}, "unfinished": {}})  # earlier saves have neither
        self.columns, self._unfinished = dict(stored["columns"]), dict(stored["unfinished"])


def _digest(logs: Logs) -> str:
    digest, steps = hashlib.sha256(), logs.transitions
    for column in (steps.observation, steps.action, steps.reward, steps.terminated, steps.truncated):
        digest.update(np.ascontiguousarray(column).data)
    return digest.hexdigest()
