"""The replay buffer."""

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.config.nested import plain
from lzero_ext.config.resolve import ConfigSource, resolve_settings, with_values
from lzero_ext.config.settings import Settings
from lzero_ext.errors import CheckpointError, ConfigError, DamagedError
from lzero_ext.model.actions import actions_of
from lzero_ext.model.image_inputs import frame_size
from lzero_ext.model.protocol import require_spaces
from lzero_ext.replay import storage
from lzero_ext.replay.archive import CHUNK_BYTES, Archive, Contents, check_format, files_of
from lzero_ext.replay.capacity import choose_capacity
from lzero_ext.replay.checking import check_transitions
from lzero_ext.replay.episodes import steps_by_episode, transitions_at
from lzero_ext.replay.records import Batch, Positions, Reanalysis, Transitions
from lzero_ext.replay.segment_tree import find_largest, set_leaves
from lzero_ext.replay.targets import TargetRule, fill_batch
from lzero_ext.run.store import Store

PRIORITY_FLOOR = 1e-6  # ε, so that every transition can be sampled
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


class ReplayBuffer:
    """Stores rewards and values in the user's units. Priorities are in scaled rewards.

    `settings` is `agent.cfg`, or any config that gives `policy.model.observation_shape` and `action_space_size`.
    """

    def __init__(self, settings: Settings | ConfigSource, observation_dtype: np.dtype | type = np.float32) -> None:
        if not isinstance(settings, Settings):
            settings = resolve_settings(settings, report_idle=False)  # most of an agent's settings are not for a buffer
        self.settings = settings
        self._settings = policy = settings.policy
        require_spaces(policy)
        self._actions, self._stack = actions_of(policy.model), policy.model.frame_stack_num
        dtype = np.dtype(np.uint8 if policy.model.images else observation_dtype)
        layout = frame_size(policy.model), dtype, self._stack, self._actions
        self._slot_bytes = storage.bytes_per_slot(*layout)
        self.capacity = choose_capacity(settings, self._slot_bytes)
        self._storage = storage.new_storage(self.capacity, *layout)
        self._weights, self._staleness = storage.new_trees(self.capacity)
        self._counts = self._storage.counts[0]
        self._streams = np.full(settings.env.collector_env_num, -1, storage.STREAM)
        self._archives: dict[Path, Archive] = {}
        self._alpha = policy.priority_prob_alpha if policy.use_priority else 0.0
        by_age = policy.off_policy_correction and policy.off_policy_method == "age"
        self._rule = TargetRule(
            discount=policy.discount_factor,
            td_lambda=policy.td_lambda,
            td_steps=policy.td_steps,
            prefix_horizon=policy.prefix_horizon,
            trace=policy.off_policy_correction and not by_age,
            steps_per_age=policy.off_policy_tau * settings.max_env_step if by_age else math.inf,
            use_root_value=policy.use_root_value,
            search_value_start=float({"td": math.inf, "search": 0}.get(policy.value_target, policy.mixed_value_start)),
            search_value_age=float(policy.mixed_value_age if policy.value_target == "mixed" else 0),
        )

    def __len__(self) -> int:
        return int(self._counts["transitions"])

    def count(self) -> int:
        """The transitions held."""
        return len(self)

    def checked(self, transitions: Transitions) -> Transitions:
        """Transitions from outside the collector, in the types and within the bounds that `push` relies on."""
        return check_transitions(transitions, self._new_observations(0), self._actions, len(self._streams))

    def push(
        self, transitions: Transitions, priorities: np.ndarray | None = None, update: int = 0, check: bool = True
    ) -> None:
        """`update` is the learner's count now. A priority that is missing or NaN becomes the buffer's highest."""
        if check:
            transitions = self.checked(transitions)
            priorities = None if priorities is None else np.broadcast_to(priorities, transitions.reward.shape)
        weights = np.full(len(transitions.action), self._weights.peak or float(self._as_weights(np.float64(1))))
        if priorities is not None:
            weights = np.where(np.isnan(priorities), weights, self._as_weights(priorities))
        vectors = np.empty((len(weights), 0), np.float32)
        if self._actions.vector_size:
            vectors, transitions = transitions.action, transitions._replace(action=np.zeros(len(weights), np.int64))
        storage.push(
            self._storage, self._weights, self._staleness, self._streams, transitions, vectors, weights, update
        )

    def can_sample(self, batch_size: int) -> bool:
        if self._settings.max_use is None:
            return len(self) >= batch_size
        return min(len(self), len(self) * self._settings.max_use - self._counts["uses"]) >= batch_size

    def sample(
        self, batch_size: int, rng: np.random.Generator | None = None, beta: float = 1.0, reward_scale: float = 1.0
    ) -> Batch:
        rng = rng or np.random.default_rng()
        if batch_size < 1 or not self.can_sample(batch_size):
            raise ValueError(f"The buffer cannot give {batch_size} transitions yet. Ask can_sample first.")
        slots, masses = np.empty(batch_size, np.int64), np.empty(batch_size, np.float32)
        storage.draw(self._storage, self._weights, rng.random(batch_size), self._settings.max_use or 0, slots, masses)
        weights = (masses.min() / masses) ** np.float32(beta) if self._alpha else masses
        return self.batch_at(slots, weights, rng, reward_scale)

    def batch_at(self, slots: np.ndarray, weights: np.ndarray, rng: np.random.Generator, reward_scale: float) -> Batch:
        """The unrolls that start at the given slots."""
        actions, rows, unroll = self._actions, len(slots), self._settings.num_unroll_steps
        if (self._storage.slots["kind"][slots] != storage.STEP).any():
            raise ValueError("An unroll must start at a slot that holds a step.")
        window, vectors = unroll + self._settings.td_steps + 1, np.empty((unroll, rows, 0), np.float32)
        if actions.vector_size:
            vectors = actions.random(np.ones((unroll * rows, actions.size), np.bool_), rng).reshape(unroll, rows, -1)
        batch = Batch(
            slots=slots,
            weights=weights,
            observations=self._new_observations(unroll + 1, rows),
            actions=(rng.random((unroll, rows)) * actions.size).astype(np.int64),  # for steps past an episode's end
            prefixes=np.zeros((unroll, rows), np.float32),
            policies=np.zeros((unroll + 1, rows, actions.policy_size), np.float32),
            value_mask=np.zeros((unroll + 1, rows), np.float32),
            consistency_mask=np.zeros((unroll, rows), np.float32),
            value_base=np.zeros((unroll + 1, rows), np.float32),
            bootstrap_weights=np.zeros((unroll + 1, rows, window), np.float32),
            bootstrap_rows=np.empty((rows, window), np.int64),
            bootstrap_observations=self._new_observations(0),
        )
        path, needed = np.empty(window, np.int64), np.empty(rows * window, np.int64)
        count = fill_batch(self._storage, self._rule, actions.parts, reward_scale, batch, vectors, path, needed)
        return batch._replace(
            actions=vectors if actions.vector_size else batch.actions,
            bootstrap_observations=self._observations_at(needed[:count]),
        )

    @property
    def stamp(self) -> int:
        """Marks this moment for `unchanged_since`."""
        return int(self._counts["written"])

    def unchanged_since(self, slots: np.ndarray, stamp: int) -> np.ndarray:
        """[B] whether each slot still holds what it did then. The ring may have overwritten it."""
        return (slots - stamp) % self.capacity >= self.stamp - stamp

    def update_priorities(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        """For a batch's `slots`. Without `policy.use_priority`, sampling stays uniform."""
        if self._alpha:
            slots, priorities = np.asarray(slots), np.asarray(priorities)
            if slots.shape != priorities.shape or slots.dtype.kind not in "iu" or np.isnan(priorities).any():
                raise ConfigError("update_priorities takes a batch's slots, and one priority that is not NaN for each.")
            if ((slots < 0) | (slots >= self.capacity)).any():
                raise ConfigError(f"Slots must be from 0 to {self.capacity - 1}.")
            live = self._weights.leaves[slots] > 0  # a spent transition stays spent
            set_leaves(self._weights, slots[live], self._as_weights(priorities[live]))

    def held_slots(self) -> np.ndarray:
        """Those that `batch_at` can start from."""
        return np.flatnonzero(self._storage.slots["kind"] == storage.STEP)

    def stalest(self, count: int) -> Positions:
        """The positions that have gone longest without a search."""
        slots = np.empty(min(count, len(self)), np.int64)
        find_largest(self._staleness, slots, np.empty(len(slots)))
        return Positions(slots, self._observations_at(slots), self._storage.legal[slots])

    def refresh(self, slots: np.ndarray, policies: np.ndarray, search_values: np.ndarray, update: int) -> None:
        """Store the targets of a reanalysis."""
        self._storage.policies[slots] = policies
        self._storage.slots["search_value"][slots] = search_values
        self.mark_searched(slots, update)

    def take_reanalysis(self, found: Reanalysis, update: int) -> None:
        self.refresh(found.slots, found.policies, found.search_values, update)
        self.update_priorities(found.slots, found.priorities)

    def mark_searched(self, slots: np.ndarray, update: int) -> None:
        """Send them to the back of `stalest`."""
        set_leaves(self._staleness, slots, np.full(len(slots), storage.NEVER_SEARCHED - 1.0 - update))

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
        check_format(record)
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

    def _new_observations(self, *shape: int) -> np.ndarray:
        frames = self._storage.observations
        return np.empty((*shape, self._stack * frames.shape[1]), frames.dtype)

    def _observations_at(self, slots: np.ndarray) -> np.ndarray:
        observations = self._new_observations(len(slots))
        storage.read_observations(self._storage, slots, observations)
        return observations

    def _as_weights(self, priorities: np.ndarray | np.float64) -> np.ndarray:
        ceiling = self._settings.max_priority or 1e30
        return np.minimum(np.abs(priorities, dtype=np.float64) + PRIORITY_FLOOR, ceiling) ** self._alpha
