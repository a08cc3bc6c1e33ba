"""The buffer as users get it: sized to the machine, with statistics, its episodes, and files."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.config.nested import plain
from lzero_ext.config.resolve import ConfigSource, resolve_settings, with_values
from lzero_ext.config.settings import Settings
from lzero_ext.disk.store import MemoryStore, Store, require_format
from lzero_ext.errors import CheckpointError, ConfigError, DamagedError
from lzero_ext.locks import in_turn
from lzero_ext.messages import logger
from lzero_ext.model.protocol import require_spaces
from lzero_ext.replay import storage
from lzero_ext.replay.archive import CHUNK_BYTES, REPLAY_FORMAT, Archive, Contents, files_of
from lzero_ext.replay.buffer import Buffer
from lzero_ext.replay.capacity import choose_capacity, usable_memory
from lzero_ext.replay.records import Moves, Transitions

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

    spaces: dict[str, Any] | None = None  # those of the agent that it belongs to

    def __init__(self, settings: Settings | ConfigSource, observation_dtype: np.dtype | type = np.float32) -> None:
        if not isinstance(settings, Settings):
            settings = resolve_settings(settings, report_idle=False)  # most of an agent's settings are not for a buffer
        require_spaces(settings.policy)
        model = settings.policy.model
        dtype = np.dtype(np.uint8 if model.images else np.float32 if model.memory else observation_dtype)
        self._slot_bytes = storage.bytes_per_slot(settings.policy.model, dtype)
        self._archives: dict[Path, Archive] = {}
        super().__init__(settings, choose_capacity(settings, self._slot_bytes), dtype)

    def count(self) -> int:
        """The transitions held."""
        return len(self)

    def slot_bytes(self) -> int:
        """The memory that one observation takes, with its step."""
        return self._slot_bytes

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

    @in_turn
    def statistics(self, update: int) -> BufferStatistics:
        """Takes constant time."""
        filled, count = min(self.stamp, self.capacity), max(len(self), 1)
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
        with self.lock:
            order, stamp = self._slots_by_episode(), self.stamp
        rows = max(1, CHUNK_BYTES // (self._slot_bytes * self._stack))
        for start in range(0, len(order), rows):
            with self.lock:  # not while the caller works, so the ring may have moved on
                piece = self._transitions_at(slots := order[start : start + rows], start)
                is_held = self.unchanged_since(slots, stamp)
            yield piece if is_held.all() else piece.select(is_held)

    @in_turn
    def save(self, folder: str | os.PathLike[str]) -> None:
        """Atomically. Saving to the same folder again writes only what has changed."""
        path = Path(folder).expanduser().absolute()
        store = self._archives[path].store if path in self._archives else Store(path)
        store.require_index_target(_INDEX)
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

    @in_turn
    def write_to(self, store: Store) -> dict[str, Any]:
        """Write the arrays, and return the record for an index."""
        return self._archive(store).write() | self._description()

    @classmethod
    def read_from(
        cls, store: Store, record: Mapping[str, Any], settings: Settings | None = None, salvage: bool = False
    ) -> "ReplayBuffer":
        """`settings` replace the stored ones, and may change the capacity. `salvage` leaves damaged files out."""
        require_format("The replay data", record["format_version"], REPLAY_FORMAT)
        dtype, wanted = np.dtype(record["dtype"]), settings.policy.replay_buffer_size if settings else None
        record["settings"]["policy"].pop("adapt_discount", None)  # which format 1 may have
        settings = settings or Settings.model_validate(record["settings"])
        if dtype.kind not in "biuf":
            raise DamagedError(f"its observations are of type {dtype}")
        if not wanted and record["capacity"] * storage.bytes_per_slot(settings.policy.model, dtype) <= usable_memory():
            wanted = record["capacity"]
        buffer = cls(with_values(settings, {"policy.replay_buffer_size": wanted}), dtype)
        if not wanted and buffer.capacity < (held := min(record["counts"]["written"], record["capacity"])):
            raise ConfigError(
                f"The replay data holds {held:,} observations, but this process has memory for only "
                f"{buffer.capacity:,}. Use a machine with more. Or, to resume with only the newest, set "
                f"policy.replay_buffer_size to {buffer.capacity:,}."
            )
        buffer.spaces = record.get("spaces")
        if buffer.capacity == record["capacity"] and not salvage:
            buffer._archive(store).read(record)
            return buffer
        faults = buffer._archive(store).salvage(record)
        if faults and not salvage:
            raise DamagedError(faults[0])
        if (lost := record["counts"]["transitions"] - len(buffer)) or faults:
            cause = "; ".join(faults) or f"The replay buffer now has room for {buffer.capacity:,} observations"
            what = f"{lost:,} of its {lost + len(buffer):,} steps" if lost else "some priorities and search results"
            logger.warning(f"{cause}. The replay data goes on without {what}.")
        return buffer

    def resized(self, capacity: int) -> "ReplayBuffer":
        """A copy with room for so many observations."""
        return self.read_from(*self._in_memory(), with_values(self.settings, {"policy.replay_buffer_size": capacity}))

    def copy(self) -> "ReplayBuffer":
        return self.read_from(*self._in_memory())

    def __reduce__(self) -> Any:
        return type(self).read_from, self._in_memory()

    @in_turn
    def _in_memory(self) -> tuple[Store, dict[str, Any]]:
        store = MemoryStore()
        return store, Archive(store, self._contents).write() | self._description()

    def _slots_by_episode(self) -> np.ndarray:
        """Those that hold a step, with each episode's together and the oldest episode first."""
        slots = self._storage.slots[: self.stamp]
        is_step = slots["kind"] == storage.STEP
        is_first = is_step.copy()
        is_first[slots["next"][is_step]] = False
        firsts = np.flatnonzero(is_first)
        following, goes_on, order = slots["next"].tolist(), is_step.tolist(), []
        for index in firsts[np.argsort((firsts - self.stamp) % self.capacity)].tolist():
            while goes_on[index]:
                order.append(index)
                index = following[index]
        return np.array(order, np.int64)

    def _transitions_at(self, indices: np.ndarray, first_serial: int) -> Any:
        """As if from environment 0. An episode that is still running ends as truncated."""
        ring, slots = self._storage, self._storage.slots[indices]
        ends = ring.slots["kind"][slots["next"]]
        steps = Transitions(
            env_id=np.zeros(len(indices), np.int64),
            serial=first_serial + np.arange(len(indices)),
            observation=self._observations_at(indices),
            legal=ring.legal[indices],
            action=ring.vectors[indices] if self._actions.vector_size else slots["action"].astype(np.int64),
            reward=slots["reward"].copy(),
            terminated=ends == storage.TERMINAL,
            truncated=(ends != storage.TERMINAL) & (ends != storage.STEP),
            next_observation=self._observations_at(slots["next"].astype(np.int64)),
            policy=ring.policies[indices],
            search_value=slots["search_value"].copy(),
            network_value=np.full(len(indices), np.nan, np.float32),
        )
        return Moves._make([*steps, ring.turn_passed[indices, 0]]) if self._players == 2 else steps

    @property
    def _contents(self) -> Contents:
        return Contents(self._storage, self._weights, self._staleness, self._streams)

    def _description(self) -> dict[str, Any]:
        settings = plain(self.settings.model_dump(exclude={"exp_name", "log", "save"}))
        dtype = self._storage.observations.dtype.name
        return {"settings": settings, "capacity": self.capacity, "dtype": dtype, "spaces": self.spaces}

    def _archive(self, store: Store) -> Archive:
        if store.folder not in self._archives or self._archives[store.folder].store is not store:
            self._archives[store.folder] = Archive(store, self._contents)
        return self._archives[store.folder]
