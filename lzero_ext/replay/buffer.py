"""The replay buffer: it stores steps, and samples short stretches of them."""

import numpy as np

from lzero_ext.config.settings import Settings
from lzero_ext.errors import ConfigError
from lzero_ext.model.actions import actions_of
from lzero_ext.replay import storage
from lzero_ext.replay.checking import check_transitions
from lzero_ext.replay.records import Batch, Positions, Reanalysis, Transitions, blank_batch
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

    def __len__(self) -> int:
        return int(self._counts["transitions"])

    def checked(self, transitions: Transitions) -> Transitions:
        """Transitions from outside the collector, in the types and within the bounds that `store` relies on."""
        return check_transitions(
            transitions, self._new_observations(0), self._actions, len(self._streams), self._players
        )

    def store(self, transitions: Transitions, priorities: np.ndarray | None, update: int) -> None:
        """`update` is the learner's count now. A priority that is missing or NaN becomes the buffer's highest."""
        weights = np.full(len(transitions.action), self._weights.peak or float(self._as_weights(np.float64(1))))
        if priorities is not None:
            weights = np.where(np.isnan(priorities), weights, self._as_weights(priorities))
        vectors = np.empty((len(weights), 0), np.float32)
        if self._actions.vector_size:
            vectors, transitions = transitions.action, transitions._replace(action=np.zeros(len(weights), np.int64))
        passed = getattr(transitions, "turn_passed", np.zeros(0, np.bool_)).reshape(len(weights), self._players - 1)
        trees, plain = (self._weights, self._staleness), Transitions(*transitions[: len(Transitions._fields)])
        storage.push(self._storage, *trees, self._streams, plain, (vectors, passed), weights, update)

    def can_sample(self, batch_size: int) -> bool:
        if self._max_use is None:
            return len(self) >= batch_size
        return min(len(self), len(self) * self._max_use - self._counts["uses"]) >= batch_size

    def sample(
        self, batch_size: int, rng: np.random.Generator | None = None, beta: float = 1.0, reward_scale: float = 1.0
    ) -> Batch:
        rng = rng or np.random.default_rng()
        if batch_size < 1 or not self.can_sample(batch_size):
            raise ConfigError(f"The buffer cannot give {batch_size} transitions yet. Ask can_sample first.")
        slots, masses = np.empty(batch_size, np.int64), np.empty(batch_size, np.float32)
        storage.draw(self._storage, self._weights, rng.random(batch_size), self._max_use or 0, slots, masses)
        weights = (masses.min() / masses) ** np.float32(beta) if self._alpha else masses
        return self.batch_at(slots, weights, rng, reward_scale)

    def batch_at(self, slots: np.ndarray, weights: np.ndarray, rng: np.random.Generator, reward_scale: float) -> Batch:
        """The steps that follow the given slots."""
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

    def update_priorities(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        """For a batch's `slots`. Without `policy.use_priority`, sampling stays uniform."""
        if self._alpha:
            live = self._weights.leaves[slots] > 0  # a spent transition stays spent
            set_leaves(self._weights, slots[live], self._as_weights(priorities[live]))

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
