"""Puts logs into the replay buffer: once, and without pushing out what it holds."""

from collections.abc import Mapping
from typing import Any, cast

from lzero_ext.algorithm.loop import Loop
from lzero_ext.algorithm.schedules import offline_updates_for
from lzero_ext.errors import ConfigError
from lzero_ext.logs.options import Room
from lzero_ext.logs.records import Logs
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
        self._unfinished: dict[str, int] = {}  # by their digests, stored logs whose `fit` failed, and its updates

    def capacity_for(self, logs: Logs, loop: Loop) -> int:
        """That the buffer needs. Logs that are too few or too many are refused."""
        replay, policy, new = cast(ReplayBuffer, loop.replay), loop.settings.policy, logs.transitions
        if (steps := len(replay) + (len(new.reward) if new else 0)) < policy.batch_size:
            raise ConfigError(
                f"The logs hold only {steps} steps. Give more, or lower policy.batch_size from {policy.batch_size}."
            )
        if new is None or logs.digest in self._unfinished:
            return replay.capacity
        slots = len(new.reward) + int((new.terminated | new.truncated).sum())
        return capacity_with(replay, slots, policy.replay_buffer_size)

    def take(self, logs: Logs, updates: int | None, loop: Loop) -> None:
        """After a `fit` that failed, the same call goes on where that one stopped."""
        digest, updates = logs.digest, updates or offline_updates_for(logs.account.steps, loop.settings.policy)
        if digest in self._unfinished:
            logger.info("A fit on these logs did not finish, so this one goes on from there.")
            if updates != self._unfinished[digest]:
                loop.offline_updates = self._unfinished[digest] = updates
            return
        if (capacity := self.capacity_for(logs, loop)) > loop.replay.capacity:
            loop.close()  # Ray's actors give the buffer back
            loop.replay = cast(ReplayBuffer, loop.replay).resized(capacity)
            logger.info(f"The replay buffer has grown to {capacity:,} observations.")
        held = len(loop.replay)
        try:
            loop.take_logs(logs.transitions, updates)
        finally:
            if len(loop.replay) > held or logs.transitions is None:  # even if Ctrl-C came just after
                loop.policy.columns = logs.columns or None
                self._unfinished[digest] = loop.offline_updates = updates

    def note_return(self, loop: Loop) -> None:
        """Of a call that has saved its work."""
        if not loop.offline_updates:
            self._unfinished.clear()

    def state(self, loop: Loop) -> dict[str, Any]:
        return {"logs": {"unfinished": self._unfinished if loop.offline_updates else {}}}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._unfinished = dict(state.get("logs", {}).get("unfinished", {}))  # earlier saves have none
