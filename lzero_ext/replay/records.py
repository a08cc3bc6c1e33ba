"""What goes into the buffer and what comes out. B rows, K unroll steps, W = K + td_steps + 1.

For A listed actions, F and P are both A. `model/actions.py` says what they are for sampled ones.
"""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np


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


class Path(NamedTuple):
    """The W real steps from each sampled position on, for the Q heads' targets. Past its end, the last slot repeats."""

    observations: Any  # [W + 1, B, size]
    legal: Any  # [W + 1, B, F]
    is_step: Any  # [W + 1, B] 1 where a step was taken
    is_terminal: Any  # [W + 1, B] 1 at a terminal state and past it
    actions: Any  # [W, B] or [W, B, F]
    rewards: Any  # [W, B]
    signs: Any  # [W, B] −1 where the turn passes to the other player, and otherwise 1


class Batch(NamedTuple):
    """Time comes first, and rewards are scaled. A mask is 1 where its target counts.

    Value targets are linear in the network's values, which the learner supplies:
    target[k, b] = value_base[k, b] + Σ_w bootstrap_weights[k, b, w] · v(bootstrap_observations[bootstrap_rows[b, w]])
    """

    slots: np.ndarray  # [B]
    weights: np.ndarray  # [B] importance weights
    observations: np.ndarray  # [K + 1, B, size]
    actions: np.ndarray  # [K, B] or [K, B, F]
    prefixes: np.ndarray  # [K, B]
    policies: np.ndarray  # [K + 1, B, P] zeros where there is no target
    value_mask: np.ndarray  # [K + 1, B]; rows 1 to K also mask the prefixes
    consistency_mask: np.ndarray  # [K, B]
    value_base: np.ndarray  # [K + 1, B]
    bootstrap_weights: np.ndarray  # [K + 1, B, W]
    bootstrap_rows: np.ndarray  # [B, W] indices into the next field; −1 where every weight is 0
    bootstrap_observations: np.ndarray  # [M, size]
    path: Path | None = None  # for a model with Q heads
