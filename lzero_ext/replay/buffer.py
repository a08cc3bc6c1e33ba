"""The replay buffer: it stores steps, and samples short stretches of them.

Its kernels check no bounds, so each method checks its arguments. Threads may share it.
"""

import threading
from typing import Any

import numpy as np

from lzero_ext.config.arguments import real_number, whole_number
from lzero_ext.config.settings import Settings
from lzero_ext.errors import ConfigError
from lzero_ext.locks import in_turn
from lzero_ext.model.actions import actions_of
from lzero_ext.replay import storage
from lzero_ext.replay.checking import check_array, require_below
from lzero_ext.replay.records import Batch, Moves, Positions, Reanalysis, Transitions, as_record, blank_batch
from lzero_ext.replay.segment_tree import find_largest, set_leaves

PRIORITY_FLOOR = 1e-6  # ε, so that every transition can be sampled


class Buffer:
    """Stores rewards and values in the user's units. Priorities are in scaled rewards."""

    def __init__(self, settings: Settings, capacity: int, observation_dtype: np.dtype) -> None:
        self.settings, self.capacity, policy = settings, capacity, settings.policy
        self._actions, self._stack = actions_of(policy.model), policy.model.frame_stack_num
        self._storage = storage.new_storage(capacity, policy.model, observation_dtype)
        self._weights, self._staleness = storage.new_trees(capacity)
        self._streams = np.full(settings.env.collector_env_num, -1, storage.STREAM)
        self._counts, self._max_use, self._players = self._storage.counts[0], policy.max_use, policy.model.players
        self._alpha = policy.priority_prob_alpha if policy.use_priority else 0.0
        self.lock = threading.RLock()

    def __len__(self) -> int:
        return int(self._counts["transitions"])

    def checked(self, given: Transitions, only_bounds: bool = False) -> Transitions:
        """In the types and bounds that the kernels rely on. Unless `only_bounds`, free of NaN and illegal actions."""
        if not isinstance(given, kind := Moves if self._players == 2 else Transitions):
            raise ConfigError(f"Expected {kind.__name__}, but got {type(given).__name__}.")
        rows, actions, stored = np.shape(given.reward)[:1] or (1,), self._actions, self._new_observations(0)
        layouts = {
            **dict.fromkeys(("env_id", "serial"), (np.int64, rows)),
            "action": (np.float32, (*rows, actions.size)) if actions.vector_size else (np.int64, rows),
            **dict.fromkeys(("reward", "search_value", "network_value"), (np.float32, rows)),
            **dict.fromkeys(("terminated", "truncated", *["turn_passed"] * (self._players - 1)), (np.bool_, rows)),
            **dict.fromkeys(("observation", "next_observation"), (stored.dtype, (*rows, stored.shape[1]))),
            "legal": (np.bool_, (*rows, actions.size)),
            "policy": (np.float32, (*rows, actions.policy_size)),
        }
        columns = {}
        for name, (dtype, shape) in layouts.items():
            finite = not (only_bounds or name.endswith("_value"))  # those are NaN where there was no search
            columns[name] = check_array(f"Transitions.{name}", getattr(given, name), dtype, shape, finite)
        require_below("Transitions.env_id", columns["env_id"], len(self._streams))
        require_below("Transitions.serial", columns["serial"], 2**62)
        if not actions.vector_size:
            require_below("Transitions.action", columns["action"], actions.size)
        if not only_bounds and not actions.allowed(columns["action"], columns["legal"]).all():
            raise ConfigError(
                "Transitions.action holds an action that is malformed, or that Transitions.legal forbids."
            )
        return as_record(columns)

    def push(
        self, transitions: Transitions, priorities: np.ndarray | None = None, update: int = 0, check: bool = True
    ) -> None:
        """Add transitions. Without `check`, they are not searched for NaN and illegal actions."""
        self.store(self.checked(transitions) if check else transitions, priorities, update)

    @in_turn
    def store(self, transitions: Transitions, priorities: np.ndarray | None, update: int) -> None:
        """`update` is the learner's count now. A priority that is missing or NaN becomes the buffer's highest."""
        new = self.checked(transitions, only_bounds=True)
        rows = len(new.reward)
        weights = np.full(rows, self._weights.peak or float(self._as_weights(np.float64(1))))
        if priorities is not None:
            shape = np.shape(priorities) if np.shape(priorities) in ((), (1,)) else (rows,)  # one may serve for all
            priorities = check_array("priorities", priorities, np.float64, shape, finite=False)
            weights = np.where(np.isnan(priorities), weights, self._as_weights(priorities))
        vectors = np.empty((rows, 0), np.float32)
        if self._actions.vector_size:
            vectors, new = new.action, new._replace(action=np.zeros(rows, np.int64))
        passed = getattr(new, "turn_passed", np.zeros(0, np.bool_)).reshape(rows, self._players - 1)
        trees, plain = (self._weights, self._staleness), Transitions(*new[: len(Transitions._fields)])
        storage.push(self._storage, *trees, self._streams, plain, (vectors, passed), weights, _count_of_updates(update))

    def can_sample(self, batch_size: int) -> bool:
        if self._max_use is None:
            return len(self) >= batch_size
        return min(len(self), len(self) * self._max_use - self._counts["uses"]) >= batch_size

    @in_turn
    def sample(
        self, batch_size: int, rng: np.random.Generator | None = None, beta: float = 1.0, reward_scale: float = 1.0
    ) -> Batch:
        batch_size, rng = whole_number("batch_size", batch_size, least=1), _generator(rng)
        beta = real_number("beta", beta, least=0)
        if not self.can_sample(batch_size):
            raise ConfigError(f"The buffer cannot give {batch_size} transitions yet. Ask can_sample first.")
        slots, masses = np.empty(batch_size, np.int64), np.empty(batch_size, np.float32)
        storage.draw(self._storage, self._weights, rng.random(batch_size), self._max_use or 0, slots, masses)
        weights = (masses.min() / masses) ** np.float32(beta) if self._alpha else masses
        return self.batch_at(slots, weights, rng, reward_scale)

    @in_turn
    def batch_at(self, slots: np.ndarray, weights: np.ndarray, rng: np.random.Generator, reward_scale: float) -> Batch:
        """The steps that follow the given slots."""
        slots = self._checked_slots(slots)
        if (self._storage.slots["kind"][slots] != storage.STEP).any():
            raise ConfigError("An unroll must start at a slot that holds a step. held_slots gives those.")
        weights, rng = check_array("weights", weights, np.float32, (None,)), _generator(rng)
        reward_scale = real_number("reward_scale", reward_scale, 1e-45)
        kind, rows, policy = self._actions, len(slots), self.settings.policy
        batch = blank_batch(self._new_observations(policy.path_length + 1, rows), kind)
        listed, vectors = np.zeros(batch.rewards.shape, np.int64), np.empty((*batch.rewards.shape, 0), np.float32)
        unroll = policy.unroll_length
        if kind.vector_size:
            vectors = batch.actions
            vectors[:unroll] = kind.random(np.ones((unroll * rows, kind.size), np.bool_), rng).reshape(
                vectors[:unroll].shape
            )
        listed[:unroll] = rng.random((unroll, rows)) * kind.size
        batch = batch._replace(slots=slots, weights=weights, actions=listed)
        batch.stored_steps[0], batch.budget[0] = self._counts["pushed"], self.settings.max_env_step
        storage.fill_batch(self._storage, reward_scale, batch, vectors)
        return batch._replace(actions=vectors) if kind.vector_size else batch

    @in_turn
    def update_priorities(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        """For a batch's `slots`. Without `policy.use_priority`, sampling stays uniform."""
        if self._alpha:
            slots = self._checked_slots(slots)
            priorities = check_array("priorities", priorities, np.float64, slots.shape, finite=False)
            if np.isnan(priorities).any():
                raise ConfigError("update_priorities takes a batch's slots, and one priority that is not NaN for each.")
            live = self._weights.leaves[slots] > 0  # one that has reached `max_use` is not sampled again
            set_leaves(self._weights, slots[live], self._as_weights(priorities[live]))

    @in_turn
    def stalest(self, count: int) -> Positions:
        """The positions that have gone longest without a search."""
        slots = np.empty(min(whole_number("count", count, least=0), len(self)), np.int64)
        find_largest(self._staleness, slots, np.empty(len(slots)))
        return Positions(slots, self._observations_at(slots), self._storage.legal[slots])

    @in_turn
    def refresh(self, slots: np.ndarray, policies: np.ndarray, search_values: np.ndarray, update: int) -> None:
        """Store the targets of a reanalysis."""
        slots = self._checked_slots(slots)
        policies = check_array("policies", policies, np.float32, (len(slots), self._actions.policy_size))
        search_values = check_array("search_values", search_values, np.float32, slots.shape)
        self.mark_searched(slots, update)
        self._storage.policies[slots] = policies
        self._storage.slots["search_value"][slots] = search_values

    @in_turn
    def take_reanalysis(self, found: Reanalysis, update: int) -> None:
        if not isinstance(found, Reanalysis):
            raise ConfigError(f"Expected a Reanalysis, but got {type(found).__name__}.")
        self.refresh(found.slots, found.policies, found.search_values, update)
        self.update_priorities(found.slots, found.priorities)

    @in_turn
    def mark_searched(self, slots: np.ndarray, update: int) -> None:
        """Send them to the back of `stalest`."""
        slots = self._checked_slots(slots)
        held = slots[self._storage.slots["kind"][slots] == storage.STEP]  # the ring may have moved on
        set_leaves(self._staleness, held, np.full(len(held), storage.NEVER_SEARCHED - 1.0 - _count_of_updates(update)))

    def _checked_slots(self, slots: Any) -> np.ndarray:
        return require_below("Slots", check_array("slots", slots, np.int64, (None,)), self.capacity)

    def _new_observations(self, *shape: int) -> np.ndarray:
        frames = self._storage.observations
        return np.empty((*shape, self._stack * frames.shape[1]), frames.dtype)

    def _observations_at(self, slots: np.ndarray) -> np.ndarray:
        observations = self._new_observations(len(slots))
        storage.read_observations(self._storage, slots, observations)
        return observations

    def _as_weights(self, priorities: np.ndarray | np.float64) -> np.ndarray:
        ceiling = self.settings.policy.max_priority or 1e30
        return np.minimum(np.abs(priorities, dtype=np.float64) + PRIORITY_FLOOR, ceiling) ** self._alpha


def _count_of_updates(update: Any) -> int:
    return min(whole_number("update", update, least=0), storage.NEVER_SEARCHED - 2)


def _generator(rng: Any) -> np.random.Generator:
    if not isinstance(rng, np.random.Generator | None):
        raise ConfigError(f"rng must be a numpy.random.Generator, not {type(rng).__name__}.")
    return rng or np.random.default_rng()
