"""The buffer, safe for any caller: its arguments are checked, and threads take turns."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from lzero_ext.config.arguments import real_number, whole_number
from lzero_ext.config.settings import Settings
from lzero_ext.errors import ConfigError
from lzero_ext.replay import storage
from lzero_ext.replay.buffer import Buffer
from lzero_ext.replay.checking import check_array, check_transitions, require_below
from lzero_ext.replay.records import Batch, Positions, Reanalysis, Transitions

Method = TypeVar("Method", bound=Callable[..., Any])
_MOST_UPDATES = storage.NEVER_SEARCHED - 2


def in_turn(method: Method) -> Method:
    """For the methods of an object that has a `lock`."""

    @functools.wraps(method)
    def locked(self: Any, *arguments: Any, **options: Any) -> Any:
        with self.lock:
            return method(self, *arguments, **options)

    return cast(Method, locked)


class GuardedBuffer(Buffer):
    def __init__(self, settings: Settings, capacity: int, observation_dtype: np.dtype) -> None:
        super().__init__(settings, capacity, observation_dtype)
        self.lock = threading.RLock()

    def push(
        self, transitions: Transitions, priorities: np.ndarray | None = None, update: int = 0, check: bool = True
    ) -> None:
        """Add transitions. Without `check`, they are not searched for NaN and illegal actions."""
        self.store(self.checked(transitions) if check else transitions, priorities, update)

    @in_turn
    def store(self, transitions: Transitions, priorities: np.ndarray | None, update: int) -> None:
        new = check_transitions(
            transitions, self._new_observations(0), self._actions, len(self._streams), self._players, True
        )
        if priorities is not None:
            shape = new.reward.shape if np.ndim(priorities) and np.shape(priorities) != (1,) else np.shape(priorities)
            priorities = np.broadcast_to(
                check_array("priorities", priorities, np.float64, shape, False), len(new.reward)
            )
        super().store(new, priorities, _count_of_updates(update))

    @in_turn
    def sample(
        self, batch_size: int, rng: np.random.Generator | None = None, beta: float = 1.0, reward_scale: float = 1.0
    ) -> Batch:
        size = whole_number("batch_size", batch_size, least=1)
        return super().sample(size, _generator(rng), real_number("beta", beta, least=0), reward_scale)

    @in_turn
    def batch_at(self, slots: np.ndarray, weights: np.ndarray, rng: np.random.Generator, reward_scale: float) -> Batch:
        slots = self._checked_slots(slots)
        if (self._storage.slots["kind"][slots] != storage.STEP).any():
            raise ConfigError("An unroll must start at a slot that holds a step. held_slots gives those.")
        weights = check_array("weights", weights, np.float32, (None,))
        return super().batch_at(slots, weights, _generator(rng), real_number("reward_scale", reward_scale, 1e-45))

    @in_turn
    def update_priorities(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        if self._alpha:
            slots = self._checked_slots(slots)
            priorities = check_array("priorities", priorities, np.float64, slots.shape, finite=False)
            if np.isnan(priorities).any():
                raise ConfigError("update_priorities takes a batch's slots, and one priority that is not NaN for each.")
            super().update_priorities(slots, priorities)

    @in_turn
    def stalest(self, count: int) -> Positions:
        return super().stalest(whole_number("count", count, least=0))

    @in_turn
    def refresh(self, slots: np.ndarray, policies: np.ndarray, search_values: np.ndarray, update: int) -> None:
        slots = self._checked_slots(slots)
        policies = check_array("policies", policies, np.float32, (len(slots), self._actions.policy_size))
        search_values = check_array("search_values", search_values, np.float32, slots.shape)
        super().refresh(slots, policies, search_values, _count_of_updates(update))

    @in_turn
    def take_reanalysis(self, found: Reanalysis, update: int) -> None:
        if not isinstance(found, Reanalysis):
            raise ConfigError(f"Expected a Reanalysis, but got {type(found).__name__}.")
        super().take_reanalysis(found, update)

    @in_turn
    def mark_searched(self, slots: np.ndarray, update: int) -> None:
        slots = self._checked_slots(slots)
        held = slots[self._storage.slots["kind"][slots] == storage.STEP]  # the ring may have moved on
        super().mark_searched(held, _count_of_updates(update))

    def _checked_slots(self, slots: Any) -> np.ndarray:
        return require_below("Slots", check_array("slots", slots, np.int64, (None,)), self.capacity)


def _count_of_updates(update: Any) -> int:
    return min(whole_number("update", update, least=0), _MOST_UPDATES)


def _generator(rng: Any) -> np.random.Generator:
    if not isinstance(rng, np.random.Generator | None):
        raise ConfigError(f"rng must be a numpy.random.Generator, not {type(rng).__name__}.")
    return rng or np.random.default_rng()
