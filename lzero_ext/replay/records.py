"""What goes into the buffer and what comes out. B rows, each of L steps.

For A listed actions, F and P are both A. `model/actions.py` says what they are for sampled ones.
"""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.model.actions import Listed


class Transitions(NamedTuple):
    """Steps in the order in which they were taken, in the user's reward units."""

    env_id: np.ndarray  # [B] int64
    serial: np.ndarray  # [B] int64, counts that environment's steps; at a gap the episode counts as truncated
    observation: np.ndarray  # [B, size]
    legal: np.ndarray  # [B, F] bool
    action: np.ndarray  # [B] int64, counted from 0; or sampled, [B, F] float32
    reward: np.ndarray  # [B] float32
    terminated: np.ndarray  # [B] bool
    truncated: np.ndarray  # [B] bool
    next_observation: np.ndarray  # [B, size]
    policy: np.ndarray  # [B, P] float32; zeros where there was no search
    search_value: np.ndarray  # [B] float32; NaN where there was no search
    network_value: np.ndarray  # [B] float32; likewise

    def select(self, rows: np.ndarray | slice) -> "Transitions":
        return type(self)(*(column[rows] for column in self))

    @staticmethod
    def join(parts: Sequence["Transitions"]) -> "Transitions":
        return type(parts[0])(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


_MoveFields: Any = collections.namedtuple("_MoveFields", [*Transitions._fields, "turn_passed"])  # type: ignore[misc]


class Moves(_MoveFields):
    """The `Transitions` of a game. Rewards and values are the mover's. `turn_passed` [B]: the other is next."""

    select, join = Transitions.select, staticmethod(Transitions.join)


def as_record(columns: Mapping[str, np.ndarray]) -> Any:
    return (Moves if "turn_passed" in columns else Transitions)(**columns)


class Positions(NamedTuple):
    """Stored positions to search again."""

    slots: np.ndarray  # [B]
    observations: np.ndarray  # [B, size]
    legal: np.ndarray  # [B, F]


class Reanalysis(NamedTuple):
    """What searching them found."""

    slots: np.ndarray  # [B]
    policies: np.ndarray  # [B, P]
    search_values: np.ndarray  # [B] in the user's units
    priorities: np.ndarray  # [B] in scaled rewards


class Batch(NamedTuple):
    """The L real steps from each sampled position on, with time first. Rewards and values are scaled.

    Past an episode's end, its last observation repeats. The buffer gives arrays, and the learner makes them tensors.
    """

    slots: Any  # [B]
    weights: Any  # [B] importance weights
    observations: Any  # [L + 1, B, size]
    actions: Any  # [L, B] or [L, B, F]; random ones where the model is unrolled past the end
    rewards: Any  # [L, B]
    signs: Any  # [L, B] −1 where the turn passes to the other player, and otherwise 1
    legal: Any  # [L + 1, B, F]
    is_step: Any  # [L + 1, B] 1 where a step was taken
    is_terminal: Any  # [L + 1, B] 1 at a terminal state and past it
    policies: Any  # [L + 1, B, P] the latest search's; zeros where there was none
    search_values: Any  # [L + 1, B] likewise
    is_searched: Any  # [L + 1, B]
    is_solved: Any  # [L + 1, B] 1 where that search knows a sure way to the end. Only imagined steps have it
    head_values: Any  # [L + 1, B] zeros, for the learner to fill in if it bootstraps from the value head
    ages: Any  # [L + 1, B] the steps that have been stored since
    stored_steps: Any  # [1] all that have ever been stored
    budget: Any  # [1] the steps that the run is planned to take


def blank_batch(observations: np.ndarray, actions: Listed) -> Batch:
    """Zeros, but for `observations` [L + 1, B, size]."""
    states, rows = observations.shape[:2], observations.shape[1]
    moves, shapes = (len(observations) - 1, rows), dict[str, tuple](dict.fromkeys(Batch._fields[3:], states))
    shapes |= {"weights": (rows,), "stored_steps": (1,), "budget": (1,)}
    shapes |= {"actions": (*moves, actions.vector_size), "rewards": moves, "signs": moves}
    shapes |= {"legal": (*states, actions.size), "policies": (*states, actions.policy_size)}
    columns = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    listed = {} if actions.vector_size else {"actions": np.zeros(moves, np.int64)}
    return Batch(np.zeros(rows, np.int64), observations=observations, **columns | listed)
