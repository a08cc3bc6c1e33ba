"""The replay buffer as an actor. It lives on the first learner's node, so it can write to the run folder."""

import collections
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lzero_ext.config.settings import Settings
from lzero_ext.disk.store import Store
from lzero_ext.errors import StateLostError
from lzero_ext.integrations.ray.connection import fetch, spawn, writable
from lzero_ext.replay import Batch, Transitions
from lzero_ext.replay.records import Positions, Reanalysis
from lzero_ext.replay.replay_buffer import ReplayBuffer

_MOST_UNANSWERED = 64


class BufferActor:
    """What it hands out carries a stamp, so that answers about slots that were overwritten meanwhile are dropped."""

    def load(self, folder: Path, record: Mapping[str, Any], settings: Settings, rng: np.random.Generator) -> None:
        self._buffer, self._rng, self._dropped = ReplayBuffer.read_from(Store(folder), record, settings), rng, 0
        self._stores: dict[Path, Store] = {}

    def call(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        result = getattr(self._buffer, name)(*writable(arguments), **writable(keywords))
        return list(result) if isinstance(result, Iterator) else result

    def write_to(self, folder: Path) -> dict[str, Any]:
        return self._buffer.write_to(self._stores.setdefault(folder, Store(folder)))

    def push(self, new: Transitions, priorities: np.ndarray | None, update: int) -> None:
        self._buffer.store(writable(new), priorities, update)

    def sample(self, size: int, learners: int, beta: float, reward_scale: float) -> Any:
        """A stamped share for each learner, or None for each while there is too little data."""
        shares: list[tuple[Batch, int] | None] = [None] * learners
        if self._buffer.can_sample(size):
            sample = partial(self._buffer.sample, size // learners, self._rng, beta, reward_scale)
            shares = [(sample(), self._buffer.stamp) for _ in shares]
        return shares if learners > 1 else shares[0]

    def update_priorities(self, shares: Sequence[tuple[np.ndarray, np.ndarray]], stamp: int) -> None:
        for slots, priorities in shares:
            kept = self._still_held(slots, stamp)
            self._buffer.update_priorities(slots[kept], priorities[kept])

    def claim_stalest(self, count: int, update: int) -> tuple[Positions, int]:
        """They count as searched at once, so that no other reanalyser gets them too."""
        positions = self._buffer.stalest(count)
        self._buffer.mark_searched(positions.slots, update)
        return positions, self._buffer.stamp

    def take_reanalysis(self, found: Reanalysis, stamp: int, update: int) -> None:
        kept = self._still_held(found.slots, stamp)
        self._buffer.take_reanalysis(Reanalysis(*(column[kept] for column in found)), update)

    def dropped(self) -> int:
        return self._dropped

    def _still_held(self, slots: np.ndarray, stamp: int) -> np.ndarray:
        kept = self._buffer.unchanged_since(slots, stamp)
        self._dropped += int((~kept).sum())
        return kept


class RemoteBuffer:
    """Stands in for a `ReplayBuffer`. Ray runs one caller's requests in order, so timing never changes their effect."""

    def __init__(self, buffer: ReplayBuffer, settings: Settings, rng: np.random.Generator) -> None:
        self.settings, self.capacity, self.spaces = settings, buffer.capacity, buffer.spaces
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self.actor = spawn(BufferActor, num_cpus=0, scheduling_strategy=here)  # no CPU, as that node may be full
        self._unanswered = collections.deque[Any]()
        with tempfile.TemporaryDirectory() as folder:
            self.fetch(self.actor.load.remote(Path(folder), buffer.write_to(Store(Path(folder))), settings, rng))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not callable(getattr(ReplayBuffer, name, None)):
            raise AttributeError(name)
        return lambda *args, **keywords: writable(self.fetch(self.actor.call.remote(name, *args, **keywords)))

    def __len__(self) -> int:
        return self.count()

    def copy(self) -> ReplayBuffer:
        with tempfile.TemporaryDirectory() as folder:
            store = Store(Path(folder))
            return ReplayBuffer.read_from(store, self.write_to(store), self.settings)

    def store(self, new: Transitions, priorities: np.ndarray | None, update: int) -> None:
        self.tell(self.actor.push.remote(new, priorities, update))

    def save(self, folder: Any) -> None:
        self.fetch(self.actor.call.remote("save", Path(folder).expanduser().absolute()))

    def write_to(self, store: Store) -> dict[str, Any]:
        while self._unanswered:  # a failed request must not go unnoticed into a save
            self.fetch(self._unanswered.popleft())
        return self.fetch(self.actor.write_to.remote(store.folder))

    def tell(self, request: Any) -> None:
        """Keep a request without waiting for it. The queue is bounded, so a failure is raised by a later call."""
        self._unanswered.append(request)
        if len(self._unanswered) > _MOST_UNANSWERED:
            self.fetch([self._unanswered.popleft() for _ in range(_MOST_UNANSWERED // 2)])

    def fetch(self, reference: Any) -> Any:
        return fetch(reference, "The buffer", self.settings.ray.timeout, StateLostError)
