"""The replay buffer: it stores steps, and samples unrolls with their targets."""

import numpy as np

from lzero_ext.config.settings import Settings
from lzero_ext.errors import ConfigError
from lzero_ext.model.actions import actions_of
from lzero_ext.replay import storage
from lzero_ext.replay.checking import check_transitions
from lzero_ext.replay.records import Batch, Path, Positions, Reanalysis, Transitions
from lzero_ext.replay.segment_tree import find_largest, set_leaves
from lzero_ext.replay.target_rule import target_rule
from lzero_ext.replay.targets import fill_batch, fill_path

PRIORITY_FLOOR = 1e-6  # ε, so that every transition can be sampled


class Buffer:
    """Stores rewards and values in the user's units. Priorities are in scaled rewards."""

    def __init__(self, settings: Settings, capacity: int, observation_dtype: np.dtype) -> None:
        self.settings, self.capacity, policy = settings, capacity, settings.policy
        self._actions, self._stack = actions_of(policy.model), policy.model.frame_stack_num
        self._storage = storage.new_storage(capacity, policy.model, observation_dtype)
        self._weights, self._staleness = storage.new_trees(capacity)
        self._streams = np.full(settings.env.collector_env_num, -1, storage.STREAM)
        self._counts, self._rule, self._max_use = self._storage.counts[0], target_rule(settings), policy.max_use
        self._players, self._has_paths = policy.model.players, policy.model.num_q_heads or policy.model.learns_rules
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
        """The unrolls that start at the given slots."""
        actions, rows, unroll = self._actions, len(slots), self.settings.policy.unroll_length
        window, vectors = unroll + self._rule.td_steps + 1, np.empty((unroll, rows, 0), np.float32)
        if actions.vector_size:
            vectors = actions.random(np.ones((unroll * rows, actions.size), np.bool_), rng)
            vectors = vectors.reshape(unroll, rows, vectors.shape[-1])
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
        scratch, needed = (np.empty(window, np.int64), np.empty(window)), np.empty(rows * window, np.int64)
        count = fill_batch(self._storage, self._rule, actions.parts, reward_scale, batch, vectors, scratch, needed)
        return batch._replace(
            actions=vectors if actions.vector_size else batch.actions,
            bootstrap_observations=self._observations_at(needed[:count]),
            path=self._path_from(slots, reward_scale) if self._has_paths else None,
        )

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

    def _path_from(self, slots: np.ndarray, reward_scale: float) -> Path:
        moves = self.settings.policy.path_length, len(slots)
        states, vectors = (moves[0] + 1, moves[1]), np.zeros((*moves, self._actions.vector_size), np.float32)
        legal, flags = np.zeros((*states, self._actions.size), np.float32), np.zeros((2, *states), np.float32)
        actions, rewards = np.zeros(moves, np.int64), np.zeros(moves, np.float32)
        path = Path(
            self._new_observations(*states), legal, flags[0], flags[1], actions, rewards, np.ones(moves, np.float32)
        )
        fill_path(self._storage, slots, reward_scale, path, vectors)
        return path._replace(actions=vectors) if self._actions.vector_size else path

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
