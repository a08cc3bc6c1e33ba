"""The buffer as users get it: sized to the machine, with checked arguments, statistics, and files."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.config.nested import plain
from lzero_ext.config.resolve import ConfigSource, resolve_settings, with_values
from lzero_ext.config.settings import Settings
from lzero_ext.errors import CheckpointError, ConfigError, DamagedError
from lzero_ext.model.protocol import require_spaces
from lzero_ext.replay import Transitions, storage
from lzero_ext.replay.buffer import Buffer
from lzero_ext.replay.episodes import steps_by_episode, transitions_at
from lzero_ext.run.replay_archive import CHUNK_BYTES, REPLAY_FORMAT, Archive, Contents, files_of
from lzero_ext.run.replay_capacity import choose_capacity
from lzero_ext.run.store import Store, require_format

_INDEX = "replay.json"


class BufferStatistics(NamedTuple):
    episodes: int  # ever finished
    segments: int  # episodes held, whole or in part
    transitions: int
    bytes_used: int
    mean_use: float
    mean_priority: float  # a power mean with exponent α, which is what the sum tree holds
    max_priority: float
    mean_staleness: float  # updates since a position's last search


class ReplayBuffer(Buffer):
    """`settings` is `agent.cfg`, or any config that gives `policy.model.observation_shape` and `action_space_size`."""

    def __init__(self, settings: Settings | ConfigSource, observation_dtype: np.dtype | type = np.float32) -> None:
        if not isinstance(settings, Settings):
            settings = resolve_settings(settings, report_idle=False)  # most of an agent's settings are not for a buffer
        require_spaces(settings.policy)
        dtype = np.dtype(np.uint8 if settings.policy.model.images else observation_dtype)
        self._slot_bytes = storage.bytes_per_slot(settings.policy.model, dtype)
        self._archives: dict[Path, Archive] = {}
        super().__init__(settings, choose_capacity(settings, self._slot_bytes), dtype)

    def count(self) -> int:
        """The transitions held."""
        return len(self)

    def push(
        self, transitions: Transitions, priorities: np.ndarray | None = None, update: int = 0, check: bool = True
    ) -> None:
        """`store`, for transitions from anywhere."""
        if check:
            transitions = self.checked(transitions)
            priorities = None if priorities is None else np.broadcast_to(priorities, transitions.reward.shape)
        self.store(transitions, priorities, update)

    def update_priorities(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        if self._alpha:
            slots, priorities = np.asarray(slots), np.asarray(priorities)
            if slots.shape != priorities.shape or slots.dtype.kind not in "iu" or np.isnan(priorities).any():
                raise ConfigError("update_priorities takes a batch's slots, and one priority that is not NaN for each.")
            if ((slots < 0) | (slots >= self.capacity)).any():
                raise ConfigError(f"Slots must be from 0 to {self.capacity - 1}.")
            super().update_priorities(slots, priorities)

    @property
    def stamp(self) -> int:
        """Marks this moment for `unchanged_since`."""
        return int(self._counts["written"])

    def unchanged_since(self, slots: np.ndarray, stamp: int) -> np.ndarray:
        """[B] whether each slot still holds what it did then. The ring may have overwritten it."""
        return (slots - stamp) % self.capacity >= self.stamp - stamp

    def held_slots(self) -> np.ndarray:
        """Those that `batch_at` can start from."""
        return np.flatnonzero(self._storage.slots["kind"] == storage.STEP)

    def statistics(self, update: int) -> BufferStatistics:
        """O(1)"""
        filled, count = min(int(self._counts["written"]), self.capacity), max(len(self), 1)
        root = 1 / (self._alpha or 1)
        mean_search_update = storage.NEVER_SEARCHED - 1 - self._staleness.total / count
        return BufferStatistics(
            episodes=int(self._counts["episodes"]),
            segments=filled - len(self),
            transitions=len(self),
            bytes_used=filled * self._slot_bytes,
            mean_use=int(self._counts["uses"]) / count,
            mean_priority=(self._weights.total / count) ** root,
            max_priority=self._weights.peak**root,
            mean_staleness=update - mean_search_update if len(self) else 0.0,
        )

    def transitions(self) -> Iterator[Transitions]:
        """All that is held, in pieces that `push` takes: episode after episode, the oldest first."""
        order, rows = steps_by_episode(self._storage), max(1, CHUNK_BYTES // (self._slot_bytes * self._stack))
        for start in range(0, len(order), rows):
            yield transitions_at(self._storage, order[start : start + rows], start, self._stack)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Atomically. Saving to the same folder again writes only what has changed."""
        path = Path(folder).expanduser().absolute()
        store = self._archives[path].store if path in self._archives else Store(path)
        with store.locked():
            try:
                record = self.write_to(store)
                store.write_index(_INDEX, {"replay": record}, files_of(record))
            finally:
                store.sweep()

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "ReplayBuffer":
        """As it was, from a folder that `save` wrote, or from the newest whole save of a run folder."""
        path = Path(folder).expanduser().absolute()
        store = Store(path if (path / _INDEX).exists() else path / "saves")
        names = [_INDEX] if store.folder == path else store.saves()
        if not names:
            raise CheckpointError(f"There is no replay data in {path}. Give a run folder, or one that `save` wrote.")
        return store.read_first_whole(names, lambda tree: cls.read_from(store, tree["replay"]))

    def write_to(self, store: Store) -> dict[str, Any]:
        """Write the arrays, and return the record for an index."""
        settings = plain(self.settings.model_dump(exclude={"exp_name", "log", "save"}))
        described = {"settings": settings, "capacity": self.capacity, "dtype": self._storage.observations.dtype.name}
        return self._archive(store).write() | described

    @classmethod
    def read_from(cls, store: Store, record: Mapping[str, Any], settings: Settings | None = None) -> "ReplayBuffer":
        """`settings` replace the stored ones, and must give the same layout."""
        require_format("The replay data", record["format_version"], REPLAY_FORMAT)
        dtype, settings = np.dtype(record["dtype"]), settings or Settings.model_validate(record["settings"])
        if dtype.kind not in "biuf":
            raise DamagedError(f"its observations are of type {dtype}")
        buffer = cls(with_values(settings, {"policy.replay_buffer_size": record["capacity"]}), dtype)
        buffer._archive(store).read(record, buffer._actions.size)
        return buffer

    def _archive(self, store: Store) -> Archive:
        if store.folder not in self._archives or self._archives[store.folder].store is not store:
            contents = Contents(self._storage, self._weights, self._staleness, self._streams)
            self._archives[store.folder] = Archive(store, contents)
        return self._archives[store.folder]
